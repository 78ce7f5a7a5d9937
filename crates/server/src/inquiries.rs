//! Asks hosts to show their logs and their state. Agents only call out, so a question waits for the host's poll.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{
    ClusterId,
    node::{
        inquiry::{Answer, Inquiry, LogExcerpt, LogQuery, Question},
        vitals::NodeHealth,
    },
};
use formwork_core::{
    Refusal,
    access::Action,
    kubernetes::answer_file,
    model::{ClusterState, HostKey},
};
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    App,
    auth::{Access, Caller},
    engine::Actor,
    error::{Error, Result},
    formation::{Id, path},
    http::{Body, ChosenCluster, HostPath, MIB, Query, Route},
};

const PATIENCE: Duration = Duration::from_secs(25);
/// All of a node's logs, written as JSON.
const LARGEST_ANSWER: usize = 16 * MIB;

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(path("members/{id}/logs"), "getHostLog", "The end of the log of a host's agent or service", log)
            .action(Action::GetLogs)
            .query::<LogQuery>()
            .reply::<LogExcerpt>(200),
        Route::get(path("members/{id}/health"), "getMemberHealth", "What a node last said of itself", health)
            .action(Action::DescribeMembers)
            .reply::<NodeHealth>(200),
        Route::put(
            "/v1/nodes/{infra_env_id}/{host_id}/answers/{inquiry}",
            "putNodeAnswer",
            "Answer an inquiry",
            answer,
        )
        .access(Access::Node)
        .body::<Answer>()
        .limit(LARGEST_ANSWER)
        .empty(204),
    ]
}

/// Nothing, if the host has not answered in time. The inquiry is closed even if the caller hangs up.
async fn ask(app: &App, actor: &Actor, cluster: ClusterId, key: HostKey, question: Question) -> Result<Option<Answer>> {
    let app = app.clone();
    let actor = actor.clone();
    let work = async move {
        let id = uuid::Uuid::new_v4().to_string();
        let inquiry = Inquiry { id: id.clone(), question };
        app.engine.change_cluster(&actor, cluster, |state, context| state.open_inquiry(key, inquiry, context)).await?;
        let content = await_answer(&app, cluster, key, &id).await;
        let closed = app.engine.change_cluster(&actor, cluster, |state, context| {
            state.close_inquiries(key, |open| open.inquiry.id == id, context);
            Ok::<_, Refusal>(())
        });
        closed.await?;
        Ok(content?.map(|content| serde_json::from_slice(&content)).transpose().map_err(anyhow::Error::from)?)
    };
    tokio::spawn(work).await.map_err(anyhow::Error::from)?
}

async fn await_answer(app: &App, cluster: ClusterId, key: HostKey, id: &str) -> Result<Option<Vec<u8>>> {
    let is_awaited = |state: &ClusterState| {
        let mut open = state.hosts.find(key).into_iter().flat_map(|entry| &entry.host.inquiries);
        open.any(|open| open.inquiry.id == id && !open.is_answered)
    };
    let mut changes = app.engine.watch_cluster(cluster)?;
    let answered = async { drop(changes.wait_for(|published| !is_awaited(&published.state)).await) };
    app.stopping.run_until_cancelled(timeout(PATIENCE, answered)).await;
    app.engine.file(cluster, &answer_file(id)).await
}

fn unanswered(name: &str, answer: Option<Answer>) -> Error {
    match answer {
        Some(Answer::Refusal(why)) => {
            Error::conflict(format!("{name} cannot show that: {}", formwork_core::value::message_tail(&why)))
        }
        _ => Error::conflict(format!(
            "{name} has not answered in {} s: `formwork diagnose` may say why",
            PATIENCE.as_secs()
        )),
    }
}

async fn log(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
    Query(query): Query<LogQuery>,
) -> Result<Json<LogExcerpt>> {
    let host = state.host_named(&id)?;
    match (query.after, ask(&app, &caller.actor, state.id(), host.key, Question::Log(query)).await?) {
        (_, Some(Answer::Log(excerpt))) => Ok(Json(excerpt)),
        // Other inquiries have kept the host from waiting its time out. If it is gone, the next request is refused.
        (Some(end), None) => Ok(Json(LogExcerpt { text: String::new(), end })),
        (_, other) => Err(unanswered(&host.name(), other)),
    }
}

/// A host's part of a support bundle, by paths that are safe to unpack.
pub async fn files_of(
    app: &App,
    actor: &Actor,
    state: &ClusterState,
    key: HostKey,
) -> Result<BTreeMap<String, String>> {
    let is_plain = |part: &str| {
        !part.starts_with('.')
            && !part.is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    match ask(app, actor, state.id(), key, Question::Everything).await? {
        Some(Answer::Files(mut files)) => {
            files.retain(|path, _| path.len() < 200 && path.split('/').all(is_plain));
            Ok(files)
        }
        other => Err(unanswered(&state.hosts.get(key)?.host.name(), other)),
    }
}

async fn health(
    State(app): State<App>,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<Json<NodeHealth>> {
    let catalog = app.engine.catalog();
    let context = app.engine.context(&catalog);
    Ok(Json(state.health_of(state.host_named(&id)?.key, context.now, context.up_since)?))
}

#[derive(Deserialize)]
struct Which {
    inquiry: String,
}

async fn answer(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Path(Which { inquiry }): Path<Which>,
    Body(answer): Body<Answer>,
) -> Result<StatusCode> {
    let content = serde_json::to_vec(&answer).map_err(anyhow::Error::from)?;
    drop(answer);
    let taken = app.engine.change_host(&caller.actor, key, |scope, context| {
        scope.cluster(key)?.take_answer(key, &inquiry, content, context)
    });
    taken.await?.map(|_| StatusCode::NO_CONTENT)
}
