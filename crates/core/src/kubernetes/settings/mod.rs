//! Reads the `kubernetes` section of a definition, and writes it back.
//!
//! A key that is left out keeps its value. A mapping that is given, such as `kubelet` or `args`, replaces the earlier one,
//! and `{}` clears all that is inside it.

mod add_ons;
mod export;
mod overlays;
mod snapshots;

use std::collections::BTreeMap;

use formwork_api::{
    definition::{DefinedApiServer, DefinedAudit, DefinedKubernetes, DefinedOidc, DefinedRegistry},
    node::config::Component,
};

use crate::{
    Problems,
    model::{AuditSpec, KubernetesSpec, OidcSpec, RegistryLogin, RegistrySpec},
    network::Networks,
    value::{Secret, certificates, dns_name, host_or_address, http_url, pasted, quoted},
};

const MOST_API_NAMES: usize = 100;
const MOST_REGISTRIES: usize = 100;
/// The section goes to every node with each of its specs.
const LARGEST_SECTION: usize = 1024 * 1024;

/// Nothing, for blank text.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(pasted).filter(|text| !text.is_empty())
}

impl KubernetesSpec {
    pub(crate) fn change_to(&mut self, wanted: &DefinedKubernetes, networks: &Networks, problems: &mut Problems) {
        if crate::json_text(wanted).len() > LARGEST_SECTION {
            return problems.invalid("kubernetes", "is larger than 1 MiB");
        }
        if *wanted == DefinedKubernetes::default() {
            self.services = Default::default();
            self.api_names.clear();
            self.registries.clear();
            self.snapshots = Default::default();
        }
        if let Some(kubelet) = &wanted.kubelet {
            overlays::check_kubelet(kubelet, networks, problems);
            self.services.kubelet = kubelet.clone();
        }
        if let Some(containerd) = &wanted.containerd {
            overlays::check_containerd(containerd, problems);
            self.services.containerd = containerd.clone();
        }
        let arguments = [
            (Component::ApiServer, "api_server", wanted.api_server.as_ref().map(|it| &it.args)),
            (Component::ControllerManager, "controller_manager", wanted.controller_manager.as_ref().map(|it| &it.args)),
            (Component::Scheduler, "scheduler", wanted.scheduler.as_ref().map(|it| &it.args)),
            (Component::Etcd, "etcd", wanted.etcd.as_ref().map(|it| &it.args)),
            (Component::KubeProxy, "kube_proxy", wanted.kube_proxy.as_ref().map(|it| &it.args)),
        ];
        for (component, key, args) in arguments {
            match args {
                Some(Some(args)) => drop(self.services.args.insert(component, overlays::flags(key, args, problems))),
                // The others have no key but `args`, so this is `{}`.
                Some(None) if component != Component::ApiServer => drop(self.services.args.remove(&component)),
                _ => {}
            }
        }
        self.services.args.retain(|_, flags| !flags.is_empty());
        if let Some(api_server) = &wanted.api_server {
            self.change_api_server(api_server, problems);
        }
        if let Some(registries) = &wanted.registries {
            self.registries = read_registries(registries, problems);
        }
        if let Some(snapshots) = &wanted.snapshots {
            self.snapshots.change_to(snapshots, problems);
        }
        self.change_add_ons(wanted, problems);
    }

    fn change_api_server(&mut self, wanted: &DefinedApiServer, problems: &mut Problems) {
        if *wanted == DefinedApiServer::default() {
            self.services.args.remove(&Component::ApiServer);
            self.services.oidc = None;
            self.services.audit = AuditSpec::default();
            self.api_names.clear();
        }
        if let Some(names) = &wanted.names {
            self.api_names.clear();
            if names.len() > MOST_API_NAMES {
                problems.invalid("kubernetes.api_server.names", format!("has more than {MOST_API_NAMES} entries"));
            }
            for (index, name) in names.iter().enumerate().take(MOST_API_NAMES) {
                let name = problems.check(&format!("kubernetes.api_server.names[{index}]"), host_or_address(name));
                self.api_names.extend(name.filter(|name| !self.api_names.contains(name)));
            }
        }
        if let Some(oidc) = &wanted.oidc {
            self.services.oidc = read_oidc(oidc, problems);
        }
        if let Some(audit) = &wanted.audit {
            self.services.audit = read_audit(audit, problems);
        }
    }
}

