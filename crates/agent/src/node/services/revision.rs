//! Judges how far the node has come with the revision of its settings.
//!
//! Once a revision is applied it stays so, across restarts of the agent too: what fails later is for the operators to
//! tell, and no reason to take the revision back.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use formwork_api::node::{
    config::{ConfigState, ConfigStatus},
    programs::Programs,
};
use serde::{Deserialize, Serialize};

use crate::{record::Record, state::StateDir};

/// A revision has failed when no service has come a step further for this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// How far a service is from having passed its probe with the settings that it should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Waiting,
    Stopping,
    Probing,
    KeepsExiting,
}

pub struct Pending {
    pub service: &'static str,
    pub stage: Stage,
    /// The end of a sentence about the service.
    pub detail: String,
}

/// The settings and the programs that the services are to run with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub revision: u64,
    pub programs: Programs,
}

#[derive(Default, Serialize, Deserialize)]
struct Applied {
    goal: Option<Goal>,
}

impl Record for Applied {
    const FILE: &str = "config/applied.json";
}

pub struct RevisionTracker {
    applied: Option<Goal>,
    stored: Option<Goal>,
    attempt: Option<Attempt>,
}

struct Attempt {
    goal: Goal,
    /// Each stage that a service has been at, with `None` for its end.
    reached: BTreeSet<(&'static str, Option<Stage>)>,
    progressed: Instant,
}

impl RevisionTracker {
    pub fn load(state: &StateDir) -> Self {
        let applied = state.load::<Applied>().ok().flatten().unwrap_or_default().goal;
        Self { stored: applied.clone(), applied, attempt: None }
    }

    pub fn store(&mut self, state: &StateDir) -> Result<()> {
        if self.stored != self.applied {
            state.store(&Applied { goal: self.applied.clone() })?;
            self.stored.clone_from(&self.applied);
        }
        Ok(())
    }

    /// Begins the wait anew, for a node that depends on others, as one does during its install.
    pub fn extend_patience(&mut self, now: Instant) {
        if let Some(attempt) = &mut self.attempt {
            attempt.progressed = now;
        }
    }

    /// `pending` is in the order in which the services depend on each other. `last_output` quotes a service's log.
    pub fn judge(
        &mut self,
        goal: &Goal,
        pending: &[Pending],
        now: Instant,
        last_output: impl Fn(&str) -> String,
    ) -> ConfigStatus {
        let status =
            |state, message| ConfigStatus { revision: goal.revision, programs: goal.programs.clone(), state, message };
        let is_latched = self.applied.as_ref() == Some(goal);
        let (Some(first), false) = (pending.first(), is_latched) else {
            self.applied = Some(goal.clone());
            self.attempt = None;
            return status(ConfigState::Applied, String::new());
        };
        self.applied = None;
        self.attempt.take_if(|attempt| attempt.goal != *goal);
        let attempt =
            self.attempt.get_or_insert(Attempt { goal: goal.clone(), reached: BTreeSet::new(), progressed: now });
        attempt.note_progress(pending, now);

        if let Some(exiting) = pending.iter().find(|pending| pending.stage == Stage::KeepsExiting) {
            return status(ConfigState::Failed, format!("{} {}", exiting.service, exiting.detail));
        }
        let message = format!("{} {}", first.service, first.detail);
        match first.stage {
            _ if now.duration_since(attempt.progressed) < PATIENCE => status(ConfigState::Applying, message),
            Stage::Probing => status(ConfigState::Failed, format!("{message}; {}", last_output(first.service))),
            _ => status(ConfigState::Failed, message),
        }
    }
}

impl Attempt {
    fn note_progress(&mut self, pending: &[Pending], now: Instant) {
        let before = self.reached.len();
        let seen: Vec<&'static str> = self.reached.iter().map(|(service, _)| *service).collect();
        let ended = seen.into_iter().filter(|service| pending.iter().all(|pending| pending.service != *service));
        self.reached.extend(ended.map(|service| (service, None)));
        self.reached.extend(pending.iter().map(|pending| (pending.service, Some(pending.stage))));
        if self.reached.len() > before {
            self.progressed = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use ConfigState::*;

    use super::*;

    fn judge(tracker: &mut RevisionTracker, revision: u64, stage: Option<Stage>, now: Instant) -> ConfigStatus {
        let pending = stage.map(|stage| Pending { service: "etcd", stage, detail: "is unwell".into() });
        tracker.judge(&Goal { revision, ..Goal::default() }, pending.as_slice(), now, |service| {
            format!("{service} said so")
        })
    }

    #[test]
    fn applied_latches_for_its_revision_alone_and_outlives_the_agent() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let now = Instant::now();
        let mut tracker = RevisionTracker::load(&state);
        assert_eq!(judge(&mut tracker, 1, Some(Stage::Probing), now).state, Applying);
        assert_eq!(judge(&mut tracker, 1, None, now).state, Applied);
        tracker.store(&state).unwrap();

        let mut tracker = RevisionTracker::load(&state);
        assert_eq!(judge(&mut tracker, 1, Some(Stage::KeepsExiting), now).state, Applied);
        assert_eq!(judge(&mut tracker, 2, Some(Stage::KeepsExiting), now).state, Failed);
        assert_eq!(judge(&mut tracker, 1, Some(Stage::Waiting), now).state, Applying, "it is being taken back");
    }

    #[test]
    fn a_service_that_never_passes_its_probe_fails_even_if_it_keeps_being_started() {
        let mut tracker = RevisionTracker::load(&StateDir::new("/nonexistent".as_ref()).unwrap());
        let began = Instant::now();
        judge(&mut tracker, 1, Some(Stage::Waiting), began);
        let started = began + PATIENCE / 2;
        judge(&mut tracker, 1, Some(Stage::Probing), started);
        assert_eq!(judge(&mut tracker, 1, Some(Stage::Waiting), began + PATIENCE).state, Applying);
        let status = judge(&mut tracker, 1, Some(Stage::Probing), started + PATIENCE);
        assert_eq!(status.state, Failed);
        assert_eq!(status.message, "etcd is unwell; etcd said so");
    }
}
