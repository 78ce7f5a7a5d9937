//! Finds each host its links and addresses.

use std::{collections::BTreeMap, net::IpAddr};

use formwork_api::{
    formation::{self as wire, Purpose, Topology},
    node::{spec::Vip, wiring::Attachment},
    vocabulary::{Role, Severity},
};
use ipnet::IpNet;
use jiff::Timestamp;

use super::{
    DEFAULT_MTU, allocate,
    links::{Site, carrier},
};
use crate::value::DistributionKind;
use crate::{
    Context, Problems, Refusal,
    model::{
        Cluster, ClusterState, Formation, Host, HostKey, Link, Membership, Network, Placement, Provider, Seat,
        Standing, hardware::Hardware,
    },
    network::Family,
};

/// Its number in the mgmt network, which it also gets in the others wherever it can.
fn host_number(seat: &Seat) -> u128 {
    seat.addresses.get(&Purpose::Mgmt).and_then(|all| all.first()).map_or(1, |own| allocate::number(*own))
}

/// What a host with these links and addresses is to set up. `mgmt_mtu` serves if the mgmt network names none.
pub fn wiring(networks: &[Network], provider: &Provider, seat: &Seat, mgmt_mtu: u32) -> Vec<Attachment> {
    let on = |purpose: Purpose, vlan: u16, mtu: u32| {
        let Link { interface, bond, .. } = carrier(&seat.links, purpose)?.clone();
        let addresses = seat.addresses.get(&purpose).cloned().unwrap_or_default();
        Some(Attachment { purpose, interface, bond, vlan, mtu, addresses, gateway: None, bridged: false })
    };
    let attach = |network: &Network| {
        let is_mgmt = network.purpose == Purpose::Mgmt;
        let mtu = network.mtu.unwrap_or(if is_mgmt { mgmt_mtu } else { DEFAULT_MTU });
        Some(Attachment { gateway: network.gateway.filter(|_| is_mgmt), ..on(network.purpose, network.vlan, mtu)? })
    };
    let bridged = provider.topology == Some(Topology::Bridged);
    let uplink = on(Purpose::Provider, provider.vlan, 0).map(|uplink| Attachment { bridged, ..uplink });
    networks.iter().filter_map(attach).chain(uplink).collect()
}

impl Cluster {
    /// Without a formation, mgmt is the machine network that the host is in, and the only network.
    pub(crate) fn networks_for(&self, hardware: Option<&Hardware>) -> (Vec<Network>, Provider) {
        if let Some(formation) = &self.spec.formation {
            return (formation.networks.clone(), formation.provider.clone());
        }
        let networks = &self.spec.networks;
        let of_family = |family: Family| {
            let all = networks.machine.iter().filter(|cidr| Family::of_net(cidr) == family);
            all.min_by_key(|cidr| hardware.is_none_or(|hardware| hardware.address_in(cidr).is_none())).copied()
        };
        let cidrs = networks.families().into_iter().filter_map(of_family).collect();
        let mgmt = Network { purpose: Purpose::Mgmt, cidrs, gateway: None, vlan: 0, mtu: None, first_mtu: None };
        (vec![mgmt], Provider::default())
    }

    /// What every member's link to the other members' pods carries.
    pub fn overlay_mtu(&self) -> u32 {
        let formation = self.spec.formation.as_ref();
        match formation.and_then(|formation| formation.network(Purpose::Overlay)) {
            Some(overlay) => overlay.mtu.unwrap_or(DEFAULT_MTU),
            None => formation.and_then(|it| it.networks.first()?.mtu).unwrap_or(self.install.link_mtu),
        }
    }

    /// Empty for a founder of a cluster with no formation, whose links are left as they are.
    pub fn wiring_of(&self, host: &Host) -> Vec<Attachment> {
        let Some(seat) = host.seat().filter(|_| self.spec.formation.is_some() || host.is_joiner()) else {
            return Vec::new();
        };
        let (networks, provider) = self.networks_for(None);
        let link_mtu = self.install.link_mtu;
        let carries_pods = networks.iter().all(|network| network.purpose != Purpose::Overlay);
        wiring(&networks, &provider, seat, if carries_pods { link_mtu } else { link_mtu.min(DEFAULT_MTU) })
    }
}

/// Who has each address that a new seat must not.
pub(crate) type Owners = BTreeMap<IpAddr, String>;

fn of_vips(vips: &[Vip]) -> impl Iterator<Item = (IpAddr, String)> {
    vips.iter().map(|vip| (vip.address, format!("the {} VIP", vip.kind)))
}

impl Formation {
    /// Its gateways and VIPs.
    pub(crate) fn owners(&self) -> Owners {
        let provider = self.provider_spec().and_then(|it| Some((it.gateway?, "the provider's gateway".into())));
        let gateways =
            self.networks.iter().filter_map(|it| Some((it.gateway?, format!("the gateway of {}", it.purpose))));
        provider.into_iter().chain(gateways).chain(of_vips(&self.vips)).collect()
    }
}

