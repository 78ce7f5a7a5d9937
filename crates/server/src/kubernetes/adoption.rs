//! Brings a cluster back: from the record that one of its nodes holds, or from its own after it was deleted.

use axum::{Json, body::Bytes, extract::State, http::StatusCode};
use formwork_api::{
    ClusterId,
    admin::{Adopted, DeletedCluster, ServerAddress},
    node::spec::SpecWithRecord,
};
use formwork_core::{
    PortableCluster,
    access::Action,
    file,
    model::{ClusterState, InfraEnv, InfraEnvState},
    value::Secret,
};
use jiff::{SignedDuration, Timestamp};

use super::record;
use crate::{
    App,
    auth::{Caller, api_token},
    engine::{Actor, Creation, Engine},
    error::{Error, Result},
    http::{ClusterPath, MIB, Route},
};

const DELETED: &str = "/v1/admin/deleted-clusters";

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/admin/adoptions", "adoptCluster", "Take over a cluster, from a node's stored spec", adopt)
            .action(Action::AdoptCluster)
            .body::<serde_json::Value>()
            .limit(192 * MIB)
            .reply::<Adopted>(200),
        Route::get(DELETED, "listDeletedClusters", "The deleted clusters whose records are still kept", deleted)
            .action(Action::DescribeCluster)
            .reply::<Vec<DeletedCluster>>(200),
        Route::post(format!("{DELETED}/{{cluster_id}}/undelete"), "undeleteCluster", "Undo a deletion", undelete)
            .action(Action::DeleteCluster)
            .empty(204),
    ]
}

fn require_free_name(app: &App, id: ClusterId, name: &str) -> Result<()> {
    let is_in_use = app.engine.cluster(id).is_ok();
    match app.engine.cluster_named(name).map(|other| other.id()).filter(|_| !is_in_use) {
        Some(other) => Err(Error::conflict(format!(
            "this server has another cluster named {name}: if it was made by mistake, run `formwork cluster delete {other}`"
        ))),
        None => Ok(()),
    }
}

/// Each that is missing comes back with a new key, so that no token of its earlier life works again.
async fn revive(app: &App, actor: &Actor, infra_envs: &[InfraEnv]) -> Result<()> {
    for infra_env in infra_envs {
        let revived = InfraEnv { signing_key: api_token::generate()?, ..infra_env.clone() };
        let find = |engine: &Engine| engine.infra_env(infra_env.id).ok();
        let make = |context: &mut formwork_core::Context<'_>| Ok::<_, Error>(InfraEnvState::revive(revived, context));
        app.engine.create_unless(actor, find, make).await?;
    }
    Ok(())
}

/// An old backup may have members still waiting in their infra-envs.
async fn take_members_from_pools(app: &App, actor: &Actor, state: &ClusterState) -> Result<()> {
    for key in state.hosts.keys() {
        if app.engine.infra_env(key.infra_env).is_ok_and(|pool| pool.hosts.find(key).is_some()) {
            app.engine.change_infra_env(actor, key.infra_env, |pool, _, _| pool.release_member(key)).await?;
        }
    }
    Ok(())
}

async fn adopt(State(app): State<App>, caller: Caller, body: Bytes) -> Result<Json<Adopted>> {
    const NO_RECORD: &str = "this node holds no record of its cluster, as only a server of release 0.1.0 has spoken to \
                             it: restore a backup of that server";
    let SpecWithRecord { spec, record } = serde_json::from_slice(&body)
        .map_err(|_| Error::invalid("", "this is no node's spec, or one of a newer Formwork than this server"))?;
    let (mut portable, described) = record::unpack(&record.ok_or_else(|| Error::conflict(NO_RECORD))?)?;
    let needed = record::needed_files(&described);
    portable.files.retain(|name, _| needed.contains(name));
    if let Some(missing) = needed.iter().find(|name| !portable.files.contains_key(*name)) {
        return Err(Error::invalid("record", format!("lacks {missing}")));
    }
    let cluster_id = described.id();
    let name = described.cluster().name.clone();
    let last_change = spec.history().end().latest;
    let snapshot_key = spec.control_plane.and_then(|own| own.snapshots).map(|own| Secret::new(own.key.secret));
    require_free_name(&app, cluster_id, &name)?;

    let actor = &caller.actor;
    revive(&app, actor, &portable.infra_envs).await?;
    let find = |engine: &Engine| engine.cluster_even_if_deleted(cluster_id).ok();
    let created = app
        .engine
        .create_unless(actor, find, |context| ClusterState::adopted(&portable, snapshot_key.clone(), context));
    let (state, is_news) = match created.await? {
        Creation::Created(state) => (state, true),
        Creation::Exists(_) => {
            let replaced = app.engine.change_cluster_even_if_deleted(actor, cluster_id, |state, context| {
                state.take_over(&portable, snapshot_key, context)
            });
            replaced.await?
        }
    };
    take_members_from_pools(&app, actor, &state).await?;

    // The clock of the server before may have been ahead of this one's.
    let after_last_change = last_change.and_then(|time| time.checked_add(SignedDuration::from_secs(1)).ok());
    let server = ServerAddress {
        cluster_id,
        url: app.base_url.clone(),
        ca_pin: app.own_ca.as_deref().and_then(formwork_client::pin_of),
        since: Timestamp::now().max(after_last_change.unwrap_or(Timestamp::MIN)),
    };
    let missing_release = app.releases.of(state.cluster()).is_err().then(|| state.cluster().version.to_string());
    Ok(Json(Adopted { cluster_id, name, was_known: !is_news, server, missing_release }))
}

async fn deleted(State(app): State<App>, caller: Caller) -> Json<Vec<DeletedCluster>> {
    let all = caller.clusters(&app, Action::DescribeCluster, true);
    let views = all.iter().map(|state| state.cluster()).filter_map(|cluster| {
        Some(DeletedCluster { id: cluster.id, name: cluster.name.clone(), deleted_at: cluster.deleted_at? })
    });
    Json(views.collect())
}

async fn undelete(State(app): State<App>, caller: Caller, ClusterPath(id): ClusterPath) -> Result<StatusCode> {
    require_free_name(&app, id, &app.engine.cluster_even_if_deleted(id)?.cluster().name)?;
    let stored = app.engine.file(id, file::DELETED).await?;
    let kept = stored.map(|stored| serde_json::from_slice::<PortableCluster>(&stored)).transpose();
    let kept = kept.map_err(|_| Error::conflict("what was kept of the cluster's hosts is damaged"))?;
    if let Some(kept) = &kept {
        let own: Vec<InfraEnv> =
            kept.infra_envs.iter().filter(|it| it.cluster.is_none_or(|of| of == id)).cloned().collect();
        revive(&app, &caller.actor, &own).await?;
    }
    let undone = app
        .engine
        .change_cluster_even_if_deleted(&caller.actor, id, |state, context| state.undelete(kept.as_ref(), context));
    undone.await.map(|_| StatusCode::NO_CONTENT)
}
