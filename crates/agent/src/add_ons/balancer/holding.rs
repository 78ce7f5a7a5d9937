//! Every node's part: tells its elections which addresses there are and whether it has their pods, and tells the
//! speaker which of its ports are in use.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use anyhow::Result;
use formwork_api::node::spec::{ClusterLayout, VipKind};
use serde::Deserialize;
use tokio::{sync::watch::Receiver, time::sleep};

use super::{
    allocation::NODE_PORTS,
    pool::{Place, home_of, place_of},
    service::{Service, follow_services},
};
use crate::{
    Complaint,
    add_ons::nodes::{self, OwnNode, Port},
    blocking,
    kubernetes::List,
    mirror::{self, Mirror},
    node::{
        CurrentNode, Node,
        exposure::{Exposure, ServiceAddress},
        https::{Trouble, url},
        update,
    },
    probe,
};

const PODS_INTERVAL: Duration = Duration::from_millis(500);
const PORTS_INTERVAL: Duration = Duration::from_secs(10);

pub async fn run(current: CurrentNode, own: &OwnNode<'_>) {
    let services = mirror::channel();
    tokio::join!(
        follow_services(own.api, &services),
        expose(current.clone(), services.subscribe()),
        report_ports(current, own, services.subscribe())
    );
}

/// The elected address through which the traffic for a Service's address comes in, if there is one.
pub fn entrance_of(cluster: &ClusterLayout, address: IpAddr) -> Option<IpAddr> {
    let mut vips = cluster.vips.iter();
    match place_of(cluster, address) {
        Some(Place::Lan | Place::Bridge) => Some(address),
        Some(Place::Routed) => vips
            .find(|vip| vip.kind == VipKind::ProviderGw && vip.address.is_ipv4() == address.is_ipv4())
            .map(|it| it.address),
        None => vips.any(|vip| vip.address == address).then_some(address),
    }
}

/// While the API is away, the last that it has said stands.
async fn expose(mut current: CurrentNode, mut services: Receiver<Mirror<Service>>) {
    // By the port at which kube-proxy tells.
    let mut has_pod: BTreeMap<u16, bool> = BTreeMap::new();
    loop {
        let node = current.get();
        let listed = services.borrow_and_update().values();
        if let Some(listed) = listed {
            let mut found = BTreeMap::new();
            let ports: Vec<u16> = listed.iter().filter_map(|service| service.spec.health_check_node_port).collect();
            for port in ports {
                let answer = match node.anonymous.probe(&url("http", node.me.address, port)).await {
                    Ok(_) => true,
                    Err(Trouble::Unwell(_)) => false,
                    // Its rules work on while it restarts.
                    Err(Trouble::Refused | Trouble::Silent) => has_pod.get(&port) == Some(&true),
                };
                found.insert(port, answer);
            }
            has_pod = found;
            update(&node.exposure, |known| *known = exposure(&node, &listed, &has_pod));
        }
        tokio::select! {
            () = current.changed() => {}
            _ = services.changed() => {}
            () = sleep(PODS_INTERVAL), if !has_pod.is_empty() => {}
        }
    }
}

fn exposure(node: &Node, services: &[Service], has_pod: &BTreeMap<u16, bool>) -> Exposure {
    let cluster = &node.spec.cluster;
    let mut exposure = Exposure::default();
    for service in services {
        for address in service.given_addresses() {
            if let Some(place @ (Place::Lan | Place::Bridge)) = place_of(cluster, address)
                && service.own_addresses().contains(&address)
            {
                let is_home = home_of(cluster, address).is_some_and(|home| home.name == node.me.name);
                exposure.addresses.insert(address, ServiceAddress { is_home, is_bridged: place == Place::Bridge });
            }
            if let (Some(port), Some(entrance)) = (service.spec.health_check_node_port, entrance_of(cluster, address)) {
                *exposure.has_local_pods.entry(entrance).or_insert(true) &= has_pod.get(&port) == Some(&true);
            }
        }
    }
    exposure
}

async fn report_ports(current: CurrentNode, own: &OwnNode<'_>, mut services: Receiver<Mirror<Service>>) {
    let mut complaint = Complaint::default();
    loop {
        let listed = services.borrow_and_update().values();
        let node = current.peek();
        let may_share = |service: &Service| service.own_addresses().len() < service.spec.ip_families.len();
        let mut pause = Duration::from_secs(1);
        if let (Some(listed), Some(view)) = (listed, own.view()) {
            let is_wanted = node.me.schedulable && listed.iter().any(may_share);
            let report = async {
                let ports = if is_wanted { Some(ports_in_use(&node, own).await?) } else { None };
                if ports != view.ports {
                    nodes::annotate(own.api, &own.name, nodes::PORTS, ports.as_ref()).await?;
                }
                anyhow::Ok(())
            };
            if complaint.note("say which ports are in use", report.await).is_some() {
                pause = PORTS_INTERVAL;
            }
        }
        drop(node);
        let _ = tokio::time::timeout(pause, services.changed()).await;
    }
}

#[derive(Deserialize)]
struct Pod {
    spec: PodSpec,
}

#[derive(Deserialize)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    ports: Vec<ContainerPort>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerPort {
    host_port: Option<u16>,
    protocol: String,
}

/// Those on which a program listens at the node's address, and its pods' host ports.
async fn ports_in_use(node: &Node, own: &OwnNode<'_>) -> Result<BTreeSet<Port>> {
    let addresses: Vec<IpAddr> = node.me.addresses().collect();
    let listening = blocking(move || Ok(probe::ports::listening_at(&addresses))).await?;
    // Above these are the clients of UDP, which come and go all the time.
    let is_steady = |(port, protocol): &(u16, &str)| {
        !NODE_PORTS.contains(port) && (*protocol == "tcp" || port < NODE_PORTS.start())
    };
    let mut ports: BTreeSet<Port> =
        listening.into_iter().filter(is_steady).map(|(port, it)| Port::new(port, it)).collect();
    let path = format!("/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D{}", own.name);
    let containers = own.api.get::<List<Pod>>(&path).await?.items.into_iter().flat_map(|pod| pod.spec.containers);
    let declared = containers.flat_map(|container| container.ports);
    ports.extend(declared.filter_map(|port| Some(Port::new(port.host_port?, &port.protocol))));
    Ok(ports)
}
