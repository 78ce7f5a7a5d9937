//! Brings a cluster's records up from earlier formats.
//!
//! Records are encrypted, so SQL cannot migrate them. Each step works on the JSON of all of one cluster's records, and
//! names no type of today's model, so that it goes on meaning the same as the model changes.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{CLUSTER, PLANNED, Records};
use crate::{
    DamagedRecord,
    model::RECORD_FORMAT,
    record::{decode, encode},
};

type Object = Map<String, Value>;
type Step = fn(&mut Records) -> Result<(), DamagedRecord>;

/// The first takes format 1 to format 2, and so on.
const STEPS: [Step; RECORD_FORMAT as usize - 1] = [to_format_2];

#[derive(PartialEq)]
pub(super) enum Format {
    Current,
    Earlier,
}

/// Gives the format that the records had.
pub(super) fn migrate(records: &mut Records) -> Result<Format, DamagedRecord> {
    #[derive(Deserialize)]
    struct Marked {
        /// Format 1 has none.
        record_format: Option<u32>,
    }
    let body = records.get(CLUSTER).ok_or_else(|| DamagedRecord::missing(CLUSTER))?;
    let found = decode::<Marked>(CLUSTER, body)?.record_format.unwrap_or(1);
    if !(1..=RECORD_FORMAT).contains(&found) {
        let reason = format!("it has format {found}, and this Formwork reads 1 to {RECORD_FORMAT}");
        return Err(DamagedRecord { key: CLUSTER.into(), reason });
    }
    for step in STEPS.iter().skip(found as usize - 1) {
        step(records)?;
    }
    Ok(if found == RECORD_FORMAT { Format::Current } else { Format::Earlier })
}

fn take_object(parent: &mut Object, key: &str) -> Option<Object> {
    match parent.remove(key)? {
        Value::Object(object) => Some(object),
        _ => None,
    }
}

/// Format 2 has a spec with the distribution's own settings apart, one membership for each host, and operations.
fn to_format_2(records: &mut Records) -> Result<(), DamagedRecord> {
    let mut cluster: Object = decode(CLUSTER, records.get(CLUSTER).map_or(&[], Vec::as_slice))?;
    let mut hosts = Vec::new();
    for (name, body) in records.iter_mut().filter(|(name, _)| name.starts_with("host/")) {
        let mut host: Object = decode(name, body)?;
        let membership = membership_of(&mut host);
        host.insert("membership".into(), membership);
        *body = encode(&host);
        hosts.push(Value::Object(host));
    }

    let mut spec = take_object(&mut cluster, "settings").unwrap_or_default();
    let only_openshift = [
        "ssh_keys",
        "time_sources",
        "olm",
        "hyperthreading",
        "encryption",
        "ignition_endpoint",
        "api_host",
        "install_config_overrides",
    ];
    let openshift: Object = only_openshift.into_iter().filter_map(|key| spec.remove_entry(key)).collect();
    let is_kubernetes = cluster.get("version").and_then(Value::as_str).is_some_and(|text| text.starts_with("1."));
    // Kubernetes refused every one of those settings, so it has only their defaults.
    let distribution = if is_kubernetes { json!({"kubernetes": {}}) } else { json!({"openshift": openshift}) };
    spec.insert("distribution".into(), distribution);
    if let Some(asked) = founding_control_planes(&hosts) {
        let size = spec.insert("control_plane_count".into(), asked.into());
        cluster.insert("control_plane_size".into(), size.into());
    }
    cluster.insert("spec".into(), spec.into());

    // A trial that was under way is dropped, as its hosts undo it by themselves within a minute.
    let mut install = take_object(&mut cluster, "install").unwrap_or_default();
    let mut growth = take_object(&mut install, "growth").unwrap_or_default();
    install.extend(growth.remove_entry("link_mtu"));
    install.extend(growth.remove("tokens").map(|tokens| ("join_tokens".into(), tokens)));
    cluster.insert("install".into(), install.into());
    cluster.insert("record_format".into(), 2.into());
    records.insert(CLUSTER.into(), encode(&cluster));
    records.insert(PLANNED.into(), encode(&json!({"operations": operations_under_way(&hosts)})));
    Ok(())
}

fn membership_of(host: &mut Object) -> Value {
    let seat = take_object(host, "seat");
    let join = take_object(host, "join").map(Value::Object);
    let is_removed = host.remove("removed") == Some(Value::Bool(true));
    match (seat, join) {
        _ if is_removed => json!("removed"),
        (Some(seat), None) => json!({"seated": seat}),
        (Some(mut seat), Some(join)) => {
            let origin = json!({"joiner": {"requested_at": join["requested_at"], "peers": join["peers"]}});
            seat.insert("origin".into(), origin);
            json!({"seated": seat})
        }
        (None, Some(join)) if join["rejected"] == true => json!({"rejected": {"requested_at": join["requested_at"]}}),
        (None, Some(join)) => {
            json!({"asking": {"requested_at": join["requested_at"], "approval": "awaited", "refusal": join["refusal"]}})
        }
        (None, None) => json!("candidate"),
    }
}

/// Format 1 wrote the control plane's size over the count that the user had asked for. The founders still show that
/// count, unless some of them have left.
fn founding_control_planes(hosts: &[Value]) -> Option<usize> {
    let seats = hosts.iter().map(|host| &host["membership"]["seated"]).filter(|seat| seat["control_plane"] == true);
    let (founders, joiners): (Vec<&Value>, Vec<&Value>) = seats.partition(|seat| seat["origin"].is_null());
    (!joiners.is_empty() && [1, 3, 5].contains(&founders.len())).then_some(founders.len())
}

/// The joins and removals that the seats show, in the order in which they began.
fn operations_under_way(hosts: &[Value]) -> Vec<Value> {
    let mut begun = Vec::new();
    for host in hosts {
        let seat = &host["membership"]["seated"];
        let is_joining = ["Proving", "Queued", "Joining"].iter().any(|standing| seat["standing"] == *standing);
        if seat["standing"] == "Leaving" || !seat["drain"].is_null() {
            begun.push(("remove", host, &host["updated_at"]));
        } else if is_joining && !seat["origin"].is_null() {
            begun.push(("join", host, &seat["since"]));
        }
    }
    begun.sort_by_key(|(_, _, since)| since.as_str());
    let operation = |((work, host, since), id): ((&str, &Value, &Value), u32)| {
        let name = host["settings"]["name"].as_str().or(host["key"]["id"].as_str()).unwrap_or_default();
        json!({
            "id": id,
            "title": format!("{work} {name}"),
            "work": {work: host["key"]},
            "state": "running",
            "started_at": since,
            "message": "",
            "problems": [],
        })
    };
    begun.into_iter().zip(1..).map(operation).collect()
}
