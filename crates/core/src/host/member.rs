//! The hosts of a cluster or an infra-env, each with its heartbeat and the results of its checks, and their records.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Host, HostKey, hardware::Hardware};
use crate::{
    Changes, DamagedRecord, Refusal,
    check::Finding,
    context::{decode, encode},
    network::reach::{Reach, Scan},
};

/// When the host last called.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub checked_in_at: Timestamp,
    /// How far its clock is ahead of the server's, in seconds, once it has said.
    pub clock_offset: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub host: Arc<Host>,
    pub contact: Contact,
    /// Worked out, never stored.
    pub findings: Arc<[Finding]>,
    /// Whether the findings and the state reflect the host as it is now.
    pub(crate) judged: bool,
    pub(crate) deadline: Option<Timestamp>,
}

impl Member {
    pub(crate) fn new(host: Host, contact: Contact) -> Self {
        Self { host: Arc::new(host), contact, findings: Arc::new([]), judged: false, deadline: None }
    }

    /// The host, to change.
    pub fn edit(&mut self, now: Timestamp) -> &mut Host {
        self.judged = false;
        let host = Arc::make_mut(&mut self.host);
        host.updated_at = now;
        host
    }

    pub(crate) fn needs_judging(&self, now: Timestamp) -> bool {
        !self.judged || self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// In the order of their ids. Cloning it copies pointers, not hosts.
#[derive(Clone, Debug, Default)]
pub struct Members(pub(crate) BTreeMap<HostKey, Member>);

/// The kinds of record that a host has; each key is the kind, a slash and the host's key.
const PARTS: [&str; 5] = ["host", "contact", "inventory", "connectivity", "scan"];

fn unknown(key: HostKey) -> Refusal {
    Refusal::NotFound(format!("infra-env {} has no host {}", key.infra_env, key.id))
}

fn report<T>(
    record: Option<(String, Vec<u8>)>,
    earlier: Option<Arc<T>>,
    parse: impl FnOnce(Vec<u8>) -> serde_json::Result<T>,
) -> Result<Option<Arc<T>>, DamagedRecord> {
    let read = |(name, body): (String, Vec<u8>)| match earlier.filter(|_| body.is_empty()) {
        Some(unchanged) => Ok(unchanged),
        None => parse(body).map(Arc::new).map_err(|error| DamagedRecord::unreadable(&name, &error)),
    };
    record.map(read).transpose()
}

impl Members {
    /// The most hosts of one cluster, or waiting in one infra-env.
    pub const MOST: usize = 5000;
    /// The kinds of record that are too large to read again when they have not changed.
    pub const REUSED: [&str; 3] = ["inventory", "connectivity", "scan"];

    pub fn get(&self, key: HostKey) -> Result<&Member, Refusal> {
        self.0.get(&key).ok_or_else(|| unknown(key))
    }

    pub fn get_mut(&mut self, key: HostKey) -> Result<&mut Member, Refusal> {
        self.0.get_mut(&key).ok_or_else(|| unknown(key))
    }

    pub(crate) fn remove(&mut self, key: HostKey) -> Result<Member, Refusal> {
        self.0.remove(&key).ok_or_else(|| unknown(key))
    }

    pub(crate) fn insert(&mut self, member: Member) -> Result<(), Refusal> {
        if self.len() >= Self::MOST {
            return Err(Refusal::Conflict(format!("there are {} hosts here already, which is the most", Self::MOST)));
        }
        self.0.insert(member.host.key, member);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        self.0.values()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.iter().map(|member| &*member.host)
    }

    pub fn keys(&self) -> impl Iterator<Item = HostKey> {
        self.0.keys().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.iter().filter_map(|member| member.deadline).min()
    }

    pub(crate) fn changes_since(&self, before: &Self, changes: &mut Changes) {
        fn part<T>(
            new: &Option<Arc<T>>,
            old: Option<&Arc<T>>,
            write: impl Fn(&T) -> Vec<u8>,
        ) -> Option<Option<Vec<u8>>> {
            (new.as_ref().map(Arc::as_ptr) != old.map(Arc::as_ptr)).then(|| new.as_deref().map(write))
        }
        for key in before.keys().filter(|key| !self.0.contains_key(key)) {
            changes.records.extend(PARTS.map(|kind| (format!("{kind}/{key}"), None)));
        }
        for (key, Member { host, contact, findings, .. }) in &self.0 {
            let earlier = before.0.get(key);
            changes.findings |= earlier.is_none_or(|old| !Arc::ptr_eq(&old.findings, findings));
            if earlier.is_none_or(|old| old.contact != *contact) {
                changes.heartbeats.push((format!("contact/{key}"), Some(encode(contact))));
            }
            let old = earlier.map(|old| &old.host);
            if old.is_some_and(|old| Arc::ptr_eq(old, host)) {
                continue;
            }
            let parts = [
                ("host", Some(Some(encode(host)))),
                (
                    "inventory",
                    part(&host.hardware, old.and_then(|old| old.hardware.as_ref()), |it| encode(&it.inventory)),
                ),
                ("connectivity", part(&host.reach, old.and_then(|old| old.reach.as_ref()), |it| it.text.json().into())),
                ("scan", part(&host.scan, old.and_then(|old| old.scan.as_ref()), |it| it.text.json().into())),
            ];
            changes.records.extend(parts.into_iter().filter_map(|(kind, body)| Some((format!("{kind}/{key}"), body?))));
        }
    }

    /// Takes the hosts' records out of `records`. An empty one of [`Self::REUSED`] is as it is in `earlier`.
    pub(crate) fn restore(
        records: &mut BTreeMap<String, Vec<u8>>,
        earlier: Option<&Self>,
    ) -> Result<Self, DamagedRecord> {
        let hosts: Vec<_> = records.extract_if(.., |key, _| key.starts_with("host/")).collect();
        let mut members = Self::default();
        for (name, body) in hosts {
            let mut host: Host = decode(&name, &body)?;
            let key = host.key;
            let old = earlier.and_then(|members| members.0.get(&key)).map(|member| &member.host);
            let mut take = |kind: &str| records.remove_entry(&format!("{kind}/{key}"));
            let text = |body: Vec<u8>| serde_json::from_slice::<String>(&body);
            host.hardware = report(take("inventory"), old.and_then(|old| old.hardware.clone()), |body| {
                serde_json::from_slice(&body).map(Hardware::new)
            })?;
            host.reach =
                report(take("connectivity"), old.and_then(|old| old.reach.clone()), |body| Reach::parse(&text(body)?))?;
            host.scan = report(take("scan"), old.and_then(|old| old.scan.clone()), |body| Scan::parse(&text(body)?))?;
            let (name, body) = take("contact").ok_or_else(|| DamagedRecord::missing(&format!("contact/{key}")))?;
            members.0.insert(key, Member::new(host, decode(&name, &body)?));
        }
        Ok(members)
    }
}
