//! Applies a change to a cluster's networks, and checks that the result hangs together.

use std::net::IpAddr;

use formwork_api::vocabulary::VipType;
use ipnet::IpNet;

use super::change::NetworksChange;
use crate::{
    Config, Problems,
    install::vip,
    network::{Family, Networks, PodNetwork, cidr, families},
    value::{listed, pasted, quoted},
};

/// More networks than this in one list are refused.
const MOST_NETWORKS: usize = 64;

fn cidrs(field: &str, networks: &[String], problems: &mut Problems) -> Vec<IpNet> {
    let read = |(index, network): (usize, &String)| cidr(&format!("{field}[{index}].cidr"), network, problems);
    networks.iter().enumerate().filter_map(read).collect()
}

fn vips(field: &str, vips: &[String], problems: &mut Problems) -> Vec<IpAddr> {
    let read = |(index, vip): (usize, &String)| {
        let complain =
            |_| problems.malformed(&format!("{field}[{index}].ip"), format!("{} is not an IP address", quoted(vip)));
        pasted(vip).parse().map_err(complain).ok()
    };
    vips.iter().enumerate().filter(|(_, vip)| !pasted(vip).is_empty()).filter_map(read).collect()
}

/// A deprecated field names the first of a list. Clients fill in its old default beside the list, so the list wins
/// then; any other disagreement is refused.
fn legacy<T: PartialEq + Copy>(
    (field, value): (&str, Option<T>),
    (list_field, listed): (&str, bool),
    (first, default): (Option<T>, Option<T>),
    problems: &mut Problems,
) -> Option<T> {
    let value = value?;
    if listed && first != Some(value) && default != Some(value) {
        problems.invalid(field, format!("disagrees with the first of {list_field}: send only {list_field}"));
    }
    (!listed).then_some(value)
}

fn set_first<T>(list: &mut Vec<T>, value: T) {
    match list.first_mut() {
        Some(first) => *first = value,
        None => list.push(value),
    }
}

impl Networks {
    pub(super) fn apply(&mut self, request: &NetworksChange, config: &Config, problems: &mut Problems) {
        let machine_before = self.machine.clone();
        if let Some(networks) = &request.machine {
            self.machine = cidrs("machine_networks", networks, problems);
            self.machine_detected = false;
        }
        if let Some(networks) = &request.services {
            self.services = cidrs("service_networks", networks, problems);
        }
        if let Some(networks) = &request.pods {
            self.pods.clear();
            for (index, (text, host_prefix)) in networks.iter().enumerate() {
                let Some(cidr) = cidr(&format!("cluster_networks[{index}].cidr"), text, problems) else {
                    continue;
                };
                let usual = config.default_pod_network(Family::of_net(&cidr)).host_prefix;
                self.pods.push(PodNetwork { cidr, host_prefix: host_prefix.unwrap_or(usual) });
            }
        }
        let dhcp_vips = request.dhcp_vips.unwrap_or(self.dhcp_vips);
        if dhcp_vips != self.dhcp_vips {
            self.forget_vips();
        }
        self.dhcp_vips = dhcp_vips;
        for (field, sent, kept) in [
            ("api_vips", &request.api_vips, &mut self.api_vips),
            ("ingress_vips", &request.ingress_vips, &mut self.ingress_vips),
        ] {
            let Some(sent) = sent.as_ref().map(|sent| vips(field, sent, problems)) else { continue };
            if !dhcp_vips {
                *kept = sent;
            } else if !sent.is_empty() && sent != *kept {
                problems.invalid(field, "cannot be set while vip_dhcp_allocation takes the VIPs from DHCP");
            }
        }
        self.load_balancer = request.load_balancer.unwrap_or(self.load_balancer);
        self.plugin = request.plugin.or(self.plugin);
        self.apply_first(request, config, problems);
        if dhcp_vips && self.machine != machine_before {
            self.forget_vips();
        }
        if self.machine_detected && (request.api_vips.is_some() || request.pods.is_some()) && !dhcp_vips {
            self.machine = Vec::new();
            self.machine_detected = false;
        }
    }

