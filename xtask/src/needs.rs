//! What tests and benchmarks need beyond Rust, and how each is had.
//!
//! Nearly everything goes in the download cache, and shows as a program in one directory that is put first on `PATH`.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use formwork_bundle::{
    cache,
    packages::{self, Apt, output_of, which},
    source,
};

use crate::oci;

pub enum Need {
    /// Root, and the program `ip`.
    Lab,
    /// Debian on x86-64, the only place whose packages have a User-mode Linux that can be a node.
    DebianOnX86,
    /// The bundle of [`source::cached_bundle`], with its kubectl, etcd and kube-apiserver.
    Release,
    /// Beside the tools' directory: a static `busybox`, and `busybox.tar`, the image `localhost/busybox:test`.
    PodImage,
    Conda {
        packages: &'static [&'static str],
        programs: &'static [&'static str],
    },
    /// A virtual environment.
    Python {
        packages: &'static [&'static str],
        programs: &'static [&'static str],
    },
    /// Debian packages, unpacked in the cache with the libraries that they need.
    Unpacked {
        packages: &'static [&'static str],
        programs: &'static [&'static str],
    },
    /// Debian packages for lab hosts to install, unpacked under this name beside the tools' directory.
    ForHosts {
        name: &'static str,
        packages: &'static [&'static str],
    },
    /// Debian packages that work only when installed on the machine, which takes root.
    Installed(&'static [&'static str]),
    /// The npm packages of `tests/browser`, in its `node_modules`.
    Npm,
    /// Beside the tools' directory, `formwork-earlier`: release 0.1.0, built from this repository's history.
    EarlierRelease,
}

const EARLIER_COMMIT: &str = "cfd775d";
/// Names a ready build of that commit.
const EARLIER_VARIABLE: &str = "FORMWORK_EARLIER_RELEASE";

pub const LAB: Need = Need::Lab;
pub const RELEASE: Need = Need::Release;
pub const POD_IMAGE: Need = Need::PodImage;
pub const OC: Need = Need::Conda { packages: &["openshift-cli=4.20"], programs: &["oc"] };
pub const PYTHON: Need = Need::Python {
    packages: &["aicli", "assisted-service-client", "kubernetes", "schemathesis", "ruff", "mypy", "types-PyYAML"],
    programs: &["python3", "aicli", "schemathesis", "ruff", "mypy"],
};
pub const POSTGRES: Need =
    Need::Conda { packages: &["postgresql=17"], programs: &["initdb", "postgres", "pg_ctl", "psql"] };
pub const HELM: Need = Need::Conda { packages: &["kubernetes-helm"], programs: &["helm"] };
pub const MINIO: Need = Need::Conda { packages: &["minio-server"], programs: &["minio"] };
pub const ETCDCTL: Need = Need::Unpacked { packages: &["etcd-client"], programs: &["etcdctl"] };
pub const PROMETHEUS: Need = Need::Unpacked { packages: &["prometheus"], programs: &["prometheus", "promtool"] };
pub const FIREWALLS: Need = Need::ForHosts { name: "firewalls", packages: &["firewalld", "ufw", "dbus"] };
pub const NETWORK_MANAGER: Need = Need::ForHosts { name: "network-manager", packages: &["network-manager"] };
/// For `tests/images/boot-own-kernel`.
pub const OWN_KERNEL: Need = Need::ForHosts {
    name: "own-kernel",
    packages: &["user-mode-linux", "kmod", "udev", "dbus", "systemd-resolved", "iptables"],
};
pub const IGNITION: Need = Need::Unpacked { packages: &["ignition"], programs: &["ignition-validate"] };
pub const XORRISO: Need = Need::Unpacked { packages: &["xorriso"], programs: &["xorriso"] };
/// What `tests/images/make-base-iso` needs beside xorriso.
pub const BASE_ISO: Need = Need::Installed(&["cpio", "isolinux", "syslinux-common"]);
pub const CHROMIUM: Need = Need::Installed(&["chromium"]);
pub const BUSYBOX: &[&str] = &["busybox-static"];

pub fn bin() -> PathBuf {
    cache::dir().join("tools/bin")
}

/// `PATH` with the tools first.
pub fn path() -> Result<OsString> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([bin()].into_iter().chain(env::split_paths(&inherited)))?)
}