fn note_owner(owners: &mut Owners, host: &Host, seat: &Seat) {
    let whose = |(purpose, address)| (address, format!("the {purpose} address of {}", host.name()));
    owners.extend(seat.all_addresses().map(whose));
}

/// The links and addresses for a host. `model` is an earlier member's links.
pub(crate) fn place(
    site: Site<'_>,
    chosen: &Placement,
    model: &[Link],
    owners: &Owners,
    problems: &mut Problems,
) -> Seat {
    let mut links = if chosen.links.is_empty() { site.propose(model) } else { chosen.links.clone() };
    site.add_uplink(&mut links, problems);
    let mut seat = Seat { links, ..Seat::default() };
    let taken = owners.keys().copied().collect();
    for Network { purpose, cidrs, .. } in site.networks {
        if carrier(&seat.links, *purpose).is_none() {
            problems.invalid("links", format!("no link carries {purpose}: say which one does"));
        }
        for (index, cidr) in cidrs.iter().enumerate() {
            let field = ["mgmt.address", "mgmt.secondaryAddress"].get(index).filter(|_| *purpose == Purpose::Mgmt);
            let asked = chosen.mgmt.iter().copied().find(|address| cidr.contains(address));
            let own = site.hardware.addresses().filter(|(_, own)| cidr.contains(&own.addr()));
            let own = own.min_by_key(|(nic, own)| (owners.contains_key(&own.addr()), !nic.has_carrier));
            let fixed = asked.or(own.map(|(_, own)| own.addr()));
            let found = match fixed.map(|address| (address, owners.get(&address))) {
                Some((address, Some(owner))) => Err(format!("{address} is in use: it is {owner}")),
                Some((address, None)) => Ok(address),
                None => allocate::free(*cidr, host_number(&seat), &taken)
                    .next()
                    .ok_or_else(|| format!("the {purpose} network {cidr} has no free address")),
            };
            let Some(address) = problems.check(field.unwrap_or(&""), found) else { continue };
            seat.allotted.extend(fixed.is_none().then_some(address));
            seat.addresses.entry(*purpose).or_default().extend(IpNet::new(address, cidr.prefix_len()));
        }
    }
    seat
}

impl ClusterState {
    pub(crate) fn change_seat(&mut self, key: HostKey, context: &Context<'_>, change: impl FnOnce(&mut Seat)) {
        // Other hosts' trials and findings depend on this one's seat.
        self.edit(context.now);
        if let Some(seat) = self.hosts.get_mut(key).ok().and_then(|member| member.edit(context.now).seat_mut()) {
            change(seat);
        }
    }

    /// Gateways, VIPs, and the addresses of every host but `newcomer`.
    pub(crate) fn owners(&self, newcomer: HostKey) -> Owners {
        let others = || self.hosts.hosts().filter(|host| host.key != newcomer && !host.is_turned_away());
        let mut owners = Owners::new();
        for (host, hardware) in others().filter_map(|host| Some((host, host.hardware.as_ref()?))) {
            // A machine that only asks to join has no claim on an address yet: a trial finds out who answers for it.
            let own = hardware.addresses().filter(|_| !host.is_outside());
            owners.extend(own.map(|(_, own)| (own.addr(), format!("an address of {}", host.name()))));
        }
        for (host, seat) in others().filter_map(|host| Some((host, host.seat()?))) {
            note_owner(&mut owners, host, seat);
        }
        owners.extend(self.formation().into_iter().flat_map(Formation::owners));
        owners.extend(of_vips(&self.cluster().held_vips()));
        for address in self.possibly_held_addresses() {
            owners.entry(address).or_insert_with(|| "a VIP that is being moved".into());
        }
        owners
    }

    /// The seats that the hosts of a cluster would get if its install began now. Every problem names its host.
    pub(crate) fn founding_seats(&self, problems: &mut Problems) -> Vec<(HostKey, Seat)> {
        let cluster = self.cluster();
        let mut seats = Vec::<(HostKey, Seat)>::new();
        let mut hosts: Vec<(&Host, &Hardware)> =
            self.hosts.hosts().filter_map(|host| Some((host, host.hardware.as_deref()?))).collect();
        hosts.sort_by_cached_key(|(host, _)| (host.effective_role() != Role::Master, host.name().into_owned()));
        let chosen = hosts.iter().map(|(host, _)| &host.settings.placement.links).find(|links| !links.is_empty());
        let mut given = Owners::new();
        let schedulable = self.masters_schedulable();
        for ((host, hardware), slot) in hosts.iter().zip(0..=u16::MAX) {
            let (networks, provider) = cluster.networks_for(Some(hardware));
            let mut own = Problems::default();
            // Without a formation every host keeps the address that it has, and the checks have compared those.
            let mut owners = self.formation().map(|_| self.owners(host.key)).unwrap_or_default();
            owners.extend(given.clone());
            let site = Site { networks: &networks, provider: &provider, hardware };
            // A cluster's definition may have chosen it before the host was seen, and a NIC may have gone since.
            let placement = site.read(&host.settings.placement.request(), &mut own);
            let placement = if own.is_empty() { placement } else { Placement::default() };
            let seat = place(site, &placement, chosen.map_or(&[], Vec::as_slice), &owners, &mut own);
            cluster.refuse_changes_to_configured_links(site, &seat, &mut own);
            own.iter().for_each(|problem| problems.invalid("", format!("host {}: {}", host.name(), problem.message)));
            if self.formation().is_some() {
                note_owner(&mut given, host, &seat);
            }
            let control_plane = host.effective_role() == Role::Master;
            seats.push((host.key, Seat { slot, control_plane, schedulable: schedulable || !control_plane, ..seat }));
        }
        seats
    }

