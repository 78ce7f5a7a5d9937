//! A cluster's snapshots, and the restore of one.

use axum::{extract::Path, http::Method, response::Response};
use formwork_api::{
    operation::OperationKind,
    snapshot::{Reason, RestoreBegun, Snapshot, SnapshotId, SnapshotList},
};
use formwork_core::access::Action;
use maud::{Markup, html};
use serde_json::Value;

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::Form,
    notice::Notice,
    operations,
    parts::{self, Tone},
    remedy,
    visit::Refused,
};
use crate::{
    error::{Error, Result},
    formation::Id,
    http::Route,
};

const PAGE: &str = "/snapshots";

pub fn routes() -> Vec<Route> {
    let path = |end: &str| format!("{CLUSTER}{PAGE}{end}");
    let list = async |view: View| show(&view, &Form::default()).await;
    let ask = async |view: View, Path(id): Path<Id>| Ok::<_, Error>(review(&view, parsed(&id)?, &Form::default()));
    vec![
        Route::get(path(""), "consoleSnapshots", "Snapshots", list).action(Action::DescribeMembers),
        Route::post(path(""), "consoleTakeSnapshot", "Take a snapshot", take).action(Action::MaintainCluster),
        Route::get(path("/{id}"), "consoleSnapshotFile", "A snapshot's file", download).action(Action::GetCredentials),
        Route::post(path("/{id}/delete"), "consoleDeleteSnapshot", "Delete it", delete).action(Action::ResetCluster),
        Route::get(path("/{id}/restore"), "consoleReviewRestore", "What a restore does", ask)
            .action(Action::ResetCluster),
        Route::post(path("/{id}/restore"), "consoleRestore", "Restore it", restore).action(Action::ResetCluster),
    ]
}

fn parsed(Id { id }: &Id) -> Result<SnapshotId> {
    id.parse().map_err(|_| Error::not_found("there is no such snapshot"))
}

fn row(view: &View, snapshot: &Snapshot) -> Markup {
    let id = snapshot.id;
    let path = view.to(&format!("{PAGE}/{id}"));
    let why = match id.reason {
        Reason::Scheduled => "On schedule",
        Reason::Manual => "On request",
        Reason::Upgrade => "Before an upgrade",
        Reason::Restore => "Before a restore",
        Reason::Reset => "Before a reset",
    };
    let is_off_the_nodes = snapshot.copies.iter().any(|place| ["server", "s3"].contains(&place.as_str()));
    html! {
        tr id={ "snapshot-" (id) } {
            th scope="row" { (parts::utc(id.taken_at)) span.sub { (why) } }
            td { (parts::badge(if snapshot.proven { (Tone::Good, "Proven") } else { (Tone::Idle, "Not proven") })) }
            td { (parts::size(snapshot.size)) @if let Some(version) = &snapshot.version { span.sub { "Kubernetes " (version) } } }
            td.wrap data-label="Copies" { (snapshot.copies.join(", ")) }
            td {
                @if is_off_the_nodes {
                    .inline {
                        @if view.may(Action::ResetCluster) { a.button.small href={ (path) "/restore" } aria-label={ "Restore " (id) } { "Restore" } }
                        @if view.may(Action::GetCredentials) { a.button.small href=(path) aria-label={ "Download " (id) } { "Download" } }
                        @if view.may(Action::ResetCluster) {
                            (parts::confirming("Delete", &format!("{path}/delete"), html! {
                                p { "It is deleted from the server and from S3. A node keeps its own copy until it has three newer ones." }
                                .actions { button.danger { "Delete " (id) } }
                            }))
                        }
                    }
                } @else {
                    span.muted { "Only on its node" }
                }
            }
        }
    }
}

