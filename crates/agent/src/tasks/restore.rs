//! Makes the objects of a restored snapshot agree with the cluster as it is now, before the kubelets follow them.

use anyhow::Result;
use tracing::info;

use super::keys;
use crate::{
    cluster::{departure::delete_node, manifests, members::NodeObject},
    kubernetes::{Api, List, NODES, segment, unless_gone},
    node::Node,
};

pub async fn finish(node: &Node, api: &Api) -> Result<()> {
    // The API server was stopped before the data was replaced, so one that is ready has the restored data.
    let _ = node.health.subscribe().wait_for(|health| health.is_some_and(|health| health.api)).await;
    let objects: List<NodeObject> = api.get(NODES).await?;
    for object in objects.items.iter().filter(|object| object.is_set_up()) {
        let name = &object.metadata.name;
        match node.spec.cluster.member(name) {
            Some(member) if object.is_of(member) => continue,
            // Its pods go on under the same name. The kubelet registers again when it restarts.
            Some(_) => drop(unless_gone(api.delete(&format!("{NODES}/{}", segment(name))).await)?),
            None => delete_node(api, name).await?,
        }
        info!("deleted the snapshot's Node {name}, which was another machine");
    }
    manifests::forget_unwanted(node, api).await?;
    if node.spec.control_plane.as_ref().is_some_and(|spec| !spec.restored_encryption_keys.is_empty()) {
        keys::encrypt_again(api).await?;
    }
    Ok(())
}
