//! Static networking: one image carries every host's NetworkManager profiles, and a script picks its own by MAC.
//!
//! Profiles are generated here, for every release, by the code that checked the document when it was submitted.

use std::collections::BTreeSet;

use formwork_core::{Problems, model::HostNetwork, value, yaml};
use formwork_nmstate::Network;

use super::{Error, unit};

pub(super) const FOLDER: &str = "/etc/assisted/network";
pub(super) const SCRIPT_PATH: &str = "/usr/local/bin/pre-network-manager-config.sh";
pub(super) const SCRIPT: &str = include_str!("files/formwork-static-network.sh");
pub(super) const UNIT_NAME: &str = "pre-network-manager-config.service";

pub(super) fn check(hosts: &[HostNetwork], problems: &mut Problems) {
    for (n, host) in hosts.iter().enumerate() {
        let mut add =
            |field: &str, message: String| problems.invalid(&format!("static_network_config[{n}].{field}"), message);
        if host.nics.is_empty() {
            add("mac_interface_map", "needs at least one MAC address, by which a host finds its configuration".into());
        }
        let mut names = BTreeSet::new();
        let mut macs = BTreeSet::new();
        for nic in &host.nics {
            if nic.name.contains(' ') || formwork_nmstate::check_name(&nic.name).is_err() {
                add("mac_interface_map", format!("{} cannot name an interface", value::quoted(&nic.name)));
            } else if !names.insert(nic.name.as_str()) {
                add("mac_interface_map", format!("names {} twice", nic.name));
            }
            if !macs.insert(nic.mac) {
                add("mac_interface_map", format!("has {} twice", nic.mac));
            }
        }
        match generate(host) {
            Err(why) => add("network_yaml", why),
            Ok(network) => {
                for card in network.cards.iter().filter(|card| !names.contains(card.as_str()) && !is_predictable(card))
                {
                    let advice = "add it to mac_interface_map, or give it `identifier: mac-address`";
                    add("network_yaml", format!("no host could tell which card {card} is: {advice}"));
                }
            }
        }
    }
}

/// Whether udev gives cards such names, so that it may be a real one.
fn is_predictable(name: &str) -> bool {
    name.strip_prefix("en").is_some_and(|rest| rest.starts_with(|c| "PsvxXbucaipod".contains(c)))
}

fn generate(host: &HostNetwork) -> Result<Network, String> {
    let document = yaml::from_str(&host.yaml).map_err(|error| format!("is not valid YAML: {error}"))?;
    let mut network = formwork_nmstate::generate(&document).map_err(|error| error.to_string())?;
    let hostname = network.hostname.as_deref().map(value::dns_name).transpose();
    network.hostname = hostname.map_err(|why| format!("hostname: {why}"))?;
    Ok(network)
}

/// The files of every host, by their paths under [`FOLDER`].
pub(super) fn files(hosts: &[HostNetwork]) -> Result<Vec<(String, String)>, Error> {
    let mut files = Vec::new();
    for (n, host) in hosts.iter().enumerate() {
        let network = generate(host).map_err(|why| Error(format!("static_network_config[{n}]: {why}")))?;
        let map: BTreeSet<_> = host.nics.iter().map(|nic| format!("{}={}\n", nic.mac, nic.name)).collect();
        files.push((format!("host{n}/mac_interface.ini"), map.into_iter().collect()));
        files.extend(network.hostname.map(|name| (format!("host{n}/hostname"), name + "\n")));
        // nmstate derives a profile's UUID from its name, and one machine may match two entries that share a name.
        let lines = network.keyfiles.iter().flat_map(|keyfile| keyfile.text.lines());
        let uuids: Vec<&str> =
            lines.filter_map(|line| line.strip_prefix("uuid=")).filter(|id| id.len() == 36).collect();
        for keyfile in &network.keyfiles {
            let text =
                uuids.iter().fold(keyfile.text.clone(), |text, id| text.replace(id, &format!("{n:08x}{}", &id[8..])));
            files.push((format!("host{n}/{}", keyfile.name), text));
        }
    }
    Ok(files)
}

/// The `static-network-config` download.
pub fn static_network_tar(hosts: &[HostNetwork]) -> Result<Vec<u8>, Error> {
    let unwritable = |error: std::io::Error| Error(format!("cannot archive the network profiles: {error}"));
    let mut archive = tar::Builder::new(Vec::new());
    for (path, text) in files(hosts)? {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        archive.append_data(&mut header, format!("{}/{path}", &FOLDER[1..]), text.as_bytes()).map_err(unwritable)?;
    }
    archive.into_inner().map_err(unwritable)
}

/// Runs the script between two other units.
pub(super) fn unit(after: &str, before: &str, delay_seconds: u32) -> String {
    unit::oneshot(
        "Install this machine's static network configuration",
        &format!("DefaultDependencies=no\nAfter={after}\nBefore={before}\n"),
        &format!("Environment=DELAY_SECONDS={delay_seconds}\n"),
        &[SCRIPT_PATH],
    )
}
