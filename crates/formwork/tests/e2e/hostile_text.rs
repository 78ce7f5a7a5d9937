//! What hosts and operators say of themselves stays inside its own line of the commands' output.

use serde_json::{Value, json};

use crate::{
    cli::formwork,
    machine::{Machine, work_until},
    server::{Server, id},
};

const HOSTILE: &str = "a\nFORGED\r\u{1b}[2J\u{9b}2J\u{202e}\u{2028}FORGED";

#[track_caller]
fn assert_contained(server: &Server, commands: &[&str]) {
    for command in commands {
        for format in ["text", "json"] {
            let (_, out, errors) = formwork(server, &format!("{command} --output {format}"));
            let said = out + &errors;
            assert!(format == "json" || said.contains("FORGED"), "{command} does not show the text: {said}");
            assert!(said.lines().all(|line| !line.trim_start().starts_with("FORGED")), "{command}: {said}");
            assert!(!said.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}', '\u{2028}']), "{command}: {said:?}");
        }
    }
}

#[test]
fn an_inventory_writes_no_row_and_steers_no_terminal() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    let mut machine = Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1);
    for field in ["/hostname", "/system_vendor/manufacturer", "/disks/0/id", "/disks/0/name", "/interfaces/0/name"] {
        *machine.inventory.pointer_mut(field).unwrap() = json!(HOSTILE);
    }
    machine.round();
    let show = format!("host show {} --all-checks", id(&machine.path));
    let no_disk = format!("host set {} --disk none", id(&machine.path));
    assert_contained(
        &server,
        &["host list", "cluster show", "member list", "events", "cluster install", &show, &no_disk],
    );
    // JSON still gives the text as it came.
    let shown = crate::cli::shows(&server, &show);
    assert_eq!(serde_json::from_str::<Value>(shown["inventory"].as_str().unwrap()).unwrap()["hostname"], HOSTILE);
}

#[test]
fn an_installers_and_an_operators_words_write_no_row_and_steer_no_terminal() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    let machines = [Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1)];
    work_until(&machines, &cluster, "ready");
    server.post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
    work_until(&machines, &cluster, "installing");
    let report = json!({"name": "console", "status": "failed", "status_info": HOSTILE, "version": HOSTILE});
    machines[0].call("PUT", &format!("{cluster}/monitored-operators"), report).expect(200);
    let failure = json!({"current_stage": "Failed", "progress_info": HOSTILE});
    machines[0].call("PUT", &format!("{}/progress", machines[0].path), failure).expect(200);
    assert_contained(
        &server,
        &["host list", "host show node-1", "cluster show", "events", "cluster install", "diagnose"],
    );
}
