//! Finding and posting events.

use axum::{body::Bytes, extract::State, http::StatusCode, response::IntoResponse};
use formwork_api::{
    ClusterId, HostId, InfraEnvId,
    installer::{Time, event::Event},
    vocabulary::{EventCategory, Severity},
    words,
};
use formwork_core::{
    Refusal,
    access::{Action, Resource},
    json_text,
    model::HostKey,
    value::message_tail,
};
use formwork_store::{EventQuery, FoundEvents, StoredEvent, Within};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    App,
    auth::{self, Access, Caller, Principal},
    engine::{Actor, HostView},
    error::{Error, Result},
    http::{Body, MIB, Query, Route, json_stream},
};

/// The most events in one reply, and the number when none is asked for.
const LARGEST_PAGE: u32 = 5000;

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

fn show(StoredEvent { event, request, actor }: StoredEvent) -> Event {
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

/// A JSON list of the events, in pieces that are read from the store as they are taken.
pub(super) fn as_json(app: App, found: FoundEvents) -> impl Stream<Item = Result<Bytes>> + Send + 'static {
    let items = stream::try_unfold((app, found, ""), async |(app, mut found, mut separator)| {
        let Some(events) = app.engine.store.next_events(&mut found).await? else { return Ok(None) };
        let mut piece = String::new();
        for event in events {
            piece += separator;
            piece += &json_text(&show(event));
            separator = ",";
        }
        Ok(Some((piece.into(), (app, found, separator))))
    });
    stream::iter([Ok("[".into())]).chain(items).chain(stream::iter([Ok("]".into())]))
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
    if filter.message.as_ref().is_some_and(|text| text.chars().count() > EventQuery::LONGEST_SEARCH) {
        return Err(Error::invalid("message", format!("may have {} characters at most", EventQuery::LONGEST_SEARCH)));
    }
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
    let found = app.engine.store.find_events(&query).await?;
    let of = |severity: Severity| found.counts.get(&severity).copied().unwrap_or(0);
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
    Ok((headers, json_stream(as_json(app, found))))
}

/// Each id of an event puts it into a list that others read, so the caller must reach everything that it names.
fn require_reach(app: &App, caller: &Caller, posted: &Event) -> Result<()> {
    const REPORT: Action = Action::ReportAsHost;
    let host_in = |infra_env| app.engine.host(HostKey { id: posted.host_id?, infra_env }).ok();
    let named_host = posted.infra_env_id.and_then(host_in);
    // Without its infra-env, an id stands for every host that has it.
    let hosts: Vec<HostView> = match (&named_host, posted.host_id) {
        (Some(host), _) => vec![host.clone()],
        (None, Some(_)) => app.engine.infra_envs().iter().filter_map(|state| host_in(state.id())).collect(),
        (None, None) => Vec::new(),
    };
    if let Principal::Hosts(own) = caller.principal {
        let is_own = |view: &HostView| view.member.host.key.infra_env == own && !view.member.host.runs_own_agent();
        let reaches = (posted.cluster_id.is_some() || posted.infra_env_id.is_some())
            && posted.cluster_id.is_none_or(|id| auth::hosts_reach(app, own, id))
            && posted.infra_env_id.is_none_or(|id| id == own)
            && (hosts.is_empty() || hosts.iter().any(is_own));
        return match reaches {
            true => Ok(()),
            false => Err(Error::forbidden("this token reaches only its own infra-env, hosts and cluster")),
        };
    }
    let require = |resource: Resource<'_>| caller.require(REPORT, resource);
    if let Some(id) = posted.cluster_id {
        auth::with_cluster(app, id, require)?;
    }
    if !hosts.is_empty() && !hosts.iter().any(|host| caller.may(REPORT, auth::resource_of(host))) {
        return Err(caller.denied(REPORT, None));
    }
    // An event of a cluster's host names the infra-env that the host came from, whoever may use that.
    let is_of_the_cluster =
        named_host.is_some_and(|view| view.cluster.is_some_and(|state| Some(state.id()) == posted.cluster_id));
    match posted.infra_env_id {
        Some(id) if !is_of_the_cluster => auth::with_infra_env_id(app, id, require),
        _ => Ok(()),
    }
}

async fn post(State(app): State<App>, caller: Caller, Body(posted): Body<Event>) -> Result<StatusCode> {
    require_reach(&app, &caller, &posted)?;
    let event = formwork_core::Event {
        name: message_tail(&posted.name).into(),
        severity: posted.severity,
        category: posted.category.unwrap_or_default(),
        message: posted.message,
        time: posted.event_time.0,
        cluster: posted.cluster_id,
        infra_env: posted.infra_env_id,
        host: posted.host_id,
        props: posted.props,
    };
    let engine = &app.engine;
    let actor = Actor { request: posted.request_id.or(caller.actor.request), ..caller.actor };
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
