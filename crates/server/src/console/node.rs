//! A host as a node of a running cluster: what it says of itself, its logs, and its maintenance.

use axum::{http::Method, response::Response};
use formwork_api::{
    formation::{Member, MemberHealth, MemberRole},
    node::{
        inquiry::{AGENT_LOG, LogExcerpt},
        vitals::{NodeHealth, Readings, ServiceState, ServiceVitals},
    },
};
use formwork_core::{access::Action, model::Host};
use maud::{Markup, html};
use serde_json::Value;

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::Form,
    hosts,
    notice::Notice,
    parts::{self, Tone},
    visit::Refused,
};
use crate::{
    error::Result,
    http::{HostPath, Route},
};

const LINES: [(&str, &str); 3] =
    [("200", "Last 200 lines"), ("1000", "Last 1,000 lines"), ("5000", "Last 5,000 lines")];

/// What a button of the maintenance card does.
#[derive(Clone, Copy)]
enum Step {
    Drain,
    Resume,
    Reboot,
    Remove,
    CancelRemoval,
}

/// Each with the end of its path, here and in the API.
const STEPS: [(Step, &str, Action); 5] = [
    (Step::Drain, "drain", Action::MaintainCluster),
    (Step::Resume, "resume", Action::MaintainCluster),
    (Step::Reboot, "reboot", Action::MaintainCluster),
    (Step::Remove, "remove-member", Action::RemoveMember),
    (Step::CancelRemoval, "cancel-removal", Action::RemoveMember),
];

pub fn routes() -> Vec<Route> {
    let host = format!("{CLUSTER}/hosts/{{infra_env_id}}/{{host_id}}");
    let button = |(step, end, action): (Step, &'static str, Action)| {
        let handler = async move |view: View, path: HostPath, sent: Form| take(step, end, view, path, sent).await;
        Route::post(format!("{host}/{end}"), "consoleMaintain", "Maintain a member", handler).action(action)
    };
    let logs = Route::get(format!("{host}/logs"), "consoleHostLogs", "A host's logs", logs).action(Action::GetLogs);
    STEPS.map(button).into_iter().chain([logs]).collect()
}

/// Empty for a token that may not see members.
pub async fn health(view: &View, host: &Host) -> NodeHealth {
    view.visit.get(&view.admin(&format!("members/{}/health", host.key.id))).await.unwrap_or_default()
}

fn service_row(view: &View, host: &Host, service: &ServiceVitals) -> Markup {
    let state = match service.state {
        ServiceState::Healthy => (Tone::Good, "Healthy"),
        ServiceState::Unproven => (Tone::Busy, "Being probed"),
        ServiceState::Waiting => (Tone::Warn, "Waiting"),
        ServiceState::Exiting => (Tone::Bad, "Keeps exiting"),
        ServiceState::Unhealthy => (Tone::Bad, "Unhealthy"),
        ServiceState::Hung => (Tone::Bad, "Does not answer"),
    };
    let log = format!("{}/logs?service={}", hosts::path(view, host), service.name);
    html! {
        tr {
            th scope="row" { @if view.may(Action::GetLogs) { a href=(log) { (service.name) } } @else { (service.name) } }
            td { (parts::badge(state)) }
            td data-label="Restarts" { (service.restarts) }
            td.wrap.muted { (service.detail) @if !service.last_error.is_empty() { p.evidence { (service.last_error) } } }
        }
    }
}

pub fn health_card(view: &View, host: &Host, member: &Member, health: &NodeHealth) -> Markup {
    let is_silent = member.health == MemberHealth::Silent;
    let content = html! {
        @if is_silent || !health.faults.is_empty() {
            .body {
                @if health.faults.is_empty() { p.notice.bad { "It has stopped reporting, so nothing is known of its services." } }
                @for fault in &health.faults { p.notice.bad { (parts::sentence(fault)) " " a href=(view.to("#diagnosis")) { "See the diagnosis" } } }
            }
        }
        @if let Some(vitals) = &health.vitals {
            (parts::table("Services", &["Service", "State", "Restarts", "Detail"], html! {
                @for service in &vitals.services { (service_row(view, host, service)) }
            }))
        }
    };
    let logs = html! { @if view.may(Action::GetLogs) && !is_silent { a href={ (hosts::path(view, host)) "/logs" } { "Logs" } } };
    parts::card("health", "Health", logs, content)
}

/// The links and the disks as they are now.
pub fn readings_cards(readings: &Readings) -> Markup {
    let links = html! {
        @for link in &readings.links {
            tr {
                th scope="row" { (link.name) }
                td { @for address in &link.addresses { div { (address) } } }
                td data-label="MTU" { (link.mtu) }
                td { (parts::badge(if link.has_carrier { (Tone::Good, "Up") } else { (Tone::Bad, "No carrier") })) }
            }
        }
    };
    let disks = readings.disks.iter().map(|disk| {
        (
            format!("Disk for {}", disk.used_for),
            format!("{} of {} free", parts::size(disk.free_bytes), parts::size(disk.size_bytes)),
        )
    });
    let mut facts: Vec<(String, String)> = disks.collect();
    let memory =
        format!("{} of {} available", parts::size(readings.memory_available_bytes), parts::size(readings.memory_bytes));
    facts.push(("Memory".into(), memory));
    facts.push(("Time to sync a write".into(), format!("{:.1} ms", readings.sync_micros as f64 / 1000.0)));
    facts.extend(readings.certificates_expire_at.map(|end| ("Certificates end (UTC)".into(), parts::utc(end))));
    html! {
        (parts::card("links", "Links", html! {}, parts::table("Links", &["Name", "Addresses", "MTU", "Link"], links)))
        (parts::card("readings", "Resources", html! {}, parts::facts(facts.iter().map(|(label, value)| (label.as_str(), value.clone())))))
    }
}