impl Need {
    /// Why this machine cannot meet the need, if it cannot.
    pub fn obstacle(&self) -> Option<String> {
        let without_apt = |packages: &[&str]| which("apt-get").is_none().then(|| format!("{packages:?} need apt"));
        match self {
            Self::Lab => formwork_lab::obstacle(),
            Self::DebianOnX86 => {
                let fits = packages::os_release("ID") == "debian" && env::consts::ARCH == "x86_64";
                (!fits).then(|| "it needs Debian on x86-64".into())
            }
            Self::Release => None,
            Self::EarlierRelease if env::var_os(EARLIER_VARIABLE).is_some() => None,
            Self::EarlierRelease => output_of(Command::new("git").args(["cat-file", "commit", EARLIER_COMMIT]))
                .err()
                .map(|_| format!("it needs a clone that has the commit {EARLIER_COMMIT}")),
            Self::PodImage => without_apt(BUSYBOX),
            Self::Conda { packages, .. } => {
                packages::conda_client().is_none().then(|| format!("{packages:?} need micromamba, mamba or conda"))
            }
            Self::Python { .. } => which("python3").is_none().then(|| "it needs python3".into()),
            Self::Npm => which("npm").is_none().then(|| "it needs Node.js and npm".into()),
            Self::Unpacked { packages, .. } | Self::ForHosts { packages, .. } => without_apt(packages),
            Self::Installed(packages) => without_apt(packages).or_else(|| {
                let missing = missing(packages);
                formwork_lab::obstacle()
                    .filter(|_| !missing.is_empty())
                    .map(|_| format!("installing {missing:?} needs root"))
            }),
        }
    }

    pub fn meet(&self) -> Result<()> {
        fs::create_dir_all(bin())?;
        match self {
            Self::DebianOnX86 => Ok(()),
            Self::Lab if which("ip").is_some() => Ok(()),
            Self::Lab => Self::Installed(&["iproute2"]).meet(),
            Self::Release => offer(&["kubectl", "etcd", "kube-apiserver"], &[release()?.join("bin")], &[]),
            Self::PodImage => {
                let busybox = [("bin/busybox".into(), debian(BUSYBOX)?.join("usr/bin/busybox"))];
                replace(&bin().with_file_name("busybox"), |draft| Ok(fs::copy(&busybox[0].1, draft).map(drop)?))?;
                let mut image = oci::Image::new("localhost/busybox:test", &busybox);
                image.entrypoint = &["/bin/busybox"];
                replace(&bin().with_file_name("busybox.tar"), |draft| image.write(draft))
            }
            Self::Conda { packages, programs } => offer(programs, &[conda(packages)?.join("bin")], &[]),
            Self::Python { packages, programs } => {
                let home = entry("python", packages, |home| {
                    output_of(Command::new("python3").args(["-m", "venv"]).arg(home))?;
                    output_of(Command::new(home.join("bin/pip")).args(["install", "--quiet"]).args(*packages)).map(drop)
                })?;
                offer(programs, &[home.join("bin")], &[])
            }
            Self::Unpacked { packages, programs } => {
                let usr = debian(packages)?.join("usr");
                offer(programs, &[usr.join("bin"), usr.join("sbin")], &[libraries(&usr)])
            }
            Self::ForHosts { name, packages } => {
                let unpacked = debian(packages)?;
                replace(&bin().with_file_name(name), |draft| Ok(std::os::unix::fs::symlink(unpacked, draft)?))
            }
            Self::Installed(packages) => install(packages),
            Self::EarlierRelease if env::var_os(EARLIER_VARIABLE).is_some() => Ok(()),
            Self::EarlierRelease => {
                let program = entry("formwork", &[EARLIER_COMMIT], build_earlier_release)?.join("formwork");
                replace(&bin().with_file_name("formwork-earlier"), |draft| {
                    Ok(std::os::unix::fs::symlink(program, draft)?)
                })
            }
            Self::Npm => {
                let (lock, met) =
                    (fs::read("tests/browser/package-lock.json")?, "tests/browser/node_modules/.lock-met");
                if fs::read(met).is_ok_and(|old| old == lock) {
                    return Ok(());
                }
                output_of(
                    Command::new("npm").args(["ci", "--no-audit", "--ignore-scripts"]).current_dir("tests/browser"),
                )?;
                Ok(fs::write(met, lock)?)
            }
        }
    }
}

pub fn bundle() -> Result<PathBuf> {
    bundle_of(source::DEFAULT_VERSION)
}

