//! A cluster's kubeconfigs, and the rotation of its keys.

use axum::{http::Method, response::Response};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use formwork_api::credentials::{Kubeconfig, KubeconfigRole, KubeconfigState, Rotated};
use formwork_core::access::Action;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::{Field, Form},
    notice::Notice,
    parts::{self, Tone},
    visit::{Refused, segment},
};
use crate::{error::Result, http::Route};

const PAGE: &str = "/kubeconfigs";
const USER: Field = Field { name: "user", label: "User", hint: "Its name in the cluster's audit log. Optional." };
const ROLE: Field = Field { name: "role", label: "Role", hint: "" };
const LIFETIME: Field = Field { name: "expiresInSeconds", label: "Works for", hint: "" };
const KEYS: Field = Field { name: "what", label: "Keys to renew", hint: "" };

const ROLES: [(KubeconfigRole, &str); 3] = [
    (KubeconfigRole::View, "View: read all but Secrets"),
    (KubeconfigRole::Edit, "Edit: change applications"),
    (KubeconfigRole::Admin, "Admin: do anything"),
];
const ROTATED: [(Rotated, &str); 4] = [
    (Rotated::All, "All of them"),
    (Rotated::Authorities, "The certificate authorities"),
    (Rotated::ServiceAccountKey, "The service-account key"),
    (Rotated::EncryptionKey, "The encryption key"),
];

pub fn routes() -> Vec<Route> {
    let path = |end: &str| format!("{CLUSTER}{PAGE}{end}");
    let list = async |view: View| show(&view, &Form::default()).await;
    vec![
        Route::get(path(""), "consoleKubeconfigs", "Kubeconfigs", list).action(Action::DescribeMembers),
        Route::post(path(""), "consoleIssueKubeconfig", "Issue one", issue).action(Action::GetCredentials),
        Route::post(path("/revoke"), "consoleRevokeKubeconfig", "Revoke one", revoke).action(Action::GetCredentials),
        Route::post(path("/rotate"), "consoleRotate", "Renew the cluster's keys", rotate).action(Action::UpdateCluster),
    ]
}

async fn issued(view: &View) -> Result<Vec<Kubeconfig>, Refused> {
    view.visit.get(&view.admin("kubeconfigs")).await
}

/// The form holds this, so that a reload issues no second one.
fn newest(all: &[Kubeconfig]) -> &str {
    all.last().map_or("", |kubeconfig| &kubeconfig.id)
}

fn row(view: &View, kubeconfig: &Kubeconfig) -> Markup {
    let Kubeconfig { id, user, role, state, issued_to, expires_at, .. } = kubeconfig;
    let badge = match state {
        KubeconfigState::Valid => (Tone::Good, "Valid"),
        KubeconfigState::Revoking => (Tone::Busy, "Being revoked"),
        KubeconfigState::Revoked => (Tone::Idle, "Revoked"),
        KubeconfigState::Ended => (Tone::Idle, "Ended"),
    };
    html! {
        tr id={ "kubeconfig-" (id) } {
            th scope="row" { (user) span.sub { (role) ", asked for by " (issued_to) } }
            td { (parts::badge(badge)) }
            td data-label="Expires" { (parts::utc(*expires_at)) }
            td {
                @if *state == KubeconfigState::Valid && view.may(Action::GetCredentials) {
                    (parts::confirming("Revoke", &view.to("/kubeconfigs/revoke"), html! {
                        p { "The cluster refuses it within seconds. This cannot be undone." }
                        .actions { button.danger name="id" value=(id) { "Revoke " (user) } }
                    }))
                }
            }
        }
    }
}

