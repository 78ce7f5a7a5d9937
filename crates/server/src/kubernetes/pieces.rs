//! A cluster's large files, which the store keeps as numbered pieces in one folder.

use std::io;

use axum::body::Bytes;
use formwork_api::{ClusterId, snapshot::PIECE};
use formwork_core::FileChange;
use formwork_store::Owner;
use futures_util::{Stream, StreamExt, stream};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt},
};
use tokio_util::io::StreamReader;

use crate::{
    App,
    error::{Error, Result},
};

/// Twice the most that etcd holds.
pub const LARGEST: u64 = 16 << 30;

pub struct Pieces {
    pub app: App,
    pub cluster: ClusterId,
    pub folder: String,
}

pub fn unspoolable(error: io::Error) -> Error {
    Error::Unavailable(format!("cannot take the file in: {error}"))
}

/// Copies an upload to a file that has no name, so that it can be checked before it is stored. The file is at its start.
pub async fn spool(app: &App, content: impl Stream<Item = io::Result<Bytes>> + Unpin) -> Result<std::fs::File> {
    let copy = async {
        let mut file = File::from_std(tempfile::tempfile_in(&app.settings.data_dir)?);
        tokio::io::copy(&mut StreamReader::new(content).take(LARGEST), &mut file).await?;
        file.flush().await?;
        file.rewind().await?;
        io::Result::Ok(file.into_std().await)
    };
    copy.await.map_err(unspoolable)
}

impl Pieces {
    pub async fn put(&self, number: u64, content: Vec<u8>) -> Result<()> {
        let piece = FileChange::Put { name: format!("{}{number}", self.folder), content };
        Ok(self.app.engine.store.change_piece(Owner::Cluster(self.cluster), piece).await?)
    }

    pub async fn put_all(&self, file: std::fs::File, size: u64) -> Result<()> {
        let mut file = File::from_std(file);
        file.rewind().await.map_err(unspoolable)?;
        for number in 0..size.div_ceil(PIECE as u64) {
            let mut piece = Vec::new();
            (&mut file).take(PIECE as u64).read_to_end(&mut piece).await.map_err(unspoolable)?;
            self.put(number, piece).await?;
        }
        Ok(())
    }

    pub fn read(self, size: u64) -> impl Stream<Item = io::Result<Bytes>> {
        let Self { app, cluster, folder } = self;
        stream::iter(0..size.div_ceil(PIECE as u64)).then(move |number| {
            let app = app.clone();
            let name = format!("{folder}{number}");
            async move {
                let piece = app.engine.file(cluster, &name).await.map_err(io::Error::other)?;
                piece.map(Bytes::from).ok_or(io::ErrorKind::UnexpectedEof.into())
            }
        })
    }
}
