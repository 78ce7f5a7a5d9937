//! The routes that no probe of a peer needs: the default one, and each pod's own.

use std::time::{Duration, Instant};

use anyhow::Result;
use formwork_api::node::vitals::Defect;
use formwork_network_policy::LocalPod;
use tokio::time::sleep;

use super::{Shared, streaks::Streaks};
use crate::{
    net::netlink::{Link, Netlink, Route},
    node::{CurrentNode, Node, network::PROBE_LINK, update},
    policy::local_pods,
};

const CALM_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than a pod takes to come or go, and a network manager to apply a profile.
const TIME_TO_FAIL: Duration = Duration::from_secs(8);

pub async fn run(current: CurrentNode, shared: &Shared) {
    let mut streaks = Streaks::default();
    let mut last_default = None;
    loop {
        let failures = look(&current.peek(), &mut last_default).await.unwrap_or_default();
        let is_calm = failures.is_empty();
        let timed = failures.into_iter().map(|(key, defect)| (key, defect, TIME_TO_FAIL));
        streaks.take_round(timed.collect(), Instant::now());
        update(&shared.sheet, |sheet| sheet.of_routes = streaks.values());
        sleep(if is_calm { CALM_INTERVAL } else { streaks.pause() }).await;
    }
}

/// Each defect comes after a key that stays the same for as long as it does. `last_default` is the default route that the
/// host was last seen to have.
async fn look(node: &Node, last_default: &mut Option<Route>) -> Result<Vec<(String, Defect)>> {
    let netlink = Netlink::open()?;
    let routes: Vec<Route> = netlink.routes().await?.into_iter().map(|(route, _)| route).collect();
    let is_default = |route: &&Route| {
        route.destination.prefix_len() == 0 && route.destination.addr().is_ipv4() == node.me.address.is_ipv4()
    };
    let default = routes.iter().find(is_default).copied();
    *last_default = default.or(*last_default);
    let lost_default = last_default.filter(|_| default.is_none());
    let mut pods = local_pods::read(&node.me);
    let is_routed =
        |pod: &LocalPod| pod.addresses.iter().all(|&to| routes.iter().any(|it| it.destination == to.into()));
    pods.retain(|pod| pod.link != PROBE_LINK && !is_routed(pod));
    if lost_default.is_none() && pods.is_empty() {
        return Ok(Vec::new());
    }

    let links = netlink.links().await?;
    // The note of a pod can outlast the pod, as it does a reboot.
    pods.retain(|pod| links.iter().any(|link| link.name == pod.link));
    let mut names: Vec<String> = pods.iter().map(|pod| pod.name.to_string()).collect();
    names.sort();
    let of_pods = (!names.is_empty()).then(|| (names.join(" "), Defect::PodsUnrouted { pods: names }));
    let of_default = lost_default.map(|it| (String::new(), Defect::DefaultRouteLost { route: written(it, &links) }));
    Ok(of_default.into_iter().chain(of_pods).collect())
}

fn written(default: Route, links: &[Link]) -> String {
    let via = default.gateway.map(|gateway| format!(" via {gateway}"));
    let dev = links.iter().find(|link| link.index == default.link).map(|link| format!(" dev {}", link.name));
    format!("default{}{}", via.unwrap_or_default(), dev.unwrap_or_default())
}
