//! A cluster as a definition, leaving out what is empty, implied or worked out from the hosts.

use formwork_api::{
    definition::{
        DefinedCluster, DefinedEncryption, DefinedIgnitionEndpoint, DefinedIgnoredChecks, DefinedImage,
        DefinedInterface, DefinedManifest, DefinedPodNetwork, DefinedProxy, DefinedStaticNetwork, DefinedTangServer,
        DefinedVips, Definition,
    },
    installer::cluster::{BundleChoice, CloudControllerManager, ExternalPlatform, OperatorChoice, Platform},
    vocabulary::{Architecture, PlatformType, RoleSet},
};

use super::Current;
use crate::model::{Cluster, HostNetwork, InfraEnv, Manifest};

/// Nothing, for the default.
pub(super) fn set<T: Default + PartialEq>(value: T) -> Option<T> {
    Some(value).filter(|value| *value != T::default())
}

fn list<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    set(items.into_iter().collect())
}

fn texts<T: ToString>(items: &[T]) -> Option<Vec<String>> {
    list(items.iter().map(T::to_string))
}

/// It has no pull secret.
pub fn export(Current { state, infra_env, manifests }: Current<'_>) -> Definition {
    let manifest = |manifest: &Manifest| DefinedManifest {
        name: manifest.name.clone(),
        content: String::from_utf8_lossy(manifests.get(manifest).map_or(&[], Vec::as_slice)).into(),
        folder: set(manifest.folder),
    };
    let with_image = infra_env.map(|it| it.infra_env()).filter(|it| it.has_image());
    let mut cluster = cluster(state.cluster());
    let formation = state.defined_formation();
    if let Some(formation) = &formation {
        cluster.machine_networks = None;
        if formation.vips.is_some() {
            cluster.vips = None;
            cluster.platform.take_if(|platform| platform.kind == PlatformType::Baremetal);
        }
    }
    Definition {
        keep_other_manifests: None,
        cluster,
        formation,
        kubernetes: state.cluster().spec.defined_kubernetes(),
        infra_env: infra_env.is_none().then_some(false),
        image: with_image.map(|it| image(it, state.cluster())),
        hosts: set(state.defined_hosts()),
        manifests: list(state.user_manifests().map(manifest)),
    }
}

fn platform(cluster: &Cluster) -> Option<Platform> {
    let own = &cluster.spec.platform;
    let external = (own.kind == PlatformType::External).then(|| ExternalPlatform {
        platform_name: Some(own.external_name.clone()),
        cloud_controller_manager: own.external_controller.then_some(CloudControllerManager::External),
    });
    let has_no_vips = cluster.has_one_control_plane()
        || matches!(cluster.requested_architecture, Architecture::S390x | Architecture::Ppc64le);
    let implied = if has_no_vips { PlatformType::None } else { PlatformType::Baremetal };
    (own.kind != implied).then_some(Platform { kind: own.kind, external })
}

