//! The optional parts of OpenShift: which there are, and which cannot be left out.

use formwork_api::vocabulary::PlatformType;
use serde_json::Value;

use super::{OVERRIDES, items};
use crate::{
    Problems,
    model::Cluster,
    value::{Version, did_you_mean, quoted},
};

/// Each with the minor version of the first baseline set that has it.
const CAPABILITIES: &[(&str, u32)] = &[
    ("baremetal", 11),
    ("marketplace", 11),
    ("openshift-samples", 11),
    ("MachineAPI", 11),
    ("Console", 12),
    ("Insights", 12),
    ("Storage", 12),
    ("CSISnapshot", 12),
    ("NodeTuning", 13),
    ("Build", 14),
    ("DeploymentConfig", 14),
    ("ImageRegistry", 14),
    ("OperatorLifecycleManager", 15),
    ("CloudCredential", 15),
    ("Ingress", 16),
    ("CloudControllerManager", 16),
    ("OperatorLifecycleManagerV1", 18),
];
const FIRST_SET: u32 = 11;
const LAST_KNOWN_SET: u32 = 18;

/// A later release may have sets and capabilities that are not in the table.
fn is_beyond_table(version: &Version) -> bool {
    !version.is_known() || version.at_least(4, 20)
}

/// The minor version up to which a baseline set has the capabilities.
fn baseline(given: &Value) -> Option<u32> {
    match given["baselineCapabilitySet"].as_str()? {
        "None" => Some(0),
        "vCurrent" => Some(u32::MAX),
        name => name.strip_prefix("v4.")?.parse().ok().filter(|minor| *minor >= FIRST_SET),
    }
}

pub(super) fn check_names(given: &Value, version: &Version, problems: &mut Problems) {
    if given.is_null() {
        return;
    }
    let own = version.series().1;
    let last = if is_beyond_table(version) { own.max(LAST_KNOWN_SET) } else { own.min(LAST_KNOWN_SET) };
    if !baseline(given).is_some_and(|minor| minor <= last || minor == u32::MAX) {
        let found = given["baselineCapabilitySet"].as_str().map_or("missing".into(), quoted);
        let rule = format!("is {found}, and must be None, vCurrent, or from v4.{FIRST_SET} to v4.{last}");
        problems.invalid("capabilities.baselineCapabilitySet", rule);
    }
    let known = || CAPABILITIES.iter().filter(|(_, since)| *since <= last).map(|(name, _)| *name);
    for (index, name) in items(&given["additionalEnabledCapabilities"]) {
        let name = name.as_str().unwrap_or_default();
        let hint = did_you_mean(name, known());
        let may_be_newer = is_beyond_table(version) && hint.is_empty();
        if !known().any(|it| it == name) && !may_be_newer {
            let field = format!("capabilities.additionalEnabledCapabilities[{index}]");
            problems.invalid(&field, format!("{} is not a capability of {version}{hint}", quoted(name)));
        }
    }
}

/// Whether these `capabilities` leave one in. With no baseline set, all are.
pub(super) fn includes(given: &Value, name: &str) -> bool {
    let Some(baseline) = baseline(given) else { return true };
    CAPABILITIES.iter().any(|(own, since)| *own == name && *since <= baseline)
        || items(&given["additionalEnabledCapabilities"]).any(|(_, added)| added == name)
}

pub(super) fn check_needs(given: &Value, cluster: &Cluster, problems: &mut Problems) {
    if baseline(given).is_none() {
        return;
    }
    let has = |name: &str| includes(given, name);
    let platform = &cluster.spec.platform;
    let has_cloud = !matches!(platform.kind, PlatformType::Baremetal | PlatformType::None);
    let has_controller = has_cloud && (platform.kind != PlatformType::External || platform.external_controller);
    let of_platform = format!("the platform {}", platform.kind);
    let needs = [
        ("Ingress", 16, true, "every cluster"),
        ("baremetal", 16, platform.kind == PlatformType::Baremetal, &of_platform),
        ("OperatorLifecycleManager", 15, has("marketplace"), "marketplace"),
        ("CloudCredential", 15, has_cloud, &of_platform),
        ("CloudControllerManager", 16, has_controller, &of_platform),
    ];
    for (name, since, is_needed, by) in needs {
        if is_needed && cluster.version.at_least(4, since) && !has(name) {
            let message = format!("lacks {name}, which {by} needs: add it to additionalEnabledCapabilities");
            problems.invalid(&format!("{OVERRIDES}.capabilities"), message);
        }
    }
}
