//! Logs are in memory whole while they are uploaded or downloaded, so there is only so much room for all of them.

use std::time::Duration;

use axum::body::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    error::Result,
    http::{MIB, busy},
};

pub const LARGEST_LOG: usize = 250 * MIB;
const PATIENCE: Duration = Duration::from_secs(20);
static ROOM: Semaphore = Semaphore::const_new(2 * LARGEST_LOG);

/// Given back when it is dropped.
pub struct Room(SemaphorePermit<'static>);

struct Held {
    content: Vec<u8>,
    _room: Option<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

impl Room {
    pub async fn take(bytes: usize) -> Result<Self> {
        let taken = tokio::time::timeout(PATIENCE, ROOM.acquire_many(bytes.min(LARGEST_LOG) as u32)).await;
        taken.ok().and_then(Result::ok).map(Self).ok_or_else(|| busy("the server is passing on too many logs"))
    }

    pub async fn grow(&mut self, bytes: usize) -> Result<()> {
        self.0.merge(Self::take(bytes).await?.0);
        Ok(())
    }

    /// Keeps as much as `content` needs, until the last of it has been sent.
    pub fn fill(mut self, content: Vec<u8>) -> Bytes {
        Bytes::from_owner(Held { _room: self.0.split(content.len().min(self.0.num_permits())), content })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_log_keeps_only_its_own_size_and_only_until_it_is_sent() {
        let sent = Room::take(LARGEST_LOG).await.unwrap().fill(vec![0; 10]);
        assert_eq!(ROOM.available_permits(), 2 * LARGEST_LOG - 10);
        drop(sent);
        assert_eq!(ROOM.available_permits(), 2 * LARGEST_LOG);
    }
}
