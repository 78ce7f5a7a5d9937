//! Bundles of tiny stand-ins, which have a program's header and nothing to run. The lab tests use real programs.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
    thread,
};

use formwork_api::{release::Release, vocabulary::Architecture};
use tempfile::{TempDir, tempdir};

use crate::{
    Contents, Error, PROGRAMS, ReleaseStore,
    format::{self, PLUGINS},
    parts::{self, PARTS},
    source::{self, Versions, Wanted},
};

const X86_64: u8 = 62;
const ARM64: u8 = 183;

fn program(machine: u8, body: &str) -> Vec<u8> {
    [b"\x7fELF\x02", &[0; 13][..], &[machine, 0], body.as_bytes()].concat()
}

fn directory(machine: u8) -> TempDir {
    let dir = tempdir().unwrap();
    let programs = PROGRAMS.iter().map(|name| format!("bin/{name}"));
    let others = PLUGINS.iter().map(|name| format!("cni/{name}")).chain(["lib/libseccomp.so.2".into()]);
    for path in programs.chain(others) {
        fs::create_dir_all(dir.path().join(&path).parent().unwrap()).unwrap();
        fs::write(dir.path().join(&path), program(machine, &format!("<{path}>"))).unwrap();
    }
    dir
}

fn versions(version: &str) -> Versions {
    let mut versions: Versions = PARTS.iter().map(|part| (part.name.into(), part.default.into())).collect();
    versions.insert("kubernetes".into(), version.into());
    versions
}

fn bundle_of(dir: &TempDir, version: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    source::from_directory(dir.path(), &versions(version)).unwrap().write(&mut bytes).unwrap();
    bytes
}

