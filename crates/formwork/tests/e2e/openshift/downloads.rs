//! Boot images as BMCs, iPXE and curl ask for them.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{base_iso, carried, run, server_with, validated};
use crate::{
    machine::{Machine, work_until},
    server::{Reply, Server, eventually, id, send},
};

fn link(server: &Server, path: &str) -> String {
    server.get(path).expect(200)["url"].as_str().unwrap().into()
}

fn open(url: &str) -> Reply {
    send(formwork_client::http_builder().no_proxy().build().unwrap().get(url))
}

/// The word of a script that holds `part`, from its `http`.
fn url_in(script: &str, part: &str) -> String {
    let word = script.split_whitespace().find(|word| word.contains(part)).unwrap();
    word[word.find("http").unwrap()..].trim_end_matches('"').into()
}

/// What `filter` makes of a file that xorriso takes out of an image.
fn read_back(image: &[u8], path: &str, filter: &str) -> String {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("image.iso"), image).unwrap();
    let script = format!("timeout 60 xorriso -osirrox on -indev image.iso -extract {path} file && <file {filter}");
    run(Command::new("sh").args(["-c", &script]).current_dir(&folder))
}

#[test]
#[ignore = "needs xorriso and ignition-validate"]
fn an_iso_holds_the_infra_envs_config_and_arguments() {
    let folder = TempDir::new().unwrap();
    let server = server_with(&base_iso(&folder), &[("SERVE_HTTPS", "true")]);
    let network = json!({
        "network_yaml": "interfaces: [{name: eth0, type: ethernet}]",
        "mac_interface_map": [{"mac_address": "02:00:00:00:00:AB", "logical_nic_name": "eth0"}],
    });
    let arguments = json!([{"operation": "append", "value": "a=\"$(id) 5%\";../b"}]);
    let infra_env = server.infra_env(
        "",
        json!({"name": "x\"; filename=../$(a)%", "kernel_arguments": arguments, "static_network_config": [network]}),
    );
    let map = "etc/assisted/network/host0/mac_interface.ini";
    for kind in ["full-iso", "minimal-iso"] {
        let url = server.patch(&infra_env, json!({"image_type": kind})).expect(201)["download_url"].take();
        let iso = send(server.anonymous("GET", url.as_str().unwrap()));
        assert_eq!(
            iso.headers["content-disposition"],
            format!("attachment; filename=\"{}-discovery.iso\"", id(&infra_env))
        );
        let config =
            validated(read_back(&iso.bytes, "/images/ignition.img", "gzip -d | cpio -i --to-stdout").as_bytes());
        assert_eq!(config, server.get(&format!("{infra_env}/downloads/files?file_name=discovery.ign")).expect(200));
        assert!(config.to_string().contains(&format!("PULL_SECRET_TOKEN={}", server.hosts_token(&infra_env))));
        let menu = read_back(&iso.bytes, "/EFI/redhat/grub.cfg", "cat");
        assert!(menu.contains(" 'a=$(id) 5%;../b'\n"), "{menu}");
        if kind == "full-iso" {
            assert_eq!(carried(&config, &format!("/{map}")).unwrap(), "02:00:00:00:00:ab=eth0\n");
        } else {
            let filter = format!("gzip -d | cpio -i --to-stdout {map}");
            assert_eq!(
                read_back(&iso.bytes, "/images/assisted_installer_custom.img", &filter),
                "02:00:00:00:00:ab=eth0\n"
            );
            assert_eq!(send(server.anonymous("GET", &url_in(&menu, "rootfs_url"))).bytes.len(), (4 << 20) + 1234);
        }
    }
}

#[test]
#[ignore = "needs xorriso"]
fn ranges_add_up_to_the_same_image_across_a_restart() {
    let folder = TempDir::new().unwrap();
    let mut server = server_with(&base_iso(&folder), &[]);
    let infra_env = server.infra_env("", json!({}));
    let url = link(&server, &format!("{infra_env}/downloads/image-url"));
    let (whole, head) = (open(&url), send(server.anonymous("HEAD", &url)));
    assert_eq!(head.headers["content-length"], whole.bytes.len().to_string());
    server.restart();
    let with = |headers: &[(&str, &str)]| {
        send(headers.iter().fold(server.anonymous("GET", &url), |request, (name, value)| request.header(*name, *value)))
    };
    let tag = whole.headers["etag"].to_str().unwrap();
    let mut joined = Vec::new();
    while joined.len() < whole.bytes.len() {
        let part = with(&[("range", &format!("bytes={}-{}", joined.len(), joined.len() + 84_001)), ("if-range", tag)]);
        assert_eq!(part.status, 206);
        joined.extend(part.bytes);
    }
    assert!(joined == whole.bytes);
    assert_eq!(with(&[("range", "bytes=999999999-")]).headers["content-range"], format!("bytes */{}", joined.len()));
    assert_eq!(with(&[("if-none-match", tag)]).status, 304);
    assert_eq!(with(&[("if-modified-since", whole.headers["last-modified"].to_str().unwrap())]).status, 304);
    // A download that began before a change is told to start again.
    server.patch(&infra_env, json!({"additional_ntp_sources": "ntp.example.com"})).expect(201);
    assert_eq!(with(&[("range", "bytes=0-9"), ("if-range", tag)]).status, 200);
}

