//! The host's id and key. Both are made at the first start and kept, a reset notwithstanding.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::HostId;
use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{Ed25519KeyPair, KeyPair},
};
use serde::{Deserialize, Serialize};

use crate::{
    record::Record,
    sha256_hex,
    state::{StateDir, names_in, read_text},
};

/// What comes before the 32-byte seed in a PKCS #8 document for Ed25519 (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Serialize, Deserialize)]
struct Stored {
    host_id: HostId,
    /// The Ed25519 seed, in base64.
    key: String,
    /// The id comes from the machine's hardware, so another machine would have another.
    #[serde(default)]
    is_of_hardware: bool,
}

impl Record for Stored {
    const FILE: &str = "host.json";
}

pub struct Identity {
    pub host_id: HostId,
    seed: Vec<u8>,
    key: Ed25519KeyPair,
}

impl Identity {
    /// A host that was cloned from another's disk gets an identity of its own. A node keeps its own on a new board.
    pub fn load_or_create(state: &StateDir, is_node: bool) -> Result<Self> {
        Self::of_machine(state, is_node, host_id(Path::new("/")))
    }

    fn of_machine(state: &StateDir, is_node: bool, hardware_id: Option<HostId>) -> Result<Self> {
        let is_anothers = |stored: &Stored| stored.is_of_hardware && hardware_id.is_some_and(|id| id != stored.host_id);
        let stored = match state.load()?.filter(|stored| is_node || !is_anothers(stored)) {
            Some(stored) => stored,
            None => {
                let seed: [u8; 32] = ring::rand::generate(&SystemRandom::new())
                    .map_err(|_| anyhow!("cannot get random bytes"))?
                    .expose();
                let host_id = hardware_id.unwrap_or_else(|| HostId(uuid::Uuid::new_v4()));
                let stored =
                    Stored { host_id, key: BASE64_STANDARD.encode(seed), is_of_hardware: hardware_id.is_some() };
                state.store(&stored)?;
                stored
            }
        };
        let seed = BASE64_STANDARD.decode(&stored.key).unwrap_or_default();
        let key = Ed25519KeyPair::from_seed_unchecked(&seed).ok();
        let key = key.with_context(|| format!("the key in {} is damaged", state.path(Stored::FILE)))?;
        Ok(Self { host_id: stored.host_id, seed, key })
    }

    pub fn public_key(&self) -> String {
        BASE64_STANDARD.encode(self.key.public_key())
    }

    pub fn fingerprint(&self) -> String {
        format!("sha256:{}", sha256_hex(self.key.public_key()))
    }

    pub fn sign(&self, text: &[u8]) -> String {
        BASE64_STANDARD.encode(self.key.sign(text))
    }

    pub fn key_pem(&self) -> String {
        let document = BASE64_STANDARD.encode([&PKCS8_PREFIX[..], &self.seed].concat());
        format!("-----BEGIN PRIVATE KEY-----\n{document}\n-----END PRIVATE KEY-----\n")
    }
}

/// From the first of these that is really this machine's: board serial, system UUID, machine id, MACs.
fn host_id(root: &Path) -> Option<HostId> {
    let sources = ["sys/class/dmi/id/board_serial", "sys/class/dmi/id/product_uuid", "etc/machine-id"];
    let serial = sources.iter().map(|source| read_text(root.join(source))).find(|serial| !is_placeholder(serial));
    let source = serial.or_else(|| macs(root))?;
    let bytes = digest(&SHA256, source.to_ascii_lowercase().as_bytes()).as_ref()[..16].try_into().ok()?;
    Some(HostId(uuid::Builder::from_random_bytes(bytes).into_uuid()))
}

fn macs(root: &Path) -> Option<String> {
    let links = root.join("sys/class/net");
    let devices = names_in(&links).into_iter().map(|name| links.join(name)).filter(|link| link.join("device").exists());
    let mut macs: Vec<String> = devices.map(|link| read_text(link.join("address"))).collect();
    macs.retain(|mac| !is_placeholder(mac));
    macs.sort();
    (!macs.is_empty()).then(|| macs.join(","))
}

