//! A cluster's first page: where it is on the way to its kubeconfig, and what to do next.

use axum::{
    http::Method,
    response::{IntoResponse, Redirect, Response},
};
use formwork_api::{
    admin::{Enrolment, Program},
    installer::{cluster::Credentials, file::PresignedUrl},
    vocabulary::ClusterStatus,
};
use formwork_client::paste;
use formwork_core::access::Action;
use maud::{Markup, html};
use serde_json::Value;

use super::{
    CLUSTER, checks,
    cluster::{Tab, View},
    hosts, members, operations, operators, parts,
    state::{has_enough_hosts, must_be_booted},
    timeline,
};
use crate::{
    error::{Error, Result},
    http::Route,
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(CLUSTER, "consoleOverview", "A cluster", overview).action(Action::DescribeCluster),
        Route::get(format!("{CLUSTER}/iso"), "consoleImage", "The discovery ISO", image).action(Action::GetCredentials),
    ]
}

/// Tries the image first, so that a failure is a page and not the API's JSON. The browser then gets the API's own link,
/// with which it can resume the download.
async fn image(view: View) -> Result<Response> {
    let infra_env = view.visit.app.engine.first_infra_env(view.state.id());
    let id = infra_env.ok_or_else(|| Error::not_found("the cluster has no infra-env"))?.id();
    let PresignedUrl { url, .. } = view.visit.get(&format!("/v2/infra-envs/{id}/downloads/image-url")).await?;
    if let Some(path) = url.strip_prefix(&view.visit.app.base_url) {
        view.visit.call(Method::GET, path, Value::Null).await?;
    }
    Ok(Redirect::to(&url).into_response())
}

async fn overview(view: View) -> Result<Response> {
    let cluster = view.cluster();
    let installed = view.is_installed();
    let needs_hosts =
        cluster.is_before_install() && (!has_enough_hosts(&view.state) || view.state.hosts.hosts().any(must_be_booted));
    let enrolment = if needs_hosts {
        add_hosts(&view).await?
    } else {
        html! {}
    };
    let causes = if cluster.has_files() {
        operators::causes(&view).await?
    } else {
        html! {}
    };
    let connect = if installed && !cluster.imported {
        connect(&view).await
    } else {
        html! {}
    };
    let content = html! {
        @if !installed && cluster.status != ClusterStatus::Unmonitored { (steps(&view)) }
        .columns #columns {
            .stack {
                (causes)
                (operations::running(&view))
                (members::requests(&view, true))
                (enrolment)
                @if !view.state.hosts.is_empty() { (checks::card(&view)) }
                @if !installed { (timeline::card(&view)) }
                @if !view.state.hosts.is_empty() { (hosts::card(&view, &parts::Paging::new("1", 10), true)) }
                @if installed { (timeline::card(&view)) }
                (connect)
            }
            .stack { (operators::summary(&view)) (details(&view)) }
        }
    };
    Ok(view.show(Tab::Overview, content))
}

fn steps(view: &View) -> Markup {
    let cluster = view.cluster();
    let count = view.state.hosts.len();
    let current = match cluster.status {
        ClusterStatus::Ready => 3,
        _ if !cluster.is_before_install() => 3,
        _ if has_enough_hosts(&view.state) => 2,
        _ => 1,
    };
    let needed = usize::from(cluster.control_plane_count()).max(count + view.state.awaited_hosts().len());
    let steps = [
        ("Define", "Done".to_owned()),
        ("Add hosts", format!("{count} of {needed} found")),
        ("Pass checks", if current > 2 { "Done" } else { "Hardware and network" }.into()),
        (
            "Install",
            if cluster.is_before_install() {
                "After your review".into()
            } else {
                format!("{}%", view.state.progress().total)
            },
        ),
        ("Connect", "Get the kubeconfig".into()),
    ];
    html! {
        ol.steps #steps aria-label="Steps" {
            @for (index, (title, note)) in steps.iter().enumerate() {
                li.done[index < current] aria-current=[(index == current).then_some("step")] {
                    div { strong { (title) } span.sub { (note) } }
                }
            }
        }
    }
}

