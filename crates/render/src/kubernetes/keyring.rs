//! All the keys that a cluster has in use, and what is made with them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::{
    credentials::KUBECONFIG_GROUP,
    node::{
        snapshots::SnapshotKey,
        spec::{ClusterSecrets, HOST_GROUP},
    },
};
use formwork_core::{
    json_text,
    kubernetes::{NewKeys, planner::Supplies},
    model::{IssuedKubeconfig, KeySet, KeysInUse},
    yaml,
};
use formwork_pki::{AUTHORITY_LIFETIME, Holder, Key, Profile};
use jiff::Timestamp;
use serde_json::json;

use super::{Error, InstallKeys, Keys, authority_of};

/// So many rotations can a pod sleep through, and still trust the API.
const CROSS_CERTIFICATES: usize = 3;

pub struct Keyring {
    pub install: InstallKeys,
    /// By the numbers of their rotations.
    pub rotated: BTreeMap<u32, Keys>,
}

impl Keyring {
    fn numbered(&self, number: u32) -> Result<&Keys, Error> {
        if number == 0 { Ok(&self.install.keys) } else { self.rotated.get(&number).ok_or(Error::Unreadable) }
    }

    pub fn secrets(&self, set: KeySet) -> Result<ClusterSecrets, Error> {
        Ok(ClusterSecrets {
            service_account_key: self.numbered(set.service_account)?.secrets.service_account_key.clone(),
            encryption_key: self.numbered(set.encryption)?.secrets.encryption_key.clone(),
            ..self.numbered(set.authorities)?.secrets.clone()
        })
    }

    /// What the spec of the host `user`, whose Ed25519 public key is `host_key`, is made with. It has no manifests yet.
    pub fn supplies(
        &self,
        in_use: KeysInUse,
        user: String,
        host_key: &[u8],
        snapshot_key: SnapshotKey,
        now: Timestamp,
    ) -> Result<Supplies, Error> {
        let secrets = self.secrets(in_use.signing)?;
        let profile = Profile::client(user, Some(HOST_GROUP));
        let authority = authority_of(&secrets.cluster_ca)?;
        Ok(Supplies {
            release: self.install.release.clone(),
            certificate_lifetime_seconds: self.install.certificate_lifetime_seconds,
            host_certificate: authority.issue(&profile, Holder::Ed25519(host_key), now, AUTHORITY_LIFETIME)?,
            secrets,
            other_secrets: (in_use.trusted != in_use.signing).then(|| self.secrets(in_use.trusted)).transpose()?,
            cross_certificates: self.numbered(in_use.signing.authorities)?.cross_certificates.clone(),
            snapshot_key,
            manifests: Vec::new(),
        })
    }

    /// The keys of the rotation `number`, which are to follow those that sign now.
    pub fn successors(&self, in_use: KeysInUse, cluster: &str, number: u32, now: Timestamp) -> Result<NewKeys, Error> {
        // Programs find a CA by its name, so no two of a cluster's may share one, not even after a restore.
        let mut keys = Keys::generate(&format!("{cluster:.30} {} {number}", now.strftime("%Y%m%d%H%M%S")), now)?;
        let present = self.numbered(in_use.signing.authorities)?;
        let successor = authority_of(&keys.secrets.cluster_ca)?;
        if let Some(signed) = authority_of(&present.secrets.cluster_ca)?.cross_sign(&successor, now)? {
            let chain = [signed].into_iter().chain(present.cross_certificates.iter().cloned());
            keys.cross_certificates = chain.take(CROSS_CERTIFICATES).collect();
        }
        Ok(NewKeys { number, is_cross_signed: !keys.cross_certificates.is_empty(), content: json_text(&keys).into() })
    }

    /// The file of a kubeconfig, with a new key.
    pub fn kubeconfig(
        &self,
        in_use: KeysInUse,
        issued: &IssuedKubeconfig,
        name: &str,
        api_url: &str,
    ) -> Result<String, Error> {
        let authority = authority_of(&self.numbered(issued.authority)?.secrets.cluster_ca)?;
        let key = Key::generate()?;
        let profile = Profile {
            own_group: Some(format!("{KUBECONFIG_GROUP}{}", issued.id)),
            ..Profile::client(&issued.user, Some(issued.role.group()))
        };
        let lifetime = jiff::SignedDuration::from_secs(issued.expires_at.as_second() - issued.issued_at.as_second());
        let certificate = authority.issue(&profile, Holder::Key(&key), issued.issued_at, lifetime)?;
        let mut trusted = authority.certificate().to_owned();
        if in_use.trusted.authorities != issued.authority {
            trusted += &self.numbered(in_use.trusted.authorities)?.secrets.cluster_ca.certificate;
        }
        let user = format!("{}@{name}", issued.role);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {
                "server": api_url,
                "certificate-authority-data": BASE64_STANDARD.encode(trusted),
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
}
