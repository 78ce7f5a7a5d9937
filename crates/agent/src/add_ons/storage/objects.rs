//! Claims, volumes and classes, as far as they matter here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{add_ons::objects::Metadata, state::VOLUME_MOUNTS};

pub const PROVISIONER: &str = "local.formwork.internal";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The scheduler's choice for a claim.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const NODE: &str = "formwork.internal/node";
/// On a volume that its node has reported once.
pub const MADE: &str = "formwork.internal/made";
/// Keeps a volume that is to be erased until it has been.
pub const FINALIZER: &str = "formwork.internal/volume";
/// The directory in a volume's file system that pods get. It exists only while that is mounted, and has no `lost+found`.
pub const DATA: &str = "data";
pub const MIB: u64 = 1 << 20;
/// Anything less has no room for a journal.
const SMALLEST: u64 = 16 * MIB;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    pub metadata: Metadata,
    pub provisioner: String,
    pub reclaim_policy: String,
    pub volume_binding_mode: String,
    pub mount_options: Vec<String>,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Sizes {
    storage: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Metadata,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub storage_class_name: String,
    pub volume_name: String,
    access_modes: Vec<String>,
    volume_mode: String,
    resources: Resources,
    data_source_ref: Option<Value>,
    selector: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Sizes,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimStatus {
    pub phase: String,
    pub capacity: Sizes,
    pub conditions: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub metadata: Metadata,
    pub spec: VolumeSpec,
    pub status: VolumeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub capacity: Sizes,
    pub claim_ref: Metadata,
    persistent_volume_reclaim_policy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    pub phase: String,
}

/// A quantity of Kubernetes, rounded up.
fn bytes_in(quantity: &str) -> Option<u64> {
    if let Ok(plain) = quantity.parse::<f64>() {
        return Some(plain.ceil() as u64);
    }
    let (number, suffix) = quantity.split_at(quantity.find(|c: char| c.is_ascii_alphabetic())?);
    let power = |letters: [&str; 6]| (1..).zip(letters).find(|(_, letter)| *letter == suffix).map(|(power, _)| power);
    let binary = power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_f64.powi(power));
    let decimal = power(["k", "M", "G", "T", "P", "E"]).map(|power| 1000_f64.powi(power));
    let unit = binary.or(decimal).or((suffix == "m").then_some(0.001))?;
    Some((number.parse::<f64>().ok()? * unit).ceil() as u64)
}

/// As a quantity of Kubernetes.
pub fn size_text(bytes: u64) -> String {
    let mebibytes = bytes / MIB;
    if mebibytes > 0 && mebibytes.is_multiple_of(1024) {
        format!("{}Gi", mebibytes / 1024)
    } else {
        format!("{mebibytes}Mi")
    }
}

impl Sizes {
    pub fn bytes(&self) -> u64 {
        bytes_in(&self.storage).unwrap_or_default()
    }
}

impl Claim {
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", self.metadata.namespace, self.metadata.name)
    }

    /// The size of the volume that it is to have.
    pub fn bytes(&self) -> u64 {
        self.spec.resources.requests.bytes().div_ceil(MIB).saturating_mul(MIB).max(SMALLEST)
    }

    /// Why no node could give it a volume of this class, whatever its size.
    pub fn obstacle(&self, class: &Class) -> Option<&'static str> {
        let spec = &self.spec;
        let obstacles = [
            (
                spec.access_modes.iter().any(|mode| mode.ends_with("Many")),
                "a local volume is on one node: ask for ReadWriteOnce, which several pods of that node can share",
            ),
            (spec.volume_mode == "Block", "a local volume is a file system: leave out `volumeMode: Block`"),
            (spec.data_source_ref.is_some(), "a local volume begins empty: leave out its data source"),
            (spec.selector.is_some(), "a local volume is made for its claim: leave out the selector"),
            (!class.parameters.is_empty(), "its StorageClass has parameters, and local volumes take none"),
            (
                class.volume_binding_mode != "WaitForFirstConsumer",
                "its StorageClass needs `volumeBindingMode: WaitForFirstConsumer`, as the volume is made where its pod is",
            ),
        ];
        obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
    }

    pub fn volume_name(&self) -> String {
        format!("pvc-{}", self.metadata.uid)
    }

    pub fn new_volume(&self, class: &Class, node: &str) -> Value {
        let Metadata { namespace, name, uid, .. } = &self.metadata;
        let volume = self.volume_name();
        let on_node = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
        json!({
            "metadata": {"name": volume, "annotations": {PROVISIONED_BY: PROVISIONER, NODE: node}, "finalizers": [FINALIZER]},
            "spec": {
                "capacity": {"storage": size_text(self.bytes())},
                "accessModes": self.spec.access_modes,
                "storageClassName": class.metadata.name,
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "mountOptions": class.mount_options,
                "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid},
                "local": {"path": format!("{VOLUME_MOUNTS}/{volume}/{DATA}")},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            },
        })
    }
}

impl Volume {
    /// `None` for a volume that is not ours.
    pub fn node(&self) -> Option<&str> {
        self.metadata.annotation(NODE).filter(|_| self.metadata.annotation(PROVISIONED_BY) == Some(PROVISIONER))
    }

    pub fn goes_with_its_claim(&self) -> bool {
        self.spec.persistent_volume_reclaim_policy == "Delete"
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_form_of_quantity_is_read() {
        for (text, bytes) in
            [("1Gi", 1 << 30), ("1536Mi", 3 << 29), ("2G", 2_000_000_000), ("1e6", 1_000_000), ("1500m", 2)]
        {
            assert_eq!(super::bytes_in(text), Some(bytes), "{text}");
        }
        assert_eq!(super::bytes_in("1E"), Some(1_000_000_000_000_000_000));
        assert_eq!(super::bytes_in("1GB"), None);
    }
}
