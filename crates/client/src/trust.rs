//! How a client decides that it has reached the right server.

use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{Error, http_builder};

#[derive(Clone, Debug, Default)]
pub enum Trust {
    /// The certificate authorities of this machine.
    #[default]
    System,
    /// Only this CA, in PEM.
    Ca(String),
    /// Only the CA that the server offers, and only if [`pin_of`] it is this.
    Pin(String),
}

/// `sha256:` and the digest of the first certificate in `pem`.
pub fn pin_of(pem: &str) -> Option<String> {
    CertificateDer::from_pem_slice(pem.as_bytes()).ok().map(|der| pin(&der))
}

fn pin(certificate: &CertificateDer<'_>) -> String {
    format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, certificate)))
}

fn untrusted(error: impl ToString) -> Error {
    Error::Untrusted(error.to_string())
}

impl Trust {
    pub(crate) async fn client(self, url: &str) -> Result<reqwest::Client, Error> {
        let builder = match self {
            // Plain HTTP has no use for this machine's CAs, and a bare host may have none to load.
            _ if url.starts_with("http://") => http_builder().tls_certs_only([]),
            Self::System => http_builder(),
            Self::Ca(pem) => {
                http_builder().tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.as_bytes()).map_err(untrusted)?)
            }
            Self::Pin(wanted) => http_builder().tls_certs_only([pinned_ca(url, wanted.trim()).await?]),
        };
        builder.build().map_err(untrusted)
    }
}

/// Fetches the server's CA over a connection that is not yet verified, and which therefore carries no token.
async fn pinned_ca(url: &str, wanted: &str) -> Result<reqwest::Certificate, Error> {
    let unreachable = |source: reqwest::Error| Error::Unreachable { url: url.to_owned(), source: source.without_url() };
    let http = http_builder().tls_danger_accept_invalid_certs(true).build().map_err(untrusted)?;
    let reply = http.get(format!("{url}/ca.pem")).send().await.map_err(unreachable)?;
    let pem = reply.bytes().await.map_err(unreachable)?;
    let ca = CertificateDer::from_pem_slice(&pem).map_err(|_| untrusted("it has no CA of its own to pin"))?;
    let found = pin(&ca);
    if !found.eq_ignore_ascii_case(wanted) {
        return Err(untrusted(format!("its CA has the pin {found}, not {wanted}")));
    }
    reqwest::Certificate::from_der(&ca).map_err(untrusted)
}
