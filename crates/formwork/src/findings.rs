//! The checks of a cluster and its hosts, worst first.

use formwork_api::{
    installer::{Validation, Validations, cluster::Cluster},
    vocabulary::{CheckStatus, HostStatus},
};

/// The checks in a `validations_info`: failed, then waiting, then passed.
pub fn checks(validations_info: &str) -> Vec<Validation<'static>> {
    let by_category: Validations<'static> = serde_json::from_str(validations_info).unwrap_or_default();
    let mut checks: Vec<Validation> = by_category.into_values().flatten().collect();
    checks.sort_by_key(|check| (!has_failed(check), has_passed(check)));
    checks
}

pub fn has_failed(check: &Validation) -> bool {
    matches!(check.status, CheckStatus::Failure | CheckStatus::Error)
}

pub fn has_passed(check: &Validation) -> bool {
    matches!(check.status, CheckStatus::Success | CheckStatus::Disabled)
}

pub fn line(check: &Validation) -> String {
    let verdict = if has_failed(check) { "FAILED" } else { check.status.as_str() };
    format!("{verdict:<7}  {}: {}", check.id, check.message)
}

/// A line for each check of the cluster or its hosts that has not passed, and for each host that has failed.
pub fn of_cluster(cluster: &Cluster) -> Vec<String> {
    let hosts = cluster.hosts.iter().map(|host| (host.requested_hostname.as_str(), &host.validations_info));
    let subjects = hosts.chain([("cluster", &cluster.validations_info)]);
    let mut open: Vec<_> =
        subjects.flat_map(|(subject, info)| checks(info).into_iter().map(move |check| (subject, check))).collect();
    open.retain(|(_, check)| !has_passed(check));
    open.sort_by_key(|(_, check)| !has_failed(check));

    let width = cluster.hosts.iter().map(|host| host.requested_hostname.len()).fold("cluster".len(), usize::max);
    let failed = cluster.hosts.iter().filter(|host| host.status == HostStatus::Error);
    let failed = failed.map(|host| format!("{:<width$}  FAILED   {}", host.requested_hostname, host.status_info));
    failed.chain(open.iter().map(|(subject, check)| format!("{subject:<width$}  {}", line(check)))).collect()
}
