//! The records of a set of hosts.

use std::{collections::BTreeMap, iter, ptr, sync::Arc};

use formwork_api::installer::Escaped;

use crate::{
    Changes, DamagedRecord,
    model::{
        Host, HostEntry, Hosts,
        hardware::Hardware,
        reach::{Reach, Scan},
    },
    record::{ROOM_FOR_A_SEAL, decode, encode},
};

/// The kinds of record that a host has; each key is the kind, a slash and the host's key.
const PARTS: [&str; 5] = ["host", "contact", "inventory", "connectivity", "scan"];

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

fn part<T>(new: &Option<Arc<T>>, old: Option<&Arc<T>>, write: impl Fn(&T) -> Vec<u8>) -> Option<Option<Vec<u8>>> {
    (new.as_ref().map(Arc::as_ptr) != old.map(Arc::as_ptr)).then(|| new.as_deref().map(write))
}

/// A report whose timings differ is a few bytes longer or shorter. Spaces after it keep its record the same size, and
/// SQLite writes such a record over the old one, which touches fewer pages.
fn padded(json: &str) -> Vec<u8> {
    const STEP: usize = 256;
    let length = json.len().next_multiple_of(STEP);
    let mut body = Vec::with_capacity(length + ROOM_FOR_A_SEAL);
    body.extend_from_slice(json.as_bytes());
    body.resize(length, b' ');
    body
}

/// A large report as a JSON string, and as that reads.
fn read_escaped(body: &[u8]) -> serde_json::Result<(Escaped, String)> {
    let text: Escaped = serde_json::from_slice(body)?;
    let output = text.text()?;
    Ok((text, output))
}

impl HostEntry {
    fn changes_since(&self, earlier: Option<&Self>, changes: &mut Changes) {
        let Self { host, contact, findings, edition, .. } = self;
        let key = host.key;
        changes.findings |= earlier.is_none_or(|old| !Arc::ptr_eq(&old.findings, findings));
        if earlier.is_none_or(|old| old.contact != *contact) {
            changes.heartbeats.push((format!("contact/{key}"), Some(encode(contact))));
        }
        let old = earlier.map(|old| &old.host);
        if old.is_some_and(|old| Arc::ptr_eq(old, host)) {
            return;
        }
        let is_edited = earlier.is_none_or(|old| !Arc::ptr_eq(&old.edition, edition));
        debug_assert!(is_edited || old.map(encode) == Some(encode(host)), "a host has changed without an edit");
        let parts = [
            ("host", is_edited.then(|| Some(encode(host)))),
            ("inventory", part(&host.hardware, old.and_then(|old| old.hardware.as_ref()), |it| encode(&it.inventory))),
            ("connectivity", part(&host.reach, old.and_then(|old| old.reach.as_ref()), |it| padded(it.text.json()))),
            ("scan", part(&host.scan, old.and_then(|old| old.scan.as_ref()), |it| it.text.json().into())),
        ];
        changes.records.extend(parts.into_iter().filter_map(|(kind, body)| Some((format!("{kind}/{key}"), body?))));
    }
}

impl Hosts {
    /// The kinds of record that are too large to read again when they have not changed.
    pub const REUSED: [&str; 3] = ["inventory", "connectivity", "scan"];

    pub(crate) fn changes_since(&self, before: &Self, changes: &mut Changes) {
        if self.are_untouched_since(before) {
            return;
        }
        if !self.have_the_keys_of(before) {
            for key in before.recorded().map(|entry| entry.host.key).filter(|key| self.find(*key).is_none()) {
                changes.records.extend(PARTS.map(|kind| (format!("{kind}/{key}"), None)));
            }
        }
        // Most entries are the very ones that stood in their places before.
        let in_the_same_place = before.recorded().map(Some).chain(iter::repeat(None));
        for (entry, other) in self.recorded().zip(in_the_same_place) {
            if other.is_none_or(|other| !ptr::eq(entry, other)) {
                entry.changes_since(before.find(entry.host.key), changes);
            }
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
            let old = earlier.and_then(|members| members.find(key)).map(|member| &member.host);
            let mut take = |kind: &str| records.remove_entry(&format!("{kind}/{key}"));
            host.hardware = report(take("inventory"), old.and_then(|old| old.hardware.clone()), |body| {
                serde_json::from_slice(&body).map(Hardware::new)
            })?;
            host.reach = report(take("connectivity"), old.and_then(|old| old.reach.clone()), |body| {
                read_escaped(&body).and_then(|(text, output)| Reach::parse(text, &output))
            })?;
            host.scan = report(take("scan"), old.and_then(|old| old.scan.clone()), |body| {
                read_escaped(&body).and_then(|(text, output)| Scan::parse(text, &output))
            })?;
            let (name, body) = take("contact").ok_or_else(|| DamagedRecord::missing(&format!("contact/{key}")))?;
            members.put(HostEntry::new(host, decode(&name, &body)?));
        }
        Ok(members)
    }
}
