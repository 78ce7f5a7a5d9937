//! Encrypts a stream in chunks, with ChaCha20-Poly1305.
//!
//! A chunk's nonce is its number. The last chunk is shorter than the others, even if that leaves it empty, so none can be
//! moved, repeated or left out.

use std::io::{self, Cursor, Read, Write};

use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey},
    hmac::Tag,
};

pub const CHUNK: usize = 64 << 10;
pub const SEALED_CHUNK: usize = CHUNK + MAX_TAG_LEN;

struct Chunks {
    key: LessSafeKey,
    count: u64,
}

impl Chunks {
    fn new(key: Tag) -> io::Result<Self> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, key.as_ref()).map_err(|_| io::Error::other("a bad key"))?;
        Ok(Self { key: LessSafeKey::new(key), count: 0 })
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = [0; NONCE_LEN];
        nonce[..8].copy_from_slice(&self.count.to_be_bytes());
        self.count += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}

pub struct Sealing<W> {
    out: W,
    chunks: Chunks,
    pending: Vec<u8>,
}

impl<W: Write> Sealing<W> {
    /// `key` must seal no other stream.
    pub fn new(out: W, key: Tag) -> io::Result<Self> {
        Ok(Self { out, chunks: Chunks::new(key)?, pending: Vec::with_capacity(SEALED_CHUNK) })
    }

    fn seal_pending(&mut self) -> io::Result<()> {
        let nonce = self.chunks.next_nonce();
        let sealed = self.chunks.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut self.pending);
        sealed.map_err(|_| io::Error::other("cannot encrypt"))?;
        let written = self.out.write_all(&self.pending);
        self.pending.clear();
        written
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.seal_pending()?;
        self.out.flush()
    }
}

impl<W: Write> Write for Sealing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        if self.pending.len() == CHUNK {
            self.seal_pending()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Fails with [`io::ErrorKind::InvalidData`] at the first chunk that is not as it was sealed.
pub struct Opening<R> {
    input: R,
    chunks: Chunks,
    opened: Cursor<Vec<u8>>,
    has_last: bool,
}

impl<R: Read> Opening<R> {
    pub fn new(input: R, key: Tag) -> io::Result<Self> {
        Ok(Self { input, chunks: Chunks::new(key)?, opened: Cursor::default(), has_last: false })
    }

    fn open_next(&mut self) -> io::Result<()> {
        let mut chunk = Vec::with_capacity(SEALED_CHUNK);
        (&mut self.input).take(SEALED_CHUNK as u64).read_to_end(&mut chunk)?;
        let nonce = self.chunks.next_nonce();
        let plain = self.chunks.key.open_in_place(nonce, Aad::empty(), &mut chunk);
        let length = plain.map_err(|_| io::ErrorKind::InvalidData)?.len();
        chunk.truncate(length);
        self.has_last = length < CHUNK;
        self.opened = Cursor::new(chunk);
        Ok(())
    }
}

impl<R: Read> Read for Opening<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.has_last && self.opened.position() == self.opened.get_ref().len() as u64 {
            self.open_next()?;
        }
        self.opened.read(buffer)
    }
}
