//! The table of faults.

use super::CONTROL_PLANES;
use crate::rig::{NODE_DIR, Rig, eventually};

type Step = fn(&Rig, &str);

/// Beside the speaker, where a fault is made.
#[derive(Clone, Copy)]
pub enum Nodes {
    Any,
    ControlPlane,
    /// It is on no one host.
    Once,
}

/// Whom a cause's summary names.
#[derive(Clone, Copy)]
pub enum Named {
    Host,
    OtherControlPlanes,
    Nobody,
}

pub struct Fault {
    pub name: &'static str,
    pub nodes: Nodes,
    pub make: Step,
    pub mend: Step,
    /// Words of the cause's summary, and of one line of its evidence.
    pub summary: &'static str,
    pub evidence: &'static str,
    pub named: Named,
    pub mends_itself: bool,
}

const fn fault(name: &'static str, summary: &'static str, make: Step, mend: Step) -> Fault {
    Fault { name, nodes: Nodes::Any, make, mend, summary, evidence: "", named: Named::Host, mends_itself: false }
}

impl Fault {
    const fn on_control_plane(self) -> Self {
        Self { nodes: Nodes::ControlPlane, ..self }
    }

    const fn on_no_host(self) -> Self {
        Self { nodes: Nodes::Once, named: Named::Nobody, ..self }
    }

    const fn quoting(self, evidence: &'static str) -> Self {
        Self { evidence, ..self }
    }

    const fn mending_itself(self) -> Self {
        Self { mends_itself: true, ..self }
    }
}

fn sh(rig: &Rig, host: &str, script: &str) {
    rig.sh(host, script).unwrap_or_else(|said| panic!("{script} on {host}: {said}"));
}

pub fn filter(rig: &Rig, host: &str, hook: &str, rule: &str) {
    let chain = format!("add chain inet fault {hook} {{ type filter hook {hook} priority -250; }}");
    sh(rig, host, &format!("nft 'add table inet fault; {chain}; add rule inet fault {hook} {rule}'"));
}

pub fn unfilter(rig: &Rig, host: &str) {
    sh(rig, host, "nft delete table inet fault");
}

/// Signals the process of a host that runs this program of the release.
fn signal(rig: &Rig, host: &str, signal: &str, program: &str) {
    let has_name = format!("[ \"$(tr '\\0' '\\n' < $p/cmdline | head -1)\" = /{NODE_DIR}/release/bin/{program} ]");
    sh(
        rig,
        host,
        &format!("for p in /proc/[0-9]*; do if {has_name}; then kill -{signal} ${{p#/proc/}}; exit; fi; done; exit 1"),
    );
}

pub fn signal_agent(rig: &Rig, host: &str, signal: &str) {
    sh(rig, host, &format!("kill -{signal} $(cat /run/lab/agent.pid)"));
}

/// Lays a script that fails over a program, and ends the program.
fn break_program(rig: &Rig, host: &str, program: &str) {
    let script = "printf '#!/bin/sh\\necho \"Error: the library is damaged\"; exit 1\\n' > /broken; chmod +x /broken";
    sh(rig, host, &format!("{script}; mount --bind /broken /{NODE_DIR}/release/bin/{program}"));
    signal(rig, host, "KILL", program);
}

fn mend_program(rig: &Rig, host: &str, program: &str) {
    sh(rig, host, &format!("umount -l /{NODE_DIR}/release/bin/{program}"));
}

fn address_of(host: &str) -> String {
    format!("192.0.2.1{}", host.trim_start_matches("node-"))
}

fn move_address(rig: &Rig, host: &str, from: &str, to: &str) {
    let route = "ip route replace default via 192.0.2.1";
    sh(rig, host, &format!("ip address del {from}/24 dev eth0; ip address add {to}/24 dev eth0; {route}"));
}

fn lab(rig: &Rig, words: String) {
    rig.lab(&words);
}

fn resize(rig: &Rig, host: &str, directory: &str, option: &str) {
    sh(rig, host, &format!("mount -o remount,{option} {directory}"));
}

fn empty_etcd(rig: &Rig, host: &str) {
    signal(rig, host, "STOP", "etcd");
    sh(rig, host, &format!("rm -r /{NODE_DIR}/etcd/data"));
    signal(rig, host, "KILL", "etcd");
}

fn on_every_host(rig: &Rig, step: Step) {
    rig.hosts().iter().for_each(|host| step(rig, host));
}

