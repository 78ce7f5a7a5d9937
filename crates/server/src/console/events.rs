//! A cluster's events, newest first, and its logs.

use axum::{http::Method, response::Response};
use formwork_api::{installer::event::Event, vocabulary::Severity};
use formwork_core::access::Action;
use maud::{Markup, html};
use serde_json::Value;

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::Form,
    operators,
    parts::{self, Paging, Tone},
    visit::json,
};
use crate::{error::Result, http::Route};

const LEVELS: [(&str, &str); 3] =
    [("", "All events"), ("warning,error,critical", "Warnings and errors"), ("error,critical", "Errors")];

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(format!("{CLUSTER}/events"), "consoleEvents", "Events and logs", show)
            .action(Action::DescribeEvents),
    ]
}

async fn show(view: View, query: Form) -> Result<Response> {
    let paging = Paging::new(query.get("page"), 100);
    let filters = ["severities", "message"].map(|name| (name, query.get(name)));
    let [id, limit, offset] = [view.state.id().to_string(), paging.size.to_string(), paging.skipped().to_string()];
    let window = [("cluster_id", &*id), ("order", "descending"), ("limit", &limit), ("offset", &offset)];
    let path = parts::with_query("/v2/events", window.into_iter().chain(filters));
    let reply = view.visit.call(Method::GET, &path, Value::Null).await?;
    let total = reply.headers().get("Event-Count").and_then(|count| count.to_str().ok()?.parse().ok()).unwrap_or(0);
    let events: Vec<Event> = json(reply).await?;
    let rows = html! {
        @for event in &events {
            tr {
                td.muted { (parts::utc(event.event_time.0)) }
                td {
                    (parts::badge(match event.severity {
                        Severity::Info => (Tone::Idle, "Info"),
                        Severity::Warning => (Tone::Warn, "Warning"),
                        Severity::Error => (Tone::Bad, "Error"),
                        Severity::Critical => (Tone::Bad, "Critical"),
                    }))
                }
                td.wrap.wide { (event.message) }
                td.muted { (if event.actor.contains('/') { "agent" } else { &event.actor }) }
            }
        }
    };
    let list = html! {
        form.filters role="search" {
            input type="search" name="message" value=(query.get("message")) aria-label="Find events" placeholder="Part of a message";
            select name="severities" aria-label="Severity" { (query.options("severities", LEVELS)) }
            button { "Find" }
        }
        @if events.is_empty() {
            (parts::empty("No event matches", html! { a href=(view.to("/events")) { "Show all events" } }))
        } @else {
            (parts::table("Events", &["Time (UTC)", "Severity", "Message", "By"], rows))
        }
        (paging.links(total, &view.to("/events"), &filters))
    };
    Ok(view.show(Tab::Events, parts::card("events", "Events", logs(&view), list)))
}

fn logs(view: &View) -> Markup {
    let count = view.state.hosts.hosts().filter(|host| host.logs.collected_at.is_some()).count();
    html! {
        @if view.may(Action::GetLogs) {
            @if count > 0 { (parts::counted(count, "host")) " sent logs" }
            a.button.small href=(view.to("/logs")) { "Download logs" }
            (operators::support_bundle(view))
        }
    }
}
