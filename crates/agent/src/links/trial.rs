//! Proves a wiring: that its links have a carrier, its addresses are free, and full-size packets reach the peers.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use anyhow::Result;
use formwork_api::{
    formation::Purpose,
    node::wiring::{Attachment, BRIDGE, Shortfall, Trial, TrialReport},
};
use tokio::time::{Instant, sleep};

use super::{
    apply::{apply, arp_ignore},
    plan::LinkPlan,
};
use crate::{
    blocking,
    net::{
        echo, neighbour,
        netlink::{Link, Netlink},
    },
    state::{StateDir, read_text},
};

const CARRIER_PATIENCE: Duration = Duration::from_secs(6);
const PEER_PATIENCE: Duration = Duration::from_secs(8);
/// A link that has just come up cannot ask for neighbours until it has checked its own link-local address.
const LINK_LOCAL_CHECK: Duration = Duration::from_secs(2);

/// Leaves the links as the trial has them, as far as it got.
pub async fn run(state: &StateDir, trial: &Trial) -> TrialReport {
    let mut report = TrialReport { id: trial.id.clone(), ..TrialReport::default() };
    if let Err(error) = prove(state, trial, &mut report).await {
        report.fault = Some(format!("{error:#}"));
    }
    report
}

pub fn passed(trial: &Trial, report: &TrialReport) -> bool {
    let claimed = report.answered.iter().any(|(purpose, address, _)| trial.claims.contains(&(*purpose, *address)));
    !claimed && report.fault.is_none() && report.no_carrier.is_empty() && report.shortfalls.is_empty()
}

/// The wiring without the addresses that the host does not have yet.
pub async fn unaddressed(wiring: &[Attachment]) -> Result<Vec<Attachment>> {
    let links = Netlink::open()?.links().await?;
    let mut bare = wiring.to_vec();
    for attachment in &mut bare {
        attachment.addresses.retain(|address| links.iter().any(|link| link.has(address.addr())));
    }
    Ok(bare)
}

fn top<'a>(plan: &LinkPlan, links: &'a [Link], purpose: Purpose) -> Option<&'a Link> {
    links.iter().find(|link| Some(&link.name) == plan.tops.get(&purpose))
}

async fn prove(state: &StateDir, trial: &Trial, report: &mut TrialReport) -> Result<()> {
    let netlink = Netlink::open()?;
    let began = Instant::now();
    let plan = apply(state, &unaddressed(&trial.wiring).await?).await?;
    let links = loop {
        let links = netlink.links().await?;
        let dark =
            plan.tops.keys().filter(|&&purpose| top(&plan, &links, purpose).is_none_or(|link| !link.has_carrier));
        report.no_carrier = dark.copied().collect();
        if report.no_carrier.is_empty() || began.elapsed() > CARRIER_PATIENCE {
            break links;
        }
        sleep(Duration::from_millis(100)).await;
    };
    if trial.claims.iter().any(|(_, address)| address.is_ipv6()) {
        sleep(LINK_LOCAL_CHECK).await;
    }
    for &purpose in plan.tops.keys() {
        let asked = trial.claims.iter().chain(&trial.spares).filter(|(own, _)| *own == purpose);
        let asked: Vec<IpAddr> = asked.map(|(_, address)| *address).collect();
        let Some(link) = top(&plan, &links, purpose).filter(|_| !asked.is_empty()).cloned() else { continue };
        for (address, macs) in blocking(move || Ok(neighbour::who_has(&link, &asked)?)).await? {
            let stranger = macs.into_iter().find(|&mac| links.iter().all(|own| own.mac != Some(mac)));
            report.answered.extend(stranger.map(|mac| (purpose, address, mac.to_string())));
        }
    }
    // Taking an address that another machine has would cut that machine off.
    if report.answered.iter().any(|(purpose, address, _)| trial.claims.contains(&(*purpose, *address))) {
        return Ok(());
    }
    report.answered.clear();
    apply(state, &trial.wiring).await?;
    let mut peers = trial.peers.clone();
    let began = Instant::now();
    while !peers.is_empty() {
        report.shortfalls = shortfalls(&trial.wiring, &peers).await?;
        // A peer that answers at all is as ready as it will be, unless it is raising its own MTU just now.
        let may_mend = |it: &Shortfall| !report.no_carrier.contains(&it.purpose) && (trial.together || it.passed == 0);
        if began.elapsed() > PEER_PATIENCE || !report.shortfalls.iter().any(may_mend) {
            break;
        }
        peers = report.shortfalls.iter().map(|shortfall| (shortfall.purpose, shortfall.peer)).collect();
    }
    let is_bare = plan.device(BRIDGE).is_some_and(|bridge| bridge.addresses.is_empty());
    if let Some(bridge) = top(&plan, &links, Purpose::Provider).filter(|_| is_bare && !trial.claims.is_empty()) {
        report.shortfalls.extend(unheard_on(bridge, &trial.peers).await?);
    }
    Ok(())
}

/// A peer, if none answers on the provider bridge. That has no address, but Linux answers ARP there for its others.
async fn unheard_on(bridge: &Link, peers: &[(Purpose, IpAddr)]) -> Result<Option<Shortfall>> {
    let asked: Vec<IpAddr> = peers.iter().map(|(_, address)| *address).filter(IpAddr::is_ipv4).collect();
    // A machine that is set not to is likely to have peers that are too.
    let answers = read_text(arp_ignore("all")) == "0";
    let (Some(&peer), began) = (asked.first().filter(|_| answers), Instant::now()) else { return Ok(None) };
    while began.elapsed() < PEER_PATIENCE {
        let bridge = bridge.clone();
        let asked = asked.clone();
        if !blocking(move || Ok(neighbour::who_has(&bridge, &asked)?)).await?.is_empty() {
            return Ok(None);
        }
    }
    Ok(Some(Shortfall { purpose: Purpose::Provider, peer, wanted: echo::SMALL, passed: 0 }))
}

/// The peers that a packet of their network's MTU does not reach unfragmented.
pub async fn shortfalls(wiring: &[Attachment], peers: &[(Purpose, IpAddr)]) -> Result<Vec<Shortfall>> {
    let wanted = |&(purpose, peer): &(Purpose, IpAddr)| {
        let attachment = wiring.iter().find(|attachment| attachment.purpose == purpose)?;
        Some(Shortfall { purpose, peer, wanted: attachment.mtu.max(echo::SMALL), passed: 0 })
    };
    let mut all: Vec<Shortfall> = peers.iter().filter_map(wanted).collect();
    blocking(move || {
        let answering = echo::answering(&all.iter().map(|it| it.peer).collect::<Vec<_>>(), Duration::from_millis(900))?;
        let limits: BTreeMap<_, _> =
            all.iter().filter(|it| answering.contains(&it.peer)).map(|it| (it.peer, it.wanted)).collect();
        let sizes = echo::largest_sizes(limits, |requests| {
            let times = echo::exchange(requests, Duration::from_micros(200), Duration::from_millis(200))?;
            Ok(times.iter().map(Option::is_some).collect())
        })?;
        all.iter_mut().for_each(|it| it.passed = sizes.get(&it.peer).copied().unwrap_or(0));
        all.retain(|it| it.passed < it.wanted);
        Ok(all)
    })
    .await
}
