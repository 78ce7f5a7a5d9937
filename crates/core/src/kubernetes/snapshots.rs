//! The snapshots that the server holds, requests to take and to restore one, and the findings about them.

use std::collections::BTreeMap;

use formwork_api::{
    node::snapshots::LocalSnapshot,
    snapshot::{Reason, Snapshot, SnapshotId},
    vocabulary::Severity,
};
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use crate::{
    Context, FileChange, Refusal,
    deadline::spoken,
    file,
    model::{
        Cluster, ClusterState, Host, Restore, RestoreRequest, RestoreStep, SnapshotJob, SnapshotSpec, StoredSnapshot,
        Work,
    },
    value::{Version, listed, message_tail},
};

const RESTORE_REFUSED: &str = "RESTORE_REFUSED";
/// The pieces of an upload that is this old are deleted.
const LONGEST_ARRIVAL: SignedDuration = SignedDuration::from_hours(24);
const MOST_ARRIVING: usize = 16;
/// What a snapshot may be late by, beside one whole interval.
const LEEWAY: SignedDuration = SignedDuration::from_mins(15);

impl Cluster {
    pub fn snapshot_spec(&self) -> SnapshotSpec {
        self.spec.kubernetes().map(|own| own.snapshots.clone()).unwrap_or_default()
    }

    pub fn stored_snapshot(&self, id: SnapshotId) -> Option<&StoredSnapshot> {
        self.snapshots.stored.iter().find(|stored| stored.id == id)
    }
}

impl ClusterState {
    /// Gives the operation's id, which is that of the earlier one if a snapshot is being taken already.
    pub fn request_snapshot(&mut self, context: &mut Context<'_>) -> Result<u32, Refusal> {
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        if let Some(running) = self.planned().running().find(|operation| matches!(operation.work, Work::Snapshot(_))) {
            return Ok(running.id);
        }
        let job = SnapshotJob { id: SnapshotId::new(context.now, Reason::Manual), host: None };
        Ok(self.begin_operation("take a snapshot".into(), Work::Snapshot(job), context))
    }

    /// Call it before the first piece is stored, so that those of an upload which never ends are deleted in time.
    pub fn begin_snapshot_upload(&mut self, id: SnapshotId, context: &mut Context<'_>) -> Result<(), Refusal> {
        if self.cluster().stored_snapshot(id).is_some() {
            return Err(Refusal::Conflict(format!("the server has a snapshot {id} already")));
        }
        let now = context.now;
        let arriving = &mut self.edit(now).snapshots.arriving;
        arriving.retain(|(other, _)| *other != id);
        let surplus = (arriving.len() + 1).saturating_sub(MOST_ARRIVING);
        let stale = arriving.iter().take_while(|(_, since)| now.duration_since(*since) > LONGEST_ARRIVAL).count();
        for gone in arriving.drain(..stale.max(surplus)).map(|(gone, _)| gone).chain([id]) {
            context.files.push(FileChange::DeleteFolder { prefix: file::snapshot_pieces(gone) });
        }
        arriving.push((id, now));
        Ok(())
    }

    pub fn is_snapshot_arriving(&self, id: SnapshotId) -> bool {
        self.cluster().snapshots.arriving.iter().any(|(arriving, _)| *arriving == id)
    }

    pub fn abandon_snapshot_upload(&mut self, id: SnapshotId, context: &mut Context<'_>) {
        if self.is_snapshot_arriving(id) {
            self.edit(context.now).snapshots.arriving.retain(|(arriving, _)| *arriving != id);
            context.files.push(FileChange::DeleteFolder { prefix: file::snapshot_pieces(id) });
        }
    }

    /// Keeps one whose pieces have all come and have been checked, and deletes those that retention no longer keeps.
    pub fn keep_snapshot(&mut self, snapshot: StoredSnapshot, context: &mut Context<'_>) -> Result<(), Refusal> {
        let id = snapshot.id;
        if !self.is_snapshot_arriving(id) {
            return Err(Refusal::Conflict(format!("the upload of {id} was given up: send it again")));
        }
        let how = if snapshot.install.is_some() { "is on the server" } else { "was imported" };
        context.cluster_event(self.id(), "snapshot_stored", Severity::Info, format!("The snapshot {id} {how}."));
        let snapshots = &mut self.edit(context.now).snapshots;
        snapshots.arriving.retain(|(arriving, _)| *arriving != id);
        snapshots.stored.push(snapshot);
        snapshots.stored.sort_by_key(|stored| stored.id);
        let cluster = self.cluster();
        let own = cluster.snapshots.stored.iter().filter(|stored| stored.install == Some(cluster.install.attempt));
        for surplus in cluster.snapshot_spec().retention.surplus(own.map(|stored| stored.id)) {
            if !self.is_restoring_from(surplus) {
                self.drop_snapshot(surplus, context);
            }
        }
        Ok(())
    }

