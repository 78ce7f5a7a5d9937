//! Looks through the cluster's objects for what would hold up a drain, or come to harm in one.

use std::collections::BTreeMap;

use formwork_api::node::spec::ClusterLayout;
use serde::Deserialize;

use super::{
    drain::{Pod, pods_on},
    volumes::{self, Claim},
};
use crate::kubernetes::{Api, Error, List, segment};

#[derive(Deserialize)]
struct Budget {
    metadata: Name,
    spec: BudgetSpec,
    #[serde(default)]
    status: BudgetStatus,
}

#[derive(Deserialize)]
struct Name {
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct BudgetSpec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    /// As the API takes it in a query.
    fn text(&self) -> String {
        let expression = |Expression { key, operator, values }: &Expression| match operator.as_str() {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            other => format!("{key} {} ({})", other.to_ascii_lowercase(), values.join(",")),
        };
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        labels.chain(self.match_expressions.iter().map(expression)).collect::<Vec<_>>().join(",")
    }
}

/// A sentence for each disruption budget that allows no eviction, of a pod that a drain would evict.
pub async fn blocking_budgets(api: &Api) -> Result<Vec<String>, Error> {
    let budgets: List<Budget> = api.get("/apis/policy/v1/poddisruptionbudgets").await?;
    let mut found = Vec::new();
    for Budget { metadata: Name { namespace, name }, spec, status } in budgets.items {
        let Some(selector) = spec.selector.filter(|_| status.disruptions_allowed == 0) else { continue };
        let path =
            format!("/api/v1/namespaces/{}/pods?labelSelector={}", segment(&namespace), segment(&selector.text()));
        if api
            .get::<List<Pod>>(&path)
            .await?
            .items
            .iter()
            .any(|pod| pod.is_running() && pod.is_evicted_for_maintenance())
        {
            let BudgetStatus { current_healthy, desired_healthy, .. } = status;
            found.push(format!(
                "the disruption budget {namespace}/{name} allows no eviction: it needs {desired_healthy} healthy pods, and \
                 has {current_healthy}. Add a replica, or loosen it"
            ));
        }
    }
    Ok(found)
}

/// A sentence for each pod that would not go on elsewhere while its node is drained.
pub async fn tied_pods(api: &Api, cluster: &ClusterLayout) -> Result<Vec<String>, Error> {
    let nodes = volumes::node_labels(api).await?;
    let mut found = Vec::new();
    for member in &cluster.members {
        let node = &member.name;
        let mut pods = pods_on(api, node).await?;
        pods.retain(|pod| pod.is_running() && pod.can_move());
        let claims: Vec<Claim> = pods.iter().flat_map(Pod::claims).collect();
        let stranded = if claims.is_empty() { Vec::new() } else { volumes::only_on(api, node, &claims).await? };
        for pod in &pods {
            let volume = stranded.iter().find(|volume| pod.claims().any(|claim| claim == volume.claim));
            let fate = match volume {
                Some(volume) if !volume.is_pinned => {
                    format!("has its data on {node}, in the volume {volume}, and would run on through the upgrade")
                }
                _ if !pod.has_controller() => {
                    format!("has no controller, so the drain of {node} would delete it for good")
                }
                _ if !pod.is_evicted_for_maintenance() => format!("names {node}, and would run on through its upgrade"),
                Some(volume) => format!("is tied to {node} by the volume {volume}, and would be down for its upgrade"),
                None if !nodes.iter().any(|other| other.name != *node && pod.may_run_on(other)) => {
                    format!("can run only on {node}, and would be down for its upgrade")
                }
                None => continue,
            };
            found.push(format!("the pod {} {fate}", pod.name()));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_is_written_as_a_query_takes_it() {
        let expressions = json!([
            {"key": "tier", "operator": "NotIn", "values": ["a", "b"]},
            {"key": "canary", "operator": "DoesNotExist"},
        ]);
        let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": expressions});
        assert_eq!(serde_json::from_value::<Selector>(selector).unwrap().text(), "app=web,tier notin (a,b),!canary");
    }
}
