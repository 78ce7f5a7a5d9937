//! What a definition says of a host, which may not have been discovered yet.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::{HostId, vocabulary::Role};
use serde::{Deserialize, Serialize};

use super::{Fencing, Placement};
use crate::value::Mac;

/// An entry of a definition's `hosts`. A setting that is absent stays as the host has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExpectedHost {
    pub(crate) mac: Option<Mac>,
    pub(crate) other_macs: BTreeSet<Mac>,
    pub(crate) serial: Option<String>,
    pub(crate) id: Option<HostId>,
    pub(crate) name: Option<String>,
    pub(crate) role: Option<Role>,
    pub(crate) disk: Option<DiskHints>,
    pub(crate) keep_disks: Option<Vec<String>>,
    pub(crate) labels: Option<BTreeMap<String, String>>,
    pub(crate) installer_args: Option<Vec<String>>,
    pub(crate) ignition: Option<String>,
    pub(crate) pool: Option<String>,
    pub(crate) fencing: Option<Fencing>,
    pub(crate) placement: Option<Placement>,
}

/// A description of the disk to install on. An empty text, like a size of 0, holds of every disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskHints {
    pub(crate) name: String,
    pub(crate) serial: String,
    pub(crate) wwn: String,
    pub(crate) wwn_vendor_extension: String,
    pub(crate) hctl: String,
    pub(crate) model: String,
    pub(crate) vendor: String,
    pub(crate) min_size_gb: u32,
    pub(crate) rotational: Option<bool>,
}
