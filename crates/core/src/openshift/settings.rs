//! What follows from the settings that only OpenShift has.

use formwork_api::vocabulary::NetworkType;

use crate::model::{Cluster, IgnitionEndpoint};

impl Cluster {
    /// The value at a JSON pointer of the install-config overrides.
    pub fn overridden(&self, pointer: &str) -> Option<serde_json::Value> {
        let text = Some(&self.spec.openshift().install_config_overrides).filter(|text| !text.is_empty())?;
        serde_json::from_str::<serde_json::Value>(text).ok()?.pointer_mut(pointer).map(serde_json::Value::take)
    }

    /// The network plugin that will be installed, overrides included.
    pub fn network_plugin(&self) -> Option<Result<NetworkType, String>> {
        match self.overridden("/networking/networkType") {
            Some(serde_json::Value::String(name)) => Some(name.parse().map_err(|_| name)),
            _ => self.spec.networks.plugin.map(Ok),
        }
    }

    /// Day 2: where a host of `pool` fetches its Ignition.
    pub fn ignition_url(&self, pool: &str) -> String {
        let IgnitionEndpoint { url, ca_certificate } = &self.spec.openshift().ignition_endpoint;
        if let Some(url) = url {
            return format!("{}/{pool}", url.trim_end_matches('/'));
        }
        let host = match &self.spec.openshift().api_host {
            host if host.contains(':') => format!("[{host}]"),
            host if host.is_empty() => format!("api.{}", self.domain().unwrap_or_default()),
            host => host.clone(),
        };
        match (ca_certificate, host.strip_prefix("api.")) {
            (Some(_), Some(domain)) => format!("https://api-int.{domain}:22623/config/{pool}"),
            (Some(_), None) => format!("https://{host}:22623/config/{pool}"),
            (None, _) => format!("http://{host}:22624/config/{pool}"),
        }
    }
}
