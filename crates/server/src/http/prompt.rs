//! Polls a future again at once when it has woken itself.
//!
//! A connection does that in every request with a body, as it hands the body to the handler. The runtime would take it
//! for a task that gives way, and wake another thread to find that there is nothing to do.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// After so many polls in a row, other tasks have their turn.
const MOST_POLLS: usize = 4;

const RESTING: u8 = 0;
const POLLING: u8 = 1;
const WOKEN_WHILE_POLLING: u8 = 2;

#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        if self.state.compare_exchange(POLLING, WOKEN_WHILE_POLLING, Ordering::SeqCst, Ordering::SeqCst) == Err(RESTING)
        {
            self.task.wake();
        }
    }
}

pub async fn promptly<T>(future: impl Future<Output = T>) -> T {
    let relay = Arc::new(Relay::default());
    let waker = Waker::from(relay.clone());
    let mut future = pin!(future);
    poll_fn(|task| {
        relay.task.register(task.waker());
        for _ in 0..MOST_POLLS {
            relay.state.store(POLLING, Ordering::SeqCst);
            let outcome = future.as_mut().poll(&mut Context::from_waker(&waker));
            if relay.state.swap(RESTING, Ordering::SeqCst) == POLLING || outcome.is_ready() {
                return outcome;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicU8);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn poll_once(future: std::pin::Pin<&mut impl Future>, wakes: &Arc<Wakes>) -> bool {
        future.poll(&mut Context::from_waker(&wakes.clone().into())).is_ready()
    }

    async fn waking_itself(mut times: usize) {
        poll_fn(|task| {
            task.waker().wake_by_ref();
            times.checked_sub(1).map_or(Poll::Ready(()), |left| {
                times = left;
                Poll::Pending
            })
        })
        .await
    }

    #[test]
    fn a_few_wakes_of_its_own_never_reach_the_runtime_and_many_give_way() {
        let wakes = Arc::default();
        assert!(poll_once(pin!(promptly(waking_itself(MOST_POLLS - 1))), &wakes));
        assert_eq!(wakes.0.load(Ordering::SeqCst), 0);
        assert!(!poll_once(pin!(promptly(waking_itself(MOST_POLLS))), &wakes));
        assert_eq!(wakes.0.load(Ordering::SeqCst), 1);
    }

    #[test]
    fn a_wake_from_elsewhere_reaches_the_runtime() {
        let wakes = Arc::default();
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let mut waiting = pin!(promptly(receiver));
        assert!(!poll_once(waiting.as_mut(), &wakes));
        sender.send(()).unwrap();
        assert_eq!(wakes.0.load(Ordering::SeqCst), 1);
        assert!(poll_once(waiting, &wakes));
    }
}
