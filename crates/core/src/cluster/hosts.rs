//! Commands on a cluster's hosts, and the deletion of the cluster with them.

use formwork_api::{
    agent::{StepReply, StepType},
    installer::host::HostUpdate,
    vocabulary::{Architecture, ClusterStatus, HostStage, HostStatus, Role, Severity},
};

use super::ClusterState;
use crate::{
    Context, Problems, Refusal,
    check::host::Place,
    host::{Arrival, HostKey, Listing, Member},
    infra_env::InfraEnvState,
};

impl ClusterState {
    fn require_open(&self) -> Result<(), Refusal> {
        let cluster = self.cluster();
        let remedy = match cluster.status {
            _ if cluster.is_before_install() || cluster.status == ClusterStatus::AddingHosts => return Ok(()),
            ClusterStatus::Installed if !cluster.is_kubernetes() => ": open it to more with actions/allow-add-hosts",
            ClusterStatus::Installed => " but those that come with `formwork join`",
            _ => "",
        };
        Err(Refusal::Conflict(format!(
            "cluster {} is {}, so it takes no new hosts{remedy}",
            cluster.name, cluster.status
        )))
    }

    /// Gives a host the role that this kind of cluster fixes for it.
    pub(super) fn cast(&mut self, key: HostKey, context: &Context<'_>) -> Result<(), Refusal> {
        let (day2, single) = (self.cluster().is_day2(), self.cluster().is_single_node_openshift());
        let member = self.hosts.get_mut(key)?;
        if !member.host.is_before_install() && member.host.status != HostStatus::Binding {
            return Ok(());
        }
        let host = member.edit(context.now);
        let day2 = day2 || host.join.is_some();
        host.day2 = day2;
        if day2 && host.role == Role::AutoAssign {
            host.role = Role::Worker;
        } else if single && !day2 {
            (host.role, host.bootstrap) = (Role::Master, true);
        }
        Ok(())
    }

    pub fn register(&mut self, arrival: &Arrival, context: &mut Context<'_>) -> Result<(), Refusal> {
        if let Ok(member) = self.hosts.get_mut(arrival.key) {
            member.come_back(arrival, context)?;
        } else {
            self.require_open()?;
            self.hosts.insert(Member::arrive(arrival, Some(self.id()), context))?;
        }
        self.cast(arrival.key, context)
    }

    pub fn take_reply(&mut self, key: HostKey, reply: StepReply, context: &mut Context<'_>) -> Result<(), Refusal> {
        let host = &self.hosts.get(key)?.host;
        if host.removed && (reply.step_type, reply.exit_code) == (Some(StepType::NodeReset), 0) {
            host.announce_kept_snapshot(&reply.output, context);
            return self.delete_host(key, context);
        }
        let needs = Place::Cluster { state: self, operators: &[] }.needs(host, host.effective_role(), context.config);
        let was_unknown = host.macs.is_empty();
        let is_inventory = reply.step_type == Some(StepType::Inventory);
        let member = self.hosts.get_mut(key)?;
        let leases = member.take_reply(reply, needs.installation_disk_speed_threshold_ms, context)?;
        let host = &member.host;
        if host.role == Role::AutoAssign
            && host.is_before_install()
            && context.config.bootstrap_mac.is_some_and(|mac| host.macs.contains(&mac))
        {
            let host = member.edit(context.now);
            (host.role, host.bootstrap) = (Role::Master, true);
        }
        if was_unknown && !member.host.macs.is_empty() {
            member.edit(context.now).listing = Listing::Pending;
        }
        if is_inventory {
            self.recognise(key, context)?;
        }
        leases.map_or(Ok(()), |leases| self.take_leases(leases, context))
    }

    pub fn update_host(
        &mut self,
        key: HostKey,
        request: &HostUpdate,
        problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let mut member = self.hosts.get(key)?.clone();
        member.update(request, Some(self.cluster()), problems, context)?;
        self.hosts.0.insert(key, member);
        // An entry that has only a name may fit the host now.
        if request.host_name.is_some() {
            self.recognise(key, context)?;
        }
        self.cast(key, context)
    }

    pub fn take_progress(
        &mut self,
        key: HostKey,
        stage: HostStage,
        info: &str,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let mut member = self.hosts.get(key)?.clone();
        member.take_progress(stage, info, self.cluster(), context)?;
        self.hosts.0.insert(key, member);
        Ok(())
    }

    fn day2_member(&mut self, key: HostKey, action: &str) -> Result<&mut Member, Refusal> {
        let member = self.hosts.get_mut(key)?;
        match member.host.day2 {
            true if member.host.join.is_some() => Err(Refusal::Conflict(format!(
                "host {} came with a join token: use `formwork joins approve` or `formwork member remove`",
                member.host.name()
            ))),
            true => Ok(member),
            false => Err(Refusal::Conflict(format!(
                "host {} can be {action} only with its whole cluster",
                member.host.name()
            ))),
        }
    }

