//! Carries drains and reboots on.

use formwork_api::formation::Removal;
use jiff::{SignedDuration, Timestamp};

use super::Progress;
use crate::{
    Context,
    deadline::{Watch, spoken},
    kubernetes::operations::Ending,
    model::{ClusterState, HostKey, PodHandling, Reboot, RebootStep, Seat, Work},
};

/// A large server can spend a quarter of an hour in its firmware.
const LONGEST_REBOOT: SignedDuration = SignedDuration::from_mins(30);
/// If no control-plane node can uncordon a Node for this long, its operation ends without that. One does when it can.
const LONGEST_RESUMPTION: SignedDuration = SignedDuration::from_mins(2);

/// What holds a drain up, as a sentence.
pub(super) fn awaited_by(drain: &Removal) -> Option<String> {
    if !drain.blocked_by.is_empty() {
        return Some(format!("It is blocked: {}.", drain.blocked_by.join("; ")));
    }
    drain.is_held_up().then(|| format!("Waiting for {}.", drain.waiting_for.join("; ")))
}

impl ClusterState {
    pub(super) fn awaited_by_drain(&self, key: HostKey) -> Option<String> {
        match self.hosts.find(key).and_then(|entry| entry.host.reports.drain.as_ref()) {
            Some(drain) => awaited_by(drain),
            None => Some("Waiting for the control plane to begin the drain.".into()),
        }
    }

    /// Ends a maintenance that an operation has begun, which then waits for [`Self::awaited_by_resumption`].
    pub(super) fn begin_resumption(&mut self, key: HostKey, context: &mut Context<'_>) {
        self.end_maintenance(key, context);
        let generation = self.next_generation();
        self.change_seat(key, context, |seat| seat.assigned_in = generation);
    }

    /// Something, until the node's Node is schedulable. The next drain needs that, and so does whoever waits for the end.
    pub(super) fn awaited_by_resumption(
        &self,
        key: HostKey,
        since: Timestamp,
        watch: &mut Watch,
        now: Timestamp,
    ) -> Option<String> {
        let generation = self.seat_of(key)?.assigned_in;
        let control_plane = self.seated().filter(|(_, seat)| seat.is_in_control_plane());
        let mut followed = control_plane.filter_map(|(host, _)| self.facts(host, now)?.nodes_followed_in);
        let is_over = followed.any(|followed| followed >= generation)
            || watch.passed(since.max(watch.up_since), LONGEST_RESUMPTION);
        (!is_over).then(|| format!("Waiting for {} to take pods again.", self.name_of(key)))
    }

    pub(super) fn advance_drain(&self, key: HostKey) -> Progress {
        let name = self.name_of(key);
        let done = || format!("{name} is drained. `formwork host resume {name}` lets it take pods again.");
        self.awaited_by_drain(key).map_or_else(|| Progress::Ended(Ending::Done(done())), Progress::Waiting)
    }

    /// What the cluster needs before it can do without the node.
    fn awaited_by_reboot(&self, key: HostKey, seat: &Seat, now: Timestamp) -> Option<String> {
        if self.restarting_nodes().any(|restarting| restarting == key) {
            return Some("Waiting for the node to restart its services.".into());
        }
        if !seat.control_plane {
            return None;
        }
        if self.voters(now).len() == 2 {
            return Some("Waiting for a third control-plane node: etcd would lose its quorum.".into());
        }
        self.control_plane_not_ready(key, now)
    }

    pub(super) fn advance_reboot(
        &mut self,
        reboot: &mut Reboot,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Progress {
        let key = reboot.host;
        let Some((host, seat)) = self.seated().find(|(host, _)| host.key == key) else { return Progress::Stepped };
        let name = host.name().into_owned();
        let done = || Progress::Ended(Ending::Done(format!("{name} has rebooted, and is healthy.")));
        match reboot.step {
            RebootStep::Waiting => {
                if let Some(awaited) = self.awaited_by_reboot(key, seat, context.now) {
                    return Progress::Waiting(awaited);
                }
                // Several nodes that are rebooted at once would leave their pods nowhere to go.
                if let Some(other) = self.other_reboot_under_way(key) {
                    return Progress::Waiting(format!("Waiting for the reboot of {}.", self.name_of(other)));
                }
                if reboot.pods == PodHandling::DrainAndResume {
                    self.begin_maintenance(key, context);
                }
                reboot.step = RebootStep::Draining;
            }
            RebootStep::Draining => {
                let drain = if reboot.pods == PodHandling::Leave { None } else { self.awaited_by_drain(key) };
                // A drain may take hours, and other members may fail meanwhile.
                if let Some(awaited) = drain.or_else(|| self.awaited_by_reboot(key, seat, context.now)) {
                    return Progress::Waiting(awaited);
                }
                self.change_seat(key, context, |seat| seat.reboots += 1);
                reboot.step = RebootStep::Rebooting { since: context.now };
            }
            RebootStep::Rebooting { since } => {
                let Some(trouble) = self.trouble(host, seat, context.now) else {
                    if reboot.pods != PodHandling::DrainAndResume {
                        return done();
                    }
                    self.begin_resumption(key, context);
                    reboot.step = RebootStep::Resuming { since: context.now };
                    return Progress::Stepped;
                };
                if watch.passed(since.max(watch.up_since), LONGEST_REBOOT) {
                    return Progress::Ended(Ending::failed(format!(
                        "{name} is not back after {}: {trouble}. Look at its console, and run `formwork host resume \
                         {name}` once it is back",
                        spoken(LONGEST_REBOOT)
                    )));
                }
                return Progress::Waiting(format!("Waiting for the node to come back: {trouble}."));
            }
            RebootStep::Resuming { since } => {
                return self.awaited_by_resumption(key, since, watch, context.now).map_or_else(done, Progress::Waiting);
            }
        }
        Progress::Stepped
    }

    fn other_reboot_under_way(&self, key: HostKey) -> Option<HostKey> {
        self.planned().running().find_map(|operation| match &operation.work {
            Work::Reboot(other) if other.host != key && other.step != RebootStep::Waiting => Some(other.host),
            _ => None,
        })
    }
}
