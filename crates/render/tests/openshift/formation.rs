//! A formation's networks in the hosts' Ignitions.

use formwork_api::formation::Purpose;
use formwork_core::{Problems, model::Formation};
use formwork_render::openshift::{Ignition, host_ignition};
use serde_json::json;

use super::records::Rack;

#[test]
fn a_host_gets_profiles_for_its_new_links_and_keeps_the_one_that_it_booted_with() {
    let networks = json!({"networks": [
        {"purpose": "mgmt", "cidr": "192.0.2.0/24"},
        {"purpose": "storage", "cidr": "203.0.113.0/25", "vlan": 20, "mtu": 9000},
        {"purpose": "overlay", "cidr": "203.0.113.128/25", "vlan": 30},
    ]});
    let formation =
        Formation::parse(&serde_json::from_value(networks).unwrap(), Default::default(), &mut Problems::default());
    let mut rack = Rack::new("4.20", 3, &[]).with(|settings| settings.formation = Some(formation));
    let seat = json!({
        "links": [
            {"interface": "eno2", "purposes": [Purpose::Mgmt, Purpose::Overlay]},
            {"interface": "bond1", "bond": {"ports": ["eno3", "eno4"], "mode": "802.3ad"}, "purposes": [Purpose::Storage]},
        ],
        "addresses": {"mgmt": ["192.0.2.1/24"], "storage": ["203.0.113.1/25"], "overlay": ["203.0.113.129/25"]},
    });
    rack.hosts[0].membership = serde_json::from_value(json!({"seated": seat})).unwrap();
    let config = host_ignition(&rack.blueprint(), &rack.hosts[0], &Ignition::new("3.2.0")).unwrap();
    let profile = |path: &str| {
        let text = String::from_utf8(config.file(path).unwrap()).unwrap();
        let keys = ["type=", "mtu=", "address", "method=", "controller=", "master=", "parent=", "mode="];
        let lines: Vec<&str> = text.lines().filter(|line| keys.iter().any(|key| line.starts_with(key))).collect();
        format!("{path}\n  {}", lines.join(" "))
    };
    let profiles: Vec<String> = config.paths().filter(|path| path.ends_with(".nmconnection")).map(profile).collect();
    insta::assert_snapshot!(profiles.join("\n"));
}
