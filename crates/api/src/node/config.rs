//! The settings that reach a cluster's nodes one node at a time, and what a node says of applying them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::programs::Programs;
use crate::words;

words! {
    /// A service of a node that takes further arguments from the user.
    Component {
        Etcd = "etcd",
        ApiServer = "kube-apiserver",
        ControllerManager = "kube-controller-manager",
        Scheduler = "kube-scheduler",
        KubeProxy = "kube-proxy",
    }
}

/// What the user has laid over the defaults of a node's services. Arguments may hold secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeConfig {
    /// Names these settings together with the spec's `api_host`, `api_aliases`, API VIPs and `proxy`. It falls when a
    /// node is taken back to earlier settings.
    pub revision: u64,
    /// Merged into the KubeletConfiguration.
    pub kubelet: Map<String, Value>,
    /// Merged into containerd's configuration.
    pub containerd: Map<String, Value>,
    /// By the flag's name, without its dashes. Each replaces Formwork's own flag of that name.
    pub args: BTreeMap<Component, BTreeMap<String, String>>,
    pub oidc: Option<Oidc>,
    pub audit: Audit,
    /// Each time that this rises the kubelet restarts, and so gives its pods new tokens.
    pub token_renewals: u32,
}

/// An identity provider whose ID tokens the API server accepts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Oidc {
    pub issuer_url: String,
    pub client_id: String,
    pub username_claim: Option<String>,
    pub username_prefix: Option<String>,
    pub groups_claim: Option<String>,
    pub groups_prefix: Option<String>,
    /// PEM. Without it the host's own authorities are trusted.
    pub ca: Option<String>,
}

/// What is left out keeps Formwork's default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    /// A whole `audit.k8s.io/v1` Policy.
    pub policy: Option<Map<String, Value>>,
    pub max_size_mb: Option<u32>,
    pub max_files: Option<u32>,
    pub max_age_days: Option<u32>,
}

/// How a node reaches one image registry.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registry {
    /// URLs that are tried in order, before the registry itself. The entry of a mirror's own host, if there is one,
    /// has its CA and its login.
    pub mirrors: Vec<String>,
    /// PEM.
    pub ca: Option<String>,
    pub login: Option<Login>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub username: String,
    pub password: String,
}

/// How far a node has come with the [`NodeConfig`] and the [`Programs`] of its spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigStatus {
    pub revision: u64,
    #[serde(default)]
    pub programs: Programs,
    pub state: ConfigState,
    /// What it waits for, or which service stops and that service's own last words.
    pub message: String,
}

words! {
    ConfigState {
        /// Some service has yet to be restarted, or to pass its probe.
        Applying = "applying",
        /// Every service has been started with this revision, and has passed its probe since.
        Applied = "applied",
        /// A service that was started with this revision keeps exiting, and has never passed its probe with it.
        Failed = "failed",
    }
}

/// Whether a flag or a key of the user's holds secrets. The headers of a request do, whatever each is called.
pub fn is_named_as_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    let is_request_header = ["header", "staticpodurlheader", "manifesturlheader"].contains(&name.as_str());
    is_request_header || ["password", "secret", "token", "auth", "apikey"].iter().any(|ending| name.ends_with(ending))
}
