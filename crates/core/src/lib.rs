//! Every decision that Formwork makes. No I/O, no clock and no randomness: callers hand those in.

pub mod diagnose;
pub mod operator;
pub mod yaml;
