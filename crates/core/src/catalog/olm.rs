//! OLM operators and their bundles, and a cluster's choice among them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use formwork_api::installer::cluster::{BundleChoice, OperatorChoice};
use serde::{Deserialize, Serialize};

use crate::{
    Problems,
    value::{Version, did_you_mean, listed, pasted, quoted},
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operator {
    pub name: String,
    /// Its id in the table of features.
    pub feature: String,
    /// The id of its host and cluster checks.
    pub check: String,
    pub namespace: String,
    subscription: String,
    channel: Option<String>,
    package: Option<String>,
    source: Option<String>,
    earlier: Option<Earlier>,
    pub timeout_minutes: u32,
    #[serde(default)]
    needs: Vec<String>,
    #[serde(default)]
    needs_on_single_node: Vec<String>,
    pub(crate) master: Option<Extra>,
    pub(crate) worker: Option<Extra>,
    pub(crate) single_node: Option<Extra>,
    pub(crate) per_spare_disk: Option<Extra>,
    #[serde(default)]
    pub(crate) devices: Vec<String>,
    /// What it adds to the size of the disk that a storage operator needs.
    pub(crate) spare_disk_gb: Option<SpareDisk>,
    /// The PCI vendor of the GPUs that it drives.
    pub(crate) gpu_vendor: Option<String>,
    pub(crate) multi_node_from: Option<Version>,
    #[serde(default)]
    pub(crate) rules: Vec<Rule>,
}

/// How the operator was subscribed to before a version.
#[derive(Debug, Deserialize)]
struct Earlier {
    below: Version,
    subscription: String,
    channel: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Extra {
    pub cores: u32,
    ram_mib: u64,
    #[serde(default)]
    ram_mib_below: BTreeMap<Version, u64>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct SpareDisk {
    pub multi_node: u64,
    pub single_node: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Rule {
    /// The operator's extra alone must fit in the host's cores and usable memory.
    FitsAlone,
    /// The CPU must run virtual machines.
    Virtualization,
    /// Every host that runs workloads needs a disk beside the one installed on.
    SpareDisk,
    /// Three hosts or more store data on spare disks; only they need the extra.
    Ceph,
    /// It loads kernel modules that are not signed.
    NoSecureBoot,
    TwoWorkers,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    pub id: String,
    pub title: String,
    pub description: String,
    operators: Vec<String>,
    operators_on_single_node: Option<Vec<String>>,
    #[serde(default)]
    pub optional: Vec<String>,
}

#[derive(Deserialize)]
struct Table {
    operators: Vec<Operator>,
    bundles: Vec<Bundle>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table: Table = super::table(include_str!("../../data/operators.toml"));
    table.operators.sort_by(|a, b| a.check.cmp(&b.check));
    table
});

/// Every operator, in the order of their checks' ids.
pub fn all() -> &'static [Operator] {
    &TABLE.operators
}

pub fn bundles() -> &'static [Bundle] {
    &TABLE.bundles
}

/// By its name in any letter case, or by the name that its check has for it.
pub fn find(name: &str) -> Option<&'static Operator> {
    let name = pasted(name).to_ascii_lowercase();
    all().iter().find(|it| it.name == name || it.check.strip_suffix("-requirements-satisfied") == Some(&name))
}

pub fn find_bundle(id: &str) -> Option<&'static Bundle> {
    bundles().iter().find(|bundle| bundle.id.eq_ignore_ascii_case(pasted(id)))
}

impl Operator {
    fn earlier(&self, version: &Version) -> Option<&Earlier> {
        self.earlier.as_ref().filter(|earlier| version.series() < earlier.below.series())
    }

    pub fn subscription(&self, version: &Version) -> &str {
        self.earlier(version).map_or(&self.subscription, |earlier| &earlier.subscription)
    }

    pub fn package(&self, version: &Version) -> &str {
        self.package.as_deref().unwrap_or(self.subscription(version))
    }

    /// Nothing means the catalog's default.
    pub fn channel(&self, version: &Version) -> Option<&str> {
        self.earlier(version).map_or(&self.channel, |earlier| &earlier.channel).as_deref()
    }

    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or("redhat-operators")
    }

    /// The operators that it needs directly.
    pub fn needs(&self, single_node: bool) -> impl Iterator<Item = &'static Operator> {
        let extra = self.needs_on_single_node.iter().filter(move |_| single_node);
        self.needs.iter().chain(extra).filter_map(|name| find(name))
    }

    /// The ids of the bundles that include it.
    pub fn bundles(&self) -> Vec<String> {
        let has = |bundle: &&Bundle| bundle.operators.iter().chain(&bundle.optional).any(|name| *name == self.name);
        bundles().iter().filter(has).map(|bundle| bundle.id.clone()).collect()
    }
}

