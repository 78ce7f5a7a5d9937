//! The values that each field of the install-config overrides may have.

use std::{collections::BTreeSet, net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use regex_lite::Regex;
use serde_json::Value;

use super::items;
use crate::{
    Problems,
    value::{Mac, Version, cluster_name, dns_name, host_or_address, http_url, listed, quoted, ssh_keys},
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
    ("platform.vsphere.loadBalancer.type", &["OpenShiftManagedDefault", "UserManaged"]),
    ("platform.external.cloudControllerManager", &["External"]),
];

/// Gives what is wrong with a text, if anything.
type Form = fn(&str) -> Result<(), String>;

/// Fields that hold a text of some form. The installer takes each as it is written, so nothing is mended here.
const FORMS: &[(&str, Form)] = &[
    ("baseDomain", domain),
    ("metadata.name", |text| cluster_name(text).map(drop)),
    ("networking.clusterNetwork[].cidr", network),
    ("networking.machineNetwork[].cidr", network),
    ("networking.serviceNetwork[]", network),
    ("networking.ovnKubernetesConfig.ipv4.internalJoinSubnet", network),
    ("proxy.httpProxy", plain_http_url),
    ("proxy.httpsProxy", |text| http_url(text).map(drop)),
    ("proxy.noProxy", no_proxy),
    ("pullSecret", pull_secret),
    ("sshKey", |text| ssh_keys(text).map(drop)),
    ("imageDigestSources[].source", repository),
    ("imageDigestSources[].mirrors[]", repository),
    ("imageContentSources[].source", repository),
    ("imageContentSources[].mirrors[]", repository),
    ("platform.baremetal.provisioningNetworkCIDR", network),
    ("platform.baremetal.clusterProvisioningIP", address),
    ("platform.baremetal.additionalNTPServers[]", |text| host_or_address(text).map(drop)),
    ("platform.baremetal.hosts[].name", domain),
    ("platform.baremetal.hosts[].bootMACAddress", |text| text.parse::<Mac>().map(drop)),
];

/// Fields without which the installer stops, or falls back on a default that is not the cluster's.
const NEEDED: &[&str] = &[
    "/apiVersion",
    "/baseDomain",
    "/metadata",
    "/metadata/name",
    "/networking",
    "/networking/clusterNetwork",
    "/networking/machineNetwork",
    "/networking/serviceNetwork",
    "/controlPlane",
    "/compute",
    "/platform",
    "/platform/nutanix/subnetUUIDs",
    "/pullSecret",
];

/// Fields that an older installer passes over, each with the first minor version of 4 that knows it.
const NEWER_FIELDS: &[(&str, u32)] = &[
    ("/platform/vsphere/vcenters", 12),
    ("/platform/vsphere/failureDomains", 12),
    ("/cpuPartitioningMode", 13),
    ("/networking/ovnKubernetesConfig", 18),
];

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
fn repository(text: &str) -> Result<(), String> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        let label = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?";
        let part = "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*";
        let form = format!(r"^{label}(\.{label})*(:[0-9]+)?(/{part})*$");
        Regex::new(&form).expect("the pattern is valid")
    });
    let advice = match text.split_once('/') {
        _ if text.starts_with('[') => "the installer takes no IPv6 address here, so give the registry a DNS name",
        _ if !FORM.is_match(text) => "write REGISTRY[:PORT][/PATH], with no scheme, tag or digest",
        // Such a name would be read as a repository of Docker Hub's.
        Some((registry, _)) if registry != "localhost" && !registry.contains(['.', ':']) => {
            "begin it with a registry that has a dot or a port"
        }
        _ => return Ok(()),
    };
    Err(format!("{} is not a repository: {advice}", quoted(text)))
}

fn network(text: &str) -> Result<(), String> {
    match text.parse::<IpNet>() {
        Ok(network) if network == network.trunc() && !network.addr().is_unspecified() => Ok(()),
        _ => Err(format!("{} is not a network's CIDR such as 192.0.2.0/24", quoted(text))),
    }
}

fn address(text: &str) -> Result<(), String> {
    text.parse::<IpAddr>().map(drop).map_err(|_| format!("{} is not an IP address", quoted(text)))
}

fn domain(text: &str) -> Result<(), String> {
    match dns_name(text)? {
        name if name == text.trim_end_matches('.') => Ok(()),
        name => Err(format!("{} must be written as {name}", quoted(text))),
    }
}

fn plain_http_url(text: &str) -> Result<(), String> {
    match http_url(text)?.scheme() {
        "http" => Ok(()),
        _ => Err("must start with http://; only httpsProxy may name a proxy that speaks TLS".into()),
    }
}

fn no_proxy(text: &str) -> Result<(), String> {
    let is_valid = |entry: &&str| {
        entry.parse::<IpNet>().is_ok() || address(entry).is_ok() || domain(entry.trim_start_matches('.')).is_ok()
    };
    match text.split(',').find(|entry| !is_valid(entry)) {
        Some(entry) if text != "*" => Err(format!(
            "{} is not a domain, an IP address or a CIDR: write them in lower case, with no spaces or wildcards",
            quoted(entry)
        )),
        _ => Ok(()),
    }
}

fn pull_secret(text: &str) -> Result<(), String> {
    let secret: Value = serde_json::from_str(text).unwrap_or_default();
    let has_login = |entry: &Value| entry.get("auth").or(entry.get("credsStore")).is_some();
    match secret["auths"].as_object() {
        Some(auths) if !auths.is_empty() && auths.values().all(has_login) => Ok(()),
        _ => Err("must be JSON whose auths have an auth for each registry".into()),
    }
}

fn check_lists(given: &Value, problems: &mut Problems) {
    if given["compute"].as_array().is_some_and(|pools| pools.len() > 1) {
        problems.invalid("compute", "may have one pool, worker");
    }
    for list in ["imageDigestSources", "imageContentSources"] {
        for (index, _) in items(&given[list]).filter(|(_, entry)| entry["source"] == "") {
            problems.invalid(&format!("{list}[{index}].source"), "must not be empty");
        }
    }
    for pattern in ["platform.baremetal.hosts[].name", "platform.baremetal.hosts[].bootMACAddress"] {
        let mut seen = BTreeSet::new();
        for (path, text) in texts(given, pattern) {
            if !seen.insert(text.to_lowercase()) {
                problems.invalid(&path, format!("{} is that of another host too", quoted(text)));
            }
        }
    }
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
    for (pattern, form) in FORMS {
        for (path, text) in texts(given, pattern) {
            problems.check(&path, form(text));
        }
    }
    for platform in ["baremetal", "vsphere", "nutanix"] {
        let fields = ["apiVIP", "apiVIPs[]", "ingressVIP", "ingressVIPs[]"];
        for (path, text) in fields.iter().flat_map(|field| texts(given, &format!("platform.{platform}.{field}"))) {
            problems.check(&path, address(text));
        }
    }
    let is_emptied = |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
    for pointer in NEEDED.iter().filter(|pointer| given.pointer(pointer).is_some_and(is_emptied)) {
        problems.invalid(&pointer[1..].replace('/', "."), "cannot be removed or left empty");
    }
    check_lists(given, problems);
    let plugin = &given["networking"]["networkType"];
    if (plugin == "OpenShiftSDN" || plugin == "Kuryr") && version.at_least(4, 15) {
        problems
            .invalid("networking.networkType", format!("{plugin} cannot be installed from 4.15: use OVNKubernetes"));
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
}
