//! Takes the nodes to new settings one at a time, and back if one of them fails.

use formwork_api::node::config::ConfigState;
use jiff::{SignedDuration, Timestamp};

use super::Progress;
use crate::{
    Context, Problems,
    deadline::{Watch, spoken},
    kubernetes::operations::Ending,
    model::{ClusterState, Host, HostKey, Operation, Retreat, RolledSettings, Rollout, Seat, Standing, Turn, Work},
    value::{listed, message_tail},
};

/// A node says by itself when a service fails. This is for one that says nothing.
const LONGEST_TURN: SignedDuration = SignedDuration::from_mins(5);

/// How the node whose turn it is has fared.
pub(super) enum TurnOutcome {
    Awaited(String),
    Over,
    Failed(String),
}

/// What differs, in the words of the cluster's file.
fn differences(old: &RolledSettings, new: &RolledSettings) -> Vec<String> {
    let arguments =
        old.services.args.keys().chain(new.services.args.keys().filter(|it| !old.services.args.contains_key(it)));
    let arguments = arguments.filter(|component| old.services.args.get(component) != new.services.args.get(component));
    let others = [
        ("the kubelet's settings", old.services.kubelet != new.services.kubelet),
        ("containerd's settings", old.services.containerd != new.services.containerd),
        ("OIDC", old.services.oidc != new.services.oidc),
        ("the audit log", old.services.audit != new.services.audit),
        ("the keys", old.keys != new.keys),
        ("the proxy", old.proxy != new.proxy),
        ("the API's names", old.api.aliases != new.api.aliases),
        ("the API's address", old.api.host != new.api.host || old.api.vips != new.api.vips),
    ];
    let others = others.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what.to_owned());
    arguments.map(|component| format!("the arguments of {component}")).chain(others).collect()
}

impl ClusterState {
    pub(crate) fn rollout(&self) -> Option<(&Operation, &Rollout)> {
        self.planned().running().find_map(|operation| match &operation.work {
            Work::Rollout(rollout) => Some((operation, rollout)),
            _ => None,
        })
    }

    /// The nodes that have a spec and keep it: the control plane first, and each kind by its number.
    pub(crate) fn in_turn_order(&self) -> Vec<(&Host, &Seat)> {
        let mut nodes: Vec<_> = self.seated().collect();
        nodes.retain(|(_, seat)| seat.phase().is_some() && seat.standing != Standing::Leaving);
        nodes.sort_by_key(|(_, seat)| (!seat.control_plane, seat.slot));
        nodes
    }

    /// Refuses new settings that still hold all that was taken back, since they would try it again unasked.
    pub(crate) fn refuse_unasked_retry(&self, before: &Self, problems: &mut Problems) {
        let Some(held_back) = &self.planned().held_back else { return };
        let wanted = self.settings_with(&self.cluster().held_vips());
        if wanted == before.settings_with(&before.cluster().held_vips()) {
            return;
        }
        let suspects = differences(&self.good_settings(), held_back);
        let corrected = differences(held_back, &wanted);
        if !suspects.is_empty() && !suspects.iter().any(|suspect| corrected.contains(suspect)) {
            let fault = format!(
                "this would also try again the change to {}, which was taken back. Correct that, clear it with {{}}, or \
                 first run `formwork cluster resume {}`",
                listed(suspects),
                self.cluster().name
            );
            problems.invalid("", fault);
        }
    }

    pub(super) fn follow_wanted_settings(&mut self, context: &mut Context<'_>) {
        let wanted = self.wanted_settings();
        if self.planned().held_back.as_ref().is_some_and(|held_back| *held_back != wanted) {
            self.planned_mut().held_back = None;
        }
        let good = self.good_settings();
        // New VIPs are a part of the settings, so starting before they are proven would restart services twice.
        if wanted == good || self.planned().held_back.is_some() || self.rollout().is_some() || self.has_vips_to_prove()
        {
            return;
        }
        let next = good.step_towards(&wanted);
        let title = format!("change {}", listed(differences(&good, &next)));
        let planned = self.planned_mut();
        planned.last_revision += 1;
        let revision = planned.last_revision;
        planned.revisions.insert(revision, next);
        self.begin_operation(title, Work::Rollout(Rollout { revision, retreat: None, turn: None }), context);
    }

