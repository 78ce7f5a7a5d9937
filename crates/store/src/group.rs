//! How commits are gathered into groups, each of which is one transaction and one sync of the disk.

use std::time::{Duration, Instant};

use crate::Commit;

/// The most commits that share one transaction.
pub const LARGEST_GROUP: usize = 512;
/// The least time from one transaction to the next, while several writers are at work.
const BUSY_INTERVAL: Duration = Duration::from_millis(4);

/// Whether a group shows that several writers are at work.
pub fn is_crowded<Reply>(group: &[(Commit, Reply)]) -> bool {
    group.len() > 1 || group.iter().any(|(commit, _)| commit.is_of_several)
}

/// How long to let commits gather after a group that began at `began`.
///
/// A transaction costs more than the commits in it, so writers that overlap are made to share more of them. A writer
/// that is alone never waits.
pub fn pause_after(was_crowded: bool, began: Instant) -> Option<Duration> {
    if !was_crowded {
        return None;
    }
    BUSY_INTERVAL.checked_sub(began.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quick_group_of_several_commits_is_followed_by_a_pause() {
        // An instant in the future has no time elapsed, however slow the test is.
        let just_now = Instant::now() + Duration::from_secs(3600);
        assert_eq!(pause_after(true, just_now), Some(BUSY_INTERVAL));
        assert_eq!(pause_after(false, just_now), None);
        assert_eq!(pause_after(true, Instant::now() - 2 * BUSY_INTERVAL), None);
    }

    #[test]
    fn a_commit_of_several_writers_is_a_crowd() {
        let commit = |is_of_several| (Commit { is_of_several, ..Commit::default() }, ());
        assert!(!is_crowded(&[commit(false)]));
        assert!(is_crowded(&[commit(true)]));
        assert!(is_crowded(&[commit(false), commit(false)]));
    }
}
