//! The output of `oc describe clusteroperator` and `oc describe node`.
//!
//! Indentation is not relied on: the later lines of a message have none, and pasting often loses the rest.

use std::mem;

use serde_json::{Map, Value, json};

use formwork_operator_api::kube::KIND;

use super::{
    Dump, DumpError, at_most,
    object::{NODE, READY, clip},
};
use crate::diagnose::{knowledge::KNOWLEDGE, symptom::MESSAGE_LIMIT};

/// The conditions and versions of one object.
const MOST_RECORDS: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Section {
    #[default]
    Outside,
    Head,
    Conditions,
    Message,
    Versions,
    /// Related objects and the like.
    Other,
}

/// The object that is being read.
#[derive(Default)]
pub struct Describe {
    section: Section,
    name: String,
    kind: String,
    uid: String,
    is_cordoned: bool,
    address: String,
    conditions: Vec<Value>,
    versions: Vec<Value>,
    /// The fields so far of the condition or version that is being read.
    record: Map<String, Value>,
}

fn field(line: &str) -> (&str, &str) {
    line.split_once(':').map_or(("", ""), |(key, value)| (key.trim(), value.trim()))
}

/// Whether the text after a `Name:` is that of an object, and not of an owner, a related object or a version.
fn follows_own_name(rest: &str) -> bool {
    let mut keys = rest.lines().take(4).filter(|line| !line.trim().is_empty()).map(|line| field(line).0);
    match keys.next() {
        Some("Namespace") => keys.next().is_some_and(|key| key != "Resource"),
        Some("Labels" | "Roles" | "Annotations" | "API Version" | "Kind" | "Status") => true,
        _ => false,
    }
}

impl Describe {
    /// A message may hold anything, JSON too.
    pub fn is_in_message(&self) -> bool {
        self.section == Section::Message
    }

    /// Takes a trimmed line if it belongs to a description. `rest` is the text after it.
    pub fn read(&mut self, line: &str, rest: &str, dump: &mut Dump) -> Result<bool, DumpError> {
        let (key, value) = field(line);
        if key == "Name" && follows_own_name(rest) {
            self.finish(dump)?;
            self.section = Section::Head;
            self.name = value.to_owned();
            return Ok(true);
        }
        at_most(self.conditions.len() + self.versions.len(), MOST_RECORDS, "conditions of one object")?;
        match (self.section, key) {
            (Section::Outside, _) => return Ok(false),
            (Section::Message, "Reason" | "Status") if !value.contains(' ') => self.set_condition_field(key, value),
            (Section::Message, _) => self.extend_message(line),
            (_, "Events") => self.finish(dump)?,
            (_, "Conditions") => self.section = Section::Conditions,
            (_, "Versions") => self.begin(Section::Versions),
            (_, "Extension" | "Related Objects") => self.begin(Section::Other),
            (_, "InternalIP") => self.address = value.to_owned(),
            (Section::Head, "Kind") if self.kind.is_empty() => self.kind = value.to_owned(),
            // The managed fields name the types of the conditions, and are no stray part of one.
            (Section::Head, "k" | "f") => {}
            (Section::Head, "Roles") => self.kind = NODE.to_owned(),
            (Section::Head, "Unschedulable") => self.is_cordoned = value == "true",
            // The object's own comes after its owners'.
            (Section::Head, "UID") => self.uid = value.to_owned(),
            (Section::Conditions, _) if self.kind == NODE => return Ok(self.read_node_condition(line)),
            (Section::Conditions, "Last Transition Time" | "Message" | "Reason" | "Status" | "Type") => {
                self.set_condition_field(key, value);
            }
            (Section::Versions, "Name") => drop(self.record.insert("name".to_owned(), value.into())),
            (Section::Versions, "Version") => {
                self.record.insert("version".to_owned(), value.into());
                self.versions.push(mem::take(&mut self.record).into());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn begin(&mut self, section: Section) {
        if matches!(self.section, Section::Conditions | Section::Message) {
            self.end_condition();
        }
        self.section = section;
    }

    /// The fields are printed in the order of the alphabet, so the type is a condition's last.
    fn set_condition_field(&mut self, key: &str, value: &str) {
        let name = if key == "Last Transition Time" { "lastTransitionTime".to_owned() } else { key.to_lowercase() };
        if self.record.contains_key(&name) {
            self.end_condition();
        }
        self.record.insert(name, clip(value, MESSAGE_LIMIT).into());
        self.section = if key == "Message" { Section::Message } else { Section::Conditions };
        if key == "Type" {
            self.end_condition();
        }
    }

    fn extend_message(&mut self, line: &str) {
        if let Some(Value::String(message)) = self.record.get_mut("message")
            && message.len() < MESSAGE_LIMIT
        {
            message.extend(["\n", clip(line, MESSAGE_LIMIT)]);
        }
    }

    fn end_condition(&mut self) {
        if !self.record.is_empty() {
            self.conditions.push(mem::take(&mut self.record).into());
        }
    }

    /// A node's conditions are a table: type, status, two dates of six words each, reason and message.
    fn read_node_condition(&mut self, line: &str) -> bool {
        let mut words = clip(line, MESSAGE_LIMIT).split_whitespace();
        if words.next() != Some(READY) {
            return false;
        }
        let status = words.next();
        let reason = words.nth(12);
        let message = words.collect::<Vec<_>>().join(" ");
        self.conditions.push(json!({"type": READY, "status": status, "reason": reason, "message": message}));
        self.section = Section::Other;
        true
    }

    /// Hands over the object, if one is being read.
    pub fn finish(&mut self, dump: &mut Dump) -> Result<(), DumpError> {
        if self.section == Section::Outside {
            return Ok(());
        }
        self.begin(Section::Outside);
        let Self { name, kind, uid, is_cordoned, address, conditions, versions, .. } = mem::take(self);
        let is_excerpt = kind.is_empty() && !conditions.is_empty() && KNOWLEDGE.operator(&name).is_some();
        dump.add(&json!({
            "kind": if is_excerpt { KIND } else { &kind },
            "metadata": {"name": name, "uid": uid},
            "spec": {"unschedulable": is_cordoned},
            "status": {"conditions": conditions, "versions": versions, "addresses": [{"address": address}]},
        }))
    }
}
