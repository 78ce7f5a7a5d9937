//! The lab's Formwork server: the ordinary `formwork serve`, listening on the gateway's address.

use std::{
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};

use crate::{Lab, SERVER, process};

const PORT: u16 = 8090;

impl Lab {
    /// The server's data directory, by which clients find it.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.join(SERVER).join("data")
    }

    /// Returns when the server takes connections.
    pub(crate) fn start_server(&self) -> Result<()> {
        let home = self.dir.join(SERVER);
        let _lock = process::lock(&home)?;
        if process::running(&home)?.is_some() {
            return Ok(());
        }
        let address = SocketAddr::new(self.family().gateway(), PORT);
        let mut serve = Command::new(self.formwork());
        serve.args(["serve", "--listen", &address.to_string(), "--data-dir"]).arg(self.data_dir());
        // Settings meant for the user's own server, such as its database, must not reach this one.
        serve.env_clear().envs(
            ["PATH", "RUST_LOG", "FORMWORK_CERTIFICATE_LIFETIME"]
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        serve.stdin(Stdio::null()).stdout(process::console(&home)?);
        self.on_lan(|| {
            let (mut child, _) = process::launch(&mut serve, &home)?;
            let deadline = Instant::now() + Duration::from_secs(60);
            while !self.data_dir().join("server.json").exists() || TcpStream::connect(address).is_err() {
                if let Some(status) = child.try_wait()? {
                    bail!("the lab's server ended ({status}): {}", process::log_tail(&home));
                }
                ensure!(Instant::now() < deadline, "the lab's server does not listen: {}", process::log_tail(&home));
                thread::sleep(Duration::from_millis(10));
            }
            Ok(())
        })
    }
}