    /// Day 2: installs one host, with no preparation.
    pub fn install_host(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let member = self.day2_member(key, "installed")?;
        let host = member.edit(context.now);
        if host.status != HostStatus::Known {
            return Err(Refusal::Conflict(format!(
                "host {} is {}, not known. {}",
                host.name(),
                host.status,
                host.status_info
            )));
        }
        (host.role, host.installer_image) = (host.effective_role(), context.config.installer_image.clone());
        member.move_to(HostStatus::Installing, "The install is starting.", context);
        Ok(())
    }

    pub fn reset_host(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let member = self.day2_member(key, "reset")?;
        if member.host.is_before_install() && member.host.status != HostStatus::Known {
            return Err(Refusal::Conflict(format!(
                "host {} is {}: there is no install to reset",
                member.host.name(),
                member.host.status
            )));
        }
        member.reset(context);
        Ok(())
    }

    pub fn delete_host(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_unseated(key, context.now)?;
        let member = self.hosts.remove(key)?;
        context.files.extend(super::logs::deletion(Some(key)));
        context.host_event(&member.host, "host_deregistered", Severity::Info, "deleted.");
        Ok(())
    }

    /// Takes a host that waits in its infra-env.
    pub fn bind(&mut self, pool: &mut InfraEnvState, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let (mut member, cluster) = (pool.hosts.remove(key)?, self.cluster());
        let (name, own) = (member.host.name().into_owned(), pool.infra_env().architecture);
        if member.host.status != HostStatus::KnownUnbound {
            return Err(Refusal::Conflict(format!(
                "host {name} is {}; only a known-unbound host can be bound",
                member.host.status
            )));
        }
        self.require_open()?;
        if ![own, Architecture::Multi].contains(&cluster.architecture) && !cluster.imported {
            return Err(Refusal::invalid(
                "cluster_id",
                format!("the cluster's architecture is {}, and the host's is {own}", cluster.architecture),
            ));
        }
        let host = member.edit(context.now);
        host.cluster = Some(cluster.id);
        host.listing = Listing::Pending;
        host.forget_reports();
        context.host_event(host, "host_bind_succeeded", Severity::Info, format!("bound to cluster {}.", cluster.name));
        member.move_to(HostStatus::Binding, "Waiting for the host to register with its cluster.", context);
        self.hosts.insert(member)?;
        self.cast(key, context)
    }

    /// Gives a host back to its infra-env.
    pub fn unbind(&mut self, pool: &mut InfraEnvState, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_unseated(key, context.now)?;
        let mut member = self.hosts.remove(key)?;
        if pool.infra_env().cluster.is_some() {
            return Err(Refusal::Conflict(format!(
                "host {} is in the cluster that its infra-env names: delete it instead",
                member.host.name()
            )));
        }
        context.host_event(
            &member.host,
            "host_unbind_succeeded",
            Severity::Info,
            format!("unbound from cluster {}.", self.cluster().name),
        );
        self.record_change(context);
        let host = member.edit(context.now);
        host.ahead_at = None;
        host.left_history = host.runs_own_agent().then(|| self.cluster().history());
        let (status, info) = match host.is_before_install() || host.status == HostStatus::Binding {
            true => (HostStatus::Unbinding, "Waiting for the host to register again."),
            false if host.runs_own_agent() => {
                (HostStatus::UnbindingPendingUserAction, "Waiting for the host's agent to undo the install.")
            }
            false => (HostStatus::UnbindingPendingUserAction, "Boot the host from the discovery image again."),
        };
        (host.cluster, host.day2, host.role, host.suggested_role, host.bootstrap) = Default::default();
        (host.install_disk, host.progress, host.logs, host.reach, host.scan, host.reports) = Default::default();
        (host.seat, host.removed, host.settings.placement) = Default::default();
        (host.settings.disk, host.settings.pool, host.settings.ignition_token, host.settings.labels) =
            Default::default();
        host.settings.disk_hints = None;
        member.move_to(status, info, context);
        pool.hosts.insert(member)
    }

    /// Deletes the cluster and its hosts, but gives those of `pools` back. Its record and events stay until they are purged.
    pub fn delete(&mut self, pools: &mut [InfraEnvState], context: &mut Context<'_>) -> Result<(), Refusal> {
        let cluster = self.cluster();
        if cluster.status == ClusterStatus::Installing {
            return Err(Refusal::Conflict(format!("cluster {} is installing: cancel or reset it first", cluster.name)));
        }
        context.cluster_event(
            cluster.id,
            "cluster_deregistered",
            Severity::Info,
            format!("Cluster {} was deleted.", cluster.name),
        );
        for key in self.hosts.keys().collect::<Vec<_>>() {
            // A Kubernetes node that was given back would be wiped, and forgetting a cluster must not do that.
            let running = self.hosts.get(key).is_ok_and(|it| it.host.runs_own_agent() && !it.host.is_before_install());
            match pools
                .iter_mut()
                .find(|pool| pool.id() == key.infra_env && pool.infra_env().cluster.is_none() && !running)
            {
                Some(pool) => self.unbind(pool, key, context)?,
                None => drop(self.hosts.remove(key)),
            }
        }
        self.drop_attachment(context);
        self.operators.clear(context.now);
        self.edit(context.now).deleted_at = Some(context.now);
        Ok(())
    }
}
