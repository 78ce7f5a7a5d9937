//! Trials of links: what each host is asked to prove, and what its report means.
//!
//! Founders, joiners and changes to a running cluster's networks all have the same kind of trial, and one verdict.

use std::{collections::BTreeSet, net::IpAddr};

use formwork_api::{
    formation::Purpose,
    node::{
        spec::Vip,
        wiring::{Attachment, Shortfall, TRIAL_SECONDS, Trial, TrialReport},
    },
    vocabulary::ClusterStatus,
};
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use crate::{
    Problems,
    deadline::{Watch, spoken},
    formation::{allocate, wiring},
    json_text,
    model::{ClusterState, Host, LinkChange, Membership, Operation, Seat, SeatOrigin, Standing, Work},
    value::message_tail,
};

/// Ends before an agent that hears nothing undoes its trial, so that nothing is kept which the host has let go.
const PATIENCE: SignedDuration = SignedDuration::from_secs(TRIAL_SECONDS as i64 - 5);
/// Each host proves its paths to this many others. They follow it in a ring, so that every switch port is tried.
const MOST_PEERS: usize = 32;
const SPARES: usize = 32;

/// What a host's trial has come to.
pub(super) enum Verdict {
    Awaited,
    /// A stranger answers for an address that Formwork chose. This seat has others, and is to be tried next.
    Readdressed(Box<Seat>),
    Passed,
    Failed(Problems),
}

/// What a host is to hold and prove.
#[derive(Default)]
struct Proposal {
    wiring: Vec<Attachment>,
    /// A seat whose addresses nobody should have yet.
    new_seat: Option<Seat>,
    /// VIPs that nobody should have yet.
    new_vips: Vec<Vip>,
    peers: Vec<(Purpose, IpAddr)>,
    /// Whether the peers are on trial too.
    together: bool,
}

impl Proposal {
    /// Its id follows from all that it asks and from when it began, so a report on another trial is never taken for it.
    fn into_trial(self, since: Timestamp) -> Trial {
        let Self { wiring, new_seat, new_vips, peers, together } = self;
        let seat = new_seat.unwrap_or_default();
        let taken: BTreeSet<IpAddr> = seat.all_addresses().map(|(_, address)| address).collect();
        let mut spares = Vec::new();
        for (&purpose, all) in &seat.addresses {
            for own in all.iter().filter(|own| seat.allotted.contains(&own.addr())) {
                let near = allocate::free(own.trunc(), allocate::number(*own), &taken).take(SPARES);
                spares.extend(near.map(|address| (purpose, address)));
            }
        }
        let claims = seat.all_addresses().chain(new_vips.iter().map(|vip| (Purpose::Mgmt, vip.address))).collect();
        let mut trial = Trial { id: String::new(), wiring, claims, spares, peers, together };
        let digest = ring::digest::digest(&ring::digest::SHA256, json_text(&(&trial, since)).as_bytes());
        trial.id = hex::encode(&digest.as_ref()[..8]);
        trial
    }
}

impl LinkChange {
    pub(super) fn is_tried_by(&self, host: &Host, seat: &Seat) -> bool {
        match self {
            Self::Mtu { .. } | Self::Formation { .. } => seat.standing == Standing::Member,
            Self::Vips { prover, .. } => *prover == host.key && seat.is_staying(),
        }
    }
}

/// `eth1`, or `eth1 (VLAN 20)`.
fn link_name(attachment: &Attachment) -> String {
    match attachment.vlan {
        0 => attachment.interface.clone(),
        vlan => format!("{} (VLAN {vlan})", attachment.interface),
    }
}

impl ClusterState {
    /// The change to the networks that is on trial, if any.
    pub fn link_change(&self) -> Option<(&Operation, &LinkChange)> {
        self.planned().running().find_map(|operation| match &operation.work {
            Work::Links(change) => Some((operation, change)),
            _ => None,
        })
    }

