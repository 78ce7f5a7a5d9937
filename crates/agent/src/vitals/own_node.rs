//! This node's object in Kubernetes: whether the API has it, what its kubelet says there, and the annotation from which
//! the speaker reads the node's vitals.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use formwork_api::node::{
    spec::Phase,
    vitals::{ANNOTATION, Defect},
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Shared, streaks::Streaks};
use crate::{
    kubernetes::{Api, NODES, unless_gone},
    node::{CurrentNode, Node, certificates::Leaf, update},
    server::Server,
};

const PATIENCE: Duration = Duration::from_secs(2);
const TIME_TO_FAIL: Duration = Duration::from_secs(12);
const TIME_TO_MISS: Duration = Duration::from_secs(4);
/// Whoever has deleted the Node to remove the machine is given this long to do that.
const TIME_TO_REGISTER_AGAIN: Duration = Duration::from_secs(30);
const DELETED: &str = "deleted";
const LEAST_GAP: Duration = Duration::from_millis(300);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

impl Object {
    fn defects(&self, node: &Node) -> Vec<(String, Defect, Duration)> {
        let defect = |Condition { r#type, status, message }: &Condition| {
            let awaits_users_network =
                node.spec.cluster.overlay.is_none() && message.starts_with("container runtime network not ready");
            let condition = match r#type.as_str() {
                "Ready" if status != "True" && !awaits_users_network => "NotReady",
                "DiskPressure" | "MemoryPressure" | "PIDPressure" if status == "True" => r#type,
                _ => return None,
            };
            let limit = if condition == "NotReady" { TIME_TO_FAIL } else { Duration::ZERO };
            Some((
                condition.to_owned(),
                Defect::NodeCondition { condition: condition.into(), message: message.clone() },
                limit,
            ))
        };
        self.status.conditions.iter().filter_map(defect).collect()
    }
}

pub async fn run(current: CurrentNode, server: &Server, shared: &Shared) {
    let work = |node: Arc<Node>| {
        watch(Api::new(node.spec.cluster.api_url(), &node.state, Leaf::Kubelet.path(&node)), &current, server, shared)
    };
    current.clone().rerun_on_change(|node| node.spec.cluster.api_url(), work).await;
}

async fn watch(api: Api, current: &CurrentNode, server: &Server, shared: &Shared) {
    let mut sheet = shared.sheet.subscribe();
    let mut streaks = Streaks::default();
    loop {
        let node = current.peek();
        let path = format!("{NODES}/{}", node.me.name);
        let answer = timeout(PATIENCE, api.get::<Object>(&format!("{path}?resourceVersion=0"))).await;
        let answer = answer.map_err(|_| "does not answer".to_owned());
        let answer = answer.and_then(|answer| unless_gone(answer).map_err(|error| format!("fails: {error}")));
        let failures = match &answer {
            Ok(Some(object)) => object.defects(&node),
            Ok(None) => vec![(DELETED.into(), Defect::NodeDeleted, TIME_TO_MISS)],
            Err(trouble) => vec![("api".into(), Defect::NoApi { trouble: trouble.clone() }, TIME_TO_FAIL)],
        };
        streaks.take_round(failures, Instant::now());
        update(&shared.sheet, |sheet| sheet.of_node = streaks.values());
        if streaks.get(&DELETED.into()).is_some_and(|streak| streak.length > TIME_TO_REGISTER_AGAIN) {
            register_again(&node, server);
        }
        let vitals = sheet.borrow_and_update().vitals().map(|vitals| json!(vitals).to_string());
        // While the API does not answer, the last answer stands.
        if let Ok(Some(object)) = answer {
            update(&node.handover, |handover| handover.cordoned = object.spec.unschedulable);
            if vitals.is_some() && object.metadata.annotations.get(ANNOTATION) != vitals.as_ref() {
                // The next round sees whether it has arrived.
                let _ =
                    timeout(PATIENCE, api.merge(&path, &json!({"metadata": {"annotations": {ANNOTATION: vitals}}})))
                        .await;
            }
        }
        sleep(LEAST_GAP).await;
        let _ = timeout(streaks.pause() - LEAST_GAP, sheet.changed()).await;
    }
}

/// A kubelet registers only as it starts. Without the server, this node cannot know that it is still a member.
fn register_again(node: &Node, server: &Server) {
    let is_staying = node.me.phase == Phase::Settled && !node.me.is_departing() && server.knows_this_host();
    if is_staying && node.ready.borrow().node_missed_at.is_none_or(|at| at.elapsed() > TIME_TO_REGISTER_AGAIN * 2) {
        warn!("this node's Node has been deleted, so the kubelet is restarted to register it again");
        node.note_ready(|ready| ready.node_missed_at = Some(Instant::now()));
    }
}
