//! New clusters: defined, imported or disconnected.

use formwork_api::{
    ClusterId,
    installer::cluster::{ClusterCreate, ClusterImport, ClusterUpdate, DisconnectedClusterCreate},
    vocabulary::{
        Architecture, ClusterKind, ClusterStatus, EncryptionMode, HighAvailabilityMode, NetworkType, PlatformType,
        RoleSet, Severity,
    },
};

use super::{Cluster, ClusterState, Distribution, Encryption, Platform, Settings};
use crate::{
    Context, Problems, Refusal,
    catalog::{Catalog, ReleaseImage},
    value::{Version, cluster_name, host_or_address, pasted, quoted},
};

impl Cluster {
    pub(super) fn blank(id: ClusterId, owner: &str, version: Version, context: &Context<'_>) -> Self {
        Self {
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
            settings: Settings {
                base_domain: String::new(),
                pull_secret: None,
                ssh_keys: Vec::new(),
                control_plane_count: 3,
                platform: Platform::of(PlatformType::Baremetal),
                networks: Default::default(),
                formation: None,
                proxy: Default::default(),
                time_sources: Default::default(),
                olm: Default::default(),
                hyperthreading: RoleSet::All,
                schedulable_masters: false,
                encryption: Encryption { roles: RoleSet::None, mode: EncryptionMode::Tpm, tang_servers: Vec::new() },
                ignition_endpoint: Default::default(),
                api_host: String::new(),
                tags: Vec::new(),
                install_config_overrides: String::new(),
                ignored_host_checks: Default::default(),
                ignored_cluster_checks: Default::default(),
                ui_settings: String::new(),
                expected_hosts: Vec::new(),
                host_count: 0,
            },
            install: Default::default(),
            logs: Default::default(),
            manifests: Default::default(),
            moved_ovn_subnets: Default::default(),
            policy: Default::default(),
        }
    }

    fn use_release(&mut self, release: &ReleaseImage) {
        (self.version, self.release_image, self.architecture) =
            (release.version.clone(), release.url.clone(), release.architecture());
    }

    /// Takes the release that `image` names, which need not be in the catalog, or else the catalog's for the version.
    fn choose_release(&mut self, image: Option<&str>, catalog: &Catalog, problems: &mut Problems) {
        let wanted = self.requested_architecture;
        let Some(image) = image.map(pasted).filter(|image| !image.is_empty()) else {
            if let Some(release) = problems.check("openshift_version", catalog.release(&self.version, wanted)) {
                self.use_release(release);
            }
            return;
        };
        let is_reference = image.len() <= 512
            && image.contains('/')
            && !image.starts_with('-')
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-".contains(c));
        let fault = match catalog.releases.iter().find(|release| release.url == image) {
            _ if self.is_kubernetes() => {
                "Kubernetes is installed from a bundle, not an image: see `formwork release add`".into()
            }
            _ if !is_reference => format!("{} is not an image reference", quoted(image)),
            Some(release) if !release.suits(wanted) => {
                format!("is for the architecture {}, and the cluster is {wanted}", release.architecture())
            }
            Some(release) if release.version.series() != self.version.series() => {
                format!("is version {}, and openshift_version is {}", release.version, self.version)
            }
            Some(release) => return self.use_release(release),
            None => {
                self.release_image = image.to_owned();
                self.architecture = if self.version.is_multi() { Architecture::Multi } else { wanted };
                return;
            }
        };
        problems.invalid("ocp_release_image", fault);
    }

    fn require_openshift(&self, what: &str, problems: &mut Problems) {
        if self.is_kubernetes() {
            problems.invalid("openshift_version", format!("only OpenShift and OKD can be {what}"));
        }
    }
}

impl Platform {
    pub fn of(kind: PlatformType) -> Self {
        Self { kind, external_name: String::new(), external_controller: false }
    }
}

impl ClusterState {
    fn announce(cluster: Cluster, context: &mut Context<'_>) -> Self {
        context.cluster_event(
            cluster.id,
            "cluster_registration_succeeded",
            Severity::Info,
            format!("Cluster {} was created.", cluster.name),
        );
        Self::new(cluster)
    }

