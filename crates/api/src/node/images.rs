//! Archives of container images that every node of a cluster imports.
//!
//! | Route, under `/clusters/{cluster}/v1/admin/cluster` | Body |
//! |---|---|
//! | `POST /images` | takes an archive, answers with its [`LoadedArchive`] |
//! | `GET /images` | a list of [`LoadedArchive`] |
//! | `DELETE /images/{number}` | none |

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageArchive {
    /// Rises with each load. Of two archives with an image of one name, the later counts.
    pub number: u32,
    pub size: u64,
    /// In lower-case hex.
    pub sha256: String,
    /// The names of its images.
    pub images: Vec<String>,
}

/// What has become of an archive on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ArchiveOutcome {
    pub number: u32,
    /// Why it is not imported.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoadedArchive {
    #[serde(flatten)]
    pub archive: ImageArchive,
    /// Whether the server has all of it. Nodes are told of it only then.
    pub whole: bool,
    /// The nodes that have imported it.
    pub imported_by: Vec<String>,
    /// Those that are in contact, and have yet to.
    pub awaited: Vec<String>,
    /// Those that will once they are back in contact.
    pub silent: Vec<String>,
    /// A sentence for each node that cannot.
    pub faults: Vec<String>,
}
