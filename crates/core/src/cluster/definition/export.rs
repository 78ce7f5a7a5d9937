//! A cluster as a definition, leaving out what is empty, implied or worked out from the hosts.

use formwork_api::{
    definition::{
        DefinedCluster, DefinedEncryption, DefinedImage, DefinedInterface, DefinedManifest, DefinedPodNetwork,
        DefinedProxy, DefinedStaticNetwork, DefinedTangServer, DefinedVips, Definition,
    },
    installer::cluster::{BundleChoice, CloudControllerManager, ExternalPlatform, OperatorChoice, Platform},
    vocabulary::{PlatformType, RoleSet},
};

use super::Current;
use crate::{
    cluster::{Cluster, Distribution, manifest::Manifest},
    infra_env::{HostNetwork, InfraEnv},
};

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
    let infra_env = infra_env.map(|it| it.infra_env()).filter(|it| it.distribution() == Distribution::OpenShift);
    let (mut cluster, formation) = (cluster(state.cluster()), state.defined_formation());
    if let Some(formation) = &formation {
        cluster.machine_networks = None;
        if formation.vips.is_some() {
            cluster.vips = None;
            cluster.platform.take_if(|platform| platform.kind == PlatformType::Baremetal);
        }
    }
    Definition {
        cluster,
        formation,
        image: infra_env.map(image),
        hosts: set(state.defined_hosts()),
        manifests: list(state.user_manifests().map(manifest)),
    }
}

fn platform(cluster: &Cluster) -> Option<Platform> {
    let own = &cluster.settings.platform;
    let external = (own.kind == PlatformType::External).then(|| ExternalPlatform {
        platform_name: Some(own.external_name.clone()),
        cloud_controller_manager: own.external_controller.then_some(CloudControllerManager::External),
    });
    let implied = if cluster.has_one_control_plane() { PlatformType::None } else { PlatformType::Baremetal };
    (own.kind != implied).then_some(Platform { kind: own.kind, external })
}

fn cluster(cluster: &Cluster) -> DefinedCluster {
    let (settings, networks) = (&cluster.settings, &cluster.settings.networks);
    let (proxy, encryption) = (&settings.proxy, &settings.encryption);
    let vips = DefinedVips { api: texts(&networks.api_vips), ingress: texts(&networks.ingress_vips) };
    let pods = networks
        .pods
        .iter()
        .map(|it| DefinedPodNetwork { cidr: it.cidr.to_string(), host_prefix: Some(it.host_prefix) });
    let tang_servers = (encryption.tang_servers.iter())
        .map(|it| DefinedTangServer { url: it.url.clone(), thumbprint: it.thumbprint.clone() });
    let operators = (settings.olm.operators.iter())
        .map(|(name, properties)| OperatorChoice { name: name.clone(), properties: properties.clone() });
    let bundles = (settings.olm.bundles.iter())
        .map(|(id, taken)| BundleChoice { id: id.clone(), optional_operators: taken.iter().cloned().collect() });
    DefinedCluster {
        name: cluster.name.clone(),
        version: set(cluster.version.to_string()),
        architecture: Some(cluster.requested_architecture),
        release_image: set(cluster.release_image.clone()),
        domain: set(settings.base_domain.clone()),
        control_planes: Some(settings.control_plane_count.into()),
        vips: set(vips).filter(|_| !networks.user_managed && !networks.dhcp_vips),
        machine_networks: texts(&networks.machine).filter(|_| !networks.machine_detected),
        pod_networks: list(pods),
        service_networks: texts(&networks.services),
        network_type: networks.plugin,
        platform: platform(cluster),
        user_managed_networking: (settings.platform.kind == PlatformType::Vsphere).then_some(networks.user_managed),
        load_balancer: set(networks.load_balancer),
        schedulable_control_planes: set(settings.schedulable_masters),
        proxy: set(DefinedProxy {
            http: proxy.http.clone(),
            https: proxy.https.clone(),
            no_proxy: texts(&proxy.no_proxy),
        }),
        tags: texts(&settings.tags),
        pull_secret: None,
        ssh_keys: texts(&settings.ssh_keys),
        additional_ntp_sources: texts(&settings.time_sources.additional),
        ntp_sources: texts(&settings.time_sources.exclusive),
        hyperthreading: Some(settings.hyperthreading).filter(|roles| *roles != RoleSet::All),
        disk_encryption: (encryption.roles != RoleSet::None).then(|| DefinedEncryption {
            roles: Some(encryption.roles),
            mode: Some(encryption.mode),
            tang_servers: list(tang_servers),
        }),
        operators: list(operators),
        operator_bundles: list(bundles),
        install_config: serde_json::from_str(&settings.install_config_overrides).ok(),
    }
}

fn image(infra_env: &InfraEnv) -> DefinedImage {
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
    }
}
