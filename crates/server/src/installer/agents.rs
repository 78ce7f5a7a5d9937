//! What agents do: register, poll for steps, answer them, and report progress.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
};
use formwork_api::{
    agent::{Registration, StepReply, StepType, Steps},
    installer::host::{HostProgress, Registered, RunnerCommand},
    node::history::Position,
};
use formwork_core::{
    Context, Refusal,
    access::{Action, Resource, Rights},
    install::{
        Arrival, SentReply,
        steps::{self, Situation},
    },
    model::{HostKey, JoinApproval},
    value::without_logins,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::hosts::{HOST, HOSTS, show};
use crate::{
    App,
    auth::{Access, Caller, Principal, resource_of, token},
    engine::{Decide, HostScope, HostView},
    error::{Error, Result},
    http::{Body, Draft, HostPath, InfraEnvPath, MIB, Query, Route, Unread},
};

pub fn routes() -> Vec<Route> {
    let instructions = format!("{HOST}/instructions");
    let routes = [
        Route::post(HOSTS, "v2RegisterHost", "Register a host", register)
            .body::<Registration>()
            .limit(MIB / 16)
            .reply::<Registered>(201),
        Route::get(&instructions, "v2GetNextSteps", "Ask for steps; this is the host's heartbeat", poll)
            .query::<Poll>()
            .reply::<Steps>(200),
        Route::post(&instructions, "v2PostStepReply", "Answer a step", reply)
            .body::<StepReply>()
            .limit(16 * MIB)
            .empty(204),
        Route::put(format!("{HOST}/progress"), "v2UpdateHostInstallProgress", "Report a stage", progress)
            .body::<HostProgress>()
            .empty(200),
    ];
    routes.map(|route| route.access(Access::Agent).action(Action::ReportAsHost)).into()
}

fn agent_version(headers: &HeaderMap) -> Option<&str> {
    headers.get("discovery_agent_version")?.to_str().ok()
}

async fn register(
    State(app): State<App>,
    caller: Caller,
    InfraEnvPath(infra_env): InfraEnvPath,
    headers: HeaderMap,
    Body(request): Body<Registration>,
) -> Result<(StatusCode, Json<Registered>)> {
    let key = HostKey { id: request.host_id, infra_env };
    if matches!(caller.principal, Principal::Host(own) if own != key) {
        return Err(Error::Unauthenticated("a new host needs its infra-env's token"));
    }
    app.engine.infra_env(infra_env)?.require_registration()?;
    let known = app.engine.host(key).ok();
    // The path names only the infra-env, and a cluster may hold the host that the body names.
    known.iter().try_for_each(|view| caller.require(Action::ReportAsHost, resource_of(view)))?;
    let known_key = known.and_then(|view| view.member.host.agent_key);
    if let Some(offered) = caller.agent_key.filter(|&shown| known_key.is_some_and(|known| known != shown)) {
        // The registration is refused next, but the key must be on record for an administrator to approve.
        let offer = app.engine.change_host(&caller.actor, key, |mut scope, context| {
            scope.member(key).map(|it| it.offer_key(offered, context))
        });
        offer.await??;
    }
    let agent_version =
        request.discovery_agent_version.as_deref().or(agent_version(&headers)).unwrap_or_default().to_owned();
    let arrival = Arrival { key, agent_version, agent_key: caller.agent_key };
    let bearer = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split(' ').next_back());
    let has_approval = bearer.is_some_and(|token| token::approves_joins(&app, token, infra_env));
    let registered = app.engine.change_host(&caller.actor, key, |scope, context| match scope {
        HostScope::Cluster(state) => {
            let may_approve = |rights: &Rights| rights.may(Action::ApproveJoin, Resource::Cluster(state.cluster()));
            let is_approved =
                has_approval || matches!(&caller.principal, Principal::User(rights) if may_approve(rights));
            let approval = if is_approved { JoinApproval::Beforehand } else { JoinApproval::Awaited };
            state.enrol(&arrival, approval, context)
        }
        HostScope::Pool(state) => state.register(&arrival, context),
    });
    let runner = json!({"infra_env_id": infra_env, "host_id": key.id, "agent_version": app.engine.config.agent_image});
    let next_step_runner_command =
        RunnerCommand { command: String::new(), args: vec![runner.to_string()], retry_seconds: 60 };
    Ok((StatusCode::CREATED, Json(Registered { host: show(&caller, &registered.await??), next_step_runner_command })))
}

/// Runs a command as the host, which for one with a key means that the request must be signed with it.
pub(super) async fn as_host(
    app: &App,
    caller: &Caller,
    key: HostKey,
    decide: impl FnOnce(HostScope<'_>, &mut Context<'_>) -> Result<(), Refusal>,
) -> Result<HostView> {
    let changed = app.engine.change_host(&caller.actor, key, |mut scope, context| {
        scope.member(key)?.host.require_key(caller.agent_key)?;
        decide(scope, context)
    });
    changed.await?
}

/// As [`as_host`], for the calls of every round. `decide` runs a second time if the first try comes to nothing.
async fn as_host_in_a_round(
    app: &App,
    caller: &Caller,
    key: HostKey,
    decide: impl Fn(HostScope<'_>, &mut Context<'_>) -> Result<(), Refusal> + Send + Sync + 'static,
) -> Result<HostView> {
    let agent_key = caller.agent_key;
    let decide: Decide = Arc::new(move |mut scope, context| {
        scope.member(key)?.host.require_key(agent_key)?;
        decide(scope, context)
    });
    match app.engine.try_change_host(&caller.actor, key, &decide).await? {
        Some(view) => Ok(view),
        // Boxed, or every round's future would have room for it.
        None => Box::pin(app.engine.change_host(&caller.actor, key, &*decide)).await?,
    }
}

