//! Applying a [`Definition`]: the one document that says what a cluster, its image and its hosts should be.
//!
//! A definition becomes the installer API's own requests, so it is held to the same rules. It is first applied to a
//! copy; what [`export`] then shows differently is the change, and a definition that makes none stores nothing.

mod difference;
mod export;
mod export_hosts;
mod formation;
mod hosts;
mod image;
mod request;
mod roster;
mod soundness;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
pub use export::export;
pub use formation::defined_formation;
use formwork_api::{
    ClusterId,
    definition::{Change, DefinedIgnoredChecks, Definition},
    installer::{
        cluster::{ClusterCreate, ClusterUpdate, IgnoredValidations},
        file::ManifestCreate,
    },
    vocabulary::{Architecture, ClusterStatus, HostStatus, Severity},
};
pub use hosts::ExpectedHost;
use request::{CLUSTER_FIELDS, relocate};
use serde_json::Value;

use super::{Cluster, ClusterState, Distribution, installable::OVERRIDES, manifest::Manifest};
use crate::{
    Context, FileChange, Problems, Refusal,
    catalog::{Catalog, OsImage, ReleaseImage},
    infra_env::{FormatCheck, InfraEnv, InfraEnvState, Origin},
    value::{Version, listed, pasted},
};

/// The name of the blank cluster that stands in for one that was refused.
const REFUSED: &str = "(refused)";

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

pub struct Plan {
    pub changes: Vec<Change>,
    pub awaited_hosts: Vec<String>,
    /// Whether the cluster must be written.
    pub alters_cluster: bool,
    /// Whether the infra-env must be written, or made.
    pub alters_infra_env: bool,
}

