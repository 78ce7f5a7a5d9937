//! The tests of this crate that start outside programs or keep snapshots.

mod openshift;
