//! The Ignitions that installed hosts boot from: edits to the installer's, and the pointer of a day-2 host.

use std::collections::BTreeMap;

use formwork_api::{
    OpenShiftId,
    vocabulary::{Role, VipType},
};
use formwork_core::{
    install::vip,
    model::{Cluster, Host, hardware::Hardware},
    value, yaml,
};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    Blueprint, CA_PATH, Error, IPV6_CONF, Ignition, UNMANAGED_RESOLVER,
    ignition::{data_url, inline},
    unit,
};

/// The id that the installer gave the cluster.
pub fn cluster_id(bootstrap: &Ignition) -> Result<OpenShiftId, Error> {
    const PATH: &str = "/opt/openshift/manifests/cvo-overrides.yaml";
    let read = || {
        let version: Value = yaml::from_str(&String::from_utf8(bootstrap.file(PATH)?).ok()?).ok()?;
        version["spec"]["clusterID"].as_str()?.parse().ok()
    };
    read().ok_or_else(|| Error(format!("the installer's bootstrap.ign has no spec.clusterID in {PATH}")))
}

/// Fits the installer's bootstrap config to a host that is already running, and that becomes a master afterwards.
pub fn edit_bootstrap(blueprint: &Blueprint, config: &mut Ignition) -> Result<(), Error> {
    config.remove_file("/etc/NetworkManager/system-connections/nmconnection");
    // The stock installer unpacks the config with the machine config daemon, which cannot append.
    if let Some(motd) = config.entry("/etc/motd").filter(|motd| motd["contents"]["source"].is_null()) {
        let parts = motd["append"].as_array().into_iter().flatten().filter_map(inline);
        config.set_file("/etc/motd", 0o644, parts.flatten().collect::<Vec<u8>>());
    }
    let is_host = |path: &&str| {
        ["openshift-cluster-api_hosts", "openshift-cluster-api_arbiter_hosts"].iter().any(|part| path.contains(part))
    };
    let machine = blueprint.machine_networks();
    for path in config.paths().filter(is_host).map(str::to_owned).collect::<Vec<_>>() {
        let text = String::from_utf8(config.file(&path).unwrap_or_default()).unwrap_or_default();
        let mut manifest: Value = yaml::from_str(&text).map_err(|error| Error(format!("{path}: {error}")))?;
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let mac = manifest["spec"]["bootMACAddress"].as_str().and_then(|mac| mac.parse().ok());
        let named = blueprint.hosts.iter().find(|host| host.name() == name);
        let host =
            named.or_else(|| blueprint.hosts.iter().find(|host| mac.is_some_and(|mac| host.macs.contains(&mac))));
        let Some((host, hardware)) = host.and_then(|host| Some((host, host.hardware.as_ref()?))) else {
            return Err(Error(format!("the BareMetalHost {} matches no host by name or MAC", value::quoted(name))));
        };
        let status = json!({"poweredOn": true, "hardware": hardware_details(&host.name(), hardware, &machine)});
        let changes = json!({
            "metadata": {"annotations": {"baremetalhost.metal3.io/status": status.to_string()}},
            "spec": {"externallyProvisioned": true},
            "status": null,
        });
        json_patch::merge(&mut manifest, &changes);
        config.set_file(&path, 0o644, yaml::to_string(&manifest)?);
    }
    if !blueprint.cluster.has_one_control_plane() {
        config.set_file("/opt/openshift/assisted-install-bootstrap", 0o644, "");
        config.set_file("/etc/NetworkManager/conf.d/99-kni.conf", 0o644, UNMANAGED_RESOLVER);
    }
    Ok(())
}

/// What Metal³ would have found by inspecting the host. The machine API links a node to its host by these addresses.
fn hardware_details(name: &str, hardware: &Hardware, machine: &[IpNet]) -> Value {
    let inventory = &hardware.inventory;
    let mut nics = Vec::new();
    for interface in &inventory.interfaces {
        for family in [&interface.ipv4_addresses, &interface.ipv6_addresses] {
            let addresses = family.iter().filter_map(|text| text.parse::<IpNet>().ok()).map(|address| address.addr());
            let ip = addresses.min_by_key(|address| !machine.iter().any(|network| network.contains(address)));
            nics.extend(ip.map(|ip| {
                let speed = interface.speed_mbps.max(0) / 1000;
                json!({"name": interface.name, "mac": interface.mac_address, "ip": ip, "model": interface.product, "speedGbps": speed})
            }));
        }
    }
    let storage = inventory.disks.iter().map(|disk| {
        json!({
            "name": if disk.by_path.is_empty() { &disk.path } else { &disk.by_path },
            "sizeBytes": disk.size_bytes, "rotational": disk.drive_type == "HDD",
            "vendor": disk.vendor, "model": disk.model, "serialNumber": disk.serial, "wwn": disk.wwn, "hctl": disk.hctl,
        })
    });
    let cpu = inventory.cpu.clone().unwrap_or_default();
    let vendor = inventory.system_vendor.clone().unwrap_or_default();
    json!({
        "hostname": name,
        "systemVendor": {"manufacturer": vendor.manufacturer, "productName": vendor.product_name, "serialNumber": vendor.serial_number},
        "cpu": {"arch": cpu.architecture, "model": cpu.model_name, "clockMegahertz": cpu.frequency, "flags": cpu.flags, "count": cpu.count},
        "ramMebibytes": hardware.memory_bytes() >> 20,
        "nics": nics,
        "storage": Vec::from_iter(storage),
    })
}

