//! Makes a cluster what a definition says, whatever the cluster is doing. Whether that may be kept is asked afterwards.

use formwork_api::{
    ClusterId,
    definition::{DefinedCluster, DefinedIgnoredChecks, DefinedManifest, Definition},
    vocabulary::Architecture,
};

use super::{
    Contents, Formats,
    request::{change_of, cleared_if_empty, relocate},
};
use crate::{
    Context, Problems,
    model::{Cluster, ClusterState, Distribution, Manifest},
    openshift::installable::OVERRIDES,
    spec::{change::ReleaseChoice, fields::cluster_keys},
    value::{Version, pasted},
};

/// The name of the blank cluster that stands in for one that was refused.
pub(super) const REFUSED: &str = "(refused)";

impl ClusterState {
    /// If the cluster is refused, a blank one stands in for it, so that the rest of the definition is still checked.
    pub(super) fn draft(
        id: ClusterId,
        owner: &str,
        definition: &Definition,
        formats: Formats,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) -> Self {
        let wanted = &definition.cluster;
        let given = wanted.version.clone().map(|version| (version, wanted.architecture));
        let (version, architecture) =
            given.or_else(|| context.catalog.newest_kubernetes(wanted.architecture)).unwrap_or_else(|| {
                let remedy = "give a version, or add a release with `formwork release add`";
                problems.malformed("cluster.version", format!("the server has no Kubernetes release: {remedy}"));
                ("1.0".into(), None)
            });
        let release = ReleaseChoice { version: &version, image: wanted.release_image.as_deref(), architecture };
        let created = Self::create_with(id, owner, &release, change_of(wanted), Problems::default(), context);
        let mut state = created.unwrap_or_else(|refusal| {
            relocate(refusal, &cluster_keys(), problems);
            let mut blank = Cluster::blank(id, owner, version.parse().unwrap_or_default(), context);
            blank.name = REFUSED.into();
            Self::new(blank)
        });
        state.change_rest(definition, &Contents::new(), formats, problems, context);
        state
    }

    pub(super) fn change_to(
        &mut self,
        definition: &Definition,
        manifests: &Contents,
        formats: Formats,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        let mut found = Problems::default();
        self.change_release(&definition.cluster, &mut found, context);
        self.change_spec(&change_of(&definition.cluster), &mut found, context);
        if let Err(refusal) = found.into_result() {
            relocate(refusal, &cluster_keys(), problems);
        }
        self.change_rest(definition, manifests, formats, problems, context);
    }

    fn change_release(&mut self, wanted: &DefinedCluster, problems: &mut Problems, context: &Context<'_>) {
        let version = wanted.version.as_ref().and_then(|it| problems.check("openshift_version", it.parse::<Version>()));
        let present = self.cluster().wanted_version();
        let mut version = version.filter(|version| match version.has_patch() {
            true => version.without_multi() != present.without_multi(),
            false => version.series() != present.series(),
        });
        if let Some(version) = version.take_if(|_| self.cluster().is_managed()) {
            // A file that names the running minor version withdraws an upgrade, and begins none.
            let own = self.cluster().version.clone();
            let version = if !version.has_patch() && version.series() == own.series() { own } else { version };
            problems.check("openshift_version", self.want_version(&version, false, context));
        }
        let cluster = self.cluster();
        let name = &cluster.name;
        let architecture = wanted.architecture.map(Architecture::canonical);
        let architecture = architecture.filter(|it| *it != cluster.requested_architecture);
        let has_other_image = wanted.release_image.as_ref().is_some_and(|it| pasted(it) != cluster.release_image);
        let changes = [
            ("openshift_version", version.is_some(), cluster.version.as_str()),
            ("cpu_architecture", architecture.is_some(), cluster.requested_architecture.as_str()),
            ("ocp_release_image", has_other_image, &cluster.release_image),
        ];
        let obstacle = if !cluster.is_before_install() {
            Some("once its install has begun")
        } else if version.as_ref().is_some_and(|it| it.distribution() != cluster.distribution()) {
            Some(
                "between OpenShift and Kubernetes, whose hosts run different agents: give the new cluster another name",
            )
        } else if architecture.is_some() && !self.hosts.is_empty() {
            Some("to another architecture while it has hosts: remove them first")
        } else {
            None
        };
        if !changes.iter().any(|(_, differs, _)| *differs) {
            return;
        }
        if let Some(obstacle) = obstacle {
            for (field, _, own) in changes.into_iter().filter(|(_, differs, _)| *differs) {
                problems.invalid(field, format!("is {own} in cluster {name}, and cannot change {obstacle}"));
            }
            return;
        }
        let cluster = self.edit(context.now);
        let own = cluster.version.clone();
        cluster.version = version.unwrap_or_else(|| cluster.version.clone());
        cluster.requested_architecture = architecture.unwrap_or(cluster.requested_architecture);
        let mut found = Problems::default();
        cluster.choose_release(wanted.release_image.as_deref(), context.catalog, &mut found);
        for problem in found.iter() {
            let message = match problem.field.as_str() {
                "openshift_version" => {
                    format!("is {own} in cluster {}, and cannot change to that: {}", cluster.name, problem.message)
                }
                _ => problem.message.clone(),
            };
            problems.invalid(&problem.field, message);
        }
    }

