//! ClusterOperators and Nodes out of parsed documents.

use formwork_api::operator::{Condition, ConditionStatus, OperandVersion, OperatorStatus};
use formwork_operator_api::kube::KIND;
use serde_json::Value;

use super::{Dump, DumpError, Form, Sighting, cluster_version};
use crate::{
    diagnose::{
        Finding,
        knowledge::{KNOWLEDGE, LONGEST_NAME, fill},
        symptom::{MESSAGE_LIMIT, Quote},
    },
    operator::{AVAILABLE, DEGRADED, PROGRESSING},
};

pub const NODE: &str = "Node";
pub const READY: &str = "Ready";
/// The types of condition that decide whether an operator or a node is healthy.
const DECISIVE: [&str; 4] = [AVAILABLE, DEGRADED, PROGRESSING, READY];
const MOST_ADDRESSES: usize = 8;

/// The beginning of a text, so that what is copied into every cause stays short.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// A scalar as text. By hand, people leave the quotes off `True` and `4.18`.
fn scalar(value: &Value, bytes: usize) -> String {
    match value {
        Value::String(text) => clip(text.trim(), bytes).to_owned(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

fn word(value: &Value) -> String {
    scalar(value, LONGEST_NAME)
}

/// Whether `written` is `meant`, or a slip of the hand away from it.
fn resembles(written: &str, meant: &str) -> bool {
    strsim::damerau_levenshtein(&written.to_lowercase(), &meant.to_lowercase()) <= meant.len() / 4
}

fn condition_of(name: &str, value: &Value) -> Result<Condition, DumpError> {
    let mut kind = word(&value["type"]);
    let mut status = word(&value["status"]);
    if kind.is_empty() || status.is_empty() {
        return Err(DumpError::Malformed(format!("a condition of {name} has no type or status: is it cut short?")));
    }
    if let Some(decisive) = DECISIVE.iter().find(|decisive| decisive.eq_ignore_ascii_case(&kind)) {
        let unreadable = format!("{decisive} of {name} must be True, False or Unknown, not {status:?}");
        status = status.parse::<ConditionStatus>().map_err(|_| DumpError::Malformed(unreadable))?.to_string();
        kind = (*decisive).to_owned();
    } else if resembles(&kind, DEGRADED) {
        return Err(DumpError::Malformed(format!("a condition of {name} has the type {kind:?}: is it {DEGRADED}?")));
    }
    Ok(Condition {
        kind,
        status,
        reason: word(&value["reason"]),
        message: scalar(&value["message"], MESSAGE_LIMIT),
        last_transition_time: word(&value["lastTransitionTime"]),
    })
}

fn status_of(name: &str, object: &Value) -> Result<OperatorStatus, DumpError> {
    let records = |field: &str| match &object["status"][field] {
        Value::Null => Ok(&[][..]),
        Value::Array(items) if items.iter().all(Value::is_object) => Ok(&items[..]),
        _ => Err(DumpError::Malformed(format!("status.{field} of {name} must be a list of objects"))),
    };
    let conditions = records("conditions")?.iter().map(|value| condition_of(name, value));
    let conditions: Vec<Condition> = conditions.collect::<Result<_, _>>()?;
    for kind in DECISIVE {
        let mut statuses = conditions.iter().filter(|it| it.kind == kind).map(|it| &it.status);
        if statuses.next().is_some_and(|first| statuses.any(|other| other != first)) {
            return Err(DumpError::Malformed(format!("{name} has the condition {kind} twice, and the two disagree")));
        }
    }
    let version = |value: &Value| OperandVersion { name: word(&value["name"]), version: word(&value["version"]) };
    let own_version = records("versions")?.iter().map(version).find(|version| version.name == "operator");
    Ok(OperatorStatus { related_objects: Vec::new(), conditions, versions: own_version.into_iter().collect() })
}

/// A node that is not ready. One that is cordoned is being rebooted on purpose, as in an update.
fn node_finding(name: &str, node: &Value, status: &OperatorStatus) -> Option<Finding> {
    let ready = status.condition(READY)?;
    if ready.status == "True" || node["spec"]["unschedulable"] == true {
        return None;
    }
    let said = format!("{}: {}", ready.reason, ready.message);
    let pattern = KNOWLEDGE.pattern("node-down");
    let detail = pattern.details.iter().find(|detail| detail.matches.iter().any(|it| it.is_match(&said)));
    let values = [("node".to_owned(), name.to_owned())].into();
    let summary = detail.map_or(pattern.summary.clone(), |detail| format!("{}: {}", pattern.summary, detail.summary));
    let addresses = node["status"]["addresses"].as_array().into_iter().flatten().map(|each| word(&each["address"]));
    let addresses = addresses.filter(|address| !address.is_empty() && address != name).take(MOST_ADDRESSES);
    let since = match ready.last_transition_time.as_str() {
        "" => String::new(),
        time => format!(" since {time}"),
    };
    Some(Finding {
        summary: fill(&summary, &values),
        advice: fill(detail.map_or(&pattern.advice, |detail| &detail.advice), &values),
        evidence: vec![format!("node {name} (Ready={}{since}): {}", ready.status, Quote::shorten(&said))],
        node: [name.to_owned()].into_iter().chain(addresses).collect(),
        since: ready.last_transition_time.parse().ok(),
        same_as: None,
        outranks_probes: false,
    })
}

/// Whether a condition of one of these types lies anywhere in the value.
fn holds_condition(value: &Value, kinds: &[&str]) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| holds_condition(item, kinds)),
        Value::Object(fields) => {
            kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&word(&value["type"])))
                || fields.values().any(|field| holds_condition(field, kinds))
        }
        _ => false,
    }
}

