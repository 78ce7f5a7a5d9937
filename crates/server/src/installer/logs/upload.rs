//! Stores uploaded logs as they arrive, with one piece in memory at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    body::Body,
    extract::{FromRequest, Multipart, Request, multipart::MultipartError},
    http::StatusCode,
};
use formwork_api::ClusterId;
use formwork_core::{
    FileChange, Refusal, file,
    install::logs::{LogIndex, UploadedLogs},
    model::HostKey,
};
use formwork_store::Owner;
use futures_util::{StreamExt, stream};
use uuid::Uuid;

use super::{LARGEST_LOG, PIECE};
use crate::{
    App,
    engine::Actor,
    error::{Error, Result},
    http::MIB,
};

const UPLOAD_TIME: Duration = Duration::from_secs(15 * 60);
/// The multipart parser keeps all that it reads until it has content to hand out, so a body must soon give it some.
const MOST_UNPARSED: usize = 8 * MIB;

/// An upload in hand. Dropped before it is finished, as when its client hangs up, it deletes the pieces that it stored.
struct Upload {
    app: App,
    cluster: ClusterId,
    host: Option<HostKey>,
    id: String,
    stored_pieces: u64,
    size: u64,
    unstored: Vec<u8>,
    has_loose_pieces: bool,
}

pub async fn store(
    app: &App,
    actor: &Actor,
    cluster: ClusterId,
    host: Option<HostKey>,
    request: Request,
) -> Result<()> {
    let mut upload = Upload {
        app: app.clone(),
        cluster,
        host,
        id: Uuid::new_v4().simple().to_string(),
        stored_pieces: 0,
        size: 0,
        unstored: Vec::new(),
        has_loose_pieces: false,
    };
    let late = |_| Error::Http(StatusCode::REQUEST_TIMEOUT, "the logs did not arrive within 15 minutes".into());
    tokio::time::timeout(UPLOAD_TIME, upload.read(request)).await.map_err(late)??;
    upload.finish(actor).await
}

fn unreadable(error: MultipartError) -> Error {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Error::Http(error.status(), format!("logs may be {} MiB at most", LARGEST_LOG / MIB))
        }
        _ => Refusal::malformed("upfile", "is cut short, or not in a well-formed multipart body").into(),
    }
}

/// Adds the length of what is read to `unparsed`, and fails when that passes [`MOST_UNPARSED`].
fn counted(body: Body, unparsed: Arc<AtomicUsize>) -> Body {
    Body::from_stream(stream::unfold((body.into_data_stream(), unparsed), async |(mut chunks, unparsed)| {
        // The parser reads for as long as chunks are ready, before it hands out any. It also takes a body for cut
        // short if the first chunk and the end come in one read. This pause after each chunk prevents both.
        tokio::task::yield_now().await;
        let chunk = chunks.next().await?;
        let length = chunk.as_ref().map_or(0, |chunk| chunk.len());
        let is_too_much = unparsed.fetch_add(length, Ordering::Relaxed) > MOST_UNPARSED;
        let chunk = if is_too_much { Err(axum::Error::new("the body has no content")) } else { chunk };
        Some((chunk, (chunks, unparsed)))
    }))
}

impl Upload {
    async fn read(&mut self, request: Request) -> Result<()> {
        let unparsed = Arc::new(AtomicUsize::new(0));
        let form = Multipart::from_request(request.map(|body| counted(body, unparsed.clone())), &()).await;
        let mut form = form.map_err(|_| Refusal::malformed("", "the body must be multipart/form-data"))?;
        while let Some(mut field) = form.next_field().await.map_err(unreadable)? {
            let is_the_file = field.name() == Some("upfile");
            while let Some(chunk) = field.chunk().await.map_err(unreadable)? {
                unparsed.store(0, Ordering::Relaxed);
                if is_the_file {
                    self.add(&chunk).await?;
                }
            }
            if is_the_file {
                return Ok(());
            }
        }
        Err(Refusal::malformed("upfile", "is required").into())
    }

    async fn add(&mut self, mut chunk: &[u8]) -> Result<()> {
        self.size += chunk.len() as u64;
        while !chunk.is_empty() {
            if self.unstored.len() == PIECE {
                self.store_piece().await?;
            }
            let (fitting, rest) = chunk.split_at(chunk.len().min(PIECE - self.unstored.len()));
            self.unstored.extend_from_slice(fitting);
            chunk = rest;
        }
        Ok(())
    }

    async fn store_piece(&mut self) -> Result<()> {
        let engine = &self.app.engine;
        if self.stored_pieces == 0 {
            let server = Actor::default();
            let begun = engine.change_cluster(&server, self.cluster, |state, context| {
                state.begin_log_upload(self.host, &self.id, context)
            });
            begun.await?;
        }
        engine.cluster(self.cluster)?.require_log_upload(self.host, &self.id)?;
        let name = format!("{}{}", file::log_pieces(self.host, &self.id), self.stored_pieces);
        let content = std::mem::take(&mut self.unstored);
        self.has_loose_pieces = true;
        engine.store.change_piece(Owner::Cluster(self.cluster), FileChange::Put { name, content }).await?;
        self.stored_pieces += 1;
        Ok(())
    }

    async fn finish(mut self, actor: &Actor) -> Result<()> {
        let logs = if self.stored_pieces == 0 {
            UploadedLogs::Whole(std::mem::take(&mut self.unstored))
        } else {
            self.store_piece().await?;
            UploadedLogs::Pieces(LogIndex { upload: self.id.clone(), pieces: self.stored_pieces, size: self.size })
        };
        let engine = self.app.engine.clone();
        let stored = engine.change_cluster(actor, self.cluster, |state, context| {
            state.store_logs(self.host, logs, context)?;
            // The commit goes on if the client hangs up now. Should it fail, the next upload deletes the pieces.
            self.has_loose_pieces = false;
            Ok::<_, Refusal>(())
        });
        stored.await.map(drop)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.has_loose_pieces {
            return;
        }
        let engine = self.app.engine.clone();
        let owner = Owner::Cluster(self.cluster);
        let deletion = FileChange::DeleteFolder { prefix: file::log_pieces(self.host, &self.id) };
        tokio::spawn(async move {
            if let Err(error) = engine.store.change_piece(owner, deletion).await {
                tracing::warn!("the pieces of an unfinished upload stay until the next: {error}");
            }
        });
    }
}
