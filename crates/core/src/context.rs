//! What a decision is handed, and what it leaves behind for the engine to commit.

use std::borrow::Cow;

use formwork_api::{
    ClusterId, HostId, InfraEnvId,
    vocabulary::{EventCategory, Severity},
};
use jiff::Timestamp;

use crate::{Config, catalog::Catalog, model::Host};

pub struct Context<'a> {
    pub now: Timestamp,
    /// When the server started. Hosts are not blamed for silence before that.
    pub up_since: Timestamp,
    pub config: &'a Config,
    pub catalog: &'a Catalog,
    pub events: Vec<Event>,
    /// Changes to the files of the cluster that is being decided on, in order.
    pub files: Vec<FileChange>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: Cow<'static, str>,
    pub severity: Severity,
    pub category: EventCategory,
    pub message: String,
    pub time: Timestamp,
    pub cluster: Option<ClusterId>,
    pub infra_env: Option<InfraEnvId>,
    pub host: Option<HostId>,
    /// JSON, or empty.
    pub props: String,
}

pub enum FileChange {
    Put {
        name: String,
        content: Vec<u8>,
    },
    Delete {
        name: String,
    },
    DeleteFolder {
        prefix: String,
    },
    /// Deletes a folder, but for one of the folders in it.
    DeleteFolderExcept {
        prefix: String,
        kept: String,
    },
}

impl<'a> Context<'a> {
    pub fn new(now: Timestamp, up_since: Timestamp, config: &'a Config, catalog: &'a Catalog) -> Self {
        Self { now, up_since, config, catalog, events: Vec::new(), files: Vec::new() }
    }

    /// For trying something whose events and files are not to be kept.
    pub(crate) fn scratch(&self) -> Self {
        Self::new(self.now, self.up_since, self.config, self.catalog)
    }

    fn event(&self, name: &'static str, severity: Severity, message: String) -> Event {
        let category = EventCategory::User;
        let time = self.now;
        let props = String::new();
        Event {
            name: name.into(),
            severity,
            category,
            message,
            time,
            cluster: None,
            infra_env: None,
            host: None,
            props,
        }
    }

    pub fn server_event(&mut self, name: &'static str, message: String) {
        self.events.push(self.event(name, Severity::Info, message));
    }

    pub fn cluster_event(&mut self, id: ClusterId, name: &'static str, severity: Severity, message: impl Into<String>) {
        self.events.push(Event { cluster: Some(id), ..self.event(name, severity, message.into()) });
    }

    pub fn infra_env_event(&mut self, infra_env: &crate::model::InfraEnv, name: &'static str, message: &str) {
        let event = self.event(name, Severity::Info, format!("Infra-env {}: {message}", infra_env.name));
        self.events.push(Event { cluster: infra_env.cluster, infra_env: Some(infra_env.id), ..event });
    }

    /// The message follows the host's name.
    pub fn host_event(&mut self, host: &Host, name: &'static str, severity: Severity, message: impl AsRef<str>) {
        let event = self.event(name, severity, format!("Host {}: {}", host.name(), message.as_ref()));
        let infra_env = Some(host.key.infra_env);
        let id = Some(host.key.id);
        self.events.push(Event { cluster: host.cluster, infra_env, host: id, ..event });
    }

    pub fn put_file(&mut self, name: String, content: Vec<u8>) {
        self.files.push(FileChange::Put { name, content });
    }
}
