//! The hardware that each role needs, before any operator's extras.

use std::sync::LazyLock;

use formwork_api::installer::catalog::Quantities;
use serde::Deserialize;

use crate::value::{DistributionKind, Version};

/// One role's figures. A missing one is inherited from the `default` entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Row {
    cpu_cores: Option<u32>,
    ram_mib: Option<u32>,
    disk_size_gb: Option<u32>,
    installation_disk_speed_threshold_ms: Option<i64>,
    network_latency_threshold_ms: Option<f64>,
    packet_loss_percentage: Option<f64>,
}

/// An entry of `HW_VALIDATOR_REQUIREMENTS`.
#[derive(Clone, Debug, Deserialize)]
struct Entry {
    /// Nothing for `default`.
    #[serde(deserialize_with = "version_or_default")]
    version: Option<Version>,
    /// `min_version` makes the entry hold for later versions too.
    #[serde(default)]
    match_type: String,
    master: Option<Row>,
    arbiter: Option<Row>,
    worker: Option<Row>,
    sno: Option<Row>,
    #[serde(rename = "edge-worker")]
    edge_worker: Option<Row>,
}

fn version_or_default<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Version>, D::Error> {
    let text = String::deserialize(deserializer)?;
    (text != "default").then(|| text.parse()).transpose().map_err(serde::de::Error::custom)
}

#[derive(Deserialize)]
struct BuiltIn {
    openshift: Vec<Entry>,
    kubernetes: Vec<Entry>,
}

static BUILT_IN: LazyLock<BuiltIn> = LazyLock::new(|| super::table(include_str!("../../data/requirements.toml")));

/// The user's entries. Where they are silent, the built-in figures hold.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct RequirementTable(Vec<Entry>);

/// Which row of an entry applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    Master,
    Arbiter,
    Worker,
    SingleNode,
    EdgeWorker,
}

impl Entry {
    fn row(&self, profile: Profile) -> Option<Row> {
        match profile {
            Profile::Master => self.master,
            Profile::Worker => self.worker,
            Profile::SingleNode => self.sno,
            Profile::Arbiter => self.arbiter.or(self.worker),
            Profile::EdgeWorker => self.edge_worker.or(self.worker),
        }
    }
}

/// The entry for exactly this version or its `x.y`, else the highest minimum that it meets.
fn specific<'a>(entries: &'a [Entry], version: &Version) -> Option<&'a Entry> {
    let fit = |entry: &'a Entry| {
        let own = entry.version.as_ref()?;
        let exact = own == version || (!own.has_patch() && own.series() == version.series());
        let from = entry.match_type == "min_version" && own <= version;
        ((exact || from) && own.distribution() == version.distribution()).then_some(((exact, own), entry))
    };
    entries.iter().filter_map(fit).max_by_key(|(fit, _)| *fit).map(|(_, entry)| entry)
}

fn default(entries: &[Entry]) -> Option<&Entry> {
    entries.iter().find(|entry| entry.version.is_none())
}

impl RequirementTable {
    pub fn figures(&self, version: &Version, profile: Profile) -> Quantities {
        // The user's `default` is about OpenShift, as it is upstream.
        let (user_default, built_in) = match version.distribution() {
            DistributionKind::OpenShift => (default(&self.0), &BUILT_IN.openshift),
            DistributionKind::Kubernetes => (None, &BUILT_IN.kubernetes),
        };
        let layers = [specific(&self.0, version), user_default, specific(built_in, version), default(built_in)];
        let rows = || layers.iter().flatten().filter_map(|entry| entry.row(profile));
        let sync_ms = rows().find_map(|row| row.installation_disk_speed_threshold_ms);
        Quantities {
            cpu_cores: rows().find_map(|row| row.cpu_cores).unwrap_or_default(),
            ram_mib: rows().find_map(|row| row.ram_mib).unwrap_or_default().into(),
            disk_size_gb: rows().find_map(|row| row.disk_size_gb).unwrap_or_default().into(),
            installation_disk_speed_threshold_ms: sync_ms.unwrap_or_default(),
            network_latency_threshold_ms: rows().find_map(|row| row.network_latency_threshold_ms),
            packet_loss_percentage: rows().find_map(|row| row.packet_loss_percentage),
            tpm_enabled_in_bios: false,
        }
    }

    /// For each figure, the least that any of these roles needs.
    pub fn least(&self, version: &Version, profiles: &[Profile]) -> Quantities {
        let rows = profiles.iter().map(|&profile| self.figures(version, profile));
        let lower = |a: Quantities, b: Quantities| Quantities {
            cpu_cores: a.cpu_cores.min(b.cpu_cores),
            ram_mib: a.ram_mib.min(b.ram_mib),
            disk_size_gb: a.disk_size_gb.min(b.disk_size_gb),
            ..Quantities::default()
        };
        rows.reduce(lower).unwrap_or_default()
    }
}
