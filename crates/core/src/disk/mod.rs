//! Disks: which can be installed on, which is the default, and which the install wipes.

pub mod hints;

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use formwork_api::{agent::inventory::Disk, vocabulary::Architecture};

use crate::{
    disk::hints::{best_fit, described},
    model::{Cluster, DiskHints, Host, hardware::Hardware},
    value::{Version, listed},
};

/// Starts each reason that the server adds, so that it can tell its own from the agent's.
const OURS: &str = "Cannot install on ";

pub const GB: u64 = 1_000_000_000;

/// What a disk is judged against.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub size_gb: u64,
    pub version: &'a Version,
}

pub fn holders(disk: &Disk) -> impl Iterator<Item = &str> {
    disk.holders.split(',').map(str::trim).filter(|name| !name.is_empty())
}

/// The disks that a multipath device is built on.
pub fn paths<'a>(hardware: &'a Hardware, device: &'a Disk) -> impl Iterator<Item = &'a Disk> {
    let candidates = hardware.inventory.disks.iter().filter(|_| device.drive_type == "Multipath");
    candidates.filter(|disk| holders(disk).any(|holder| holder == device.name))
}

/// The host's own address in an iSCSI disk's session.
pub fn iscsi_address(disk: &Disk) -> Option<IpAddr> {
    disk.iscsi.as_ref()?.host_ip_address.parse().ok()
}

fn iscsi_fault(hardware: &Hardware, disk: &Disk) -> Option<String> {
    let Some(address) = iscsi_address(disk) else {
        return Some(format!("the iSCSI session of {} has no known host address", disk.name));
    };
    let nic = hardware.nic_with(address)?;
    let shared =
        hardware.default_routes().any(|(route, to)| route.interface == nic.name && to.is_ipv4() == address.is_ipv4());
    shared.then(|| {
        format!(
            "the iSCSI session of {} uses {}, which has the default route; give it a NIC of its own",
            disk.name, nic.name
        )
    })
}

fn faults(hardware: &Hardware, disk: &Disk, kinds: &HashMap<&str, &str>, demand: Demand<'_>) -> Vec<String> {
    let mut faults = Vec::new();
    if disk.size_bytes < demand.size_gb * GB {
        faults.push(format!("it has {} GB and the role needs {} GB", disk.size_bytes / GB, demand.size_gb));
    }
    let mainframe = hardware.architecture() == Some(Architecture::S390x);
    let kind = disk.drive_type.as_str();
    let allowed = match kind {
        "HDD" | "SSD" | "Multipath" => true,
        "RAID" => demand.version.at_least(4, 14),
        "iSCSI" => demand.version.at_least(4, 15),
        "FC" => mainframe || hardware.architecture() == Some(Architecture::X86_64),
        "ECKD" | "ECKD (ESE)" | "FBA" => mainframe,
        _ => false,
    };
    if !allowed {
        faults.push(format!("its drive type, {kind:?}, is not supported for this version and architecture"));
    }
    let multipath = holders(disk).find(|holder| kinds.get(holder) == Some(&"Multipath"));
    match (kind, multipath) {
        ("FC" | "iSCSI", Some(device)) => {
            faults.push(format!("it is one path of the multipath device {device}; use that"))
        }
        ("iSCSI", None) => faults.extend(iscsi_fault(hardware, disk)),
        ("Multipath", _) => {
            let all = |wanted: &str| paths(hardware, disk).all(|path| path.drive_type == wanted);
            if !all("FC") && !all("iSCSI") {
                faults.push("its paths are neither all Fibre Channel nor all iSCSI".into());
            }
            let sessions = paths(hardware, disk).filter(|path| path.drive_type == "iSCSI");
            faults.extend(sessions.filter_map(|path| iscsi_fault(hardware, path)));
        }
        _ => {}
    }
    faults
}

/// The hardware with each disk's eligibility brought up to date, if that changes anything.
pub(crate) fn with_eligibility(hardware: &Hardware, demand: Demand<'_>) -> Option<Arc<Hardware>> {
    let disks = &hardware.inventory.disks;
    let kinds = disks.iter().map(|disk| (disk.name.as_str(), disk.drive_type.as_str())).collect();
    let mut changed: Option<Hardware> = None;
    for (index, disk) in disks.iter().enumerate() {
        let old = &disk.installation_eligibility;
        let agents = old.not_eligible_reasons.iter().filter(|reason| !reason.starts_with(OURS)).cloned();
        let ours =
            faults(hardware, disk, &kinds, demand).into_iter().map(|fault| format!("{OURS}{}: {fault}", disk.name));
        let reasons: Vec<String> = agents.chain(ours).collect();
        if reasons != old.not_eligible_reasons || old.eligible != reasons.is_empty() {
            let new =
                &mut changed.get_or_insert_with(|| hardware.clone()).inventory.disks[index].installation_eligibility;
            new.eligible = reasons.is_empty();
            new.not_eligible_reasons = reasons;
        }
    }
    changed.map(|hardware| Arc::new(Hardware { shown: Default::default(), ..hardware }))
}

pub(super) fn is_removable(disk: &Disk) -> bool {
    disk.removable || disk.by_path.contains("mmcblk") || disk.by_path.contains("-usb-") || disk.id.contains("/usb-")
}

