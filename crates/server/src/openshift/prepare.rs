//! The job that prepares an OpenShift install. It keeps nothing but its caches, so running it again is safe.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use formwork_api::vocabulary::Architecture;
use formwork_core::{
    Refusal,
    install::Prepared,
    model::{Cluster, ClusterState, InfraEnvState, Manifest, ReleaseImages},
};
use formwork_render::openshift::{Blueprint, manifests};

use super::generate::Installer;
use crate::{App, artifacts::release::Source, engine::Actor};

pub async fn prepare(app: &App, state: Arc<ClusterState>, attempt: u64) -> Result<Prepared, String> {
    let cluster = state.cluster();
    let images = release_images(app, cluster).await?;
    let actor = Actor::default();
    let found = app.engine.change_cluster(&actor, cluster.id, |state, context| {
        state.found_release_images(attempt, images, context);
        Ok::<_, Refusal>(())
    });
    found.await.map_err(|error| error.to_string())?;

    let infra_envs = infra_envs(app, &state);
    let blueprint = blueprint(app, &state, &infra_envs);
    let own = manifests::generated(&blueprint)?;
    let mut added = own.clone();
    for (manifest, content) in
        crate::stored_files::user_manifests(app, &state).await.map_err(|error| error.to_string())?
    {
        added.insert((manifest.folder, manifest.name), content);
    }
    let program = installer(app, cluster.architecture, source(cluster)).await?;
    let folder = app.openshift.releases.scratch()?;
    let invoker = &app.settings.openshift.invoker;
    let installer =
        Installer { program: &program, folder: folder.path(), release_image: &cluster.release_image, invoker };
    let generated = installer.generate(&blueprint, added).await?;
    Ok(Prepared {
        issues_kubeconfigs: false,
        files: generated.files.into_iter().collect(),
        manifests: own
            .into_iter()
            .map(|((folder, name), content)| (Manifest { folder, name, generated: true }, content))
            .collect(),
        openshift_id: Some(generated.id),
    })
}

pub(super) fn source(cluster: &Cluster) -> Source<'_> {
    let pull_secret = cluster.spec.pull_secret.as_ref().map_or(r#"{"auths":{}}"#, |secret| secret.expose());
    Source { image: &cluster.release_image, version: &cluster.version, pull_secret }
}

async fn release_images(app: &App, cluster: &Cluster) -> Result<ReleaseImages, String> {
    let mut components = app.openshift.releases.components(source(cluster)).await?;
    let coreos = components.remove("rhel-coreos").or_else(|| components.remove("stream-coreos")).unwrap_or_default();
    let mut needed =
        |name: &str| components.remove(name).ok_or_else(|| format!("{} has no {name} image", cluster.release_image));
    Ok(ReleaseImages {
        machine_config_operator: needed("machine-config-operator")?,
        must_gather: needed("must-gather")?,
        coreos,
    })
}

/// The installer has to run here, so a release for other machines borrows that of its twin for this one.
pub(super) async fn installer(app: &App, architecture: Architecture, source: Source<'_>) -> Result<PathBuf, String> {
    let own =
        std::env::consts::ARCH.replace("powerpc64", "ppc64le").parse().map(Architecture::canonical).unwrap_or_default();
    let catalog = app.engine.catalog();
    let is_foreign = ![own, Architecture::Multi].contains(&architecture);
    let twin = catalog.release(source.version, own).ok().filter(|_| is_foreign);
    app.openshift.releases.installer(Source { image: twin.map_or(source.image, |twin| &twin.url), ..source }).await
}

/// Those that name the cluster, or gave it a host.
pub(super) fn infra_envs(app: &App, state: &ClusterState) -> Vec<Arc<InfraEnvState>> {
    let of_hosts: BTreeSet<_> = state.hosts.keys().map(|key| key.infra_env).collect();
    let mut all = app.engine.infra_envs();
    all.retain(|it| of_hosts.contains(&it.id()) || it.infra_env().cluster == Some(state.id()));
    all
}

pub(super) fn blueprint<'a>(
    app: &'a App,
    state: &'a ClusterState,
    infra_envs: &'a [Arc<InfraEnvState>],
) -> Blueprint<'a> {
    let infra_envs = infra_envs.iter().map(|it| it.infra_env()).collect();
    Blueprint::new(state.cluster(), state.hosts.hosts().collect(), infra_envs, &app.openshift.site)
}
