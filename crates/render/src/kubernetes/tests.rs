use formwork_api::{
    ClusterId, HostId,
    formation::Purpose,
    node::spec::{Vip, VipKind},
    release::Release,
    vocabulary::Architecture,
};

use formwork_core::{formation::Seat, network::PodNetwork, value::Proxy};

use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Every host has the same id, each in an infra-env of its own.
fn key(number: u8) -> HostKey {
    HostKey {
        id: HostId::default(),
        infra_env: format!("00000000-0000-0000-0000-0000000000{number:02x}").parse().unwrap(),
    }
}

fn settings(control_planes: u8, workers: u8) -> Settings {
    let host = |number: u8| HostSettings {
        key: key(number),
        name: format!("node-{number}"),
        labels: Default::default(),
        seat: Seat {
            slot: u16::from(number) - 1,
            control_plane: number <= control_planes,
            addresses: [(Purpose::Mgmt, vec![format!("192.0.2.{number}/24").parse().unwrap()])].into(),
            ..Seat::default()
        },
    };
    Settings {
        id: ClusterId::default(),
        name: "lab".into(),
        base_domain: "example.com".into(),
        release: Release {
            version: "1.34.3".into(),
            architecture: Architecture::X86_64,
            components: Default::default(),
            files: Vec::new(),
        },
        hosts: (1..=control_planes + workers).rev().map(host).collect(),
        machine_networks: vec!["192.0.2.0/24".parse().unwrap()],
        pod_networks: vec![PodNetwork { cidr: "10.128.0.0/14".parse().unwrap(), host_prefix: 23 }],
        service_networks: vec!["172.30.0.0/16".parse().unwrap()],
        endpoint: Endpoint::Vips(
            [(VipKind::Api, 241), (VipKind::Ingress, 242)]
                .map(|(kind, last)| Vip { kind, address: [192, 0, 2, last].into() })
                .into(),
        ),
        overlay_mtu: 1500,
        provider: None,
        own_network: true,
        proxy: Proxy::default(),
        pull_secret: None,
        manifests: Vec::new(),
        certificate_lifetime_seconds: 3600,
    }
}

fn refusal(settings: Settings) -> String {
    Plan::new(settings, NOW).err().expect("a refusal").to_string()
}

#[test]
fn a_member_keeps_its_pod_range_when_another_leaves_and_tunnels_from_its_overlay_address() {
    let mut settings = settings(3, 1);
    settings.hosts.retain(|host| host.name != "node-2");
    settings.hosts[0].seat.addresses.insert(Purpose::Overlay, vec!["203.0.113.4/24".parse().unwrap()]);
    let members = Plan::new(settings, NOW).unwrap().cluster.members;
    let seen: Vec<String> =
        members.iter().map(|m| format!("{} {} {:?}", m.name, m.overlay_address, m.pod_ranges)).collect();
    assert_eq!(
        seen,
        ["node-1 192.0.2.1 [10.128.0.0/23]", "node-3 192.0.2.3 [10.128.4.0/23]", "node-4 203.0.113.4 [10.128.6.0/23]"]
    );
}

#[test]
fn dual_stack_follows_the_order_of_the_service_networks() {
    let mut settings = settings(1, 1);
    settings.service_networks.insert(0, "fd02::/112".parse().unwrap());
    settings.pod_networks.push(PodNetwork { cidr: "fd01::/48".parse().unwrap(), host_prefix: 64 });
    let worker = Plan::new(settings, NOW).unwrap().cluster.members.remove(1);
    assert_eq!(format!("{:?}", worker.pod_ranges), "[fd01:0:0:1::/64, 10.128.2.0/23]");
}

#[test]
fn the_api_is_found_where_the_endpoint_says() {
    let found = |control_planes, endpoint| {
        let cluster = Plan::new(Settings { endpoint, ..settings(control_planes, 0) }, NOW).unwrap().cluster;
        (cluster.api_url(), cluster.vips.len())
    };
    assert_eq!(found(3, settings(3, 0).endpoint), ("https://192.0.2.241:6443".into(), 2));
    assert_eq!(found(1, Endpoint::Unmanaged), ("https://192.0.2.1:6443".into(), 0));
    assert_eq!(found(3, Endpoint::Unmanaged), ("https://api.lab.example.com:6443".into(), 0));
    let balancer = Endpoint::LoadBalancer(vec!["2001:db8::80".parse().unwrap()]);
    assert_eq!(found(3, balancer), ("https://[2001:db8::80]:6443".into(), 0));
}

