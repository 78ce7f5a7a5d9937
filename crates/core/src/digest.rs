//! Quick digests, by which Formwork notices that something has changed. They are not stored, and prove nothing.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::{FixedState, FoldHasher};

pub(crate) fn hasher() -> FoldHasher<'static> {
    FixedState::default().build_hasher()
}

pub(crate) fn digest(value: &impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}
