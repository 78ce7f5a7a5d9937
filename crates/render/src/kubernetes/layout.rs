//! Decides each member's addresses and pod ranges, where the API is found, and what bypasses the proxy.

use std::{collections::BTreeMap, net::IpAddr};

use formwork_api::{
    ClusterId,
    node::spec::{ClusterSpec, Member, Overlay, Proxy, Vip, VipKind},
    release::Release,
    vocabulary::Role,
};

use formwork_core::{
    cluster::ClusterState,
    host::{Host, HostKey, hardware::Nic},
    network::{Family, PodNetwork},
    value,
};
use ipnet::IpNet;

use super::{Error, ManifestFile};

/// What the user chose for a cluster, and what its hosts turned out to be.
#[derive(Clone)]
pub struct Settings {
    pub id: ClusterId,
    pub name: String,
    pub base_domain: String,
    pub release: Release,
    pub hosts: Vec<HostSettings>,
    pub machine_networks: Vec<IpNet>,
    pub pod_networks: Vec<PodNetwork>,
    /// The family of the first is the cluster's primary one.
    pub service_networks: Vec<IpNet>,
    pub endpoint: Endpoint,
    pub schedulable_masters: bool,
    /// False for `network_type: None`.
    pub own_network: bool,
    pub proxy: value::Proxy,
    pub pull_secret: Option<String>,
    pub manifests: Vec<ManifestFile>,
    pub certificate_lifetime_seconds: u32,
}

#[derive(Clone, Debug)]
pub struct HostSettings {
    pub key: HostKey,
    pub name: String,
    pub control_plane: bool,
    pub labels: BTreeMap<String, String>,
    /// The addresses that it could be reached at, the likeliest first, each with the MTU of its link.
    pub addresses: Vec<(IpAddr, u32)>,
}

/// How clients reach the API.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// The nodes hold these addresses.
    Vips { api: Vec<IpAddr>, ingress: Vec<IpAddr> },
    /// The user's load balancer has these addresses.
    LoadBalancer(Vec<IpAddr>),
    /// At the address of a single control-plane node, else at `api.<name>.<domain>`, which the user provides.
    Unmanaged,
}

impl Settings {
    /// The settings of a cluster that is ready to be installed.
    pub fn of(
        state: &ClusterState,
        release: Release,
        manifests: Vec<ManifestFile>,
        certificate_lifetime_seconds: u32,
    ) -> Self {
        let cluster = state.cluster();
        let (settings, networks) = (&cluster.settings, &cluster.settings.networks);
        let endpoint = match &networks.api_vips {
            api if api.is_empty() || networks.user_managed => Endpoint::Unmanaged,
            api if networks.holds_vips() => Endpoint::Vips { api: api.clone(), ingress: networks.ingress_vips.clone() },
            api => Endpoint::LoadBalancer(api.clone()),
        };
        Self {
            id: cluster.id,
            name: cluster.name.clone(),
            base_domain: settings.base_domain.clone(),
            release,
            hosts: state.hosts.hosts().map(HostSettings::of).collect(),
            machine_networks: networks.machine.clone(),
            pod_networks: networks.pods.clone(),
            service_networks: networks.services.clone(),
            endpoint,
            schedulable_masters: settings.schedulable_masters,
            own_network: networks.plugin.is_none(),
            proxy: settings.proxy.clone(),
            pull_secret: settings.pull_secret.as_ref().map(|secret| secret.expose().into()),
            manifests,
            certificate_lifetime_seconds,
        }
    }
}

impl HostSettings {
    fn of(host: &Host) -> Self {
        let mut nics: Vec<&Nic> = host.hardware.iter().flat_map(|hardware| &hardware.nics).collect();
        nics.sort_by_key(|nic| !nic.has_carrier);
        let addresses = nics.iter().flat_map(|nic| {
            let mtu = u32::try_from(nic.mtu).unwrap_or_default();
            nic.addresses.iter().map(move |address| (address.addr(), mtu))
        });
        Self {
            key: host.key,
            name: host.name().into(),
            control_plane: host.effective_role() == Role::Master,
            labels: host.settings.labels.clone(),
            addresses: addresses.collect(),
        }
    }
}

