//! The speaker's part: keeps the default class, carries out the plan, and tells the scheduler each node's room.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use formwork_api::node::add_ons::AddOn;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::watch::{Receiver, Sender},
    time::sleep,
};

use super::{
    objects::{Claim, Class, HOSTNAME, PROVISIONER, Volume, size_text},
    plan::{Objects, VOLUMES, Write, plan},
};
use crate::{
    add_ons::{
        Controller, Lasting, Standing,
        nodes::{self, NodeView},
        objects::{DefaultClass, Metadata, Warner, ours, unless_overtaken},
    },
    kubernetes::{Api, List},
    mirror::{self, Kind, Mirror},
    node::Node,
    sha256_hex,
};

const GROUP: &str = "storage.k8s.io";
const OWN_CLASS: DefaultClass = DefaultClass {
    collection: "/apis/storage.k8s.io/v1/storageclasses",
    name: "formwork-local",
    mark: "storageclass.kubernetes.io/is-default-class",
};
const DRIVERS: &str = "/apis/storage.k8s.io/v1/csidrivers";
const CAPACITIES: &str = "/apis/storage.k8s.io/v1/namespaces/kube-system/csistoragecapacities";

pub struct Mirrors {
    classes: Sender<Mirror<Class>>,
    claims: Sender<Mirror<Claim>>,
    volumes: Sender<Mirror<Volume>>,
}

impl Default for Mirrors {
    fn default() -> Self {
        Self { classes: mirror::channel(), claims: mirror::channel(), volumes: mirror::channel() }
    }
}

impl Mirrors {
    pub async fn follow(&self, api: &Api) {
        const CLASSES: Kind = Kind { group: GROUP, name: "StorageClass", plural: "storageclasses" };
        const CLAIMS: Kind = Kind { group: "", name: "PersistentVolumeClaim", plural: "persistentvolumeclaims" };
        const VOLUMES: Kind = Kind { group: "", name: "PersistentVolume", plural: "persistentvolumes" };
        tokio::join!(
            mirror::follow(api, &CLASSES, &self.classes),
            mirror::follow(api, &CLAIMS, &self.claims),
            mirror::follow(api, &VOLUMES, &self.volumes)
        );
    }
}

pub struct Provisioner<'a> {
    api: &'a Api,
    classes: Receiver<Mirror<Class>>,
    claims: Receiver<Mirror<Claim>>,
    volumes: Receiver<Mirror<Volume>>,
    nodes: Receiver<Mirror<NodeView>>,
    warner: Warner,
    failing: Lasting,
    has_troubles: bool,
}

#[derive(Deserialize)]
struct Capacity {
    metadata: Metadata,
    #[serde(default)]
    capacity: String,
}

