//! An infra-env's own boot files: its Ignition, ramdisk and iPXE script, and the URLs that lead to them.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use formwork_api::{
    InfraEnvId,
    installer::file::PresignedUrl,
    vocabulary::{HostStatus, ImageType},
    words,
};
use formwork_core::{Refusal, access::Action, model::InfraEnv, value::Mac};
use formwork_render::openshift::{
    self as render, Enrolment,
    boot::{archive, ipxe},
    disconnected,
    iso::Additions,
};
use formwork_store::Owner;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{generate::Installer, prepare};
use crate::{
    App,
    artifacts::{
        Files,
        programs::{self, Secrets},
        release::{Source, write_private},
        short_hash, urls,
    },
    auth::{Access, Caller, Principal, token},
    boot_links,
    engine::Actor,
    error::{Error, Result},
    http::{InfraEnvPath, Query, Route, attachment},
};

const FILES: &str = "/v2/infra-envs/{infra_env_id}/downloads/files";
const MOST_RENDERED: usize = 64;

pub fn routes() -> Vec<Route> {
    let downloads = |name: &str| format!("/v2/infra-envs/{{infra_env_id}}/downloads/{name}");
    vec![
        Route::get(
            FILES,
            "v2DownloadInfraEnvFiles",
            "Download its Ignition, iPXE script or network profiles",
            download,
        )
        .action(Action::GetCredentials)
        .access(Access::Boot)
        .query::<Wanted>()
        .file(),
        Route::get(
            downloads("minimal-initrd"),
            "DownloadMinimalInitrd",
            "Download the ramdisk that sets up its network",
            ramdisk,
        )
        .action(Action::GetCredentials)
        .access(Access::Boot)
        .file()
        .empty(204),
        Route::get(downloads("image-url"), "GetInfraEnvDownloadURL", "A link to its ISO", link_to_image)
            .action(Action::GetCredentials)
            .reply::<PresignedUrl>(200),
        Route::get(
            downloads("files-presigned"),
            "GetInfraEnvPresignedFileURL",
            "A link to one of its files",
            link_to_file,
        )
        .action(Action::GetCredentials)
        .query::<Wanted>()
        .reply::<PresignedUrl>(200),
    ]
}

/// The same path as for any file, for a port that serves only scripts.
pub(super) fn script_route() -> Route {
    let script_only = async |app, caller, id, headers, Query(wanted): Query<Wanted>| match wanted.file_name {
        FileName::Script => download(app, caller, id, headers, Query(wanted)).await,
        other => Err(Error::forbidden(format!("{other} is not served on the plain-HTTP port"))),
    };
    Route::get(FILES, "v2DownloadInfraEnvFiles", "Download an iPXE script", script_only).access(Access::Boot)
}

words! {
    FileName { Ignition = "discovery.ign", Script = "ipxe-script", Networks = "static-network-config" }
}

words! {
    ScriptType { Always = "discovery-image-always", BootOrder = "boot-order-control" }
}

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    file_name: FileName,
    ipxe_script_type: Option<ScriptType>,
    /// Of the host that asks for a `boot-order-control` script.
    mac: Option<String>,
    /// In place of the infra-env's image type.
    discovery_iso_type: Option<ImageType>,
    /// A token for boot files, which a script passes on.
    image_token: Option<String>,
    api_key: Option<String>,
}

/// An infra-env whose hosts boot an image, with the server's defaults filled in.
pub(super) fn bootable(app: &App, id: InfraEnvId) -> Result<InfraEnv> {
    let mut env = app.engine.infra_env(id)?.infra_env().clone();
    if !env.has_image() {
        let how = "its hosts boot their own Linux and run `formwork agent`";
        return Err(Error::invalid(
            "",
            format!("infra-env {} is for Kubernetes, and has no boot image: {how}", env.name),
        ));
    }
    if env.discovery_delay_seconds == 0 {
        env.discovery_delay_seconds = app.settings.openshift.discovery_delay_seconds;
    }
    Ok(env)
}

pub(super) fn modified(env: &InfraEnv) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(env.updated_at.as_second().unsigned_abs())
}