/// What applying `definition` would do. `problems` holds those that its schema has shown already.
pub fn plan(
    definition: &Definition,
    current: Option<Current<'_>>,
    formats: Formats,
    mut problems: Problems,
    context: &mut Context<'_>,
) -> Result<Plan, Refusal> {
    let mut manifests = current.map(|it| it.manifests.clone()).unwrap_or_default();
    let state = match current {
        None => ClusterState::draft(ClusterId::default(), "", definition, formats, &mut problems, context),
        Some(current) => {
            let mut state = current.state.as_if_editable(context);
            state.change_to(definition, current.manifests, formats, &mut problems, context);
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
        Some(old) if !of_cluster.is_empty() => old.require_editable(&listed(of_cluster)).map(|()| true)?,
        Some(old) => {
            old.cluster().is_before_install()
                && old.cluster().settings.expected_hosts != state.cluster().settings.expected_hosts
        }
        None => true,
    };
    let alters_infra_env = match (old_infra_env.map(InfraEnvState::infra_env), &infra_env) {
        (Some(old), Some(new)) => *old != InfraEnv { updated_at: old.updated_at, ..new.infra_env().clone() },
        _ => !skips_infra_env,
    };
    if alters_infra_env && changes.is_empty() && !state.cluster().is_kubernetes() {
        changes.push(Change { field: "image".into(), from: None, to: Some("the cluster's settings".into()) });
    }
    Ok(Plan { changes, awaited_hosts: state.awaited_hosts(), alters_cluster, alters_infra_env })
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
        let (url, sha256, kind) = (String::new(), None, None);
        let openshift_version = version.clone();
        let image = OsImage { openshift_version, cpu_architecture: machines, version: url.clone(), url, sha256, kind };
        catalog.os_images.push(image);
        let (url, default, support_level) = (String::new(), false, None);
        let release = ReleaseImage { version, cpu_architecture, cpu_architectures, url, default, support_level };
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

    /// Makes the cluster what the definition says. `changes` are those of its [`Plan`], for the event.
    pub fn redefine(
        &mut self,
        definition: &Definition,
        (manifests, changes): (&Contents, &[Change]),
        formats: Formats,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.require_editable("its definition")?;
        let mut problems = Problems::default();
        self.change_to(definition, manifests, formats, &mut problems, context);
        if !changes.is_empty() {
            let message = format!("Changed {}.", listed(changes.iter().map(|change| &change.field)));
            context.cluster_event(self.id(), "cluster_definition_applied", Severity::Info, message);
        }
        problems.into_result()
    }

    /// If the cluster is refused, a blank one stands in for it, so that the rest of the definition is still checked.
    fn draft(
        id: ClusterId,
        owner: &str,
        definition: &Definition,
        formats: Formats,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) -> Self {
        let wanted = &definition.cluster;
        let newest = || {
            let suits = |release: &&ReleaseImage| {
                Distribution::of(&release.version) == Distribution::Kubernetes
                    && wanted.architecture.is_none_or(|it| release.suits(it.canonical()))
            };
            let release = context.catalog.releases.iter().filter(suits).max_by_key(|release| &release.version)?;
            Some((release.version.to_string(), Some(release.architecture())))
        };
        let (version, cpu_architecture) =
            wanted.version.clone().map(|version| (version, wanted.architecture)).or_else(newest).unwrap_or_else(|| {
                let remedy = "give a version, or add a release with `formwork release add`";
                problems.malformed("cluster.version", format!("the server has no Kubernetes release: {remedy}"));
                ("1.0".into(), None)
            });
        let request = ClusterCreate {
            name: wanted.name.clone(),
            openshift_version: version.clone(),
            ocp_release_image: wanted.release_image.clone(),
            cpu_architecture,
            high_availability_mode: None,
            settings: request::settings(wanted),
        };
        let mut state = Self::create(id, owner, request, Problems::default(), context).unwrap_or_else(|refusal| {
            relocate(refusal, CLUSTER_FIELDS, problems);
            let mut blank = Cluster::blank(id, owner, version.parse().unwrap_or_default(), context);
            blank.name = REFUSED.into();
            Self::new(blank)
        });
        state.change_rest(definition, &Contents::new(), formats, problems, context);
        state
    }

    /// A copy on which a definition can be tried, whatever the cluster is doing.
    fn as_if_editable(&self, context: &Context<'_>) -> Self {
        let mut copy = self.clone();
        if self.require_editable("").is_err() {
            let cluster = copy.edit(context.now);
            cluster.status = ClusterStatus::Ready;
            if cluster.is_single_node_openshift() {
                cluster.settings.networks.forget_vips();
            }
            copy.hosts.0.values_mut().for_each(|member| member.edit(context.now).status = HostStatus::Known);
        }
        copy
    }

    fn change_to(
        &mut self,
        definition: &Definition,
        manifests: &Contents,
        formats: Formats,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        let (wanted, cluster) = (&definition.cluster, self.cluster());
        let version = wanted.version.as_ref().and_then(|it| problems.check("cluster.version", it.parse::<Version>()));
        let is_other = |version: Version| match version.has_patch() {
            true => version.without_multi() != cluster.version.without_multi(),
            false => version.series() != cluster.version.series(),
        };
        let (architecture, image) = (cluster.requested_architecture, &cluster.release_image);
        for (field, differs, own) in [
            ("cluster.version", version.is_some_and(is_other), cluster.version.as_str()),
            (
                "cluster.architecture",
                wanted.architecture.is_some_and(|it| it.canonical() != architecture),
                architecture.as_str(),
            ),
            ("cluster.release_image", wanted.release_image.as_ref().is_some_and(|it| pasted(it) != image), image),
        ] {
            if differs {
                let remedy = "delete the cluster, or give the new one another name";
                problems.invalid(field, format!("is {own} in cluster {}, and cannot change: {remedy}", cluster.name));
            }
        }
        let update = ClusterUpdate {
            name: Some(wanted.name.clone()),
            settings: request::settings(wanted),
            ..Default::default()
        };
        if let Err(refusal) = self.update(&update, Problems::default(), context) {
            relocate(refusal, CLUSTER_FIELDS, problems);
        }
        self.change_rest(definition, manifests, formats, problems, context);
    }

    fn ignore_defined_checks(
        &mut self,
        given: &DefinedIgnoredChecks,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        let settings = &self.cluster().settings;
        let [own_hosts, own_cluster] =
            [&settings.ignored_host_checks, &settings.ignored_cluster_checks].map(crate::json_text);
        let request = IgnoredValidations {
            host: given.hosts.as_ref().map_or_else(|| own_hosts.clone(), crate::json_text),
            cluster: given.cluster.as_ref().map_or_else(|| own_cluster.clone(), crate::json_text),
        };
        if request.host == own_hosts && request.cluster == own_cluster {
            return;
        }
        if let Err(refusal) = self.ignore_checks(&request, context) {
            let fields = [
                ("host-validation-ids", "cluster.ignored_checks.hosts"),
                ("cluster-validation-ids", "cluster.ignored_checks.cluster"),
            ];
            relocate(refusal, &fields, problems);
        }
    }

    /// All that the installer API sets by requests other than the cluster's own.
    fn change_rest(
        &mut self,
        definition: &Definition,
        manifests: &Contents,
        formats: Formats,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        match &definition.cluster.install_config {
            None => {}
            Some(given) if given.is_empty() => self.edit(context.now).settings.install_config_overrides.clear(),
            Some(_) if self.cluster().is_kubernetes() => problems.invalid(OVERRIDES, "is only for OpenShift"),
            Some(given) => match (formats.overrides)(&crate::json_text(given)) {
                Ok(checked) => self.edit(context.now).settings.install_config_overrides = checked.to_string(),
                Err(found) => {
                    found.into_iter().for_each(|(at, why)| problems.invalid(&format!("{OVERRIDES}.{at}"), why))
                }
            },
        }
        if definition.cluster.install_config.is_some()
            && self.cluster().name != REFUSED
            && let Err(fault) = self.cluster().require_use_for_overridden_disk()
        {
            problems.invalid(&format!("{OVERRIDES}.bootstrapInPlace.installationDisk"), fault);
        }
        if let Some(count) = definition.cluster.host_count {
            self.edit(context.now).settings.host_count = count;
        }
        if let Some(ignored) = &definition.cluster.ignored_checks {
            self.ignore_defined_checks(ignored, problems, context);
        }
        if let Some(formation) = &definition.formation {
            self.form(formation, problems, context);
        }
        if let Some(hosts) = &definition.hosts {
            let is_formed = definition.formation.is_some() || self.formation().is_some();
            let placed = hosts.iter().enumerate().filter(|(_, host)| host.links.is_some() || host.mgmt.is_some());
            for (index, host) in placed.filter(|_| !is_formed) {
                let key = if host.links.is_some() { "links" } else { "mgmt" };
                problems.invalid(&format!("hosts[{index}].{key}"), "needs the cluster to have a formation");
            }
            self.expect_hosts(hosts, formats, problems, context);
        }
        let Some(wanted) = &definition.manifests else { return };
        let place = |index: usize| (wanted[index].folder.unwrap_or_default(), pasted(&wanted[index].name));
        for old in manifests.keys().filter(|old| !(0..wanted.len()).any(|it| place(it) == (old.folder, &old.name))) {
            if let Err(refusal) = self.delete_manifest(old.folder, &old.name, context) {
                relocate(refusal, &[("", "manifests")], problems);
            }
        }
        for (index, manifest) in wanted.iter().enumerate() {
            let ((folder, name), at) = (place(index), format!("manifests[{index}]"));
            let request =
                ManifestCreate { folder, file_name: name.into(), content: BASE64_STANDARD.encode(&manifest.content) };
            if (0..index).any(|earlier| place(earlier).1 == name) {
                problems.invalid(&at, format!("two manifests are named {name}: rename one"));
            } else if let Err(refusal) = self.put_manifest(&request, context) {
                let fields = [("file_name", &*format!("{at}.name")), ("content", &format!("{at}.content")), ("", &at)];
                relocate(refusal, &fields, problems);
            }
        }
    }
}
