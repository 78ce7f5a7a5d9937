//! HTTP, whatever the API: declaring routes, letting requests in, reading them, and describing them in OpenAPI.

mod choice;
mod extract;
mod gate;
mod grant;
mod listen;
pub mod openapi;
mod reply;
mod route;
pub mod schema;
mod throttle;
mod tidy;

pub use choice::{ChosenCluster, choose_cluster};
pub use extract::{Body, ClusterPath, Draft, HostPath, InfraEnvPath, PathIds, Query};
pub use gate::router;
pub use grant::Farewell;
pub use listen::listen;
pub use reply::{attachment, json_array, json_list, json_object, json_part, json_parts, json_stream};
pub use route::{INSTALLER_PREFIX, MIB, Route};
pub use throttle::{Throttle, busy};