impl Controller for Provisioner<'_> {
    const ADD_ON: AddOn = AddOn::LocalStorage;

    async fn round(&mut self, node: &Node) -> Result<Option<Standing>> {
        let cluster = &node.spec.cluster;
        let classes = self.classes.borrow_and_update().values();
        let claims = self.claims.borrow_and_update().values();
        let volumes = self.volumes.borrow_and_update().values();
        let (Some(classes), Some(claims), Some(volumes), Some(nodes)) =
            (classes, claims, volumes, nodes::by_name(&mut self.nodes))
        else {
            return Ok(None);
        };
        let now = &format!("{:.0}", jiff::Timestamp::now());
        let plan =
            plan(&Objects { cluster, classes: &classes, claims: &claims, volumes: &volumes, nodes: &nodes, now });
        for (name, view) in &nodes {
            if plan.orders.get(name) != view.orders.as_ref() {
                unless_overtaken(nodes::annotate(self.api, name, nodes::ORDERS, plan.orders.get(name)).await)?;
            }
        }
        let is_enabled = cluster.add_ons.has(Self::ADD_ON);
        let own = classes.iter().filter(|class| is_enabled && class.provisioner == PROVISIONER);
        self.publish_room(&own.collect::<Vec<_>>(), &plan.room, is_enabled).await?;
        let body = json!({"provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true});
        let all: Vec<Metadata> = classes.iter().map(|class| class.metadata.clone()).collect();
        OWN_CLASS.keep(self.api, &all, is_enabled.then_some(body)).await?;
        self.warner.send(self.api, plan.warnings).await;
        // One object that is refused, as by a policy of the user's, holds up no other.
        let mut refusal = Ok(());
        for write in &plan.writes {
            refusal = refusal.and(unless_overtaken(self.write(write).await));
        }
        refusal?;

        let count: usize = plan.orders.values().map(BTreeMap::len).sum();
        let mut standing = match plan.room.values().max() {
            _ if !is_enabled => Standing::disabled(Self::ADD_ON),
            Some(&most) => Standing::well(format!("the largest new volume may have {}", size_text(most))),
            None => return Ok(None),
        };
        standing.summary += &format!("; volumes: {count}");
        if !plan.strays.is_empty() {
            let first = plan.strays.iter().take(5).cloned().collect::<Vec<_>>().join(", ");
            standing.summary += &format!("; kept with no PersistentVolume: {}, such as {first}", plan.strays.len());
        }
        self.has_troubles = !plan.troubles.is_empty();
        standing.troubles = self.failing.of(plan.troubles);
        Ok(Some(standing))
    }

    async fn is_due(&mut self) {
        tokio::select! {
            _ = self.classes.changed() => {}
            _ = self.claims.changed() => {}
            _ = self.volumes.changed() => {}
            _ = self.nodes.changed() => {}
            () = sleep(Duration::from_secs(if self.has_troubles { 5 } else { 60 })) => {}
        }
    }
}

impl<'a> Provisioner<'a> {
    pub fn new(api: &'a Api, mirrors: &Mirrors, nodes: &Sender<Mirror<NodeView>>) -> Self {
        Self {
            api,
            classes: mirrors.classes.subscribe(),
            claims: mirrors.claims.subscribe(),
            volumes: mirrors.volumes.subscribe(),
            nodes: nodes.subscribe(),
            warner: Warner::default(),
            failing: Lasting::new(4),
            has_troubles: false,
        }
    }

    async fn write(&self, write: &Write) -> Result<(), crate::kubernetes::Error> {
        match write {
            Write::CreateVolume(volume) => self.api.create(VOLUMES, volume).await.map(drop),
            Write::Merge { path, patch } => self.api.merge(path, patch).await,
            Write::DeleteVolume { name, uid } => self.api.delete_exactly(&format!("{VOLUMES}/{name}"), uid).await,
        }
    }

    /// The scheduler looks at capacities for any provisioner that has a CSIDriver of its name, with or without CSI.
    async fn publish_room(&self, classes: &[&Class], room: &BTreeMap<String, u64>, is_enabled: bool) -> Result<()> {
        let drivers =
            self.api.get::<List<Capacity>>(&format!("{DRIVERS}?fieldSelector=metadata.name%3D{PROVISIONER}")).await?;
        if is_enabled && drivers.items.is_empty() {
            let driver =
                json!({"metadata": ours(PROVISIONER), "spec": {"attachRequired": false, "storageCapacity": true}});
            self.api.create(DRIVERS, &driver).await?;
        } else if !is_enabled && !drivers.items.is_empty() {
            self.api.delete(&format!("{DRIVERS}/{PROVISIONER}")).await?;
        }
        let listed = self.api.get::<List<Capacity>>(CAPACITIES).await?.items.into_iter();
        let mut present: BTreeMap<String, String> =
            listed.filter(|it| it.metadata.is_ours()).map(|it| (it.metadata.name, it.capacity)).collect();
        let pairs: Vec<_> = classes.iter().flat_map(|class| room.iter().map(|it| (&class.metadata.name, it))).collect();
        for (class, (node, &bytes)) in pairs {
            let name = format!("formwork-{}", &sha256_hex(format!("{class} {node}"))[..20]);
            let capacity = size_text(bytes);
            if present.remove(&name).as_ref() != Some(&capacity) {
                let object = json!({
                    "apiVersion": "storage.k8s.io/v1",
                    "kind": "CSIStorageCapacity",
                    "metadata": ours(&name),
                    "storageClassName": class,
                    "nodeTopology": {"matchLabels": {HOSTNAME: node}},
                    "capacity": capacity,
                });
                self.api.apply(&format!("{CAPACITIES}/{name}"), object.to_string()).await?;
            }
        }
        for name in present.keys() {
            unless_overtaken(self.api.delete(&format!("{CAPACITIES}/{name}")).await)?;
        }
        Ok(())
    }
}
