//! Checks that a running Linux can become a Kubernetes node.

use formwork_api::{
    node::{
        Preflight,
        traffic::{Blocked, NodeKind, ports_between},
    },
    vocabulary::Role,
};

use super::{Outcome, Subject, Verdict, only_if};
use crate::{
    disk::GB,
    value::{listed, message_tail},
};

/// etcd holds an election when its leader is silent this long, so a slower disk cannot keep a cluster together.
const SLOWEST_SYNC_MS: u64 = 1000;

fn preflight<'a>(subject: &Subject<'a>) -> Result<&'a Preflight, Outcome> {
    subject.state()?;
    subject.host.reports.preflight.as_ref().ok_or(Outcome::pending("Waiting for the host's preflight report."))
}

fn is_control_plane(subject: &Subject<'_>) -> bool {
    subject.host.effective_role() == Role::Master
}

pub(super) fn free_space(subject: &Subject<'_>) -> Verdict {
    let Preflight { data_dir, data_free_bytes, .. } = preflight(subject)?;
    let needed = subject.needs.disk_size_gb;
    Ok(Outcome::require(*data_free_bytes >= needed * GB, || {
        let found = *data_free_bytes as f64 / GB as f64;
        format!(
            "{data_dir} has {found:.1} GB free, and this role needs {needed} GB. Make room, or mount a larger disk there."
        )
    }))
}

pub(super) fn disk_speed(subject: &Subject<'_>) -> Verdict {
    let Preflight { data_dir, sync_micros, .. } = preflight(subject)?;
    Ok(Outcome::require(!is_control_plane(subject) || sync_micros / 1000 <= SLOWEST_SYNC_MS, || {
        let found = sync_micros / 1000;
        let good = subject.needs.installation_disk_speed_threshold_ms;
        format!(
            "A write to {data_dir} takes {found} ms to sync. etcd wants {good} ms, and fails beyond {SLOWEST_SYNC_MS}. Mount a \
             faster disk there, or make the host a worker."
        )
    }))
}

pub(super) fn prerequisites(subject: &Subject<'_>) -> Verdict {
    let needs = &preflight(subject)?.unmet_needs;
    Ok(Outcome::require(needs.is_empty(), || {
        let sentence = |text: &str| format!("{}.", text.trim_end_matches('.'));
        needs.iter().flat_map(|need| [sentence(&need.found), sentence(&need.remedy)]).collect::<Vec<_>>().join(" ")
    }))
}

/// Only advice, since a host cannot tell whether its DHCP server has reserved the address for it.
pub(super) fn permanent_address(subject: &Subject<'_>) -> Verdict {
    only_if(subject.host.is_before_install())?;
    let hardware = subject.host.hardware.as_deref().ok_or(Outcome::Hidden)?;
    let preflight = preflight(subject).map_err(|_| Outcome::Hidden)?;
    let machine_networks = &subject.cluster()?.spec.networks.machine;
    let own = machine_networks.iter().filter_map(|network| hardware.address_in(network));
    let leased = listed(own.map(|(_, address)| address).filter(|address| preflight.leased_addresses.contains(address)));
    only_if(!leased.is_empty())?;
    Ok(Outcome::Advice(format!(
        "It has {leased} on a lease, from DHCP or a router, and a node stops working if its address changes. Reserve \
         the address for this host in the DHCP server, or make it static."
    )))
}

pub(super) fn ports(subject: &Subject<'_>) -> Verdict {
    let taken =
        preflight(subject)?.ports_in_use.iter().filter(|port| !port.control_plane_only || is_control_plane(subject));
    let faults = taken.map(|port| {
        let holder = port.held_by.as_deref().unwrap_or("another program");
        format!("Port {}/{}, which {} needs, is held by {holder}", port.port, port.protocol, port.needed_by)
    });
    Ok(Outcome::of_faults(faults, "Stop that program, or move it to another port."))
}

pub(super) fn firewall(subject: &Subject<'_>) -> Verdict {
    only_if(subject.host.is_before_install() && subject.state()?.checks_ports_of(subject.host))?;
    let report = subject.host.reports.ports.as_ref().ok_or(Outcome::pending("Waiting for the trial of its ports."))?;
    let kind = NodeKind::of(is_control_plane(subject));
    let closed = |Blocked { name, address, ports, .. }: &Blocked| {
        let needed = listed(ports_between(NodeKind::ControlPlane, kind).filter(|port| ports.contains(port)));
        (!needed.is_empty())
            .then(|| format!("It receives nothing from {} at {address} on {needed}", message_tail(name)))
    };
    let mut faults: Vec<String> = report.blocked.iter().filter_map(closed).collect();
    if report.drops_forwarded {
        faults.push("It drops forwarded packets, so its pods would reach nothing".into());
    }
    if let Some(fault) = &report.admission_fault {
        faults.push(format!("Its firewall could not be prepared: {}", message_tail(fault)));
    }
    Ok(Outcome::of_faults(faults, "Allow that traffic in the host's firewall, and in any between the hosts."))
}
