//! The job of an attached cluster: list, watch until that fails, and list again.
//!
//! Copies go stale only when a list fails, so a watch that merely breaks, as when one of several API servers restarts, is not seen.

use std::{convert::Infallible, time::Duration};

use formwork_api::{ClusterId, vocabulary::Severity};
use formwork_core::{
    Context,
    model::ClusterState,
    operator::{KUBECONFIG_FILE, Source},
};
use formwork_kubeconfig::{Kubeconfig, OPERATORS, Remote};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{App, engine::Actor, error::Error};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

pub async fn run(app: &App, id: ClusterId, source: &Source) -> Infallible {
    Mirror { app: app.clone(), id, source: source.clone() }.run().await
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn copy(state: &mut ClusterState, object: &Value, context: &Context<'_>) {
    if let Err(failure) = state.operators.mirror(object, context.now) {
        tracing::warn!("an operator of cluster {} cannot be mirrored: {failure}", state.id());
        state.operators.unmirror(|name| name == name_of(object), context.now);
    }
}

pub(super) fn copy_all(state: &mut ClusterState, list: &Value, context: &mut Context<'_>) {
    let items = list["items"].as_array().map_or(&[][..], Vec::as_slice);
    if state.operators.staleness().is_some() {
        context.cluster_event(state.id(), "cluster_api_reachable", Severity::Info, "The cluster's API answers again.");
    }
    state.operators.unmirror(|name| items.iter().all(|item| name_of(item) != name), context.now);
    items.iter().for_each(|item| copy(state, item, context));
}

struct Mirror {
    app: App,
    id: ClusterId,
    source: Source,
}

impl Mirror {
    fn is_for(&self, state: &ClusterState) -> bool {
        state.attachment().is_ok_and(|source| *source == self.source)
    }

    async fn change(&self, change: impl FnOnce(&mut ClusterState, &mut Context<'_>)) -> anyhow::Result<()> {
        let fenced = |state: &mut ClusterState, context: &mut Context<'_>| {
            if self.is_for(state) {
                change(state, context);
            }
            Ok::<_, Error>(())
        };
        Ok(self.app.engine.change_cluster(&Actor::default(), self.id, fenced).await.map(drop)?)
    }

    async fn run(&self) -> Infallible {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let started = Instant::now();
            if let Err(error) = self.attempt().await {
                tracing::debug!("the mirror of cluster {} was interrupted: {error}", self.id);
            }
            pause = if started.elapsed() > LONGEST_PAUSE { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            sleep(pause).await;
        }
    }

    async fn attempt(&self) -> anyhow::Result<()> {
        let listed = async {
            let stored = self.app.engine.file(self.id, KUBECONFIG_FILE).await?.unwrap_or_default();
            let remote = Remote::new(&Kubeconfig::parse(&String::from_utf8(stored)?, None)?)?;
            anyhow::Ok((remote.list(OPERATORS).await?, remote))
        };
        match listed.await {
            Ok((list, remote)) => {
                self.change(|state, context| copy_all(state, &list, context)).await?;
                self.follow(&remote, list).await
            }
            Err(error) => self.change(|state, context| state.lose_contact(&error.to_string(), context)).await,
        }
    }

    /// Ends only with an error. `latest` is what the last resource version came with.
    async fn follow(&self, remote: &Remote, latest: Value) -> anyhow::Result<()> {
        let version_of = |object: &Value| object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        let mut version = version_of(&latest).unwrap_or_default();
        drop(latest);
        loop {
            let started = Instant::now();
            let mut events = remote.watch(OPERATORS, &version).await?;
            while let Some(event) = events.next().await? {
                let object = &event["object"];
                match event["type"].as_str() {
                    Some("ADDED" | "MODIFIED") => self.change(|state, context| copy(state, object, context)).await?,
                    Some("DELETED") => {
                        let gone = |name: &str| name == name_of(object);
                        self.change(|state, context| state.operators.unmirror(gone, context.now)).await?;
                    }
                    _ => {}
                }
                version = version_of(object).unwrap_or(version);
            }
            sleep_until(started + SHORTEST_PAUSE).await;
        }
    }
}
