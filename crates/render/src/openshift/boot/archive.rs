//! Initrd archives: gzip of cpio (newc), the same bytes for the same files.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};

/// Files by absolute path.
#[derive(Default)]
pub struct Archive(BTreeMap<String, (u32, Vec<u8>)>);

impl Archive {
    pub fn file(&mut self, path: &str, mode: u32, contents: impl Into<Vec<u8>>) {
        self.add(path, 0o100_000 | mode, contents.into());
    }

    pub fn link(&mut self, path: &str, target: &str) {
        self.add(path, 0o120_777, target.into());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The kernel makes no parent directory by itself. Sorting puts each before its contents.
    fn add(&mut self, path: &str, mode: u32, contents: Vec<u8>) {
        let path = path.trim_start_matches('/');
        for (end, _) in path.match_indices('/') {
            self.0.insert(path[..end].into(), (0o040_755, Vec::new()));
        }
        self.0.insert(path.into(), (mode, contents));
    }

    /// Padded to four bytes, where the kernel looks for the next archive.
    pub fn pack(&self) -> Vec<u8> {
        let write = || -> io::Result<Vec<u8>> {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
            for (inode, (path, (mode, contents))) in (1..).zip(&self.0) {
                let size = u32::try_from(contents.len()).map_err(io::Error::other)?;
                let mut entry = cpio::NewcBuilder::new(path).ino(inode).mode(*mode).write(gzip, size);
                entry.write_all(contents)?;
                gzip = entry.finish()?;
            }
            cpio::newc::trailer(gzip)?.finish()
        };
        let mut bytes = write().expect("writing to memory cannot fail, and requests are far below 4 GiB");
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }
}

/// The archive in which CoreOS looks for its Ignition config.
pub fn of_ignition(config: &[u8]) -> Vec<u8> {
    let mut archive = Archive::default();
    archive.file("config.ign", 0o644, config);
    archive.pack()
}
