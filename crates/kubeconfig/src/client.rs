//! A `kube` client for a kubeconfig that may have come from anyone.

use std::time::Duration;

use http::header::{ACCEPT, HeaderValue, USER_AGENT};
use kube::config::KubeconfigError;
use secrecy::ExposeSecret;
use url::Url;

use crate::{ConfigError, Kubeconfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

fn unusable(why: &str) -> ConfigError {
    ConfigError(format!("the kubeconfig{why}"))
}

/// `kube` would open the files and run the programs, so this comes before it is handed anything.
fn require_self_contained(Kubeconfig { cluster, user, .. }: &Kubeconfig) -> Result<(), ConfigError> {
    let paths = [&cluster.certificate_authority, &user.client_certificate, &user.client_key, &user.token_file];
    if paths.iter().any(|path| path.is_some()) {
        return Err(unusable(" names a file: put its content in, as `kubectl config view --flatten --minify` does"));
    }
    if user.exec.is_some() || user.auth_provider.is_some() {
        return Err(unusable(" gets its credentials from a plugin: use one with a token or a client certificate"));
    }
    Ok(())
}

/// The URL of the API, which holds no password and so may be shown.
fn server_of(config: &Kubeconfig) -> Result<String, ConfigError> {
    let is_plain =
        |url: &Url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none();
    let url = Url::parse(config.cluster.server.as_deref().unwrap_or_default().trim()).ok().filter(is_plain);
    let url = url.ok_or_else(|| unusable("'s server must be https://HOST:PORT"))?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Contacts nothing yet. Gives the API's URL too. `kube`'s errors may quote a key or a proxy's password, so none is passed on.
pub fn connect(given: &Kubeconfig) -> Result<(kube::Client, String), ConfigError> {
    require_self_contained(given)?;
    let server = server_of(given)?;
    let mut document = given.document();
    document["clusters"][0]["cluster"]["server"] = server.as_str().into();
    let file: kube::config::Kubeconfig = serde_json::from_value(document).map_err(|_| unusable(" cannot be read"))?;
    let no_authority = || unusable("'s certificate authority holds no PEM certificate in base64");
    let bad_proxy = || unusable("'s proxy-url, or else HTTPS_PROXY and NO_PROXY, must name an HTTP or HTTPS proxy");
    let control_character = || unusable("'s user holds a line break or a control character");
    let mut config = kube::Config::try_from(file).map_err(|error| match error {
        KubeconfigError::LoadCertificateAuthority(_) | KubeconfigError::ParseCertificates(_) => no_authority(),
        KubeconfigError::ParseProxyUrl(_) | KubeconfigError::ParseNoProxy(_) => bad_proxy(),
        _ => unusable("'s server must be https://HOST:PORT"),
    })?;

    let is_tls = server.starts_with("https:");
    if config.accept_invalid_certs || !is_tls {
        // No authority is asked, so the machine needs none.
        config.root_cert = Some(Vec::new());
    } else if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
        return Err(no_authority());
    }
    if !is_tls && given.cluster.proxy_url.is_none() {
        config.proxy_url = None;
    }
    if let Some(bare) = config.proxy_url.take_if(|url| url.scheme().is_none()) {
        config.proxy_url = Some(format!("http://{bare}").parse().map_err(|_| bad_proxy())?);
    }
    let user = &mut config.auth_info;
    if user.client_certificate_data.is_some() != user.client_key_data.is_some() {
        return Err(unusable(" needs both a client certificate and its key"));
    }
    if let Some(token) = user.token.take() {
        let token = token.expose_secret().trim();
        // `kube` panics on a token that cannot be a header.
        HeaderValue::from_str(token).map_err(|_| control_character())?;
        user.token = Some(token.into());
        user.username = None;
    }
    config.headers = vec![
        (ACCEPT, HeaderValue::from_static("application/json")),
        (USER_AGENT, HeaderValue::from_static(concat!("formwork/", env!("CARGO_PKG_VERSION")))),
    ];
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.default_retry = false;

    formwork_client::install_tls_provider();
    let client = kube::Client::try_from(config).map_err(|error| match error {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => bad_proxy(),
        kube::Error::HttpError(_) => control_character(),
        _ => unusable(" cannot be used for TLS: check its certificates, its key and its tls-server-name"),
    })?;
    Ok((client, server))
}