#[derive(Deserialize, JsonSchema)]
struct Poll {
    /// The host's clock, in seconds since 1970.
    timestamp: Option<i64>,
    /// The `cursor` of the last reply: this one is held until the steps differ, or are due again.
    after: Option<String>,
    /// From Formwork's agent: how far the host has followed a cluster's history.
    position: Option<String>,
}

fn steps_of(app: &App, caller: &Caller, view: &HostView) -> Result<Steps> {
    let infra_env = view.infra_env.infra_env();
    let state = view.cluster.as_deref();
    let steps = steps::steps(Situation {
        member: &view.member,
        infra_env,
        state,
        config: &app.engine.config,
        now: Timestamp::now(),
    });
    // These carry proxy logins, installer arguments, and the token for a cluster's Ignition.
    if steps.instructions.iter().any(|step| matches!(step.step_type, StepType::Install | StepType::ApiConnectivity)) {
        caller.require(Action::GetCredentials, resource_of(view))?;
    }
    Ok(steps)
}

/// An installer that fails repeats its command line, and its words go into the host's status and events.
fn without_secrets(app: &App, key: HostKey, text: &str) -> String {
    let mut text = without_logins(text);
    let Ok(view) = app.engine.host(key) else { return text };
    let settings = &view.member.host.settings;
    let arguments = settings.installer_args.iter().chain(&view.infra_env.infra_env().kernel_arguments);
    for argument in arguments.flat_map(|argument| argument.split_whitespace()) {
        if let Some((name, _)) = argument.split_once('=') {
            text = text.replace(&without_logins(argument), &format!("{name}=(hidden)"));
        }
    }
    text
}

async fn poll(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    headers: HeaderMap,
    Query(poll): Query<Poll>,
) -> Result<Json<Steps>> {
    let position = poll.position.as_deref().map(str::parse::<Position>).transpose();
    let position = position.map_err(|error| Error::invalid("position", error.to_string()))?;
    let version = agent_version(&headers).map(String::from);
    let is_signed = caller.agent_key.is_some();
    let checked_in = as_host_in_a_round(&app, &caller, key, move |mut scope, context| {
        scope.member(key)?.check_in(poll.timestamp, version.as_deref(), context);
        match scope {
            HostScope::Cluster(state) if is_signed => state.take_position(key, position, context),
            _ => Ok(()),
        }
    });
    let started = tokio::time::Instant::now();
    let mut view = checked_in.await?;
    if poll.after.is_none() {
        return Ok(Json(steps_of(&app, &caller, &view)?));
    }
    let mut of_pool = app.engine.watch_infra_env(key.infra_env)?;
    let mut of_cluster = view.cluster.as_ref().map(|state| app.engine.watch_cluster(state.id())).transpose()?;
    loop {
        // Read again after subscribing, so that no change falls between the two.
        view = app.engine.host(key)?;
        let steps = steps_of(&app, &caller, &view)?;
        if steps.cursor != poll.after {
            return Ok(Json(steps));
        }
        let cluster_changed = async { of_cluster.as_mut()?.changed().await.ok() };
        tokio::select! {
            Some(()) = cluster_changed => {}
            Ok(()) = of_pool.changed() => {}
            () = tokio::time::sleep_until(started + Duration::from_secs(steps.next_instruction_seconds.into())) => return Ok(Json(steps)),
            () = app.stopping.cancelled() => return Ok(Json(steps)),
        }
    }
}

async fn reply(State(app): State<App>, caller: Caller, HostPath(key): HostPath, body: Unread) -> Result<StatusCode> {
    if let Ok(HostView { member, .. }) = app.engine.host(key)
        && member.is_repeated_by(&body.0)
    {
        member.host.require_key(caller.agent_key)?;
        return Ok(StatusCode::NO_CONTENT);
    }
    let json = body.text()?;
    let mut fields: StepReply = Draft::read(&json, &app)?.if_sound()?;
    if fields.exit_code != 0 && fields.step_type == Some(StepType::Install) {
        fields.error = without_secrets(&app, key, &fields.error);
        fields.output = without_secrets(&app, key, &fields.output);
    }
    let reply = SentReply::new(fields, &json);
    let taken = as_host_in_a_round(&app, &caller, key, move |scope, context| match scope {
        HostScope::Cluster(state) => state.take_reply(key, &reply, context),
        HostScope::Pool(state) => state.take_reply(key, &reply, context),
    });
    taken.await.map(|_| StatusCode::NO_CONTENT)
}

async fn progress(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(progress): Body<HostProgress>,
) -> Result<()> {
    let info = without_secrets(&app, key, &progress.progress_info);
    let taken = as_host(&app, &caller, key, |scope, context| match scope {
        HostScope::Cluster(state) => state.take_progress(key, progress.current_stage, &info, context),
        HostScope::Pool(state) => {
            Err(Refusal::invalid("", format!("host {} is in no cluster", state.hosts.get(key)?.host.name())))
        }
    });
    taken.await.map(drop)
}
