//! A cluster's manifests.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use formwork_api::{
    installer::file::{Manifest, ManifestCreate, ManifestSource, ManifestUpdate},
    vocabulary::ManifestFolder,
};
use formwork_core::{
    Refusal,
    access::Action,
    model::{self, ClusterState},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{Body, ClusterPath, Query, Route, attachment},
};

const MANIFESTS: &str = "/v2/clusters/{cluster_id}/manifests";

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(MANIFESTS, "V2ListClusterManifests", "List manifests", list)
            .action(Action::DescribeManifests)
            .query::<Sources>()
            .reply::<Vec<Manifest>>(200),
        Route::post(MANIFESTS, "V2CreateClusterManifest", "Add or replace a manifest", create)
            .action(Action::UpdateManifests)
            .body::<ManifestCreate>()
            .reply::<Manifest>(201),
        Route::patch(MANIFESTS, "V2UpdateClusterManifest", "Change or move a manifest", update)
            .action(Action::UpdateManifests)
            .body::<ManifestUpdate>()
            .reply::<Manifest>(200),
        Route::delete(MANIFESTS, "V2DeleteClusterManifest", "Delete a manifest", delete)
            .action(Action::UpdateManifests)
            .query::<Place>()
            .empty(200),
        Route::get(format!("{MANIFESTS}/files"), "v2DownloadClusterManifest", "Download a manifest", download)
            .action(Action::GetCredentials)
            .query::<Place>()
            .file(),
    ]
}

fn show(manifest: &model::Manifest) -> Manifest {
    let manifest_source = if manifest.generated { ManifestSource::System } else { ManifestSource::User };
    Manifest { folder: manifest.folder, file_name: manifest.name.clone(), manifest_source }
}

#[derive(Deserialize, JsonSchema)]
struct Sources {
    #[serde(default)]
    include_system_generated: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Place {
    #[serde(default)]
    folder: ManifestFolder,
    file_name: String,
}

async fn list(
    State(app): State<App>,
    ClusterPath(id): ClusterPath,
    Query(sources): Query<Sources>,
) -> Result<Json<Vec<Manifest>>> {
    let state = app.engine.cluster(id)?;
    Ok(Json(
        state
            .cluster()
            .manifests
            .iter()
            .filter(|it| sources.include_system_generated || !it.generated)
            .map(show)
            .collect(),
    ))
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(request): Body<ManifestCreate>,
) -> Result<(StatusCode, Json<Manifest>)> {
    let (_, manifest) =
        app.engine.change_cluster(&caller.actor, id, |state, context| state.put_manifest(&request, context)).await?;
    Ok((StatusCode::CREATED, Json(show(&manifest))))
}

async fn content(app: &App, state: &ClusterState, folder: ManifestFolder, name: &str) -> Result<Vec<u8>> {
    let file = state.manifest(folder, name)?.file();
    app.engine.file(state.id(), &file).await?.ok_or_else(|| Error::not_found("the manifest has just been deleted"))
}

async fn update(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(request): Body<ManifestUpdate>,
) -> Result<Json<Manifest>> {
    let read = app.engine.cluster(id)?;
    let stored = content(&app, &read, request.folder, &request.file_name).await?;
    let changed = app.engine.change_cluster(&caller.actor, id, |state, context| {
        // A move writes back the content that was read above, which must not undo a change made since.
        if request.updated_content.is_none() && state.cluster().updated_at != read.cluster().updated_at {
            return Err(Refusal::Conflict("the cluster changed while the manifest was being moved: try again".into()));
        }
        state.update_manifest(&request, stored, context)
    });
    Ok(Json(show(&changed.await?.1)))
}

async fn delete(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(place): Query<Place>,
) -> Result<()> {
    app.engine
        .change_cluster(&caller.actor, id, |state, context| {
            match state.delete_manifest(place.folder, &place.file_name, context) {
                // Clients delete a manifest to be sure that it is not there.
                Err(Refusal::NotFound(_)) => Ok(()),
                outcome => outcome,
            }
        })
        .await
        .map(drop)
}

async fn download(
    State(app): State<App>,
    ClusterPath(id): ClusterPath,
    Query(place): Query<Place>,
) -> Result<Response> {
    Ok(attachment(&place.file_name, content(&app, &*app.engine.cluster(id)?, place.folder, &place.file_name).await?))
}
