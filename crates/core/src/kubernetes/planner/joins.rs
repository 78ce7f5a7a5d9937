//! Takes hosts into the cluster, and workers into the control plane. Control-plane nodes enter etcd one at a time.

use formwork_api::{
    formation::{Approval, MemberRole},
    vocabulary::{HostStatus, Role, Severity},
};

use super::Progress;
use crate::{
    Context, Problems, Refusal,
    deadline::Watch,
    kubernetes::{operations::Ending, trial::Verdict},
    model::{ClusterState, Host, HostKey, JoinApproval, Membership, Seat, Standing, Work},
};

impl ClusterState {
    /// Approves each host that was approved beforehand, once the cluster can take it. It is a worker unless its user
    /// has said otherwise, so that nobody gets the cluster's keys by being the first to come.
    pub(super) fn admit_enrolled_hosts(&mut self, context: &mut Context<'_>) {
        let approval_of = |host: &Host| {
            let Membership::Asking(request) = &host.membership else { return None };
            let role = if host.role == Role::Master { MemberRole::ControlPlane } else { MemberRole::Worker };
            let approval =
                Approval { role: Some(role), placement: host.settings.placement.request(), disks: Vec::new() };
            let is_due = request.approval == JoinApproval::Beforehand && host.status == HostStatus::Known;
            is_due.then(|| (host.key, approval, request.refusal.clone()))
        };
        for (key, approval, earlier) in self.hosts.hosts().filter_map(approval_of).collect::<Vec<_>>() {
            let refusal = match self.approve_join(key, &approval, Problems::default(), context) {
                Err(Refusal::Declined(_, problems) | Refusal::Invalid(problems)) if problems != earlier => problems,
                _ => continue,
            };
            let Ok(host) = self.hosts.get_mut(key).map(|entry| entry.edit(context.now)) else { continue };
            if let Membership::Asking(request) = &mut host.membership {
                request.refusal = refusal;
            }
        }
    }

    pub(super) fn advance_join(&mut self, key: HostKey, watch: &mut Watch, context: &mut Context<'_>) -> Progress {
        let Some(host) = self.hosts.find(key).map(|entry| entry.host.clone()) else { return Progress::Stepped };
        let Some(seat) = host.seat() else { return Progress::Stepped };
        let name = host.name();
        match seat.standing {
            Standing::Proving => match self.verdict(&host, seat, seat.since, watch) {
                Verdict::Awaited => return Progress::Waiting("Its links are on trial.".into()),
                Verdict::Readdressed(next) => self.change_seat(key, context, |seat| *seat = *next),
                Verdict::Passed => {
                    context.host_event(&host, "host_links_proven", Severity::Info, "its links passed their trial.");
                    self.change_seat(key, context, |seat| seat.standing = Standing::Queued);
                }
                Verdict::Failed(problems) => {
                    let message = format!("its join was refused. {problems}");
                    context.host_event(&host, "join_refused", Severity::Warning, message);
                    self.withdraw_approval(key, problems.clone(), context);
                    return Progress::Ended(Ending::Failed(problems));
                }
            },
            Standing::Queued => {
                if seat.control_plane
                    && let Some(awaited) = self.other_disturbance(key)
                {
                    return Progress::Waiting(awaited);
                }
                let revision = self.planned().good_revision;
                let upgraded = if seat.control_plane { self.parts_for_newcomer() } else { Default::default() };
                self.change_seat(key, context, |seat| {
                    seat.upgraded = upgraded;
                    seat.standing = Standing::Joining;
                    seat.revision = revision;
                });
                if let Ok(entry) = self.hosts.get_mut(key) {
                    entry.move_to(HostStatus::Installing, "The host is joining the cluster.", context);
                }
            }
            Standing::Joining if host.status == HostStatus::Error => {
                let cause = host.status_info.trim_end_matches('.');
                return Progress::Ended(Ending::failed(format!("{cause}. Run `formwork member remove {name}`")));
            }
            Standing::Joining if host.status != HostStatus::Installed => {
                let doing = if host.progress.info.is_empty() { &host.status_info } else { &host.progress.info };
                let doing =
                    if self.is_heard(&host, context.now) { doing.trim_end_matches('.') } else { "it is silent" };
                return Progress::Waiting(format!("Waiting for {name} to become a node: {doing}."));
            }
            Standing::Joining => self.change_seat(key, context, |seat| {
                seat.standing = Standing::Member;
                seat.disks.clear();
            }),
            Standing::Member | Standing::Promoting | Standing::Leaving => {
                return Progress::Ended(Ending::Done(format!("{name} is a member.")));
            }
        }
        Progress::Stepped
    }

