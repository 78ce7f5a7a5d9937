//! QEMU guests boot what the server serves, and print what they were given.

use std::{fs, net::TcpListener, process::Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{maker, run, server_with};
use crate::{
    qemu,
    server::{Server, send},
};

/// Under QEMU's user networking, this is the machine's loopback.
const MACHINE: &str = "10.0.2.2";
const ARGUMENTS: [&str; 2] = ["formwork.test=$(id);50%../a", "formwork.last"];

#[derive(Clone, Copy)]
enum Firmware {
    Bios,
    Uefi,
}

struct Rig {
    folder: TempDir,
    server: Server,
    infra_env: String,
    plain_port: u16,
}

impl Rig {
    fn new(image_type: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let [initrd, iso] = ["initrd", "base.iso"].map(|name| folder.path().join(name));
        run(maker("make-guest-initrd").arg(&initrd).arg(qemu::packages().join("usr/bin/busybox")));
        run(maker("make-base-iso").arg(&iso).arg("4").arg(qemu::kernel()).arg(initrd));

        let plain_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (url, port) = (format!("https://{MACHINE}"), plain_port.to_string());
        let server =
            server_with(&iso, &[("SERVE_HTTPS", "true"), ("SERVICE_BASE_URL", &url), ("HTTP_LISTEN_PORT", &port)]);
        let network = json!({
            "network_yaml": "interfaces: [{name: eth0, type: ethernet}]",
            "mac_interface_map": [{"mac_address": "52:54:00:12:34:56", "logical_nic_name": "eth0"}],
        });
        let arguments = ARGUMENTS.map(|value| json!({"operation": "append", "value": value}));
        let settings =
            json!({"image_type": image_type, "kernel_arguments": arguments, "static_network_config": [network]});
        let infra_env = server.infra_env("", settings);
        Self { folder, server, infra_env, plain_port }
    }

    fn link(&self, route: &str) -> String {
        self.server.get(&format!("{}/downloads/{route}", self.infra_env)).expect(200)["url"].as_str().unwrap().into()
    }

    fn download_iso(&self) {
        let path = self.link("image-url").replace(&format!("https://{MACHINE}"), "");
        fs::write(self.folder.path().join("served.iso"), send(self.server.anonymous("GET", &path)).bytes).unwrap();
    }

    /// Boots a guest, checks what it says of its config and arguments, and returns all that it said.
    fn boot(&self, firmware: Firmware, devices: &str) -> String {
        let (_turn, mut qemu) = (qemu::turn(), qemu::machine(512));
        if let Firmware::Uefi = firmware {
            qemu.arg("-bios").arg(qemu::packages().join("usr/share/ovmf/OVMF.fd"));
        }
        let said = run(qemu.current_dir(&self.folder).stdin(Stdio::null()).args(devices.split(' ')));
        let told = |what: &str| {
            said.lines()
                .find_map(|line| line.strip_prefix(&format!("GUEST {what} ")))
                .unwrap_or_else(|| panic!("{said}"))
        };

        let expected =
            self.server.get(&format!("{}/downloads/files?file_name=discovery.ign", self.infra_env)).expect(200);
        assert_eq!(serde_json::from_str::<Value>(told("ignition")).unwrap(), expected);
        assert!(told("cmdline").trim_end().ends_with(&ARGUMENTS.join(" ")), "{}", told("cmdline"));
        println!("{}", told("cmdline"));
        said
    }
}

const DISC: &str = "-cdrom served.iso";
const STICK: &str = "-drive file=served.iso,format=raw,snapshot=on";
const PROFILE: &str = "GUEST file /etc/assisted/network/host0/eth0.nmconnection";

#[test]
#[ignore = "boots QEMU"]
fn a_full_iso_boots() {
    let rig = Rig::new("full-iso");
    rig.download_iso();
    for firmware in [Firmware::Bios, Firmware::Uefi] {
        assert!(rig.boot(firmware, DISC).contains(" coreos.liveiso=rhcos-"));
    }
}

#[test]
#[ignore = "boots QEMU"]
fn a_minimal_iso_boots_as_a_disc_and_as_a_stick() {
    let rig = Rig::new("minimal-iso");
    rig.download_iso();
    for (firmware, medium) in
        [(Firmware::Bios, DISC), (Firmware::Bios, STICK), (Firmware::Uefi, DISC), (Firmware::Uefi, STICK)]
    {
        let said = rig.boot(firmware, medium);
        assert!(
            said.contains("/boot-artifacts/rootfs?arch=x86_64&version=4.20") && !said.contains("coreos.liveiso"),
            "{said}"
        );
        assert!(said.contains(PROFILE), "{said}");
    }
}

#[test]
#[ignore = "boots QEMU"]
fn ipxe_follows_the_script_through_the_plain_port() {
    let rig = Rig::new("minimal-iso");
    // DHCP has no room for a URL with a token, so it names a first script that holds one.
    let url = rig.link("files-presigned?file_name=ipxe-script&ipxe_script_type=boot-order-control");
    fs::write(rig.folder.path().join("first.ipxe"), format!("#!ipxe\nchain {url}\n")).unwrap();
    let said = rig.boot(
        Firmware::Bios,
        "-netdev user,id=lan,tftp=.,bootfile=first.ipxe -device virtio-net-pci,netdev=lan,bootindex=1",
    );
    assert!(
        said.contains(&format!("coreos.live.rootfs_url=http://{MACHINE}:{}/", rig.plain_port))
            && said.contains(PROFILE),
        "{said}"
    );
}
