//! Hosts as people have them: systemd as the first process, the real NetworkManager, firewalld and ufw, Docker's rules, and
//! plain nftables.

mod dhcp;
mod kernel;
mod leaving;
mod managers;

use std::{fs, io::ErrorKind, net::TcpStream, process::Command, time::Duration};

use serde_json::{Value, json};

use crate::{
    checks::{becomes_ready, is_held_back_by},
    node,
    rig::{Rig, eventually, holds, run, steps, tool},
    workload,
};

/// What Docker does to a host's forwarding. No Docker runs here.
const DOCKERS_RULES: &str = "iptables -N DOCKER-USER; iptables -A DOCKER-USER -j RETURN; iptables -A FORWARD -j DOCKER-USER; iptables -P FORWARD DROP";

/// The host has no record of the libc6 that it shares with this machine.
const INSTALL_PACKAGE: &str = "dpkg --force-depends --install /dist/*.deb";

/// The host has no polkit for a service to wait for, and root needs none.
const NO_POLKIT: &str = "rm -f /usr/share/dbus-1/system-services/org.freedesktop.PolicyKit1.service";

const DEFAULT_DENY: &str = "nft 'add table inet site; \
    add chain inet site in { type filter hook input priority 0; policy drop; }; \
    add rule inet site in ct state established,related accept; \
    add rule inet site in meta l4proto icmp accept; \
    add rule inet site in iif lo accept'";

/// Puts a set of unpacked packages, as `cargo xtask tools` names it, in the host's /packages.
fn give_packages(rig: &Rig, host: &str, set: &str) {
    let packages = rig.open().root(host).join("packages");
    let _ = fs::remove_dir_all(&packages);
    run(Command::new("cp").arg("-a").arg(tool(set).join(".")).arg(packages)).unwrap();
}

/// It leaves out what packages start at boot, which would set up the machine that the host is a part of.
fn install_packages(rig: &Rig, host: &str, set: &str) {
    give_packages(rig, host, set);
    let script = "cd /packages; rm -rf usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators; \
                  cp -a --remove-destination usr/. /usr/; cp -a etc/. /etc/; systemd-sysusers; systemctl daemon-reload";
    rig.sh(host, script).unwrap();
}

/// `ipv4` is that section of the profile of the host's first NIC.
fn start_network_manager(rig: &Rig, host: &str, ipv4: &str) {
    install_packages(rig, host, "network-manager");
    let profile = format!("[connection]\nid=lan\ntype=ethernet\ninterface-name=eth0\n[ipv6]\nmethod=ignore\n{ipv4}");
    let file = "/etc/NetworkManager/system-connections/lan.nmconnection";
    rig.sh(host, &format!("umask 077; echo '{profile}' > {file}; {NO_POLKIT}")).unwrap();
    rig.sh(host, "systemctl enable --now NetworkManager; nmcli connection up lan").unwrap();
}

fn start_firewalld(rig: &Rig, host: &str) {
    install_packages(rig, host, "firewalls");
    rig.sh(host, &format!("{NO_POLKIT}; systemctl enable --now firewalld")).unwrap();
}

/// With a rule of the administrator's that the cluster needs too.
fn start_ufw(rig: &Rig, host: &str) {
    install_packages(rig, host, "firewalls");
    let configure = "cp /usr/share/ufw/ufw.conf /usr/share/ufw/iptables/*.rules /etc/ufw/; chmod 640 /etc/ufw/*.rules";
    rig.sh(host, &format!("{configure}; ufw logging off; ufw allow 6443/tcp comment mine; ufw --force enable"))
        .unwrap();
}

fn rules(rig: &Rig) -> [String; 3] {
    let firewalld = "for kind in '' --permanent; do for zone in public trusted; do \
                     firewall-cmd $kind --zone $zone --list-all; done; done";
    [("node-1", "ufw show added"), ("node-2", firewalld), ("node-3", "iptables -S DOCKER-USER")]
        .map(|(host, script)| rig.sh(host, script).unwrap())
}

/// node-1 gets the Debian package, and the others the pasted command.
fn enrol(rig: &Rig) {
    crate::packaging::dist(&rig.open().root("node-1").join("dist"));
    rig.sh("node-1", &format!("rm /usr/local/bin/formwork; mkdir -p /var/lib/dpkg; {INSTALL_PACKAGE}")).unwrap();
    rig.sh("node-1", &format!("{} install", rig.formwork("cluster enrol --bare").unwrap())).unwrap();
    for host in ["node-2", "node-3"] {
        rig.sh(host, &rig.formwork("cluster enrol").unwrap()).unwrap();
    }
}

