//! A cluster's generated files and credentials, and links to them.

use axum::{Json, extract::State, response::Response};
use formwork_api::{
    ClusterId, HostId,
    credentials::KubeconfigRequest,
    installer::{Time, cluster::Credentials, file::PresignedUrl},
    vocabulary::OperatorState,
    words,
};
use formwork_core::{
    access::{Action, Resource},
    model::ClusterState,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::logs::LogsType;
use crate::{
    App, Auth,
    auth::{Access, Caller, Principal, token},
    error::{Error, Result},
    http::{ClusterPath, INSTALLER_PREFIX, Query, Route, attachment},
    kubernetes::credentials,
    stored_files::generated,
};

pub fn routes() -> Vec<Route> {
    let downloads = |name: &str| format!("/v2/clusters/{{cluster_id}}/downloads/{name}");
    vec![
        Route::get(downloads("files"), "V2DownloadClusterFiles", "Download a generated file", files)
            .action(Action::GetCredentials)
            .access(Access::Hosts)
            .query::<Named<Generated>>()
            .file(),
        Route::get(downloads("credentials"), "V2DownloadClusterCredentials", "Download a credential", credential)
            .action(Action::GetCredentials)
            .access(Access::Hosts)
            .query::<Named<Credential>>()
            .file(),
        Route::get(
            downloads("files-presigned"),
            "V2GetPresignedForClusterFiles",
            "A link to a file, a manifest or logs",
            link_to_file,
        )
        .action(Action::GetCredentials)
        .query::<Linked>()
        .reply::<PresignedUrl>(200),
        Route::get(
            downloads("credentials-presigned"),
            "V2GetPresignedForClusterCredentials",
            "A link to a credential",
            link_to_credential,
        )
        .action(Action::GetCredentials)
        .query::<Named<Credential>>()
        .reply::<PresignedUrl>(200),
        Route::get(
            "/v2/clusters/{cluster_id}/credentials",
            "V2GetCredentials",
            "How to sign in to OpenShift's console",
            console,
        )
        .action(Action::GetCredentials)
        .reply::<Credentials>(200),
    ]
}

words! {
    Generated {
        Bootstrap = "bootstrap.ign",
        Master = "master.ign",
        Worker = "worker.ign",
        Arbiter = "arbiter.ign",
        Metadata = "metadata.json",
        InstallConfig = "install-config.yaml",
        OperatorManifests = "custom_manifests.json",
        OldOperatorManifests = "custom_manifests.yaml",
    }
}

words! {
    Credential { Password = "kubeadmin-password", Kubeconfig = "kubeconfig", KubeconfigWithoutIngress = "kubeconfig-noingress" }
}

#[derive(Deserialize, JsonSchema)]
struct Named<T> {
    file_name: T,
}

async fn files(
    State(app): State<App>,
    ClusterPath(id): ClusterPath,
    Query(Named { file_name }): Query<Named<Generated>>,
) -> Result<Response> {
    Ok(attachment(file_name.as_str(), generated(&app, &*app.engine.cluster(id)?, file_name.as_str()).await?))
}

/// A Kubernetes cluster makes a new kubeconfig for each download.
fn is_issued(state: &ClusterState, wanted: Credential) -> bool {
    wanted != Credential::Password && state.cluster().is_kubernetes()
}

async fn read_credential(app: &App, state: &ClusterState, wanted: Credential) -> Result<Vec<u8>> {
    // Until OpenShift's ingress certificate is known, the kubeconfig without it stands in.
    let stored = match wanted {
        Credential::Kubeconfig if !state.cluster().install.has_kubeconfig => Credential::KubeconfigWithoutIngress,
        _ => wanted,
    };
    generated(app, state, stored.as_str()).await
}

#[derive(Deserialize, JsonSchema)]
struct WantedCredential {
    file_name: Credential,
    /// In a link: the token that asked for it.
    issued_to: Option<String>,
}

async fn credential(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(WantedCredential { file_name, issued_to }): Query<WantedCredential>,
) -> Result<Response> {
    let state = app.engine.cluster(id)?;
    if !is_issued(&state, file_name) {
        return Ok(attachment(file_name.as_str(), read_credential(&app, &state, file_name).await?));
    }
    let mut actor = caller.actor;
    if matches!(caller.principal, Principal::Link) {
        let is_valid =
            |name: &String| app.settings.auth == Auth::None || app.engine.server().access.token(name).is_ok();
        actor.name = issued_to.filter(is_valid).ok_or(Error::Unauthenticated("the link's token has been revoked"))?;
    }
    let issued = credentials::issue(&app, &actor, &state, &KubeconfigRequest::default()).await?;
    Ok(attachment(file_name.as_str(), issued.file.unwrap_or_default()))
}

async fn console(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<Credentials>> {
    let state = app.engine.cluster(id)?;
    let cluster = state.cluster();
    let console = state.monitored_operator("console", &app.engine.config).ok();
    if console.as_ref().is_some_and(|console| console.state() != Some(OperatorState::Available)) {
        return Err(Error::conflict(format!(
            "the console of cluster {} is not available yet; its kubeconfig may be",
            cluster.name
        )));
    }
    let password = generated(&app, &state, Credential::Password.as_str()).await?;
    let domain = cluster.domain().filter(|_| console.is_some());
    let console_url =
        domain.map(|domain| format!("https://console-openshift-console.apps.{domain}")).unwrap_or_default();
    Ok(Json(Credentials {
        username: "kubeadmin".into(),
        password: String::from_utf8_lossy(&password).trim().into(),
        console_url,
    }))
}

fn require_links(app: &App, id: ClusterId) -> Result<std::sync::Arc<ClusterState>> {
    let state = app.engine.cluster(id)?;
    match app.settings.refuse_presigned_files {
        true => Err(Error::invalid(
            "",
            "links to files are off while STORAGE=filesystem is set: unset it, or download the file itself",
        )),
        false => Ok(state),
    }
}

fn link(app: &App, id: ClusterId, route: &str, query: &[(&str, String)]) -> Json<PresignedUrl> {
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    let expiry = token::expiry(app);
    let url = token::link(app, &format!("{INSTALLER_PREFIX}/v2/clusters/{id}/{route}?{query}"), expiry);
    Json(PresignedUrl { url, expires_at: Time(expiry) })
}

async fn link_to_credential(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(Named { file_name }): Query<Named<Credential>>,
) -> Result<Json<PresignedUrl>> {
    let state = require_links(&app, id)?;
    let mut query = vec![("file_name", file_name.to_string())];
    if is_issued(&state, file_name) {
        credentials::require_keys(&state)?;
        query.push(("issued_to", caller.actor.name));
    } else {
        read_credential(&app, &state, file_name).await?;
    }
    Ok(link(&app, id, "downloads/credentials", &query))
}

#[derive(Deserialize, JsonSchema)]
struct Linked {
    /// A generated file's name, `logs` or `manifests`.
    file_name: String,
    /// For `logs`.
    logs_type: Option<LogsType>,
    host_id: Option<HostId>,
    /// For `manifests`: the folder, a slash and the file's name.
    additional_name: Option<String>,
}

async fn link_to_file(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(wanted): Query<Linked>,
) -> Result<Json<PresignedUrl>> {
    let state = require_links(&app, id)?;
    match (wanted.file_name.as_str(), wanted.file_name.parse::<Generated>()) {
        (_, Ok(name)) => {
            generated(&app, &state, name.as_str()).await?;
            Ok(link(&app, id, "downloads/files", &[("file_name", name.to_string())]))
        }
        ("logs", _) => {
            caller.require(Action::GetLogs, Resource::Cluster(state.cluster()))?;
            let kind =
                wanted.logs_type.unwrap_or(if wanted.host_id.is_some() { LogsType::Host } else { LogsType::All });
            let query: Vec<_> = [("logs_type", kind.to_string())]
                .into_iter()
                .chain(wanted.host_id.map(|id| ("host_id", id.to_string())))
                .collect();
            Ok(link(&app, id, "logs", &query))
        }
        ("manifests", _) => {
            let path = wanted
                .additional_name
                .ok_or_else(|| Error::invalid("additional_name", "must name the manifest, as FOLDER/FILE"))?;
            let (folder, name) = path
                .split_once('/')
                .and_then(|(folder, name)| Some((folder.parse().ok()?, name)))
                .unwrap_or((Default::default(), &path));
            let manifest = state.manifest(folder, name)?;
            Ok(link(
                &app,
                id,
                "manifests/files",
                &[("folder", manifest.folder.to_string()), ("file_name", manifest.name.clone())],
            ))
        }
        (_, Err(unknown)) => {
            Err(formwork_core::Refusal::malformed("file_name", format!("{unknown}, logs, manifests")).into())
        }
    }
}
