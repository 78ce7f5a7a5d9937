//! Writes how to reach image registries. containerd reads it for every pull, and the kubelet every five minutes.
//!
//! containerd gets a directory of the agent's, which links to each entry of the administrator's
//! `/etc/containerd/certs.d` that the spec does not replace. A registry's login goes to the kubelet, which can also
//! trade it for a token. The kubelet knows no mirrors, so a mirror's login is a header in `hosts.toml`.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::Path, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::node::{
    config::{Login, Registry},
    spec::NodeSpec,
};
use serde_json::{Value, json};

use super::{CurrentNode, Node};
use crate::{
    Complaint,
    state::{self, KUBELET_DIR, StateDir, names_in},
};

/// In the configuration directory.
pub const HOSTS: &str = "certs.d";
const USERS_HOSTS: &str = "/etc/containerd/certs.d";
/// In the configuration directory. It tells the agent's credentials from a file that the administrator put there.
const WROTE_CREDENTIALS: &str = "wrote-kubelet-credentials";

pub async fn run(mut current: CurrentNode) {
    let mut complaint = Complaint::default();
    loop {
        let node = current.get();
        complaint.note("write the registries' settings", reconcile(&node));
        node.note_ready(|ready| ready.registries = true);
        current.changed_or_after(Duration::from_secs(3)).await;
    }
}

fn reconcile(node: &Node) -> Result<()> {
    let credentials = write_credentials(&node.state, &node.spec, &Path::new(KUBELET_DIR).join("config.json"));
    write_hosts(&node.state, &node.spec.registries, Path::new(USERS_HOSTS)).and(credentials)
}

fn basic_auth(login: &Login) -> String {
    BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password))
}

/// The pull secret, with the registries' logins laid over it.
fn credentials(spec: &NodeSpec) -> Result<Option<String>> {
    if spec.registries.values().all(|registry| registry.login.is_none()) {
        return Ok(spec.pull_secret.clone());
    }
    let pull_secret = serde_json::from_str::<Value>(spec.pull_secret.as_deref().unwrap_or("{}"));
    let pull_secret = pull_secret.ok().context("the pull secret is not JSON")?;
    let mut auths = pull_secret["auths"].as_object().cloned().unwrap_or_default();
    for (host, registry) in &spec.registries {
        if let Some(login) = &registry.login {
            auths.insert(host.clone(), json!({"auth": basic_auth(login)}));
        }
    }
    Ok(Some(json!({"auths": auths}).to_string()))
}

fn write_credentials(state: &StateDir, spec: &NodeSpec, file: &Path) -> Result<()> {
    let marker = state.config(WROTE_CREDENTIALS);
    if let Some(credentials) = credentials(spec)? {
        state::write(&marker, "")?;
        return state::write(file, credentials);
    }
    if fs::exists(&marker)? {
        state::remove(file)?;
        state::remove(marker.as_ref())?;
    }
    Ok(())
}

fn write_hosts(state: &StateDir, registries: &BTreeMap<String, Registry>, users: &Path) -> Result<()> {
    let directory = state.config(HOSTS);
    let directory = Path::new(&directory);
    state::private_dir(directory)?;
    let is_file_name = |host: &str| !host.is_empty() && !host.starts_with('.') && !host.contains('/');
    let needs_entry = |registry: &Registry| registry.ca.is_some() || !registry.mirrors.is_empty();
    let mut own: BTreeMap<&String, &Registry> = registries.iter().collect();
    own.retain(|host, registry| is_file_name(host) && needs_entry(registry));
    let mut linked = names_in(users);
    // containerd looks for `host_5000_` before `host:5000`.
    linked.retain(|name| !own.keys().any(|host| *host == name || format!("{}_", host.replace(':', "_")) == *name));

    for name in names_in(directory) {
        let entry = directory.join(&name);
        let is_wanted = if entry.is_symlink() { linked.contains(&name) } else { own.contains_key(&name) };
        if !is_wanted {
            state::remove(&entry)?;
        }
    }
    for name in linked.iter().filter(|name| !directory.join(name).is_symlink()) {
        symlink(users.join(name), directory.join(name)).with_context(|| format!("cannot link to {name}"))?;
    }
    for (host, registry) in &own {
        let ca_file = directory.join(host).join("ca.crt");
        match &registry.ca {
            Some(ca) => state::write(ca_file, ca)?,
            None => state::remove(&ca_file)?,
        }
    }
    for (host, registry) in &own {
        state::write(directory.join(host).join("hosts.toml"), hosts_toml(directory, host, registry, registries))?;
    }
    Ok(())
}

