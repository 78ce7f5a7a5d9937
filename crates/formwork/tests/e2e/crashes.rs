//! `kill -9` at seeded points of a mixed workload: every acknowledged write is there with its events, and no half of one.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use formwork_client::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::server::{PULL_SECRET, Server, Signal, block_on};

const WRITERS: usize = 3;
const HOST: &str = "00000000-0000-4000-8000-000000000001";
/// The writes of one story, by the events that they leave.
const STORY: [&str; 7] = [
    "cluster_registration_succeeded",
    "v2updatecluster",
    "infra_env_registered",
    "host_registration_succeeded",
    "manifest",
    "host_deregistered",
    "cluster_deregistered",
];

/// One cluster's life, of which the first `acknowledged` writes were answered. The next may or may not have been made.
#[derive(Debug)]
struct Story {
    name: String,
    acknowledged: usize,
}

fn answer(request: RequestBuilder) -> Option<Value> {
    let (status, bytes) = block_on(async {
        let response = request.send().await.ok()?;
        Some((response.status(), response.bytes().await.ok()?))
    })?;
    assert!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&bytes));
    Some(serde_json::from_slice(&bytes).unwrap_or_default())
}

/// Ends early when the server does.
fn tell(server: &Server, story: &mut Story, written: &AtomicU64) -> Option<()> {
    let name = story.name.clone();
    let mut write = |method: Method, path: &str, body: Value| {
        let reply = answer(server.request(method.as_str(), path).json(&body))?;
        story.acknowledged += 1;
        written.fetch_add(1, Ordering::SeqCst);
        Some(reply["id"].as_str().unwrap_or_default().to_owned())
    };
    let id = write(
        Method::POST,
        "/v2/clusters",
        json!({"name": name, "openshift_version": "4.20", "pull_secret": PULL_SECRET}),
    )?;
    let cluster = format!("/v2/clusters/{id}");
    write(Method::PATCH, &cluster, json!({"tags": "patched", "base_dns_domain": "patched.example.com"}))?;
    let pool =
        write(Method::POST, "/v2/infra-envs", json!({"name": name, "cluster_id": id, "pull_secret": PULL_SECRET}))?;
    write(Method::POST, &format!("/v2/infra-envs/{pool}/hosts"), json!({"host_id": HOST}))?;
    write(Method::POST, &format!("{cluster}/manifests"), json!({"file_name": "a.yaml", "content": "YTogMQ=="}))?;
    write(Method::DELETE, &format!("/v2/infra-envs/{pool}/hosts/{HOST}"), Value::Null)?;
    write(Method::DELETE, &cluster, Value::Null).map(drop)
}

/// Finds how far the story got by its records alone and by its events alone, which must agree.
fn check(server: &Server, clusters: &Value, story: &Story) {
    let Some(cluster) = clusters.as_array().unwrap().iter().find(|it| it["name"] == story.name) else {
        return assert_eq!(story.acknowledged, 0, "{story:?} is lost");
    };
    let list = |path: String| server.get(&path).expect(200).as_array().unwrap().clone();
    let id = cluster["id"].as_str().unwrap();
    let patched = cluster["tags"] == "patched";
    assert_eq!(patched, cluster["base_dns_domain"] == "patched.example.com", "{story:?} is patched in part");
    let deleted = cluster["deleted_at"].is_string();
    let has_manifest = !deleted && !list(format!("/v2/clusters/{id}/manifests")).is_empty();
    if !deleted {
        let file = server.get(&format!("/v2/clusters/{id}/manifests/files?file_name=a.yaml"));
        assert_eq!(file.text() == "a: 1", has_manifest, "{story:?}");
    }
    let (has_pool, has_host) =
        (!list(format!("/v2/infra-envs?cluster_id={id}")).is_empty(), cluster["total_host_count"] == 1);
    let signs = [true, patched, has_pool, has_host, has_manifest, has_manifest && !has_host, deleted];
    let made = signs.iter().rposition(|&sign| sign).unwrap() + 1;
    assert!((story.acknowledged..=story.acknowledged + 1).contains(&made), "{story:?} got to {made}");

    let events = list(format!("/v2/events?cluster_id={id}"));
    let names: BTreeSet<String> =
        events.iter().map(|event| format!("{} {}", event["name"], event["message"]).to_lowercase()).collect();
    let told = STORY.map(|word| names.iter().any(|name| name.contains(word)));
    assert_eq!(told, std::array::from_fn(|index| index < made), "{story:?}: {names:#?}");
}

pub fn survives(server: &mut Server, kills: u64) {
    let (mut stories, mut seed) = (Vec::new(), 0x9e37_79b9_7f4a_7c15_u64);
    for round in 0..kills {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (written, running) = (AtomicU64::new(0), &*server);
        let told: Vec<Story> = thread::scope(|scope| {
            let writer = |number: usize| {
                let mut told = Vec::new();
                loop {
                    let mut story = Story { name: format!("c{round}-{number}-{}", told.len()), acknowledged: 0 };
                    let whole = tell(running, &mut story, &written).is_some();
                    told.push(story);
                    if !whole {
                        return told;
                    }
                }
            };
            let writers: Vec<_> = (0..WRITERS).map(|number| scope.spawn(move || writer(number))).collect();
            while written.load(Ordering::SeqCst) <= (seed >> 32) % 30 && !writers.iter().any(|it| it.is_finished()) {
                thread::yield_now();
            }
            running.signal(Signal::KILL);
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
        });
        server.restart();
        stories.extend(told);
    }
    let request = server.request("GET", "/v2/clusters").header("get_unregistered_clusters", "true");
    let clusters = answer(request).unwrap();
    stories.iter().for_each(|story| check(server, &clusters, story));
    let reached: BTreeSet<usize> = stories.iter().map(|story| story.acknowledged).collect();
    assert!(reached.len() > 5, "the kills fell at only these points: {reached:?}");
}

#[test]
fn a_hundred_kills_lose_nothing() {
    survives(&mut Server::start(&[]), 100);
}
