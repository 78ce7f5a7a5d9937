//! Answers to the steps that ask about the host's surroundings.
//!
//! Only `traffic` changes the host: it has the firewall admit what it then proves.

pub mod addresses;
mod arrivals;
pub mod clock;
pub mod connectivity;
mod forwarding;
pub mod names;
mod openings;
pub mod ports;
pub mod preflight;
pub mod traffic;