/// The other two members of the control plane.
pub fn others(host: &str) -> impl Iterator<Item = &'static str> {
    CONTROL_PLANES.into_iter().filter(move |other| *other != host)
}

const NODES: &str = "192.0.2.11-192.0.2.19";

#[rustfmt::skip]
pub const OF_THE_NETWORK: &[Fault] = &[
    fault("forwarding is dropped", "drops forwarded traffic", |rig, host| filter(rig, host, "forward", "drop"), unfilter),
    fault("forwarding into the tunnel is dropped", "Pods' packets are dropped on",
        |rig, host| filter(rig, host, "forward", "oifname formwork0 drop"), unfilter),
    fault("the tunnel's port is blocked", "Port 4789/udp",
        |rig, host| filter(rig, host, "input", "udp dport 4789 drop"), unfilter),
    fault("the tunnel's port is blocked outwards", "Port 4789/udp",
        |rig, host| filter(rig, host, "output", "udp dport 4789 drop"), unfilter),
    fault("VRRP is blocked", "(VRRP) is blocked on",
        |rig, host| filter(rig, host, "input", "meta l4proto 112 drop"), unfilter),
    fault("VRRP is blocked everywhere", "(VRRP) is blocked between all nodes",
        |rig, _| on_every_host(rig, |rig, host| filter(rig, host, "input", "meta l4proto 112 drop")),
        |rig, _| on_every_host(rig, unfilter)).on_no_host(),
    fault("the kubelet's port is blocked", "Port 10250/tcp",
        |rig, host| filter(rig, host, "input", "tcp dport 10250 drop"), unfilter),
    fault("the kubelet's port is refused", "Port 10250/tcp",
        |rig, host| filter(rig, host, "input", "iifname eth0 tcp dport 10250 reject with tcp reset"), unfilter).quoting("is refused"),
    fault("the kubelets' port is blocked outwards", "Port 10250/tcp (kubelet) is blocked on the way out",
        |rig, host| filter(rig, host, "output", "tcp dport 10250 drop"), unfilter).on_control_plane(),
    fault("etcd's ports are blocked", "Port 2379/tcp (etcd) and port 2380/tcp (etcd) are blocked",
        |rig, host| filter(rig, host, "input", "tcp dport { 2379, 2380 } drop"), unfilter).on_control_plane(),
    fault("the API's port is blocked", "Port 6443/tcp",
        |rig, host| filter(rig, host, "input", "iifname eth0 tcp dport 6443 drop"), unfilter).on_control_plane(),
    fault("the API's port is blocked outwards", "Port 6443/tcp (kube-apiserver) is blocked on the way out",
        |rig, host| filter(rig, host, "output", "oifname eth0 tcp dport 6443 drop"), unfilter),
    fault("pings are dropped", "ICMP is blocked",
        |rig, host| filter(rig, host, "input", "icmp type echo-request drop"), unfilter),
    fault("DNS is blocked", "get no answer from DNS",
        |rig, host| filter(rig, host, "input", "udp dport 53 drop"), unfilter),
    fault("packets to Services are dropped", "Services do not work",
        |rig, host| filter(rig, host, "prerouting", "ip daddr 172.30.0.0/16 drop"), unfilter),
    fault("the switch port's MTU has shrunk", "Full-size packets are lost",
        |rig, host| lab(rig, format!("link {host} --mtu 1400")), |rig, host| lab(rig, format!("link {host} --mtu 1500"))),
    fault("all from other nodes is dropped", "Nothing passes between",
        |rig, host| filter(rig, host, "input", &format!("iifname eth0 ip saddr {NODES} drop")), unfilter),
    fault("the cable is cut", "is down, or off the network",
        |rig, host| lab(rig, format!("link {host} cut")), |rig, host| lab(rig, format!("link {host} up"))),
    fault("the address has changed", "has lost its address",
        |rig, host| move_address(rig, host, &address_of(host), "192.0.2.99"),
        |rig, host| move_address(rig, host, "192.0.2.99", &address_of(host))).quoting("192.0.2.99"),
    fault("the default route is gone", "has lost its default route",
        |rig, host| sh(rig, host, "ip route del default"),
        |rig, host| sh(rig, host, "ip route add default via 192.0.2.1")).quoting("default via 192.0.2.1 dev eth0"),
    fault("a pod's route is gone", "has lost its route to the pod shop/web-",
        |rig, host| sh(rig, host, "ip route del $(ip route | grep ' dev veth' | cut -d ' ' -f 1)"),
        |rig, host| drop(rig.kubectl(&format!("delete pods --namespace shop --field-selector spec.nodeName={host}")).unwrap())),
    fault("the server is out of reach", "does not reach this server",
        |rig, host| filter(rig, host, "output", "tcp dport 8090 drop"), unfilter),
    fault("another machine takes the ingress VIP", "Another machine uses the ingress VIP",
        |rig, _| sh(rig, "outside", "ip address add 192.0.2.242/32 dev lo"),
        |rig, _| sh(rig, "outside", "ip address del 192.0.2.242/32 dev lo")).on_no_host(),
];

