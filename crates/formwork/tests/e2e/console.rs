//! The console: over HTTP, and in Chromium with stand-ins for OpenShift's machines.

mod pages;

use std::{fs, process::Command};

use formwork_client::{http_builder, reqwest::redirect::Policy};
use serde_json::json;

use crate::{
    machine::{Machine, work_until},
    server::{PULL_SECRET, Reply, Server, eventually, id, send},
};

/// A browser with a cookie. It follows no redirect.
pub struct Tab {
    url: String,
    cookie: String,
}

impl Tab {
    pub fn signed_in(server: &Server, token: &str) -> Self {
        let stranger = Self { url: server.url.clone(), cookie: String::new() };
        let reply = stranger.post("/console/sign-in", &format!("token={token}&next=//elsewhere.example"));
        let cookie = reply.headers["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite") && !cookie.contains(token), "{cookie}");
        assert_eq!(reply.headers["location"], "/");
        Self { cookie: cookie.split(';').next().unwrap().into(), ..stranger }
    }

    fn call(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let client = http_builder().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
        let request = client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        send(request.header("Cookie", &self.cookie).body(body.to_owned()))
    }

    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, &[], "")
    }

    fn post(&self, path: &str, body: &str) -> Reply {
        self.call("POST", path, &[("Origin", &self.url)], body)
    }
}

pub fn page_of(cluster: &str) -> String {
    format!("/console/clusters/{}", id(cluster))
}

fn token(server: &Server, name: &str, flags: &str) -> String {
    crate::cli::says(server, &format!("token create {name} {flags}")).trim().into()
}

#[test]
fn a_cookie_opens_only_the_console_outlives_a_restart_and_ends_with_its_token() {
    let mut server = Server::start(&[]);
    let page = page_of(&server.cluster(json!({})));
    let stranger = Tab { url: server.url.clone(), cookie: String::new() };
    assert_eq!(stranger.get("/").headers["location"], "/console/sign-in?next=%2F");
    assert_eq!(
        [stranger.get(&page).status, stranger.post(&format!("{page}/delete"), "confirm=demo").status],
        [303, 307]
    );

    let tab = Tab::signed_in(&server, &token(&server, "someone", "--policy admin"));
    server.restart();
    let reply = tab.get(&page);
    assert!(reply.status == 200 && reply.headers["cache-control"] == "no-store");
    assert!(
        reply.headers["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'; script-src 'self';")
    );
    assert_eq!([tab.get("/v2/clusters").status, tab.get("/console/nothing").status], [401, 404]);
    crate::cli::says(&server, "token revoke someone");
    assert_eq!(tab.get(&page).status, 303);
}

#[test]
fn a_form_from_another_site_changes_nothing_even_with_authentication_off() {
    let server = Server::start(&[("AUTH_TYPE", "none")]);
    let cluster = server.cluster(json!({}));
    let (tab, path) = (Tab { url: server.url.clone(), cookie: String::new() }, format!("{}/delete", page_of(&cluster)));
    for headers in
        [&[][..], &[("Origin", "http://127.0.0.1:1")], &[("Origin", "null")], &[("Sec-Fetch-Site", "same-site")]]
    {
        assert_eq!(tab.call("POST", &path, headers, "confirm=demo").status, 403, "{headers:?}");
    }
    assert_eq!(tab.post(&path, "confirm=another").status, 422);
    server.get(&cluster).expect(200);
    assert_eq!(tab.post(&path, "confirm=demo").status, 303);
    server.get(&cluster).expect(404);
}

