//! Bounds on what requests can hold at once, so that no client, and no crowd of them, runs the server out of memory.

use std::time::Duration;

use axum::http::StatusCode;
use foldhash::HashMap;
use formwork_core::model::HostKey;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    MIB,
    error::{Error, Result},
};

/// A body up to this size costs about as much as its connection, and waits for nothing.
pub const SMALL_BODY: usize = MIB / 16;
/// Of all larger bodies that come with a token.
const BODY_ROOM: usize = 128 * MIB;
/// Of those that come with only a host's public key, which anyone may have seen, and of those of one host.
const UNPROVEN_ROOM: usize = 64 * MIB;
const UNPROVEN_ROOM_PER_HOST: usize = 16 * MIB;
const ROOM_TIME: Duration = Duration::from_secs(20);
const CALLS_PER_HOST: usize = 32;

pub struct Throttle {
    room: Semaphore,
    unproven_room: Semaphore,
    unproven_bytes: Usage,
    calls: Usage,
}

/// How much each host has of something.
#[derive(Default)]
struct Usage(Mutex<HashMap<HostKey, usize>>);

/// A part of a host's [`Usage`], which counts until it is dropped.
pub struct Share<'a> {
    usage: &'a Usage,
    host: HostKey,
    amount: usize,
}

/// Room for one body, until it is dropped.
pub struct Room<'a> {
    _permit: SemaphorePermit<'a>,
    _share: Option<Share<'a>>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            room: Semaphore::new(BODY_ROOM),
            unproven_room: Semaphore::new(UNPROVEN_ROOM),
            unproven_bytes: Usage::default(),
            calls: Usage::default(),
        }
    }
}

pub fn busy(why: &str) -> Error {
    Error::Http(StatusCode::TOO_MANY_REQUESTS, format!("{why}: try again shortly"))
}

async fn wait_for(room: &Semaphore, bytes: usize) -> Result<SemaphorePermit<'_>> {
    let permit = tokio::time::timeout(ROOM_TIME, room.acquire_many(bytes as u32)).await;
    permit.ok().and_then(Result::ok).ok_or_else(|| busy("the server is reading too many large bodies"))
}

impl Throttle {
    pub async fn room_for(&self, bytes: usize) -> Result<Room<'_>> {
        Ok(Room { _permit: wait_for(&self.room, bytes.min(BODY_ROOM)).await?, _share: None })
    }

    /// For a body whose signature cannot be checked until all of it has come.
    pub async fn room_for_unproven(&self, host: HostKey, bytes: usize) -> Result<Room<'_>> {
        let share = self.unproven_bytes.take(host, bytes, UNPROVEN_ROOM_PER_HOST);
        let share = share.ok_or_else(|| busy("this host is sending too many large bodies"))?;
        Ok(Room { _permit: wait_for(&self.unproven_room, bytes).await?, _share: Some(share) })
    }

    pub fn call_of(&self, host: HostKey) -> Result<Share<'_>> {
        self.calls.take(host, 1, CALLS_PER_HOST).ok_or_else(|| busy("this host has too many requests open"))
    }
}

impl Usage {
    fn take(&self, host: HostKey, amount: usize, most: usize) -> Option<Share<'_>> {
        let mut used = self.0.lock();
        let total = used.get(&host).copied().unwrap_or(0) + amount;
        if total > most {
            return None;
        }
        used.insert(host, total);
        Some(Share { usage: self, host, amount })
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut used = self.usage.0.lock();
        match used.get_mut(&self.host) {
            Some(total) if *total > self.amount => *total -= self.amount,
            _ => drop(used.remove(&self.host)),
        }
    }
}

#[cfg(test)]
mod tests {
    use formwork_api::{HostId, InfraEnvId};
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_host_that_floods_is_refused_alone_and_only_meanwhile() {
        let throttle = Throttle::default();
        let host = |number| HostKey { id: HostId(Uuid::from_u128(number)), infra_env: InfraEnvId(Uuid::nil()) };
        let open: Vec<_> = std::iter::from_fn(|| throttle.call_of(host(1)).ok()).take(100).collect();
        assert_eq!((open.len(), throttle.call_of(host(2)).is_ok()), (32, true));
        drop(open);
        assert!(throttle.calls.0.lock().is_empty());
    }
}
