use formwork_api::{credentials::KubeconfigRole, vocabulary::Architecture};
use formwork_core::model::{IssuedKubeconfig, KeySet, KeysInUse, KubeconfigStanding};
use serde_json::json;

use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn keys() -> InstallKeys {
    let release = Release {
        version: "1.34.3".into(),
        architecture: Architecture::X86_64,
        components: Default::default(),
        files: Vec::new(),
    };
    InstallKeys::new(Keys::generate("lab", NOW).unwrap(), release, 3600)
}

#[test]
fn a_kubeconfig_names_its_user_its_role_and_itself_and_ends_when_it_says() {
    let issued = IssuedKubeconfig {
        id: "abc".into(),
        user: "ada".into(),
        role: KubeconfigRole::View,
        issued_to: "admin".into(),
        issued_at: NOW + jiff::SignedDuration::from_millis(300),
        expires_at: NOW + jiff::SignedDuration::from_hours(8),
        authority: 0,
        standing: KubeconfigStanding::Valid,
    };
    let keyring = Keyring { install: keys(), rotated: Default::default() };
    let file = keyring.kubeconfig(KeysInUse::default(), &issued, "lab", "https://192.0.2.241:6443").unwrap();
    let config: Value = yaml::from_str(&file).unwrap();
    assert_eq!(config["clusters"][0]["cluster"]["server"], "https://192.0.2.241:6443");
    let pem = BASE64_STANDARD.decode(config["users"][0]["user"]["client-certificate-data"].as_str().unwrap()).unwrap();
    let read = formwork_pki::inspect(str::from_utf8(&pem).unwrap()).unwrap();
    assert_eq!(read.not_after, issued.expires_at);
    assert_eq!(
        [read.profile.user, read.profile.group.unwrap(), read.profile.own_group.unwrap()],
        ["ada", "formwork:viewers", "formwork:kubeconfig:abc"]
    );
}

#[test]
fn a_rotation_renews_only_the_keys_that_it_names() {
    let mut keyring = Keyring { install: keys(), rotated: Default::default() };
    let new = keyring.successors(KeysInUse::default(), "lab", 1, NOW).unwrap();
    assert!(new.is_cross_signed);
    keyring.rotated.insert(1, Keys::read(&new.content).unwrap());
    let before = keyring.secrets(KeySet::default()).unwrap();
    let after = keyring.secrets(KeySet { encryption: 1, ..KeySet::default() }).unwrap();
    assert!(after.encryption_key != before.encryption_key);
    assert!(ClusterSecrets { encryption_key: before.encryption_key.clone(), ..after } == before);
}

#[test]
fn the_keys_of_format_1_open_whole_and_those_of_a_newer_format_are_refused() {
    let now = json!(keys());
    let mut secrets = now.clone();
    secrets.as_object_mut().unwrap().retain(|key, _| key.ends_with("_ca") || key.ends_with("_key"));
    let then = json!({
        "format": 1,
        "cluster": {"name": "lab", "members": [], "release": now["release"], "certificate_lifetime_seconds": 3600},
        "pull_secret": null,
        "control_plane": {"secrets": secrets, "manifests": []},
    });
    assert_eq!(json!(InstallKeys::read(then.to_string().as_bytes()).unwrap()), now);
    let newer = now.to_string().replace(r#""format":2"#, r#""format":3"#);
    assert!(matches!(InstallKeys::read(newer.as_bytes()), Err(Error::Unreadable)));
}
