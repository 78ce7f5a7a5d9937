//! A watch as a response body. An event is made only when the connection can take it, so none is ever queued.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use formwork_core::model::ClusterState;
use formwork_operator_api::kube::{Encoding, Failure, Form, Query, Watch};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::watch::Receiver,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{Refused, warn};
use crate::{App, engine::Published, http::Farewell};

/// Short enough that a proxy which closes idle connections after a minute leaves the watch alone.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(30);

struct Stream {
    watch: Watch,
    feed: Receiver<Published<ClusterState>>,
    stopping: CancellationToken,
    next_bookmark: Instant,
    deadline: Instant,
    over: bool,
}

pub(super) fn stream(app: &App, state: &ClusterState, query: &Query, form: Form) -> Result<Response, Refused> {
    if form.encoding == Encoding::Yaml {
        return Err(Failure::NotAcceptable.into());
    }
    let watch = Watch::start(&state.operators, query, form)?;
    let now = Instant::now();
    let stream = Stream {
        feed: app.engine.watch_cluster(state.id())?,
        stopping: app.stopping.clone(),
        next_bookmark: now + BOOKMARK_INTERVAL,
        deadline: now + watch.timeout,
        over: false,
        watch,
    };
    let lines = futures_util::stream::unfold(stream, async |mut stream| {
        let event = stream.next().await?;
        Some((Ok::<_, Infallible>(format!("{event}\n")), stream))
    });
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-cache")];
    let mut response = (headers, Body::from_stream(lines)).into_response();
    response.extensions_mut().insert(Farewell(|refusal| {
        let failure = Failure::Http { code: refusal.status().as_u16(), message: refusal.to_string() };
        format!("{}\n", json!({"type": "ERROR", "object": failure.status()})).into()
    }));
    warn(&mut response, &state.operators.warnings());
    Ok(response)
}

impl Stream {
    async fn next(&mut self) -> Option<Value> {
        while !self.over && !self.watch.has_ended() {
            if self.stopping.is_cancelled() || Instant::now() >= self.deadline {
                self.over = true;
                return self.watch.bookmark(Timestamp::now());
            }
            let state = self.feed.borrow_and_update().state.clone();
            if state.cluster().deleted_at.is_some() {
                return Some(self.watch.end(&Failure::Http { code: 404, message: "the cluster was deleted".into() }));
            }
            if let Some(event) = self.watch.next(&state.operators, Timestamp::now()) {
                return Some(event);
            }
            drop(state);
            if Instant::now() >= self.next_bookmark {
                self.next_bookmark = Instant::now() + BOOKMARK_INTERVAL;
                if let Some(bookmark) = self.watch.bookmark(Timestamp::now()) {
                    return Some(bookmark);
                }
            }
            tokio::select! {
                changed = self.feed.changed() => changed.ok()?,
                () = sleep_until(self.next_bookmark.min(self.deadline)) => {}
                () = self.stopping.cancelled() => {}
            }
        }
        None
    }
}
