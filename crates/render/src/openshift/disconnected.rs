//! The inputs of `openshift-install agent create unconfigured-ignition`, whose output boots a disconnected ISO.
//!
//! Such an image carries its own registry and installer, and never talks to Formwork.

use formwork_core::{model::InfraEnv, yaml};
use serde_json::{Value, json};

use super::{Error, Ignition};

const API_VERSION: &str = "agent-install.openshift.io/v1beta1";
/// The name under which the image serves its own registry.
const REGISTRY: &str = "registry.appliance.openshift.com:5000/openshift";

/// Each file, by its path in the installer's directory.
pub fn inputs(env: &InfraEnv, cluster_name: &str) -> Result<Vec<(&'static str, String)>, Error> {
    let labels = json!({"agent-install.openshift.io/infraenv-id": env.id});
    let mut spec = json!({
        "pullSecretRef": {"name": "pull-secret"},
        "cpuArchitecture": env.architecture,
        "sshAuthorizedKey": env.ssh_keys.join("\n"),
        "additionalNTPSources": Vec::from_iter(env.time_sources.all()),
        "additionalTrustBundle": env.trust_bundle,
        "nmStateConfigLabelSelector": {"matchLabels": labels},
    });
    if env.proxy.is_set() {
        spec["proxy"] = json!({"httpProxy": env.proxy.http, "httpsProxy": env.proxy.https, "noProxy": env.proxy.no_proxy.join(",")});
    }
    let infra_env =
        json!({"apiVersion": API_VERSION, "kind": "InfraEnv", "metadata": {"name": env.name}, "spec": spec});
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pull-secret"}, "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": env.pull_secret.as_ref().map(|secret| secret.expose())},
    });
    let mirror = |(source, mirror): (&str, &str)| {
        format!(
            "[[registry]]\nlocation = \"quay.io/openshift-release-dev/{source}\"\nmirror = [{{ location = \"{REGISTRY}/{mirror}\" }}]\n"
        )
    };
    let mut files = vec![
        ("cluster-manifests/infraenv.yaml", yaml::to_string(&infra_env)?),
        ("cluster-manifests/pull-secret.yaml", yaml::to_string(&secret)?),
        (
            "mirror/registries.conf",
            [("ocp-release", "release-images"), ("ocp-v4.0-art-dev", "release")].map(mirror).concat(),
        ),
    ];

    let mut networks = Vec::new();
    for (n, host) in env.static_networks.iter().enumerate() {
        let interfaces = host.nics.iter().map(|nic| json!({"name": nic.name, "macAddress": nic.mac}));
        networks.push(yaml::to_string(&json!({
            "apiVersion": API_VERSION, "kind": "NMStateConfig",
            "metadata": {"name": format!("nmstate-config-{n}"), "labels": labels},
            "spec": {"interfaces": Vec::from_iter(interfaces), "config": yaml::from_str::<Value>(&host.yaml)?},
        }))?);
    }
    if !networks.is_empty() {
        files.push(("cluster-manifests/nmstateconfig.yaml", networks.join("---\n")));
    }
    if let Some(address) = env.rendezvous_ip {
        let agent = json!({"apiVersion": "v1beta1", "kind": "AgentConfig", "metadata": {"name": cluster_name}, "rendezvousIP": address});
        files.push(("agent-config.yaml", yaml::to_string(&agent)?));
    }
    Ok(files)
}

/// Turns on the image's own web console, and merges the user's override.
pub fn finish(env: &InfraEnv, unconfigured: &[u8]) -> Result<Ignition, Error> {
    let mut config = Ignition::read("unconfigured-agent.ign", unconfigured)?;
    config.set_file("/etc/assisted/interactive-ui", 0o644, "");
    config.apply_override(&env.ignition_override)?;
    Ok(config)
}
