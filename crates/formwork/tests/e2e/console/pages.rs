//! What the console's pages say, and what their forms do, without a browser.

use serde_json::json;

use super::{Tab, filled_in, page_of, token};
use crate::{
    machine::Machine,
    server::{Server, id},
};

fn admin(server: &Server) -> Tab {
    Tab::signed_in(server, &server.token)
}

fn encoded(fields: &[(&str, &str)]) -> String {
    let mut url: formwork_client::reqwest::Url = "http://form.example".parse().unwrap();
    url.query_pairs_mut().extend_pairs(fields);
    url.query().unwrap().into()
}

#[test]
fn a_cluster_is_found_by_any_part_of_what_its_row_shows() {
    let server = Server::start(&[]);
    let wanted = server.cluster(json!({"name": "shop-217", "base_dns_domain": "example.com", "tags": "warehouse"}));
    server.cluster(json!({"name": "other", "base_dns_domain": "example.org"}));
    let tab = admin(&server);
    let rows = |sought: &str| tab.get(&format!("/?{}", encoded(&[("q", sought)]))).text().matches("<tr id=").count();
    assert_eq!(
        ["shop-217.example.com", "areho", &id(&wanted)[..8], "OpenShift 4.", "shop org"].map(rows),
        [1, 1, 1, 2, 0]
    );
    assert!(!tab.get("/?show=installed").text().contains("name=\"show\""), "a search would keep the filter");
}

#[test]
fn failing_checks_need_attention_and_their_remedies_agree_and_link_to_the_field() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1, "base_dns_domain": ""}));
    let infra_env = server.infra_env(&cluster, json!({}));
    let tab = admin(&server);
    let needing = || tab.get("/?show=attention").text().matches("<tr id=").count();
    assert_eq!(needing(), 0);
    let mut machine = Machine::boot(&server, &infra_env, 1);
    machine.inventory["cpu"]["count"] = 1.into();
    machine.round();
    assert_eq!(needing(), 1);
    let page = tab.get(&page_of(&cluster)).text();
    assert!(page.contains("/settings#cluster.domain\">Domain</a>") && !page.contains("base_dns_domain"), "{page}");
    assert!(page.contains("or remove the host") && !page.contains("another role"), "{page}");

    let host = format!("{}/hosts/{}/{}", page_of(&cluster), id(&infra_env), id(&machine.path));
    let refused =
        tab.post(&host, &filled_in(&tab.get(&host).text(), "host_name", &[("node_labels", "zone=east wing")]));
    assert!(refused.status == 422 && refused.text().contains("value=\"zone=east wing\""), "{}", refused.text());
    server.delete(&machine.path).expect(204);
    let gone = tab.get(&host);
    assert!(tab.get(gone.headers["location"].to_str().unwrap()).text().contains("no longer in this cluster"));
}

#[test]
fn a_save_is_confirmed_and_an_emptied_network_is_refused() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    server.infra_env(&cluster, json!({}));
    let (tab, path) = (admin(&server), format!("{}/settings", page_of(&cluster)));
    let save = |edit: (&str, &str)| tab.post(&path, &filled_in(&tab.get(&path).text(), "cluster.domain", &[edit]));
    let said = |edit: (&str, &str)| tab.get(save(edit).headers["location"].to_str().unwrap()).text();
    assert!(said(("cluster.domain", "example.org")).contains("Your changes are saved.<"));
    assert!(said(("cluster.proxy.http", "http://proxy.example.com")).contains("download it again"));
    assert!(save(("cluster.service_networks", "")).text().contains("cannot be empty"));
    for (ticked, is_schedulable) in [("on", true), ("", false)] {
        save(("cluster.schedulable_control_planes", ticked));
        assert_eq!(server.get(&cluster).expect(200)["schedulable_masters"], is_schedulable);
    }
    let refused = tab.post(&format!("{}/install", page_of(&cluster)), "seen=0");
    assert!(tab.get(refused.headers["location"].to_str().unwrap()).text().contains("not ready to be installed"));
}

#[test]
fn a_new_cluster_that_is_sent_twice_is_made_once_and_its_form_is_only_for_those_who_may() {
    let server = Server::start(&[]);
    let tab = admin(&server);
    let send = |domain: &str| {
        let edits = [
            ("cluster.name", "twice"),
            ("cluster.domain", domain),
            ("cluster.pull_secret", crate::server::PULL_SECRET),
        ];
        tab.post("/console/new", &filled_in(&tab.get("/console/new").text(), "cluster.name", &edits))
    };
    assert_eq!(send("example.com").headers["location"], send("example.com").headers["location"]);
    assert_eq!(send("example.org").status, 422);
    assert_eq!(server.get("/v2/clusters").expect(200).as_array().unwrap().len(), 1);

    let bound = Tab::signed_in(&server, &token(&server, "bound", "--policy admin --cluster twice"));
    assert!(!bound.get("/").text().contains("New cluster") && bound.get("/console/new").status == 403);
}

