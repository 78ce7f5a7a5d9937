//! Records as the installer API shows them.

mod cluster;
mod conceal;
mod host;
mod validations;

pub use cluster::{cluster_json, monitored_operator};
pub use conceal::{Conceal, Secrets};
use formwork_api::installer::{Time, infra_env as wire};
use formwork_core::{json_text, model::InfraEnv, value::Proxy};
pub use host::{Detail, host};

use crate::http::INSTALLER_PREFIX;

/// JSON in a string, or the empty string for an empty list or map.
fn unless_empty(is_empty: bool, value: &impl serde::Serialize) -> String {
    if is_empty { String::new() } else { json_text(value) }
}

fn proxy(proxy: &Proxy) -> wire::Proxy {
    let no_proxy = Some(proxy.no_proxy.join(",")).filter(|list| !list.is_empty());
    wire::Proxy { http_proxy: proxy.http.clone(), https_proxy: proxy.https.clone(), no_proxy }
}

/// `image` is the URL of its discovery image, with when that expires.
pub fn infra_env(infra_env: &InfraEnv, image: Option<formwork_api::installer::file::PresignedUrl>) -> wire::InfraEnv {
    let networks = infra_env.static_networks.iter().map(|network| wire::StaticNetwork {
        network_yaml: network.yaml.clone(),
        mac_interface_map: (network.nics.iter())
            .map(|nic| wire::MacInterface { mac_address: nic.mac.into(), logical_nic_name: nic.name.clone() })
            .collect(),
    });
    let arguments = infra_env
        .kernel_arguments
        .iter()
        .map(|it| wire::KernelArgument { operation: wire::KernelOperation::Append, value: it.clone() });
    let (download_url, expires_at) = image.map(|image| (image.url, image.expires_at)).unwrap_or_default();
    wire::InfraEnv {
        kind: wire::InfraEnvKind::InfraEnv,
        id: infra_env.id,
        href: format!("{INSTALLER_PREFIX}/v2/infra-envs/{}", infra_env.id),
        name: infra_env.name.clone(),
        image_type: infra_env.image_type,
        cpu_architecture: infra_env.architecture,
        proxy: proxy(&infra_env.proxy),
        created_at: Time(infra_env.created_at),
        updated_at: Time(infra_env.updated_at),
        expires_at,
        cluster_id: infra_env.cluster,
        openshift_version: infra_env.version.to_string(),
        user_name: infra_env.owner.clone(),
        pull_secret_set: infra_env.pull_secret.is_some(),
        ssh_authorized_key: infra_env.ssh_keys.join("\n"),
        additional_ntp_sources: infra_env.time_sources.additional.join(","),
        ntp_sources: infra_env.time_sources.exclusive.join(","),
        static_network_config: unless_empty(networks.len() == 0, &networks.collect::<Vec<_>>()),
        rendezvous_ip: infra_env.rendezvous_ip.map(|address| address.to_string()).unwrap_or_default(),
        ignition_config_override: infra_env.ignition_override.clone(),
        kernel_arguments: unless_empty(arguments.len() == 0, &arguments.collect::<Vec<_>>()),
        additional_trust_bundle: infra_env.trust_bundle.clone(),
        network_discovery_delay_seconds: infra_env.discovery_delay_seconds,
        download_url,
    }
}
