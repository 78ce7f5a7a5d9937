//! The minimal ISO: the base image without its root file system, which the host then fetches over the network.
//!
//! The root file system is one long extent. In its place go the ramdisk and the edited boot menus; all that follows
//! moves up, and each structure that holds an address past the cut is rewritten.

use std::ops::Range;

use serde_json::Value;

use super::{
    Additions, BaseImage, KARGS_INDEX, Menu, Plan, ROOTFS,
    volume::{Directory, Record, SECTOR, both_ways},
    with_arguments,
};
use crate::openshift::{Error, boot::kargs};

const RAMDISK_FOLDER: &str = "images/";
const RAMDISK_NAME: &str = "assisted_installer_custom.img";
/// Tools that edit a minimal ISO expect this much room in the ramdisk.
const RAMDISK_ROOM: usize = 1 << 20;
/// Partition tables like the image's length to stay a whole number of cylinders.
const CYLINDER: u64 = 1 << 20;

/// How addresses change when `removed` is replaced by `inserted` bytes.
pub(super) struct Cut {
    removed: Range<u64>,
    inserted: u64,
}

impl Cut {
    /// A damaged partition table may hold any address at all.
    pub fn moved(&self, offset: u64) -> u64 {
        let past_cut = offset.checked_sub(self.removed.end);
        past_cut.map_or(offset, |past| past.saturating_add(self.removed.start + self.inserted))
    }
}

impl BaseImage {
    pub fn minimal_iso(&self, additions: &Additions, rootfs_url: &str) -> Result<Plan, Error> {
        let rootfs = self.file(ROOTFS)?;
        let removed = rootfs.start..rootfs.end.next_multiple_of(SECTOR);
        let mut directories = self.volume.trees.iter().flat_map(|tree| &tree.directories);
        if removed.end > self.size() || directories.any(|directory| directory.extent.end > removed.start) {
            return Err(Error(
                "no minimal ISO can be made of this base image: its directories follow its files".into(),
            ));
        }

        let mut ramdisk = additions.ramdisk.to_vec();
        ramdisk.resize(ramdisk.len().max(RAMDISK_ROOM), 0);
        let mut inserted = Plan::default();
        let mut place = |bytes: Vec<u8>| {
            let start = removed.start + inserted.size();
            let extent = start..start + bytes.len() as u64;
            inserted.append(bytes, SECTOR);
            extent
        };
        let ramdisk = place(ramdisk);
        // Each edited file, by where it was.
        let mut edited = Vec::new();
        let mut index = self.kargs_index.clone();
        for menu in self.menus()? {
            let text = for_network_boot(menu, rootfs_url);
            if let Some(index) = &mut index {
                note_offset(index, menu, &text);
            }
            edited.push((menu.offset, place(with_arguments(menu, &text, &additions.kernel_arguments)?.into())));
        }
        if let Some(mut index) = index {
            note_defaults(&mut index, rootfs_url);
            edited.push((self.file(KARGS_INDEX)?.start, place(format!("{index:#}\n").into())));
        }
        let spare = (removed.end - removed.start).wrapping_sub(inserted.size()) % CYLINDER;
        inserted.splice(inserted.size()..inserted.size(), Plan::of(super::Piece::Zeros(spare)));
        let cut = Cut { removed, inserted: inserted.size() };

        // Every patch is made at its old address; the cut comes last.
        let mut plan = self.with_ignition(additions)?;
        for tree in &self.volume.trees {
            plan.write(tree.offset + 80, &both_ways(cut.moved(tree.sectors * SECTOR) / SECTOR));
            for directory in &tree.directories {
                let mut records = directory.records.clone();
                records.retain(|record| record.extent() != rootfs);
                for record in &mut records {
                    let old = record.extent();
                    let new = edited.iter().find(|(start, _)| *start == old.start && !old.is_empty());
                    let start = cut.moved(old.start);
                    record.set_extent(&new.map_or(start..start + (old.end - old.start), |(_, new)| new.clone()));
                }
                if directory.path == RAMDISK_FOLDER {
                    add_ramdisk(&mut records, &ramdisk, tree.joliet)?;
                }
                plan.fill(directory.extent.clone(), pack(directory, &records)?);
            }
        }
        self.boot_records.relocate(&mut plan, &cut);
        plan.splice(cut.removed, inserted);
        Ok(plan)
    }
}

/// Loads the ramdisk too, and looks for the root file system at `rootfs_url` and not on the disc.
fn for_network_boot(menu: &Menu, rootfs_url: &str) -> String {
    let ramdisk = format!("/{RAMDISK_FOLDER}{RAMDISK_NAME}");
    let edit = |line: &str| match line.split_whitespace().next() {
        Some("linux" | "linuxefi") => swap_root(line, &menu.path, rootfs_url),
        Some("initrd" | "initrdefi") => format!("{} {ramdisk}", line.trim_end()),
        Some("append") if line.contains(" initrd=") => {
            let word = |word: &str| if word.starts_with("initrd=") { format!("{word},{ramdisk}") } else { word.into() };
            swap_root(&line.split(' ').map(word).collect::<Vec<String>>().join(" "), &menu.path, rootfs_url)
        }
        _ => line.into(),
    };
    menu.text.split('\n').map(edit).collect::<Vec<_>>().join("\n")
}

