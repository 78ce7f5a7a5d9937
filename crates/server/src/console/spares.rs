//! The hosts that belong to no cluster: those of infra-envs that were made without one.

use axum::{http::Method, response::Response};
use formwork_api::vocabulary::HostStatus;
use formwork_core::{
    access::Action,
    model::{HostEntry, InfraEnvState},
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    checks, cluster,
    form::Form,
    hosts,
    notice::Notice,
    parts::{self, Paging},
    state,
    visit::{Refused, Visit},
};
use crate::{
    auth::with_infra_env,
    error::Result,
    http::{HostPath, Route},
};

pub const PAGE: &str = "/console/spare-hosts";

pub fn routes() -> Vec<Route> {
    let host = format!("{PAGE}/{{infra_env_id}}/{{host_id}}");
    let list = async |visit: Visit, query: Form| show(&visit, &query);
    vec![
        Route::get(PAGE, "consoleSpareHosts", "Hosts of no cluster", list).action(Action::DescribeHosts),
        Route::post(format!("{host}/bind"), "consoleBindHost", "Give it to a cluster", bind).action(Action::UpdateHost),
        Route::post(format!("{host}/remove"), "consoleRemoveSpare", "Forget it", remove).action(Action::DeleteHost),
    ]
}

fn may(visit: &Visit, action: Action, infra_env: &InfraEnvState) -> bool {
    with_infra_env(&visit.app, infra_env.infra_env(), |resource| visit.caller.may(action, resource))
}

fn row(visit: &Visit, infra_env: &InfraEnvState, entry: &HostEntry) -> Markup {
    let host = &entry.host;
    let path = format!("{PAGE}/{}", host.key);
    html! {
        tr id=(host.key) {
            th scope="row" { (host.name()) span.sub { (infra_env.infra_env().name) } }
            td.wrap {
                (parts::badge(state::of_install(host)))
                @for (_, _, message) in checks::of_host(entry) { p.muted { (message) } }
            }
            td { (hosts::hardware(host)) }
            td {
                .inline {
                    @if host.status == HostStatus::KnownUnbound && may(visit, Action::UpdateHost, infra_env) {
                        (parts::confirming("Give to a cluster", &format!("{path}/bind"), html! {
                            label.field { "Name of the cluster" input name="cluster" required autocomplete="off"; }
                            .actions { button.primary { "Give " (host.name()) } }
                        }))
                    }
                    @if may(visit, Action::DeleteHost, infra_env) {
                        (parts::confirming("Remove", &format!("{path}/remove"), html! {
                            p { (hosts::removal_note(host)) }
                            .actions { button.danger { "Remove " (host.name()) } }
                        }))
                    }
                }
            }
        }
    }
}

fn show(visit: &Visit, form: &Form) -> Response {
    let mut infra_envs = visit.app.engine.infra_envs();
    infra_envs.retain(|infra_env| !infra_env.hosts.is_empty() && may(visit, Action::DescribeHosts, infra_env));
    let mut all: Vec<(&InfraEnvState, &HostEntry)> = infra_envs
        .iter()
        .flat_map(|infra_env| infra_env.hosts.iter().map(move |entry| (&**infra_env, entry)))
        .collect();
    all.sort_by_cached_key(|(_, entry)| entry.host.name().into_owned());
    let paging = Paging::new(form.get("page"), 100);
    let rows = html! { @for (infra_env, entry) in all.iter().skip(paging.skipped()).take(paging.size) { (row(visit, infra_env, entry)) } };
    let content = html! {
        (form.summary(&[]))
        .card #hosts {
            @if all.is_empty() {
                (parts::empty("Every host has a cluster", html! { p { "A host waits here when its infra-env was made without a cluster." } }))
            } @else {
                (parts::table("Spare hosts", &["Host", "State", "Hardware", "Actions"], rows))
            }
            (paging.links(all.len(), PAGE, &[]))
        }
    };
    visit.server_page("Spare hosts", "installer-api", form, content)
}

async fn bind(visit: Visit, HostPath(key): HostPath, sent: Form) -> Result<Response> {
    let outcome = async {
        let mut named = visit.caller.clusters(&visit.app, Action::DescribeCluster, false);
        named.retain(|it| it.cluster().name == sent.get("cluster") || sent.get("cluster").parse() == Ok(it.id()));
        let id = match &named[..] {
            [only] => only.id(),
            [] => return Err(Refused::conflict(format!("there is no cluster named \"{}\"", sent.get("cluster")))),
            _ => return Err(Refused::conflict("several clusters have that name: type the id of one")),
        };
        let path = format!("/v2{}/actions/bind", hosts::in_api(key));
        visit.call(Method::POST, &path, json!({"cluster_id": id})).await.map(|_| id)
    };
    match outcome.await {
        Ok(id) => Ok(Notice::Added.on(&(cluster::path(id) + "/hosts"))),
        Err(refused) => Ok(show(&visit, &sent.refused(refused)?)),
    }
}

async fn remove(visit: Visit, HostPath(key): HostPath) -> Result<Response> {
    visit.call(Method::DELETE, &format!("/v2{}", hosts::in_api(key)), Value::Null).await?;
    Ok(Notice::Removed.on(PAGE))
}
