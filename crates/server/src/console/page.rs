//! The frame of every page, the page of an error, and the files that pages load.

use std::sync::LazyLock;

use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use ring::digest::{SHA256, digest};

use super::{parts::sentence, visit::Visit};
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

impl Visit {
    pub fn page(&self, title: &str, live: Live, content: Markup) -> Html<String> {
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                .bar {
                    (brand())
                    nav aria-label="Console" { a href="/" { "Clusters" } }
                    span.offline #offline role="status" {}
                    @if self.app.settings.auth == Auth::Token {
                        form.account method="post" action="/console/sign-out" {
                            span.who { (self.caller.actor.name) }
                            button.quiet { "Sign out" }
                        }
                    } @else {
                        span.account.who { "Authentication is off" }
                    }
                }
            }
            main #main tabindex="-1" data-feed=[live.feed] data-every=[live.every_seconds] { (content) }
        };
        document(title, body)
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
