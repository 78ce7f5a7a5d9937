//! Makes members of the hosts' seats, and decides their pod ranges, where the API is found and what bypasses the proxy.

use std::{collections::BTreeMap, net::IpAddr};

use formwork_api::{
    ClusterId,
    formation::Purpose,
    node::spec::{self, ClusterLayout, NodeLayout, Overlay, Phase, Provider, Proxy, Vip, VipKind},
    release::Release,
};

use formwork_core::{
    cluster::ClusterState,
    formation::{Formation, Seat},
    host::{Host, HostKey},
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
    /// False for `network_type: None`.
    pub own_network: bool,
    pub overlay_mtu: u32,
    pub provider: Option<Provider>,
    pub proxy: value::Proxy,
    pub pull_secret: Option<String>,
    pub manifests: Vec<ManifestFile>,
    pub certificate_lifetime_seconds: u32,
}

#[derive(Clone, Debug)]
pub struct HostSettings {
    pub key: HostKey,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub seat: Seat,
}

/// How clients reach the API.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// The nodes hold these addresses.
    Vips(Vec<Vip>),
    /// The user's load balancer has these addresses.
    LoadBalancer(Vec<IpAddr>),
    /// At the address of a single control-plane node, else at `api.<name>.<domain>`, which the user provides.
    Unmanaged,
}

impl Settings {
    /// The settings of a cluster whose hosts have their seats.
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
            _ if networks.holds_vips() => Endpoint::Vips(cluster.held_vips()),
            api => Endpoint::LoadBalancer(api.clone()),
        };
        Self {
            id: cluster.id,
            name: cluster.name.clone(),
            base_domain: settings.base_domain.clone(),
            release,
            hosts: state.seated().filter_map(HostSettings::of).collect(),
            machine_networks: networks.machine.clone(),
            pod_networks: networks.pods.clone(),
            service_networks: networks.services.clone(),
            endpoint,
            own_network: networks.plugin.is_none(),
            overlay_mtu: cluster.overlay_mtu(),
            provider: state.formation().and_then(Formation::provider_spec),
            proxy: settings.proxy.clone(),
            pull_secret: settings.pull_secret.as_ref().map(|secret| secret.expose().into()),
            manifests,
            certificate_lifetime_seconds,
        }
    }
}

impl HostSettings {
    /// Nothing, for a joiner that has not been admitted yet.
    fn of((host, seat): (&Host, &Seat)) -> Option<Self> {
        let (name, labels) = (host.name().into(), host.settings.labels.clone());
        (host.join.is_none() || seat.phase().is_some()).then(|| Self {
            key: host.key,
            name,
            labels,
            seat: seat.clone(),
        })
    }
}

pub(super) fn cluster(settings: &Settings) -> Result<ClusterLayout, Error> {
    let mut members = settings.hosts.iter().map(|host| member(settings, host)).collect::<Result<Vec<_>, _>>()?;
    members.sort_by_key(|member| member.slot);
    let control_planes: Vec<&NodeLayout> = members.iter().filter(|member| member.control_plane).collect();
    let [first, others @ ..] = control_planes.as_slice() else {
        return Err(Error::Layout("no host is a control-plane node".into()));
    };

    let zone = spec::zone(&settings.name, &settings.base_domain);
    let (api, vips): (Vec<IpAddr>, Vec<Vip>) = match &settings.endpoint {
        Endpoint::Vips(vips) => {
            (vips.iter().filter(|vip| vip.kind == VipKind::Api).map(|vip| vip.address).collect(), vips.clone())
        }
        Endpoint::LoadBalancer(api) => (api.clone(), Vec::new()),
        Endpoint::Unmanaged => (Vec::new(), Vec::new()),
    };
    let api_host = api.first().or(others.is_empty().then_some(&first.address));
    let names = [format!("api.{zone}"), format!("api-int.{zone}")];
    Ok(ClusterLayout {
        id: settings.id,
        name: settings.name.clone(),
        base_domain: settings.base_domain.clone(),
        release: settings.release.clone(),
        api_host: api_host.map_or_else(|| format!("api.{zone}"), IpAddr::to_string),
        api_aliases: names.iter().cloned().chain(api.iter().map(IpAddr::to_string)).collect(),
        pod_networks: pod_networks(settings)?.iter().map(|network| network.cidr).collect(),
        service_networks: settings.service_networks.clone(),
        overlay: settings.own_network.then_some(Overlay { vni: vni(settings.id), link_mtu: settings.overlay_mtu }),
        proxy: settings.proxy.is_set().then(|| bypassing(settings, &members, &api, &names)),
        certificate_lifetime_seconds: settings.certificate_lifetime_seconds,
        provider: settings.provider.clone(),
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

fn member(settings: &Settings, host: &HostSettings) -> Result<NodeLayout, Error> {
    let (seat, slot) = (&host.seat, host.seat.slot);
    let mut addresses = seat.addresses_of(Purpose::Mgmt);
    let homeless = || Error::Layout(format!("{} has no address in a machine network", host.name));
    let address = addresses.next().ok_or_else(homeless)?;
    let range_in = |network: PodNetwork| {
        let range = network.cidr.subnets(network.host_prefix).ok().and_then(|mut ranges| ranges.nth(slot.into()));
        range.ok_or_else(|| {
            let PodNetwork { cidr, host_prefix } = network;
            Error::Layout(format!("the cluster network {cidr} has no /{host_prefix} left for {}", host.name))
        })
    };
    Ok(NodeLayout {
        infra_env_id: host.key.infra_env,
        host_id: host.key.id,
        name: host.name.clone(),
        slot,
        control_plane: seat.control_plane,
        schedulable: seat.schedulable,
        address,
        secondary_address: addresses.next(),
        overlay_address: seat.addresses_of(Purpose::Overlay).next().unwrap_or(address),
        storage_address: seat.addresses_of(Purpose::Storage).next(),
        pod_ranges: pod_networks(settings)?.into_iter().map(range_in).collect::<Result<_, _>>()?,
        labels: host.labels.clone(),
        phase: seat.phase().unwrap_or(Phase::Settled),
        drain: seat.drain,
        recoveries: seat.recoveries,
        in_maintenance: false,
        reboots: 0,
    })
}

/// Differs between clusters, and stays clear of the low numbers that people and other programs pick.
fn vni(cluster: ClusterId) -> u32 {
    let [a, b, c, ..] = *cluster.0.as_bytes();
    u32::from_be_bytes([0, a | 0x80, b, c])
}

fn bypassing(settings: &Settings, members: &[NodeLayout], api: &[IpAddr], names: &[String]) -> Proxy {
    let pods = settings.pod_networks.iter().map(|network| &network.cidr);
    let networks = settings.machine_networks.iter().chain(pods).chain(&settings.service_networks);
    let addresses = members.iter().flat_map(NodeLayout::addresses).chain(api.iter().copied());
    let strays = addresses.filter(|address| !settings.machine_networks.iter().any(|network| network.contains(address)));
    let inside = ["localhost", "127.0.0.1", "::1", ".svc", ".cluster.local"].map(String::from).into_iter();
    let inside = inside.chain(names.iter().cloned()).chain(networks.map(IpNet::to_string));
    let no_proxy = settings.proxy.no_proxy_with(inside.chain(strays.map(|address| address.to_string())));
    Proxy { http: settings.proxy.http.clone(), https: settings.proxy.https.clone(), no_proxy }
}
