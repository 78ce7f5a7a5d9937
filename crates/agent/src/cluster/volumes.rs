//! Finds the persistent volumes whose data is on one node alone.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    kubernetes::{Api, Error, List, NODES, segment, unless_gone},
    state::{VOLUME_MOUNTS, VOLUMES},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Labelled {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
}

pub struct Stranded {
    name: String,
    pub claim: Claim,
    /// Whether Kubernetes would run its pod on no other node.
    pub is_pinned: bool,
    /// Where it is on the node, if it says.
    path: Option<String>,
}

impl fmt::Display for Stranded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match &self.path {
            // That is only where it is mounted, which a reset ends.
            Some(path) if path.starts_with(VOLUME_MOUNTS) => format!(", in {VOLUMES}/ of the agent's state directory"),
            Some(path) => format!(", in {path}"),
            None => String::new(),
        };
        write!(f, "{} (claim {}/{}{place})", self.name, self.claim.namespace, self.claim.name)
    }
}

#[derive(Deserialize)]
struct NodeLabels {
    metadata: Labelled,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    metadata: Labelled,
    spec: VolumeSpec,
    status: VolumeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<Claim>,
    local: Option<Directory>,
    host_path: Option<Directory>,
    node_affinity: Option<Affinity>,
}

#[derive(Deserialize)]
struct Directory {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    node_selector_terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    /// A node's name is the only field that can be asked for.
    match_fields: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Requirement {
    fn is_met_by(&self, value: Option<&String>) -> bool {
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => value.is_some_and(|value| self.values.contains(value)),
            "NotIn" => value.is_none_or(|value| !self.values.contains(value)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(own, limit)| own > limit),
            "Lt" => numbers().is_some_and(|(own, limit)| own < limit),
            _ => false,
        }
    }
}

impl Selector {
    pub fn allows(&self, node: &Labelled) -> bool {
        self.node_selector_terms.iter().any(|term| {
            term.match_expressions.iter().all(|it| it.is_met_by(node.labels.get(&it.key)))
                && term.match_fields.iter().all(|it| it.is_met_by(Some(&node.name)))
        })
    }
}

pub async fn node_labels(api: &Api) -> Result<Vec<Labelled>, Error> {
    let nodes: List<NodeLabels> = api.get(&format!("{NODES}?resourceVersion=0")).await?;
    Ok(nodes.items.into_iter().map(|object| object.metadata).collect())
}

/// The volumes that a claim is bound to and only `node` has. `claims` are those of the pods that run there.
pub async fn only_on(api: &Api, node: &str, claims: &[Claim]) -> Result<Vec<Stranded>, Error> {
    let volumes: List<Volume> = api.get("/api/v1/persistentvolumes").await?;
    if volumes.items.is_empty() {
        return Ok(Vec::new());
    }
    let mut nodes = node_labels(api).await?;
    if nodes.iter().all(|object| object.name != node) {
        nodes.push(Labelled { name: node.into(), labels: [("kubernetes.io/hostname".into(), node.into())].into() });
    }
    let mut found = Vec::new();
    for volume in volumes.items.into_iter().filter_map(|volume| stranded(volume, node, &nodes, claims)) {
        if !is_deleted(api, &volume.claim).await? {
            found.push(volume);
        }
    }
    Ok(found)
}

/// A deleted claim stays for as long as its pod runs, so a drain must not wait for it to go.
async fn is_deleted(api: &Api, Claim { namespace, name }: &Claim) -> Result<bool, Error> {
    let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", segment(namespace), segment(name));
    let claim: Option<Value> = unless_gone(api.get(&path).await)?;
    Ok(claim.is_none_or(|claim| claim["metadata"]["deletionTimestamp"].is_string()))
}

fn stranded(
    Volume { metadata, spec, status }: Volume,
    node: &str,
    nodes: &[Labelled],
    claims: &[Claim],
) -> Option<Stranded> {
    let claim = spec.claim_ref?;
    let path = spec.local.or(spec.host_path).map(|directory| directory.path);
    let allowed = nodes.iter().filter(|object| spec.node_affinity.as_ref().is_none_or(|it| it.required.allows(object)));
    let is_pinned = spec.node_affinity.is_some() && allowed.map(|object| object.name.as_str()).eq([node]);
    // A directory that any node may mount has its data where its pod has run.
    let is_used_here = path.is_some() && claims.contains(&claim);
    (status.phase == "Bound" && (is_pinned || is_used_here)).then_some(Stranded {
        name: metadata.name,
        claim,
        is_pinned,
        path,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_volume_is_stranded_if_it_is_bound_and_no_other_node_has_its_data() {
        let node = |name: &str| json!({"name": name, "labels": {"kubernetes.io/hostname": name, "zone": "a"}});
        let nodes: Vec<Labelled> = serde_json::from_value(json!([node("one"), node("two")])).unwrap();
        let claim = Claim { namespace: "shop".into(), name: "db".into() };
        let verdict = |mut spec: Value, phase: &str, claims: &[Claim]| {
            spec["claimRef"] = json!({"namespace": "shop", "name": "db"});
            let volume = json!({"metadata": {"name": "pv"}, "spec": spec, "status": {"phase": phase}});
            stranded(serde_json::from_value(volume).unwrap(), "one", &nodes, claims).map(|it| it.to_string())
        };
        let pinned = |key: &str, value: &str| {
            let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
            json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
        };
        assert_eq!(verdict(pinned("kubernetes.io/hostname", "one"), "Bound", &[]).unwrap(), "pv (claim shop/db)");
        assert_eq!(verdict(pinned("kubernetes.io/hostname", "one"), "Released", &[]), None);
        assert_eq!(verdict(pinned("kubernetes.io/hostname", "two"), "Bound", &[]), None);
        assert_eq!(verdict(pinned("zone", "a"), "Bound", std::slice::from_ref(&claim)), None);
        let directory = json!({"hostPath": {"path": "/srv/db"}});
        assert_eq!(verdict(directory.clone(), "Bound", &[]), None);
        assert_eq!(verdict(directory, "Bound", &[claim]).unwrap(), "pv (claim shop/db, in /srv/db)");
    }
}
