//! The API server's audit log: who changed what, and who read a Secret. It holds no object's content.

use serde_json::{Value, json};

use super::Plan;

/// Files of this many megabytes, of which the full ones are compressed, and kept up to this many and for this many days.
const LIMITS: [(&str, u32); 3] = [("maxsize", 100), ("maxbackup", 10), ("maxage", 30)];

/// The first rule that fits a request decides.
fn policy() -> Value {
    let controllers =
        ["system:kube-controller-manager", "system:kube-scheduler", "system:kube-proxy", "system:apiserver"];
    let own_groups = ["system:nodes", "system:serviceaccounts:kube-system"];
    let reading = ["get", "list", "watch"];
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}]},
            {"level": "None", "resources": [{"group": "", "resources": ["events"]}, {"group": "events.k8s.io"}]},
            {"level": "None", "verbs": reading, "users": controllers},
            {"level": "None", "verbs": reading, "userGroups": own_groups},
            // A shell in a pod is opened with a request that only reads.
            {"level": "Metadata", "resources": [{"group": "", "resources": ["secrets", "pods/*", "nodes/proxy"]}]},
            {"level": "None", "verbs": reading},
            {"level": "Metadata"},
        ],
    })
}

pub(super) fn add_flags(plan: &mut Plan<'_>) {
    let policy = plan.config("audit-policy.json", policy());
    let log = plan.node.state.path("logs/audit.log");
    plan.flag("audit-policy-file", policy).flag("audit-log-path", log).flag("audit-log-compress", true);
    for (limit, value) in LIMITS {
        plan.flag(&format!("audit-log-{limit}"), value);
    }
}
