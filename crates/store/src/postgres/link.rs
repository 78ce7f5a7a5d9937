//! One connection to PostgreSQL, made again when it is next needed. Statements of many tasks are pipelined on it.

use std::{collections::HashMap, error::Error as _, future::poll_fn, sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, Notify},
    time::Instant,
};
use tokio_postgres::{AsyncMessage, Client, Row, Statement, error::SqlState, types::ToSql};
use tokio_util::sync::CancellationToken;

use super::DatabaseUrl;
use crate::Error;

/// After a failed attempt to connect, callers get its error for this long.
const RETRY: Duration = Duration::from_millis(250);
const CONNECT_TIME: Duration = Duration::from_secs(15);
/// A frozen replica must not keep the others waiting for ever.
const SETUP: &str = "SET search_path = formwork; SET idle_in_transaction_session_timeout = '30s';";

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), error.source()) {
            (Some(refusal), _) if *refusal.code() == SqlState::DISK_FULL => Self::Full,
            (Some(refusal), _) => Self::Failed(refusal.message().into()),
            (None, Some(cause)) => Self::Failed(format!("{error}: {cause}")),
            (None, None) => Self::Failed(error.to_string()),
        }
    }
}

/// News of other replicas' commits.
pub struct Notices {
    /// The payload of this replica's own notifications, which tell it nothing.
    pub own: String,
    pub arrived: Notify,
}

impl Default for Notices {
    fn default() -> Self {
        Self { own: uuid::Uuid::new_v4().to_string(), arrived: Notify::new() }
    }
}

pub struct Session {
    pub client: Client,
    /// Cancelled when the connection ends, and with it every lock that it held.
    pub ended: CancellationToken,
    prepared: parking_lot::Mutex<HashMap<&'static str, Statement>>,
}

impl Session {
    pub async fn connect(url: &DatabaseUrl, setup: &str, notices: Arc<Notices>) -> Result<Self, Error> {
        let connected = tokio::time::timeout(CONNECT_TIME, url.config.connect(url.tls.clone())).await;
        let (client, mut connection) = connected.map_err(|_| Error::Failed(format!("{url} does not answer")))??;
        let ended = CancellationToken::new();
        let guard = ended.clone().drop_guard();
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notification(notice) if notice.payload() != notices.own) {
                    notices.arrived.notify_one();
                }
            }
            drop(guard);
        }));
        client.batch_execute(&format!("{SETUP}{setup}")).await?;
        Ok(Self { client, ended, prepared: parking_lot::Mutex::default() })
    }

    pub async fn prepared(&self, sql: &'static str) -> Result<Statement, Error> {
        if let Some(statement) = self.prepared.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.prepared.lock().insert(sql, statement.clone());
        Ok(statement)
    }

    pub async fn run(&self, sql: &'static str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Error> {
        Ok(self.client.query(&self.prepared(sql).await?, values).await?)
    }
}

enum State {
    New,
    Up(Arc<Session>),
    Down(Error, Instant),
}

pub struct Link {
    url: DatabaseUrl,
    setup: String,
    pub notices: Arc<Notices>,
    state: Mutex<State>,
}

impl Link {
    /// `setup` runs on each new connection.
    pub fn new(url: &DatabaseUrl, setup: &str) -> Self {
        Self { url: url.clone(), setup: setup.into(), notices: Arc::default(), state: Mutex::new(State::New) }
    }

    pub async fn session(&self) -> Result<Arc<Session>, Error> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Up(session) if !session.ended.is_cancelled() => return Ok(session.clone()),
            State::Down(error, since) if since.elapsed() < RETRY => return Err(error.clone()),
            _ => {}
        }
        let made = Session::connect(&self.url, &self.setup, self.notices.clone()).await.map(Arc::new);
        *state = made.clone().map_or_else(|error| State::Down(error, Instant::now()), State::Up);
        made
    }

    /// A database that hangs keeps its connections open, so one that takes longer than `patience` is ended here.
    pub async fn run(
        &self,
        patience: Duration,
        sql: &'static str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Error> {
        let session = self.session().await?;
        tokio::time::timeout(patience, session.run(sql, values)).await.unwrap_or_else(|_| {
            session.ended.cancel();
            Err(Error::Failed(format!("{} does not answer", self.url)))
        })
    }
}
