//! Reading what people save or paste: YAML, JSON, the table of `oc get`, `oc describe` and the installer's log, in any
//! mixture and among other text.
//!
//! What looks like part of an operator but cannot be read is never passed over: it becomes [`Facts::unread`], or an
//! error if nothing else can be read. What is kept is limited, so memory is bounded whatever the text holds.

mod cluster_version;
mod describe;
mod documents;
mod installer_log;
mod object;
mod paste;
mod table;
#[cfg(test)]
mod tests;
mod wrapping;

use std::collections::BTreeMap;

use formwork_api::operator::OperatorStatus;
use serde_json::Value;

use super::{Facts, Finding, symptom::is_healthy};
use crate::{
    operator::{AVAILABLE, DEGRADED},
    value::decode_text,
};

/// Operators and nodes together. A cluster has about 35 operators, and at most 5,000 nodes.
const MOST_OBJECTS: usize = 10_000;
const MOST_CONDITIONS: usize = 100_000;
/// Every pattern is tried on each byte. All of a real cluster's operators together cannot say this much.
const MOST_MESSAGE_BYTES: usize = 2 << 20;
/// Each takes time to find and to word.
const MOST_UNREAD: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("it is not YAML or JSON: {0}")]
    Syntax(String),
    #[error("it is an archive: unpack it, and give the directory")]
    Archive,
    #[error("it is not text that can be read: save it as UTF-8")]
    NotText,
    #[error("it holds no ClusterOperator: make one with `oc get clusteroperators -o yaml`")]
    NoOperators,
    #[error(
        "it holds no ClusterOperator, as the installer gave up during bootstrap: `openshift-install gather bootstrap` \
         collects the logs that say why. The installer said: {0}"
    )]
    BootstrapFailed(String),
    #[error("{0}")]
    Malformed(String),
    #[error("it holds the operator {0} twice with different uids, so it mixes clusters: give one cluster at a time")]
    MixedClusters(String),
    #[error("it is too large: it holds more than {most} {what}")]
    TooLarge { most: usize, what: &'static str },
}

/// Refuses a count that is past its limit.
fn at_most(count: usize, most: usize, what: &'static str) -> Result<(), DumpError> {
    if count > most { Err(DumpError::TooLarge { most, what }) } else { Ok(()) }
}

/// Where an operator's status was read, from the form that tells least to the one that tells most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Table,
    InstallerLog,
    Object,
}

/// One account of an operator.
#[derive(Debug)]
struct Sighting {
    status: OperatorStatus,
    form: Form,
    /// The number of the line at which it was read, counted on through all texts.
    position: usize,
    /// Whether it is known to have been unavailable for longer than an install takes.
    overdue: bool,
}

impl Sighting {
    /// Whether this earlier account says more than a later one, which does not contradict it.
    fn outweighs(&self, later: &Self) -> bool {
        let state = |status: &OperatorStatus| {
            [(AVAILABLE, "True"), (DEGRADED, "True")].map(|(kind, value)| status.having(kind, value).is_some())
        };
        let is_name_alone = later.form == Form::Table && later.status.conditions.is_empty();
        is_name_alone || (self.form > later.form && state(&self.status) == state(&later.status))
    }
}

/// Operators and nodes, gathered from any number of texts. Of two accounts of one object, the later counts.
#[derive(Debug, Default)]
pub struct Dump {
    operators: BTreeMap<String, Sighting>,
    uids: BTreeMap<String, String>,
    nodes: BTreeMap<String, Option<Finding>>,
    version_failure: Option<Finding>,
    /// The installer's words, if it gave up before the cluster had an API of its own.
    bootstrap_failure: Option<String>,
    unread: Vec<DumpError>,
    /// The lines, objects and conditions that have been read so far.
    position: usize,
    objects: usize,
    conditions: usize,
}

impl Dump {
    pub fn read(&mut self, bytes: &[u8]) -> Result<(), DumpError> {
        let packed = [&b"\x1f\x8b"[..], b"PK\x03\x04", b"\xfd7zXZ"].iter().any(|magic| bytes.starts_with(magic));
        if packed || bytes.get(257..263) == Some(b"ustar\0") || bytes.get(257..265) == Some(b"ustar  \0") {
            return Err(DumpError::Archive);
        }
        let text = paste::tidy(decode_text(bytes).text.into_owned());
        if text.contains('\0') {
            return Err(DumpError::NotText);
        }
        let objects_before = self.objects;
        let unread_before = self.unread.len();
        let passed_over = paste::read(&text, self)?;
        if self.objects > objects_before {
            return Ok(());
        }
        self.unread.drain(unread_before..).next().or(passed_over).map_or(Ok(()), Err)
    }

    /// Takes an object or a list. Kinds other than ClusterOperator, ClusterVersion and Node are passed over.
    pub fn add(&mut self, document: &Value) -> Result<(), DumpError> {
        object::read(document, self)
    }

    fn keep_operator(&mut self, name: &str, sighting: Sighting) -> Result<(), DumpError> {
        self.conditions += sighting.status.conditions.len();
        at_most(self.conditions, MOST_CONDITIONS, "conditions")?;
        let replaces = self.operators.get(name).is_none_or(|known| match known.position <= sighting.position {
            true => !known.outweighs(&sighting),
            false => sighting.outweighs(known),
        });
        if replaces {
            self.operators.insert(name.to_owned(), sighting);
        }
        self.count_object()
    }

    fn keep_node(&mut self, name: &str, finding: Option<Finding>) -> Result<(), DumpError> {
        self.nodes.insert(name.to_owned(), finding);
        self.count_object()
    }

    fn count_object(&mut self) -> Result<(), DumpError> {
        self.objects += 1;
        at_most(self.operators.len() + self.nodes.len(), MOST_OBJECTS, "operators and nodes")
    }

    fn keep_unread(&mut self, why: DumpError) -> Result<(), DumpError> {
        self.unread.push(why);
        at_most(self.unread.len(), MOST_UNREAD, "parts that cannot be read")
    }

    pub fn finish(self) -> Result<Facts, DumpError> {
        if self.operators.is_empty() {
            let nothing = self.bootstrap_failure.map_or(DumpError::NoOperators, DumpError::BootstrapFailed);
            return Err(self.unread.into_iter().next().unwrap_or(nothing));
        }
        let unhealthy = self.operators.values().map(|sighting| &sighting.status).filter(|status| !is_healthy(status));
        let said = unhealthy.flat_map(|status| &status.conditions).map(|it| it.message.len() + it.reason.len()).sum();
        at_most(said, MOST_MESSAGE_BYTES, "bytes in the messages of unhealthy operators")?;
        let mut facts = Facts {
            findings: self.nodes.into_values().flatten().collect(),
            unread: self.unread.iter().map(DumpError::to_string).collect(),
            ..Facts::default()
        };
        if self.operators.values().all(|sighting| is_healthy(&sighting.status)) {
            let logged = self.operators.iter().filter(|(_, sighting)| sighting.form == Form::InstallerLog);
            facts.findings.extend(installer_log::unexplained_failure(logged.map(|(name, it)| (&**name, &it.status))));
            facts.findings.extend(self.version_failure);
        }
        for (name, sighting) in self.operators {
            if sighting.overdue {
                facts.overdue.insert(name.clone());
            }
            if sighting.form == Form::Table && table::is_cut_short(&sighting.status) {
                facts.cut_short.insert(name.clone());
            }
            facts.operators.insert(name, sighting.status);
        }
        Ok(facts)
    }
}
