//! The ClusterVersion, which knows of a failure even where the operator that has it was left out of a paste.

use serde_json::Value;

use crate::diagnose::{Finding, symptom::Quote};

pub const KIND: &str = "ClusterVersion";

/// How the column STATUS of `oc get clusterversion` begins when the condition Failing is true.
const FAILURES: [&str; 2] = ["Unable to apply", "Error while reconciling"];

/// What the object says has failed, if anything.
pub fn failure_in_object(object: &Value) -> Option<Finding> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    let failing = conditions.find(|it| it["type"] == "Failing" && (it["status"] == "True" || it["status"] == true))?;
    Some(finding(failing["message"].as_str().unwrap_or("Failing=True")))
}

/// The same, of the last cell of its row.
pub fn failure_in_row(status: &str) -> Option<Finding> {
    FAILURES.iter().any(|beginning| status.starts_with(beginning)).then(|| finding(status))
}

fn finding(message: &str) -> Finding {
    Finding {
        summary: "The cluster's version is failing, though no operator in the input is unhealthy".to_owned(),
        advice:
            "Diagnose the whole output of `oc get clusteroperators,nodes -o yaml`. If its operators are healthy too, \
                 `oc adm upgrade` says what the cluster cannot apply."
                .to_owned(),
        evidence: vec![format!("clusterversion: {}", Quote::shorten(message))],
        ..Finding::default()
    }
}
