//! How commits are gathered into groups, each of which is one transaction and one sync of the disk.

use std::time::{Duration, Instant};

/// The most commits that share one transaction.
pub const LARGEST_GROUP: usize = 512;
/// The least time from one transaction to the next, while several writers are at work.
const BUSY_INTERVAL: Duration = Duration::from_millis(4);

/// How long to let commits gather after a group of `size` that began at `began`.
///
/// A transaction costs more than the commits in it, so writers that overlap are made to share more of them. A writer
/// that is alone never waits.
pub fn pause_after(size: usize, began: Instant) -> Option<Duration> {
    if size < 2 {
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
        assert_eq!(pause_after(2, just_now), Some(BUSY_INTERVAL));
        assert_eq!(pause_after(1, just_now), None);
        assert_eq!(pause_after(2, Instant::now() - 2 * BUSY_INTERVAL), None);
    }
}
