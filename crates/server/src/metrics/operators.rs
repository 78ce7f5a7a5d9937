//! Operators' conditions as metrics.

use std::sync::Arc;

use formwork_core::{
    model::ClusterState,
    operator::{AVAILABLE, DEGRADED, PROGRESSING, STALE},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

/// Clients can write conditions of any type, and each would be a series for good.
const EXPORTED: [&str; 5] = [AVAILABLE, PROGRESSING, DEGRADED, "Upgradeable", STALE];

/// The encoder escapes nothing. None of these values can need it: ids, checked names and the words above.
type Labels = [(&'static str, String); 3];

pub fn register(registry: &mut Registry, clusters: &[Arc<ClusterState>]) {
    let (conditions, transitions) = (Family::<Labels, Gauge>::default(), Family::<Labels, Counter>::default());
    for state in clusters {
        for (name, status) in state.operators.statuses() {
            for condition in EXPORTED.iter().filter_map(|kind| status.condition(kind)) {
                let kind = &condition.kind;
                let labels =
                    [("cluster", state.id().to_string()), ("operator", name.into()), ("condition", kind.into())];
                let value = match condition.status.as_str() {
                    "True" => 1,
                    "False" => 0,
                    _ => -1,
                };
                conditions.get_or_create(&labels).set(value);
                transitions.get_or_create(&labels).inc_by(state.operators.transition_count(name, kind));
            }
        }
    }
    registry.register("operator_condition", "1 for True, 0 for False, -1 for anything else", conditions);
    registry.register("operator_transitions", "Changes of a condition's status", transitions);
}
