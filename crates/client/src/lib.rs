//! Talking to a Formwork server: finding it, trusting it, and reading its errors.
//!
//! The agent, the lab and the command line share this. It knows no routes beyond `/ca.pem`.

pub mod local;
pub mod paste;
mod trust;

use std::time::Duration;

use formwork_api::installer::FieldError;
pub use reqwest::{self, Method, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
pub use trust::{Trust, pin_of};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{url} is not a server address: write it as http://HOST:PORT or https://HOST:PORT")]
    BadUrl { url: String },
    #[error("cannot reach the server at {url}")]
    Unreachable { url: String, source: reqwest::Error },
    #[error("cannot trust the server: {0}")]
    Untrusted(String),
    #[error("{reason}")]
    Refused { status: StatusCode, reason: String, errors: Vec<FieldError> },
    #[error("cannot read the server's reply")]
    BadReply(#[source] reqwest::Error),
}

impl Error {
    /// The HTTP status, if the server answered with a refusal.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

/// Gives TLS its crypto provider. Call it before building any TLS configuration.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it keeps the build and the binary small")]
pub fn install_tls_provider() {
    // An error means that a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A builder for any HTTP client of the project.
pub fn http_builder() -> reqwest::ClientBuilder {
    install_tls_provider();
    reqwest::Client::builder().connect_timeout(Duration::from_secs(10))
}

/// Any status but a success becomes [`Error::Refused`] with the server's own words.
pub async fn require_success(response: Response) -> Result<Response, Error> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body: serde_json::Value = response.json().await.unwrap_or_default();
    let said = ["message", "reason"].iter().find_map(|key| body[key].as_str());
    let reason = said.map_or_else(|| format!("the server answered {status}"), Into::into);
    let errors = serde_json::from_value(body["errors"].clone()).unwrap_or_default();
    Err(Error::Refused { status, reason, errors })
}

/// One server, with the token to show it.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: Option<String>,
    trusts_own_ca: bool,
}

impl Client {
    /// Contacts the server only when `trust` is a pin.
    pub async fn new(url: &str, token: Option<String>, trust: Trust) -> Result<Self, Error> {
        let url = url.trim().trim_end_matches('/').to_owned();
        if !url::Url::parse(&url).is_ok_and(|parsed| matches!(parsed.scheme(), "http" | "https")) {
            return Err(Error::BadUrl { url });
        }
        let trusts_own_ca = !matches!(trust, Trust::System);
        let http = trust.client(&url).await?;
        Ok(Self { http, url, token: token.map(|token| token.trim().to_owned()), trusts_own_ca })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Whether the server is trusted for its own CA, and not for one of this machine's.
    pub fn trusts_own_ca(&self) -> bool {
        self.trusts_own_ca
    }

    /// Starts a request for `path`, which begins with a slash. Finish it with [`Self::send`] or [`Self::read`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Sends a request; any status but a success becomes [`Error::Refused`] with the server's own words.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        require_success(self.exchange(request).await?).await
    }

    /// Sends a request, and gives the reply whatever its status.
    pub async fn exchange(&self, request: RequestBuilder) -> Result<Response, Error> {
        request
            .send()
            .await
            .map_err(|source| Error::Unreachable { url: self.url.clone(), source: source.without_url() })
    }

    /// Sends a request and reads its JSON reply.
    pub async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        self.send(request).await?.json().await.map_err(|error| Error::BadReply(error.without_url()))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.read(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.read(self.request(Method::POST, path).json(body)).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.read(self.request(Method::PATCH, path).json(body)).await
    }
}
