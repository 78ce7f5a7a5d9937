//! Values as people paste them.

use formwork_core::value::{self, Mac, PullSecret, TimeSources, Version};
use serde_json::json;

use crate::rack::Rack;

pub const SSH_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

#[test]
fn ssh_keys_are_tidied_and_keep_their_comments() {
    let pasted = format!("\u{feff}# work\r\n\r\n  {SSH_KEY}\tCORP\\alice \"x\"\r\n{SSH_KEY}\n\n");
    assert_eq!(value::ssh_keys(&pasted).unwrap(), [format!("{SSH_KEY} CORP\\alice \"x\""), SSH_KEY.into()]);
    let restricted = format!("no-pty {SSH_KEY} alice");
    assert_eq!(value::ssh_keys(&restricted).unwrap(), [restricted]);
    assert!(value::ssh_keys(&format!("{SSH_KEY}\n{}", &SSH_KEY[..40])).unwrap_err().starts_with("key 2 "));
    let private = value::ssh_keys("-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbg\n").unwrap_err();
    assert!(private.contains("private") && !private.contains("b3Blbg"));
}

#[test]
fn a_pull_secret_is_taken_in_any_spelling_and_stored_in_one() {
    let stored = |entry: serde_json::Value, key: &str| {
        let text = format!("\u{feff}{:#}\r\n", json!({"auths": {key: entry}}));
        let secret = PullSecret::parse(&text, &["quay.io/team/release:1"])?;
        Ok::<_, String>(
            serde_json::from_str::<serde_json::Value>(secret.expose()).unwrap()["auths"][key]["auth"].clone(),
        )
    };
    for key in ["quay.io", "https://Quay.io/", "quay.io/team"] {
        for entry in
            [json!({"auth": "dTpwPz8+"}), json!({"auth": " dTpw\nPz8- "}), json!({"username": "u", "password": "p??>"})]
        {
            assert_eq!(stored(entry, key).unwrap(), "dTpwPz8+");
        }
    }
    for key in ["quay.io/tea", "quay.io.example.com", "quay.io:8443"] {
        assert!(
            stored(json!({"auth": "dTpw"}), key).unwrap_err().contains("no entry for the registry quay.io"),
            "{key}"
        );
    }
}

#[test]
fn a_bad_pull_secret_is_explained_without_being_repeated() {
    for text in ["", "false", "hunter2", r#"{"auths": "hunter2"}"#, r#"{"auths": {"quay.io": {"auth": "hunter2"}}}"#] {
        let fault = PullSecret::parse(text, &[]).unwrap_err();
        assert!(fault.contains("auth") && !fault.contains("hunter2"), "{fault}");
    }
    let fault = PullSecret::parse(r#"{"auths": {"a.example": {"auth": "dTpw"}, "b.example": {"auth": "bar"}}}"#, &[])
        .unwrap_err();
    assert_eq!(fault, "the auth of \"b.example\" must be base64 of user:password");
}

#[test]
fn spaces_and_letter_case_change_nothing_where_the_meaning_is_certain() {
    let settings = |fields| Rack::new(fields).state.cluster().spec.clone();
    let clean = json!({
        "http_proxy": "http://proxy.example.com:3128",
        "no_proxy": ".example.com,2001:db8::1",
        "additional_ntp_source": "a.example.com,192.0.2.1",
        "machine_networks": [{"cidr": "192.0.2.0/24"}],
        "olm_operators": [{"name": "numaresources"}],
        "tags": "a,b c",
    });
    let pasted = json!({
        "name": " demo\n",
        "openshift_version": " v4.20 ",
        "base_dns_domain": "\u{feff}Example.COM.\r\n",
        "http_proxy": " HTTP://proxy.example.com:3128\n",
        "no_proxy": "*.Example.com , 2001:DB8:0::1",
        "additional_ntp_source": "A.example.com.,\r\n192.0.2.1, a.example.com,",
        "machine_networks": [{"cidr": " 192.0.2.9/24 "}],
        "olm_operators": [{"name": "NUMA-Resources"}],
        "tags": " a , b c ",
    });
    assert_eq!(settings(pasted), settings(clean));
}

#[test]
fn names_and_addresses() {
    for text in ["52:54:00:AB:cd:ef", "52-54-00-ab-cd-ef", "5254.00ab.cdef", " 525400abcdef "] {
        assert_eq!(text.parse::<Mac>().unwrap().to_string(), "52:54:00:ab:cd:ef");
    }
    for text in ["", "52:54:00:ab:cd", "5:254:00:ab:cd:ef", "+25400abcdef", "52:54:00:ab:cd:eg"] {
        assert!(text.parse::<Mac>().is_err(), "{text}");
    }
    assert!(value::host_name("Node-1").is_err() && value::host_name("localhost.localdomain").is_err());
    assert_eq!(value::host_name(" node-1.example.com\n").unwrap(), "node-1.example.com");
    assert!(
        TimeSources::parse_list("192.0.2.256").is_err() && TimeSources::parse_list("a.example.com iburst").is_err()
    );
}

#[test]
fn versions_sort_as_numbers_with_pre_releases_first() {
    let sorted = ["4.9.1", "4.20.0-ec.2", "4.20.0-rc.9", "4.20.0-rc.10", "4.20.0", "4.20.10"]
        .map(|it| it.parse::<Version>().unwrap());
    assert!(sorted.is_sorted());
    assert!(["4", "4.x", "4.20.1.2", "4.20 ; rm"].iter().all(|text| text.parse::<Version>().is_err()));
}
