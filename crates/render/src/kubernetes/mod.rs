//! The keys and certificates of a Kubernetes cluster, and its kubeconfigs.
//!
//! [`InstallKeys`] are made once for each install, and further [`Keys`] by each rotation. All are stored as secrets. They
//! hold nothing of the cluster's layout, which is the planner's.

mod keyring;
#[cfg(test)]
mod tests;

use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::{
    node::spec::{AuthorityPem, ClusterSecrets, ControlPlaneSpec},
    release::Release,
};
use formwork_core::yaml;
use formwork_pki::{Authority, Key};
use jiff::Timestamp;
pub use keyring::Keyring;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FORMAT: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster's stored keys are damaged, or were made by a newer Formwork")]
    Unreadable,
    #[error("cannot make the cluster's certificates")]
    Pki(#[from] formwork_pki::Error),
    #[error("the system's source of randomness failed")]
    Randomness,
    #[error("cannot write the kubeconfig")]
    Kubeconfig(#[source] yaml::YamlError),
}

/// One key of each kind.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    #[serde(flatten)]
    secrets: ClusterSecrets,
    /// The cluster's CA as its predecessor has signed it, then that one as its own has, and so on. In PEM.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cross_certificates: Vec<String>,
}

fn authority_of(stored: &AuthorityPem) -> Result<Authority, Error> {
    Ok(Authority::from_pem(&stored.certificate, &stored.key)?)
}

impl Keys {
    /// The names of the CAs begin with `name`.
    pub fn generate(name: &str, now: Timestamp) -> Result<Self, Error> {
        let authority = |purpose: &str| -> Result<AuthorityPem, Error> {
            let authority = Authority::generate(&format!("{name} {purpose}"), now)?;
            Ok(AuthorityPem { certificate: authority.certificate().into(), key: authority.key_pem() })
        };
        let mut encryption_key = [0; 32];
        SystemRandom::new().fill(&mut encryption_key).map_err(|_| Error::Randomness)?;
        let secrets = ClusterSecrets {
            cluster_ca: authority("cluster")?,
            etcd_ca: authority("etcd")?,
            front_proxy_ca: authority("proxy")?,
            service_account_key: Key::generate()?.pem(),
            encryption_key: BASE64_STANDARD.encode(encryption_key),
        };
        Ok(Self { secrets, cross_certificates: Vec::new() })
    }

    /// With those of a snapshot that its Secrets, its tokens and its kubeconfigs depend on. etcd's CA stays new, so that
    /// a member of the old cluster which comes back is not listened to.
    pub fn continuing(self, earlier: &ControlPlaneSpec) -> Self {
        let ClusterSecrets { etcd_ca, front_proxy_ca, .. } = self.secrets;
        Self {
            secrets: ClusterSecrets { etcd_ca, front_proxy_ca, ..earlier.secrets.clone() },
            cross_certificates: earlier.cross_certificates.clone(),
        }
    }

    pub fn read(stored: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(stored).map_err(|_| Error::Unreadable)
    }
}

/// What one install of one cluster keeps for its whole life.
#[derive(Clone, Serialize, Deserialize)]
pub struct InstallKeys {
    format: u32,
    /// As it was when the install began, so that nodes run on if the server's copy is removed.
    release: Release,
    certificate_lifetime_seconds: u32,
    #[serde(flatten)]
    keys: Keys,
}

/// Format 1 also held the cluster's layout and manifests, which its records have.
fn from_format_1(mut stored: Value) -> Option<Value> {
    let mut keys = stored.pointer_mut("/control_plane/secrets")?.as_object_mut().map(std::mem::take)?;
    for key in ["release", "certificate_lifetime_seconds"] {
        keys.insert(key.into(), stored.get_mut("cluster")?.get_mut(key)?.take());
    }
    keys.insert("format".into(), 2.into());
    Some(keys.into())
}

impl InstallKeys {
    pub fn new(keys: Keys, release: Release, certificate_lifetime_seconds: u32) -> Self {
        Self { format: FORMAT, release, certificate_lifetime_seconds, keys }
    }

    /// The parser's own message could quote a secret, so it is left out.
    pub fn read(stored: &[u8]) -> Result<Self, Error> {
        let stored: Value = serde_json::from_slice(stored).map_err(|_| Error::Unreadable)?;
        let current = if stored["format"] == 1 { from_format_1(stored) } else { Some(stored) };
        let keys = current.and_then(|current| serde_json::from_value::<Self>(current).ok());
        keys.filter(|keys| keys.format == FORMAT).ok_or(Error::Unreadable)
    }
}
