//! The speaker's part: proves addresses free, writes the Services' status, and checks that each address answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_api::node::{add_ons::AddOn, spec::ClusterLayout, wiring::BRIDGE};
use serde_json::Value;
use tokio::{
    sync::watch::{Receiver, Sender},
    time::sleep,
};

use super::{
    allocation::{Situation, allocate},
    pool::{self, Place, place_of},
    service::{Outcome, SELECTOR, Service},
};
use crate::{
    add_ons::{
        Controller, Lasting, Standing,
        ingress::Class,
        nodes::{self, NodeView, Port},
        objects::{Warner, Warning, unless_overtaken},
    },
    blocking,
    kubernetes::{Api, List, segment, unless_gone},
    mirror::Mirror,
    net::{echo, neighbour, netlink::Netlink},
    node::{
        Node,
        https::{Trouble, url},
        ports,
    },
};

/// Each load balancer that is known to serve Services of no class, with where its pools are.
const RIVALS: [(&str, &str); 3] = [
    ("MetalLB", "/apis/metallb.io/v1beta1/ipaddresspools"),
    ("Cilium", "/apis/cilium.io/v2/ciliumloadbalancerippools"),
    ("Cilium", "/apis/cilium.io/v2alpha1/ciliumloadbalancerippools"),
];
const INTERVAL: Duration = Duration::from_secs(5);
const EXTERNAL_IPS_INTERVAL: Duration = Duration::from_secs(60);

pub struct Balancer<'a> {
    api: &'a Api,
    services: Receiver<Mirror<Service>>,
    nodes: Receiver<Mirror<NodeView>>,
    ingress_classes: Receiver<Mirror<Class>>,
    /// The paths of the last round's Services.
    known: BTreeSet<String>,
    /// The Services that have `externalIPs`, and when they were listed.
    external: Option<(Vec<Service>, Instant)>,
    warner: Warner,
    unanswered: Lasting,
    podless: Lasting,
}

impl Controller for Balancer<'_> {
    const ADD_ON: AddOn = AddOn::LoadBalancer;

    async fn round(&mut self, node: &Node) -> Result<Option<Standing>> {
        let cluster = &node.spec.cluster;
        let Some(nodes) = nodes::by_name(&mut self.nodes) else { return Ok(None) };
        let classes = self.ingress_classes.borrow_and_update().values();
        let Some(classes) = classes else { return Ok(None) };
        self.services.mark_unchanged();
        // The mirror may lack this controller's last write, and an address would then be given twice.
        let path = format!("/api/v1/services?fieldSelector={}", segment(SELECTOR));
        let services = self.api.get::<List<Service>>(&path).await?.items;
        self.unmark_former(cluster, &services).await?;
        let rival = self.rival().await?;
        self.note_external_ips(&services).await?;
        let mut situation = Situation {
            cluster,
            has_rival: rival.is_some(),
            has_other_ingress: classes.iter().any(Class::is_users),
            ports_in_use: self.ports_in_use(cluster, &nodes),
            probed: self.external_ips().map(|(ip, it)| (ip, Some(format!("is an external IP of {it}")))).collect(),
        };
        situation.probed.retain(|&address, _| pool::is_on_offer(cluster, address));
        let mut allocation = allocate(&situation, &services);
        while !allocation.unproven.is_empty() {
            situation.probed.extend(probe(node, allocation.unproven).await?);
            allocation = allocate(&situation, &services);
        }
        for (service, outcome) in services.iter().zip(&allocation.outcomes) {
            if let Some(outcome) = outcome {
                self.write(cluster, service, outcome).await?;
            }
        }
        let warning = |(index, why): (usize, String)| Warning {
            kind: "Service",
            about: services[index].metadata.clone(),
            reason: "AddressRefused",
            message: why,
        };
        let waiting = allocation.shortfalls.keys().filter(|&&index| !services[index].is_ingress()).count();
        let mut warnings: Vec<Warning> = allocation.shortfalls.into_iter().map(warning).collect();
        warnings.extend(self.podless.of(without_local_pods(node, &services).await));
        self.warner.send(self.api, warnings).await;

        if !cluster.add_ons.has(Self::ADD_ON) {
            return Ok(Some(Standing::disabled(Self::ADD_ON)));
        }
        let served = services.iter().filter(|it| !it.is_ingress() && !it.given_addresses().is_empty()).count();
        let mut summary = format!("Services with an address: {served}");
        if waiting > 0 {
            summary += &format!("; without one that they ask for: {waiting}, whose events say why");
        }
        summary.extend(rival.map(|rival| format!("; those of no class are left to {rival}")));
        let troubles = self.unanswered.of([unanswered(node, &services).await, unserved(&services)].concat());
        Ok(Some(Standing { summary, troubles, is_down: false }))
    }

    async fn is_due(&mut self) {
        tokio::select! {
            _ = self.services.changed() => {}
            _ = self.nodes.changed() => {}
            _ = self.ingress_classes.changed() => {}
            () = sleep(INTERVAL), if !self.known.is_empty() => {}
        }
    }
}

