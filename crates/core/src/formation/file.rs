//! `node.yaml`: what a founder says of its cluster and of itself. Every problem is noted, under the file's own keys.

use std::net::IpAddr;

use formwork_api::{
    formation::{self as wire, Bond, Purpose, Topology},
    node::{spec::VipKind, wiring::Attachment},
};
use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Problems, Refusal,
    formation::{
        links::{Site, carrier},
        seat,
    },
    model::{Formation, hardware::Hardware},
    value::{Version, cluster_name, did_you_mean, dns_name, pasted, quoted},
    yaml,
};

/// A file that has no problem, on the machine that it is for.
#[derive(Debug)]
pub struct NodeFile {
    pub name: String,
    pub domain: String,
    pub version: Option<String>,
    /// Nothing for a single node.
    pub formation: Option<wire::Formation>,
    pub placement: wire::Placement,
    pub machine_networks: Vec<IpNet>,
    /// Where the server listens.
    pub address: IpAddr,
    /// What the machine needs for that: its mgmt link.
    pub wiring: Vec<Attachment>,
}

/// One value of the file, and the path to it.
#[derive(Clone)]
struct At<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> At<'a> {
    fn key(&self, name: &str) -> Self {
        let path = if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) };
        Self { value: &self.value[name], path }
    }

    fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// A mapping's values for `keys`, which are all that it may have.
    fn fields<const N: usize>(&self, keys: [&str; N], problems: &mut Problems) -> [Self; N] {
        if self.is_set() && !self.value.is_object() {
            problems.malformed(&self.path, format!("must be a mapping with the keys {}", keys.join(", ")));
        }
        // A key that begins with x- is a place for anchors.
        let is_known = |name: &str| keys.contains(&name) || (self.path.is_empty() && name.starts_with("x-"));
        for name in self.value.as_object().into_iter().flat_map(|it| it.keys()).filter(|it| !is_known(it)) {
            let shown: String = name.chars().take(80).collect();
            problems.malformed(&self.key(&shown).path, format!("is not a key here{}", did_you_mean(name, keys)));
        }
        keys.map(|name| self.key(name))
    }

    /// A value that is not a list is a list of one.
    fn items(&self) -> Vec<Self> {
        let Some(items) = self.value.as_array() else { return Vec::from_iter(self.is_set().then(|| self.clone())) };
        items.iter().enumerate().map(|(index, value)| Self { value, path: format!("{}[{index}]", self.path) }).collect()
    }

    fn text(&self, problems: &mut Problems) -> Option<String> {
        match self.value {
            Value::Null => {}
            Value::String(text) => return Some(pasted(text).into()),
            Value::Number(_) | Value::Bool(_) => problems.malformed(&self.path, "must be text: put it in quotes"),
            _ => problems.malformed(&self.path, "must be text"),
        }
        None
    }

    fn required(&self, problems: &mut Problems) -> String {
        if !self.is_set() {
            problems.malformed(&self.path, "is required");
        }
        self.text(problems).unwrap_or_default()
    }

    fn number(&self, problems: &mut Problems) -> Option<i64> {
        let number = self.value.as_i64().or_else(|| pasted(self.value.as_str()?).parse().ok());
        if self.is_set() && number.is_none() {
            problems.malformed(&self.path, "must be a whole number");
        }
        number
    }

    fn word<T: std::str::FromStr<Err = formwork_api::UnknownWord>>(&self, problems: &mut Problems) -> Option<T> {
        let text = self.text(problems)?;
        text.parse().map_err(|error| problems.malformed(&self.path, format!("is {}, and {error}", quoted(&text)))).ok()
    }
}

const PURPOSES: [Purpose; 3] = [Purpose::Mgmt, Purpose::Storage, Purpose::Overlay];

fn networks(at: &At<'_>, problems: &mut Problems) -> Vec<wire::Network> {
    let given = at.fields(PURPOSES.map(Purpose::as_str), problems);
    let read = |(purpose, at): (Purpose, At<'_>)| {
        let [cidr, secondary, gateway, vlan, mtu] =
            at.fields(["cidr", "secondary_cidr", "gateway", "vlan", "mtu"], problems);
        wire::Network {
            purpose,
            cidr: cidr.required(problems),
            secondary_cidr: secondary.text(problems),
            gateway: gateway.text(problems),
            vlan: vlan.number(problems),
            mtu: mtu.number(problems),
        }
    };
    PURPOSES.into_iter().zip(given).filter(|(_, at)| at.is_set()).map(read).collect()
}

fn vips(at: &At<'_>, problems: &mut Problems) -> Option<wire::Vips> {
    let mut vips = wire::Vips::default();
    let given = at.fields(["api", "ingress", "console", "dns", "registry", "provider_gw"], problems);
    VipKind::ALL.iter().zip(given).for_each(|(&kind, at)| *vips.slot(kind) = at.text(problems));
    at.is_set().then_some(vips)
}

