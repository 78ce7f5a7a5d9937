//! Commands on a cluster's hosts, and the deletion of the cluster with them.

use std::sync::Arc;

use formwork_api::{
    agent::StepType,
    vocabulary::{Architecture, ClusterStatus, HostStage, HostStatus, Role, Severity},
};

use super::{Arrival, SentReply, check::host::Place};
use crate::{
    Context, Refusal,
    model::{ClusterState, Host, HostEntry, HostKey, InfraEnvState, JoinApproval, Listing, Membership},
};

impl ClusterState {
    /// Takes in a host that is enrolled or bound. To a running Kubernetes cluster that is a request to join.
    fn admit(
        &mut self,
        mut entry: HostEntry,
        approval: JoinApproval,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let cluster = self.cluster();
        if cluster.is_managed() && entry.host.runs_own_agent() {
            self.take_join_request(&mut entry, approval, context)?;
        } else if !cluster.is_before_install() && cluster.status != ClusterStatus::AddingHosts {
            let can_be_opened = cluster.status == ClusterStatus::Installed && !cluster.is_managed();
            let remedy = if can_be_opened { ": open it to more with actions/allow-add-hosts" } else { "" };
            let fault = format!("cluster {} is {}, so it takes no new hosts{remedy}", cluster.name, cluster.status);
            return Err(Refusal::Conflict(fault));
        }
        let key = entry.host.key;
        self.hosts.insert(entry)?;
        self.impose_role(key, context)
    }

    /// Gives a host the role that this kind of cluster fixes for it.
    pub(crate) fn impose_role(&mut self, key: HostKey, context: &Context<'_>) -> Result<(), Refusal> {
        let day2 = self.cluster().is_day2();
        let single = self.cluster().is_single_node_openshift();
        let member = self.hosts.get_mut(key)?;
        if !member.host.is_before_install() && member.host.status != HostStatus::Binding {
            return Ok(());
        }
        let host = member.edit(context.now);
        let day2 = day2 || host.is_joiner();
        host.day2 = day2;
        if day2 && host.role == Role::AutoAssign {
            host.role = Role::Worker;
        } else if single && !day2 {
            host.role = Role::Master;
            host.bootstrap = true;
        }
        Ok(())
    }

    /// A host that is new to a running Kubernetes cluster waits for an administrator's approval.
    pub fn register(&mut self, arrival: &Arrival, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.enrol(arrival, JoinApproval::Awaited, context)
    }

    /// A host registers, for the first time or again.
    pub fn enrol(
        &mut self,
        arrival: &Arrival,
        approval: JoinApproval,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        // A removed member with another key has been installed anew, and has nothing left to undo.
        let is_reinstalled =
            |host: &Host| host.is_removed() && arrival.agent_key.is_some_and(|key| Some(key) != host.agent_key);
        if self.hosts.find(arrival.key).is_some_and(|entry| is_reinstalled(&entry.host)) {
            self.delete_host(arrival.key, context)?;
        }
        let Ok(entry) = self.hosts.get_mut(arrival.key) else {
            let entry = HostEntry::arrive(arrival, Some(self.id()), context);
            return self.admit(entry, approval, context);
        };
        entry.come_back(arrival, context)?;
        if approval == JoinApproval::Beforehand
            && let Membership::Asking(request) = &mut entry.edit(context.now).membership
        {
            request.approval = approval;
        }
        self.impose_role(arrival.key, context)
    }

    pub fn take_reply(&mut self, key: HostKey, sent: &SentReply, context: &mut Context<'_>) -> Result<(), Refusal> {
        let reply = &sent.fields;
        let earlier = self.hosts.get(key)?.host.clone();
        if earlier.is_removed() && (reply.step_type, reply.exit_code) == (Some(StepType::NodeReset), 0) {
            earlier.announce_kept_snapshot(&reply.output, context);
            return self.delete_host(key, context);
        }
        let needs =
            Place::Cluster { state: self, operators: &[] }.needs(&earlier, earlier.effective_role(), context.config);
        let was_unknown = earlier.macs.is_empty();
        let is_inventory = reply.step_type == Some(StepType::Inventory);
        let mut member = self.hosts.get(key)?.clone();
        let leases = member.take_reply(sent, needs.installation_disk_speed_threshold_ms, context)?;
        let host = &member.host;
        if host.role == Role::AutoAssign
            && host.is_before_install()
            && context.config.bootstrap_mac.is_some_and(|mac| host.macs.contains(&mac))
        {
            let host = member.edit(context.now);
            host.role = Role::Master;
            host.bootstrap = true;
        }
        if was_unknown && !member.host.macs.is_empty() {
            member.edit(context.now).listing = Listing::Pending;
        }
        let has_new_timings = member.judged && !Arc::ptr_eq(&member.host, &earlier);
        if has_new_timings {
            member.judged =
                member.is_unmoved(Place::Cluster { state: self, operators: &self.olm_operators() }, context.config);
        }
        member.note_if_idle(sent, &earlier);
        *self.hosts.get_mut(key)? = member;
        if is_inventory {
            self.recognise(key, context)?;
        }
        leases.map_or(Ok(()), |leases| self.take_leases(leases, context))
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
        self.hosts.put(member);
        Ok(())
    }

    fn day2_member(&mut self, key: HostKey, action: &str) -> Result<&mut HostEntry, Refusal> {
        let member = self.hosts.get_mut(key)?;
        match member.host.day2 {
            true if member.host.is_joiner() => Err(Refusal::Conflict(format!(
                "host {} asked to join: use `formwork joins approve` or `formwork member remove`",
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
        host.role = host.effective_role();
        host.installer_image = context.config.installer_image.clone();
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
        if self.cluster().is_managed() && !member.host.is_outside() {
            self.remember_departure(member.host.agent_key);
        }
        context.files.extend(super::logs::deletion(Some(key)));
        context.host_event(&member.host, "host_deregistered", Severity::Info, "deleted.");
        Ok(())
    }

    /// Takes a host that waits in its infra-env.
    pub fn bind(&mut self, pool: &mut InfraEnvState, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let mut member = pool.hosts.remove(key)?;
        let cluster = self.cluster();
        let name = member.host.name().into_owned();
        let own = pool.infra_env().architecture;
        if member.host.status != HostStatus::KnownUnbound {
            return Err(Refusal::Conflict(format!(
                "host {name} is {}; only a known-unbound host can be bound",
                member.host.status
            )));
        }
        if ![own, Architecture::Multi].contains(&cluster.architecture) && !cluster.imported {
            return Err(Refusal::invalid(
                "cluster_id",
                format!("the cluster's architecture is {}, and the host's is {own}", cluster.architecture),
            ));
        }
        let host = member.edit(context.now);
        host.cluster = Some(cluster.id);
        host.listing = Listing::Pending;
        context.host_event(host, "host_bind_succeeded", Severity::Info, format!("bound to cluster {}.", cluster.name));
        member.move_to(HostStatus::Binding, "Waiting for the host to register with its cluster.", context);
        // Last, as the events call it by the name in its inventory.
        member.edit(context.now).forget_reports();
        self.admit(member, JoinApproval::Awaited, context)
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
        host.membership = Membership::Candidate;
        host.settings.placement = Default::default();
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
        self.hosts.removed.clear();
        self.drop_attachment(context);
        self.operators.clear(context.now);
        self.edit(context.now).deleted_at = Some(context.now);
        Ok(())
    }
}
