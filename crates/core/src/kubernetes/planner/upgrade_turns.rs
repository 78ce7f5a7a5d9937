//! One node's turn in an upgrade: it is drained if it must be, restarts its services, and passes or goes back.

use std::collections::BTreeMap;

use formwork_api::{node::programs::Part, vocabulary::Severity};
use jiff::{SignedDuration, Timestamp};

use super::{Progress, rollout::TurnOutcome, upgrades::Round};
use crate::{
    Context,
    deadline::{Watch, spoken},
    model::{
        ClusterState, HostKey, PodHandling, RebootStep, Retreat, Seat, Standing, Turn, TurnStep, UpgradeStep,
        UpgradeTurn, Work,
    },
    value::Version,
};

/// Pods may take long to end, but a drain that is held up for longer is not going to finish.
const LONGEST_DRAIN: SignedDuration = SignedDuration::from_mins(30);
const LARGEST_BATCH: usize = 20;

enum Step {
    Awaited(String),
    Taken,
    Over,
}

impl ClusterState {
    pub(crate) fn upgrade_turns(&self) -> &[UpgradeTurn] {
        match self.upgrade() {
            Some((_, upgrade)) => match &upgrade.step {
                UpgradeStep::Rolling { turns, .. } => turns,
                UpgradeStep::Rehearsing(_) | UpgradeStep::Snapshot(_) => &[],
            },
            None => &[],
        }
    }

    /// How many workers are disturbed at once: a quarter of them.
    pub(super) fn batch_size(&self) -> usize {
        (self.seated().filter(|(_, seat)| !seat.control_plane).count() / 4).clamp(1, LARGEST_BATCH)
    }

    /// Kubernetes requires a drain for a kubelet's new minor version. Pods with nowhere else to go are left running.
    pub(super) fn is_drained_for(&self, key: HostKey, seat: &Seat, goal: &Version) -> bool {
        let takes_pods = |other: &Seat| other.is_staying() && other.schedulable && !other.in_maintenance;
        self.version_of_part(seat, Part::Node).series() != goal.series()
            && self.seated().any(|(other, seat)| other.key != key && takes_pods(seat))
    }

    /// What a member that comes into the control plane now runs: etcd could not take an older one than it has.
    pub(super) fn parts_for_newcomer(&self) -> BTreeMap<Part, Version> {
        let members = self.seated().filter(|(_, seat)| seat.control_plane && seat.standing == Standing::Member);
        let oldest = |part: Part| {
            let oldest = members.clone().map(|(_, seat)| self.version_of_part(seat, part)).min();
            Some((part, oldest.filter(|&version| *version != self.cluster().version)?.clone()))
        };
        [Part::Etcd, Part::ControlPlane].into_iter().filter_map(oldest).collect()
    }

    /// What a change to any node has to wait for, while another operation is changing one.
    pub(super) fn other_change(&self) -> Option<String> {
        let changes_nodes = |work: &Work| match work {
            Work::Reboot(reboot) => reboot.step != RebootStep::Waiting,
            Work::Rollout(_) | Work::Links(_) | Work::Restore(_) => true,
            _ => false,
        };
        if let Some(other) = self.planned().running().find(|operation| changes_nodes(&operation.work)) {
            return Some(format!("Waiting for operation {}.", other.id));
        }
        if let Some(other) = self.disturbed_control_planes().first() {
            return Some(format!("Waiting until etcd is done with {}.", other.name()));
        }
        self.restarting_nodes().next().map(|other| format!("Waiting for the restart of {}.", self.name_of(other)))
    }

    /// The nodes that go next, or what the cluster needs first.
    fn next_to_upgrade(&self, round: &Round, now: Timestamp) -> Result<Vec<HostKey>, String> {
        self.other_change().map_or(Ok(()), Err)?;
        let force = self.cluster().wanted_upgrade().is_some_and(|wanted| wanted.force);
        let mut pending = round.pending.clone();
        for (host, seat) in self.in_turn_order() {
            if seat.is_departing() || seat.standing != Standing::Member {
                return Err(format!("Waiting for {} to join or leave.", host.name()));
            }
            let Some(trouble) = self.trouble(host, seat, now) else { continue };
            let is_pending = round.pending.contains(&host.key);
            // The new release may be the cure. A control-plane node that is broken already goes before a sound one.
            match self.current_facts(host, seat, now).filter(|_| force) {
                Some(_) if !seat.control_plane => {}
                Some(_) if is_pending && self.control_plane_not_ready(host.key, now).is_none() => {
                    pending = vec![host.key]
                }
                _ => return Err(format!("Waiting for the cluster to be healthy: {trouble}.")),
            }
        }
        let is_control_plane = |key: &HostKey| self.seat_of(*key).is_some_and(|seat| seat.control_plane);
        pending.truncate(if pending.first().is_some_and(is_control_plane) { 1 } else { self.batch_size() });
        Ok(pending)
    }

