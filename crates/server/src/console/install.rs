//! Starting an install, after a look at all that it erases; and undoing one.

use axum::{
    http::Method,
    response::{IntoResponse, Response},
};
use formwork_api::{agent::inventory::Disk, installer::infra_env::InfraEnv, vocabulary::ClusterStatus};
use formwork_core::{access::Action, model::Host};
use maud::{Markup, html};
use serde_json::Value;

use super::{
    CLUSTER,
    cluster::View,
    form::Form,
    hosts,
    notice::Notice,
    page::Live,
    parts::{self, Tone},
    settings,
    visit::Refused,
};
use crate::{error::Result, http::Route};

pub fn routes() -> Vec<Route> {
    let path = |end: &str| format!("{CLUSTER}/{end}");
    let show = async |view: View| review(&view, &Form::default());
    vec![
        Route::get(path("install"), "consoleReview", "What an install will do", show).action(Action::InstallCluster),
        Route::post(path("install"), "consoleInstall", "Start the install", install).action(Action::InstallCluster),
        Route::post(path("reset"), "consoleReset", "Undo the install", reset).action(Action::InstallCluster),
        Route::post(path("erase"), "consoleErase", "Reset an installed cluster", erase).action(Action::ResetCluster),
        Route::post(path("delete"), "consoleDelete", "Delete the cluster", delete).action(Action::DeleteCluster),
    ]
}

/// What the install does to a disk, if anything.
pub fn fate(host: &Host, disk: &Disk) -> Option<&'static str> {
    let is_formatted = host.disks_to_format().any(|it| it.id == disk.id);
    match host.install_disk.as_ref() {
        _ if host.runs_own_agent() => None,
        Some(chosen) if *chosen == disk.id => Some("Erased and installed on"),
        _ => (is_formatted && !host.settings.skip_formatting.contains(&disk.id)).then_some("Erased, as it is bootable"),
    }
}

fn erased(host: &Host) -> Vec<(&Disk, &'static str)> {
    let disks = host.hardware.iter().flat_map(|hardware| &hardware.inventory.disks);
    disks.filter_map(|disk| Some((disk, fate(host, disk)?))).collect()
}

/// Stands for the hosts, roles and disks that a review showed.
fn seen(view: &View) -> String {
    let of = |host: &Host| {
        let disks = parts::joined(erased(host).iter().map(|(disk, _)| &disk.id));
        format!("{} {} {disks}", host.key, host.effective_role())
    };
    parts::digest(&parts::joined(view.state.hosts.hosts().map(of)))
}

fn review(view: &View, form: &Form) -> Response {
    let cluster = view.cluster();
    let members = hosts::ordered(view);
    if cluster.status != ClusterStatus::Ready {
        return if cluster.is_before_install() { Notice::NotReady.on(&view.to("")) } else { view.redirect("") };
    }
    let count: usize = members.iter().map(|member| erased(&member.host).len()).sum();
    let rows = html! {
        @for host in members.iter().map(|member| &member.host) {
            tr {
                th scope="row" { a href=(hosts::path(view, host)) { (host.name()) } }
                td { (parts::role(host.effective_role())) }
                td.wrap {
                    @for (disk, fate) in erased(host) {
                        .disk {
                            .inline { (hosts::disk_label(disk)) (parts::badge((Tone::Warn, fate))) }
                            span.sub { (disk.id) " " (disk.serial) }
                        }
                    }
                    @if erased(host).is_empty() { "None" }
                }
            }
        }
    };
    let awaited = view.state.awaited_hosts();
    let content = html! {
        form.narrow.stack method="post" action=(view.to("/install")) {
            .heading { div { h1 { "Install " (cluster.name) } p.muted { (super::cluster::product(cluster)) " on " (parts::counted(members.len(), "host")) } } }
            (form.summary(&[]))
            @if count == 0 {
                p.notice.good { strong { "No disk is erased." } " The hosts keep their own Linux, and a reset takes Kubernetes off again." }
            } @else {
                p.notice.warn { strong { (parts::counted(count, "disk")) " will be erased." } " This cannot be undone." }
            }
            @if !awaited.is_empty() {
                p.notice.warn { "Expected, and not part of this install: " (formwork_core::value::listed(awaited)) "." }
            }
            .card { (parts::table("Hosts", &["Host", "Role", "Disks erased"], rows)) }
            input type="hidden" name="seen" value=(seen(view));
            @if count > 0 { label.check { input type="checkbox" required; "I have checked these disks, and need nothing on them" } }
            .actions { button.primary { "Install" } a.button href=(view.to("")) { "Back" } }
        }
    };
    // It is not kept up to date: what the user agrees to must be what they read.
    (form.status(), view.visit.page(&format!("Install {}", cluster.name), "checks", Live::default(), content))
        .into_response()
}

