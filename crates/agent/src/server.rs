//! The agent's line to the Formwork server. Every request carries the token and is signed with the host's key.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use formwork_api::{
    admin::{Enrolment, Program, ServerAddress},
    agent::{Registration, StepReply, Steps},
    node::{
        AGENT_VERSION, NodeReport,
        history::Position,
        inquiry::Answer,
        signature::{KEY_HEADER, SIGNATURE_HEADER, STAMP_HEADER, Stamp, TIME_HEADER, signed_text},
        snapshots::LocalSnapshot,
    },
    snapshot::SnapshotId,
};
use formwork_client::{Client, Error, Method, Response, StatusCode, Trust, reqwest::Url};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, OnceCell, watch};

use crate::identity::Identity;

const PATIENCE: Duration = Duration::from_secs(20);
/// The server holds a poll for 30 s at most.
const POLL_PATIENCE: Duration = Duration::from_secs(45);

const UPLOAD_PATIENCE: Duration = Duration::from_secs(600);

pub struct Server {
    enrolment: Enrolment,
    pub identity: Identity,
    line: Mutex<Arc<Line>>,
    /// The server's time as it last told it, and when that was.
    clock: Mutex<Option<(Timestamp, Instant)>>,
    /// The members on which a backup of the server may have been restored.
    pub standbys: Mutex<Vec<IpAddr>>,
    /// Whether the last registration or poll succeeded.
    was_known: AtomicBool,
    /// Told when the server has removed this host.
    pub removal: Notify,
    /// Set when another server has adopted the cluster.
    pub successor: watch::Sender<Option<ServerAddress>>,
}

struct Line {
    url: String,
    /// Made on first use, because checking a pin needs the server to be up.
    client: OnceCell<Client>,
}

impl Server {
    pub fn new(enrolment: Enrolment, identity: Identity) -> Self {
        let line = Mutex::new(Arc::new(Line { url: enrolment.url.clone(), client: OnceCell::new() }));
        Self {
            enrolment,
            identity,
            line,
            clock: Mutex::default(),
            standbys: Mutex::default(),
            was_known: AtomicBool::new(false),
            removal: Notify::new(),
            successor: watch::Sender::default(),
        }
    }

    pub fn knows_this_host(&self) -> bool {
        self.was_known.load(Ordering::Relaxed)
    }

    pub fn is_at(&self, address: &ServerAddress) -> bool {
        self.enrolment.url == address.url && self.enrolment.ca_pin == address.ca_pin
    }

    /// The server's `host:port`.
    pub fn authority(&self) -> Option<String> {
        let url = Url::parse(&self.line.lock().url).ok()?;
        Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
    }

    /// Looks for the server at its first address and, on the same port, at each standby. Only one that holds the pinned
    /// CA's key is taken for it.
    pub async fn relocate(&self) {
        let at = |address: &IpAddr| {
            let mut url = Url::parse(&self.enrolment.url).ok().filter(|_| self.enrolment.ca_pin.is_some())?;
            url.set_ip_host(*address).ok().map(|()| url.as_str().trim_end_matches('/').to_owned())
        };
        let mut urls: Vec<String> =
            self.standbys.lock().iter().filter_map(at).chain([self.enrolment.url.clone()]).collect();
        urls.retain(|url| *url != self.line.lock().url);
        let found = urls.into_iter().map(|url| {
            Box::pin(async move {
                let client = self.connect(&url).await?;
                client.send(client.request(Method::GET, "/ready")).await?;
                Ok::<_, Error>(Line { url, client: client.into() })
            })
        });
        let found: Vec<_> = found.collect();
        if !found.is_empty()
            && let Ok(Ok((line, _))) =
                tokio::time::timeout(Duration::from_secs(2), futures_util::future::select_ok(found)).await
        {
            tracing::info!("the server is at {} now", line.url);
            *self.line.lock() = Arc::new(line);
        }
    }

    async fn connect(&self, url: &str) -> Result<Client, Error> {
        let Enrolment { token, ca_pin, .. } = &self.enrolment;
        let client = Client::new(url, token.clone(), ca_pin.clone().map_or(Trust::System, Trust::Pin));
        let stalled = |_| Error::Untrusted("it did not send its CA in time".into());
        tokio::time::timeout(PATIENCE, client).await.map_err(stalled)?
    }

