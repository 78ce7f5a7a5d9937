//! Keeps or drops a change to the networks once its trial has ended.

use formwork_api::vocabulary::{PreparationStatus, Severity};
use jiff::Timestamp;

use super::Progress;
use crate::{
    Context, Problems,
    deadline::Watch,
    kubernetes::{operations::Ending, trial::Verdict},
    model::{ClusterState, Formation, HostKey, LinkChange, Seat, Standing, Work},
    value::{listed, message_tail},
};

impl ClusterState {
    /// The founders of a cluster with a formation prove their links together, while its install is being prepared.
    pub(super) fn judge_founders(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        if self.cluster().install.preparation == PreparationStatus::Failed {
            return;
        }
        let mut failures = Problems::default();
        let proving = self.seated().filter(|(_, seat)| seat.standing == Standing::Proving);
        for key in proving.map(|(host, _)| host.key).collect::<Vec<HostKey>>() {
            let Some(host) = self.hosts.find(key).map(|entry| entry.host.clone()) else { continue };
            let Some(seat) = host.seat() else { continue };
            match self.verdict(&host, seat, seat.since, watch) {
                Verdict::Awaited => {}
                Verdict::Readdressed(next) => self.change_seat(key, context, |seat| *seat = *next),
                Verdict::Passed => {
                    context.host_event(&host, "host_links_proven", Severity::Info, "its links passed their trial.");
                    self.change_seat(key, context, |seat| seat.standing = Standing::Member);
                }
                Verdict::Failed(problems) => {
                    problems.iter().for_each(|problem| failures.invalid("", format!("{}.", problem.message)));
                }
            }
        }
        if !failures.is_empty() {
            let install = &mut self.edit(context.now).install;
            install.preparation = PreparationStatus::Failed;
            install.preparation_reason = message_tail(&failures.to_string().replace('\n', " "));
        }
    }

    /// No node holds a new VIP before one of them has found that no other machine answers for it.
    pub(super) fn follow_wanted_vips(&mut self, context: &mut Context<'_>) {
        let vips = self.cluster().held_vips();
        if self.planned().refused_vips.as_ref().is_some_and(|refused| *refused != vips) {
            self.planned_mut().refused_vips = None;
        }
        if !self.has_vips_to_prove() || self.link_change().is_some() {
            return;
        }
        let unproven = self.unproven(&vips);
        if unproven.is_empty() {
            self.planned_mut().proven_vips = vips;
            return;
        }
        let prover = self
            .seated()
            .filter(|(_, seat)| seat.is_staying())
            .min_by_key(|(host, _)| !self.is_heard(host, context.now));
        if let Some(prover) = prover.map(|(host, _)| host.key) {
            let title = format!("prove that nothing answers for {}", listed(unproven.iter().map(|vip| vip.address)));
            self.begin_operation(title, Work::Links(LinkChange::Vips { vips, prover }), context);
        }
    }

    pub(super) fn has_vips_to_prove(&self) -> bool {
        self.planned().refused_vips.is_none() && self.planned().proven_vips != self.cluster().held_vips()
    }

    pub(super) fn advance_link_change(
        &mut self,
        change: &mut LinkChange,
        since: Timestamp,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Progress {
        let field = match change {
            LinkChange::Mtu { .. } => "mtu",
            LinkChange::Formation { .. } => "networks",
            LinkChange::Vips { .. } => "vips",
        };
        let mut refusal = Problems::default();
        let mut awaited = Vec::new();
        for (host, seat) in self.seated() {
            if !change.is_tried_by(host, seat) {
                continue;
            }
            let verdict = match &*change {
                LinkChange::Formation { formation, seat } => {
                    self.formed_as(formation).verdict(host, seat, since, watch)
                }
                _ => self.verdict(host, &Seat { allotted: Default::default(), ..seat.clone() }, since, watch),
            };
            match (verdict, &mut *change) {
                (Verdict::Readdressed(next), LinkChange::Formation { seat, .. }) => {
                    *seat = next;
                    return Progress::Stepped;
                }
                (Verdict::Awaited | Verdict::Readdressed(_), _) => awaited.push(host.name()),
                (Verdict::Failed(problems), _) => problems.iter().for_each(|it| refusal.invalid(field, &it.message)),
                (Verdict::Passed, _) => {}
            }
        }
        if !awaited.is_empty() {
            return Progress::Waiting(format!("Waiting for the trial on {}.", listed(awaited)));
        }
        if !refusal.is_empty() {
            self.drop_link_change(change, &refusal, context);
            return Progress::Ended(Ending::Failed(refusal));
        }
        match change.clone() {
            LinkChange::Mtu { purpose, mtu } => self.keep_mtu(purpose, mtu, context),
            LinkChange::Formation { formation, seat } => self.keep_late_formation(*formation, *seat, context),
            LinkChange::Vips { prover, .. } if !self.seat_of(prover).is_some_and(Seat::is_staying) => {
                return Progress::Ended(Ending::Cancelled("The member that was to make the trial is leaving.".into()));
            }
            LinkChange::Vips { vips, .. } if vips != self.cluster().held_vips() => {
                return Progress::Ended(Ending::Cancelled("Other VIPs are wanted by now.".into()));
            }
            LinkChange::Vips { vips, .. } => self.planned_mut().proven_vips = vips,
        }
        Progress::Ended(Ending::Done("The trial has passed.".into()))
    }

    fn drop_link_change(&mut self, change: &LinkChange, refusal: &Problems, context: &mut Context<'_>) {
        let (name, what) = match change {
            LinkChange::Mtu { purpose, mtu } => ("network_mtu_refused", format!("An MTU of {mtu} for {purpose}")),
            LinkChange::Formation { .. } => ("formation_refused", "The formation".into()),
            LinkChange::Vips { vips, .. } => {
                self.planned_mut().refused_vips = Some(vips.clone());
                ("vips_refused", "The change of VIPs".into())
            }
        };
        let message = format!("{what} was refused, and nothing changed. {refusal}");
        context.cluster_event(self.id(), name, Severity::Warning, message);
    }

    /// The node is the whole cluster, so the API moves to its VIP in one step.
    fn keep_late_formation(&mut self, formation: Formation, proven: Seat, context: &mut Context<'_>) {
        let Some(key) = self.seated().next().map(|(host, _)| host.key) else { return };
        self.change_seat(key, context, |seat| {
            seat.links = proven.links;
            seat.addresses = proven.addresses;
            seat.allotted = proven.allotted;
        });
        self.keep_formation(formation, context);
        self.planned_mut().proven_vips = self.cluster().held_vips();
        let wanted = self.wanted_settings().api;
        for settings in self.planned_mut().revisions.values_mut() {
            settings.api = wanted.clone();
        }
    }
}