fn tar_of(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, bytes) in entries {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, path, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn store() -> (ReleaseStore, TempDir) {
    let dir = tempdir().unwrap();
    (ReleaseStore::open(dir.path()).unwrap(), dir)
}

/// Why a store refuses the bytes, having kept nothing of them.
fn refusal(bytes: &[u8]) -> String {
    let (store, dir) = store();
    let Err(Error::Invalid(reason)) = store.add(bytes) else { panic!("{} bytes were not refused", bytes.len()) };
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    reason
}

#[test]
fn a_shelved_bundle_gives_back_its_files() {
    let source = directory(X86_64);
    let (store, _dir) = store();
    for stray in ["cni/README.md", "cni/LICENSE", "cni/._ptp", "bin/kubeadm", "lib/notes.txt"] {
        fs::write(source.path().join(stray), "not part of a release").unwrap();
    }
    let release = store.add(&bundle_of(&source, "1.34.3")[..]).unwrap();
    assert_eq!((&*release.version, release.architecture), ("1.34.3", Architecture::X86_64));
    assert_eq!(release.files.len(), PROGRAMS.len() + PLUGINS.len() + 1);
    for file in &release.files {
        let path = store.path_of(&release, &file.path).unwrap();
        assert_eq!(fs::read(&path).unwrap(), fs::read(source.path().join(&file.path)).unwrap());
        assert_ne!(fs::metadata(path).unwrap().permissions().mode() & 0o100, 0);
    }
    assert_eq!(store.path_of(&release, "release.json"), None);
    assert_eq!(store.list().unwrap(), [release]);
}

#[test]
fn the_same_files_make_the_same_bundle_and_adding_it_again_changes_nothing() {
    let bundle = bundle_of(&directory(X86_64), "1.34.3");
    let (store, dir) = store();
    assert_eq!(bundle, bundle_of(&directory(X86_64), "1.34.3"));
    let zipped = gzip(&bundle);
    thread::scope(|scope| {
        for bytes in [&bundle, &zipped, &bundle, &zipped] {
            scope.spawn(|| store.add(&bytes[..]).unwrap());
        }
    });
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_version_is_never_replaced_until_it_is_removed() {
    let source = directory(X86_64);
    let (store, dir) = store();
    let first = store.add(&bundle_of(&source, "1.34.3")[..]).unwrap();
    fs::write(source.path().join("bin/etcd"), program(X86_64, "another etcd")).unwrap();
    let second = bundle_of(&source, "1.34.3");
    assert!(matches!(store.add(&second[..]), Err(Error::Conflict { .. })));
    assert_eq!(store.list().unwrap(), std::slice::from_ref(&first));

    assert!(matches!(store.remove("1.34.3", Architecture::Arm64), Err(Error::NotFound { .. })));
    assert!(matches!(store.remove("./1.34.3", Architecture::X86_64), Err(Error::NotFound { .. })));
    store.remove("1.34.3", Architecture::X86_64).unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    assert_ne!(store.add(&second[..]).unwrap(), first);
}

#[test]
fn releases_are_listed_by_number_and_half_written_ones_are_cleared() {
    let (store, dir) = store();
    // A release that is refused today stays readable where it is stored already.
    format::unpack(&bundle_of(&directory(ARM64), "1.9.0")[..], &dir.path().join("1.9.0-arm64")).unwrap();
    for version in ["1.34.10", "1.34.9", "1.34.10-rc.1"] {
        store.add(&bundle_of(&directory(ARM64), version)[..]).unwrap();
    }
    fs::create_dir_all(dir.path().join(".unfinished-crash/bin")).unwrap();
    let listed: Vec<String> =
        ReleaseStore::open(dir.path()).unwrap().list().unwrap().into_iter().map(|r| r.version).collect();
    assert_eq!(listed, ["1.9.0", "1.34.9", "1.34.10-rc.1", "1.34.10"]);
    assert!(!dir.path().join(".unfinished-crash").exists());
    store.remove("1.9.0", Architecture::Aarch64).unwrap();
}

fn bundle_with(components: &[(&str, &str)]) -> Vec<u8> {
    let mut known = versions("1.34.3");
    known.extend(components.iter().map(|(name, version)| (name.to_string(), version.to_string())));
    let mut bytes = Vec::new();
    source::from_directory(directory(X86_64).path(), &known).unwrap().write(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_bundle_that_cannot_work_is_refused_with_every_reason() {
    let reason = refusal(&bundle_with(&[("kubernetes", "1.30.14"), ("etcd", "3.3.25"), ("containerd", "1.5.9")]));
    for expected in ["kubernetes 1.30.14 cannot work: 1.31.0", "etcd 3.3.25 cannot", "containerd 1.5.9 cannot"] {
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
fn a_bundle_below_the_floors_and_without_etcds_tools_is_still_taken() {
    let old = [("etcd", "3.4.16"), ("containerd", "1.6.20"), ("cni-plugins", "1.3.0"), ("coredns", "1.8.4")];
    let release = store().0.add(&bundle_with(&old)[..]).unwrap();
    assert_eq!(parts::concerns(&release.components).len(), old.len());
}

#[test]
fn what_cannot_work_is_refused_before_any_download() {
    let scratch = tempdir().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("http://{}", listener.local_addr().unwrap());
    let wanted = "1.30.2".parse().unwrap();
    let no_download = |step: &str| panic!("{step}");
    let outcome = source::from_downloads(
        &wanted,
        &Versions::new(),
        Architecture::X86_64,
        Some(&mirror),
        scratch.path(),
        &no_download,
    );
    assert!(outcome.unwrap_err().is::<parts::Unworkable>());
}

#[test]
fn a_damaged_bundle_is_refused() {
    let bundle = bundle_of(&directory(X86_64), "1.34.3");
    let at = |text: &str| bundle.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    let mut flipped = bundle.clone();
    flipped[at("<bin/kubelet>")] ^= 1;
    assert_eq!(refusal(&flipped), "bin/kubelet does not match its checksum");
    assert!(refusal(&bundle[..at("<bin/etcd>")]).contains("cut short"));
    for length in (0..at("<lib/libseccomp.so.2>")).step_by(256) {
        refusal(&bundle[..length]);
    }
    assert!(refusal(b"<html>404</html>").contains("does not begin with release.json"));
}

#[test]
fn a_bundle_may_hold_only_what_it_lists_under_plain_names() {
    let source = directory(X86_64);
    let release = source::from_directory(source.path(), &versions("1.34.3")).unwrap().release().clone();
    let with = |change: fn(&mut Release), extra: &[(&str, &[u8])]| {
        let mut release = release.clone();
        change(&mut release);
        refusal(&tar_of(&[&[("release.json", &format::manifest_of(&release).unwrap()[..])], extra].concat()))
    };
    assert!(with(|release| release.files[0].path = "bin/../../x".into(), &[]).contains("not a plain name"));
    assert!(with(|release| release.version = "../1.34.3".into(), &[]).contains("not a Kubernetes version"));
    assert!(with(|release| release.files.push(release.files[0].clone()), &[]).contains("listed twice"));
    assert_eq!(with(|release| release.files.retain(|file| file.path != "bin/runc"), &[]), "it lacks bin/runc");
    assert!(with(|_| (), &[("bin/extra", b"x")]).contains("not a listed file"));
    assert!(refusal(&tar_of(&[("release.json", br#"{"format": 2}"#)])).contains("it has format 2"));
}

#[test]
fn a_directory_that_makes_no_release_says_why() {
    let why = |spoil: fn(&Path), known: &Versions| {
        let dir = directory(X86_64);
        spoil(dir.path());
        format!("{:#}", source::from_directory(dir.path(), known).unwrap_err())
    };
    let all = versions("1.34.3");
    let remove = |dir: &Path| ["bin/etcd", "cni/ptp"].iter().for_each(|path| fs::remove_file(dir.join(path)).unwrap());
    assert!(why(remove, &all).ends_with("it lacks bin/etcd, cni/ptp"));
    let mixed = why(|dir| fs::write(dir.join("bin/runc"), program(ARM64, "")).unwrap(), &all);
    assert!(mixed.contains("bin/runc is for arm64"), "{mixed}");
    assert!(why(|dir| fs::write(dir.join("bin/ctr"), "<html>").unwrap(), &all).contains("ctr is not a program"));
    assert!(why(|_| (), &Versions::new()).contains("--component kubernetes="));
}

#[test]
fn a_wanted_version_is_a_minor_or_exact() {
    let wanted = |text: &str| text.parse::<Wanted>();
    assert!(wanted(" v1.34\r\n").unwrap().matches("1.34.3"));
    assert!(!wanted("1.3").unwrap().matches("1.34.3") && !wanted("1.34.3").unwrap().matches("1.34.30"));
    for bad in ["", "1", "1.", "4.20", "latest", "1.34.x", "1.34/../x"] {
        assert!(wanted(bad).is_err(), "{bad}");
    }
}

/// The makers' files for arm64, under their names and with each one's way of publishing checksums.
fn makers_files() -> BTreeMap<String, Vec<u8>> {
    let sum = |bytes: &[u8]| hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes));
    let mut files = BTreeMap::from([("dl.k8s.io/release/stable-1.34.txt".into(), b"v1.34.7".to_vec())]);
    for name in PROGRAMS.iter().filter(|name| name.starts_with("kube")) {
        let path = format!("dl.k8s.io/release/v1.34.7/bin/linux/arm64/{name}");
        let bytes = program(ARM64, name);
        files.extend([(format!("{path}.sha256"), sum(&bytes).into()), (path, bytes)]);
    }
    let archive = |paths: &[&str]| {
        let bytes = program(ARM64, paths[0]);
        gzip(&tar_of(&paths.iter().map(|path| (*path, &bytes[..])).collect::<Vec<_>>()))
    };
    let assets = [
        (
            "etcd-io/etcd",
            "3.6.0",
            "etcd-v3.6.0-linux-arm64.tar.gz",
            "SHA256SUMS",
            archive(&["etcd-v3/etcd", "etcd-v3/etcdctl", "etcd-v3/etcdutl", "etcd-v3/README.md"]),
        ),
        (
            "containerd/containerd",
            "2.3.7",
            "containerd-static-2.3.7-linux-arm64.tar.gz",
            "{}.sha256sum",
            archive(&["bin/containerd", "bin/ctr", "bin/containerd-shim-runc-v2"]),
        ),
        ("opencontainers/runc", "1.4.4", "runc.arm64", "runc.sha256sum", program(ARM64, "runc")),
        (
            "containernetworking/plugins",
            "1.9.1",
            "cni-plugins-linux-arm64-v1.9.1.tgz",
            "{}.sha256",
            archive(&["./ptp", "./portmap", "./loopback", "./host-local", "./LICENSE"]),
        ),
        ("coredns/coredns", "1.14.7", "coredns_1.14.7_linux_arm64.tgz", "{}.sha256", archive(&["coredns"])),
        (
            "traefik/traefik",
            "3.7.1",
            "traefik_v3.7.1_linux_arm64.tar.gz",
            "traefik_v3.7.1_checksums.txt",
            archive(&["traefik", "LICENSE.md"]),
        ),
    ];
    for (repository, version, name, checksums, bytes) in assets {
        let folder = format!("github.com/{repository}/releases/download/v{version}");
        let shared = format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{}  another-{name}\n", sum(b""));
        let list = format!("{}{}  {name}\n", if checksums.contains("{}") { "" } else { &shared }, sum(&bytes));
        files.insert(format!("{folder}/{}", checksums.replace("{}", name)), list.into());
        files.insert(format!("{folder}/{name}"), bytes);
    }
    files
}

fn download(files: BTreeMap<String, Vec<u8>>, scratch: &Path) -> anyhow::Result<Contents> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("http://user:secret@{}/mirror/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
            let file = head[0].split(' ').nth(1).and_then(|path| files.get(path.strip_prefix("/mirror/")?));
            let (status, body) = file.map_or((404, &[][..]), |bytes| (200, bytes));
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())
                .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    let chosen = Versions::from([("etcd".into(), "3.6.0".into())]);
    source::from_downloads(&"1.34".parse().unwrap(), &chosen, Architecture::Aarch64, Some(&mirror), scratch, &|_| ())
}

#[test]
fn the_makers_downloads_make_a_release() {
    let scratch = tempdir().unwrap();
    let contents = download(makers_files(), scratch.path()).unwrap();
    let release = contents.release();
    assert_eq!((&*release.version, release.architecture), ("1.34.7", Architecture::Arm64));
    assert_eq!((&*release.components["etcd"], &*release.components["runc"]), ("3.6.0", "1.4.4"));
    let (tools, others): (Vec<&str>, Vec<&str>) =
        release.files.iter().map(|file| &*file.path).partition(|path| path.ends_with("tl") && path.contains("etcd"));
    assert_eq!(tools, ["bin/etcdctl", "bin/etcdutl"]);
    assert!(release.traefik().is_some() && others.len() == PROGRAMS.len() + PLUGINS.len() + 1, "{others:?}");
    contents.save(&scratch.path().join("bundle")).unwrap();
    assert_eq!(store().0.add(fs::File::open(scratch.path().join("bundle")).unwrap()).unwrap(), *release);
}

#[test]
fn every_download_must_be_there_and_match_its_published_checksum() {
    for path in makers_files().into_keys() {
        let name = path.rsplit('/').next().unwrap();
        for absent in [false, true] {
            let mut files = makers_files();
            files.insert(path.clone(), program(ARM64, "something else"));
            files.retain(|kept, _| !absent || *kept != path);
            let error = format!("{:#}", download(files, tempdir().unwrap().path()).unwrap_err());
            assert!(error.contains(name) && !error.contains("secret"), "{name}: {error}");
        }
    }
}
