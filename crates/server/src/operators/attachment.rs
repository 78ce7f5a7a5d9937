//! Giving the server a cluster's kubeconfig, and taking it away.

use axum::{Json, extract::State, http::StatusCode};
use formwork_api::operator::{AttachRequest, Attachment};
use formwork_core::{access::Action, model::ClusterState};
use formwork_kubeconfig::{Kubeconfig, OPERATORS, Remote};

use super::{PREFIX, mirror};
use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{Body, ChosenCluster, Route},
};

pub fn routes() -> Vec<Route> {
    let path = format!("{PREFIX}/v1/admin/cluster/attachment");
    vec![
        Route::put(&path, "attachCluster", "Mirror the operators that a kubeconfig leads to", attach)
            .action(Action::AttachCluster)
            .body::<AttachRequest>()
            .reply::<Attachment>(200),
        Route::get(&path, "getAttachment", "What is mirrored", async |ChosenCluster(state)| show(&state))
            .action(Action::DescribeOperators)
            .reply::<Attachment>(200),
        Route::delete(&path, "detachCluster", "Delete the kubeconfig and the copies", detach)
            .action(Action::AttachCluster)
            .empty(204),
    ]
}

fn show(state: &ClusterState) -> Result<Json<Attachment>> {
    Ok(Json(Attachment {
        cluster_id: state.id(),
        server: state.attachment()?.server.clone(),
        operators: state.operators.statuses().count(),
        stale: state.operators.staleness().map(|condition| condition.message.clone()),
    }))
}

async fn attach(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Body(request): Body<AttachRequest>,
) -> Result<Json<Attachment>> {
    fn unusable(why: impl ToString) -> Error {
        Error::invalid("kubeconfig", why.to_string())
    }
    state.require_attachable()?;
    let config = Kubeconfig::parse(&request.kubeconfig, None).map_err(unusable)?;
    let remote = Remote::new(&config).map_err(unusable)?;
    let text = config.to_text().map_err(unusable)?;
    let list = remote.list(OPERATORS).await.map_err(unusable)?;

    let change = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        state.attach(remote.server(), text, context)?;
        mirror::copy_all(state, &list, context);
        Ok::<_, Error>(())
    });
    show(&change.await?.0)
}

async fn detach(State(app): State<App>, caller: Caller, ChosenCluster(state): ChosenCluster) -> Result<StatusCode> {
    app.engine.change_cluster(&caller.actor, state.id(), ClusterState::detach).await?;
    Ok(StatusCode::NO_CONTENT)
}