pub(super) fn cluster(cluster: &Cluster) -> DefinedCluster {
    let settings = &cluster.spec;
    let networks = &cluster.spec.networks;
    let proxy = &settings.proxy;
    let encryption = &settings.openshift().encryption;
    let vips = if networks.dhcp_vips {
        DefinedVips { from_dhcp: Some(true), ..DefinedVips::default() }
    } else if networks.user_managed {
        DefinedVips::default()
    } else {
        DefinedVips { api: texts(&networks.api_vips), ingress: texts(&networks.ingress_vips), from_dhcp: None }
    };
    let pods = networks
        .pods
        .iter()
        .map(|it| DefinedPodNetwork { cidr: it.cidr.to_string(), host_prefix: Some(it.host_prefix) });
    let tang_servers = (encryption.tang_servers.iter())
        .map(|it| DefinedTangServer { url: it.url.clone(), thumbprint: it.thumbprint.clone() });
    let operators = (settings.openshift().olm.operators.iter())
        .map(|(name, properties)| OperatorChoice { name: name.clone(), properties: properties.clone() });
    let bundles = (settings.openshift().olm.bundles.iter())
        .map(|(id, taken)| BundleChoice { id: id.clone(), optional_operators: taken.iter().cloned().collect() });
    DefinedCluster {
        name: cluster.name.clone(),
        version: set(cluster.wanted_version().to_string()),
        architecture: Some(cluster.requested_architecture),
        release_image: set(cluster.release_image.clone()),
        domain: set(settings.base_domain.clone()),
        control_planes: Some(cluster.control_plane_count().into()),
        host_count: set(settings.host_count),
        vips: set(vips),
        machine_networks: texts(&networks.machine).filter(|_| !networks.machine_detected),
        pod_networks: list(pods),
        service_networks: texts(&networks.services),
        network_type: networks.plugin,
        platform: platform(cluster),
        user_managed_networking: (settings.platform.kind == PlatformType::Vsphere).then_some(networks.user_managed),
        load_balancer: set(networks.load_balancer),
        schedulable_control_planes: settings.defined_schedulable_control_planes(),
        proxy: set(DefinedProxy {
            http: proxy.http.clone(),
            https: proxy.https.clone(),
            no_proxy: texts(&proxy.no_proxy),
        }),
        tags: texts(&settings.tags),
        pull_secret: None,
        ssh_keys: texts(&settings.openshift().ssh_keys),
        additional_ntp_sources: texts(&settings.openshift().time_sources.additional),
        ntp_sources: texts(&settings.openshift().time_sources.exclusive),
        hyperthreading: Some(settings.openshift().hyperthreading).filter(|roles| *roles != RoleSet::All),
        disk_encryption: (encryption.roles != RoleSet::None).then(|| DefinedEncryption {
            roles: Some(encryption.roles),
            mode: Some(encryption.mode),
            tang_servers: list(tang_servers),
        }),
        operators: list(operators),
        operator_bundles: list(bundles),
        install_config: serde_json::from_str(&settings.openshift().install_config_overrides).ok(),
        ignored_checks: set(DefinedIgnoredChecks {
            hosts: list(settings.ignored_host_checks.iter().cloned()),
            cluster: list(settings.ignored_cluster_checks.iter().cloned()),
        }),
        ignition_endpoint: set(DefinedIgnitionEndpoint {
            url: settings.openshift().ignition_endpoint.url.clone(),
            ca_certificate: settings.openshift().ignition_endpoint.ca_certificate.clone(),
        }),
    }
}

/// What the image could share with the cluster is there only if it differs, and then also if it is empty.
fn image(infra_env: &InfraEnv, cluster: &Cluster) -> DefinedImage {
    let settings = &cluster.spec;
    let own_time_sources = Some(&infra_env.time_sources).filter(|own| **own != settings.openshift().time_sources);
    let own_proxy = Some(&infra_env.proxy).filter(|own| **own != settings.proxy);
    let usual_architecture = match cluster.requested_architecture {
        Architecture::Multi => Architecture::default(),
        one => one,
    };
    let network = |network: &HostNetwork| DefinedStaticNetwork {
        nmstate: network.yaml.clone(),
        interfaces: list(
            network.nics.iter().map(|nic| DefinedInterface { name: nic.name.clone(), mac: nic.mac.into() }),
        ),
    };
    DefinedImage {
        kind: Some(infra_env.image_type),
        kernel_arguments: texts(&infra_env.kernel_arguments),
        trust_bundle: set(infra_env.trust_bundle.clone()),
        ignition: set(infra_env.ignition_override.clone()),
        static_networks: list(infra_env.static_networks.iter().map(network)),
        discovery_delay_seconds: set(infra_env.discovery_delay_seconds),
        version: (infra_env.has_image() && infra_env.version.series() != cluster.version.series())
            .then(|| infra_env.version.to_string()),
        architecture: Some(infra_env.architecture).filter(|own| *own != usual_architecture),
        ssh_keys: Some(infra_env.ssh_keys.clone()).filter(|own| *own != settings.openshift().ssh_keys),
        proxy: own_proxy.map(|own| DefinedProxy {
            http: Some(own.http.clone().unwrap_or_default()),
            https: Some(own.https.clone().unwrap_or_default()),
            no_proxy: Some(own.no_proxy.clone()),
        }),
        additional_ntp_sources: own_time_sources.map(|own| own.additional.clone()),
        ntp_sources: own_time_sources.map(|own| own.exclusive.clone()),
    }
}
