//! A full disk, downtime, clients that stall or flood, and an orderly stop.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::{Command, Stdio},
    thread,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    machine::Machine,
    server::{PULL_SECRET, Server, Signal, eventually, id},
};

/// Sends a request's head, and none of its body.
fn begin(server: &Server, line: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(stream, "{line} HTTP/1.1\r\nHost: a\r\nAuthorization: {}\r\n{headers}\r\n", server.token).unwrap();
    stream
}

fn status(stream: &TcpStream) -> String {
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with("HTTP/")).unwrap()[9..12].to_owned()
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn a_full_disk_refuses_writes_serves_reads_and_recovers() {
    // The small disk exists only in the namespace of this process, which ends when its input does.
    let script = r#"mount -t tmpfs -o size=3m small "$0" && echo mounted && read -r _"#;
    let mut server = Server::start(&[]);
    server.kill();
    let mut keeper = Command::new("unshare");
    keeper.args(["--mount", "sh", "-c", script]).arg(server.data_dir());
    let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(keeper.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "mounted");
    let small = format!("/proc/{}/root{}", keeper.id(), server.data_dir().display());
    server.run_in_namespace_of(keeper.id(), small.clone().into());

    let cluster = server.cluster(json!({"tags": "t0"}));
    let machine = Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1);
    assert!(fs::write(format!("{small}/ballast"), vec![0; 4 << 20]).is_err());
    let patch = |number: usize| server.patch(&cluster, json!({"tags": format!("t{number}")}));
    let refused = (1..).find(|&number| patch(number).status != 201).unwrap();
    let reason = patch(refused).expect(503)["reason"].take();
    assert_eq!(reason, "nothing was changed, because the disk that holds the database is full");
    assert_eq!(server.get(&cluster).expect(200)["tags"], format!("t{}", refused - 1));
    server.get(&format!("/v2/events?cluster_id={}", id(&cluster))).expect(200);
    let steps = format!("{}/instructions", machine.path);
    let mut inventory = machine.inventory.clone();
    inventory["hostname"] = "a".repeat(100_000).into();
    let large = json!({"step_type": "inventory", "output": inventory.to_string()});
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| drop(server.post(&steps, large.clone()).expect(503))));
        }
        for _ in 0..100 {
            server.get(&steps).expect(200);
        }
    });
    assert!(server.log().matches("is full").count() < 50);

    server.restart();
    assert_eq!(server.get(&cluster).expect(200)["tags"], format!("t{}", refused - 1));

    fs::remove_file(format!("{small}/ballast")).unwrap();
    server.patch(&cluster, json!({"tags": format!("t{refused}")})).expect(201);
    server.restart();
    assert_eq!(server.get(&cluster).expect(200)["tags"], format!("t{refused}"));
    drop(keeper.stdin.take());
    keeper.wait().unwrap();
}

#[test]
fn hosts_are_not_blamed_for_the_servers_own_silence() {
    let mut server = Server::start(&[]);
    let host = Machine::boot(&server, &server.infra_env("", json!({})), 1).path;
    server.kill();
    let heard = Timestamp::now();
    eventually("the limit has passed", || (Timestamp::now() > heard + SignedDuration::from_secs(2)).then_some(()));
    let restarted = Timestamp::now();
    server.restart_with(&[("HOST_MAX_DISCONNECTION_TIME", "2s")]);
    let gone = eventually("the host is disconnected", || {
        Some(server.get(&host).expect(200)).filter(|host| host["status"] == "disconnected-unbound")
    });
    let since: Timestamp = gone["status_updated_at"].as_str().unwrap().parse().unwrap();
    assert!(since >= restarted + SignedDuration::from_secs(2), "{since}");
}

