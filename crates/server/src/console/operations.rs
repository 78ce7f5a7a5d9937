//! A running cluster's operations, and its upgrade.

use axum::{http::Method, response::Response};
use formwork_api::operation::{Operation, OperationKind, OperationState, UpgradeBegun};
use formwork_core::{access::Action, model::TurnStep, value::Version};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::{Field, Form},
    hosts,
    notice::Notice,
    parts::{self, Tone},
    remedy,
    visit::{Refused, segment},
};
use crate::{error::Result, http::Route};

const PAGE: &str = "/operations";
const VERSION: Field = Field {
    name: "to",
    label: "Upgrade to",
    hint: "The cluster goes through each minor version on the way, one control-plane node at a time.",
};

pub fn routes() -> Vec<Route> {
    let path = |end: &str| format!("{CLUSTER}{PAGE}{end}");
    vec![
        Route::get(path(""), "consoleOperations", "Operations", async |view: View| show(&view, &Form::default()))
            .action(Action::DescribeMembers),
        Route::post(path("/upgrade"), "consoleUpgrade", "Rehearse or upgrade", upgrade).action(Action::UpdateCluster),
        Route::post(path("/cancel"), "consoleCancel", "Cancel an operation", cancel).action(Action::MaintainCluster),
        Route::post(path("/resume"), "consoleResume", "Go on after a stop", resume).action(Action::MaintainCluster),
    ]
}

/// The newest first.
pub fn all(view: &View) -> Vec<Operation> {
    view.state.planned().operations.iter().rev().map(|operation| operation.view()).collect()
}

fn row(view: &View, operation: &Operation) -> Markup {
    let Operation { id, title, state, message, causes, started_at, ended_at, .. } = operation;
    let badge = match state {
        OperationState::Running => (Tone::Busy, "Running"),
        OperationState::Done => (Tone::Good, "Done"),
        OperationState::Failed => (Tone::Bad, "Failed"),
        OperationState::Cancelled => (Tone::Idle, "Cancelled"),
    };
    html! {
        tr id={ "operation-" (id) } {
            th.wrap.title scope="row" {
                (parts::sentence(title).trim_end_matches('.'))
                span.sub {
                    "No. " (id) ", " (parts::ago(*started_at))
                    @if let Some(end) = ended_at { ", took " (parts::lasting(end.duration_since(*started_at))) }
                }
            }
            td { (parts::badge(badge)) }
            td.wrap.wide {
                @if causes.is_empty() { (remedy::linked(view, None, message)) }
                @for cause in causes { p { (remedy::linked(view, None, &parts::sentence(cause))) } }
                @if *state == OperationState::Running && view.may(Action::MaintainCluster) {
                    (parts::confirming("Cancel", &view.to("/operations/cancel"), html! {
                        p {
                            "What it has begun is undone, unless it is too late for that."
                            @if operation.kind == OperationKind::Upgrade { " Nodes that are upgraded already keep their release." }
                        }
                        .actions { button.danger name="id" value=(id) { "Cancel operation " (id) } }
                    }))
                }
            }
        }
    }
}

fn table(view: &View, operations: &[Operation]) -> Markup {
    let rows = html! { @for operation in operations { (row(view, operation)) } };
    parts::table("Operations", &["Operation", "State", "Progress"], rows)
}

/// For other pages: those that run now.
pub fn running(view: &View) -> Markup {
    let mut running = all(view);
    running.retain(|operation| operation.state == OperationState::Running && view.may(Action::DescribeMembers));
    let more = html! { a href=(view.to(PAGE)) { "All operations" } };
    html! { @if !running.is_empty() { (parts::card("running", "Running now", more, table(view, &running))) } }
}

/// The server's releases that the cluster could go to, newest first.
fn newer_releases(view: &View) -> Vec<Version> {
    let cluster = view.cluster();
    let fitting = view.visit.app.releases.list().into_iter().filter(|it| it.architecture == cluster.architecture);
    let mut versions: Vec<Version> = fitting.filter_map(|release| release.version.parse().ok()).collect();
    versions.retain(|version| *version > cluster.version);
    versions.sort_by(|one, other| other.cmp(one));
    versions
}

