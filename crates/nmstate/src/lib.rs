//! Turns an nmstate document into NetworkManager keyfiles, with nmstate's own offline generator.
//!
//! The library is large, so it is confined to this crate. Nothing is applied here. A document is refused unless all
//! that it says can be kept in keyfiles, so that what is accepted is what a host gets.

use std::{collections::BTreeSet, panic};

use nmstate::{InterfaceType, NetworkState};
use serde_json::Value;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("must be a YAML mapping with a list of `interfaces`")]
    NoInterfaces,
    #[error("{0} holds a line break or another control character")]
    ControlCharacter(String),
    #[error("{0:?} cannot name an interface or profile: use letters, digits and `._-@:`, with a letter or digit first")]
    BadName(String),
    #[error("the interface name {0} is longer than the kernel's 15 characters")]
    LongName(String),
    #[error("`{0}` cannot be set while a host boots: configure it after the installation")]
    NotStorable(&'static str),
    #[error("nmstate refuses it: {0}")]
    Refused(String),
}

/// One NetworkManager connection profile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Keyfile {
    /// A plain file name that ends in `.nmconnection`.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    /// Sorted by name.
    pub keyfiles: Vec<Keyfile>,
    /// The network cards that the document finds by name, and does not itself create.
    pub cards: BTreeSet<String>,
    pub hostname: Option<String>,
}

/// Checks a document, given as parsed YAML, and generates its profiles. Equal documents give equal bytes.
pub fn generate(document: &Value) -> Result<Network, Error> {
    let interfaces = document["interfaces"].as_array().filter(|list| !list.is_empty()).ok_or(Error::NoInterfaces)?;
    // The generator writes values into keyfiles as they are.
    refuse_control_characters(document, "")?;
    for section in ["ovs-db", "ovn"] {
        if !is_blank(&document[section]) {
            return Err(Error::NotStorable(section));
        }
    }
    if interfaces.iter().any(|interface| !is_blank(&interface["dispatch"])) {
        return Err(Error::NotStorable("dispatch"));
    }

    let text = document.to_string();
    let generated = panic::catch_unwind(|| {
        let state = NetworkState::new_from_json(&text)?;
        state.gen_conf().map(|files| (state, files))
    });
    let (state, files) = generated
        .map_err(|_| Error::Refused("its generator cannot handle this document".into()))?
        .map_err(|error| Error::Refused(explain(error.msg())))?;

    let mut keyfiles = Vec::new();
    for (name, text) in files.into_values().flatten() {
        check_name(name.trim_end_matches(".nmconnection"))?;
        keyfiles.push(Keyfile { name, text: finish(&text) });
    }
    keyfiles.sort();
    let hostname = state.hostname.as_ref().and_then(|names| names.config.clone().or_else(|| names.running.clone()));
    Ok(Network { keyfiles, cards: cards(&state, interfaces)?, hostname: hostname.filter(|name| !name.is_empty()) })
}

/// Whether a name is safe in a file name, a keyfile and a `name=value` line.
pub fn check_name(name: &str) -> Result<(), Error> {
    let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || " ._-@:".contains(c))
        && name.len() <= 200;
    if plain { Ok(()) } else { Err(Error::BadName(name.into())) }
}

fn cards(state: &NetworkState, written: &[Value]) -> Result<BTreeSet<String>, Error> {
    let mut named = BTreeSet::new();
    let mut found_otherwise = BTreeSet::new();
    for interface in state.interfaces.iter().filter(|interface| !interface.is_absent() && !interface.is_ignore()) {
        let name = interface.name();
        check_name(name)?;
        let source = written.iter().find(|entry| entry["name"] == name).unwrap_or(&Value::Null);
        let by_name = source["identifier"].as_str().is_none_or(|identifier| identifier == "name");
        let is_card = matches!(interface.iface_type(), InterfaceType::Ethernet | InterfaceType::Unknown);
        if is_card && by_name {
            named.insert(name);
        } else {
            found_otherwise.insert(name);
        }
        let parents = ["vlan", "mac-vlan", "mac-vtap", "vxlan"].map(|kind| source[kind]["base-iface"].as_str());
        // A name made of its parent's is shortened on the host, where the parent's real name is known.
        let follows_parent = parents.iter().flatten().any(|parent| name.starts_with(&format!("{parent}.")));
        if !is_card && !follows_parent && name.len() > 15 {
            return Err(Error::LongName(name.into()));
        }
        named.extend(parents.into_iter().flatten().filter(|parent| !parent.is_empty()));
        if matches!(interface.iface_type(), InterfaceType::Bond | InterfaceType::LinuxBridge) {
            named.extend(interface.ports().unwrap_or_default());
        }
    }
    Ok(named.difference(&found_otherwise).map(|name| (*name).to_owned()).collect())
}

