//! The files of a release, found and checksummed, and ready to be written as a bundle.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{release::Release, vocabulary::Architecture};

use crate::format::{self, Digesting};

#[derive(Debug)]
pub struct Contents {
    release: Release,
    /// Where each of the release's files is now.
    sources: BTreeMap<String, PathBuf>,
}

impl Contents {
    /// `sources` maps paths in the bundle to files; `components` must have the version of `kubernetes`.
    pub fn new(sources: BTreeMap<String, PathBuf>, components: BTreeMap<String, String>) -> Result<Self> {
        let mut files = Vec::new();
        for (path, source) in &sources {
            let unreadable = || format!("cannot read {}", source.display());
            let mut input = Digesting::new(File::open(source).with_context(unreadable)?);
            io::copy(&mut input, &mut io::sink()).with_context(unreadable)?;
            files.push(input.finish(path));
        }
        let version = components.get("kubernetes").cloned().unwrap_or_default();
        let release = Release { version, architecture: architecture_of(&sources)?, components, files };
        let problems = format::problems(&release);
        ensure!(problems.is_empty(), "these files make no release: {}", problems.join("; "));
        Ok(Self { release, sources })
    }

    pub fn release(&self) -> &Release {
        &self.release
    }

    /// The same contents always give the same bytes.
    pub fn write(&self, out: impl Write) -> Result<()> {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, out));
        let mut append = |path: &str, mode: u32, size: u64, data: &mut dyn Read| {
            let mut header = tar::Header::new_ustar();
            header.set_mode(mode);
            header.set_size(size);
            archive.append_data(&mut header, path, data)
        };
        let manifest = format::manifest_of(&self.release)?;
        append(format::MANIFEST, 0o644, manifest.len() as u64, &mut &manifest[..])?;
        for (listed, source) in self.release.files.iter().zip(self.sources.values()) {
            let mut input = Digesting::new(File::open(source)?);
            append(&listed.path, 0o755, listed.size, &mut input)?;
            ensure!(input.finish(&listed.path) == *listed, "{} changed while it was read", source.display());
        }
        Ok(archive.into_inner()?.flush()?)
    }

    /// Writes the bundle to a file, which appears only when it is whole.
    pub fn save(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let mode = std::os::unix::fs::PermissionsExt::from_mode(0o644);
            let beside = std::path::absolute(path)?.with_file_name("");
            let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(beside)?;
            self.write(&mut file)?;
            file.persist(path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The one architecture that all the files are built for.
fn architecture_of(sources: &BTreeMap<String, PathBuf>) -> Result<Architecture> {
    let mut examples = BTreeMap::new();
    for source in sources.values() {
        let found = elf_architecture(source);
        let found = found.with_context(|| format!("{} is not a program for 64-bit Linux", source.display()))?;
        examples.entry(found).or_insert(source.display());
    }
    if examples.len() > 1 {
        let each: Vec<String> = examples.iter().map(|(found, source)| format!("{source} is for {found}")).collect();
        bail!("a release has one architecture, but {}", each.join(" and "));
    }
    Ok(examples.into_keys().next().unwrap_or_default())
}

/// Reads `e_machine` from an ELF header.
fn elf_architecture(path: &Path) -> Option<Architecture> {
    let mut header = [0; 20];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    match (&header[..5], [header[18], header[19]]) {
        (b"\x7fELF\x02", [62, 0]) => Some(Architecture::X86_64),
        (b"\x7fELF\x02", [183, 0]) => Some(Architecture::Arm64),
        (b"\x7fELF\x02", [21, 0]) => Some(Architecture::Ppc64le),
        (b"\x7fELF\x02", [0, 22]) => Some(Architecture::S390x),
        _ => None,
    }
}
