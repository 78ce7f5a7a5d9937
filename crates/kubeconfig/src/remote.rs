//! Lists and watches on a cluster's API. Nothing here writes.
//!
//! Replies are read here, since `kube` would take one of any size, and would repeat a stranger's page in its errors.

use std::{error::Error, time::Duration};

use http_body_util::BodyExt;
use kube::{
    api::{ListParams, WatchParams},
    client::Body,
    core::Request,
};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::{ConfigError, Kubeconfig, client};

pub const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";

const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// The most that one list or one event may take.
const REPLY_LIMIT: usize = 64 << 20;
/// A watch is asked to end after this long. One that outlasts it is on a connection that died without a sign.
const WATCH_SECONDS: u32 = 10;

type Prepared = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("cannot reach {server}: {why}")]
    Unreachable { server: String, why: String },
    #[error("{server} answered {code}: {message}")]
    Refused { server: String, code: u16, message: String },
    #[error("{server} does not answer as a Kubernetes API: {why}")]
    Garbled { server: String, why: &'static str },
}

impl RemoteError {
    /// The status, if the server answered with a refusal.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Remote {
    client: kube::Client,
    server: String,
}

impl Remote {
    /// Contacts nothing yet, but needs a Tokio runtime.
    pub fn new(config: &Kubeconfig) -> Result<Self, ConfigError> {
        let (client, server) = client::connect(config)?;
        Ok(Self { client, server })
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// Waits for a step of an exchange.
    async fn until<T>(&self, deadline: Instant, step: impl Future<Output = kube::Result<T>>) -> Result<T, RemoteError> {
        let why = match timeout_at(deadline, step).await {
            Ok(Ok(outcome)) => return Ok(outcome),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => "it does not answer in time".to_owned(),
        };
        Err(RemoteError::Unreachable { server: self.server.clone(), why })
    }

    fn garbled(&self, why: &'static str) -> RemoteError {
        RemoteError::Garbled { server: self.server.clone(), why }
    }

    /// Repeats only a Kubernetes error's own words, so that this is no way to read other servers' pages.
    fn refused(&self, code: u16, status: &Value) -> RemoteError {
        let said = status["message"].as_str().filter(|_| status["kind"] == "Status");
        let message = match (code, said) {
            (401, _) => "the kubeconfig's credentials are not valid".to_owned(),
            (404, _) => "it serves no ClusterOperators".to_owned(),
            (_, said) => format!("{:.500}", said.unwrap_or("it gave no reason")),
        };
        RemoteError::Refused { server: self.server.clone(), code, message }
    }

    async fn send(&self, request: Prepared, timeout: Duration) -> Result<Events, RemoteError> {
        let deadline = Instant::now() + timeout;
        let request = request.map_err(|_| self.garbled("its resource version cannot be sent back"))?;
        let response = self.until(deadline, self.client.send(request.map(Body::from))).await?;
        let status = response.status();
        let body = Events { remote: self.clone(), body: response.into_body(), deadline, buffer: Vec::new() };
        match status.is_success() {
            true => Ok(body),
            false => Err(self.refused(status.as_u16(), &body.whole().await.unwrap_or_default())),
        }
    }

    /// A list, with its `items` and its `metadata.resourceVersion`.
    pub async fn list(&self, path: &str) -> Result<Value, RemoteError> {
        let list = self.send(Request::new(path).list(&ListParams::default()), REPLY_TIMEOUT).await?.whole().await?;
        match list["items"].is_array() && list["metadata"]["resourceVersion"].is_string() {
            true => Ok(list),
            false => Err(self.garbled("its reply is not a list")),
        }
    }

    /// The changes after `version`, for some seconds. Watch again when they end.
    pub async fn watch(&self, path: &str, version: &str) -> Result<Events, RemoteError> {
        let request = Request::new(path).watch(&WatchParams::default().timeout(WATCH_SECONDS), version);
        self.send(request, Duration::from_secs((WATCH_SECONDS + 5).into())).await
    }
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// The body of a reply.
pub struct Events {
    remote: Remote,
    body: Body,
    deadline: Instant,
    buffer: Vec<u8>,
}

impl Events {
    /// Whether there was more to read.
    async fn fill(&mut self) -> Result<bool, RemoteError> {
        let frame = self.remote.until(self.deadline, async { self.body.frame().await.transpose() }).await?;
        if let Some(bytes) = frame.as_ref().and_then(|frame| frame.data_ref()) {
            self.buffer.extend_from_slice(bytes);
        }
        match self.buffer.len() > REPLY_LIMIT {
            true => Err(self.remote.garbled("its reply is too large")),
            false => Ok(frame.is_some()),
        }
    }

    async fn whole(mut self) -> Result<Value, RemoteError> {
        while self.fill().await? {}
        serde_json::from_slice(&self.buffer).map_err(|_| self.remote.garbled("its reply is not JSON"))
    }

    /// The next event, or `None` when the watch has ended. An `ERROR` event is a refusal.
    pub async fn next(&mut self) -> Result<Option<Value>, RemoteError> {
        let mut searched = 0;
        let end = loop {
            if let Some(offset) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                break searched + offset;
            }
            searched = self.buffer.len();
            if !self.fill().await? {
                return Ok(None);
            }
        };
        let line: Vec<u8> = self.buffer.drain(..=end).collect();
        let event: Value = serde_json::from_slice(&line).map_err(|_| self.remote.garbled("an event is not JSON"))?;
        if event["type"] == "ERROR" {
            let code = event["object"]["code"].as_u64().and_then(|code| code.try_into().ok());
            return Err(self.remote.refused(code.unwrap_or(500), &event["object"]));
        }
        Ok(Some(event))
    }
}
