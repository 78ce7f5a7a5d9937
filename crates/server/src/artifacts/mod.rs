//! What the server keeps for OpenShift's installs: base images, installers, rendered boot files, and their URLs.
//!
//! All of it is a cache, on disk or in memory. Nothing here knows of requests.

mod fetch;
pub mod image_cache;
pub mod programs;
pub mod release;
pub mod urls;

use std::{collections::HashMap, sync::Arc};

use anyhow::Context as _;
use bytes::Bytes;
use formwork_api::{InfraEnvId, vocabulary::ImageType};
use formwork_core::{Config, model::InfraEnv};
use formwork_render::openshift::{Site, iso::Additions};
use parking_lot::Mutex;
use ring::digest;
use tokio::net::TcpListener;

use crate::settings::Settings;

pub struct Artifacts {
    pub site: Site,
    pub releases: release::Releases,
    pub image_cache: image_cache::ImageCache,
    pub rendered: Rendered,
    pub links: urls::Bases,
}

impl Artifacts {
    /// `plain` serves boot files without TLS.
    pub fn open(
        server: &Settings,
        config: &Config,
        base_url: &str,
        own_ca: Option<&str>,
        plain: Option<&TcpListener>,
    ) -> anyhow::Result<Self> {
        let settings = &server.openshift;
        let data_dir = &server.data_dir;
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
            image_cache: image_cache::ImageCache::open(data_dir.join("images")).with_context(unusable)?,
            rendered: Rendered::default(),
            links: urls::Bases::new(base_url, settings.image_service.as_deref(), plain_port)?,
        })
    }
}

/// What one infra-env's settings render to, for one type of image.
pub struct Files {
    pub env: InfraEnv,
    pub ignition: Bytes,
    pub additions: Additions,
}

/// A BMC reads an ISO in thousands of requests, so what they have in common is kept.
#[derive(Default)]
pub struct Rendered {
    pub recent: Mutex<HashMap<(InfraEnvId, ImageType), Arc<Files>>>,
    /// Held while the installer makes a disconnected Ignition, which is different each time.
    pub installer: tokio::sync::Mutex<()>,
}

/// A file name for any text.
pub fn short_hash(text: &str) -> String {
    hex::encode(&digest::digest(&digest::SHA256, text.as_bytes()).as_ref()[..8])
}
