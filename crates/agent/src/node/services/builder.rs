//! Puts one service's arguments and files together, and lays the user's settings over them.

use formwork_api::node::config::{Component, is_named_as_secret};
use serde_json::{Map, Value, json};

use crate::node::{
    Node,
    certificates::{CLUSTER_CA, Leaf},
    supervisor::Service,
};

/// What must work before a service is started. Once it runs, it rides out their absence by itself; started too early,
/// it would back off and come up late.
#[derive(Clone, Copy, PartialEq)]
pub enum After {
    Nothing,
    /// It is clear how this node's etcd is to start.
    EtcdEntry,
    /// That etcd has a vote, and the node has recorded that it has the data. A learner serves no client.
    EtcdVote,
    /// The API server on this node.
    LocalApi,
    /// The cluster's API, and this node's network.
    Api,
    /// Those, the registries' logins, and containerd with the pause image.
    ApiAndRuntime,
}

pub struct ServiceBuilder<'a> {
    pub node: &'a Node,
    pub service: Service,
    pub after: After,
    /// Files that must exist before it starts.
    pub needs: Vec<String>,
    /// Why it cannot have the spec's settings now. It is then neither started nor restarted.
    pub obstacle: Option<String>,
}

impl<'a> ServiceBuilder<'a> {
    pub fn new(node: &'a Node, name: &'static str, after: After) -> Self {
        let program_checksum = node.checksum_of(&format!("bin/{name}")).cloned().unwrap_or_default();
        let service = Service { name, program_checksum, ..Service::default() };
        Self { node, service, after, needs: Vec::new(), obstacle: None }
    }

    pub fn flag(&mut self, name: &str, value: impl std::fmt::Display) -> &mut Self {
        self.service.args.push(format!("--{name}={value}"));
        self
    }

    /// The path of a file in the `pki` directory that comes with the spec. Its rotation restarts the service.
    pub fn given_key(&mut self, file: &str) -> String {
        let path = self.node.state.pki(file);
        self.needs.push(path.clone());
        self.service.watched_text.extend(self.node.keys.files.get(file).cloned());
        if self.node.ready.borrow().keys != self.node.keys.digest {
            self.obstacle = Some("waits for its certificates".into());
        }
        path
    }

    pub fn pki_flag(&mut self, name: &str, file: &str) -> &mut Self {
        let path = self.given_key(file);
        self.flag(name, path)
    }

    /// Has the service restart each time that this count rises.
    pub fn restart_with(&mut self, what: &str, count: u32) -> &mut Self {
        self.service.watched_text.push(format!("{what} {count}"));
        self
    }

    /// The path of a certificate whose renewal restarts the service.
    pub fn certificate(&mut self, leaf: Leaf) -> String {
        let path = leaf.path(self.node);
        self.needs.push(path.clone());
        self.service.reads.push(path.clone());
        path
    }

    pub fn certificate_flags(&mut self, certificate: &str, key: &str, leaf: Leaf) -> &mut Self {
        let path = self.certificate(leaf);
        self.flag(certificate, &path).flag(key, &path)
    }

    /// The path of a configuration file with this content.
    pub fn config(&mut self, name: &str, content: impl ToString) -> String {
        let path = self.node.state.config(name);
        self.service.files.push((path.clone(), content.to_string()));
        path
    }

    pub fn kubeconfig(&mut self, server: String, leaf: Leaf) -> String {
        let identity = self.certificate(leaf);
        let cluster = json!({"server": server, "certificate-authority": self.given_key(CLUSTER_CA)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "cluster", "cluster": cluster}],
            "users": [{"name": leaf, "user": {"client-certificate": identity, "client-key": identity}}],
            "contexts": [{"name": "default", "context": {"cluster": "cluster", "user": leaf}}],
            "current-context": "default",
        });
        self.config(&format!("{leaf}.kubeconfig"), config)
    }

    /// A kubeconfig for the cluster's own address of the API, which may move to another node.
    ///
    /// A connection from before that move is dead, and Kubernetes' client would take 45 s to find that out.
    pub fn kubeconfig_for_any_api(&mut self, leaf: Leaf) -> String {
        let patience = [("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "2"), ("HTTP2_PING_TIMEOUT_SECONDS", "5")];
        self.service.env.extend(patience.map(|(name, seconds)| (name, seconds.to_owned())));
        self.kubeconfig(self.node.spec.cluster.api_url(), leaf)
    }

    /// For the services that may call out of the cluster: for images, webhooks, identity providers and credentials.
    pub fn behind_proxy(&mut self) -> &mut Self {
        if let Some(proxy) = &self.node.spec.cluster.proxy {
            let env = &mut self.service.env;
            env.extend(proxy.http.clone().map(|url| ("HTTP_PROXY", url)));
            // As in OpenShift, the HTTP proxy serves for HTTPS too unless there is another.
            env.extend(proxy.https.clone().or(proxy.http.clone()).map(|url| ("HTTPS_PROXY", url)));
            env.push(("NO_PROXY", proxy.no_proxy.join(",")));
            self.service.secrets.extend(proxy.http.iter().chain(&proxy.https).filter_map(|url| login_in(url)));
        }
        self
    }

    /// Adds the user's arguments, each in place of our flag of the same name. It must follow all our flags.
    pub fn users_args(&mut self, component: Component) {
        for (name, value) in self.node.spec.config.args.get(&component).into_iter().flatten() {
            let prefix = format!("--{name}=");
            self.service.args.retain(|arg| !arg.starts_with(&prefix));
            self.service.unwatched_args.retain(|arg| !arg.starts_with(&prefix));
            self.flag(name, value);
            self.note_secret(name, value);
        }
    }

    /// Lays the user's settings over `config`: a map is merged key by key, a null removes, and all else replaces.
    pub fn merge(&mut self, config: &mut Value, settings: &Map<String, Value>) {
        if !config.is_object() {
            *config = json!({});
        }
        for (name, setting) in settings {
            if is_named_as_secret(name) {
                self.note_texts(setting);
            }
            match setting {
                Value::Null => drop(config.as_object_mut().and_then(|config| config.shift_remove(name))),
                Value::Object(inner) => self.merge(&mut config[name], inner),
                other => {
                    config[name] = other.clone();
                    self.service.secrets.extend(other.as_str().and_then(login_in));
                }
            }
        }
    }

    /// Every text of a setting that is named as a secret is one, unless it is a switch or a path.
    fn note_texts(&mut self, setting: &Value) {
        match setting {
            Value::String(text) if ["", "true", "false"].contains(&text.as_str()) || text.starts_with('/') => {}
            Value::String(text) => self.service.secrets.push(text.clone()),
            Value::Array(items) => items.iter().for_each(|item| self.note_texts(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.note_texts(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn note_secret(&mut self, name: &str, value: &str) {
        if is_named_as_secret(name) {
            self.note_texts(&value.into());
        }
        self.service.secrets.extend(login_in(value));
    }
}

/// The `user:password` of a URL.
fn login_in(url: &str) -> Option<String> {
    let (login, _) = url.split_once("://")?.1.rsplit_once('@')?;
    (!login.is_empty()).then(|| login.into())
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
