//! Volumes on a node's own disk.
//!
//! Each is a file with an ext4 file system, whose whole size is set aside, so a claim's size is both a limit and a
//! promise. Pods get it as a `local` PersistentVolume. A node mounts all that it has as soon as its agent starts, and
//! erases one only on an order that names it.

mod controller;
mod disk;
mod keeper;
mod objects;
mod plan;

pub use controller::{Mirrors, Provisioner};
pub use keeper::run as keep;
