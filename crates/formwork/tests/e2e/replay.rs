//! An agent's signed request is good once, and only now.

use formwork_api::node::signature::{KEY_HEADER, TIME_HEADER};
use jiff::{SignedDuration, Timestamp};
use ring::signature::Ed25519KeyPair;
use serde_json::{Value, json};

use crate::{
    access::{Agent, HOST, stamp_of},
    server::{Server, block_on, send},
};

pub fn agent(server: &Server) -> Agent<'_> {
    Agent(server, Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap())
}

/// Registers a host, and gives the path that it polls.
pub fn registered(server: &Server) -> String {
    let infra_env = server.infra_env("", json!({"openshift_version": "1.34", "pull_secret": null}));
    let hosts = format!("{infra_env}/hosts");
    let request = agent(server).signed(stamp_of(Timestamp::now()), "POST", &hosts, json!({"host_id": HOST}));
    send(request.header("X-Secret-Key", server.hosts_token(&infra_env))).expect(201);
    format!("{hosts}/{HOST}/instructions")
}

#[test]
fn a_captured_request_is_refused_at_once_later_and_after_a_restart() {
    let mut server = Server::start(&[]);
    let steps = registered(&server);
    let poll = |server: &Server, stamp| send(agent(server).signed(stamp, "GET", &steps, Value::Null)).status;
    let captured = stamp_of(Timestamp::now());
    assert_eq!([poll(&server, captured), poll(&server, captured)], [200, 401]);
    for minutes in [-1, 1] {
        assert_eq!(poll(&server, stamp_of(Timestamp::now() + SignedDuration::from_mins(minutes))), 401);
    }
    server.restart();
    assert_eq!([poll(&server, captured), poll(&server, stamp_of(Timestamp::now()))], [401, 200]);
}

#[test]
fn a_host_with_a_wrong_clock_learns_the_time_from_the_refusal() {
    let server = Server::start(&[]);
    let steps = registered(&server);
    let refusal = block_on(agent(&server).signed(stamp_of(Timestamp::UNIX_EPOCH), "GET", &steps, Value::Null).send());
    let refusal = refusal.unwrap();
    assert_eq!(refusal.status(), 401);
    let told: Timestamp = refusal.headers()[TIME_HEADER].to_str().unwrap().parse().unwrap();
    send(agent(&server).signed(stamp_of(told), "GET", &format!("{steps}?timestamp=1"), Value::Null)).expect(200);
}

#[test]
fn an_agent_that_sends_no_stamp_is_told_how_to_be_updated() {
    let server = Server::start(&[]);
    let refusal = send(server.anonymous("GET", &registered(&server)).header(KEY_HEADER, "a2V5")).expect(401);
    assert!(refusal["message"].as_str().unwrap().contains("formwork cluster enrol"), "{refusal}");
}
