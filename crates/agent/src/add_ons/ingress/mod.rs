//! Serves Ingresses with Traefik, which runs only while the cluster has one for it. Until then it takes no memory, no
//! port, and no right to read Secrets.

mod workload;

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

use super::{
    Controller, Lasting, Standing,
    balancer::{INGRESS_NAMESPACE, Service},
    nodes::{self, NodeView},
    objects::{DefaultClass, Metadata, unless_overtaken},
};
use crate::{
    kubernetes::{Api, List},
    mirror::{Kind, Mirror},
    node::{
        Node,
        https::{Trouble, url},
    },
};

pub const CLASSES: Kind = Kind { group: "networking.k8s.io", name: "IngressClass", plural: "ingressclasses" };
pub const INGRESSES: Kind = Kind { group: "networking.k8s.io", name: "Ingress", plural: "ingresses" };
const OWN_CLASS: DefaultClass = DefaultClass {
    collection: "/apis/networking.k8s.io/v1/ingressclasses",
    name: "formwork",
    mark: "ingressclass.kubernetes.io/is-default-class",
};
const APPLY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Class {
    metadata: Metadata,
}

impl Class {
    pub fn is_users(&self) -> bool {
        !self.metadata.is_ours()
    }
}

/// What decides who serves an Ingress.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Route {
    metadata: Annotated,
    spec: RouteSpec,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Annotated {
    #[serde(default)]
    annotations: OlderClass,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct OlderClass {
    #[serde(rename = "kubernetes.io/ingress.class")]
    name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RouteSpec {
    ingress_class_name: Option<String>,
}

impl Route {
    /// As Traefik decides it.
    fn is_ours(&self, only_class: Option<&str>) -> bool {
        match (&self.spec.ingress_class_name, self.metadata.annotations.name.as_deref()) {
            (Some(class), _) => class == OWN_CLASS.name,
            (None, older) => older == only_class || only_class.is_none() && older == Some("traefik"),
        }
    }
}

/// What this controller has last made of Traefik's objects.
#[derive(PartialEq)]
enum Deployment {
    Running(Box<[Value; 6]>),
    /// The namespace stays, since a new one would have to wait for its deletion.
    Idle,
    Gone,
}

pub struct Ingress<'a> {
    api: &'a Api,
    routes: Receiver<Mirror<Route>>,
    classes: Receiver<Mirror<Class>>,
    services: Receiver<Mirror<Service>>,
    nodes: Receiver<Mirror<NodeView>>,
    deployed: Option<(Deployment, Instant)>,
    unserved: Lasting,
    unready: Lasting,
}

impl Controller for Ingress<'_> {
    const ADD_ON: AddOn = AddOn::Ingress;

    async fn round(&mut self, node: &Node) -> Result<Option<Standing>> {
        let cluster = &node.spec.cluster;
        let routes = self.routes.borrow_and_update().values();
        let classes = self.classes.borrow_and_update().values();
        let services = self.services.borrow_and_update().values();
        let (Some(routes), Some(classes), Some(services), Some(nodes)) =
            (routes, classes, services, nodes::by_name(&mut self.nodes))
        else {
            return Ok(None);
        };
        let is_enabled = cluster.add_ons.has(Self::ADD_ON);
        let program = cluster.release.traefik().filter(|_| is_enabled);
        let only_class = classes.iter().any(Class::is_users).then_some(OWN_CLASS.name);
        let count = routes.iter().filter(|route| route.is_ours(only_class)).count();
        let all: Vec<Metadata> = classes.into_iter().map(|class| class.metadata).collect();
        OWN_CLASS
            .keep(self.api, &all, program.map(|_| json!({"spec": {"controller": "traefik.io/ingress-controller"}})))
            .await?;
        if count > 0 && !services.iter().any(Service::is_ingress) {
            // Somebody has deleted it, or its namespace.
            self.deployed.take_if(|(made, _)| matches!(made, Deployment::Running(_)));
        }
        self.deploy(match program {
            Some(program) if count > 0 => Deployment::Running(workload::objects(program, only_class).into()),
            Some(_) => Deployment::Idle,
            None => Deployment::Gone,
        })
        .await?;

        let lack = format!("the release {} has no Traefik", cluster.release.version);
        let (summary, outage, unready) = match (program, count) {
            _ if !is_enabled => (Standing::disabled(Self::ADD_ON).summary, None, Vec::new()),
            (None, 0) => (format!("{lack}, so it would serve no Ingress"), None, Vec::new()),
            (None, _) => {
                let remedy = "Upgrade to a release that has it, or run a controller of your own";
                (lack.clone(), Some(format!("{lack}, so no Ingress is served. {remedy}")), Vec::new())
            }
            (Some(_), 0) => ("Traefik starts with the first Ingress for it".into(), None, Vec::new()),
            (Some(_), _) => {
                let outage = outage(node, services.iter().find(|service| service.is_ingress())).await;
                let state = if outage.is_none() { "serves" } else { "is to serve" };
                (
                    format!("Traefik {state} the Ingresses of its class: {count}"),
                    outage,
                    self.unready_pods(&nodes).await?,
                )
            }
        };
        let outage = self.unserved.of(Vec::from_iter(outage.map(|why| (String::new(), why))));
        let is_down = !outage.is_empty();
        Ok(Some(Standing { summary, troubles: [self.unready.of(unready), outage].concat(), is_down }))
    }

    async fn is_due(&mut self) {
        let has_routes = self.routes.borrow().objects.as_ref().is_some_and(|all| !all.is_empty());
        tokio::select! {
            _ = self.routes.changed() => {}
            _ = self.classes.changed() => {}
            _ = self.services.changed() => {}
            _ = self.nodes.changed() => {}
            () = sleep(Duration::from_secs(5)), if has_routes => {}
        }
    }
}

