//! What a host keeps of a cluster that it only waits for, or has left.

use rustix::fs::{XattrFlags, setxattr};

use super::start_ufw;
use crate::{
    checks::becomes_ready,
    mistakes::backups::{on_data, restore},
    rig::{Rig, assert_says, eventually, holds, steps},
};

const HOST: &str = "node-1";
const OWN_RULES: &str = "ufw allow 6443/tcp comment 'mine'";

fn ufw_rules(rig: &Rig) -> String {
    rig.sh(HOST, "ufw show added | tail -n +2").unwrap()
}

fn has_let_go(rig: &Rig) {
    eventually("no agent runs", || rig.sh(HOST, "! systemctl is-active formwork-agent"));
    assert!(rig.sh(HOST, "systemctl cat formwork-agent").is_err(), "the unit is to be gone");
    assert!(rig.sh(HOST, "formwork agent").unwrap_err().contains("not enrolled"));
    assert_eq!(ufw_rules(rig), OWN_RULES);
}

/// This kernel enforces no policy, and only stores the label.
fn a_program_in_a_home_directory_is_copied_for_selinux(rig: &Rig) {
    rig.sh(HOST, "mkdir -p /root/.cargo/bin; mv /usr/local/bin/formwork /root/.cargo/bin/").unwrap();
    let program = rig.open().root(HOST).join("root/.cargo/bin/formwork");
    setxattr(program, "security.selinux", b"unconfined_u:object_r:admin_home_t:s0\0", XattrFlags::empty()).unwrap();
    let agent = rig.formwork("cluster enrol --bare").unwrap();
    rig.sh(HOST, &format!("/root/.cargo/bin/{agent} install")).unwrap();
    let running = rig.sh(HOST, "readlink /proc/$(systemctl show --property MainPID --value formwork-agent)/exe");
    assert_eq!(running.unwrap(), "/usr/local/bin/formwork");
    becomes_ready(rig);
}

/// By default systemd gives up on a service that ends five times in ten seconds.
fn an_agent_that_keeps_ending_keeps_being_started(rig: &Rig) {
    for _ in 0..7 {
        let kill = "pid=$(systemctl show --property MainPID --value formwork-agent); [ $pid != 0 ]; kill -9 $pid";
        eventually("another agent is there to kill", || rig.sh(HOST, kill));
    }
    eventually("the agent runs", || rig.sh(HOST, "systemctl is-active formwork-agent"));
    becomes_ready(rig);
}

fn after_a_reset_the_firewall_is_as_before_while_the_host_waits(rig: &Rig) {
    rig.formwork("cluster install --wait").unwrap();
    assert!(ufw_rules(rig).contains("route allow from 10.128.0.0/14"));
    let mistyped = rig.sh(HOST, "formwork agent uninstall --state-dir /typo");
    assert_says(mistyped, &["keeps its files in /var/lib/formwork/node"]);
    rig.sh(HOST, "systemctl is-active formwork-agent; [ ! -e /typo ]").unwrap();
    rig.formwork("cluster reset lab --yes").unwrap();
    becomes_ready(rig);
    eventually("the proof's openings are closed", || holds(ufw_rules(rig) == OWN_RULES, ufw_rules(rig)));
    becomes_ready(rig);
}

fn a_host_that_is_removed_lets_go(rig: &Rig) {
    rig.formwork("host remove node-1").unwrap();
    has_let_go(rig);
    assert!(rig.formwork("host show node-1").is_err());
}

fn a_server_that_comes_back_without_the_host_gets_it_again(rig: &Rig) {
    let backup = rig.dir.join("server/backup");
    on_data(rig, "backup", &backup);
    rig.sh(HOST, &rig.formwork("cluster enrol").unwrap()).unwrap();
    becomes_ready(rig);
    restore(rig, &backup);
    becomes_ready(rig);
    assert_ne!(ufw_rules(rig), OWN_RULES);
}

fn a_host_whose_cluster_is_deleted_lets_go(rig: &Rig) {
    rig.formwork("cluster delete lab --yes").unwrap();
    has_let_go(rig);
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_host_keeps_nothing_of_a_cluster_that_it_is_not_in() {
    let rig = Rig::with_server("--hosts 1 --systemd");
    rig.open().wait_for_systemd(HOST).unwrap();
    rig.formwork("cluster create lab --base-domain example.com --control-planes 1").unwrap();
    start_ufw(&rig, HOST);
    steps![
        &rig;
        a_program_in_a_home_directory_is_copied_for_selinux,
        an_agent_that_keeps_ending_keeps_being_started,
        after_a_reset_the_firewall_is_as_before_while_the_host_waits,
        a_host_that_is_removed_lets_go,
        a_server_that_comes_back_without_the_host_gets_it_again,
        a_host_whose_cluster_is_deleted_lets_go,
    ];
}