    pub(super) fn begin_promotions(&mut self, context: &mut Context<'_>) {
        let is_due =
            |(host, seat): &(&Host, &Seat)| host.role == Role::Master && !seat.control_plane && seat.is_staying();
        for key in self.seated().filter(is_due).map(|(host, _)| host.key).collect::<Vec<_>>() {
            if !self.planned().running().any(|operation| operation.work == Work::Promote(key)) {
                let title = format!("make {} a control-plane node", self.name_of(key));
                self.begin_operation(title, Work::Promote(key), context);
            }
        }
    }

    pub(super) fn advance_promotion(&mut self, key: HostKey, context: &mut Context<'_>) -> Progress {
        let now = context.now;
        let Some((host, seat)) = self.seated().find(|(host, _)| host.key == key) else { return Progress::Stepped };
        let name = host.name();
        match seat.standing {
            Standing::Promoting if self.current_facts(host, seat, now).is_some_and(|facts| facts.api) => {
                self.change_seat(key, context, |seat| seat.standing = Standing::Member);
                Progress::Stepped
            }
            Standing::Promoting => {
                let trouble = self.trouble(host, seat, now).unwrap_or_default();
                Progress::Waiting(format!("Waiting for {name} to enter etcd: {trouble}."))
            }
            _ if seat.control_plane => Progress::Ended(Ending::Done(format!("{name} is a control-plane node."))),
            _ if host.role != Role::Master || !seat.is_staying() => {
                Progress::Ended(Ending::Cancelled("The node stays a worker.".into()))
            }
            _ => {
                // The node would start its control plane with settings that may yet be taken back.
                if let Some((rollout, _)) = self.rollout() {
                    return Progress::Waiting(format!("Waiting for operation {}.", rollout.id));
                }
                if self.restarting_nodes().any(|restarting| restarting == key) {
                    return Progress::Waiting("Waiting for the node to restart its services.".into());
                }
                if let Some(awaited) = self.control_plane_not_ready(key, now) {
                    return Progress::Waiting(awaited);
                }
                if let Some(trouble) = self.trouble(host, seat, now) {
                    return Progress::Waiting(format!("Waiting for the node to be healthy: {trouble}."));
                }
                let others = || self.seated().filter(|(other, _)| other.key != key).map(|(_, seat)| seat);
                let has_other_worker = others().any(|other| !other.control_plane && other.is_staying());
                let schedulable = !has_other_worker || others().all(|other| other.schedulable);
                let generation = self.next_generation();
                let upgraded = self.parts_for_newcomer();
                self.change_seat(key, context, |seat| {
                    seat.upgraded.extend(upgraded);
                    seat.standing = Standing::Promoting;
                    seat.control_plane = true;
                    seat.schedulable = schedulable;
                    seat.assigned_in = generation;
                });
                Progress::Stepped
            }
        }
    }

    /// If the user has not said, control-plane nodes stay as the install made them.
    pub(super) fn follow_wanted_schedulability(&mut self, context: &Context<'_>) {
        let spec = &self.cluster().spec;
        let schedulable = if spec.schedulable_masters {
            true
        } else if spec.kubernetes().is_some_and(|it| it.reserves_control_planes) {
            !self.seated().any(|(_, seat)| !seat.control_plane && seat.standing == Standing::Member)
        } else {
            return;
        };
        let differing = self.seated().filter(|(_, seat)| seat.control_plane && seat.schedulable != schedulable);
        for key in differing.map(|(host, _)| host.key).collect::<Vec<_>>() {
            self.change_seat(key, context, |seat| seat.schedulable = schedulable);
        }
    }

    pub(super) fn count_control_planes(&mut self, context: &Context<'_>) {
        let voters = self.seated().filter(|(_, seat)| seat.control_plane && seat.standing == Standing::Member);
        let count = u8::try_from(voters.count()).unwrap_or(u8::MAX);
        // A cluster that is reached by name, and has shrunk to one node, is still not a single node.
        let is_true_count = count > 1 || (count == 1 && !self.cluster().spec.networks.api_vips.is_empty());
        if is_true_count && count != self.cluster().control_plane_count() {
            self.edit(context.now).control_plane_size = Some(count);
        }
    }
}
