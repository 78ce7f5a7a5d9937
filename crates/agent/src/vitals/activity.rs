//! Whether the node's services are still on their way, so that one which does not work is no fault yet.

use std::time::{Duration, Instant};

use formwork_api::node::vitals::Activity;

/// After a failure or a restart, for the peers to notice that it is over.
pub const TIME_TO_SETTLE: Duration = Duration::from_secs(6);
/// After this long, a service that does not work is at fault and not on its way.
const LONGEST_START: Duration = Duration::from_secs(120);

/// Why the services may be down.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Boot,
    /// A boot that the node was told to make.
    Reboot,
    /// A service was stopped on purpose.
    Restart,
}

/// The latest start, and how the services have fared since.
#[derive(Default)]
pub struct Progress {
    start: Option<(Start, Instant)>,
    /// A service that is to be restarted passes its probe until it is really stopped.
    has_been_down: bool,
    /// Since when all have passed their probes.
    well_since: Option<Instant>,
    /// The start has worked. What fails after that is a fault, however soon.
    has_come_up: bool,
}

impl Progress {
    pub fn note_start(&mut self, start: Start, at: Instant) {
        if self.start.is_none_or(|(_, known)| known < at) {
            *self = Self { start: Some((start, at)), has_been_down: start != Start::Restart, ..Self::default() };
        } else if let Some((known, _)) = self.start.as_mut().filter(|(_, known)| *known == at) {
            *known = start;
        }
    }

    pub fn note_round(&mut self, all_passed: bool, now: Instant) {
        if self.has_come_up {
            return;
        }
        self.has_been_down |= !all_passed;
        self.well_since = all_passed.then(|| self.well_since.unwrap_or(now));
        // A quick restart can fall between two rounds.
        self.has_come_up = all_passed && (self.has_been_down || self.has_settled(now));
    }

    fn has_settled(&self, now: Instant) -> bool {
        self.well_since.is_some_and(|since| now.duration_since(since) >= TIME_TO_SETTLE)
    }

    pub fn activity(&self, now: Instant) -> Activity {
        match self.start.filter(|(_, at)| now.duration_since(*at) < LONGEST_START) {
            Some((Start::Boot, _)) if !self.has_come_up => Activity::Starting,
            Some((Start::Reboot | Start::Restart, _)) if !(self.has_come_up && self.has_settled(now)) => {
                Activity::Restarting
            }
            _ => Activity::Steady,
        }
    }
}

#[cfg(test)]
mod tests {
    use Activity::{Restarting, Starting, Steady};

    use super::*;

    /// The activity after each round, which is given as its second and whether all services passed.
    fn course(start: Start, rounds: &[(u64, bool)]) -> Vec<Activity> {
        let began = Instant::now();
        let mut progress = Progress::default();
        let after_round = |&(second, all_passed): &(u64, bool)| {
            let now = began + Duration::from_secs(second);
            progress.note_start(start, began);
            progress.note_round(all_passed, now);
            progress.activity(now)
        };
        rounds.iter().map(after_round).collect()
    }

    #[test]
    fn a_service_that_fails_just_after_a_start_is_not_taken_for_a_part_of_it() {
        let rounds = [(1, false), (20, true), (22, false), (26, false)];
        assert_eq!(course(Start::Boot, &rounds), [Starting, Steady, Steady, Steady]);
        for start in [Start::Reboot, Start::Restart] {
            assert_eq!(course(start, &rounds), [Restarting, Restarting, Restarting, Steady]);
        }
    }

    #[test]
    fn a_restart_is_not_over_before_its_service_has_stopped() {
        let rounds = [(0, true), (2, true), (4, false), (30, false), (32, true), (38, true)];
        assert_eq!(
            course(Start::Restart, &rounds),
            [Restarting, Restarting, Restarting, Restarting, Restarting, Steady]
        );
    }

    #[test]
    fn a_restart_that_no_round_has_seen_ends_too() {
        assert_eq!(course(Start::Restart, &[(0, true), (6, true), (8, false)]), [Restarting, Steady, Steady]);
    }

    #[test]
    fn a_start_that_never_works_becomes_a_fault() {
        assert_eq!(course(Start::Boot, &[(119, false), (120, false)]), [Starting, Steady]);
    }
}