#[test]
#[ignore = "needs xorriso"]
fn a_link_opens_one_infra_env_until_it_is_revoked_or_expires() {
    let folder = TempDir::new().unwrap();
    let iso = base_iso(&folder);
    let server = server_with(&iso, &[]);
    let [own, other] = [(); 2].map(|()| server.infra_env("", json!({})));
    let url = link(&server, &format!("{own}/downloads/image-url"));
    let token = url.split('/').nth(4).unwrap();
    let status = |path: String| send(server.anonymous("HEAD", &path)).status;
    assert_eq!(status(format!("/images/{}?version=9.6.20260101-0&image_token={token}", id(&own))), 200);
    assert_eq!(status(format!("/images/{}/pxe-initrd?version=4.20&image_token={token}", id(&other))), 403);
    assert_eq!(status(format!("/byid/{}/4.20/x86_64/full.iso", id(&own))), 401);
    assert_eq!(status(url.replace("/4.20/", "/4.1/")), 404);
    assert_eq!(status(url.replace("full.iso", "..%2F..%2Fadmin.token")), 404);
    server.post(&format!("{own}/regenerate-signing-key"), Value::Null).expect(204);
    assert_eq!(status(url), 401);

    let server = server_with(&iso, &[("IMAGE_EXPIRATION_TIME", "1s")]);
    let url = link(&server, &format!("{}/downloads/image-url", server.infra_env("", json!({}))));
    eventually("the link expires", || open(&url).text().contains("expired").then_some(()));
}

#[test]
#[ignore = "needs xorriso"]
fn the_plain_port_serves_a_network_boot_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let server = server_with(&base_iso(&folder), &[("SERVE_HTTPS", "true"), ("HTTP_LISTEN_PORT", "0")]);
    let infra_env = server.infra_env("", json!({}));
    let url = link(&server, &format!("{infra_env}/downloads/files-presigned?file_name=ipxe-script"));
    let (script, (address, token)) = (open(&url).text(), url.split_once("&image_token=").unwrap());
    for part in ["/kernel", "/rootfs", "pxe-initrd"] {
        let url = url_in(&script, part);
        assert!(url.starts_with("http://") && open(&url).status == 200, "{url}");
    }
    // The script passes its own token on, and so cannot be used to renew it.
    assert!(url_in(&script, "pxe-initrd").ends_with(token));
    assert_eq!(open(&url.replace("ipxe-script", "discovery.ign")).status, 403);
    assert_eq!(open(&url.replace("/downloads/files", "")).status, 404);
    for lasting in [&server.token, &server.hosts_token(&infra_env)] {
        assert_eq!(open(&format!("{address}&api_key={lasting}")).status, 401);
    }
}

#[test]
fn a_host_that_has_written_its_disk_is_not_booted_from_the_network() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    let infra_env = server.infra_env(&cluster, json!({}));
    let machines = [Machine::boot(&server, &infra_env, 1)];
    work_until(&machines, &cluster, "ready");
    server.post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
    work_until(&machines, &cluster, "installing");
    let url = link(
        &server,
        &format!("{infra_env}/downloads/files-presigned?file_name=ipxe-script&ipxe_script_type=boot-order-control"),
    );
    let chained = url_in(&open(&url).text(), "mac=");
    let as_host = |last: &str| open(&chained.replace("${net0/mac}", &format!("02:00:00:00:00:{last}")));
    assert!(as_host("01").text().ends_with("\nboot\n"));
    machines[0].report("Rebooting");
    assert_eq!((as_host("01").status, as_host("02").status, as_host("%0Ashell").status), (404, 200, 400));
}

#[test]
fn what_would_not_boot_is_refused_all_at_once() {
    let server = Server::start(&[]);
    let network =
        json!({"network_yaml": "interfaces: [{name: eth0, type: ethernet, mtuu: 1}]", "mac_interface_map": []});
    let change = json!({
        "kernel_arguments": [{"operation": "append", "value": "a=${net0/mac}"}],
        "ignition_config_override": json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": "../a"}]}}).to_string(),
        "static_network_config": [network],
    });
    let refusal = server.patch(&server.infra_env("", json!({})), change).expect(400);
    let fields: Vec<_> =
        refusal["errors"].as_array().unwrap().iter().map(|error| error["field"].as_str().unwrap()).collect();
    assert_eq!(
        fields.join(" "),
        "ignition_config_override kernel_arguments[0].value static_network_config[0].mac_interface_map static_network_config[0].network_yaml"
    );
}
