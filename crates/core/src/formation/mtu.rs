//! Changes the MTU of the storage or the overlay network, once every member has proven it.

use formwork_api::{
    formation::Purpose,
    vocabulary::{ClusterStatus, Severity},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Standing, parse, trial};
use crate::{Context, Problems, Refusal, cluster::ClusterState, deadline::Watch};

pub const MTU_REFUSED: &str = "MTU_CHANGE_REFUSED";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MtuChange {
    pub purpose: Purpose,
    pub mtu: u32,
    pub since: Timestamp,
    /// Empty while it is on trial.
    pub refusal: Problems,
}

impl ClusterState {
    pub fn mtu_on_trial(&self) -> Option<&MtuChange> {
        self.cluster().install.growth.mtu_change.as_ref().filter(|change| change.refusal.is_empty())
    }

    /// Before the install it takes effect at once. Afterwards it begins a trial.
    pub fn set_mtu(&mut self, purpose: Purpose, bytes: i64, context: &mut Context<'_>) -> Result<(), Refusal> {
        if !matches!(purpose, Purpose::Storage | Purpose::Overlay) {
            return Err(Refusal::invalid("purpose", "only the MTU of storage and overlay can change"));
        }
        let mtu = parse::mtu(purpose, bytes).map_err(|fault| Refusal::invalid("mtu", fault))?;
        self.require_up_to_date(context.now)?;
        let (cluster, mut problems) = (self.cluster(), Problems::default());
        let Some(network) = self.formation().and_then(|formation| formation.network(purpose)) else {
            return Err(Refusal::invalid("purpose", format!("the cluster has no {purpose} network: it rides mgmt")));
        };
        if let Some(other) = self.mtu_on_trial() {
            return Err(Refusal::declined(
                MTU_REFUSED,
                format!("the MTU of {} is on trial: wait for it", other.purpose),
            ));
        } else if network.mtu == Some(mtu) {
            return Ok(());
        } else if cluster.is_before_install() {
            self.keep_mtu(purpose, mtu, context);
            return Ok(());
        } else if !cluster.is_kubernetes() {
            problems.invalid("", "no agent of Formwork's runs on an OpenShift node to change its links");
        } else if cluster.status != ClusterStatus::Installed {
            problems.invalid("", format!("cluster {} is {}", cluster.name, cluster.status));
        }
        for (host, seat) in
            self.seated().filter(|_| cluster.is_kubernetes() && cluster.status == ClusterStatus::Installed)
        {
            if seat.standing != Standing::Member || seat.drain.is_some() {
                problems.invalid("", format!("{} is joining or leaving: wait for it, or remove it", host.name()));
            } else if !self.is_heard(host, context.now) {
                problems.invalid("", format!("{} is silent, and every member must prove the change", host.name()));
            }
        }
        problems.or_decline(MTU_REFUSED)?;
        let change = MtuChange { purpose, mtu, since: context.now, refusal: Problems::default() };
        self.edit(context.now).install.growth.mtu_change = Some(change);
        let message = format!("An MTU of {mtu} for {purpose} is on trial.");
        context.cluster_event(self.id(), "network_mtu_requested", Severity::Info, message);
        Ok(())
    }

    fn keep_mtu(&mut self, purpose: Purpose, mtu: u32, context: &mut Context<'_>) {
        let cluster = self.edit(context.now);
        let networks = cluster.settings.formation.iter_mut().flat_map(|formation| &mut formation.networks);
        networks.filter(|network| network.purpose == purpose).for_each(|network| network.mtu = Some(mtu));
        cluster.install.growth.mtu_change = None;
        self.amend(context);
        context.cluster_event(
            self.id(),
            "network_mtu_changed",
            Severity::Info,
            format!("The MTU of {purpose} is {mtu}."),
        );
    }

    pub(super) fn judge_mtu_change(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        let Some(change) = self.mtu_on_trial().cloned() else { return };
        let (mut refusal, late) = (Problems::default(), watch.passed(change.since, trial::PATIENCE));
        for (host, _) in self.seated().filter(|(_, seat)| seat.standing == Standing::Member) {
            let mut own = Problems::default();
            match self.outcome(host) {
                Some((trial, report)) => self.faults(host, &trial, report, &mut own),
                None if late => own.invalid("", trial::silence(host)),
                None => return,
            }
            own.iter().for_each(|problem| refusal.invalid("mtu", &problem.message));
        }
        if refusal.is_empty() {
            return self.keep_mtu(change.purpose, change.mtu, context);
        }
        let message =
            format!("An MTU of {} for {} was refused, and nothing changed. {refusal}", change.mtu, change.purpose);
        context.cluster_event(self.id(), "network_mtu_refused", Severity::Warning, message);
        self.edit(context.now).install.growth.mtu_change = Some(MtuChange { refusal, ..change });
    }
}