    pub async fn request_join(&self) -> Result<(), Error> {
        self.submit(Method::POST, &self.node("join"), &self.registration()).await
    }

    pub async fn register(&self) -> Result<(), Error> {
        let outcome = self.submit(Method::POST, &self.hosts(), &self.registration()).await;
        self.was_known.store(outcome.is_ok(), Ordering::Relaxed);
        outcome
    }

    pub async fn poll(&self, after: Option<&str>, position: Option<Position>) -> Result<Steps, Error> {
        let mut query = vec![("timestamp", Timestamp::now().as_second().to_string())];
        query.extend(after.map(|after| ("after", after.to_owned())));
        query.extend(position.map(|position| ("position", position.to_string())));
        let call = Call { query, patience: Some(POLL_PATIENCE), ..Call::get(self.instructions()) };
        let outcome = self.send(call).await;
        let was_known = self.was_known.swap(outcome.is_ok(), Ordering::Relaxed);
        let status = outcome.as_ref().err().and_then(Error::status);
        let is_refused = matches!(status, Some(StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED));
        // A server that was restored from a backup may not know the host either, but a call has failed in between.
        if was_known && is_refused && self.denies_knowing_this_host().await {
            self.removal.notify_one();
        }
        outcome?.json().await.map_err(unreadable)
    }

    /// Asks a route that takes no token. Only the server's own answer counts, and not that of a proxy before it.
    async fn denies_knowing_this_host(&self) -> bool {
        let line = self.line.lock().clone();
        let Some(client) = line.client.get() else { return false };
        let answer = self.attempt(client, &Call::get(self.node("spec"))).await;
        answer
            .is_ok_and(|answer| answer.status() == StatusCode::NOT_FOUND && answer.headers().contains_key(TIME_HEADER))
    }

    pub async fn reply(&self, reply: &StepReply) -> Result<(), Error> {
        self.submit(Method::POST, &self.instructions(), reply).await
    }

    pub async fn report(&self, report: &NodeReport) -> Result<(), Error> {
        self.submit(Method::PUT, &self.node("report"), report).await
    }

    pub async fn answer(&self, inquiry: &str, answer: &Answer) -> Result<(), Error> {
        self.submit(Method::PUT, &self.node(&format!("answers/{inquiry}")), answer).await
    }

    /// The spec as it was sent, so that fields of a newer server are kept too.
    pub async fn spec(&self) -> Result<Vec<u8>, Error> {
        Ok(self.send(Call::get(self.node("spec"))).await?.bytes().await.map_err(unreadable)?.into())
    }

    /// Has no time limit: the caller watches for a stall.
    async fn download(&self, path: String) -> Result<Response, Error> {
        self.send(Call { patience: None, ..Call::get(path) }).await
    }

    pub async fn release_file(&self, version: &str, path: &str) -> Result<Response, Error> {
        self.download(self.node(&format!("releases/{version}/{path}"))).await
    }

    pub async fn image_archive(&self, number: u32) -> Result<Response, Error> {
        self.download(self.node(&format!("images/{number}"))).await
    }

    pub async fn snapshot(&self, id: SnapshotId) -> Result<Response, Error> {
        self.download(self.node(&format!("snapshots/{id}"))).await
    }

    /// The server's own, with its description.
    pub async fn program(&self) -> Result<(Program, Response), Error> {
        let described = self.send(Call::get("/program.json".into())).await?.json().await.map_err(unreadable)?;
        Ok((described, self.download("/program".into()).await?))
    }

    pub async fn put_snapshot_piece(&self, id: SnapshotId, number: u64, body: Vec<u8>) -> Result<(), Error> {
        let path = self.node(&format!("snapshots/{id}/{number}"));
        let call = Call { method: Method::PUT, body, media_type: "application/octet-stream", ..Call::get(path) };
        self.send(Call { patience: Some(UPLOAD_PATIENCE), ..call }).await.map(drop)
    }

