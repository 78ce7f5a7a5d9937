//! The server's settings: its flags, and the environment variables that it shares with assisted-service.

pub mod openshift;
pub mod release_sources;
mod upstream;
mod variables;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    path::PathBuf,
};

use formwork_api::words;
use formwork_core::{Config, catalog::Catalog, value::Secret};
use formwork_store::Location;
use jiff::SignedDuration;
use release_sources::ReleaseSources;
pub use variables::Variables;

use crate::data_dir::DataDir;

words! {
    Auth { Token = "token", None = "none" }
}

words! {
    /// `auto` is TLS anywhere but on loopback.
    Tls { Auto = "auto", On = "on", Off = "off" }
}

/// Where the server keeps things.
pub struct Storage {
    pub data_dir: PathBuf,
    /// PostgreSQL's URL; without one, SQLite is used in the data directory.
    pub database: Option<Secret>,
}

impl Storage {
    pub(crate) fn location(&self) -> anyhow::Result<Location> {
        match self.database.as_ref().map(Secret::expose).filter(|url| !url.is_empty()) {
            Some(url) => url.parse().map(Location::Postgres).map_err(|why| anyhow::anyhow!("--database {why}")),
            None => {
                DataDir::at(&self.data_dir).require_no_replica().map(|()| Location::Directory(self.data_dir.clone()))
            }
        }
    }
}

/// The flags of `formwork serve`. One that is given outranks its variable.
pub struct Options {
    pub listen: SocketAddr,
    pub storage: Storage,
    pub auth: Option<Auth>,
    pub tls: Option<Tls>,
}

pub struct Settings {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub location: Location,
    pub auth: Auth,
    pub tls: bool,
    /// The files of the user's certificate and key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// Further names and addresses for the server's own certificate, such as a VIP that forwards to it.
    pub tls_names: Vec<String>,
    pub secret_key: Option<Secret>,
    base_url: Option<String>,
    /// How long a signed link or an image's token lasts.
    pub link_lifetime: SignedDuration,
    /// Whether links to cluster files are refused, as upstream does with `STORAGE=filesystem`.
    pub refuse_presigned_files: bool,
    pub reject_unknown_fields: bool,
    /// Of the certificates of Kubernetes nodes that are installed from now on.
    pub certificate_lifetime_seconds: u32,
    pub release_sources: Option<ReleaseSources>,
    pub openshift: openshift::Settings,
}

impl Settings {
    /// Fails with every variable that is wrong.
    pub fn read(options: Options, lookup: &dyn Fn(&str) -> Option<String>) -> anyhow::Result<(Self, Config, Catalog)> {
        let mut variables = Variables::new(lookup);
        let auth = options.auth.or_else(|| {
            let unknown = |_| {
                "must be token or none; Formwork has no other kind, and does not start with less than was asked".into()
            };
            variables.parse("AUTH_TYPE", |text| text.parse().map_err(unknown))
        });
        let certificate = match (variables.text("HTTPS_CERT_FILE"), variables.text("HTTPS_KEY_FILE")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => variables.refuse("HTTPS_CERT_FILE", "and HTTPS_KEY_FILE must be set together"),
        };
        let asked = options.tls.or_else(|| variables.flag("SERVE_HTTPS").map(|on| if on { Tls::On } else { Tls::Off }));
        let tls = match asked.unwrap_or(Tls::Auto) {
            Tls::Auto => certificate.is_some() || !options.listen.ip().is_loopback(),
            chosen => chosen == Tls::On,
        };
        let base_url =
            variables.parse("SERVICE_BASE_URL", |text| match formwork_core::value::http_url(text)?.scheme() {
                "http" if tls => {
                    Err("starts with http://, but the server speaks TLS here: use https://, or pass --tls off".into())
                }
                _ => Ok(text.trim_end_matches('/').to_owned()),
            });
        let ignored = variables.json("IGNORED_OPENSHIFT_VERSIONS").unwrap_or_default();
        let catalog = upstream::catalog(&mut variables, &ignored);
        let settings = Self {
            listen: options.listen,
            location: options.storage.location()?,
            data_dir: options.storage.data_dir,
            auth: auth.unwrap_or(Auth::Token),
            tls,
            certificate,
            secret_key: variables.text(crate::data_dir::KEY_VARIABLE).map(Secret::new),
            tls_names: variables.list("FORMWORK_TLS_NAMES", formwork_core::value::host_or_address).unwrap_or_default(),
            base_url,
            link_lifetime: variables.duration("IMAGE_EXPIRATION_TIME").unwrap_or(SignedDuration::from_hours(4)),
            refuse_presigned_files: variables.text("STORAGE").is_some_and(|storage| storage == "filesystem"),
            reject_unknown_fields: variables.flag("ENABLE_REJECT_UNKNOWN_FIELDS").unwrap_or(true),
            certificate_lifetime_seconds: certificate_lifetime(&mut variables),
            release_sources: ReleaseSources::read(&mut variables, ignored),
            openshift: openshift::Settings::read(&mut variables),
        };
        let config = upstream::config(&mut variables);
        variables.finish()?;
        Ok((settings, config, catalog))
    }

    /// The server's URL for hosts, and for clients on this machine, once it listens on `address`.
    pub fn urls(&self, address: SocketAddr) -> (String, String) {
        let url = |ip: IpAddr| {
            format!("{}://{}", if self.tls { "https" } else { "http" }, SocketAddr::new(ip, address.port()))
        };
        let (public, local) = match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => {
                (outward(Ipv4Addr::new(192, 0, 2, 1).into()), Ipv4Addr::LOCALHOST.into())
            }
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => {
                (outward(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into()), Ipv6Addr::LOCALHOST.into())
            }
            ip => (Some(ip), ip),
        };
        let base_url = self.base_url.clone().unwrap_or_else(|| url(public.unwrap_or(local)));
        // The user's certificate is for the server's name, not for a local address.
        let local_url = if self.tls && self.certificate.is_some() { base_url.clone() } else { url(local) };
        (base_url, local_url)
    }
}

/// The address that this machine would send to `target` from. Connecting a UDP socket sends nothing.
fn outward(target: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((target, 9)).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

/// How long nodes' certificates last, in seconds.
fn certificate_lifetime(variables: &mut Variables<'_>) -> u32 {
    const NAME: &str = "FORMWORK_CERTIFICATE_LIFETIME";
    const YEAR: u32 = 365 * 24 * 3600;
    let checked = variables.duration(NAME).and_then(|lifetime| {
        let seconds = u32::try_from(lifetime.as_secs()).ok().filter(|seconds| (120..=10 * YEAR).contains(seconds));
        seconds.or_else(|| variables.refuse(NAME, "must be between 2m and 87600h"))
    });
    checked.unwrap_or(YEAR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_too_short_to_renew_in_is_refused() {
        let read = |text: &str| {
            let lookup = |_: &str| Some(text.to_owned());
            let mut variables = Variables::new(&lookup);
            let seconds = certificate_lifetime(&mut variables);
            variables.finish().ok().map(|()| seconds)
        };
        assert_eq!(["", "720h", "90s", "999999h"].map(read), [Some(31_536_000), Some(2_592_000), None, None]);
    }
}
