//! Applies the user's manifests when they change, and prunes the objects that have left them.
//!
//! A ConfigMap lists what was applied, each object with a digest. An object is applied again only when its manifest
//! changes, so what the administrator does to it meanwhile stands. Nothing is pruned that holds data, that was there
//! before its manifest, or while any manifest cannot be applied.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use formwork_api::node::spec::ManifestObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::info;

use super::objects::{self, Location, digest, explain, is_final};
use crate::{
    Complaint,
    kubernetes::{Api, Error, List, segment, unless_gone},
    node::{CurrentNode, Node},
    sha256_hex,
};

const RECORD: &str = "formwork-manifests";
const MOST_REPORTED: usize = 50;
/// Deleting an object of these kinds, each with its group, deletes data.
const HOLDS_DATA: &[(&str, &str)] = &[
    ("", "Namespace"),
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
];

#[derive(Clone, Debug, Default, PartialEq)]
struct Inventory {
    /// The latest spec whose manifests it has followed. A speaker with an earlier one leaves them alone.
    generation: u64,
    /// The digest of the last list of manifests that was applied whole.
    applied: Option<String>,
    objects: Vec<AppliedObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct AppliedObject {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
    digest: String,
    /// Absent for an object that the first release applied.
    uid: Option<String>,
    /// It was there before its manifest was first applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    preexisting: bool,
}

impl AppliedObject {
    fn of(object: &ManifestObject) -> Self {
        Self {
            api_version: object.api_version.clone(),
            kind: object.kind.clone(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            digest: sha256_hex(&object.json)[..24].into(),
            uid: None,
            preexisting: false,
        }
    }

    fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    fn has_kind_and_name_of(&self, other: &Self) -> bool {
        self.name == other.name && self.kind == other.kind && self.group() == other.group()
    }

    fn is_same_object(&self, other: &Self) -> bool {
        let namespace = |object: &Self| object.namespace.clone().unwrap_or_else(|| "default".into());
        self.has_kind_and_name_of(other) && namespace(self) == namespace(other)
    }
}

impl Inventory {
    /// The first release recorded only the digest of the whole list. If that is still the list, all of it is applied.
    fn from_data(data: &Value, manifests: &[ManifestObject]) -> Self {
        let applied = data["applied"].as_str().map(String::from);
        let listed = data["objects"].as_str().and_then(|text| serde_json::from_str(text).ok());
        let objects = match listed {
            Some(objects) => objects,
            None if applied == Some(digest(manifests)) => manifests.iter().map(AppliedObject::of).collect(),
            None => Vec::new(),
        };
        let generation = data["generation"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        Self { generation, applied, objects }
    }

    fn to_data(&self) -> Value {
        let mut data = json!({"generation": self.generation.to_string(), "objects": json!(self.objects).to_string()});
        if let Some(applied) = &self.applied {
            data["applied"] = json!(applied);
        }
        data
    }
}

fn manifests(node: &Node) -> &[ManifestObject] {
    node.spec.control_plane.as_ref().map_or(&[], |spec| &spec.manifests)
}

/// Whether the install need not wait for the manifests. Only the nodes that found a cluster do.
pub async fn is_install_served(node: &Node, api: &Api) -> bool {
    !node.spec.founding
        || manifests(node).is_empty()
        || objects::read_record(api, RECORD).await.is_ok_and(|data| data["applied"].is_string())
}

/// What a pass over the manifests has left undone.
#[derive(Default)]
struct Pass<'a> {
    has_progressed: bool,
    unapplied: Vec<(&'a ManifestObject, Error)>,
    /// The objects that have left the manifests and cannot be deleted, each with why.
    unpruned: Vec<String>,
    /// Those that are not deleted, as their data would go with them.
    kept: Vec<String>,
}

pub async fn run(mut current: CurrentNode, api: &Api) {
    let mut complaint = Complaint::default();
    let mut generation = None;
    let mut progressed = Instant::now();
    loop {
        let node = current.get();
        let outcome = reconcile(&node, api).await.map_err(Into::into);
        let Some(pass) = complaint.note("follow the manifests", outcome) else {
            current.changed_or_after(Duration::from_secs(1)).await;
            continue;
        };
        if generation.replace(node.spec.generation) != Some(node.spec.generation) || pass.has_progressed {
            progressed = Instant::now();
        }
        let is_overdue = progressed.elapsed() > patience(manifests(&node));
        let has_faults = report(&node, &pass, |error| is_final(error) || (is_overdue && error.code().is_some()));
        if has_faults || (pass.unapplied.is_empty() && !pass.kept.is_empty()) {
            current.changed_or_after(Duration::from_secs(10)).await;
        } else if pass.unapplied.is_empty() {
            current.changed().await;
        } else {
            current.changed_or_after(Duration::from_millis(500)).await;
        }
    }
}

/// Tells whether there is any fault.
fn report(node: &Node, pass: &Pass<'_>, is_fault: impl Fn(&Error) -> bool) -> bool {
    let mut refused: Vec<_> = pass.unapplied.iter().filter(|(_, error)| is_fault(error)).collect();
    // A final refusal comes first: it may be why the others are still waiting.
    refused.sort_by_key(|(_, error)| !is_final(error));
    if node.spec.founding
        && let Some((object, error)) = refused.first()
    {
        node.fail(&format!("apply the manifest {}", object.file), explain(object, error));
    }
    let refusals = refused.iter().map(|(object, error)| format!("{}: {}", object.file, explain(object, error)));
    let faults: Vec<String> = refusals.chain(pass.unpruned.iter().cloned()).take(MOST_REPORTED).collect();
    let has_faults = !faults.is_empty();
    node.note_facts(|facts| {
        facts.manifest_faults = faults;
        facts.kept_objects = pass.kept.iter().take(MOST_REPORTED).cloned().collect();
        if has_faults || pass.unapplied.is_empty() {
            facts.manifests_judged_in = Some(node.spec.generation);
        }
    });
    has_faults
}

/// How long to wait for a kind or namespace to appear. A workload among the objects may bring it, but has to be pulled
/// and started first.
fn patience(objects: &[ManifestObject]) -> Duration {
    let runs = |object: &ManifestObject| {
        ["Deployment", "DaemonSet", "StatefulSet", "Job", "Pod"].contains(&object.kind.as_str())
    };
    Duration::from_secs(if objects.iter().any(runs) { 300 } else { 30 })
}

async fn reconcile<'a>(node: &'a Node, api: &Api) -> Result<Pass<'a>, Error> {
    let manifests = manifests(node);
    let stored = objects::read_record(api, RECORD).await?;
    let mut inventory = Inventory::from_data(&stored, manifests);
    let mut pass = Pass::default();
    let is_outdated = inventory.generation > node.spec.generation || node.spec.cluster.running_restore().is_some();
    if is_outdated || (stored.is_null() && manifests.is_empty()) {
        return Ok(pass);
    }
    let wanted: Vec<AppliedObject> = manifests.iter().map(AppliedObject::of).collect();
    let wanted_digests: BTreeSet<&str> = wanted.iter().map(|object| object.digest.as_str()).collect();
    for (manifest, object) in manifests.iter().zip(&wanted) {
        if inventory.objects.iter().any(|known| known.digest == object.digest) {
            continue;
        }
        let earlier = inventory.objects.iter().find(|known| known.is_same_object(object));
        match apply(api, manifest, earlier.map(|known| known.preexisting)).await {
            Ok(applied) => {
                // Two manifests may name one object, and then both are listed.
                inventory
                    .objects
                    .retain(|known| !known.is_same_object(object) || wanted_digests.contains(&*known.digest));
                inventory.objects.push(applied);
                pass.has_progressed = true;
            }
            Err(error) => pass.unapplied.push((manifest, error)),
        }
    }
    if pass.unapplied.is_empty() {
        inventory.applied = Some(digest(manifests));
        // The last to be applied goes first, as a webhook must before the Service behind it.
        for index in (0..inventory.objects.len()).rev() {
            let object = &inventory.objects[index];
            if wanted_digests.contains(&*object.digest) {
                continue;
            }
            match prune(api, object, &wanted).await {
                Ok(Pruning::Done) => drop(inventory.objects.remove(index)),
                Ok(Pruning::Left(why)) => pass.kept.push(why),
                Err(error) if error.code().is_none() => {
                    pass.unpruned.push(unprunable(object, "the API does not answer"))
                }
                Err(error) => pass.unpruned.push(unprunable(object, &error.to_string())),
            }
        }
    }
    inventory.generation = node.spec.generation;
    if inventory.to_data() != stored {
        objects::write_record(api, RECORD, inventory.to_data()).await?;
    }
    Ok(pass)
}

/// After a restore, an object of the snapshot that today's manifests lack is the user's own, and is never pruned.
pub async fn forget_unwanted(node: &Node, api: &Api) -> Result<(), Error> {
    let stored = objects::read_record(api, RECORD).await?;
    let mut inventory = Inventory::from_data(&stored, manifests(node));
    let wanted: Vec<AppliedObject> = manifests(node).iter().map(AppliedObject::of).collect();
    inventory.objects.retain(|known| wanted.iter().any(|object| object.is_same_object(known)));
    inventory.generation = 0;
    if stored.is_null() { Ok(()) } else { objects::write_record(api, RECORD, inventory.to_data()).await }
}

fn unprunable(object: &AppliedObject, why: &str) -> String {
    format!("{} {} has left the manifests, and cannot be deleted: {why}", object.kind, object.name)
}

fn is_applied_by_formwork(object: &Value) -> bool {
    let mut managers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    managers.any(|entry| entry["manager"] == "formwork" && entry["operation"] == "Apply")
}

/// Whether the object was there before its manifest is `known` if it has been applied before.
async fn apply(api: &Api, manifest: &ManifestObject, known: Option<bool>) -> Result<AppliedObject, Error> {
    let path = objects::path_of(api, manifest).await?;
    let preexisting = match known {
        Some(known) => known,
        None => unless_gone(api.get::<Value>(&path).await)?.is_some_and(|found| !is_applied_by_formwork(&found)),
    };
    let applied = api.apply(&path, manifest.json.clone()).await?;
    let uid = applied["metadata"]["uid"].as_str().map(String::from);
    info!("applied {} {} of {}", manifest.kind, manifest.name, manifest.file);
    Ok(AppliedObject { uid, preexisting, ..AppliedObject::of(manifest) })
}

enum Pruning {
    /// It is gone, or is not Formwork's to delete.
    Done,
    /// With why, and the command that deletes it.
    Left(String),
}

async fn prune(api: &Api, object: &AppliedObject, wanted: &[AppliedObject]) -> Result<Pruning, Error> {
    let located = Location::find(api, &object.api_version, &object.kind, object.namespace.as_deref()).await?;
    let Some(location) = located else { return Ok(Pruning::Done) };
    let is_it = |other: &AppliedObject| match location.namespace {
        Some(_) => other.is_same_object(object),
        None => other.has_kind_and_name_of(object),
    };
    let is_own = objects::own_objects().iter().flat_map(|(_, set)| set).any(|own| is_it(&AppliedObject::of(own)));
    if is_own || wanted.iter().any(is_it) {
        return Ok(Pruning::Done);
    }
    let path = location.path(&object.name);
    let Some(found) = unless_gone(api.get::<Value>(&path).await)? else { return Ok(Pruning::Done) };
    // An object of the same name that somebody has made since is theirs.
    let is_ours = match &object.uid {
        Some(uid) => found["metadata"]["uid"] == uid.as_str(),
        // An object that has only a name, as a Namespace or a ServiceAccount may, has no field for anybody to manage.
        None => is_applied_by_formwork(&found) || found["metadata"]["managedFields"].is_null(),
    };
    if object.preexisting || !is_ours || found["metadata"]["deletionTimestamp"].is_string() {
        return Ok(Pruning::Done);
    }
    let uid = found["metadata"]["uid"].as_str().unwrap_or_default();
    if HOLDS_DATA.contains(&(object.group(), &object.kind)) || owns_a_claim(api, &location, uid).await? {
        return Ok(Pruning::Left(left_in_place(object, &location)));
    }
    unless_gone(api.delete_exactly(&path, uid).await)?;
    info!("pruned {} {}, which has left the manifests", object.kind, object.name);
    Ok(Pruning::Done)
}

/// Whether Kubernetes would delete a PersistentVolumeClaim with it, as it may with a StatefulSet or a database.
async fn owns_a_claim(api: &Api, location: &Location, uid: &str) -> Result<bool, Error> {
    #[derive(Deserialize)]
    struct Claim {
        metadata: Value,
    }
    let scope = location.namespace.as_ref().map(|name| format!("/namespaces/{}", segment(name))).unwrap_or_default();
    let claims: List<Claim> = api.get(&format!("/api/v1{scope}/persistentvolumeclaims")).await?;
    let mut owners = claims.items.iter().filter_map(|claim| claim.metadata["ownerReferences"].as_array()).flatten();
    Ok(owners.any(|owner| owner["uid"] == uid))
}

fn left_in_place(object: &AppliedObject, location: &Location) -> String {
    let AppliedObject { kind, name, .. } = object;
    let resource = format!("{}.{}", location.resource, object.group());
    let scope = location.namespace.as_ref().map(|namespace| format!(" --namespace {namespace}")).unwrap_or_default();
    format!(
        "{kind} {name} has left the manifests, and is kept because its data would go with it. To delete it: \
         kubectl delete {} {name}{scope}",
        resource.trim_end_matches('.')
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::testing;

    #[test]
    fn what_the_first_release_applied_counts_as_applied() {
        let manifests = testing::spec(1).control_plane.unwrap().manifests;
        let whole_list = sha256_hex(sha256_hex(&manifests[0].json));
        let inventory = Inventory::from_data(&json!({"applied": whole_list}), &manifests);
        assert_eq!(inventory.objects, [AppliedObject::of(&manifests[0])]);
        assert_eq!(Inventory::from_data(&inventory.to_data(), &[]), inventory);
        assert_eq!(Inventory::from_data(&Value::Null, &manifests), Inventory::default());
    }

    #[test]
    fn an_object_is_the_same_in_another_version_and_with_its_default_namespace_spelt_out() {
        let object = |api_version: &str, namespace: Option<&str>| AppliedObject {
            api_version: api_version.into(),
            kind: "Widget".into(),
            namespace: namespace.map(Into::into),
            name: "a".into(),
            digest: String::new(),
            uid: None,
            preexisting: false,
        };
        let first = object("example.com/v1", None);
        assert!(first.is_same_object(&object("example.com/v2", Some("default"))));
        assert!(!first.is_same_object(&object("example.com/v1", Some("shop"))));
        assert!(!first.is_same_object(&object("example.org/v1", None)));
    }
}