pub(super) async fn files(app: &App, env: &InfraEnv, kind: ImageType) -> Result<Arc<Files>> {
    let recent = &app.openshift.rendered.recent;
    if let Some(files) = recent.lock().get(&(env.id, kind)).filter(|files| files.env == *env) {
        return Ok(files.clone());
    }
    let unconfigured =
        if kind == ImageType::Disconnected { Some(unconfigured_ignition(app, env).await?) } else { None };
    let okd_packages = okd_packages(app, env).await?;
    let token = token::for_hosts(app, env);
    let shared = app.clone();
    let env = env.clone();
    let render = move || {
        let enrolment = Enrolment { token: token.as_deref(), okd_packages: okd_packages.as_deref() };
        let ignition = match unconfigured {
            Some(config) => disconnected::finish(&env, &config)?.to_bytes(),
            None => render::discovery_ignition(&env, &shared.openshift.site, enrolment, kind)?.to_bytes(),
        };
        let packed = archive::of_ignition(&ignition).into();
        let ramdisk = render::ramdisk(&env)?.into();
        let additions = Additions { ignition: packed, ramdisk, kernel_arguments: env.kernel_arguments.clone() };
        Ok::<_, render::Error>(Arc::new(Files { env, ignition: ignition.into(), additions }))
    };
    let files = tokio::task::spawn_blocking(render).await.map_err(anyhow::Error::from)?.map_err(Error::conflict)?;
    let mut recent = recent.lock();
    if recent.len() >= MOST_RENDERED {
        recent.clear();
    }
    recent.insert((files.env.id, kind), files.clone());
    Ok(files)
}

async fn okd_packages(app: &App, env: &InfraEnv) -> Result<Option<String>> {
    let state = env.cluster.and_then(|id| app.engine.cluster(id).ok());
    let okd = state.as_ref().map(|state| state.cluster()).filter(|cluster| cluster.release_image.contains("okd"));
    match (&app.settings.openshift.okd_packages, okd) {
        (None, Some(cluster)) => {
            let components = app.openshift.releases.components(prepare::source(cluster)).await;
            Ok(components.map_err(Error::Unavailable)?.remove("okd-rpms"))
        }
        (given, _) => Ok(given.clone()),
    }
}

/// It holds keys that the installer makes anew each time, so it is stored with the cluster, under a hash of its inputs.
async fn unconfigured_ignition(app: &App, env: &InfraEnv) -> Result<Vec<u8>> {
    let state = env.cluster.filter(|_| env.image_type == ImageType::Disconnected).map(|id| app.engine.cluster(id));
    let state = state
        .ok_or_else(|| Error::invalid("", "only the infra-env of a disconnected cluster has a disconnected ISO"))??;
    let cluster = state.cluster();
    let catalog = app.engine.catalog();
    let release = catalog.release(&cluster.version, env.architecture).map_err(Error::conflict)?;
    let inputs = disconnected::inputs(env, &cluster.name).map_err(Error::conflict)?;
    let name = format!("disconnected/{}", env.id);
    let hash = short_hash(&format!("{} {inputs:?}", release.url));
    let _turn = app.openshift.rendered.installer.lock().await;
    let _lease = app.engine.store.lease(Owner::Cluster(cluster.id), "disconnected", Duration::from_secs(1)).await?;
    if let Some(config) =
        app.engine.file(cluster.id, &name).await?.as_ref().and_then(|it| it.strip_prefix(hash.as_bytes()))
    {
        return Ok(config.into());
    }
    if !env.static_networks.is_empty() && !programs::is_on_path("nmstatectl") {
        let remedy = "install nmstate on the server, or remove static_network_config";
        return Err(Error::conflict(format!("a disconnected image with static networks needs nmstatectl: {remedy}")));
    }
    let pull_secret = env.pull_secret.as_ref().map_or("{}", |secret| secret.expose());
    let generate = async {
        let source = Source { image: &release.url, version: &release.version, pull_secret };
        let program = prepare::installer(app, release.architecture(), source).await?;
        let folder = app.openshift.releases.scratch()?;
        let invoker = &app.settings.openshift.invoker;
        inputs.iter().try_for_each(|(path, text)| write_private(&folder.path().join(path), text.as_bytes()))?;
        let installer = Installer { program: &program, folder: folder.path(), release_image: &release.url, invoker };
        let secrets = Secrets::within(
            &serde_json::json!({"pullSecret": pull_secret, "httpProxy": env.proxy.http, "httpsProxy": env.proxy.https}),
        );
        let mut command = installer.command(&["agent", "create", "unconfigured-ignition"]);
        programs::run("openshift-install agent create unconfigured-ignition", &mut command, &secrets).await?;
        installer.read("unconfigured-agent.ign")
    };
    let config = generate.await.map_err(Error::Unavailable)?;
    let actor = Actor::default();
    let stored = app.engine.change_cluster(&actor, cluster.id, |_, context| {
        context.put_file(name, [hash.as_bytes(), &config].concat());
        Ok::<_, Refusal>(())
    });
    stored.await?;
    Ok(config)
}