/// Whether a serial is what firmware leaves in a field that nobody filled in.
pub fn is_placeholder(serial: &str) -> bool {
    const PHRASES: &[&str] = &[
        "tobefilled",
        "oem",
        "default",
        "serial",
        "notspecified",
        "notapplicable",
        "notavailable",
        "notpresent",
        "notsettable",
        "unknown",
        "unspecified",
        "uninitialized",
        "invalid",
        "empty",
        "none",
        "null",
    ];
    // Two UUIDs that whole product lines were shipped with.
    const SHARED: &[&str] = &["03000200040005000006000700080009", "00020003000400050006000700080009"];
    let plain: String = serial.to_ascii_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
    let says = |phrase: &&str| if phrase.len() > 4 { plain.contains(phrase) } else { plain.starts_with(phrase) };
    plain.len() < 4
        || plain.bytes().all(|byte| plain.as_bytes()[0] == byte)
        || plain.trim_start_matches(char::is_alphabetic).starts_with("12345678")
        || plain.contains("0123456789")
        || SHARED.contains(&plain.as_str())
        || PHRASES.iter().any(says)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::write;

    #[test]
    fn placeholders_are_told_from_serials() {
        let placeholders = [
            "",
            "N/A",
            "To be filled by O.E.M.",
            "Default string",
            "Base Board Serial Number",
            "Not Specified",
            "None",
            "0123456789",
            "123456789",
            "BSN12345678901234567",
            "........",
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "03000200-0400-0500-0006-000700080009",
            "uninitialized",
            "OEM",
        ];
        for serial in placeholders {
            assert!(is_placeholder(serial), "{serial}");
        }
        for serial in [".7XK2LM3.CNFCP0004A00QZ.", "PF2OEM9X", "4c4c4544-0058-4b10-8032-b7c04f4c4d33"] {
            assert!(!is_placeholder(serial), "{serial}");
        }
    }

    #[test]
    fn the_id_comes_from_the_first_real_source() {
        let id = |files: &[(&str, &str)]| {
            let root = tempfile::tempdir().unwrap();
            files.iter().for_each(|(path, text)| write(root.path().join(path), text).unwrap());
            host_id(root.path())
        };
        let board = "sys/class/dmi/id/board_serial";
        let machine = "etc/machine-id";
        let unfilled = (board, "To be filled by O.E.M.\n");
        assert_ne!(id(&[unfilled, (machine, "a1b2c3")]), id(&[unfilled, (machine, "d4e5f6")]));
        assert_eq!(id(&[(board, "7XK2LM3"), (machine, "a1b2c3")]), id(&[(board, "7XK2LM3"), (machine, "d4e5f6")]));
        let nic = [unfilled, ("sys/class/net/eth0/device", ""), ("sys/class/net/eth0/address", "52:54:00:aa:bb:cc")];
        assert!(id(&nic).is_some());
        assert_eq!(id(&[unfilled]), None);
    }

    #[test]
    fn the_key_is_kept_and_usable_for_tls() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let key = BASE64_STANDARD.encode([7; 32]);
        state.store(&Stored { host_id: HostId::default(), key, is_of_hardware: false }).unwrap();
        let identity = Identity::load_or_create(&state, false).unwrap();
        let public = formwork_pki::Key::from_pem(&identity.key_pem()).unwrap().public_pem();
        let document = BASE64_STANDARD.decode(public.lines().nth(1).unwrap()).unwrap();
        assert_eq!(BASE64_STANDARD.encode(&document[12..]), identity.public_key());
    }

    #[test]
    fn a_clone_gets_its_own_identity_and_a_node_keeps_its_own_on_a_new_board() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let on_machine = |number, is_node| {
            let identity = Identity::of_machine(&state, is_node, Some(HostId(uuid::Uuid::from_u128(number)))).unwrap();
            (identity.host_id.0.as_u128(), identity.fingerprint())
        };
        let first = on_machine(1, false);
        assert_eq!([on_machine(1, false), on_machine(2, true)], [first.clone(), first.clone()]);
        let clone = on_machine(3, false);
        assert!(clone.0 == 3 && clone.1 != first.1);
    }

    #[test]
    fn the_first_releases_identity_opens_whole() {
        let stored: Stored = crate::record::testing::from_first_release();
        assert_eq!(stored.host_id, HostId(uuid::Uuid::from_u128(1)));
        assert_eq!(BASE64_STANDARD.decode(stored.key).unwrap(), [7; 32]);
    }
}
