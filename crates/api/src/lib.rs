//! Wire types of Formwork's APIs and of the agent protocol.
//!
//! Server, agent and command line share these types, so they carry no transport and no rules: a request field that
//! users type stays text here, and `formwork-core` parses it, so that every problem can be reported at once.

pub mod admin;
pub mod agent;
pub mod credentials;
pub mod definition;
pub mod formation;
pub mod iam;
mod id;
pub mod image;
pub mod installer;
pub mod node;
pub mod operation;
pub mod operator;
pub mod release;
pub mod snapshot;
pub mod vocabulary;
mod words;

pub use id::{ClusterId, HostId, InfraEnvId, OpenShiftId, RequestId};
#[doc(hidden)]
pub use schemars;
pub use words::UnknownWord;

/// Reads `null` as the default value: Go programs send it for an empty list.
fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    Ok(<Option<T> as serde::Deserialize>::deserialize(deserializer)?.unwrap_or_default())
}
