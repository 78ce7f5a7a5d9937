//! The speaker's part: has the API servers hand the metrics API to it, and checks that it answers.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use formwork_api::node::add_ons::AddOn;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::watch::{Receiver, Sender},
    time::sleep,
};

use super::GROUP_VERSION;
use crate::{
    add_ons::{
        Controller, Lasting, Standing,
        nodes::{self, NodeView},
        objects::{MANAGED_BY, Metadata, ours, unless_overtaken},
    },
    kubernetes::{Api, List, segment, unless_gone},
    mirror::Mirror,
    node::{Node, ports},
};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const API_SERVICE: &str = "v1beta1.metrics.k8s.io";
const NAME: &str = "formwork-metrics";
const SERVICE: &str = "/api/v1/namespaces/kube-system/services/formwork-metrics";
const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices/formwork-metrics";
const ENDPOINTS: &str = "/api/v1/namespaces/kube-system/endpoints/formwork-metrics";
const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/formwork-metrics";
/// Between two probes, while all is well.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// A probe asks for so many of the nodes that have had metrics, in turn, and for at most so many that have not.
const TURNS: usize = 4;
const MOST_UNMEASURED: usize = 64;

pub struct Registrar<'a> {
    api: &'a Api,
    nodes: Receiver<Mirror<NodeView>>,
    /// What the last probe has found, and when, if that was nothing amiss.
    well: Option<(Standing, Instant)>,
    /// When each Ready node was last asked for, and whether it had metrics then.
    asked: BTreeMap<String, (Instant, bool)>,
    pause: Duration,
    unanswered: Lasting,
    /// A kubelet needs two measurements, and a dead node is still Ready for most of a minute.
    unmeasured: Lasting,
}

#[derive(Deserialize)]
struct Named {
    metadata: Metadata,
}

impl Controller for Registrar<'_> {
    const ADD_ON: AddOn = AddOn::Metrics;

    async fn round(&mut self, node: &Node) -> Result<Option<Standing>> {
        let path = format!("{API_SERVICES}/{API_SERVICE}");
        let present: Option<Value> = unless_gone(self.api.get(&path).await)?;
        let is_enabled = node.spec.cluster.add_ons.has(Self::ADD_ON);
        let target = present.as_ref().map(|present| &present["spec"]["service"]);
        let is_users = target.is_some_and(|target| target["name"] != NAME);
        self.pause = Duration::from_secs(10);
        if is_enabled && !is_users {
            if let Some((standing, _)) =
                self.well.as_ref().filter(|(_, since)| present.is_some() && since.elapsed() < PROBE_INTERVAL)
            {
                return Ok(Some(standing.clone()));
            }
            self.register(node, present.is_none()).await?;
            return Ok(self.probe().await);
        }
        self.well = None;
        if present.as_ref().is_some_and(|present| present["metadata"]["labels"][MANAGED_BY] == "formwork") {
            for own in [SERVICE, SLICE, ENDPOINTS, ROLE] {
                unless_overtaken(self.api.delete(own).await)?;
            }
            if !is_users {
                self.api.delete(&path).await?;
            } else {
                self.api.merge(&path, &json!({"metadata": {"labels": {MANAGED_BY: null}}})).await?;
            }
        }
        Ok(Some(if is_enabled {
            Standing::well("a server of your own has the metrics API")
        } else {
            Standing::disabled(Self::ADD_ON)
        }))
    }

    async fn is_due(&mut self) {
        sleep(self.pause).await;
    }
}

impl<'a> Registrar<'a> {
    pub fn new(api: &'a Api, nodes: &Sender<Mirror<NodeView>>) -> Self {
        Self {
            api,
            nodes: nodes.subscribe(),
            well: None,
            asked: BTreeMap::new(),
            pause: Duration::ZERO,
            unanswered: Lasting::new(20),
            unmeasured: Lasting::new(90),
        }
    }

