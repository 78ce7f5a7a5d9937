//! `RELEASE_SOURCES`, against a stand-in on loopback for the update service and the life-cycle service.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use crate::server::{Server, eventually};

const LIFE_CYCLES: &str = "/products?name=Red+Hat+OpenShift+Container+Platform";
const SOURCES: &str = r#"[
    {"openshift_version": "4.20", "multi_cpu_architectures": ["x86_64", "arm64"], "upgrade_channels": [
        {"cpu_architecture": "x86_64", "channels": ["stable", "candidate"]},
        {"cpu_architecture": "aarch64", "channels": ["stable"]},
        {"cpu_architecture": "multi", "channels": ["stable"]}]},
    {"openshift_version": "4.19", "multi_cpu_architectures": [], "upgrade_channels": [
        {"cpu_architecture": "x86_64", "channels": ["fast"]}]}]"#;

struct Services {
    url: String,
    /// By path and query. Anything else gets 503.
    answers: Arc<Mutex<BTreeMap<String, Value>>>,
}

impl Services {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let services = Self { url: format!("http://{}", listener.local_addr().unwrap()), answers: Arc::default() };
        let answers = services.answers.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<String>();
                let answer = head.split(' ').nth(1).and_then(|path| answers.lock().unwrap().get(path).cloned());
                let (status, body) = answer.map_or((503, String::new()), |body| (200, body.to_string()));
                let _ = write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}");
            }
        });
        services
    }

    fn list(&self, channel: &str, arch: &str, versions: &[&str]) {
        let nodes: Vec<Value> = versions.iter().map(|version| json!({"version": version})).collect();
        let path = format!("/api/upgrades_info/v1/graph?channel={channel}&arch={arch}");
        self.answers.lock().unwrap().insert(path, json!({"nodes": nodes, "edges": []}));
    }

    fn open(&self) {
        self.list("stable-4.20", "amd64", &["4.18.900", "4.20.900", "4.20.901", "4.20.9/../x"]);
        self.list("candidate-4.20", "amd64", &["4.20.901", "4.20.902"]);
        self.list("stable-4.20", "arm64", &["4.20.900"]);
        self.list("stable-4.20", "multi", &["4.20.900"]);
        self.list("fast-4.19", "amd64", &["4.19.900"]);
        let phases = json!([{"name": "4.20", "type": "Full Support"}, {"name": "4.19", "type": "Maintenance Support"}]);
        self.answers.lock().unwrap().insert(LIFE_CYCLES.into(), json!({"data": [{"versions": phases}]}));
    }

    fn server(&self, further: &[(&str, &str)]) -> Server {
        let life_cycles = format!("{}/products", self.url);
        let variables = [
            ("RELEASE_SOURCES", SOURCES),
            ("OCM_BASE_URL", &self.url),
            ("RED_HAT_PRODUCT_LIFE_CYCLE_DATA_API_BASE_URL", &life_cycles),
            ("OPENSHIFT_RELEASE_SYNCER_INTERVAL", "100ms"),
        ];
        Server::start(&[&variables, further].concat())
    }
}

fn versions(server: &Server) -> Value {
    server.get("/v2/openshift-versions").expect(200)
}

fn versions_with(server: &Server, version: &str) -> Value {
    eventually(&format!("{version} is offered"), || Some(versions(server)).filter(|all| all[version].is_object()))
}

fn image_for(server: &Server, version: &str, architecture: &str) -> Value {
    let cluster = server.cluster(json!({"openshift_version": version, "cpu_architecture": architecture}));
    server.get(&cluster).expect(200)["ocp_release_image"].take()
}

#[test]
fn the_channels_releases_are_offered_as_they_appear() {
    let services = Services::start();
    services.open();
    let server = services.server(&[("RELEASE_IMAGES", "[]"), ("IGNORED_OPENSHIFT_VERSIONS", r#"["4.20.904"]"#)]);
    let offered = versions_with(&server, "4.20.901");
    let summary =
        |(name, info): (&String, &Value)| (name.clone(), json!([info["support_level"], info["default"] == true]));
    assert_eq!(
        offered.as_object().unwrap().iter().map(summary).collect::<Value>(),
        json!({
            "4.19.900": ["maintenance", false],
            "4.20.900": ["production", false],
            "4.20.900-multi": ["production", false],
            "4.20.901": ["production", true],
            "4.20.902": ["beta", false],
        })
    );
    assert_eq!(image_for(&server, "4.20", "x86_64"), "quay.io/openshift-release-dev/ocp-release:4.20.901-x86_64");
    assert_eq!(image_for(&server, "4.20", "arm64"), "quay.io/openshift-release-dev/ocp-release:4.20.900-aarch64");
    assert_eq!(image_for(&server, "4.20", "multi"), "quay.io/openshift-release-dev/ocp-release:4.20.900-multi");
    assert_eq!(server.get("/v2/release-sources").expect(200), serde_json::from_str::<Value>(SOURCES).unwrap());

    services.list("stable-4.20", "amd64", &["4.20.903", "4.20.904"]);
    let offered = versions_with(&server, "4.20.903");
    assert_eq!(offered["4.20.903"]["default"], true);
    assert!(offered["4.20.904"].is_null(), "{offered}");
}

#[test]
fn a_configured_release_keeps_its_image_and_stays_the_default() {
    let services = Services::start();
    services.open();
    let own = r#"[{"version": "4.20.900", "cpu_architecture": "x86_64", "url": "quay.io/own/ocp:1", "default": true}]"#;
    let server = services.server(&[("RELEASE_IMAGES", own)]);
    let offered = versions_with(&server, "4.20.901");
    assert_eq!(offered["4.20.900"]["default"], true);
    assert_ne!(offered["4.20.901"]["default"], true);
    assert_eq!(image_for(&server, "4.20.900", "x86_64"), "quay.io/own/ocp:1");
}

#[test]
fn sources_that_fail_take_nothing_away() {
    let services = Services::start();
    let mut server = services.server(&[]);
    eventually("the failure is logged", || server.log().contains("cannot follow RELEASE_SOURCES").then_some(()));
    assert_eq!(versions(&server), versions(&Server::start(&[])));

    services.open();
    let offered = versions_with(&server, "4.20.901");
    services.answers.lock().unwrap().retain(|path, _| !path.contains("fast-4.19"));
    server.restart();
    assert_eq!(versions(&server), offered);
    eventually("the channel is named", || server.log().contains("cannot read fast-4.19").then_some(()));
    assert_eq!(versions(&server), offered);
}
