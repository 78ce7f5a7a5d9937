//! `formwork cluster adopt` and `formwork cluster undelete`.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};
use formwork_agent::Holdings;
use formwork_api::{
    admin::{Adopted, DeletedCluster},
    formation::{Member, MemberHealth},
};
use formwork_bundle::{Contents, cache};
use formwork_client::{Client, Method};
use formwork_core::value::{did_you_mean, listed};

use crate::{
    commands::{formation::Api, release},
    output::{Output, sections},
    progress::Progress,
};

const DELETED: &str = "/v1/admin/deleted-clusters";
/// How long the nodes get to call their new server, before those that have not are named.
const TIME_TO_CALL: std::time::Duration = std::time::Duration::from_secs(90);

async fn give_release(client: &Client, holdings: &Holdings) -> Result<()> {
    let (release, places) = holdings.release().context("this node lacks some of its files")?;
    let cache = cache::dir();
    let scratch = fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache));
    let scratch = scratch.with_context(|| format!("cannot write in {}; set FORMWORK_CACHE_DIR", cache.display()))?;
    let file = scratch.path().join("bundle.tar");
    Contents::new(places, release.components.clone())?.save(&file)?;
    release::upload(client, &file).await.map(drop)
}

fn unheard(members: &[Member]) -> Vec<String> {
    members.iter().filter(|member| member.health == MemberHealth::Silent).map(|member| member.name.clone()).collect()
}

pub async fn adopt(client: &Client, state_dir: &Path, output: Output) -> Result<()> {
    let holdings = formwork_agent::holdings(state_dir)?;
    let request = client.request(Method::POST, "/v1/admin/adoptions").header("content-type", "application/json");
    let adopted: Adopted = client.read(request.body(holdings.stored_spec.clone())).await?;
    let Adopted { cluster_id, name, server, .. } = &adopted;
    let progress = Progress::new();
    let mut remarks = Vec::new();
    if let Some(version) = &adopted.missing_release {
        progress.note(&format!("giving the server the release {version}"));
        if let Err(error) = give_release(client, &holdings).await {
            remarks.push(format!(
                "The server lacks the release {version} ({error:#}): add it with `formwork release add`."
            ));
        }
    }
    if formwork_client::paste::is_loopback(&server.url) {
        let members: Vec<Member> = Api { client, id: *cluster_id }.get("members").await?;
        if members.len() > 1 {
            bail!(
                "the server has the record of {name}, but only this machine can reach it at {}: start it with --listen \
                 0.0.0.0:8090, and run this again",
                server.url
            );
        }
    }
    let announced = holdings.announce(server).await;
    announced.with_context(|| {
        format!("the server has the record of {name}, but its nodes have not been told: run this again")
    })?;

    progress.note(&format!("waiting for the nodes to call {}", server.url));
    let api = Api { client, id: *cluster_id };
    let all_heard = api.until("members", |members: Vec<Member>| unheard(&members).is_empty().then_some(()));
    tokio::time::timeout(TIME_TO_CALL, all_heard).await.unwrap_or(Ok(()))?;
    let silent = unheard(&api.get::<Vec<Member>>("members").await?);
    if !silent.is_empty() {
        remarks.push(format!(
            "Not heard from: {}. A node that is off follows when it starts. Remove one that is lost with `formwork \
             member remove NAME`.",
            listed(&silent)
        ));
    }
    output.show(&adopted, || sections([format!("{name} is managed by {} now.", server.url), remarks.join("\n")]))
}

pub async fn undelete(client: &Client, wanted: &str, output: Output) -> Result<()> {
    let all: Vec<DeletedCluster> = client.get(DELETED).await?;
    let is_meant = |it: &&DeletedCluster| it.name == wanted.trim() || wanted.parse().is_ok_and(|id| it.id == id);
    let deleted = match all.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [only] => only,
        [] if super::fetch(client, Some(wanted)).await.is_ok() => bail!("{wanted} is not deleted"),
        [] => bail!(
            "the server keeps no deleted cluster {wanted}. If it still runs, run `formwork cluster adopt` on one of its \
             control-plane nodes{}",
            did_you_mean(wanted, all.iter().map(|deleted| deleted.name.as_str()))
        ),
        ref several => {
            let line = |it: &&DeletedCluster| format!("\n  {}, deleted {:.0}", it.id, it.deleted_at);
            bail!(
                "several deleted clusters are named {wanted}: give an id{}",
                several.iter().map(line).collect::<String>()
            )
        }
    };
    client.send(client.request(Method::POST, &format!("{DELETED}/{}/undelete", deleted.id))).await?;
    output.show(deleted, || format!("{} is back. Its nodes report again within a minute.", deleted.name))
}