    fn is_restoring_from(&self, id: SnapshotId) -> bool {
        let running = self.running_restore().map(|(_, restore)| &restore.request);
        running.into_iter().chain(&self.cluster().install.restore).any(|request| request.snapshot == id)
    }

    fn drop_snapshot(&mut self, id: SnapshotId, context: &mut Context<'_>) {
        self.edit(context.now).snapshots.stored.retain(|stored| stored.id != id);
        context.files.push(FileChange::DeleteFolder { prefix: file::snapshot_pieces(id) });
    }

    /// The server's copy, if it has one.
    pub fn delete_snapshot(&mut self, id: SnapshotId, context: &mut Context<'_>) -> Result<(), Refusal> {
        if self.is_restoring_from(id) {
            return Err(Refusal::Conflict(format!("the snapshot {id} is being restored")));
        }
        self.drop_snapshot(id, context);
        context.cluster_event(self.id(), "snapshot_deleted", Severity::Info, format!("The snapshot {id} was deleted."));
        Ok(())
    }

    fn local_snapshots(&self) -> impl Iterator<Item = (&Host, &LocalSnapshot)> {
        self.seated().filter(|(_, seat)| seat.is_in_control_plane()).flat_map(|(host, _)| {
            host.reports.node.iter().flat_map(|facts| &facts.snapshots.local).map(move |local| (host, local))
        })
    }

    /// Those on the server and on the nodes.
    pub fn snapshot_views(&self) -> BTreeMap<SnapshotId, Snapshot> {
        let of_stored = |stored: &StoredSnapshot| {
            let &StoredSnapshot { id, cluster: cluster_id, size, proven, .. } = stored;
            let version = Some(stored.version.clone());
            (id, Snapshot { id, cluster_id, size, version, proven, copies: vec!["server".into()] })
        };
        let mut all: BTreeMap<_, _> = self.cluster().snapshots.stored.iter().map(of_stored).collect();
        for (host, &LocalSnapshot { id, size, ref version, proven, .. }) in self.local_snapshots() {
            let version = Some(message_tail(version));
            let new = Snapshot { id, cluster_id: self.id(), size, version, proven, copies: Vec::new() };
            all.entry(id).or_insert(new).copies.push(host.name().into());
        }
        all
    }

    /// Each finding's code and message.
    pub(super) fn snapshot_findings(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        let cluster = self.cluster();
        let mut all = Vec::new();
        for (host, _) in self.seated().filter(|(_, seat)| seat.is_in_control_plane()) {
            let Some(facts) = self.facts(host, now).map(|facts| &facts.snapshots) else { continue };
            for (doing, fault) in [("take a snapshot", &facts.taking_fault), ("copy a snapshot", &facts.copying_fault)]
            {
                let message = |fault: &String| format!("{} cannot {doing}: {}", host.name(), message_tail(fault));
                all.extend(fault.as_ref().map(|fault| ("SNAPSHOT_FAILED", message(fault))));
            }
        }
        let Some(interval) = cluster.snapshot_spec().interval_seconds else { return all };
        let newest = self.newest_safe_snapshot();
        let installed_for = now.duration_since(cluster.install.completed_at.unwrap_or(now));
        let take_one = format!("Take one with `formwork snapshot create --cluster {}`", cluster.name);
        all.extend(match newest {
            None if installed_for > LEEWAY => {
                Some(("SNAPSHOT_MISSING", format!("No snapshot has been copied off the nodes. {take_one}")))
            }
            Some((id, _)) if now.duration_since(id.taken_at) > SignedDuration::from_secs(interval.into()) + LEEWAY => {
                let age = spoken(now.duration_since(id.taken_at));
                Some(("SNAPSHOT_STALE", format!("The newest snapshot that is off the nodes is {age} old. {take_one}")))
            }
            Some((id, false)) => Some((
                "SNAPSHOT_UNPROVEN",
                format!("The snapshot {id} is not proven, as the release lacks etcdutl. Upgrade to one that has it"),
            )),
            _ => None,
        });
        all
    }

