//! A PostgreSQL under measurement: a new one on loopback, with its default settings, so that every commit is synced.

use std::{
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::Result;
use formwork_bundle::packages::output_of;
use tempfile::TempDir;

use super::process::{Server, free_port};
use crate::needs;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub server: Server,
    pub url: String,
    dir: TempDir,
}

/// One of PostgreSQL's programs, run by the owner of `dir` on the data in it.
fn program(name: &str, dir: &Path) -> Result<Command> {
    let owner = dir.metadata()?;
    let mut command = Command::new(needs::bin().join(name));
    command.current_dir(dir).env("PGDATA", "data").env("LC_ALL", "C").uid(owner.uid()).gid(owner.gid());
    Ok(command)
}

impl Postgres {
    pub fn start() -> Result<Self> {
        // On a disk, as /tmp may not be, and within the reach of another user, as the checkout may not be.
        let dir = TempDir::new_in("/var/tmp")?;
        if dir.path().metadata()?.uid() == 0 {
            std::os::unix::fs::chown(&dir, Some(NOBODY), Some(NOBODY))?;
        }
        output_of(program("initdb", dir.path())?.args(["--encoding=UTF8", "--username=formwork"]))?;
        let port = free_port()?;
        let mut serve = program("postgres", dir.path())?;
        serve.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).stderr(Stdio::null());
        let server = Server::start(&mut serve, port)?;
        let postgres = Self { server, url: format!("postgres://formwork@127.0.0.1:{port}/postgres"), dir };
        // It listens a moment before it takes connections.
        let mut ask = program("psql", postgres.dir.path())?;
        ask.args([&postgres.url, "--command=SELECT"]);
        for _ in 0..100 {
            if output_of(&mut ask).is_ok() {
                return Ok(postgres);
            }
            thread::sleep(Duration::from_millis(100));
        }
        output_of(&mut ask).map(|_| postgres)
    }
}

impl Drop for Postgres {
    /// Killing it would leave its shared memory behind.
    fn drop(&mut self) {
        let _ = program("pg_ctl", self.dir.path()).and_then(|mut it| output_of(it.args(["stop", "--mode=immediate"])));
    }
}
