//! A formation that a single node records after its install. The node proves it first, as a joiner would.

use formwork_api::{formation::Purpose, node::wiring::Trial, vocabulary::Severity};
use serde::{Deserialize, Serialize};

use super::{Formation, Placement, Seat, links::Site, seat::place, trial};
use crate::{Context, Problems, Refusal, cluster::ClusterState, deadline::Watch, host::Host};

pub const FORMATION_REFUSED: &str = "FORMATION_REFUSED";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LateFormation {
    pub formation: Formation,
    /// The one that the node would have in it.
    seat: Seat,
    /// Empty while it is on trial.
    pub refusal: Problems,
}

impl ClusterState {
    pub fn formation_on_trial(&self) -> Option<&LateFormation> {
        self.cluster().install.growth.late.as_ref().filter(|late| late.refusal.is_empty())
    }

    /// The cluster as it would be with this formation.
    fn formed_as(&self, formation: &Formation) -> Self {
        let mut formed = self.clone();
        formed.edit(formation.recorded_at).settings.adopt(formation.clone());
        formed
    }

    pub(super) fn try_formation(&mut self, formation: Formation, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_up_to_date(context.now)?;
        let (formed, mut problems) = (self.formed_as(&formation), Problems::default());
        let single = self.seated().next().and_then(|(host, seat)| Some((host, seat, host.hardware.as_deref()?)));
        let Some((host, old, hardware)) = single.filter(|_| self.formation_on_trial().is_none()) else {
            return Err(Refusal::declined(FORMATION_REFUSED, "a formation is on trial already: wait for it"));
        };
        let site = Site { networks: &formation.networks, provider: &formation.provider, hardware };
        let Placement { links, mgmt } = site.read(&host.settings.placement.request(), &mut problems);
        let chosen = Placement { links, mgmt: old.addresses_of(Purpose::Mgmt).collect() };
        if let Some(other) = mgmt.iter().find(|address| !chosen.mgmt.contains(address)) {
            problems.invalid("mgmt.address", format!("{} is installed, and cannot move to {other}", host.name()));
        }
        let Seat { links, addresses, allotted, .. } =
            place(site, &chosen, &[], &formed.owners(host.key), &mut problems);
        problems.or_decline(FORMATION_REFUSED)?;
        let seat = Seat { links, addresses, allotted, since: context.now, ..old.clone() };
        self.edit(context.now).install.growth.late =
            Some(LateFormation { formation, seat, refusal: Problems::default() });
        context.cluster_event(self.id(), "formation_requested", Severity::Info, "A formation is on trial.");
        Ok(())
    }

    pub(super) fn late_trial(&self, host: &Host) -> Option<Trial> {
        let LateFormation { formation, seat, .. } = self.formation_on_trial()?;
        let formed = self.formed_as(formation);
        let wiring = formed.cluster().wiring_of(&Host { seat: Some(seat.clone()), ..host.clone() });
        Some(trial::of_seat(seat, wiring, &formation.vips, Vec::new(), false))
    }

    pub(super) fn judge_late_formation(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        let (Some(mut late), Some((host, _))) = (self.formation_on_trial().cloned(), self.seated().next()) else {
            return;
        };
        let (key, mut problems) = (host.key, Problems::default());
        match self.outcome(host) {
            Some((trial, report)) => match self.formed_as(&late.formation).readdressed(host, &late.seat, report) {
                Some(seat) => return self.edit(context.now).install.growth.late = Some(LateFormation { seat, ..late }),
                None => self.faults(host, &trial, report, &mut problems),
            },
            None if watch.passed(late.seat.since, trial::PATIENCE) => problems.invalid("", trial::silence(host)),
            None => return,
        }
        if problems.is_empty() {
            self.edit(context.now).install.growth.late = None;
            self.change_seat(key, context, |seat| *seat = late.seat);
            self.keep_formation(late.formation, context);
            return self.amend(context);
        }
        problems.iter().for_each(|problem| late.refusal.invalid("networks", &problem.message));
        let message = format!("The formation was refused, and nothing changed. {}", late.refusal);
        context.cluster_event(self.id(), "formation_refused", Severity::Warning, message);
        self.edit(context.now).install.growth.late = Some(late);
    }
}
