//! Disks: which can be installed on, which is the default, and which the install wipes.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use formwork_api::{agent::inventory::Disk, vocabulary::Architecture};

use super::{Host, hardware::Hardware};
use crate::value::Version;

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
            (new.eligible, new.not_eligible_reasons) = (reasons.is_empty(), reasons);
        }
    }
    changed.map(|hardware| Arc::new(Hardware { shown: Default::default(), ..hardware }))
}

fn is_removable(disk: &Disk) -> bool {
    disk.removable || disk.by_path.contains("mmcblk") || disk.by_path.contains("-usb-") || disk.id.contains("/usb-")
}

/// The disk to install on: the user's, or else the current one while it will do, or else the best fixed disk.
pub(crate) fn choose(host: &Host) -> Option<String> {
    let hardware = host.hardware.as_ref()?;
    let eligible = |disk: &&Disk| disk.installation_eligibility.eligible;
    let find = |id: &String| hardware.disk(id).filter(eligible);
    if let Some(picked) = &host.settings.disk {
        return find(picked).map(|disk| disk.id.clone());
    }
    let best = || {
        hardware.inventory.disks.iter().filter(eligible).filter(|disk| !is_removable(disk)).min_by_key(|disk| {
            let hctl: Vec<u64> = disk.hctl.split(':').filter_map(|part| part.parse().ok()).collect();
            (!disk.bootable, disk.name.starts_with("nvme"), &disk.drive_type, disk.size_bytes, hctl)
        })
    };
    host.install_disk.as_ref().and_then(find).or_else(best).map(|disk| disk.id.clone())
}

impl Host {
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
