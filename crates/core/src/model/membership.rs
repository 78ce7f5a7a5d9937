//! A host's life in a cluster, from the moment that it is first heard of until it is removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use formwork_api::{
    formation::{JoinState, Purpose},
    node::{
        programs::Part,
        spec::{Drain, Phase},
    },
    vocabulary::HostStatus,
};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Host, Link};
use crate::{Problems, value::Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Membership {
    /// It is installed with the whole cluster, and has no place in it until then.
    #[default]
    Candidate,
    /// It has come to a running cluster, and waits to be let in.
    Asking(JoinRequest),
    Rejected {
        requested_at: Timestamp,
    },
    Seated(Box<Seat>),
    /// It is no member any more, and is kept only until its agent has undone the install.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinRequest {
    pub requested_at: Timestamp,
    pub approval: JoinApproval,
    /// What its last trial found, or what holds back an approval that was given beforehand.
    pub refusal: Problems,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JoinApproval {
    /// An administrator has yet to give it.
    Awaited,
    /// The host joins as soon as its checks pass.
    Beforehand,
}

/// A host's place in a cluster. Its number, links and addresses stay the same for as long as it is a member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seat {
    /// Decides its pod ranges.
    pub slot: u16,
    pub control_plane: bool,
    pub schedulable: bool,
    pub origin: SeatOrigin,
    pub standing: Standing,
    pub since: Timestamp,
    pub links: Vec<Link>,
    /// For each purpose that has a network, with that network's prefix length.
    pub addresses: BTreeMap<Purpose, Vec<IpNet>>,
    /// Those of its addresses that Formwork chose, and may choose again until they are proven.
    pub allotted: BTreeSet<IpAddr>,
    /// The disks that were confirmed, until they have been wiped.
    pub disks: Vec<String>,
    /// Which of [`super::Planned::revisions`] it is to run.
    pub revision: u64,
    /// The parts that it is to run from another release than the cluster's, as during an upgrade.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub upgraded: BTreeMap<Part, Version>,
    /// The first generation of the specs that has its present revision, releases and role. An earlier report says nothing of them.
    pub assigned_in: u64,
    pub recoveries: u32,
    pub reboots: u32,
    pub in_maintenance: bool,
    /// Set from the moment that its removal is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SeatOrigin {
    /// It was installed with the cluster.
    #[default]
    Founder,
    Joiner {
        requested_at: Timestamp,
        /// The members that it proves its links against. They are fixed when it is approved, so that one falling silent
        /// does not begin another trial.
        peers: Vec<(Purpose, IpAddr)>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// Its links are on trial, and its addresses are kept for it.
    Proving,
    /// Proven, and waiting for its turn to enter etcd.
    Queued,
    Joining,
    #[default]
    Member,
    /// A worker that is entering etcd.
    Promoting,
    Leaving,
}

/// Lets a machine ask to join one cluster. Only its digest is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinToken {
    pub(crate) digest: String,
    pub(crate) expires_at: Timestamp,
}

impl Seat {
    /// Nothing, for a host that the other members are not to know of yet.
    pub fn phase(&self) -> Option<Phase> {
        match self.standing {
            Standing::Proving | Standing::Queued => None,
            Standing::Joining | Standing::Promoting => Some(Phase::Joining),
            Standing::Member => Some(Phase::Settled),
            Standing::Leaving => Some(Phase::Leaving),
        }
    }

    /// Whether it is a control-plane node that the other members know of, and so holds the cluster's keys.
    pub fn is_in_control_plane(&self) -> bool {
        self.control_plane && self.phase().is_some()
    }

    /// Whether it is a full member, and nobody has asked for its removal.
    pub fn is_staying(&self) -> bool {
        self.standing == Standing::Member && self.drain.is_none()
    }

    /// Whether its removal has been asked for.
    pub fn is_departing(&self) -> bool {
        self.standing == Standing::Leaving || self.drain.is_some()
    }

    pub fn addresses_of(&self, purpose: Purpose) -> impl Iterator<Item = IpAddr> {
        self.addresses.get(&purpose).into_iter().flatten().map(IpNet::addr)
    }

    pub(crate) fn all_addresses(&self) -> impl Iterator<Item = (Purpose, IpAddr)> {
        self.addresses.iter().flat_map(|(&purpose, all)| all.iter().map(move |address| (purpose, address.addr())))
    }

    pub(crate) fn address_view(&self) -> BTreeMap<Purpose, Vec<IpAddr>> {
        self.addresses.keys().map(|&purpose| (purpose, self.addresses_of(purpose).collect())).collect()
    }
}

impl Host {
    /// Its place in the cluster, from the start of the install or the approval of its join.
    pub fn seat(&self) -> Option<&Seat> {
        match &self.membership {
            Membership::Seated(seat) => Some(seat),
            _ => None,
        }
    }

    pub(crate) fn seat_mut(&mut self) -> Option<&mut Seat> {
        match &mut self.membership {
            Membership::Seated(seat) => Some(seat),
            _ => None,
        }
    }

    /// When it asked to join, if it came to a cluster that was running already.
    pub fn join_requested_at(&self) -> Option<Timestamp> {
        match &self.membership {
            Membership::Asking(JoinRequest { requested_at, .. }) | Membership::Rejected { requested_at } => {
                Some(*requested_at)
            }
            Membership::Seated(seat) => match seat.origin {
                SeatOrigin::Joiner { requested_at, .. } => Some(requested_at),
                SeatOrigin::Founder => None,
            },
            Membership::Candidate | Membership::Removed => None,
        }
    }

    pub fn is_joiner(&self) -> bool {
        self.join_requested_at().is_some()
    }

    /// Whether it has asked to join, and has no seat.
    pub fn is_outside(&self) -> bool {
        matches!(self.membership, Membership::Asking(_) | Membership::Rejected { .. })
    }

    /// Whether it is a founder, or a joiner that the other members know of.
    pub fn is_admitted(&self) -> bool {
        match &self.membership {
            Membership::Candidate => true,
            Membership::Seated(seat) => seat.origin == SeatOrigin::Founder || seat.phase().is_some(),
            Membership::Asking(_) | Membership::Rejected { .. } | Membership::Removed => false,
        }
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.membership, Membership::Removed)
    }

    /// Whether it was rejected or removed, and so has no claim on its name or addresses.
    pub fn is_turned_away(&self) -> bool {
        matches!(self.membership, Membership::Rejected { .. } | Membership::Removed)
    }

    pub fn join_state(&self) -> Option<JoinState> {
        self.join_requested_at()?;
        Some(match self.seat().map(|seat| seat.standing) {
            None if self.is_turned_away() => JoinState::Rejected,
            None => JoinState::Waiting,
            Some(Standing::Proving) => JoinState::Proving,
            Some(Standing::Queued) => JoinState::Queued,
            Some(_) if self.status == HostStatus::Error => JoinState::Failed,
            Some(_) if self.status == HostStatus::Installed => JoinState::Joined,
            Some(_) => JoinState::Joining,
        })
    }
}
