//! The checks of a cluster and its hosts, worst first.

use std::{collections::BTreeMap, fmt};

use formwork_api::{
    installer::{Escaped, Validation, Validations, cluster::Cluster, host::Host},
    vocabulary::{CheckStatus, HostStatus},
};
use formwork_core::value::one_line;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Failed,
    Waiting,
    /// The API reports a failure, but it holds nothing back.
    Advice,
    Passed,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub verdict: Verdict,
    id: String,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Failed => "FAILED",
            Verdict::Waiting => "waiting",
            Verdict::Advice => "advice",
            Verdict::Passed => "passed",
        };
        write!(f, "{verdict:<7}  {}: {}", self.id, one_line(&self.message))
    }
}

fn parse(validations_info: Option<&Escaped>, only_informs: impl Fn(&str) -> bool) -> Vec<Finding> {
    let finding = |Validation { id, status, message }| {
        let verdict = match status {
            CheckStatus::Success | CheckStatus::Disabled => Verdict::Passed,
            _ if only_informs(&id) => Verdict::Advice,
            CheckStatus::Pending => Verdict::Waiting,
            CheckStatus::Failure | CheckStatus::Error => Verdict::Failed,
        };
        Finding { verdict, id: id.into_owned(), message: message.into_owned() }
    };
    let text = validations_info.and_then(|json| json.text().ok()).unwrap_or_default();
    let by_category: Validations = serde_json::from_str(&text).unwrap_or_default();
    let mut findings: Vec<Finding> = by_category.into_values().flatten().map(finding).collect();
    findings.sort_by_key(|finding| finding.verdict);
    findings
}

pub fn of_host(host: &Host) -> Vec<Finding> {
    let mut findings = parse(host.validations_info.as_ref(), |id| {
        host.status == HostStatus::Known || formwork_core::install::check::host::only_informs(id)
    });
    if host.status == HostStatus::Error {
        findings
            .insert(0, Finding { verdict: Verdict::Failed, id: "install".into(), message: host.status_info.clone() });
    }
    findings
}

/// A line for each finding of the cluster or its hosts that is `mildest` or worse. Hosts with the same one share it.
pub fn of_cluster(cluster: &Cluster, mildest: Verdict) -> Vec<String> {
    let hosts = cluster.hosts.iter().map(|host| (host.requested_hostname.as_str(), of_host(host)));
    let mut subjects: BTreeMap<Finding, Vec<&str>> = BTreeMap::new();
    for (subject, findings) in hosts.chain([("cluster", parse(cluster.validations_info.as_ref(), |_| false))]) {
        for finding in findings.into_iter().filter(|finding| finding.verdict <= mildest) {
            subjects.entry(finding).or_default().push(subject);
        }
    }
    let line = |(finding, mut subjects): (Finding, Vec<&str>)| {
        subjects.sort_unstable();
        let everywhere = subjects.len() > 1 && subjects.len() == cluster.hosts.len();
        let place = if everywhere { "every host".into() } else { subjects.join(", ") };
        Finding { id: format!("{place}: {}", finding.id), ..finding }.to_string()
    };
    subjects.into_iter().map(line).collect()
}
