//! A definition's `cluster` as a change to the spec, and problems back at the definition's keys.

use formwork_api::definition::{DefinedCluster, DefinedIgnitionEndpoint, DefinedProxy, DefinedTangServer};

use crate::{
    Problem, Problems, Refusal,
    model::TangServer,
    spec::change::{EncryptionChange, FirstNetworks, NetworksChange, OpenShiftChange, SpecChange},
};

/// The name that a problem has, and the definition's key for it.
type Fields<'a> = &'a [(&'a str, &'a str)];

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

/// A map that is left out changes none of its keys, and `{}` clears them all.
pub(super) fn cleared_if_empty<T: Clone + Default + PartialEq>(given: &Option<T>, cleared: T) -> T {
    match given {
        Some(given) if *given == T::default() => cleared,
        given => given.clone().unwrap_or_default(),
    }
}

pub(super) fn change_of(wanted: &DefinedCluster) -> SpecChange {
    let vips = wanted.vips.clone().unwrap_or_default();
    let blank = || Some(String::new());
    let no_proxy = DefinedProxy { http: blank(), https: blank(), no_proxy: Some(Vec::new()) };
    let proxy = cleared_if_empty(&wanted.proxy, no_proxy);
    let no_endpoint = DefinedIgnitionEndpoint { url: blank(), ca_certificate: blank() };
    let ignition = cleared_if_empty(&wanted.ignition_endpoint, no_endpoint);
    let tang_server = |it: &DefinedTangServer| TangServer { url: it.url.clone(), thumbprint: it.thumbprint.clone() };
    SpecChange {
        name: Some(wanted.name.clone()),
        base_domain: wanted.domain.clone(),
        pull_secret: wanted.pull_secret.clone(),
        control_plane_count: wanted.control_planes,
        schedulable_control_planes: wanted.schedulable_control_planes,
        platform: wanted.platform.clone(),
        user_managed_networking: wanted.user_managed_networking,
        networks: NetworksChange {
            machine: wanted.machine_networks.clone(),
            pods: each(&wanted.pod_networks, |network| (network.cidr.clone(), network.host_prefix)),
            services: wanted.service_networks.clone(),
            first: FirstNetworks::default(),
            api_vips: vips.api,
            ingress_vips: vips.ingress,
            dhcp_vips: vips.from_dhcp,
            load_balancer: wanted.load_balancer,
            plugin: wanted.network_type,
        },
        no_proxy: joined(&proxy.no_proxy, ","),
        http_proxy: proxy.http,
        https_proxy: proxy.https,
        tags: joined(&wanted.tags, ","),
        openshift: OpenShiftChange {
            ssh_keys: joined(&wanted.ssh_keys, "\n"),
            api_host: None,
            additional_ntp_sources: joined(&wanted.additional_ntp_sources, ","),
            ntp_sources: joined(&wanted.ntp_sources, ","),
            hyperthreading: wanted.hyperthreading,
            operators: wanted.operators.clone(),
            operator_bundles: wanted.operator_bundles.clone(),
            encryption: wanted.disk_encryption.as_ref().map(|it| EncryptionChange {
                roles: it.roles,
                mode: it.mode,
                tang_servers: each(&it.tang_servers, tang_server).map(Ok),
            }),
            ignition_url: ignition.url,
            ignition_ca: ignition.ca_certificate,
        },
    }
}