#[rustfmt::skip]
pub const OF_THE_HOSTS: &[Fault] = &[
    fault("the pods' disk is full", "(/var/lib/kubelet) is full",
        |rig, host| resize(rig, host, "/var/lib/kubelet", "size=100m"),
        |rig, host| resize(rig, host, "/var/lib/kubelet", "size=2g")).quoting("DiskPressure"),
    fault("etcd's disk is full", "The disk with etcd's data",
        |rig, host| sh(rig, host, &format!("mount -o remount,size=400m /{NODE_DIR}/etcd; cat /dev/zero > /{NODE_DIR}/etcd/filler || true")),
        |rig, host| sh(rig, host, &format!("rm /{NODE_DIR}/etcd/filler"))).on_control_plane().quoting("MiB free"),
    fault("the pods' logs are read-only", "(/var/log/pods) cannot be written",
        |rig, host| sh(rig, host, "mount --bind -o ro /var/log/pods /var/log/pods"),
        |rig, host| sh(rig, host, "umount -l /var/log/pods")),
    fault("etcd hangs", "etcd on",
        |rig, host| signal(rig, host, "STOP", "etcd"), |rig, host| signal(rig, host, "CONT", "etcd")).on_control_plane(),
    fault("the API server hangs", "kube-apiserver on",
        |rig, host| signal(rig, host, "STOP", "kube-apiserver"),
        |rig, host| signal(rig, host, "CONT", "kube-apiserver")).on_control_plane(),
    fault("the kubelet hangs", "kubelet on",
        |rig, host| signal(rig, host, "STOP", "kubelet"), |rig, host| signal(rig, host, "KILL", "kubelet")),
    fault("containerd hangs", "containerd on",
        |rig, host| signal(rig, host, "STOP", "containerd"), |rig, host| signal(rig, host, "CONT", "containerd")),
    fault("the scheduler keeps exiting", "kube-scheduler on",
        |rig, host| break_program(rig, host, "kube-scheduler"),
        |rig, host| mend_program(rig, host, "kube-scheduler")).on_control_plane().quoting("the library is damaged"),
    fault("kube-proxy keeps exiting", "kube-proxy on",
        |rig, host| break_program(rig, host, "kube-proxy"),
        |rig, host| mend_program(rig, host, "kube-proxy")).quoting("the library is damaged"),
    fault("CoreDNS keeps exiting", "coredns on",
        |rig, host| break_program(rig, host, "coredns"),
        |rig, host| mend_program(rig, host, "coredns")).quoting("the library is damaged"),
    fault("the agent hangs", "does not answer",
        |rig, host| signal_agent(rig, host, "STOP"), |rig, host| signal_agent(rig, host, "CONT")).quoting("nothing comes from its agent"),
    fault("the Node is deleted", "has been deleted from Kubernetes",
        |rig, host| drop(eventually("it is deleted", || rig.kubectl(&format!("delete node {host}")))), |_, _| ()).mending_itself(),
    Fault { nodes: Nodes::Once, named: Named::OtherControlPlanes, ..fault("the quorum hangs", "etcd on",
        |rig, host| others(host).for_each(|other| signal(rig, other, "STOP", "etcd")),
        |rig, host| others(host).for_each(|other| signal(rig, other, "CONT", "etcd"))) },
    fault("etcd's directory is empty", "etcd has lost its data", empty_etcd, |_, _| ())
        .on_control_plane().mending_itself(),
    fault("the power is cut", "is down, or off the network",
        |rig, host| lab(rig, format!("kill {host}")), |rig, host| lab(rig, format!("start {host}"))),
];
