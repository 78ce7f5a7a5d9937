//! What `formwork apply` makes of other programs' files: each key has its effect, is passed over with a note, or is refused.

use std::fs;

use serde_json::{Value, json};

use crate::{
    cli::{formwork, refuses, says, shows},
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

const VIPS: &str = "apiVIPs: [192.0.2.100], ingressVIPs: [192.0.2.101]";

/// An agent config without its `kind`, with a host for each of these interfaces of nmstate's.
fn static_hosts(interfaces: &[&str]) -> String {
    let host = |(index, interface): (usize, &&str)| {
        format!(
            "- {{interfaces: [{{name: eno1, macAddress: '02:00:00:00:00:0{index}'}}], networkConfig: {{interfaces: [{interface}]}}}}\n"
        )
    };
    format!("---\napiVersion: v1beta1\nhosts:\n{}", interfaces.iter().enumerate().map(host).collect::<String>())
}

fn with_address(address: &str) -> String {
    format!(
        "{{name: eno1, type: ethernet, state: up, ipv4: {{enabled: true, address: [{{ip: {address}, prefix-length: 24}}]}}}}"
    )
}

#[test]
fn older_and_rarer_keys_have_their_effect_or_a_note() {
    let server = Server::start(&[]);
    let older = "networking: {machineCIDR: 192.0.2.0/24, serviceCIDR: 172.31.0.0/16, type: OVNKubernetes, \
                 clusterNetworks: [{cidr: 10.132.0.0/14, hostSubnetLength: 8}]}";
    let ntp = format!(
        "platform: {{baremetal: {{{VIPS}, additionalNTPServers: [a.example]}}}}\n---\nadditionalNTPSources: [b.example]"
    );
    let vcenter_twice = "platform: {vsphere: {vcenter: old.example, datacenter: dc, defaultDatastore: ds, \
                         vcenters: [{server: new.example, user: u, password: p, datacenters: [dc]}]}}";
    let tang = r#"disk_encryption: {enable_on: all, mode: tang, tang_servers: '[{"url": "http://tang.example", "thumbprint": "x"}]'}"#;
    for (text, shown) in [
        (
            install_config(3, older),
            &["machine_networks: 192.0.2.0/24", "172.31.0.0/16", "10.132.0.0/14; host_prefix: 24"][..],
        ),
        (
            install_config(3, "Platform: {BareMetal: {apiVips: [192.0.2.100], ingressVIP: 192.0.2.101}}"),
            &["vips.api: 192.0.2.100"],
        ),
        (
            install_config(3, &format!("platform: {{baremetal: {{{VIPS}, apiVIP: 192.0.2.100, libvirtURI: x}}}}")),
            &["libvirtURI: is not used"],
        ),
        (
            install_config(3, "compute: [{replicas: 2, platform: {vsphere: {cpus: 4}}}]\nplatform: {vsphere: {}}"),
            &["vsphere: is not used", "host_count: 5", "user_managed_networking: true"],
        ),
        (
            install_config(3, &format!("platform: {{baremetal: {{{VIPS}, provisioningNetworkCIDR: 172.22.0.0/24}}}}")),
            &["provisioningNetworkCIDR: is not used: the provisioning network is disabled"],
        ),
        (install_config(3, "platform: {baremetal: {}}"), &["baremetal: has no apiVIPs"]),
        (install_config(3, vcenter_twice), &["vcenter: is not used from 4.13: vcenters replaces it"]),
        (install_config(3, &ntp), &["a.example, b.example"]),
        (install_config(1, &static_hosts(&[&with_address("192.0.2.11")])), &["image.static_networks"]),
        (aicli("hosts_number: 3\nhosts: [{name: a}]"), &["control_planes: 3"]),
        (
            aicli(
                "api_vips: [192.0.2.100]\napi_vip: '2001:db8::1'\ningress_vips: [192.0.2.101]\ningress_ip: '2001:db8::2'",
            ),
            &["192.0.2.100, 2001:db8::1"],
        ),
        (aicli("tpm: true\ntpm_workers: true"), &["roles: workers"]),
        (aicli(tang), &["http://tang.example"]),
        (
            aicli("additional_ntp_source: a.example\nadditional_ntp_sources: b.example"),
            &["cluster.additional_ntp_sources: a.example", "image.additional_ntp_sources: b.example"],
        ),
    ] {
        given(&server, &text);
        let (status, said, noted) = formwork(&server, &format!("{APPLY} --dry-run"));
        assert!(
            status == 0 && shown.iter().all(|words| said.contains(words) || noted.contains(words)),
            "{text}{said}{noted}"
        );
    }
}

#[test]
fn what_would_be_dropped_or_fail_later_is_refused_by_name() {
    let server = Server::start(&[]);
    let platform = format!("platform: {{baremetal: {{{VIPS}}}}}");
    let addressed = |addresses: [&str; 2]| {
        install_config(
            3,
            &format!("{platform}\n{}", static_hosts(&[&with_address(addresses[0]), &with_address(addresses[1])])),
        )
    };
    let roles = |role: &str| {
        let host = |n: u8| format!("{{hostname: n{n}, role: {role}}}");
        install_config(
            3,
            &format!(
                "compute: [{{replicas: 1}}]\n---\nkind: AgentConfig\nhosts: [{}]",
                [1, 2, 3, 4].map(host).join(", ")
            ),
        )
    };
    let vlan = "{name: enp129s0f1np1.300, type: vlan, state: up, vlan: {base-iface: enp129s0f1np1, id: 300}}";
    for (text, because) in [
        (install_config(3, "compute: [{replicas: 1, architecture: ppc64le}]"), "compute[0].architecture: is ppc64le"),
        (install_config(3, "compute: [{name: worker}, {name: infra}]"), "compute[1]: is a second pool"),
        (install_config(1, "compute: [{replicas: 2}]"), "compute[0].replicas: a single node installs alone"),
        (
            install_config(3, &format!("platform: {{baremetal: {{{VIPS}, ingressVIP: 192.0.2.7}}}}")),
            "ingressVIP: is not among",
        ),
        (install_config(3, "networking: {clusterNetworkMTU: 1300}"), "only on AWS"),
        (
            install_config(3, "operatorPublishingStrategy: {ingress: Internal}"),
            "operatorPublishingStrategy: is not a key",
        ),
        (install_config(3, "platform: {vsphere: {vCenter: vc.example}}"), "username: is needed"),
        (install_config(3, "").replace("baseDomain:", "#"), "has no baseDomain"),
        (install_config(3, "sshkey: a\nsshKey: b"), "given twice"),
        (install_config(3, "networking: {serviceNetwork: [10.128.0.0/16]}"), "overlaps the service network"),
        (
            install_config(3, "networking: {clusterNetwork: [{cidr: 10.128.0.0/23, hostPrefix: 23}]}"),
            "has room for 1 nodes",
        ),
        (install_config(3, "networking: {machineNetwork: [{cidr: 100.88.1.0/24}]}"), "OVN's transit subnet"),
        (install_config(3, "capabilities: {baselineCapabilitySet: None}"), "capabilities: lacks Ingress"),
        (addressed(["192.0.2.11", "192.0.2.11"]), "hosts[1].networkConfig: 192.0.2.11 is another host's"),
        (addressed(["192.0.2.11", "192.0.2.101"]), "192.0.2.101 is one of the cluster's VIPs"),
        (install_config(1, &static_hosts(&[vlan])), "15 characters"),
        (roles("master"), "4 hosts have the control plane's role"),
        (roles("worker"), "replicas: is 1, and 4 hosts have the role worker"),
        (aicli("domain: example.org"), "domain: disagrees with base_dns_domain"),
        (aicli("sno: true\ncontrol_plane_count: 3"), "sno: disagrees"),
        (aicli("sno: true\nhigh_availability_mode: Full"), "high_availability_mode: disagrees"),
        (aicli("minimal: true\nimage_type: full-iso"), "minimal: disagrees"),
        ("machine_networks: [192.0.2.0/24]".into(), "pull_secret: is required"),
        (install_config(1, "").replace(PULL_SECRET, ""), "pullSecret: is empty"),
    ] {
        given(&server, &text);
        refuses(&server, &format!("{APPLY} --dry-run"), 1, because);
    }
}

#[test]
fn a_host_that_is_bound_from_a_pool_gets_its_entry_too() {
    let server = Server::start(&[]);
    given(&server, &aicli("hosts: [{mac: '02:00:00:00:00:01', name: bound, disk: sdz}]"));
    let cluster = shows(&server, APPLY)[0]["cluster_id"].clone();
    let pool = server.infra_env("", json!({}));
    let waiting = Machine::boot(&server, &pool, 1);
    waiting.round();
    server.post(&format!("{}/actions/bind", waiting.path), json!({"cluster_id": cluster})).expect(200);
    Machine::boot(&server, &pool, 1).round();
    let host = server.get(&waiting.path).expect(200);
    assert!(host["requested_hostname"] == "bound" && host["installation_disk_path"].is_null(), "{host}");
}

#[test]
fn a_likely_slip_in_a_static_network_gets_a_note_and_a_sound_one_none() {
    let server = Server::start(&[]);
    let card = with_address("192.0.2.11").replace("state: up", "state: up, mac-address: '02:00:00:00:00:00'");
    let route =
        "], routes: {config: [{destination: 0.0.0.0/0, next-hop-address: 192.0.2.1, next-hop-interface: eno1}]}}}\n";
    let hosts = static_hosts(&[&card]).replace("]}}\n", route);
    let sound = install_config(1, &format!("networking: {{machineNetwork: [{{cidr: 192.0.2.0/24}}]}}\n{hosts}"));
    let notes = |text: &str| {
        given(&server, text);
        let (status, _, noted) = formwork(&server, &format!("{APPLY} --dry-run"));
        assert_eq!(status, 0, "{noted}");
        noted
    };
    assert!(!notes(&sound).contains("networkConfig"));
    for (right, wrong, note) in [
        ("eno1, macAddress", "eth0, macAddress", "sets up eno1, but the host's interfaces name eth0"),
        ("ip: 192.0.2.11", "ip: 192.0.3.11", "no address in the machine network 192.0.2.0/24"),
        ("address: 192.0.2.1,", "address: 192.0.3.1,", "has the gateway 192.0.3.1"),
        ("mac-address: '02:00", "mac-address: '02:01", "gives eno1 the MAC 02:01:00:00:00:00"),
    ] {
        let noted = notes(&sound.replace(right, wrong));
        assert!(noted.contains(note) && noted.contains("hosts[0].networkConfig"), "{noted}");
    }
}

#[test]
fn an_install_config_that_is_not_yaml_is_not_said_to_be_missing() {
    let server = Server::start(&[]);
    given(&server, &install_config(1, "baseDomain: twice.example"));
    fs::write(server.dir.path().join("agent.yaml"), "kind: AgentConfig\n").unwrap();
    let (status, _, said) = formwork(&server, &format!("{APPLY} -f agent.yaml"));
    assert!(status == 1 && said.contains("given.yaml:5") && !said.contains("give both"), "{said}");
}
