//! The parts of a release: which versions are downloaded, which cannot work, and which are not safe to run.

use std::{collections::BTreeMap, fmt};

/// Versions by the names of [`PARTS`].
pub type Versions = BTreeMap<String, String>;

/// One row of [`PARTS`].
#[derive(Debug)]
pub struct Part {
    pub name: &'static str,
    /// What is downloaded when no version is named.
    pub default: &'static str,
    /// Anything older cannot work, and is refused.
    oldest: Number,
    /// What older versions lack.
    needed_for: &'static str,
    /// The first safe patch of each minor version, oldest first. Later minor versions are safe from their start.
    floors: &'static [Number],
    /// What is wrong below the floors.
    fault: &'static str,
    /// The newest minor version that Formwork's flags were checked against, where newer ones are apt to drop some.
    newest: Option<Minor>,
}

pub const KUBERNETES: Part = Part {
    name: "kubernetes",
    default: "1.34",
    oldest: Number::new(1, 31, 0),
    needed_for: "kube-proxy's nftables mode",
    floors: &[],
    fault: "",
    newest: Some(Minor(1, 36)),
};

pub const ETCD: Part = Part {
    name: "etcd",
    default: "3.6.17",
    oldest: Number::new(3, 4, 0),
    needed_for: "members that join as learners",
    floors: &[Number::new(3, 5, 25), Number::new(3, 6, 6)],
    fault: "has faults in recovering a cluster from one member",
    newest: None,
};

pub const CONTAINERD: Part = Part {
    name: "containerd",
    default: "2.3.7",
    oldest: Number::new(1, 6, 0),
    needed_for: "the runtime interface that the kubelet speaks",
    floors: &[Number::new(2, 0, 10), Number::new(2, 1, 9), Number::new(2, 2, 5), Number::new(2, 3, 2)],
    fault: "gets no more fixes, or lets an image's label run commands as the host's root (CVE-2026-53488)",
    newest: None,
};

pub const RUNC: Part = Part {
    name: "runc",
    default: "1.4.4",
    oldest: Number::new(1, 0, 0),
    needed_for: "cgroup v2",
    floors: &[Number::new(1, 2, 8), Number::new(1, 3, 3), Number::new(1, 4, 0)],
    fault: "lets a container escape to the host (CVE-2025-31133, CVE-2025-52565, CVE-2025-52881)",
    newest: None,
};

pub const CNI_PLUGINS: Part = Part {
    name: "cni-plugins",
    default: "1.9.1",
    oldest: Number::new(1, 0, 0),
    needed_for: "version 1.0.0 of the network configuration",
    floors: &[Number::new(1, 9, 0)],
    fault: "cannot keep a hostPort to its own pod's traffic on a host without iptables (CVE-2025-67499)",
    newest: None,
};

pub const COREDNS: Part = Part {
    name: "coredns",
    default: "1.14.7",
    oldest: Number::new(1, 8, 4),
    needed_for: "today's EndpointSlices",
    floors: &[Number::new(1, 11, 2)],
    fault: "can be made to cache answers that it should not (CVE-2024-0874)",
    newest: None,
};

pub const TRAEFIK: Part = Part {
    name: "traefik",
    default: "3.7.1",
    oldest: Number::new(3, 1, 0),
    needed_for: "EndpointSlices",
    floors: &[],
    fault: "",
    newest: None,
};

pub const PARTS: [Part; 7] = [KUBERNETES, ETCD, CONTAINERD, RUNC, CNI_PLUGINS, COREDNS, TRAEFIK];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Minor(u32, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Preview,
    Final,
}

/// A version, in the order of release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Number {
    minor: Minor,
    patch: u32,
    stage: Stage,
}

impl Number {
    const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { minor: Minor(major, minor), patch, stage: Stage::Final }
    }

    /// A distribution's own suffix, as in `1.3.3-0ubuntu1`, does not make a version a preview.
    fn parse(text: &str) -> Option<Self> {
        let (numbers, suffix) = text.split_once(['-', '+']).unwrap_or((text, ""));
        let numbers: Vec<u32> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [major, minor, patch] = numbers[..] else { return None };
        let is_preview = ["alpha", "beta", "rc"].iter().any(|word| suffix.starts_with(word));
        let stage = if is_preview { Stage::Preview } else { Stage::Final };
        Some(Self { minor: Minor(major, minor), patch, stage })
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.minor, self.patch)
    }
}

