//! The archives of images that the server holds for a cluster's nodes.

use formwork_api::{
    node::images::{ImageArchive, LoadedArchive},
    vocabulary::Severity,
};
use jiff::Timestamp;

use crate::{
    Context, FileChange, Refusal, file,
    model::{Cluster, ClusterState, StoredArchive},
    value::{listed, message_tail},
};

const MOST_ARCHIVES: usize = 100;

impl Cluster {
    /// Those that nodes are to have, oldest first.
    pub fn whole_archives(&self) -> impl Iterator<Item = &ImageArchive> {
        self.archives.stored.iter().filter(|stored| stored.is_whole).map(|stored| &stored.archive)
    }
}

impl ClusterState {
    /// Gives the archive its number. Call it before the first piece is stored, so that none is ever left unlisted.
    pub fn begin_archive_upload(&mut self, archive: ImageArchive, context: &mut Context<'_>) -> Result<u32, Refusal> {
        let cluster = self.cluster();
        if !cluster.is_kubernetes() {
            return Err(Refusal::Conflict("only Kubernetes nodes take archives: OpenShift needs a registry".into()));
        }
        self.require_changeable("its images", context.now)?;
        // With a new number, the nodes that have failed try again at once.
        let last = self.archive_views(context.now).pop();
        if let Some(last) = last.filter(|last| last.archive.sha256 == archive.sha256 && last.faults.is_empty()) {
            return Ok(last.archive.number);
        }
        if cluster.archives.stored.len() >= MOST_ARCHIVES {
            let remedy = "drop one with `formwork cluster unload-image`, or use a registry";
            return Err(Refusal::Conflict(format!("{} has {MOST_ARCHIVES} archives: {remedy}", cluster.name)));
        }
        let archives = &mut self.edit(context.now).archives;
        archives.loads += 1;
        let archive = ImageArchive { number: archives.loads, ..archive };
        archives.stored.push(StoredArchive { archive, is_whole: false });
        Ok(archives.loads)
    }

    /// Hands the archive to the nodes, and drops the earlier ones that have no image of their own left.
    pub fn finish_archive_upload(&mut self, number: u32, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_changeable("its images", context.now)?;
        let stored = self.edit(context.now).archives.stored.iter_mut().find(|stored| stored.archive.number == number);
        let Some(stored) = stored else {
            // It was dropped while it arrived, and its later pieces were not.
            self.drop_archive(number, context);
            return Ok(());
        };
        stored.is_whole = true;
        let message = format!("The nodes are given {}.", message_tail(&listed(&stored.archive.images)));
        context.cluster_event(self.id(), "images_loaded", Severity::Info, message);
        let cluster = self.cluster();
        let is_replaced = |earlier: &&ImageArchive| {
            let later = || cluster.whole_archives().filter(|later| later.number > earlier.number);
            earlier.images.iter().all(|name| later().any(|later| later.images.contains(name)))
        };
        let all = cluster.archives.stored.iter().map(|stored| &stored.archive);
        for replaced in all.filter(is_replaced).map(|archive| archive.number).collect::<Vec<_>>() {
            self.drop_archive(replaced, context);
        }
        Ok(())
    }

    fn drop_archive(&mut self, number: u32, context: &mut Context<'_>) {
        self.edit(context.now).archives.stored.retain(|stored| stored.archive.number != number);
        context.files.push(FileChange::DeleteFolder { prefix: file::archive_pieces(number) });
    }

    pub fn unload_archive(&mut self, number: u32, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_changeable("its images", context.now)?;
        let stored = self.cluster().archives.stored.iter().find(|stored| stored.archive.number == number);
        let stored = stored.ok_or_else(|| Refusal::NotFound(format!("the cluster has no archive {number}")))?;
        let message = format!("The nodes may forget {}.", message_tail(&listed(&stored.archive.images)));
        context.cluster_event(self.id(), "images_unloaded", Severity::Info, message);
        self.drop_archive(number, context);
        Ok(())
    }

    pub fn archive_views(&self, now: Timestamp) -> Vec<LoadedArchive> {
        let view = |stored: &StoredArchive| {
            let mut view = LoadedArchive {
                archive: stored.archive.clone(),
                whole: stored.is_whole,
                imported_by: Vec::new(),
                awaited: Vec::new(),
                silent: Vec::new(),
                faults: Vec::new(),
            };
            for (host, _) in self.in_turn_order().into_iter().filter(|_| self.cluster().is_managed()) {
                let name = host.name().into_owned();
                let mut outcomes = host.reports.node.iter().flat_map(|facts| &facts.archives);
                match outcomes.find(|outcome| outcome.number == stored.archive.number).map(|it| &it.fault) {
                    Some(None) => view.imported_by.push(name),
                    Some(Some(fault)) => view.faults.push(format!("{name} {}", message_tail(fault))),
                    None if self.is_heard(host, now) && !host.has_outdated_agent() => view.awaited.push(name),
                    None => view.silent.push(name),
                }
            }
            view
        };
        self.cluster().archives.stored.iter().map(view).collect()
    }
}
