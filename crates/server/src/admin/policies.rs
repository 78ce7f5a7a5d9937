//! Named policies, each cluster's own policy, and the catalogue of actions.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{
    iam::{ActionInfo, Issue, IssueCode, NamedPolicy},
    vocabulary::Severity,
};
use formwork_core::{
    access::{Action, Holder},
    model::Policy,
    value::saved_text,
};
use serde_json::{Map, Value, json};

use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{ChosenCluster, MIB, Route},
};

const POLICIES: &str = "/v1/admin/iam/policies";
const OF_CLUSTER: &str = "/clusters/{cluster}/v1/admin/cluster/policy";
const LARGEST_DOCUMENT: usize = MIB / 16;

type Document = Map<String, Value>;

pub fn routes(all_routes: fn() -> Vec<Route>) -> Vec<Route> {
    let actions = move || actions(all_routes);
    let one = format!("{POLICIES}/{{name}}");
    vec![
        Route::get("/v1/admin/iam/actions", "listActions", "The actions that policies can name", actions)
            .action(Action::DescribeCatalog)
            .reply::<Vec<ActionInfo>>(200),
        Route::get(POLICIES, "listPolicies", "The policies that tokens can have", list)
            .action(Action::ListPolicies)
            .reply::<Vec<NamedPolicy>>(200),
        Route::get(&one, "getPolicy", "One policy", get).action(Action::ListPolicies).reply::<NamedPolicy>(200),
        Route::put(&one, "putPolicy", "Add or replace a policy", put)
            .action(Action::PutPolicy)
            .body::<Document>()
            .limit(LARGEST_DOCUMENT)
            .reply::<NamedPolicy>(200),
        Route::delete(&one, "deletePolicy", "Delete a policy that no token has", delete)
            .action(Action::DeletePolicy)
            .empty(204),
        Route::get(OF_CLUSTER, "getClusterPolicy", "A cluster's own policy", of_cluster)
            .action(Action::GetClusterPolicy)
            .reply::<Document>(200),
        Route::put(OF_CLUSTER, "putClusterPolicy", "Replace a cluster's own policy", put_of_cluster)
            .action(Action::PutClusterPolicy)
            .body::<Document>()
            .limit(LARGEST_DOCUMENT)
            .reply::<Document>(200),
        Route::delete(OF_CLUSTER, "deleteClusterPolicy", "Empty a cluster's own policy", clear_of_cluster)
            .action(Action::PutClusterPolicy)
            .empty(204),
    ]
}

fn read(body: &Bytes, holder: Holder) -> Result<Policy> {
    let document = serde_json::from_str(&saved_text(body.to_vec()).unwrap_or_default()).map_err(|error| {
        let message = format!("the document is not JSON: {error}");
        vec![Issue { code: IssueCode::InvalidDocument, statement: -1, action: None, message }]
    });
    document.and_then(|document| Policy::parse(&document, holder)).map_err(Error::PolicyRejected)
}

async fn actions(all_routes: fn() -> Vec<Route>) -> Json<Vec<ActionInfo>> {
    let routes = all_routes();
    let describe = |&action: &Action| ActionInfo {
        action: action.to_string(),
        server_wide: action.is_server_wide(),
        operations: routes.iter().filter_map(|route| route.operation_if_it_needs(action)).map(Into::into).collect(),
    };
    Json(Action::ALL.iter().map(describe).collect())
}

async fn list(State(app): State<App>) -> Json<Vec<NamedPolicy>> {
    let server = app.engine.server();
    let all = server.access.policies();
    Json(all.map(|(name, built_in, it)| NamedPolicy { name: name.into(), built_in, document: json!(it) }).collect())
}

async fn get(State(app): State<App>, Path(name): Path<String>) -> Result<Json<NamedPolicy>> {
    let server = app.engine.server();
    let document = json!(server.access.policy(&name)?);
    let built_in = server.access.policies().any(|(other, built_in, _)| built_in && other == name);
    Ok(Json(NamedPolicy { name, built_in, document }))
}

async fn put(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Json<NamedPolicy>> {
    let policy = read(&body, Holder::Token)?;
    let document = json!(policy);
    let (_, name) = app
        .engine
        .change_server(&caller.actor, |state, context| state.access.put_policy(&name, policy, context))
        .await?;
    Ok(Json(NamedPolicy { name, built_in: false, document }))
}

async fn delete(State(app): State<App>, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    app.engine.change_server(&caller.actor, |state, context| state.access.delete_policy(&name, context)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn of_cluster(ChosenCluster(state): ChosenCluster) -> Json<Policy> {
    Json(state.cluster().policy.clone())
}

async fn set(app: &App, caller: &Caller, ChosenCluster(state): ChosenCluster, policy: Policy) -> Result<Policy> {
    let change = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        if state.cluster().policy != policy {
            state.edit(context.now).policy = policy.clone();
            context.cluster_event(state.id(), "cluster_policy_put", Severity::Info, "The cluster's policy was set.");
        }
        Ok::<_, Error>(())
    });
    change.await?;
    Ok(policy)
}

async fn put_of_cluster(
    State(app): State<App>,
    caller: Caller,
    cluster: ChosenCluster,
    body: Bytes,
) -> Result<Json<Policy>> {
    set(&app, &caller, cluster, read(&body, Holder::Cluster)?).await.map(Json)
}

async fn clear_of_cluster(State(app): State<App>, caller: Caller, cluster: ChosenCluster) -> Result<StatusCode> {
    set(&app, &caller, cluster, Policy::default()).await.map(|_| StatusCode::NO_CONTENT)
}
