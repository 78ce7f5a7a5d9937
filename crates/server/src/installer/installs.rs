//! The actions on a cluster's install, and the stock controller's reports about it.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use formwork_api::installer::cluster::{
    Cluster, Completion, FinalizingProgress, MonitoredOperator, MonitoredOperatorReport,
};
use formwork_core::{Context, Refusal, access::Action, model::ClusterState};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{clusters::show, view};
use crate::{
    App,
    auth::{Access, Caller},
    error::Result,
    http::{Body, ClusterPath, Query, Route},
};

type Act = fn(&mut ClusterState, &mut Context<'_>) -> Result<(), Refusal>;

fn action(name: &str, operation: &'static str, summary: &'static str, act: Act) -> Route {
    let handler =
        async move |State(app): State<App>, caller: Caller, ClusterPath(id): ClusterPath| -> Result<Response> {
            let (state, ()) = app.engine.change_cluster(&caller.actor, id, act).await?;
            Ok(show(&app, &caller, StatusCode::ACCEPTED, &state))
        };
    Route::post(format!("/v2/clusters/{{cluster_id}}/actions/{name}"), operation, summary, handler)
        .action(Action::InstallCluster)
        .reply::<Cluster>(202)
}

pub fn routes() -> Vec<Route> {
    const OPERATORS: &str = "/v2/clusters/{cluster_id}/monitored-operators";
    const MORE_HOSTS: &str = "Open an installed cluster to more hosts";
    vec![
        action("install", "v2InstallCluster", "Start the install", ClusterState::install),
        action("cancel", "V2CancelInstallation", "Stop the install", ClusterState::cancel),
        action("reset", "v2ResetCluster", "Undo the install", ClusterState::reset),
        action("allow-add-hosts", "TransformClusterToAddingHosts", MORE_HOSTS, ClusterState::allow_adding_hosts),
        action("allow-add-workers", "TransformClusterToDay2", MORE_HOSTS, ClusterState::allow_adding_hosts),
        Route::post(
            "/v2/clusters/{cluster_id}/actions/complete-installation",
            "v2CompleteInstallation",
            "The controller has finished",
            complete,
        )
        .action(Action::ReportAsHost)
        .access(Access::Hosts)
        .body::<Completion>()
        .reply::<Cluster>(202),
        Route::put(
            "/v2/clusters/{cluster_id}/progress",
            "v2UpdateClusterFinalizingProgress",
            "Report a finalizing stage",
            finalizing,
        )
        .action(Action::ReportAsHost)
        .access(Access::Hosts)
        .body::<FinalizingProgress>()
        .empty(200),
        Route::get(OPERATORS, "V2ListOfClusterOperators", "The operators that the install waits for", operators)
            .action(Action::DescribeOperators)
            .access(Access::Hosts)
            .query::<Named>()
            .reply::<Vec<MonitoredOperator>>(200),
        Route::put(OPERATORS, "v2ReportMonitoredOperatorStatus", "Report an operator's state", report)
            .action(Action::ReportAsHost)
            .access(Access::Hosts)
            .body::<MonitoredOperatorReport>()
            .empty(200),
    ]
}

async fn complete(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(completion): Body<Completion>,
) -> Result<Response> {
    let (state, ()) =
        app.engine.change_cluster(&caller.actor, id, |state, context| state.complete(&completion, context)).await?;
    Ok(show(&app, &caller, StatusCode::ACCEPTED, &state))
}

async fn finalizing(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(progress): Body<FinalizingProgress>,
) -> Result<()> {
    app.engine
        .change_cluster(&caller.actor, id, |state, context| {
            state.report_finalizing_stage(progress.finalizing_stage, context)
        })
        .await
        .map(drop)
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    operator_name: Option<String>,
}

async fn operators(
    State(app): State<App>,
    ClusterPath(id): ClusterPath,
    Query(named): Query<Named>,
) -> Result<Json<Vec<MonitoredOperator>>> {
    let state = app.engine.cluster(id)?;
    let config = &app.engine.config;
    let operators = match named.operator_name {
        Some(name) => vec![state.monitored_operator(&name, config)?],
        None => state.monitored_operators(config),
    };
    Ok(Json(operators.into_iter().map(|operator| view::monitored_operator(&state, operator)).collect()))
}

async fn report(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(report): Body<MonitoredOperatorReport>,
) -> Result<()> {
    app.engine
        .change_cluster(&caller.actor, id, |state, context| state.report_operator(&report, context))
        .await
        .map(drop)
}
