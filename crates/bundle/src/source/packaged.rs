//! A release from packages: Kubernetes, runc, CoreDNS and Traefik from conda-forge, and etcd, containerd and the CNI
//! plugins from apt. Debian's newest runc needs a newer C library than many hosts have.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
    thread,
};

use anyhow::{Context, Result, anyhow};

use super::{Versions, Wanted, directory::version_in, from_directory};
use crate::{
    Contents, PROGRAMS,
    format::{ETCD_TOOLS, TRAEFIK},
    packages::{self, Apt},
};

const PLUGINS_PACKAGE: &str = "containernetworking-plugins";

/// The files stay in `scratch`, which must outlive the result.
pub fn from_packages(wanted: &Wanted, scratch: &Path, progress: &dyn Fn(&str)) -> Result<Contents> {
    let scratch = &scratch.canonicalize()?;
    let conda = scratch.join("conda");
    let debian = scratch.join("debian");
    let gathered = scratch.join("gathered");
    let kubernetes = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={wanted}"));
    let specs = [&kubernetes[..], &["runc", "coredns", "traefik=3"].map(String::from)].concat();

    progress(&format!("fetching Kubernetes {wanted} with conda, and etcd, containerd and the CNI plugins with apt"));
    let plugins_version = thread::scope(|scope| {
        let apt = scope.spawn(|| unpack_debian_parts(&debian));
        let installed = packages::conda(&specs, &conda);
        let plugins_version = apt.join().map_err(|_| anyhow!("unpacking Debian's packages crashed"))??;
        installed.map(|_| plugins_version)
    })?;

    progress("checksumming the release");
    fs::create_dir_all(gathered.join("lib"))?;
    symlink(debian.join("usr/lib/cni"), gathered.join("cni"))?;
    for tool in ETCD_TOOLS {
        symlink(debian.join("usr/bin").join(tool), gathered.join(tool))?;
    }
    symlink(conda.join("lib/libseccomp.so.2"), gathered.join("lib/libseccomp.so.2"))?;
    for program in PROGRAMS.iter().chain(&[TRAEFIK]) {
        let found = [conda.join("bin"), debian.join("usr/bin")].map(|dir| dir.join(program));
        let found = found.iter().find(|path| path.exists()).with_context(|| format!("no package has {program}"))?;
        symlink(found, gathered.join(program))?;
    }
    let mut runc = fs::read(conda.join("bin/runc"))?;
    if forget_prefix(&mut runc, &conda) {
        let mode = fs::metadata(conda.join("bin/runc"))?.permissions();
        fs::remove_file(gathered.join("runc"))?;
        fs::write(gathered.join("runc"), runc)?;
        fs::set_permissions(gathered.join("runc"), mode)?;
    }
    from_directory(&gathered, &Versions::from([("cni-plugins".into(), plugins_version)]))
}

/// Gives the version of the CNI plugins, which were built without it.
fn unpack_debian_parts(into: &Path) -> Result<String> {
    let apt = Apt::newest_suite()?;
    let packaged = apt.version_of(PLUGINS_PACKAGE)?;
    apt.unpack(&["containerd", "etcd-server", "etcd-client", PLUGINS_PACKAGE], into)?;
    // containerd's package has a plugin that fails on purpose, for containerd's own tests.
    let failing_plugin = into.join("usr/lib/cni/cni-bridge-fp");
    if failing_plugin.exists() {
        fs::remove_file(failing_plugin)?;
    }
    version_in(&packaged).with_context(|| format!("{PLUGINS_PACKAGE} has the unreadable version {packaged:?}"))
}

/// conda writes its environment's path into a program's library search path. On a node that directory could be
/// anyone's, and it would make every bundle differ, so the path becomes the release's own `lib`. runc starts each
/// container from a sealed copy of itself, which has no origin, so nodes link `/run/formwork/lib` there too.
fn forget_prefix(program: &mut [u8], prefix: &Path) -> bool {
    const OWN: &[u8] = b"/run/formwork/lib:$ORIGIN/../lib";
    let needle = prefix.join("lib");
    let needle = needle.as_os_str().as_bytes();
    let found = program.windows(needle.len()).position(|window| window[0] == b'/' && window == needle);
    let Some(start) = found.filter(|_| needle.len() >= OWN.len()) else { return false };
    program[start..].iter_mut().take_while(|byte| **byte != 0).for_each(|byte| *byte = 0);
    program[start..][..OWN.len()].copy_from_slice(OWN);
    true
}
