//! The history of transitions as core `Event` objects, which `kubectl describe` and `kubectl events` show.

use serde_json::{Value, json};

use super::{
    API_VERSION, Failure, KIND, Query, Reply,
    selector::{Fields, Selector},
};
use crate::objects::{AVAILABLE, DEGRADED, Operators, Past, stamp};

/// Where Kubernetes keeps the events of objects that have no namespace.
const NAMESPACE: &str = "default";

const SELECTABLE: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "involvedObject.apiVersion",
    "involvedObject.kind",
    "involvedObject.name",
    "involvedObject.namespace",
    "involvedObject.uid",
    "reason",
    "type",
];

impl Operators {
    /// The events of one namespace, or of all.
    pub fn events(&self, namespace: Option<&str>, query: &Query) -> Result<Reply, Failure> {
        if query.is_watch() {
            return Err(Failure::Http { code: 405, message: "events can only be listed: watch the operators".into() });
        }
        let fields = Fields::parse(query.text("fieldSelector"), SELECTABLE)?;
        let labels = Selector::parse(query.text("labelSelector"), "")?;
        let any = namespace.is_none_or(|namespace| namespace == NAMESPACE) && labels.matches("", &[].into());
        let chosen = |event: &Value| {
            fields
                .matches(|field| field.split('.').fold(event, |value, step| &value[step]).as_str().unwrap_or_default())
        };
        let items: Value =
            self.facts().history.iter().filter(|_| any).map(|past| self.event(past)).filter(chosen).collect();
        let metadata = json!({"resourceVersion": self.revision().to_string()});
        Ok(Reply::ok(json!({"apiVersion": "v1", "kind": "EventList", "metadata": metadata, "items": items})))
    }

    fn event(&self, Past { number, transition }: &Past) -> Value {
        let name = &transition.operator;
        let at = stamp(transition.at);
        let state = (transition.condition.as_str(), transition.to.as_str());
        let bad = matches!(state, (DEGRADED, "True") | (AVAILABLE, "False" | "Unknown"));
        let uid = self.entry(name).map(|entry| entry.uid());
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{name}.{number}"), "namespace": NAMESPACE, "creationTimestamp": at},
            "involvedObject": {"apiVersion": API_VERSION, "kind": KIND, "name": name, "uid": uid.unwrap_or_default()},
            "type": if bad { "Warning" } else { "Normal" },
            "reason": transition.condition,
            "message": format!("{} is now {}. {}", state.0, state.1, transition.message).trim_end(),
            "source": {"component": "formwork"},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        })
    }
}
