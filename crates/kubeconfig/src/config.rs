//! One context of a kubeconfig file.
//!
//! `kube` could read the file and run its plugin too, but its errors quote both, and it runs a plugin three times.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_core::{value::decode_text, yaml};
use kube::config::{AuthInfo, Cluster, ExecAuthCluster};
use serde_json::{Value, json};

/// Says what is wrong with a kubeconfig without quoting its secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// A cluster and a user. It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Kubeconfig {
    /// What the file calls the cluster.
    pub name: String,
    pub(crate) cluster: Cluster,
    pub(crate) user: AuthInfo,
}

/// Go writes an unset field as null or as the empty text.
fn without_unset(section: &Value) -> Value {
    let members = section.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && *value != "");
    members.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Base64 may be wrapped over several lines.
fn unwrap_base64(section: &mut Value) {
    for (name, value) in section.as_object_mut().into_iter().flatten() {
        if let Value::String(text) = value
            && name.ends_with("-data")
        {
            text.retain(|c| !c.is_whitespace());
        }
    }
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
        let mut cluster = section("cluster", &name)?;
        let mut user = context.get("user").map_or(Ok(json!({})), |user| section("user", &name_of(user)))?;
        unwrap_base64(&mut cluster);
        unwrap_base64(&mut user);
        // The parser's own words would quote the value.
        let mistyped = |kind: &str| ConfigError(format!("a field of the kubeconfig's {kind} has the wrong type"));
        Ok(Self {
            cluster: serde_json::from_value(cluster).map_err(|_| mistyped("cluster"))?,
            user: serde_json::from_value(user).map_err(|_| mistyped("user"))?,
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

    /// As [`Self::load`], with the login that its plugin gives, if it has one.
    pub fn load_and_log_in(path: &Path, context: Option<&str>) -> Result<Self, ConfigError> {
        let mut config = Self::load(path, context)?;
        config.run_plugin(path.parent().unwrap_or(Path::new("")))?;
        Ok(config)
    }

    /// Replaces each path by what its file holds. Relative paths start at `folder`.
    pub fn inline_files(&mut self, folder: &Path) -> Result<(), ConfigError> {
        let Self { cluster, user, .. } = self;
        let base64_of = |path: String| read(&folder.join(path)).map(|bytes| STANDARD.encode(bytes));
        if let (Some(path), None) = (cluster.certificate_authority.take(), &cluster.certificate_authority_data) {
            cluster.certificate_authority_data = Some(base64_of(path)?);
        }
        if let (Some(path), None) = (user.client_certificate.take(), &user.client_certificate_data) {
            user.client_certificate_data = Some(base64_of(path)?);
        }
        if let (Some(path), None) = (user.client_key.take(), &user.client_key_data) {
            user.client_key_data = Some(base64_of(path)?.into());
        }
        if let Some(path) = user.token_file.take() {
            user.token = Some(decode_text(&read(&folder.join(path))?).text.trim().into());
        }
        Ok(())
    }

    /// Runs the user's credential plugin, if there is one, and keeps the credentials that it prints.
    pub fn run_plugin(&mut self, folder: &Path) -> Result<(), ConfigError> {
        let Some(exec) = self.user.exec.take() else { return Ok(()) };
        let program = exec.command.unwrap_or_default();
        let failed = |why: String| ConfigError(format!("the kubeconfig's credential plugin {program} {why}"));
        let mut spec = json!({"interactive": false});
        if exec.provide_cluster_info {
            spec["cluster"] = json!(ExecAuthCluster::try_from(&self.cluster).ok());
        }
        let request = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
        let output = Command::new(if program.contains('/') { folder.join(&program) } else { program.clone().into() })
            .args(exec.args.unwrap_or_default())
            .envs(exec.env.iter().flatten().filter_map(|pair| Some((pair.get("name")?, pair.get("value")?))))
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
        self.user.client_key_data = given("clientKeyData").map(|pem| STANDARD.encode(pem).into());
        Ok(())
    }

    /// A kubeconfig that shows `token` to `server`, and trusts the CA in `ca_pem` or else the machine's.
    pub fn with_token(name: &str, server: String, ca_pem: Option<&str>, token: String) -> Self {
        let certificate_authority_data = ca_pem.map(|pem| STANDARD.encode(pem));
        let cluster = Cluster { server: Some(server), certificate_authority_data, ..Cluster::default() };
        Self { name: name.to_owned(), cluster, user: AuthInfo { token: Some(token.into()), ..AuthInfo::default() } }
    }

    /// A kubeconfig that holds this context and no other.
    pub(crate) fn document(&self) -> Value {
        let name = &self.name;
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": self.cluster}],
            "users": [{"name": name, "user": self.user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        })
    }

    /// A file that holds this context and no other.
    pub fn to_text(&self) -> Result<String, ConfigError> {
        yaml::to_string(&self.document()).map_err(|error| ConfigError(error.to_string()))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    fs::read(path).map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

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

    fn token(config: &Kubeconfig) -> Option<&str> {
        config.user.token.as_ref().map(ExposeSecret::expose_secret)
    }

    #[tokio::test]
    async fn what_cannot_be_used_is_named_and_never_quoted() {
        let server = "server: 'https://127.0.0.1:1'";
        let pem = |kind: &str| STANDARD.encode(format!("-----BEGIN {kind}-----\nhunter2\n"));
        let broken_key =
            format!("client-certificate-data: {}, client-key-data: {}", pem("CERTIFICATE"), pem("PRIVATE KEY"));
        for (cluster, user, why) in [
            ("server: 'https://me:hunter2@127.0.0.1:1'", "", "server must be"),
            (server, r#"token: "hunter2\nX-Other: 1""#, "control character"),
            (server, "auth-provider: {name: gcp, config: {cmd-path: hunter2}}", "plugin"),
            (server, "client-key: /hunter2", "names a file"),
            (server, "client-key-data: aHVudGVyMg==", "both a client certificate and its key"),
            (server, &broken_key, "cannot be used for TLS"),
            (&format!("{server}, certificate-authority: /hunter2"), "", "names a file"),
            (&format!("{server}, certificate-authority-data: aHVudGVyMg=="), "", "no PEM certificate"),
            (&format!("{server}, proxy-url: 'socks5://me:hunter2@127.0.0.1:1'"), "", "proxy"),
        ] {
            let text = format!(
                "clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n\
                 contexts: [{{name: x, context: {{cluster: c, user: u}}}}]"
            );
            let error = Remote::new(&Kubeconfig::parse(&text, None).unwrap()).err().expect(why).to_string();
            assert!(error.contains(why) && !error.contains("hunter2"), "{why}: {error}");
        }
    }

    #[test]
    fn one_context_is_kept_with_its_files_inside() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config"), TWO).unwrap();
        fs::write(folder.path().join("token"), "sesame\n").unwrap();
        let text = Kubeconfig::load(&folder.path().join("config"), None).unwrap().to_text().unwrap();
        assert!(!text.contains("plugin") && !text.contains("tokenFile"), "{text}");
        let again = Kubeconfig::parse(&text, None).unwrap();
        assert_eq!((again.cluster.server.as_deref(), token(&again)), (Some("https://127.0.0.1:1"), Some("sesame")));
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
        assert_eq!(token(&config), Some("made"));
    }

    #[test]
    fn errors_name_the_cause_and_quote_no_value() {
        let error = |text, context| Kubeconfig::parse(text, context).err().unwrap().to_string();
        assert_eq!(error(TWO, Some("other")), "the kubeconfig has no context named \"other\"");
        assert_eq!(error(TWO, Some("odd")), "a field of the kubeconfig's user has the wrong type");
        assert_eq!(error("hello", None), "this is not a kubeconfig: it has no contexts");
    }
}