const OVERRIDE: &str = "the install config's bootstrapInPlace.installationDisk";

/// The disk that the user asked for, if they did, or why it cannot be had.
pub(crate) fn asked_for<'a>(
    host: &Host,
    hardware: &'a Hardware,
    cluster: Option<&Cluster>,
) -> Option<Result<&'a Disk, String>> {
    let missing = |what: String| {
        let disks = listed(hardware.inventory.disks.iter().map(described));
        format!("{what} will not do: the host has no such disk, only {disks}")
    };
    let overridden =
        cluster.filter(|it| it.is_single_node_openshift() && !host.day2).and_then(Cluster::overridden_install_disk);
    let overridden = overridden
        .map(|hints| hints.fitting(hardware).pop().ok_or_else(|| missing(format!("The disk {hints} of {OVERRIDE}"))));
    let own = match (&host.settings.disk, &host.settings.disk_hints) {
        (Some(id), _) => Some(hardware.disk(id).ok_or_else(|| missing(format!("The chosen disk {id}")))),
        (None, Some(hints)) => {
            let best = best_fit(hints.fitting(hardware), |disk| host.settings.skip_formatting.contains(&disk.id));
            Some(best.ok_or_else(|| missing(format!("The chosen disk {hints}"))))
        }
        (None, None) => None,
    };
    let asked = match (own, overridden) {
        (Some(Ok(own)), Some(Ok(other))) if own.id != other.id => {
            Err(format!("The host's chosen disk is {}, and {OVERRIDE} is {}", own.name, other.name))
        }
        (Some(Ok(_)), Some(overridden)) => overridden,
        (own, overridden) => own.or(overridden)?,
    };
    Some(asked.and_then(|disk| match disk.installation_eligibility.not_eligible_reasons.as_slice() {
        [] => Ok(disk),
        reasons => Err(format!("The chosen disk {} will not do: {}", disk.id, reasons.join("; "))),
    }))
}

/// The disk to install on: the user's, or else the current one while it will do, or else the best fixed disk.
pub(crate) fn choose(host: &Host, cluster: Option<&Cluster>) -> Option<String> {
    let hardware = host.hardware.as_ref()?;
    if let Some(asked) = asked_for(host, hardware, cluster) {
        return asked.ok().map(|disk| disk.id.clone());
    }
    let eligible = |disk: &&Disk| disk.installation_eligibility.eligible;
    let best = || {
        hardware.inventory.disks.iter().filter(eligible).filter(|disk| !is_removable(disk)).min_by_key(|disk| {
            let hctl: Vec<u64> = disk.hctl.split(':').filter_map(|part| part.parse().ok()).collect();
            let is_kept = host.settings.skip_formatting.contains(&disk.id);
            (is_kept, !disk.bootable, disk.name.starts_with("nvme"), &disk.drive_type, disk.size_bytes, hctl)
        })
    };
    let current = host.install_disk.as_ref().and_then(|id| hardware.disk(id)).filter(eligible);
    current.or_else(best).map(|disk| disk.id.clone())
}

impl Cluster {
    /// The disk that the install config names for a single node. aicli's `sno_disk` arrives this way.
    pub(crate) fn overridden_install_disk(&self) -> Option<DiskHints> {
        let name = self.overridden("/bootstrapInPlace/installationDisk")?;
        Some(DiskHints::named(name.as_str()?)).filter(|hints| !hints.is_empty())
    }

    pub(crate) fn require_use_for_overridden_disk(&self) -> Result<(), &'static str> {
        if self.overridden_install_disk().is_some() && !self.is_single_node_openshift() {
            return Err("is only for a single node: in a larger cluster, give each host its own disk");
        }
        Ok(())
    }
}

impl Host {
    /// The id of the disk that a file calls `name`; while the host has no such disk, the name.
    pub(crate) fn disk_id(&self, name: &str) -> String {
        self.hardware.as_ref().and_then(|hardware| hardware.disk_called(name)).map_or(name, |disk| &disk.id).to_owned()
    }

    /// The bootable disks that would be wiped, lest the host start from one. The user may have some skipped.
    pub fn disks_to_format(&self) -> impl Iterator<Item = &Disk> {
        let disks = self.hardware.iter().filter(|_| !self.runs_own_agent()).flat_map(|it| &it.inventory.disks);
        disks.filter(|disk| {
            let remote = matches!(disk.drive_type.as_str(), "FC" | "iSCSI" | "LVM" | "Multipath");
            disk.bootable && !is_removable(disk) && !disk.is_installation_media && !remote
        })
    }

    /// The disks that a storage operator can take, of at least this size.
    pub fn spare_disks(&self, least_gb: u64) -> impl Iterator<Item = &Disk> {
        self.hardware.iter().flat_map(|hardware| &hardware.inventory.disks).filter(move |disk| {
            matches!(disk.drive_type.as_str(), "HDD" | "SSD")
                && disk.size_bytes >= (least_gb * GB).max(1)
                && self.install_disk.as_ref() != Some(&disk.id)
        })
    }

    /// Whether the user's installer arguments keep some of the install disk, which must then not be written to early.
    pub fn saves_partitions(&self) -> bool {
        self.settings.installer_args.iter().any(|argument| argument.starts_with("--save-part"))
    }
}
