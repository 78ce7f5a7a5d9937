//! The hourly removal of what was deleted long ago and, only if the user asked, of idle clusters.

use std::time::Duration;

use formwork_core::cluster::ClusterState;
use jiff::{SignedDuration, Timestamp};

use crate::{App, engine::Actor};

pub async fn run(app: App) {
    let mut hourly = tokio::time::interval(Duration::from_secs(3600));
    loop {
        hourly.tick().await;
        let (engine, now) = (&app.engine, Timestamp::now());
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
