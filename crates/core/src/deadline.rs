//! Timeouts. A decision asks whether a limit has passed, and so finds out when it must be made again.

use jiff::{SignedDuration, Timestamp};

pub(crate) struct Watch {
    now: Timestamp,
    pub up_since: Timestamp,
    /// No limit passes before this.
    not_before: Timestamp,
    /// The first moment at which one of the answers given would change.
    pub next: Option<Timestamp>,
}

impl Watch {
    pub fn new(now: Timestamp, up_since: Timestamp) -> Self {
        Self { now, up_since, not_before: Timestamp::MIN, next: None }
    }

    /// From here on, gives hosts this long after the server's start to report what they did while it was down.
    pub fn allow_catching_up(&mut self, time: SignedDuration) {
        self.not_before = self.up_since.checked_add(time).unwrap_or(Timestamp::MAX);
    }

    /// Whether `limit` has passed since `since`.
    pub fn passed(&mut self, since: Timestamp, limit: SignedDuration) -> bool {
        let due = since.checked_add(limit).unwrap_or(Timestamp::MAX).max(self.not_before);
        if due > self.now {
            self.next = earliest(self.next, Some(due));
        }
        due <= self.now
    }
}

pub(crate) fn earliest(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}

/// A length of time in a message, in its largest fitting unit.
pub fn spoken(duration: SignedDuration) -> String {
    match duration.as_secs().unsigned_abs() {
        seconds @ ..120 => format!("{seconds} seconds"),
        seconds @ ..7_200 => format!("{} minutes", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{} hours", (seconds + 1_800) / 3_600),
        seconds => format!("{} days", (seconds + 43_200) / 86_400),
    }
}
