//! Block devices, as sysfs describes them. No disk is opened.

use std::{cmp::Reverse, collections::HashMap, fs, path::Path};

use formwork_api::agent::inventory::{Disk, Eligibility, Truncation};

use crate::state::{names_in, read_text};

const MOST_DISKS: usize = 512;

/// The disks by name. Of too many, the largest are kept.
pub fn list(root: &Path) -> (Vec<Disk>, Option<Truncation>) {
    let block = root.join("sys/block");
    let sized = |name: String| (read_text(block.join(&name).join("size")).parse::<u64>().unwrap_or_default(), name);
    let in_memory = |name: &str| name.starts_with("ram") || name.starts_with("zram");
    let mut found: Vec<(u64, String)> = names_in(&block).into_iter().map(sized).collect();
    found.retain(|(sectors, name)| {
        *sectors > 0 && !in_memory(name) && read_text(block.join(name).join("hidden")) != "1"
    });
    found.sort_by_key(|(sectors, _)| Reverse(*sectors));
    let truncation = (found.len() > MOST_DISKS).then(|| Truncation {
        kind: "partial".into(),
        reasons: vec![format!("only the {MOST_DISKS} largest of {} disks are listed", found.len())],
    });
    found.truncate(MOST_DISKS);
    found.sort_by(|a, b| a.1.cmp(&b.1));
    let names = Names::read(root);
    (found.iter().map(|(sectors, name)| describe(&block.join(name), name, *sectors, &names)).collect(), truncation)
}

/// What the rest of the system calls each device, and uses it for.
struct Names {
    by_id: HashMap<String, String>,
    by_path: HashMap<String, String>,
    /// Mount points by `major:minor`.
    mounts: HashMap<String, String>,
}

impl Names {
    fn read(root: &Path) -> Self {
        let links = |directory: &str| {
            let mut links = names_in(root.join(directory));
            // The last one wins, and a world-wide name is the steadiest.
            links.sort_by_key(|link| link.starts_with("wwn-") || link.starts_with("nvme-eui."));
            let target =
                |link: &str| Some(fs::read_link(root.join(directory).join(link)).ok()?.file_name()?.to_str()?.into());
            links.iter().filter_map(|link| Some((target(link)?, format!("/{directory}/{link}")))).collect()
        };
        let mount = |line: &str| {
            let mut fields = line.split(' ');
            Some((fields.nth(2)?.to_owned(), fields.nth(1)?.to_owned()))
        };
        let mounts = read_text(root.join("proc/self/mountinfo")).lines().rev().filter_map(mount).collect();
        Self { by_id: links("dev/disk/by-id"), by_path: links("dev/disk/by-path"), mounts }
    }
}

fn describe(directory: &Path, name: &str, sectors: u64, names: &Names) -> Disk {
    let read = |file: &str| read_text(directory.join(file));
    let first = |files: &[&str]| files.iter().map(|file| read(file)).find(|text| !text.is_empty()).unwrap_or_default();
    let partitions = names_in(directory).into_iter().filter(|entry| entry.starts_with(name));
    let numbers = partitions.map(|partition| read(&format!("{partition}/dev"))).chain([read("dev")]);
    let mut reasons: Vec<String> = numbers
        .filter_map(|number| names.mounts.get(&number))
        .map(|point| format!("it is mounted at {point}"))
        .collect();
    reasons.extend((read("ro") == "1").then(|| "it is read-only".into()));

    let path = format!("/dev/{name}");
    let by_id = names.by_id.get(name);
    let by_path = names.by_path.get(name);
    Disk {
        id: by_id.or(by_path).unwrap_or(&path).clone(),
        name: name.into(),
        drive_type: drive_type(directory, name, by_path.map_or("", String::as_str)).into(),
        size_bytes: sectors.saturating_mul(512),
        removable: read("removable") == "1",
        installation_eligibility: Eligibility { eligible: reasons.is_empty(), not_eligible_reasons: reasons },
        by_id: by_id.cloned().unwrap_or_default(),
        by_path: by_path.cloned().unwrap_or_default(),
        hctl: names_in(directory.join("device/scsi_device")).into_iter().next().unwrap_or_default(),
        vendor: read("device/vendor"),
        model: read("device/model"),
        wwn: first(&["wwid", "device/wwid"]),
        serial: Some(first(&["serial", "device/serial"]))
            .filter(|s| !s.is_empty())
            .unwrap_or_else(|| scsi_serial(directory)),
        holders: names_in(directory.join("holders")).join(","),
        path,
        ..Disk::default()
    }
}

