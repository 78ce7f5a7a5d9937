//! Turns a cluster's settings into the plan of a Kubernetes install, and the plan into node specs and a kubeconfig.
//!
//! A [`Plan`] is made once for each install and stored as a secret. Specs are rendered from it on demand, with the
//! members and networks that the cluster has by then.

mod layout;
mod manifests;
#[cfg(test)]
mod tests;

use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::node::spec::{
    ADMIN_GROUP, AuthorityPem, ClusterLayout, ClusterSecrets, ControlPlaneSpec, HOST_GROUP, NodeLayout, NodeSpec,
    SPEC_FORMAT,
};
use formwork_core::{cluster::ClusterState, host::HostKey, yaml};
use formwork_pki::{AUTHORITY_LIFETIME, Authority, Holder, Key, Profile};
use jiff::Timestamp;
pub use layout::{Endpoint, HostSettings, Settings};
pub use manifests::ManifestFile;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use serde_json::json;

const PLAN_FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Layout(String),
    #[error("the manifest {file} cannot be applied: {problem}")]
    Manifest { file: String, problem: String },
    #[error("host {0} is not part of this install")]
    NotAMember(HostKey),
    #[error("the install's stored plan is damaged, or was made by a newer Formwork")]
    Unreadable,
    #[error("cannot make the cluster's certificates")]
    Pki(#[from] formwork_pki::Error),
    #[error("the system's source of randomness failed")]
    Randomness,
    #[error("cannot write the kubeconfig")]
    Kubeconfig(#[source] yaml::YamlError),
}

/// One install of one cluster, its secrets included.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    pub cluster: ClusterLayout,
    pub pull_secret: Option<String>,
    pub control_plane: ControlPlaneSpec,
}

impl Plan {
    /// Lays the cluster out and generates its certificate authorities and keys.
    pub fn new(settings: Settings, now: Timestamp) -> Result<Self, Error> {
        let manifests = manifests::objects(&settings.manifests)?;
        let cluster = layout::cluster(&settings)?;
        let control_plane = ControlPlaneSpec { secrets: secrets(&cluster.name, now)?, manifests };
        Ok(Self { format: PLAN_FORMAT, cluster, pull_secret: settings.pull_secret, control_plane })
    }

    /// Reads a stored plan. The parser's own message could quote a secret, so it is left out.
    pub fn read(stored: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(stored).ok().filter(|plan: &Self| plan.format == PLAN_FORMAT).ok_or(Error::Unreadable)
    }

    /// Takes up the members, VIPs and MTU that the cluster has now.
    pub fn follow(&mut self, state: &ClusterState) -> Result<(), Error> {
        let (release, lifetime) = (self.cluster.release.clone(), self.cluster.certificate_lifetime_seconds);
        let settings = Settings::of(state, release, Vec::new(), lifetime);
        let earlier = std::mem::replace(&mut self.cluster, layout::cluster(&settings)?);
        // Clients go on finding the API where they were told, however many nodes stand behind it.
        if matches!(settings.endpoint, Endpoint::Unmanaged) {
            self.cluster.api_host = earlier.api_host;
        }
        Ok(())
    }

    /// The spec of one member, whose Ed25519 public key is `host_key`, with its links left as they are. A worker's holds
    /// no private key.
    pub fn node_spec(
        &self,
        host: HostKey,
        host_key: &[u8],
        generation: u64,
        now: Timestamp,
    ) -> Result<NodeSpec, Error> {
        let is_host = |member: &&NodeLayout| (member.infra_env_id, member.host_id) == (host.infra_env, host.id);
        let member = self.cluster.members.iter().find(is_host).ok_or(Error::NotAMember(host))?;
        let authority = self.authority()?;
        let profile = Profile::client(member.host_user(), Some(HOST_GROUP));
        Ok(NodeSpec {
            format: SPEC_FORMAT,
            generation,
            history: None,
            founding: false,
            name: member.name.clone(),
            cluster: self.cluster.clone(),
            ca_certificate: authority.certificate().into(),
            host_certificate: authority.issue(&profile, Holder::Ed25519(host_key), now, AUTHORITY_LIFETIME)?,
            pull_secret: self.pull_secret.clone(),
            registries: Default::default(),
            config: Default::default(),
            control_plane: member.control_plane.then(|| self.control_plane.clone()),
            wiring: Vec::new(),
            disks: Vec::new(),
        })
    }

    /// The administrator's kubeconfig, with a new key.
    pub fn kubeconfig(&self, now: Timestamp) -> Result<String, Error> {
        let (authority, key) = (self.authority()?, Key::generate()?);
        let profile = Profile::client("formwork:admin", Some(ADMIN_GROUP));
        let certificate = authority.issue(&profile, Holder::Key(&key), now, AUTHORITY_LIFETIME)?;
        let (name, user) = (&self.cluster.name, format!("admin@{}", self.cluster.name));
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {
                "server": self.cluster.api_url(),
                "certificate-authority-data": BASE64_STANDARD.encode(authority.certificate()),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(key.pem()),
            }}],
            "contexts": [{"name": user, "context": {"cluster": name, "user": user}}],
            "current-context": user,
        });
        yaml::to_string(&config).map_err(Error::Kubeconfig)
    }

    fn authority(&self) -> Result<Authority, Error> {
        let AuthorityPem { certificate, key } = &self.control_plane.secrets.cluster_ca;
        Ok(Authority::from_pem(certificate, key)?)
    }
}

fn secrets(cluster: &str, now: Timestamp) -> Result<ClusterSecrets, Error> {
    let authority = |purpose: &str| -> Result<AuthorityPem, Error> {
        let authority = Authority::generate(&format!("{cluster} {purpose}"), now)?;
        Ok(AuthorityPem { certificate: authority.certificate().into(), key: authority.key_pem() })
    };
    let mut encryption_key = [0; 32];
    SystemRandom::new().fill(&mut encryption_key).map_err(|_| Error::Randomness)?;
    Ok(ClusterSecrets {
        cluster_ca: authority("cluster")?,
        etcd_ca: authority("etcd")?,
        front_proxy_ca: authority("proxy")?,
        service_account_key: Key::generate()?.pem(),
        encryption_key: BASE64_STANDARD.encode(encryption_key),
    })
}
