//! The real agent in two QEMU guests, whose kernel has the VLANs and bonds that a lab's may lack.
//!
//! The switch between them is this test's own. The release is a stand-in too, so the install ends once the nodes have
//! their specs and links: the lab is where Kubernetes runs.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    net::{SocketAddr, UdpSocket},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    cli::{add_release, says},
    qemu,
    server::{FORMWORK, Server},
};

/// One segment. It floods every frame to the other guest's ports, except those of a VLAN that it does not carry.
#[derive(Default)]
struct Switch {
    /// Each with its guest's number, and its own end of the cable.
    ports: Mutex<Vec<(u8, UdpSocket)>>,
    lacks_trunks: AtomicBool,
}

/// Those of storage and the provider.
const TAGS: [[u8; 4]; 2] = [[0x81, 0, 0, 20], [0x81, 0, 0, 40]];

impl Switch {
    /// QEMU's flags for a NIC on this switch.
    fn plug(self: &Arc<Self>, guest: u8, nic: u8) -> String {
        let (socket, switch) = (UdpSocket::bind("127.0.0.1:0").unwrap(), self.clone());
        let (own, theirs): (SocketAddr, _) =
            (socket.local_addr().unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        socket.connect(theirs).unwrap();
        self.ports.lock().unwrap().push((guest, socket.try_clone().unwrap()));
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                // An error says that the guest is not listening yet.
                let Ok(frame) = socket.recv(&mut buffer).map(|length| &buffer[..length]) else { continue };
                if !(switch.lacks_trunks.load(Ordering::Relaxed)
                    && TAGS.iter().any(|tag| frame.get(12..16) == Some(tag)))
                {
                    let ports = switch.ports.lock().unwrap();
                    ports.iter().filter(|(other, _)| *other != guest).for_each(|(_, port)| _ = port.send(frame));
                }
            }
        });
        format!(
            " -netdev socket,id=n{nic},udp={own},localaddr={theirs} -device virtio-net-pci,netdev=n{nic},romfile=,mac=52:54:00:00:0{guest}:0{nic}"
        )
    }
}