/// Whether an object of another kind, or of none, may be a damaged operator or node. To pass over it could turn an
/// unhealthy cluster into a healthy one.
fn may_be_damaged(kind: &str, object: &Value) -> bool {
    let is_kind = kind.starts_with(|first: char| first.is_ascii_uppercase())
        && kind.chars().all(|character| character.is_ascii_alphanumeric())
        && !kind.ends_with("List");
    let is_of_config_group = word(&object["apiVersion"]).starts_with("config.openshift.io/");
    resembles(kind, KIND)
        || (!is_kind && holds_condition(object, &[AVAILABLE, DEGRADED, READY]))
        || (is_of_config_group && holds_condition(object, &[DEGRADED]))
}

pub fn read(document: &Value, dump: &mut Dump) -> Result<(), DumpError> {
    read_as(document, "", dump)
}

/// The items of a typed list may leave their kind out.
fn read_as(document: &Value, implied: &str, dump: &mut Dump) -> Result<(), DumpError> {
    let kind = document["kind"].as_str().map_or(implied, |kind| clip(kind.trim(), LONGEST_NAME));
    if let Some(items) = document.as_array().or(document["items"].as_array()) {
        let implied = kind.strip_suffix("List").unwrap_or_default();
        return items.iter().try_for_each(|item| read_as(item, implied, dump));
    }
    let name = word(&document["metadata"]["name"]);
    if kind == cluster_version::KIND {
        dump.version_failure = cluster_version::failure_in_object(document);
    }
    if kind != KIND && kind != NODE {
        if !may_be_damaged(kind, document) {
            return Ok(());
        }
        let name = if name.is_empty() { "an object without a name" } else { &name };
        return dump.keep_unread(DumpError::Malformed(format!("the kind of {name} must be {KIND}, not {kind:?}")));
    }
    if name.is_empty() {
        return dump.keep_unread(DumpError::Malformed(format!("a {kind} has no metadata.name: is it cut short?")));
    }
    let status = match status_of(&name, document) {
        Ok(status) => status,
        Err(why) => return dump.keep_unread(why),
    };
    if kind == NODE {
        return dump.keep_node(&name, node_finding(&name, document, &status));
    }
    let uid = word(&document["metadata"]["uid"]);
    if !uid.is_empty() && *dump.uids.entry(name.clone()).or_insert_with(|| uid.clone()) != uid {
        return Err(DumpError::MixedClusters(name));
    }
    dump.keep_operator(&name, Sighting { status, form: Form::Object, position: dump.position, overdue: false })
}
