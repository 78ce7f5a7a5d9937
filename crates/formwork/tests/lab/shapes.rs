//! The other shapes of cluster, each installed and used.

use crate::{rig::Rig, workload};

fn installs_and_works(flags: &str) -> Rig {
    let rig = Rig::installed(flags);
    // Its namespace is last in the file, which an install puts in order and kubectl does not.
    rig.kubectl("create namespace shop --save-config").unwrap();
    rig.kubectl(&format!("apply --filename {}", shlex::try_quote(workload::MANIFEST).unwrap())).unwrap();
    workload::cluster_works(&rig);
    rig
}

#[test]
#[ignore = "needs root, and takes a minute"]
fn a_single_node() {
    installs_and_works("--control-planes 1");
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn five_control_planes() {
    installs_and_works("--control-planes 5");
}

#[test]
#[ignore = "needs root, and takes a minute"]
fn ipv6_only() {
    installs_and_works("--ipv6");
}

#[test]
#[ignore = "needs root, and takes a minute"]
fn dual_stack_with_jumbo_frames_and_other_nic_names() {
    crate::policies::are_enforced(&installs_and_works("--dual-stack --mtu 9000 --nics eno1,eno2"));
}