/// The unit serial number page has a header of four bytes.
fn scsi_serial(directory: &Path) -> String {
    let page = fs::read(directory.join("device/vpd_pg80")).unwrap_or_default();
    String::from_utf8_lossy(page.get(4..).unwrap_or_default()).trim_matches([' ', '\0', '\n']).into()
}

fn drive_type(directory: &Path, name: &str, by_path: &str) -> &'static str {
    let mapping = read_text(directory.join("dm/uuid"));
    match name {
        _ if mapping.starts_with("mpath-") => "Multipath",
        _ if mapping.starts_with("LVM-") => "LVM",
        _ if by_path.contains("-iscsi-") => "iSCSI",
        _ if by_path.contains("-fc-") => "FC",
        _ if name.starts_with("md") => "RAID",
        _ if name.starts_with("sr") => "ODD",
        _ if ["loop", "dm-", "nbd", "rbd"].iter().any(|prefix| name.starts_with(prefix)) => "virtual",
        _ if read_text(directory.join("queue/rotational")) == "1" => "HDD",
        _ => "SSD",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::fake_root;

    #[test]
    fn disks_have_stable_ids_kinds_and_reasons() {
        let root = fake_root(&[
            ("sys/block/nvme0n1/size", "2000"),
            ("sys/block/nvme0n1/nvme0n1p2/dev", "259:2"),
            ("sys/block/sda/size", "4000"),
            ("sys/block/sda/holders/dm-0", ""),
            ("sys/block/dm-0/size", "4000"),
            ("sys/block/dm-0/dm/uuid", "mpath-3600a"),
            ("sys/block/loop0/size", "0"),
            ("dev/disk/by-id/.keep", ""),
            ("dev/disk/by-path/.keep", ""),
            ("proc/self/mountinfo", "29 1 259:2 / / rw - ext4 /dev/nvme0n1p2 rw"),
        ]);
        for (link, disk) in [("by-id/wwn-0x5", "sda"), ("by-id/zz-model", "sda"), ("by-path/pci-1-fc-0x2-lun-0", "sda")]
        {
            std::os::unix::fs::symlink(format!("../../{disk}"), root.path().join("dev/disk").join(link)).unwrap();
        }
        let describe = |d: &Disk| {
            format!(
                "{} {} {} [{}] {:?}",
                d.id, d.drive_type, d.size_bytes, d.holders, d.installation_eligibility.not_eligible_reasons
            )
        };
        assert_eq!(
            list(root.path()).0.iter().map(describe).collect::<Vec<_>>(),
            [
                "/dev/dm-0 Multipath 2048000 [] []",
                r#"/dev/nvme0n1 SSD 1024000 [] ["it is mounted at /"]"#,
                "/dev/disk/by-id/wwn-0x5 FC 2048000 [dm-0] []",
            ]
        );
    }

    #[test]
    fn among_very_many_disks_the_real_one_is_kept() {
        let paths: Vec<String> = (0..600).map(|number| format!("sys/block/loop{number}/size")).collect();
        let files: Vec<_> =
            paths.iter().map(|path| (path.as_str(), "8")).chain([("sys/block/vdz/size", "9000")]).collect();
        let (disks, truncation) = list(fake_root(&files).path());
        assert_eq!((disks.len(), disks[MOST_DISKS - 1].name.as_str()), (MOST_DISKS, "vdz"));
        assert_eq!(truncation.unwrap().reasons, ["only the 512 largest of 601 disks are listed"]);
    }
}
