//! The Kubernetes releases that the server hands to hosts.

use std::io;

use axum::{
    body::{Body, Bytes},
    extract::Multipart,
    http::Method,
    response::Response,
};
use formwork_api::release::Release;
use formwork_core::access::{Action, Resource};
use futures_util::stream;
use maud::{Markup, html};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{
    form::Form,
    notice::Notice,
    parts,
    visit::{Refused, Visit, segment},
};
use crate::{admin::releases::LARGEST_BUNDLE, error::Result, http::Route};

pub const PAGE: &str = "/console/releases";
const IN_API: &str = "/v1/admin/releases";

pub fn routes() -> Vec<Route> {
    let list = async |visit: Visit| show(&visit, &Form::default()).await;
    vec![
        Route::get(PAGE, "consoleReleases", "Releases", list).action(Action::DescribeCatalog),
        Route::post(PAGE, "consoleAddRelease", "Add a release", add)
            .action(Action::UpdateCatalog)
            .upload("multipart/form-data", LARGEST_BUNDLE),
        Route::post(format!("{PAGE}/remove"), "consoleRemoveRelease", "Remove one", remove)
            .action(Action::UpdateCatalog),
    ]
}

fn row(visit: &Visit, release: &Release) -> Markup {
    let others = release.components.iter().filter(|(name, _)| *name != "kubernetes");
    html! {
        tr {
            th scope="row" { "Kubernetes " (release.version) span.sub { (release.architecture) } }
            td { (parts::size(release.files.iter().map(|file| file.size).sum())) }
            td.wrap.wide.muted { (parts::joined(others.map(|(name, version)| format!("{name} {version}")))) }
            td {
                @if visit.caller.may(Action::UpdateCatalog, Resource::Server) {
                    (parts::confirming("Remove", &format!("{PAGE}/remove"), html! {
                        p { "A release that a cluster uses is not removed." }
                        input type="hidden" name="architecture" value=(release.architecture);
                        .actions { button.danger name="version" value=(release.version) { "Remove " (release.version) } }
                    }))
                }
            }
        }
    }
}

async fn show(visit: &Visit, form: &Form) -> Result<Response> {
    let releases: Vec<Release> = visit.get(IN_API).await?;
    let rows = html! { @for release in releases.iter().rev() { (row(visit, release)) } };
    let list = match releases.is_empty() {
        true => parts::empty("No Kubernetes release yet", html! { p { "OpenShift needs none." } }),
        false => parts::table("Releases", &["Release", "Size", "With", "Actions"], rows),
    };
    let fields = html! {
        form.body method="post" action=(PAGE) enctype="multipart/form-data" {
            p { "On a machine that reaches the internet, this downloads the programs and writes them to one file:" }
            (parts::copyable("formwork release add 1.34 --write kubernetes.tar"))
            .field { label for="bundle" { "Release bundle" } input #bundle type="file" name="bundle" required; }
            .actions { button.primary { "Add release" } }
        }
    };
    let content = html! {
        (form.summary(&[]))
        .card #releases { (list) }
        @if visit.caller.may(Action::UpdateCatalog, Resource::Server) { (parts::card("add", "Add a release", html! {}, fields)) }
    };
    Ok(visit.server_page("Releases", "releases", form, content))
}

async fn answer(visit: &Visit, outcome: Result<Response, Refused>, notice: Notice) -> Result<Response> {
    match outcome {
        Ok(_) => Ok(notice.on(PAGE)),
        Err(refused) => show(visit, &Form::default().refused(refused)?).await,
    }
}

/// Hands the form's file on piece by piece. A browser shows no answer until it has sent all, so this reads to the end.
async fn pass_on(mut form: Multipart, pieces: mpsc::Sender<io::Result<Bytes>>) {
    let passed = async {
        let Some(mut file) = form.next_field().await? else { return Ok(()) };
        while let Some(piece) = file.chunk().await? {
            drop(pieces.send(Ok(piece)).await);
        }
        Ok::<_, axum::extract::multipart::MultipartError>(())
    };
    if let Err(error) = passed.await {
        drop(pieces.send(Err(io::Error::other(error))).await);
    }
}

async fn add(visit: Visit, form: Multipart) -> Result<Response> {
    let (sender, mut pieces) = mpsc::channel(4);
    let bundle = Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context)));
    let ((), outcome) = tokio::join!(pass_on(form, sender), visit.upload(IN_API, bundle));
    answer(&visit, outcome, Notice::Added).await
}

async fn remove(visit: Visit, sent: Form) -> Result<Response> {
    let path = format!("{IN_API}/{}/{}", segment(sent.get("version")), segment(sent.get("architecture")));
    answer(&visit, visit.call(Method::DELETE, &path, Value::Null).await, Notice::Removed).await
}
