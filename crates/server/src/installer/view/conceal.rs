//! Takes out of a view what may hold a secret, for a caller who may not read credentials.

use formwork_api::{
    agent::inventory::Inventory,
    installer::{Escaped, cluster::Cluster, host::Host, infra_env::InfraEnv},
};
use formwork_core::{
    access::{Action, Resource},
    json_text,
    value::without_logins,
};

use crate::auth::Caller;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Shown,
    Concealed,
}

impl Secrets {
    pub fn for_caller(caller: &Caller, resource: Resource<'_>) -> Self {
        if caller.may(Action::GetCredentials, resource) { Self::Shown } else { Self::Concealed }
    }
}

pub trait Conceal: Sized {
    fn conceal(&mut self);

    fn with(mut self, secrets: Secrets) -> Self {
        if secrets == Secrets::Concealed {
            self.conceal();
        }
        self
    }

    /// The view of `resource` as `caller` may see it.
    fn shown_to(self, caller: &Caller, resource: Resource<'_>) -> Self {
        self.with(Secrets::for_caller(caller, resource))
    }
}

fn drop_login(url: &mut String) {
    if let (Some(scheme), Some(at)) = (url.find("://"), url.rfind('@')) {
        url.replace_range((scheme + 3).min(at)..=at, "");
    }
}

impl Conceal for Cluster {
    fn conceal(&mut self) {
        let endpoint = self.ignition_endpoint.as_mut().and_then(|endpoint| endpoint.url.as_mut());
        [&mut self.http_proxy, &mut self.https_proxy].into_iter().chain(endpoint).for_each(drop_login);
        self.install_config_overrides.clear();
        self.disk_encryption.tang_servers = self.disk_encryption.tang_servers.as_deref().map(without_logins);
    }
}

impl Conceal for Host {
    fn conceal(&mut self) {
        self.ignition_config_overrides.clear();
        self.installer_args.clear();
        self.fencing_credentials.clear();
        self.api_vip_connectivity = without_logins(&self.api_vip_connectivity);
        self.tang_connectivity = without_logins(&self.tang_connectivity);
        self.inventory = self.inventory.take().and_then(without_command_line);
    }
}

/// The kernel's command line holds the infra-env's kernel arguments.
fn without_command_line(shown: Escaped) -> Option<Escaped> {
    if !shown.json().contains("command_line") {
        return Some(shown);
    }
    let mut inventory: Inventory = serde_json::from_str(&shown.text().ok()?).ok()?;
    inventory.boot.iter_mut().for_each(|boot| boot.command_line.clear());
    Escaped::new(&json_text(&inventory)).ok()
}

impl Conceal for InfraEnv {
    fn conceal(&mut self) {
        [&mut self.proxy.http_proxy, &mut self.proxy.https_proxy].into_iter().flatten().for_each(drop_login);
        let fields = [
            &mut self.download_url,
            &mut self.ignition_config_override,
            &mut self.kernel_arguments,
            &mut self.static_network_config,
        ];
        fields.into_iter().for_each(String::clear);
    }
}
