//! Finding and posting events.

use axum::{Json, extract::State, http::StatusCode, response::IntoResponse};
use formwork_api::{
    ClusterId, HostId, InfraEnvId,
    installer::{Time, event::Event},
    vocabulary::{EventCategory, Severity},
    words,
};
use formwork_core::{
    Refusal,
    access::{Action, Resource},
    host::HostKey,
    value::last_words,
};
use formwork_store::{EventQuery, StoredEvent, Within};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    App,
    auth::{self, Access, Caller, Principal},
    engine::Actor,
    error::{Error, Result},
    http::{Body, MIB, Query, Route},
};

/// The most events in one reply, and the number when none is asked for.
pub(super) const LARGEST_PAGE: u32 = 5000;

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v2/events", "v2ListEvents", "Find events", list)
            .action(Action::DescribeEvents)
            .query::<Filter>()
            .reply::<Vec<Event>>(200),
        Route::post("/v2/events", "v2TriggerEvent", "Record an event", post)
            .action(Action::ReportAsHost)
            .access(Access::Hosts)
            .body::<Event>()
            .limit(MIB / 16)
            .empty(201),
    ]
}

words! {
    Order { Ascending = "ascending", Descending = "descending" }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Filter {
    cluster_id: Option<ClusterId>,
    infra_env_id: Option<InfraEnvId>,
    /// Deprecated: one more of `host_ids`.
    host_id: Option<HostId>,
    host_ids: Vec<HostId>,
    /// Events of hosts that the cluster or infra-env no longer has.
    deleted_hosts: bool,
    /// Events of no host.
    cluster_level: bool,
    severities: Vec<Severity>,
    /// `user` unless given.
    categories: Vec<EventCategory>,
    /// Part of the message, in any letter case.
    message: Option<String>,
    order: Option<Order>,
    /// 5,000 at most, and if it is negative or not given.
    limit: Option<i64>,
    offset: Option<i64>,
}

pub(super) fn show(StoredEvent { event, request, actor }: StoredEvent) -> Event {
    Event {
        severity: event.severity,
        message: event.message,
        event_time: Time(event.time),
        name: event.name.into(),
        category: Some(event.category),
        cluster_id: event.cluster,
        infra_env_id: event.infra_env,
        host_id: event.host,
        request_id: request,
        actor,
        props: event.props,
    }
}

/// The hosts that the filter's cluster or infra-env has now.
fn present_hosts(app: &App, filter: &Filter) -> Result<Vec<HostId>> {
    let keys: Vec<HostKey> = match (filter.cluster_id, filter.infra_env_id) {
        (Some(id), _) => app.engine.cluster(id).iter().flat_map(|state| state.hosts.keys()).collect(),
        (None, Some(id)) => app.engine.hosts_of(id).iter().flatten().map(|view| view.member.host.key).collect(),
        (None, None) => return Err(Error::invalid("deleted_hosts", "needs cluster_id or infra_env_id")),
    };
    Ok(keys.into_iter().map(|key| key.id).collect())
}

/// Nothing, if the caller may see every event that the filter can find.
fn visible(app: &App, caller: &Caller, filter: &Filter) -> Result<Option<Within>> {
    const SEE: Action = Action::DescribeEvents;
    if let Some(id) = filter.cluster_id {
        return auth::with_cluster(app, id, |cluster| caller.require(SEE, cluster)).map(|()| None);
    }
    Ok(caller.rights().filter(|rights| !rights.is_admin()).map(|_| {
        let mut infra_envs = app.engine.infra_envs();
        infra_envs.retain(|it| it.infra_env().cluster.is_none() && caller.may(SEE, Resource::InfraEnv(it.infra_env())));
        Within {
            clusters: caller.clusters(app, SEE, true).iter().map(|state| state.id()).collect(),
            infra_envs: infra_envs.iter().map(|state| state.id()).collect(),
            server: caller.may(Action::ListTokens, Resource::Server),
        }
    }))
}

async fn list(State(app): State<App>, caller: Caller, Query(filter): Query<Filter>) -> Result<impl IntoResponse> {
    let count = |number: Option<i64>| {
        number.filter(|number| *number >= 0).map(|number| u32::try_from(number).unwrap_or(u32::MAX))
    };
    let query = EventQuery {
        within: visible(&app, &caller, &filter)?,
        cluster: filter.cluster_id,
        infra_env: filter.infra_env_id,
        hosts: filter.host_ids.iter().copied().chain(filter.host_id).collect(),
        other_hosts_than: filter.deleted_hosts.then(|| present_hosts(&app, &filter)).transpose()?,
        cluster_level: filter.cluster_level,
        categories: if filter.categories.is_empty() { vec![EventCategory::User] } else { filter.categories },
        severities: filter.severities.clone(),
        containing: filter.message,
        newest_first: filter.order == Some(Order::Descending),
        offset: count(filter.offset).unwrap_or(0),
        limit: count(filter.limit).map_or(LARGEST_PAGE, |limit| limit.min(LARGEST_PAGE)),
    };
    let page = app.engine.store.events(query).await?;
    let of = |severity: Severity| page.counts.get(&severity).copied().unwrap_or(0);
    let total: u64 = Severity::ALL
        .iter()
        .filter(|it| filter.severities.is_empty() || filter.severities.contains(it))
        .map(|&it| of(it))
        .sum();
    let headers = [
        ("Event-Count", total),
        ("Severity-Count-Info", of(Severity::Info)),
        ("Severity-Count-Warning", of(Severity::Warning)),
        ("Severity-Count-Error", of(Severity::Error)),
        ("Severity-Count-Critical", of(Severity::Critical)),
    ];
    Ok((headers, Json(page.events.into_iter().map(show).collect::<Vec<_>>())))
}

async fn post(State(app): State<App>, caller: Caller, Body(posted): Body<Event>) -> Result<StatusCode> {
    if let Principal::Hosts(own) = caller.principal
        && !posted.cluster_id.map_or(posted.infra_env_id == Some(own), |id| auth::hosts_reach(&app, own, id))
    {
        return Err(Error::forbidden("this token reaches only its own infra-env and cluster"));
    }
    let require = |resource: Resource<'_>| caller.require(Action::ReportAsHost, resource);
    match (posted.cluster_id, posted.infra_env_id) {
        (Some(id), _) => auth::with_cluster(&app, id, require)?,
        (None, Some(id)) => auth::with_infra_env(&app, app.engine.infra_env(id)?.infra_env(), require)?,
        (None, None) => {}
    }
    let event = formwork_core::Event {
        name: last_words(&posted.name).into(),
        severity: posted.severity,
        category: posted.category.unwrap_or_default(),
        message: posted.message,
        time: posted.event_time.0,
        cluster: posted.cluster_id,
        infra_env: posted.infra_env_id,
        host: posted.host_id,
        props: posted.props,
    };
    let (engine, actor) = (&app.engine, Actor { request: posted.request_id.or(caller.actor.request), ..caller.actor });
    let record = |context: &mut formwork_core::Context<'_>| {
        context.events.push(event);
        Ok::<_, Refusal>(())
    };
    match (posted.cluster_id, posted.infra_env_id) {
        (Some(id), _) => drop(engine.change_cluster(&actor, id, |_, context| record(context)).await?),
        (None, Some(id)) => drop(engine.change_infra_env(&actor, id, |_, _, context| record(context)).await?),
        (None, None) => return Err(Error::invalid("cluster_id", "an event needs a cluster_id or an infra_env_id")),
    }
    Ok(StatusCode::CREATED)
}
