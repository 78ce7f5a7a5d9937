//! Lists and watches on a cluster's API. Nothing here writes.

use std::{error::Error, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    Certificate, Identity, Proxy, Response, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
use serde_json::Value;

use crate::{ConfigError, Kubeconfig};

pub const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";

const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// The most that one list or one event may take.
const REPLY_LIMIT: usize = 64 << 20;
/// A watch is asked to end after this long. One that outlasts it is on a connection that died without a sign.
const WATCH_SECONDS: u64 = 20;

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
    http: reqwest::Client,
    /// Where requests go. It differs from `server` when the certificate has another name.
    base: String,
    server: String,
}

/// Answers every lookup with the addresses of one host.
struct Redirect(String);

impl Resolve for Redirect {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}

fn headers(config: &Kubeconfig) -> Result<HeaderMap, ConfigError> {
    let user = &config.user;
    let basic = user.username.as_ref().map(|name| format!("{name}:{}", user.password.as_deref().unwrap_or_default()));
    let bearer = user.token.as_ref().map(|token| format!("Bearer {}", token.trim()));
    let credentials = bearer.or(basic.map(|pair| format!("Basic {}", STANDARD.encode(pair))));
    let pairs = (credentials.iter().map(|value| (AUTHORIZATION.as_str(), value)))
        .chain(user.impersonate.iter().map(|name| ("impersonate-user", name)))
        .chain(user.as_groups.iter().map(|group| ("impersonate-group", group)));
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let unsendable = |_| ConfigError("the kubeconfig's user holds a line break or a control character".to_owned());
        let mut value = HeaderValue::from_str(value).map_err(unsendable)?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}

impl Remote {
    /// Contacts nothing yet.
    pub fn new(config: &Kubeconfig) -> Result<Self, ConfigError> {
        let (cluster, user) = (&config.cluster, &config.user);
        let bad = |what: &str| ConfigError(format!("the kubeconfig{what}"));
        let paths = [&cluster.certificate_authority, &user.client_certificate, &user.client_key, &user.token_file];
        if paths.iter().any(|path| path.is_some()) {
            return Err(bad(" names a file: put its content in, as `kubectl config view --flatten --minify` does"));
        } else if user.exec.is_some() || user.auth_provider.is_some() {
            return Err(bad(" gets its credentials from a plugin: use one with a token or a client certificate"));
        }
        let url = Url::parse(cluster.server.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.filter(|url| url.username().is_empty()).ok_or(bad("'s server must be https://HOST:PORT"))?;
        let server = url.as_str().trim_end_matches('/').to_owned();
        let decode = |field: &str, data: &str| {
            let data: String = data.split_whitespace().collect();
            STANDARD.decode(data).map_err(|_| bad(&format!("'s {field} is not base64")))
        };

        let mut builder = formwork_client::http_builder()
            .default_headers(headers(config)?)
            .user_agent(concat!("formwork/", env!("CARGO_PKG_VERSION")))
            // A host that has lost its power closes nothing, so ask it now and then.
            .tcp_keepalive(Duration::from_secs(5))
            .tcp_keepalive_interval(Duration::from_secs(2))
            .tcp_keepalive_retries(3)
            .redirect(reqwest::redirect::Policy::none());
        if cluster.insecure_skip_tls_verify {
            builder = builder.tls_danger_accept_invalid_certs(true);
        } else if let Some(data) = &cluster.certificate_authority_data {
            let bundle = Certificate::from_pem_bundle(&decode("certificate-authority-data", data)?).ok();
            let bundle = bundle.filter(|bundle| !bundle.is_empty());
            builder = builder.tls_certs_only(bundle.ok_or(bad("'s certificate authority holds no PEM certificate"))?);
        } else if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        match (&user.client_certificate_data, &user.client_key_data) {
            (Some(certificate), Some(key)) => {
                let pem =
                    [decode("client-certificate-data", certificate)?, decode("client-key-data", key)?].join(&b'\n');
                builder = builder.identity(Identity::from_pem(&pem).map_err(|_| bad("'s client key is not PEM"))?);
            }
            (None, None) => {}
            _ => return Err(bad(" needs both a client certificate and its key")),
        }
        if let Some(proxy) = &cluster.proxy_url {
            builder = builder.proxy(Proxy::all(proxy).map_err(|_| bad("'s proxy-url is not a URL"))?);
        }
        if let Some(name) = &cluster.tls_server_name {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let unusable = || bad("'s tls-server-name must be a DNS name, and cannot go with proxy-url");
            url.set_host(Some(name)).map_err(|_| unusable())?;
            url.domain().filter(|_| cluster.proxy_url.is_none()).ok_or_else(unusable)?;
            builder = builder.no_proxy().dns_resolver(Redirect(host));
        }
        let http = builder.build().map_err(|error| bad(&format!(" cannot be used: {}", root_cause(&error))))?;
        Ok(Self { http, base: url.as_str().trim_end_matches('/').to_owned(), server })
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    fn unreachable(&self, error: &reqwest::Error) -> RemoteError {
        let why = if error.is_timeout() { "it does not answer in time".to_owned() } else { root_cause(error) };
        RemoteError::Unreachable { server: self.server.clone(), why }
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

    async fn get(&self, path: &str, query: &[(&str, &str)], timeout: Duration) -> Result<Events, RemoteError> {
        let request = self.http.get(format!("{}{path}", self.base)).query(query).header("accept", "application/json");
        let response = request.timeout(timeout).send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        let body = Events { remote: self.clone(), response, buffer: Vec::new() };
        match status.is_success() {
            true => Ok(body),
            false => Err(self.refused(status.as_u16(), &body.whole().await.unwrap_or_default())),
        }
    }

    /// A list, with its `items` and its `metadata.resourceVersion`.
    pub async fn list(&self, path: &str) -> Result<Value, RemoteError> {
        let list = self.get(path, &[], REPLY_TIMEOUT).await?.whole().await?;
        match list["items"].is_array() && list["metadata"]["resourceVersion"].is_string() {
            true => Ok(list),
            false => Err(self.garbled("its reply is not a list")),
        }
    }

    /// The changes after `version`, for some seconds. Watch again when they end.
    pub async fn watch(&self, path: &str, version: &str) -> Result<Events, RemoteError> {
        let seconds = WATCH_SECONDS.to_string();
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        self.get(path, &query, Duration::from_secs(WATCH_SECONDS + 5)).await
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
    response: Response,
    buffer: Vec<u8>,
}

impl Events {
    /// Whether there was more to read.
    async fn fill(&mut self) -> Result<bool, RemoteError> {
        let chunk = self.response.chunk().await.map_err(|error| self.remote.unreachable(&error))?;
        self.buffer.extend_from_slice(chunk.as_deref().unwrap_or_default());
        match self.buffer.len() > REPLY_LIMIT {
            true => Err(self.remote.garbled("its reply is too large")),
            false => Ok(chunk.is_some()),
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
