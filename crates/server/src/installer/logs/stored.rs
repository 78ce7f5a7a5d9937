//! Reads stored logs and files as they are sent, with one piece in memory at a time.

use std::time::Duration;

use axum::{
    body::{Body, Bytes},
    http::header::CONTENT_LENGTH,
    response::{IntoResponse, Response},
};
use formwork_api::ClusterId;
use formwork_core::{file, install::logs::LogIndex, model::HostKey};
use formwork_store::Owner;
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{LARGEST_LOG, PIECE};
use crate::{
    App,
    error::{Error, Result},
    http::{attachment, busy},
};

/// The first release stored a log as one file, which is in memory whole while it is sent. Only such files need room.
static ROOM: Semaphore = Semaphore::const_new(LARGEST_LOG);
const PATIENCE: Duration = Duration::from_secs(20);

/// Bytes whose number is known before they are read.
pub struct Content {
    pub size: u64,
    pub pieces: BoxStream<'static, Result<Bytes>>,
}

fn changed() -> Error {
    Error::conflict("the logs changed while they were being sent: download them again")
}

impl Content {
    /// It fails if `pieces` come to another size, since an archive would be out of step from there on.
    pub fn new(size: u64, pieces: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Self {
        let checked = stream::try_unfold((pieces.boxed(), size), async |(mut pieces, left)| {
            let Some(piece) = pieces.try_next().await? else {
                return if left == 0 { Ok(None) } else { Err(changed()) };
            };
            let left = left.checked_sub(piece.len() as u64).ok_or_else(changed)?;
            Ok(Some((piece, (pieces, left))))
        });
        Self { size, pieces: checked.boxed() }
    }

    pub fn of(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { size: bytes.len() as u64, pieces: stream::iter([Ok(bytes)]).boxed() }
    }

    pub fn followed_by(self, next: Self) -> Self {
        Self { size: self.size + next.size, pieces: self.pieces.chain(next.pieces).boxed() }
    }

    pub fn into_attachment(self, name: &str) -> Response {
        ([(CONTENT_LENGTH, self.size)], attachment(name, Body::from_stream(self.pieces))).into_response()
    }
}

/// A large file, which keeps its room until the last of it has been sent.
struct LargeFile {
    content: Vec<u8>,
    _room: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for LargeFile {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

pub async fn file(app: &App, id: ClusterId, name: &str) -> Result<Option<Content>> {
    let Some(size) = app.engine.store.file_size(Owner::Cluster(id), name).await? else { return Ok(None) };
    if size <= PIECE as u64 {
        return Ok(app.engine.file(id, name).await?.map(Content::of));
    }
    let room = tokio::time::timeout(PATIENCE, ROOM.acquire_many(size.min(LARGEST_LOG as u64) as u32)).await;
    let room = room.ok().and_then(Result::ok).ok_or_else(|| busy("the server is sending too many large logs"))?;
    let content = app.engine.file(id, name).await?;
    Ok(content.map(|content| Content::of(Bytes::from_owner(LargeFile { content, _room: room }))))
}

/// Those of a host or, with none, of the controller.
pub async fn logs(app: &App, id: ClusterId, host: Option<HostKey>) -> Result<Option<Content>> {
    let Some(index) = app.engine.file(id, &file::log_index(host)).await? else {
        return file(app, id, &file::logs(host)).await;
    };
    let LogIndex { upload, pieces, size } = serde_json::from_slice(&index).map_err(anyhow::Error::from)?;
    let app = app.clone();
    let read = move |number: u64| {
        let app = app.clone();
        let name = format!("{}{number}", file::log_pieces(host, &upload));
        async move { app.engine.file(id, &name).await?.map(Bytes::from).ok_or_else(changed) }
    };
    Ok(Some(Content::new(size, stream::iter(0..pieces).then(read))))
}
