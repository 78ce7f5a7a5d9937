//! The bundle file: a tar archive, gzipped or not, whose first entry lists all the others with their checksums.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use formwork_api::release::{Release, ReleaseFile};
use ring::digest;
use serde::{Deserialize, Serialize};

use crate::{Error, storage};

/// The programs that every release has in `bin/`.
pub const PROGRAMS: &[&str] = &[
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kube-proxy",
    "kubectl",
    "etcd",
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "runc",
    "coredns",
];
/// The programs for looking after etcd by hand. A release works without them.
pub(crate) const ETCD_TOOLS: &[&str] = &["etcdctl", "etcdutl"];
/// A release works without it too.
pub(crate) const TRAEFIK: &str = "traefik";
/// The plugins without which no pod starts. A release may have more in `cni/`.
pub(crate) const PLUGINS: &[&str] = &["host-local", "loopback", "portmap", "ptp"];
const FOLDERS: [&str; 3] = ["bin", "cni", "lib"];

pub(crate) const MANIFEST: &str = "release.json";
const FORMAT: u64 = 1;
const MANIFEST_LIMIT: u64 = 1 << 20;
const BUFFER: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u64,
    release: Release,
}

pub(crate) fn manifest_of(release: &Release) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Manifest { format: FORMAT, release: release.clone() })?)
}

pub(crate) fn parse_manifest(bytes: &[u8]) -> Result<Release, Error> {
    let unreadable = |error: serde_json::Error| Error::Invalid(format!("its {MANIFEST} cannot be read: {error}"));
    let document: serde_json::Value = serde_json::from_slice(bytes).map_err(unreadable)?;
    if document["format"] != FORMAT {
        let found = &document["format"];
        return Err(Error::Invalid(format!("it has format {found}, and this Formwork reads format {FORMAT}")));
    }
    let Manifest { mut release, .. } = serde_json::from_value(document).map_err(unreadable)?;
    release.architecture = release.architecture.canonical();
    match &problems(&release)[..] {
        [] => Ok(release),
        found => Err(Error::Invalid(found.join("; "))),
    }
}

/// Whether `version` is three numbers, with or without a suffix such as `-rc.1`.
pub(crate) fn is_version(version: &str) -> bool {
    let (numbers, suffix) = version.split_at(version.find(['-', '+']).unwrap_or(version.len()));
    let is_number = |part: &str| part.parse::<u32>().is_ok();
    numbers.split('.').count() == 3 && numbers.split('.').all(is_number) && (suffix.is_empty() || is_plain(suffix))
}

fn is_plain(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
    (1..=80).contains(&name.len()) && !name.starts_with('.') && name.chars().all(allowed)
}

/// Everything that is wrong with a list of contents. Its version and paths become file names, on hosts too.
pub(crate) fn problems(release: &Release) -> Vec<String> {
    let mut found = Vec::new();
    if !is_version(&release.version) {
        found.push(format!("{:?} is not a Kubernetes version such as 1.34.3", release.version));
    }
    let mut paths = BTreeSet::new();
    for ReleaseFile { path, .. } in &release.files {
        if !path.split_once('/').is_some_and(|(folder, name)| FOLDERS.contains(&folder) && is_plain(name)) {
            found.push(format!("{path:?} is not a plain name in bin/, cni/ or lib/"));
        }
        if !paths.insert(path.as_str()) {
            found.push(format!("{path:?} is listed twice"));
        }
    }
    found.extend(lacking(|path| paths.contains(path)));
    found
}

/// Names the required files for which `has` is false.
pub(crate) fn lacking(has: impl Fn(&str) -> bool) -> Option<String> {
    let programs = PROGRAMS.iter().map(|name| format!("bin/{name}"));
    let required = programs.chain(PLUGINS.iter().map(|name| format!("cni/{name}")));
    let missing: Vec<String> = required.filter(|path| !has(path)).collect();
    (!missing.is_empty()).then(|| format!("it lacks {}", missing.join(", ")))
}

/// Passes bytes through, and takes their size and checksum.
pub(crate) struct Digesting<R> {
    inner: R,
    context: digest::Context,
    size: u64,
}

impl<R: Read> Digesting<R> {
    pub(crate) fn new(inner: R) -> Self {
        Self { inner, context: digest::Context::new(&digest::SHA256), size: 0 }
    }

