//! Boot images, at the paths of Red Hat's image service.

mod admin;
mod stream;

use std::collections::HashMap;

pub use admin::routes as administration;
use axum::{
    extract::{Path, State},
    http::HeaderMap,
    response::Response,
};
use formwork_api::{
    InfraEnvId,
    image::ImageState,
    vocabulary::{Architecture, ImageType},
};
use formwork_core::{access::Action, catalog::OsImage, value::quoted};
use formwork_render::openshift::{
    self as render,
    iso::{Additions, Artifact, BaseImage, Plan},
};
use schemars::JsonSchema;
use serde::Deserialize;
use stream::Download;

use super::discovery;
use crate::{
    App, Auth,
    artifacts::urls,
    auth::{
        Access,
        token::{self, Audience},
    },
    error::{Error, Result},
    http::{InfraEnvPath, Query, Route},
};

pub fn downloads() -> Vec<Route> {
    const ISO: &str = "{version}/{architecture}/{file}";
    let boot = |route: Route| route.access(Access::Boot).action(Action::GetCredentials).file();
    // A token in the path is checked by the handler.
    let open = |route: Route| route.access(Access::Public).file();
    vec![
        boot(Route::get(format!("/byid/{{infra_env_id}}/{ISO}"), "downloadIsoById", "Download an ISO", iso_by_id)),
        open(Route::get(format!("/bytoken/{{token}}/{ISO}"), "downloadIsoByToken", "Download an ISO", iso_by_token)),
        open(Route::get(format!("/byapikey/{{token}}/{ISO}"), "downloadIsoByApiKey", "Download an ISO", iso_by_token)),
        boot(Route::get("/images/{infra_env_id}", "downloadIso", "Download an ISO", iso_by_query)).query::<Named>(),
        boot(Route::get("/images/{infra_env_id}/pxe-initrd", "downloadPxeInitrd", "Download the initrd", initrd))
            .query::<Named>(),
        boot(Route::get(
            "/images/{infra_env_id}/s390x-initrd-addrsize",
            "downloadInitrdAddrsize",
            "The initrd's place and size",
            addrsize,
        ))
        .query::<Named>(),
        open(Route::get(
            "/boot-artifacts/{artifact}",
            "downloadBootArtifact",
            "Download `kernel`, `rootfs` or `ins-file`",
            artifact,
        ))
        .query::<Named>(),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    /// An OpenShift version, or a CoreOS build.
    version: String,
    #[serde(default)]
    arch: Architecture,
    /// For an ISO; the infra-env's own if it is left out.
    #[serde(rename = "type")]
    kind: Option<ImageType>,
}

type Parameters = Path<HashMap<String, String>>;

fn find(app: &App, version: &str, architecture: Architecture, disconnected: bool) -> Result<OsImage, String> {
    let catalog = app.engine.catalog();
    let architecture = architecture.canonical();
    let is_build = |image: &&OsImage| {
        image.version == version
            && image.cpu_architecture.canonical() == architecture
            && image.is_disconnected() == disconnected
    };
    match catalog.os_images.iter().find(is_build) {
        Some(image) => Ok(image.clone()),
        None => catalog.base_image(Some(&version.parse()?), architecture, disconnected).cloned(),
    }
}

/// The image that `{version}/{architecture}` of a path names.
fn find_by_path(app: &App, path: &HashMap<String, String>, disconnected: bool) -> Result<OsImage> {
    let architecture =
        path["architecture"].parse().map_err(|why| Error::not_found(format!("the architecture {why}")))?;
    find(app, &path["version"], architecture, disconnected).map_err(Error::not_found)
}

/// Streams what `plan` makes of a base image and an infra-env's files for an image of the type `kind`.
async fn serve(
    app: &App,
    (id, image, kind): (InfraEnvId, &OsImage, ImageType),
    name: &str,
    plan: impl FnOnce(&BaseImage, &Additions) -> Result<Plan, render::Error>,
    request: &HeaderMap,
) -> Result<Response> {
    let env = discovery::bootable(app, id)?;
    let files = discovery::files(app, &env, kind).await?;
    let base = app.openshift.image_cache.get(image).await.map_err(Error::Unavailable)?;
    let plan = plan(&base.layout, &files.additions).map_err(|why| Error::invalid("", why))?;
    let modified = base.modified.max(discovery::modified(&env));
    Ok(Download { base, plan, name: format!("{id}-{name}"), modified }.respond(request))
}

async fn iso(app: &App, id: InfraEnvId, image: &OsImage, kind: ImageType, request: &HeaderMap) -> Result<Response> {
    let plan = |base: &BaseImage, additions: &Additions| match kind {
        ImageType::Minimal => base.minimal_iso(additions, &app.openshift.links.rootfs(image)),
        ImageType::Full | ImageType::Disconnected => base.full_iso(additions),
    };
    serve(app, (id, image, kind), "discovery.iso", plan, request).await
}

async fn iso_by_id(
    State(app): State<App>,
    InfraEnvPath(id): InfraEnvPath,
    Path(path): Parameters,
    request: HeaderMap,
) -> Result<Response> {
    let kind = ImageType::ALL.iter().copied().find(|kind| urls::iso_name(*kind) == path["file"]);
    let unknown =
        || Error::not_found(format!("{} is not full.iso, minimal.iso or disconnected.iso", quoted(&path["file"])));
    let kind = kind.ok_or_else(unknown)?;
    iso(&app, id, &find_by_path(&app, &path, kind == ImageType::Disconnected)?, kind, &request).await
}

async fn iso_by_token(State(app): State<App>, Path(path): Parameters, request: HeaderMap) -> Result<Response> {
    match token::verify(&app, &path["token"])? {
        Audience::Boot(id) | Audience::Hosts(id) => iso_by_id(State(app), InfraEnvPath(id), Path(path), request).await,
        Audience::Link(_) => Err(Error::forbidden("this token is for another download")),
    }
}

async fn iso_by_query(
    State(app): State<App>,
    InfraEnvPath(id): InfraEnvPath,
    Query(named): Query<Named>,
    request: HeaderMap,
) -> Result<Response> {
    let kind = named.kind.unwrap_or(app.engine.infra_env(id)?.infra_env().image_type);
    let image = find(&app, &named.version, named.arch, kind == ImageType::Disconnected).map_err(Error::not_found)?;
    iso(&app, id, &image, kind, &request).await
}

impl Named {
    fn image(&self, app: &App) -> Result<OsImage> {
        find(app, &self.version, self.arch, false).map_err(|why| Error::invalid("version", why))
    }
}

/// The ramdisk carries the static networking, as in a minimal ISO.
async fn initrd(
    State(app): State<App>,
    InfraEnvPath(id): InfraEnvPath,
    Query(named): Query<Named>,
    request: HeaderMap,
) -> Result<Response> {
    serve(&app, (id, &named.image(&app)?, ImageType::Minimal), "initrd.img", BaseImage::pxe_initrd, &request).await
}

async fn addrsize(
    State(app): State<App>,
    InfraEnvPath(id): InfraEnvPath,
    Query(named): Query<Named>,
    request: HeaderMap,
) -> Result<Response> {
    let image = Named { arch: Architecture::S390x, ..named }.image(&app)?;
    serve(&app, (id, &image, ImageType::Minimal), "initrd.addrsize", BaseImage::initrd_addrsize, &request).await
}

async fn artifact(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(named): Query<Named>,
    request: HeaderMap,
) -> Result<Response> {
    let artifact: Artifact = name.parse().map_err(|why| Error::not_found(format!("the boot artifact {why}")))?;
    let image = named.image(&app)?;
    let image_cache = &app.openshift.image_cache;
    // Anyone may ask, so only an image that some infra-env boots is worth a gigabyte of the disk.
    let is_used = || {
        let boots_it = |env: &formwork_core::model::InfraEnv| {
            find(&app, env.version.as_str(), env.architecture, false).as_ref() == Ok(&image)
        };
        app.engine.infra_envs().iter().any(|state| boots_it(state.infra_env()))
    };
    if app.settings.auth == Auth::Token && image_cache.describe(&image).state != ImageState::Ready && !is_used() {
        return Err(Error::not_found(
            "no infra-env boots this image, so the server has not fetched it: see `formwork image add`",
        ));
    }
    let base = image_cache.get(&image).await.map_err(Error::Unavailable)?;
    let plan = base.layout.artifact(artifact).map_err(Error::not_found)?;
    let name = match artifact {
        Artifact::Kernel => "vmlinuz",
        Artifact::Rootfs => "rootfs.img",
        Artifact::InsFile => "generic.ins",
    };
    Ok(Download { modified: base.modified, base, plan, name: name.into() }.respond(&request))
}