    pub(super) fn advance_rollout(
        &mut self,
        rollout: &mut Rollout,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Progress {
        let good_revision = self.planned().good_revision;
        if rollout.retreat.is_none()
            && self.good_settings().step_towards(&self.wanted_settings()) != self.settings_of(rollout.revision)
        {
            rollout.retreat = Some(Retreat::Superseded);
        }
        let goal = if rollout.retreat.is_some() { good_revision } else { rollout.revision };
        if let Some(turn) = rollout.turn {
            // The node that was on its way turns round at once: it is disturbed already.
            if self.seat_of(turn.host).is_some_and(|seat| seat.revision != goal) {
                rollout.turn = Some(self.give_turn(turn.host, goal, context));
                return Progress::Stepped;
            }
            match self.turn_outcome(turn, watch, context.now) {
                TurnOutcome::Awaited(what) => return Progress::Waiting(with_retreat(rollout, what)),
                TurnOutcome::Failed(cause) if rollout.retreat.is_none() => {
                    self.planned_mut().held_back = Some(self.wanted_settings());
                    rollout.retreat = Some(Retreat::Failed(cause));
                }
                // One that fails on the good revision too has nowhere to go, and its trouble holds up the next turn.
                TurnOutcome::Failed(_) | TurnOutcome::Over => rollout.turn = None,
            }
            return Progress::Stepped;
        }

        let settings = self.settings_of(goal);
        let mut pending = self.in_turn_order();
        pending.retain(|(_, seat)| seat.revision != goal);
        if pending.is_empty() {
            return Progress::Ended(self.finish_rollout(rollout, goal));
        }
        let is_undisturbed = |seat: &Seat| self.settings_of(seat.revision).restarts(&settings, seat).is_empty();
        let undisturbed: Vec<HostKey> =
            pending.iter().filter(|(_, seat)| is_undisturbed(seat)).map(|(host, _)| host.key).collect();
        if !undisturbed.is_empty() {
            undisturbed.into_iter().for_each(|key| _ = self.give_turn(key, goal, context));
            return Progress::Stepped;
        }
        // On the way back workers go first, so that none uses an address of the API that is no longer held.
        if rollout.retreat.is_some() {
            pending.reverse();
        }
        match self.next_in_turn(&pending, &settings, context.now) {
            Ok(key) => rollout.turn = Some(self.give_turn(key, goal, context)),
            Err(awaited) => return Progress::Waiting(with_retreat(rollout, awaited)),
        }
        Progress::Stepped
    }

    fn give_turn(&mut self, host: HostKey, revision: u64, context: &Context<'_>) -> Turn {
        let generation = self.next_generation();
        self.change_seat(host, context, |seat| {
            seat.revision = revision;
            seat.assigned_in = generation;
        });
        Turn { host, since: context.now }
    }

    pub(super) fn turn_outcome(&self, turn: Turn, watch: &mut Watch, now: Timestamp) -> TurnOutcome {
        let Some((host, seat)) = self.in_turn_order().into_iter().find(|(host, _)| host.key == turn.host) else {
            return TurnOutcome::Over;
        };
        let name = host.name();
        let Some(trouble) = self.trouble(host, seat, now) else { return TurnOutcome::Over };
        let trouble = match self.config_status(host, seat, now) {
            Some(status) if status.state == ConfigState::Failed => {
                return TurnOutcome::Failed(format!("On {name}, {}", message_tail(&status.message)));
            }
            Some(status) if status.state == ConfigState::Applying && !status.message.is_empty() => {
                message_tail(&status.message)
            }
            _ => match self.facts(host, now).and_then(|facts| facts.rejected_spec.as_ref()) {
                Some(cause) => format!("it refuses its spec: {}", message_tail(cause)),
                None => trouble,
            },
        };
        if watch.passed(turn.since.max(watch.up_since), LONGEST_TURN) {
            return TurnOutcome::Failed(format!("{name} was not healthy within {}: {trouble}", spoken(LONGEST_TURN)));
        }
        TurnOutcome::Awaited(format!("It is the turn of {name}: {}.", trouble.trim_end_matches('.')))
    }

    /// The node to restart next, or what the cluster needs first.
    fn next_in_turn(
        &self,
        pending: &[(&Host, &Seat)],
        goal: &RolledSettings,
        now: Timestamp,
    ) -> Result<HostKey, String> {
        if let Some(other) = self.disturbed_control_planes().first() {
            return Err(format!("Waiting until etcd is done with {}.", other.name()));
        }
        if let Some(other) = self.restarting_nodes().next() {
            return Err(format!("Waiting for the restart of {}.", self.name_of(other)));
        }
        if let Some((other, _)) = self.link_change() {
            return Err(format!("Waiting for operation {}.", other.id));
        }
        let nodes = self.in_turn_order();
        let mut troubled: Vec<(&Host, &Seat, String)> =
            nodes.iter().filter_map(|&(host, seat)| Some((host, seat, self.trouble(host, seat, now)?))).collect();
        troubled.sort_by_key(|(host, ..)| self.is_heard(host, now));
        let (host, seat) = match troubled.first() {
            None => *pending.first().ok_or_else(String::new)?,
            Some((host, seat, _))
                if pending.iter().any(|(it, _)| it.key == host.key) && self.may_go_first(host, seat, goal, now) =>
            {
                (*host, *seat)
            }
            Some((.., trouble)) => return Err(format!("Waiting for the cluster to be healthy: {trouble}.")),
        };
        if seat.standing != Standing::Member {
            return Err(format!("Waiting for {} to become a node.", host.name()));
        }
        if self.voters(now).len() == 2 && self.settings_of(seat.revision).restarts(goal, seat).contains(&"etcd") {
            return Err(
                "Waiting for a third control-plane node: etcd has two members, and would lose its quorum.".into()
            );
        }
        Ok(host.key)
    }

    /// Whether a node that is in trouble may have its turn out of order. The new settings may be the cure, and a cluster
    /// that waited to be healthy first would never get them.
    fn may_go_first(&self, host: &Host, seat: &Seat, goal: &RolledSettings, now: Timestamp) -> bool {
        let is_broken = self
            .current_facts(host, seat, now)
            .is_some_and(|facts| facts.reboots == seat.reboots && (!facts.pods || (seat.control_plane && !facts.api)));
        let mut other_voters = self.voters(now);
        other_voters.retain(|(voter, _)| voter.key != host.key);
        // Its etcd may still vote, so either the others are a quorum without it or there is none to lose.
        let is_dispensable = !seat.control_plane
            || other_voters.iter().all(|(_, serves)| *serves)
            || self.voters(now).iter().all(|(_, serves)| !serves);
        is_broken && is_dispensable && self.settings_of(seat.revision).api.host == goal.api.host
    }

    fn finish_rollout(&mut self, rollout: &Rollout, goal: u64) -> Ending {
        // A member that is leaving is given no turn, and keeps its revision until it has left.
        let mut in_use: Vec<u64> = self.seated().map(|(_, seat)| seat.revision).collect();
        in_use.push(goal);
        let planned = self.planned_mut();
        planned.good_revision = goal;
        planned.revisions.retain(|revision, _| in_use.contains(revision));
        const BACK: &str = "Every node has its earlier settings again";
        match &rollout.retreat {
            None => Ending::Done("Every node has the new settings.".into()),
            Some(Retreat::Failed(cause)) => Ending::failed(format!("{}. {BACK}", cause.trim_end_matches('.'))),
            Some(Retreat::Cancelled) => Ending::Cancelled(format!("{BACK}.")),
            Some(Retreat::Superseded) => Ending::Cancelled(format!("The settings were changed meanwhile. {BACK}.")),
        }
    }
}

fn with_retreat(rollout: &Rollout, awaited: String) -> String {
    match &rollout.retreat {
        None => awaited,
        Some(Retreat::Failed(cause)) => {
            format!("{}. The change is being taken back. {awaited}", cause.trim_end_matches('.'))
        }
        Some(Retreat::Cancelled | Retreat::Superseded) => format!("The change is being taken back. {awaited}"),
    }
}
