//! From what the nodes of a Kubernetes cluster say of themselves and of each other, to one cause for each fault. No I/O.
//!
//! The server and the node that speaks for the cluster both reason with this. It goes from the ground up: a machine,
//! its resources, the ports between machines, their services, and last what pods depend on. Each fault that is found
//! takes what follows from it out of the later steps.

mod addresses;
mod case;
mod locate;
mod machines;
mod plan;
mod pods;
mod ports;
mod resources;
mod services;
#[cfg(test)]
mod tests;
mod words;

use std::net::IpAddr;

use formwork_api::node::{spec::Vip, vitals::Vitals};
pub use plan::{Plan, Shape, Turn};
pub use words::describe;

use crate::case::Case;

/// A member that was told to reboot is at fault if it is not back after this long.
pub const LONGEST_REBOOT_SECONDS: u32 = 300;

pub struct Cluster<'a> {
    /// Those that are neither joining nor leaving, in the order of their slots.
    pub members: Vec<Member<'a>>,
    pub shape: Shape,
    pub vips: &'a [Vip],
    pub api_url: &'a str,
}

#[derive(Clone)]
pub struct Member<'a> {
    pub name: &'a str,
    pub address: IpAddr,
    pub control_plane: bool,
    pub presence: Presence,
    /// The last that it has given.
    pub vitals: Option<&'a Vitals>,
    /// What is wrong with its clock, as a clause.
    pub clock_fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Its vitals are up to date.
    Reporting,
    /// They may be those from before it stopped.
    Unknown,
    /// It has stopped reporting.
    Silent,
    /// It is away on purpose, or for a reason that the caller tells itself.
    Excused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The members that it is on.
    pub hosts: Vec<String>,
    /// The ClusterOperator that it degrades in any case.
    pub operator: &'static str,
    /// It stays the same for as long as the fault does.
    pub summary: String,
    /// Never a step that could erase the last copy of any data.
    pub advice: String,
    pub evidence: Vec<String>,
}

impl Fault {
    /// One line for an operator's condition, from which `formwork diagnose` gets the fault back.
    pub fn line(&self) -> String {
        let place = self.hosts.first().map(|host| format!(" on {host}")).unwrap_or_default();
        format!("Fault{place}: {}. What to do: {}", self.summary, self.advice)
    }
}

/// The most fundamental first.
pub fn triage(cluster: &Cluster<'_>) -> Vec<Fault> {
    let mut case = Case::new(cluster);
    machines::examine(&mut case);
    resources::examine(&mut case);
    ports::examine(&mut case);
    services::examine(&mut case);
    addresses::examine(&mut case);
    pods::examine(&mut case);
    services::examine_kubelets(&mut case);
    services::name_starting_nodes(&mut case);
    case.into_faults()
}
