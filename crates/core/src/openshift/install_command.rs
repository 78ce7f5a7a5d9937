//! The argument of the stock agent's `install` step.

use std::collections::BTreeMap;

use formwork_api::{agent::inventory::Disk, vocabulary::Architecture};
use serde_json::json;

use crate::{
    Config, disk, json_text,
    model::{Cluster, ClusterState, Host, InfraEnv, ReleaseImages, hardware::Hardware},
    network::Family,
};

pub(crate) fn request(host: &Host, state: &ClusterState, infra_env: &InfraEnv, config: &Config) -> Option<String> {
    let cluster = state.cluster();
    let hardware = host.hardware.as_ref()?;
    let boot_disk = host.installation_disk()?;
    let to_format =
        host.disks_to_format().map(|disk| &disk.id).filter(|id| !host.settings.skip_formatting.contains(*id));
    let to_format: Vec<&String> = to_format
        .filter(|id| **id != boot_disk.id || !(host.saves_partitions() || hardware.boots_from_disk()))
        .collect();
    let mut request = json!({
        "cluster_id": cluster.id,
        "infra_env_id": host.key.infra_env,
        "host_id": host.key.id,
        "role": if host.bootstrap { "bootstrap" } else { host.effective_role().as_str() },
        "control_plane_count": cluster.control_plane_count(),
        "boot_device": boot_disk.id,
        "disks_to_format": to_format,
        "installer_image": config.installer_image,
        "controller_image": config.controller_image,
        "check_cvo": config.check_cluster_version,
        "skip_installation_disk_cleanup": host.saves_partitions(),
        "enable_skip_mco_reboot": config.skip_mco_reboot
            && cluster.version.is_known()
            && cluster.version.at_least(4, 15)
            && hardware.architecture() != Some(Architecture::S390x)
            && !boot_disk.name.starts_with("dm-"),
        "notify_num_reboots": true,
    });
    let mut set = |field: &str, text: &str| {
        if !text.is_empty() {
            request[field] = json!(text);
        }
    };
    let arguments = installer_arguments(host, hardware, boot_disk, cluster, infra_env);
    set("installer_args", &if arguments.is_empty() { String::new() } else { json_text(&arguments) });
    if let Some(images) = &cluster.install.images {
        set("coreos_image", if hardware.boots_from_disk() { &images.coreos } else { "" });
        if !host.day2 {
            set("mco_image", &images.machine_config_operator);
            set("must_gather_image", &must_gather(images, state, config));
            set("openshift_version", cluster.version.as_str());
        }
    }
    let proxy = &cluster.spec.proxy;
    if proxy.is_set() {
        let local = ["127.0.0.1", "localhost", ".svc", ".cluster.local"].map(String::from);
        let no_proxy =
            proxy.no_proxy_with(local.into_iter().chain(cluster.domain().map(|domain| format!("api-int.{domain}"))));
        request["proxy"] =
            json!({"http_proxy": proxy.http, "https_proxy": proxy.https, "no_proxy": no_proxy.join(",")});
    }
    Some(json_text(&request))
}

/// One image, or a map of them when chosen operators have their own.
fn must_gather(images: &ReleaseImages, state: &ClusterState, config: &Config) -> String {
    let (major, minor) = state.cluster().version.series();
    let known = config.must_gather_images.get(&format!("{major}.{minor}-{}", state.cluster().architecture));
    let chosen = state.olm_operators();
    let wanted = |name: &str| matches!(name, "cnv" | "lso" | "odf") && chosen.iter().any(|it| it.operator.name == name);
    let mut all: BTreeMap<&str, &String> = known
        .into_iter()
        .flatten()
        .filter(|(name, _)| wanted(name))
        .map(|(name, image)| (name.as_str(), image))
        .collect();
    if all.is_empty() {
        return images.must_gather.clone();
    }
    all.insert("ocp", &images.must_gather);
    json_text(&all)
}

/// The user's arguments, then those that let the installed system find its disk and its network as the live one did.
fn installer_arguments(
    host: &Host,
    hardware: &Hardware,
    boot_disk: &Disk,
    cluster: &Cluster,
    infra_env: &InfraEnv,
) -> Vec<String> {
    let mut arguments = host.settings.installer_args.clone();
    let mut kernel = mainframe_arguments(hardware);
    match boot_disk.drive_type.as_str() {
        "Multipath" => kernel.extend(["rw", "rd.multipath=default"].map(String::from)),
        "RAID" => kernel.extend(["rd.md=1", "rd.auto=1"].map(String::from)),
        _ => {}
    }
    let user_sets_addresses = arguments.iter().chain(&kernel).any(|argument| argument.starts_with("ip="));
    let is_static = !infra_env.static_networks.is_empty();
    let mut by_dhcp = Vec::new();
    for session in disk::paths(hardware, boot_disk).chain([boot_disk]).filter(|disk| disk.drive_type == "iSCSI") {
        kernel.push("rd.iscsi.firmware=1".into());
        by_dhcp.extend(
            disk::iscsi_address(session)
                .and_then(|address| Some((hardware.nic_with(address)?, vec![Family::of(address)]))),
        );
    }
    let networks = &cluster.spec.networks;
    if let Some(network) = networks.machine.first().filter(|_| !is_static) {
        let inside = hardware.nics.iter().filter(|nic| nic.addresses.iter().any(|own| network.contains(&own.addr())));
        by_dhcp.extend(inside.map(|nic| (nic, crate::network::families(networks.machine.iter().copied()))));
    }
    for (nic, families) in by_dhcp.into_iter().filter(|_| !user_sets_addresses) {
        let method = match families.as_slice() {
            [Family::V4] => "dhcp",
            [Family::V6] => "dhcp6",
            _ => "dhcp,dhcp6",
        };
        // Names may differ once the system is installed; MACs do not.
        kernel.extend(nic.mac.map(|mac| format!("ip={}:{method}", mac.to_string().replace(':', "-"))));
    }
    for argument in kernel {
        if !arguments.contains(&argument) {
            arguments.extend(["--append-karg".to_owned(), argument]);
        }
    }
    if is_static && !arguments.iter().any(|argument| argument == "--copy-network" || argument == "-n") {
        arguments.push("--copy-network".into());
    }
    arguments
}

/// Outside KVM, an s390x guest is told of its devices only on the kernel's command line.
fn mainframe_arguments(hardware: &Hardware) -> Vec<String> {
    let applies = hardware.architecture() == Some(Architecture::S390x) && !hardware.product().contains("KVM");
    let command_line = hardware.inventory.boot.as_ref().filter(|_| applies).map_or("", |boot| &boot.command_line);
    let with_addresses = command_line.split_whitespace().any(|word| word == "ai.ip_cfg_override=1");
    let kept = |word: &&str| match word.split('=').next() {
        Some("rd.neednet" | "zfcp.allow_lun_scan" | "rd.znet" | "rd.dasd" | "rd.zfcp") => true,
        Some("ip" | "nameserver") => with_addresses,
        _ => false,
    };
    command_line.split_whitespace().filter(kept).map(Into::into).collect()
}