    /// What a host is to hold and prove just now, if anything.
    pub fn trial_of(&self, host: &Host) -> Option<Trial> {
        let seat = host.seat()?;
        let cluster = self.cluster();
        let own = || Proposal { wiring: cluster.wiring_of(host), new_seat: Some(seat.clone()), ..Proposal::default() };
        if cluster.status == ClusterStatus::Preparing && self.formation().is_some() {
            let peers = self.peers(seat, Purpose::ALL, |_, _| true);
            let proposal = Proposal { new_vips: cluster.held_vips(), peers, together: true, ..own() };
            return Some(proposal.into_trial(seat.since));
        }
        if let (SeatOrigin::Joiner { peers, .. }, None) = (&seat.origin, seat.phase()) {
            return Some(Proposal { peers: peers.clone(), ..own() }.into_trial(seat.since));
        }
        let (operation, change) = self.link_change().filter(|(_, change)| change.is_tried_by(host, seat))?;
        Some(self.proposal_for(host, seat, change).into_trial(operation.started_at))
    }

    fn proposal_for(&self, host: &Host, seat: &Seat, change: &LinkChange) -> Proposal {
        let mut attachments = self.cluster().wiring_of(host);
        match change {
            &LinkChange::Mtu { purpose, mtu } => {
                for attachment in attachments.iter_mut().filter(|attachment| attachment.purpose == purpose) {
                    attachment.mtu = attachment.mtu.max(mtu);
                }
                // A lower MTU is not tried, since pods still send larger packets. The server must only hear from every member.
                let is_raised = attachments.iter().any(|it| it.purpose == purpose && it.mtu == mtu);
                let peers = self.peers(seat, &[purpose], |_, seat| is_raised && seat.standing == Standing::Member);
                Proposal { wiring: attachments, peers, together: true, ..Proposal::default() }
            }
            LinkChange::Formation { formation, seat } => {
                let placed = Host { membership: Membership::Seated(seat.clone()), ..host.clone() };
                Proposal {
                    wiring: self.formed_as(formation).cluster().wiring_of(&placed),
                    new_seat: Some(Seat::clone(seat)),
                    new_vips: formation.vips.clone(),
                    ..Proposal::default()
                }
            }
            LinkChange::Vips { vips, .. } => {
                // A founder's links are left as they are, but the trial has to know which of them to ask on.
                if attachments.is_empty() {
                    let (networks, provider) = self.cluster().networks_for(host.hardware.as_deref());
                    attachments = wiring(&networks, &provider, seat, self.cluster().install.link_mtu);
                }
                Proposal { wiring: attachments, new_vips: self.unproven(vips), ..Proposal::default() }
            }
        }
    }

    /// Those of `vips` that no node of this cluster may be holding.
    pub(super) fn unproven(&self, vips: &[Vip]) -> Vec<Vip> {
        let own = self.possibly_held_addresses();
        vips.iter().filter(|vip| !own.contains(&vip.address)).copied().collect()
    }

    pub(crate) fn possibly_held_addresses(&self) -> Vec<IpAddr> {
        let planned = self.planned();
        let of_api = planned.revisions.values().flat_map(|settings| settings.api.vips.iter().copied());
        planned.proven_vips.iter().map(|vip| vip.address).chain(of_api).collect()
    }

    /// Members do not come or go meanwhile.
    pub(super) fn refuse_during_trial(&self, problems: &mut Problems) {
        if self.link_change().is_some() {
            problems.invalid("", "a change to the networks is on trial: wait for it");
        }
    }

    pub(super) fn peers(
        &self,
        own: &Seat,
        purposes: &[Purpose],
        counts: impl Fn(&Host, &Seat) -> bool,
    ) -> Vec<(Purpose, IpAddr)> {
        let others = self.seated().filter(|(host, seat)| seat.slot != own.slot && counts(host, seat));
        let mut others: Vec<&Seat> = others.map(|(_, seat)| seat).collect();
        others.sort_by_key(|seat| seat.slot.wrapping_sub(own.slot));
        let addresses = others.into_iter().take(MOST_PEERS).flat_map(Seat::all_addresses);
        addresses.filter(|(purpose, _)| purposes.contains(purpose)).collect()
    }

