//! What a commit holds in place of a lease.

use tokio::sync::OwnedMutexGuard;

/// The first place in this replica's queue for a lease. Given up when it is dropped.
pub struct Turn {
    /// That of the advisory lock.
    pub(crate) key: i64,
    pub(crate) _place: OwnedMutexGuard<()>,
}