#[test]
fn sigterm_lets_a_request_finish_and_ends_what_waits() {
    let mut server = Server::start(&[]);
    server.cluster(json!({}));
    let watch = begin(&server, "GET /apis/config.openshift.io/v1/clusteroperators?watch=true", "");
    assert_eq!(status(&watch), "200");
    let body = json!({"name": "last", "openshift_version": "4.20", "pull_secret": PULL_SECRET}).to_string();
    let mut slow =
        begin(&server, "POST /v2/clusters", &format!("Expect: 100-continue\r\nContent-Length: {}\r\n", body.len()));
    assert_eq!(status(&slow), "100");

    server.signal(Signal::TERM);
    eventually("the port is closed", || TcpStream::connect(server.url.trim_start_matches("http://")).err());
    slow.write_all(body.as_bytes()).unwrap();
    assert_eq!(status(&slow), "201");
    assert!(server.wait().success() && !server.log().contains("did not finish"));
    server.restart();
    assert_eq!(server.get("/v2/clusters").expect(200)[1]["name"], "last");
}

#[test]
fn stalled_and_oversized_requests_hold_up_nobody_else() {
    let server = Server::start(&[]);
    let infra_env = server.infra_env("", json!({}));
    let [flooding, quiet] = [1, 2].map(|number| Machine::boot(&server, &infra_env, number));
    let steps = format!("{}/instructions", flooding.path);

    // Room is made for only so many large bodies; the rest are not asked to send theirs.
    let announce = || begin(&server, &format!("POST {steps}"), "Expect: 100-continue\r\nContent-Length: 16777216\r\n");
    let mut stalled: Vec<TcpStream> = (0..8).map(|_| announce()).collect();
    assert!(stalled.iter().all(|stream| status(stream) == "100"));
    let queued = announce();
    quiet.round();
    queued.set_nonblocking(true).unwrap();
    assert!(queued.peek(&mut [0]).is_err());
    queued.set_nonblocking(false).unwrap();
    stalled.pop();
    assert_eq!(status(&queued), "100");
    drop((stalled, queued));

    let many = format!("[{}0]", "0,".repeat(200_000));
    assert!(
        server.post("/v2/clusters", serde_json::from_str(&many).unwrap()).text().contains("more than 200000 values")
    );
}

#[test]
fn stalled_uploads_of_logs_hold_up_no_other() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let upload = || {
        let head = "Expect: 100-continue\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: 99\r\n";
        begin(&server, &format!("POST {cluster}/logs?logs_type=controller"), head)
    };
    let uploads = [(); 5].map(|()| upload());
    assert!(uploads.iter().all(|stream| status(stream) == "100"));
}

#[test]
fn a_damaged_or_newer_database_is_refused_and_left_as_it_is() {
    let mut server = Server::start(&[]);
    server.cluster(json!({}));
    server.kill();
    let [file, log] = ["formwork.db", "formwork.db-wal"].map(|name| server.data_dir().join(name));
    let refuses = |why: &str| {
        let before = [&file, &log].map(|path| fs::read(path).unwrap_or_default());
        let said = String::from_utf8(server.command("127.0.0.1:0").output().unwrap().stderr).unwrap();
        assert!(said.contains(why) && before == [&file, &log].map(|path| fs::read(path).unwrap_or_default()), "{said}");
    };
    let mut bytes = fs::read(&file).unwrap();
    fs::write(&file, "").unwrap();
    refuses("damaged");
    fs::remove_file(&log).unwrap();
    // The last byte of `user_version`.
    bytes[63] = 99;
    fs::write(&file, bytes).unwrap();
    refuses("format 99");
    fs::write(&file, [b'x'; 8192]).unwrap();
    refuses("damaged");
}

/// Whichever of a bind and another request wins, the host is in exactly one place.
pub fn binds_race(one: &Server, other: &Server) {
    for round in 0..12 {
        let (cluster, pool) = (one.cluster(json!({})), one.infra_env("", json!({})));
        let host = Machine::boot(one, &pool, 1).path;
        thread::scope(|scope| {
            scope.spawn(|| one.post(&format!("{host}/actions/bind"), json!({"cluster_id": id(&cluster)})));
            match round % 2 {
                0 => other.delete(&cluster),
                _ => other.post(&format!("{pool}/hosts"), json!({"host_id": id(&host)})),
            }
        });
        assert_eq!(other.get(&format!("{pool}/hosts")).expect(200).as_array().unwrap().len(), 1, "round {round}");
    }
}

#[test]
fn a_host_that_is_bound_as_its_cluster_is_deleted_is_not_lost() {
    let server = Server::start(&[]);
    binds_race(&server, &server);
}
