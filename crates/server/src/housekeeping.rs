//! The removal, hourly at least, of what was deleted long ago, of surplus events and, only if the user asked, of idle clusters.

use std::time::Duration;

use formwork_core::model::ClusterState;
use formwork_store::Commit;
use jiff::{SignedDuration, Timestamp};

use crate::{App, engine::Actor};

/// Enough for the install of a large cluster, and a bound on what a host that floods can fill the disk with.
const EVENTS_KEPT: u32 = 50_000;
const HOUR: Duration = Duration::from_secs(3600);

pub async fn run(app: App) {
    tokio::join!(trim_events(&app), remove_clusters(&app));
}

async fn trim_events(app: &App) {
    let mut hourly = tokio::time::interval(HOUR);
    loop {
        hourly.tick().await;
        if let Err(error) =
            app.engine.store.commit(Commit { keep_events: Some(EVENTS_KEPT), ..Commit::default() }).await
        {
            tracing::warn!("cannot remove old events: {error}");
        }
    }
}

async fn remove_clusters(app: &App) {
    let kept = app.engine.config.purge_deleted_after.map_or(HOUR, SignedDuration::unsigned_abs);
    let mut ticks = tokio::time::interval(kept.clamp(Duration::from_secs(1), HOUR));
    loop {
        ticks.tick().await;
        let engine = &app.engine;
        let now = Timestamp::now();
        let older = |time: Timestamp, limit: Option<SignedDuration>| {
            limit.is_some_and(|limit| now.duration_since(time) > limit)
        };
        for state in engine.clusters(true) {
            let outcome = match state.cluster().deleted_at {
                Some(time) if older(time, engine.config.purge_deleted_after) => engine.purge_cluster(state.id()).await,
                None if older(last_active(&state), engine.config.delete_inactive_after) => {
                    engine.delete_cluster(&Actor::default(), state.id()).await
                }
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                tracing::warn!("cannot remove cluster {}: {error}", state.id());
            }
        }
    }
}

/// A cluster whose hosts still call is not idle.
fn last_active(state: &ClusterState) -> Timestamp {
    state.hosts.iter().map(|member| member.contact.checked_in_at).fold(state.cluster().updated_at, Timestamp::max)
}
