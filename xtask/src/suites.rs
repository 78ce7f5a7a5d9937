//! The test suites, and what each needs.
//!
//! A test that needs root, an outside program or minutes is marked `#[ignore = "..."]`, and a row here runs it.

use crate::needs::{self, Need};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Always,
    /// With `--full`.
    Full,
    /// With `--vm`.
    Vm,
}

pub struct Suite {
    pub name: &'static str,
    pub tier: Tier,
    /// The suite is the ignored tests whose path starts with this, in any crate, and which no longer prefix claims.
    /// `None` is all the tests that are not ignored.
    pub prefix: Option<&'static str>,
    pub needs: &'static [Need],
}

const CLUSTER: &[Need] = &[needs::LAB, needs::RELEASE, needs::POD_IMAGE];
const APPLICATION: &[Need] =
    &[needs::LAB, needs::RELEASE, needs::POD_IMAGE, needs::HELM, Need::Installed(&["curl", "e2fsprogs"])];
const SYSTEMS: &[Need] = &[
    needs::LAB,
    needs::RELEASE,
    needs::POD_IMAGE,
    needs::FIREWALLS,
    needs::NETWORK_MANAGER,
    Need::Installed(&["curl", "systemd", "procps"]),
];
const KERNEL: &[Need] = &[
    Need::DebianOnX86,
    needs::LAB,
    needs::RELEASE,
    needs::POD_IMAGE,
    needs::OWN_KERNEL,
    Need::Installed(&["curl", "systemd", "procps", "e2fsprogs"]),
];

pub const SUITES: &[Suite] = &[
    Suite { name: "plain", tier: Tier::Always, prefix: None, needs: &[] },
    Suite {
        name: "openshift",
        tier: Tier::Always,
        prefix: Some("openshift::"),
        needs: &[needs::IGNITION, needs::XORRISO, needs::BASE_ISO],
    },
    Suite {
        name: "operator-clients",
        tier: Tier::Always,
        prefix: Some("operators::clients::"),
        needs: &[needs::RELEASE, needs::OC, needs::PYTHON],
    },
    Suite {
        name: "vm",
        tier: Tier::Vm,
        prefix: Some("openshift::vm::"),
        needs: &[needs::XORRISO, needs::BASE_ISO, Need::Installed(&["grub-efi-amd64-bin", "mtools"])],
    },
    Suite { name: "clients", tier: Tier::Always, prefix: Some("clients::"), needs: &[needs::PYTHON] },
    Suite { name: "postgres", tier: Tier::Always, prefix: Some("postgres::"), needs: &[needs::POSTGRES] },
    Suite { name: "replicas", tier: Tier::Always, prefix: Some("replicas::"), needs: &[needs::POSTGRES] },
    Suite { name: "faults", tier: Tier::Always, prefix: Some("faults::"), needs: &[needs::LAB] },
    Suite { name: "lab-hosts", tier: Tier::Always, prefix: Some("hosts::"), needs: &[needs::LAB, needs::POD_IMAGE] },
    Suite { name: "lab-checks", tier: Tier::Always, prefix: Some("checks::"), needs: CLUSTER },
    Suite {
        name: "lab-cluster",
        tier: Tier::Always,
        prefix: Some("cluster::"),
        needs: &[needs::LAB, needs::RELEASE, needs::POD_IMAGE, needs::PROMETHEUS, Need::Installed(&["curl"])],
    },
    Suite { name: "lab-changes", tier: Tier::Always, prefix: Some("changes::"), needs: CLUSTER },
    Suite { name: "lab-installs", tier: Tier::Always, prefix: Some("installs::"), needs: CLUSTER },
    Suite {
        name: "lab-mistakes",
        tier: Tier::Always,
        prefix: Some("mistakes::"),
        needs: &[needs::LAB, needs::RELEASE, needs::POD_IMAGE, needs::ETCDCTL],
    },
    Suite { name: "lab-lifecycle", tier: Tier::Always, prefix: Some("lifecycle::"), needs: CLUSTER },
    Suite { name: "lab-application", tier: Tier::Always, prefix: Some("application::"), needs: APPLICATION },
    Suite { name: "lab-systems", tier: Tier::Always, prefix: Some("systems::"), needs: SYSTEMS },
    Suite { name: "lab-kernel", tier: Tier::Always, prefix: Some("systems::kernel::"), needs: KERNEL },
    Suite { name: "console", tier: Tier::Always, prefix: Some("console::"), needs: &[needs::CHROMIUM, Need::Npm] },
    Suite {
        name: "lab-console",
        tier: Tier::Always,
        prefix: Some("browser::"),
        needs: &[needs::LAB, needs::RELEASE, needs::CHROMIUM, Need::Npm, Need::Installed(&["curl"])],
    },
    Suite {
        name: "packaging",
        tier: Tier::Always,
        prefix: Some("packaging::"),
        needs: &[needs::LAB, needs::RELEASE, Need::Installed(&["curl", "systemd"])],
    },
    Suite { name: "lab-formation", tier: Tier::Always, prefix: Some("formation::"), needs: CLUSTER },
    Suite { name: "lab-formation-variants", tier: Tier::Full, prefix: Some("formation::variants::"), needs: CLUSTER },
    Suite {
        name: "vm-formation",
        tier: Tier::Vm,
        prefix: Some("formation::vm::"),
        needs: &[Need::Installed(&["cpio"])],
    },
    Suite {
        name: "lab-formation-five",
        tier: Tier::Full,
        prefix: Some("formation::variants::ipv6_alone"),
        needs: CLUSTER,
    },
    Suite { name: "lab-variants", tier: Tier::Full, prefix: Some("variants::"), needs: CLUSTER },
    Suite {
        name: "lab-upgrade",
        tier: Tier::Full,
        prefix: Some("upgrade::"),
        needs: &[needs::LAB, needs::RELEASE, needs::POD_IMAGE, Need::EarlierRelease],
    },
    Suite {
        name: "lab-lifecycle-slow",
        tier: Tier::Full,
        prefix: Some("lifecycle::slow::"),
        needs: &[needs::LAB, needs::RELEASE, needs::POD_IMAGE, needs::MINIO],
    },
    Suite { name: "lab-application-slow", tier: Tier::Full, prefix: Some("application::slow::"), needs: APPLICATION },
    Suite { name: "lab-managers", tier: Tier::Full, prefix: Some("systems::managers::"), needs: SYSTEMS },
    Suite { name: "lab-kernel-slow", tier: Tier::Full, prefix: Some("systems::kernel::slow::"), needs: KERNEL },
    Suite { name: "lab-causes", tier: Tier::Full, prefix: Some("causes::"), needs: CLUSTER },
    Suite { name: "lab-shapes", tier: Tier::Full, prefix: Some("shapes::"), needs: CLUSTER },
];

/// The suites that need the machine to themselves: they count every failed request, hold a time limit, or look at all
/// that the machine has. The others run two at a time.
pub const ALONE: &[&str] = &[
    "lab-hosts",
    "lab-cluster",
    "lab-changes",
    "lab-lifecycle",
    "lab-formation",
    "lab-lifecycle-slow",
    "lab-causes",
    "lab-formation-five",
    "lab-shapes",
];