    /// As an install begins. With a formation, Kubernetes hosts then prove their links together.
    pub(crate) fn seat_founders(&mut self, context: &Context<'_>) -> Result<(), Refusal> {
        let standing = match (self.cluster().distribution(), self.formation()) {
            (DistributionKind::OpenShift, None) => return Ok(()),
            (DistributionKind::Kubernetes, Some(_)) => Standing::Proving,
            _ => Standing::Member,
        };
        let mut problems = Problems::default();
        let mut mtus = Vec::new();
        for (key, seat) in self.founding_seats(&mut problems) {
            let host = self.hosts.get_mut(key)?.edit(context.now);
            let nic = seat.addresses_of(Purpose::Mgmt).next().and_then(|own| host.hardware.as_ref()?.nic_with(own));
            mtus.extend(nic.and_then(|nic| u32::try_from(nic.mtu).ok()));
            host.membership = Membership::Seated(Box::new(Seat { standing, since: context.now, ..seat }));
        }
        self.edit(context.now).install.link_mtu = mtus.into_iter().min().unwrap_or(DEFAULT_MTU);
        problems.into_result()
    }

    /// The install is undone. Members become ordinary hosts, and machines that were never approved are forgotten.
    pub(crate) fn unseat_all(&mut self, context: &Context<'_>) {
        self.hosts.retain(|host| !host.is_outside());
        for entry in self.hosts.iter_mut().filter(|entry| entry.host.seat().is_some()) {
            let host = entry.edit(context.now);
            let was_joiner = host.is_joiner();
            let Membership::Seated(seat) = std::mem::take(&mut host.membership) else { continue };
            if was_joiner {
                host.day2 = false;
                host.settings.placement.links = seat.links;
            }
            // A worker that was to be promoted is not one of the control plane that the cluster counts on.
            if !seat.control_plane && host.role == Role::Master {
                host.role = Role::Worker;
            }
        }
    }

    /// A member of a running Kubernetes cluster must leave etcd before its record goes.
    pub(crate) fn require_unseated(&self, key: HostKey, now: Timestamp) -> Result<(), Refusal> {
        // It may have a seat that this record lacks.
        self.require_up_to_date(now)?;
        let host = &self.hosts.get(key)?.host;
        if self.cluster().is_managed() && host.seat().is_some_and(|seat| seat.phase().is_some()) {
            let name = host.name();
            return Err(Refusal::Conflict(format!("host {name} is a member: use `formwork member remove {name}`")));
        }
        Ok(())
    }

    /// Whether it is one running Kubernetes node, which may still record a formation.
    pub(crate) fn is_unformed_node(&self) -> bool {
        self.require_running().is_ok() && self.seated().count() == 1 && self.formation().is_none()
    }

    /// Says how a host meets the networks: before the install, or before a single node records its formation.
    pub fn place_host(
        &mut self,
        key: HostKey,
        request: &wire::Placement,
        problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.hosts.get(key)?;
        if !self.is_unformed_node() {
            self.require_editable("its hosts' links")?;
        }
        self.set_placement(key, request, problems, context)
    }

    /// Records a host's links and addresses, whatever the cluster is doing.
    pub(crate) fn set_placement(
        &mut self,
        key: HostKey,
        request: &wire::Placement,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let host = &self.hosts.get(key)?.host;
        let placement = match (self.formation(), host.hardware.as_deref()) {
            _ if self.is_unformed_node() => Placement::unchecked(request, &mut problems),
            (Some(Formation { networks, provider, .. }), Some(hardware)) => {
                Site { networks, provider, hardware }.read(request, &mut problems)
            }
            (None, _) => return Err(Refusal::Conflict("links need networks: record a formation first".into())),
            (_, None) => return Err(Refusal::Conflict(format!("{} has not described itself yet", host.name()))),
        };
        problems.into_result()?;
        if host.settings.placement != placement {
            let host = self.hosts.get_mut(key)?.edit(context.now);
            host.settings.placement = placement;
            context.host_event(host, "host_links_set", Severity::Info, "its links were set.");
        }
        Ok(())
    }
}
