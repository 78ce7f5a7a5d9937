//! Takes out of a view what may hold a secret, for a caller who may not read credentials.

use formwork_api::installer::{cluster::Cluster, host::Host, infra_env::InfraEnv};
use formwork_core::access::{Action, Resource};

use crate::auth::Caller;

pub trait Conceal: Sized {
    fn conceal(&mut self);

    /// The view of `resource` as `caller` may see it.
    fn shown_to(mut self, caller: &Caller, resource: Resource<'_>) -> Self {
        if !caller.may(Action::GetCredentials, resource) {
            self.conceal();
        }
        self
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
        self.hosts.iter_mut().for_each(Host::conceal);
    }
}

impl Conceal for Host {
    fn conceal(&mut self) {
        self.ignition_config_overrides.clear();
    }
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