fn swap_root(arguments: &str, menu: &str, rootfs_url: &str) -> String {
    let kept: Vec<_> = arguments.split(' ').filter(|word| !word.starts_with("coreos.liveiso=")).collect();
    // Double quotes read the same in every menu, so `coreos-installer iso kargs` finds one text in all of them.
    let argument = format!("coreos.live.rootfs_url=\"{rootfs_url}\"");
    match rootfs_url.contains(['$', '\\']) {
        true => kept.join(" ") + &kargs::for_menu(menu, &[argument]),
        false => format!("{} {argument}", kept.join(" ")),
    }
}

/// Only an edit of the same line, ahead of the arguments, moves them; what ends the line is still the padding.
fn note_offset(index: &mut Value, menu: &Menu, text: &str) {
    let first_word =
        index["default"].as_str().unwrap_or_default().split(' ').find(|word| !word.starts_with("coreos.liveiso="));
    let offset = first_word.and_then(|word| {
        let line = text[..text.find(super::KARGS_MARK)?].trim_end_matches(['#', '\n']);
        let start = line.rfind('\n').map_or(0, |end| end + 1);
        Some(start + line[start..].find(&format!(" {word}"))? + 1)
    });
    let mut files = index["files"].as_array_mut().into_iter().flatten();
    if let (Some(file), Some(offset)) = (files.find(|file| file["path"] == *menu.path), offset) {
        file["offset"] = offset.into();
    }
}

fn note_defaults(index: &mut Value, rootfs_url: &str) {
    let old = index["default"].as_str().unwrap_or_default();
    let new = swap_root(old, "", rootfs_url);
    let size = index["size"].as_u64().unwrap_or(0).saturating_add(new.len() as u64).saturating_sub(old.len() as u64);
    index["default"] = new.into();
    index["size"] = size.into();
}

/// Gives the ramdisk the date, owner and mode of a file beside it.
fn add_ramdisk(records: &mut Vec<Record>, extent: &Range<u64>, joliet: bool) -> Result<(), Error> {
    records.retain(|record| record.name(joliet) != RAMDISK_NAME);
    let model =
        records.iter().find(|record| !record.is_directory()).ok_or_else(|| super::missing("images/ignition.img"))?;
    let identifier: Vec<u8> = match joliet {
        true => RAMDISK_NAME.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        false => format!("{};1", RAMDISK_NAME.to_uppercase()).into(),
    };
    let mut bytes = [&model.0[..32], &[identifier.len() as u8], &identifier].concat();
    bytes.resize(bytes.len().next_multiple_of(2), 0);
    for entry in model.extensions() {
        match &entry[..2] {
            b"NM" => bytes.extend([b"NM", &[5 + RAMDISK_NAME.len() as u8, 1, 0][..], RAMDISK_NAME.as_bytes()].concat()),
            b"RR" | b"PX" | b"TF" => bytes.extend(entry),
            _ => {}
        }
    }
    bytes.resize(bytes.len().next_multiple_of(2), 0);
    bytes[0] = u8::try_from(bytes.len()).map_err(|_| super::volume::damaged())?;
    let mut record = Record(bytes);
    record.set_extent(extent);
    // The directory itself and its parent stay first.
    let place = 2 + records.iter().skip(2).take_while(|other| other.identifier() < record.identifier()).count();
    let place = place.min(records.len());
    records.insert(place, record);
    Ok(())
}

/// A record may not straddle two sectors.
fn pack(directory: &Directory, records: &[Record]) -> Result<Vec<u8>, Error> {
    let mut bytes: Vec<u8> = Vec::new();
    for Record(record) in records {
        if bytes.len() % SECTOR as usize + record.len() > SECTOR as usize {
            bytes.resize(bytes.len().next_multiple_of(SECTOR as usize), 0);
        }
        bytes.extend(record);
    }
    match bytes.len() as u64 <= directory.extent.end - directory.extent.start {
        true => Ok(bytes),
        false => Err(Error(format!("no minimal ISO can be made of this base image: /{} is full", directory.path))),
    }
}

#[cfg(test)]
mod tests {
    use super::Cut;

    #[test]
    fn only_addresses_past_the_cut_move_and_none_overflows() {
        let cut = Cut { removed: 10..20, inserted: 30 };
        assert_eq!([9, 20, 25, u64::MAX].map(|offset| cut.moved(offset)), [9, 40, 45, u64::MAX]);
    }
}
