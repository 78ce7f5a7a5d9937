//! Adding hosts to a running cluster, and what the Ignition that it serves tells about it.

use formwork_api::vocabulary::{ClusterKind, ClusterStatus, EncryptionMode};
use serde_json::Value;

use crate::{
    Context, Refusal,
    model::{ClusterState, Encryption, Host, TangServer},
    value::{base64_bytes, http_url},
};

fn list<'a>(document: &'a Value, pointer: &str) -> &'a [Value] {
    document.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The text in a `data:` URL.
fn inline_text(source: &str) -> Option<String> {
    let (kind, data) = source.strip_prefix("data:")?.split_once(',')?;
    let bytes = if kind.ends_with(";base64") {
        base64_bytes(data)?
    } else {
        percent_encoding::percent_decode_str(data).collect()
    };
    String::from_utf8(bytes).ok()
}

/// Whether nodes of the cluster find its API without the site's DNS: it runs its own, or is reached by address.
pub(crate) fn resolves_own_names(ignition: &str) -> bool {
    let document: Value = serde_json::from_str(ignition).unwrap_or_default();
    let names_an_address = |kubeconfig: String| {
        let mut servers = kubeconfig.lines().filter_map(|line| http_url(line.trim().strip_prefix("server:")?).ok());
        servers.any(|url| url.domain().is_none())
    };
    list(&document, "/storage/files").iter().any(|file| match file["path"].as_str() {
        Some("/etc/kubernetes/manifests/coredns.yaml" | "/etc/kubernetes/manifests/keepalived.yaml") => true,
        Some("/etc/kubernetes/kubeconfig") => {
            file["contents"]["source"].as_str().and_then(inline_text).is_some_and(names_an_address)
        }
        _ => false,
    })
}

impl Host {
    /// How the host's disk will be encrypted: as the cluster's settings say or, on day 2, as its Ignition does.
    pub fn encryption(&self, settings: &Encryption) -> Option<(EncryptionMode, Vec<TangServer>)> {
        if !self.day2 {
            return settings.mode_for(self.effective_role()).map(|mode| (mode, settings.tang_servers.clone()));
        }
        let document: Value = serde_json::from_str(&self.reports.ignition.as_ref()?.ignition).ok()?;
        let clevis = &list(&document, "/storage/luks").first()?["clevis"];
        let servers: Vec<TangServer> =
            list(clevis, "/tang").iter().filter_map(|it| serde_json::from_value(it.clone()).ok()).collect();
        match (clevis["tpm2"] == true, servers.is_empty()) {
            (true, _) => Some((EncryptionMode::Tpm, servers)),
            (false, false) => Some((EncryptionMode::Tang, servers)),
            (false, true) => None,
        }
    }
}

impl ClusterState {
    /// Opens an installed cluster to more hosts.
    pub fn allow_adding_hosts(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        let cluster = self.cluster();
        if cluster.is_kubernetes() {
            let fault = "hosts are added this way only to OpenShift; Kubernetes takes them with `formwork join`";
            return Err(Refusal::invalid("", fault));
        }
        if cluster.status != ClusterStatus::Installed {
            let fault =
                format!("cluster {} is {}; only an installed one takes more hosts", cluster.name, cluster.status);
            return Err(Refusal::invalid("", fault));
        }
        let by_name = || format!("api.{}", cluster.domain().unwrap_or_default());
        let api_host = cluster.spec.networks.api_vips.first().map_or_else(by_name, ToString::to_string);
        let cluster = self.edit(context.now);
        cluster.kind = ClusterKind::AddHosts;
        if let Some(openshift) = cluster.spec.openshift_mut() {
            openshift.api_host = api_host;
        }
        self.move_to(ClusterStatus::AddingHosts, "The cluster takes more hosts.", context);
        Ok(())
    }
}
