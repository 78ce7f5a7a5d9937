//! Roles: which a cluster allows, and which it suggests for the hosts that were given none.

use formwork_api::vocabulary::Role;

use crate::{
    Config, Context,
    catalog::{feature, olm::Chosen},
    disk::GB,
    install::check::{self, Outcome, host::Place},
    model::{Cluster, ClusterState, Host, HostKey},
};

impl Cluster {
    pub(crate) fn allows_arbiter(&self, config: &Config) -> bool {
        config.arbiter_clusters
            && self.traits().roles.contains(&Role::Arbiter)
            && feature::is_available("TNA", self.feature_target())
    }

    pub(crate) fn allows_fencing(&self, config: &Config) -> Result<(), String> {
        match config.fencing_clusters {
            false => Err("two-node clusters with fencing are turned off on this server (TNF_CLUSTERS_SUPPORT)".into()),
            true if !self.traits().control_plane_counts.contains(&2)
                || !feature::is_available("TNF", self.feature_target()) =>
            {
                Err("two nodes with fencing need OpenShift 4.20 or later, on the platform baremetal or none".into())
            }
            true => Ok(()),
        }
    }

    pub(crate) fn allows_role(&self, role: Role, day2: bool, config: &Config) -> Result<(), String> {
        match role {
            Role::Arbiter if !self.allows_arbiter(config) => {
                Err("an arbiter needs OpenShift 4.19 or later on the platform baremetal (or none, from 4.22)".into())
            }
            Role::Worker | Role::Arbiter if self.is_single_node_openshift() && !day2 => {
                Err("the host of a single-node cluster is its master".into())
            }
            _ => Ok(()),
        }
    }
}

/// Small hosts sort first, so that the large ones are left for workloads.
fn weight(host: &Host) -> (bool, u128) {
    let Some(hardware) = &host.hardware else { return (false, 0) };
    let disks = hardware.inventory.disks.iter().filter(|disk| disk.size_bytes >= 100 * GB && !host.runs_own_agent());
    let disk_gib: u128 = disks.map(|disk| u128::from(disk.size_bytes >> 30)).sum();
    // A core counts as 10 GiB of memory, or 250 GiB of disk.
    let size = u128::from(hardware.cores()) * 250 + u128::from(hardware.usable_bytes() >> 30) * 25 + disk_gib;
    (!hardware.inventory.gpus.is_empty(), size)
}

impl ClusterState {
    fn can_be(&self, host: &Host, role: Role, operators: &[Chosen], config: &Config) -> bool {
        let needs = Place::Cluster { state: self, operators }.needs(host, role, config);
        let suits =
            |chosen: &Chosen| check::olm::host_outcome(chosen.operator, self, operators, host, role) == Outcome::Pass;
        host.hardware
            .as_ref()
            .is_some_and(|it| it.cores() >= needs.cpu_cores && check::host::enough_memory(it, needs.ram_mib))
            && (role != Role::Master || operators.iter().all(suits))
    }

    pub(super) fn suggest_roles(&mut self, operators: &[Chosen], context: &Context<'_>) {
        let cluster = self.cluster();
        let config = context.config;
        let given = |role: Role| self.hosts.hosts().filter(|host| host.role == role).count();
        let mut masters_wanted = usize::from(cluster.control_plane_count()).saturating_sub(given(Role::Master));
        let fenced = config.fencing_clusters && self.is_two_node_fenced();
        let mut arbiter_wanted = cluster.control_plane_count() == 2
            && given(Role::Arbiter) == 0
            && !fenced
            && cluster.allows_arbiter(config);
        let mut hosts: Vec<&Host> = self.hosts.hosts().filter(|host| host.is_before_install()).collect();
        hosts.sort_by_cached_key(|host| (host.settings.fencing.is_none(), weight(host), host.name().into_owned()));
        let mut changes: Vec<(HostKey, Option<Role>)> = Vec::new();
        for host in hosts {
            let suggested = match host.role {
                Role::AutoAssign if host.day2 => Some(Role::Worker),
                Role::AutoAssign if host.hardware.is_none() => None,
                Role::AutoAssign if masters_wanted > 0 && self.can_be(host, Role::Master, operators, config) => {
                    masters_wanted -= 1;
                    Some(Role::Master)
                }
                Role::AutoAssign if arbiter_wanted && self.can_be(host, Role::Arbiter, operators, config) => {
                    arbiter_wanted = false;
                    Some(Role::Arbiter)
                }
                Role::AutoAssign => Some(Role::Worker),
                role => Some(role),
            };
            changes.extend((suggested != host.suggested_role).then_some((host.key, suggested)));
        }
        for (key, suggested) in changes {
            if let Ok(member) = self.hosts.get_mut(key) {
                member.edit(context.now).suggested_role = suggested;
            }
        }
    }
}
