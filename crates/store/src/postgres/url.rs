//! A `postgres://` URL, with libpq's meaning of `sslmode` and `sslrootcert`.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

/// A database that has vanished is noticed within about this long.
const SILENCE: Duration = Duration::from_secs(10);

/// It shows as its host and database, without the password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(super) config: Box<Config>,
    pub(super) tls: MakeRustlsConnect,
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.config.get_hosts().first().map_or_else(String::new, |host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        write!(f, "the database {} on {host}", self.config.get_dbname().or(self.config.get_user()).unwrap_or_default())
    }
}

impl FromStr for DatabaseUrl {
    /// Never quotes the URL.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (address, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| address.starts_with(scheme)) {
            return Err("must be a URL such as postgres://USER:PASSWORD@HOST/DATABASE".into());
        }
        let mut mode = "prefer";
        let mut authorities = None;
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", path)) => {
                    authorities = Some(percent_encoding::percent_decode_str(path).decode_utf8_lossy())
                }
                _ => others.push(pair),
            }
        }
        let mut config: Config = format!("{address}?{}", others.join("&")).parse().map_err(
            |_| "has a part or an option that cannot be read; in a password, write @ / ? # % as %40 %2F %3F %23 %25",
        )?;
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err("has an sslmode other than disable, prefer, require, verify-ca or verify-full".into()),
        });
        config.application_name("formwork").target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(SILENCE / 2).tcp_user_timeout(SILENCE);
        config.keepalives_idle(SILENCE / 2).keepalives_interval(SILENCE / 5);
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let verify = authorities.as_deref().or(mode.starts_with("verify").then_some("system"));
        Ok(Self { config: config.into(), tls: MakeRustlsConnect::new(client_config(verify)?) })
    }
}

/// `authorities` is a file, or `system`; with none, any certificate is taken.
fn client_config(authorities: Option<&str>) -> Result<ClientConfig, String> {
    #[expect(deprecated, reason = "ring is the project's provider; see formwork-client")]
    let provider = Arc::new(crypto::ring::default_provider());
    let unverified = Arc::new(Unverified(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authorities {
        None => return Ok(builder.dangerous().with_custom_certificate_verifier(unverified).with_no_client_auth()),
        Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| format!("has an sslrootcert that cannot be read: {error}"))?,
    });
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// What `prefer` and `require` mean: encryption, with no word on who is at the other end.
#[derive(Debug)]
struct Unverified(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Unverified {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
