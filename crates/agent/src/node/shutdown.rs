//! Stops a node in good order when its host shuts down: the pods first, and etcd last.
//!
//! systemd stops the pods before the agent, and the agent then stops the services, which at any other time outlive it.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::process::Signal;

use super::supervisor;
use crate::{
    blocking,
    program::Program,
    state::{self, StateDir},
};

/// It applies to every unit whose name begins as a container's scope does. Units stop in the reverse of their order.
const POD_ORDER: &str = "/run/systemd/system/cri-containerd-.scope.d/50-formwork.conf";
/// Each of these groups uses the ones after it.
const ORDER: [&[&str]; 3] = [
    &["kubelet", "kube-proxy", "coredns", "containerd", "kube-controller-manager", "kube-scheduler"],
    &["kube-apiserver"],
    &["etcd"],
];
/// For each group. All three fit in the 90 s that systemd gives the agent.
const PATIENCE: Duration = Duration::from_secs(15);

/// Needed once for each boot, before the first pod starts.
pub async fn have_pods_stop_first() -> Result<()> {
    if !Path::new(POD_ORDER).exists() {
        state::write(POD_ORDER, "[Unit]\nAfter=formwork-agent.service\n")?;
        Program::new("systemctl", &["daemon-reload"]).output().await?;
    }
    Ok(())
}

pub async fn stop_services_if_host_is_stopping(state: StateDir) -> Result<()> {
    let asked = Program::new("systemctl", &["show", "--property=SystemState", "--value"]).output().await;
    if !asked.is_ok_and(|said| said.trim() == "stopping") {
        return Ok(());
    }
    stop_services(state).await
}

pub async fn stop_services(state: StateDir) -> Result<()> {
    blocking(move || {
        for group in ORDER {
            stop(&state, group, Signal::TERM);
            tracing::info!("stopped {}, as the host is shutting down", group.join(", "));
        }
        Ok(())
    })
    .await
}

/// Signals those of these services that run, and waits a while for them to end.
pub fn stop(state: &StateDir, services: &[&str], signal: Signal) {
    let found = supervisor::find(state).into_iter().filter(|(name, ..)| services.contains(&name.as_str()));
    let processes: Vec<_> = found.map(|(.., process)| process).collect();
    processes.iter().for_each(|process| process.signal(signal));
    let deadline = Instant::now() + PATIENCE;
    for process in processes {
        while !supervisor::has_ended(process) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
