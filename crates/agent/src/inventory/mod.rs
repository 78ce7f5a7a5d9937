//! Describes the host, from sysfs, procfs and netlink alone. The same host gives the same inventory each time.

pub mod disks;
pub mod machine;
mod network;

use std::path::Path;

use anyhow::Result;
use formwork_api::agent::inventory::Inventory;

use crate::{blocking, net::netlink::Netlink};

pub async fn take() -> Result<Inventory> {
    let netlink = Netlink::open()?;
    let links = netlink.links().await?;
    let routes = netlink.routes().await?;
    blocking(move || {
        let root = Path::new("/");
        let (disks, truncation) = disks::list(root);
        Ok(Inventory {
            interfaces: network::interfaces(root, &links),
            routes: network::routes(&links, &routes),
            disks,
            truncation,
            ..machine::describe(root)
        })
    })
    .await
}

/// A directory that stands for `/`, with these files in it.
#[cfg(test)]
fn fake_root(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}
