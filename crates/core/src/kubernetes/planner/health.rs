//! Whether the cluster can do without a node just now.

use formwork_api::node::{
    NodeFacts,
    config::{ConfigState, ConfigStatus},
};
use jiff::Timestamp;

use crate::model::{ClusterState, Host, HostKey, RebootStep, Seat, Standing, Work};

impl ClusterState {
    /// What a node says of itself, if it has said so since it was last away, and had its present revision and role by then.
    pub(super) fn current_facts<'a>(&self, host: &'a Host, seat: &Seat, now: Timestamp) -> Option<&'a NodeFacts> {
        if host.reports.generation? < seat.assigned_in {
            return None;
        }
        self.facts(host, now)
    }

    /// How far it has come with the revision and the programs that it is to run.
    pub(super) fn config_status<'a>(&self, host: &'a Host, seat: &Seat, now: Timestamp) -> Option<&'a ConfigStatus> {
        self.current_facts(host, seat, now)?
            .config
            .as_ref()
            .filter(|status| status.revision == seat.revision && status.programs == self.programs_of(seat))
    }

    /// Why the node is not running well as it was told to, as a clause. Nothing, if it is.
    pub(super) fn trouble(&self, host: &Host, seat: &Seat, now: Timestamp) -> Option<String> {
        let name = host.name();
        if !self.is_heard(host, now) {
            return Some(format!("{name} is silent"));
        }
        let Some(facts) = self.current_facts(host, seat, now) else {
            return Some(format!("{name} has yet to report on its latest spec"));
        };
        let is_applied = self.config_status(host, seat, now).is_some_and(|it| it.state == ConfigState::Applied);
        if facts.reboots != seat.reboots {
            Some(format!("{name} is rebooting"))
        } else if seat.control_plane && !facts.api {
            Some(format!("the API server of {name} is not ready"))
        } else if !facts.pods {
            Some(format!("{name} cannot run pods"))
        } else if !is_applied {
            Some(format!("{name} has not applied its settings"))
        } else {
            None
        }
    }

    /// The nodes that an operation has told to restart services or to reboot, and that have not come back.
    pub(super) fn restarting_nodes(&self) -> impl Iterator<Item = HostKey> {
        let of_others = self.planned().running().flat_map(|operation| match &operation.work {
            Work::Rollout(rollout) => rollout.turn.iter().map(|turn| turn.host).collect(),
            Work::UpdateAgents(update) => update.turns.iter().map(|turn| turn.host).collect(),
            Work::Reboot(reboot) if matches!(reboot.step, RebootStep::Rebooting { .. }) => vec![reboot.host],
            _ => Vec::new(),
        });
        of_others.chain(self.upgrade_turns().iter().map(|turn| turn.host))
    }

    /// The control-plane nodes that an operation is disturbing: they enter etcd, leave it, or restart.
    pub fn disturbed_control_planes(&self) -> Vec<&Host> {
        let restarting: Vec<HostKey> = self.restarting_nodes().collect();
        let is_disturbed = |(host, seat): &(&Host, &Seat)| {
            let is_moving = matches!(seat.standing, Standing::Joining | Standing::Promoting | Standing::Leaving);
            seat.control_plane && (is_moving || restarting.contains(&host.key))
        };
        self.seated().filter(is_disturbed).map(|(host, _)| host).collect()
    }

    /// What a change to this control-plane node has to wait for, while another is being disturbed.
    pub(super) fn other_disturbance(&self, key: HostKey) -> Option<String> {
        let other = self.disturbed_control_planes().into_iter().find(|other| other.key != key)?;
        Some(format!("Waiting until etcd is done with {}.", other.name()))
    }

    /// Why a control-plane node may not be disturbed: another one is, or another voting member of etcd is in trouble.
    pub(super) fn control_plane_not_ready(&self, key: HostKey, now: Timestamp) -> Option<String> {
        let mut others =
            self.seated().filter(|(host, seat)| host.key != key && seat.control_plane && seat.phase().is_some());
        self.other_disturbance(key).or_else(|| {
            let trouble = others.find_map(|(host, seat)| self.trouble(host, seat, now))?;
            Some(format!("Waiting for the control plane to be healthy: {trouble}."))
        })
    }
}