    /// `problems` holds those that the request's schema has shown already.
    pub fn create(
        id: ClusterId,
        owner: &str,
        request: ClusterCreate,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let version = problems.check("openshift_version", request.openshift_version.parse());
        let mut cluster = Cluster::blank(id, owner, version.clone().unwrap_or_default(), context);
        cluster.requested_architecture = request.cpu_architecture.unwrap_or_default().canonical();
        if version.is_some() && !problems.concern("cpu_architecture") {
            cluster.choose_release(request.ocp_release_image.as_deref(), context.catalog, &mut problems);
        }
        let mut settings = request.settings;
        let single = match (request.high_availability_mode, settings.control_plane_count) {
            (Some(HighAvailabilityMode::None), count) if count.is_some_and(|count| count != 1) => {
                problems.invalid("control_plane_count", "must be 1 when high_availability_mode is None");
                false
            }
            (Some(HighAvailabilityMode::Full), Some(1)) => {
                problems.invalid("control_plane_count", "must be 2 or more when high_availability_mode is Full");
                false
            }
            (mode, count) => mode == Some(HighAvailabilityMode::None) || count == Some(1),
        };
        if single {
            cluster.settings.control_plane_count = 1;
        }
        if single || matches!(cluster.requested_architecture, Architecture::S390x | Architecture::Ppc64le) {
            (cluster.settings.platform.kind, cluster.settings.networks.user_managed) = (PlatformType::None, true);
        }
        if cluster.distribution() == Distribution::OpenShift {
            let sdn = !cluster.version.at_least(4, 12) && !single;
            settings.network_type.get_or_insert(if sdn {
                NetworkType::OpenShiftSdn
            } else {
                NetworkType::OvnKubernetes
            });
            if settings.ntp_sources.as_deref().is_none_or(|sources| pasted(sources).is_empty()) {
                cluster.settings.time_sources.additional = context.config.default_ntp_sources.clone();
            }
            if settings.pull_secret.is_none() {
                problems.malformed("pull_secret", "is required for OpenShift and OKD");
            }
        }
        let update = ClusterUpdate { name: Some(request.name), settings, ..ClusterUpdate::default() };
        cluster.apply(&update, None, context.config, &mut problems);
        problems.into_result()?;
        Ok(Self::announce(cluster, context))
    }

    /// A cluster that runs already, to add hosts to.
    pub fn import(
        id: ClusterId,
        owner: &str,
        request: &ClusterImport,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let mut problems = Problems::default();
        let mut version = Version::default();
        problems.set(&mut version, "openshift_version", &request.openshift_version, str::parse);
        let mut cluster = Cluster::blank(id, owner, version, context);
        cluster.require_openshift("imported", &mut problems);
        cluster.name = problems.check("name", cluster_name(&request.name)).unwrap_or_default();
        // People paste the server line of a kubeconfig.
        let typed =
            crate::value::http_url(&request.api_vip_dnsname).ok().and_then(|url| url.host_str().map(String::from));
        let api_host =
            problems.check("api_vip_dnsname", host_or_address(typed.as_ref().unwrap_or(&request.api_vip_dnsname)));
        problems.into_result()?;
        cluster.settings.api_host = api_host.unwrap_or_default();
        let api_host = cluster.settings.api_host.clone();
        if let Some((name, domain)) =
            api_host.strip_prefix("api.").or(api_host.strip_prefix("api-int.")).and_then(|rest| rest.split_once('.'))
        {
            (cluster.name, cluster.settings.base_domain) = (name.into(), domain.into());
        }
        if let Ok(release) = context.catalog.release(&cluster.version, cluster.architecture) {
            cluster.release_image = release.url.clone();
        }
        (cluster.kind, cluster.imported, cluster.install.openshift_id) =
            (ClusterKind::AddHosts, true, Some(request.openshift_cluster_id));
        (cluster.status, cluster.status_info) = (ClusterStatus::AddingHosts, "The cluster takes more hosts.".into());
        Ok(Self::announce(cluster, context))
    }

    /// A cluster that is installed from an image of its own, out of this server's sight.
    pub fn create_disconnected(
        id: ClusterId,
        owner: &str,
        request: &DisconnectedClusterCreate,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let mut problems = Problems::default();
        let version = problems.check("openshift_version", request.openshift_version.parse());
        let mut cluster = Cluster::blank(id, owner, version.unwrap_or_default(), context);
        cluster.require_openshift("disconnected", &mut problems);
        cluster.name = problems.check("name", cluster_name(&request.name)).unwrap_or_default();
        problems.into_result()?;
        (cluster.kind, cluster.status) = (ClusterKind::Disconnected, ClusterStatus::Unmonitored);
        cluster.status_info = "The cluster is installed offline, so its state is not followed.".into();
        Ok(Self::announce(cluster, context))
    }
}
