//! Bounds on what requests can hold at once, so that no client, and no crowd of them, runs the server out of memory.

use std::{collections::HashMap, time::Duration};

use axum::http::StatusCode;
use formwork_core::host::HostKey;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::MIB;
use crate::error::{Error, Result};

/// A body up to this size costs about as much as its connection, and waits for nothing.
const SMALL_BODY: usize = MIB / 16;
/// Of all larger bodies together.
const BODY_ROOM: usize = 128 * MIB;
const ROOM_TIME: Duration = Duration::from_secs(20);
const CALLS_PER_HOST: u32 = 32;

pub struct Throttle {
    room: Semaphore,
    calls: Mutex<HashMap<HostKey, u32>>,
}

/// One call of a host, which counts until it is dropped.
pub struct Call<'a>(&'a Throttle, HostKey);

impl Default for Throttle {
    fn default() -> Self {
        Self { room: Semaphore::new(BODY_ROOM), calls: Mutex::default() }
    }
}

pub fn busy(why: &str) -> Error {
    Error::Http(StatusCode::TOO_MANY_REQUESTS, format!("{why}: try again shortly"))
}

impl Throttle {
    pub async fn room_for(&self, bytes: usize) -> Result<Option<SemaphorePermit<'_>>> {
        if bytes <= SMALL_BODY {
            return Ok(None);
        }
        let room = tokio::time::timeout(ROOM_TIME, self.room.acquire_many(bytes.min(BODY_ROOM) as u32)).await;
        room.map(Result::ok).map_err(|_| busy("the server is reading too many large bodies"))
    }

    pub fn call_of(&self, host: HostKey) -> Result<Call<'_>> {
        let mut calls = self.calls.lock();
        let open = calls.entry(host).or_default();
        if *open == CALLS_PER_HOST {
            return Err(busy("this host has too many requests open"));
        }
        *open += 1;
        Ok(Call(self, host))
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut calls = self.0.calls.lock();
        match calls.get_mut(&self.1) {
            Some(open @ 2..) => *open -= 1,
            _ => drop(calls.remove(&self.1)),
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
        assert!(throttle.calls.lock().is_empty());
    }
}