#[test]
fn a_viewer_sees_its_own_cluster_without_secrets_and_changes_nothing() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"http_proxy": "http://me:hunter2@proxy.example.com"}));
    let (other, infra_env) = (server.cluster(json!({"name": "other"})), server.infra_env(&cluster, json!({})));
    let machine = Machine::boot(&server, &infra_env, 1);
    machine.round();
    let (tab, page) =
        (Tab::signed_in(&server, &token(&server, "guest", "--policy viewer --cluster demo")), page_of(&cluster));
    let fleet = tab.get("/").text();
    assert!(fleet.contains(&page) && !fleet.contains(id(&other)) && !fleet.contains("New cluster"), "{fleet}");
    assert_eq!(tab.get(&page_of(&other)).status, 403);

    let host = format!("/hosts/{}/{}", id(&infra_env), id(&machine.path));
    for end in [
        "",
        "/hosts",
        &host,
        "/network",
        "/members",
        "/operators",
        "/operations",
        "/events",
        "/settings",
        "/settings/manifests",
    ] {
        let reply = tab.get(&format!("{page}{end}"));
        let text = reply.text();
        assert!(reply.status == 200 && !text.contains("hunter2") && !text.contains("bytoken"), "{end}: {text}");
        assert_eq!(text.matches("method=\"post\"").count(), 1, "{end} has a form other than signing out");
    }
    for end in ["/kubeconfig", "/cluster.yaml", "/logs", "/support-bundle", "/install", "/iso", "/settings/kubernetes"]
    {
        assert_eq!(tab.get(&format!("{page}{end}")).status, 403, "{end}");
    }
    for end in [
        "/settings",
        "/join-tokens",
        "/operations/upgrade",
        "/snapshots",
        "/kubeconfigs",
        "/settings/olm",
        "/settings/manifests",
        "/install",
        "/reset",
        "/delete",
        &host,
        &format!("{host}/remove"),
        &format!("{host}/key"),
        &format!("{host}/remove-member"),
    ] {
        assert_eq!(tab.post(&format!("{page}{end}"), "confirm=demo").status, 403, "{end}");
    }
}

#[test]
fn an_install_starts_only_on_the_disks_that_its_review_showed() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    let mut machines = [Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1)];
    machines[0].inventory["disks"] = disks();
    work_until(&machines, &cluster, "ready");
    let (tab, path) = (Tab::signed_in(&server, &server.token), format!("{}/install", page_of(&cluster)));
    let review = || format!("seen={}", &tab.get(&path).text().split_once("name=\"seen\" value=\"").unwrap().1[..64]);

    let stale = review();
    let choice = json!({"disks_selected_config": [{"id": "/dev/sdc", "role": "install"}]});
    server.patch(&machines[0].path, choice).expect(201);
    let erased = "erases /dev/disk/by-id/wwn-sdc, /dev/disk/by-id/wwn-sda, /dev/disk/by-id/wwn-sdb on node-1";
    assert!(crate::cli::says(&server, "cluster show").contains(erased));
    assert!(tab.post(&path, &stale).text().contains("changed while you were reading"));
    assert_eq!(server.get(&cluster).expect(200)["status"], "ready");
    assert_eq!(tab.post(&path, &review()).status, 303);
    assert_ne!(server.get(&cluster).expect(200)["status"], "ready");
}