    pub(crate) fn finish(self, path: &str) -> ReleaseFile {
        ReleaseFile { path: path.to_owned(), size: self.size, sha256: hex::encode(self.context.finish()) }
    }
}

impl<R: Read> Read for Digesting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.context.update(&buffer[..count]);
        self.size += count as u64;
        Ok(count)
    }
}

fn archive<'a>(bundle: impl Read + 'a) -> Result<tar::Archive<Box<dyn Read + 'a>>, Error> {
    let mut input = BufReader::with_capacity(BUFFER, bundle);
    let gzipped = input.fill_buf().map_err(damaged)?.first() == Some(&0x1f);
    Ok(tar::Archive::new(if gzipped { Box::new(flate2::bufread::MultiGzDecoder::new(input)) } else { Box::new(input) }))
}

/// Copies one file out of a bundle that has been checked already.
pub fn take_file(bundle: &Path, path: &str, to: &Path) -> Result<(), Error> {
    let mut archive = archive(File::open(bundle).map_err(storage(bundle))?)?;
    let mut entries = archive.entries().map_err(damaged)?.map_while(Result::ok);
    let entry = entries.find(|entry| *entry.path_bytes() == *path.as_bytes());
    entry.ok_or_else(|| Error::Invalid(format!("it lacks {path}")))?.unpack(to).map(drop).map_err(storage(to))
}

/// Checks a bundle and puts its files in the directory `into`, on disk by the time that this returns.
/// The list of contents is written last, so a directory that has one is whole.
pub fn unpack(bundle: impl Read, into: &Path) -> Result<Release, Error> {
    let mut archive = archive(bundle)?;
    let mut entries = archive.entries().map_err(damaged)?.raw(true);

    let first = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let first = first.ok_or_else(|| {
        Error::Invalid(format!("it does not begin with {MANIFEST}; make one with `formwork release add --write FILE`"))
    })?;
    let mut manifest = Vec::new();
    first.take(MANIFEST_LIMIT).read_to_end(&mut manifest).map_err(damaged)?;
    let release = parse_manifest(&manifest)?;

    let folders = FOLDERS.map(|folder| into.join(folder));
    for folder in &folders {
        fs::create_dir_all(folder).map_err(storage(folder))?;
    }
    let mut awaited: BTreeMap<&str, &ReleaseFile> = release.files.iter().map(|file| (&*file.path, file)).collect();
    let mut written = Vec::new();
    for entry in entries {
        let entry = entry.map_err(damaged)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let listed = awaited.remove(&*path).filter(|_| entry.header().entry_type().is_file());
        let listed = listed.ok_or_else(|| Error::Invalid(format!("it holds {path:?}, which is not a listed file")))?;
        written.push(into.join(&path));
        extract(entry, listed, &into.join(&path))?;
    }
    if let Some(path) = awaited.keys().next() {
        return Err(Error::Invalid(format!("it ends before {path}: it was cut short")));
    }
    written.iter().chain(&folders).try_for_each(|path| sync(path))?;
    let path = into.join(MANIFEST);
    fs::write(&path, manifest).map_err(storage(&path))?;
    sync(&path)?;
    sync(into)?;
    Ok(release)
}

fn extract(entry: impl Read, listed: &ReleaseFile, to: &Path) -> Result<(), Error> {
    let mut file = File::options().write(true).create_new(true).mode(0o755).open(to).map_err(storage(to))?;
    let mut input = Digesting::new(entry.take(listed.size + u64::from(listed.size < u64::MAX)));
    let mut buffer = vec![0; BUFFER];
    loop {
        match input.read(&mut buffer).map_err(damaged)? {
            0 => break,
            count => file.write_all(&buffer[..count]).map_err(storage(to))?,
        }
    }
    let found = input.finish(&listed.path);
    let path = &listed.path;
    if found.size < listed.size {
        Err(Error::Invalid(format!("{path} has {} of its {} bytes: it was cut short", found.size, listed.size)))
    } else if found != *listed {
        Err(Error::Invalid(format!("{path} does not match its checksum")))
    } else {
        Ok(())
    }
}

pub(crate) fn sync(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|file| file.sync_all()).map_err(storage(path))
}

fn damaged(error: io::Error) -> Error {
    Error::Invalid(format!("it is damaged or was cut short ({error})"))
}
