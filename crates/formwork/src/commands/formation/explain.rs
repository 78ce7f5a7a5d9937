//! `formwork network explain`: which NetworkPolicy allows a connection, or leaves it to be dropped.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::node::spec::resolver_addresses;
use formwork_core::value::{did_you_mean, listed};
use formwork_kubeconfig::{Kubeconfig, Remote};
use formwork_network_policy::{Connection, Layout, Name, Named, Objects, Pod, Protocol, Ruling, judge};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::joined;

#[derive(clap::Args)]
pub struct Args {
    /// NAMESPACE/POD, or an address
    #[arg(value_parser = end)]
    from: End,
    /// NAMESPACE/POD, an address, or dns. For a Service, name one of its pods and that pod's port
    #[arg(value_parser = end)]
    to: End,
    /// Such as 8080, or 53/udp
    #[arg(value_parser = port)]
    port: (u16, Protocol),
    /// Ask the cluster that this kubeconfig leads to. No Formwork server is needed
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum End {
    Pod(Name),
    Address(IpAddr),
    Dns,
}

fn end(text: &str) -> Result<End, &'static str> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    match text.split_once('/') {
        _ if text == "dns" => Ok(End::Dns),
        Some((namespace, name)) if is_name(namespace) && is_name(name) => Ok(End::Pod(Name::new(namespace, name))),
        _ => text.parse().map(End::Address).map_err(|_| "write NAMESPACE/POD, such as shop/web-1, or an IP address"),
    }
}

fn port(text: &str) -> Result<(u16, Protocol), &'static str> {
    let (number, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let known = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];
    let protocol = known.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(protocol));
    let number = number.parse().ok().filter(|&number| number > 0);
    number.zip(protocol).ok_or("write a number from 1 to 65535, and after it /udp or /sctp unless it is TCP")
}

/// Of the connection in one address family.
#[derive(Serialize)]
pub struct Explanation {
    from: IpAddr,
    to: IpAddr,
    port: u16,
    protocol: String,
    pub allowed: bool,
    egress: String,
    ingress: String,
}

pub async fn explain(args: &Args, kubeconfig: &Kubeconfig) -> Result<Vec<Explanation>> {
    let remote = Remote::new(kubeconfig)?;
    let namespaces = list(&remote, "/api/v1/namespaces").await?;
    let policies = list(&remote, "/apis/networking.k8s.io/v1/networkpolicies").await?;
    let mut pods = BTreeMap::new();
    let paths = [&args.from, &args.to].into_iter().filter_map(|end| match end {
        End::Pod(name) => Some(format!("/api/v1/namespaces/{}/pods", name.namespace)),
        End::Address(_) => Some("/api/v1/pods".into()),
        End::Dns => None,
    });
    for path in paths.collect::<BTreeSet<String>>() {
        pods.extend(list(&remote, &path).await?);
    }

    let layout = Layout { resolvers: resolver_addresses().into(), ..Layout::default() };
    let destinations = args.to.addresses(&pods)?;
    let (port, protocol) = args.port;
    let mut explanations = Vec::new();
    for from in args.from.addresses(&pods)? {
        let Some(&to) = destinations.iter().find(|to| to.is_ipv4() == from.is_ipv4()) else { continue };
        let objects = Objects { policies: &policies, pods: &pods, namespaces: &namespaces };
        let verdict = judge(objects, &layout, Connection { from, to, protocol, port });
        explanations.push(Explanation {
            from,
            to,
            port,
            protocol: protocol.to_string(),
            allowed: verdict.is_allowed(),
            egress: in_words(&verdict.egress),
            ingress: in_words(&verdict.ingress),
        });
    }
    ensure!(!explanations.is_empty(), "the two ends have no address family in common");
    Ok(explanations)
}

async fn list<T: DeserializeOwned>(remote: &Remote, path: &str) -> Result<BTreeMap<Name, T>> {
    let list = remote.list(path).await?;
    let read = |item| Ok((Named::deserialize(item)?.metadata, T::deserialize(item)?));
    let objects: serde_json::Result<_> = list["items"].as_array().into_iter().flatten().map(read).collect();
    objects.with_context(|| format!("cannot read {path}"))
}

impl End {
    fn addresses(&self, pods: &BTreeMap<Name, Pod>) -> Result<Vec<IpAddr>> {
        match self {
            Self::Address(address) => Ok(vec![*address]),
            Self::Dns => Ok(resolver_addresses().into()),
            Self::Pod(name) => {
                let Some(pod) = pods.get(name) else {
                    let beside = pods.keys().filter(|it| it.namespace == name.namespace).map(|it| it.name.as_str());
                    bail!("there is no pod {name}{}", did_you_mean(&name.name, beside));
                };
                let addresses = if pod.uses_host_network { &pod.host_addresses } else { &pod.addresses };
                ensure!(!addresses.is_empty(), "the pod {name} has no address: it has not started, or has ended");
                Ok(addresses.clone())
            }
        }
    }
}

fn in_words(ruling: &Ruling) -> String {
    match ruling {
        Ruling::NoPod => "allowed, as this end is no pod of the pod network".into(),
        Ruling::NotIsolated => "allowed, as no policy selects the pod for it".into(),
        Ruling::Itself => "allowed, as a pod may always reach itself".into(),
        Ruling::FromItsNode => "allowed, as a node may always reach its own pods".into(),
        Ruling::AllowedBy(policies) => format!("allowed by {}", listed(policies)),
        Ruling::DroppedBy(policies) => {
            format!("dropped, as no rule allows it in the policies that select the pod: {}", listed(policies))
        }
    }
}

pub fn describe(explanations: &[Explanation]) -> String {
    let one = |Explanation { from, to, port, protocol, allowed, egress, ingress }: &Explanation| {
        let fate = if *allowed { "allowed" } else { "dropped" };
        format!(
            "From {from} to {to}, port {port}/{protocol}, is {fate}.\n  Egress is {egress}.\n  Ingress is {ingress}."
        )
    };
    joined(explanations.iter().map(one), "\n\n")
}