fn link(at: &At<'_>, problems: &mut Problems) -> wire::Link {
    let [interface, bond, purposes] = at.fields(["interface", "bond", "purposes"], problems);
    let [ports, mode] = bond.fields(["ports", "mode"], problems);
    let ports = ports.items().iter().map(|port| port.required(problems)).collect();
    wire::Link {
        interface: interface.text(problems),
        bond: bond.is_set().then(|| Bond { ports, mode: mode.word(problems).unwrap_or_default() }),
        purposes: purposes.items().iter().filter_map(|purpose| purpose.word(problems)).collect(),
    }
}

/// The file's key for a field of the API.
pub fn key_of(field: &str, formation: &wire::Formation) -> String {
    const PLACES: [(&str, &str); 10] = [
        ("plannedControlPlaneSize", "cluster.planned_size"),
        ("networks", "cluster.networks"),
        ("vips", "cluster.vips"),
        ("secondaryVips", "cluster.secondary_vips"),
        ("providerVlan", "provider.vlan"),
        ("providerTopology", "provider.topology"),
        ("providerUpstreamInterface", "provider.upstream_interface"),
        ("transitCidr", "network.transit_cidr"),
        ("providerGatewayIp", "network.provider_gateway_ip"),
        ("floatingRanges", "network.floating_ranges"),
    ];
    let by_purpose = |field: String, (index, network): (usize, &wire::Network)| {
        field.replace(&format!("networks[{index}]"), &format!("networks.{}", network.purpose))
    };
    let field = formation.networks.iter().enumerate().fold(field.to_owned(), by_purpose);
    let moved = PLACES.iter().find_map(|(api, file)| Some(format!("{file}{}", field.strip_prefix(api)?)));
    let snake = |c: char| if c.is_ascii_uppercase() { format!("_{}", c.to_ascii_lowercase()) } else { c.into() };
    moved.unwrap_or(field).chars().map(snake).collect()
}

/// The uplink is the mgmt link unless another has the purpose provider, or the name `upstream_interface`.
fn place_uplink(
    formation: &mut wire::Formation,
    links: &mut Vec<wire::Link>,
    mgmt: Option<&str>,
    problems: &mut Problems,
) {
    let carries = |link: &wire::Link, purpose| link.purposes.contains(&purpose);
    let name = formation.provider_upstream_interface.clone();
    let mapped = links.iter().find(|link| carries(link, Purpose::Provider));
    if mapped.is_some_and(|link| name.is_some() && link.interface != name) {
        problems.invalid("providerUpstreamInterface", "is not the link that has the purpose provider");
    }
    let is_mgmt = mapped.map_or(name.is_none() || name.as_deref() == mgmt, |link| carries(link, Purpose::Mgmt));
    formation.provider_upstream_purpose = Some(if is_mgmt { Purpose::Mgmt } else { Purpose::Provider });
    if mapped.is_none() && !is_mgmt {
        match links.iter_mut().find(|link| link.interface == name) {
            Some(link) => link.purposes.push(Purpose::Provider),
            None => links.push(wire::Link { interface: name, bond: None, purposes: vec![Purpose::Provider] }),
        }
    }
}

impl NodeFile {
    pub fn read(text: &str, hardware: &Hardware) -> Result<Self, Refusal> {
        let document: Value =
            yaml::from_str(text).map_err(|error| Refusal::malformed("", format!("it is not YAML: {error}")))?;
        if document.is_null() {
            return Err(Refusal::malformed("", "it is empty"));
        } else if ["formation", "hosts"].iter().any(|key| document.get(key).is_some()) {
            return Err(Refusal::malformed("", "it is a cluster.yaml: give it to `formwork apply -f`"));
        }
        let (root, mut problems) = (At { value: &document, path: String::new() }, Problems::default());
        let p = &mut problems;
        let [cluster, provider, network, links, mgmt] =
            root.fields(["cluster", "provider", "network", "links", "mgmt"], p);
        let [name, domain, version, size, first_vips, second_vips, all_networks] =
            cluster.fields(["name", "domain", "version", "planned_size", "vips", "secondary_vips", "networks"], p);
        let [topology, vlan, upstream] = provider.fields(["topology", "vlan", "upstream_interface"], p);
        let [floating, transit, gateway] =
            network.fields(["floating_ranges", "transit_cidr", "provider_gateway_ip"], p);
        let [address, secondary] = mgmt.fields(["address", "secondary_address"], p);

        let (given_name, given_domain) = (name.required(p), domain.required(p));
        let undotted = |name: String| if name.contains('.') { Err("may have no dots".into()) } else { Ok(name) };
        let (name, domain) = (
            p.check(&name.path, cluster_name(&given_name).and_then(undotted)),
            p.check(&domain.path, dns_name(&given_domain)),
        );
        let version = version.text(p).inspect(|text| {
            if p.check(&version.path, text.parse::<Version>()).is_some_and(|parsed| parsed.series().0 != 1) {
                p.invalid(&version.path, "must be a version of Kubernetes, 1.x: OpenShift's hosts boot an image");
            }
        });
        let formation = wire::Formation {
            name: name.clone(),
            planned_control_plane_size: size.number(p),
            networks: networks(&all_networks, p),
            provider_vlan: vlan.number(p),
            provider_topology: topology.word::<Topology>(p),
            provider_upstream_interface: upstream.text(p),
            transit_cidr: transit.text(p),
            provider_gateway_ip: gateway.text(p),
            floating_ranges: floating.items().iter().map(|range| range.required(p)).collect(),
            vips: vips(&first_vips, p),
            secondary_vips: vips(&second_vips, p),
            ..wire::Formation::default()
        };
        let placement = wire::Placement {
            links: links.items().iter().map(|at| link(at, p)).collect(),
            mgmt: mgmt.is_set().then(|| wire::Mgmt { address: address.text(p), secondary_address: secondary.text(p) }),
        };
        let mut file = Self {
            name: name.unwrap_or_default(),
            domain: domain.unwrap_or_default(),
            version,
            formation: None,
            placement,
            machine_networks: Vec::new(),
            address: IpAddr::from([0; 4]),
            wiring: Vec::new(),
        };
        if all_networks.is_set() {
            if formation.planned_control_plane_size > Some(1) && !first_vips.is_set() {
                p.invalid(&first_vips.path, "is required, with api and ingress, for more than one control-plane node");
            }
            file.form(formation, hardware, p);
        } else {
            for at in
                [size, first_vips, second_vips, provider, network, links, secondary].iter().filter(|at| at.is_set())
            {
                p.invalid(
                    &at.path,
                    "needs cluster.networks: without them this is a single node, and records no formation",
                );
            }
            file.stay_single(hardware, p);
        }
        problems.into_result().map(|()| file)
    }

