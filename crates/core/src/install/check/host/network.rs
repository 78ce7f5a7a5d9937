//! Checks of a host's own networking, its clock, and its contact with the server.

use formwork_api::agent::probe::ImagePull;
use jiff::SignedDuration;

use super::{Outcome, Subject, Verdict, only_if, pass_if};
use crate::{
    deadline::spoken,
    disk,
    network::{Family, overlap},
    value::{ClockLimits, listed},
};

pub(super) fn connected(subject: &Subject<'_>) -> Verdict {
    only_if(!subject.host.has_rebooted())?;
    Ok(subject.silent_since.map_or(Outcome::Pass, |since| {
        if subject.host.has_outdated_agent() {
            return Outcome::Fail(format!("The host's agent is too old to talk to this server. {}.", crate::model::UPDATE_AGENT));
        }
        Outcome::Fail(format!("The host has been silent since {since:.0}. Check that it is on, that its agent runs, and that it can reach this server."))
    }))
}

pub(super) fn media(subject: &Subject<'_>) -> Verdict {
    only_if(!subject.host.has_rebooted())?;
    Ok(Outcome::require(!subject.host.media_lost, || {
        "The host can no longer read the discovery image that it booted. Attach it again, or boot the minimal ISO, which runs from memory.".into()
    }))
}

pub(super) fn machine_network_known(subject: &Subject<'_>) -> Verdict {
    let cluster = subject.cluster()?;
    let networks = &cluster.spec.networks;
    let exempt = subject.host.day2 || (networks.user_managed && subject.traits().spans_networks);
    Ok(Outcome::require(exempt || !networks.machine.is_empty(), || {
        "The cluster has no machine network. Set machine_networks, or VIPs in a network that the hosts share.".into()
    }))
}

pub(super) fn in_machine_network(subject: &Subject<'_>) -> Verdict {
    let cluster = subject.cluster()?;
    let networks = &cluster.spec.networks;
    let bootstraps_there = subject.host.bootstrap && !networks.machine.is_empty();
    pass_if(subject.host.day2 || !(cluster.needs_machine_network() || bootstraps_there))?;
    let hardware = subject.hardware()?;
    if networks.machine.is_empty() {
        return Ok(Outcome::pending("Waiting for the cluster's machine network."));
    }
    // Where a family has several machine networks, any one of them will do.
    let served = |family: Family| {
        networks.machine.iter().any(|it| Family::of_net(it) == family && hardware.address_in(it).is_some())
    };
    let missing: Vec<_> = networks.machine.iter().filter(|network| !served(Family::of_net(network))).collect();
    Ok(Outcome::require(missing.is_empty(), || {
        let own = listed(hardware.addresses().map(|(nic, address)| format!("{address} on {}", nic.name)));
        let own = if own.is_empty() { "none at all".into() } else { own };
        format!(
            "The host has no address in the machine network {}; it has {own}. Check its cabling, VLAN and addressing, or change machine_networks.",
            listed(missing)
        )
    }))
}

pub(super) fn ignition(subject: &Subject<'_>) -> Verdict {
    only_if(subject.host.day2)?;
    let report = subject
        .host
        .reports
        .ignition
        .as_ref()
        .ok_or(Outcome::pending("Waiting for the host to fetch its Ignition."))?;
    Ok(Outcome::require(report.is_success, || {
        format!(
            "The host could not fetch {}: {}. Check that the name resolves there, or set api_vip_dns_name or ignition_endpoint.",
            crate::value::without_logins(&report.url),
            crate::value::without_logins(&report.download_error)
        )
    }))
}

pub(super) fn platform_allows_vips(subject: &Subject<'_>) -> Verdict {
    let hardware = subject.hardware()?;
    if hardware.inventory.system_vendor.is_none() {
        return Ok(Outcome::Error(
            "The inventory does not say who made the host, so its platform is unknown. Check its agent's version."
                .into(),
        ));
    }
    let holds_vips = subject.cluster().is_ok_and(|cluster| !cluster.spec.networks.user_managed);
    Ok(Outcome::require(!holds_vips || hardware.product() != "OpenStack Compute", || {
        "The host is an OpenStack guest, whose network drops traffic for VIPs. Use the platform none, with a load balancer of your own.".into()
    }))
}

pub(super) fn default_route(subject: &Subject<'_>) -> Verdict {
    Ok(Outcome::require(subject.hardware()?.default_routes().next().is_some(), || {
        "The host has no default route with a gateway. Add one, through DHCP or its static network configuration."
            .into()
    }))
}

/// An overlap with the machine network has a check of the cluster's.
pub(super) fn outside_inner_networks(subject: &Subject<'_>) -> Verdict {
    let networks = &subject.cluster()?.spec.networks;
    only_if(subject.host.is_before_install() && !subject.host.day2)?;
    let addresses = subject.host.hardware.iter().flat_map(|hardware| hardware.addresses());
    let others = addresses.filter(|(_, own)| !networks.machine.iter().any(|it| it.contains(&own.addr())));
    let hidden = others.filter_map(|(nic, own)| {
        let (kind, network) = networks.inner().find(|(_, network)| overlap(network, &own))?;
        Some(format!("The network {} on {} overlaps the {kind} network {network}", own.trunc(), nic.name))
    });
    match Outcome::of_faults(hidden, "The node and its pods may not reach it: give the cluster other networks.") {
        Outcome::Fail(text) => Ok(Outcome::Advice(text)),
        _ => Err(Outcome::Hidden),
    }
}

