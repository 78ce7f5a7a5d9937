//! Links, addresses and routes. The only module that knows the netlink crates.

use std::{
    net::IpAddr,
    os::fd::{AsRawFd, BorrowedFd},
};

use anyhow::{Context, Result};
use formwork_api::formation::BondMode;
use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::{
    Handle, LinkBond, LinkBridge, LinkMessageBuilder, LinkUnspec, LinkVeth, LinkVlan, LinkVxlan, RouteMessageBuilder,
    packet_route::{
        AddressFamily,
        address::{AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage, AddressScope, CacheInfo},
        link::{
            self, InfoData, InfoKind, InfoVeth, InfoVlan, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
        },
        neighbour::NeighbourFlags,
        route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType},
    },
};

use super::Mac;

/// Marks the routes that the agent made, so that it never removes another's.
const OUR_ROUTES: RouteProtocol = RouteProtocol::Other(202);

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// The kernel's name for a virtual link's kind; absent for hardware.
    pub kind: Option<String>,
    pub mac: Option<Mac>,
    pub mtu: u32,
    /// As Go's `net` package names them, which is what the inventory reports.
    pub flags: Vec<&'static str>,
    pub has_carrier: bool,
    /// The bond or bridge that it is a port of.
    pub controller: Option<u32>,
    /// The link in this namespace that it is stacked on.
    pub parent: Option<u32>,
    pub vlan_id: Option<u16>,
    pub tunnel: Option<Tunnel>,
    /// Those that others can reach it at.
    pub addresses: Vec<IpNet>,
    /// Those of its addresses that lapse unless they are renewed, as one from DHCP does.
    pub leases: Vec<IpAddr>,
}

/// What cannot be changed about a VXLAN without making it anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub vni: u32,
    pub port: u16,
    pub local: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: IpNet,
    pub gateway: Option<IpAddr>,
    pub link: u32,
    /// The address that the host sends from, if the kernel is not to choose.
    pub source: Option<IpAddr>,
}

impl Route {
    pub fn to(destination: IpNet, gateway: Option<IpAddr>, link: u32) -> Self {
        Self { destination, gateway, link, source: None }
    }

    /// Its gateway is taken to be on its link.
    fn message(self, protocol: RouteProtocol) -> Result<RouteMessageBuilder<IpAddr>> {
        let route = RouteMessageBuilder::<IpAddr>::new().output_interface(self.link).protocol(protocol);
        let mut route = route.destination_prefix(self.destination.network(), self.destination.prefix_len())?;
        if let Some(source) = self.source {
            route = route.pref_source(source)?;
        }
        Ok(match self.gateway {
            Some(IpAddr::V6(gateway)) if gateway.is_unicast_link_local() => route.gateway(gateway.into())?,
            Some(gateway) => route.gateway(gateway)?.onlink(),
            None => route.scope(RouteScope::Link),
        })
    }
}

/// How long an added address lasts, and who may use it.
#[derive(Clone, Copy)]
pub enum AddressUse {
    Lasting,
    /// Never chosen as the source of traffic that leaves the host.
    Inward,
    /// Never chosen as a source, and gone after so many seconds unless it is added again.
    Lapsing(u32),
}

