//! Checks the flags and configuration that users lay over those of a node's services.
//!
//! Whether a service accepts a value is found out on the first node, and a change that it refuses is taken back. What is
//! refused here is what a service would accept, or pass over, to the cluster's harm.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    Problems,
    network::Networks,
    value::{did_you_mean, pasted, quoted},
};

#[derive(Deserialize)]
struct Table {
    kubelet_keys: Vec<String>,
    containerd_keys: Vec<String>,
    reserved: BTreeMap<String, Vec<String>>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| crate::catalog::table(include_str!("../../../data/services.toml")));

const RESERVED: &str =
    "is Formwork's own to set: another value would break the node, lose its data or open it to others";

fn is_reserved(section: &str, name: &str) -> bool {
    let fits = |pattern: &String| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix));
    TABLE.reserved.get(section).is_some_and(|patterns| patterns.iter().any(fits))
}

/// By their names without dashes, each with its value as text.
pub(super) fn flags(section: &str, given: &Map<String, Value>, problems: &mut Problems) -> BTreeMap<String, String> {
    let mut flags = BTreeMap::new();
    for (typed, value) in given {
        let at = format!("kubernetes.{section}.args.{typed:.64}");
        // Kubernetes' programs read an underscore in a flag as a hyphen.
        let name = pasted(typed).trim_start_matches('-').replace('_', "-");
        let text = match value {
            Value::String(text) if !text.contains(char::is_control) => Some(text.clone()),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            _ => None,
        };
        match text {
            _ if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') => {
                problems.invalid(&at, format!("{} is not a flag's name: write it as NAME: VALUE", quoted(typed)));
            }
            _ if is_reserved(section, &name) => problems.invalid(&at, RESERVED),
            None => problems.invalid(&at, "must be one line of text, a number, true or false. Join a list with commas"),
            Some(text) => {
                if flags.insert(name, text).is_some() {
                    problems.invalid(&at, "is given twice");
                }
            }
        }
    }
    flags
}

pub(super) fn check_kubelet(given: &Map<String, Value>, networks: &Networks, problems: &mut Problems) {
    for key in given.keys() {
        let at = format!("kubernetes.kubelet.{key:.64}");
        if is_reserved("kubelet", key) {
            problems.invalid(&at, RESERVED);
        } else if !TABLE.kubelet_keys.contains(key) {
            let hint = did_you_mean(key, TABLE.kubelet_keys.iter().map(String::as_str));
            problems.invalid(&at, format!("is no key of a KubeletConfiguration{hint}"));
        }
    }
    let Some(most_pods) = given.get("maxPods") else { return };
    let Some(most_pods) = most_pods.as_u64() else {
        return problems.invalid("kubernetes.kubelet.maxPods", "must be a whole number, and not negative");
    };
    // The user's own network plugin gives out addresses as it sees fit.
    if networks.plugin.is_some() {
        return;
    }
    for pods in &networks.pods {
        // The first address of a node's range is the node's, the second the pods' gateway, and the last is not used.
        let addresses =
            (1_u64 << pods.cidr.max_prefix_len().saturating_sub(pods.host_prefix).min(32)).saturating_sub(3);
        if most_pods > addresses {
            let fault =
                format!("is {most_pods}, and a node's /{} has addresses for {addresses} pods", pods.host_prefix);
            problems.invalid("kubernetes.kubelet.maxPods", fault);
        }
    }
}

pub(super) fn check_containerd(given: &Map<String, Value>, problems: &mut Problems) {
    fn has_null(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(has_null),
            Value::Object(fields) => fields.values().any(has_null),
            other => other.is_null(),
        }
    }
    for (key, value) in given {
        let at = format!("kubernetes.containerd.{key:.64}");
        if is_reserved("containerd", key) {
            problems.invalid(&at, RESERVED);
        } else if !TABLE.containerd_keys.contains(key) {
            let hint = did_you_mean(key, TABLE.containerd_keys.iter().map(String::as_str));
            problems.invalid(&at, format!("is no key of containerd's configuration{hint}"));
        } else if has_null(value) {
            problems.invalid(&at, "has a key with no value, which containerd's TOML cannot hold");
        }
    }
}