pub(super) fn subnets_apart(subject: &Subject<'_>) -> Verdict {
    let families = subject.cluster()?.spec.networks.families();
    let used = |address: &ipnet::IpNet| families.is_empty() || families.contains(&Family::of_net(address));
    let mut own: Vec<_> = subject.hardware()?.addresses().filter(|(_, address)| used(address)).collect();
    // In this order a network comes just before those inside it, so each need be compared only until one lies apart.
    own.sort_by_key(|(_, address)| address.trunc());
    let pairs = own
        .iter()
        .enumerate()
        .flat_map(|(index, a)| own[index + 1..].iter().take_while(|b| overlap(&a.1, &b.1)).map(move |b| (a, b)));
    let faults = pairs.filter(|(a, b)| a.0.name != b.0.name).map(|((a, first), (b, second))| {
        format!("{} ({first}) and {} ({second}) are in overlapping subnets", a.name, b.name)
    });
    Ok(Outcome::of_faults(faults, "Replies may leave by the wrong NIC: bond them, or take the address off one."))
}

pub(super) fn clock(subject: &Subject<'_>) -> Verdict {
    only_if(!subject.host.has_rebooted())?;
    let offset = subject.contact.clock_offset.ok_or(Outcome::pending("Waiting for the host to tell its time."))?;
    // Certificates are made on the server's clock, and must be valid on the host's.
    let ClockLimits { behind_server: behind, ahead_of_server: ahead, .. } = subject.traits().clocks;
    Ok(Outcome::require((-behind..=ahead).contains(&offset), || {
        let (side, limit) = if offset < 0 { ("behind", behind) } else { ("ahead of", ahead) };
        let found = spoken(SignedDuration::from_secs(offset));
        let limit = spoken(SignedDuration::from_secs(limit));
        format!(
            "The host's clock is {found} {side} the server's, and the limit is {limit}. Set it, or give the host an NTP server."
        )
    }))
}

pub(super) fn iscsi_apart(subject: &Subject<'_>) -> Verdict {
    let cluster = subject.cluster()?;
    let install = subject.host.installation_disk().ok_or(Outcome::Hidden)?;
    let hardware = subject.hardware()?;
    let sessions: Vec<_> =
        disk::paths(hardware, install).chain([install]).filter(|disk| disk.drive_type == "iSCSI").collect();
    only_if(!sessions.is_empty() && cluster.needs_machine_network() && !subject.host.day2)?;
    let network =
        cluster.spec.networks.machine.first().ok_or(Outcome::pending("Waiting for the cluster's machine network."))?;
    let faults = sessions.into_iter().filter_map(|session| {
        let nic = hardware.nic_with(disk::iscsi_address(session)?)?;
        let inside = nic.addresses.iter().any(|own| network.contains(&own.addr()));
        inside.then(|| {
            format!("The iSCSI disk {} is reached through {}, in the machine network {network}", session.name, nic.name)
        })
    });
    Ok(Outcome::of_faults(
        faults,
        "The install reconfigures that NIC, which would cut the disk off: give iSCSI a NIC of its own.",
    ))
}

pub(super) fn images(subject: &Subject<'_>) -> Verdict {
    let fault = |pull: &ImagePull| match pull {
        ImagePull { result, name, .. } if result == "failure" => Some(format!("The host could not pull {name}")),
        ImagePull { size_bytes, download_rate, name, .. } if *size_bytes > 0.0 && *download_rate < 0.001 => {
            Some(format!("The host pulled {name} at under 0.001 MB/s"))
        }
        _ => None,
    };
    Ok(Outcome::of_faults(
        subject.host.reports.images.values().filter_map(fault),
        "Check the pull secret, the proxy and the way to the registry.",
    ))
}

pub(super) fn ntp(subject: &Subject<'_>) -> Verdict {
    only_if(!subject.host.has_rebooted())?;
    let Some(sources) = &subject.host.reports.ntp else {
        return subject.state().map(|_| Outcome::pending("Waiting for the host's NTP report."));
    };
    Ok(Outcome::require(sources.iter().any(|source| source.source_state == "synced"), || {
        // Formwork's agent reports this one where chrony has none.
        let found = listed(sources.iter().map(|source| match source.source_name.as_str() {
            "kernel" => "its kernel says that the clock is not synchronised".to_owned(),
            name => format!("{name} is {}", source.source_state),
        }));
        let found = if found.is_empty() { "it has none".into() } else { found };
        let remedy = subject.traits().how_to_set_clock;
        format!("The host follows no NTP server: {found}. {remedy}.")
    }))
}
