//! `metadata.managedFields`: which writer owns which fields.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    API_VERSION, Part,
    fields::{self, Difference, FieldSet},
};
use crate::objects::stamp;

/// Beyond this many `Update` entries, the oldest are folded into one.
const UPDATERS_KEPT: usize = 10;
const FOLDED: &str = "ancient-changes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Apply,
    Update,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Writer {
    pub name: String,
    pub operation: Operation,
    pub part: Part,
}

#[derive(Clone, Debug)]
pub struct Manager {
    pub writer: Writer,
    pub time: Option<String>,
    pub owned: FieldSet,
}

impl Manager {
    fn read(entry: &Value) -> Option<Self> {
        let operation = match entry["operation"].as_str()? {
            "Apply" => Operation::Apply,
            "Update" => Operation::Update,
            _ => return None,
        };
        if entry["fieldsType"] != "FieldsV1" || entry["apiVersion"].as_str().is_none_or(str::is_empty) {
            return None;
        }
        let part = if entry["subresource"] == "status" { Part::Status } else { Part::Main };
        let writer = Writer { name: entry["manager"].as_str().unwrap_or_default().to_owned(), operation, part };
        let owned = entry.get("fieldsV1").map_or(Some(FieldSet::new()), fields::from_tree)?;
        Some(Self { writer, time: entry["time"].as_str().map(Into::into), owned })
    }

    fn entry(&self) -> Value {
        let mut entry = json!({
            "manager": self.writer.name,
            "operation": if self.writer.operation == Operation::Apply { "Apply" } else { "Update" },
            "apiVersion": API_VERSION,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields::to_tree(&self.owned),
        });
        if let Some(time) = &self.time {
            entry["time"] = json!(time);
        }
        if self.writer.part == Part::Status {
            entry["subresource"] = json!("status");
        }
        entry
    }
}

#[derive(Clone, Debug, Default)]
pub struct Managers(pub Vec<Manager>);

impl Managers {
    /// The managers that a document lists, unless there is no list or it cannot be read.
    pub fn of(document: &Value) -> Option<Self> {
        document["metadata"]["managedFields"].as_array()?.iter().map(Manager::read).collect::<Option<_>>().map(Self)
    }

    pub fn get_or_add(&mut self, writer: &Writer) -> &mut Manager {
        let index = self.0.iter().position(|manager| manager.writer == *writer).unwrap_or_else(|| {
            self.0.push(Manager { writer: writer.clone(), time: None, owned: FieldSet::new() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Takes what a write touched from everyone.
    pub fn disown(&mut self, change: &Difference) {
        for manager in &mut self.0 {
            manager.owned.retain(|path| !change.written.contains(path) && !change.removed.contains(path));
        }
    }

    /// Records a write other than an apply: the writer takes whatever it changed, and nobody can object.
    pub fn update(&mut self, old: &Value, new: &Value, name: &str, part: Part, now: Timestamp) {
        let change = fields::difference(old, new, part);
        self.disown(&change);
        if !change.written.is_empty() {
            let manager = self.get_or_add(&Writer { name: name.to_owned(), operation: Operation::Update, part });
            manager.owned.extend(change.written);
            manager.time = Some(stamp(now));
        }
    }

    fn sort(&mut self) {
        self.0.sort_by_cached_key(|Manager { writer, time, .. }| {
            (writer.operation, time.clone(), writer.name.clone(), writer.part == Part::Status)
        });
    }

    pub fn write_to(mut self, document: &mut Value) {
        self.0.retain(|manager| !manager.owned.is_empty());
        self.sort();
        let updates = |manager: &Manager| manager.writer.operation == Operation::Update;
        while self.0.iter().filter(|manager| updates(manager)).count() > UPDATERS_KEPT
            && let Some(oldest) = self.0.iter().position(|manager| updates(manager) && manager.writer.name != FOLDED)
        {
            let oldest = self.0.remove(oldest);
            let folded = self.get_or_add(&Writer { name: FOLDED.to_owned(), part: Part::Main, ..oldest.writer });
            folded.owned.extend(oldest.owned);
            folded.time = oldest.time;
        }
        self.sort();
        if !self.0.is_empty() {
            document["metadata"]["managedFields"] = self.0.iter().map(Manager::entry).collect();
        } else if let Some(metadata) = document["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
    }
}
