//! A definition as the settings of the cluster's infra-env.
//!
//! OpenShift's discovery image also gets the cluster's pull secret, and its keys, proxy and time sources unless `image`
//! has its own.

use formwork_api::{
    definition::{DefinedCluster, DefinedImage, DefinedStaticNetwork, Definition},
    installer::infra_env::{
        InfraEnvCreate, InfraEnvSettings, KernelArgument, KernelOperation, MacInterface, Proxy, StaticNetwork,
    },
    vocabulary::Architecture,
};

use super::{
    Formats, export,
    request::{each, joined, relocate},
};
use crate::{
    Context, Problems, Refusal,
    model::{Cluster, InfraEnvState},
    spec::Origin,
};

fn request(image: &DefinedImage, wanted: &DefinedCluster, cluster: &Cluster) -> InfraEnvSettings {
    let nothing = DefinedCluster::default();
    let shared = if cluster.traits().writes_system() { wanted } else { &nothing };
    let static_network = |network: &DefinedStaticNetwork| StaticNetwork {
        network_yaml: network.nmstate.clone(),
        mac_interface_map: each(&network.interfaces, |nic| MacInterface {
            mac_address: nic.mac.clone(),
            logical_nic_name: nic.name.clone(),
        })
        .unwrap_or_default(),
    };
    let proxy = image.proxy.clone().or(shared.proxy.clone()).unwrap_or_default();
    let (additional_ntp_sources, ntp_sources) = if has_time_sources(image) {
        (&image.additional_ntp_sources, &image.ntp_sources)
    } else {
        (&shared.additional_ntp_sources, &shared.ntp_sources)
    };
    InfraEnvSettings {
        openshift_version: image.version.clone(),
        pull_secret: shared.pull_secret.clone(),
        ssh_authorized_key: joined(&image.ssh_keys, "\n").or(joined(&shared.ssh_keys, "\n")),
        proxy: Some(Proxy { no_proxy: joined(&proxy.no_proxy, ","), http_proxy: proxy.http, https_proxy: proxy.https }),
        additional_ntp_sources: joined(additional_ntp_sources, ","),
        ntp_sources: joined(ntp_sources, ","),
        static_network_config: each(&image.static_networks, static_network),
        image_type: image.kind,
        kernel_arguments: each(&image.kernel_arguments, |value| KernelArgument {
            operation: KernelOperation::Append,
            value: value.clone(),
        }),
        ignition_config_override: image.ignition.clone(),
        additional_trust_bundle: image.trust_bundle.clone(),
        network_discovery_delay_seconds: image.discovery_delay_seconds,
        ..InfraEnvSettings::default()
    }
}

fn has_time_sources(image: &DefinedImage) -> bool {
    image.additional_ntp_sources.is_some() || image.ntp_sources.is_some()
}

/// The refusal, with its problems at the definition's fields.
fn at_fields(refusal: Refusal, image: &DefinedImage) -> Refusal {
    let shared = [
        ("openshift_version", "version", image.version.is_some()),
        ("cpu_architecture", "architecture", image.architecture.is_some()),
        ("pull_secret", "pull_secret", false),
        ("ssh_authorized_key", "ssh_keys", image.ssh_keys.is_some()),
        ("proxy.http_proxy", "proxy.http", image.proxy.is_some()),
        ("proxy.https_proxy", "proxy.https", image.proxy.is_some()),
        ("proxy.no_proxy", "proxy.no_proxy", image.proxy.is_some()),
        ("additional_ntp_sources", "additional_ntp_sources", has_time_sources(image)),
        ("ntp_sources", "ntp_sources", has_time_sources(image)),
    ];
    let shared =
        shared.map(|(field, key, is_own)| (field, format!("{}.{key}", if is_own { "image" } else { "cluster" })));
    let own = [
        ("image_type", "image.type"),
        ("additional_trust_bundle", "image.trust_bundle"),
        ("ignition_config_override", "image.ignition"),
        ("static_network_config", "image.static_networks"),
        ("network_discovery_delay_seconds", "image.discovery_delay_seconds"),
        ("", "image"),
    ];
    let fields = Vec::from_iter(shared.iter().map(|(field, key)| (*field, key.as_str())).chain(own));
    let mut problems = Problems::default();
    relocate(refusal, &fields, &mut problems);
    Refusal::Invalid(problems)
}

impl InfraEnvState {
    /// The infra-env of the cluster that `origin` names, which has the definition's settings already.
    pub fn define(
        origin: Origin<'_>,
        definition: &Definition,
        formats: Formats,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let cluster = origin.cluster.ok_or_else(|| Refusal::invalid("cluster", "is required"))?;
        let image = definition.image.clone().unwrap_or_default();
        let own_secret = cluster.spec.pull_secret.as_ref().map(|secret| secret.expose().to_owned());
        let shared = DefinedCluster {
            pull_secret: own_secret.or(definition.cluster.pull_secret.clone()),
            ..export::cluster(cluster)
        };
        let request = InfraEnvCreate {
            name: cluster.name.clone(),
            cluster_id: Some(cluster.id),
            cpu_architecture: image.architecture,
            settings: request(&image, &shared, cluster),
        };
        let created = Self::create(origin, request, formats.infra_env, Problems::default(), context);
        created.map_err(|refusal| at_fields(refusal, &image))
    }

    pub fn redefine(
        &mut self,
        definition: &Definition,
        cluster: &Cluster,
        formats: Formats,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let image = definition.image.clone().unwrap_or_default();
        let mut problems = Problems::default();
        // Only a change of the cluster's own architecture can leave it with an infra-env that does not suit it.
        let is_unsuited = ![self.infra_env().architecture, Architecture::Multi].contains(&cluster.architecture);
        let is_unsuited = is_unsuited && !cluster.imported;
        if is_unsuited {
            self.edit(context.now).architecture = cluster.architecture;
        }
        let own = self.infra_env().architecture;
        if image.architecture.is_some_and(|wanted| wanted.canonical() != own) {
            problems.invalid("cpu_architecture", format!("is {own} in the cluster's infra-env, and cannot change"));
        }
        let mut request = request(&image, &definition.cluster, cluster);
        let lags =
            definition.cluster.version.is_some() && self.infra_env().version.series() != cluster.version.series();
        if request.openshift_version.is_none() && cluster.is_before_install() && (lags || is_unsuited) {
            // Blank, it is chosen again for the cluster's version.
            request.openshift_version = Some(String::new());
        }
        let updated = self.update(&request, Some(cluster), formats.infra_env, problems, context);
        updated.map_err(|refusal| at_fields(refusal, &image))
    }
}