    /// `seat` is the one on trial, whose allotted addresses may be chosen again. The trial began at `since`.
    pub(super) fn verdict(&self, host: &Host, seat: &Seat, since: Timestamp, watch: &mut Watch) -> Verdict {
        let mut problems = Problems::default();
        match (self.trial_of(host), &host.reports.trial) {
            (Some(trial), Some(report)) if report.id == trial.id => match self.readdressed(host, seat, report) {
                Some(next) => return Verdict::Readdressed(Box::new(next)),
                None => self.faults(host, &trial, report, &mut problems),
            },
            _ if watch.passed(since, PATIENCE) => {
                let name = host.name();
                let limit = spoken(PATIENCE);
                let fault =
                    format!("{name} did not report on its trial within {limit}, and its links go back as they were");
                problems.invalid("", fault);
            }
            _ => return Verdict::Awaited,
        }
        if problems.is_empty() { Verdict::Passed } else { Verdict::Failed(problems) }
    }

    pub(super) fn shortfall(&self, host: &Host, wiring: &[Attachment], shortfall: &Shortfall) -> String {
        let Shortfall { purpose, peer, wanted, passed } = shortfall;
        let link = wiring.iter().find(|it| it.purpose == *purpose).map(link_name).unwrap_or_default();
        let owner = self.seated().find(|(_, seat)| seat.all_addresses().any(|(_, own)| own == *peer));
        let name = host.name();
        let other = owner.map(|(host, _)| host.name()).unwrap_or_default();
        match passed {
            0 => format!(
                "{name} gets no answer from {other} at {peer} on {link}, which is for {purpose}. Check the cable, and \
                 that the switch ports carry that network"
            ),
            _ => format!(
                "{purpose} needs packets of {wanted} bytes, and only {passed} pass from {name} on {link} to {other} at \
                 {peer}. Raise the MTU of the switch ports between them"
            ),
        }
    }

    /// Notes all that a report holds against its trial, each at the field of an approval that would mend it.
    fn faults(&self, host: &Host, trial: &Trial, report: &TrialReport, problems: &mut Problems) {
        let name = host.name();
        let links = host.seat().map_or(&[][..], |seat| &seat.links);
        let field = |purpose: Purpose| {
            let index = links.iter().position(|link| link.purposes.contains(&purpose)).unwrap_or_default();
            format!("links[{index}].interface")
        };
        let link =
            |purpose: Purpose| trial.wiring.iter().find(|it| it.purpose == purpose).map(link_name).unwrap_or_default();
        if let Some(fault) = &report.fault {
            problems.invalid("links", format!("{name} cannot set up its links: {}", message_tail(fault)));
        }
        let claimed =
            report.answered.iter().filter(|(purpose, address, _)| trial.claims.contains(&(*purpose, *address)));
        for (purpose, address, mac) in claimed {
            let at = if *purpose == Purpose::Mgmt { "mgmt.address".into() } else { field(*purpose) };
            let link = link(*purpose);
            let mac = message_tail(mac);
            problems.invalid(
                &at,
                format!("{address} is in use: {mac} answers {name} for it on {link}, which is for {purpose}"),
            );
        }
        for &purpose in &report.no_carrier {
            problems.invalid(&field(purpose), format!("{} of {name}, for {purpose}, has no carrier", link(purpose)));
        }
        for shortfall in &report.shortfalls {
            problems.invalid(&field(shortfall.purpose), self.shortfall(host, &trial.wiring, shortfall));
        }
    }

    /// Other addresses for those that Formwork chose and a stranger turned out to have, if there are any to be had.
    fn readdressed(&self, host: &Host, seat: &Seat, report: &TrialReport) -> Option<Seat> {
        let answered: BTreeSet<IpAddr> = report.answered.iter().map(|(_, address, _)| *address).collect();
        let taken = self.owners(host.key).into_keys().chain(answered.iter().copied()).collect();
        let mut next = seat.clone();
        for own in next.addresses.values_mut().flatten().filter(|own| answered.contains(&own.addr())) {
            if next.allotted.remove(&own.addr()) {
                let address = allocate::free(own.trunc(), allocate::number(*own), &taken).next()?;
                *own = IpNet::new(address, own.prefix_len()).ok()?;
                next.allotted.insert(address);
            }
        }
        (next != *seat).then_some(next)
    }
}