pub fn maintenance_card(view: &View, host: &Host, member: &Member) -> Markup {
    let name = host.name();
    let to = |end: &str| format!("{}/{end}", hosts::path(view, host));
    let may_maintain = view.may(Action::MaintainCluster) && member.removal.is_none();
    let is_silent = member.health == MemberHealth::Silent;
    let without_drain = html! {
        label.check { input type="checkbox" name="force"; "Do not drain: its pods stop, whatever their disruption budgets say" }
    };
    let content = html! {
        .body {
            @if let Some(removal) = &member.removal {
                p { "It is being removed." }
                @for line in removal.blocked_by.iter().chain(&removal.waiting_for) { p.evidence { (line) } }
                @if view.may(Action::RemoveMember) { form method="post" action=(to("cancel-removal")) { button { "Keep it after all" } } }
            }
            @if may_maintain && member.in_maintenance {
                form method="post" action=(to("resume")) { button.primary { "Let it take pods again" } }
            } @else if may_maintain {
                (parts::confirming("Drain", &to("drain"), html! {
                    p { "Its VIPs and pods move to other nodes, and stay away until you resume it." }
                    .actions { button { "Drain " (name) } }
                }))
            }
            @if may_maintain && !is_silent {
                (parts::confirming("Reboot", &to("reboot"), html! {
                    p { "It is drained, rebooted once the cluster can do without it, and resumed when it is healthy." }
                    (without_drain)
                    .actions { button.danger { "Reboot " (name) } }
                }))
            }
            @if view.may(Action::RemoveMember) {
                (parts::confirming("Remove", &to("remove-member"), html! {
                    p { "It leaves the cluster, and its pods start elsewhere. The data of its local volumes stays on its disk." }
                    @if is_silent && member.role == MemberRole::ControlPlane {
                        p { "Its disk holds the cluster's keys. Unless you wipe it, " a href=(view.to("/kubeconfigs#rotate")) { "renew them" } " afterwards." }
                    }
                    (without_drain)
                    (parts::name_to_type("remove", &name))
                    .actions { button.danger { "Remove " (name) } }
                }))
            }
        }
    };
    html! { @if may_maintain || view.may(Action::RemoveMember) { (parts::card("maintenance", "Maintenance", html! {}, content)) } }
}

async fn take(step: Step, end: &str, view: View, HostPath(key): HostPath, sent: Form) -> Result<Response> {
    let Some(entry) = view.state.hosts.find(key) else { return Ok(hosts::gone(&view)) };
    let member = view.admin(&format!("members/{}", key.id));
    let force = if sent.is_set("force") { "?force=true" } else { "" };
    let outcome: Result<Response, Refused> = async {
        let (method, path) = match step {
            Step::Remove => {
                sent.require_name(&entry.host.name())?;
                (Method::DELETE, format!("{member}{force}"))
            }
            Step::Reboot => (Method::POST, format!("{member}/{end}{force}")),
            Step::Drain | Step::Resume | Step::CancelRemoval => (Method::POST, format!("{member}/{end}")),
        };
        view.visit.call(method, &path, Value::Null).await
    }
    .await;
    match (outcome, step) {
        (Ok(_), Step::Drain | Step::Reboot | Step::Remove) => Ok(Notice::Begun.on(&view.to("/operations"))),
        (Ok(_), Step::Resume) => Ok(Notice::Resumed.on(&hosts::path(&view, &entry.host))),
        (Ok(_), Step::CancelRemoval) => Ok(Notice::Cancelled.on(&hosts::path(&view, &entry.host))),
        (Err(refused), _) => Ok(hosts::show(&view, key, Some(sent.refused(refused)?)).await),
    }
}

async fn logs(view: View, HostPath(key): HostPath, query: Form) -> Response {
    let Some(entry) = view.state.hosts.find(key) else { return hosts::gone(&view) };
    let service = query.filled("service").filter(|name| *name != AGENT_LOG).unwrap_or_default();
    let lines = query.filled("lines").unwrap_or(LINES[0].0);
    let path =
        parts::with_query(&view.admin(&format!("members/{}/logs", key.id)), [("service", service), ("lines", lines)]);
    let excerpt = view.visit.get::<LogExcerpt>(&path).await;
    let vitals = entry.host.reports.node.as_ref().and_then(|facts| facts.vitals.as_ref());
    let services = vitals.into_iter().flat_map(|vitals| &vitals.services).map(|service| service.name.as_str());
    let logs = [AGENT_LOG].into_iter().chain(services).map(|name| (name, name));
    let content = html! {
        form.filters {
            select name="service" aria-label="Log" { (query.options("service", logs)) }
            select name="lines" aria-label="Length" { (query.options("lines", LINES)) }
            button { "Show" }
        }
        @match excerpt {
            Ok(LogExcerpt { text, .. }) if text.is_empty() => (parts::empty("The log is empty", html! {})),
            Ok(LogExcerpt { text, .. }) => pre.log #log { code { (text) } },
            Err(refused) => .body { p.notice.bad { (parts::sentence(&refused.message)) } },
        }
    };
    let back = html! { a href=(hosts::path(&view, &entry.host)) { "Back to " (entry.host.name()) } };
    view.show_still(Tab::Hosts, &query, parts::card("logs", &format!("Logs of {}", entry.host.name()), back, content))
}
