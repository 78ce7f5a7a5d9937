//! OpenShift and OKD: the job that prepares an install, and the routes that hand out boot images and Ignitions.
//!
//! `formwork-render` makes the bytes. This module adds what needs a disk, a process or a network.

mod cluster_files;
mod discovery;
mod generate;
mod images;
mod links;
mod plain_port;
mod prepare;
mod programs;
mod release;
mod settings;

use anyhow::Context as _;
use formwork_core::{Config, model::HostKey};
use formwork_render::openshift::Site;
pub use links::image_url;
pub use plain_port::{bind_plain_port, serve_plain_port};
pub use prepare::prepare;
use ring::digest;
pub use settings::Settings;
use tokio::net::TcpListener;

use crate::http::Route;

/// What this module keeps for as long as the server runs.
pub struct OpenShift {
    site: Site,
    releases: release::Releases,
    shelf: images::Shelf,
    rendered: discovery::Rendered,
    links: links::Bases,
}

impl OpenShift {
    /// `plain` serves boot files without TLS.
    pub fn open(
        server: &crate::Settings,
        config: &Config,
        base_url: &str,
        own_ca: Option<&str>,
        plain: Option<&TcpListener>,
    ) -> anyhow::Result<Self> {
        let (settings, data_dir) = (&server.openshift, &server.data_dir);
        let plain_port = plain.map(TcpListener::local_addr).transpose()?.map(|address| address.port());
        let site = Site {
            url: base_url.into(),
            ca: settings.site.ca.clone().or(own_ca.map(Into::into)),
            agent_image: config.agent_image.clone(),
            single_node_dns: config.single_node_dnsmasq,
            ..settings.site.clone()
        };
        let unusable = || format!("cannot use {}", data_dir.display());
        Ok(Self {
            site,
            releases: release::Releases::open(data_dir.join("openshift"), settings).with_context(unusable)?,
            shelf: images::Shelf::open(data_dir.join("images")).with_context(unusable)?,
            rendered: discovery::Rendered::default(),
            links: links::Bases::new(base_url, settings.image_service.as_deref(), plain_port)?,
        })
    }
}

pub fn routes() -> Vec<Route> {
    [cluster_files::routes(), discovery::routes(), images::downloads(), images::administration()]
        .into_iter()
        .flatten()
        .collect()
}

/// The generated file that holds a host's Ignition.
fn host_file(host: HostKey) -> String {
    format!("hosts/{host}.ign")
}

/// A file name for any text.
fn short_hash(text: &str) -> String {
    hex::encode(&digest::digest(&digest::SHA256, text.as_bytes()).as_ref()[..8])
}

pub fn is_in_fips_mode() -> bool {
    std::fs::read("/proc/sys/crypto/fips_enabled").is_ok_and(|flag| flag.starts_with(b"1"))
}