/// What a browser would send of the page's form that has the field `having`, with `edits` made. An empty edit unticks a box.
fn filled_in(page: &str, having: &str, edits: &[(&str, &str)]) -> String {
    let attribute =
        |tag: &str, name: &str| Some(tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?.to_owned());
    let form = page.split("<form").find(|form| form.contains(&format!("name=\"{having}\""))).unwrap();
    let mut fields = std::collections::BTreeMap::new();
    let mut select = String::new();
    for (tag, text) in form.split("</form>").next().unwrap().split('<').filter_map(|part| part.split_once('>')) {
        let name = attribute(tag, "name").unwrap_or_default();
        let value = attribute(tag, "value").unwrap_or_default();
        match tag.split(' ').next().unwrap() {
            "input" if tag.contains("checkbox") => fields.extend(tag.contains(" checked").then(|| (name, "on".into()))),
            "input" => fields.extend([(name, value)]),
            "textarea" => fields.extend([(name, text.replace('\n', "\r\n"))]),
            "select" => select = name,
            "option" if tag.contains(" selected") || !fields.contains_key(&select) => {
                fields.extend([(select.clone(), value)])
            }
            _ => {}
        }
    }
    fields.extend(edits.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    fields.retain(|name, value| !(name.starts_with("keep ") && value.is_empty()));
    let mut url: formwork_client::reqwest::Url = "http://form.example".parse().unwrap();
    url.query_pairs_mut().extend_pairs(fields);
    url.query().unwrap().into()
}

#[test]
fn the_settings_form_changes_only_what_was_edited_and_shows_a_conflict() {
    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"ssh_public_key": format!("{KEY} one\n{KEY} two")}));
    let tab = Tab::signed_in(&server, &server.token);
    let path = format!("{}/settings", page_of(&cluster));
    let save = |page: &str, edits: &[(&str, &str)]| tab.post(&path, &filled_in(page, "cluster.domain", edits));
    assert_eq!(save(&tab.get(&path).text(), &[("cluster.domain", "example.org")]).status, 303);
    assert_eq!(server.get("/v2/infra-envs").expect(200), json!([]));

    let own =
        json!({"ssh_authorized_key": format!("{KEY} image"), "proxy": {"http_proxy": "http://image.example.com"}});
    let infra_env = server.infra_env(&cluster, own);
    let image = server.get(&infra_env).expect(200);
    let stale = tab.get(&path).text();
    let colleague = json!({"base_dns_domain": "example.net", "ssh_public_key": format!("{KEY} three")});
    server.patch(&cluster, colleague).expect(201);
    let vips = [("cluster.vips.api", "192.0.2.200"), ("cluster.vips.ingress", "192.0.2.201")];
    assert_eq!(save(&stale, &vips).status, 303);
    let now = server.get(&cluster).expect(200);
    assert_eq!([&now["api_vips"][0]["ip"], &now["base_dns_domain"]], ["192.0.2.200", "example.net"]);
    assert!(now["ssh_public_key"].as_str().unwrap().ends_with("three"));

    let proxy = "http://cluster.example.com";
    let refused = save(&stale, &[("cluster.domain", "typed.example"), ("cluster.proxy.http", proxy)]);
    assert!(refused.status == 422 && refused.text().contains("is now &quot;example.net&quot;"), "{}", refused.text());
    assert_eq!(server.get(&cluster).expect(200)["updated_at"], now["updated_at"]);
    assert_eq!(save(&refused.text(), &[]).status, 303);
    let now = server.get(&cluster).expect(200);
    assert_eq!(
        [&now["base_dns_domain"], &now["http_proxy"], &now["api_vips"][0]["ip"]],
        ["typed.example", proxy, "192.0.2.200"]
    );
    for field in ["ssh_authorized_key", "proxy"] {
        assert_eq!(server.get(&infra_env).expect(200)[field], image[field]);
    }
}

#[test]
fn a_stale_host_form_undoes_nothing() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let infra_env = server.infra_env(&cluster, json!({}));
    let mut machine = Machine::boot(&server, &infra_env, 1);
    machine.inventory["disks"] = disks();
    machine.round();
    let tab = Tab::signed_in(&server, &server.token);
    let path = format!("{}/hosts/{}/{}", page_of(&cluster), id(&infra_env), id(&machine.path));
    let save = |page: &str, edits: &[(&str, &str)]| tab.post(&path, &filled_in(page, "host_name", edits));
    let host = |fields: [&str; 3]| fields.map(|field| server.get(&machine.path).expect(200)[field].clone());
    let watched = ["requested_hostname", "role", "skip_formatting_disks"];
    let keep = "keep /dev/disk/by-id/wwn-sdb";

    let stale = tab.get(&path).text();
    assert_eq!(save(&stale, &[("host_name", "renamed"), (keep, "on")]).status, 303);
    assert_eq!(save(&stale, &[("host_role", "worker")]).status, 303);
    assert_eq!(host(watched), ["renamed", "worker", "/dev/disk/by-id/wwn-sdb"]);

    let refused = save(&stale, &[("host_name", "mine")]);
    assert!(refused.status == 422 && refused.text().contains("is now &quot;renamed&quot;"));
    assert_eq!(host(watched)[0], "renamed");
    assert_eq!(save(&refused.text(), &[]).status, 303);
    assert_eq!(host(watched), ["mine", "worker", "/dev/disk/by-id/wwn-sdb"]);
    assert_eq!(save(&tab.get(&path).text(), &[(keep, "")]).status, 303);
    assert!(host(watched)[2].as_str().is_none_or(str::is_empty));
}

