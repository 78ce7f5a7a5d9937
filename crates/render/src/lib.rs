//! Decisions into bytes: certificates, node specs, Ignition, install configs and boot images.

pub mod kubernetes;
pub mod openshift;
