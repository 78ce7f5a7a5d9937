//! The web console: pages rendered here, with one style sheet and one script that are part of the binary.
//!
//! A page is a [`Route`] like any other, so the gate checks its action; [`session`] only turns a cookie into the token
//! that the gate reads. A form changes nothing itself: it calls the API's own route through [`visit::Visit`], as the
//! same caller. Pages work without the script, which keeps them up to date. Nothing is kept between requests.

mod checks;
mod cluster;
mod events;
mod fleet;
mod form;
mod hosts;
mod install;
mod join_tokens;
mod kubeconfigs;
mod manifests;
mod manual;
mod map;
mod members;
mod node;
mod notice;
mod operations;
mod operators;
mod overview;
mod page;
mod parts;
mod policies;
mod preview;
mod reach;
mod releases;
mod remedy;
mod sections;
mod session;
mod settings;
mod snapshots;
mod spares;
mod state;
mod timeline;
mod tokens;
mod visit;

use axum::{Extension, Router, middleware::from_fn_with_state};

use crate::{
    App,
    error::Error,
    http::{self, Route},
};

/// Where the pages of one cluster are.
const CLUSTER: &str = "/console/clusters/{cluster_id}";

fn routes() -> Vec<Route> {
    let modules = [
        page::routes,
        session::routes,
        fleet::routes,
        settings::routes,
        cluster::routes,
        overview::routes,
        hosts::routes,
        install::routes,
        map::routes,
        members::routes,
        operators::routes,
        events::routes,
        join_tokens::routes,
        node::routes,
        operations::routes,
        snapshots::routes,
        kubeconfigs::routes,
        preview::routes,
        manifests::routes,
        releases::routes,
        tokens::routes,
        policies::routes,
        spares::routes,
        manual::routes,
    ];
    modules.into_iter().flat_map(|routes| routes()).map(|route| route.dialect(page::of_error)).collect()
}

/// The APIs, with the console beside them.
pub fn beside(app: &App, api: Router) -> Router {
    let pages = http::router(app, routes(), |_| Error::for_installer).reset_fallback();
    let pages = pages.route_layer(Extension(visit::Api(api.clone())));
    api.merge(pages.route_layer(from_fn_with_state(app.clone(), session::guard)))
}
