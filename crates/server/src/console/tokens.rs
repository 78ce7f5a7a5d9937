//! The tokens that people and programs call the server with.

use axum::{http::Method, response::Response};
use formwork_api::iam::Token;
use formwork_core::access::{Action, Resource};
use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    cluster,
    form::{Field, Form},
    notice::Notice,
    parts::{self, Tone},
    policies,
    visit::{Visit, segment},
};
use crate::{error::Result, http::Route};

pub const PAGE: &str = "/console/tokens";
const IN_API: &str = "/v1/admin/iam/tokens";
const NAME: Field = Field { name: "name", label: "Name", hint: "Events name the token by this." };
const POLICIES: Field = Field { name: "policies", label: "Policies", hint: "With commas between them." };
const CLUSTER: Field = Field { name: "cluster", label: "Only this cluster", hint: "Left empty, it reaches all." };
const LIFETIME: Field = Field { name: "expiresInSeconds", label: "Works for", hint: "" };

pub fn routes() -> Vec<Route> {
    let list = async |visit: Visit| show(&visit, &Form::default()).await;
    vec![
        Route::get(PAGE, "consoleTokens", "Tokens", list).action(Action::ListTokens),
        Route::post(PAGE, "consoleCreateToken", "Make a token", create).action(Action::CreateToken),
        Route::post(format!("{PAGE}/revoke"), "consoleRevokeToken", "Revoke one", revoke).action(Action::RevokeToken),
    ]
}

fn row(visit: &Visit, token: &Token) -> Markup {
    html! {
        tr {
            th scope="row" { (token.name) @if token.name == visit.caller.actor.name { span.sub { "You are signed in with it" } } }
            td.wrap data-label="Policies" { (token.policies.join(", ")) }
            td {
                @match token.cluster_id.map(|id| visit.app.engine.cluster(id)) {
                    None => "All clusters",
                    Some(Ok(state)) => a href=(cluster::path(state.id())) { (state.cluster().name) },
                    Some(Err(_)) => "A deleted cluster",
                }
            }
            td data-label="Expires" {
                @match token.expires_at {
                    None => "Never",
                    Some(end) if end <= Timestamp::now() => (parts::badge((Tone::Idle, "Expired"))),
                    Some(end) => (parts::utc(end)),
                }
            }
            td {
                @if visit.caller.may(Action::RevokeToken, Resource::Server) {
                    (parts::confirming("Revoke", &format!("{PAGE}/revoke"), html! {
                        p { "It stops working at once, and so do the kubeconfigs that it asked for." }
                        .actions { button.danger name="revoked" value=(token.name) { "Revoke " (token.name) } }
                    }))
                }
            }
        }
    }
}

async fn show(visit: &Visit, form: &Form) -> Result<Response> {
    let tokens: Vec<Token> = visit.get(IN_API).await?;
    let rows = html! { @for token in &tokens { (row(visit, token)) } };
    let lifetimes = parts::LIFETIMES.into_iter().chain([("", "Until it is revoked")]);
    let fields = html! {
        form.body method="post" action=(PAGE) {
            .pair {
                (form.input(NAME, "grafana"))
                (form.input(POLICIES, "viewer"))
                (form.input(CLUSTER, ""))
                (form.select(LIFETIME, form.options(LIFETIME.name, lifetimes)))
            }
            .actions { button.primary { "Create token" } a href=(policies::PAGE) { "See the policies" } }
        }
    };
    let content = html! {
        (form.summary(&[NAME, POLICIES, CLUSTER, LIFETIME]))
        .card #tokens { (parts::table("Tokens", &["Name", "Policies", "Reaches", "Expires (UTC)", "Actions"], rows)) }
        @if visit.caller.may(Action::CreateToken, Resource::Server) { (parts::card("create", "New token", html! {}, fields)) }
    };
    Ok(visit.server_page("Tokens", "access", form, content))
}

async fn create(visit: Visit, sent: Form) -> Result<Response> {
    let request = json!({
        "name": sent.get(NAME.name),
        "policies": sent.list(POLICIES.name),
        "cluster": sent.filled(CLUSTER.name),
        "expiresInSeconds": sent.number(LIFETIME.name),
    });
    let Token { name, token, .. } = match visit.send(Method::POST, IN_API, request).await {
        Ok(made) => made,
        Err(refused) => return show(&visit, &sent.refused(refused)?).await,
    };
    let content = html! {
        .body {
            p { "The server keeps no copy, so save it now." }
            (parts::copyable(&token.unwrap_or_default()))
            .actions { a.button href=(PAGE) { "All tokens" } }
        }
    };
    Ok(visit.server_page("Tokens", "access", &sent, parts::card("made", &format!("Token {name}"), html! {}, content)))
}

async fn revoke(visit: Visit, sent: Form) -> Result<Response> {
    match visit.call(Method::DELETE, &format!("{IN_API}/{}", segment(sent.get("revoked"))), Value::Null).await {
        Ok(_) => Ok(Notice::Revoked.on(PAGE)),
        Err(refused) => show(&visit, &sent.refused(refused)?).await,
    }
}
