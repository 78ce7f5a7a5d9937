//! Applying a [`Definition`]: the one document that says what a cluster, its image and its hosts should be.
//!
//! A definition is first applied to a copy. What [`export`] then shows differently is the change, which the cluster's
//! state may refuse, and a definition that makes none stores nothing.

mod apply;
mod difference;
mod doubts;
mod export;
mod export_hosts;
mod formation;
mod founder;
mod hosts;
mod image;
mod request;
mod roster;
mod soundness;

use std::collections::BTreeMap;

use apply::REFUSED;
pub(super) use difference::changed_cluster_keys;
pub use doubts::static_network_doubts;
pub use export::export;
use formwork_api::{
    ClusterId,
    definition::{Change, Definition, Restart},
    vocabulary::{Architecture, Severity},
};
pub use founder::Founder;
use request::relocate;
use serde_json::Value;

use super::{FormatCheck, Origin};
use crate::{
    Context, FileChange, Problems, Refusal,
    catalog::{Catalog, OsImage, ReleaseImage},
    model::{ClusterState, InfraEnv, InfraEnvState, Manifest},
    openshift::installable::OVERRIDES,
    value::{Version, listed},
};

/// What the user's manifests hold.
pub type Contents = BTreeMap<Manifest, Vec<u8>>;

/// Gives install-config overrides in their proper spelling, or every problem with its path.
pub type OverridesCheck = fn(&str) -> Result<Value, Vec<(String, String)>>;

/// The checks that only the layer that renders OpenShift's files can make.
#[derive(Clone, Copy)]
pub struct Formats {
    pub infra_env: FormatCheck,
    pub overrides: OverridesCheck,
    pub host_ignition: fn(&str) -> Result<(), String>,
}

/// A cluster with all that its definition speaks of.
#[derive(Clone, Copy)]
pub struct Current<'a> {
    pub state: &'a ClusterState,
    /// Its oldest infra-env.
    pub infra_env: Option<&'a InfraEnvState>,
    pub manifests: &'a Contents,
}

/// What applying a definition would do.
pub struct Preview {
    pub changes: Vec<Change>,
    pub restarts: Vec<Restart>,
    pub awaited_hosts: Vec<String>,
    /// Whether the cluster must be written.
    pub alters_cluster: bool,
    /// Whether the infra-env must be written, or made.
    pub alters_infra_env: bool,
}

