//! A snapshot's file, and its copies in S3.
//!
//! The file begins with two lines of text: `formwork-snapshot`, and the [`Header`] as JSON followed by its SHA-256. The
//! rest is encrypted, and holds one gzip stream: the length of a control-plane node's spec in eight bytes, that spec with
//! every key of the cluster, and etcd's own snapshot.

mod cipher;
pub mod s3;

use std::io::{self, BufRead, Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use cipher::{Opening, Sealing};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use formwork_api::{ClusterId, node::snapshots::SnapshotKey, snapshot::SnapshotId};
use ring::{
    digest::{SHA256, digest},
    hmac,
    rand::{self, SystemRandom},
};
use serde::{Deserialize, Serialize};

const MAGIC: &str = "formwork-snapshot\n";
const FORMAT: u32 = 1;
const LONGEST_HEADER: u64 = 4096;
const LARGEST_SPEC: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a snapshot of Formwork's")]
    Foreign,
    #[error("it is damaged, or was cut short")]
    Damaged,
    #[error("it has format {0}, and this Formwork reads format {FORMAT}: use a newer one")]
    Newer(u64),
    #[error("it was made under another server's key: pass that server's secret.key with --key-file")]
    WrongKey,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Self::Damaged,
            _ => Self::Io(error),
        }
    }
}

/// What a snapshot says of itself to whoever lacks its key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub id: SnapshotId,
    pub cluster_id: ClusterId,
    /// Of Kubernetes.
    pub version: String,
}

#[derive(Serialize, Deserialize)]
struct HeaderLine {
    format: u32,
    #[serde(flatten)]
    header: Header,
    key_label: String,
    key_id: String,
    /// Makes the file's own key differ from that of any other.
    salt: String,
}

fn derive(secret: &[u8], purpose: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose)
}

fn key_id(secret: &str) -> String {
    hex::encode(&derive(secret.as_bytes(), b"id").as_ref()[..8])
}

/// The key with this label. `cluster_key` is that of all of one cluster's snapshots, which no node is given.
pub fn key_for(cluster_key: &str, label: &str) -> SnapshotKey {
    let secret = BASE64_STANDARD.encode(derive(cluster_key.as_bytes(), label.as_bytes()));
    SnapshotKey { label: label.into(), secret }
}

pub fn write(out: impl Write, header: Header, key: &SnapshotKey, spec: &[u8], mut data: impl Read) -> io::Result<()> {
    let salt = rand::generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| io::Error::other("no randomness"))?;
    let line = serde_json::to_string(&HeaderLine {
        format: FORMAT,
        header,
        key_label: key.label.clone(),
        key_id: key_id(&key.secret),
        salt: hex::encode(salt.expose()),
    })?;
    let mut out = out;
    writeln!(out, "{MAGIC}{line} {}", hex::encode(digest(&SHA256, line.as_bytes())))?;
    let sealing = Sealing::new(out, derive(key.secret.as_bytes(), line.as_bytes()))?;
    let mut packed = GzEncoder::new(sealing, Compression::fast());
    packed.write_all(&(spec.len() as u64).to_be_bytes())?;
    packed.write_all(spec)?;
    io::copy(&mut data, &mut packed)?;
    packed.finish()?.finish()
}

/// A snapshot whose header has been read.
pub struct Sealed<R> {
    read: HeaderLine,
    line: String,
    rest: R,
}

impl<R: BufRead> Sealed<R> {
    pub fn read(mut input: R) -> Result<Self, Error> {
        let mut magic = Vec::new();
        (&mut input).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic != MAGIC.as_bytes() {
            return Err(Error::Foreign);
        }
        let mut text = String::new();
        (&mut input).take(LONGEST_HEADER).read_line(&mut text)?;
        let (line, checksum) = text.trim_end_matches('\n').rsplit_once(' ').ok_or(Error::Damaged)?;
        if hex::encode(digest(&SHA256, line.as_bytes())) != checksum {
            return Err(Error::Damaged);
        }
        let fields: serde_json::Value = serde_json::from_str(line).map_err(|_| Error::Damaged)?;
        if let Some(newer) = fields["format"].as_u64().filter(|&format| format > FORMAT.into()) {
            return Err(Error::Newer(newer));
        }
        Ok(Self { read: serde_json::from_value(fields).map_err(|_| Error::Damaged)?, line: line.into(), rest: input })
    }

