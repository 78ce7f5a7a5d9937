//! The files that users pass.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail};

/// Reads a file as any editor saves it: UTF-8 or UTF-16, with or without a byte order mark, with any line ends.
pub fn read_text(path: &Path) -> Result<String> {
    decode(path, fs::read(path).with_context(|| format!("cannot read {}", path.display()))?)
}

/// Reads a file as text, or standard input for `-`. Also gives the name to blame.
pub fn read_input(path: &Path) -> Result<(&Path, String)> {
    if path != "-" {
        return Ok((path, read_text(path)?));
    }
    let name = Path::new("stdin");
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok((name, decode(name, bytes)?))
}

fn decode(name: &Path, bytes: Vec<u8>) -> Result<String> {
    match formwork_core::value::saved_text(bytes).filter(|text| !text.contains('\0')) {
        Some(text) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        None => bail!("{} is not text that can be read: save it as UTF-8", name.display()),
    }
}
