//! Tells a fault from a moment's trouble: it must be seen in several rounds in a row, and for some time.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

const LEAST_ROUNDS: u32 = 3;
const INTERVAL: Duration = Duration::from_secs(3);
const QUICK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Streak<V> {
    /// What was seen. It stays as it is once the streak is confirmed, so that reports do not change with each round.
    pub value: V,
    /// From the first round to the latest.
    pub length: Duration,
    pub is_confirmed: bool,
    since: Instant,
    rounds: u32,
}

pub struct Streaks<K, V>(BTreeMap<K, Streak<V>>);

impl<K, V> Default for Streaks<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Streaks<K, V> {
    /// `limit` is how long it must last.
    pub fn fail(&mut self, key: K, value: V, limit: Duration, now: Instant) {
        let Some(streak) = self.0.get_mut(&key) else {
            self.0.insert(key, Streak { value, length: Duration::ZERO, is_confirmed: false, since: now, rounds: 1 });
            return;
        };
        streak.rounds = streak.rounds.saturating_add(1);
        streak.length = now.duration_since(streak.since);
        if !streak.is_confirmed {
            streak.value = value;
            streak.is_confirmed = streak.rounds >= LEAST_ROUNDS && streak.length >= limit;
        }
    }

    pub fn pass(&mut self, key: &K) -> Option<Streak<V>> {
        self.0.remove(key)
    }

    /// Takes a whole round: all that is not among `failures` has passed.
    pub fn take_round(&mut self, failures: Vec<(K, V, Duration)>, now: Instant) {
        self.0.retain(|key, _| failures.iter().any(|(failed, ..)| failed == key));
        failures.into_iter().for_each(|(key, value, limit)| self.fail(key, value, limit, now));
    }

    pub fn retain(&mut self, is_kept: impl Fn(&K) -> bool) {
        self.0.retain(|key, _| is_kept(key));
    }

    pub fn get(&self, key: &K) -> Option<&Streak<V>> {
        self.0.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn confirmed(&self) -> impl Iterator<Item = (&K, &Streak<V>)> {
        self.0.iter().filter(|(_, streak)| streak.is_confirmed)
    }

    pub fn values(&self) -> Vec<V>
    where
        V: Clone,
    {
        self.confirmed().map(|(_, streak)| streak.value.clone()).collect()
    }

    /// Between two rounds. It is shorter while anything fails, so that both a fault and its end are seen soon.
    pub fn pause(&self) -> Duration {
        if self.0.is_empty() { INTERVAL } else { QUICK_INTERVAL }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_counts_after_enough_rounds_and_time_and_ends_with_one_pass() {
        let began = Instant::now();
        let mut streaks = Streaks::default();
        let mut round = |second: u64, fails: bool| {
            let failures = Vec::from_iter(fails.then_some(((), second, Duration::from_secs(5))));
            streaks.take_round(failures, began + Duration::from_secs(second));
            streaks.values()
        };
        assert_eq!([round(0, true), round(1, true), round(2, true)], [[0; 0]; 3]);
        assert_eq!([round(5, true), round(6, true)], [[5], [5]]);
        // A process that was kept from running has seen nothing in the meantime.
        assert_eq!([round(7, false), round(8, true), round(60, true)], [[0; 0]; 3]);
    }
}
