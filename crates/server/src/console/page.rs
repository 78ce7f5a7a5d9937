//! The frame of every page, the page of an error, and the files that pages load.

use std::sync::LazyLock;

use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use formwork_core::access::Action;
use maud::{DOCTYPE, Markup, html};
use ring::digest::{SHA256, digest};

use super::{form::Form, manual, notice::Notice, parts::sentence, policies, releases, spares, tokens, visit::Visit};
use crate::{Auth, auth::Access, error::Error, http::Route};

/// Each with its media type.
const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn routes() -> Vec<Route> {
    let asset = |(name, kind, content): (&str, &'static str, &'static str)| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "public, max-age=86400")];
        let serve = move || std::future::ready((headers.clone(), content));
        Route::get(format!("/console/assets/{name}"), "consoleAsset", "A file of the console", serve)
    };
    let missing = async || Error::not_found("the console has no such page");
    let others = [Route::get("/console/{*rest}", "consoleMissing", "No page", missing)];
    ASSETS.map(asset).into_iter().chain(others).map(|route| route.access(Access::Public)).collect()
}

/// The address changes with the content, so that browsers may keep it.
fn asset(name: &str) -> String {
    static VERSION: LazyLock<String> =
        LazyLock::new(|| hex::encode(&digest(&SHA256, ASSETS.map(|it| it.2).concat().as_bytes()).as_ref()[..6]));
    format!("/console/assets/{name}?v={}", *VERSION)
}

pub fn document(title: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · Formwork" }
                link rel="icon" href=(asset("icon.svg"));
                link rel="stylesheet" href=(asset("console.css"));
                script type="module" src=(asset("console.js")) {}
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

pub fn brand() -> Markup {
    html! { a.brand href="/" { img src=(asset("icon.svg")) alt="" width="24" height="24"; "Formwork" } }
}

/// When the script fetches the page again.
#[derive(Default)]
pub struct Live {
    /// A route that answers once the revision is no longer the one in its query.
    pub feed: Option<String>,
    /// At least this often.
    pub every_seconds: Option<u32>,
}

/// The pages of the server as a whole.
const LINKS: [(&str, &str, Action); 4] = [
    ("Spare hosts", spares::PAGE, Action::DescribeHosts),
    ("Releases", releases::PAGE, Action::DescribeCatalog),
    ("Tokens", tokens::PAGE, Action::ListTokens),
    ("Policies", policies::PAGE, Action::ListPolicies),
];

pub fn header(links: Markup, rest: Markup) -> Markup {
    html! {
        a.skip href="#main" { "Skip to the content" }
        header.top { .bar { (brand()) nav aria-label="Console" { (links) } (rest) } }
    }
}

impl Visit {
    /// `topic` is the page of the manual that explains this one.
    pub fn page(&self, title: &str, topic: &str, live: Live, content: Markup) -> Html<String> {
        let is_offered = |action: Action| self.caller.rights().is_some_and(|rights| rights.might(action));
        let links = html! {
            a href="/" { "Clusters" }
            @for (label, path, action) in LINKS { @if is_offered(action) { a href=(path) { (label) } } }
            a href=(manual::path(topic)) { "Manual" }
        };
        let account = html! {
            span.offline #offline role="status" {}
            @if self.app.settings.auth == Auth::Token {
                form.account method="post" action="/console/sign-out" {
                    span.who { (self.caller.actor.name) }
                    button.quiet { "Sign out" }
                }
            } @else {
                span.account.who { "Authentication is off" }
            }
        };
        let body = html! {
            (header(links, account))
            main #main tabindex="-1" data-feed=[live.feed] data-every=[live.every_seconds] {
                (self.notice.map(Notice::draw).unwrap_or_default())
                (content)
            }
        };
        document(title, body)
    }

    /// One of the pages that the top of every page links to.
    pub fn server_page(&self, title: &str, topic: &str, form: &Form, content: Markup) -> Response {
        let content = html! { .heading { h1 { (title) } } .stack { (content) } };
        (form.status(), self.page(title, topic, Live::default(), content)).into_response()
    }
}

pub fn of_error(error: &Error) -> Response {
    let title = match error.status() {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        status if status.is_server_error() => "The server could not do that",
        _ => "That was refused",
    };
    let body = html! {
        main.gate {
            .card {
                (brand())
                h1 { (title) }
                p.lines { (sentence(&error.to_string())) }
                .actions {
                    a.button.primary href="/" { "All clusters" }
                    @if error.status() == StatusCode::FORBIDDEN { a.button href="/console/sign-in" { "Use another token" } }
                }
            }
        }
    };
    (error.status(), document(title, body)).into_response()
}
