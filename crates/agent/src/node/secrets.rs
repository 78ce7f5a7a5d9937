//! Takes secrets out of what a node shows: its services' logs and its configuration.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use super::{Node, services};

const MASK: &str = "***";

/// Secrets that are known by their form: each with a text that every match holds, and what is put in a match's place.
const FORMS: [(&str, &str, &str); 5] = [
    ("@", r#"://[^\s/"@]+@"#, "://***@"),
    ("eyJ", r"eyJ[\w-]+\.[\w-]+\.[\w-]*", MASK),
    ("earer ", r"([Bb]earer) [\w.~+/=-]{16,}", "$1 ***"),
    ("Basic ", r"Basic [\w+/=]{8,}", "Basic ***"),
    ("PRIVATE KEY", r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*", MASK),
];

static EXPRESSIONS: LazyLock<Vec<Regex>> =
    LazyLock::new(|| FORMS.iter().map(|(_, form, _)| Regex::new(form).expect("a test uses each")).collect());

#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(node: &Node) -> Self {
        let spec = &node.spec;
        let mut all: Vec<String> = services::wanted(node).into_iter().flat_map(|service| service.secrets).collect();
        all.extend(spec.registries.values().filter_map(|registry| Some(registry.login.as_ref()?.password.clone())));
        let pull_secret: Value =
            serde_json::from_str(spec.pull_secret.as_deref().unwrap_or_default()).unwrap_or_default();
        for login in pull_secret["auths"].as_object().into_iter().flat_map(|logins| logins.values()) {
            all.extend(
                ["auth", "password", "identitytoken"].iter().filter_map(|key| login[key].as_str()).map(String::from),
            );
        }
        if let Some(spec) = &spec.control_plane {
            all.extend(spec.trusted(|secrets| &secrets.encryption_key).into_iter().map(String::from));
            all.extend(spec.restored_encryption_keys.iter().cloned());
            for snapshots in spec.snapshots.iter() {
                all.push(snapshots.key.secret.clone());
                all.extend(snapshots.s3.iter().map(|bucket| bucket.secret_key.clone()));
            }
        }
        // As they stand in JSON, TOML and Go's quoted strings, too.
        let quoted = |secret: &String| Value::from(secret.as_str()).to_string();
        let escaped: Vec<String> = all.iter().map(quoted).map(|text| text[1..text.len() - 1].to_owned()).collect();
        all.extend(escaped);
        all.retain(|secret| !secret.is_empty());
        // One may be a part of another.
        all.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        all.dedup();
        Self(all)
    }

    pub fn hidden_in(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK));
        let mut shown = String::with_capacity(text.len());
        let mut is_in_key = false;
        for line in text.split_inclusive('\n') {
            let is_of_key = is_in_key && !line.trim().contains(' ');
            is_in_key = is_of_key || line.trim_end().ends_with("PRIVATE KEY-----") && !line.contains("-----END");
            if is_of_key {
                continue;
            }
            let mut line = line.to_owned();
            for ((sign, _, replacement), expression) in FORMS.iter().zip(EXPRESSIONS.iter()) {
                if line.contains(sign) {
                    line = expression.replace_all(&line, *replacement).into_owned();
                }
            }
            shown += &line;
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::node::testing;

    #[test]
    fn the_specs_secrets_are_hidden_as_they_are_and_as_they_are_quoted() {
        let node = testing::node(1, "/state".as_ref());
        let mut spec = node.spec.clone();
        spec.config = serde_json::from_value(json!({"containerd": {"login": {"password": "a\"b"}}})).unwrap();
        spec.pull_secret = Some(json!({"auths": {"quay.io": {"auth": "c2VjcmV0"}}}).to_string());
        let key = spec.control_plane.as_ref().unwrap().secrets.encryption_key.clone();
        let secrets = Secrets::of(&node.with_spec(spec).unwrap());
        assert_eq!(secrets.hidden_in(&format!(r#"user:hunter2 a"b a\"b c2VjcmV0 {key}."#)), "*** *** *** *** ***.");
    }

    #[test]
    fn every_header_of_a_request_is_hidden() {
        let node = testing::node(1, "/state".as_ref());
        let mut spec = node.spec.clone();
        let kubelet = json!({"staticPodURLHeader": {"X-Tenant": ["hush", "mum"]}, "cgroupRoot": "plain"});
        spec.config = serde_json::from_value(json!({"kubelet": kubelet})).unwrap();
        assert_eq!(Secrets::of(&node.with_spec(spec).unwrap()).hidden_in("hush mum plain"), "*** *** plain");
    }

    #[test]
    fn what_has_the_form_of_a_secret_is_hidden_though_it_is_unknown() {
        let text = "GET http://old:pass@proxy/ eyJhbGc.eyJzdWI.c2ln\nAuthorization: Bearer 0123456789abcdef, Basic dXNlcjpwdw==\n\
                    -----BEGIN EC PRIVATE KEY-----\nAAAA\nBBBB\n-----END EC PRIVATE KEY-----\nimage@sha256:1 is here\n";
        assert_eq!(
            Secrets::default().hidden_in(text),
            "GET http://***@proxy/ ***\nAuthorization: Bearer ***, Basic ***\n***\n-----END EC PRIVATE KEY-----\nimage@sha256:1 is here\n"
        );
    }
}
