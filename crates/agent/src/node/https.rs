//! HTTP clients for the cluster's own services, which trust only its CAs and never use a proxy, and TLS for the agent's
//! own listeners.

use std::{
    error::Error,
    fs,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use formwork_client::reqwest::{self, Certificate, Client, Identity};
use parking_lot::Mutex;
use rustls::{
    NamedGroup, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

const PROBE_PATIENCE: Duration = Duration::from_secs(2);

pub fn url(scheme: &str, address: IpAddr, port: u16) -> String {
    format!("{scheme}://{}", SocketAddr::new(address, port))
}

/// Why a probe failed, in words that stay the same for as long as the trouble does.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("is not running")]
    Refused,
    #[error("does not answer")]
    Silent,
    #[error("{0}")]
    Unwell(String),
}

pub struct Https {
    ca: String,
    /// A file with a certificate and its key. The client follows its renewals.
    identity: Option<String>,
    built: Mutex<Option<(Option<SystemTime>, Client)>>,
}

impl Https {
    pub fn new(ca: &str, identity: Option<String>) -> Self {
        Self { ca: ca.into(), identity, built: Mutex::default() }
    }

    pub fn client(&self) -> Result<Client> {
        let written = self.identity.as_ref().map(|path| fs::metadata(path)?.modified());
        let written = written.transpose().context("its certificate has not been issued yet")?;
        let mut built = self.built.lock();
        if let Some((_, client)) = built.as_ref().filter(|(then, _)| *then == written) {
            return Ok(client.clone());
        }
        let builder = formwork_client::http_builder().no_proxy().pool_max_idle_per_host(2).user_agent("formwork");
        let mut builder =
            builder.tls_certs_only(Certificate::from_pem_bundle(self.ca.as_bytes())?).timeout(Duration::from_secs(15));
        if let Some(path) = &self.identity {
            builder = builder.identity(Identity::from_pem(&fs::read(path)?)?);
        }
        Ok(built.insert((written, builder.build()?)).1.clone())
    }

    /// The body of a successful answer.
    pub async fn probe(&self, url: &str) -> Result<String, Trouble> {
        self.get_within(url, PROBE_PATIENCE).await
    }

    pub async fn get_within(&self, url: &str, patience: Duration) -> Result<String, Trouble> {
        let client = self.client().map_err(|error| Trouble::Unwell(format!("cannot be asked: {error}")))?;
        let response = client.get(url).timeout(patience).send().await.map_err(classify)?;
        let status = response.status();
        let body = response.text().await.map_err(classify)?;
        if status.is_success() { Ok(body) } else { Err(unwell(status.as_u16(), &body)) }
    }
}

/// `identity` is a file with a certificate and its key. With `client_ca`, a client must show a certificate of that CA.
/// Both are read now, so an acceptor that is made for each connection follows their renewal.
pub fn acceptor(identity: &str, client_ca: Option<&str>) -> Result<TlsAcceptor> {
    formwork_client::install_tls_provider();
    let mut provider = CryptoProvider::clone(CryptoProvider::get_default().context("there is no TLS provider")?);
    // API servers connect several times a minute, and this curve would triple the cost of each handshake.
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    let provider = Arc::new(provider);
    let verifier = match client_ca {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_file_iter(path)?.flatten());
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let own = fs::read(identity)?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            CertificateDer::pem_slice_iter(&own).flatten().collect(),
            PrivateKeyDer::from_pem_slice(&own)?,
        )?;
    Ok(Arc::new(config).into())
}

fn classify(error: reqwest::Error) -> Trouble {
    let causes: Vec<&dyn Error> = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source()).collect();
    let root = causes.last().map(ToString::to_string).unwrap_or_default();
    match root {
        _ if root.starts_with("Connection refused") => Trouble::Refused,
        _ if root.contains("certificate") => Trouble::Unwell(format!("fails the TLS handshake ({root})")),
        _ if root.contains("lookup address") => Trouble::Unwell("has a name that does not resolve".into()),
        _ => Trouble::Silent,
    }
}

/// Kubernetes lists its checks, marking those that fail with `[-]`.
fn unwell(status: u16, body: &str) -> Trouble {
    let failing: Vec<&str> =
        body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).take(3).collect();
    Trouble::Unwell(match failing.as_slice() {
        [] => format!("is not healthy (HTTP {status})"),
        _ => format!("is not healthy (failing: {})", failing.join(", ")),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_failing_checks_are_named() {
        let body = "[+]ping ok\n[-]etcd failed: reason withheld\n[-]etcd-readiness failed: reason withheld\n";
        assert_eq!(super::unwell(500, body).to_string(), "is not healthy (failing: etcd, etcd-readiness)");
        assert_eq!(super::unwell(503, "{}").to_string(), "is not healthy (HTTP 503)");
    }
}
