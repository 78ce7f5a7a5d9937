//! The formation API over HTTP, and `formwork found` as far as it goes without root. The lab shows the rest.

mod vm;

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::server::{FORMWORK, Server, id, send};

const NETWORKS: &str = "/v1/admin/cluster/networks";

fn published() -> Value {
    json!({
        "plannedControlPlaneSize": 3,
        "networks": [{"purpose": "mgmt", "cidr": "192.0.2.0/24", "mtu": 9000}],
        "providerTopology": "bridged",
        "providerUpstreamInterface": "enp1s0",
        "providerUpstreamPurpose": "mgmt",
        "transitCidr": "192.0.2.0/24",
    })
}

#[test]
fn a_formation_is_the_default_until_it_is_recorded_and_then_stays() {
    let mut server = Server::start(&[]);
    assert_eq!(server.get(NETWORKS).expect(200), json!({"plannedControlPlaneSize": 3, "networks": []}));
    let cluster = server.cluster(json!({"name": "lab", "control_plane_count": 1}));
    assert_eq!(server.get(NETWORKS).expect(200), json!({"name": "lab", "plannedControlPlaneSize": 3, "networks": []}));

    let bad = server
        .put(NETWORKS, json!({"networks": [{"purpose": "mgmt", "cidr": "192.0.2.0/33"}], "providerVlan": "7"}))
        .expect(400);
    let fields: Vec<&Value> = bad["errors"].as_array().unwrap().iter().map(|error| &error["field"]).collect();
    assert_eq!((&bad["code"], json!(fields)), (&json!("INVALID_INPUT"), json!(["providerVlan", "networks[0].cidr"])));

    let recorded = server.put(NETWORKS, published()).expect(200);
    let mut expected = published();
    (expected["name"], expected["recordedAt"]) = (json!("lab"), recorded["recordedAt"].clone());
    assert!(recorded == expected && recorded["recordedAt"].is_string(), "{recorded}");
    server.restart();
    assert_eq!(server.put(NETWORKS, published()).expect(200), recorded);
    assert_eq!(
        server.put(NETWORKS, json!({"networks": recorded["networks"]})).expect(409)["code"],
        "FORMATION_RECORDED"
    );
    assert_eq!(server.get(&cluster).expect(200)["machine_networks"][0]["cidr"], "192.0.2.0/24");
    server.patch(&cluster, json!({"machine_networks": [{"cidr": "198.51.100.0/24"}]})).expect(400);
    for purpose in ["mgmt", "storage", "nonsense"] {
        assert_eq!(
            server.put(&format!("{NETWORKS}/{purpose}/mtu"), json!({"mtu": 1500})).expect(400)["errors"][0]["field"],
            "purpose"
        );
    }
    let findings = server.get("/v1/admin/cluster/findings").expect(200);
    assert_eq!([&findings[0]["code"], &findings[1]["code"]], ["FEWER_MEMBERS_THAN_PLANNED", "NOT_APPLIED"]);

    server.cluster(json!({"name": "other"}));
    assert_eq!(server.get(NETWORKS).expect(400)["code"], "CLUSTER_REQUIRED");
    assert_eq!(server.get(&format!("/clusters/{}{NETWORKS}", id(&cluster))).expect(200), recorded);
}

#[test]
fn a_cluster_that_cannot_be_joined_says_what_to_do_instead() {
    let server = Server::start(&[]);
    server.cluster(json!({}));
    let refusal = send(server.request("POST", "/v1/admin/cluster/join-tokens")).expect(409);
    assert!(refusal["message"].as_str().unwrap().contains("allow-add-hosts"), "{refusal}");
    assert_eq!(send(server.request("POST", "/v1/admin/cluster/joins/node-9/approve")).expect(404)["code"], "NOT_FOUND");
}

#[test]
fn a_bad_file_or_token_is_refused_before_anything_is_touched() {
    let folder = tempfile::tempdir().unwrap();
    let (file, state) = (folder.path().join("node.yaml"), folder.path().join("state"));
    fs::write(&file, "\u{feff}cluster:\r\n  nmae: lab\r\n").unwrap();
    let refusal = |words: &[&str]| {
        let output = Command::new(FORMWORK).args(words).arg("--state-dir").arg(&state).output().unwrap();
        assert!(output.status.code() == Some(1) && !state.exists());
        String::from_utf8(output.stderr).unwrap()
    };
    let said = refusal(&["found", "--dry-run", "-f", file.to_str().unwrap()]);
    assert!(
        said.contains("cluster.nmae: is not a key here; did you mean name?")
            && said.contains("cluster.domain: is required"),
        "{said}"
    );
    assert!(refusal(&["join", "fwj1.eyJ1cmwi"]).contains("cut short"));
}
