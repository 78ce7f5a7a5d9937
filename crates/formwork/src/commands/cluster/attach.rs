//! `formwork cluster attach`.

use std::path::PathBuf;

use anyhow::Result;
use formwork_api::{
    ClusterId, OpenShiftId,
    installer::cluster::{Cluster, ClusterImport},
    operator::{AttachRequest, Attachment},
};
use formwork_client::{Client, Method};
use formwork_kubeconfig::{Kubeconfig, Remote};
use serde_json::json;

use crate::lookup;

#[derive(clap::Args)]
pub struct Args {
    /// An OpenShift cluster that the server knows, or the name for a new one [default: a name from the kubeconfig]
    cluster: Option<String>,
    /// Leads to the cluster. The server keeps its chosen context, encrypted
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The kubeconfig's context [default: its current one]
    #[arg(long)]
    context: Option<String>,
}

pub fn path(id: ClusterId) -> String {
    format!("/clusters/{id}/v1/admin/cluster/attachment")
}

/// Returns the cluster's name too.
pub async fn run(client: &Client, args: Args) -> Result<(String, Attachment)> {
    let config = Kubeconfig::load(&args.kubeconfig, args.context.as_deref())?;
    let server = Remote::new(&config)?.server().to_owned();
    let request = AttachRequest { kubeconfig: config.to_text()? };
    let attach = async |id| client.read::<Attachment>(client.request(Method::PUT, &path(id)).json(&request)).await;

    let known: Vec<Cluster> = client.get("/v2/clusters").await?;
    let is_taken = |name: &str| known.iter().any(|cluster| cluster.name == name);
    let name = match args.cluster {
        Some(given) => given.trim().to_owned(),
        None => {
            // A cluster that merely has the same name is another cluster.
            let base = suggested_name(&server, &config.name);
            let mut name = base.clone();
            let mut number = 1;
            while is_taken(&name) && !mirrors(client, &name, &server).await {
                number += 1;
                name = format!("{base}-{number}");
            }
            name
        }
    };
    if is_taken(&name) || name.parse::<ClusterId>().is_ok() {
        let id = lookup::cluster(client, Some(&name)).await?;
        return Ok((name, attach(id).await?));
    }

    let openshift_cluster_id = OpenShiftId(uuid::Uuid::new_v4());
    let import =
        ClusterImport { name: name.clone(), api_vip_dnsname: server, openshift_version: None, openshift_cluster_id };
    let cluster: Cluster = client.post("/v2/clusters/import?unique=true", &import).await?;
    let record = format!("/v2/clusters/{}", cluster.id);
    let rest = async {
        // An import takes its name from the API's address if it can.
        if cluster.name != name {
            client.patch::<Cluster>(&record, &json!({"name": name})).await?;
        }
        attach(cluster.id).await
    };
    match rest.await {
        Ok(attachment) => Ok((name, attachment)),
        Err(error) => Err(client.send(client.request(Method::DELETE, &record)).await.err().unwrap_or(error).into()),
    }
}

async fn mirrors(client: &Client, name: &str, server: &str) -> bool {
    let Ok(id) = lookup::cluster(client, Some(name)).await else { return false };
    client.get::<Attachment>(&path(id)).await.is_ok_and(|attachment| attachment.server == server)
}

/// `prod` for `https://api.prod.example.com:6443`; otherwise the kubeconfig's own name for it, made fit for DNS.
fn suggested_name(server: &str, written: &str) -> String {
    let in_address = server.split_once("://api.").and_then(|(_, rest)| rest.split_once('.')).map(|(name, _)| name);
    let lower = in_address.unwrap_or(written).to_ascii_lowercase();
    let words: Vec<&str> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    match format!("{:.48}", words.join("-")).trim_end_matches('-') {
        "" => "attached".to_owned(),
        name => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::suggested_name;

    #[test]
    fn a_name_is_found_for_any_kubeconfig() {
        assert_eq!(suggested_name("https://api.prod.example.com:6443", "api-prod-example-com:6443"), "prod");
        assert_eq!(suggested_name("https://192.0.2.1:6443", "My Lab:6443"), "my-lab-6443");
        assert_eq!(suggested_name("https://192.0.2.1:6443", "集群"), "attached");
    }
}
