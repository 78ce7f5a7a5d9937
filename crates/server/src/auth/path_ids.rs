//! What a request is about, which decides the tokens that reach it.

use std::str::FromStr;

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{StatusCode, request::Parts},
};
use formwork_api::{ClusterId, HostId, InfraEnvId};
use formwork_core::{Problems, model::HostKey, value::quoted};

use crate::error::{Error, Result};

/// The ids that a route's path names, by the parameters `cluster_id`, `infra_env_id`, `host_id`, `cluster` and `token`.
#[derive(Clone, Default)]
pub struct PathIds {
    pub cluster: Option<ClusterId>,
    pub infra_env: Option<InfraEnvId>,
    pub host: Option<HostId>,
    /// A cluster's id or name.
    pub chosen: Option<String>,
    /// An image's token, where its URL has no other place for one.
    pub token: Option<String>,
}

impl PathIds {
    pub async fn read(parts: &mut Parts) -> Result<Self> {
        fn id<T: FromStr>(name: &str, text: &str, problems: &mut Problems) -> Option<T> {
            text.parse().map_err(|_| problems.malformed(name, format!("is {}, not a UUID", quoted(text)))).ok()
        }
        let parameters = RawPathParams::from_request_parts(parts, &()).await;
        let parameters =
            parameters.map_err(|_| Error::Http(StatusCode::BAD_REQUEST, "the path is not UTF-8".into()))?;
        let mut ids = Self::default();
        let mut problems = Problems::default();
        for (name, text) in &parameters {
            match name {
                "cluster_id" => ids.cluster = id(name, text, &mut problems),
                "infra_env_id" => ids.infra_env = id(name, text, &mut problems),
                "host_id" => ids.host = id(name, text, &mut problems),
                "cluster" => ids.chosen = Some(text.to_owned()),
                "token" => ids.token = Some(text.to_owned()),
                _ => {}
            }
        }
        problems.into_result()?;
        Ok(ids)
    }

    pub fn host_key(&self) -> Option<HostKey> {
        Some(HostKey { id: self.host?, infra_env: self.infra_env? })
    }
}
