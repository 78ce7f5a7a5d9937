//! A LoadBalancer Service, and the condition by which it is marked as served by us.

use std::net::IpAddr;

use formwork_api::node::spec::ClusterLayout;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::pool::place_of;
use crate::{
    add_ons::{nodes::Port, objects::Metadata},
    kubernetes::Api,
    mirror::{self, Kind, Mirror},
};

pub const CLASS: &str = "formwork.internal/load-balancer";
/// Traefik's Service, which is served whatever becomes of the others.
pub const INGRESS_NAMESPACE: &str = "formwork-ingress";
pub const INGRESS_NAME: &str = "traefik";
/// Asks for addresses, one of each family, separated by a comma.
const REQUEST: &str = "formwork.internal/load-balancer-addresses";
/// While it is true, its message lists the addresses that we have given. Else it says why there is none.
const CONDITION: &str = "formwork.internal/Served";
/// Follows an address in that list which is not the Service's alone.
const SHARED: &str = " (shared)";
pub const SELECTOR: &str = "spec.type=LoadBalancer";

pub async fn follow_services(api: &Api, services: &watch::Sender<Mirror<Service>>) {
    mirror::follow_selected(api, &Kind { group: "", name: "Service", plural: "services" }, SELECTOR, services).await;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub ports: Vec<Port>,
    pub load_balancer_class: Option<String>,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: Option<String>,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    pub ip_families: Vec<Family>,
    /// Set if its traffic must stay on the node where it arrives. kube-proxy says there whether that node has a pod.
    pub health_check_node_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Family {
    pub fn has(self, address: IpAddr) -> bool {
        address.is_ipv4() == (self == Self::IPv4)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: Entries,
    conditions: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Entries {
    ingress: Vec<Value>,
}

/// What a Service's status is to say.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Served(Vec<IpAddr>),
    Refused(String),
    /// Another program's addresses stay. So do ours, for one that is known to take the Service over.
    LeftAlone {
        keeps_addresses: bool,
    },
}

impl Service {
    pub fn is_ingress(&self) -> bool {
        self.metadata.namespace == INGRESS_NAMESPACE && self.metadata.name == INGRESS_NAME
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/services/{}", self.metadata.namespace, self.metadata.name)
    }

    fn mark(&self) -> Option<&Value> {
        self.status.conditions.iter().find(|condition| condition["type"] == CONDITION)
    }

    pub fn refusal(&self) -> Option<&str> {
        self.mark().filter(|mark| mark["status"] == "False")?["message"].as_str()
    }

    /// Whoever has written them.
    pub fn shown_addresses(&self) -> Vec<IpAddr> {
        self.status.load_balancer.ingress.iter().filter_map(|entry| entry["ip"].as_str()?.parse().ok()).collect()
    }

    fn marked_addresses(&self, suffix: &str) -> Vec<IpAddr> {
        let listed = self.mark().filter(|mark| mark["status"] == "True").and_then(|mark| mark["message"].as_str());
        let entries = listed.unwrap_or_default().split(", ");
        let listed: Vec<IpAddr> = entries.filter_map(|entry| entry.strip_suffix(suffix)?.parse().ok()).collect();
        self.shown_addresses().into_iter().filter(|address| listed.contains(address)).collect()
    }

    /// Those that we have given to it alone.
    pub fn own_addresses(&self) -> Vec<IpAddr> {
        self.marked_addresses("")
    }

    pub fn shared_addresses(&self) -> Vec<IpAddr> {
        self.marked_addresses(SHARED)
    }

    pub fn given_addresses(&self) -> Vec<IpAddr> {
        [self.own_addresses(), self.shared_addresses()].concat()
    }

    pub fn has_foreign_status(&self) -> bool {
        self.status.load_balancer.ingress.len() > self.given_addresses().len()
    }

    pub fn requested_addresses(&self) -> Result<Vec<IpAddr>, String> {
        let text = self.metadata.annotation(REQUEST).or(self.spec.load_balancer_ip.as_deref()).unwrap_or_default();
        let read = |word: &str| match word.parse::<IpAddr>() {
            Ok(address) if self.spec.ip_families.iter().any(|family| family.has(address)) => Ok(address),
            Ok(address) => Err(format!("it asks for {address}, whose family is not among its ipFamilies")),
            Err(_) => Err(format!("it asks for {:?}, which is no address", word.chars().take(60).collect::<String>())),
        };
        text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(read).collect()
    }

    /// The patch of its status, if that must change. It fails if the Service has changed since it was read.
    pub fn patch_for(&self, outcome: &Outcome, cluster: &ClusterLayout, now: &str) -> Option<Value> {
        let (addresses, mark) = match outcome {
            Outcome::Served(addresses) => {
                let entry =
                    |&address: &IpAddr| format!("{address}{}", place_of(cluster, address).map_or(SHARED, |_| ""));
                let listed = addresses.iter().map(entry).collect::<Vec<_>>().join(", ");
                (Some(&addresses[..]), Some(("True", "AddressGiven", listed)))
            }
            Outcome::Refused(why) => (Some(&[][..]), Some(("False", "NoAddress", why.clone()))),
            Outcome::LeftAlone { keeps_addresses } => ((!keeps_addresses).then_some(&[][..]), None),
        };
        let is_as_wanted = match (&mark, self.mark()) {
            (Some((_, _, message)), Some(old)) => {
                old["message"] == *message && addresses == Some(&self.shown_addresses())
            }
            (new, old) => new.is_none() && old.is_none(),
        };
        if is_as_wanted {
            return None;
        }
        let mut conditions = self.status.conditions.clone();
        conditions.retain(|condition| condition["type"] != CONDITION);
        conditions.extend(mark.map(|(status, reason, message)| {
            json!({"type": CONDITION, "status": status, "reason": reason, "message": message, "lastTransitionTime": now})
        }));
        let mut status = json!({"conditions": conditions});
        if let Some(addresses) = addresses {
            status["loadBalancer"] =
                json!({"ingress": addresses.iter().map(|ip| json!({"ip": ip})).collect::<Value>()});
        }
        Some(json!({"metadata": {"resourceVersion": self.metadata.resource_version}, "status": status}))
    }
}
