//! Reads a support bundle, packed or unpacked.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use formwork_api::{
    node::inquiry::{DIAGNOSIS_FILE, MISSING_FILE},
    operator::Diagnosis,
};

const GZIP_MARK: [u8; 2] = [0x1f, 0x8b];
const LARGEST_DIAGNOSIS: u64 = 16 << 20;
const NOT_A_BUNDLE: &str = "it is an archive, but no support bundle. Unpack it, and give the directory";

fn is_packed(path: &Path) -> bool {
    let mut mark = [0; 2];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut mark)).is_ok() && mark == GZIP_MARK
}

fn parse(content: impl Read) -> Result<Diagnosis> {
    let content = io::BufReader::new(content.take(LARGEST_DIAGNOSIS));
    serde_json::from_reader(content).with_context(|| format!("its {DIAGNOSIS_FILE} is damaged"))
}

/// The diagnosis that was made with the bundle. Nothing, if `path` is no bundle.
pub fn diagnosis_in(path: &Path) -> Result<Option<Diagnosis>> {
    if is_packed(path) {
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(path)?));
        let first = archive.entries()?.next().and_then(Result::ok);
        let first = first.filter(|entry| entry.path().is_ok_and(|path| path.ends_with(DIAGNOSIS_FILE)));
        let diagnosis = parse(first.context(NOT_A_BUNDLE)?)?;
        // The checksum is at the very end.
        io::copy(&mut archive.into_inner(), &mut io::sink()).context("it is cut short or damaged: copy it again")?;
        return Ok(Some(diagnosis));
    }
    let file = if path.ends_with(DIAGNOSIS_FILE) { path.to_owned() } else { path.join(DIAGNOSIS_FILE) };
    File::open(file).ok().map(parse).transpose()
}

/// Reads a packed bundle to its end, and gives each host's folder with why its files are missing, if they are.
pub fn hosts_in(path: &Path) -> Result<Vec<(PathBuf, Option<String>)>> {
    let mut hosts: Vec<(PathBuf, Option<String>)> = Vec::new();
    for entry in tar::Archive::new(GzDecoder::new(File::open(path)?)).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let Some(host) = path.iter().nth(2).map(PathBuf::from) else { continue };
        if hosts.last().is_none_or(|(last, _)| *last != host) {
            let is_missing = path.ends_with(MISSING_FILE);
            hosts.push((host, is_missing.then(|| io::read_to_string(entry)).transpose()?));
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};

    use super::*;

    #[test]
    fn a_bundle_that_is_cut_short_is_refused_though_its_diagnosis_is_whole() {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
        let diagnosis =
            serde_json::to_vec(&Diagnosis { healthy: true, causes: Vec::new(), warnings: Vec::new() }).unwrap();
        for (name, content) in [(DIAGNOSIS_FILE, &diagnosis[..]), ("events.json", &[b' '; 100_000])] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, format!("lab/{name}"), content).unwrap();
        }
        let whole = archive.into_inner().unwrap().finish().unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| std::fs::write(&file, bytes).map(|()| diagnosis_in(file.path())).unwrap();
        assert!(read(&whole).unwrap().is_some());
        assert!(read(&whole[..50_000]).unwrap_err().to_string().contains("cut short"));
    }
}