#[test]
fn the_fleet_is_paged_and_searched() {
    let server = Server::start(&[]);
    (0..60).for_each(|number| drop(server.cluster(json!({"name": format!("shop-{number:02}")}))));
    let tab = Tab::signed_in(&server, &server.token);
    let rows = |query: &str| tab.get(&format!("/?{query}")).text().matches("<tr id=").count();
    assert_eq!(["", "page=2", "page=9", "page=-1", "q=SHOP-1", "show=installed"].map(rows), [50, 10, 0, 50, 10, 0]);
    assert!(!tab.get("/?q=%22%3E%3Cscript%3E").text().contains("<script>"));
}

/// Two that hold an old system, and an empty one.
fn disks() -> serde_json::Value {
    let disk = |name: &str, size: f64, bootable: bool| json!({"id": format!("/dev/disk/by-id/wwn-{name}"), "name": name, "drive_type": "SSD", "size_bytes": size as u64, "bootable": bootable});
    json!([disk("sda", 480e9, true), disk("sdb", 960e9, true), disk("sdc", 1920e9, false)])
}

mod browser {
    use super::*;

    /// Ends the browser's script if the test fails first.
    struct User(std::process::Child);

    impl Drop for User {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    #[test]
    #[ignore = "needs Chromium"]
    fn from_an_empty_server_to_an_openshift_kubeconfig() {
        let server = Server::start(&[("SERVE_HTTPS", "true")]);
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/browser/openshift.js"));
        node.env("CONSOLE_URL", &server.url).env("CONSOLE_TOKEN", &server.token);
        let mut user = User(
            node.env("CONSOLE_PULL_SECRET", PULL_SECRET).env("CONSOLE_DOWNLOADS", server.dir.path()).spawn().unwrap(),
        );

        let found = eventually("there is an infra-env", || server.get("/v2/infra-envs").expect(200).get(0).cloned());
        let cluster = format!("/v2/clusters/{}", found["cluster_id"].as_str().unwrap());
        let machines = [1, 2, 3].map(|number| {
            let mut machine = Machine::boot(&server, &format!("/v2/infra-envs/{}", found["id"].as_str().unwrap()), number);
            machine.inventory["disks"] = disks();
            machine.inventory["cpu"]["model_name"] = "<script>alert(1)</script>".into();
            machine.inventory["interfaces"].as_array_mut().unwrap().push(json!({
                "name": "eth1.20", "type": "vlan", "vlan_id": 20, "mtu": if number == 3 { 1500 } else { 9000 }, "has_carrier": true,
                "mac_address": format!("02:00:00:00:01:{number:02x}"), "ipv4_addresses": [format!("198.51.100.{number}/24")],
            }));
            machine
        });
        work_until(&machines, &cluster, "installing");
        for stage in ["Starting installation", "Installing", "Writing image to disk", "Rebooting", "Done"] {
            machines.iter().for_each(|machine| machine.report(stage));
        }
        let console = json!({"name": "console", "status": "available"});
        machines[0].call("PUT", &format!("{cluster}/monitored-operators"), console).expect(200);
        machines[0]
            .call("POST", &format!("{cluster}/uploads/ingress-cert"), json!(server.get("/ca.pem").text()))
            .expect(201);
        eventually("it is installed", || (server.get(&cluster).expect(200)["status"] == "installed").then_some(()));

        let operators = "/apis/config.openshift.io/v1/clusteroperators";
        let mut ingress = server.post(operators, json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": "ingress"}, "spec": {}})).expect(201);
        ingress["status"] = json!({"conditions": [{
            "type": "Degraded", "status": "True", "reason": "IngressDegraded", "lastTransitionTime": "2026-01-01T00:00:00Z",
            "message": "Some pods are not scheduled: 0/3 nodes are available: 3 node(s) had untolerated taint",
        }]});
        server.put(&format!("{operators}/ingress/status"), ingress).expect(200);

        assert!(user.0.wait().unwrap().success());
        let downloaded = |name: &str| fs::read_to_string(server.dir.path().join(name)).unwrap();
        assert!(
            downloaded("kubeconfig").contains("certificate-authority-data")
                && downloaded("cluster.yaml").contains("wwn-sdc")
        );
        assert_eq!(server.get("/v2/infra-envs").expect(200), json!([]));
    }
}