/// The program that the server hands out, if the cluster's hosts can run it.
pub async fn program(view: &View) -> Result<Option<Program>> {
    let program: Program = view.visit.get("/program.json").await?;
    Ok(Some(program).filter(|it| it.architecture == view.cluster().architecture))
}

pub async fn add_hosts(view: &View) -> Result<Markup> {
    let content = match view.visit.app.engine.first_infra_env(view.state.id()).map(|it| it.id()) {
        _ if !view.may(Action::GetCredentials) => {
            html! { p { "Adding hosts takes a token that is allowed " code { (Action::GetCredentials) } "." } }
        }
        None => html! {
            p { "This cluster has no infra-env for its hosts to register with." }
            form method="post" action=(view.to("/settings")) { button name=(super::settings::CREATE_INFRA_ENV) value="yes" { "Create one" } }
        },
        Some(id) if !view.cluster().traits().writes_system() => {
            let enrolment: Enrolment = view.visit.get(&format!("/v1/admin/infra-envs/{id}/enrolment")).await?;
            let program = program(view).await?;
            html! {
                p {
                    "Run this as root on each machine. "
                    @if program.is_some() { "It fetches the agent from this server, starts it, and touches no disk." }
                    @else { "Put a " code { "formwork" } " built for " (view.cluster().architecture) " on it first." }
                }
                (parts::copyable(&paste::agent(program.as_ref(), &enrolment)))
                @if paste::is_loopback(&enrolment.url) {
                    p.notice.warn {
                        "Only this machine can reach that address. Start the server with "
                        code { "--listen 0.0.0.0:8090" } " for others."
                    }
                }
                p.hint { "It holds a token for this cluster, so keep it to yourself. Hosts appear here by themselves." }
            }
        }
        Some(id) => {
            let image: PresignedUrl = view.visit.get(&format!("/v2/infra-envs/{id}/downloads/image-url")).await?;
            html! {
                p { "Boot each machine from the discovery ISO, or give its BMC the link. No disk is written until you install." }
                (parts::copyable(&image.url))
                .actions { a.button.primary href=(view.to("/iso")) { "Download discovery ISO" } }
                p.hint { "It holds the pull secret, so keep it to yourself. Hosts appear here by themselves." }
            }
        }
    };
    let awaited = view.state.awaited_hosts();
    let content = html! {
        .body { (content) @if !awaited.is_empty() { p { "Expected, and not yet found: " (formwork_core::value::listed(awaited)) "." } } }
    };
    Ok(parts::card("add-hosts", "Add hosts", html! {}, content))
}

async fn connect(view: &View) -> Markup {
    if !view.may(Action::GetCredentials) {
        return html! {};
    }
    // Kubernetes has no web console, and OpenShift's may not be up.
    let console = match view.cluster().traits().has_web_console {
        false => None,
        true => view.visit.get::<Credentials>(&format!("/v2/clusters/{}/credentials", view.state.id())).await.ok(),
    };
    let content = html! {
        .body {
            p { "The kubeconfig is the administrator's. With it downloaded:" }
            (parts::copyable("kubectl --kubeconfig kubeconfig get nodes"))
            @if let Some(Credentials { username, password, console_url }) = console {
                p { "Sign in to " a href=(console_url) { "OpenShift's console" } " as " code { (username) } "." }
                details { summary { "Show the password" } (parts::copyable(&password)) }
            }
        }
    };
    parts::card("connect", "Connect", html! {}, content)
}

pub fn details(view: &View) -> Markup {
    let cluster = view.cluster();
    let networks = &view.cluster().spec.networks;
    let facts = parts::facts([
        ("Architecture", cluster.architecture.to_string()),
        ("Control planes", cluster.control_plane_count().to_string()),
        ("API VIP", parts::joined(&networks.api_vips)),
        ("Ingress VIP", parts::joined(&networks.ingress_vips)),
        ("Machine network", parts::joined(&networks.machine)),
        ("Pod network", parts::joined(networks.pods.iter().map(|pods| pods.cidr))),
        ("Service network", parts::joined(&networks.services)),
        ("Created by", cluster.owner.clone()),
        ("Id", cluster.id.to_string()),
    ]);
    parts::card("details", "Details", html! {}, facts)
}