async fn show(view: &View, form: &Form) -> Result<Response> {
    let SnapshotList { snapshots, faults } = view.visit.get(&view.admin("snapshots")).await?;
    let actions = html! {
        @if view.may(Action::GetCredentials) { a href=(view.to("/settings/kubernetes#kubernetes.snapshots.every")) { "Schedule" } }
        @if view.cluster().is_managed() && view.may(Action::MaintainCluster) {
            form method="post" action=(view.to(PAGE)) { button.small { "Take a snapshot" } }
        }
    };
    let rows = html! { @for snapshot in snapshots.iter().rev() { (row(view, snapshot)) } };
    let list = match snapshots.is_empty() {
        true => {
            parts::empty("No snapshots yet", html! { p { "Each is loaded into a scratch etcd before it counts." } })
        }
        false => parts::table("Snapshots", &["Taken (UTC)", "Test restore", "Size", "Copies", "Actions"], rows),
    };
    let content = html! {
        (form.summary(&[]))
        @for fault in &faults { p.notice.warn { (parts::sentence(fault)) } }
        (operations::running(view))
        (parts::card("snapshots", "Snapshots", actions, list))
    };
    Ok(view.show_form(Tab::Snapshots, form, content))
}

async fn answer(view: &View, outcome: Result<Response, Refused>, notice: Notice) -> Result<Response> {
    match outcome {
        Ok(_) => Ok(notice.on(&view.to(PAGE))),
        Err(refused) => show(view, &Form::default().refused(refused)?).await,
    }
}

async fn take(view: View) -> Result<Response> {
    answer(&view, view.visit.call(Method::POST, &view.admin("snapshots"), Value::Null).await, Notice::Begun).await
}

async fn download(view: View, Path(id): Path<Id>) -> Result<Response> {
    Ok(view.visit.call(Method::GET, &view.admin(&format!("snapshots/{}", parsed(&id)?)), Value::Null).await?)
}

async fn delete(view: View, Path(id): Path<Id>) -> Result<Response> {
    let path = view.admin(&format!("snapshots/{}", parsed(&id)?));
    answer(&view, view.visit.call(Method::DELETE, &path, Value::Null).await, Notice::Removed).await
}

/// A restore's form holds this, so that sending it again cannot undo what has been written since.
fn latest_restore(view: &View) -> String {
    let latest = operations::all(view).into_iter().find(|operation| operation.kind == OperationKind::Restore);
    latest.map_or(0, |operation| operation.id).to_string()
}

fn review(view: &View, id: SnapshotId, form: &Form) -> Response {
    let name = &view.cluster().name;
    let fields = html! {
        form.body method="post" action=(view.to(&format!("{PAGE}/{id}/restore"))) {
            p.notice.warn {
                strong { "Every Kubernetes object goes back to " (parts::utc(id.taken_at)) " UTC." }
                " The API is away while that is done. The data in volumes stays as it is now."
            }
            p { "If the cluster still works, a snapshot of the present is taken first, so that the restore can be undone." }
            input type="hidden" name="seen" value=(latest_restore(view));
            (parts::name_to_type("restore", name))
            .actions { button.danger { "Restore the snapshot" } a.button href=(view.to(PAGE)) { "Back" } }
        }
    };
    let content = html! { .narrow.stack { (form.summary(&[])) (parts::card("restore", &format!("Restore {id}"), html! {}, fields)) } };
    view.show_still(Tab::Snapshots, form, content)
}

async fn restore(view: View, Path(id): Path<Id>, sent: Form) -> Result<Response> {
    let id = parsed(&id)?;
    let outcome = async {
        sent.require_name(&view.cluster().name)?;
        if sent.get("seen") != latest_restore(&view) {
            return Err(Refused::conflict("a restore has begun since this page was drawn: see Operations first"));
        }
        view.visit.send(Method::POST, &view.admin(&format!("snapshots/{id}/restore")), Value::Null).await
    };
    let RestoreBegun { remarks, .. } = match outcome.await {
        Ok(begun) => begun,
        Err(refused) => return Ok(review(&view, id, &sent.refused(refused)?)),
    };
    if remarks.is_empty() {
        return Ok(Notice::Begun.on(&view.to("/operations")));
    }
    let content = html! {
        .body {
            @for remark in &remarks { p { (remedy::linked(&view, None, remark)) } }
            .actions { a.button.primary href=(view.to("/operations")) { "Follow it" } }
        }
    };
    Ok(view.show_still(Tab::Snapshots, &sent, parts::card("restore", "The restore has begun", html! {}, content)))
}
