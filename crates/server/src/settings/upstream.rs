//! assisted-service's variables, turned into the settings and the catalog that decisions use.

use std::{collections::BTreeSet, fmt::Display, str::FromStr};

use formwork_api::vocabulary::{FinalizingStage, HostStage};
use formwork_core::{
    Config, Timeouts,
    catalog::Catalog,
    install::check,
    value::{TimeSources, did_you_mean},
};
use jiff::SignedDuration;

use super::{Variables, release_sources::IgnoredVersions};

fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

fn check_ids(variables: &mut Variables<'_>, name: &str, known: &[&'static str]) -> BTreeSet<String> {
    let check = |id: &str| match known.contains(&id) {
        true => Ok(id.to_owned()),
        false => Err(format!("{id} is not a check{}", did_you_mean(id, known.iter().copied()))),
    };
    variables.list(name, check).unwrap_or_default()
}

pub fn config(variables: &mut Variables<'_>) -> Config {
    let version = formwork_api::node::version_number(formwork_api::node::AGENT_VERSION).and_then(|it| it.parse().ok());
    let own_program = version.zip(formwork_bundle::source::native_architecture().ok());
    let mut config = Config { own_program, ..Config::default() };
    set(&mut config.agent_image, variables.text("AGENT_DOCKER_IMAGE"));
    set(&mut config.installer_image, variables.text("INSTALLER_IMAGE"));
    set(&mut config.controller_image, variables.text("CONTROLLER_IMAGE"));
    set(&mut config.must_gather_images, variables.json("MUST_GATHER_IMAGES"));
    set(&mut config.public_registries, variables.list("PUBLIC_CONTAINER_REGISTRIES", parsed));
    set(&mut config.requirements, variables.json("HW_VALIDATOR_REQUIREMENTS"));
    set(
        &mut config.edge_worker_products,
        variables.list("EDGE_WORKERS_PRODUCT_NAMES", |name| Ok(name.replace(' ', "").to_lowercase())),
    );
    set(&mut config.default_ntp_sources, variables.parse("NTP_DEFAULT_SERVER", TimeSources::parse_list));
    set(&mut config.default_image_type, variables.parse("ISO_IMAGE_TYPE", parsed));
    set(&mut config.disabled_steps, variables.list("DISABLED_STEPS", parsed));
    config.fips =
        super::openshift::is_in_fips_mode() || variables.text("OPENSHIFT_INSTALL_SKIP_HOSTCRYPT_VALIDATION").is_some();
    config.bootstrap_mac = variables.parse("BOOTSTRAP_HOST_MAC", parsed);
    config.disabled_host_checks = check_ids(variables, "DISABLED_HOST_VALIDATIONS", &check::host::ids());
    config.disabled_cluster_checks = check_ids(variables, "DISABLED_CLUSTER_VALIDATIONS", &check::cluster::ids());
    for (family, suffix) in ["", "_IPV6"].into_iter().enumerate() {
        let cidr = |text: &str| {
            Some(parsed::<ipnet::IpNet>(text)?.trunc())
                .filter(|it| it.addr().is_ipv6() == (family == 1))
                .ok_or("is of the wrong family".into())
        };
        let pods = &mut config.default_pod_networks[family];
        set(&mut pods.cidr, variables.parse(&format!("CLUSTER_NETWORK_CIDR{suffix}"), cidr));
        set(&mut pods.host_prefix, variables.parse(&format!("CLUSTER_NETWORK_HOST_PREFIX{suffix}"), parsed));
        set(
            &mut config.default_service_networks[family],
            variables.parse(&format!("SERVICE_NETWORK_CIDR{suffix}"), cidr),
        );
    }
    for (name, switch) in [
        ("IPV6_SUPPORT", &mut config.ipv6),
        ("DISK_ENCRYPTION_SUPPORT", &mut config.disk_encryption),
        ("TNA_CLUSTERS_SUPPORT", &mut config.arbiter_clusters),
        ("TNF_CLUSTERS_SUPPORT", &mut config.fencing_clusters),
        ("ENABLE_SINGLE_NODE_DNSMASQ", &mut config.single_node_dnsmasq),
        ("ENABLE_UPGRADE_AGENT", &mut config.upgrade_agent),
        ("ENABLE_SKIP_MCO_REBOOT", &mut config.skip_mco_reboot),
        ("CHECK_CLUSTER_VERSION", &mut config.check_cluster_version),
        ("ENABLE_VIRTUAL_INTERFACES", &mut config.virtual_interfaces),
        ("ENABLE_SOFT_TIMEOUTS", &mut config.soft_timeouts),
    ] {
        set(switch, variables.flag(name));
    }
    for (name, operator) in [("NVIDIA_REQUIRE_GPU", "nvidia-gpu"), ("AMD_REQUIRE_GPU", "amd-gpu")] {
        config.gpu_optional_for.extend((variables.flag(name) == Some(false)).then(|| operator.to_owned()));
    }
    read_timeouts(&mut config.timeouts, variables);
    // Upstream deletes idle clusters unless told not to; here one of the two variables must ask for it.
    config.delete_inactive_after =
        match (variables.flag("ENABLE_DEREGISTER_INACTIVE_GC"), variables.duration("DELETED_INACTIVE_AFTER")) {
            (Some(false), _) | (None, None) => None,
            (_, after) => Some(after.unwrap_or(SignedDuration::from_hours(480))),
        };
    set(&mut config.purge_deleted_after, variables.duration("DELETED_UNREGISTERED_AFTER").map(Some));
    if variables.flag("ENABLE_DELETE_UNREGISTER_GC") == Some(false) {
        config.purge_deleted_after = None;
    }
    config
}

fn read_timeouts(timeouts: &mut Timeouts, variables: &mut Variables<'_>) {
    for (name, timeout) in [
        ("HOST_MAX_DISCONNECTION_TIME", &mut timeouts.host_silence),
        ("PREPARE_FOR_INSTALLATION_TIMEOUT", &mut timeouts.preparation),
        ("PREPARE_FOR_INSTALLATION_HOST_TIMEOUT", &mut timeouts.host_preparation),
        ("INSTALLATION_TIMEOUT", &mut timeouts.installation),
        ("FINALIZING_TIMEOUT", &mut timeouts.finalizing),
        ("HOST_INSTALLING_PENDING_USER_ACTION_TIMEOUT", &mut timeouts.host_pending_user_action),
    ] {
        set(timeout, variables.duration(name));
    }
    let mut limit = |kind: &str, stage: &str| {
        variables.duration(&format!("{kind}_STAGE_{}_TIMEOUT", stage.to_uppercase().replace(' ', "_")))
    };
    timeouts.host_stages =
        HostStage::ALL.iter().filter_map(|&stage| Some((stage, limit("HOST", stage.as_str())?))).collect();
    timeouts.finalizing_stages =
        FinalizingStage::ALL.iter().filter_map(|&stage| Some((stage, limit("FINALIZING", stage.as_str())?))).collect();
}

pub fn catalog(variables: &mut Variables<'_>, ignored: &IgnoredVersions) -> Catalog {
    let mut catalog = Catalog::built_in();
    set(&mut catalog.releases, variables.json("RELEASE_IMAGES"));
    set(&mut catalog.os_images, variables.json("OS_IMAGES"));
    catalog.releases.retain(|release| !ignored.contains(&release.version));
    catalog
}
