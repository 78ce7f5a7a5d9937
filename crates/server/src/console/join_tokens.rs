//! The tokens with which machines ask to join a running cluster.

use axum::{http::Method, response::Response};
use formwork_api::formation::JoinToken;
use formwork_client::paste;
use formwork_core::access::Action;
use maud::{Markup, html};
use serde_json::Value;

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::Form,
    members,
    notice::Notice,
    overview, parts,
    visit::{Refused, segment},
};
use crate::{error::Result, http::Route};

pub fn routes() -> Vec<Route> {
    let path = |end: &str| format!("{CLUSTER}/join-tokens{end}");
    vec![
        Route::post(path(""), "consoleInvite", "Make a join token", invite).action(Action::CreateJoinToken),
        Route::post(path("/revoke"), "consoleRevokeJoinToken", "Revoke one", revoke).action(Action::CreateJoinToken),
    ]
}

pub async fn all(view: &View) -> Result<Vec<JoinToken>, Refused> {
    view.visit.get(&view.admin("join-tokens")).await
}

/// The button's form holds this, so that a reload makes no second token.
fn seen(tokens: &[JoinToken]) -> String {
    parts::digest(&parts::joined(tokens.iter().map(|token| &token.id)))
}

pub fn button(view: &View, tokens: &[JoinToken]) -> Markup {
    html! {
        @if view.cluster().is_managed() && view.may(Action::CreateJoinToken) {
            form method="post" action=(view.to("/join-tokens")) { button.small name="seen" value=(seen(tokens)) { "Add a machine" } }
        }
    }
}

pub fn card(view: &View, tokens: &[JoinToken]) -> Markup {
    let rows = html! {
        @for token in tokens {
            tr id={ "token-" (token.id) } {
                th scope="row" { code { (token.id) } }
                td data-label="Expires" { (parts::utc(token.expires_at)) }
                td {
                    @if view.may(Action::CreateJoinToken) {
                        (parts::confirming("Revoke", &view.to("/join-tokens/revoke"), html! {
                            p { "No further machine can ask with it." }
                            .actions { button.danger name="id" value=(token.id) { "Revoke " (token.id) } }
                        }))
                    }
                }
            }
        }
    };
    let table = parts::table("Join tokens", &["Id", "Expires (UTC)", "Actions"], rows);
    html! { @if !tokens.is_empty() { (parts::card("join-tokens", "Join tokens", html! {}, table)) } }
}

async fn invite(view: View, sent: Form) -> Result<Response> {
    let outcome = async {
        if sent.get("seen") != seen(&all(&view).await?) {
            let message = "the join tokens have changed since that button was drawn, and each is shown only once. \
                           For a new one, press Add a machine again";
            return Err(Refused::conflict(message));
        }
        view.visit.send(Method::POST, &view.admin("join-tokens"), Value::Null).await
    };
    let made: JoinToken = match outcome.await {
        Ok(made) => made,
        Err(refused) => return members::show(&view, &sent.refused(refused)?).await,
    };
    let command = paste::command(overview::program(&view).await?.as_ref(), ["join", &made.token.unwrap_or_default()]);
    let content = html! {
        .body {
            p { "Run this as root on each new machine. It asks to join and prints its fingerprint; nothing is installed until you approve." }
            (parts::copyable(&command))
            p.hint { "It is shown this once, and works until " (parts::utc(made.expires_at)) " UTC." }
            .actions { a.button.primary href=(view.to("/members")) { "See the requests" } }
        }
    };
    Ok(view.show_still(Tab::Members, &sent, parts::card("invitation", "Add a machine", html! {}, content)))
}

async fn revoke(view: View, sent: Form) -> Result<Response> {
    let path = view.admin(&format!("join-tokens/{}", segment(sent.get("id"))));
    match view.visit.call(Method::DELETE, &path, Value::Null).await {
        Ok(_) => Ok(Notice::Revoked.on(&view.to("/members"))),
        Err(refused) => members::show(&view, &sent.refused(refused)?).await,
    }
}
