//! The values that each field of the install-config overrides may have.

use std::sync::LazyLock;

use ipnet::IpNet;
use regex_lite::Regex;
use serde_json::Value;

use super::items;
use crate::{
    Problems,
    value::{Version, http_url, listed, quoted, ssh_keys},
};

const THREADING: &[&str] = &["Enabled", "Disabled"];

/// Fields that hold one of a few words. `[]` stands for each entry of a list.
const WORDS: &[(&str, &[&str])] = &[
    ("apiVersion", &["v1", "v1beta3", "v1beta4"]),
    ("cpuPartitioningMode", &["None", "AllNodes"]),
    ("additionalTrustBundlePolicy", &["Proxyonly", "Always"]),
    ("featureSet", &["TechPreviewNoUpgrade", "DevPreviewNoUpgrade", "CustomNoUpgrade", "LatencySensitive", "OKD"]),
    ("controlPlane.name", &["master"]),
    ("arbiter.name", &["arbiter"]),
    ("compute[].name", &["worker"]),
    ("controlPlane.hyperthreading", THREADING),
    ("arbiter.hyperthreading", THREADING),
    ("compute[].hyperthreading", THREADING),
    ("platform.baremetal.provisioningNetwork", &["Managed", "Unmanaged", "Disabled"]),
    ("platform.baremetal.loadBalancer.type", &["OpenShiftManagedDefault", "UserManaged"]),
    ("platform.baremetal.hosts[].bootMode", &["UEFI", "UEFISecureBoot", "legacy"]),
    ("platform.external.cloudControllerManager", &["External"]),
];

const NETWORKS: &[&str] = &[
    "networking.clusterNetwork[].cidr",
    "networking.machineNetwork[].cidr",
    "networking.serviceNetwork[]",
    "networking.ovnKubernetesConfig.ipv4.internalJoinSubnet",
    "platform.baremetal.provisioningNetworkCIDR",
];

const REPOSITORIES: &[&str] = &[
    "imageDigestSources[].source",
    "imageDigestSources[].mirrors[]",
    "imageContentSources[].source",
    "imageContentSources[].mirrors[]",
];

/// Fields that an older installer passes over, each with the first minor version of 4 that knows it.
const NEWER_FIELDS: &[(&str, u32)] = &[("/cpuPartitioningMode", 13), ("/networking/ovnKubernetesConfig", 18)];

/// Each text that is not empty at `pattern`, with its path.
fn texts<'a>(given: &'a Value, pattern: &str) -> Vec<(String, &'a str)> {
    let mut found = vec![(String::new(), given)];
    for step in pattern.split('.') {
        let key = step.trim_end_matches("[]");
        let mut next = Vec::new();
        for (path, value) in found {
            let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
            if step.ends_with("[]") {
                next.extend(items(&value[key]).map(|(index, item)| (format!("{path}[{index}]"), item)));
            } else {
                next.push((path, &value[key]));
            }
        }
        found = next;
    }
    found
        .into_iter()
        .filter_map(|(path, value)| Some((path, value.as_str().filter(|text| !text.is_empty())?)))
        .collect()
}

/// A registry, with a port and a repository's path if it likes, and with no scheme, tag or digest.
fn is_repository(text: &str) -> bool {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        let label = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?";
        let part = "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*";
        let form = format!(r"^({label}(\.{label})*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?(/{part})*$");
        Regex::new(&form).expect("the pattern is valid")
    });
    FORM.is_match(text)
}

pub(super) fn check(given: &Value, version: &Version, problems: &mut Problems) {
    if given.is_null() {
        return;
    }
    for (pattern, words) in WORDS {
        for (path, text) in texts(given, pattern).into_iter().filter(|(_, text)| !words.contains(text)) {
            problems.invalid(&path, format!("is {}, and must be one of {}", quoted(text), listed(*words)));
        }
    }
    for (path, text) in NETWORKS.iter().flat_map(|pattern| texts(given, pattern)) {
        if !text.parse::<IpNet>().is_ok_and(|network| network == network.trunc()) {
            problems.invalid(&path, format!("{} is not a network's CIDR such as 192.0.2.0/24", quoted(text)));
        }
    }
    for (path, text) in REPOSITORIES.iter().flat_map(|pattern| texts(given, pattern)) {
        if !is_repository(text) {
            let form = "write REGISTRY[:PORT][/PATH], with no scheme, tag or digest";
            problems.invalid(&path, format!("{} is not a repository: {form}", quoted(text)));
        }
    }
    for (pointer, minor) in NEWER_FIELDS {
        if given.pointer(pointer).is_some_and(|it| !it.is_null()) && version.is_known() && !version.at_least(4, *minor)
        {
            let path = pointer[1..].replace('/', ".");
            problems.invalid(&path, format!("needs OpenShift 4.{minor} or later: {version} would pass over it"));
        }
    }
    for (path, gate) in texts(given, "featureGates[]") {
        let is_switch = |word: &str| ["true", "false", "t", "f", "1", "0"].contains(&word.to_lowercase().as_str());
        if !gate.split_once('=').is_some_and(|(_, value)| is_switch(value)) {
            problems.invalid(&path, format!("is {}, and must be NAME=true or NAME=false", quoted(gate)));
        } else if given["featureSet"] != "CustomNoUpgrade" {
            problems.invalid("featureGates", "needs featureSet to be CustomNoUpgrade");
        }
    }
    for (path, url) in ["proxy.httpProxy", "proxy.httpsProxy"].iter().flat_map(|pattern| texts(given, pattern)) {
        problems.check(&path, http_url(url));
    }
    for (path, keys) in texts(given, "sshKey") {
        problems.check(&path, ssh_keys(keys));
    }
}
