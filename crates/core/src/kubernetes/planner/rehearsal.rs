//! Finds out what would stop an upgrade: from what the server knows, and from what each node finds.

use std::{collections::BTreeSet, sync::Arc};

use formwork_api::{
    node::task::{self, TaskWork},
    release::Release,
};
use jiff::Timestamp;

use super::Progress;
use crate::{
    Context, Problems,
    kubernetes::{operations::Ending, upgrade::version_of},
    model::{ClusterState, HostKey, Rehearsal, Standing},
    value::{listed, message_tail},
};

/// Of each node's obstacles, and of its risks.
const MOST_LINES: usize = 50;

/// Whether nodes fetch the releases too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fetch {
    Yes,
    No,
}

impl ClusterState {
    pub(crate) fn new_rehearsal(&self, path: Vec<Arc<Release>>, force: bool, now: Timestamp) -> Rehearsal {
        let mut obstacles = Vec::new();
        let mut risks = Vec::new();
        let mut awaited = BTreeSet::new();
        for (host, seat) in self.seated().filter(|(_, seat)| seat.phase().is_some() && !seat.is_departing()) {
            let name = host.name();
            if !self.is_heard(host, now) {
                obstacles
                    .push(format!("{name} is silent: start it, or take it out with `formwork member remove {name}`"));
            } else if seat.standing != Standing::Member {
                obstacles.push(format!("{name} is joining: wait for that, or cancel it"));
            } else {
                let facts = self.facts(host, now);
                let is_broken = facts.is_some_and(|facts| !facts.pods || (seat.control_plane && !facts.api));
                risks.extend(self.trouble(host, seat, now).filter(|_| is_broken));
                awaited.insert(host.key);
            }
        }
        let voters = self.voters(now);
        let etcd_of = |release: &Release| release.file("bin/etcd").map(|file| file.sha256.clone());
        let own = self.planned().releases.get(self.cluster().version.as_str()).and_then(|own| etcd_of(own));
        if voters.len() == 2 && path.iter().any(|release| etcd_of(release) != own) {
            obstacles.push("etcd has two members, and would lose its quorum while one restarts: add a third".into());
        }
        let surveyor = voters.iter().find(|(_, serves)| *serves).map(|(host, _)| host.key);
        if surveyor.is_none() {
            obstacles.push("no API server is ready: see `formwork diagnose`".into());
        }
        Rehearsal { path, force, awaited, surveyor, obstacles, risks }
    }

    pub(super) fn rehearsal_task(&self, rehearsal: &Rehearsal, fetch: Fetch, key: HostKey) -> Option<TaskWork> {
        let goal = version_of(rehearsal.path.last().filter(|_| rehearsal.awaited.contains(&key))?);
        Some(TaskWork::Rehearse(task::Rehearsal {
            releases: rehearsal.path.iter().map(|release| Release::clone(release)).collect(),
            fetches: fetch == Fetch::Yes,
            surveys_cluster: rehearsal.surveyor == Some(key),
            drains: self.in_turn_order().into_iter().any(|(host, seat)| self.is_drained_for(host.key, seat, &goal)),
        }))
    }

    /// Takes in the nodes' answers. Once all have come, it gives what stops the upgrade, which may be nothing.
    pub(super) fn hear_rehearsal(
        &self,
        id: u32,
        rehearsal: &mut Rehearsal,
        context: &Context<'_>,
    ) -> Result<Problems, String> {
        for key in rehearsal.awaited.clone() {
            let bounded = |lines: Vec<String>| lines.into_iter().take(MOST_LINES).map(|line| message_tail(&line));
            match (self.answer_to(id, key), self.hosts.find(key).map(|entry| &entry.host)) {
                (Some(answer), _) => {
                    rehearsal.obstacles.extend(bounded(answer.faults));
                    rehearsal.risks.extend(bounded(answer.risks));
                }
                (None, Some(host)) if host.seat().is_some() && !self.has_fallen_silent(host, context) => continue,
                (None, _) => rehearsal.obstacles.push(format!("{} has fallen silent", self.name_of(key))),
            }
            rehearsal.awaited.remove(&key);
        }
        if !rehearsal.awaited.is_empty() {
            return Err(listed(rehearsal.awaited.iter().map(|&key| self.name_of(key))));
        }
        let mut problems = Problems::default();
        rehearsal.obstacles.iter().for_each(|obstacle| problems.invalid("", obstacle));
        for risk in rehearsal.risks.iter().filter(|_| !rehearsal.force) {
            problems.invalid("", format!("{risk} (`formwork cluster upgrade --force` accepts that)"));
        }
        Ok(problems)
    }

    pub(super) fn advance_rehearsal(&self, id: u32, rehearsal: &mut Rehearsal, context: &Context<'_>) -> Progress {
        let problems = match self.hear_rehearsal(id, rehearsal, context) {
            Ok(problems) => problems,
            Err(awaited) => return Progress::Waiting(format!("Waiting for the findings of {awaited}.")),
        };
        if !problems.is_empty() {
            return Progress::Ended(Ending::Failed(problems));
        }
        let path = listed(rehearsal.path.iter().map(|release| &release.version));
        let accepted: String = rehearsal.risks.iter().map(|risk| format!(" It accepts that {risk}.")).collect();
        Progress::Ended(Ending::Done(format!("Nothing would stop it. It goes to {path}.{accepted}")))
    }
}
