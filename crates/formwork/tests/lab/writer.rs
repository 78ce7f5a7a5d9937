//! A client that writes to the cluster all through a test, and remembers each write that was acknowledged.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use formwork_lab::OUTSIDE;

use crate::rig::{Rig, eventually, holds, run};

/// Leaves the cluster most of a small machine.
const PACE: Duration = Duration::from_millis(400);

pub struct Writer<'a> {
    pub rig: &'a Rig,
    acknowledged: Mutex<BTreeSet<String>>,
    failures: Mutex<Vec<String>>,
    /// For each request.
    patience: &'static str,
    stopped: AtomicBool,
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<'a> Writer<'a> {
    /// Writes for as long as `test` runs, and gives the names of the ConfigMaps that the cluster acknowledged.
    pub fn during(rig: &'a Rig, test: impl FnOnce(&Self)) -> BTreeSet<String> {
        Self::run(rig, "3s", test).acknowledged()
    }

    /// Writes for as long as `test` runs. Every write must be acknowledged, though it may wait for a VIP to move.
    pub fn failing_no_request(rig: &'a Rig, test: impl FnOnce(&Self)) {
        let writer = Self::run(rig, "15s", test);
        let failures = writer.failures.lock().unwrap();
        eprintln!("{} writes failed, and {} were acknowledged", failures.len(), writer.acknowledged().len());
        assert!(failures.is_empty(), "{failures:#?}");
    }

    fn run(rig: &'a Rig, patience: &'static str, test: impl FnOnce(&Self)) -> Self {
        let stopped = AtomicBool::new(false);
        let writer = Self { rig, acknowledged: Mutex::default(), failures: Mutex::default(), patience, stopped };
        thread::scope(|scope| {
            let _stop = StopOnDrop(&writer.stopped);
            scope.spawn(|| writer.write());
            test(&writer);
        });
        writer
    }

    fn write(&self) {
        for name in (0..).map(|number| format!("write-{number}")).take_while(|_| !self.stopped.load(Ordering::Relaxed))
        {
            let mut create = self.rig.open().command(OUTSIDE, "kubectl");
            match run(create.args(["--request-timeout", self.patience, "create", "configmap", &name])) {
                Ok(_) => drop(self.acknowledged.lock().unwrap().insert(name)),
                Err(said) => self.failures.lock().unwrap().push(format!("{}: {said}", jiff::Timestamp::now())),
            }
            thread::sleep(PACE);
        }
    }

    pub fn acknowledged(&self) -> BTreeSet<String> {
        self.acknowledged.lock().unwrap().clone()
    }

    /// Waits until the cluster takes a further write. It must then hold every one so far.
    #[track_caller]
    pub fn has_lost_nothing(&self) {
        let before = self.acknowledged().len();
        eventually("the cluster takes a write", || holds(self.acknowledged().len() > before, before));
        let acknowledged = self.acknowledged();
        let listed = eventually("the writes are listed", || self.rig.kubectl("get configmaps --output name"));
        assert_holds_all(&listed, &acknowledged);
    }
}

/// Each line of `listed` ends with a slash and a name.
#[track_caller]
pub fn assert_holds_all(listed: &str, acknowledged: &BTreeSet<String>) {
    let found: BTreeSet<String> = listed.lines().filter_map(|line| Some(line.rsplit_once('/')?.1.into())).collect();
    let lost: Vec<&String> = acknowledged.difference(&found).collect();
    assert!(lost.is_empty(), "{} of {} acknowledged writes are lost: {lost:?}", lost.len(), acknowledged.len());
}