    async fn register(&self, node: &Node, is_missing: bool) -> Result<()> {
        self.point_service_here(node).await?;
        let rules =
            json!([{"apiGroups": ["metrics.k8s.io"], "resources": ["nodes", "pods"], "verbs": ["get", "list"]}]);
        let mut role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": ours(NAME), "rules": rules});
        role["metadata"]["labels"]["rbac.authorization.k8s.io/aggregate-to-view"] = "true".into();
        self.api.apply(ROLE, role.to_string()).await?;
        if is_missing {
            // With a CA here, metrics-server's manifest could not be applied over it.
            let spec = json!({
                "group": "metrics.k8s.io",
                "version": "v1beta1",
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "service": {"namespace": "kube-system", "name": NAME},
                "insecureSkipTLSVerify": true,
            });
            self.api.create(API_SERVICES, &json!({"metadata": ours(API_SERVICE), "spec": spec})).await?;
        }
        Ok(())
    }

    async fn point_service_here(&self, node: &Node) -> Result<()> {
        let own = super::endpoint(node);
        let ports = json!([{"name": "https", "port": own.port()}]);
        let spec = json!({"ports": [{"name": "https", "port": 443, "targetPort": own.port()}]});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": ours(NAME), "spec": spec});
        self.api.apply(SERVICE, service.to_string()).await?;
        let labels =
            json!({"kubernetes.io/service-name": NAME, "endpointslice.kubernetes.io/managed-by": "formwork.internal"});
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": NAME, "labels": labels},
            "addressType": if own.is_ipv4() { "IPv4" } else { "IPv6" },
            "ports": ports,
            "endpoints": [{"addresses": [own.ip()], "conditions": {"ready": true}}],
        });
        self.api.apply(SLICE, slice.to_string()).await?;
        // Earlier API servers look here for whether the Service has an endpoint.
        if node.spec.cluster.release.minor().is_some_and(|minor| minor < 34) {
            let metadata = json!({"name": NAME, "labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}});
            let subsets = json!([{"addresses": [{"ip": own.ip()}], "ports": ports}]);
            let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets});
            self.api.apply(ENDPOINTS, endpoints.to_string()).await?;
        }
        Ok(())
    }

    fn is_measured(&self, node: &str) -> bool {
        self.asked.get(node).is_some_and(|&(_, has_metrics)| has_metrics)
    }

    /// Those whose turn is longest ago come first.
    fn choose(&self, ready: &[String]) -> Vec<String> {
        let mut all = ready.to_vec();
        all.sort_by_key(|name| self.asked.get(name).map(|&(at, _)| at));
        let (measured, others): (Vec<String>, Vec<String>) = all.into_iter().partition(|name| self.is_measured(name));
        measured.into_iter().take(TURNS).chain(others.into_iter().take(MOST_UNMEASURED)).collect()
    }

    /// Asks as `kubectl top nodes` does.
    async fn probe(&mut self) -> Option<Standing> {
        self.well = None;
        let nodes = nodes::by_name(&mut self.nodes).unwrap_or_default();
        let ready: Vec<String> = nodes.into_iter().filter(|(_, view)| view.is_ready).map(|(name, _)| name).collect();
        self.asked.retain(|name, _| ready.binary_search(name).is_ok());
        let chosen = self.choose(&ready);
        let selector = segment(&format!("kubernetes.io/hostname in ({})", chosen.join(",")));
        let path = format!("/apis/{GROUP_VERSION}/nodes?labelSelector={selector}");
        let answer = self.api.get::<List<Named>>(&path).await;
        let failure = answer.as_ref().err().map(|error| (String::new(), format!("the metrics API fails: {error}")));
        let troubles = self.unanswered.of(Vec::from_iter(failure));
        let (Ok(measured), true) = (answer, self.nodes.borrow().objects.is_some()) else {
            self.pause = Duration::from_secs(1);
            return Some(Standing { summary: troubles.first()?.clone(), troubles, is_down: true });
        };
        for name in chosen {
            let has_metrics = measured.items.iter().any(|it| it.metadata.name == name);
            self.asked.insert(name, (Instant::now(), has_metrics));
        }
        let trouble = |name: &String| {
            (name.clone(), format!("the kubelet of {name} gives no metrics on port {}", ports::KUBELET))
        };
        let missing: Vec<(String, String)> = ready.iter().filter(|name| !self.is_measured(name)).map(trouble).collect();
        let standing =
            Standing::well(format!("it has metrics of {} of {} Ready nodes", ready.len() - missing.len(), ready.len()));
        self.well = (missing.is_empty() && !ready.is_empty()).then(|| (standing.clone(), Instant::now()));
        Some(Standing { troubles: self.unmeasured.of(missing), ..standing })
    }
}