    /// The server reads all of it before it answers.
    pub async fn finish_snapshot(&self, snapshot: &LocalSnapshot) -> Result<(), Error> {
        let body = serde_json::to_vec(snapshot).unwrap_or_default();
        let call = Call { method: Method::PUT, body, ..Call::get(self.node(&format!("snapshots/{}", snapshot.id))) };
        self.send(Call { patience: Some(UPLOAD_PATIENCE), ..call }).await.map(drop)
    }

    fn registration(&self) -> Registration {
        Registration { host_id: self.identity.host_id, discovery_agent_version: Some(AGENT_VERSION.into()) }
    }

    fn hosts(&self) -> String {
        format!("/v2/infra-envs/{}/hosts", self.enrolment.infra_env_id)
    }

    fn instructions(&self) -> String {
        format!("{}/{}/instructions", self.hosts(), self.identity.host_id)
    }

    fn node(&self, rest: &str) -> String {
        format!("/v1/nodes/{}/{}/{rest}", self.enrolment.infra_env_id, self.identity.host_id)
    }

    async fn submit(&self, method: Method, path: &str, body: &impl Serialize) -> Result<(), Error> {
        let call = Call { method, body: serde_json::to_vec(body).unwrap_or_default(), ..Call::get(path.into()) };
        // Reading the reply to its end lets the connection be used again.
        self.send(call).await?.bytes().await.map(drop).map_err(unreadable)
    }

    /// A request whose stamp is out of date is refused with the server's time, and then made once more.
    async fn send(&self, call: Call) -> Result<Response, Error> {
        let line = self.line.lock().clone();
        let client = line.client.get_or_try_init(|| self.connect(&line.url)).await?;
        let mut response = self.attempt(client, &call).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = self.attempt(client, &call).await?;
        }
        formwork_client::require_success(response).await
    }

    async fn attempt(&self, client: &Client, call: &Call) -> Result<Response, Error> {
        let target = call.target(client.url())?;
        let stamp = Stamp { time: self.time_there(), nonce: uuid::Uuid::new_v4() };
        let signature = self.identity.sign(&signed_text(stamp, call.method.as_str(), &target, &call.body));
        let mut request = client
            .request(call.method.clone(), &target)
            .header(KEY_HEADER, self.identity.public_key())
            .header(STAMP_HEADER, stamp.to_string())
            .header(SIGNATURE_HEADER, signature)
            .header("discovery_agent_version", AGENT_VERSION);
        if !call.body.is_empty() {
            request = request.header("content-type", call.media_type).body(call.body.clone());
        }
        if let Some(patience) = call.patience {
            request = request.timeout(patience);
        }
        let response = client.exchange(request).await?;
        if let Some(time) = response.headers().get(TIME_HEADER).and_then(|time| time.to_str().ok()?.parse().ok()) {
            *self.clock.lock() = Some((time, Instant::now()));
        }
        Ok(response)
    }

    /// This host's own clock is never used: if it were ahead, a request captured now would become good later.
    fn time_there(&self) -> Timestamp {
        let known = self.clock.lock().and_then(|(time, heard_at)| time.checked_add(heard_at.elapsed()).ok());
        known.unwrap_or(Timestamp::UNIX_EPOCH)
    }
}

/// A request, before it is signed.
struct Call {
    method: Method,
    path: String,
    query: Vec<(&'static str, String)>,
    body: Vec<u8>,
    media_type: &'static str,
    patience: Option<Duration>,
}

impl Call {
    fn get(path: String) -> Self {
        Self {
            method: Method::GET,
            path,
            query: Vec::new(),
            body: Vec::new(),
            media_type: "application/json",
            patience: Some(PATIENCE),
        }
    }

    /// The path with the query, encoded, since the signature covers them as they are sent.
    fn target(&self, server: &str) -> Result<String, Error> {
        let mut url = Url::parse(server).map_err(|_| Error::BadUrl { url: server.into() })?;
        url.set_path(&self.path);
        if self.query.is_empty() {
            return Ok(url.path().into());
        }
        url.query_pairs_mut().extend_pairs(&self.query);
        Ok(format!("{}?{}", url.path(), url.query().unwrap_or_default()))
    }
}

fn unreadable(error: formwork_client::reqwest::Error) -> Error {
    Error::BadReply(error.without_url())
}