pub(super) fn cluster(settings: &Settings) -> Result<ClusterSpec, Error> {
    let mut hosts: Vec<&HostSettings> = settings.hosts.iter().collect();
    hosts.sort_by_key(|host| (!host.control_plane, &host.name));
    let placed = hosts.iter().zip(0..=u16::MAX).map(|(host, slot)| member(settings, host, slot));
    let (members, mtus): (Vec<Member>, Vec<u32>) = placed.collect::<Result<_, _>>()?;
    let control_planes: Vec<&Member> = members.iter().filter(|member| member.control_plane).collect();
    let [first, others @ ..] = control_planes.as_slice() else {
        return Err(Error::Layout("no host is a control-plane node".into()));
    };

    let zone = format!("{}.{}", settings.name, settings.base_domain.trim_end_matches('.')).to_ascii_lowercase();
    let (api, vips): (&[IpAddr], Vec<Vip>) = match &settings.endpoint {
        Endpoint::Vips { api, ingress } => {
            let api_vips = api.iter().map(|&address| Vip { kind: VipKind::Api, address });
            (api, api_vips.chain(ingress.iter().map(|&address| Vip { kind: VipKind::Ingress, address })).collect())
        }
        Endpoint::LoadBalancer(api) => (api, Vec::new()),
        Endpoint::Unmanaged => (&[], Vec::new()),
    };
    let api_host = api.first().or(others.is_empty().then_some(&first.address));
    let names = [format!("api.{zone}"), format!("api-int.{zone}")];
    let link_mtu = mtus.into_iter().min().unwrap_or(1500);
    Ok(ClusterSpec {
        id: settings.id,
        name: settings.name.clone(),
        base_domain: settings.base_domain.clone(),
        release: settings.release.clone(),
        api_host: api_host.map_or_else(|| format!("api.{zone}"), IpAddr::to_string),
        api_aliases: names.iter().cloned().chain(api.iter().map(IpAddr::to_string)).collect(),
        pod_networks: pod_networks(settings)?.iter().map(|network| network.cidr).collect(),
        service_networks: settings.service_networks.clone(),
        overlay: settings.own_network.then_some(Overlay { vni: vni(settings.id), link_mtu }),
        proxy: settings.proxy.is_set().then(|| bypassing(settings, &members, api, &names)),
        certificate_lifetime_seconds: settings.certificate_lifetime_seconds,
        members,
        vips,
    })
}

/// The pod networks in the order of the service networks' families: Kubernetes takes one of each.
fn pod_networks(settings: &Settings) -> Result<Vec<PodNetwork>, Error> {
    let of_family = |service: &IpNet| {
        let wanted = Family::of(service.addr());
        let same = |cidr: &IpNet| Family::of(cidr.addr()) == wanted;
        let pods: Vec<&PodNetwork> = settings.pod_networks.iter().filter(|network| same(&network.cidr)).collect();
        match (pods.as_slice(), settings.service_networks.iter().filter(|cidr| same(cidr)).count()) {
            ([only], 1) => Ok(**only),
            (_, services) => Err(Error::Layout(format!(
                "Kubernetes takes one {wanted} cluster network and one service network, not {} and {services}",
                pods.len()
            ))),
        }
    };
    settings.service_networks.iter().map(of_family).collect()
}

/// A member, and the MTU of the link that carries its pods' traffic.
fn member(settings: &Settings, host: &HostSettings, slot: u16) -> Result<(Member, u32), Error> {
    let address_for = |service: &IpNet| {
        let wanted = Family::of(service.addr());
        let networks: Vec<&IpNet> =
            settings.machine_networks.iter().filter(|n| Family::of(n.addr()) == wanted).collect();
        let fits = |address: &IpAddr| networks.is_empty() || networks.iter().any(|network| network.contains(address));
        let found = host.addresses.iter().find(|(address, _)| Family::of(*address) == wanted && fits(address));
        found
            .copied()
            .ok_or_else(|| Error::Layout(format!("{} has no {wanted} address in a machine network", host.name)))
    };
    let addresses = settings.service_networks.iter().map(address_for).collect::<Result<Vec<_>, _>>()?;
    let &(address, mtu) = addresses.first().ok_or_else(|| Error::Layout("there is no service network".into()))?;
    let range_in = |network: PodNetwork| {
        let range = network.cidr.subnets(network.host_prefix).ok().and_then(|mut ranges| ranges.nth(slot.into()));
        range.ok_or_else(|| {
            let PodNetwork { cidr, host_prefix } = network;
            Error::Layout(format!("the cluster network {cidr} has no /{host_prefix} left for {}", host.name))
        })
    };
    let no_workers = settings.hosts.iter().all(|host| host.control_plane);
    let member = Member {
        infra_env_id: host.key.infra_env,
        host_id: host.key.id,
        name: host.name.clone(),
        slot,
        control_plane: host.control_plane,
        schedulable: !host.control_plane || settings.schedulable_masters || no_workers,
        address,
        secondary_address: addresses.get(1).map(|(address, _)| *address),
        overlay_address: address,
        pod_ranges: pod_networks(settings)?.into_iter().map(range_in).collect::<Result<_, _>>()?,
        labels: host.labels.clone(),
    };
    Ok((member, mtu))
}

/// Differs between clusters, and stays clear of the low numbers that people and other programs pick.
fn vni(cluster: ClusterId) -> u32 {
    let [a, b, c, ..] = *cluster.0.as_bytes();
    u32::from_be_bytes([0, a | 0x80, b, c])
}

fn bypassing(settings: &Settings, members: &[Member], api: &[IpAddr], names: &[String]) -> Proxy {
    let pods = settings.pod_networks.iter().map(|network| &network.cidr);
    let networks = settings.machine_networks.iter().chain(pods).chain(&settings.service_networks);
    let addresses = members.iter().flat_map(Member::addresses).chain(api.iter().copied());
    let strays = addresses.filter(|address| !settings.machine_networks.iter().any(|network| network.contains(address)));
    let inside = ["localhost", "127.0.0.1", "::1", ".svc", ".cluster.local"].map(String::from).into_iter();
    let inside = inside.chain(names.iter().cloned()).chain(networks.map(IpNet::to_string));
    let no_proxy = settings.proxy.no_proxy_with(inside.chain(strays.map(|address| address.to_string())));
    Proxy { http: settings.proxy.http.clone(), https: settings.proxy.https.clone(), no_proxy }
}
