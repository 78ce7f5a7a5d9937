//! The hosts of a cluster or an infra-env, each with its heartbeat and the results of its checks.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Finding, Host, HostKey};
use crate::Refusal;

/// When the host last called.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub checked_in_at: Timestamp,
    /// How far its clock is ahead of the server's, in seconds, once it has said.
    pub clock_offset: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct HostEntry {
    pub host: Arc<Host>,
    pub contact: Contact,
    /// Worked out, never stored.
    pub findings: Arc<[Finding]>,
    /// Whether the findings and the state reflect the host as it is now.
    pub(crate) judged: bool,
    pub(crate) deadline: Option<Timestamp>,
    /// Replaced at each edit, so two entries that share it have the same record, whatever their large reports.
    pub(crate) edition: Arc<()>,
    /// For each step that is repeated, the digest of a reply that has changed nothing since the host was last judged.
    pub(crate) idle_replies: [Option<u64>; HostEntry::REPEATED_STEPS],
}

impl HostEntry {
    pub(crate) const REPEATED_STEPS: usize = 5;

    pub(crate) fn new(host: Host, contact: Contact) -> Self {
        Self {
            host: Arc::new(host),
            contact,
            findings: Arc::new([]),
            judged: false,
            deadline: None,
            edition: Arc::default(),
            idle_replies: Default::default(),
        }
    }

    /// The host, to change.
    pub fn edit(&mut self, now: Timestamp) -> &mut Host {
        self.judged = false;
        self.edition = Arc::default();
        let host = Arc::make_mut(&mut self.host);
        host.updated_at = now;
        host
    }

    pub(crate) fn needs_judging(&self, now: Timestamp) -> bool {
        !self.judged || self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// In the order of their ids. A clone shares them all until one is changed, and then copies pointers, not hosts.
#[derive(Clone, Debug, Default)]
pub struct Hosts {
    present: Arc<BTreeMap<HostKey, Arc<HostEntry>>>,
    /// Members that were removed, until their agents have undone the install. They are in no list and no count, and only
    /// their keys find them.
    pub(crate) removed: BTreeMap<HostKey, HostEntry>,
}

fn unknown(key: HostKey) -> Refusal {
    Refusal::NotFound(format!("infra-env {} has no host {}", key.infra_env, key.id))
}

impl Hosts {
    /// The most hosts of one cluster, or waiting in one infra-env.
    pub const MOST: usize = 5000;

    pub fn get(&self, key: HostKey) -> Result<&HostEntry, Refusal> {
        self.find(key).ok_or_else(|| unknown(key))
    }

    pub fn find(&self, key: HostKey) -> Option<&HostEntry> {
        self.present.get(&key).map(Arc::as_ref).or_else(|| self.removed.get(&key))
    }

    pub fn get_mut(&mut self, key: HostKey) -> Result<&mut HostEntry, Refusal> {
        Arc::make_mut(&mut self.present)
            .get_mut(&key)
            .map(Arc::make_mut)
            .or_else(|| self.removed.get_mut(&key))
            .ok_or_else(|| unknown(key))
    }

    fn present_mut(&mut self) -> &mut BTreeMap<HostKey, Arc<HostEntry>> {
        Arc::make_mut(&mut self.present)
    }

    /// Copies every host that is present, so it is for a change to most of them.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut HostEntry> {
        self.present_mut().values_mut().map(Arc::make_mut)
    }

    pub(crate) fn retain(&mut self, is_kept: impl Fn(&Host) -> bool) {
        self.present_mut().retain(|_, entry| is_kept(&entry.host));
    }

    /// Whether these have the keys of `earlier`, in the same order.
    pub fn have_the_keys_of(&self, earlier: &Self) -> bool {
        let are_present =
            Arc::ptr_eq(&self.present, &earlier.present) || self.present.keys().eq(earlier.present.keys());
        are_present && self.removed.keys().eq(earlier.removed.keys())
    }

    /// Whether these are known to be as `earlier` are, without a look at any.
    pub(crate) fn are_untouched_since(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.present, &earlier.present) && self.removed.is_empty() && earlier.removed.is_empty()
    }

    pub(crate) fn remove(&mut self, key: HostKey) -> Result<HostEntry, Refusal> {
        self.present_mut()
            .remove(&key)
            .map(Arc::unwrap_or_clone)
            .or_else(|| self.removed.remove(&key))
            .ok_or_else(|| unknown(key))
    }

    pub(crate) fn insert(&mut self, member: HostEntry) -> Result<(), Refusal> {
        if self.len() >= Self::MOST {
            return Err(Refusal::Conflict(format!("there are {} hosts here already, which is the most", Self::MOST)));
        }
        self.put(member);
        Ok(())
    }

    /// Replaces a host with a changed copy.
    pub(crate) fn put(&mut self, entry: HostEntry) {
        let key = entry.host.key;
        if entry.host.is_removed() {
            self.present_mut().remove(&key);
            self.removed.insert(key, entry);
        } else {
            self.present_mut().insert(key, Arc::new(entry));
        }
    }

    /// Every host that has a record: those that are present, and then those that were removed.
    pub fn recorded(&self) -> impl Iterator<Item = &HostEntry> + Clone {
        self.iter().chain(self.removed.values())
    }

    pub fn iter(&self) -> impl Iterator<Item = &HostEntry> + Clone {
        self.present.values().map(Arc::as_ref)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.iter().map(|member| &*member.host)
    }

    pub fn keys(&self) -> impl Iterator<Item = HostKey> {
        self.present.keys().copied()
    }

    pub fn len(&self) -> usize {
        self.present.len()
    }

    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.iter().filter_map(|member| member.deadline).min()
    }
}
