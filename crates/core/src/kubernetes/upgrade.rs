//! Asks for an upgrade or its rehearsal, and works out the releases that it goes through.

use std::sync::Arc;

use formwork_api::{
    node::programs::{Part, Programs},
    node::snapshots::RestorePhase,
    operation::UpgradeRequest,
    release::Release,
};

use crate::{
    Context, Problems, Refusal,
    catalog::Catalog,
    model::{Cluster, ClusterState, Distribution, Host, Operation, Seat, TurnStep, Upgrade, WantedUpgrade, Work},
    value::Version,
};

const UPGRADE_REFUSED: &str = "UPGRADE_REFUSED";

/// etcd's major and minor version in a release, if the release says.
pub(super) fn etcd_series(release: &Release) -> Option<(u32, u32)> {
    Some(release.components.get("etcd")?.parse::<Version>().ok()?.series())
}

pub(super) fn version_of(release: &Release) -> Version {
    release.version.parse().unwrap_or_default()
}

impl Cluster {
    pub(super) fn wanted_upgrade(&self) -> Option<&WantedUpgrade> {
        self.spec.kubernetes()?.upgrade.as_ref()
    }

    /// The one that it runs, unless it is to be upgraded.
    pub fn wanted_version(&self) -> &Version {
        self.wanted_upgrade().map_or(&self.version, |wanted| &wanted.to)
    }

    pub(crate) fn set_wanted_upgrade(&mut self, wanted: Option<WantedUpgrade>) {
        if let Distribution::Kubernetes(own) = &mut self.spec.distribution {
            own.upgrade = wanted;
        }
    }
}

/// How far one node is with an upgrade.
pub struct NodeRelease<'a> {
    pub host: &'a Host,
    pub versions: Vec<(Part, &'a Version)>,
    /// While it is this node's turn.
    pub step: Option<TurnStep>,
}