    pub fn header(&self) -> &Header {
        &self.read.header
    }

    /// For [`key_for`].
    pub fn key_label(&self) -> &str {
        &self.read.key_label
    }

    pub fn is_opened_by(&self, secret: &str) -> bool {
        key_id(secret) == self.read.key_id
    }

    /// Gives the spec, and writes etcd's snapshot to `data`. That is whole only if this succeeds.
    pub fn open(self, secret: &str, mut data: impl Write) -> Result<Vec<u8>, Error> {
        if !self.is_opened_by(secret) {
            return Err(Error::WrongKey);
        }
        let mut plain = GzDecoder::new(Opening::new(self.rest, derive(secret.as_bytes(), self.line.as_bytes()))?);
        let mut length = [0; 8];
        plain.read_exact(&mut length)?;
        let length = u64::from_be_bytes(length);
        let mut spec = Vec::new();
        (&mut plain).take(length.min(LARGEST_SPEC)).read_to_end(&mut spec)?;
        if spec.len() as u64 != length {
            return Err(Error::Damaged);
        }
        io::copy(&mut plain, &mut data)?;
        // The gzip stream may end before the last chunk has been checked.
        io::copy(&mut plain.into_inner(), &mut io::sink())?;
        Ok(spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header() -> Header {
        let id = "20260301-120000-manual".parse().unwrap();
        Header { id, cluster_id: ClusterId::default(), version: "1.34.3".into() }
    }

    fn sealed(data: &[u8]) -> Vec<u8> {
        let mut file = Vec::new();
        write(&mut file, header(), &key_for("cluster", "1.0"), b"the cluster's keys", data).unwrap();
        file
    }

    fn opened(file: &[u8], cluster_key: &str) -> Result<(Vec<u8>, Vec<u8>), Error> {
        let sealed = Sealed::read(file)?;
        let key = key_for(cluster_key, sealed.key_label());
        let mut data = Vec::new();
        Ok((sealed.open(&key.secret, &mut data)?, data))
    }

    /// Bytes that gzip cannot shorten.
    fn noise(length: usize) -> Vec<u8> {
        let blocks =
            (0..length.div_ceil(32)).flat_map(|number| digest(&SHA256, &number.to_be_bytes()).as_ref().to_vec());
        blocks.take(length).collect()
    }

    #[test]
    fn it_opens_whole_and_only_with_its_key() {
        let data = noise(3 * cipher::CHUNK);
        let file = sealed(&data);
        assert!(opened(&file, "cluster").unwrap() == (b"the cluster's keys".to_vec(), data));
        assert_eq!(*Sealed::read(&file[..]).unwrap().header(), header());
        assert!(matches!(opened(&file, "another"), Err(Error::WrongKey)));
    }

    #[test]
    fn any_changed_byte_any_cut_and_any_addition_is_refused() {
        let file = sealed(b"etcd's data");
        for place in 0..file.len() {
            let mut changed = file.clone();
            changed[place] ^= 1;
            for bad in [&changed[..], &file[..place]] {
                assert!(matches!(opened(bad, "cluster"), Err(Error::Damaged | Error::Foreign)), "at {place}");
            }
        }
        assert!(matches!(opened(&[&file[..], b"\n"].concat(), "cluster"), Err(Error::Damaged)));
    }

    #[test]
    fn a_file_that_ends_between_two_chunks_is_refused() {
        let file = sealed(&noise(2 * cipher::CHUNK));
        let start = file.iter().skip(MAGIC.len()).position(|&byte| byte == b'\n').unwrap() + MAGIC.len() + 1;
        assert!(matches!(opened(&file[..start + cipher::SEALED_CHUNK], "cluster"), Err(Error::Damaged)));
    }

    #[test]
    fn the_first_format_opens_whole() {
        let (spec, data) = opened(include_bytes!("../format-1.snapshot"), "cluster").unwrap();
        assert_eq!([&spec[..], &data[..]], [&b"the cluster's keys"[..], b"etcd's data"]);
    }
}
