//! The commands of a cluster's formation: `found` and `join` on a machine, `network`, `member` and `joins` anywhere.

pub mod background;
mod explain;
pub mod found;
pub mod join;
pub mod joins;
pub mod member;
pub mod network;
pub mod operations;
pub mod selinux;

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use formwork_api::{
    ClusterId,
    admin::Revision,
    formation::{Bond, Link, Mgmt, Placement, Purpose},
};
use formwork_client::{Client, Method};
use serde::{Serialize, de::DeserializeOwned};

use crate::{connection::Connection, lookup, output::Output};

/// What `network`, `member`, `joins` and `snapshot` all take.
#[derive(clap::Args)]
pub struct Common {
    /// The cluster's name or id [default: the only cluster]
    #[arg(short, long, global = true)]
    cluster: Option<String>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    connection: Connection,
}

impl Common {
    pub fn with<T>(&self, work: impl AsyncFnOnce(Api<'_>) -> Result<T>) -> Result<T> {
        self.connection.with(async |client| work(Api::of(client, self.cluster.as_deref()).await?).await)
    }
}

/// The formation API of one cluster.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    pub client: &'a Client,
    pub id: ClusterId,
}

impl<'a> Api<'a> {
    /// Without a name, that of the only cluster.
    pub async fn of(client: &'a Client, cluster: Option<&str>) -> Result<Self> {
        Ok(Self { client, id: lookup::cluster(client, cluster).await? })
    }

    pub fn request(self, method: Method, rest: &str) -> formwork_client::RequestBuilder {
        self.client.request(method, &format!("/clusters/{}/v1/admin/cluster/{rest}", self.id))
    }

    pub async fn get<T: DeserializeOwned>(self, rest: &str) -> Result<T> {
        Ok(self.client.read(self.request(Method::GET, rest)).await?)
    }

    pub async fn send<T: DeserializeOwned>(self, method: Method, rest: &str, body: &impl Serialize) -> Result<T> {
        Ok(self.client.read(self.request(method, rest).json(body)).await?)
    }

    /// Reads `rest` at each change of the cluster, until `done` makes something of it.
    pub async fn until<T: DeserializeOwned, R>(self, rest: &str, mut done: impl FnMut(T) -> Option<R>) -> Result<R> {
        let mut after = String::new();
        loop {
            let Revision { revision } = self.get(&format!("revision{after}")).await?;
            if let Some(result) = done(self.get(rest).await?) {
                return Ok(result);
            }
            after = format!("?after={revision}");
        }
    }
}

/// How a machine meets the networks.
#[derive(clap::Args)]
struct PlacementFlags {
    /// A link and its purposes: eth1=storage,overlay, or for a bond eth2+eth3:802.3ad=overlay. Give every link, or none
    #[arg(long = "link", value_name = "INTERFACE=PURPOSES", value_parser = link)]
    links: Vec<Link>,
    /// Its address in the mgmt network [default: the one that it has]
    #[arg(long)]
    address: Option<IpAddr>,
    /// Its mgmt address in the other family of a dual-stack cluster
    #[arg(long, value_name = "ADDRESS")]
    secondary_address: Option<IpAddr>,
}

impl PlacementFlags {
    fn request(self) -> Placement {
        let text = |address: Option<IpAddr>| address.map(|address| address.to_string());
        let mgmt = Mgmt { address: text(self.address), secondary_address: text(self.secondary_address) };
        Placement { links: self.links, mgmt: Some(mgmt).filter(|mgmt| *mgmt != Mgmt::default()) }
    }
}

fn link(text: &str) -> Result<Link, String> {
    let (device, purposes) =
        text.split_once('=').ok_or("write it as INTERFACE=PURPOSES, such as eth1=storage,overlay")?;
    let purposes =
        purposes.split(',').map(|word| word.parse().map_err(|error| format!("the purpose {word:?} {error}")));
    let purposes = purposes.collect::<Result<_, _>>()?;
    let (ports, mode) = device.split_once(':').map_or((device, None), |(ports, mode)| (ports, Some(mode)));
    if mode.is_none() && !ports.contains('+') {
        return Ok(Link { interface: Some(device.trim().into()), bond: None, purposes });
    }
    let mode =
        mode.map(str::parse).transpose().map_err(|error| format!("the bond's mode {error}"))?.unwrap_or_default();
    Ok(Link { interface: None, bond: Some(Bond { ports: ports.split('+').map(Into::into).collect(), mode }), purposes })
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, gap: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(gap)
}

/// As `--link` takes them.
fn links_text(links: &[Link]) -> String {
    let text = |link: &Link| {
        let bond = link.bond.as_ref().map(|Bond { ports, mode }| format!("{}:{mode}", ports.join("+")));
        format!("{}={}", bond.or(link.interface.clone()).unwrap_or_default(), joined(&link.purposes, ","))
    };
    joined(links.iter().map(text), " ")
}

fn addresses_text(addresses: &BTreeMap<Purpose, Vec<IpAddr>>, purpose: Purpose) -> String {
    addresses.get(&purpose).map_or("-".into(), |all| joined(all, ","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_printed_as_they_are_typed() {
        for text in ["eth1=storage,overlay", "eth2+eth3:802.3ad=mgmt"] {
            assert_eq!(links_text(&[link(text).unwrap()]), text);
        }
        assert!(link("eth1=stroage").unwrap_err().contains("must be one of: mgmt, storage"));
    }
}
