//! Whether this node's own services work, which decides the VIPs that it may hold.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use formwork_api::node::spec::VipKind;
use tokio::{
    net::{TcpStream, UnixStream},
    time::timeout,
};

use super::{
    CurrentNode, Node,
    https::{Trouble, url},
    ports,
};
use crate::{console, server::Server, state::CONTAINERD_SOCKET};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// The API server on this node is ready.
    pub api: bool,
    /// The container runtime, the kubelet and kube-proxy work.
    pub pods: bool,
    /// Something answers on port 80 or 443.
    pub ingress: bool,
    /// Something answers on the registry's port.
    pub registry: bool,
    /// CoreDNS is ready.
    pub dns: bool,
    /// The Formwork server can be reached.
    pub console: bool,
}

pub fn local_api() -> String {
    url("https", Ipv4Addr::LOCALHOST.into(), ports::API)
}

/// Rides out a slow answer or an etcd election, but not a closed port.
#[derive(Default)]
struct Steady {
    credit: u8,
}

impl Steady {
    fn judge<T>(&mut self, outcome: Result<T, Trouble>) -> bool {
        self.credit = match outcome {
            Ok(_) => 3,
            Err(Trouble::Refused) => 0,
            Err(_) => self.credit.saturating_sub(1),
        };
        self.credit > 0
    }
}

pub async fn run(mut current: CurrentNode, server: Arc<Server>) {
    let mut steady: [Steady; 6] = Default::default();
    loop {
        let node = current.get();
        let (api, pods, ingress, registry, dns, console) = tokio::join!(
            probe_api(&node),
            probe_pods(&node),
            probe_ports(&node, VipKind::Ingress, &[443, 80]),
            probe_ports(&node, VipKind::Registry, &[ports::REGISTRY]),
            probe_dns(&node),
            probe_console(&node, &server),
        );
        let found = [api.map(drop), pods.map(drop), ingress, registry, dns, console];
        let [api, pods, ingress, registry, dns, console] =
            std::array::from_fn(|it| steady[it].judge(found[it].clone()));
        let health = Some(Health { api, pods, ingress, registry, dns, console });
        node.health.send_if_modified(|known| std::mem::replace(known, health) != health);
        tokio::time::sleep(node.pause(Duration::from_secs(1))).await;
    }
}

async fn probe_api(node: &Node) -> Result<String, Trouble> {
    if !node.me.control_plane {
        return Err(Trouble::Refused);
    }
    node.anonymous.probe(&format!("{}/readyz", local_api())).await
}

async fn probe_pods(node: &Node) -> Result<String, Trouble> {
    // Pods outlive a restart of any of these, so a closed port gets the same grace as silence.
    UnixStream::connect(CONTAINERD_SOCKET).await.map_err(|_| Trouble::Silent)?;
    let kubelet = format!("{}/healthz", url("http", Ipv4Addr::LOCALHOST.into(), ports::KUBELET_HEALTH));
    let proxy = format!("{}/livez", url("http", node.me.address, ports::PROXY_HEALTH));
    node.anonymous.probe(&kubelet).await.map_err(|_| Trouble::Silent)?;
    node.anonymous.probe(&proxy).await.map_err(|_| Trouble::Silent)
}

async fn probe_dns(node: &Node) -> Result<(), Trouble> {
    if node.vips_to_serve(VipKind::Dns).is_empty() {
        return Err(Trouble::Refused);
    }
    node.anonymous.probe(&format!("{}/ready", url("http", node.me.address, ports::DNS_READY))).await.map(drop)
}

async fn probe_console(node: &Node, server: &Server) -> Result<(), Trouble> {
    let own = node.vips_to_serve(VipKind::Console);
    if own.is_empty() {
        return Err(Trouble::Refused);
    }
    console::connect(server, &own).await.map(drop).ok_or(Trouble::Silent)
}

async fn probe_ports(node: &Node, kind: VipKind, ports: &[u16]) -> Result<(), Trouble> {
    if !node.vips_to_serve(kind).is_empty() {
        for &port in ports {
            if let Ok(Ok(_)) = timeout(Duration::from_millis(500), TcpStream::connect((node.me.address, port))).await {
                return Ok(());
            }
        }
    }
    Err(Trouble::Silent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_slow_answers_are_forgiven_and_a_closed_port_is_not() {
        let well = || Ok(());
        let slow = || Err(Trouble::Silent);
        let closed = || Err(Trouble::Refused);
        let mut steady = Steady::default();
        let verdicts = [slow(), well(), slow(), slow(), slow(), well(), closed()].map(|outcome| steady.judge(outcome));
        assert_eq!(verdicts, [false, true, true, true, false, true, false]);
    }
}
