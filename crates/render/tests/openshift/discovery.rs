//! The discovery Ignition, and the script that applies static networking.

use std::{fs, path::Path};

use formwork_api::vocabulary::ImageType;
use formwork_core::{Problems, model::InfraEnv};
use formwork_render::openshift::{Enrolment, Ignition, Mirrors, Site, check_infra_env, discovery_ignition, ramdisk};
use serde_json::json;

use super::{
    records::{CA, host_network, infra_env, site},
    tools::{file, run, scratch, unit, validated},
};

const BOND: &str = "
hostname: {config: node-7}
interfaces:
  - name: bond0
    type: bond
    link-aggregation: {mode: active-backup, port: [eth0, eth1], options: {primary: eth1}}
  - {name: eth2, type: ethernet}
  - name: eth2.2500
    type: vlan
    vlan: {base-iface: eth2, id: 2500}
    ipv4: {enabled: true, address: [{ip: 192.0.2.11, prefix-length: 24}]}
";

fn render(env: &InfraEnv, site: &Site, enrolment: Enrolment) -> Ignition {
    validated(discovery_ignition(env, site, enrolment, env.image_type).unwrap())
}

fn problems(env: &InfraEnv) -> String {
    let mut problems = Problems::default();
    check_infra_env(env, &mut problems);
    problems.to_string()
}

fn with_static_networks() -> InfraEnv {
    let other = host_network("interfaces: [{name: eth0, type: ethernet}]", &[("eth0", 9)]);
    InfraEnv {
        static_networks: vec![other, host_network(BOND, &[("eth0", 1), ("eth1", 2), ("eth2", 0xab)])],
        ..infra_env()
    }
}

#[test]
#[ignore = "needs ignition-validate"]
fn the_agent_starts_with_its_token_and_the_servers_ca() {
    let site = Site { ca: Some(CA.into()), ..site() };
    let config = render(&infra_env(), &site, Enrolment { token: Some("a.b.c"), okd_packages: None });
    insta::assert_snapshot!(unit(&config, "agent.service"));
    assert_eq!(file(&config, "/etc/assisted-service/service-ca-cert.crt"), CA);
    assert!(file(&config, "/root/.docker/config.json").contains("dXNlcjpwYXNz"));
}

#[test]
#[ignore = "needs ignition-validate"]
fn every_setting_has_its_file_and_the_override_comes_last() {
    let mut env = with_static_networks();
    env.ssh_keys = vec![r#"ssh-ed25519 AAAA DOMAIN\user "x""#.into(); 2];
    env.trust_bundle = CA.into();
    env.time_sources.additional = vec!["ntp.example.com".into()];
    env.ignition_override = json!({
        "ignition": {"version": "3.2.0"},
        "passwd": {"users": [{"name": "core", "passwordHash": "$6$x"}]},
        "storage": {"files": [{"path": "/etc/motd", "contents": {"source": "data:,mine"}}]},
    })
    .to_string();
    let mirrors =
        Mirrors { registries_conf: "#".into(), certificates: CA.into(), accept_unsigned: true, sources: vec![] };
    let site = Site { mirrors: Some(mirrors), ..site() };
    let config = render(&env, &site, Enrolment { token: None, okd_packages: Some("registry.example.com/okd-rpms") });
    insta::assert_snapshot!(config.paths().collect::<Vec<_>>().join("\n"));
    assert_eq!((config.version(), file(&config, "/etc/motd").as_str()), ("3.2.0", "mine"));
    let core =
        json!({"name": "core", "passwordHash": "$6$x", "groups": ["sudo"], "sshAuthorizedKeys": [env.ssh_keys[0]]});
    assert_eq!(config.as_json()["passwd"]["users"], json!([core]));

    (env.image_type, env.time_sources.exclusive) = (ImageType::Minimal, vec!["only.example.com".into()]);
    let config = render(&env, &site, Enrolment::default());
    assert!(!config.paths().any(|path| path.contains("/assisted/network")));
    assert!(file(&config, "/etc/chrony.conf").starts_with("server only.example.com iburst\nsourcedir"));
}

#[test]
#[ignore = "needs ignition-validate"]
fn a_proxy_password_stays_text_in_units_and_shells() {
    let url = "http://me:p%41'$(id);$x@proxy.example.com:3128/../\"`id`";
    let mut env = infra_env();
    env.proxy.http = Some(url.into());
    let config = render(&env, &site(), Enrolment::default());
    let line = r#"Environment="http_proxy=http://me:p%%41'$(id);$x@proxy.example.com:3128/../\"`id`""#;
    assert!(unit(&config, "agent.service").lines().any(|it| it == line));
    let script = format!("{}printf %s \"$HTTP_PROXY\"", file(&config, "/etc/profile.d/proxy.sh"));
    assert_eq!(run(Path::new("/"), "sh", &["-c", &script]), url);
    assert_eq!(config.as_json()["ignition"]["proxy"]["httpProxy"], url);
}

#[test]
#[ignore = "needs cpio"]
fn a_host_installs_its_own_profiles_under_its_cards_real_names() {
    let root = scratch();
    fs::write(root.path().join("ramdisk"), ramdisk(&with_static_networks()).unwrap()).unwrap();
    // The first two cards have each other's logical names.
    let machine = "gzip -dc ramdisk | cpio --quiet -i; touch etc/initrd-release; mkdir -p proc/sys/kernel
        card() { mkdir -p sys/class/net/$1/device; echo 02:00:00:00:00:$2 > sys/class/net/$1/address; }
        card eth1 01; card eth0 02; card enp175s0f1np1 ab
        ROOT=$PWD SETTLE_SECONDS=0 usr/local/bin/pre-network-manager-config.sh
        cat proc/sys/kernel/hostname; cd etc/coreos-firstboot-network
        grep -E '^(interface-name|parent|primary|master|controller|address0)=' *";
    insta::assert_snapshot!(run(root.path(), "sh", &["-ec", machine]));
}

#[test]
fn a_ramdisk_is_empty_until_something_needs_it_and_then_never_varies() {
    assert_eq!(ramdisk(&infra_env()), Ok(Vec::new()));
    assert_eq!(ramdisk(&with_static_networks()), ramdisk(&with_static_networks()));
}

#[test]
fn static_networking_that_would_not_apply_is_refused() {
    let static_networks = vec![
        host_network(&format!("\u{feff}{}", BOND.replace('\n', "\r\n")), &[("eth0", 1), ("eth1", 2), ("eth2", 3)]),
        host_network(BOND, &[("eth0", 1), ("eth0", 1), ("a\n$(b)", 2)]),
        host_network("interfaces: [{name: ens3, type: ethernet}]", &[]),
        host_network("interfaces: [", &[("eth0", 1)]),
        host_network("interfaces: [{name: ../x, type: ethernet}]", &[("eth0", 1)]),
        host_network("hostname: {config: $(id)}\ninterfaces: [{name: eth0, type: ethernet}]", &[("eth0", 1)]),
    ];
    insta::assert_snapshot!(problems(&InfraEnv { static_networks, ..infra_env() }));
}

#[test]
fn an_override_too_large_for_an_iso_is_refused() {
    let with_noise = |words: u64| {
        let noise: String =
            (0..words).map(|n| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(n as u32))).collect();
        let file = json!({"path": "/big", "contents": {"source": format!("data:,{noise}")}});
        let config = json!({"ignition": {"version": "3.1.0"}, "storage": {"files": [file]}});
        problems(&InfraEnv { ignition_override: config.to_string(), ..infra_env() })
    };
    assert_eq!(with_noise(20_000), "");
    assert!(with_noise(40_000).contains("an ISO has room for 256"));
}
