//! Gives a unit a program that SELinux lets systemd start. One in a home directory, as in `~/.cargo/bin`, it does not.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// A file that is made here gets the label of a program from its directory.
pub const COPY: &str = "/usr/local/bin/formwork";
/// The types of the files in the system's `bin` directories, and of the rest of /usr and /opt.
const STARTABLE_TYPES: [&str; 2] = ["bin_t", "usr_t"];

pub fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this program's path")
}

/// Goes by the file's label and not by its place, since a file that is moved keeps its label.
pub fn forbids_as_service(program: &Path) -> bool {
    let mut label = [0; 256];
    let Ok(length) = rustix::fs::getxattr(program, "security.selinux", &mut label[..]) else { return false };
    // A label is USER:ROLE:TYPE:LEVEL. A type that ends in `_exec_t` is one that a policy has made for a program.
    let label = String::from_utf8_lossy(&label[..length]);
    let file_type = label.trim_end_matches('\0').split(':').nth(2);
    file_type.is_some_and(|name| !STARTABLE_TYPES.contains(&name) && !name.ends_with("_exec_t"))
}

/// This program, or a copy of it at [`COPY`] if systemd could not start it.
pub fn program_for_unit() -> Result<PathBuf> {
    let program = this_program()?;
    if !forbids_as_service(&program) {
        return Ok(program);
    }
    let draft = Path::new(COPY).with_added_extension("new");
    fs::copy(&program, &draft)
        .and_then(|_| fs::rename(&draft, COPY))
        .with_context(|| format!("cannot write {COPY}"))?;
    eprintln!("SELinux lets systemd start no program like {}, so the service runs a copy: {COPY}", program.display());
    Ok(COPY.into())
}
