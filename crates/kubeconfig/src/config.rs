//! One context of a kubeconfig file.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_core::{value::decode_text, yaml};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Says what is wrong with a kubeconfig without quoting its secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Cluster {
    pub server: String,
    pub certificate_authority: Option<String>,
    pub certificate_authority_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct User {
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<String>,
    pub client_certificate: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<String>,
    pub client_key_data: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    #[serde(rename = "as")]
    pub impersonate: Option<String>,
    pub as_groups: Vec<String>,
    pub exec: Option<Value>,
    pub auth_provider: Option<Value>,
}

/// A cluster and a user. It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Kubeconfig {
    /// What the file calls the cluster.
    pub name: String,
    pub(crate) cluster: Cluster,
    pub(crate) user: User,
}

/// Go writes an unset field as null or as the empty text.
fn without_unset(section: &Value) -> Value {
    let members = section.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && *value != "");
    members.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Kubeconfig {
    /// Takes the named context, else the current one, else the only one.
    pub fn parse(text: &str, context: Option<&str>) -> Result<Self, ConfigError> {
        let text = &*decode_text(text.as_bytes()).text;
        let file: Value = serde_json::from_str(text)
            .or_else(|_| yaml::from_str(text))
            .map_err(|error| ConfigError(format!("the kubeconfig is not YAML: {error}")))?;
        let entries = |list: &str| file[list].as_array().map_or(&[][..], Vec::as_slice);
        let name_of = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let section = |kind: &str, name: &str| {
            let entry = entries(&format!("{kind}s")).iter().find(|entry| name_of(&entry["name"]) == name);
            let missing = || ConfigError(format!("the kubeconfig has no {kind} named {name:?}"));
            entry.map(|entry| without_unset(&entry[kind])).ok_or_else(missing)
        };
        let current = without_unset(&file).get("current-context").map(name_of);
        let chosen = match (context.map(str::to_owned).or(current), entries("contexts")) {
            (Some(name), _) => name,
            (None, [only]) => name_of(&only["name"]),
            (None, []) => return Err(ConfigError("this is not a kubeconfig: it has no contexts".to_owned())),
            (None, _) => return Err(ConfigError("the kubeconfig has no current-context: choose one".to_owned())),
        };
        let context = section("context", &chosen)?;
        let name = name_of(&context["cluster"]);
        let user = context.get("user").map_or(Ok(json!({})), |user| section("user", &name_of(user)))?;
        // The parser's own words would quote the value.
        let mistyped = |kind: &str| ConfigError(format!("a field of the kubeconfig's {kind} has the wrong type"));
        Ok(Self {
            cluster: Cluster::deserialize(section("cluster", &name)?).map_err(|_| mistyped("cluster"))?,
            user: User::deserialize(user).map_err(|_| mistyped("user"))?,
            name,
        })
    }

    /// Reads a file, and the files that it names.
    pub fn load(path: &Path, context: Option<&str>) -> Result<Self, ConfigError> {
        let bytes = read(path)?;
        let mut config = Self::parse(&decode_text(&bytes).text, context)?;
        config.inline_files(path.parent().unwrap_or(Path::new("")))?;
        Ok(config)
    }

    /// Replaces each path by what its file holds. Relative paths start at `folder`.
    pub fn inline_files(&mut self, folder: &Path) -> Result<(), ConfigError> {
        let (cluster, user) = (&mut self.cluster, &mut self.user);
        for (path, data) in [
            (&mut cluster.certificate_authority, &mut cluster.certificate_authority_data),
            (&mut user.client_certificate, &mut user.client_certificate_data),
            (&mut user.client_key, &mut user.client_key_data),
        ] {
            if let (Some(path), None) = (path.take(), &data) {
                *data = Some(STANDARD.encode(read(&folder.join(path))?));
            }
        }
        if let Some(path) = user.token_file.take() {
            user.token = Some(String::from_utf8_lossy(&read(&folder.join(path))?).trim().to_owned());
        }
        Ok(())
    }

    /// Runs the user's credential plugin, if there is one, and keeps the credentials that it prints.
    pub fn run_plugin(&mut self, folder: &Path) -> Result<(), ConfigError> {
        let Some(exec) = self.user.exec.take() else { return Ok(()) };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let items = |field: &str| exec[field].as_array().into_iter().flatten();
        let program = text(&exec["command"]);
        let failed = |why: String| ConfigError(format!("the kubeconfig's credential plugin {program} {why}"));
        let mut spec = json!({"interactive": false});
        if exec["provideClusterInfo"] == true {
            spec["cluster"] = without_unset(&json!(self.cluster));
        }
        let request = json!({"apiVersion": exec["apiVersion"], "kind": "ExecCredential", "spec": spec});
        let output = Command::new(if program.contains('/') { folder.join(&program) } else { program.clone().into() })
            .args(items("args").map(text))
            .envs(items("env").map(|pair| (text(&pair["name"]), text(&pair["value"]))))
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stderr(Stdio::inherit())
            .output()
            .map_err(|error| failed(format!("cannot be started: {error}")))?;
        if !output.status.success() {
            return Err(failed(format!("failed: {}", output.status)));
        }
        let reply: Value = serde_json::from_slice(&output.stdout).map_err(|_| failed("printed no JSON".to_owned()))?;
        let given = |field: &str| reply["status"][field].as_str();
        self.user.token = given("token").map(Into::into);
        self.user.client_certificate_data = given("clientCertificateData").map(|pem| STANDARD.encode(pem));
        self.user.client_key_data = given("clientKeyData").map(|pem| STANDARD.encode(pem));
        Ok(())
    }

    /// A kubeconfig that shows `token` to `server`, and trusts the CA in `ca_pem` or else the machine's.
    pub fn with_token(name: &str, server: String, ca_pem: Option<&str>, token: String) -> Self {
        let certificate_authority_data = ca_pem.map(|pem| STANDARD.encode(pem));
        let cluster = Cluster { server, certificate_authority_data, ..Cluster::default() };
        Self { name: name.to_owned(), cluster, user: User { token: Some(token), ..User::default() } }
    }

    /// A file that holds this context and no other.
    pub fn to_text(&self) -> Result<String, ConfigError> {
        let set = |section: Value| -> Value {
            let members = section.as_object().into_iter().flatten();
            let members = members.filter(|(_, value)| ![json!(null), json!(false), json!([])].contains(value));
            members.map(|(name, value)| (name.clone(), value.clone())).collect()
        };
        let name = &self.name;
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": set(json!(self.cluster))}],
            "users": [{"name": name, "user": set(json!(self.user))}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        });
        yaml::to_string(&file).map_err(|error| ConfigError(error.to_string()))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    fs::read(path).map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Remote;

    const TWO: &str = "
        clusters:
        - {name: one, cluster: {server: 'https://127.0.0.1:1', certificate-authority: ''}}
        - {name: two, cluster: {server: 'https://127.0.0.1:2'}}
        users:
        - {name: file, user: {tokenFile: token}}
        - {name: plugin, user: {exec: {command: echo, args: ['{\"status\": {\"token\": \"made\"}}']}}}
        - {name: odd, user: {as-groups: hunter2}}
        contexts:
        - {name: file, context: {cluster: one, user: file}}
        - {name: plugin, context: {cluster: two, user: plugin}}
        - {name: odd, context: {cluster: two, user: odd}}
        current-context: file";

    #[test]
    fn one_context_is_kept_with_its_files_inside() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config"), TWO).unwrap();
        fs::write(folder.path().join("token"), "sesame\n").unwrap();
        let text = Kubeconfig::load(&folder.path().join("config"), None).unwrap().to_text().unwrap();
        assert!(!text.contains("plugin") && !text.contains("tokenFile"), "{text}");
        let again = Kubeconfig::parse(&text, None).unwrap();
        assert_eq!((&*again.cluster.server, again.user.token.as_deref()), ("https://127.0.0.1:1", Some("sesame")));
    }

    #[test]
    fn connecting_opens_no_file_and_runs_no_program() {
        for (context, why) in [("file", "names a file"), ("plugin", "plugin")] {
            let error = Remote::new(&Kubeconfig::parse(TWO, Some(context)).unwrap()).err().unwrap();
            assert!(error.to_string().contains(why), "{error}");
        }
    }

    #[test]
    fn a_plugin_supplies_the_token_when_asked_to() {
        let mut config = Kubeconfig::parse(TWO, Some("plugin")).unwrap();
        config.run_plugin(Path::new("")).unwrap();
        assert_eq!(config.user.token.as_deref(), Some("made"));
    }

    #[test]
    fn errors_name_the_cause_and_quote_no_value() {
        let error = |text, context| Kubeconfig::parse(text, context).err().unwrap().to_string();
        assert_eq!(error(TWO, Some("other")), "the kubeconfig has no context named \"other\"");
        assert_eq!(error(TWO, Some("odd")), "a field of the kubeconfig's user has the wrong type");
        assert_eq!(error("hello", None), "this is not a kubeconfig: it has no contexts");
    }
}
