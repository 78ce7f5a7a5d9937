//! Answers to the steps that ask about the host's surroundings. No probe changes anything.

pub mod addresses;
pub mod clock;
pub mod connectivity;
pub mod names;
mod ports;
pub mod preflight;