    /// All but the fields that the installer API's own cluster has.
    fn change_rest(
        &mut self,
        definition: &Definition,
        manifests: &Contents,
        formats: Formats,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        self.change_distribution(definition, formats, problems, context);
        if let Some(count) = definition.cluster.host_count {
            self.edit(context.now).spec.host_count = count;
        }
        let none_ignored = DefinedIgnoredChecks { hosts: Some(Vec::new()), cluster: Some(Vec::new()) };
        let ignored = cleared_if_empty(&definition.cluster.ignored_checks, none_ignored);
        self.ignore_defined_checks(&ignored, problems, context);
        if let Some(formation) = &definition.formation {
            self.form(formation, problems, context);
        }
        if definition.kubernetes.as_ref().is_some_and(|given| given.load_balancer.is_some()) {
            self.cluster().spec.refuse_unreachable_pool(problems);
        }
        if let Some(hosts) = &definition.hosts {
            if definition.formation.is_none() && self.formation().is_none() {
                for (index, host) in hosts.iter().enumerate().filter(|(_, it)| it.links.is_some() || it.mgmt.is_some())
                {
                    let key = if host.links.is_some() { "links" } else { "mgmt" };
                    problems.invalid(&format!("hosts[{index}].{key}"), "needs the cluster to have a formation");
                }
            }
            self.expect_hosts(hosts, formats, problems, context);
        }
        if let Some(wanted) = &definition.manifests {
            let none = Contents::new();
            let replaced = if definition.keep_other_manifests == Some(true) { &none } else { manifests };
            self.change_manifests(wanted, replaced, problems, context);
        }
    }

    /// The install config, and the `kubernetes` section.
    fn change_distribution(
        &mut self,
        definition: &Definition,
        formats: Formats,
        problems: &mut Problems,
        context: &Context<'_>,
    ) {
        let overrides = definition.cluster.install_config.as_ref();
        let spec = &mut self.edit(context.now).spec;
        match &mut spec.distribution {
            Distribution::Kubernetes(own) => {
                if overrides.is_some_and(|given| !given.is_empty()) {
                    problems.invalid(OVERRIDES, "is only for OpenShift");
                }
                if let Some(wanted) = &definition.kubernetes {
                    own.change_to(wanted, &spec.networks, problems);
                }
            }
            Distribution::OpenShift(own) => {
                if definition.kubernetes.as_ref().is_some_and(|given| *given != Default::default()) {
                    problems
                        .invalid("kubernetes", "is only for Kubernetes: OpenShift is configured by its own operators");
                }
                match overrides.map(|given| (given.is_empty(), (formats.overrides)(&crate::json_text(given)))) {
                    None => return,
                    Some((true, _)) => own.install_config_overrides.clear(),
                    Some((false, Ok(checked))) => own.install_config_overrides = checked.to_string(),
                    Some((false, Err(found))) => {
                        found.into_iter().for_each(|(at, why)| problems.invalid(&format!("{OVERRIDES}.{at}"), why));
                    }
                }
                if self.cluster().name != REFUSED
                    && let Err(fault) = self.cluster().require_use_for_overridden_disk()
                {
                    problems.invalid(&format!("{OVERRIDES}.bootstrapInPlace.installationDisk"), fault);
                }
            }
        }
    }

    fn ignore_defined_checks(
        &mut self,
        given: &DefinedIgnoredChecks,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        let spec = &self.cluster().spec;
        let own_hosts = Vec::from_iter(spec.ignored_host_checks.iter().cloned());
        let own_cluster = Vec::from_iter(spec.ignored_cluster_checks.iter().cloned());
        let hosts = given.hosts.as_ref().unwrap_or(&own_hosts);
        let cluster = given.cluster.as_ref().unwrap_or(&own_cluster);
        if *hosts == own_hosts && *cluster == own_cluster {
            return;
        }
        if let Err(refusal) = self.set_ignored_checks(Ok(hosts.clone()), Ok(cluster.clone()), context) {
            let fields = [
                ("host-validation-ids", "cluster.ignored_checks.hosts"),
                ("cluster-validation-ids", "cluster.ignored_checks.cluster"),
            ];
            relocate(refusal, &fields, problems);
        }
    }

    fn change_manifests(
        &mut self,
        wanted: &[DefinedManifest],
        stored: &Contents,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        let manifest_of = |given: &DefinedManifest| Manifest {
            folder: given.folder.unwrap_or_default(),
            name: pasted(&given.name).into(),
            generated: false,
        };
        let listed: Vec<Manifest> = wanted.iter().map(manifest_of).collect();
        for old in stored.keys().filter(|old| !listed.contains(old)) {
            self.drop_manifest(old, context);
        }
        for (index, (manifest, given)) in listed.iter().zip(wanted).enumerate() {
            let at = format!("manifests[{index}]");
            if listed[..index].iter().any(|earlier| earlier.name == manifest.name) {
                problems.invalid(&at, format!("two manifests are named {}: rename one", manifest.name));
            } else if let Err(refusal) =
                self.store_manifest(manifest.clone(), "", Some(given.content.clone().into()), context)
            {
                let fields = [("file_name", &*format!("{at}.name")), ("content", &format!("{at}.content")), ("", &at)];
                relocate(refusal, &fields, problems);
            }
        }
    }
}
