//! What `formwork apply` makes of other programs' files: each key has its effect, is passed over with a note, or is refused.

use std::fs;

use serde_json::{Value, json};

use crate::{
    cli::{refuses, says, shows},
    machine::Machine,
    server::{PULL_SECRET, Server},
};

const APPLY: &str = "apply -f given.yaml --version 4.20 --name site";

/// An install config for this many control-plane nodes, with `rest` after it.
fn install_config(replicas: u8, rest: &str) -> String {
    format!(
        "apiVersion: v1\nbaseDomain: example.com\ncontrolPlane: {{replicas: {replicas}}}\npullSecret: '{PULL_SECRET}'\n{rest}\n"
    )
}

fn aicli(rest: &str) -> String {
    format!("base_dns_domain: example.com\npull_secret: '{PULL_SECRET}'\n{rest}\n")
}

fn given(server: &Server, text: &str) {
    fs::write(server.dir.path().join("given.yaml"), text).unwrap();
}

/// Applies the file to a new server, and gives the first machine as the API shows it once it has come.
fn first_host(text: &str) -> Value {
    let server = Server::start(&[]);
    given(&server, text);
    says(&server, APPLY);
    let infra_env = format!("/v2/infra-envs/{}", server.get("/v2/infra-envs").expect(200)[0]["id"].as_str().unwrap());
    let mut machine = Machine::boot(&server, &infra_env, 1);
    let disk = |name: &str, wwn: &str| json!({"id": format!("/dev/disk/by-id/{name}"), "name": name, "drive_type": "SSD", "size_bytes": 500_000_000_000u64, "bootable": true, "wwn": wwn});
    machine.inventory["disks"] = json!([disk("sda", ""), disk("sdb", "0x600508b1001c4d5f00000000000000bb")]);
    machine.round();
    let exported = shows(&server, "cluster export site");
    fs::write(server.dir.path().join("exported.yaml"), says(&server, "cluster export site")).unwrap();
    assert!(says(&server, "apply -f exported.yaml").starts_with("site is unchanged."), "{exported}");
    server.get(&machine.path).expect(200)
}

#[test]
fn each_programs_way_to_name_a_disk_chooses_it() {
    let agent = |host: &str| format!("---\nkind: AgentConfig\nhosts: [{host}]");
    let nics = "interfaces: [{name: a, macAddress: '02:00:00:00:00:99'}, {name: b, macAddress: '02:00:00:00:00:01'}]";
    let platform = "platform: {baremetal: {hosts: [{bootMACAddress: '02:00:00:00:00:01', rootDeviceHints: {deviceName: /dev/sdb}}]}}";
    for text in [
        install_config(1, "bootstrapInPlace: {installationDisk: /dev/sdb}"),
        install_config(
            1,
            &agent(&format!("{{{nics}, rootDeviceHints: {{wwnWithExtension: '0x600508b1001c4d5f00000000000000bb'}}}}")),
        ),
        install_config(3, &format!("{platform}\n{}", agent(&format!("{{hostname: a, {nics}}}")))),
        aicli("sno: true\nsno_disk: sdb"),
        aicli("sno: true\ninstallconfig: {BootstrapInPlace: {InstallationDisk: /dev/sdb}}"),
        aicli("disk: sdb\nhosts: [{name: node-1}, {name: node-2}, {name: node-3}]"),
    ] {
        assert_eq!(first_host(&text)["installation_disk_path"], "/dev/sdb", "{text}");
    }
    let host = first_host(&aicli("hosts: [{name: node-1, skip_disks: [sda], extra_args: --save-partlabel=data}]"));
    assert_eq!([&host["installation_disk_path"], &host["skip_formatting_disks"]], ["/dev/sdb", "/dev/disk/by-id/sda"]);
    assert_eq!(host["installer_args"], r#"["--save-partlabel","data"]"#);
}

#[test]
fn two_choices_of_disk_or_role_that_disagree_are_refused() {
    let server = Server::start(&[]);
    let both = |platform: &str, agent: &str| {
        let mac = "'02:00:00:00:00:01'";
        let agent = format!("kind: AgentConfig\nhosts: [{{interfaces: [{{name: a, macAddress: {mac}}}], {agent}}}]");
        install_config(
            3,
            &format!("platform: {{baremetal: {{hosts: [{{bootMACAddress: {mac}, {platform}}}]}}}}\n---\n{agent}"),
        )
    };
    for (text, because) in [
        (both("role: master", "role: worker"), "hosts[0].role: disagrees with hosts[0].role"),
        (
            both("rootDeviceHints: {hctl: '1:0:0:0'}", "rootDeviceHints: {deviceName: /dev/sda}"),
            "rootDeviceHints: disagrees",
        ),
        (both("hardwareProfile: dell-raid", "role: master"), "give rootDeviceHints instead"),
        (install_config(3, "bootstrapInPlace: {installationDisk: /dev/sdb}"), "only for a single node"),
        (aicli("hosts: [{name: a, disk: sda, installation_disk_path: sdb}]"), "installation_disk_path: disagrees"),
        (
            aicli("sno: true\nsno_disk: sda\ninstallconfig: {BootstrapInPlace: {InstallationDisk: /dev/sdb}}"),
            "given twice",
        ),
    ] {
        given(&server, &text);
        refuses(&server, APPLY, 1, because);
    }
}
