//! The names of a cluster's stored files.

use formwork_api::snapshot::SnapshotId;

use crate::model::HostKey;

/// Holds what an install generates. A reset empties it.
pub const GENERATED: &str = "generated/";
/// Holds uploaded logs. A new install empties it.
pub const LOGS: &str = "logs/";

/// What it takes to undo the cluster's deletion.
pub const DELETED: &str = "deleted";

/// The keys that a rotation made.
pub fn rotated_keys(number: u32) -> String {
    generated(&format!("keys-{number}.json"))
}

/// Holds the pieces of a snapshot, each named by its number.
pub fn snapshot_pieces(id: SnapshotId) -> String {
    format!("snapshots/{id}/")
}

/// Holds the pieces of an archive of images, each named by its number.
pub fn archive_pieces(archive: u32) -> String {
    format!("images/{archive}/")
}

/// A generated file, such as `bootstrap.ign` or `kubeconfig`.
pub fn generated(name: &str) -> String {
    format!("{GENERATED}{name}")
}

/// The logs of a host or, with none, of the controller, if they are stored as one file.
pub fn logs(host: Option<HostKey>) -> String {
    host.map_or_else(|| format!("{LOGS}controller"), |host| format!("{LOGS}host/{host}"))
}

/// Holds them if they are stored in pieces: the index, and a folder for each upload.
pub fn log_folder(host: Option<HostKey>) -> String {
    logs(host) + "/"
}

pub fn log_index(host: Option<HostKey>) -> String {
    log_folder(host) + "index"
}

/// Holds the pieces of one upload, each named by its number.
pub fn log_pieces(host: Option<HostKey>, upload: &str) -> String {
    format!("{}{upload}/", log_folder(host))
}
