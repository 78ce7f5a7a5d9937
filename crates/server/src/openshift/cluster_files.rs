//! The install config, hosts' Ignitions, and the ingress certificate that completes the kubeconfig.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use formwork_api::{installer::host::HostIgnition, vocabulary::ClusterStatus};
use formwork_core::{
    Problems, Refusal,
    access::Action,
    model::{Cluster, Host, HostKey},
    value::{certificates, pasted},
};
use formwork_render::openshift::{self as render, install_config};
use serde_json::Value;

use super::{host_file, prepare};
use crate::{
    App,
    auth::{Access, Caller},
    error::{Error, Result},
    http::{Body, ClusterPath, HostPath, Route, attachment},
    stored_files::generated,
};

pub fn routes() -> Vec<Route> {
    let config = "/v2/clusters/{cluster_id}/install-config";
    let ignition = "/v2/infra-envs/{infra_env_id}/hosts/{host_id}/ignition";
    // The stock installer asks for this path, with `infra-env` in the singular.
    let download = "/v2/infra-env/{infra_env_id}/hosts/{host_id}/downloads/ignition";
    let ingress = "/v2/clusters/{cluster_id}/uploads/ingress-cert";
    vec![
        Route::get(config, "v2GetClusterInstallConfig", "Read the install config", get_config)
            .action(Action::GetCredentials)
            .reply::<String>(200),
        Route::patch(config, "v2UpdateClusterInstallConfig", "Replace its overrides", override_config)
            .action(Action::UpdateCluster)
            .body::<String>()
            .empty(201),
        Route::get(ignition, "v2GetHostIgnition", "Read a host's Ignition", get_ignition)
            .action(Action::GetCredentials)
            .reply::<HostIgnition>(200),
        Route::patch(ignition, "v2UpdateHostIgnition", "Replace its override", override_ignition)
            .action(Action::UpdateHost)
            .body::<HostIgnition>()
            .empty(201),
        Route::get(download, "v2DownloadHostIgnition", "Download a host's Ignition", download_ignition)
            .action(Action::GetCredentials)
            .access(Access::Hosts)
            .file(),
        Route::post(ingress, "v2UploadClusterIngressCert", "Add the ingress CA to the kubeconfig", take_ingress_ca)
            .action(Action::ReportAsHost)
            .access(Access::Hosts)
            .body::<String>()
            .empty(201),
    ]
}

fn require_own_install(cluster: &Cluster, what: &str) -> Result<(), Refusal> {
    let why = match cluster {
        _ if cluster.is_kubernetes() => "is Kubernetes",
        _ if cluster.is_day2() => "is installed already",
        _ => return Ok(()),
    };
    Err(Refusal::invalid("", format!("cluster {} {why}, so it has no {what}", cluster.name)))
}

async fn get_config(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<String>> {
    let state = app.engine.cluster(id)?;
    require_own_install(state.cluster(), "install config")?;
    let infra_envs = prepare::infra_envs(&app, &state);
    let config = install_config::render(&prepare::blueprint(&app, &state, &infra_envs));
    Ok(Json(config.map_err(Error::conflict)?.to_string()))
}

/// The text to keep: as it was typed, unless a spelling had to be put right.
fn checked_overrides(text: &str) -> Result<String, Refusal> {
    match install_config::check_overrides(text) {
        _ if text.is_empty() => Ok(String::new()),
        Ok(checked) if serde_json::from_str::<Value>(text).is_ok_and(|typed| typed == checked) => Ok(text.into()),
        Ok(checked) => Ok(checked.to_string()),
        Err(found) => {
            let mut problems = Problems::default();
            found.into_iter().for_each(|(field, why)| problems.invalid(&field, why));
            Err(Refusal::Invalid(problems))
        }
    }
}

async fn override_config(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(text): Body<String>,
) -> Result<StatusCode> {
    let changed = app.engine.change_cluster(&caller.actor, id, |state, context| {
        require_own_install(state.cluster(), "install config")?;
        state.override_install_config(checked_overrides(pasted(&text))?, context)
    });
    changed.await.map(|_| StatusCode::CREATED)
}

/// A day-2 host's is made on request, since no job prepares its install.
async fn ignition_of(app: &App, key: HostKey) -> Result<(String, Vec<u8>)> {
    let view = app.engine.host(key)?;
    let host: &Host = &view.member.host;
    let not_yet = || {
        Error::conflict(format!(
            "host {} is {}: its Ignition is made when its install starts",
            host.name(),
            host.status
        ))
    };
    let state = view.cluster.as_ref().filter(|_| !host.is_before_install()).ok_or_else(not_yet)?;
    let config = match host.day2 {
        true => render::pointer_ignition(state.cluster(), host).map_err(Error::conflict)?.to_bytes(),
        false => generated(app, state, &host_file(key)).await?,
    };
    Ok((format!("{}-{}.ign", host.effective_role(), key.id), config))
}

async fn get_ignition(State(app): State<App>, HostPath(key): HostPath) -> Result<Json<HostIgnition>> {
    let (_, config) = ignition_of(&app, key).await?;
    Ok(Json(HostIgnition { config: String::from_utf8_lossy(&config).into() }))
}

async fn download_ignition(State(app): State<App>, HostPath(key): HostPath) -> Result<Response> {
    ignition_of(&app, key).await.map(|(name, config)| attachment(&name, config))
}

async fn override_ignition(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(request): Body<HostIgnition>,
) -> Result<StatusCode> {
    let config = pasted(&request.config);
    let checked = if config.is_empty() { Ok(()) } else { render::check_ignition_override(config) };
    let changed = app.engine.change_host(&caller.actor, key, |mut scope, context| {
        let member = scope.member(key)?;
        checked.map_err(|why| Refusal::invalid("config", why))?;
        member.override_ignition(config, context)
    });
    changed.await.map(|_| StatusCode::CREATED)
}

/// The controller repeats this until it is answered 201, so a second upload changes nothing.
async fn take_ingress_ca(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(pem): Body<String>,
) -> Result<StatusCode> {
    let state = app.engine.cluster(id)?;
    let cluster = state.cluster();
    require_own_install(cluster, "ingress certificate to add")?;
    if !matches!(cluster.status, ClusterStatus::Finalizing | ClusterStatus::Installed) {
        let when = "its ingress certificate is taken once it is finalizing";
        return Err(Error::invalid("", format!("cluster {} is {}: {when}", cluster.name, cluster.status)));
    }
    if !cluster.install.has_kubeconfig {
        let pem = certificates(&pem).map_err(|why| Error::invalid("", format!("the ingress certificate {why}")))?;
        let kubeconfig = render::with_ingress_ca(&generated(&app, &state, "kubeconfig-noingress").await?, &pem);
        let kubeconfig = kubeconfig.map_err(Error::conflict)?;
        let changed = app.engine.change_cluster(&caller.actor, id, |now, context| {
            let install = &now.cluster().install;
            let was = &cluster.install;
            if install.openshift_id != was.openshift_id {
                return Err(Refusal::Conflict(format!("cluster {} has been reset", cluster.name)));
            } else if !install.has_kubeconfig {
                now.store_kubeconfig(kubeconfig, context);
            }
            Ok(())
        });
        changed.await?;
    }
    Ok(StatusCode::CREATED)
}