impl ClusterState {
    /// The control plane first, as it is upgraded first.
    pub fn node_releases(&self) -> Vec<NodeRelease<'_>> {
        let mut seated: Vec<_> = self.seated().collect();
        seated.sort_by_key(|(_, seat)| (!seat.control_plane, seat.slot));
        seated.into_iter().map(|(host, seat)| self.node_release(host, seat)).collect()
    }

    fn node_release<'a>(&'a self, host: &'a Host, seat: &'a Seat) -> NodeRelease<'a> {
        let parts = Part::of_role(seat.control_plane).iter();
        NodeRelease {
            host,
            versions: parts.map(|&part| (part, self.version_of_part(seat, part))).collect(),
            step: self.upgrade_turns().iter().find(|turn| turn.host == host.key).map(|turn| turn.step),
        }
    }

    pub(super) fn version_of_part<'a>(&'a self, seat: &'a Seat, part: Part) -> &'a Version {
        seat.upgraded.get(&part).unwrap_or(&self.cluster().version)
    }

    pub(super) fn programs_of(&self, seat: &Seat) -> Programs {
        let version = |&part: &Part| (part, self.version_of_part(seat, part).to_string());
        let restores = self.planned().restore.as_ref().map_or(0, |restore| match restore.phase {
            RestorePhase::Done => restore.number,
            RestorePhase::Stopping | RestorePhase::Loading => restore.number.saturating_sub(1),
        });
        Programs { versions: Part::of_role(seat.control_plane).iter().map(version).collect(), restores }
    }

    /// Whether some node runs a part of another release than the cluster's.
    pub(super) fn is_between_releases(&self) -> bool {
        self.seated().any(|(_, seat)| !seat.upgraded.is_empty())
    }

    /// Whether nodes run the release, or an upgrade is on its way there.
    pub fn needs_release(&self, version: &str) -> bool {
        let upgraded = self.seated().flat_map(|(_, seat)| seat.upgraded.values());
        let own = [&self.cluster().version, self.cluster().wanted_version()];
        own.into_iter().chain(upgraded).chain(&self.planned().upgrade_path).any(|needed| needed.as_str() == version)
    }

    pub(super) fn upgrade(&self) -> Option<(&Operation, &Upgrade)> {
        self.planned().running().find_map(|operation| match &operation.work {
            Work::Upgrade(upgrade) => Some((operation, upgrade)),
            _ => None,
        })
    }

    /// The newest release that any member runs this part from.
    fn newest_of(&self, part: Part) -> &Version {
        self.seated().map(|(_, seat)| self.version_of_part(seat, part)).max().unwrap_or(&self.cluster().version)
    }

    pub(super) fn release_named(&self, version: &Version, catalog: &Catalog) -> Result<Arc<Release>, String> {
        let known = self.planned().releases.get(version.as_str()).cloned();
        known.map_or_else(|| catalog.kubernetes_release(version, self.cluster().architecture), Ok)
    }

    /// The releases from the cluster's own to `to`, one of each minor version. Empty if there is nothing to do.
    pub(super) fn upgrade_path(&self, to: &Version, catalog: &Catalog) -> Result<Vec<Arc<Release>>, String> {
        let Cluster { name, version: own, architecture, .. } = self.cluster();
        if to.distribution() != own.distribution() {
            return Err(format!("{to} is no version of Kubernetes"));
        }
        let goal = match catalog.kubernetes_release(to, *architecture) {
            Ok(goal) if to.has_patch() || version_of(&goal) >= *own || to.series() != own.series() => version_of(&goal),
            _ if to == own || (!to.has_patch() && to.series() == own.series()) => own.clone(),
            Err(fault) if to > own => return Err(fault),
            _ => to.clone(),
        };
        if goal < *own {
            return Err(format!(
                "{name} runs {own}, and cannot go back to {goal}. If a file says so, write {own} there"
            ));
        }
        if goal == *own && !self.is_between_releases() {
            return Ok(Vec::new());
        }
        let reached = self.newest_of(Part::ControlPlane);
        if goal.series() < reached.series() {
            let (major, minor) = reached.series();
            return Err(format!(
                "the control plane has begun to run {reached}, and Kubernetes has no way back from a minor version. Go \
                 on with a release of {major}.{minor}"
            ));
        }
        let (major, own_minor) = own.series();
        let mut path = Vec::new();
        for minor in own_minor.saturating_add(1)..goal.series().1 {
            let series = format!("{major}.{minor}").parse()?;
            let on_the_way = catalog.kubernetes_release(&series, *architecture);
            path.push(on_the_way.map_err(|fault| format!("an upgrade goes through each minor version, and {fault}"))?);
        }
        path.push(self.release_named(&goal, catalog)?);

        let present = self.release_named(self.newest_of(Part::Etcd), catalog);
        let present = present.map_err(|fault| format!("the server lacks the release that {name} runs: {fault}"))?;
        for (from, next) in [&present].into_iter().chain(&path).zip(&path) {
            let Some((old, new)) = etcd_series(from).zip(etcd_series(next)) else { continue };
            if new != old && new != (old.0, old.1 + 1) {
                let [old, new] = [from, next].map(|release| &release.components["etcd"]);
                return Err(format!(
                    "release {} has etcd {new}, and etcd goes from {old} only to the next minor version. Add a release \
                     with another etcd, by `formwork release add --component etcd=VERSION`",
                    next.version
                ));
            }
        }
        Ok(path)
    }

    /// Records the version that the cluster is to run, and gives the way there.
    pub(crate) fn want_version(
        &mut self,
        to: &Version,
        force: bool,
        context: &Context<'_>,
    ) -> Result<Vec<Arc<Release>>, String> {
        let path = self.upgrade_path(to, context.catalog)?;
        let to = path.last().map_or_else(|| self.cluster().version.clone(), |release| version_of(release));
        // A node may be on its way to another release at this moment.
        let is_needed = !path.is_empty() || self.upgrade().is_some();
        self.edit(context.now).set_wanted_upgrade(is_needed.then_some(WantedUpgrade { to, force }));
        Ok(path)
    }

    /// Gives the versions on the way. Unless there is nothing to do, an operation runs once the cluster has settled.
    pub fn request_upgrade(
        &mut self,
        request: &UpgradeRequest,
        context: &mut Context<'_>,
    ) -> Result<Vec<String>, Refusal> {
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        let mut problems = Problems::default();
        let to = problems.check("to", request.to.parse::<Version>()).unwrap_or_default();
        problems.into_result()?;
        let path = match request.dry_run {
            true => self.upgrade_path(&to, context.catalog),
            false => self.want_version(&to, request.force, context),
        };
        let path = path.map_err(|fault| Refusal::declined(UPGRADE_REFUSED, fault))?;
        let versions = path.iter().map(|release| release.version.clone()).collect();
        match path.last() {
            Some(_) if !request.dry_run => self.planned_mut().stopped_upgrade = None,
            Some(goal) => {
                if let Some((running, _)) = self.upgrade() {
                    let fault = format!("operation {} is to {} already", running.id, running.title);
                    return Err(Refusal::declined(UPGRADE_REFUSED, fault));
                }
                let title = format!("rehearse the upgrade to {}", goal.version);
                self.cancel_where(|work| matches!(work, Work::Rehearse(_)), "Another has taken its place.", context);
                let rehearsal = self.new_rehearsal(path, request.force, context.now);
                self.begin_operation(title, Work::Rehearse(rehearsal), context);
            }
            None => {}
        }
        Ok(versions)
    }
}
