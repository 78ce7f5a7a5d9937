//! The parts of an install that only the stock installer has.

use formwork_api::vocabulary::{HostStage, LogsState, Role};

use crate::{
    Config, Context,
    config::minutes,
    deadline::Watch,
    model::{Cluster, ClusterState, Host, HostKey},
};

impl ClusterState {
    /// The control-plane host that starts the cluster before it installs itself.
    pub(crate) fn choose_bootstrap(&self, config: &Config) -> Option<HostKey> {
        if self.cluster().is_kubernetes() {
            return None;
        }
        let preferred =
            |host: &&Host| (host.bootstrap, config.bootstrap_mac.is_some_and(|mac| host.macs.contains(&mac)));
        self.with_role(Role::Master).max_by_key(preferred).map(|host| host.key)
    }

    /// After an install has failed or was cancelled.
    pub(crate) fn give_up_on_controller_logs(&mut self, watch: &mut Watch, context: &Context<'_>) {
        let cluster = self.cluster();
        let limits = [minutes(10), minutes(60), minutes(60)];
        if !cluster.is_kubernetes() && cluster.logs.is_stalled(cluster.status_updated_at, limits, watch) {
            self.edit(context.now).logs.state = LogsState::Timeout;
        }
    }
}

impl Host {
    pub(crate) fn stock_installers_stages(&self, cluster: &Cluster) -> &'static [HostStage] {
        use HostStage::{
            Configuring, CopyingRegistry as Copying, Done, Installing, Joined, Rebooting, Starting,
            WaitingForBootkube as Bootkube, WaitingForControlPlane as ControlPlane, WaitingForController as Controller,
            WaitingForIgnition as Ignition, WritingImage as Writing,
        };
        let stages: &[HostStage] = match self.effective_role() {
            Role::AutoAssign => &[],
            Role::Master if self.bootstrap && cluster.has_one_control_plane() => {
                &[Starting, Installing, Bootkube, Writing, Copying, Rebooting, Joined, Done]
            }
            Role::Master if self.bootstrap => &[
                Starting,
                Installing,
                Writing,
                Copying,
                ControlPlane,
                Bootkube,
                Controller,
                Rebooting,
                Configuring,
                Joined,
                Done,
            ],
            Role::Master | Role::Arbiter => {
                &[Starting, Installing, Writing, Copying, Rebooting, Configuring, Joined, Done]
            }
            Role::Worker => {
                &[Starting, Installing, Writing, ControlPlane, Rebooting, Ignition, Configuring, Joined, Done]
            }
        };
        // On day 2 no controller reports what happens after the reboot.
        match stages.iter().position(|&stage| stage == Rebooting).filter(|_| self.day2) {
            Some(last) => &stages[..=last],
            None => stages,
        }
    }
}
