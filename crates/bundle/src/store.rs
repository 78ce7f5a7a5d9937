//! The releases that a server holds: a directory for each, which appears and disappears whole.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use formwork_api::{release::Release, vocabulary::Architecture};

use crate::{Error, format, storage};

const UNFINISHED: &str = ".unfinished-";

/// Every method blocks. Only one process may use a store's directory, from any number of threads.
#[derive(Clone, Debug)]
pub struct ReleaseStore {
    dir: PathBuf,
}

impl ReleaseStore {
    /// Makes the directory if need be, and clears away what a crash left half done.
    pub fn open(dir: impl Into<PathBuf>) -> Result<Self, Error> {
        let store = Self { dir: dir.into() };
        fs::create_dir_all(&store.dir).map_err(storage(&store.dir))?;
        for path in store.entries()?.iter().filter(|path| is_unfinished(path)) {
            fs::remove_dir_all(path).map_err(storage(path))?;
        }
        Ok(store)
    }

    /// Only for reading one that a running server may have open.
    pub fn at(dir: &Path) -> Self {
        Self { dir: dir.into() }
    }

    /// Oldest version first.
    pub fn list(&self) -> Result<Vec<Release>, Error> {
        let finished = self.entries()?.into_iter().filter(|path| !is_unfinished(path) && path.is_dir());
        let mut releases = finished.filter_map(|path| read(&path).transpose()).collect::<Result<Vec<_>, _>>()?;
        sort(&mut releases);
        Ok(releases)
    }

    /// Checks every byte of a bundle, then shelves it. The same bundle again changes nothing.
    pub fn add(&self, bundle: impl Read) -> Result<Release, Error> {
        let staging = self.staging()?;
        let release = format::unpack(bundle, staging.path())?;
        crate::parts::ensure_workable(&release.components).map_err(|reasons| Error::Invalid(reasons.to_string()))?;
        let home = self.home(&release.version, release.architecture);
        // A rename never replaces a directory that has files, so of two uploads at once exactly one wins.
        match fs::rename(staging.path(), &home) {
            Ok(()) => format::sync(&self.dir).map(|()| release),
            Err(error) => match read(&home)? {
                Some(held) if held == release => Ok(release),
                Some(held) => Err(Error::Conflict { version: held.version, architecture: held.architecture }),
                None => Err(storage(home)(error)),
            },
        }
    }

    pub fn remove(&self, version: &str, architecture: Architecture) -> Result<(), Error> {
        let home = self.home(version, architecture);
        if !format::is_version(version) || !home.is_dir() {
            return Err(Error::NotFound { version: version.to_owned(), architecture });
        }
        let staging = self.staging()?;
        fs::rename(&home, staging.path()).map_err(storage(home))?;
        format::sync(&self.dir)
    }

    /// Where one of a release's files is; `None` if the release does not list it.
    pub fn path_of(&self, release: &Release, file: &str) -> Option<PathBuf> {
        let listed = release.files.iter().find(|listed| listed.path == file)?;
        Some(self.home(&release.version, release.architecture).join(&listed.path))
    }

    fn home(&self, version: &str, architecture: Architecture) -> PathBuf {
        self.dir.join(format!("{version}-{}", architecture.canonical()))
    }

    /// A directory that is not listed, and that the next start removes if a crash leaves it.
    pub fn staging(&self) -> Result<tempfile::TempDir, Error> {
        tempfile::TempDir::with_prefix_in(UNFINISHED, &self.dir).map_err(storage(&self.dir))
    }

    fn entries(&self) -> Result<Vec<PathBuf>, Error> {
        let entries = fs::read_dir(&self.dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        entries.map_err(storage(&self.dir))
    }
}

/// Oldest version first.
pub fn sort(releases: &mut [Release]) {
    releases.sort_by_cached_key(|release| {
        let numbers: Vec<u32> = release.version.split(['.', '-', '+']).take(3).flat_map(str::parse).collect();
        (numbers, !release.version.contains('-'), release.version.clone(), release.architecture)
    });
}

fn is_unfinished(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED))
}

fn read(home: &Path) -> Result<Option<Release>, Error> {
    let path = home.join(format::MANIFEST);
    match fs::read(&path) {
        Ok(bytes) => format::parse_manifest(&bytes).map(Some).map_err(|error| storage(path)(io::Error::other(error))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(storage(path)(error)),
    }
}