impl Link {
    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.addr() == address)
    }

    pub fn is_up(&self) -> bool {
        self.flags.contains(&"up")
    }

    /// Its address in the subnet of `target`.
    pub fn address_beside(&self, target: IpAddr) -> Option<IpAddr> {
        self.addresses.iter().find(|own| own.contains(&target)).map(IpNet::addr)
    }

    fn read(message: LinkMessage) -> Self {
        let names = [
            (LinkFlags::Up, "up"),
            (LinkFlags::Broadcast, "broadcast"),
            (LinkFlags::Loopback, "loopback"),
            (LinkFlags::Pointopoint, "pointtopoint"),
            (LinkFlags::Multicast, "multicast"),
            (LinkFlags::Running, "running"),
        ];
        let header = message.header;
        let mut link = Self {
            index: header.index,
            flags: names.into_iter().filter_map(|(flag, name)| header.flags.contains(flag).then_some(name)).collect(),
            has_carrier: header.flags.contains(LinkFlags::LowerUp),
            ..Self::default()
        };
        let elsewhere = message.attributes.iter().any(|attribute| matches!(attribute, LinkAttribute::LinkNetNsId(_)));
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Address(bytes) => link.mac = Mac::from_slice(&bytes),
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Controller(index) => link.controller = Some(index),
                LinkAttribute::Link(index) if !elsewhere && index != link.index => link.parent = Some(index),
                LinkAttribute::LinkInfo(facts) => facts.into_iter().for_each(|fact| link.read_kind(fact)),
                _ => {}
            }
        }
        link
    }

    fn read_kind(&mut self, fact: LinkInfo) {
        match fact {
            LinkInfo::Kind(kind) => self.kind = Some(kind.to_string()),
            LinkInfo::Data(InfoData::Vlan(facts)) => {
                self.vlan_id = facts.iter().find_map(|fact| if let InfoVlan::Id(id) = fact { Some(*id) } else { None });
            }
            LinkInfo::Data(InfoData::Vxlan(facts)) => {
                let tunnel = self.tunnel.insert(Tunnel { vni: 0, port: 0, local: IpAddr::from([0; 4]) });
                for fact in facts {
                    match fact {
                        InfoVxlan::Id(vni) => tunnel.vni = vni,
                        InfoVxlan::Port(port) => tunnel.port = port,
                        InfoVxlan::Local(local) => tunnel.local = local.into(),
                        InfoVxlan::Local6(local) => tunnel.local = local.into(),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
}

/// A netlink socket in the calling thread's network namespace, served by a task of the calling runtime.
#[derive(Clone)]
pub struct Netlink(Handle);

impl Netlink {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn links(&self) -> Result<Vec<Link>> {
        let links = self.0.link().get().execute().map_ok(Link::read).try_collect().await;
        let mut links: Vec<Link> = links.context("cannot list the network links")?;
        let unusable = AddressHeaderFlags::Dadfailed | AddressHeaderFlags::Tentative;
        for message in self.addresses().await? {
            let header = &message.header;
            let address = address_in(&message).and_then(|address| IpNet::new(address, header.prefix_len).ok());
            // For IPv6 this flag means a temporary address, which is no use to a node.
            let temporary =
                header.family == AddressFamily::Inet6 && header.flags.contains(AddressHeaderFlags::Secondary);
            let usable = matches!(header.scope, AddressScope::Universe | AddressScope::Site)
                && !header.flags.intersects(unusable)
                && !temporary;
            if let Some(link) = links.iter_mut().find(|link| usable && link.index == header.index) {
                link.addresses.extend(address);
                if !header.flags.contains(AddressHeaderFlags::Permanent) {
                    link.leases.extend(address.map(|address| address.addr()));
                }
            }
        }
        Ok(links)
    }

    async fn addresses(&self) -> Result<Vec<AddressMessage>> {
        self.0.address().get().execute().try_collect().await.context("cannot list the addresses")
    }

    /// Adds a lone address with no subnet, or renews its lifetime.
    pub async fn add_address(&self, link: u32, address: IpAddr, purpose: AddressUse) -> Result<()> {
        const FOREVER: u32 = u32::MAX;
        let mut request = self.0.address().add(link, address, IpNet::from(address).prefix_len()).replace();
        let message = request.message_mut();
        message.attributes.retain(|attribute| !matches!(attribute, AddressAttribute::Broadcast(_)));
        let mut lifetime = CacheInfo::default();
        lifetime.ifa_valid = if let AddressUse::Lapsing(seconds) = purpose { seconds } else { FOREVER };
        lifetime.ifa_preferred = lifetime.ifa_valid;
        match (address, purpose) {
            (IpAddr::V4(_), AddressUse::Inward) => message.header.scope = AddressScope::Host,
            (IpAddr::V6(_), AddressUse::Inward | AddressUse::Lapsing(_)) => lifetime.ifa_preferred = 0,
            _ => {}
        }
        if address.is_ipv6() {
            message.attributes.push(AddressAttribute::Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute));
        }
        message.attributes.push(AddressAttribute::CacheInfo(lifetime));
        request.execute().await.with_context(|| format!("cannot add the address {address}"))
    }

    /// Removes what [`Self::add_address`] added, if it is still there.
    pub async fn remove_address(&self, address: IpAddr) -> Result<()> {
        for message in self.addresses().await? {
            if address_in(&message) == Some(address) && message.header.prefix_len == IpNet::from(address).prefix_len() {
                let removal = self.0.address().del(message).execute().await;
                removal.with_context(|| format!("cannot remove the address {address}"))?;
            }
        }
        Ok(())
    }

    /// Adds an address with the route to its subnet. Whether it is free has been asked already.
    pub async fn add_subnet_address(&self, link: &Link, address: IpNet) -> Result<()> {
        let mut request = self.0.address().add(link.index, address.addr(), address.prefix_len()).replace();
        if address.addr().is_ipv6() {
            request.message_mut().attributes.push(AddressAttribute::Flags(AddressFlags::Nodad));
        }
        request.execute().await.with_context(|| format!("cannot add {address} to {}", link.name))
    }

    pub async fn remove_subnet_address(&self, link: &Link, address: IpNet) -> Result<()> {
        let is_it = |it: &AddressMessage| it.header.index == link.index && address_in(it) == Some(address.addr());
        for message in self.addresses().await?.into_iter().filter(is_it) {
            let removal = self.0.address().del(message).execute().await;
            removal.with_context(|| format!("cannot take {address} off {}", link.name))?;
        }
        Ok(())
    }

    /// The link is made as it would be by hand, down, with `mac` if one is given.
    async fn add_link(&self, mut link: LinkMessage, mac: Option<Mac>, what: String, module: &str) -> Result<()> {
        link.attributes.extend(mac.map(|mac| LinkAttribute::Address(mac.0.into())));
        link.header.flags = LinkFlags::empty();
        link.header.change_mask = LinkFlags::empty();
        match self.0.link().add(link).execute().await {
            Err(error) if errno(&error) == Some(libc::EOPNOTSUPP) => {
                Err(anyhow::anyhow!("cannot make {what}: the kernel lacks the module {module}"))
            }
            outcome => outcome.with_context(|| format!("cannot make {what}")),
        }
    }

    pub async fn add_bond(&self, name: &str, mode: BondMode, mac: Option<Mac>) -> Result<()> {
        let mode = match mode {
            BondMode::ActiveBackup => link::BondMode::ActiveBackup,
            BondMode::Lacp => link::BondMode::Ieee8023Ad,
            BondMode::RoundRobin => link::BondMode::BalanceRr,
            BondMode::Xor => link::BondMode::BalanceXor,
        };
        // Without a monitor, a bond goes on sending into a port that has lost its cable.
        self.add_link(LinkBond::new(name).mode(mode).miimon(100).build(), mac, format!("the bond {name}"), "bonding")
            .await
    }

    pub async fn add_vlan(&self, name: &str, parent: &Link, id: u16) -> Result<()> {
        self.add_link(LinkVlan::new(name, parent.index, id).build(), None, format!("the VLAN {name}"), "8021q").await
    }

    pub async fn add_bridge(&self, name: &str, mac: Option<Mac>) -> Result<()> {
        self.add_link(LinkBridge::new(name).build(), mac, format!("the bridge {name}"), "bridge").await
    }

    pub async fn set_controller(&self, port: &Link, controller: Option<&Link>) -> Result<()> {
        let change = LinkUnspec::new_with_index(port.index).controller(controller.map_or(0, |link| link.index)).build();
        let place = controller.map_or("no bond or bridge", |link| &link.name);
        self.0.link().set(change).execute().await.with_context(|| format!("cannot put {} in {place}", port.name))
    }

    pub async fn set_up(&self, link: &Link, up: bool) -> Result<()> {
        let change = LinkUnspec::new_with_index(link.index);
        let (change, way) = if up { (change.up(), "up") } else { (change.down(), "down") };
        self.0.link().set(change.build()).execute().await.with_context(|| format!("cannot bring {} {way}", link.name))
    }

    /// Adds a route that becomes the host's own, unless it has one like it.
    pub async fn offer_route(&self, route: Route, metric: u32) -> Result<()> {
        match self.0.route().add(route.message(RouteProtocol::Static)?.priority(metric).build()).execute().await {
            Err(error) if errno(&error) == Some(libc::EEXIST) => Ok(()),
            outcome => outcome.with_context(|| format!("cannot add a route to {}", route.destination)),
        }
    }

    /// Removes each route whose every next hop, with its metric, is `unwanted`.
    pub async fn remove_routes(&self, unwanted: impl Fn(&(Route, u32)) -> bool) -> Result<()> {
        for message in self.route_messages().await? {
            let hops = routes_in(&message);
            if !hops.is_empty() && hops.iter().all(&unwanted) {
                self.0.route().del(message).execute().await.context("cannot remove a route")?;
            }
        }
        Ok(())
    }

    pub async fn add_tunnel(&self, name: &str, tunnel: Tunnel, mac: Mac) -> Result<()> {
        let link = LinkVxlan::new(name, tunnel.vni).port(tunnel.port).learning(false).address(mac.0.into());
        let link = match tunnel.local {
            IpAddr::V4(local) => link.local(local),
            IpAddr::V6(local) => link.local6(local),
        };
        self.0.link().add(link.build()).execute().await.with_context(|| format!("cannot create the VXLAN {name}"))
    }

    pub async fn add_veth(&self, name: &str, peer: &str) -> Result<()> {
        self.0.link().add(LinkVeth::new(name, peer).build()).execute().await.context("cannot create a veth pair")
    }

    /// The pair's second end is made in another namespace, so that this one never sees it.
    pub async fn add_veth_into(&self, name: &str, mac: Mac, peer: &str, namespace: BorrowedFd<'_>) -> Result<()> {
        let inner = LinkUnspec::new_with_name(peer).setns_by_fd(namespace.as_raw_fd()).build();
        let pair = LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth).name(name.to_owned());
        let pair = pair.address(mac.0.into()).set_info_data(InfoData::Veth(InfoVeth::Peer(inner)));
        self.0.link().add(pair.build()).execute().await.context("cannot create a veth pair")
    }

    pub async fn bring_up(&self, link: &Link, mtu: u32) -> Result<()> {
        let change = LinkUnspec::new_with_index(link.index).mtu(mtu).up().build();
        self.0.link().set(change).execute().await.with_context(|| format!("cannot bring {} up at MTU {mtu}", link.name))
    }

    pub async fn remove_link(&self, link: &Link) -> Result<()> {
        self.0.link().del(link.index).execute().await.with_context(|| format!("cannot remove {}", link.name))
    }

    /// Has a VXLAN send frames for `mac` to the machine at `remote`.
    pub async fn add_tunnel_end(&self, link: u32, mac: Mac, remote: IpAddr) -> Result<()> {
        let entry = self.0.neighbours().add_bridge(link, &mac.0).destination(remote).flags(NeighbourFlags::Own);
        entry.replace().execute().await.with_context(|| format!("cannot add the tunnel to {remote}"))
    }

    pub async fn add_neighbour(&self, link: u32, address: IpAddr, mac: Mac) -> Result<()> {
        let entry = self.0.neighbours().add(link, address).link_layer_address(&mac.0);
        entry.replace().execute().await.with_context(|| format!("cannot add the neighbour {address}"))
    }

    /// The main table's routes, each with its metric. A route with several next hops comes once for each.
    pub async fn routes(&self) -> Result<Vec<(Route, u32)>> {
        Ok(self.route_messages().await?.iter().flat_map(routes_in).collect())
    }

    async fn route_messages(&self) -> Result<Vec<RouteMessage>> {
        let in_main = |message: &RouteMessage| {
            std::future::ready(
                message.header.table == RouteHeader::RT_TABLE_MAIN && message.header.kind == RouteType::Unicast,
            )
        };
        let routes = self.0.route().get(RouteMessage::default()).execute();
        routes.try_filter(in_main).try_collect().await.context("cannot list the routes")
    }

    /// Makes the agent's routes exactly `wanted`.
    pub async fn set_routes(&self, wanted: &[Route]) -> Result<()> {
        let mut missing = wanted.to_vec();
        for message in self.route_messages().await?.into_iter().filter(|message| message.header.protocol == OUR_ROUTES)
        {
            match routes_in(&message).first().and_then(|(route, _)| missing.iter().position(|wanted| wanted == route)) {
                Some(position) => drop(missing.swap_remove(position)),
                None => self.0.route().del(message).execute().await.context("cannot remove a route")?,
            }
        }
        for route in missing {
            let addition = self.0.route().add(route.message(OUR_ROUTES)?.build()).execute().await;
            addition.with_context(|| format!("cannot add a route to {}", route.destination))?;
        }
        Ok(())
    }
}

fn errno(error: &rtnetlink::Error) -> Option<i32> {
    if let rtnetlink::Error::NetlinkError(refusal) = error { refusal.to_io().raw_os_error() } else { None }
}

/// On a point-to-point link "address" is the far end, and "local" is ours.
fn address_in(message: &AddressMessage) -> Option<IpAddr> {
    message.attributes.iter().fold(None, |found, attribute| match attribute {
        AddressAttribute::Local(address) => Some(*address),
        AddressAttribute::Address(address) => found.or(Some(*address)),
        _ => found,
    })
}

fn routes_in(message: &RouteMessage) -> Vec<(Route, u32)> {
    let ip = |address: &RouteAddress| match *address {
        RouteAddress::Inet(address) => Some(IpAddr::from(address)),
        RouteAddress::Inet6(address) => Some(IpAddr::from(address)),
        _ => None,
    };
    let gateway_in = |attributes: &[RouteAttribute]| {
        attributes
            .iter()
            .find_map(|attribute| if let RouteAttribute::Gateway(via) = attribute { ip(via) } else { None })
    };
    let mut network = match message.header.address_family {
        AddressFamily::Inet => IpAddr::from([0_u8; 4]),
        AddressFamily::Inet6 => IpAddr::from([0_u8; 16]),
        _ => return Vec::new(),
    };
    let mut hops = Vec::new();
    let mut metric = 0;
    let mut source = None;
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => network = ip(address).unwrap_or(network),
            RouteAttribute::PrefSource(address) => source = ip(address),
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::Oif(link) => hops.push((*link, gateway_in(&message.attributes))),
            RouteAttribute::MultiPath(paths) => {
                hops.extend(paths.iter().map(|hop| (hop.interface_index, gateway_in(&hop.attributes))));
            }
            _ => {}
        }
    }
    let Ok(destination) = IpNet::new(network, message.header.destination_prefix_length) else { return Vec::new() };
    hops.into_iter().map(|(link, gateway)| (Route { destination, gateway, link, source }, metric)).collect()
}
