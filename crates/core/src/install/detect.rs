//! Finds the machine network when the user has named none.

use std::collections::BTreeSet;

use formwork_api::{agent::probe::DhcpLeases, vocabulary::Severity};
use ipnet::IpNet;

use crate::{
    Context, Refusal,
    model::{ClusterState, hardware::Hardware},
    network::Family,
    value::listed,
};

impl ClusterState {
    pub(super) fn detect_machine_networks(&mut self, context: &mut Context<'_>) {
        let cluster = self.cluster();
        let networks = &cluster.spec.networks;
        let users_own = !networks.machine.is_empty() && !networks.machine_detected;
        if users_own || !cluster.is_before_install() || !cluster.needs_machine_network() {
            return;
        }
        let hosts: Vec<&Hardware> = self.hosts.hosts().filter_map(|host| host.hardware.as_deref()).collect();
        let all: BTreeSet<IpNet> = hosts.iter().flat_map(|hardware| hardware.networks()).collect();
        let find = |(index, family): (usize, Family)| {
            let mut of_family = all.iter().filter(|network| Family::of_net(network) == family);
            match networks.api_vips.get(index).filter(|_| networks.holds_vips()) {
                _ if networks.dhcp_vips => of_family.next().filter(|_| of_family.next().is_none()).copied(),
                Some(vip) => of_family.find(|network| network.contains(vip)).copied(),
                None if index == 0 && networks.holds_vips() => None,
                None if networks.user_load_balancer() && cluster.traits().spans_networks => None,
                None => shared_network(&hosts, family),
            }
        };
        // With nothing to go by, as while the only host reboots, what was found before stands.
        let found: Option<Vec<IpNet>> = networks.families().into_iter().enumerate().map(find).collect();
        if let Some(found) = found.filter(|found| *found != networks.machine) {
            let message = format!("The machine network is {}, going by the hosts' addresses.", listed(&found));
            context.cluster_event(cluster.id, "cluster_machine_network_detected", Severity::Info, message);
            let networks = &mut self.edit(context.now).spec.networks;
            networks.machine = found;
            networks.machine_detected = true;
            if networks.dhcp_vips {
                networks.forget_vips();
            }
        }
    }

    /// The VIPs that DHCP gave a host for the cluster.
    pub(super) fn take_leases(&mut self, leases: DhcpLeases, context: &mut Context<'_>) -> Result<(), Refusal> {
        let cluster = self.cluster();
        let (api, ingress) = (leases.api_vip_address.into(), leases.ingress_vip_address.into());
        let networks = &cluster.spec.networks;
        let same = networks.api_vips == [api] && networks.ingress_vips == [ingress];
        if !networks.dhcp_vips
            || (same
                && (&networks.api_lease, &networks.ingress_lease) == (&leases.api_vip_lease, &leases.ingress_vip_lease))
        {
            return Ok(());
        }
        if let Some(outside) =
            [api, ingress].iter().find(|vip| !networks.machine.first().is_some_and(|it| it.contains(*vip)))
        {
            return Err(Refusal::invalid(
                "output",
                format!("the leased address {outside} is outside the machine network"),
            ));
        }
        if !same && !cluster.is_before_install() {
            return Err(Refusal::Conflict(format!(
                "DHCP now gives {api} and {ingress}, but the VIPs cannot change once the install has begun"
            )));
        }
        if !same {
            let message = format!("DHCP gave the API VIP {api} and the ingress VIP {ingress}.");
            context.cluster_event(cluster.id, "api_ingress_vip_updated", Severity::Info, message);
        }
        let networks = &mut self.edit(context.now).spec.networks;
        networks.api_vips = vec![api];
        networks.ingress_vips = vec![ingress];
        networks.api_lease = leases.api_vip_lease;
        networks.ingress_lease = leases.ingress_vip_lease;
        Ok(())
    }
}

/// The one network of a family that all hosts are in; of several, the one with the first host's preferred gateway.
fn shared_network(hosts: &[&Hardware], family: Family) -> Option<IpNet> {
    let first = hosts.first()?;
    let everywhere =
        |network: &IpNet| Family::of_net(network) == family && hosts.iter().all(|it| it.address_in(network).is_some());
    let shared: Vec<IpNet> = first.networks().into_iter().filter(everywhere).collect();
    if let [only] = shared.as_slice() {
        return Some(*only);
    }
    let routes = first.default_routes().filter(|(_, gateway)| Family::of(*gateway) == family);
    let (route, gateway) = routes.min_by_key(|(route, _)| route.metric)?;
    // An IPv6 gateway is usually link-local, and then its NIC tells.
    let on_its_nic = |network: &&IpNet| first.address_in(network).is_some_and(|(nic, _)| nic.name == route.interface);
    shared.iter().find(|network| network.contains(&gateway)).or_else(|| shared.iter().find(on_its_nic)).copied()
}