impl<'a> Balancer<'a> {
    pub fn new(
        api: &'a Api,
        services: &Sender<Mirror<Service>>,
        nodes: &Sender<Mirror<NodeView>>,
        ingress_classes: &Sender<Mirror<Class>>,
    ) -> Self {
        Self {
            api,
            services: services.subscribe(),
            nodes: nodes.subscribe(),
            ingress_classes: ingress_classes.subscribe(),
            known: BTreeSet::new(),
            external: None,
            warner: Warner::default(),
            unanswered: Lasting::new(15),
            podless: Lasting::new(30),
        }
    }

    /// If the Service has changed meanwhile, the round fails, since what follows in it may rest on this write.
    async fn write(
        &self,
        cluster: &ClusterLayout,
        service: &Service,
        outcome: &Outcome,
    ) -> Result<(), crate::kubernetes::Error> {
        match service.patch_for(outcome, cluster, &format!("{:.0}", jiff::Timestamp::now())) {
            Some(patch) => self.api.merge(&format!("{}/status", service.path()), &patch).await,
            None => Ok(()),
        }
    }

    /// Kubernetes takes the address from a Service that changes its type, and leaves our condition.
    async fn unmark_former(&mut self, cluster: &ClusterLayout, services: &[Service]) -> Result<()> {
        let present: BTreeSet<String> = services.iter().map(Service::path).collect();
        for path in self.known.difference(&present) {
            if let Some(former) = unless_gone(self.api.get::<Service>(path).await)? {
                unless_overtaken(self.write(cluster, &former, &Outcome::LeftAlone { keeps_addresses: true }).await)?;
            }
        }
        self.known = present;
        Ok(())
    }

