//! Exporting a cluster's definition. Its manifests may come to a gigabyte, so each is read only as it is sent.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::State,
    response::{IntoResponse, Response},
};
use formwork_api::definition::{DefinedManifest, Definition};
use formwork_core::{
    access::{Action, Resource},
    model::ClusterState,
    spec::definition::{self, Contents, Current},
    yaml,
};
use futures_util::{Stream, StreamExt, stream};

use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{ChosenCluster, json_object, json_part, json_stream},
};

const MANIFESTS: &str = "manifests";

/// The definition, with its manifests empty.
fn outline(app: &App, caller: &Caller, state: &ClusterState) -> Result<Definition> {
    for action in [Action::DescribeManifests, Action::DescribeMembers] {
        caller.require(action, Resource::Cluster(state.cluster()))?;
    }
    let infra_env = app.engine.first_infra_env(state.id());
    Ok(definition::export(Current { state, infra_env: infra_env.as_deref(), manifests: &Contents::new() }))
}

fn filled(
    app: App,
    state: Arc<ClusterState>,
    manifests: Vec<DefinedManifest>,
) -> impl Stream<Item = Result<DefinedManifest>> + Send + 'static {
    stream::iter(manifests).then(move |manifest| {
        let app = app.clone();
        let state = state.clone();
        async move {
            let file = state.manifest(manifest.folder.unwrap_or_default(), &manifest.name)?.file();
            let content = app.engine.file(state.id(), &file).await?;
            let content = content.ok_or_else(|| Error::conflict("a manifest was deleted during the export"))?;
            Ok(DefinedManifest { content: String::from_utf8_lossy(&content).into(), ..manifest })
        }
    })
}

pub async fn as_json(State(app): State<App>, caller: Caller, ChosenCluster(state): ChosenCluster) -> Result<Response> {
    let mut definition = outline(&app, &caller, &state)?;
    let Some(manifests) = definition.manifests.take() else {
        return Ok(Json(definition).into_response());
    };
    let [head, tail] = json_object(&definition, MANIFESTS);
    let items = filled(app, state, manifests).enumerate().map(|(index, manifest)| {
        let separator: &[u8] = if index == 0 { b"" } else { b"," };
        Ok([separator, &json_part(&manifest?)].concat().into())
    });
    Ok(json_stream(
        stream::iter([head, "[".into()].map(Ok)).chain(items).chain(stream::iter(["]".into(), tail].map(Ok))),
    ))
}

/// The pieces of a cluster.yaml.
pub fn as_yaml(
    app: App,
    caller: &Caller,
    state: Arc<ClusterState>,
) -> Result<impl Stream<Item = Result<Bytes>> + Send + use<>> {
    let mut definition = outline(&app, caller, &state)?;
    let manifests = definition.manifests.take().unwrap_or_default();
    let mut head = yaml::to_string(&definition).map_err(anyhow::Error::from)?;
    if !manifests.is_empty() {
        head += &format!("{MANIFESTS}:\n");
    }
    let as_item = |manifest: Result<DefinedManifest>| -> Result<Bytes> {
        Ok(yaml::to_string(&vec![manifest?]).map_err(anyhow::Error::from)?.into())
    };
    Ok(stream::iter([Ok(head.into())]).chain(filled(app, state, manifests).map(as_item)))
}
