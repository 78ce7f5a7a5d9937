//! Which server and infra-env the agent belongs to, remembered from one start to the next.

use anyhow::{Context, Result, ensure};
use formwork_api::{
    InfraEnvId,
    admin::{Enrolment, ServerAddress},
};
use formwork_client::reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::{record::Record, state::StateDir};

/// What was given on the command line. Whatever is left out stays as remembered.
#[derive(Default)]
pub struct EnrolmentChange {
    pub url: Option<String>,
    pub infra_env_id: Option<InfraEnvId>,
    pub token: Option<String>,
    pub ca_pin: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    url: String,
    infra_env_id: InfraEnvId,
    token: Option<String>,
    ca_pin: Option<String>,
    /// The address and the pin of each server that its cluster has been adopted away from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left: Vec<(String, Option<String>)>,
}

impl Record for Stored {
    const FILE: &str = "enrolment.json";
}

pub fn merge(state: &StateDir, change: EnrolmentChange) -> Result<Enrolment> {
    let tidy = |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let old = state.load::<Stored>()?;
    // An init script goes on passing the flags that the host was first enrolled with.
    let is_outdated = old.as_ref().is_some_and(|old| {
        let url = tidy(change.url.clone()).map(|url| url.trim_end_matches('/').to_owned()).unwrap_or_default();
        let pin = tidy(change.ca_pin.clone()).and_then(|pin| canonical_pin(&pin).ok());
        change.infra_env_id.is_none_or(|id| id == old.infra_env_id) && old.left.contains(&(url, pin))
    });
    let change = if is_outdated { EnrolmentChange::default() } else { change };
    let missing = |flag: &str| format!("this host is not enrolled yet: give {flag}");
    let url = tidy(change.url)
        .or(old.as_ref().map(|old| old.url.clone()))
        .with_context(|| missing("--url and --infra-env"))?;
    let infra_env_id =
        change.infra_env_id.or(old.as_ref().map(|old| old.infra_env_id)).with_context(|| missing("--infra-env"))?;
    // A token and a pin belong to the infra-env that they were given for.
    let (old_token, old_pin) =
        old.filter(|old| old.infra_env_id == infra_env_id).map(|old| (old.token, old.ca_pin)).unzip();
    let ca_pin = tidy(change.ca_pin);
    let scheme = Url::parse(&url).map(|url| url.scheme().to_owned()).unwrap_or_default();
    ensure!(scheme == "http" || scheme == "https", "{url} is not a server address: write it as https://HOST:PORT");
    ensure!(ca_pin.is_none() || scheme == "https", "--ca-pin protects nothing without TLS: use an https:// address");
    Ok(Enrolment {
        url: url.trim_end_matches('/').into(),
        infra_env_id,
        token: tidy(change.token).or(old_token.flatten()),
        ca_pin: ca_pin.or(old_pin.flatten()).as_deref().map(canonical_pin).transpose()?,
    })
}

pub fn remember(state: &StateDir, enrolment: &Enrolment) -> Result<()> {
    let Enrolment { url, infra_env_id, token, ca_pin } = enrolment.clone();
    let old = state.load::<Stored>().ok().flatten().filter(|old| old.infra_env_id == infra_env_id);
    state.store(&Stored { url, infra_env_id, token, ca_pin, left: old.map(|old| old.left).unwrap_or_default() })
}

/// The new server knows the host by its key, so it needs no token.
pub fn move_to(state: &StateDir, ServerAddress { url, ca_pin, .. }: ServerAddress) -> Result<Enrolment> {
    let Stored { url: old_url, ca_pin: old_pin, infra_env_id, mut left, .. } =
        state.load()?.context("this host is not enrolled")?;
    left.push((old_url, old_pin));
    left.retain(|(other_url, other_pin)| *other_url != url || *other_pin != ca_pin);
    state.store(&Stored { url, infra_env_id, token: None, ca_pin, left })?;
    merge(state, EnrolmentChange::default())
}

pub fn forget(state: &StateDir) -> Result<()> {
    state.require_not_newer(Stored::FILE, Stored::FORMAT)?;
    if state.has(Stored::FILE) {
        let path = state.path(Stored::FILE);
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {path}"))?;
    }
    Ok(())
}

/// Takes the digest with or without its prefix, and with the colons that `openssl x509 -fingerprint` prints.
fn canonical_pin(pin: &str) -> Result<String> {
    let digest = pin.to_ascii_lowercase().trim_start_matches("sha256:").replace(':', "");
    let is_digest = hex::decode(&digest).is_ok_and(|bytes| bytes.len() == 32);
    ensure!(is_digest, "--ca-pin must be sha256: followed by 64 hex digits");
    Ok(format!("sha256:{digest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first() -> EnrolmentChange {
        EnrolmentChange {
            url: Some(" https://192.0.2.1:8090/\n".into()),
            infra_env_id: Some(InfraEnvId::default()),
            token: Some("secret\n".into()),
            ca_pin: Some(["AB"; 32].join(":")),
        }
    }

    #[test]
    fn what_is_left_out_is_remembered_unless_the_infra_env_changes() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        remember(&state, &merge(&state, first()).unwrap()).unwrap();
        let again = merge(&state, EnrolmentChange::default()).unwrap();
        assert_eq!((again.url.as_str(), again.token.as_deref()), ("https://192.0.2.1:8090", Some("secret")));
        assert_eq!(again.ca_pin.unwrap(), format!("sha256:{}", "ab".repeat(32)));
        let other = Some(InfraEnvId(uuid::Uuid::max()));
        assert_eq!(merge(&state, EnrolmentChange { infra_env_id: other, ..Default::default() }).unwrap().token, None);
    }

    #[test]
    fn a_bad_enrolment_says_what_to_give() {
        let directory = tempfile::tempdir().unwrap();
        let refusal = |change| merge(&StateDir::new(directory.path()).unwrap(), change).unwrap_err().to_string();
        assert!(refusal(EnrolmentChange::default()).contains("--url and --infra-env"));
        assert!(refusal(EnrolmentChange { url: Some("server:8090".into()), ..first() }).contains("https://HOST:PORT"));
        assert!(refusal(EnrolmentChange { url: Some("http://server".into()), ..first() }).contains("without TLS"));
        assert!(refusal(EnrolmentChange { ca_pin: Some("sha256:abc".into()), ..first() }).contains("64 hex digits"));
    }

    #[test]
    fn the_first_releases_enrolment_opens_whole() {
        let stored: Stored = crate::record::testing::from_first_release();
        assert_eq!(stored.url, "https://192.0.2.1:8090");
        assert_eq!(stored.token.unwrap(), "made-up");
        assert_eq!(stored.ca_pin.unwrap(), format!("sha256:{}", "ab".repeat(32)));
    }
}
