//! Checks of the names that a host can and cannot resolve.

use std::net::IpAddr;

use formwork_api::agent::probe::Resolution;

use super::{Outcome, Subject, Verdict, pass_if};
use crate::{
    model::Cluster,
    value::{listed, registry_of},
};

const API: &str = "api";
const API_INT: &str = "api-int";
const APPS: &str = "console-openshift-console.apps";
/// A name that nobody would have made a record for.
const MADE_UP: &str = "validateNoWildcardDNS";

/// The names that a cluster's hosts are asked to look up.
pub fn names_to_resolve(cluster: &Cluster) -> Vec<String> {
    let Some(domain) = cluster.domain() else { return Vec::new() };
    if cluster.is_kubernetes() {
        return needs_records(cluster).then(|| format!("{API}.{domain}")).into_iter().collect();
    }
    let mut names: Vec<String> =
        [API, API_INT, APPS, MADE_UP].iter().map(|label| format!("{label}.{domain}")).collect();
    names.push(format!("{MADE_UP}.{domain}."));
    let registry = registry_of(&cluster.release_image).split(':').next().unwrap_or_default();
    if !cluster.is_day2() && !cluster.release_image.is_empty() && crate::value::dns_name(registry).is_ok() {
        names.push(registry.to_owned());
    }
    names
}

/// Whether the site's DNS must know the cluster, as the cluster will not answer for itself.
fn needs_records(cluster: &Cluster) -> bool {
    cluster.spec.networks.user_managed && !(cluster.is_kubernetes() && cluster.has_one_control_plane())
}

fn answers(resolution: &Resolution) -> impl Iterator<Item = IpAddr> {
    let v4 = resolution.ipv4_addresses.iter().map(|&address| IpAddr::from(address));
    v4.chain(resolution.ipv6_addresses.iter().map(|&address| address.into()))
}

fn looked_up<'a>(subject: &Subject<'a>, name: &str) -> Result<&'a Resolution, Outcome> {
    let found = subject.host.reports.resolutions.iter().flatten().find(|it| it.domain_name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        let awaited = format!("Waiting for the host to look up {name}.");
        // Upstream's statuses: only the wildcard check is pending, and only until the first reply.
        let first = name.starts_with(MADE_UP) && subject.host.reports.resolutions.is_none();
        if first || !subject.traits().fails_unanswered_probes {
            Outcome::Pending(awaited.into())
        } else {
            Outcome::Error(awaited)
        }
    })
}

fn domain(cluster: &Cluster) -> Result<String, Outcome> {
    cluster.domain().ok_or(Outcome::pending("Waiting for the cluster's base_dns_domain."))
}

/// An imported cluster tells how it resolves names only through the Ignition that it serves.
fn imported_needs_records(subject: &Subject<'_>) -> Result<bool, Outcome> {
    let reports = subject.state()?.hosts.hosts().filter_map(|host| host.reports.ignition.as_ref());
    let ignition = reports.filter(|report| report.is_success).map(|report| &report.ignition).next();
    let ignition = ignition.ok_or(Outcome::pending("Waiting for a host to fetch the cluster's Ignition."))?;
    Ok(!crate::openshift::day2::resolves_own_names(ignition))
}

fn resolves(subject: &Subject<'_>, label: &str) -> Verdict {
    let cluster = subject.cluster()?;
    if cluster.imported {
        pass_if(cluster.domain().is_none() || !imported_needs_records(subject)?)?;
    } else {
        pass_if(
            !needs_records(cluster)
                || (cluster.has_one_control_plane() && subject.config.single_node_dnsmasq && !subject.host.day2),
        )?;
    }
    let name = format!("{label}.{}", domain(cluster)?);
    let resolution = looked_up(subject, &name)?;
    let one_node = cluster.has_one_control_plane() && !subject.host.day2;
    let target = if one_node { "this host" } else { "the load balancer in front of the cluster" };
    if answers(resolution).next().is_none() && resolution.cnames.is_empty() {
        return Ok(Outcome::Fail(format!(
            "{name} does not resolve on this host. Add a DNS record for it that points to {target}."
        )));
    }
    let hardware = subject.hardware()?;
    let own = answers(resolution)
        .find(|&address| hardware.nic_with(address).is_some() && !one_node && !cluster.is_kubernetes());
    Ok(own.map_or(Outcome::Pass, |own| {
        Outcome::Fail(format!("{name} resolves to {own}, the host's own address. Point it to {target}."))
    }))
}

pub(super) fn api(subject: &Subject<'_>) -> Verdict {
    resolves(subject, API)
}

pub(super) fn api_int(subject: &Subject<'_>) -> Verdict {
    resolves(subject, API_INT)
}

pub(super) fn apps(subject: &Subject<'_>) -> Verdict {
    resolves(subject, APPS)
}

pub(super) fn no_wildcard(subject: &Subject<'_>) -> Verdict {
    let cluster = subject.cluster()?;
    pass_if(subject.host.day2)?;
    let domain = domain(cluster)?;
    let name = format!("{MADE_UP}.{domain}");
    let relative = looked_up(subject, &name)?;
    let absolute = looked_up(subject, &format!("{name}."))?;
    Ok(match (listed(answers(relative)), listed(answers(absolute))) {
        (relative, absolute) if relative.is_empty() && absolute.is_empty() => Outcome::Pass,
        (found, absolute) if absolute.is_empty() => Outcome::Fail(format!(
            "The made-up name {name} resolves to {found}, but not with a final dot, so a wildcard under one of the host's \
             search domains answers it. Remove that search domain from DHCP or resolv.conf, or remove its wildcard."
        )),
        (_, found) => Outcome::Fail(format!(
            "The made-up name {name} resolves to {found}, so a wildcard covers {domain}, and pods would get that answer for \
             every outside name. Remove the record, or narrow it to *.apps.{domain}."
        )),
    })
}