/// Escapes backslashes as keyfiles need, and ranks the profile above NetworkManager's own DHCP default.
fn finish(keyfile: &str) -> String {
    let autoconnect = if keyfile.contains("\nautoconnect=") { "" } else { "autoconnect=true\n" };
    let header = format!("[connection]\n{autoconnect}autoconnect-priority=1\n");
    keyfile.replace('\\', "\\\\").replacen("[connection]\n", &header, 1)
}

/// Drops what only describes the JSON that the library was handed, which the user never saw.
fn explain(message: &str) -> String {
    let message = message.strip_prefix("Invalid JSON string: ").unwrap_or(message);
    message.split(" at line 1 column ").next().unwrap_or(message).chars().take(600).collect()
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

fn refuse_control_characters(value: &Value, path: &str) -> Result<(), Error> {
    let check = |text: &str| match text.contains(char::is_control) {
        true => Err(Error::ControlCharacter(path.trim_start_matches('.').into())),
        false => Ok(()),
    };
    match value {
        Value::String(text) => check(text),
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(n, item)| refuse_control_characters(item, &format!("{path}[{n}]")))
        }
        Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
            check(key)?;
            refuse_control_characters(field, &format!("{path}.{key}"))
        }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn vlan_on_bond() -> Value {
        json!({
            "interfaces": [
                {"name": "bond0", "type": "bond", "link-aggregation": {"mode": "802.3ad", "port": ["a0", "a1"]}},
                {"name": "bond0.2500", "type": "vlan", "vlan": {"base-iface": "bond0", "id": 2500},
                 "ipv4": {"enabled": true, "address": [{"ip": "192.0.2.11", "prefix-length": 24}]}},
                {"name": "spare", "type": "ethernet", "identifier": "mac-address", "mac-address": "02:00:00:00:00:09"},
            ],
            "routes": {"config": [
                {"destination": "0.0.0.0/0", "next-hop-address": "192.0.2.1", "next-hop-interface": "bond0.2500"},
            ]},
            "dns-resolver": {"config": {"server": ["192.0.2.53"]}},
        })
    }

    #[test]
    fn a_vlan_on_a_bond_gives_a_profile_for_each_link() {
        let network = generate(&vlan_on_bond()).unwrap();
        let names: Vec<_> = network.keyfiles.iter().map(|file| file.name.trim_end_matches(".nmconnection")).collect();
        assert_eq!(names, ["a0", "a1", "bond0.2500", "bond0", "spare"]);
        assert_eq!(Vec::from_iter(&network.cards), ["a0", "a1"]);
        for line in ["address0=192.0.2.11/24", "dns=192.0.2.53", "parent=bond0", "autoconnect-priority=1"] {
            assert!(network.keyfiles[2].text.contains(line), "{line} in {}", network.keyfiles[2].text);
        }
    }

    #[test]
    fn equal_documents_give_equal_bytes() {
        let first = generate(&vlan_on_bond());
        assert!((0..20).all(|_| generate(&vlan_on_bond()) == first));
    }

    #[test]
    fn what_would_not_apply_is_refused_with_its_cause() {
        let with = |key: &str, value: Value| {
            let mut document = vlan_on_bond();
            document["interfaces"][0][key] = value;
            generate(&document).unwrap_err().to_string()
        };
        assert!(with("mtuu", json!(9000)).contains("mtuu"));
        assert!(with("description", json!("a\n[ipv4]")).starts_with("interfaces[0].description holds a line break"));
        assert!(with("profile-name", json!("../../etc/x")).contains("cannot name"));
        assert!(with("dispatch", json!({"post-activation": "true"})).contains("dispatch"));
        assert!(with("ipv4", json!({"enabled": true, "address": [{"ip": "x", "prefix-length": 24}]})).contains("IP"));
        assert_eq!(generate(&json!("text")), Err(Error::NoInterfaces));
        let long = json!({"interfaces": [{"name": "a-very-long-bond-name", "type": "dummy"}]});
        assert_eq!(generate(&long), Err(Error::LongName("a-very-long-bond-name".into())));
    }
}
