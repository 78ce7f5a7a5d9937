//! The policies that say what tokens may do.

use axum::{http::Method, response::Response};
use formwork_api::iam::NamedPolicy;
use formwork_core::{
    access::{Action, Resource},
    yaml,
};
use maud::{Markup, html};
use serde_json::Value;

use super::{
    form::{Field, Form},
    notice::Notice,
    parts,
    visit::{Visit, segment},
};
use crate::{error::Result, http::Route};

pub const PAGE: &str = "/console/policies";
const IN_API: &str = "/v1/admin/iam/policies";
const NAME: Field = Field { name: "name", label: "Name", hint: "" };
const DOCUMENT: Field = Field { name: "document", label: "Document", hint: "JSON or YAML, like those above." };
/// The name of the policy that the form was opened with, which it may therefore replace.
const EDITS: &str = "edits";

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(PAGE, "consolePolicies", "Policies", open).action(Action::ListPolicies),
        Route::post(PAGE, "consoleSavePolicy", "Add or change a policy", save).action(Action::PutPolicy),
        Route::post(format!("{PAGE}/delete"), "consoleDeletePolicy", "Delete one", delete).action(Action::DeletePolicy),
    ]
}

fn entry(visit: &Visit, NamedPolicy { name, built_in, document }: &NamedPolicy) -> Markup {
    let may = |action: Action| !built_in && visit.caller.may(action, Resource::Server);
    html! {
        details.more {
            summary { (name) @if *built_in { " (built in)" } }
            .body {
                (parts::copyable(&format!("{document:#}")))
                .inline {
                    @if may(Action::PutPolicy) { a.button.small href={ (parts::with_query(PAGE, [(EDITS, name.as_str())])) "#policy" } { "Change " (name) } }
                    @if may(Action::DeletePolicy) {
                        (parts::confirming("Delete", &format!("{PAGE}/delete"), html! {
                            p { "A policy that a token has is not deleted." }
                            .actions { button.danger name="deleted" value=(name) { "Delete " (name) } }
                        }))
                    }
                }
            }
        }
    }
}

async fn show(visit: &Visit, form: &Form) -> Result<Response> {
    let policies: Vec<NamedPolicy> = visit.get(IN_API).await?;
    let fields = html! {
        form.body method="post" action=(PAGE) {
            (form.input(NAME, "on-call"))
            (form.area(DOCUMENT))
            input type="hidden" name=(EDITS) value=(form.get(EDITS));
            .actions { button.primary { "Save policy" } }
        }
    };
    let content = html! {
        (form.summary(&[NAME, DOCUMENT]))
        .card #policies { @for policy in &policies { (entry(visit, policy)) } }
        @if visit.caller.may(Action::PutPolicy, Resource::Server) {
            (parts::card("policy", if form.is_set(EDITS) { "Change the policy" } else { "New policy" }, html! {}, fields))
        }
    };
    Ok(visit.server_page("Policies", "access", form, content))
}

async fn open(visit: Visit, mut query: Form) -> Result<Response> {
    if let Some(name) = query.filled(EDITS) {
        let policy: NamedPolicy = visit.get(&format!("{IN_API}/{}", segment(name))).await?;
        query.set(NAME.name, policy.name);
        query.set(DOCUMENT.name, format!("{:#}", policy.document));
    }
    show(&visit, &query).await
}

async fn save(visit: Visit, mut sent: Form) -> Result<Response> {
    let name = sent.get(NAME.name).to_owned();
    let path = format!("{IN_API}/{}", segment(&name));
    // The API refuses to replace one that is built in, and says why.
    let replaces_another =
        sent.get(EDITS) != name && visit.get::<NamedPolicy>(&path).await.is_ok_and(|it| !it.built_in);
    match yaml::from_str::<Value>(&sent.text(DOCUMENT.name)) {
        _ if name.is_empty() => sent.conflict(NAME.name, "is needed".into()),
        Err(error) => sent.conflict(DOCUMENT.name, error.to_string()),
        Ok(Value::Null) => sent.conflict(DOCUMENT.name, "is needed".into()),
        Ok(_) if replaces_another => {
            sent.conflict(NAME.name, format!("the policy {name} exists already: save again to replace it"));
            sent.set(EDITS, name);
        }
        Ok(document) => match visit.call(Method::PUT, &path, document).await {
            Ok(_) => return Ok(Notice::Saved.on(PAGE)),
            Err(refused) => sent = sent.refused(refused)?,
        },
    }
    show(&visit, &sent).await
}

async fn delete(visit: Visit, sent: Form) -> Result<Response> {
    match visit.call(Method::DELETE, &format!("{IN_API}/{}", segment(sent.get("deleted"))), Value::Null).await {
        Ok(_) => Ok(Notice::Removed.on(PAGE)),
        Err(refused) => show(&visit, &sent.refused(refused)?).await,
    }
}