impl Extra {
    pub fn ram_mib(&self, version: &Version) -> u64 {
        let earlier = self.ram_mib_below.iter().find(|(below, _)| version.series() < below.series());
        earlier.map_or(self.ram_mib, |(_, &ram_mib)| ram_mib)
    }
}

impl Bundle {
    pub fn members(&self, single_node: bool) -> &[String] {
        self.operators_on_single_node.as_ref().filter(|_| single_node).unwrap_or(&self.operators)
    }
}

/// What the user chose; all else follows from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// Names, each with its properties.
    pub operators: BTreeMap<String, String>,
    /// Ids, each with the optional operators taken.
    pub bundles: BTreeMap<String, BTreeSet<String>>,
}

/// An operator that will be installed.
#[derive(Clone, Debug)]
pub struct Chosen {
    pub operator: &'static Operator,
    pub properties: String,
    pub dependency_only: bool,
    pub source_bundles: Vec<String>,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.operators.is_empty() && self.bundles.is_empty()
    }

    /// The chosen operators with all that they need, by name.
    pub fn resolve(&self, single_node: bool) -> Vec<Chosen> {
        type Resolved = BTreeMap<&'static str, Chosen>;
        fn add<'a>(all: &'a mut Resolved, operator: &'static Operator, single_node: bool) -> &'a mut Chosen {
            for needed in operator.needs(single_node) {
                add(all, needed, single_node);
            }
            let new = Chosen { operator, properties: String::new(), dependency_only: true, source_bundles: Vec::new() };
            all.entry(&operator.name).or_insert(new)
        }
        let mut all = Resolved::new();
        for (operator, properties) in self.operators.iter().filter_map(|(name, text)| Some((find(name)?, text))) {
            let chosen = add(&mut all, operator, single_node);
            chosen.dependency_only = false;
            chosen.properties = properties.clone();
        }
        for (bundle, optional) in self.bundles.iter().filter_map(|(id, taken)| Some((find_bundle(id)?, taken))) {
            for operator in bundle.members(single_node).iter().chain(optional).filter_map(|name| find(name)) {
                let chosen = add(&mut all, operator, single_node);
                chosen.dependency_only = false;
                chosen.source_bundles.push(bundle.id.clone());
            }
        }
        all.into_values().collect()
    }

    pub(crate) fn choose_operators(&mut self, choices: &[OperatorChoice], problems: &mut Problems) {
        self.operators.clear();
        for (index, OperatorChoice { name, properties }) in choices.iter().enumerate() {
            if let Some(operator) = find(name) {
                self.operators.insert(operator.name.clone(), properties.clone());
                continue;
            }
            let hint = did_you_mean(name, all().iter().map(|operator| operator.name.as_str()));
            let message = format!("{} is not an operator of /v2/supported-operators{hint}", quoted(name));
            problems.invalid(&format!("olm_operators[{index}].name"), message);
        }
    }

    pub(crate) fn choose_bundles(&mut self, choices: &[BundleChoice], problems: &mut Problems) {
        self.bundles.clear();
        for (index, choice) in choices.iter().enumerate() {
            let Some(bundle) = find_bundle(&choice.id) else {
                let known = listed(bundles().iter().map(|bundle| &bundle.id));
                let message = format!("{} is not a bundle: there are {known}", quoted(&choice.id));
                problems.invalid(&format!("operator_bundles[{index}].id"), message);
                continue;
            };
            let taken = self.bundles.entry(bundle.id.clone()).or_default();
            for (place, name) in choice.optional_operators.iter().enumerate() {
                if let Some(operator) = find(name).filter(|operator| bundle.optional.contains(&operator.name)) {
                    taken.insert(operator.name.clone());
                    continue;
                }
                let options = listed(&bundle.optional);
                let message = format!("{} is not one of the options of {}: [{options}]", quoted(name), bundle.id);
                problems.invalid(&format!("operator_bundles[{index}].optional_operators[{place}]"), message);
            }
        }
    }
}