#[test]
fn a_layout_that_cannot_work_names_its_host() {
    let mut small = settings(3, 0);
    small.pod_networks[0].host_prefix = 15;
    assert_eq!(refusal(small), "the cluster network 10.128.0.0/14 has no /15 left for node-3");
}

#[test]
fn a_workers_spec_holds_no_secret_of_the_cluster() {
    let plan = Plan::new(settings(1, 1), NOW).unwrap();
    let text = |host| serde_json::to_string(&plan.node_spec(key(host), &[7; 32], 1, NOW).unwrap()).unwrap();
    let encryption_key = &plan.control_plane.secrets.encryption_key;
    assert!(text(1).contains("PRIVATE KEY") && text(1).contains(encryption_key));
    assert!(!text(2).contains("PRIVATE KEY") && !text(2).contains(encryption_key));
    assert!(matches!(plan.node_spec(key(9), &[7; 32], 1, NOW), Err(Error::NotAMember(_))));
}

#[test]
fn nothing_inside_the_cluster_goes_through_the_proxy() {
    let bypass = |entry: &str| {
        let proxy = Proxy { http: Some("http://proxy:3128".into()), https: None, no_proxy: vec![entry.into()] };
        Plan::new(Settings { proxy, ..settings(3, 0) }, NOW).unwrap().cluster.proxy.unwrap().no_proxy.join(",")
    };
    assert_eq!(
        bypass(".svc"),
        ".svc,localhost,127.0.0.1,::1,.cluster.local,api.lab.example.com,api-int.lab.example.com,192.0.2.0/24,\
         10.128.0.0/14,172.30.0.0/16"
    );
    assert_eq!(bypass("*"), "*");
}

fn with_manifests(files: &[(&str, &str)]) -> Settings {
    let file = |(name, content): &(&str, &str)| ManifestFile { name: name.to_string(), content: content.to_string() };
    Settings { manifests: files.iter().map(file).collect(), ..settings(1, 0) }
}

#[test]
fn manifests_are_split_and_definitions_come_first() {
    let object = |kind: &str| format!(r#"{{"apiVersion": "v1", "kind": "{kind}", "metadata": {{"name": "a"}}}}"#);
    let stream = format!("{}\n{}", object("ValidatingWebhookConfiguration"), object("Widget"));
    let list = format!(r#"{{"kind": "List", "items": [{}]}}"#, object("CustomResourceDefinition"));
    let documents = "\u{feff}---\r\n# nothing\r\n---\r\napiVersion: v1\r\nkind: Secret\r\nmetadata: {name: s}\r\n---\r\n\
                     apiVersion: v1\r\nkind: Namespace\r\nmetadata: {name: ns}\r\n";
    let files = [("c.yaml", documents), ("a.json", &stream), ("b.json", &list), ("empty.yaml", "")];
    let objects = Plan::new(with_manifests(&files), NOW).unwrap().control_plane.manifests;
    let kinds: Vec<&str> = objects.iter().map(|object| object.kind.as_str()).collect();
    assert_eq!(kinds, ["CustomResourceDefinition", "Namespace", "Widget", "Secret", "ValidatingWebhookConfiguration"]);
}

#[test]
fn a_bad_manifest_is_named_and_not_quoted() {
    let nameless = with_manifests(&[("a.yaml", "apiVersion: v1\nkind: Secret\n")]);
    assert_eq!(refusal(nameless), "the manifest a.yaml cannot be applied: object 1 has no metadata.name");
    let broken = refusal(with_manifests(&[("b.yaml", "password: [hunter2\n")]));
    assert!(broken.starts_with("the manifest b.yaml cannot") && !broken.contains("hunter2"), "{broken}");
}

#[test]
fn the_kubeconfig_is_for_a_group_whose_rights_can_be_revoked() {
    let config: serde_json::Value =
        yaml::from_str(&Plan::new(settings(3, 0), NOW).unwrap().kubeconfig(NOW).unwrap()).unwrap();
    assert_eq!(config["clusters"][0]["cluster"]["server"], "https://192.0.2.241:6443");
    let pem = BASE64_STANDARD.decode(config["users"][0]["user"]["client-certificate-data"].as_str().unwrap()).unwrap();
    assert_eq!(formwork_pki::inspect(str::from_utf8(&pem).unwrap()).unwrap().profile.group.unwrap(), ADMIN_GROUP);
}
