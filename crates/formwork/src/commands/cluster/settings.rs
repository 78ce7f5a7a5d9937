//! The flags that `cluster create` and `cluster set` share.

use std::{net::IpAddr, path::PathBuf};

use anyhow::Result;
use formwork_api::{
    definition::{DefinedCluster, DefinedManifest, DefinedPodNetwork, DefinedProxy, DefinedVips, Definition},
    vocabulary::NetworkType,
};
use ipnet::IpNet;

use crate::{
    definition::{Places, Wanted},
    files::read_text,
};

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
    pod_network: Vec<DefinedPodNetwork>,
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
    /// Kubernetes objects to apply, in place of any file of the same name; may be repeated
    #[arg(long, value_name = "FILE")]
    manifest: Vec<PathBuf>,
}

/// Each part of a definition that a flag sets.
const FLAGS: [(&str, &str); 17] = [
    ("cluster.name", "NAME"),
    ("cluster.version", "--version"),
    ("cluster.architecture", "--architecture"),
    ("cluster.domain", "--base-domain"),
    ("cluster.control_planes", "--control-planes"),
    ("cluster.vips.api", "--api-vip"),
    ("cluster.vips.ingress", "--ingress-vip"),
    ("cluster.machine_networks", "--machine-network"),
    ("cluster.pod_networks", "--pod-network"),
    ("cluster.service_networks", "--service-network"),
    ("cluster.network_type", "--network-type"),
    ("cluster.schedulable_control_planes", "--schedulable-control-planes"),
    ("cluster.proxy.http", "--http-proxy"),
    ("cluster.proxy.https", "--https-proxy"),
    ("cluster.proxy.no_proxy", "--no-proxy"),
    ("cluster.pull_secret", "--pull-secret-file"),
    ("cluster.ssh_keys", "--ssh-key-file"),
];

fn pod_network(text: &str) -> Result<DefinedPodNetwork> {
    let (cidr, prefix) = text.split_once('@').map_or((text, None), |(cidr, prefix)| (cidr, Some(prefix)));
    let cidr: IpNet = cidr.trim().parse()?;
    let prefix = prefix.map_or(Ok(if cidr.addr().is_ipv4() { 24 } else { 64 }), |prefix| prefix.trim().parse())?;
    Ok(DefinedPodNetwork { cidr: cidr.to_string(), host_prefix: Some(prefix) })
}

/// A flag that is not given leaves its part out, which keeps the cluster's value.
fn if_given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn texts(values: &[impl ToString]) -> Option<Vec<String>> {
    if_given(values.iter().map(ToString::to_string).collect())
}

impl Settings {
    /// The definition that changes only what the flags name.
    pub fn wanted(&self, name: String) -> Result<Wanted> {
        let read = |path: &Option<PathBuf>| path.as_deref().map(read_text).transpose();
        let cluster = DefinedCluster {
            name,
            domain: self.base_domain.clone(),
            control_planes: self.control_planes.map(Into::into),
            vips: if_given(DefinedVips {
                api: texts(&self.api_vip),
                ingress: texts(&self.ingress_vip),
                from_dhcp: None,
            }),
            machine_networks: texts(&self.machine_network),
            pod_networks: if_given(self.pod_network.clone()),
            service_networks: texts(&self.service_network),
            network_type: self.network_type,
            schedulable_control_planes: self.schedulable_control_planes,
            proxy: if_given(DefinedProxy {
                http: self.http_proxy.clone(),
                https: self.https_proxy.clone(),
                no_proxy: self.no_proxy.as_ref().map(|list| list.split_terminator(',').map(Into::into).collect()),
            }),
            pull_secret: read(&self.pull_secret_file)?.map(|text| text.trim().into()),
            ssh_keys: read(&self.ssh_key_file)?.map(|text| vec![text.trim().into()]),
            ..DefinedCluster::default()
        };
        let mut flags = Vec::from(FLAGS.map(|(part, flag)| (part.to_owned(), flag.to_owned())));
        let mut manifests = Vec::new();
        for (index, path) in self.manifest.iter().enumerate() {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            manifests.push(DefinedManifest { name, content: read_text(path)?, folder: None });
            flags.push((format!("manifests[{index}]"), format!("--manifest {}", path.display())));
        }
        let definition = Definition {
            cluster,
            keep_other_manifests: if_given(!manifests.is_empty()),
            manifests: if_given(manifests),
            ..Definition::default()
        };
        Ok(Wanted { definition, places: Places::of_flags(flags) })
    }
}
