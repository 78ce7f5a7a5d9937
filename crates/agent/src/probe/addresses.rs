//! Whether addresses are free: the cluster's VIPs, and whole subnets to suggest others from.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use formwork_api::{
    agent::probe::{FreeAddresses, VipProbe},
    vocabulary::VipVerification,
};
use futures_util::future::try_join_all;
use ipnet::IpNet;

use crate::{
    blocking,
    net::{
        echo, neighbour,
        netlink::{Link, Netlink},
    },
};

/// Sweeping a larger network would take long and bother its other machines.
const WIDEST_SWEEP: u8 = 22;

pub async fn verify_vips(vips: Vec<VipProbe>) -> Result<Vec<VipProbe>> {
    let links = Netlink::open()?.links().await?;
    try_join_all(vips.into_iter().map(|probe| {
        let links = links.clone();
        blocking(move || {
            let (verification, answered_by) = verify(&links, probe.vip)?;
            Ok(VipProbe { verification: Some(verification), answered_by, ..probe })
        })
    }))
    .await
}

fn verify(links: &[Link], vip: IpAddr) -> Result<(VipVerification, Option<String>)> {
    if let Some(own) = links.iter().find(|link| link.has(vip)) {
        return Ok((VipVerification::Failed, own.mac.map(|mac| mac.to_string())));
    }
    let mut asked = false;
    for link in links.iter().filter(|link| link.has_carrier && link.mac.is_some() && link.address_beside(vip).is_some())
    {
        if let Some(mac) = neighbour::who_has(link, &[vip])?.into_values().flatten().next() {
            return Ok((VipVerification::Failed, Some(mac.to_string())));
        }
        asked = true;
    }
    // From another subnet an answer shows that the address is taken, but silence shows nothing.
    let verification = match asked {
        true => VipVerification::Succeeded,
        false if echo::answering(&[vip], Duration::from_millis(600))?.is_empty() => VipVerification::Unverified,
        false => VipVerification::Failed,
    };
    Ok((verification, None))
}

/// Networks that are not IPv4, too large, or not on a link of this host are left out.
pub async fn find_free(networks: Vec<IpNet>) -> Result<Vec<FreeAddresses>> {
    let links = Netlink::open()?.links().await?;
    let sweep = |network: IpNet| {
        let IpNet::V4(hosts) = network else { return None };
        let on_it = |link: &&Link| link.has_carrier && link.addresses.iter().any(|own| network.contains(&own.addr()));
        let link = links.iter().find(on_it).filter(|_| network.prefix_len() >= WIDEST_SWEEP)?.clone();
        let mut free_addresses: Vec<_> =
            hosts.hosts().filter(|&host| !links.iter().any(|l| l.has(host.into()))).collect();
        Some(blocking(move || {
            let taken = neighbour::who_has(&link, &free_addresses.iter().map(|&host| host.into()).collect::<Vec<_>>())?;
            free_addresses.retain(|&host| !taken.contains_key(&host.into()));
            Ok(FreeAddresses { network: network.to_string(), free_addresses })
        }))
    };
    try_join_all(networks.into_iter().filter_map(sweep)).await
}