async fn download(
    State(app): State<App>,
    caller: Caller,
    InfraEnvPath(id): InfraEnvPath,
    headers: HeaderMap,
    Query(wanted): Query<Wanted>,
) -> Result<Response> {
    let env = bootable(&app, id)?;
    let (name, content): (_, Bytes) = match wanted.file_name {
        FileName::Ignition => {
            let kind = wanted.discovery_iso_type.unwrap_or(env.image_type);
            (wanted.file_name.as_str(), files(&app, &env, kind).await?.ignition.clone())
        }
        FileName::Script => (
            wanted.file_name.as_str(),
            script(&app, &env, &wanted, script_token(&app, &env, &caller, &headers, &wanted))?.into(),
        ),
        FileName::Networks if env.static_networks.is_empty() => {
            return Err(Error::not_found(format!("infra-env {} has no static_network_config", env.name)));
        }
        FileName::Networks => (
            "static-network-config.tar",
            render::static_network_tar(&env.static_networks).map_err(Error::conflict)?.into(),
        ),
    };
    // A separate image service dates the ISO by this.
    let date = [(header::LAST_MODIFIED, httpdate::fmt_http_date(modified(&env)))];
    Ok((date, attachment(name, content)).into_response())
}

/// The holder of an expiring token is handed the same one back, or a script would renew it for ever.
fn script_token(app: &App, env: &InfraEnv, caller: &Caller, headers: &HeaderMap, wanted: &Wanted) -> Option<String> {
    if !matches!(caller.principal, Principal::Link) {
        return token::for_boot(app, env, token::expiry(app));
    }
    let in_headers = headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    let mut shown = [&wanted.image_token, &wanted.api_key].into_iter().flatten().map(String::as_str).chain(in_headers);
    shown.find(|text| matches!(token::verify(app, text), Ok(token::Audience::Boot(id)) if id == env.id)).map(Into::into)
}

fn script_query(kind: Option<ScriptType>) -> Vec<(&'static str, &'static str)> {
    [("file_name", FileName::Script.as_str())]
        .into_iter()
        .chain(kind.map(|kind| ("ipxe_script_type", kind.as_str())))
        .collect()
}

fn script(app: &App, env: &InfraEnv, wanted: &Wanted, token: Option<String>) -> Result<String> {
    let mac = wanted.mac.as_deref().map(str::parse::<Mac>).transpose().map_err(|why| Refusal::malformed("mac", why))?;
    if let Some(mac) = mac {
        let hosts = app.engine.hosts_of(env.id)?;
        let mut own = hosts.iter().map(|view| &view.member.host).filter(|host| host.macs.contains(&mac));
        if let Some(host) = own.find(|host| host.has_rebooted() || host.status == HostStatus::Installed) {
            return Err(Error::not_found(format!(
                "host {} has written its disk, and should boot from that",
                host.name()
            )));
        }
    } else if wanted.ipxe_script_type == Some(ScriptType::BootOrder) {
        let query = script_query(wanted.ipxe_script_type);
        return Ok(ipxe::chain_with_mac(&app.openshift.links.script(env, &query, token.as_deref())));
    }
    let catalog = app.engine.catalog();
    let image = catalog.os_image(Some(&env.version), env.architecture).map_err(Error::conflict)?;
    Ok(ipxe::boot(&app.openshift.links.for_ipxe(env, image, token.as_deref()), &env.kernel_arguments))
}

async fn ramdisk(State(app): State<App>, InfraEnvPath(id): InfraEnvPath) -> Result<Response> {
    let ramdisk = files(&app, &bootable(&app, id)?, ImageType::Minimal).await?.additions.ramdisk.clone();
    Ok(if ramdisk.is_empty() {
        StatusCode::NO_CONTENT.into_response()
    } else {
        attachment("minimal-initrd.img", ramdisk)
    })
}

async fn link_to_image(State(app): State<App>, InfraEnvPath(id): InfraEnvPath) -> Result<Json<PresignedUrl>> {
    Ok(Json(boot_links::image_url(&app, &bootable(&app, id)?)))
}

async fn link_to_file(
    State(app): State<App>,
    InfraEnvPath(id): InfraEnvPath,
    Query(wanted): Query<Wanted>,
) -> Result<Json<PresignedUrl>> {
    let env = bootable(&app, id)?;
    if wanted.ipxe_script_type.is_some() && wanted.file_name != FileName::Script {
        return Err(Error::invalid("ipxe_script_type", format!("is only for file_name={}", FileName::Script)));
    }
    Ok(Json(boot_links::signed(&app, &env, |token| match wanted.file_name {
        FileName::Script => app.openshift.links.script(&env, &script_query(wanted.ipxe_script_type), token),
        other => urls::file(&app.base_url, &env, &[("file_name", other.as_str())], token),
    })))
}