    /// One that is installed and has no pool yet serves nothing, and does not count.
    async fn rival(&self) -> Result<Option<&'static str>> {
        for (name, pools) in RIVALS {
            let found: Option<List<Value>> = unless_gone(self.api.get(&format!("{pools}?limit=1")).await)?;
            if found.is_some_and(|found| !found.items.is_empty()) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    async fn note_external_ips(&mut self, services: &[Service]) -> Result<()> {
        let has_newcomer = services.iter().any(|it| it.refusal().is_none() && it.shown_addresses().is_empty());
        let is_old = self.external.as_ref().is_none_or(|(_, since)| since.elapsed() > EXTERNAL_IPS_INTERVAL);
        if !services.is_empty() && (has_newcomer || is_old) {
            let mut all = self.api.get::<List<Service>>("/api/v1/services").await?.items;
            all.retain(|service| !service.spec.external_ips.is_empty());
            self.external = Some((all, Instant::now()));
        }
        Ok(())
    }

    fn with_external_ips(&self) -> impl Iterator<Item = (IpAddr, &Service)> {
        let services = self.external.iter().flat_map(|(services, _)| services);
        services.flat_map(|service| {
            service.spec.external_ips.iter().filter_map(move |ip| Some((ip.parse().ok()?, service)))
        })
    }

    fn external_ips(&self) -> impl Iterator<Item = (IpAddr, String)> {
        self.with_external_ips()
            .map(|(address, service)| (address, format!("the Service {}", service.metadata.full_name())))
    }

    /// `None` until each working node that may have a shared address has said.
    fn ports_in_use(
        &self,
        cluster: &ClusterLayout,
        nodes: &BTreeMap<String, NodeView>,
    ) -> Option<BTreeMap<Port, String>> {
        let mut in_use = BTreeMap::new();
        let shared = pool::shared_addresses(cluster, true);
        for (_, service) in self.with_external_ips().filter(|(address, _)| shared.contains(address)) {
            let name = format!("the Service {}", service.metadata.full_name());
            in_use.extend(service.spec.ports.iter().map(|port| (port.clone(), name.clone())));
        }
        for member in cluster.members.iter().rev().filter(|member| member.schedulable) {
            let Some(view) = nodes.get(&member.name).filter(|view| view.is_ready || view.ports.is_some()) else {
                continue;
            };
            let owner = format!("a program or a pod on {}", member.name);
            in_use.extend(view.ports.as_ref()?.iter().map(|port| (port.clone(), owner.clone())));
        }
        // They are a node's whether or not its service runs just now. Its DNS has addresses of its own.
        let own = ports::ALL.iter().filter(|need| need.port != ports::DNS);
        in_use.extend(own.map(|need| (Port::new(need.port, need.protocol), need.by.to_owned())));
        Some(in_use)
    }
}

/// Asks the network for each address. Gives why it is not free, as the end of a sentence about it.
async fn probe(node: &Node, addresses: BTreeSet<IpAddr>) -> Result<BTreeMap<IpAddr, Option<String>>> {
    let links = Netlink::open()?.links().await?;
    let mut found = BTreeMap::new();
    let mut to_ask: BTreeMap<usize, Vec<IpAddr>> = BTreeMap::new();
    for address in addresses {
        let place = place_of(&node.spec.cluster, address);
        let index = match place {
            Some(Place::Lan) => links.iter().position(|link| link.has(node.me.address)),
            Some(Place::Bridge) => links.iter().position(|link| link.name == BRIDGE),
            Some(Place::Routed) | None => {
                found.insert(address, None);
                continue;
            }
        };
        let index = index.with_context(|| format!("this node has no link on which to look for {address}"))?;
        let subnet = links[index].addresses.iter().find(|own| own.contains(&address));
        let obstacle = match subnet {
            _ if links.iter().any(|link| link.has(address)) => Some(format!("is an address of {}", node.me.name)),
            Some(subnet) if pool::is_edge(subnet, address) => Some(format!("is reserved in {}", subnet.trunc())),
            None if address.is_ipv4() && place == Some(Place::Lan) => Some("is not in the nodes' subnet".into()),
            _ => None,
        };
        if obstacle.is_none() {
            to_ask.entry(index).or_default().push(address);
        }
        found.insert(address, obstacle);
    }
    for (index, addresses) in to_ask {
        let link = links[index].clone();
        for (address, macs) in blocking(move || Ok(neighbour::who_has(&link, &addresses)?)).await? {
            found.insert(address, macs.first().map(|mac| format!("is in use by the machine with the MAC {mac}")));
        }
    }
    Ok(found)
}

/// The Services for which the cluster has no address. One that asks for a particular address has itself to blame.
fn unserved(services: &[Service]) -> Vec<(String, String)> {
    let takes_any = |service: &&Service| !service.is_ingress() && service.requested_addresses() == Ok(Vec::new());
    let trouble = |service: &Service| {
        let name = service.metadata.full_name();
        Some((name.clone(), format!("the Service {name} has no address, as {}", service.refusal()?)))
    };
    services.iter().filter(takes_any).filter_map(trouble).collect()
}

/// The elected addresses that no node holds, or that do not answer. One that stays with its pods may well have none.
async fn unanswered(node: &Node, services: &[Service]) -> Vec<(String, String)> {
    let cluster = &node.spec.cluster;
    let is_held = |address: &IpAddr| node.holders.borrow().contains_key(address);
    let given = services.iter().flat_map(|service| service.own_addresses().into_iter().map(move |it| (it, service)));
    let given: Vec<(IpAddr, &Service)> = given.collect();
    let on_lan = |address: &IpAddr| place_of(cluster, *address) == Some(Place::Lan);
    let asked: Vec<IpAddr> = given.iter().map(|(address, _)| *address).filter(on_lan).filter(is_held).collect();
    let answering = blocking(move || Ok(echo::answering(&asked, Duration::from_secs(1))?)).await.unwrap_or_default();
    let trouble = |(address, service): (IpAddr, &Service)| {
        let what = format!("{address}, the address of the Service {}", service.metadata.full_name());
        let trouble = match place_of(cluster, address)? {
            Place::Lan | Place::Bridge if !is_held(&address) && service.spec.health_check_node_port.is_none() => {
                format!("no node is fit to hold {what}")
            }
            Place::Lan if is_held(&address) && !answering.contains(&address) => {
                format!("pings get no answer from {what}")
            }
            _ => return None,
        };
        Some((address.to_string(), trouble))
    };
    given.into_iter().filter_map(trouble).collect()
}

/// The Services whose traffic must stay on the node where it arrives, and arrives where they have no pod.
async fn without_local_pods(node: &Node, services: &[Service]) -> Vec<(String, Warning)> {
    let mut found = Vec::new();
    for service in services {
        let (Some(port), Some(&address)) = (service.spec.health_check_node_port, service.given_addresses().first())
        else {
            continue;
        };
        let Some(entrance) = super::holding::entrance_of(&node.spec.cluster, address) else { continue };
        let holder = node.holders.borrow().get(&entrance).map(|holder| holder.address);
        let lacks_pods = match holder {
            Some(holder) => matches!(node.anonymous.probe(&url("http", holder, port)).await, Err(Trouble::Unwell(_))),
            None => true,
        };
        if lacks_pods {
            let message = format!(
                "its externalTrafficPolicy is Local, and no node that can take {address} has a ready pod of each Service there"
            );
            let warning = Warning { kind: "Service", about: service.metadata.clone(), reason: "NoLocalPod", message };
            found.push((service.metadata.uid.clone(), warning));
        }
    }
    found
}
