//! A DHCP server on the lab's LAN.

use std::{
    fs,
    process::{Child, Stdio},
};

use formwork_lab::OUTSIDE;
use tempfile::TempDir;

use crate::rig::{Rig, tool};

/// It runs until this is dropped.
pub struct Dhcp {
    server: Child,
    _files: TempDir,
}

impl Dhcp {
    /// Leases one address to one MAC, and answers nobody else.
    pub fn start(rig: &Rig, mac: &str, address: &str) -> Self {
        let files = TempDir::new().unwrap();
        let settings = format!(
            "interface lan0\nstart {address}\nend {address}\nstatic_lease {mac} {address}\nlease_file /dev/null\n\
             pidfile {}\noption subnet 255.255.255.0\noption router 192.0.2.1\noption dns 192.0.2.1\noption lease 3600\n",
            files.path().join("pid").display()
        );
        let settings_file = files.path().join("udhcpd.conf");
        fs::write(&settings_file, settings).unwrap();
        let mut command = rig.open().command(OUTSIDE, tool("busybox"));
        command.args(["udhcpd", "-f"]).arg(settings_file).stdout(Stdio::null()).stderr(Stdio::null());
        Self { server: command.spawn().unwrap(), _files: files }
    }
}

impl Drop for Dhcp {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