impl Part {
    /// The nearest safe version, if `found` is not one.
    fn floor_above(&self, found: Number) -> Option<Number> {
        let floor = self.floors.iter().find(|floor| floor.minor >= found.minor)?;
        (found < *floor).then_some(*floor)
    }
}

/// Each part that has a readable version, with that version as written and as a number.
fn numbered(versions: &Versions) -> impl Iterator<Item = (Part, &str, Number)> {
    PARTS.into_iter().filter_map(|part| {
        let written = versions.get(part.name)?;
        Some((part, written.as_str(), Number::parse(written)?))
    })
}

/// Every reason why a set of versions cannot work.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Unworkable(Vec<String>);

pub fn ensure_workable(versions: &Versions) -> Result<(), Unworkable> {
    let too_old = numbered(versions).filter(|(part, _, found)| *found < part.oldest);
    let reasons: Vec<String> = too_old
        .map(|(Part { name, oldest, needed_for, .. }, written, _)| {
            format!("{name} {written} cannot work: {oldest} or later is needed for {needed_for}")
        })
        .collect();
    if reasons.is_empty() { Ok(()) } else { Err(Unworkable(reasons)) }
}

/// A reason not to run a part, although it may work.
#[derive(Debug, PartialEq, Eq)]
pub struct Concern {
    /// The code of a cluster's finding.
    pub code: &'static str,
    pub message: String,
}

pub const PART_BELOW_FLOOR: &str = "PART_BELOW_FLOOR";
pub const PART_UNSUPPORTED: &str = "PART_UNSUPPORTED";

pub fn concerns(versions: &Versions) -> Vec<Concern> {
    let mut all = Vec::new();
    for (part, written, found) in numbered(versions) {
        let Part { name, fault, oldest, .. } = part;
        if let Some(floor) = part.floor_above(found) {
            let message = format!("{name} {written} {fault}. The nearest version without that fault is {floor}");
            all.push(Concern { code: PART_BELOW_FLOOR, message });
        }
        if let Some(newest) = part.newest.filter(|newest| found < oldest || found.minor > *newest) {
            let message = format!("{name} {written} is outside the supported range, {} to {newest}", oldest.minor);
            all.push(Concern { code: PART_UNSUPPORTED, message });
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(name: &str, version: &str) -> Versions {
        Versions::from([(name.into(), version.into())])
    }

    #[test]
    fn each_minor_version_has_a_floor_of_its_own() {
        for (name, version, nearest) in [
            ("containerd", "1.7.28", Some("2.0.10")),
            ("containerd", "2.1.8", Some("2.1.9")),
            ("containerd", "2.1.9", None),
            ("containerd", "2.1.10", None),
            ("containerd", "2.2.4", Some("2.2.5")),
            ("containerd", "2.4.0", None),
            ("etcd", "3.4.37", Some("3.5.25")),
            ("etcd", "3.5.9", Some("3.5.25")),
            ("etcd", "3.5.30", None),
            ("etcd", "3.6.0", Some("3.6.6")),
            ("runc", "1.4.0-rc.1", Some("1.4.0")),
            ("runc", "1.3.3-0ubuntu1", None),
            ("cni-plugins", "1.7.1", Some("1.9.0")),
            ("coredns", "1.8.4", Some("1.11.2")),
        ] {
            let found = concerns(&only(name, version));
            assert_eq!(found.len(), usize::from(nearest.is_some()), "{name} {version}");
            for (concern, nearest) in found.iter().zip(nearest) {
                assert_eq!(concern.code, PART_BELOW_FLOOR);
                assert!(concern.message.ends_with(&format!(" {nearest}")), "{concern:?}");
            }
        }
    }

    #[test]
    fn kubernetes_outside_the_supported_range_is_a_concern() {
        for (version, count) in [("1.30.9", 1), ("1.31.0", 0), ("1.36.12", 0), ("1.37.0-rc.1", 1)] {
            let codes: Vec<&str> = concerns(&only("kubernetes", version)).iter().map(|it| it.code).collect();
            assert_eq!(codes, vec![PART_UNSUPPORTED; count], "{version}");
        }
    }

    #[test]
    fn the_defaults_work_and_are_safe() {
        let mut defaults: Versions = PARTS.iter().map(|part| (part.name.into(), part.default.into())).collect();
        defaults.insert("kubernetes".into(), format!("{}.0", KUBERNETES.default));
        assert_eq!(numbered(&defaults).count(), PARTS.len());
        ensure_workable(&defaults).unwrap();
        assert_eq!(concerns(&defaults), []);
        assert!(PARTS.iter().all(|part| part.floors.is_sorted()));
    }
}
