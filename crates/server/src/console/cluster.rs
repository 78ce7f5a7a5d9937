//! What all pages of one cluster share: its state at one revision, its heading and tabs, and its downloads.

use std::sync::{Arc, OnceLock};

use axum::{
    body::Body,
    extract::{FromRequestParts, RawQuery},
    http::{Method, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use formwork_api::{ClusterId, formation::Member, vocabulary::ClusterStatus};
use formwork_core::{
    access::{Action, Resource},
    model::{Cluster, ClusterState},
};
use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::Value;

use super::{CLUSTER, form::Form, page::Live, parts, state, visit::Visit};
use crate::{
    App,
    admin::export::as_yaml,
    error::{Error, Result},
    http::{ClusterPath, Route, attachment},
};

/// The end of a path here, the API's path that it hands on to, and that route's action.
const RELAYED: [(&str, &str, Action); 4] = [
    ("revision", "/clusters/ID/v1/admin/cluster/revision?", Action::DescribeCluster),
    ("kubeconfig", "/v2/clusters/ID/downloads/credentials?file_name=kubeconfig&", Action::GetCredentials),
    ("logs", "/v2/clusters/ID/logs?", Action::GetLogs),
    ("support-bundle", "/clusters/ID/v1/admin/cluster/support-bundle?", Action::GetLogs),
];

pub fn routes() -> Vec<Route> {
    let relay = |(end, target, action): (&str, &'static str, Action)| {
        let handler = async move |visit: Visit, ClusterPath(id): ClusterPath, RawQuery(query): RawQuery| {
            let path = target.replace("ID", &id.to_string()) + &query.unwrap_or_default();
            Ok::<_, Error>(visit.call(Method::GET, &path, Value::Null).await?)
        };
        Route::get(format!("{CLUSTER}/{end}"), "consoleRelay", "A download, or the change feed", handler).action(action)
    };
    let export = Route::get(format!("{CLUSTER}/cluster.yaml"), "consoleExport", "The definition", export);
    RELAYED.map(relay).into_iter().chain([export.action(Action::GetCredentials)]).collect()
}

async fn export(view: View) -> Result<Response> {
    let pieces = as_yaml(view.visit.app, &view.visit.caller, view.state)?;
    Ok(attachment("cluster.yaml", Body::from_stream(pieces)))
}

pub fn path(id: ClusterId) -> String {
    format!("/console/clusters/{id}")
}

pub fn product(cluster: &Cluster) -> String {
    let name = if cluster.version.as_str().contains("okd") { "OKD" } else { cluster.traits().name };
    format!("{name} {}", cluster.version)
}

/// A visit to the cluster that the path names.
pub struct View {
    pub visit: Visit,
    pub state: Arc<ClusterState>,
    revision: u64,
    members: OnceLock<Vec<Member>>,
}

impl FromRequestParts<App> for View {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let ClusterPath(id) = ClusterPath::from_request_parts(parts, app).await?;
        // The revision is read first, so that no change can fall between the two.
        let revision = app.engine.watch_cluster(id)?.borrow().serial;
        let state = app.engine.cluster(id)?;
        Ok(Self { visit: Visit::from_request_parts(parts, app).await?, state, revision, members: OnceLock::new() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Overview,
    Hosts,
    Network,
    Members,
    Operators,
    Operations,
    Snapshots,
    Kubeconfigs,
    Events,
    Settings,
}

/// Each with its label, the end of its path, and its page of the manual.
const TABS: &[(Tab, &str, &str, &str, Action)] = &[
    (Tab::Overview, "Overview", "", "console", Action::DescribeCluster),
    (Tab::Hosts, "Hosts", "/hosts", "checks", Action::DescribeHosts),
    (Tab::Network, "Network", "/network", "formation", Action::DescribeHosts),
    (Tab::Members, "Members", "/members", "replacing-a-node", Action::DescribeMembers),
    (Tab::Operators, "Operators", "/operators", "operators", Action::DescribeOperators),
    (Tab::Operations, "Operations", "/operations", "upgrades", Action::DescribeMembers),
    (Tab::Snapshots, "Snapshots", "/snapshots", "snapshots", Action::DescribeMembers),
    (Tab::Kubeconfigs, "Kubeconfigs", "/kubeconfigs", "credentials", Action::DescribeMembers),
    (Tab::Events, "Events", "/events", "health", Action::DescribeEvents),
    (Tab::Settings, "Settings", "/settings", "apply", Action::DescribeCluster),
];

impl View {
    pub fn cluster(&self) -> &Cluster {
        self.state.cluster()
    }

    pub fn may(&self, action: Action) -> bool {
        self.visit.caller.may(action, Resource::Cluster(self.cluster()))
    }

    /// One of the cluster's pages; `end` starts with a slash.
    pub fn to(&self, end: &str) -> String {
        path(self.state.id()) + end
    }

    pub fn redirect(&self, end: &str) -> Response {
        Redirect::to(&self.to(end)).into_response()
    }

    /// One of its routes in Formwork's own API.
    pub fn admin(&self, end: &str) -> String {
        format!("/clusters/{}/v1/admin/cluster/{end}", self.state.id())
    }

    pub fn is_installed(&self) -> bool {
        state::is_installed(&self.state)
    }

    /// Worked out once for a page.
    pub fn members(&self) -> &[Member] {
        self.members.get_or_init(|| self.state.member_views(Timestamp::now()))
    }

    fn has_tab(&self, tab: Tab) -> bool {
        self.cluster().is_managed() || !matches!(tab, Tab::Operations | Tab::Snapshots | Tab::Kubeconfigs)
    }

    pub fn show(&self, tab: Tab, content: Markup) -> Response {
        self.show_form(tab, &Form::default(), content)
    }

    /// A refused form stays as it is: fetching the page again would lose what was said of it.
    pub fn show_form(&self, tab: Tab, form: &Form, content: Markup) -> Response {
        if form.is_refused() {
            return self.show_still(tab, form, content);
        }
        let feed = Some(self.to(&format!("/revision?after={}", self.revision)));
        self.frame(
            tab,
            self.topic_of(tab),
            Live { feed, every_seconds: self.cluster().is_installing().then_some(2) },
            content,
        )
    }

    /// A page that is not kept up to date.
    pub fn show_still(&self, tab: Tab, form: &Form, content: Markup) -> Response {
        self.show_about(self.topic_of(tab), tab, form, content)
    }

    /// The same, for a page that has its own part of the manual.
    pub fn show_about(&self, topic: &str, tab: Tab, form: &Form, content: Markup) -> Response {
        (form.status(), self.frame(tab, topic, Live::default(), content)).into_response()
    }

    fn topic_of(&self, tab: Tab) -> &'static str {
        match tab {
            Tab::Hosts if self.cluster().is_managed() => "health#looking-at-a-node",
            _ => TABS.iter().find(|it| it.0 == tab).map_or("", |it| it.3),
        }
    }

    fn frame(&self, tab: Tab, topic: &str, live: Live, content: Markup) -> Response {
        let cluster = self.cluster();
        let content = html! {
            .heading {
                div {
                    .inline { h1 { (cluster.name) } span #state role="status" { (parts::badge(state::of_cluster(&self.state))) } }
                    p.muted { (product(cluster)) @if let Some(domain) = cluster.domain() { " · " (domain) } }
                }
                @if cluster.status == ClusterStatus::Ready && self.may(Action::InstallCluster) {
                    a.button.primary href=(self.to("/install")) { "Review and install" }
                } @else if self.is_installed() && !cluster.imported && self.may(Action::GetCredentials) {
                    a.button.primary href=(self.to("/kubeconfig")) { "Download kubeconfig" }
                }
            }
            nav.tabs aria-label="Cluster" {
                @for (own, label, end, ..) in TABS.iter().filter(|it| self.has_tab(it.0) && self.may(it.4)) {
                    a href=(self.to(end)) aria-current=[(*own == tab).then_some("page")] { (label) }
                }
            }
            .stack { (content) }
        };
        let label = TABS.iter().find(|it| it.0 == tab).map_or("", |it| it.1);
        self.visit.page(&format!("{label} · {}", cluster.name), topic, live, content).into_response()
    }
}
