//! The API server's audit log: who changed what, and who read a Secret. By default it holds no object's content.

use serde_json::{Value, json};

use super::builder::ServiceBuilder;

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

pub(super) fn add_flags(builder: &mut ServiceBuilder<'_>) {
    let audit = &builder.node.spec.config.audit;
    let policy = builder.config("audit-policy.json", audit.policy.clone().map_or_else(policy, Value::Object));
    let log = builder.node.state.path("logs/audit.log");
    builder
        .flag("audit-policy-file", policy)
        .flag("audit-log-path", log)
        .flag("audit-log-compress", true)
        .flag("audit-log-maxsize", audit.max_size_mb.unwrap_or(100))
        .flag("audit-log-maxbackup", audit.max_files.unwrap_or(10))
        .flag("audit-log-maxage", audit.max_age_days.unwrap_or(30));
}
