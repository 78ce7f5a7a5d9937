//! Replicas on a real PostgreSQL, which share nothing else but the key.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
    thread,
};

use formwork_pki::{Authority, Holder, Key, Profile};
use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    cli::add_release,
    machine::{Machine, work_until},
    open_requests,
    postgres::Postgres,
    server::{KEY, Server, Signal, block_on, eventually, id, send},
    sizes, uniqueness,
};

pub fn replica(postgres: &Postgres, variables: &[(&str, &str)]) -> Server {
    Server::start(&[&[("FORMWORK_DATABASE", &*postgres.url()), ("FORMWORK_SECRET_KEY", KEY)], variables].concat())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn any_replica_shows_every_acknowledged_write_and_none_is_lost_in_a_race() {
    let postgres = Postgres::new();
    let [one, other] =
        thread::scope(|scope| [(); 2].map(|()| scope.spawn(|| replica(&postgres, &[]))).map(|it| it.join().unwrap()));
    assert_eq!((&one.token, one.get("/ca.pem").text()), (&other.token, other.get("/ca.pem").text()));
    let cluster = one.cluster(json!({"control_plane_count": 1}));
    for (number, [writer, reader]) in [[&one, &other], [&other, &one]].into_iter().cycle().take(40).enumerate() {
        writer.patch(&cluster, json!({"tags": format!("t{number}")})).expect(201);
        assert_eq!(reader.get(&cluster).expect(200)["tags"], format!("t{number}"));
    }
    let manifests = format!("{cluster}/manifests");
    thread::scope(|scope| {
        for (number, server) in [&one, &other].into_iter().cycle().take(24).enumerate() {
            let (manifests, body) = (&manifests, json!({"file_name": format!("{number}.yaml"), "content": "YTogMQ=="}));
            scope.spawn(move || server.post(manifests, body).expect(201));
        }
    });
    assert_eq!(one.get(&manifests).expect(200).as_array().unwrap().len(), 24);

    // A host waits at one replica, is bound at the other, and is judged alike by both.
    let pool = one.infra_env("", json!({}));
    let waiting = Machine::boot(&other, &pool, 1);
    waiting.round();
    one.post(&format!("{}/actions/bind", waiting.path), json!({"cluster_id": id(&cluster)})).expect(200);
    let ready = work_until(&[Machine::boot(&other, &pool, 1)], &cluster, "ready");
    assert_eq!(one.get(&cluster).expect(200), ready);
    other.delete(&waiting.path).expect(204);
    one.delete(&pool).expect(204);
    other.get(&pool).expect(404);

    crate::faults::binds_race(&one, &other);

    let token = one.post("/v1/admin/iam/tokens", json!({"name": "ci", "policies": ["viewer"]})).expect(201);
    let status =
        |server: &Server| send(server.anonymous("GET", &cluster).bearer_auth(token["token"].as_str().unwrap())).status;
    assert_eq!(status(&other), 200);
    other.delete("/v1/admin/iam/tokens/ci").expect(204);
    assert_eq!(status(&one), 401);

    let release = add_release(&one, "1.34.3", "");
    assert_eq!(other.get("/v1/admin/releases").expect(200), json!([release]));
    assert!(other.get("/v2/openshift-versions").text().contains("1.34.3"));
    other.delete("/v1/admin/releases/1.34.3/x86_64").expect(204);
    assert_eq!(one.get("/v1/admin/releases").expect(200), json!([]));
    assert_eq!(postgres.sql("SELECT count(*) FROM formwork.files WHERE owner = 's'"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn hosts_that_call_two_replicas_at_once_lose_no_report_and_fail_no_users_change() {
    let postgres = Postgres::new();
    let servers = [replica(&postgres, &[]), replica(&postgres, &[])];
    let cluster = servers[0].cluster(json!({}));
    let infra_env = servers[0].infra_env(&cluster, json!({}));
    let hosts = [1, 2, 3, 4].map(|number| Machine::boot(&servers[0], &infra_env, number).path);
    thread::scope(|scope| {
        for (host, server) in hosts.iter().zip(servers.iter().cycle()) {
            scope.spawn(move || {
                let steps = format!("{host}/instructions");
                for number in 0..20 {
                    server.get(&steps).expect(200);
                    let source = format!("ntp{number}.example.com");
                    let output = json!({"ntp_sources": [{"source_name": source, "source_state": "synced"}]});
                    let reply = json!({"step_type": "ntp-synchronizer", "output": output.to_string()});
                    server.post(&steps, reply).expect(204);
                    assert!(server.get(host).text().contains(&source));
                }
            });
        }
        for (number, server) in servers.iter().cycle().take(20).enumerate() {
            server.patch(&cluster, json!({"tags": format!("t{number}")})).expect(201);
        }
    });
    for server in &servers {
        assert_eq!(server.get(&cluster).expect(200)["tags"], "t19");
        assert!(hosts.iter().all(|host| server.get(host).text().contains("ntp19.example.com")));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_signed_request_that_one_replica_has_taken_is_refused_by_another() {
    let postgres = Postgres::new();
    let servers = [replica(&postgres, &[]), replica(&postgres, &[])];
    let steps = crate::replay::registered(&servers[0]);
    let stamp = crate::access::stamp_of(Timestamp::now());
    let poll = |server| send(crate::replay::agent(server).signed(stamp, "GET", &steps, Value::Null)).status;
    assert_eq!([&servers[1], &servers[0], &servers[1]].map(poll), [200, 401, 401]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_watch_and_a_long_poll_wake_for_another_replicas_write() {
    const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";
    let postgres = Postgres::new();
    let (one, other) = (replica(&postgres, &[]), replica(&postgres, &[]));
    one.cluster(json!({}));
    let revision = one.get("/v1/admin/cluster/revision").expect(200)["revision"].clone();
    assert_eq!(other.get("/v1/admin/cluster/revision").expect(200)["revision"], revision);
    let mut watch = block_on(other.request("GET", &format!("{OPERATORS}?watch=true")).send()).unwrap();
    thread::scope(|scope| {
        let poll = scope.spawn(|| other.get(&format!("/v1/admin/cluster/revision?after={revision}")).expect(200));
        let operator = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": "dns"}, "spec": {}});
        one.post(OPERATORS, operator).expect(201);
        assert_ne!(poll.join().unwrap()["revision"], revision);
    });
    let event: Value = serde_json::from_slice(&block_on(watch.chunk()).unwrap().unwrap()).unwrap();
    assert_eq!((&event["type"], &event["object"]["metadata"]["name"]), (&json!("ADDED"), &json!("dns")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_install_outlives_its_replica_and_a_crash_of_the_database() {
    let (mut postgres, dir) = (Postgres::new(), TempDir::new().unwrap());
    let hold = dir.path().join("hold").display().to_string();
    fs::write(&hold, "").unwrap();
    let logs = ["a", "b", "c"].map(|name| dir.path().join(name).display().to_string());
    let replicas = logs.each_ref().map(|log| replica(&postgres, &[("DOUBLES_LOG", log), ("DOUBLES_HOLD", &hold)]));
    // The replicas on which the installer has been started.
    let workers = || {
        let has_run = |&index: &usize| fs::read_to_string(&logs[index]).unwrap_or_default().contains("manifests");
        (0..3).filter(has_run).collect::<Vec<usize>>()
    };

    let cluster = replicas[0].cluster(json!({"control_plane_count": 1}));
    let infra_env = replicas[1].infra_env(&cluster, json!({}));
    work_until(&[Machine::boot(&replicas[2], &infra_env, 1)], &cluster, "ready");
    replicas[0].post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
    let first = eventually("the installer runs", || workers().pop());
    let leases = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1";
    eventually("one lease is held", || (postgres.sql(leases) == "1").then_some(()));
    assert_eq!(workers(), [first]);
    replicas[first].signal(Signal::KILL);
    eventually("another replica has taken over", || (workers().len() == 2).then_some(()));
    let survivor = &replicas[(first + 1) % 3];
    let machines = [Machine::at(survivor, &infra_env, 1)];

    let acknowledged = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let body = json!({"name": "load", "openshift_version": "1.34"});
            let replies = std::iter::repeat_with(|| survivor.post("/v2/infra-envs", body.clone()));
            replies
                .take_while(|reply| reply.status != 503)
                .map(|reply| reply.expect(201)["id"].clone())
                .collect::<Vec<_>>()
        });
        eventually("the load has begun", || survivor.get("/v2/infra-envs").expect(200).get(10).map(drop));
        postgres.stop();
        load.join().unwrap()
    });
    assert!(survivor.get(&cluster).expect(503)["reason"].as_str().unwrap().contains("the database failed"));
    assert_eq!([survivor.get("/ready").status, survivor.get("/health").status], [503, 200]);
    postgres.start();
    eventually("the replica is ready", || (survivor.get("/ready").status == 200).then_some(()));
    let kept = eventually("it lists", || Some(survivor.get("/v2/infra-envs")).filter(|it| it.status == 200)).text();
    assert!(acknowledged.iter().all(|id| kept.contains(id.as_str().unwrap())));

    fs::remove_file(&hold).unwrap();
    work_until(&machines, &cluster, "installing");
    machines[0].finish_install(&cluster);
    assert_eq!(survivor.get(&cluster).expect(200)["status"], "installed");
    let late = replica(&postgres, &[]);
    late.get(&format!("{cluster}/downloads/credentials?file_name=kubeconfig")).expect(200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_hangs_gives_503_and_no_host_is_blamed_for_it() {
    let postgres = Postgres::new();
    let server = replica(&postgres, &[("HOST_MAX_DISCONNECTION_TIME", "15s")]);
    let host = Machine::boot(&server, &server.infra_env("", json!({})), 1).path;
    let first = fs::read_to_string(postgres.dir.path().join("data/postmaster.pid")).unwrap();
    let backends = postgres.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'formwork'");
    let all = first.lines().take(1).chain(backends.lines()).map(|id| Pid::from_raw(id.parse().unwrap()).unwrap());
    let signal = |signal| all.clone().for_each(|id| kill_process(id, signal).unwrap());
    signal(Signal::STOP);
    let reply = eventually("it asks the database", || Some(server.get(&host)).filter(|reply| reply.status != 200));
    signal(Signal::CONT);
    assert!(reply.expect(503)["reason"].as_str().unwrap().contains("does not answer"));
    let back = eventually("it answers", || Some(server.get(&host)).filter(|reply| reply.status == 200));
    assert_eq!(back.expect(200)["status"], "discovering-unbound");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_freezes_within_a_commit_does_not_stop_the_others() {
    let postgres = Postgres::new();
    let (frozen, other) = (replica(&postgres, &[]), replica(&postgres, &[]));
    let [its, others] = [(); 2].map(|()| frozen.cluster(json!({})));
    let wait_for_a_session = |condition: &str| {
        let count = format!("SELECT count(*) FROM pg_stat_activity WHERE {condition}");
        eventually(condition, || (postgres.sql(&count) == "1").then_some(()));
    };
    let mut psql = postgres.command("psql").arg(postgres.url()).stdin(Stdio::piped()).spawn().unwrap();
    let mut statements = psql.stdin.take().unwrap();
    writeln!(statements, "BEGIN; SELECT FROM formwork.head FOR UPDATE;").unwrap();
    wait_for_a_session("state = 'idle in transaction' AND query LIKE '%FOR UPDATE;'");
    thread::scope(|scope| {
        let interrupted = scope.spawn(|| frozen.patch(&its, json!({"tags": "lost"})).status);
        wait_for_a_session("wait_event_type = 'Lock'");
        frozen.freeze();
        drop(statements);
        psql.wait().unwrap();
        let went_on = scope.spawn(|| other.patch(&others, json!({"tags": "kept"})).status).join();
        frozen.signal(Signal::CONT);
        assert_eq!((went_on.unwrap(), interrupted.join().unwrap()), (201, 503));
    });
    assert_eq!(other.get(&its).expect(200).get("tags"), None);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_whose_database_is_set_back_serves_nothing_stale() {
    let postgres = Postgres::new();
    let (server, _other) = (replica(&postgres, &[]), replica(&postgres, &[]));
    let cluster = server.cluster(json!({}));
    server.get(&cluster).expect(200);
    postgres.sql("UPDATE formwork.head SET position = position - 1");
    assert!(server.get(&cluster).expect(503)["reason"].as_str().unwrap().contains("restart every replica"));
    postgres.sql("UPDATE formwork.head SET position = position + 9");
    server.get("/ready").expect(503);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_is_alone_writes_nothing_more_once_its_last_commit_is_lost() {
    let postgres = Postgres::new();
    let server = replica(&postgres, &[]);
    let cluster = server.cluster(json!({}));
    postgres.sql("UPDATE formwork.head SET position = position - 1");
    let position = postgres.sql("SELECT position FROM formwork.head");
    let refusal = server.patch(&cluster, json!({"name": "renamed"})).expect(503);
    assert!(refusal["reason"].as_str().unwrap().contains("restart every replica"), "{refusal}");
    assert_eq!(postgres.sql("SELECT position FROM formwork.head"), position);
    server.get(&cluster).expect(503);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_is_alone_stores_no_heartbeat_at_once_and_sees_the_first_write_of_a_second() {
    let postgres = Postgres::new();
    let first = replica(&postgres, &[]);
    let cluster = first.cluster(json!({}));
    let infra_env = first.infra_env(&cluster, json!({}));
    let [kept, deleted] = [1, 2].map(|number| Machine::boot(&first, &infra_env, number).path);
    let poll = |host: &str| first.get(&format!("{host}/instructions")).expect(200);
    let commits = || postgres.sql("SELECT position FROM formwork.head").parse::<u64>().unwrap();
    let before = commits();
    (0..100).for_each(|_| drop(poll(&kept)));
    assert!(commits() - before < 50);

    poll(&deleted);
    let heard = first.get(&kept).expect(200)["checked_in_at"].clone();
    let second = replica(&postgres, &[]);
    second.delete(&deleted).expect(204);
    first.get(&deleted).expect(404);
    assert_eq!(first.get(&kept).expect(200)["checked_in_at"], heard);
    eventually("the heartbeat is stored", || (second.get(&kept).expect(200)["checked_in_at"] == heard).then_some(()));
    assert_eq!(postgres.sql("SELECT count(*) FROM formwork.records WHERE name LIKE 'contact/%'"), "1");
    poll(&kept);
    assert_ne!(second.get(&kept).expect(200)["checked_in_at"], heard);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replicas_directory_follows_the_admin_token_and_is_never_taken_for_sqlites() {
    let postgres = Postgres::new();
    let (one, mut other) = (replica(&postgres, &[]), replica(&postgres, &[]));
    let rotated = one.post("/v1/admin/iam/tokens/admin/rotate", Value::Null).expect(200).to_string();
    let file = other.data_dir().join("admin.token");
    eventually("the file has the new token", || {
        rotated.contains(fs::read_to_string(&file).unwrap().trim()).then_some(())
    });

    other.kill();
    for words in [["serve", "--listen=127.0.0.1:0"], ["backup", "empty.db"]] {
        let mut command = Command::new(crate::server::FORMWORK);
        let output =
            command.args(words).arg("--data-dir").arg(other.data_dir()).current_dir(&other.dir).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains("set FORMWORK_DATABASE"), "{said}");
    }
    assert!(!other.data_dir().join("formwork.db").exists());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn killing_a_replica_loses_nothing() {
    let postgres = Postgres::new();
    crate::crashes::survives(&mut replica(&postgres, &[]), 30);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_earlier_format_restores_whole() {
    crate::formats::open_all(|| Some(Postgres::new()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_to_the_database_is_verified_as_sslmode_says_and_no_error_has_the_password() {
    let (mut postgres, now) = (Postgres::new(), Timestamp::now());
    let ([own, foreign], key) = ([(); 2].map(|()| Authority::generate("test", now).unwrap()), Key::generate().unwrap());
    let profile = Profile::server("database", ["127.0.0.1".to_owned()]);
    let certificate = own.issue(&profile, Holder::Key(&key), now, SignedDuration::from_hours(1)).unwrap();
    let files = [
        ("data/server.crt", &*certificate),
        ("data/server.key", &key.pem()),
        ("own.pem", own.certificate()),
        ("foreign.pem", foreign.certificate()),
    ];
    for (name, text) in files {
        let write = postgres.command("sh").args(["-c", r#"umask 077; printf %s "$1" > "$0""#, name, text]).status();
        assert!(write.unwrap().success());
    }
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    postgres.stop();
    postgres.options = ["-l", "-h", "127.0.0.1", "-p", &port].map(Into::into).into();
    postgres.start();

    let dir = postgres.dir.path().display().to_string();
    let url = |query: &str| format!("postgres://formwork:hunter2@127.0.0.1:{port}/postgres?{query}");
    for query in [String::new(), format!("sslmode=verify-full&sslrootcert={dir}/own.pem")] {
        let server = Server::start(&[("FORMWORK_DATABASE", &url(&query)), ("FORMWORK_SECRET_KEY", KEY)]);
        server.cluster(json!({}));
        let sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'formwork'";
        assert_eq!(postgres.command("psql").args([&url(""), "-Atc", sql]).output().unwrap().stdout, b"t\n");
    }
    for (query, key, why) in [
        (format!("sslmode=verify-full&sslrootcert={dir}/foreign.pem"), KEY, "certificate"),
        ("colour=blue".into(), KEY, "cannot be read"),
        (String::new(), "", "set FORMWORK_SECRET_KEY"),
    ] {
        let (mut serve, data) = (Command::new(crate::server::FORMWORK), TempDir::new().unwrap());
        serve.args(["serve", "--listen", "127.0.0.1:0", "--database", &url(&query), "--data-dir"]).arg(data.path());
        let said = String::from_utf8(serve.env("FORMWORK_SECRET_KEY", key).output().unwrap().stderr).unwrap();
        assert!(said.contains(why) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn open_requests_end_with_their_token_at_another_replica_too() {
    let postgres = Postgres::new();
    open_requests::watches_and_long_polls_end(&replica(&postgres, &[]), &replica(&postgres, &[]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn large_logs_arrive_whole_at_another_replica_and_leave_no_pieces() {
    let postgres = Postgres::new();
    sizes::large_logs(&replica(&postgres, &[]), &replica(&postgres, &[]));
    // The host's 49 pieces, the controller's 2, and an index each.
    assert_eq!(postgres.sql("SELECT count(*) FROM formwork.files"), "53");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn requests_at_two_replicas_make_one_cluster_of_a_name_and_one_infra_env_for_it() {
    let postgres = Postgres::new();
    uniqueness::race([&replica(&postgres, &[]), &replica(&postgres, &[])]);
}
