//! The state that every handler and job shares.

mod spent_stamps;
pub mod throttle;

use std::sync::Arc;

pub use spent_stamps::{STAMP_MEMORY, SpentStamps};
use throttle::Throttle;
use tokio_util::sync::CancellationToken;

use crate::{
    artifacts::Artifacts, data_dir::DataDir, engine::Engine, metrics::Metrics, releases::Releases, settings::Settings,
};

pub type App = Arc<Shared>;

pub struct Shared {
    pub engine: Arc<Engine>,
    pub settings: Settings,
    /// The server's address as hosts see it, without a final slash.
    pub base_url: String,
    /// In PEM, when the server speaks TLS with a CA of its own.
    pub own_ca: Option<String>,
    /// The server's own CA in PEM, also when it speaks TLS only to clients that ask for it.
    pub offered_ca: Option<String>,
    pub data_dir: DataDir,
    pub link_key: ring::hmac::Key,
    pub releases: Releases,
    pub openshift: Artifacts,
    pub metrics: Metrics,
    pub throttle: Throttle,
    /// As it was when the data directory's file was last written.
    pub written_admin_token: parking_lot::Mutex<Option<formwork_core::value::Secret>>,
    pub spent_stamps: SpentStamps,
    /// Cancelled when the server is asked to stop. Whatever holds a request open must end then.
    pub stopping: CancellationToken,
}