    fn stay_single(&mut self, hardware: &Hardware, problems: &mut Problems) {
        let routed = hardware.default_routes().next().map(|(route, _)| &route.interface);
        let own = hardware.addresses().min_by_key(|(nic, own)| (Some(&nic.name) != routed, own.addr().is_ipv6()));
        let found = match self.placement.mgmt.take().and_then(|mgmt| mgmt.address) {
            None => own.map(|(_, own)| own.addr()).ok_or_else(|| "this machine has no address".to_owned()),
            Some(text) => super::parse::address(&text).and_then(|address| {
                let missing = || format!("this machine does not have {address}; with cluster.networks it is given it");
                hardware.nic_with(address).map(|_| address).ok_or_else(missing)
            }),
        };
        self.address = problems.check("mgmt.address", found).unwrap_or(self.address);
        let own = hardware.addresses().find(|(_, own)| own.addr() == self.address);
        self.machine_networks.extend(own.map(|(_, own)| own.trunc()));
    }

    fn form(&mut self, mut request: wire::Formation, hardware: &Hardware, noted: &mut Problems) {
        let mut problems = Problems::default();
        let mut formation = Formation::parse(&request, Timestamp::UNIX_EPOCH, &mut problems);
        let sound = !problems.concern("networks") && !noted.concern("cluster.networks");
        let (networks, provider) = (formation.networks.clone(), formation.provider.clone());
        if self.placement.links.is_empty() {
            let proposed = Site { networks: &networks, provider: &provider, hardware }.propose(&[]);
            self.placement.links = proposed.iter().map(crate::model::Link::view).collect();
        }
        if provider.topology.is_some() {
            let mgmt = self.placement.links.iter().find(|link| link.purposes.contains(&Purpose::Mgmt));
            let mgmt = mgmt.and_then(|link| link.interface.clone());
            place_uplink(&mut request, &mut self.placement.links, mgmt.as_deref(), &mut problems);
            formation.provider.upstream_purpose = request.provider_upstream_purpose;
        }
        let site = Site { networks: &networks, provider: &formation.provider, hardware };
        let placement =
            wire::Placement { mgmt: self.placement.mgmt.clone().filter(|_| sound), ..self.placement.clone() };
        let chosen = site.read(&placement, &mut problems);
        if problems.is_empty() && noted.is_empty() {
            let seat = seat::place(site, &chosen, &[], &formation.owners(), &mut problems);
            if seat.addresses_of(Purpose::Mgmt).any(|address| seat.allotted.contains(&address)) {
                problems
                    .invalid("mgmt.address", "is required for each family in which this machine has no mgmt address");
            }
            self.address = seat.addresses_of(Purpose::Mgmt).next().unwrap_or(self.address);
            self.machine_networks = networks.iter().take(1).flat_map(|mgmt| mgmt.cidrs.clone()).collect();
            let link = carrier(&seat.links, Purpose::Mgmt).map(|link| &link.interface);
            self.wiring = seat::wiring(&networks, &formation.provider, &seat, 0);
            // An uplink that shares the link decides which device has the address.
            self.wiring.retain(|it| it.purpose == Purpose::Mgmt || (it.bridged && Some(&it.interface) == link));
        }
        problems.iter().for_each(|problem| noted.invalid(&key_of(&problem.field, &request), &problem.message));
        self.formation = Some(request);
    }
}
