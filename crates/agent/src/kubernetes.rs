//! The agent's client of the Kubernetes API: `kube`, with a certificate that is renewed under it.
//!
//! Objects pass as JSON and into small types of the callers' own. `kube`'s typed resources would add megabytes of code
//! to a program whose memory is mostly code.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use http::{Method, header::CONTENT_TYPE};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tracing::{Dispatch, instrument::WithSubscriber};

use crate::state::StateDir;

/// In the `pki` directory.
pub const CLUSTER_CA: &str = "ca.crt";
pub const NODES: &str = "/api/v1/nodes";
/// The key of the label and of the taint of a control-plane node.
pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const JSON: &str = "application/json";
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the Kubernetes API cannot be asked: {0:#}")]
    Unanswered(anyhow::Error),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    fn refusal(status: kube::core::Status) -> Self {
        // The refusal of an eviction names the budget only among its causes.
        let mut causes = status.details.into_iter().flat_map(|details| details.causes);
        let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
        Self::Refused { code: status.code, message: budget.map_or(status.message, |cause| cause.message) }
    }
}

/// `None` if there is no such object.
pub fn unless_gone<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.code() == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
}

pub struct Api {
    url: String,
    /// A file with the certificates of the CAs to trust.
    ca: String,
    /// A file with a certificate and its key.
    identity: String,
    /// With the times at which those two files were written.
    client: Mutex<Option<([SystemTime; 2], kube::Client)>>,
}

impl Api {
    pub fn new(url: String, state: &StateDir, identity: String) -> Self {
        Self { url, ca: state.pki(CLUSTER_CA), identity, client: Mutex::default() }
    }

    /// Whether it is the API server of this very host.
    pub fn is_local(&self) -> bool {
        self.url.starts_with("https://127.0.0.1:")
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        parse(&self.send(Method::GET, path, JSON, String::new()).await?)
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, Error> {
        parse(&self.send(Method::POST, path, JSON, object.to_string()).await?)
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<Value, Error> {
        parse(&self.send(Method::PUT, path, JSON, object.to_string()).await?)
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<(), Error> {
        self.send(Method::PATCH, path, "application/merge-patch+json", patch.to_string()).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        self.send(Method::DELETE, path, JSON, String::new()).await.map(drop)
    }

    /// Deletes the object with this uid and what it owns, and no later object of the same name.
    pub async fn delete_exactly(&self, path: &str, uid: &str) -> Result<(), Error> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        self.send(Method::DELETE, path, JSON, options.to_string()).await.map(drop)
    }

    /// Server-side apply, which creates the object or makes it agree. Gives the object as it then is.
    pub async fn apply(&self, path: &str, object: String) -> Result<Value, Error> {
        let path = format!("{path}?fieldManager=formwork&force=true&fieldValidation=Strict");
        parse(&self.send(Method::PATCH, &path, "application/apply-patch+yaml", object).await?)
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: String) -> Result<String, Error> {
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let request = request.header("user-agent", "formwork").body(body.into_bytes());
        let request = request.map_err(|error| Error::Unanswered(error.into()))?;
        let client = self.client().map_err(Error::Unanswered)?;
        // `kube` would log every failed attempt, and the callers log a trouble once.
        let answer = client.request_text(request).with_subscriber(Dispatch::none());
        match tokio::time::timeout(PATIENCE, answer).await {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => Err(Error::refusal(*status)),
            Ok(Err(error)) => Err(Error::Unanswered(error.into())),
            Err(_) => Err(Error::Unanswered(anyhow::anyhow!("it does not answer"))),
        }
    }

    pub fn client(&self) -> anyhow::Result<kube::Client> {
        let written_at = |path: &str| fs::metadata(path)?.modified();
        let written = written_at(&self.identity).context("its certificate has not been issued yet")?;
        let written = [written, written_at(&self.ca).context("the CA's certificate is missing")?];
        let mut cached = self.client.lock();
        if let Some((_, client)) = cached.as_ref().filter(|(then, _)| *then == written) {
            return Ok(client.clone());
        }
        formwork_client::install_tls_provider();
        let mut config = kube::Config::new(self.url.parse()?);
        let authorities = CertificateDer::pem_file_iter(&self.ca)?.map(|found| found.map(|it| it.to_vec()));
        config.root_cert = Some(authorities.collect::<Result<_, _>>()?);
        config.auth_info.client_certificate = Some(self.identity.clone());
        config.auth_info.client_key = Some(self.identity.clone());
        config.connect_timeout = Some(Duration::from_secs(10));
        // An eviction that a budget refuses is an answer, though it has the status of one to repeat.
        config.default_retry = false;
        let client = kube::Client::try_from(config)?;
        *cached = Some((written, client.clone()));
        Ok(client)
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| Error::Unanswered(error.into()))
}

/// Makes a user's text one segment of a path.
pub fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_segment() {
        assert_eq!(super::segment("system:a-b/../c?x=é"), "system:a-b%2F..%2Fc%3Fx%3D%C3%A9");
    }
}
