//! The list of clusters. It reads each cluster's state once, and draws one page of them.

use axum::response::Html;
use formwork_core::{access::Action, model::ClusterState};
use maud::{Markup, html};

use super::{
    cluster,
    form::Form,
    manual,
    page::Live,
    parts::{self, Paging, Tone},
    state,
    visit::Visit,
};
use crate::http::Route;

type Belongs = fn(Tone, &ClusterState) -> bool;

/// Each group's word in the query, its title, and its clusters. One that needs attention is in another group too.
const GROUPS: [(&str, &str, Belongs); 5] = [
    ("", "All clusters", |_, _| true),
    ("attention", "Need attention", |tone, _| matches!(tone, Tone::Bad | Tone::Warn)),
    ("setup", "Being set up", |_, state| state.cluster().is_before_install()),
    ("installing", "Installing", |tone, state| tone == Tone::Busy || state.cluster().is_installing()),
    ("installed", "Installed", |_, state| state::is_installed(state)),
];

/// Every word must be a part of its name, domain, product, version or tags, or the start of its id.
fn has_words(state: &ClusterState, sought: &str) -> bool {
    let cluster = state.cluster();
    let tags = parts::joined(&cluster.spec.tags);
    let text =
        format!("{}.{} {} {tags}", cluster.name, cluster.spec.base_domain, cluster::product(cluster)).to_lowercase();
    sought
        .split_whitespace()
        .all(|word| text.contains(word) || word.len() >= 4 && cluster.id.to_string().starts_with(word))
}

pub fn routes() -> Vec<Route> {
    vec![Route::get("/", "consoleFleet", "All clusters", fleet).action(Action::DescribeCluster)]
}

async fn fleet(visit: Visit, query: Form) -> Html<String> {
    let all = visit.caller.clusters(&visit.app, Action::DescribeCluster, false);
    let sought = query.get("q").to_lowercase();
    let paging = Paging::new(query.get("page"), 50);
    let found = all.iter().filter(|state| sought.is_empty() || has_words(state, &sought));
    let found: Vec<_> = found.map(|state| (state::of_cluster(state).0, state)).collect();
    let (group, _, is_shown) = GROUPS.into_iter().find(|it| it.0 == query.get("show")).unwrap_or(GROUPS[0]);
    let mut shown: Vec<_> = found.iter().filter(|(tone, state)| is_shown(*tone, state)).collect();
    shown.sort_by_key(|(tone, state)| (*tone, &state.cluster().name));

    let may_create = visit.caller.rights().is_some_and(|rights| rights.might_create_a_cluster());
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
                @for (word, title, belongs) in GROUPS {
                    @let count = found.iter().filter(|(tone, state)| belongs(*tone, state)).count();
                    a.tile.alarm[word == "attention" && count > 0] aria-current=[(word == group).then_some("true")]
                        href=(parts::with_query("/", [("show", word), ("q", &sought)])) {
                        span { (title) } strong { (count) }
                    }
                }
            }
            .card {
                form.filters role="search" {
                    input type="search" name="q" value=(query.get("q")) aria-label="Find clusters" placeholder="Name, domain, version, tag or id";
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
    visit.page("Clusters", manual::INDEX, Live { feed: None, every_seconds: Some(3) }, content)
}

fn row(state: &ClusterState) -> Markup {
    let cluster = state.cluster();
    let status = state::of_cluster(state);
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
