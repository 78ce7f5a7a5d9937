//! Checks of the paths between a host and its peers.

use formwork_api::vocabulary::Role;

use super::{Outcome, Subject, Verdict, only_if, pass_if};
use crate::{
    model::{ClusterState, Host, mesh::Segment, reach::Path},
    value::listed,
};

const AWAITED: &str = "Waiting for the hosts to probe each other.";

fn peers<'a>(state: &'a ClusterState, host: &'a Host) -> impl Iterator<Item = &'a Host> + Clone {
    state.reachable_hosts().filter(|peer| peer.key != host.key)
}

fn paths<'a>(from: &'a Host, to: &Host) -> &'a [Path] {
    from.reach.as_ref().map_or(&[], |reach| reach.to(to.key.id))
}

/// Why `from` does not reach `to` on a segment; nothing if it does, or has not tried yet.
fn broken(segment: Segment, from: &Host, to: &Host) -> Option<String> {
    let addresses: Vec<_> =
        to.hardware.as_ref()?.addresses().map(|(_, own)| own.addr()).filter(|&it| segment.holds(it)).collect();
    let tried: Vec<&Path> = paths(from, to).iter().filter(|path| addresses.contains(&path.address)).collect();
    if tried.is_empty() || tried.iter().any(|path| segment.passes(path)) {
        return None;
    }
    let nics: std::collections::BTreeSet<&str> =
        tried.iter().map(|path| path.nic.as_str()).filter(|nic| !nic.is_empty()).collect();
    let by = if nics.is_empty() { String::new() } else { format!(" on {}", listed(nics)) };
    let layer = match segment {
        Segment::Link(_) if tried.iter().any(|path| path.l3 == Some(true)) => {
            "ping works, but not layer 2, so a router is between them"
        }
        Segment::Link(_) => "no answer at layer 2 or to ping",
        Segment::Routed(_) => "no answer to ping",
    };
    Some(format!("{}{by} cannot reach {} at {}: {layer}", from.name(), to.name(), listed(addresses)))
}

pub(super) fn in_majority(subject: &Subject<'_>) -> Verdict {
    let state = subject.state()?;
    let host = subject.host;
    let cluster = state.cluster();
    let least = state.least_group();
    let networks = &cluster.spec.networks;
    pass_if(host.day2 || cluster.is_single_node_openshift() || (least < 2 && state.hosts.len() < 2))?;
    let hardware = subject.hardware()?;
    let segments: Vec<Segment> = match networks.holds_vips() {
        true => networks.machine.iter().map(|&network| Segment::Link(network)).collect(),
        false => networks.families().into_iter().map(Segment::Routed).collect(),
    };
    if segments.is_empty() {
        return Ok(Outcome::pending("Waiting for the cluster's machine network."));
    }
    let apart: Vec<Segment> =
        segments.into_iter().filter(|&segment| !state.mesh().includes(segment, host.key.id)).collect();
    pass_if(apart.is_empty())?;
    if peers(state, host).take(least).count() + 1 < least {
        return Ok(Outcome::Pending(format!("Waiting for {least} hosts to be in contact.").into()));
    }
    let mut faults: Vec<String> = Vec::new();
    for segment in apart {
        match hardware.addresses().find(|(_, own)| segment.holds(own.addr())) {
            None => faults.push(format!("{} has no address in {segment}", host.name())),
            Some((nic, _)) if !nic.has_carrier => {
                faults.push(format!("{} of {} has no carrier", nic.name, host.name()))
            }
            Some(_) => {}
        }
        if state.mesh().is_faultless_around(host.key.id) {
            continue;
        }
        let both_ways = peers(state, host).flat_map(|peer| [(host, peer), (peer, host)]);
        faults.extend(both_ways.filter_map(|(from, to)| broken(segment, from, to)).take(11));
    }
    Ok(match Outcome::of_faults(faults, "Check those cables, switch ports, VLANs and firewalls.") {
        Outcome::Pass => Outcome::pending("Waiting until enough hosts have probed and reached each other."),
        failure => failure,
    })
}

