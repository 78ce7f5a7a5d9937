//! The keys and certificates of a Kubernetes install, and its administrator's kubeconfig.
//!
//! [`InstallKeys`] are made once for each install and stored as a secret. They hold nothing of the cluster's layout,
//! which is the planner's.

#[cfg(test)]
mod tests;

use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::{
    node::spec::{ADMIN_GROUP, AuthorityPem, ClusterSecrets, HOST_GROUP, ManifestObject},
    release::Release,
};
use formwork_core::{kubernetes::planner::Supplies, yaml};
use formwork_pki::{AUTHORITY_LIFETIME, Authority, Holder, Key, Profile};
use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the install's stored keys are damaged, or were made by a newer Formwork")]
    Unreadable,
    #[error("cannot make the cluster's certificates")]
    Pki(#[from] formwork_pki::Error),
    #[error("the system's source of randomness failed")]
    Randomness,
    #[error("cannot write the kubeconfig")]
    Kubeconfig(#[source] yaml::YamlError),
}

/// What one install of one cluster keeps for its whole life.
#[derive(Clone, Serialize, Deserialize)]
pub struct InstallKeys {
    format: u32,
    /// As it was when the install began, so that nodes run on if the server's copy is removed.
    release: Release,
    certificate_lifetime_seconds: u32,
    cluster_ca: StoredAuthority,
    etcd_ca: StoredAuthority,
    front_proxy_ca: StoredAuthority,
    /// In PEM.
    service_account_key: String,
    /// 32 bytes in base64.
    encryption_key: String,
}

/// Both in PEM.
#[derive(Clone, Serialize, Deserialize)]
struct StoredAuthority {
    certificate: String,
    key: String,
}

impl StoredAuthority {
    fn for_nodes(&self) -> AuthorityPem {
        AuthorityPem { certificate: self.certificate.clone(), key: self.key.clone() }
    }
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
    pub fn generate(
        cluster: &str,
        release: Release,
        certificate_lifetime_seconds: u32,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let authority = |purpose: &str| -> Result<StoredAuthority, Error> {
            let authority = Authority::generate(&format!("{cluster} {purpose}"), now)?;
            Ok(StoredAuthority { certificate: authority.certificate().into(), key: authority.key_pem() })
        };
        let mut encryption_key = [0; 32];
        SystemRandom::new().fill(&mut encryption_key).map_err(|_| Error::Randomness)?;
        Ok(Self {
            format: FORMAT,
            release,
            certificate_lifetime_seconds,
            cluster_ca: authority("cluster")?,
            etcd_ca: authority("etcd")?,
            front_proxy_ca: authority("proxy")?,
            service_account_key: Key::generate()?.pem(),
            encryption_key: BASE64_STANDARD.encode(encryption_key),
        })
    }

    /// The parser's own message could quote a secret, so it is left out.
    pub fn read(stored: &[u8]) -> Result<Self, Error> {
        let stored: Value = serde_json::from_slice(stored).map_err(|_| Error::Unreadable)?;
        let current = if stored["format"] == 1 { from_format_1(stored) } else { Some(stored) };
        let keys = current.and_then(|current| serde_json::from_value::<Self>(current).ok());
        keys.filter(|keys| keys.format == FORMAT).ok_or(Error::Unreadable)
    }

    /// What the spec of the host `user`, whose Ed25519 public key is `host_key`, is made with.
    pub fn supplies(
        &self,
        user: String,
        host_key: &[u8],
        manifests: Vec<ManifestObject>,
        now: Timestamp,
    ) -> Result<Supplies, Error> {
        let profile = Profile::client(user, Some(HOST_GROUP));
        Ok(Supplies {
            release: self.release.clone(),
            certificate_lifetime_seconds: self.certificate_lifetime_seconds,
            host_certificate: self.authority()?.issue(&profile, Holder::Ed25519(host_key), now, AUTHORITY_LIFETIME)?,
            secrets: ClusterSecrets {
                cluster_ca: self.cluster_ca.for_nodes(),
                etcd_ca: self.etcd_ca.for_nodes(),
                front_proxy_ca: self.front_proxy_ca.for_nodes(),
                service_account_key: self.service_account_key.clone(),
                encryption_key: self.encryption_key.clone(),
            },
            manifests,
        })
    }

    /// The administrator's kubeconfig, with a new key.
    pub fn kubeconfig(&self, name: &str, api_url: &str, now: Timestamp) -> Result<String, Error> {
        let authority = self.authority()?;
        let key = Key::generate()?;
        let profile = Profile::client("formwork:admin", Some(ADMIN_GROUP));
        let certificate = authority.issue(&profile, Holder::Key(&key), now, AUTHORITY_LIFETIME)?;
        let user = format!("admin@{name}");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {
                "server": api_url,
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
        Ok(Authority::from_pem(&self.cluster_ca.certificate, &self.cluster_ca.key)?)
    }
}

/// A stored kubeconfig, with the address at which the API is by now.
pub fn kubeconfig_at(stored: &str, api_url: &str) -> Result<String, Error> {
    let mut config: Value = yaml::from_str(stored).map_err(|_| Error::Unreadable)?;
    *config.pointer_mut("/clusters/0/cluster/server").ok_or(Error::Unreadable)? = api_url.into();
    yaml::to_string(&config).map_err(Error::Kubeconfig)
}
