//! A cluster with its hosts, in the order and terms that the installer's inputs use.

use std::{collections::BTreeMap, net::IpAddr};

use formwork_api::vocabulary::Role;
use formwork_core::{
    model::{Cluster, Host, HostKey, InfraEnv},
    network::Family,
};
use ipnet::IpNet;

use super::{Site, node_ip};

pub struct Blueprint<'a> {
    pub cluster: &'a Cluster,
    /// Masters, then arbiters, then workers, each by name.
    pub hosts: Vec<&'a Host>,
    /// Those that name the cluster or gave it a host.
    pub infra_envs: Vec<&'a InfraEnv>,
    pub site: &'a Site,
    /// Each node's address with its prefix, where no machine network settles it.
    pub(super) node_ips: BTreeMap<HostKey, IpNet>,
}

impl<'a> Blueprint<'a> {
    pub fn new(
        cluster: &'a Cluster,
        mut hosts: Vec<&'a Host>,
        mut infra_envs: Vec<&'a InfraEnv>,
        site: &'a Site,
    ) -> Self {
        hosts.sort_by_cached_key(|host| host.place_in_install_config());
        infra_envs.sort_by_key(|env| (env.created_at, env.id));
        let networks = &cluster.spec.networks;
        let is_open = !cluster.needs_machine_network() || networks.user_load_balancer();
        let family = networks.families().first().copied().filter(|_| is_open);
        let node_ips = family.map(|family| node_ip::allocate(&hosts, family, &networks.machine)).unwrap_or_default();
        Self { cluster, hosts, infra_envs, site, node_ips }
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &'a Host> {
        self.hosts.iter().copied().filter(move |host| host.role_in_install_config() == role)
    }

    /// The roles that have a machine config pool.
    pub fn roles(&self) -> Vec<Role> {
        let has_arbiter = self.with_role(Role::Arbiter).next().is_some();
        [Role::Master, Role::Arbiter, Role::Worker]
            .into_iter()
            .filter(|role| *role != Role::Arbiter || has_arbiter)
            .collect()
    }

    /// Before an install has chosen one, the master that it would choose from.
    pub fn bootstrap(&self) -> Option<&'a Host> {
        self.hosts.iter().copied().find(|host| host.bootstrap).or_else(|| self.with_role(Role::Master).last())
    }

    /// The user's or the detected ones; failing those, the bootstrap host's own, one for each family.
    pub fn machine_networks(&self) -> Vec<IpNet> {
        let networks = &self.cluster.spec.networks;
        let Some(host) = self.bootstrap().filter(|_| networks.machine.is_empty()) else {
            return networks.machine.clone();
        };
        let own = |family: Family| {
            let allocated = self.node_ips.get(&host.key).copied();
            allocated.into_iter().chain(node_ip::addresses(host, family)).find(|net| Family::of_net(net) == family)
        };
        networks.families().into_iter().filter_map(own).map(|address| address.trunc()).collect()
    }

    /// The address by which the other nodes know the bootstrap host.
    pub fn bootstrap_ip(&self) -> Option<IpAddr> {
        let host = self.bootstrap()?;
        let in_machine_network = || {
            let hardware = host.hardware.as_ref()?;
            self.machine_networks().iter().find_map(|network| Some(hardware.address_in(network)?.1))
        };
        self.node_ips.get(&host.key).map(IpNet::addr).or_else(in_machine_network)
    }
}
