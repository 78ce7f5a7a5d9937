//! HTTP, whatever the API: declaring routes, letting requests in, reading them, and describing them in OpenAPI.

mod choice;
mod extract;
mod gate;
mod grant;
mod listen;
pub mod openapi;
mod prompt;
mod reply;
mod route;
pub mod schema;
mod tidy;

pub use choice::{ChosenCluster, choose_cluster};
pub use extract::{Body, ClusterPath, Draft, HostPath, InfraEnvPath, Query, Unread};
pub use formwork_api::installer::PREFIX as INSTALLER_PREFIX;
pub use gate::{HEALTH, router};
pub use grant::Farewell;
pub use listen::listen;
pub use reply::{attachment, json_array, json_list, json_object, json_part, json_parts, json_stream};
pub use route::Route;

pub(crate) use crate::{MIB, app::throttle::busy};
