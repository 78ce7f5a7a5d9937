//! Tells NetworkManager and systemd-networkd which links are the agent's, so that they neither configure nor flush them.
//!
//! The files are under /run, where they change nothing that an administrator has written, and a boot starts without.

use std::{
    fs::{self, DirBuilder, Permissions},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};

use crate::program::Program;

/// The pod network's tunnel and trial links, and the host's ends of the pods' veths as the CNI plugins name them.
const POD_LINKS: [&str; 2] = ["formwork*", "veth????????"];

struct Manager {
    /// A file that it makes when it starts.
    sign_of_life: &'static str,
    reload: (&'static str, &'static [&'static str]),
    files: &'static [File],
}

struct File {
    path: &'static str,
    /// Gives the content, from the names of the agent's links.
    content: fn(&[&str]) -> String,
}

const NETWORKD: Manager = Manager {
    sign_of_life: "/run/systemd/netif/state",
    reload: ("networkctl", &["reload"]),
    files: &[
        File {
            path: "/run/systemd/network/00-formwork.network",
            content: |links| format!("[Match]\nName={}\n\n[Link]\nUnmanaged=yes\n", links.join(" ")),
        },
        // Otherwise each restart of networkd removes the agent's routes from the host's own links.
        File {
            path: "/run/systemd/networkd.conf.d/50-formwork.conf",
            content: |_| "[Network]\nManageForeignRoutes=no\n".into(),
        },
    ],
};

const NETWORK_MANAGER: Manager = Manager {
    sign_of_life: "/run/NetworkManager/devices",
    reload: ("nmcli", &["general", "reload", "conf"]),
    files: &[File { path: "/run/NetworkManager/conf.d/50-formwork.conf", content: network_manager_settings }],
};

/// The first section takes effect at a reload. The second holds where /etc replaces the first one's list.
fn network_manager_settings(links: &[&str]) -> String {
    let names: Vec<String> = links.iter().map(|name| format!("interface-name:{name}")).collect();
    let names = names.join(",");
    format!("[keyfile]\nunmanaged-devices+={names}\n\n[device-formwork]\nmatch-device={names}\nmanaged=0\n")
}

/// Claims the pods' links and these, and gives up any others. It does nothing on a host that runs neither manager.
pub async fn claim(links: &[&str]) -> Result<()> {
    let links = [&POD_LINKS, links].concat();
    for manager in [NETWORKD, NETWORK_MANAGER] {
        if !Path::new(manager.sign_of_life).exists() {
            continue;
        }
        let mut has_changed = false;
        for file in manager.files {
            let content = (file.content)(&links);
            if !fs::read_to_string(file.path).is_ok_and(|present| present == content) {
                write_for_all(file.path.as_ref(), &content).with_context(|| format!("cannot write {}", file.path))?;
                has_changed = true;
            }
        }
        if has_changed {
            manager.reload().await;
        }
    }
    Ok(())
}

/// Takes back all that [`claim`] has said.
pub async fn give_up() -> Result<()> {
    for manager in [NETWORKD, NETWORK_MANAGER] {
        let written: Vec<&File> = manager.files.iter().filter(|file| Path::new(file.path).exists()).collect();
        for file in &written {
            fs::remove_file(file.path).with_context(|| format!("cannot remove {}", file.path))?;
        }
        if !written.is_empty() {
            manager.reload().await;
        }
    }
    Ok(())
}

impl Manager {
    /// One that does not run just now reads the files when it starts.
    async fn reload(&self) {
        let (program, arguments) = self.reload;
        if let Err(error) = Program::new(program, arguments).output().await {
            tracing::warn!("cannot tell the network manager which links are the agent's: {error:#}");
        }
    }
}

/// networkd reads its files as a user of its own.
fn write_for_all(path: &Path, content: &str) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path.with_file_name(""))?;
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}