    pub(super) fn begin_turns(
        &mut self,
        round: &Round,
        goal: &Version,
        context: &mut Context<'_>,
    ) -> Result<Vec<UpgradeTurn>, String> {
        let turn_of = |key: HostKey| {
            let seat = self.seat_of(key)?;
            let mut parts = round.parts.to_vec();
            parts.retain(|part| Part::of_role(seat.control_plane).contains(part));
            let pods = match parts.contains(&Part::Node) && self.is_drained_for(key, seat, goal) {
                true if seat.in_maintenance => PodHandling::AwaitDrain,
                true => PodHandling::DrainAndResume,
                false => PodHandling::Leave,
            };
            let earlier = seat.upgraded.clone();
            Some(UpgradeTurn { host: key, parts, pods, earlier, step: TurnStep::Draining, since: Some(context.now) })
        };
        let turns: Vec<UpgradeTurn> =
            self.next_to_upgrade(round, context.now)?.into_iter().filter_map(turn_of).collect();
        for turn in turns.iter().filter(|turn| turn.pods == PodHandling::DrainAndResume) {
            self.begin_maintenance(turn.host, context);
        }
        Ok(turns)
    }

    pub(super) fn advance_turns(
        &mut self,
        turns: &mut Vec<UpgradeTurn>,
        stop: &mut Option<Retreat>,
        goal: &Version,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Progress {
        let mut has_moved = false;
        let mut awaited = Vec::new();
        for mut turn in std::mem::take(turns) {
            match self.advance_turn(&mut turn, stop, goal, watch, context) {
                Step::Awaited(what) => awaited.push(what),
                Step::Taken => has_moved = true,
                Step::Over => {
                    has_moved = true;
                    if turn.pods != PodHandling::DrainAndResume || turn.step == TurnStep::Resuming {
                        continue;
                    }
                    self.begin_resumption(turn.host, context);
                    turn.step = TurnStep::Resuming;
                    turn.since = Some(context.now);
                }
            }
            turns.push(turn);
        }
        let doing = match stop {
            None => format!("Going to {goal}."),
            Some(Retreat::Failed(cause)) => format!("{cause}. The upgrade is stopping."),
            Some(Retreat::Cancelled | Retreat::Superseded) => "The upgrade is stopping.".into(),
        };
        match awaited.first() {
            Some(first) if !has_moved => Progress::Waiting(format!("{doing} {first}")),
            _ => Progress::Stepped,
        }
    }

    fn advance_turn(
        &mut self,
        turn: &mut UpgradeTurn,
        stop: &mut Option<Retreat>,
        goal: &Version,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Step {
        let now = context.now;
        let key = turn.host;
        let Some((host, _)) = self.seated().find(|(host, seat)| host.key == key && !seat.is_departing()) else {
            return Step::Over;
        };
        if turn.step == TurnStep::Resuming {
            let since = *turn.since.get_or_insert(now);
            return self.awaited_by_resumption(key, since, watch, now).map_or(Step::Over, Step::Awaited);
        }
        let name = host.name().into_owned();
        let is_heard = self.is_heard(host, now);
        if stop.is_some() && (turn.step == TurnStep::Draining || self.has_fallen_silent(host, context)) {
            self.give_releases(key, turn.earlier.clone(), context);
            return Step::Over;
        }
        if !is_heard {
            turn.since = None;
            return Step::Awaited(format!("{name} is silent: start it, or remove it."));
        }
        let since = *turn.since.get_or_insert(now);
        if turn.step == TurnStep::Draining {
            let held_up = if turn.pods == PodHandling::Leave { None } else { self.awaited_by_drain(key) };
            if let Some(held_up) = held_up {
                if !watch.passed(since.max(watch.up_since), LONGEST_DRAIN) {
                    return Step::Awaited(format!("{name} is being drained. {held_up}"));
                }
                let cause = format!("{name} was not drained within {}. {held_up}", spoken(LONGEST_DRAIN));
                *stop = Some(Retreat::Failed(cause.trim_end_matches('.').into()));
                return Step::Over;
            }
            let mut upgraded = turn.earlier.clone();
            upgraded.extend(turn.parts.iter().map(|&part| (part, goal.clone())));
            self.give_releases(key, upgraded, context);
            turn.step = TurnStep::Restarting;
            turn.since = Some(now);
            return Step::Taken;
        }
        match (self.turn_outcome(Turn { host: key, since }, watch, now), turn.step) {
            (TurnOutcome::Awaited(what), _) => Step::Awaited(what),
            (TurnOutcome::Over, TurnStep::Restarting) => {
                let parts = turn.parts.iter().map(|part| part.as_str()).collect::<Vec<_>>().join(", ");
                context.host_event(host, "node_upgraded", Severity::Info, format!("has passed with {goal}: {parts}."));
                Step::Over
            }
            (TurnOutcome::Over, _) => Step::Over,
            (TurnOutcome::Failed(cause), TurnStep::Restarting) => {
                let cause = format!("{}. {name} went back to its previous release", cause.trim_end_matches('.'));
                *stop = Some(Retreat::Failed(cause));
                self.give_releases(key, turn.earlier.clone(), context);
                turn.step = TurnStep::GoingBack;
                turn.since = Some(now);
                Step::Taken
            }
            (TurnOutcome::Failed(again), _) => {
                if let Some(Retreat::Failed(cause)) = stop {
                    *cause += &format!(", and fails with that too. {}", again.trim_end_matches('.'));
                }
                Step::Over
            }
        }
    }

    fn give_releases(&mut self, key: HostKey, mut upgraded: BTreeMap<Part, Version>, context: &Context<'_>) {
        upgraded.retain(|_, version| *version != self.cluster().version);
        if self.seat_of(key).is_some_and(|seat| seat.upgraded != upgraded) {
            let generation = self.next_generation();
            self.change_seat(key, context, |seat| {
                seat.upgraded = upgraded;
                seat.assigned_in = generation;
            });
        }
    }
}
