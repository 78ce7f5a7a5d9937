//! The stages of a host's install.

use formwork_api::{
    node::NODE_STAGES,
    vocabulary::{HostStage, HostStatus, Role, Severity},
};

use crate::{
    Context, Refusal,
    model::{Cluster, Host, HostEntry, HostProgress},
    value::{DistributionKind, message_tail},
};

impl Host {
    /// The stages that this host's install goes through, in order.
    pub fn stages(&self, cluster: &Cluster) -> &'static [HostStage] {
        match cluster.distribution() {
            _ if self.effective_role() == Role::AutoAssign => &[],
            DistributionKind::Kubernetes => NODE_STAGES,
            DistributionKind::OpenShift => self.stock_installers_stages(cluster),
        }
    }

    /// How many of its stages the host has reached.
    pub fn stages_reached(&self, cluster: &Cluster) -> usize {
        let stages = self.stages(cluster);
        match self.progress.stage {
            Some(HostStage::Done) => stages.len(),
            stage => stages.iter().position(|&it| Some(it) == stage).map_or(0, |index| index + 1),
        }
    }
}

impl HostEntry {
    pub(crate) fn take_progress(
        &mut self,
        stage: HostStage,
        info: &str,
        cluster: &Cluster,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let host = self.host.clone();
        let info = message_tail(info);
        let now = context.now;
        let stage = if host.day2 && stage == HostStage::Rebooting { HostStage::Done } else { stage };
        if host.progress.stage == Some(stage) && host.status != HostStatus::PendingUserAction {
            if host.progress.info != info {
                let progress = &mut self.edit(now).progress;
                progress.info = info;
                progress.updated_at = Some(now);
                progress.timed_out = false;
            }
            return Ok(());
        }
        if !host.is_installing() {
            return Err(Refusal::Conflict(format!(
                "host {} is {}, so it has no progress to report",
                host.name(),
                host.status
            )));
        }
        if stage == HostStage::Failed {
            let at = host.progress.stage.map(|stage| format!(" at the stage \"{stage}\"")).unwrap_or_default();
            self.move_to(HostStatus::Error, format!("The install failed{at}: {info}"), context);
            return Ok(());
        }
        let place = host.stages(cluster).iter().position(|&it| it == stage).map(|index| index + 1);
        if let Some(current) =
            host.progress.stage.filter(|_| stage != HostStage::Done && place < Some(host.stages_reached(cluster)))
        {
            return Err(Refusal::Conflict(format!(
                "\"{stage}\" does not follow \"{current}\" for host {}",
                host.name()
            )));
        }
        if host.progress.stage == Some(stage) && stage != HostStage::Done {
            return Ok(());
        }
        let detail = if info.is_empty() { String::new() } else { format!(": {info}") };
        context.host_event(
            &host,
            "host_install_progress_updated",
            Severity::Info,
            format!("reached \"{stage}\"{detail}"),
        );
        let started_at = Some(now);
        let reached = [&host.progress.reached[..], &[(stage, now)]].concat();
        self.edit(now).progress =
            HostProgress { stage: Some(stage), info, started_at, updated_at: started_at, timed_out: false, reached };
        let status = match stage {
            HostStage::Done if host.day2 && !host.is_joiner() => HostStatus::Added,
            HostStage::Done => HostStatus::Installed,
            _ => HostStatus::InProgress,
        };
        self.move_to(status, stage.as_str(), context);
        Ok(())
    }
}
