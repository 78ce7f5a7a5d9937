//! Chooses the control-plane node that speaks for the cluster.
//!
//! A lease counts as abandoned when this node has watched it stay unchanged, so clocks need not agree.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use crate::kubernetes::{Api, Error};
use crate::node::{
    CurrentNode, Node,
    https::{Trouble, url},
    ports,
};

pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "formwork-speaker";
const TERM: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Quiet,
    Speaker,
    /// No API server works, so nobody can hold the lease. The first live control-plane node says what it sees.
    Witness,
}

pub async fn contend(current: CurrentNode, api: &Api, role: watch::Sender<Role>) {
    let mut seen = None;
    let mut held = None;
    let mut renewed = None::<Instant>;
    let mut api_seen = Instant::now();
    loop {
        let node = &*current.peek();
        let api_works = node.health.borrow().is_some_and(|health| health.api);
        if api_works {
            api_seen = Instant::now();
            // Without an answer the speaker carries on for a while, which takes it through an etcd election.
            if let Ok(Ok(lease)) = timeout(TERM / 2, try_for_it(node, api, held.take(), &mut seen)).await {
                renewed = lease.is_some().then(Instant::now);
                held = lease;
            }
        }
        // While the control plane is starting, its absence is no news.
        let stranded = node.is_installed() && api_seen.elapsed() > TERM;
        let now = match renewed {
            Some(time) if time.elapsed() < TERM * 2 && !stranded => Role::Speaker,
            _ if stranded && is_first_witness(node).await => Role::Witness,
            _ => Role::Quiet,
        };
        role.send_if_modified(|role| std::mem::replace(role, now) != now);
        let pause = match held {
            Some(_) => TERM / 3,
            None if seen.is_some() || node.is_installed() => TERM / 5,
            None => TERM / 50,
        };
        tokio::time::sleep(pause).await;
    }
}

/// Gives the lease, if this node holds it now. `held` is what the last try gave, and need not be read again. `seen` is the
/// lease's version, and since when it has been that.
async fn try_for_it(
    node: &Node,
    api: &Api,
    held: Option<Value>,
    seen: &mut Option<(Value, Instant)>,
) -> Result<Option<Value>, Error> {
    let path = format!("{LEASES}/{NAME}");
    let renew_time = format!("{:.6}", jiff::Timestamp::now());
    let ours = json!({"holderIdentity": node.me.name, "leaseDurationSeconds": TERM.as_secs(), "renewTime": renew_time});
    let present = match held {
        Some(lease) => Ok(lease),
        None => api.get(&path).await,
    };
    let mut lease: Value = match present {
        Err(error) if error.code() == Some(404) => {
            return api.create(LEASES, &json!({"metadata": {"name": NAME}, "spec": ours})).await.map(Some);
        }
        other => other?,
    };
    let version = &lease["metadata"]["resourceVersion"];
    let since = seen.take().filter(|(known, _)| known == version).map_or_else(Instant::now, |(_, since)| since);
    *seen = Some((version.clone(), since));
    if lease["spec"]["holderIdentity"] != node.me.name.as_str() && since.elapsed() < TERM {
        return Ok(None);
    }
    // The version in it makes this fail if another node was quicker.
    lease["spec"] = ours;
    api.replace(&path, &lease).await.map(Some)
}

async fn is_first_witness(node: &Node) -> bool {
    let peers = node.spec.cluster.control_planes().filter(|peer| peer.name != node.me.name);
    let outranks = peers.map(|peer| async move {
        match node.anonymous.probe(&format!("{}/readyz", url("https", peer.address, ports::API))).await {
            Ok(_) => true,
            Err(Trouble::Silent) => false,
            Err(_) => peer.slot < node.me.slot,
        }
    });
    !join_all(outranks.collect::<Vec<_>>()).await.contains(&true)
}
