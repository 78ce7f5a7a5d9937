//! The checksum of a backup: the SHA-256 of the database, in 32 bytes after its last page.
//!
//! SQLite's `application_id` says that a file has one, so a backup that has lost exactly those bytes is refused too.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
};

use ring::digest::{self, Digest, SHA256, SHA256_OUTPUT_LEN};
use rusqlite::Connection;

use crate::{Error, draft::about};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"FWBK");
/// The size of SQLite's header, and the places of three of its big-endian fields.
const HEADER: usize = 100;
const PAGE_SIZE_AT: usize = 16;
const PAGE_COUNT_AT: usize = 28;
const APPLICATION_ID_AT: usize = 68;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Matches,
    /// The first release wrote none.
    Absent,
}

fn digest_of(mut source: impl Read) -> io::Result<Digest> {
    let mut context = digest::Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(context.finish()),
            length => context.update(&buffer[..length]),
        }
    }
}

/// Nothing may write to the database afterwards.
pub fn append(path: &Path) -> Result<(), Error> {
    Connection::open(path)?.pragma_update(None, "application_id", APPLICATION_ID)?;
    let mut file = File::options().read(true).append(true).open(path).map_err(about(path))?;
    let digest = digest_of(&file).map_err(about(path))?;
    file.write_all(digest.as_ref()).map_err(about(path))
}

/// Makes a copy of a backup an ordinary database again.
pub fn unmark(copy: &Connection) -> Result<(), Error> {
    Ok(copy.pragma_update(None, "application_id", 0)?)
}

/// Refuses a file that differs from its checksum or, if it has none, from the length that its header gives.
pub fn verify(path: &Path) -> Result<Checksum, Error> {
    match File::open(path).and_then(|file| examine(&file)) {
        Ok(Some(checksum)) => Ok(checksum),
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(about(path)(error)),
        Ok(None) | Err(_) => Err(Error::Damaged("the backup".into())),
    }
}

fn examine(mut file: &File) -> io::Result<Option<Checksum>> {
    let length = file.metadata()?.len();
    let mut header = [0; HEADER];
    file.read_exact(&mut header)?;
    let number =
        |at: usize, size: usize| header[at..at + size].iter().fold(0, |sum, &byte| (sum << 8) | u64::from(byte));
    let application_id = number(APPLICATION_ID_AT, 4);
    if application_id == 0 {
        let is_whole = length == number(PAGE_SIZE_AT, 2) * number(PAGE_COUNT_AT, 4);
        return Ok(is_whole.then_some(Checksum::Absent));
    }
    file.rewind()?;
    let found = digest_of(file.take(length.saturating_sub(SHA256_OUTPUT_LEN as u64)))?;
    let mut written = [0; SHA256_OUTPUT_LEN];
    file.read_exact(&mut written)?;
    Ok((found.as_ref() == written).then_some(Checksum::Matches))
}
