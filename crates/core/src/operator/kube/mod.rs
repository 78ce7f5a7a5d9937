//! The ClusterOperator API as kube-apiserver serves it, without the HTTP: requests in, documents or a `Status` out.

mod fields;
mod managers;
mod names;
mod schema;

use jiff::Timestamp;
pub use names::is_name;
use serde_json::{Value, json};

use super::{Operators, stamp};

pub const GROUP: &str = "config.openshift.io";
pub const API_VERSION: &str = "config.openshift.io/v1";
pub const KIND: &str = "ClusterOperator";
pub const RESOURCE: &str = "clusteroperators";

/// Which endpoint of an object a request names. Each leaves the other's fields alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
}

/// Notes in `managedFields` that Formwork changed the status.
pub(super) fn record_own_write(live: &Value, new: &mut Value, now: Timestamp) {
    let mut managers = managers::Managers::of(live).unwrap_or_default();
    managers.update(live, new, "formwork", Part::Status, now);
    managers.write_to(new);
}

impl Operators {
    /// Bytes that differ for every object ever created. They have to be distinct, not secret.
    fn distinct_bytes(&self, name: &str, now: Timestamp) -> [u8; 16] {
        let seed = format!("{name} {} {now}", self.revision());
        let digest = ring::digest::digest(&ring::digest::SHA256, seed.as_bytes());
        std::array::from_fn(|index| digest.as_ref()[index])
    }

    /// A new object with nothing but what the server gives it.
    pub(super) fn blank(&self, name: &str, now: Timestamp) -> Value {
        let uid = uuid::Builder::from_random_bytes(self.distinct_bytes(name, now)).into_uuid();
        let metadata = json!({"name": name, "uid": uid, "generation": 1, "creationTimestamp": stamp(now)});
        json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {}})
    }
}
