//! The server's TLS identity: the user's certificate, or certificates from a CA of its own.

use std::{collections::HashMap, net::IpAddr, path::Path, sync::Arc};

use anyhow::Context;
use formwork_core::value::Secret;
use formwork_pki::{Authority, Holder, Key, Profile};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{
    Auth,
    console_names::ConsoleNames,
    engine::{Actor, Engine},
    error::Error,
    settings::Settings,
};

const LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);
const RENEWAL: SignedDuration = SignedDuration::from_hours(30 * 24);

pub enum Identity {
    Given(Arc<ServerConfig>),
    Own(Box<OwnAuthority>),
    /// For a server that speaks plain HTTP, but TLS to a client that starts with it: kubectl sends a token no other way.
    OnRequest(Box<OwnAuthority>),
}

/// Issues a certificate for each address that a connection comes in on, so none need be listed and a new one just works.
pub struct OwnAuthority {
    authority: Authority,
    names: Vec<String>,
    console_names: ConsoleNames,
    /// By the names that they have beside those.
    issued: Mutex<HashMap<Vec<String>, Issued>>,
}

type Issued = (Timestamp, Arc<ServerConfig>);

fn server_config(certificates: &[u8], key: &[u8]) -> anyhow::Result<Arc<ServerConfig>> {
    formwork_client::install_tls_provider();
    let provider = CryptoProvider::get_default().context("TLS has no crypto provider")?.clone();
    let chain =
        CertificateDer::pem_slice_iter(certificates).collect::<Result<_, _>>().context("the certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the key is not an unencrypted private key in PEM")?;
    Ok(Arc::new(
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?,
    ))
}

/// The stored CA, which the first start makes.
async fn own_authority(engine: &Arc<Engine>) -> anyhow::Result<Authority> {
    let server = Actor::default();
    let keep = engine.change_server(&server, |state, context| {
        if state.authority.is_none() {
            let made = Authority::generate("Formwork server", context.now).map_err(anyhow::Error::from)?;
            state.authority = Some((made.certificate().into(), Secret::new(made.key_pem())));
        }
        Ok::<_, Error>(state.authority.clone())
    });
    let (certificate, key) = keep.await?.1.context("the server has no CA")?;
    Ok(Authority::from_pem(&certificate, key.expose())?)
}

impl Identity {
    /// Nothing, if the server speaks only plain HTTP.
    pub async fn load(settings: &Settings, base_url: &str, engine: &Arc<Engine>) -> anyhow::Result<Option<Self>> {
        if !settings.tls && settings.auth == Auth::None {
            return Ok(None);
        }
        if let Some((certificate, key)) = settings.certificate.as_ref().filter(|_| settings.tls) {
            let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
            let config = server_config(&read(certificate)?, &read(key)?)
                .with_context(|| format!("cannot serve with {}", certificate.display()))?;
            return Ok(Some(Self::Given(config)));
        }
        let authority = own_authority(engine).await?;
        let public = url::Url::parse(base_url)?.host_str().map(|host| host.trim_matches(['[', ']']).to_owned());
        let own = formwork_core::value::dns_name(&rustix::system::uname().nodename().to_string_lossy()).ok();
        let names =
            ["localhost".to_owned()].into_iter().chain(public).chain(own).chain(settings.tls_names.clone()).collect();
        let console_names = ConsoleNames::new(engine.clone());
        let own = Box::new(OwnAuthority { authority, names, console_names, issued: Mutex::default() });
        Ok(Some(if settings.tls { Self::Own(own) } else { Self::OnRequest(own) }))
    }

    pub fn own_ca(&self) -> Option<String> {
        match self {
            Self::Given(_) => None,
            Self::Own(own) | Self::OnRequest(own) => Some(own.authority.certificate().to_owned()),
        }
    }

    /// For a connection that came in on `address`, from `peer`.
    pub fn config(&self, address: IpAddr, peer: IpAddr) -> anyhow::Result<Arc<ServerConfig>> {
        let own = match self {
            Self::Given(config) => return Ok(config.clone()),
            Self::Own(own) | Self::OnRequest(own) => own,
        };
        let mut further = own.console_names.shown_to(peer);
        further.push(address.to_canonical().to_string());
        let mut issued = own.issued.lock();
        let now = Timestamp::now();
        if let Some((_, config)) = issued.get(&further).filter(|(at, _)| now.duration_since(*at).abs() < RENEWAL) {
            return Ok(config.clone());
        }
        let key = Key::generate()?;
        let names = own.names.iter().chain(&further).cloned();
        let certificate = own.authority.issue(&Profile::server("formwork", names), Holder::Key(&key), now, LIFETIME)?;
        let config = server_config(certificate.as_bytes(), key.pem().as_bytes())?;
        // Every address of the loopback range is this machine's, so the cache needs a bound.
        if issued.len() >= 64 {
            issued.clear();
        }
        issued.insert(further, (now, config.clone()));
        Ok(config)
    }
}
