//! The install config of each platform and topology.

use formwork_api::vocabulary::{LoadBalancerType, PlatformType, Role, RoleSet};
use formwork_core::{model::Fencing, network::PodNetwork, value::Secret, yaml};
use formwork_render::openshift::{Mirrors, install_config};
use serde_json::{Value, json};

use super::records::{CA, Rack};

fn snapshot(name: &str, rack: &Rack) {
    insta::assert_snapshot!(name, yaml::to_string(&install_config::render(&rack.blueprint()).unwrap()).unwrap());
}

#[test]
fn topologies() {
    snapshot("single_node", &Rack::new("4.20.5", 1, &[]));
    snapshot(
        "three_masters_two_workers",
        &Rack::new("4.20.5", 3, &[Role::Worker; 2])
            .with(|it| it.openshift_mut().unwrap().hyperthreading = RoleSet::Workers),
    );
    snapshot("five_masters", &Rack::new("4.20.5", 5, &[]));
    snapshot("arbiter", &Rack::new("4.19.7", 2, &[Role::Arbiter]));
    let mut fenced = Rack::new("4.20.5", 2, &[]);
    for (host, mac) in fenced.hosts.iter_mut().zip([None, "02:00:00:00:09:09".parse().ok()]) {
        let (address, username) = ("redfish+https://192.0.2.9/redfish/v1/Systems/1".into(), "admin".into());
        let password = Secret::new("a\"b: $(c) %d\n../e");
        host.settings.fencing = Some(Fencing { address, username, password, verify_certificate: mac.is_some(), mac });
    }
    snapshot("two_nodes_with_fencing", &fenced);
}

#[test]
fn platforms() {
    let three = |version| Rack::new(version, 3, &[]);
    snapshot("none", &three("4.20.5").user_managed(PlatformType::None));
    let oci = three("4.20.5").user_managed(PlatformType::External);
    snapshot(
        "external",
        &oci.with(|it| (it.platform.external_name, it.platform.external_controller) = ("oci".into(), true)),
    );
    snapshot("nutanix", &three("4.20.5").with(|it| it.platform.kind = PlatformType::Nutanix));
    snapshot("vsphere_4_11", &three("4.11.0").with(|it| it.platform.kind = PlatformType::Vsphere));
    let own_balancer = three("4.20.5").with(|it| it.networks.load_balancer = LoadBalancerType::UserManaged);
    snapshot("vsphere_own_load_balancer", &own_balancer.with(|it| it.platform.kind = PlatformType::Vsphere));
}

#[test]
fn dual_stack_behind_a_proxy_with_mirrors_and_overrides() {
    let mut rack = Rack::new("4.20.5", 3, &[]).with(|it| {
        it.networks.machine.push("2001:db8::/64".parse().unwrap());
        it.networks.pods.push(PodNetwork { cidr: "fd01::/48".parse().unwrap(), host_prefix: 64 });
        it.networks.services.push("fd02::/112".parse().unwrap());
        it.networks.api_vips.push("2001:db8::100".parse().unwrap());
        it.networks.ingress_vips.push("2001:db8::101".parse().unwrap());
        (it.proxy.http, it.proxy.no_proxy) =
            (Some("http://u:p%40@proxy.example.com:3128".into()), vec!["example.org".into()]);
        it.openshift_mut().unwrap().install_config_overrides =
            r#"{"fips": true, "compute": [{"hyperthreading": "Disabled"}]}"#.into();
    });
    let conf = "[[registry]]\nlocation = \"quay.io/ocp\"\n[[registry.mirror]]\nlocation = \"mirror.example.com/ocp\"\n";
    rack.site.mirrors = Mirrors::parse(conf).unwrap().map(|mirrors| Mirrors { certificates: CA.into(), ..mirrors });
    rack.infra_env.trust_bundle = CA.replace("MIIB", "MIIC");
    rack.infra_env.time_sources.additional = vec!["ntp.example.com".into()];
    snapshot("dual_stack_proxy_mirrors_overrides", &rack);
}

#[test]
fn no_placeholder_stands_beside_a_vcenter_of_the_users() {
    let older = json!({"vCenter": "vc.example.com", "username": "u", "password": "p", "datacenter": "dc", "defaultDatastore": "ds"});
    let vcenters = json!([{"server": "vc.example.com", "user": "u", "password": "p", "datacenters": ["dc"]}]);
    let domains =
        json!([{"server": "vc.example.com", "zone": "a", "topology": {"datacenter": "dc", "datastore": "ds"}}]);
    let rendered = |version, settings: &Value| {
        let rack = Rack::new(version, 3, &[]).with(|it| {
            it.platform.kind = PlatformType::Vsphere;
            it.openshift_mut().unwrap().install_config_overrides =
                json!({"platform": {"vsphere": settings}}).to_string();
        });
        install_config::render(&rack.blueprint()).unwrap()["platform"]["vsphere"].take()
    };
    for version in ["4.12.0", "4.20.5"] {
        let platform = rendered(version, &older);
        assert!(platform["vCenter"] == "vc.example.com" && !platform.to_string().contains("placeholder"), "{platform}");
        assert!(platform["vcenters"].is_null() && platform["failureDomains"].is_null());
    }
    let platform = rendered("4.20.5", &json!({"vcenters": vcenters, "failureDomains": domains}));
    let domain = &platform["failureDomains"][0];
    assert!(!platform.to_string().contains("placeholder"), "{platform}");
    assert!(domain["zone"] == "a" && domain["name"].is_string() && domain["topology"] == domains[0]["topology"]);
    let platform = rendered("4.20.5", &json!({"loadBalancer": {"type": "UserManaged"}}));
    assert_eq!(platform["vcenters"][0]["user"], "usernameplaceholder");
}
