//! A real PostgreSQL of a test's own, on a Unix socket in a temporary directory. `initdb` and `postgres` come from PATH.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub dir: TempDir,
    /// More arguments for `postgres`.
    pub options: Vec<String>,
    process: Option<Child>,
}

impl Postgres {
    pub fn new() -> Self {
        let mut postgres = Self { dir: TempDir::new().unwrap(), options: Vec::new(), process: None };
        if postgres.dir.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(&postgres.dir, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let made =
            postgres.command("initdb").args(["--no-sync", "-E", "UTF8", "-U", "formwork", "data"]).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        postgres.start();
        postgres
    }

    /// A program run as the directory's owner, in it.
    pub fn command(&self, program: &str) -> Command {
        let (mut command, owner) = (Command::new(program), fs::metadata(&self.dir).unwrap());
        command.current_dir(&self.dir).env("LC_ALL", "C").uid(owner.uid()).gid(owner.gid());
        command
    }

    pub fn url(&self) -> String {
        format!("postgres:///postgres?user=formwork&host={}", self.dir.path().display())
    }

    pub fn start(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", "", "-k"]).arg(self.dir.path()).args(&self.options);
        let process = self.process.insert(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let ready = lines.by_ref().inspect(|line| eprintln!("{line}")).any(|line| line.contains("is ready to accept"));
        assert!(ready, "PostgreSQL did not start");
        std::thread::spawn(move || lines.filter(|line| line.contains("ERROR")).for_each(|line| eprintln!("{line}")));
    }

    /// As a crash: nothing is flushed, and the next start recovers from the log.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let stopped = self.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate", "-W"]).output();
            assert!(stopped.unwrap().status.success());
            process.wait().unwrap();
        }
    }

    /// What the statement gives, as text.
    pub fn sql(&self, statement: &str) -> String {
        let output = self.command("psql").args([&self.url(), "-Atc", statement]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