/// It is written line by line, because the order of its tables is the order in which the mirrors are tried.
fn hosts_toml(directory: &Path, host: &str, registry: &Registry, all: &BTreeMap<String, Registry>) -> String {
    let quoted = |text: &str| json!(text).to_string();
    let ca_line = |host: &str| format!("ca = {}\n", quoted(&format!("{}/{host}/ca.crt", directory.display())));
    let mut text = if registry.ca.is_some() { ca_line(host) } else { String::new() };
    // containerd 1.7 refuses a file without this table.
    text += "[host]\n";
    for (position, mirror) in registry.mirrors.iter().enumerate() {
        if registry.mirrors[..position].contains(mirror) {
            continue;
        }
        let address = mirror.split_once("://").map_or(mirror.as_str(), |(_, address)| address);
        let (mirror_host, path) = address.split_once('/').unwrap_or((address, ""));
        text += &format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n", quoted(mirror));
        if path.split('/').any(|segment| segment == "v2") {
            text += "override_path = true\n";
        }
        let Some(own_entry) = all.get(mirror_host) else { continue };
        if own_entry.ca.is_some() {
            text += &ca_line(mirror_host);
        }
        if let Some(login) = &own_entry.login {
            text += &format!("[host.{}.header]\nAuthorization = \"Basic {}\"\n", quoted(mirror), basic_auth(login));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::{node::testing, state::read_text};

    fn registries() -> BTreeMap<String, Registry> {
        let registries = json!({
            "docker.io": {"mirrors": ["https://z.example.com:5000/v2/hub", "http://a.example.com"]},
            "z.example.com:5000": {"ca": "a certificate", "login": {"username": "a", "password": "b"}},
        });
        serde_json::from_value(registries).unwrap()
    }

    #[test]
    fn mirrors_keep_their_order_and_the_administrators_entries_work_unless_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let users = directory.path().join("users");
        for host in ["docker.io", "quay.io"] {
            state::write(users.join(host).join("hosts.toml"), "theirs").unwrap();
        }
        let file = |host: &str| state.config(&format!("{HOSTS}/{host}/hosts.toml"));
        write_hosts(&state, &BTreeMap::new(), &users).unwrap();
        write_hosts(&state, &registries(), &users).unwrap();
        assert_eq!(read_text(file("quay.io")), "theirs");
        let text = read_text(file("docker.io"));
        assert!(text.find("z.example.com") < text.find("a.example.com"), "{text}");
        let hosts: Value = toml::from_str(&text).unwrap();
        let mirror = &hosts["host"]["https://z.example.com:5000/v2/hub"];
        assert_eq!(mirror["header"]["Authorization"], "Basic YTpi");
        assert_eq!(mirror["override_path"], true);
        assert_eq!(read_text(mirror["ca"].as_str().unwrap()), "a certificate");
        assert_eq!(fs::metadata(file("docker.io")).unwrap().permissions().mode() & 0o777, 0o600);

        write_hosts(&state, &BTreeMap::new(), &users).unwrap();
        assert_eq!(names_in(state.config(HOSTS)), ["docker.io", "quay.io"]);
        assert_eq!(read_text(file("docker.io")), "theirs");
    }

    #[test]
    fn logins_join_the_pull_secret_and_only_the_agents_own_file_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let file = directory.path().join("config.json");
        let mut spec = NodeSpec { registries: registries(), ..testing::spec(4) };
        write_credentials(&state, &spec, &file).unwrap();
        let written: Value = serde_json::from_str(&read_text(&file)).unwrap();
        let login = json!({"auth": "YTpi"});
        assert_eq!(written["auths"], json!({"registry.example.com": login, "z.example.com:5000": login}));

        spec.pull_secret = None;
        spec.registries.clear();
        write_credentials(&state, &spec, &file).unwrap();
        assert!(!file.exists());
        state::write(&file, "theirs").unwrap();
        write_credentials(&state, &spec, &file).unwrap();
        assert_eq!(read_text(&file), "theirs");
    }
}