    /// The newest of this install that is off the nodes, and whether it is proven.
    pub fn newest_safe_snapshot(&self) -> Option<(SnapshotId, bool)> {
        let cluster = self.cluster();
        let on_server =
            cluster.snapshots.stored.iter().filter(|stored| stored.install == Some(cluster.install.attempt));
        let in_s3 = self.local_snapshots().filter(|(_, local)| local.in_s3).map(|(_, local)| (local.id, local.proven));
        on_server.map(|stored| (stored.id, stored.proven)).chain(in_s3).max()
    }

    /// The newest.
    pub(super) fn running_restore(&self) -> Option<(u32, &Restore)> {
        let restores = self.planned().running().filter_map(|operation| match &operation.work {
            Work::Restore(restore) => Some((operation.id, restore)),
            _ => None,
        });
        restores.last()
    }

    /// Refuses a snapshot that was taken with this version and these networks, unless the cluster could run on it.
    pub fn require_restorable(&self, version: &str, service_networks: &[IpNet]) -> Result<(), Refusal> {
        let Cluster { name, version: own, spec, .. } = self.cluster();
        let refuse = |fault: String| Err(Refusal::declined(RESTORE_REFUSED, fault));
        if !self.cluster().is_kubernetes() {
            return self.require_running();
        }
        let oldest = self.seated().filter(|(_, seat)| seat.control_plane);
        let oldest =
            oldest.map(|(_, seat)| self.version_of_part(seat, formwork_api::node::programs::Part::ControlPlane));
        let own = oldest.min().unwrap_or(own);
        if version.parse::<Version>().is_ok_and(|version| version.series() > own.series()) {
            return refuse(format!("the snapshot is of Kubernetes {version}, and {name} has {own}: upgrade it first"));
        }
        if spec.networks.services != service_networks {
            return refuse(format!(
                "the snapshot's Services have addresses in {}, and the service network of {name} is {}: restore it to a \
                 cluster that has the same",
                listed(service_networks),
                listed(&spec.networks.services)
            ));
        }
        Ok(())
    }

    /// Gives the operation's id. A cluster that is not installed is installed first, with the snapshot's keys, and the
    /// operation begins afterwards.
    pub fn request_restore(
        &mut self,
        request: RestoreRequest,
        context: &mut Context<'_>,
    ) -> Result<Option<u32>, Refusal> {
        let install = &self.cluster().install;
        if self.cluster().is_before_install() {
            self.install(context)?;
            self.edit(context.now).install.restore = Some(request);
            return Ok(None);
        }
        if install.restore.as_ref().is_some_and(|awaited| awaited.snapshot == request.snapshot) {
            return Ok(None);
        }
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        if let Some((id, running)) = self.running_restore()
            && self.hosts.find(running.seed).is_some_and(|seed| !self.has_fallen_silent(&seed.host, context))
        {
            if running.request.snapshot == request.snapshot {
                return Ok(Some(id));
            }
            // One that cannot get going must not stand in the way of another.
            if running.step != RestoreStep::Loading {
                let fault =
                    format!("operation {id} is restoring {}: wait for it, or cancel it", running.request.snapshot);
                return Err(Refusal::declined(RESTORE_REFUSED, fault));
            }
        }
        self.begin_restore(request, context).map(Some)
    }

    pub(super) fn begin_restore(&mut self, request: RestoreRequest, context: &mut Context<'_>) -> Result<u32, Refusal> {
        let mut voters = self.voters(context.now);
        voters
            .retain(|(host, _)| self.is_heard(host, context.now) && host.seat().is_some_and(|seat| seat.is_staying()));
        let Some((seed, _)) = voters.iter().min_by_key(|(_, serves)| !serves) else {
            let name = &self.cluster().name;
            return Err(Refusal::declined(
                RESTORE_REFUSED,
                format!(
                    "every control-plane node is silent: start one. If they are gone for good, run `formwork cluster \
                     reset {name}`, take them off its list with `formwork host remove`, enrol new machines, and \
                     restore again"
                ),
            ));
        };
        let title = format!("restore {}", request.snapshot);
        let restore = Restore { request, seed: seed.key, step: RestoreStep::Staging, precaution: None };
        Ok(self.begin_operation(title, Work::Restore(restore), context))
    }
}
