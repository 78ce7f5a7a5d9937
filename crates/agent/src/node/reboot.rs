//! Reboots the host once each time that the spec's count of reboots rises.
//!
//! The count is recorded together with the boot in which it rose, and the host reboots only in that boot. So an agent
//! that is killed in between carries on, and no boot leads to another.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use formwork_api::node::spec::VipKind;
use serde::{Deserialize, Serialize};
use tracing::{error, info};

use super::{
    CurrentNode, Node,
    handover::{Reboot, wait_until_handed_over},
    processes::Process,
    shutdown, update,
};
use crate::{
    Complaint, blocking,
    program::{Program, SYSTEM_PATH},
    record::Record,
    state::read_text,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reboots {
    done: u32,
    requested: Option<Request>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Request {
    count: u32,
    boot: String,
}

impl Record for Reboots {
    const FILE: &str = "config/reboots.json";
}

impl Reboots {
    /// The host is to reboot if the result has a request. Without a record, all that is `wanted` counts as done.
    fn next(recorded: Option<Self>, wanted: u32, boot: &str) -> Self {
        let Some(Self { mut done, mut requested }) = recorded else { return Self { done: wanted, requested: None } };
        if let Some(obeyed) = requested.take_if(|request| request.boot != boot) {
            done = obeyed.count;
        }
        if wanted > done {
            requested = Some(Request { count: wanted, boot: boot.into() });
        }
        Self { done, requested }
    }
}

/// A host that is a container may share its boot id with the machine, but has a new first process at each start.
fn this_boot() -> String {
    let init_started = Process::of(1).map(|init| init.started).unwrap_or_default();
    format!("{} {init_started}", read_text("/proc/sys/kernel/random/boot_id"))
}

pub async fn run(mut current: CurrentNode) {
    let mut complaint = Complaint::default();
    // A host that cannot reboot is not disturbed again for the same count.
    let mut attempted = None;
    loop {
        let node = current.get();
        let Some(request) = complaint.note("record the count of reboots", record(&node)) else {
            current.changed_or_after(Duration::from_secs(5)).await;
            continue;
        };
        if request.is_some() && request != attempted {
            attempted = request;
            if let Err(error) = reboot(&node).await {
                error!("cannot reboot this host: {error:#}");
                update(&node.handover, |handover| handover.reboot = Reboot::NotWanted);
            }
        }
        current.changed().await;
    }
}

/// Gives the request that is to be obeyed in this boot.
fn record(node: &Node) -> Result<Option<Request>> {
    let recorded = match node.state.load() {
        Err(crate::record::Error::Damaged { .. }) => None,
        other => other?,
    };
    let boot = this_boot();
    if recorded.as_ref().and_then(|it: &Reboots| it.requested.as_ref()).is_some_and(|request| request.boot != boot) {
        node.note_ready(|ready| ready.was_rebooted = true);
    }
    let reboots = Reboots::next(recorded, node.me.reboots, &boot);
    node.state.store(&reboots)?;
    node.note_facts(|facts| facts.reboots = reboots.done);
    Ok(reboots.requested)
}

async fn reboot(node: &Node) -> Result<()> {
    update(&node.handover, |handover| handover.reboot = Reboot::HandingOver);
    wait_until_handed_over(node, &node.me, VipKind::ALL).await;
    info!("rebooting this host, as the spec asks");
    if node.host.systemd {
        // systemd stops the pods and then the agent, which stops the services.
        return Program::new("systemctl", &["reboot"]).output().await.map(drop);
    }
    update(&node.handover, |handover| handover.reboot = Reboot::StoppingServices);
    shutdown::stop_services(node.state.clone()).await?;
    if has_reboot_program() {
        return Program::new("reboot", &[]).output().await.map(drop);
    }
    // In a container, the kernel ends only the container's own processes.
    blocking(|| {
        rustix::fs::sync();
        rustix::system::reboot(rustix::system::RebootCommand::Restart).context("the kernel refuses")
    })
    .await
}

/// Whether the host's init system brings a `reboot`. That of a systemd which is not running is of no use.
fn has_reboot_program() -> bool {
    let found = SYSTEM_PATH.split(':').find_map(|directory| fs::canonicalize(Path::new(directory).join("reboot")).ok());
    found.is_some_and(|program| !program.ends_with("systemctl"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_is_obeyed_once_and_counts_only_in_the_next_boot() {
        let first = Reboots::next(None, 3, "a");
        assert_eq!(first, Reboots { done: 3, requested: None });

        let asked = Reboots::next(Some(first), 5, "a");
        assert_eq!(asked, Reboots { done: 3, requested: Some(Request { count: 5, boot: "a".into() }) });
        assert_eq!(Reboots::next(Some(asked.clone()), 5, "a"), asked, "an agent that was killed carries on");

        let rebooted = Reboots::next(Some(asked), 5, "b");
        assert_eq!(rebooted, Reboots { done: 5, requested: None });
        assert_eq!(Reboots::next(Some(rebooted.clone()), 4, "c"), rebooted);
    }
}
