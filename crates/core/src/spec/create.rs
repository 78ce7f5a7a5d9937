//! New clusters.

use formwork_api::{
    ClusterId,
    vocabulary::{Architecture, ClusterKind, ClusterStatus, NetworkType, PlatformType, Severity},
};

use super::change::{ReleaseChoice, SpecChange};
use crate::{
    Context, Problems, Refusal,
    catalog::{Catalog, ReleaseImage},
    model::{Cluster, ClusterSpec, ClusterState, Distribution, RECORD_FORMAT},
    value::{Platform, Version, pasted},
};

impl Cluster {
    pub(crate) fn blank(id: ClusterId, owner: &str, version: Version, context: &Context<'_>) -> Self {
        let distribution = Distribution::with_defaults(version.distribution());
        Self {
            record_format: RECORD_FORMAT,
            id,
            kind: ClusterKind::Cluster,
            name: String::new(),
            owner: owner.to_owned(),
            created_at: context.now,
            updated_at: context.now,
            deleted_at: None,
            imported: false,
            version,
            release_image: String::new(),
            architecture: Architecture::X86_64,
            requested_architecture: Architecture::X86_64,
            status: ClusterStatus::PendingForInput,
            status_info: String::new(),
            status_updated_at: context.now,
            spec: ClusterSpec {
                base_domain: String::new(),
                pull_secret: None,
                control_plane_count: 3,
                platform: Platform::of(PlatformType::Baremetal),
                networks: Default::default(),
                formation: None,
                proxy: Default::default(),
                schedulable_masters: false,
                tags: Vec::new(),
                ignored_host_checks: Default::default(),
                ignored_cluster_checks: Default::default(),
                ui_settings: String::new(),
                expected_hosts: Vec::new(),
                host_count: 0,
                distribution,
            },
            control_plane_size: None,
            manifest_edits: 0,
            install: Default::default(),
            logs: Default::default(),
            manifests: Default::default(),
            moved_ovn_subnets: Default::default(),
            policy: Default::default(),
            snapshots: Default::default(),
            archives: Default::default(),
        }
    }

    pub(crate) fn use_release(&mut self, release: &ReleaseImage) {
        self.version = release.version.clone();
        self.release_image = release.url.clone();
        self.architecture = release.architecture();
    }

    /// Takes the release that `image` names, which need not be in the catalog, or else the catalog's for the version.
    pub(super) fn choose_release(&mut self, image: Option<&str>, catalog: &Catalog, problems: &mut Problems) {
        let wanted = self.requested_architecture;
        let Some(image) = image.map(pasted).filter(|image| !image.is_empty()) else {
            if let Some(release) = problems.check("openshift_version", catalog.release(&self.version, wanted)) {
                self.use_release(release);
            }
            return;
        };
        self.use_release_image(image, catalog, problems);
    }
}

impl ClusterState {
    pub(crate) fn announce(cluster: Cluster, context: &mut Context<'_>) -> Self {
        context.cluster_event(
            cluster.id,
            "cluster_registration_succeeded",
            Severity::Info,
            format!("Cluster {} was created.", cluster.name),
        );
        Self::new(cluster)
    }

    pub(super) fn create_with(
        id: ClusterId,
        owner: &str,
        release: &ReleaseChoice<'_>,
        mut change: SpecChange,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let version = problems.check("openshift_version", release.version.parse());
        let mut cluster = Cluster::blank(id, owner, version.clone().unwrap_or_default(), context);
        cluster.requested_architecture = release.architecture.unwrap_or_default().canonical();
        if version.is_some() && !problems.concern("cpu_architecture") {
            cluster.choose_release(release.image, context.catalog, &mut problems);
        }
        if cluster.is_mainframe() {
            cluster.spec.manage_no_vips();
        }
        let is_single = change.control_plane_count == Some(1) && !problems.concern("control_plane_count");
        if let Some(openshift) = cluster.spec.openshift_mut() {
            let has_sdn = !cluster.version.at_least(4, 12) && !is_single;
            change.networks.plugin.get_or_insert(if has_sdn {
                NetworkType::OpenShiftSdn
            } else {
                NetworkType::OvnKubernetes
            });
            if change.openshift.ntp_sources.as_deref().is_none_or(|sources| pasted(sources).is_empty()) {
                openshift.time_sources.additional.clone_from(&context.config.default_ntp_sources);
            }
            if change.pull_secret.is_none() {
                problems.malformed("pull_secret", "is required for OpenShift and OKD");
            }
        }
        cluster.apply(&change, None, context.config, &mut problems);
        problems.into_result()?;
        Ok(Self::announce(cluster, context))
    }
}
