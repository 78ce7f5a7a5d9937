//! The installer's rules for a cluster's platform, its VIPs and its machine pools, as the overrides leave them.

use std::net::IpAddr;

use formwork_api::vocabulary::{PlatformType, VipType};
use serde_json::Value;

use super::{OVERRIDES, items};
use crate::{Problems, model::Cluster, network::Networks};

pub(super) fn check(given: &Value, networks: &Networks, cluster: &Cluster, problems: &mut Problems) {
    let own = cluster.spec.platform.kind;
    let is_removed = |pointer: &str| given.pointer(pointer).is_some_and(Value::is_null);
    let named = given["platform"].as_object().into_iter().flatten();
    let others = named.filter(|(name, settings)| *name != own.as_str() && !settings.is_null()).count();
    let keeps_own = !is_removed(&format!("/platform/{own}"));
    if others + usize::from(keeps_own) != 1 {
        let message = format!("must leave one platform, and the cluster's own is {own}: change that in its settings");
        problems.invalid(&format!("{OVERRIDES}.platform"), message);
    }
    if cluster.has_one_control_plane()
        && (is_removed("/bootstrapInPlace") || is_removed("/bootstrapInPlace/installationDisk"))
    {
        problems.invalid(&format!("{OVERRIDES}.bootstrapInPlace"), "cannot be removed from a single node's config");
    }
    if !given["arbiter"].is_null() && cluster.spec.control_plane_count != 2 {
        problems.invalid(&format!("{OVERRIDES}.arbiter"), "is for a cluster of two control-plane nodes");
    }
    if !keeps_own || matches!(own, PlatformType::None | PlatformType::External) {
        return;
    }
    if given["metadata"]["name"].as_str().is_some_and(|name| name.contains('.')) {
        problems.invalid(&format!("{OVERRIDES}.metadata.name"), format!("may have no dots on the platform {own}"));
    }
    // The cluster's own VIPs, in its own machine networks, have checks of their own.
    let settings = &given["platform"][own.as_str()];
    let sets_vips = ["apiVIP", "apiVIPs", "ingressVIP", "ingressVIPs"].iter().any(|key| settings.get(key).is_some());
    if sets_vips || networks.machine != cluster.spec.networks.machine {
        for fault in vip_faults(settings, networks, cluster) {
            problems.invalid(&format!("{OVERRIDES}.platform.{own}"), fault);
        }
    }
}

/// `settings` are the overrides of the cluster's platform.
fn vip_faults(settings: &Value, networks: &Networks, cluster: &Cluster) -> Vec<String> {
    let address = |value: &Value| value.as_str()?.parse::<IpAddr>().ok();
    let is_baremetal = cluster.spec.platform.kind == PlatformType::Baremetal;
    let has_own_balancer = match settings["loadBalancer"]["type"].as_str() {
        Some(kind) => kind == "UserManaged",
        None => networks.user_load_balancer(),
    };
    let mut faults = Vec::new();
    let [api, ingress] = [(VipType::Api, "apiVIP"), (VipType::Ingress, "ingressVIP")].map(|(kind, key)| {
        let listed = settings.get(format!("{key}s"));
        let mut vips: Vec<IpAddr> = match listed {
            Some(list) => items(list).filter_map(|(_, vip)| address(vip)).collect(),
            None => networks.vips(kind).to_vec(),
        };
        match address(&settings[key]) {
            Some(only) if vips.is_empty() => vips.push(only),
            // Before 4.12 the installer knew only the single VIP.
            Some(only) if !cluster.version.at_least(4, 12) => vips = vec![only],
            Some(only) if !vips.contains(&only) => faults.push(format!("{key} {only} is not among the {key}s")),
            _ => {}
        }
        if listed.is_some() && vips.is_empty() && is_baremetal {
            faults.push(format!("{key}s must not be empty"));
        }
        let ipv4 = vips.iter().filter(|vip| vip.is_ipv4()).count();
        if ipv4 > 1 || vips.len() - ipv4 > 1 {
            faults.push(format!("{key}s may have one address of each family"));
        }
        vips
    });
    if has_own_balancer {
        return faults;
    }
    for vip in api.iter().filter(|vip| ingress.contains(vip)) {
        faults.push(format!("{vip} cannot be the VIP of both the API and the ingress"));
    }
    if is_baremetal && !networks.machine.is_empty() {
        let outside = api.iter().chain(&ingress).filter(|&vip| !networks.machine.iter().any(|it| it.contains(vip)));
        faults.extend(outside.map(|vip| format!("the VIP {vip} is in no machine network")));
    }
    faults
}
