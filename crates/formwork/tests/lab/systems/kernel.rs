//! A host with a kernel of its own, which `tests/images/boot-own-kernel` describes.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use serde_json::{Value, json};

use super::{dhcp::Dhcp, give_packages};
use crate::{
    checks::becomes_ready,
    rig::{Rig, Seen, eventually, holds, steps},
    workload,
};

const BOOT_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/images/boot-own-kernel");
const MAC: &str = "02:f0:00:01:00:00";
const SHELL_PORT: u16 = 2323;

struct Guest<'a> {
    rig: &'a Rig,
    /// That of the lab host whose place it takes.
    name: &'static str,
    shell: SocketAddr,
    _dhcp: Dhcp,
}

impl<'a> Guest<'a> {
    fn boot(rig: &'a Rig, name: &'static str) -> Self {
        let lab = rig.open();
        let address = lab.addresses(&lab.host(name).unwrap())[0].addr();
        give_packages(rig, name, "own-kernel");
        fs::copy(BOOT_SCRIPT, lab.root(name).join("boot-own-kernel")).unwrap();
        lab.keep_running(name, "kernel", &["/boot-own-kernel", MAC]).unwrap();
        let guest = Self {
            rig,
            name,
            shell: SocketAddr::new(address, SHELL_PORT),
            _dhcp: Dhcp::start(rig, MAC, &address.to_string()),
        };
        eventually("the guest has booted", || {
            let console = || fs::read_to_string(lab.root(name).join("var/log/kernel.log")).unwrap_or_default();
            guest.sh("systemctl is-active multi-user.target").map_err(|said| format!("{said}\n{}", console()))
        });
        guest
    }

    fn sh(&self, script: &str) -> Seen<String> {
        let exchange = || {
            let mut shell = TcpStream::connect_timeout(&self.shell, Duration::from_secs(5))?;
            shell.set_read_timeout(Some(Duration::from_secs(300)))?;
            writeln!(shell, "sh -ec {} </dev/null 2>&1 && echo succeeded; exit", shlex::try_quote(script)?)?;
            let mut said = String::new();
            shell.read_to_string(&mut said)?;
            Ok(said)
        };
        let said = self.rig.open().on_lan(exchange).map_err(|error| error.to_string())?;
        said.strip_suffix("succeeded\n").map(|output| output.trim().to_owned()).ok_or(said)
    }

    fn loaded_modules(&self) -> String {
        let list =
            "for name in br_netfilter nf_conntrack overlay; do [ ! -d /sys/module/$name ] || echo $name; done | xargs";
        self.sh(list).unwrap()
    }

    fn enrol(&self) {
        assert_eq!(self.loaded_modules(), "");
        assert_eq!(self.sh("stat --file-system --format %T /sys/fs/cgroup").unwrap(), "cgroup2fs");
        assert_eq!(self.sh("swapon --noheadings --show=NAME").unwrap(), "/dev/ubdb");
        self.sh(&format!("{} install", self.rig.formwork("cluster enrol --bare").unwrap())).unwrap();
    }

    fn oom_scores<const N: usize>(&self, programs: [&str; N]) -> [i32; N] {
        let lines = format!("for name in {}; do cat /proc/$(pgrep -ox $name)/oom_score_adj; done", programs.join(" "));
        let scores: Vec<i32> = self.sh(&lines).unwrap().lines().map(|line| line.parse().unwrap()).collect();
        scores.try_into().unwrap()
    }

    /// What the kernel lets all pods have together is less than the host has by so much.
    fn memory_kept_from_pods_mib(&self) -> u64 {
        let script = "echo $(( $(awk '/MemTotal/ {print $2}' /proc/meminfo) - \
                      $(cat /sys/fs/cgroup/kubepods.slice/memory.max) / 1024 ))";
        self.sh(script).unwrap().parse::<u64>().unwrap() / 1024
    }
}

fn install(rig: &Rig) {
    becomes_ready(rig);
    workload::add_to_install(rig);
    rig.formwork("cluster install --wait").unwrap();
    fs::write(rig.open().kubeconfig(), rig.formwork("kubeconfig").unwrap()).unwrap();
}

fn its_lease_is_named_and_it_becomes_a_node(guest: &Guest<'_>) {
    let rig = guest.rig;
    rig.sh("node-1", &rig.formwork("cluster enrol").unwrap()).unwrap();
    guest.enrol();
    eventually("the lease is named", || {
        let shown = rig.formwork("cluster show")?;
        holds(shown.contains("node-2: address-permanent: It has 192.0.2.12 on a lease"), shown)
    });
    install(rig);
    workload::cluster_works(rig);
    assert_eq!(guest.loaded_modules(), "nf_conntrack overlay");
    let pod = "$(kubectl get pods -n shop --field-selector spec.nodeName=node-2 -o name)";
    let resolver = rig.sh("outside", &format!("kubectl exec -n shop {pod} -- cat /etc/resolv.conf")).unwrap();
    assert!(resolver.contains("nameserver 169.254.20.10"), "{resolver}");
    let for_host_dns =
        guest.sh("grep -o '/run/systemd/resolve/resolv.conf' /var/lib/formwork/node/config/kubelet.json");
    assert!(for_host_dns.is_ok(), "resolved's stub is out of a pod's reach");
}

