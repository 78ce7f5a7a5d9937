//! Each VIP has one holder, though nodes are deaf or frozen.

use super::{
    becomes_healthy,
    faults::{filter, signal_agent, unfilter},
    single_cause,
};
use crate::rig::{Rig, eventually, holds};

/// How often a host has taken a VIP.
fn takings(rig: &Rig, host: &str) -> usize {
    std::fs::read_to_string(rig.open().root(host).join("var/log/agent.log")).unwrap().matches(" took the ").count()
}

pub fn no_node_claims_a_held_vip_without_vrrp_or_after_a_freeze(rig: &Rig) {
    let api = rig.open().family().api_vips()[0];
    let all_takings = || rig.hosts().iter().map(|host| takings(rig, host)).collect::<Vec<_>>();
    becomes_healthy(rig);
    let before = all_takings();
    rig.hosts().iter().for_each(|host| filter(rig, host, "input", "meta l4proto 112 drop"));
    eventually("VRRP is the single cause", || single_cause(rig, &[], "(VRRP) is blocked between all nodes", &[]));
    assert_eq!(all_takings(), before);

    // The VIP still moves, and comes back to none that has lost it.
    let frozen = rig.holder(api);
    signal_agent(rig, &frozen, "STOP");
    let successor = eventually("another node alone holds the VIP", || {
        let holders = rig.holders(api);
        holds(holders.len() == 1 && holders[0] != frozen, &holders).map(|()| holders[0].clone())
    });
    signal_agent(rig, &frozen, "CONT");
    rig.hosts().iter().for_each(|host| unfilter(rig, host));
    becomes_healthy(rig);
    assert_eq!(rig.holders(api), [successor.as_str()]);
    let log = std::fs::read_to_string(rig.open().root(&successor).join("var/log/agent.log")).unwrap();
    assert!(log.rfind("took the api VIP") > log.rfind("gave up the api VIP"));
}

/// Isolated ports reach the server, and each other in no way.
#[test]
#[ignore = "needs root, and takes minutes"]
fn two_holders_are_a_finding() {
    let rig = &Rig::discovered("--control-planes 3 --workers 2");
    rig.lab("up");
    becomes_healthy(rig);
    // Both workers still reach the control plane, so each is fit to hold the VIP.
    let [holder, other] = ["node-4", "node-5"].map(String::from);
    [&holder, &other].iter().for_each(|host| drop(rig.lab(&format!("link {host} isolated"))));
    eventually("two hold the ingress VIP", || {
        let findings = rig.formwork("network findings").unwrap_or_else(|said| said);
        holds(findings.contains("VIP_HELD_TWICE"), findings)
    });
    let mut both = [holder.as_str(), other.as_str()];
    both.sort_unstable();
    eventually("the path is the single cause", || single_cause(rig, &[], "Nothing passes between", &both));
    both.iter().for_each(|host| drop(rig.lab(&format!("link {host} up"))));
    becomes_healthy(rig);
}
