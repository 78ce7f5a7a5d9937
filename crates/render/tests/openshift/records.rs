//! Records to render.

use std::sync::Arc;

use formwork_api::{HostId, vocabulary::*};
use formwork_core::{
    model::{
        Cluster, ClusterSpec, Distribution, Host, HostKey, HostNetwork, InfraEnv, NicName, OpenShiftSpec,
        hardware::Hardware,
    },
    network::{Networks, PodNetwork},
    value::{Platform, PullSecret},
};
use formwork_render::openshift::{Blueprint, Site};
use serde_json::json;

pub const CA: &str = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";

fn pull_secret() -> Option<PullSecret> {
    Some(PullSecret::parse(r#"{"auths":{"registry.example.com":{"auth":"dXNlcjpwYXNz"}}}"#, &[]).unwrap())
}

pub fn site() -> Site {
    let (url, agent_image) = ("https://192.0.2.1:8090".into(), "registry.example.com/agent:v1".into());
    Site { url, agent_image, agent_start_seconds: 600, ..Site::default() }
}

pub fn infra_env() -> InfraEnv {
    InfraEnv {
        id: Default::default(),
        name: "rack".into(),
        owner: "admin".into(),
        created_at: Default::default(),
        updated_at: Default::default(),
        cluster: None,
        version: "4.20".parse().unwrap(),
        architecture: Architecture::X86_64,
        image_type: ImageType::Full,
        signing_key: Default::default(),
        pull_secret: pull_secret(),
        ssh_keys: Vec::new(),
        proxy: Default::default(),
        time_sources: Default::default(),
        static_networks: Vec::new(),
        rendezvous_ip: None,
        ignition_override: String::new(),
        kernel_arguments: Vec::new(),
        trust_bundle: String::new(),
        discovery_delay_seconds: 0,
    }
}

/// `nics` gives each logical name the last byte of its MAC.
pub fn host_network(yaml: &str, nics: &[(&str, u8)]) -> HostNetwork {
    let nic = |(name, last): &(&str, u8)| NicName {
        name: (*name).into(),
        mac: formwork_core::value::Mac([2, 0, 0, 0, 0, *last]),
    };
    HostNetwork { yaml: yaml.into(), nics: nics.iter().map(nic).collect() }
}

fn host(n: u8, role: Role) -> Host {
    let inventory = json!({
        "hostname": format!("{role}-{n}"),
        "boot": {"current_boot_mode": if role == Role::Worker { "bios" } else { "uefi" }},
        "interfaces": [
            {"name": "eno1", "type": "physical", "mac_address": format!("02:00:00:00:01:{n:02}"), "ipv4_addresses": [format!("198.51.100.{n}/24")]},
            {"name": "eno2", "type": "physical", "mac_address": format!("02:00:00:00:02:{n:02}"), "ipv4_addresses": [format!("192.0.2.{n}/24")]},
        ],
        "routes": [{"interface": "eno2", "destination": "0.0.0.0", "gateway": "192.0.2.254", "family": 2}],
        "disks": (["sda", "sdb"].map(|name| json!({"id": format!("/dev/{name}"), "name": name, "drive_type": "SSD", "size_bytes": 200_000_000_000u64}))),
    });
    let time = "2026-01-01T00:00:00Z";
    let key = HostKey {
        id: format!("00000000-0000-0000-0000-{n:012}").parse::<HostId>().unwrap(),
        infra_env: Default::default(),
    };
    let mut host: Host = serde_json::from_value(json!({
        "key": key, "day2": false, "status": "known", "status_info": "", "status_updated_at": time, "created_at": time,
        "updated_at": time, "registered_at": time, "agent_version": "", "macs": [], "twin_macs": [], "role": role,
        "bootstrap": n == 1, "install_disk": "/dev/sda", "installer_image": "", "media_lost": false,
        "connection_timed_out": false, "settings": {}, "progress": {}, "logs": {}, "reports": {},
    }))
    .unwrap();
    host.hardware = Some(Arc::new(Hardware::new(serde_json::from_value(inventory).unwrap())));
    host
}

/// A bare-metal cluster with its hosts, to change and then render.
pub struct Rack {
    pub cluster: Cluster,
    pub hosts: Vec<Host>,
    pub infra_env: InfraEnv,
    pub site: Site,
}

impl Rack {
    pub fn new(version: &str, masters: u8, others: &[Role]) -> Self {
        let networks = Networks {
            machine: vec!["192.0.2.0/24".parse().unwrap()],
            pods: vec![PodNetwork { cidr: "10.128.0.0/14".parse().unwrap(), host_prefix: 23 }],
            services: vec!["172.30.0.0/16".parse().unwrap()],
            api_vips: vec!["192.0.2.100".parse().unwrap()],
            ingress_vips: vec!["192.0.2.101".parse().unwrap()],
            plugin: Some(NetworkType::OvnKubernetes),
            ..Networks::default()
        };
        let settings = ClusterSpec {
            base_domain: "example.com".into(),
            pull_secret: pull_secret(),
            control_plane_count: masters,
            platform: Platform {
                kind: PlatformType::Baremetal,
                external_name: String::new(),
                external_controller: false,
            },
            networks,
            formation: None,
            proxy: Default::default(),
            schedulable_masters: false,
            tags: Vec::new(),
            ignored_host_checks: Default::default(),
            ignored_cluster_checks: Default::default(),
            ui_settings: String::new(),
            expected_hosts: Vec::new(),
            host_count: 0,
            distribution: Distribution::OpenShift(Box::new(OpenShiftSpec {
                ssh_keys: vec!["ssh-ed25519 AAAA one".into()],
                ..OpenShiftSpec::default()
            })),
        };
        let time = "2026-01-01T00:00:00Z";
        let cluster = serde_json::from_value(json!({
            "id": "00000000-0000-0000-0000-0000000000c1", "kind": "Cluster", "name": "demo", "owner": "admin",
            "created_at": time, "updated_at": time, "imported": false, "version": version, "release_image": "",
            "architecture": "x86_64", "requested_architecture": "x86_64", "status": "ready", "status_info": "",
            "status_updated_at": time, "record_format": 2, "spec": settings, "install": {}, "logs": {}, "manifests": [],
        }));
        let roles = std::iter::repeat_n(Role::Master, masters.into()).chain(others.iter().copied());
        let hosts = (1..).zip(roles).map(|(n, role)| host(n, role)).collect();
        let rack = Self { cluster: cluster.unwrap(), hosts, infra_env: infra_env(), site: site() };
        if masters == 1 { rack.user_managed(PlatformType::None) } else { rack }
    }

    pub fn user_managed(mut self, platform: PlatformType) -> Self {
        let settings = &mut self.cluster.spec;
        (settings.platform.kind, settings.networks.user_managed) = (platform, true);
        (settings.networks.api_vips, settings.networks.ingress_vips) = (Vec::new(), Vec::new());
        if self.hosts.len() > 1 {
            settings.networks.machine.clear();
        }
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut ClusterSpec)) -> Self {
        change(&mut self.cluster.spec);
        self
    }

    pub fn blueprint(&self) -> Blueprint<'_> {
        Blueprint::new(&self.cluster, self.hosts.iter().rev().collect(), vec![&self.infra_env], &self.site)
    }
}
