//! A release from programs that are already in a directory.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

use super::Versions;
use crate::{Contents, PROGRAMS, format};

/// Which file tells each component's version, and when asked how.
const PROBES: [(&str, &str, &[&str]); 7] = [
    ("kubernetes", "bin/kubelet", &["--version"]),
    ("etcd", "bin/etcd", &["--version"]),
    ("containerd", "bin/containerd", &["--version"]),
    ("runc", "bin/runc", &["--version"]),
    ("cni-plugins", "cni/ptp", &[]),
    ("coredns", "bin/coredns", &["-version"]),
    ("traefik", "bin/traefik", &["version"]),
];

/// Takes programs from `dir` or `dir/bin`, every plugin in `dir/cni` and every library in `dir/lib`.
/// The programs are run to learn any version that `known` lacks.
pub fn from_directory(dir: &Path, known: &Versions) -> Result<Contents> {
    ensure!(dir.is_dir(), "{} is not a directory", dir.display());
    let dir = &std::path::absolute(dir)?;
    let mut sources = BTreeMap::new();
    for program in PROGRAMS.iter().chain(format::ETCD_TOOLS).chain(&[format::TRAEFIK]) {
        let found = [dir.join("bin").join(program), dir.join(program)].into_iter().find(|path| path.is_file());
        sources.extend(found.map(|path| (format!("bin/{program}"), path)));
    }
    sources.extend(files_in(&dir.join("cni"), "cni", |name| !name.contains('.') && name != "LICENSE"));
    sources.extend(files_in(&dir.join("lib"), "lib", |name| name.starts_with("lib") && name.contains(".so")));
    if let Some(problem) = format::lacking(|path| sources.contains_key(path)) {
        bail!("{} makes no release: {problem}", dir.display());
    }

    let mut versions = known.clone();
    for (component, path, arguments) in PROBES {
        if !sources.contains_key(path) {
            versions.remove(component);
        }
        if !sources.contains_key(path) || known.contains_key(component) {
            continue;
        }
        let mut command = Command::new(&sources[path]);
        command.args(arguments).env("LD_LIBRARY_PATH", dir.join("lib")).stdin(Stdio::null());
        let output = command.output().map_err(anyhow::Error::from).and_then(|output| {
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let first = said.lines().next().unwrap_or_default();
            version_in(first).filter(|_| output.status.success()).with_context(|| format!("it said {first:?}"))
        });
        let version = output.with_context(|| {
            format!("cannot learn the version of {}: give it as --component {component}=X.Y.Z", sources[path].display())
        })?;
        versions.insert(component.to_owned(), version);
    }
    Contents::new(sources, versions)
}

fn files_in(dir: &Path, folder: &str, wanted: impl Fn(&str) -> bool) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let named = entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())));
    let kept = named.filter(|(name, path)| wanted(name) && path.is_file());
    kept.map(|(name, path)| (format!("{folder}/{name}"), path)).collect()
}

/// The first word of a line that is a version, without a distribution's own suffix.
pub(super) fn version_in(line: &str) -> Option<String> {
    let words = line.split_whitespace().map(|word| word.trim_start_matches(|c: char| !c.is_ascii_digit()));
    words.filter_map(|word| word.split(['~', '+']).next()).find(|word| format::is_version(word)).map(Into::into)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_each_programs_way_of_saying_its_version() {
        for (line, version) in [
            ("Kubernetes v1.34.3", Some("1.34.3")),
            ("Kubernetes v1.35.0-rc.1", Some("1.35.0-rc.1")),
            ("etcd Version: 3.5.16", Some("3.5.16")),
            ("containerd github.com/containerd/containerd 1.7.24~ds1 1.7.24~ds1-6", Some("1.7.24")),
            ("containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7", Some("2.1.4")),
            ("runc version 1.1.15+ds1", Some("1.1.15")),
            ("CoreDNS-1.8.4", Some("1.8.4")),
            ("CNI bridge plugin version unknown", None),
        ] {
            assert_eq!(super::version_in(line).as_deref(), version, "{line}");
        }
    }
}
