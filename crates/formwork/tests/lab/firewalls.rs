//! Hosts with firewalls of their own: the real firewalld and ufw, Docker's rules, and plain nftables.

use std::{io::ErrorKind, net::TcpStream, process::Command, time::Duration};

use formwork_api::vocabulary::HostStatus;

use crate::{
    checks::{becomes_ready, is_held_back_by},
    node,
    rig::{Rig, eventually, holds, run, tool},
    workload,
};

/// What Docker does to a host's forwarding. No Docker runs here.
const DOCKERS_RULES: &str = "iptables -N DOCKER-USER; iptables -A DOCKER-USER -j RETURN; iptables -A FORWARD -j DOCKER-USER; iptables -P FORWARD DROP";

const DEFAULT_DENY: &str = "nft 'add table inet site; \
    add chain inet site in { type filter hook input priority 0; policy drop; }; \
    add rule inet site in ct state established,related accept; \
    add rule inet site in meta l4proto icmp accept; \
    add rule inet site in iif lo accept'";

fn install_firewalls(rig: &Rig, host: &str) {
    let mut copy = Command::new("cp");
    run(copy.arg("-a").arg(tool("firewalls").join(".")).arg(rig.open().root(host).join("packages"))).unwrap();
    rig.sh(host, "cd /packages; for top in usr etc lib; do [ ! -d $top ] || cp -a $top/. /$top/; done").unwrap();
}

fn start_firewalld(rig: &Rig, host: &str) {
    install_firewalls(rig, host);
    rig.sh(host, "echo messagebus:x:100:100::/:/bin/false >> /etc/passwd; mkdir -p /run/dbus").unwrap();
    rig.open().keep_running(host, "dbus", &["dbus-daemon", "--system", "--nofork", "--nopidfile"]).unwrap();
    eventually("D-Bus is up", || rig.sh(host, "test -S /run/dbus/system_bus_socket"));
    rig.open().keep_running(host, "firewalld", &["firewalld", "--nofork", "--nopid"]).unwrap();
    eventually("firewalld runs", || rig.sh(host, "firewall-cmd --state"));
}

/// With a rule of the administrator's that the cluster needs too.
fn start_ufw(rig: &Rig, host: &str) {
    install_firewalls(rig, host);
    let configure = "cp /usr/share/ufw/ufw.conf /usr/share/ufw/iptables/*.rules /etc/ufw/; chmod 640 /etc/ufw/*.rules";
    rig.sh(host, &format!("{configure}; ufw logging off; ufw allow 6443/tcp; ufw --force enable")).unwrap();
}

fn rules(rig: &Rig) -> [String; 3] {
    let firewalld = "for kind in '' --permanent; do for zone in public trusted; do \
                     firewall-cmd $kind --zone $zone --list-all; done; done";
    [("node-1", "ufw show added"), ("node-2", firewalld), ("node-3", "iptables -S DOCKER-USER")]
        .map(|(host, script)| rig.sh(host, script).unwrap())
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn known_firewalls_admit_the_cluster_until_a_reset_and_any_other_is_named() {
    let rig = Rig::new();
    rig.lab("create --hosts 3");
    start_ufw(&rig, "node-1");
    start_firewalld(&rig, "node-2");
    rig.sh("node-3", DOCKERS_RULES).unwrap();
    let before = rules(&rig);
    rig.sh("node-3", DEFAULT_DENY).unwrap();
    rig.sh("node-3", "nft 'add chain inet site through { type filter hook forward priority 0; policy drop; }'")
        .unwrap();
    rig.lab("up --no-install --control-planes 3");
    rig.give_test_image();

    is_held_back_by(
        &rig,
        &["node-3", "nothing from node-1 at 192.0.2.11", "2380/tcp", "4789/udp", "VRRP", "drops forwarded"],
    );
    rig.sh("node-3", "nft delete table inet site").unwrap();
    becomes_ready(&rig);
    workload::add_to_install(&rig);
    rig.lab("up");
    workload::cluster_works(&rig);
    node::pods_reach_the_lan(&rig);
    rig.holder(rig.open().family().api_vips()[0]);
    let refused_by_the_host_itself = |address: &str| {
        let connect = || Ok(TcpStream::connect_timeout(&address.parse().unwrap(), Duration::from_secs(2)));
        rig.open().on_lan(connect).unwrap().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    let unfiltered = ["192.0.2.11:9999", "192.0.2.12:9999", "192.0.2.13:9999"].map(refused_by_the_host_itself);
    assert_eq!(unfiltered, [false, false, true], "the firewalls are to stay shut to all else");

    for host in rig.hosts() {
        rig.sh(&host, "rm /etc/lab/services/agent").unwrap();
        assert!(rig.sh(&host, "formwork agent uninstall").unwrap_err().contains("--erase"));
    }
    rig.formwork("cluster reset lab --yes").unwrap();
    eventually("the hosts have undone the install", || {
        let statuses: Vec<HostStatus> = rig.cluster()?.hosts.iter().map(|host| host.status).collect();
        holds(!statuses.contains(&HostStatus::Resetting), statuses)
    });
    for host in rig.hosts() {
        rig.sh(&host, "formwork agent uninstall").unwrap();
    }
    assert_eq!(rules(&rig), before);
}