fn the_kernel_kills_a_greedy_pod_and_no_service(guest: &Guest<'_>) {
    let rig = guest.rig;
    let services = ["formwork", "containerd", "kubelet", "kube-proxy", "coredns"];
    assert_eq!(guest.oom_scores(services), [-999; 5]);
    assert_eq!(guest.oom_scores(["httpd"]), [1000]);
    assert!((300..310).contains(&guest.memory_kept_from_pods_mib()), "{}", guest.memory_kept_from_pods_mib());

    // The oldest of each name, since a child has its parent's name until it starts another program.
    let processes = || services.map(|name| guest.sh(&format!("pgrep -ox {name}")).unwrap());
    let before = processes();
    // It would fit if the host's swap were added to its limit.
    let container = json!({
        "name": "greedy",
        "image": "localhost/busybox:test",
        "imagePullPolicy": "Never",
        "args": ["dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1"],
        "resources": {"limits": {"memory": "64Mi"}},
    });
    let overrides = json!({"spec": {"nodeName": guest.name, "containers": [container]}});
    rig.kubectl(&format!("run greedy --image none --restart Never --overrides '{overrides}'")).unwrap();
    let ending = eventually("the pod has ended", || {
        let state = rig.items("pods")?[0]["status"]["containerStatuses"][0]["state"].clone();
        holds(state["terminated"] != Value::Null, &state).map(|()| state["terminated"].clone())
    });
    assert_eq!(ending["exitCode"], 137, "{ending}");
    guest.sh("dmesg | grep 'Memory cgroup out of memory'").unwrap();
    assert_eq!(processes(), before);
}

fn networkd_leaves_the_pod_network_alone(guest: &Guest<'_>) {
    let routes = || guest.sh("ip -4 route | grep -E 'formwork0|veth'").unwrap();
    let before = routes();
    // The agent would mend what was lost.
    guest.sh("systemctl stop formwork-agent; systemctl restart systemd-networkd").unwrap();
    eventually("networkd manages the host's own link alone", || {
        let links = guest.sh("networkctl list --no-legend | awk '$5 != \"unmanaged\" {print $2, $5}'")?;
        holds(links == "vec0 configured", links)
    });
    assert_eq!(routes(), before);
    guest.sh("systemctl start formwork-agent").unwrap();
}

fn once_it_is_removed_its_agent_lets_go(guest: &Guest<'_>) {
    guest.rig.formwork("member remove node-2 --yes --force").unwrap();
    let traces =
        "find /etc/systemd /run/systemd/network* /var/lib/formwork -name '*formwork*.*' -o -name enrolment.json";
    eventually("nothing of the agent is left", || guest.sh(traces).and_then(|left| holds(left.is_empty(), left)));
    eventually("no agent runs", || guest.sh("! pgrep -x formwork"));
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_worker_with_cgroup_v2_networkd_a_lease_and_swap() {
    let rig = Rig::with_server("--hosts 2");
    rig.formwork("cluster create lab --base-domain example.com --control-planes 1 --schedulable-control-planes true")
        .unwrap();
    rig.give_test_image();
    let guest = Guest::boot(&rig, "node-2");
    steps![
        &guest;
        its_lease_is_named_and_it_becomes_a_node,
        the_kernel_kills_a_greedy_pod_and_no_service,
        networkd_leaves_the_pod_network_alone,
        once_it_is_removed_its_agent_lets_go,
    ];
}

mod slow {
    use super::*;

    /// The lab's own hosts may lack the right to do so.
    #[test]
    #[ignore = "needs root, and takes minutes"]
    fn a_volume_grows_while_it_is_in_use() {
        let rig = Rig::with_server("--hosts 2");
        rig.formwork("cluster create lab --base-domain example.com --control-planes 1").unwrap();
        rig.give_test_image();
        let guest = Guest::boot(&rig, "node-2");
        rig.sh("node-1", &rig.formwork("cluster enrol").unwrap()).unwrap();
        guest.enrol();
        eventually("both hosts are known", || rig.cluster().and_then(|it| holds(it.hosts.len() == 2, it.hosts.len())));
        install(&rig);
        let claim = |size: &str| crate::application::volumes::claim("data", size);
        let container = json!({
            "name": "db", "image": "localhost/busybox:test", "args": ["sleep", "3600"],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        });
        let spec = json!({
            "nodeSelector": {"kubernetes.io/hostname": guest.name}, "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        });
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "spec": spec});
        crate::policies::apply(&rig, &[claim("16Mi"), pod]);
        let fill =
            |mebibytes: u32| rig.kubectl(&format!("exec db -- /bin/busybox fallocate -l {mebibytes}M /data/fill"));
        eventually("the pod has its volume", || fill(4));
        crate::rig::assert_says(fill(40), &["No space left"]);
        crate::policies::apply(&rig, &[claim("64Mi")]);
        eventually("the same pod has the room", || fill(40));
    }

    #[test]
    #[ignore = "needs root, and takes minutes"]
    fn a_control_plane_with_network_type_none_loads_its_modules_and_is_shielded() {
        let rig = Rig::with_server("--hosts 1");
        rig.formwork("cluster create lab --base-domain example.com --control-planes 1 --network-type None").unwrap();
        let guest = Guest::boot(&rig, "node-1");
        // The kernel has one processor, and a control-plane node is to have two.
        guest.sh("printf '\\nprocessor\\t: 1\\n' >> /etc/cpuinfo").unwrap();
        guest.enrol();
        becomes_ready(&rig);
        // One emulated processor is too slow to rely on for a whole install.
        rig.formwork("cluster install").unwrap();
        eventually("the modules are loaded", || {
            let loaded = guest.loaded_modules();
            holds(loaded == "br_netfilter nf_conntrack overlay", loaded)
        });
        eventually("the API server runs", || guest.sh("pgrep -x kube-apiserver"));
        assert_eq!(guest.oom_scores(["formwork", "etcd", "kube-apiserver"]), [-999; 3]);
    }
}
