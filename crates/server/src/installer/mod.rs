//! The Assisted Installer v2 API. The operations that hand out OpenShift's own files are in [`crate::openshift`].

mod agents;
mod catalog;
mod clusters;
mod events;
pub mod files;
mod hosts;
mod infra_envs;
mod installs;
mod logs;
pub mod manifests;
pub mod view;

use crate::http::Route;

pub fn routes() -> Vec<Route> {
    let modules = [
        clusters::routes,
        installs::routes,
        infra_envs::routes,
        hosts::routes,
        agents::routes,
        files::routes,
        manifests::routes,
        logs::routes,
        events::routes,
        catalog::routes,
    ];
    modules.into_iter().flat_map(|routes| routes()).collect()
}
