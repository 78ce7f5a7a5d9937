//! The manifests that a cluster is installed with, and that a running Kubernetes cluster follows.

use axum::{body::to_bytes, http::Method, response::Response};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use formwork_api::vocabulary::ManifestFolder;
use formwork_core::access::Action;
use jiff::Timestamp;
use maud::html;
use serde_json::{Value, json};

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::{Field, Form},
    notice::Notice,
    parts, settings,
    visit::Refused,
};
use crate::{
    error::Result,
    http::{MIB, Route},
};

pub const NAME: &str = "manifests";
const PAGE: &str = "/settings/manifests";
const FILE: Field = Field { name: "file_name", label: "File name", hint: "It ends in .yaml or .json." };
const FOLDER: Field = Field { name: "folder", label: "Folder", hint: "" };
const CONTENT: Field = Field { name: "content", label: "Content", hint: "One or more Kubernetes objects." };
/// The folder and name of the manifest that the form was opened with, which it may therefore replace.
const EDITS: &str = "edits";

pub fn routes() -> Vec<Route> {
    let path = |end: &str| format!("{CLUSTER}{PAGE}{end}");
    vec![
        Route::get(path(""), "consoleManifests", "Manifests", open).action(Action::DescribeManifests),
        Route::post(path(""), "consoleSaveManifest", "Add or change one", save).action(Action::UpdateManifests),
        Route::post(path("/delete"), "consoleDeleteManifest", "Delete one", delete).action(Action::UpdateManifests),
    ]
}

fn folder(form: &Form) -> &str {
    form.filled(FOLDER.name).unwrap_or(ManifestFolder::default().as_str())
}

fn place(form: &Form) -> String {
    format!("{}/{}", folder(form), form.get(FILE.name))
}

/// A route of the API, for the manifest that the form names.
fn in_api(view: &View, end: &str, form: &Form) -> String {
    let path = format!("/v2/clusters/{}/manifests{end}", view.state.id());
    parts::with_query(&path, [(FOLDER.name, folder(form)), (FILE.name, form.get(FILE.name))])
}

fn show(view: &View, form: &Form) -> Response {
    let may_change = view.may(Action::UpdateManifests);
    let rows = html! {
        @for manifest in view.state.user_manifests() {
            @let query = [(FOLDER.name, manifest.folder.as_str()), (FILE.name, &manifest.name)];
            tr {
                th.wrap scope="row" {
                    @if view.may(Action::GetCredentials) { a href=(parts::with_query(&view.to(PAGE), query)) { (manifest.name) } } @else { (manifest.name) }
                    @if !view.cluster().is_kubernetes() { span.sub { (manifest.folder) } }
                }
                td {
                    @if may_change {
                        (parts::confirming("Delete", &view.to(&format!("{PAGE}/delete")), html! {
                            @for (name, value) in query { input type="hidden" name=(name) value=(value); }
                            .actions { button.danger { "Delete " (manifest.name) } }
                        }))
                    }
                }
            }
        }
    };
    let list = match view.state.user_manifests().next() {
        None => parts::empty("No manifests", html! { p { "A manifest's objects are made with the cluster." } }),
        Some(_) => parts::table("Manifests", &["File", "Actions"], rows),
    };
    let folders = ManifestFolder::ALL.iter().map(|folder| (folder.as_str(), folder.as_str()));
    let fields = html! {
        form.body method="post" action=(view.to(PAGE)) {
            .pair {
                (form.input(FILE, "namespaces.yaml"))
                @if !view.cluster().is_kubernetes() { (form.select(FOLDER, form.options(FOLDER.name, folders))) }
            }
            (form.area(CONTENT))
            input type="hidden" name=(EDITS) value=(form.get(EDITS));
            .actions { button.primary { "Save manifest" } }
        }
    };
    let content = html! {
        .narrow.stack {
            (settings::pages(view, NAME))
            (form.summary(&[FILE, FOLDER, CONTENT]))
            @if view.may(Action::DescribeMembers) && view.cluster().is_managed() {
                @for fault in view.state.manifests_status(Timestamp::now()).faults { p.notice.bad { (parts::sentence(&fault)) } }
            }
            (parts::card("manifests", "Manifests", html! {}, list))
            @if may_change || form.is_set(EDITS) {
                (parts::card("manifest", if form.is_set(EDITS) { "Change the manifest" } else { "Add a manifest" }, html! {}, fields))
            }
        }
    };
    view.show_form(Tab::Settings, form, content)
}

async fn open(view: View, mut query: Form) -> Result<Response> {
    if query.is_set(FILE.name) {
        let file = view.visit.call(Method::GET, &in_api(&view, "/files", &query), Value::Null).await?;
        let content = to_bytes(file.into_body(), 64 * MIB).await.map_err(anyhow::Error::from)?;
        query.set(CONTENT.name, String::from_utf8_lossy(&content));
        query.set(EDITS, place(&query));
    }
    Ok(show(&view, &query))
}

fn answer(view: &View, sent: Form, outcome: Result<Response, Refused>, notice: Notice) -> Result<Response> {
    match outcome {
        Ok(_) => Ok(notice.on(&view.to(PAGE))),
        Err(refused) => Ok(show(view, &sent.refused(refused)?)),
    }
}

async fn save(view: View, mut sent: Form) -> Result<Response> {
    let exists =
        view.state.user_manifests().any(|it| it.folder.as_str() == folder(&sent) && it.name == sent.get(FILE.name));
    if exists && sent.get(EDITS) != place(&sent) {
        sent.conflict(FILE.name, "is that of another manifest: save again to replace it".into());
        sent.set(EDITS, place(&sent));
        return Ok(show(&view, &sent));
    }
    let content = STANDARD.encode(sent.text(CONTENT.name));
    let manifest = json!({"folder": folder(&sent), "file_name": sent.get(FILE.name), "content": content});
    let outcome = view.visit.call(Method::POST, &format!("/v2/clusters/{}/manifests", view.state.id()), manifest).await;
    answer(&view, sent, outcome, Notice::Saved)
}

async fn delete(view: View, sent: Form) -> Result<Response> {
    let outcome = view.visit.call(Method::DELETE, &in_api(&view, "", &sent), Value::Null).await;
    answer(&view, Form::default(), outcome, Notice::Removed)
}
