//! What follows from the settings that only OpenShift has.

use formwork_api::vocabulary::{NetworkType, Severity};

use crate::{
    Context, Refusal,
    model::{Cluster, ClusterState, IgnitionEndpoint},
};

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

    /// Whether its network plugin cuts the pod networks into blocks of the plugin's own choice.
    pub(crate) fn plugin_cuts_pod_blocks(&self) -> bool {
        let is_built_in =
            matches!(self.spec.networks.plugin, None | Some(NetworkType::OvnKubernetes | NetworkType::OpenShiftSdn));
        !is_built_in && !self.is_kubernetes()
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

impl ClusterState {
    /// Replaces the install-config overrides with a JSON object that has been checked, or with nothing.
    pub fn override_install_config(&mut self, overrides: String, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_editable("its install config")?;
        let Some(openshift) = self.edit(context.now).spec.openshift_mut() else {
            return Err(Refusal::invalid("", "only OpenShift has an install config"));
        };
        openshift.install_config_overrides = overrides;
        self.cluster().override_problems().into_result()?;
        let has_use = self.cluster().require_use_for_overridden_disk();
        has_use.map_err(|fault| Refusal::invalid("bootstrapInPlace.installationDisk", fault))?;
        let message = "The install-config overrides were changed.";
        context.cluster_event(self.id(), "install_config_applied", Severity::Info, message);
        Ok(())
    }
}
