//! Files that get their names only when they are whole.

use std::{fs::File, io, path::Path};

use tempfile::NamedTempFile;

use crate::Error;

pub fn about(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        io::ErrorKind::StorageFull => Error::Full,
        _ => Error::Failed(format!("{}: {error}", path.display())),
    }
}

/// A private file beside `path`.
pub fn draft_of(path: &Path) -> Result<NamedTempFile, Error> {
    let beside = std::path::absolute(path).map(|path| path.with_file_name(""));
    beside.and_then(NamedTempFile::new_in).map_err(about(path))
}

/// Gives a finished draft its name, which nothing may have yet.
pub fn finish(draft: NamedTempFile, path: &Path) -> Result<(), Error> {
    let dir = draft.path().with_file_name("");
    draft.as_file().sync_all().map_err(about(path))?;
    draft.persist_noclobber(path).map_err(|refused| about(path)(refused.error))?;
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(about(path))
}