pub fn bundle_of(version: &str) -> Result<PathBuf> {
    source::cached_bundle(&version.parse().map_err(anyhow::Error::msg)?, &|step| eprintln!("{step}"))
}

/// The directory of the release's files.
pub fn release() -> Result<PathBuf> {
    release_of(source::DEFAULT_VERSION)
}

pub fn release_of(version: &str) -> Result<PathBuf> {
    let bundle = bundle_of(version)?;
    entry("release", &[&bundle.to_string_lossy()], |home| {
        Ok(formwork_bundle::unpack(File::open(&bundle)?, home).map(drop)?)
    })
}

/// Leaves the program alone in `home`.
fn build_earlier_release(home: &Path) -> Result<()> {
    let source = tempfile::tempdir_in(home)?;
    let archive = source.path().join("source.tar");
    output_of(Command::new("git").args(["archive", EARLIER_COMMIT, "--output"]).arg(&archive))?;
    tar::Archive::new(File::open(&archive)?).unpack(&source)?;
    let build = ["build", "--locked", "--bin", "formwork", "--target-dir", "target"];
    crate::run(crate::cargo().args(build).current_dir(&source))?;
    Ok(fs::rename(source.path().join("target/debug/formwork"), home.join("formwork"))?)
}

pub fn conda(packages: &[&str]) -> Result<PathBuf> {
    Ok(entry("conda", packages, |home| packages::conda(packages, &home.join("env")).map(drop))?.join("env"))
}

pub fn debian(packages: &[&str]) -> Result<PathBuf> {
    entry("debian", packages, |home| Apt::own_suite()?.unpack_with_needs(packages, home))
}

/// Where Debian keeps libraries under a `usr`.
pub fn libraries(usr: &Path) -> PathBuf {
    usr.join(format!("lib/{}-linux-gnu", env::consts::ARCH))
}

/// A cache entry named for its packages, so that a changed list is fetched anew.
fn entry(kind: &str, packages: &[&str], fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let list = packages.join(" ");
    cache::entry(&format!("tools-{kind}-{}", &oci::sha256(list.as_bytes())[..8]), |home| {
        eprintln!("fetching for {kind}: {list}");
        fill(home)
    })
}

/// Puts a script for each program in the tools' directory. A link would not do: Python finds its environment by the
/// path that it was called by.
fn offer(programs: &[&str], dirs: &[PathBuf], libraries: &[PathBuf]) -> Result<()> {
    let quoted = |path: &PathBuf| Ok::<_, anyhow::Error>(shlex::try_quote(&path.to_string_lossy())?.into_owned());
    for program in programs {
        let found = dirs.iter().map(|dir| dir.join(program)).find(|path| path.exists());
        let found = found.with_context(|| format!("its packages do not have {program}"))?;
        let setting = libraries.first().map(quoted).transpose()?.map(|dir| format!("LD_LIBRARY_PATH={dir} "));
        let script = format!("#!/bin/sh\n{}exec {} \"$@\"\n", setting.unwrap_or_default(), quoted(&found)?);
        replace(&bin().join(program), |draft| {
            fs::write(draft, script)?;
            Ok(fs::set_permissions(draft, fs::Permissions::from_mode(0o755))?)
        })?;
    }
    Ok(())
}

/// Tests of another checkout may be using the file.
fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let draft = path.with_extension(std::process::id().to_string());
    write(&draft)?;
    Ok(fs::rename(draft, path)?)
}

fn missing<'a>(packages: &[&'a str]) -> Vec<&'a str> {
    let status =
        |package: &str| output_of(Command::new("dpkg-query").args(["-W", "-f", "${db:Status-Status}", package]));
    packages.iter().copied().filter(|package| !status(package).is_ok_and(|said| said == "installed")).collect()
}

fn install(packages: &[&str]) -> Result<()> {
    let missing = missing(packages);
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing on this machine: {}", missing.join(" "));
    // One source that is out of reach fails the update, and may well not matter to the install.
    let _ = output_of(Command::new("apt-get").arg("update"));
    let mut apt = Command::new("apt-get");
    apt.args(["install", "--yes", "--no-install-recommends", "--no-remove", "-o", "DPkg::Lock::Timeout=300"])
        .args(missing);
    output_of(apt.env("DEBIAN_FRONTEND", "noninteractive")).map(drop)
}
