//! NetworkManager and networkd as they come: each wants DHCP on every link.

use std::fs;

use super::{dhcp::Dhcp, install_packages, start_network_manager};
use crate::{
    formation::{found, manage_from, networks::apply_workload},
    rig::{Rig, assert_says, eventually, holds},
    workload,
};

const NODE_FILE: &str = "
cluster:
  name: lab
  domain: formwork.test
  vips: {api: 192.0.2.241, ingress: 192.0.2.242}
  networks:
    mgmt:    {cidr: 192.0.2.0/24}
    storage: {cidr: 198.51.100.0/24, mtu: 4000}
links:
  - {interface: eth0, purposes: [mgmt]}
  - {interface: eth1, purposes: [storage]}
";

struct Manager {
    start: fn(&Rig),
    service: &'static str,
    /// The service, and whatever would start it again.
    units: &'static str,
    /// Prints the links that it manages.
    managed_links: &'static str,
    /// Has it set up the host's own link anew.
    reconfigure: &'static str,
}

fn a_founder_on_a_lease_keeps_its_links(manager: &Manager) {
    let rig = &Rig::new();
    rig.lab("create --hosts 1 --systemd --nics eth0,eth1");
    rig.open().wait_for_systemd("node-1").unwrap();
    rig.give_test_image();
    let sh = |script: &str| rig.sh("node-1", script);
    let has_lease = || sh("ip address show dev eth0 dynamic | grep 192.0.2.11/24");
    let _dhcp = Dhcp::start(rig, "02:f0:00:00:01:00", "192.0.2.11");
    sh("ip address flush dev eth0").unwrap();
    (manager.start)(rig);
    eventually("the host has a lease", has_lease);
    let manages = |links: &str| {
        eventually(&format!("it manages {links}"), || sh(manager.managed_links).and_then(|it| holds(it == links, it)))
    };
    manages("eth0\neth1");

    let bridged = format!("{NODE_FILE}provider: {{topology: bridged, upstream_interface: eth0}}");
    assert_says(found(rig, "node-1", &bridged), &["eth0 has 192.0.2.11 on a lease", "br-provider"]);
    found(rig, "node-1", NODE_FILE).unwrap();
    manage_from(rig, "node-1");
    apply_workload(rig);
    manages("eth0");

    let ours =
        || sh("ip -4 -brief address show dev eth1; cat /sys/class/net/eth1/mtu; ip -4 route | grep -v eth0").unwrap();
    let before = ours();
    assert!(before.contains("198.51.100.") && before.contains("formwork0") && before.contains("4000"), "{before}");
    // The agent would mend what was lost.
    sh(&format!("systemctl stop formwork-agent; systemctl restart {}", manager.service)).unwrap();
    manages("eth0");
    assert_eq!(ours(), before);
    sh("systemctl start formwork-agent").unwrap();
    rig.holder("192.0.2.241");
    sh(manager.reconfigure).unwrap();
    eventually("the host has a lease", has_lease);
    rig.holder("192.0.2.241");
    workload::cluster_works(rig);

    let began = sh("date +%s").unwrap();
    sh(&format!("systemctl stop {}; ip address flush dev eth0; systemctl restart formwork-agent", manager.units))
        .unwrap();
    eventually("the agent misses the lease", || {
        sh(&format!("journalctl --unit formwork-agent --since @{began} | grep 'had 192.0.2.11 on a lease'"))
    });
    assert_eq!(sh("ip address show to 192.0.2.11").unwrap(), "");
    sh(&format!("systemctl start {}", manager.service)).unwrap();
    eventually("the host has a lease", has_lease);
    workload::cluster_works(rig);

    sh("formwork agent uninstall --erase").unwrap();
    // NetworkManager reads a device's own setting only when it first sees the device.
    sh(&format!("systemctl restart {}", manager.service)).unwrap();
    manages("eth0\neth1");
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn network_manager() {
    a_founder_on_a_lease_keeps_its_links(&Manager {
        start: |rig| start_network_manager(rig, "node-1", "[ipv4]\nmethod=auto"),
        service: "NetworkManager",
        units: "NetworkManager",
        managed_links: "nmcli --terse --fields DEVICE,STATE device | grep -v -e :unmanaged -e ^lo: | cut -d: -f1 | sort",
        reconfigure: "nmcli connection up lan",
    });
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn networkd() {
    let start = |rig: &Rig| {
        install_packages(rig, "node-1", "firewalls");
        let networks = rig.open().root("node-1").join("etc/systemd/network");
        fs::create_dir_all(&networks).unwrap();
        fs::write(networks.join("80-any.network"), "[Match]\nType=ether\n[Network]\nDHCP=ipv4\n").unwrap();
        rig.sh("node-1", "systemctl start dbus systemd-networkd").unwrap();
    };
    a_founder_on_a_lease_keeps_its_links(&Manager {
        start,
        service: "systemd-networkd",
        units: "systemd-networkd.socket systemd-networkd",
        managed_links: "networkctl list --no-legend | awk '$5 != \"unmanaged\" {print $2}' | sort",
        reconfigure: "networkctl reconfigure eth0",
    });
}
