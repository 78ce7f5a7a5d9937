//! The agent's line to the Formwork server. Every request carries the token and is signed with the host's key.

use std::{net::IpAddr, sync::Arc, time::Duration};

use formwork_api::{
    admin::Enrolment,
    agent::{Registration, StepReply, Steps},
    node::{KEY_HEADER, NodeReport, SIGNATURE_HEADER, signed_text},
};
use formwork_client::{Client, Error, Method, RequestBuilder, Response, Trust, reqwest::Url};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::identity::Identity;

const VERSION: &str = concat!("formwork:", env!("CARGO_PKG_VERSION"));
const PATIENCE: Duration = Duration::from_secs(20);
/// The server holds a poll for 30 s at most.
const POLL_PATIENCE: Duration = Duration::from_secs(45);

pub struct Server {
    enrolment: Enrolment,
    pub identity: Identity,
    line: Mutex<Arc<Line>>,
    /// The members on which a backup of the server may have been restored.
    pub standbys: Mutex<Vec<IpAddr>>,
}

struct Line {
    url: String,
    /// Made on first use, because checking a pin needs the server to be up.
    client: OnceCell<Client>,
}

impl Server {
    pub fn new(enrolment: Enrolment, identity: Identity) -> Self {
        let line = Mutex::new(Arc::new(Line { url: enrolment.url.clone(), client: OnceCell::new() }));
        Self { enrolment, identity, line, standbys: Mutex::default() }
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
        self.submit(Method::POST, &self.hosts(), &self.registration()).await
    }

    pub async fn poll(&self, after: Option<&str>) -> Result<Steps, Error> {
        let now = jiff::Timestamp::now().as_second().to_string();
        let query: Vec<(&str, &str)> =
            [("timestamp", now.as_str())].into_iter().chain(Some("after").zip(after)).collect();
        let (client, request) = self.signed(Method::GET, &self.instructions(), &query, Vec::new()).await?;
        client.read(request.timeout(POLL_PATIENCE)).await
    }

    pub async fn reply(&self, reply: &StepReply) -> Result<(), Error> {
        self.submit(Method::POST, &self.instructions(), reply).await
    }

    pub async fn report(&self, report: &NodeReport) -> Result<(), Error> {
        self.submit(Method::PUT, &self.node("report"), report).await
    }

    /// The spec as it was sent, so that fields of a newer server are kept too.
    pub async fn spec(&self) -> Result<Vec<u8>, Error> {
        let (client, request) = self.signed(Method::GET, &self.node("spec"), &[], Vec::new()).await?;
        let body = client.send(request.timeout(PATIENCE)).await?.bytes().await;
        Ok(body.map_err(|error| Error::BadReply(error.without_url()))?.into())
    }

    /// Has no time limit: the caller watches for a stall.
    pub async fn release_file(&self, path: &str) -> Result<Response, Error> {
        let (client, request) =
            self.signed(Method::GET, &self.node(&format!("release/{path}")), &[], Vec::new()).await?;
        client.send(request).await
    }

    fn registration(&self) -> Registration {
        Registration { host_id: self.identity.host_id, discovery_agent_version: Some(VERSION.into()) }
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
        let body = serde_json::to_vec(body).unwrap_or_default();
        let (client, request) = self.signed(method, path, &[], body).await?;
        let response = client.send(request.header("content-type", "application/json").timeout(PATIENCE)).await?;
        // Reading the reply to its end lets the connection be used again.
        response.bytes().await.map(drop).map_err(|error| Error::BadReply(error.without_url()))
    }

    async fn signed(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<(Client, RequestBuilder), Error> {
        let line = self.line.lock().clone();
        let (url, client) = (&line.url, line.client.get_or_try_init(|| self.connect(&line.url)).await?.clone());
        // The signature covers the target as it is sent, so it is encoded first.
        let mut target = Url::parse(url).map_err(|_| Error::BadUrl { url: url.clone() })?;
        target.set_path(path);
        let target = match query {
            [] => target.path().to_owned(),
            _ => {
                target.query_pairs_mut().extend_pairs(query);
                format!("{}?{}", target.path(), target.query().unwrap_or_default())
            }
        };
        let signature = self.identity.sign(&signed_text(method.as_str(), &target, &body));
        let request = client.request(method, &target).header(KEY_HEADER, self.identity.public_key());
        let request = request.header(SIGNATURE_HEADER, signature).header("discovery_agent_version", VERSION);
        Ok((client, if body.is_empty() { request } else { request.body(body) }))
    }
}
