//! The names of a cluster's stored files.

use crate::host::HostKey;

/// Holds what an install generates. A reset empties it.
pub const GENERATED: &str = "generated/";
/// Holds uploaded logs. A new install empties it.
pub const LOGS: &str = "logs/";
pub const CONTROLLER_LOGS: &str = "logs/controller";

/// A generated file, such as `bootstrap.ign` or `kubeconfig`.
pub fn generated(name: &str) -> String {
    format!("{GENERATED}{name}")
}

pub fn host_logs(host: HostKey) -> String {
    format!("{LOGS}host/{host}")
}