/// Adds what every host of a role needs to the installer's config for that role.
pub fn edit_role(blueprint: &Blueprint, role: Role, config: &mut Ignition) -> Result<(), Error> {
    let cluster = blueprint.cluster;
    let networks = &cluster.spec.networks;
    if let Some(ca) = &blueprint.site.ca {
        config.set_file(CA_PATH, 0o644, ca);
    }
    let mut addresses =
        blueprint.hosts.iter().flat_map(|host| &host.hardware).flat_map(|hardware| hardware.addresses());
    if addresses.any(|(_, address)| address.addr().is_ipv6()) {
        let (path, text) = IPV6_CONF;
        let merged = if cluster.version.at_least(4, 10) {
            ""
        } else {
            "[keyfile]\npath=/etc/NetworkManager/system-connections-merged\n"
        };
        config.set_file(path, 0o644, format!("{text}{merged}"));
    }
    if role == Role::Master && networks.dhcp_vips {
        let mut monitored = json!({});
        for (kind, lease) in [(VipType::Api, &networks.api_lease), (VipType::Ingress, &networks.ingress_lease)] {
            let address =
                networks.vips(kind).first().ok_or_else(|| Error(format!("DHCP has not leased the {kind} VIP")))?;
            monitored[format!("{kind}-vip")] =
                json!({"name": kind, "mac-address": vip::dhcp_mac(cluster.id, kind), "ip-address": address});
            if !lease.is_empty() {
                config.set_file(&format!("/etc/keepalived/lease-{kind}"), 0o644, lease);
            }
        }
        config.set_file("/etc/keepalived/unsupported-monitor.conf", 0o644, yaml::to_string(&monitored)?);
    }
    Ok(())
}

/// One host's config: its role's, with its name, its addresses and its override.
pub fn host_ignition(blueprint: &Blueprint, host: &Host, role_config: &Ignition) -> Result<Ignition, Error> {
    let mut config = role_config.clone();
    config.set_file("/etc/hostname", 0o644, host.name().as_bytes());
    let network = match blueprint.cluster.has_one_control_plane() {
        true => blueprint.machine_networks().first().copied(),
        false => blueprint.node_ips.get(&host.key).copied(),
    };
    if let Some(network) = network {
        config.set_file(
            "/etc/default/nodeip-configuration",
            0o644,
            format!("KUBELET_NODEIP_HINT={}\n", network.network()),
        );
    }
    super::formation::add_profiles(blueprint.cluster, host, &mut config)?;
    if host.effective_role() == Role::Worker {
        config.map_sources(|source| source.replacen("config/worker", &format!("config/{}", host.pool()), 1));
    }
    finish(config, host)
}

/// Sends a day-2 host to the running cluster for its config.
pub fn pointer_ignition(cluster: &Cluster, host: &Host) -> Result<Ignition, Error> {
    // Ignition refuses a header that is named twice; the one that was given by name wins over the token's.
    let headers: BTreeMap<String, String> = host.ignition_headers().into_iter().collect();
    let mut source = json!({"source": cluster.ignition_url(host.pool())});
    if !headers.is_empty() {
        source["httpHeaders"] = headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    }
    let mut config = Ignition::new("3.2.0");
    config.add(&json!({"ignition": {"config": {"merge": [source]}}}));
    if let Some(ca) = cluster.spec.openshift().ignition_endpoint.ca_certificate.as_deref().and_then(value::base64_bytes)
    {
        config.add(&json!({"ignition": {"security": {"tls": {"certificateAuthorities": [{"source": data_url(ca)}]}}}}));
    }
    config.set_file("/etc/hostname", 0o644, host.name().as_bytes());
    finish(config, host)
}

fn finish(mut config: Ignition, host: &Host) -> Result<Ignition, Error> {
    if host.hardware.as_ref().is_some_and(|hardware| hardware.boots_from_disk()) {
        let script = "/usr/local/bin/formwork-drop-discovery-root";
        config.set_file(script, 0o755, include_str!("files/formwork-drop-discovery-root.sh"));
        let when = "ConditionFirstBoot=yes\nConditionPathExists=/sysroot/ostree/deploy/rhcos\n\
                    Wants=first-boot-complete.target\nBefore=first-boot-complete.target\n";
        let unit = unit::oneshot("Remove the discovery system from the disk", when, "MountFlags=slave\n", &[script]);
        config.enable_unit("drop-discovery-root.service", Some(&unit));
    }
    let overridden = config.apply_override(&host.settings.ignition_override);
    overridden.map_err(|error| Error(format!("{}: {error}", host.name())))?;
    Ok(config)
}
