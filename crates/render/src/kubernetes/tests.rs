use formwork_api::vocabulary::Architecture;

use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn keys() -> InstallKeys {
    let release = Release {
        version: "1.34.3".into(),
        architecture: Architecture::X86_64,
        components: Default::default(),
        files: Vec::new(),
    };
    InstallKeys::generate("lab", release, 3600, NOW).unwrap()
}

#[test]
fn the_kubeconfig_is_for_a_group_whose_rights_can_be_revoked() {
    let config: Value = yaml::from_str(&keys().kubeconfig("lab", "https://192.0.2.241:6443", NOW).unwrap()).unwrap();
    assert_eq!(config["clusters"][0]["cluster"]["server"], "https://192.0.2.241:6443");
    let pem = BASE64_STANDARD.decode(config["users"][0]["user"]["client-certificate-data"].as_str().unwrap()).unwrap();
    assert_eq!(formwork_pki::inspect(str::from_utf8(&pem).unwrap()).unwrap().profile.group.unwrap(), ADMIN_GROUP);
}

#[test]
fn a_kubeconfig_follows_the_api_and_keeps_its_key() {
    let stored = keys().kubeconfig("lab", "https://192.0.2.241:6443", NOW).unwrap();
    assert_eq!(kubeconfig_at(&stored, "https://192.0.2.9:6443").unwrap(), stored.replace("192.0.2.241", "192.0.2.9"));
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
