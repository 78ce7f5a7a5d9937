//! The files that a host keeps from one boot to the next.

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use anyhow::Result;

use super::{Host, Init, init::SERVICES, systemd};
use crate::Lab;

pub(super) fn furnish(lab: &Lab, host: &Host) -> Result<()> {
    let home = lab.home(&host.name);
    let root = lab.root(&host.name);
    let folders = "dev home mnt opt proc root run srv sys tmp usr var/lib var/log var/tmp";
    for folder in folders.split(' ').chain([SERVICES.trim_start_matches('/')]) {
        fs::create_dir_all(root.join(folder))?;
    }
    for folder in ["usr-changes", "usr-work"] {
        fs::create_dir(home.join(folder))?;
    }
    for shared in ["tmp", "var/tmp"] {
        fs::set_permissions(root.join(shared), fs::Permissions::from_mode(0o1777))?;
    }
    for merged in ["bin", "sbin", "lib", "lib64"] {
        if let Ok(target) = fs::read_link(Path::new("/").join(merged)) {
            symlink(target, root.join(merged))?;
        }
    }
    symlink("../run", root.join("var/run"))?;
    symlink("../proc/self/mounts", root.join("etc/mtab"))?;

    let own: String = lab.addresses(host).iter().map(|net| format!("{} {}\n", net.addr(), host.name)).collect();
    let files = [
        ("hostname", format!("{}\n", host.name)),
        ("machine-id", format!("{}\n", host.uuid.simple())),
        ("hosts", format!("127.0.0.1 localhost\n::1 localhost\n{own}")),
        ("resolv.conf", format!("nameserver {}\n", lab.family().gateway())),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ("passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n".into()),
        ("group", "root:x:0:\nnogroup:x:65534:\n".into()),
    ];
    for (name, text) in files {
        fs::write(root.join("etc").join(name), text)?;
    }
    if host.init == Init::Systemd {
        systemd::furnish(&root)?;
    }
    Ok(File::create(home.join("disk.img"))?.set_len(host.disk_bytes)?)
}
