//! The flags that `cluster create` and `cluster set` share.

use std::{net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::{
    ClusterId,
    installer::{
        FieldError,
        cluster::{ClusterNetwork, ClusterSettings, Network, Vip},
        file::{Manifest, ManifestCreate, ManifestUpdate},
    },
    vocabulary::{ManifestFolder, NetworkType},
};
use formwork_client::{Client, Error};
use ipnet::IpNet;

use crate::files::read_text;

#[derive(clap::Args)]
pub struct Settings {
    /// The API is api.NAME.DOMAIN
    #[arg(long, value_name = "DOMAIN")]
    base_domain: Option<String>,
    /// 1, 3 or 5 [default: 3]
    #[arg(long, value_name = "COUNT")]
    control_planes: Option<u8>,
    /// A free address on the hosts' network, for the Kubernetes API; in dual stack, one of each family
    #[arg(long, value_delimiter = ',', value_name = "ADDRESS")]
    api_vip: Vec<IpAddr>,
    /// Another, for applications
    #[arg(long, value_delimiter = ',', value_name = "ADDRESS")]
    ingress_vip: Vec<IpAddr>,
    /// The hosts' network [default: the one that holds the VIPs]
    #[arg(long, value_delimiter = ',', value_name = "CIDR")]
    machine_network: Vec<IpNet>,
    /// The pods' network, as CIDR or CIDR@PREFIX, where PREFIX is the length of each host's share
    #[arg(long, value_delimiter = ',', value_name = "CIDR", value_parser = pod_network)]
    pod_network: Vec<ClusterNetwork>,
    /// The Services' network
    #[arg(long, value_delimiter = ',', value_name = "CIDR")]
    service_network: Vec<IpNet>,
    /// The pod network's plugin; None leaves it to you
    #[arg(long, value_name = "TYPE")]
    network_type: Option<NetworkType>,
    /// Let ordinary pods run on control-plane nodes
    #[arg(long, value_name = "BOOL")]
    schedulable_control_planes: Option<bool>,
    #[arg(long, value_name = "URL", help = "The proxy for HTTP")]
    http_proxy: Option<String>,
    #[arg(long, value_name = "URL", help = "The proxy for HTTPS")]
    https_proxy: Option<String>,
    /// What to reach without the proxy, separated by commas
    #[arg(long, value_name = "LIST")]
    no_proxy: Option<String>,
    /// Registry credentials, which OpenShift requires
    #[arg(long, value_name = "FILE")]
    pull_secret_file: Option<PathBuf>,
    /// A public key, for OpenShift's `core` user
    #[arg(long, value_name = "FILE")]
    ssh_key_file: Option<PathBuf>,
    /// Kubernetes objects to apply during the install; may be repeated
    #[arg(long, value_name = "FILE")]
    manifest: Vec<PathBuf>,
}

/// Each field of the API that a flag sets.
const FLAGS: [(&str, &str); 16] = [
    ("openshift_version", "--version"),
    ("cpu_architecture", "--architecture"),
    ("base_dns_domain", "--base-domain"),
    ("control_plane_count", "--control-planes"),
    ("api_vips", "--api-vip"),
    ("ingress_vips", "--ingress-vip"),
    ("machine_networks", "--machine-network"),
    ("cluster_networks", "--pod-network"),
    ("service_networks", "--service-network"),
    ("network_type", "--network-type"),
    ("schedulable_masters", "--schedulable-control-planes"),
    ("http_proxy", "--http-proxy"),
    ("https_proxy", "--https-proxy"),
    ("no_proxy", "--no-proxy"),
    ("pull_secret", "--pull-secret-file"),
    ("ssh_public_key", "--ssh-key-file"),
];

/// A refusal, with each problem under its flag.
pub fn by_flag(error: Error) -> anyhow::Error {
    let line = |FieldError { field, message }: &FieldError| {
        let flag = FLAGS.iter().find(|(name, _)| field.split(['[', '.']).next() == Some(name));
        let place = flag.map_or(field.as_str(), |(_, flag)| flag);
        if place.is_empty() { message.clone() } else { format!("{place}: {message}") }
    };
    match &error {
        Error::Refused { errors, .. } if !errors.is_empty() => {
            anyhow!(errors.iter().map(line).collect::<Vec<_>>().join("\n"))
        }
        _ => error.into(),
    }
}

fn pod_network(text: &str) -> Result<ClusterNetwork> {
    let (cidr, prefix) = text.split_once('@').map_or((text, None), |(cidr, prefix)| (cidr, Some(prefix)));
    let cidr: IpNet = cidr.trim().parse()?;
    let prefix = prefix.map_or(Ok(if cidr.addr().is_ipv4() { 24 } else { 64 }), |prefix| prefix.trim().parse())?;
    Ok(ClusterNetwork { cidr: cidr.to_string(), host_prefix: Some(prefix), cluster_id: None })
}

/// `None`, which changes nothing, if there are no addresses.
pub fn vips(addresses: &[IpAddr]) -> Option<Vec<Vip>> {
    let vip = |ip: &IpAddr| Vip { ip: ip.to_string(), cluster_id: None, verification: None };
    (!addresses.is_empty()).then(|| addresses.iter().map(vip).collect())
}

/// `None`, which changes nothing, if there are no networks.
pub fn networks(cidrs: &[IpNet]) -> Option<Vec<Network>> {
    let network = |cidr: &IpNet| Network { cidr: cidr.to_string(), cluster_id: None };
    (!cidrs.is_empty()).then(|| cidrs.iter().map(network).collect())
}

impl Settings {
    pub fn request(&self) -> Result<ClusterSettings> {
        let read = |path: &Option<PathBuf>| path.as_deref().map(|p| read_text(p).map(|t| t.trim().into())).transpose();
        Ok(ClusterSettings {
            base_dns_domain: self.base_domain.clone(),
            control_plane_count: self.control_planes.map(Into::into),
            api_vips: vips(&self.api_vip),
            ingress_vips: vips(&self.ingress_vip),
            machine_networks: networks(&self.machine_network),
            cluster_networks: Some(self.pod_network.clone()).filter(|networks| !networks.is_empty()),
            service_networks: networks(&self.service_network),
            network_type: self.network_type,
            schedulable_masters: self.schedulable_control_planes,
            http_proxy: self.http_proxy.clone(),
            https_proxy: self.https_proxy.clone(),
            no_proxy: self.no_proxy.clone(),
            pull_secret: read(&self.pull_secret_file)?,
            ssh_public_key: read(&self.ssh_key_file)?,
            ..ClusterSettings::default()
        })
    }

    pub fn manifests(&self) -> Result<Vec<ManifestCreate>> {
        let mut manifests: Vec<ManifestCreate> = Vec::new();
        for path in &self.manifest {
            let content = BASE64_STANDARD.encode(read_text(path)?);
            let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if manifests.iter().any(|earlier| earlier.file_name == file_name) {
                bail!("two manifests are named {file_name}: rename one");
            }
            manifests.push(ManifestCreate { folder: ManifestFolder::Manifests, file_name, content });
        }
        Ok(manifests)
    }
}

/// Adds manifests to a cluster, replacing those of the same names.
pub async fn put_manifests(client: &Client, id: ClusterId, manifests: Vec<ManifestCreate>) -> Result<()> {
    let path = format!("/v2/clusters/{id}/manifests");
    let held: Vec<Manifest> = if manifests.is_empty() { Vec::new() } else { client.get(&path).await? };
    for manifest in manifests {
        let refused = format!("the server did not take {}", manifest.file_name);
        let stored = if held.iter().any(|old| old.folder == manifest.folder && old.file_name == manifest.file_name) {
            let ManifestCreate { folder, file_name, content } = manifest;
            let updated_content = Some(content);
            let update =
                ManifestUpdate { folder, file_name, updated_folder: None, updated_file_name: None, updated_content };
            client.patch::<Manifest>(&path, &update).await
        } else {
            client.post(&path, &manifest).await
        };
        stored.context(refused)?;
    }
    Ok(())
}
