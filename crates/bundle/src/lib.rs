//! Release bundles: the programs that Kubernetes nodes run, in one checksummed file.
//!
//! [`source`] gathers the programs, [`Contents`] writes the file, and a [`ReleaseStore`] keeps the releases that a server
//! hands out. A bundle's checksums guard against damage; they do not say who made it.

pub mod cache;
mod contents;
mod format;
pub mod packages;
pub mod parts;
pub mod source;
mod store;
#[cfg(test)]
mod tests;

use std::{io, path::PathBuf};

pub use contents::Contents;
pub use format::{PROGRAMS, take_file, unpack};
use formwork_api::vocabulary::Architecture;
pub use store::{ReleaseStore, sort};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The sender's fault.
    #[error("this is not a usable release bundle: {0}")]
    Invalid(String),
    #[error("release {version} for {architecture} is here already, with other contents: remove it first")]
    Conflict { version: String, architecture: Architecture },
    #[error("there is no release {version} for {architecture}")]
    NotFound { version: String, architecture: Architecture },
    #[error("cannot use {}", path.display())]
    Storage { path: PathBuf, source: io::Error },
}

fn storage(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Storage { path: path.into(), source }
}
