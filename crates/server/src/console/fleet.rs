//! The list of clusters. It reads each cluster's state once, and draws one page of them.

use axum::response::Html;
use formwork_core::{access::Action, model::ClusterState};
use maud::{Markup, html};

use super::{
    cluster,
    form::Form,
    page::Live,
    parts::{self, Paging, Tone},
    visit::Visit,
};
use crate::http::Route;

/// Each group's word in the query, its title, and the tones of its clusters.
const GROUPS: [(&str, &str, &[Tone]); 5] = [
    ("", "All clusters", &[Tone::Bad, Tone::Warn, Tone::Busy, Tone::Idle, Tone::Good]),
    ("attention", "Need attention", &[Tone::Bad, Tone::Warn]),
    ("setup", "Being set up", &[Tone::Idle]),
    ("installing", "Installing", &[Tone::Busy]),
    ("installed", "Installed", &[Tone::Good]),
];

pub fn routes() -> Vec<Route> {
    vec![Route::get("/", "consoleFleet", "All clusters", fleet).action(Action::DescribeCluster)]
}

async fn fleet(visit: Visit, query: Form) -> Html<String> {
    let all = visit.caller.clusters(&visit.app, Action::DescribeCluster, false);
    let sought = query.get("q").to_lowercase();
    let paging = Paging::new(query.get("page"), 50);
    let is_sought = |state: &&std::sync::Arc<ClusterState>| {
        let cluster = state.cluster();
        [cluster.name.as_str(), &cluster.spec.base_domain, cluster.version.as_str()]
            .iter()
            .any(|it| it.contains(&sought))
            || cluster.spec.tags.iter().any(|tag| tag.eq_ignore_ascii_case(&sought))
            || sought.parse() == Ok(cluster.id)
    };
    let found: Vec<_> = all.iter().filter(is_sought).map(|state| (parts::cluster_status(state).0, state)).collect();
    let (group, _, tones) = GROUPS.into_iter().find(|it| it.0 == query.get("show")).unwrap_or(GROUPS[0]);
    let mut shown: Vec<_> = found.iter().filter(|(tone, _)| tones.contains(tone)).collect();
    shown.sort_by_key(|(tone, state)| (*tone, &state.cluster().name));

    let may_create = visit.caller.rights().is_some_and(|rights| rights.might(Action::CreateCluster));
    let create = html! { @if may_create { a.button.primary href="/console/new" { "New cluster" } } };
    let content = html! {
        .heading { h1 { "Clusters" } @if !all.is_empty() { (create) } }
        @if all.is_empty() {
            .card {
                (parts::empty("No clusters yet", html! {
                    p { "Name a cluster, add its machines, and Formwork checks them before it installs anything." }
                    (create)
                    p.hint { "Or from a file: " code { "formwork apply -f cluster.yaml" } }
                }))
            }
        } @else {
            nav.tiles aria-label="Clusters by state" {
                @for (word, title, tones) in GROUPS {
                    @let count = found.iter().filter(|(tone, _)| tones.contains(tone)).count();
                    a.tile.alarm[word == "attention" && count > 0] aria-current=[(word == group).then_some("true")]
                        href=(parts::with_query("/", [("show", word), ("q", &sought)])) {
                        span { (title) } strong { (count) }
                    }
                }
            }
            .card {
                form.filters role="search" {
                    input type="hidden" name="show" value=(group);
                    input type="search" name="q" value=(query.get("q")) aria-label="Find clusters" placeholder="Name, domain, version or tag";
                    button { "Find" }
                }
                @if shown.is_empty() {
                    (parts::empty("No cluster matches", html! { a href="/" { "Show all clusters" } }))
                } @else {
                    (parts::table("Clusters", &["Name", "State", "Version", "Hosts", "State changed"], html! {
                        @for (_, state) in shown.iter().skip(paging.skipped()).take(paging.size) { (row(state)) }
                    }))
                }
                (paging.links(shown.len(), "/", &[("show", group), ("q", &sought)]))
            }
        }
    };
    // Each cluster has a change feed, and the fleet has none.
    visit.page("Clusters", Live { feed: None, every_seconds: Some(3) }, content)
}

fn row(state: &ClusterState) -> Markup {
    let cluster = state.cluster();
    let status = parts::cluster_status(state);
    html! {
        tr id=(cluster.id) {
            th scope="row" { a href=(cluster::path(cluster.id)) { (cluster.name) } span.sub { (cluster.spec.base_domain) } }
            td { .inline { (parts::badge(status)) @if status.0 == Tone::Busy { (parts::bar("Install", state.progress().total)) } } }
            td { (cluster::product(cluster)) }
            td data-label="Hosts" { (state.hosts.len()) }
            td.muted { (parts::ago(cluster.status_updated_at)) }
        }
    }
}
