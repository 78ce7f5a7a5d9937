//! Reading what `oc get -o yaml` or `-o json` wrote, as people save, join and edit it.

use std::collections::BTreeMap;

use formwork_api::operator::{Condition, OperandVersion, OperatorStatus};
use serde_json::Value;

use super::{
    Facts, Finding,
    knowledge::{KNOWLEDGE, fill},
    same_node,
};
use crate::{
    operator::{AVAILABLE, DEGRADED, PROGRESSING, kube::KIND},
    yaml,
};

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("it is not YAML or JSON: {0}")]
    Syntax(String),
    #[error("it is the table that `oc get` prints, which cuts messages short: use `oc get clusteroperators -o yaml`")]
    Table,
    #[error("it is an archive: unpack it, and give the directory")]
    Archive,
    #[error("it holds no ClusterOperator: make one with `oc get clusteroperators -o yaml`")]
    NoOperators,
    #[error("{0}")]
    Malformed(String),
    #[error("it holds the operator {0} twice with different uids, so it mixes clusters: give one cluster at a time")]
    MixedClusters(String),
}

/// Operators and nodes, gathered from any number of texts. Of two copies of one object, the later counts.
#[derive(Debug, Default)]
pub struct Dump {
    operators: BTreeMap<String, OperatorStatus>,
    uids: BTreeMap<String, String>,
    nodes: BTreeMap<String, Option<Finding>>,
}

/// Windows PowerShell redirects output as UTF-16, and its editors add a byte order mark or use a legacy code page.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').to_owned()
}