    fn apply_first(&mut self, request: &NetworksChange, config: &Config, problems: &mut Problems) {
        let mut read = |field: &'static str, text: Option<&str>| {
            (field, text.filter(|text| !pasted(text).is_empty()).and_then(|text| cidr(field, text, problems)))
        };
        let pods = read("cluster_network_cidr", request.first.pods.as_deref());
        let services = read("service_network_cidr", request.first.services.as_deref());
        let machine = read("machine_network_cidr", request.first.machine.as_deref());
        let prefix = ("cluster_network_host_prefix", request.first.host_prefix);
        // The defaults that clients fill in are those of the API's description, whatever this server's are.
        let described = Config::default();
        let usual = described.default_pod_network(Family::V4);
        let first = self.pods.first().copied();

        let list = ("cluster_networks", request.pods.as_ref().is_some_and(|list| !list.is_empty()));
        let cidr = legacy(pods, list, (first.map(|it| it.cidr), Some(usual.cidr)), problems);
        let prefix = legacy(prefix, list, (first.map(|it| it.host_prefix), Some(usual.host_prefix)), problems);
        if cidr.is_some() || prefix.is_some() {
            let family = cidr.or(first.map(|it| it.cidr)).map_or(Family::V4, |it| Family::of_net(&it));
            let base =
                first.filter(|it| Family::of_net(&it.cidr) == family).unwrap_or(config.default_pod_network(family));
            let network =
                PodNetwork { cidr: cidr.unwrap_or(base.cidr), host_prefix: prefix.unwrap_or(base.host_prefix) };
            set_first(&mut self.pods, network);
        }
        let list = ("service_networks", request.services.as_ref().is_some_and(|list| !list.is_empty()));
        let known = (self.services.first().copied(), Some(described.default_service_network(Family::V4)));
        if let Some(network) = legacy(services, list, known, problems) {
            set_first(&mut self.services, network);
        }
        let list = ("machine_networks", request.machine.as_ref().is_some_and(|list| !list.is_empty()));
        if let Some(network) = legacy(machine, list, (self.machine.first().copied(), None), problems) {
            set_first(&mut self.machine, network);
            self.machine_detected = false;
        }
    }

    /// For a new cluster: the default pod and service networks, of the families that the rest of the request uses.
    pub(crate) fn fill_defaults(&mut self, config: &Config) {
        let vips = self.api_vips.iter().map(|&vip| IpNet::from(vip));
        let given = self.pods.iter().map(|it| it.cidr).chain(self.services.iter().chain(&self.machine).copied());
        let families = Some(families(given.chain(vips))).filter(|it| !it.is_empty()).unwrap_or(vec![Family::V4]);
        if self.pods.is_empty() {
            self.pods = families.iter().map(|&family| config.default_pod_network(family)).collect();
        }
        if self.services.is_empty() {
            self.services = families.iter().map(|&family| config.default_service_network(family)).collect();
        }
    }

    pub(crate) fn forget_vips(&mut self) {
        (self.api_vips, self.ingress_vips, self.api_lease, self.ingress_lease) = Default::default();
    }

    /// What can never be right. `one_node` allows the smallest machine network.
    pub(crate) fn check(&self, one_node: bool, config: &Config, problems: &mut Problems) {
        let pods: Vec<IpNet> = self.pods.iter().map(|it| it.cidr).collect();
        let machine_bits = if one_node {
            1
        } else if self.user_load_balancer() {
            2
        } else {
            4
        };
        let lists = [
            ("cluster_networks", &pods, 7),
            ("service_networks", &self.services, 7),
            ("machine_networks", &self.machine, machine_bits),
        ];
        for (field, list, bits) in lists {
            if list.len() > MOST_NETWORKS {
                return problems.invalid(field, format!("has {} entries; the most is {MOST_NETWORKS}", list.len()));
            }
            for (index, network) in list.iter().enumerate() {
                let field = format!("{field}[{index}].cidr");
                let longest = network.max_prefix_len() - bits;
                if network.addr().is_unspecified() || network.addr().is_multicast() {
                    problems.invalid(&field, format!("{network} is not a network that machines can have addresses in"));
                } else if network.prefix_len() > longest {
                    problems.invalid(&field, format!("{network} is too small: use /{longest} or shorter"));
                } else if list[..index].contains(network) {
                    problems.invalid(&field, format!("{network} is listed twice"));
                } else if network.addr().is_ipv6() && !config.ipv6 {
                    problems.invalid(&field, "is IPv6, which this server has turned off (IPV6_SUPPORT)");
                }
            }
        }
        for (index, PodNetwork { cidr, host_prefix }) in self.pods.iter().enumerate() {
            let least = cidr.prefix_len();
            let most = cidr.max_prefix_len();
            if !(least..=most).contains(host_prefix) {
                let message = format!("a node's block of {cidr} must be from /{least} to /{most}, not /{host_prefix}");
                problems.invalid(&format!("cluster_networks[{index}].host_prefix"), message);
            }
        }
        // A list that lost a malformed entry would only bring false complaints from here on.
        if !["cluster_networks", "service_networks", "machine_networks"].iter().any(|field| problems.concern(field)) {
            self.check_stacks(problems);
        }
        if !problems.concern("api_vips") && !problems.concern("ingress_vips") {
            self.check_vips(problems);
        }
    }

    fn check_stacks(&self, problems: &mut Problems) {
        let stack = self.families();
        let one_each = self.holds_vips() || stack.len() > 1;
        for (field, list, one_each) in
            [("service_networks", &self.services, true), ("machine_networks", &self.machine, one_each)]
        {
            let own = families(list.iter().copied());
            if own != stack && !own.is_empty() && (own.len() > 1 || stack.len() > 1) && !stack.is_empty() {
                let own = listed(&own);
                let stack = listed(&stack);
                let rule = "dual stack needs both families in every list, in the same order";
                problems.invalid(field, format!("has {own} where cluster_networks has {stack}: {rule}"));
            } else if one_each && list.len() > own.len() {
                problems.invalid(field, "has several networks of one family; it may have one of each");
            }
        }
    }

    fn check_vips(&self, problems: &mut Problems) {
        let api = &self.api_vips;
        let ingress = &self.ingress_vips;
        if self.user_managed && (!api.is_empty() || !ingress.is_empty()) {
            let reason =
                "a single node, and a cluster with user-managed networking, hold no VIPs: leave both lists empty";
            return problems.invalid("api_vips", reason);
        }
        if api.len() != ingress.len() {
            let field = if api.len() < ingress.len() { "api_vips" } else { "ingress_vips" };
            return problems.invalid(field, "there must be as many ingress VIPs as API VIPs");
        }
        let stack = self.families();
        for (kind, field) in [(VipType::Api, "api_vips"), (VipType::Ingress, "ingress_vips")] {
            if self.vips(kind).len() > 2 {
                problems.invalid(field, "has more than one VIP of each family");
                continue;
            }
            for (index, &address) in self.vips(kind).iter().enumerate() {
                let field = format!("{field}[{index}].ip");
                if !stack.is_empty() && stack.get(index) != Some(&Family::of(address)) {
                    let family = Family::of(address);
                    let stack = listed(&stack);
                    problems.invalid(
                        &field,
                        format!("{address} is {family}, but VIPs must follow the cluster's networks: {stack}"),
                    );
                } else if kind == VipType::Ingress && api.contains(&address) && !self.user_load_balancer() {
                    problems
                        .invalid(&field, format!("{address} is the API VIP too: give ingress an address of its own"));
                } else if let Some(fault) = vip::misplaced(self, index, address) {
                    problems.invalid(&field, fault);
                }
            }
        }
    }
}
