//! Encryption at rest.
//!
//! A sealed body is its ciphertext, the ChaCha20-Poly1305 tag and a 12-byte random nonce. The owner and the name are
//! authenticated with it, so a body cannot be moved to another row.

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey},
    hmac, rand,
};

use crate::{Error, Owner};

/// How much longer a body is when it is sealed.
pub(crate) const OVERHEAD: usize = MAX_TAG_LEN + NONCE_LEN;
const _: () = assert!(OVERHEAD <= formwork_core::ROOM_FOR_A_SEAL);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Record = 0,
    File = 1,
}

/// The server's one secret, from which a key for each purpose is derived.
pub struct SecretKey {
    root: hmac::Key,
    cipher: LessSafeKey,
    id: String,
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    rand::generate(&rand::SystemRandom::new())
        .map(|bytes| bytes.expose())
        .map_err(|_| Error::Failed("no randomness".into()))
}

fn place(owner: Owner, kind: Kind, name: &str) -> Aad<Vec<u8>> {
    Aad::from([&[kind as u8], &owner.key()[..], name.as_bytes()].concat())
}

impl SecretKey {
    /// A new key, as the text that [`Self::parse`] reads.
    pub fn generate() -> Result<String, Error> {
        random::<32>().map(|bytes| STANDARD.encode(bytes))
    }

    /// Reads 32 bytes in base64.
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = formwork_core::value::base64_bytes(text).filter(|bytes| bytes.len() == 32)?;
        let root = hmac::Key::new(hmac::HMAC_SHA256, &bytes);
        let cipher = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&root, b"store").as_ref()).ok()?);
        let id = hmac::sign(&root, b"id").as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        Some(Self { root, cipher, id })
    }

    /// Names the key without giving it away.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A key for signing links.
    pub fn link_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.root, b"links").as_ref())
    }

    /// The key of all of one cluster's snapshots, in base64.
    pub fn snapshot_key(&self, cluster: formwork_api::ClusterId) -> String {
        STANDARD.encode(hmac::sign(&self.root, format!("snapshots/{cluster}").as_bytes()))
    }

    pub(crate) fn seal(&self, owner: Owner, kind: Kind, name: &str, body: &mut Vec<u8>) -> Result<(), Error> {
        let nonce = random::<NONCE_LEN>()?;
        body.reserve_exact(OVERHEAD);
        let sealed =
            self.cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), place(owner, kind, name), body);
        sealed.map_err(|_| Error::Failed(format!("{name} is too large to encrypt")))?;
        body.extend(nonce);
        Ok(())
    }

    pub(crate) fn open(&self, owner: Owner, kind: Kind, name: &str, body: &mut Vec<u8>) -> Result<(), Error> {
        let damaged = || Error::Damaged(format!("{name} of {owner:?}"));
        let (sealed, nonce) = body.split_last_chunk_mut::<NONCE_LEN>().ok_or_else(damaged)?;
        let opened = self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), place(owner, kind, name), sealed);
        let length = opened.map_err(|_| damaged())?.len();
        body.truncate(length);
        Ok(())
    }
}