/// Compares each path to a host of the same role with a limit.
fn within(subject: &Subject<'_>, limit: Option<f64>, measure: fn(&Path) -> f64, (what, unit): (&str, &str)) -> Verdict {
    let state = subject.state()?;
    let host = subject.host;
    let role = host.effective_role();
    let limit =
        limit.filter(|_| state.hosts.len() > 1 && role != Role::AutoAssign && !host.day2).ok_or(Outcome::Pass)?;
    subject.hardware()?;
    let reach = host.reach.as_ref().ok_or(Outcome::pending(AWAITED))?;
    pass_if(reach.paths().all(|path| measure(path) <= limit))?;
    let same_role = peers(state, host).filter(|peer| peer.effective_role() == role);
    let faults =
        same_role.flat_map(|peer| paths(host, peer).iter().map(move |path| (peer, path))).filter(|(_, path)| {
            // An address that never answers is not slow but unreachable, which matters only where the cluster needs it.
            path.l3 == Some(true) && measure(path) > limit
        });
    let faults = faults
        // Rounded up, so that what is over the limit is never shown as the limit itself.
        .map(|(peer, path)| {
            format!("The {what} to {} at {} is {:.0}{unit}", peer.name(), path.address, measure(path).ceil())
        });
    let mut faults = faults.peekable();
    pass_if(faults.peek().is_none())?;
    Ok(Outcome::of_faults(
        faults,
        &format!("The limit between {role}s is {limit}{unit}: look for a congested or faulty link."),
    ))
}

pub(super) fn latency(subject: &Subject<'_>) -> Verdict {
    within(subject, subject.needs.network_latency_threshold_ms, |path| path.rtt_ms, ("round trip", " ms"))
}

pub(super) fn loss(subject: &Subject<'_>) -> Verdict {
    within(subject, subject.needs.packet_loss_percentage, |path| path.loss_percent, ("packet loss", "%"))
}

pub(super) fn no_collisions(subject: &Subject<'_>) -> Verdict {
    let state = subject.state().ok().filter(|_| !subject.host.day2).ok_or(Outcome::Pass)?;
    let hardware = subject.host.hardware.as_ref().ok_or(Outcome::Pass)?;
    let faults = hardware.addresses().filter_map(|(nic, own)| {
        let macs = listed(state.mesh().collisions.get(&own.addr())?);
        Some(format!("{} on {} is answered by the MACs {macs}", own.addr(), nic.name))
    });
    Ok(Outcome::of_faults(faults, "Two machines have that address: give one of them another."))
}

pub(super) fn mtu(subject: &Subject<'_>) -> Verdict {
    let state = subject.state()?;
    let host = subject.host;
    let cluster = state.cluster();
    only_if(!cluster.has_one_control_plane() || (!cluster.traits().single_node_stands_alone && state.hosts.len() > 1))?;
    pass_if(host.day2)?;
    let hardware = subject.hardware()?;
    let reach = host.reach.as_ref().ok_or(Outcome::pending(AWAITED))?;
    pass_if(reach.paths().all(|path| path.full_mtu != Some(false)))?;
    let machine = &cluster.spec.networks.machine;
    let matters = |path: &Path| !cluster.needs_machine_network() || machine.iter().any(|it| it.contains(&path.address));
    let all = peers(state, host).flat_map(|peer| paths(host, peer).iter().map(move |path| (peer, path)));
    let faults = all.filter(|(_, path)| path.full_mtu == Some(false) && path.l3 != Some(false) && matters(path));
    let faults = faults.map(|(peer, path)| {
        let own = hardware.nics.iter().find(|nic| nic.name == path.nic).map_or(0, |nic| nic.mtu);
        let theirs = peer.hardware.as_ref().and_then(|it| it.nic_with(path.address));
        let theirs = theirs.map(|nic| format!(" ({}, MTU {})", nic.name, nic.mtu)).unwrap_or_default();
        let passed = path.path_mtu.map(|size| format!(", only {size}")).unwrap_or_default();
        format!(
            "Packets of {own} bytes from {} do not reach {} at {}{theirs}{passed}",
            path.nic,
            peer.name(),
            path.address
        )
    });
    Ok(Outcome::of_faults(faults, "Give both NICs, and every switch port between them, the same MTU."))
}