async fn show(view: &View, form: &Form) -> Result<Response> {
    let all = issued(view).await?;
    let rows = html! { @for kubeconfig in all.iter().rev() { (row(view, kubeconfig)) } };
    let list = match all.is_empty() {
        true => parts::empty("None has been issued", html! { p { "Each is its own user, and can be revoked alone." } }),
        false => parts::table("Kubeconfigs", &["User", "State", "Expires (UTC)", "Actions"], rows),
    };
    let fields = html! {
        form.body #issue-form method="post" action=(view.to(PAGE)) {
            .pair {
                (form.input(USER, "alice"))
                (form.select(ROLE, form.options(ROLE.name, ROLES.map(|(role, label)| (role.as_str(), label)))))
                (form.select(LIFETIME, form.options(LIFETIME.name, parts::LIFETIMES)))
            }
            input type="hidden" name="seen" value=(newest(&all));
            .actions { button.primary { "Issue kubeconfig" } }
        }
    };
    let content = html! {
        (form.summary(&[USER, ROLE, LIFETIME, KEYS]))
        @if view.may(Action::GetCredentials) { (parts::card("issue", "Issue a kubeconfig", html! {}, fields)) }
        (parts::card("kubeconfigs", "Kubeconfigs", html! {}, list))
        @if view.may(Action::UpdateCluster) {
            details.card #rotate {
                summary { "Renew the cluster's keys" }
                form.body method="post" action=(view.to("/kubeconfigs/rotate")) {
                    p { "The nodes follow one at a time. New certificate authorities end every kubeconfig that was issued before." }
                    (form.select(KEYS, form.options(KEYS.name, ROTATED.map(|(what, label)| (what.as_str(), label)))))
                    (parts::name_to_type("confirm", &view.cluster().name))
                    .actions { button.danger { "Renew the keys" } }
                }
            }
        }
    };
    Ok(view.show_form(Tab::Kubeconfigs, form, content))
}

async fn issue(view: View, sent: Form) -> Result<Response> {
    let outcome = async {
        if sent.get("seen") != newest(&issued(&view).await?) {
            return Err(Refused::conflict(
                "a kubeconfig has been issued since this form was drawn: see the list first",
            ));
        }
        let request = json!({"user": sent.filled(USER.name), "role": sent.get(ROLE.name), "expiresInSeconds": sent.number(LIFETIME.name)});
        view.visit.send(Method::POST, &view.admin("kubeconfigs"), request).await
    };
    let Kubeconfig { user, file, expires_at, .. } = match outcome.await {
        Ok(kubeconfig) => kubeconfig,
        Err(refused) => return show(&view, &sent.refused(refused)?).await,
    };
    let file = file.unwrap_or_default();
    let content = html! {
        .body {
            p { "The server keeps no copy, so save it now. It works until " (parts::utc(expires_at)) " UTC." }
            .actions {
                a.button.primary download="kubeconfig" href={ "data:application/octet-stream;base64," (STANDARD.encode(&file)) } { "Save the file" }
                a.button href=(view.to(PAGE)) { "All kubeconfigs" }
            }
            details { summary { "Show it" } (parts::copyable(&file)) }
        }
    };
    Ok(view.show_still(
        Tab::Kubeconfigs,
        &sent,
        parts::card("issued", &format!("Kubeconfig of {user}"), html! {}, content),
    ))
}

async fn revoke(view: View, sent: Form) -> Result<Response> {
    let path = view.admin(&format!("kubeconfigs/{}", segment(sent.get("id"))));
    match view.visit.call(Method::DELETE, &path, Value::Null).await {
        Ok(_) => Ok(Notice::Revoked.on(&view.to(PAGE))),
        Err(refused) => show(&view, &sent.refused(refused)?).await,
    }
}

async fn rotate(view: View, sent: Form) -> Result<Response> {
    let outcome = async {
        sent.require_name(&view.cluster().name)?;
        view.visit.call(Method::POST, &view.admin("rotation"), json!({"what": sent.get(KEYS.name)})).await
    };
    match outcome.await {
        Ok(_) => Ok(Notice::Begun.on(&view.to("/operations"))),
        Err(refused) => show(&view, &sent.refused(refused)?).await,
    }
}
