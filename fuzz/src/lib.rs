//! The body of each fuzz target. None may panic, whatever the bytes, and some hold their parser to more than that.

#[cfg(test)]
mod tests;

use std::io::Cursor;

use formwork_core::{
    access::Holder,
    diagnose::{Dump, diagnose},
    model::Policy,
    value::{self, Mac, PullSecret, TimeSources, Version, decode_text},
};
use formwork_kubeconfig::Kubeconfig;
use formwork_operator_api::{
    Operators,
    kube::{Part, Query, Request, Verb, Write},
};
use formwork_render::openshift::{Ignition, iso::BaseImage};
use jiff::Timestamp;
use serde_json::Value;

fn document(bytes: &[u8]) -> Option<Value> {
    formwork_yaml::from_str(&decode_text(bytes).text).ok()
}

/// A cluster.yaml in its long forms, as the server checks it.
pub fn definition(bytes: &[u8]) {
    if let Some(definition) = document(bytes).and_then(|document| serde_json::from_value(document).ok()) {
        let _ = formwork_server::check_definition(&definition);
    }
}

/// Whatever is pasted into `formwork diagnose`.
pub fn diagnosis(bytes: &[u8]) {
    let mut dump = Dump::default();
    if let Ok(facts) = dump.read(bytes).and_then(|()| dump.finish()) {
        diagnose(&facts);
    }
}

/// An Ignition override. One that is taken can be read back.
pub fn ignition(bytes: &[u8]) {
    if let Ok(config) = Ignition::parse(&decode_text(bytes).text) {
        assert!(Ignition::read("override", &config.to_bytes()).is_ok());
    }
}

/// A base image. The bytes follow the 16 sectors that ISO 9660 leaves unused.
pub fn iso(bytes: &[u8]) {
    let _ = BaseImage::read(&mut Cursor::new([&vec![0; 16 * 2048], bytes].concat()));
}

/// An attached kubeconfig. What the server stores of it means the same when it is read again.
pub fn kubeconfig(bytes: &[u8]) {
    if let Ok(config) = Kubeconfig::parse(&decode_text(bytes).text, None) {
        let again = Kubeconfig::parse(&config.to_text().expect("it can be written"), None);
        assert!(again.is_ok_and(|again| again.name == config.name));
    }
}

/// A host's static network.
pub fn nmstate(bytes: &[u8]) {
    if let Some(document) = document(bytes) {
        let _ = formwork_nmstate::generate(&document);
    }
}

/// A query string on the first line and a body after it, as each kind of write to the ClusterOperator API.
pub fn operator_request(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let query = Query::parse(&decode_text(parts.next().unwrap_or_default()).text);
    let body = parts.next().unwrap_or_default();
    let mut operators = Operators::default();
    operators.report("dns", None, "starting", "4.20.0", Timestamp::UNIX_EPOCH);
    for (verb, content_type) in [
        (Verb::Create, "application/yaml"),
        (Verb::Replace("dns", Part::Status), "application/json"),
        (Verb::Patch("dns", Part::Main), "application/json-patch+json"),
        (Verb::Patch("dns", Part::Main), "application/merge-patch+json"),
        (Verb::Patch("dns", Part::Status), "application/apply-patch+yaml"),
        (Verb::DeleteAll, "application/json"),
    ] {
        let request = Request { query: &query, content_type, user_agent: "fuzz", body };
        let _ = Write::parse(verb, &request).and_then(|write| operators.write(&write, Timestamp::UNIX_EPOCH));
        let _ = operators.list(&query);
    }
}

/// A policy, of a token and of a cluster.
pub fn policy(bytes: &[u8]) {
    if let Ok(document) = serde_json::from_slice(bytes) {
        let _ = Policy::parse(&document, Holder::Token);
        let _ = Policy::parse(&document, Holder::Cluster);
    }
}

/// An uploaded release. Nothing is written outside the directory that it is unpacked in.
pub fn release_bundle(bytes: &[u8]) {
    let outer = tempfile::tempdir().expect("there is a temporary directory");
    let inner = outer.path().join("release");
    std::fs::create_dir(&inner).expect("it can be written to");
    let _ = formwork_bundle::unpack(bytes, &inner);
    assert_eq!(outer.path().read_dir().expect("it can be listed").count(), 1);
}

/// The values that users type. A name that is taken is taken again unchanged.
pub fn values(bytes: &[u8]) {
    let text = &*decode_text(bytes).text;
    for parse in [value::dns_name, value::host_name, value::cluster_name, value::host_or_address, value::certificates] {
        if let Ok(parsed) = parse(text) {
            assert_eq!(parse(&parsed), Ok(parsed));
        }
    }
    let _ = (text.parse::<Version>(), text.parse::<Mac>(), PullSecret::parse(text, &[]), TimeSources::parse_list(text));
    let _ = (value::ssh_keys(text), value::http_url(text), value::tags(text), value::without_logins(text));
}

/// Any YAML. A document that is read can be written.
pub fn yaml(bytes: &[u8]) {
    let text = decode_text(bytes).text;
    if let Ok(events) = formwork_yaml::events(&text) {
        events.map_while(Result::ok).for_each(drop);
    }
    for document in formwork_yaml::documents::<Value>(&text).unwrap_or_default() {
        assert!(formwork_yaml::to_string(&document).is_ok());
    }
}