fn an_unknown_firewall_is_named_and_the_known_ones_admit_the_cluster(rig: &Rig) {
    let rules_before = rules(rig);
    rig.sh("node-3", DEFAULT_DENY).unwrap();
    // A route that takes in the pod network, as a VPN's often does, must not keep forwarding from being tried.
    rig.sh("node-3", "ip route add 10.0.0.0/8 via 192.0.2.1").unwrap();
    rig.sh("node-3", "nft 'add chain inet site through { type filter hook forward priority 0; policy drop; }'")
        .unwrap();
    enrol(rig);
    is_held_back_by(
        rig,
        &["node-3", "nothing from node-1 at 192.0.2.11", "2380/tcp", "4789/udp", "VRRP", "drops forwarded"],
    );
    rig.sh("node-3", "nft delete table inet site").unwrap();
    becomes_ready(rig);
    eventually("the proof's openings are closed", || holds(rules(rig) == rules_before, rules(rig)));
    workload::add_to_install(rig);
    rig.formwork("cluster install --wait").unwrap();
    fs::write(rig.open().kubeconfig(), rig.formwork("kubeconfig").unwrap()).unwrap();
    workload::cluster_works(rig);
    node::pods_reach_the_lan(rig);
    rig.holder(rig.open().family().api_vips()[0]);
    let devices = rig.sh("node-2", "nmcli --terse --fields DEVICE,STATE device | grep -v -e :unmanaged -e ^lo:");
    assert_eq!(devices.unwrap(), "eth0:connected");

    let refused_by_the_host_itself = |address: &str| {
        let connect = || Ok(TcpStream::connect_timeout(&address.parse().unwrap(), Duration::from_secs(2)));
        rig.open().on_lan(connect).unwrap().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    let unfiltered = ["192.0.2.11:9999", "192.0.2.12:9999", "192.0.2.13:9999"].map(refused_by_the_host_itself);
    assert_eq!(unfiltered, [false, false, true], "the firewalls are to stay shut to all else");
}

fn an_upgrade_a_restart_and_a_second_paste_replace_the_agent_alone(rig: &Rig) {
    let processes = |host: &str| {
        // The oldest of each name, since a child has its parent's name until it starts another program.
        let names = "etcd kube-apiserver kube-controller kube-scheduler kube-proxy containerd httpd kubelet";
        let services = rig.sh(host, &format!("for name in {names}; do pgrep -ox $name; done")).unwrap();
        (rig.sh(host, "systemctl show --property MainPID --value formwork-agent").unwrap(), services)
    };
    let paste = rig.formwork("cluster enrol").unwrap();
    for (host, script) in
        [("node-1", INSTALL_PACKAGE), ("node-2", "systemctl restart formwork-agent"), ("node-3", &paste)]
    {
        let (agent, services) = processes(host);
        rig.sh(host, script).unwrap();
        eventually("another agent runs", || holds(![&*agent, "0"].contains(&&*processes(host).0), &agent));
        workload::cluster_works(rig);
        assert_eq!(processes(host).1, services, "on {host}");
    }
}

fn a_rule_that_ufw_noted_and_never_loaded_is_loaded(rig: &Rig) {
    let rule = "ufw-user-input -s 192.0.2.0/24 -p tcp -m tcp --dport 10256 -j ACCEPT";
    rig.sh("node-1", &format!("systemctl stop formwork-agent; iptables -D {rule}")).unwrap();
    let file = node::file_of(rig, "node-1", "admitted.json");
    let mut ledger: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    ledger["unfinished"] = json!({"ufw": {"rule": "allow from 192.0.2.0/24 to any port 10256 proto tcp"}});
    fs::write(file, ledger.to_string()).unwrap();
    rig.sh("node-1", "systemctl start formwork-agent").unwrap();
    eventually("the kernel has the rule", || rig.sh("node-1", &format!("iptables -C {rule}")));
}

fn a_clean_shutdown_stops_the_pods_first_and_etcd_last(rig: &Rig) {
    let _ = rig.sh("node-2", "systemctl poweroff");
    eventually("the host is off", || holds(!rig.open().is_running("node-2").unwrap(), "it runs"));
    rig.lab("start node-2");
    let boot = rig.sh("node-2", "cat /proc/sys/kernel/random/boot_id").unwrap();
    eventually("the kubelet reports its new boot", || {
        holds(rig.kubectl("get node node-2 --output jsonpath={.status.nodeInfo.bootID}")? == boot, &boot)
    });
    workload::cluster_works(rig);
    let journal = rig.sh("node-2", "journalctl --boot -1 --output cat").unwrap();
    let order = ["Stopped cri-containerd-", "stopped kubelet", "stopped kube-apiserver", "stopped etcd"];
    let places = order.map(|words| journal.rfind(words).unwrap_or_else(|| panic!("no {words:?} in {journal}")));
    assert!(places.is_sorted(), "{journal}");
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn three_hosts_with_systemd_and_firewalls() {
    let rig = Rig::with_server("--hosts 3 --systemd");
    rig.hosts().iter().for_each(|host| rig.open().wait_for_systemd(host).unwrap());
    rig.formwork("cluster create lab --base-domain example.com --api-vip 192.0.2.241 --ingress-vip 192.0.2.242")
        .unwrap();
    rig.give_test_image();
    start_ufw(&rig, "node-1");
    start_firewalld(&rig, "node-2");
    start_network_manager(&rig, "node-2", "[ipv4]\nmethod=manual\naddress1=192.0.2.12/24,192.0.2.1\ndns=192.0.2.1");
    rig.sh("node-3", DOCKERS_RULES).unwrap();
    let before = rules(&rig);
    steps![
        &rig;
        an_unknown_firewall_is_named_and_the_known_ones_admit_the_cluster,
        a_rule_that_ufw_noted_and_never_loaded_is_loaded,
        an_upgrade_a_restart_and_a_second_paste_replace_the_agent_alone,
        a_clean_shutdown_stops_the_pods_first_and_etcd_last,
    ];
    for host in rig.hosts() {
        assert!(rig.sh(&host, "formwork agent uninstall").unwrap_err().contains("--erase"));
        assert!(rig.sh(&host, "formwork agent uninstall --erase").unwrap().contains("/kept/"));
        assert!(rig.sh(&host, "systemctl is-active formwork-agent || systemctl is-enabled formwork-agent").is_err());
    }
    assert_eq!(rules(&rig), before);
}
