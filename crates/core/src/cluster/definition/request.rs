//! A definition as the installer API's requests, and their problems back at the definition's fields.

use formwork_api::{
    definition::DefinedCluster,
    installer::cluster::{
        ClusterNetwork, ClusterSettings, DiskEncryption, IgnitionEndpoint, LoadBalancer, Network, Vip,
    },
};

use crate::{Problem, Problems, Refusal, json_text};

/// A request's field, and the definition's that it came from.
type Fields<'a> = &'a [(&'a str, &'a str)];

pub const CLUSTER_FIELDS: Fields<'static> = &[
    ("openshift_version", "cluster.version"),
    ("cpu_architecture", "cluster.architecture"),
    ("ocp_release_image", "cluster.release_image"),
    ("base_dns_domain", "cluster.domain"),
    ("control_plane_count", "cluster.control_planes"),
    ("api_vips", "cluster.vips.api"),
    ("ingress_vips", "cluster.vips.ingress"),
    ("vip_dhcp_allocation", "cluster.vips.from_dhcp"),
    ("cluster_networks", "cluster.pod_networks"),
    ("load_balancer.type", "cluster.load_balancer"),
    ("schedulable_masters", "cluster.schedulable_control_planes"),
    ("http_proxy", "cluster.proxy.http"),
    ("https_proxy", "cluster.proxy.https"),
    ("no_proxy", "cluster.proxy.no_proxy"),
    ("ssh_public_key", "cluster.ssh_keys"),
    ("additional_ntp_source", "cluster.additional_ntp_sources"),
    ("olm_operators", "cluster.operators"),
    ("", "cluster"),
];

/// Adds a refusal's problems, each under the first of `fields` that it is in; the empty one takes all that are left.
/// Nothing more is said of a field that had a problem before, since that would follow from it.
pub fn relocate(refusal: Refusal, fields: Fields<'_>, problems: &mut Problems) {
    let found = match refusal {
        Refusal::Invalid(found) => found.iter().cloned().collect(),
        other => vec![Problem { field: String::new(), message: other.to_string(), malformed: false }],
    };
    let earlier = problems.clone();
    for Problem { field, message, .. } in found {
        let moved = |&(from, to): &(&str, &str)| match field.strip_prefix(from)? {
            rest if rest.is_empty() || rest.starts_with(['.', '[']) => Some(format!("{to}{rest}")),
            rest => from.is_empty().then(|| format!("{to}.{rest}")),
        };
        let at = fields.iter().find_map(moved).unwrap_or(field);
        let at = at.replace(".network_yaml", ".nmstate").replace(".mac_interface_map", ".interfaces");
        // Items that are plain text in a definition are objects in a request.
        let at = [".ip", ".value", "_address"].iter().find_map(|end| at.strip_suffix(end)).unwrap_or(&at);
        let at = at.strip_suffix(".cidr").filter(|it| !it.contains("pod_networks")).unwrap_or(at);
        if !earlier.iter().any(|old| old.field == at) {
            problems.invalid(at, message);
        }
    }
}

pub fn each<T, U>(list: &Option<Vec<T>>, make: impl Fn(&T) -> U) -> Option<Vec<U>> {
    list.as_ref().map(|list| list.iter().map(make).collect())
}

pub fn joined(list: &Option<Vec<String>>, gap: &str) -> Option<String> {
    list.as_ref().map(|list| list.join(gap))
}

pub fn settings(wanted: &DefinedCluster) -> ClusterSettings {
    let (vips, proxy) = (wanted.vips.clone().unwrap_or_default(), wanted.proxy.clone().unwrap_or_default());
    let vip = |ip: &String| Vip { ip: ip.clone(), cluster_id: None, verification: None };
    let network = |cidr: &String| Network { cidr: cidr.clone(), cluster_id: None };
    ClusterSettings {
        base_dns_domain: wanted.domain.clone(),
        pull_secret: wanted.pull_secret.clone(),
        ssh_public_key: joined(&wanted.ssh_keys, "\n"),
        control_plane_count: wanted.control_planes,
        platform: wanted.platform.clone(),
        user_managed_networking: wanted.user_managed_networking,
        load_balancer: wanted.load_balancer.map(|kind| LoadBalancer { kind: Some(kind) }),
        network_type: wanted.network_type,
        cluster_networks: each(&wanted.pod_networks, |it| ClusterNetwork {
            cidr: it.cidr.clone(),
            host_prefix: it.host_prefix,
            cluster_id: None,
        }),
        service_networks: each(&wanted.service_networks, network),
        machine_networks: each(&wanted.machine_networks, network),
        api_vips: each(&vips.api, vip),
        ingress_vips: each(&vips.ingress, vip),
        vip_dhcp_allocation: vips.from_dhcp,
        ignition_endpoint: (wanted.ignition_endpoint.clone())
            .map(|it| IgnitionEndpoint { url: it.url, ca_certificate: it.ca_certificate }),
        no_proxy: joined(&proxy.no_proxy, ","),
        http_proxy: proxy.http,
        https_proxy: proxy.https,
        additional_ntp_source: joined(&wanted.additional_ntp_sources, ","),
        ntp_sources: joined(&wanted.ntp_sources, ","),
        olm_operators: wanted.operators.clone(),
        operator_bundles: wanted.operator_bundles.clone(),
        hyperthreading: wanted.hyperthreading,
        schedulable_masters: wanted.schedulable_control_planes,
        disk_encryption: wanted.disk_encryption.as_ref().map(|it| DiskEncryption {
            enable_on: it.roles,
            mode: it.mode,
            tang_servers: it.tang_servers.as_ref().map(json_text),
        }),
        tags: joined(&wanted.tags, ","),
        ..ClusterSettings::default()
    }
}