fn read_oidc(wanted: &DefinedOidc, problems: &mut Problems) -> Option<OidcSpec> {
    if *wanted == DefinedOidc::default() {
        return None;
    }
    let at = |key: &str| format!("kubernetes.api_server.oidc.{key}");
    let issuer_url = given(&wanted.issuer_url).unwrap_or_default();
    if !http_url(issuer_url).is_ok_and(|url| url.scheme() == "https" && url.password().is_none()) {
        problems.invalid(&at("issuer_url"), "must be the provider's https:// URL, exactly as its tokens have it");
    }
    if given(&wanted.client_id).is_none() {
        problems.invalid(&at("client_id"), "is required: it is the audience that tokens must have");
    }
    let mut line = |key: &str, text: &Option<String>| {
        let text = given(text)?;
        if text.contains(char::is_control) {
            problems.invalid(&at(key), "must be one line of text");
        }
        Some(text.to_owned())
    };
    Some(OidcSpec {
        issuer_url: issuer_url.into(),
        client_id: line("client_id", &wanted.client_id).unwrap_or_default(),
        username_claim: line("username_claim", &wanted.username_claim),
        username_prefix: line("username_prefix", &wanted.username_prefix),
        groups_claim: line("groups_claim", &wanted.groups_claim),
        groups_prefix: line("groups_prefix", &wanted.groups_prefix),
        ca: given(&wanted.ca).and_then(|pem| problems.check(&at("ca"), certificates(pem))),
    })
}

fn read_audit(wanted: &DefinedAudit, problems: &mut Problems) -> AuditSpec {
    let mut policy = wanted.policy.clone().filter(|policy| !policy.is_empty());
    if let Some(policy) = &mut policy {
        for (key, needed) in [("apiVersion", "audit.k8s.io/v1"), ("kind", "Policy")] {
            if *policy.entry(key).or_insert(needed.into()) != needed {
                problems.invalid(&format!("kubernetes.api_server.audit.policy.{key}"), format!("must be {needed}"));
            }
        }
        if policy.get("rules").and_then(|rules| rules.as_array()).is_none_or(Vec::is_empty) {
            problems.invalid("kubernetes.api_server.audit.policy.rules", "needs at least one rule");
        }
    }
    AuditSpec {
        policy,
        max_size_mb: wanted.max_size_mb,
        max_files: wanted.max_files,
        max_age_days: wanted.max_age_days,
    }
}

/// A host with or without a port, as an image's name begins. It becomes the name of a directory on each node.
fn registry_name(text: &str) -> Result<String, String> {
    let text = pasted(text).to_ascii_lowercase();
    let host = match text.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => &text,
    };
    let is_address = |inner: &str| inner.parse::<std::net::Ipv6Addr>().is_ok();
    let is_host = host.parse::<std::net::Ipv4Addr>().is_ok()
        || host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).is_some_and(is_address)
        || dns_name(host).as_deref() == Ok(host);
    if !is_host {
        return Err(format!("{} must be a registry as images name it, such as docker.io or HOST:5000", quoted(&text)));
    }
    Ok(text)
}

fn read_registries(
    wanted: &BTreeMap<String, DefinedRegistry>,
    problems: &mut Problems,
) -> BTreeMap<String, RegistrySpec> {
    if wanted.len() > MOST_REGISTRIES {
        problems.invalid("kubernetes.registries", format!("has more than {MOST_REGISTRIES} entries"));
    }
    let mut registries = BTreeMap::new();
    for (name, registry) in wanted.iter().take(MOST_REGISTRIES) {
        let Some(name) = problems.check("kubernetes.registries", registry_name(name)) else { continue };
        let at = format!("kubernetes.registries.{name}");
        if registries.insert(name, read_registry(registry, &at, problems)).is_some() {
            problems.invalid(&at, "is listed twice");
        }
    }
    registries
}

fn read_registry(wanted: &DefinedRegistry, at: &str, problems: &mut Problems) -> RegistrySpec {
    let mut mirrors = Vec::new();
    for (index, text) in wanted.mirrors.iter().flatten().enumerate() {
        let mirror = http_url(text).and_then(|url| match url.username().is_empty() && url.password().is_none() {
            true => Ok(url.as_str().trim_end_matches('/').to_owned()),
            false => Err("has a login: give that in an entry for the mirror's own host".into()),
        });
        mirrors.extend(problems.check(&format!("{at}.mirrors[{index}]"), mirror));
    }
    let login = match (given(&wanted.username), wanted.password.as_deref().filter(|text| !text.is_empty())) {
        (Some(username), Some(password)) if !username.contains(|c: char| c == ':' || c.is_control()) => {
            // A password that is read from a file ends in a newline.
            Some(RegistryLogin {
                username: username.into(),
                password: Secret::new(password.trim_end_matches(['\r', '\n'])),
            })
        }
        (None, None) => None,
        _ => {
            problems.invalid(at, "needs both a username, with no colon in it, and a password, or neither");
            None
        }
    };
    let ca = given(&wanted.ca).and_then(|pem| problems.check(&format!("{at}.ca"), certificates(pem)));
    RegistrySpec { mirrors, ca, login }
}
