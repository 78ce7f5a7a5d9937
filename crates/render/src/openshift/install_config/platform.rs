//! The `platform` of an install config.
//!
//! Formwork creates no machines, so vSphere and Nutanix get placeholders that the user replaces after the install, or
//! now with an override. Their spelling is fixed: the stock installer and Red Hat's documentation look for it.

use formwork_api::vocabulary::PlatformType;
use formwork_core::model::{Cluster, Host};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::openshift::Blueprint;

pub(super) fn render(blueprint: &Blueprint, machine: &[IpNet]) -> Value {
    let cluster = blueprint.cluster;
    let platform = &cluster.spec.platform;
    let networks = &cluster.spec.networks;
    let mut settings = match platform.kind {
        PlatformType::None => return json!({"none": {}}),
        PlatformType::External => {
            let controller = platform.external_controller.then_some("External");
            return json!({"external": {"platformName": platform.external_name, "cloudControllerManager": controller}});
        }
        PlatformType::Baremetal => baremetal(blueprint, machine),
        PlatformType::Vsphere => vsphere(cluster),
        PlatformType::Nutanix => nutanix(),
    };
    if !networks.user_managed {
        for (field, vips) in [("apiVIP", &networks.api_vips), ("ingressVIP", &networks.ingress_vips)] {
            if cluster.version.at_least(4, 12) {
                settings[format!("{field}s")] = json!(vips);
            } else {
                settings[field] = json!(vips.first());
                settings[format!("{field}s")] = json!(Vec::from_iter(vips.first()));
            }
        }
    }
    if networks.user_load_balancer() {
        settings["loadBalancer"] = json!({"type": "UserManaged"});
    }
    json!({platform.kind.as_str(): settings})
}

fn baremetal(blueprint: &Blueprint, machine: &[IpNet]) -> Value {
    let host = |host: &&Host| {
        let hardware = host.hardware.as_deref();
        let is_inside = |address: &IpNet| machine.iter().any(|network| network.contains(&address.addr()));
        let nic = hardware.and_then(|hardware| hardware.addresses().find(|(_, address)| is_inside(address)));
        let boot = hardware.and_then(|hardware| hardware.inventory.boot.as_ref());
        json!({
            "name": host.name(),
            "role": host.role_in_install_config(),
            "bootMACAddress": nic.and_then(|(nic, _)| nic.mac),
            "bootMode": if boot.is_none_or(|boot| boot.current_boot_mode == "uefi") { "UEFI" } else { "legacy" },
        })
    };
    let mut ntp = blueprint.cluster.spec.openshift().time_sources.additional.clone();
    if ntp.is_empty() {
        ntp.extend(blueprint.infra_envs.iter().flat_map(|env| env.time_sources.additional.clone()));
        ntp.sort();
        ntp.dedup();
    }
    json!({
        "provisioningNetwork": "Disabled",
        "hosts": Vec::from_iter(blueprint.hosts.iter().map(host)),
        "additionalNTPServers": blueprint.cluster.version.at_least(4, 18).then_some(ntp),
    })
}

fn failure_domain() -> Value {
    json!({
        "name": "assisted-generated-failure-domain",
        "region": "assisted-generated-region",
        "zone": "assisted-generated-zone",
    })
}

/// No placeholder may stand beside the user's own vCenter: the installer would prefer it, or refuse the mixture.
fn vsphere(cluster: &Cluster) -> Value {
    match cluster.own_vcenter() {
        Some(own) if own["failureDomains"].is_array() => json!({"failureDomains": [failure_domain()]}),
        Some(_) => json!({}),
        None => vsphere_placeholders(cluster.version.at_least(4, 13)),
    }
}

fn vsphere_placeholders(has_failure_domains: bool) -> Value {
    let [server, user, password, datacenter, cluster, datastore, network, folder] =
        ["vcenter", "username", "password", "datacenter", "cluster", "defaultdatastore", "network", "folder"]
            .map(|name| format!("{name}placeholder"));
    if !has_failure_domains {
        return json!({
            "vCenter": server, "username": user, "password": password,
            "datacenter": datacenter, "cluster": cluster, "defaultDatastore": datastore, "network": network,
        });
    }
    let mut domain = failure_domain();
    domain["server"] = json!(server);
    domain["topology"] = json!({
        "datacenter": datacenter,
        "computeCluster": format!("/{datacenter}/host/{cluster}"),
        "datastore": format!("/{datacenter}/datastore/{datastore}"),
        "folder": format!("/{datacenter}/vm/{folder}"),
        "networks": [network],
    });
    json!({
        "vcenters": [{"server": server, "user": user, "password": password, "datacenters": [datacenter]}],
        "failureDomains": [domain],
    })
}

fn nutanix() -> Value {
    let endpoint = |kind: &str| json!({"address": format!("prism.{kind}.placeholder.address"), "port": 9440});
    let uuid = |letter: &str| [8, 4, 4, 4, 12].map(|length| letter.repeat(length)).join("-");
    json!({
        "prismCentral": {"endpoint": endpoint("central"), "username": "username_placeholder", "password": "password_placeholder"},
        "prismElements": [{"endpoint": endpoint("element"), "uuid": uuid("x"), "name": "prism_endpoint_name_placeholder"}],
        "subnetUUIDs": [uuid("y")],
    })
}
