//! Brings the nodes' agents up to the server's own version. An agent tries the new program out by itself, and goes back
//! to its own if that does not work.

use jiff::{SignedDuration, Timestamp};

use super::Progress;
use crate::{
    Context,
    deadline::{Watch, spoken},
    kubernetes::operations::Ending,
    model::{AgentUpdate, ClusterState, HostKey, Retreat, Turn, Work},
    value::{Version, listed, message_tail},
};

/// Longer than an agent's download and its trial.
const LONGEST_TURN: SignedDuration = SignedDuration::from_mins(15);

impl ClusterState {
    /// Those that are silent or unhealthy are left until they are well, since a trial could prove nothing there.
    fn agents_older_than(&self, version: &Version, now: Timestamp) -> Vec<HostKey> {
        let mut nodes = self.in_turn_order();
        nodes.retain(|(host, seat)| {
            host.own_agent_version().is_some_and(|own| own < *version)
                && seat.is_staying()
                && self.trouble(host, seat, now).is_none()
        });
        nodes.into_iter().map(|(host, _)| host.key).collect()
    }

    pub(super) fn follow_servers_program(&mut self, context: &mut Context<'_>) {
        let program = context.config.own_program.as_ref();
        let Some((version, _)) = program.filter(|(_, built_for)| *built_for == self.cluster().architecture) else {
            return;
        };
        let is_behind =
            |(host, _): (&crate::model::Host, _)| host.own_agent_version().is_some_and(|own| own < *version);
        if !self.seated().any(is_behind) {
            if self.planned().stopped_agent_update.is_some() {
                self.planned_mut().stopped_agent_update = None;
            }
            return;
        }
        let is_running = self.planned().running().any(|operation| matches!(operation.work, Work::UpdateAgents(_)));
        let is_stopped = self.planned().stopped_agent_update.as_ref() == Some(version);
        if !is_running && !is_stopped && !self.agents_older_than(version, context.now).is_empty() {
            self.planned_mut().stopped_agent_update = None;
            let update = AgentUpdate { version: version.clone(), turns: Vec::new(), stop: None };
            self.begin_operation(format!("update the agents to {version}"), Work::UpdateAgents(update), context);
        }
    }

    pub(super) fn advance_agent_update(
        &mut self,
        id: u32,
        update: &mut AgentUpdate,
        watch: &mut Watch,
        now: Timestamp,
    ) -> Progress {
        let before = update.turns.len();
        update.turns.retain(|turn| {
            let name = self.name_of(turn.host);
            let fault = match self.answer_to(id, turn.host) {
                _ if self.seat_of(turn.host).is_none() => None,
                Some(answer) => answer.faults.first().map(|it| format!("{name} keeps its agent: {}", message_tail(it))),
                None if watch.passed(turn.since.max(watch.up_since), LONGEST_TURN) => {
                    Some(format!("The agent of {name} has not answered within {}", spoken(LONGEST_TURN)))
                }
                None => return true,
            };
            update.stop = fault.map(Retreat::Failed).or(update.stop.take());
            false
        });
        if update.turns.len() < before {
            return Progress::Stepped;
        }
        if !update.turns.is_empty() {
            let names = listed(update.turns.iter().map(|turn| self.name_of(turn.host)));
            return Progress::Waiting(format!("The new program is on trial on {names}."));
        }
        if let Some(stop) = &update.stop {
            self.planned_mut().stopped_agent_update = Some(update.version.clone());
            return Progress::Ended(match stop {
                Retreat::Failed(cause) => Ending::failed(cause),
                Retreat::Cancelled | Retreat::Superseded => {
                    Ending::Cancelled("The other agents stay as they are.".into())
                }
            });
        }
        let mut pending = self.agents_older_than(&update.version, now);
        let Some(&first) = pending.first() else {
            return Progress::Ended(Ending::Done(format!("The agent of every healthy node is {}.", update.version)));
        };
        let is_control_plane = self.seat_of(first).is_some_and(|seat| seat.control_plane);
        let for_control_plane = || self.control_plane_not_ready(first, now).filter(|_| is_control_plane);
        if let Some(awaited) = self.other_change().or_else(for_control_plane) {
            return Progress::Waiting(awaited);
        }
        pending.truncate(if is_control_plane { 1 } else { self.batch_size() });
        update.turns = pending.into_iter().map(|host| Turn { host, since: now }).collect();
        Progress::Stepped
    }
}