#[test]
fn a_change_is_applied_only_as_it_was_previewed() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let infra_env =
        server.infra_env(&cluster, json!({"kernel_arguments": [{"operation": "append", "value": "quiet"}]}));
    let tab = admin(&server);
    let seal = |page: &str| page.split_once("name=\"apply\" value=\"").unwrap().1[..64].to_owned();
    let change = |section: &str, edits: &[(&str, &str)], other: (&str, &str)| {
        let path = format!("{}/settings/{section}", page_of(&cluster));
        let typed = filled_in(&tab.get(&path).text(), edits[0].0, edits);
        let preview = tab.post(&path, &typed).text();
        assert!(preview.contains("Nothing has been changed yet"), "{preview}");
        let apply = format!("{typed}&apply={}", seal(&preview));
        assert_ne!(tab.post(&path, &format!("{apply}&{}", encoded(&[other]))).status, 303);
        assert_eq!(tab.post(&path, &apply).status, 303);
    };

    change("olm", &[("cluster.operators:nmstate", "on")], ("cluster.operators:mtv", "on"));
    assert!(server.get(&cluster).expect(200)["monitored_operators"].to_string().contains("nmstate"));

    let network = "  - nmstate: 'interfaces: [{name: eth0, type: ethernet, state: up, ipv4: {enabled: true, dhcp: true}}]'\r\n    \
                   interfaces: [{name: eth0, mac: '02:00:00:00:00:01'}]";
    change("static-networks", &[("image.static_networks", network)], ("image.static_networks", "- {"));
    let image = server.get(&infra_env).expect(200);
    assert!(image["static_network_config"].to_string().contains("02:00:00:00:00:01"), "{image}");
    assert!(image["kernel_arguments"].to_string().contains("quiet"), "{image}");

    let formation = [
        ("formation.networks.mgmt.cidr", "192.0.2.0/24"),
        ("formation.vips.api", "192.0.2.100"),
        ("formation.vips.ingress", "192.0.2.101"),
    ];
    change("formation", &formation, ("formation.vips.api", "192.0.2.99"));
    assert!(tab.get(&format!("{}/settings/formation", page_of(&cluster))).text().contains("As recorded"));
}

#[test]
fn a_policy_and_a_token_are_made_and_no_other_is_replaced_unasked() {
    let server = Server::start(&[]);
    let tab = admin(&server);
    let document = server.get("/v1/admin/iam/policies/viewer").expect(200)["document"].to_string();
    let save = |edits: &str| {
        tab.post("/console/policies", &encoded(&[("name", "guests"), ("document", &document), ("edits", edits)]))
    };
    assert_eq!([save("").status, save("").status, save("guests").status], [303, 422, 303]);
    let built_in = tab.post("/console/policies", &encoded(&[("name", "admin"), ("document", &document)])).text();
    assert!(built_in.contains("Nothing was changed") && !built_in.contains("save again"), "{built_in}");

    let made = tab.post("/console/tokens", "name=guest&policies=guests&expiresInSeconds=86400").text();
    let secret = made.split_once("<pre><code>").unwrap().1.split_once('<').unwrap().0;
    let guest = Tab::signed_in(&server, secret);
    assert_eq!([guest.get("/").status, guest.post("/console/tokens/revoke", "revoked=admin").status], [200, 403]);
    assert_eq!(tab.post("/console/policies/delete", "deleted=guests").status, 422);
    assert_eq!([tab.post("/console/tokens/revoke", "revoked=guest").status, guest.get("/").status], [303, 303]);
}

#[test]
fn a_spare_host_is_given_to_a_cluster() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let infra_env = server.infra_env("", json!({}));
    let machine = Machine::boot(&server, &infra_env, 1);
    machine.round();
    let tab = admin(&server);
    let bind = format!("/console/spare-hosts/{}/{}/bind", id(&infra_env), id(&machine.path));
    assert!(tab.get("/console/spare-hosts").text().contains(&bind));
    assert_eq!([tab.post(&bind, "cluster=none").status, tab.post(&bind, "cluster=demo").status], [422, 303]);
    assert_eq!(server.get(&machine.path).expect(200)["cluster_id"], id(&cluster));
}

#[test]
fn a_link_cannot_have_a_form_sent_by_signing_in() {
    let server = Server::start(&[]);
    let stranger = Tab { url: server.url.clone(), cookie: String::new() };
    let page = stranger.get("/console/sign-in?resend=/console/tokens&name=planted").text();
    assert!(page.contains("Sign in") && !page.contains("resend") && !page.contains("planted"), "{page}");
    assert_eq!(stranger.get("/console/manual/README.md").status, 200);
}