/// What applying `definition` would do. `problems` holds those that its schema has shown already.
pub fn preview(
    definition: &Definition,
    current: Option<Current<'_>>,
    formats: Formats,
    mut problems: Problems,
    context: &mut Context<'_>,
) -> Result<Preview, Refusal> {
    let mut manifests = current.map(|it| it.manifests.clone()).unwrap_or_default();
    let state = match current {
        None => ClusterState::draft(ClusterId::default(), "", definition, formats, &mut problems, context),
        Some(current) => {
            let mut state = current.state.clone();
            state.change_to(definition, current.manifests, formats, &mut problems, context);
            if let Err(refusal) = state.unfollowable(current.state).into_result() {
                relocate(refusal, &[], &mut problems);
            }
            state
        }
    };
    let old_infra_env = current.and_then(|it| it.infra_env);
    let skips_infra_env = definition.infra_env == Some(false);
    if skips_infra_env && definition.image.is_some() {
        problems.invalid("image", "is the infra-env's, and infra_env is false: remove one of them");
    }
    let infra_env = match old_infra_env.cloned() {
        old if skips_infra_env => Ok(old),
        Some(mut old) => old.redefine(definition, state.cluster(), formats, context).map(|()| Some(old)),
        None => {
            let origin = Origin {
                id: Default::default(),
                owner: "",
                signing_key: Default::default(),
                cluster: Some(state.cluster()),
            };
            InfraEnvState::define(origin, definition, formats, context).map(Some)
        }
    };
    let infra_env = infra_env.map_err(|refusal| relocate(refusal, &[], &mut problems)).ok().flatten();
    if state.cluster().name == REFUSED {
        relocate(Refusal::Invalid(state.cluster().override_problems()), &[("", OVERRIDES)], &mut problems);
    } else {
        soundness::check(definition, current, &state, &mut problems);
    }
    problems.into_result()?;

    let manifest_of = |file: &str| state.user_manifests().find(|manifest| manifest.file() == file).cloned();
    for change in &context.files {
        if let FileChange::Put { name, content } = change {
            manifests.extend(manifest_of(name).map(|manifest| (manifest, content.clone())));
        }
    }
    let after = Current { state: &state, infra_env: infra_env.as_ref(), manifests: &manifests };
    let mut changes = difference::between(current, after);
    let of_cluster: Vec<&str> =
        changes.iter().map(|change| change.field.as_str()).filter(|field| !field.starts_with("image")).collect();
    let alters_cluster = match current.map(|it| it.state) {
        Some(old) if !of_cluster.is_empty() => {
            old.require_changeable(&listed(of_cluster), context.now).map(|()| true)?
        }
        Some(old) => {
            // Entries can differ in what an export does not show, such as how they recognise their hosts.
            old.require_changeable("", context.now).is_ok()
                && !old.cluster().is_day2()
                && old.cluster().spec.expected_hosts != state.cluster().spec.expected_hosts
        }
        None => true,
    };
    let alters_infra_env = match (old_infra_env.map(InfraEnvState::infra_env), &infra_env) {
        (Some(old), Some(new)) => *old != InfraEnv { updated_at: old.updated_at, ..new.infra_env().clone() },
        _ => !skips_infra_env,
    };
    if alters_infra_env && changes.is_empty() && state.cluster().traits().writes_system() {
        changes.push(Change {
            field: "image".into(),
            from: None,
            to: Some("the cluster's settings".into()),
            effect: None,
        });
    }
    Ok(Preview {
        changes,
        restarts: state.pending_restarts(),
        awaited_hosts: state.awaited_hosts(),
        alters_cluster,
        alters_infra_env,
    })
}

/// A catalog that has the release which a definition asks for, to check it with when there is no server to ask.
pub fn assumed_catalog(definition: &Definition) -> Catalog {
    let mut catalog = Catalog::built_in();
    let Ok(version) = definition.cluster.version.as_deref().unwrap_or("1.34").parse::<Version>() else {
        return catalog;
    };
    let cpu_architecture = definition.cluster.architecture.unwrap_or_default().canonical();
    if catalog.release(&version, cpu_architecture).is_err() {
        let machines = if cpu_architecture == Architecture::Multi { Architecture::X86_64 } else { cpu_architecture };
        let several = cpu_architecture == Architecture::Multi || version.is_multi();
        let cpu_architectures = if several { vec![machines, Architecture::Arm64] } else { Vec::new() };
        let url = String::new();
        let sha256 = None;
        let kind = None;
        let openshift_version = version.clone();
        let image = OsImage { openshift_version, cpu_architecture: machines, version: url.clone(), url, sha256, kind };
        catalog.os_images.push(image);
        let url = String::new();
        let default = false;
        let support_level = None;
        let release =
            ReleaseImage { version, cpu_architecture, cpu_architectures, url, default, support_level, contents: None };
        catalog.releases.push(release);
    }
    catalog
}

impl ClusterState {
    /// A new cluster.
    pub fn define(
        id: ClusterId,
        owner: &str,
        definition: &Definition,
        formats: Formats,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let mut problems = Problems::default();
        let state = Self::draft(id, owner, definition, formats, &mut problems, context);
        problems.into_result().map(|()| state)
    }

    /// Makes the cluster what the definition says. `changes` are those of its [`Preview`], for the event.
    pub fn redefine(
        &mut self,
        definition: &Definition,
        (manifests, changes): (&Contents, &[Change]),
        formats: Formats,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.require_changeable("its definition", context.now)?;
        let before = self.clone();
        let mut problems = Problems::default();
        self.change_to(definition, manifests, formats, &mut problems, context);
        problems.into_result()?;
        if !changes.is_empty() {
            let message = format!("Changed {}.", listed(changes.iter().map(|change| &change.field)));
            context.cluster_event(self.id(), "cluster_definition_applied", Severity::Info, message);
        }
        self.unfollowable(&before).into_result()
    }
}