impl<'a> Ingress<'a> {
    pub fn new(
        api: &'a Api,
        routes: &Sender<Mirror<Route>>,
        classes: &Sender<Mirror<Class>>,
        services: &Sender<Mirror<Service>>,
        nodes: &Sender<Mirror<NodeView>>,
    ) -> Self {
        Self {
            api,
            routes: routes.subscribe(),
            classes: classes.subscribe(),
            services: services.subscribe(),
            nodes: nodes.subscribe(),
            deployed: None,
            unserved: Lasting::new(30),
            unready: Lasting::new(60),
        }
    }

    async fn deploy(&mut self, wanted: Deployment) -> Result<()> {
        let is_running = matches!(wanted, Deployment::Running(_));
        let is_done = |(made, since): &(Deployment, Instant)| {
            *made == wanted && !(is_running && since.elapsed() > APPLY_INTERVAL)
        };
        if self.deployed.as_ref().is_some_and(is_done) {
            return Ok(());
        }
        let paths = workload::paths();
        if let Deployment::Running(objects) = &wanted {
            for (path, object) in paths.iter().zip(objects.iter()) {
                self.api.apply(path, object.to_string()).await?;
            }
        } else {
            for path in paths.iter().skip(usize::from(wanted == Deployment::Idle)).rev() {
                unless_overtaken(self.api.delete(path).await)?;
            }
        }
        if wanted == Deployment::Gone {
            self.withdraw_addresses().await?;
        }
        self.deployed = Some((wanted, Instant::now()));
        Ok(())
    }

    /// Traefik leaves its address in the status of the Ingresses that it has served.
    async fn withdraw_addresses(&self) -> Result<()> {
        const GROUP: &str = "/apis/networking.k8s.io/v1";
        for ingress in self.api.get::<List<Value>>(&format!("{GROUP}/ingresses")).await?.items {
            if ingress["spec"]["ingressClassName"] == OWN_CLASS.name
                && ingress["status"]["loadBalancer"]["ingress"].is_array()
            {
                let Metadata { namespace, name, .. } = Metadata::deserialize(&ingress["metadata"])?;
                let path = format!("{GROUP}/namespaces/{namespace}/ingresses/{name}/status");
                unless_overtaken(self.api.merge(&path, &json!({"status": {"loadBalancer": {"ingress": null}}})).await)?;
            }
        }
        Ok(())
    }

    /// Those on nodes that are Ready, each after its node's name.
    async fn unready_pods(&self, nodes: &BTreeMap<String, NodeView>) -> Result<Vec<(String, String)>> {
        let path = format!("/api/v1/namespaces/{INGRESS_NAMESPACE}/pods?resourceVersion=0");
        let trouble = |pod: &Value| {
            let node =
                pod["spec"]["nodeName"].as_str().filter(|node| nodes.get(*node).is_some_and(|view| view.is_ready))?;
            let container = &pod["status"]["containerStatuses"][0];
            let words = [&container["lastState"]["terminated"]["message"], &container["state"]["waiting"]["reason"]];
            let why = words.into_iter().find_map(|said| said.as_str()?.lines().last()).unwrap_or("it fails its probe");
            let trouble =
                format!("Traefik's pod for {node} is not ready: {}", why.chars().take(300).collect::<String>());
            (!nodes::is_ready(&pod["status"])).then(|| (node.to_owned(), trouble))
        };
        Ok(self.api.get::<List<Value>>(&path).await?.items.iter().filter_map(trouble).collect())
    }
}

/// Traefik's own certificate fails the handshake, which proves the way to it and bothers no application.
async fn outage(node: &Node, service: Option<&Service>) -> Option<String> {
    if let Some(why) = service.and_then(Service::refusal) {
        return Some(format!("Traefik has no address, as {why}"));
    }
    let Some(address) = service.and_then(|service| service.given_addresses().first().copied()) else {
        return Some("Traefik has no address yet".into());
    };
    let answer = node.anonymous.probe(&url("https", address, 443)).await;
    matches!(answer, Err(Trouble::Refused | Trouble::Silent))
        .then(|| format!("Traefik gives no answer on port 443 of {address}"))
}
