//! What is rendered for OpenShift, judged by the real tools wherever there is one.

mod discovery;
mod formation;
mod ignition;
mod install_config;
mod iso;
mod manifests;
mod records;
mod tools;
