//! A narrow ISO 9660 reader: volume descriptors and directories, with Rock Ridge and Joliet names.
//!
//! It reads the small trees of boot images whole. Files in several extents (over 4 GiB) are not supported.

use std::{
    io::{Read, Seek, SeekFrom},
    ops::Range,
};

use crate::openshift::Error;

pub(super) const SECTOR: u64 = 2048;
const MAX_DIRECTORIES: usize = 512;
const MAX_READ: u64 = 256 << 10;

pub(super) trait Source: Read + Seek {
    /// A small part of the image.
    fn part(&mut self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let size = range.end.checked_sub(range.start).filter(|size| *size <= MAX_READ).ok_or_else(damaged)?;
        let mut bytes = vec![0; size as usize];
        self.seek(SeekFrom::Start(range.start)).and_then(|_| self.read_exact(&mut bytes)).map_err(|_| damaged())?;
        Ok(bytes)
    }

    fn sector(&mut self, number: u64) -> Result<Vec<u8>, Error> {
        self.part(number * SECTOR..(number + 1) * SECTOR)
    }
}

impl<T: Read + Seek> Source for T {}

pub(super) fn damaged() -> Error {
    Error("the image is cut short or is not an ISO 9660 file".into())
}

/// A little-endian number of `size` bytes. Bytes past the end count as zero.
pub(super) fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    bytes.iter().skip(at).take(size).rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// A 32-bit number as ISO 9660 writes it: once in each byte order.
pub(super) fn both_ways(value: u64) -> Vec<u8> {
    [(value as u32).to_le_bytes(), (value as u32).to_be_bytes()].concat()
}

/// One entry of a directory, as it is on disk. At least 34 bytes, with its whole identifier.
#[derive(Clone, Debug)]
pub(super) struct Record(pub Vec<u8>);

impl Record {
    pub fn extent(&self) -> Range<u64> {
        let start = number(&self.0, 2, 4) * SECTOR;
        start..start + number(&self.0, 10, 4)
    }

    pub fn set_extent(&mut self, extent: &Range<u64>) {
        self.0[2..10].copy_from_slice(&both_ways(extent.start / SECTOR));
        self.0[10..18].copy_from_slice(&both_ways(extent.end - extent.start));
    }

    pub fn is_directory(&self) -> bool {
        self.0[25] & 2 != 0
    }

    pub fn identifier(&self) -> &[u8] {
        &self.0[33..33 + usize::from(self.0[32])]
    }

    /// The Rock Ridge entries, each with its two-letter tag first.
    pub fn extensions(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.get((33 + usize::from(self.0[32])).next_multiple_of(2)..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (entry, after) = rest.split_at_checked(usize::from(*rest.get(2).filter(|length| **length >= 4)?))?;
            rest = after;
            Some(entry)
        })
    }

    /// In lower case, because plain ISO 9660 has no other way to tell.
    pub fn name(&self, joliet: bool) -> String {
        let name = if let Some(entry) = self.extensions().find(|entry| entry.starts_with(b"NM") && entry.len() > 5) {
            String::from_utf8_lossy(&entry[5..]).into_owned()
        } else if joliet {
            let units = self.identifier().chunks_exact(2).map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
            String::from_utf16_lossy(&units.collect::<Vec<_>>())
        } else {
            String::from_utf8_lossy(self.identifier()).into_owned()
        };
        name.trim_end_matches(";1").trim_end_matches('.').to_lowercase()
    }
}

#[derive(Debug)]
pub(super) struct Directory {
    /// In lower case, with a final slash unless it is the root, which is empty.
    pub path: String,
    pub extent: Range<u64>,
    pub records: Vec<Record>,
}

/// The directories under one volume descriptor.
#[derive(Debug)]
pub(super) struct Tree {
    /// Where the descriptor is.
    pub offset: u64,
    pub sectors: u64,
    pub joliet: bool,
    pub directories: Vec<Directory>,
}

#[derive(Debug)]
pub(super) struct Volume {
    pub id: String,
    pub size: u64,
    /// The primary one is first.
    pub trees: Vec<Tree>,
    /// The sector of the El Torito catalogue, and where that number is kept.
    pub catalogue: Option<(u64, u64)>,
}

impl Volume {
    pub fn read(source: &mut impl Source) -> Result<Self, Error> {
        let size = source.seek(SeekFrom::End(0)).map_err(|_| damaged())?;
        let mut volume = Self { id: String::new(), size, trees: Vec::new(), catalogue: None };
        for sector in 16..32 {
            let descriptor = source.sector(sector)?;
            let offset = sector * SECTOR;
            match (descriptor[0], &descriptor[1..6]) {
                (0, b"CD001") => volume.catalogue = Some((number(&descriptor, 71, 4), offset + 71)),
                (1, b"CD001") => {
                    volume.id = String::from_utf8_lossy(&descriptor[40..72]).trim_end().into();
                    volume.trees.insert(0, read_tree(source, &descriptor, offset, size)?);
                }
                (2, b"CD001") => volume.trees.push(read_tree(source, &descriptor, offset, size)?),
                (255, b"CD001") if !volume.trees.is_empty() => return Ok(volume),
                _ => break,
            }
        }
        Err(damaged())
    }

    /// Where a file's bytes are.
    pub fn find(&self, path: &str) -> Option<Range<u64>> {
        let path = path.trim_start_matches('/').to_lowercase();
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.trees.iter().find_map(|tree| {
            let records = &tree.directories.iter().find(|directory| directory.path == folder)?.records;
            records.iter().find(|record| !record.is_directory() && record.name(tree.joliet) == name).map(Record::extent)
        })
    }
}

fn read_tree(source: &mut impl Source, descriptor: &[u8], offset: u64, size: u64) -> Result<Tree, Error> {
    let joliet = descriptor[0] == 2 && descriptor[88..90] == *b"%/";
    let mut tree = Tree { offset, sectors: number(descriptor, 80, 4), joliet, directories: Vec::new() };
    let mut pending = vec![(String::new(), Record(descriptor[156..190].to_vec()).extent())];
    while let Some((path, extent)) = pending.pop() {
        let records = read_records(&source.part(extent.clone())?)?;
        let is_inside = |record: &Record| record.extent().is_empty() || record.extent().end <= size;
        if !records.iter().all(is_inside) || tree.directories.len() + pending.len() > MAX_DIRECTORIES {
            return Err(damaged());
        }
        // The first two are the directory itself and its parent.
        for record in records.iter().skip(2).filter(|record| record.is_directory()) {
            pending.push((format!("{path}{}/", record.name(joliet)), record.extent()));
        }
        tree.directories.push(Directory { path, extent, records });
    }
    Ok(tree)
}

fn read_records(directory: &[u8]) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    for mut rest in directory.chunks(SECTOR as usize) {
        while let Some(&length) = rest.first().filter(|length| **length != 0) {
            let (record, after) = rest.split_at_checked(length.into()).ok_or_else(damaged)?;
            if record.len() < 34 || record.len() < 33 + usize::from(record[32]) {
                return Err(damaged());
            }
            records.push(Record(record.to_vec()));
            rest = after;
        }
    }
    Ok(records)
}