struct Guest {
    qemu: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Guest {
    /// eth0 leads to this machine's loopback, eth1 is on `mgmt`, and eth2 and eth3 are on `trunk`.
    fn start(number: u8, initrd: &Path, [mgmt, trunk]: [&Arc<Switch>; 2]) -> Self {
        let devices = format!("-netdev user,id=n0,net=10.0.{number}.0/24 -device virtio-net-pci,netdev=n0,romfile=")
            + &mgmt.plug(number, 1)
            + &trunk.plug(number, 2)
            + &trunk.plug(number, 3);
        let mut qemu = qemu::machine(1024);
        qemu.arg("-kernel")
            .arg(qemu::kernel())
            .arg("-initrd")
            .arg(initrd)
            .args(["-append", "console=ttyS0 quiet loglevel=0 panic=-1"]);
        let mut qemu = qemu.args(devices.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(qemu.stdout.take().unwrap()).lines(), qemu }
    }

    fn answer(&mut self) -> Result<String, String> {
        let mut said = String::new();
        for line in self.output.by_ref().map_while(Result::ok) {
            match line.trim_end().split_once("GUEST status ") {
                Some((_, "0")) => return Ok(said),
                Some(_) => return Err(said),
                None => said += &format!("{}\n", line.trim_end()),
            }
        }
        panic!("the guest has ended: {said}")
    }

    fn sh(&mut self, line: &str) -> Result<String, String> {
        writeln!(self.qemu.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.answer()
    }

    #[track_caller]
    fn comes_to(&mut self, line: &str) {
        let began = Instant::now();
        while let Err(said) = self.sh(line) {
            assert!(
                began.elapsed() < Duration::from_secs(120),
                "{line}: {said}\n{:?}",
                self.sh("ip address; cat /var/agent.log")
            );
            thread::sleep(Duration::from_millis(500));
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // `timeout` passes this signal on to QEMU, as it could not SIGKILL.
        let _ = Command::new("sh").args(["-c", &format!("kill {}", self.qemu.id())]).status();
        let _ = self.qemu.wait();
    }
}

#[track_caller]
fn cluster_once(server: &Server, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let began = Instant::now();
    loop {
        let cluster = server.get(path).expect(200);
        if holds(&cluster) {
            return cluster;
        }
        assert!(began.elapsed() < Duration::from_secs(180), "{}", says(server, "cluster show"));
        thread::sleep(Duration::from_millis(500));
    }
}

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn tagged_networks_a_bond_and_the_provider_bridge_are_proven_and_kept() {
    let (_turn, server) = (qemu::turn(), Server::start(&[]));
    add_release(&server, "1.34.3", "");
    let cluster = server.cluster(json!({"openshift_version": "1.34", "control_plane_count": 1}));
    let infra_env = server.infra_env(&cluster, json!({}));
    let networks = json!([
        {"purpose": "mgmt", "cidr": "192.0.2.0/24"},
        {"purpose": "storage", "cidr": "198.51.100.0/24", "vlan": 20, "mtu": 9000},
        {"purpose": "overlay", "cidr": "203.0.113.0/24", "vlan": 30, "mtu": 1600},
    ]);
    let formation = json!({"networks": networks, "providerVlan": 40, "providerUpstreamPurpose": "provider"});
    server.put("/v1/admin/cluster/networks", formation).expect(200);
    // These guests could run no node.
    server.put(&format!("{cluster}/ignored-validations"), json!({"host-validation-ids": r#"["all"]"#})).expect(201);

    let (initrd, [mgmt, trunk]) = (server.dir.path().join("initrd"), [(); 2].map(|()| Arc::new(Switch::default())));
    let maker = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/images/make-agent-initrd");
    assert!(Command::new(maker).arg(&initrd).arg(qemu::packages()).arg(FORMWORK).status().unwrap().success());
    let mut guests = [1, 2].map(|number| Guest::start(number, &initrd, [&mgmt, &trunk]));
    let (port, token) = (server.url.rsplit(':').next().unwrap(), server.hosts_token(&infra_env));
    for (guest, n) in guests.iter_mut().zip(1..) {
        guest.answer().unwrap();
        guest
            .sh(&format!(
                "hostname node-{n}; ifconfig lo up; ifconfig eth0 10.0.{n}.15 netmask 255.255.255.0; ifconfig eth1 192.0.2.1{n}"
            ))
            .unwrap();
        let flags =
            format!("--url http://10.0.{n}.2:{port} --infra-env {} --token {token}", crate::server::id(&infra_env));
        guest.sh(&format!("formwork agent {flags} >/var/agent.log 2>&1 &")).unwrap();
    }
    let is_described = |host: &&Value| host["inventory"].is_string();
    cluster_once(&server, &cluster, |it| it["hosts"].as_array().unwrap().iter().filter(is_described).count() == 2);
    // It is too small to be picked for the role.
    says(&server, "host set node-1 --role control-plane");
    let is_ready = |it: &Value| it["status"] == "ready" && it["hosts"].as_array().unwrap().len() == 2;
    cluster_once(&server, &cluster, is_ready);
    says(&server, "member links node-1 --link eth1=mgmt --link eth2+eth3=storage,overlay,provider");

    trunk.lacks_trunks.store(true, Ordering::Relaxed);
    says(&server, "cluster install");
    let reason = cluster_once(&server, &cluster, is_ready)["status_info"].to_string();
    assert!(
        reason.contains("gets no answer from node-") && reason.contains("bond-storage (VLAN 20), which is for storage"),
        "{reason}"
    );
    assert!(reason.contains("bond-storage (VLAN 40), which is for provider"), "{reason}");
    assert!(!reason.contains("overlay"), "{reason}");
    guests.iter_mut().for_each(|guest| guest.comes_to("[ $(ip -o link | wc -l) = 5 ]"));

    trunk.lacks_trunks.store(false, Ordering::Relaxed);
    // The next inventory is of the links as they were.
    cluster_once(&server, &cluster, |it| is_ready(it) && !it["hosts"].to_string().contains("bond-storage"));
    says(&server, "cluster install");
    cluster_once(&server, &cluster, |it| it["status"] == "installing" || it["status"] == "error");
    for (guest, n) in guests.iter_mut().zip(1..) {
        guest.comes_to("[ -e /var/lib/formwork/node/spec.json ]");
        guest.comes_to("cd /sys/class/net; grep -qx 'eth2 eth3' bond-storage/bonding/slaves; [ -e br-provider/brif/bond-storage.40 ]");
        guest.comes_to("cd /sys/class/net; grep -qx 9000 bond-storage.20/mtu; grep -qx 1600 bond-storage.30/mtu; grep -qx 1500 br-provider/mtu");
        // As a VM on the bridge would have.
        guest.sh(&format!("ip address add 198.18.0.{n}/24 dev br-provider")).unwrap();
    }
    let [first, _] = &mut guests;
    let reaches_all = "ping -c 1 -W 2 -s 8972 198.51.100.12; ping -c 1 -W 2 203.0.113.12; ping -c 1 -W 2 198.18.0.2";
    first.comes_to(reaches_all);
    first.sh("ip link delete bond-storage.20").unwrap();
    first.comes_to(reaches_all);
    first.comes_to("ip link set $(cat /sys/class/net/bond-storage/bonding/active_slave) down");
    first.comes_to(reaches_all);

    says(&server, "cluster reset --yes demo");
    first.comes_to("[ $(ip -o link | wc -l) = 5 ]; grep -qx 1500 /sys/class/net/eth2/mtu");
}