fn upgrade_card(view: &View, form: &Form) -> Markup {
    let newer = newer_releases(view);
    let content = html! {
        @if newer.is_empty() {
            .body { p { "The server has no newer release. " a href="/console/releases" { "Add one" } " to upgrade." } }
        } @else {
            form.body #upgrade-form method="post" action=(view.to("/operations/upgrade")) {
                (form.select(VERSION, form.options(VERSION.name, newer.iter().map(|it| (it.as_str(), it.as_str())))))
                (form.checkbox("force", "Go on even if a pod will be down, a removed API is in use or a node is unhealthy"))
                .actions { button name="rehearse" value="yes" { "Rehearse" } button.primary { "Upgrade" } }
                p.hint { "A rehearsal changes nothing, and names what would stop the upgrade. Every upgrade begins with one, and with a snapshot." }
            }
        }
    };
    parts::card("upgrade", "Upgrade", html! { "Runs " (view.cluster().version) }, content)
}

fn is_upgrading(operations: &[Operation]) -> bool {
    operations.iter().any(|it| it.kind == OperationKind::Upgrade && it.state == OperationState::Running)
}

/// What each node runs, while they differ or an upgrade is under way.
fn nodes_card(view: &View, operations: &[Operation]) -> Markup {
    let nodes = view.state.node_releases();
    let differs = nodes.iter().flat_map(|node| &node.versions).any(|(_, it)| **it != view.cluster().version);
    let goal = view.cluster().wanted_version();
    let rows = html! {
        @for node in &nodes {
            @let state = match node.step {
                Some(TurnStep::Draining) => (Tone::Busy, "Draining"),
                Some(TurnStep::Restarting) => (Tone::Busy, "Restarting"),
                Some(TurnStep::GoingBack) => (Tone::Warn, "Going back"),
                Some(TurnStep::Resuming) => (Tone::Busy, "Taking pods again"),
                None if node.versions.iter().all(|(_, version)| *version == goal) => (Tone::Good, "Up to date"),
                None => (Tone::Idle, "Waiting"),
            };
            tr id=(node.host.key) {
                th scope="row" { a href=(hosts::path(view, node.host)) { (node.host.name()) } }
                td { (parts::badge(state)) }
                td { @for (part, version) in &node.versions { div { (version) span.muted { " " (part) } } } }
            }
        }
    };
    let table = parts::table("Nodes", &["Node", "Upgrade", "Release of each part"], rows);
    html! { @if is_upgrading(operations) || differs { (parts::card("nodes", "Node by node", html! {}, table)) } }
}

fn show(view: &View, form: &Form) -> Response {
    let operations = all(view);
    let resume = html! {
        @if view.state.has_stopped_changes() && view.may(Action::MaintainCluster) {
            form method="post" action=(view.to("/operations/resume")) { button.small { "Resume what has stopped" } }
        }
    };
    let list = match operations.is_empty() {
        true => parts::empty(
            "No operations yet",
            html! { p { "Upgrades, joins, drains and changed settings appear here." } },
        ),
        false => table(view, &operations),
    };
    let content = html! {
        (form.summary(&[VERSION]))
        (nodes_card(view, &operations))
        @if view.cluster().is_managed() && view.may(Action::UpdateCluster) && !is_upgrading(&operations) { (upgrade_card(view, form)) }
        (parts::card("operations", "Operations", resume, list))
    };
    view.show_form(Tab::Operations, form, content)
}

fn answer<T>(view: &View, sent: Form, outcome: Result<T, Refused>, notice: Notice) -> Result<Response> {
    match outcome {
        Ok(_) => Ok(notice.on(&view.to(PAGE))),
        Err(refused) => Ok(show(view, &sent.refused(refused)?)),
    }
}

async fn upgrade(view: View, sent: Form) -> Result<Response> {
    let request =
        json!({"to": sent.get(VERSION.name), "dryRun": sent.is_set("rehearse"), "force": sent.is_set("force")});
    let outcome = view.visit.send::<UpgradeBegun>(Method::POST, &view.admin("upgrade"), request).await;
    let outcome = outcome.and_then(|begun| match begun.path.is_empty() {
        true => Err(Refused::conflict("the cluster runs that release already")),
        false => Ok(begun),
    });
    answer(&view, sent, outcome, Notice::Begun)
}

async fn cancel(view: View, sent: Form) -> Result<Response> {
    let path = view.admin(&format!("operations/{}/cancel", segment(sent.get("id"))));
    let outcome = view.visit.call(Method::POST, &path, Value::Null).await;
    answer(&view, sent, outcome, Notice::Cancelled)
}

async fn resume(view: View, sent: Form) -> Result<Response> {
    let outcome = view.visit.call(Method::POST, &view.admin("operations/resume"), Value::Null).await;
    answer(&view, sent, outcome, Notice::Resumed)
}
