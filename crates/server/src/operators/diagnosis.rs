//! Why a cluster is unhealthy, and how its operators came to be as they are.

use axum::{Json, body::Body, extract::State, http::StatusCode};
use formwork_api::operator::{Diagnosis, Transition};
use formwork_core::{
    access::Action,
    diagnose::{Dump, Facts, diagnose},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::PREFIX;
use crate::{
    App,
    error::{Error, Result},
    http::{ChosenCluster, MIB, Query, Route},
};

const DUMP_LIMIT: usize = 16 * MIB;
/// Dumps are diagnosed one at a time, since each may take several times its size in memory, and a whole core.
static TURN: Semaphore = Semaphore::const_new(1);

pub fn routes() -> Vec<Route> {
    let path = |end: &str| format!("{PREFIX}/v1/admin/cluster/{end}");
    vec![
        Route::get(path("diagnosis"), "diagnoseCluster", "Why a cluster is unhealthy", of_cluster)
            .action(Action::DescribeOperators)
            .reply::<Diagnosis>(200),
        Route::post("/v1/admin/diagnosis", "diagnoseDump", "The same for saved or pasted output", of_dump)
            .action(Action::DescribeCatalog)
            .upload("application/yaml", DUMP_LIMIT)
            .reply::<Diagnosis>(200),
        Route::get(path("operator-transitions"), "listTransitions", "Conditions that changed, oldest first", history)
            .action(Action::DescribeOperators)
            .query::<Which>()
            .reply::<Vec<Transition>>(200),
    ]
}

async fn of_cluster(State(app): State<App>, ChosenCluster(state): ChosenCluster) -> Result<Json<Diagnosis>> {
    let facts = Facts::of_cluster(&state, &app.engine.context(&app.engine.catalog()));
    Ok(Json(spawn_blocking(move || diagnose(&facts)).await.map_err(anyhow::Error::from)?))
}

async fn of_dump(body: Body) -> Result<Json<Diagnosis>> {
    let unread = format!("the body was cut short, or is larger than {} MiB", DUMP_LIMIT / MIB);
    let bytes =
        axum::body::to_bytes(body, DUMP_LIMIT).await.map_err(|_| Error::Http(StatusCode::BAD_REQUEST, unread))?;
    let turn = TURN.acquire().await.map_err(anyhow::Error::from)?;
    let work = move || {
        // The work holds the turn, because it goes on when the client hangs up.
        let _turn = turn;
        let mut dump = Dump::default();
        dump.read(&bytes).and_then(|()| dump.finish()).map(|facts| Json(diagnose(&facts)))
    };
    let outcome = spawn_blocking(work).await.map_err(anyhow::Error::from)?;
    outcome.map_err(|error| Error::invalid("", format!("cannot diagnose the body: {error}")))
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    /// Only this operator's.
    operator: Option<String>,
}

async fn history(ChosenCluster(state): ChosenCluster, Query(which): Query<Which>) -> Json<Vec<Transition>> {
    let chosen = |transition: &&Transition| which.operator.as_ref().is_none_or(|name| *name == transition.operator);
    Json(state.operators.history().filter(chosen).cloned().collect())
}
