//! Records into OpenShift's bytes: discovery images, the installer's inputs, and the Ignitions that hosts boot from.
//!
//! Nothing here reads a clock, a file or the network, and equal records give equal bytes: a BMC reads one ISO in many
//! requests. Users' text is written through a serialiser or a quoting function, never pasted in.

mod blueprint;
pub mod boot;
pub mod disconnected;
mod discovery;
mod formation;
mod ignition;
pub mod install_config;
pub mod iso;
mod kubeconfig;
pub mod manifests;
mod mirrors;
mod node_ignition;
mod node_ip;
mod quote;
mod static_network;
mod unit;

pub use blueprint::Blueprint;
pub use discovery::{Enrolment, discovery_ignition, ramdisk};
use formwork_core::{Problems, model::InfraEnv};
pub use ignition::Ignition;
pub use kubeconfig::with_ingress_ca;
pub use mirrors::Mirrors;
pub use node_ignition::{cluster_id, edit_bootstrap, edit_role, host_ignition, pointer_ignition};
pub use static_network::static_network_tar;

/// Where the stock agent, installer and controller expect the server's CA.
const CA_PATH: &str = "/etc/assisted-service/service-ca-cert.crt";
/// Makes DHCPv6 give a machine the same address during discovery and after its install.
const IPV6_CONF: (&str, &str) =
    ("/etc/NetworkManager/conf.d/01-ipv6.conf", "[connection]\nipv6.dhcp-iaid=mac\nipv6.dhcp-duid=ll\n");
/// Keeps NetworkManager away from a `resolv.conf` that something else writes.
const UNMANAGED_RESOLVER: &str = "[main]\nrc-manager=unmanaged\n";

/// Why something cannot be rendered, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<formwork_core::yaml::YamlError> for Error {
    fn from(error: formwork_core::yaml::YamlError) -> Self {
        Self(error.to_string())
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.0
    }
}

/// The server's settings that end up on hosts.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// The server, as hosts reach it.
    pub url: String,
    /// PEM. What hosts verify the server with, if the public roots will not do.
    pub ca: Option<String>,
    pub skip_certificate_check: bool,
    pub agent_image: String,
    /// How long the agent's unit may spend pulling its image.
    pub agent_start_seconds: u64,
    pub mirrors: Option<Mirrors>,
    /// Whether a single node answers for its own cluster's names.
    pub single_node_dns: bool,
    /// For encrypted disks, in place of the default.
    pub cipher: Option<String>,
}

/// Adds whatever would keep a host from booting with these settings, or from applying them.
pub fn check_infra_env(env: &InfraEnv, problems: &mut Problems) {
    if !env.ignition_override.is_empty() {
        problems.check("ignition_config_override", check_ignition_override(&env.ignition_override));
    }
    for (place, why) in boot::kargs::check(&env.kernel_arguments) {
        problems.invalid(&format!("kernel_arguments[{place}].value"), why);
    }
    static_network::check(&env.static_networks, problems);
    if problems.is_empty() {
        let field = if env.ignition_override.is_empty() { "" } else { "ignition_config_override" };
        problems.check(field, discovery::check_size(env));
    }
}

/// Every reason for which a host would refuse this config, or ignore a part of it.
pub fn check_ignition_override(text: &str) -> Result<(), String> {
    Ignition::parse(text).map(drop).map_err(|why| format!("is not a valid Ignition config: {why}"))
}

/// A whole `chrony.conf` with these servers, and any that DHCP names.
fn chrony_conf<'a>(servers: impl IntoIterator<Item = &'a String>) -> String {
    let servers: String = servers.into_iter().map(|server| format!("server {server} iburst\n")).collect();
    servers + "sourcedir /run/chrony-dhcp\ndriftfile /var/lib/chrony/drift\nlogdir /var/log/chrony\nrtcsync\n"
}
