//! OpenShift and OKD: the job that prepares an install, and the routes that hand out boot images and Ignitions.
//!
//! `formwork-render` makes the bytes. `artifacts` keeps what they are made from.

mod cluster_files;
mod discovery;
mod generate;
mod images;
mod plain_port;
mod prepare;

use formwork_core::model::HostKey;
pub use plain_port::{bind_plain_port, serve_plain_port};
pub use prepare::prepare;

use crate::http::Route;

pub fn routes() -> Vec<Route> {
    [cluster_files::routes(), discovery::routes(), images::downloads(), images::administration()]
        .into_iter()
        .flatten()
        .collect()
}

/// The generated file that holds a host's Ignition.
fn host_file(host: HostKey) -> String {
    format!("hosts/{host}.ign")
}
