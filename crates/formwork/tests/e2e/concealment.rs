//! Without `cluster:GetCredentials`, no route, archive, event or page shows what users keep secrets in.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    access::operations,
    console::{Tab, page_of},
    machine::{Machine, work_until},
    policies::User,
    server::{Server, id},
};

const SECRET: &str = "hunter2";

fn all_but<'a>(server: &'a Server, name: &str, action: &str) -> User<'a> {
    let statements = json!([{"effect": "allow", "actions": ["cluster:*"]}, {"effect": "deny", "actions": [action]}]);
    User::allowed(server, name, statements)
}

#[track_caller]
fn assert_concealed(user: &User, cluster: &str, infra_env: &str, host: &str) {
    let reads = operations(user.0, [cluster, infra_env]).into_iter().filter(|it| it.1 == "GET").map(|it| it.2);
    let fuller = ["/v2/clusters?with_hosts=true".into(), format!("{cluster}/hosts?with-inventory=true")];
    for path in reads.chain(fuller).filter(|path| !path.starts_with("/program")) {
        let text = user.get(&path).text();
        assert!(!text.contains(SECRET), "{path}: {text}");
    }
    let tab = Tab::signed_in(user.0, &user.1);
    let of_host = format!("/hosts/{}/{}", id(infra_env), id(host));
    for end in ["", "/hosts", &of_host, "/network", "/members", "/operators", "/events", "/settings", "/logs"] {
        let page = tab.get(&format!("{}{end}", page_of(cluster)));
        assert!(page.status == 200 && !page.text().contains(SECRET), "{end}: {}", page.text());
    }
}

#[test]
fn a_token_that_may_do_all_else_reads_no_secret_before_or_after_a_failed_install() {
    let server = Server::start(&[]);
    let proxy = format!("http://someone:{SECRET}@proxy.example.com");
    let argument = format!("rd.iscsi.password={SECRET}");
    let ignition =
        json!({"ignition": {"version": "3.1.0"}, "passwd": {"users": [{"name": "a", "passwordHash": SECRET}]}});
    let cluster = server.cluster(json!({"control_plane_count": 1, "http_proxy": proxy}));
    let infra_env =
        server.infra_env(&cluster, json!({"kernel_arguments": [{"operation": "append", "value": argument}]}));
    let mut machines = [Machine::boot(&server, &infra_env, 1)];
    machines[0].inventory["boot"]["command_line"] = json!(argument);
    let host = machines[0].path.clone();
    work_until(&machines, &cluster, "ready");
    let overrides = json!({"additionalTrustBundlePolicy": "Always", "proxy": {"httpProxy": proxy}});
    server.patch(&format!("{cluster}/install-config"), json!(overrides.to_string())).expect(201);
    server.patch(&format!("{host}/ignition"), json!({"config": ignition.to_string()})).expect(201);
    server.patch(&format!("{host}/installer-args"), json!({"args": ["--append-karg", argument]})).expect(201);
    let manifest = json!({"file_name": "a.yaml", "content": STANDARD.encode(format!("password: {SECRET}"))});
    server.post(&format!("{cluster}/manifests"), manifest).expect(201);
    let shown = server.get(&host).expect(200);
    for field in ["installer_args", "inventory", "ignition_config_overrides"] {
        assert!(shown[field].as_str().unwrap().contains(SECRET), "{field}");
    }
    assert!(server.get(&format!("{cluster}/logs")).text().contains(&format!("password: {SECRET}")));

    let user = all_but(&server, "support", "cluster:GetCredentials");
    assert_concealed(&user, &cluster, &infra_env, &host);
    let definition = json!({"cluster": {"name": "demo"}, "image": {"kernel_arguments": ["quiet"]}});
    let plan = user.call("PUT", "/v1/admin/cluster/definition?dry_run=true", definition).expect(200).to_string();
    assert!(plan.contains("quiet") && !plan.contains(SECRET), "{plan}");

    server.post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
    work_until(&machines, &cluster, "installing");
    assert!(json!(machines[0].round()).to_string().contains(SECRET));
    user.get(&format!("{host}/instructions")).expect(403);
    let said = format!("failed executing [coreos-installer install --append-karg {argument}] through {proxy}");
    let failure = json!({"current_stage": "Failed", "progress_info": said});
    machines[0].call("PUT", &format!("{host}/progress"), failure).expect(200);
    assert!(user.get(&host).text().contains("rd.iscsi.password=(hidden)] through http://proxy.example.com"));
    assert_concealed(&user, &cluster, &infra_env, &host);
}

#[test]
fn a_link_to_logs_takes_the_action_that_logs_take() {
    let server = Server::start(&[]);
    let link = format!("{}/downloads/files-presigned?file_name=logs", server.cluster(json!({})));
    all_but(&server, "no-logs", "cluster:GetLogs").get(&link).expect(403);
    all_but(&server, "no-credentials", "cluster:GetCredentials").get(&link).expect(403);
    all_but(&server, "both", "cluster:DeleteHost").get(&link).expect(200);
}

#[test]
fn a_viewer_sees_no_login_of_a_tang_server_or_a_bmc() {
    let server = Server::start(&[]);
    let servers = json!([{"url": format!("http://someone:{SECRET}@tang.example.com"), "thumbprint": "a".repeat(43)}]);
    let encryption = json!({"enable_on": "all", "mode": "tang", "tang_servers": servers.to_string()});
    let cluster = server.cluster(json!({"disk_encryption": encryption}));
    let host = Machine::boot(&server, &server.infra_env("", json!({})), 1).path;
    let fencing =
        json!({"address": "redfish+https://bmc.example.com/redfish/v1/Systems/1", "username": SECRET, "password": "a"});
    server.patch(&host, json!({"fencing_credentials": fencing})).expect(201);
    let viewer = User::new(&server, json!({"name": "viewer", "policies": ["viewer"]}));
    for path in [&cluster, &host] {
        assert!(server.get(path).text().contains(SECRET), "{path}");
        assert!(!viewer.get(path).expect(200).to_string().contains(SECRET), "{path}");
    }
}