fn documents(text: &str) -> Result<Vec<Value>, DumpError> {
    if text.lines().take(3).any(|line| line.split_whitespace().take(3).eq(["NAME", "VERSION", "AVAILABLE"])) {
        return Err(DumpError::Table);
    }
    // A dump that was copied from a bug report may still be in its code fence.
    let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```"));
    let text = fenced.unwrap_or(text);
    let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|as_json| {
        let meant_as_json = text.trim_start().starts_with(['{', '[']);
        let complaint =
            |as_yaml: yaml::YamlError| if meant_as_json { as_json.to_string() } else { as_yaml.to_string() };
        yaml::documents(text).map_err(|error| DumpError::Syntax(complaint(error)))
    })
}

/// A scalar as text. By hand, people leave the quotes off `True` and `4.18`.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

fn status_of(name: &str, object: &Value) -> Result<OperatorStatus, DumpError> {
    let records = |field: &str| match &object["status"][field] {
        Value::Null => Ok(&[][..]),
        Value::Array(items) if items.iter().all(Value::is_object) => Ok(&items[..]),
        _ => Err(DumpError::Malformed(format!("status.{field} of {name} must be a list of objects"))),
    };
    let condition = |value: &Value| {
        let (kind, written) = (text(&value["type"]), text(&value["status"]));
        if kind.is_empty() || written.is_empty() {
            return Err(DumpError::Malformed(format!("a condition of {name} has no type or status: is it cut short?")));
        }
        Ok(Condition {
            kind: [AVAILABLE, DEGRADED, PROGRESSING]
                .iter()
                .find(|it| it.eq_ignore_ascii_case(&kind))
                .map_or(kind, |it| (*it).to_owned()),
            status: written.parse::<formwork_api::operator::ConditionStatus>().map_or(written, |word| word.to_string()),
            reason: text(&value["reason"]),
            message: text(&value["message"]),
            last_transition_time: text(&value["lastTransitionTime"]),
        })
    };
    let version = |value: &Value| OperandVersion { name: text(&value["name"]), version: text(&value["version"]) };
    Ok(OperatorStatus {
        conditions: records("conditions")?.iter().map(condition).collect::<Result<_, _>>()?,
        versions: records("versions")?.iter().map(version).collect(),
    })
}

/// A node that is not ready. One that is cordoned is being rebooted on purpose, as in an update.
fn node_finding(name: &str, node: &Value) -> Result<Option<Finding>, DumpError> {
    let status = status_of(name, node)?;
    let ready =
        status.condition("Ready").filter(|ready| ready.status != "True" && node["spec"]["unschedulable"] != true);
    let Some(ready) = ready else { return Ok(None) };
    let said = format!("{}: {}", ready.reason, ready.message);
    let pattern = KNOWLEDGE.pattern("node-down");
    let detail = pattern.details.iter().find(|detail| detail.matches.iter().any(|it| it.find(&said).next().is_some()));
    let values = [("node".to_owned(), name.to_owned())].into();
    let summary = detail.map_or(pattern.summary.clone(), |detail| format!("{}: {}", pattern.summary, detail.summary));
    let addresses = node["status"]["addresses"].as_array().into_iter().flatten().map(|each| text(&each["address"]));
    Ok(Some(Finding {
        summary: fill(&summary, &values),
        advice: fill(detail.map_or(&pattern.advice, |detail| &detail.advice), &values),
        evidence: vec![format!("node {name} (Ready={} since {}): {said}", ready.status, ready.last_transition_time)],
        node: [name.to_owned()]
            .into_iter()
            .chain(addresses.filter(|it| !it.is_empty() && !same_node(it, name)))
            .collect(),
        since: ready.last_transition_time.parse().ok(),
    }))
}

impl Dump {
    pub fn read(&mut self, bytes: &[u8]) -> Result<(), DumpError> {
        let packed = [&b"\x1f\x8b"[..], b"PK\x03\x04", b"\xfd7zXZ"].iter().any(|magic| bytes.starts_with(magic));
        if packed || bytes.get(257..263) == Some(b"ustar\0") || bytes.get(257..265) == Some(b"ustar  \0") {
            return Err(DumpError::Archive);
        }
        documents(&decode(bytes))?.iter().try_for_each(|document| self.add(document))
    }

    /// Takes an object or a list. Kinds other than ClusterOperator and Node are passed over.
    pub fn add(&mut self, document: &Value) -> Result<(), DumpError> {
        self.add_as(document, "")
    }

    /// The items of a typed list may leave their kind out.
    fn add_as(&mut self, document: &Value, implied: &str) -> Result<(), DumpError> {
        let kind = document["kind"].as_str().unwrap_or(implied);
        if let Some(items) = document.as_array().or(document["items"].as_array()) {
            let implied = kind.strip_suffix("List").unwrap_or_default();
            return items.iter().try_for_each(|item| self.add_as(item, implied));
        }
        let name = text(&document["metadata"]["name"]);
        match kind {
            KIND | "Node" if name.is_empty() => {
                return Err(DumpError::Malformed(format!("a {kind} has no metadata.name: is it cut short?")));
            }
            KIND => {
                let uid = text(&document["metadata"]["uid"]);
                if !uid.is_empty() && *self.uids.entry(name.clone()).or_insert_with(|| uid.clone()) != uid {
                    return Err(DumpError::MixedClusters(name));
                }
                self.operators.insert(name.clone(), status_of(&name, document)?);
            }
            "Node" => drop(self.nodes.insert(name.clone(), node_finding(&name, document)?)),
            // To pass over a mistyped operator could turn an unhealthy cluster into a healthy one.
            _ if status_of(&name, document).is_ok_and(|status| status.condition(DEGRADED).is_some())
                && (kind.is_empty()
                    || !kind.is_ascii()
                    || kind.to_lowercase().trim_end_matches('.') == "clusteroperator") =>
            {
                return Err(DumpError::Malformed(format!("the kind of {name} must be {KIND}, not {kind:?}")));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Facts, DumpError> {
        if self.operators.is_empty() {
            return Err(DumpError::NoOperators);
        }
        Ok(Facts { operators: self.operators, findings: self.nodes.into_values().flatten().collect() })
    }
}
