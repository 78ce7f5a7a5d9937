//! The addresses outside the directory tree by which firmware finds a boot loader: El Torito for a disc, and the MBR
//! and GPT for an image that was written to a USB stick.

use super::{
    Plan,
    minimal::Cut,
    volume::{SECTOR, Source, Volume, damaged, number},
};
use crate::openshift::Error;

const BLOCK: u64 = 512;
/// Where an isohybrid MBR keeps the block of ISOLINUX.
const MBR_LOADER: usize = 432;
const MBR_PARTITIONS: [usize; 4] = [446, 462, 478, 494];

/// A 32-bit address at `offset` of the image, counted in `unit`s.
#[derive(Debug)]
struct Pointer {
    offset: u64,
    unit: u64,
    value: u64,
}

/// One copy of a GUID partition table.
#[derive(Debug)]
struct Gpt {
    offset: u64,
    header: Vec<u8>,
    entries: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct BootRecords {
    pointers: Vec<Pointer>,
    /// Where each MBR entry is, with its first block and its length.
    partitions: Vec<(u64, u64, u64)>,
    tables: Vec<Gpt>,
}

impl BootRecords {
    pub fn read(source: &mut impl Source, volume: &Volume) -> Result<Self, Error> {
        let mut records = Self::default();
        let mut loaders = Vec::new();
        if let Some((sector, offset)) = volume.catalogue {
            records.pointers.push(Pointer { offset, unit: SECTOR, value: sector });
            let catalogue = source.sector(sector)?;
            for (at, entry) in (0..).step_by(32).zip(catalogue.chunks(32)).filter(|(_, entry)| entry[0] == 0x88) {
                let value = number(entry, 8, 4);
                records.pointers.push(Pointer { offset: sector * SECTOR + at + 8, unit: SECTOR, value });
                loaders.push(value * SECTOR);
                // ISOLINUX carries a table with its own address, by which it loads the rest of itself.
                let table = source.sector(value)?;
                if number(&table, 8, 4) == 16 && number(&table, 12, 4) == value {
                    records.pointers.push(Pointer { offset: value * SECTOR + 12, unit: SECTOR, value });
                }
            }
        }
        let mbr = source.part(0..BLOCK)?;
        if mbr.ends_with(&[0x55, 0xaa]) {
            let value = number(&mbr, MBR_LOADER, 4);
            if loaders.contains(&(value * BLOCK)) {
                records.pointers.push(Pointer { offset: MBR_LOADER as u64, unit: BLOCK, value });
            }
            let entries = MBR_PARTITIONS.map(|at| (at as u64, number(&mbr, at + 8, 4), number(&mbr, at + 12, 4)));
            records.partitions.extend(entries.into_iter().filter(|(_, _, length)| *length > 0));
        }
        if let Some(first) = Gpt::read(source, 1, volume.size)? {
            let backup = Gpt::read(source, number(&first.header, 32, 8), volume.size)?;
            records.tables.extend([first].into_iter().chain(backup));
        }
        Ok(records)
    }

    pub fn relocate(&self, plan: &mut Plan, cut: &Cut) {
        let moved = |value: u64, unit: u64| cut.moved(value * unit) / unit;
        for Pointer { offset, unit, value } in &self.pointers {
            plan.write(*offset, &(moved(*value, *unit) as u32).to_le_bytes());
        }
        for &(offset, first, length) in &self.partitions {
            let (first, end) = (moved(first, BLOCK), moved(first + length, BLOCK));
            plan.write(offset + 8, &[first, end.saturating_sub(first)].map(|n| (n as u32).to_le_bytes()).concat());
        }
        for table in &self.tables {
            table.relocate(plan, cut);
        }
    }
}

impl Gpt {
    const ENTRY: usize = 128;
    const HEADER: u64 = 92;

    fn read(source: &mut impl Source, block: u64, size: u64) -> Result<Option<Self>, Error> {
        if block >= size / BLOCK {
            return Ok(None);
        }
        let offset = block * BLOCK;
        let header = source.part(offset..offset + Self::HEADER)?;
        if !header.starts_with(b"EFI PART") || number(&header, 84, 4) != Self::ENTRY as u64 {
            return Ok(None);
        }
        let start = number(&header, 72, 8).checked_mul(BLOCK).filter(|start| *start < size).ok_or_else(damaged)?;
        let entries = source.part(start..start + number(&header, 80, 4) * Self::ENTRY as u64)?;
        Ok(Some(Self { offset, header, entries }))
    }

    fn relocate(&self, plan: &mut Plan, cut: &Cut) {
        // A last block is inclusive, so it moves with the address that follows it.
        let shift = |bytes: &mut [u8], at: usize, inclusive: u64| {
            let address = number(bytes, at, 8).saturating_add(inclusive).saturating_mul(BLOCK);
            bytes[at..at + 8].copy_from_slice(&(cut.moved(address) / BLOCK).saturating_sub(inclusive).to_le_bytes());
        };
        let checksum = |bytes: &[u8]| {
            let mut crc = flate2::Crc::new();
            crc.update(bytes);
            crc.sum().to_le_bytes()
        };
        let mut header = self.header.clone();
        let mut entries = self.entries.clone();
        for entry in entries.chunks_exact_mut(Self::ENTRY) {
            shift(entry, 32, 0);
            shift(entry, 40, 1);
        }
        // This header's block, the other's, the last usable block, and the entries'.
        for (at, inclusive) in [(24, 0), (32, 0), (48, 1), (72, 0)] {
            shift(&mut header, at, inclusive);
        }
        header[88..92].copy_from_slice(&checksum(&entries));
        header[16..20].fill(0);
        let sum = checksum(&header);
        header[16..20].copy_from_slice(&sum);
        plan.write(number(&self.header, 72, 8) * BLOCK, &entries);
        plan.write(self.offset, &header);
    }
}
