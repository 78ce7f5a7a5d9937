//! A description of the disk to install on, for a user who has not seen the host's inventory.

use std::fmt;

use formwork_api::{agent::inventory::Disk, definition::DefinedDisk};

use crate::{
    disk::{GB, is_removable},
    model::{DiskHints, hardware::Hardware},
    value::pasted,
};

/// The length of a world wide name without its vendor's extension, in hexadecimal digits.
const WWN_DIGITS: usize = 16;

fn wwn_digits(wwn: &str) -> String {
    let wwn = wwn.to_ascii_lowercase();
    wwn.strip_prefix("0x").unwrap_or(&wwn).to_owned()
}

/// udev writes the spaces of a model's or a vendor's name as underscores.
fn comparable(name: &str) -> String {
    name.to_lowercase().replace('_', " ")
}

/// udev links an ATA disk both as `-ata-2.0` and as `-ata-2`, and an inventory has only one of the two.
fn without_ata_device(path: &str) -> &str {
    let is_ata_port = |port: &&str| port.rsplit_once("-ata-").is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    path.strip_suffix(".0").filter(is_ata_port).unwrap_or(path)
}

impl Hardware {
    /// The disk that a file means by a kernel name, with or without `/dev/`, or by one of udev's links.
    pub fn disk_called(&self, name: &str) -> Option<&Disk> {
        let wwn = name.strip_prefix("/dev/disk/by-id/wwn-").map(wwn_digits);
        let is_called = |disk: &&Disk| {
            disk.name == name
                || (!disk.by_path.is_empty() && without_ata_device(&disk.by_path) == without_ata_device(name))
                || (!disk.wwn.is_empty() && wwn == Some(wwn_digits(&disk.wwn)))
        };
        let others = self.inventory.disks.iter().filter(is_called);
        // A multipath device has the world wide name of its paths.
        self.disk(name).or_else(|| others.min_by_key(|disk| disk.drive_type != "Multipath"))
    }
}

impl DiskHints {
    pub fn named(name: &str) -> Self {
        Self { name: pasted(name).into(), ..Self::default() }
    }

    pub fn read(given: &DefinedDisk) -> Self {
        let text = |text: &Option<String>| pasted(text.as_deref().unwrap_or_default()).to_owned();
        Self {
            name: text(&given.name),
            serial: text(&given.serial),
            wwn: text(&given.wwn),
            wwn_vendor_extension: text(&given.wwn_vendor_extension),
            hctl: text(&given.hctl),
            model: text(&given.model),
            vendor: text(&given.vendor),
            min_size_gb: given.min_size_gb.unwrap_or(0),
            rotational: given.rotational,
        }
    }

    pub fn defined(&self) -> DefinedDisk {
        let text = |text: &String| (!text.is_empty()).then(|| text.clone());
        DefinedDisk {
            name: text(&self.name),
            serial: text(&self.serial),
            wwn: text(&self.wwn),
            wwn_vendor_extension: text(&self.wwn_vendor_extension),
            hctl: text(&self.hctl),
            model: text(&self.model),
            vendor: text(&self.vendor),
            min_size_gb: (self.min_size_gb > 0).then_some(self.min_size_gb),
            rotational: self.rotational,
        }
    }

    /// Whether they leave the choice to Formwork.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// An inventory has the world wide name with its vendor's extension, and a hint may have either half or both.
    fn fits_wwn(&self, disk: &Disk) -> bool {
        let whole = wwn_digits(&disk.wwn);
        let (base, extension) = whole.split_at_checked(WWN_DIGITS).unwrap_or((&whole, ""));
        let wanted = wwn_digits(&self.wwn);
        (self.wwn.is_empty() || wanted == whole || wanted == base)
            && (self.wwn_vendor_extension.is_empty() || wwn_digits(&self.wwn_vendor_extension) == extension)
    }

    /// The disks of which every hint holds.
    pub fn fitting<'a>(&self, hardware: &'a Hardware) -> Vec<&'a Disk> {
        let is = |hint: &str, own: &str| hint.is_empty() || hint.eq_ignore_ascii_case(own.trim());
        let has = |hint: &str, own: &str| comparable(own).contains(&comparable(hint));
        let named = hardware.disk_called(&self.name).map(|disk| &disk.id);
        let fits = |disk: &&Disk| {
            (self.name.is_empty() || named == Some(&disk.id))
                && is(&self.serial, &disk.serial)
                && is(&self.hctl, &disk.hctl)
                && self.fits_wwn(disk)
                && has(&self.model, &disk.model)
                && has(&self.vendor, &disk.vendor)
                && disk.size_bytes >= u64::from(self.min_size_gb) * GB
                && self.rotational.is_none_or(|spins| spins == (disk.drive_type == "HDD"))
                && !disk.is_installation_media
        };
        hardware.inventory.disks.iter().filter(fits).collect()
    }
}

/// Of several disks that fit hints, the smallest fixed one that can be installed on and is not to be kept.
pub fn best_fit(fitting: Vec<&Disk>, is_kept: impl Fn(&Disk) -> bool) -> Option<&Disk> {
    fitting.into_iter().min_by_key(|disk| {
        (is_removable(disk), is_kept(disk), !disk.installation_eligibility.eligible, disk.size_bytes, &disk.id)
    })
}

/// A disk with all that a hint could say of it.
pub fn described(disk: &Disk) -> String {
    let labelled = [("serial", &disk.serial), ("wwn", &disk.wwn), ("hctl", &disk.hctl)];
    let mut facts = vec![format!("{} GB", disk.size_bytes / GB)];
    facts.extend([&disk.drive_type, &disk.vendor, &disk.model, &disk.by_path, &disk.id].map(String::clone));
    facts.extend(labelled.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key} {value}")));
    facts.retain(|fact| !fact.is_empty());
    facts.dedup();
    format!("/dev/{} ({})", disk.name, facts.join(", "))
}

impl fmt::Display for DiskHints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::named(&self.name) {
            return f.write_str(&self.name);
        }
        f.write_str(&crate::json_text(&self.defined()))
    }
}
