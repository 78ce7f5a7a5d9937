//! The ClusterOperator API as kube-apiserver serves it, without the HTTP: requests in, documents or a `Status` out.

mod apply;
mod body;
mod delete;
pub mod discovery;
mod events;
mod failure;
mod fields;
mod form;
mod list;
mod managers;
mod names;
pub mod openapi;
mod patch;
mod request;
mod schema;
mod selector;
#[cfg(test)]
mod tests;
mod validate;
mod watch;
mod write;

pub use failure::Failure;
pub use form::{Encoding, Form};
use jiff::Timestamp;
pub use list::Page;
pub use names::is_name;
pub use request::{Query, Reply, Request};
use serde_json::{Value, json};
pub use watch::Watch;
pub use write::{Verb, Write};

use crate::objects::{Operators, stamp};

pub const GROUP: &str = "config.openshift.io";
pub const API_VERSION: &str = "config.openshift.io/v1";
pub const KIND: &str = "ClusterOperator";
pub const RESOURCE: &str = "clusteroperators";

/// The largest request body, as in kube-apiserver.
pub const BODY_LIMIT: usize = 3 << 20;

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

/// Checks an object that came from another server, and drops the fields that this one does not know.
pub(super) fn admit(document: &mut Value) -> Result<(), Failure> {
    body::check_size(document)?;
    validate::prune(document);
    let name = document["metadata"]["name"].as_str().unwrap_or_default();
    Failure::invalid_object(name, [validate::shape(document), validate::metadata(&document["metadata"])].concat())
}

/// Sets or removes one member of an object.
pub(super) fn set_member(object: &mut Value, name: &str, value: Option<&Value>) {
    match (object.as_object_mut(), value) {
        (Some(members), Some(value)) => drop(members.insert(name.to_owned(), value.clone())),
        (Some(members), None) => drop(members.remove(name)),
        (None, _) => {}
    }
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