async fn act(view: &View, action: &str) -> Result<Response, Refused> {
    view.visit.call(Method::POST, &format!("/v2/clusters/{}/actions/{action}", view.state.id()), Value::Null).await
}

async fn install(view: View, form: Form) -> Result<Response> {
    let outcome = match form.get("seen") == seen(&view) {
        true => act(&view, "install").await,
        false => Err(Refused::conflict("the hosts or their disks changed while you were reading: check them again")),
    };
    match outcome {
        Ok(_) => Ok(view.redirect("")),
        Err(refused) => Ok(review(&view, &form.refused(refused)?)),
    }
}

/// The forms that reset and delete a cluster.
pub fn undoing(view: &View) -> Markup {
    let cluster = view.cluster();
    let ask = |verb: &str, end: &str, title: &str, warning: &str| {
        html! {
            details.card id=(verb) {
                summary { (title) }
                form.body method="post" action=(view.to(&format!("/{end}"))) {
                    p { (warning) }
                    (parts::name_to_type(verb, &cluster.name))
                    .actions { button.danger { (title) } }
                }
            }
        }
    };
    html! {
        @if cluster.is_managed() && view.may(Action::ResetCluster) {
            (ask("reset", "erase", "Reset the cluster", "Kubernetes is erased from every node, with all that runs on it, and the hosts return to discovery. Each control-plane node keeps a last snapshot of etcd; the events say where."))
        }
        @if !cluster.is_before_install() && !view.is_installed() && view.may(Action::InstallCluster) {
            (ask("reset", "reset", "Reset the cluster", "The install stops, all that it put on the hosts is lost with its data, and the hosts return to discovery."))
        }
        @if view.may(Action::DeleteCluster) {
            (ask("delete", "delete", "Delete the cluster", "The server forgets the cluster, its hosts and its credentials. An installed cluster goes on running."))
        }
    }
}

fn back_to_settings(view: &View, refused: Refused) -> Result<Response> {
    Ok(settings::show(view, &settings::held(view).refused(refused)?))
}

async fn reset(view: View, form: Form) -> Result<Response> {
    let outcome = async {
        form.require_name(&view.cluster().name)?;
        act(&view, "reset").await
    };
    outcome.await.map_or_else(|refused| back_to_settings(&view, refused), |_| Ok(view.redirect("")))
}

async fn erase(view: View, form: Form) -> Result<Response> {
    let outcome = async {
        form.require_name(&view.cluster().name)?;
        let path = format!("/clusters/{}/v1/admin/cluster/reset", view.state.id());
        view.visit.call(Method::POST, &path, serde_json::json!({"name": form.get("confirm")})).await
    };
    outcome.await.map_or_else(|refused| back_to_settings(&view, refused), |_| Ok(view.redirect("")))
}

async fn delete(view: View, form: Form) -> Result<Response> {
    let outcome = async {
        form.require_name(&view.cluster().name)?;
        let infra_envs: Vec<InfraEnv> =
            view.visit.get(&format!("/v2/infra-envs?cluster_id={}", view.state.id())).await?;
        let paths = infra_envs.iter().map(|it| format!("/v2/infra-envs/{}", it.id));
        for path in [format!("/v2/clusters/{}", view.state.id())].into_iter().chain(paths).collect::<Vec<_>>() {
            view.visit.call(Method::DELETE, &path, Value::Null).await?;
        }
        Ok(Notice::Removed.on("/"))
    };
    outcome.await.or_else(|refused| back_to_settings(&view, refused))
}
