//! A cluster as the installer API shows it.

use std::{collections::BTreeMap, iter, sync::Arc};

use bytes::Bytes;
use formwork_api::{
    installer::{Time, cluster as wire},
    vocabulary::{HighAvailabilityMode, HostStatus, OperatorType, PlatformType, VipType},
};
use formwork_core::{
    Config,
    install::{Monitored, check, vip},
    json_text,
    model::{ClusterState, HostEntry},
    value::Platform,
};
use ipnet::IpNet;
use serde_json::json;

use super::{Conceal, Detail, Secrets, unless_empty, validations::LastValidations};
use crate::http::{INSTALLER_PREFIX, json_array, json_object, json_part};

static VALIDATIONS: LastValidations = LastValidations::new();

pub fn monitored_operator(state: &ClusterState, operator: Monitored) -> wire::MonitoredOperator {
    let olm = operator.olm.as_ref();
    let summary = operator.summary.as_ref();
    wire::MonitoredOperator {
        cluster_id: state.id(),
        name: operator.name.into(),
        operator_type: if olm.is_some() { OperatorType::Olm } else { OperatorType::Builtin },
        timeout_seconds: operator.timeout_minutes() * 60,
        status_updated_at: summary.map(|summary| summary.updated_at).into(),
        bundles: olm.map(|it| it.operator.bundles()).unwrap_or_default(),
        source_bundles: olm.map(|it| it.source_bundles.clone()).unwrap_or_default(),
        version: summary.map(|summary| summary.version.clone()).unwrap_or_default(),
        namespace: olm.map(|it| it.operator.namespace.clone()).unwrap_or_default(),
        subscription_name: olm.map(|it| it.operator.subscription(&state.cluster().version).into()).unwrap_or_default(),
        properties: olm.map(|it| it.properties.clone()).unwrap_or_default(),
        status: operator.state(),
        status_info: summary.map(|summary| summary.info.clone()).unwrap_or_default(),
        dependency_only: olm.is_some_and(|it| it.dependency_only),
    }
}

fn platform(platform: &Platform) -> wire::Platform {
    use wire::CloudControllerManager as Manager;
    let external = (platform.kind == PlatformType::External).then(|| wire::ExternalPlatform {
        platform_name: Some(platform.external_name.clone()),
        cloud_controller_manager: Some(if platform.external_controller { Manager::External } else { Manager::None }),
    });
    wire::Platform { kind: platform.kind, external }
}

fn progress(state: &ClusterState) -> wire::ClusterProgress {
    let percent = state.progress();
    let finalizing = state.cluster().install.finalizing.as_ref();
    wire::ClusterProgress {
        finalizing_stage_started_at: finalizing.map(|it| it.started_at).into(),
        total_percentage: percent.total,
        preparing_for_installation_stage_percentage: percent.preparing,
        installing_stage_percentage: percent.installing,
        finalizing_stage_percentage: percent.finalizing,
        finalizing_stage: finalizing.map(|it| it.stage),
        finalizing_stage_timed_out: finalizing.is_some_and(|it| it.timed_out),
    }
}

fn majority_groups(state: &ClusterState) -> String {
    if state.hosts.is_empty() {
        return String::new();
    }
    let mesh = state.mesh();
    let groups: BTreeMap<String, _> = mesh.groups.iter().map(|(segment, hosts)| (segment.to_string(), hosts)).collect();
    json_text(&json!({"majority_groups": groups, "l3_connected_addresses": mesh.reached}))
}

/// A cluster's JSON, with its hosts if `hosts` says what to show of them. Each host's report of the others makes a large
/// cluster hundreds of megabytes, so a host is rendered only when its part is taken.
pub fn cluster_json(
    state: Arc<ClusterState>,
    hosts: Option<Detail>,
    secrets: Secrets,
    config: &Config,
) -> Box<dyn Iterator<Item = Bytes> + Send> {
    let mut view = cluster(&state, config).with(secrets);
    let detail = match hosts {
        Some(detail) if !state.hosts.is_empty() => detail,
        _ => return Box::new(iter::once(json_part(&view))),
    };
    let networks = state.host_networks().into_iter();
    view.host_networks =
        networks.map(|(cidr, host_ids)| wire::HostNetwork { cidr: cidr.to_string(), host_ids }).collect();
    let [head, tail] = json_object(&view, "hosts");
    let members: Vec<HostEntry> = state.hosts.iter().cloned().collect();
    let render =
        move |member: HostEntry| [json_part(&super::host(&member, Some(state.cluster()), detail).with(secrets))];
    Box::new(iter::once(head).chain(json_array(members.into_iter().map(render))).chain([tail]))
}

/// Without its hosts.
fn cluster(state: &ClusterState, config: &Config) -> wire::Cluster {
    let cluster = state.cluster();
    let cluster_id = Some(state.id());
    let settings = &cluster.spec;
    let networks = &cluster.spec.networks;
    let install = &cluster.install;
    let list =
        |cidrs: &[IpNet]| cidrs.iter().map(|cidr| wire::Network { cidr: cidr.to_string(), cluster_id }).collect();
    let first = |cidrs: &[IpNet]| cidrs.first().map(IpNet::to_string).unwrap_or_default();
    let vips = |kind: VipType| {
        let show = |&ip: &std::net::IpAddr| wire::Vip {
            ip: ip.to_string(),
            cluster_id,
            verification: Some(vip::verification(state, ip)),
        };
        networks.vips(kind).iter().map(show).collect()
    };
    let pods = networks.pods.iter().map(|it| wire::ClusterNetwork {
        cidr: it.cidr.to_string(),
        host_prefix: Some(it.host_prefix),
        cluster_id,
    });
    let bundles =
        settings.openshift().olm.bundles.iter().map(|(id, taken)| wire::BundleChoice {
            id: id.clone(),
            optional_operators: taken.iter().cloned().collect(),
        });
    let encryption = &settings.openshift().encryption;
    let endpoint = &settings.openshift().ignition_endpoint;
    let operator_checks = if cluster.traits().has_olm { check::olm::cluster_checks() } else { &[] };
    wire::Cluster {
        kind: cluster.kind,
        id: cluster.id,
        href: format!("{INSTALLER_PREFIX}/v2/clusters/{}", cluster.id),
        name: cluster.name.clone(),
        status: cluster.status,
        status_info: state.behind_message(jiff::Timestamp::now()).unwrap_or_else(|| cluster.status_info.clone()),
        status_updated_at: Time(cluster.status_updated_at),
        created_at: Time(cluster.created_at),
        updated_at: Time(cluster.updated_at),
        install_started_at: install.started_at.into(),
        install_completed_at: install.completed_at.into(),
        controller_logs_started_at: cluster.logs.started_at.into(),
        controller_logs_collected_at: cluster.logs.collected_at.into(),
        image_info: wire::ImageInfo { created_at: Time(cluster.created_at), expires_at: Time::default() },
        progress: progress(state),
        cpu_architecture: cluster.architecture,
        high_availability_mode: if cluster.has_one_control_plane() {
            HighAvailabilityMode::None
        } else {
            HighAvailabilityMode::Full
        },
        control_plane_count: cluster.control_plane_count(),
        platform: platform(&settings.platform),
        user_managed_networking: networks.user_managed,
        load_balancer: wire::LoadBalancer { kind: Some(networks.load_balancer) },
        cluster_networks: pods.collect(),
        service_networks: list(&networks.services),
        machine_networks: list(&networks.machine),
        api_vips: vips(VipType::Api),
        ingress_vips: vips(VipType::Ingress),
        vip_dhcp_allocation: networks.dhcp_vips,
        hyperthreading: settings.openshift().hyperthreading,
        schedulable_masters: settings.schedulable_masters,
        schedulable_masters_forced_true: state.masters_forced_schedulable(),
        disk_encryption: wire::DiskEncryption {
            enable_on: Some(encryption.roles),
            mode: Some(encryption.mode),
            tang_servers: (!encryption.tang_servers.is_empty()).then(|| json_text(&encryption.tang_servers)),
        },
        imported: cluster.imported,
        hosts: Vec::new(),
        host_networks: Vec::new(),
        monitored_operators: state
            .monitored_operators(config)
            .into_iter()
            .map(|it| monitored_operator(state, it))
            .collect(),
        operator_bundles: bundles.collect(),
        last_installation_preparation: wire::Preparation {
            status: install.preparation,
            reason: install.preparation_reason.clone(),
        },
        user_name: cluster.owner.clone(),
        openshift_version: cluster.version.to_string(),
        ocp_release_image: cluster.release_image.clone(),
        openshift_cluster_id: install.openshift_id,
        base_dns_domain: settings.base_domain.clone(),
        network_type: networks.plugin,
        cluster_network_cidr: networks.pods.first().map(|pods| pods.cidr.to_string()).unwrap_or_default(),
        cluster_network_host_prefix: networks.pods.first().map_or(0, |pods| pods.host_prefix),
        service_network_cidr: first(&networks.services),
        machine_network_cidr: first(&networks.machine),
        api_vip_dns_name: settings.openshift().api_host.clone(),
        pull_secret_set: settings.pull_secret.is_some(),
        ssh_public_key: settings.openshift().ssh_keys.join("\n"),
        http_proxy: settings.proxy.http.clone().unwrap_or_default(),
        https_proxy: settings.proxy.https.clone().unwrap_or_default(),
        no_proxy: settings.proxy.no_proxy.join(","),
        additional_ntp_source: settings.openshift().time_sources.additional.join(","),
        ntp_sources: settings.openshift().time_sources.exclusive.join(","),
        ignition_endpoint: (*endpoint != Default::default()).then(|| wire::IgnitionEndpoint {
            url: endpoint.url.clone(),
            ca_certificate: endpoint.ca_certificate.clone(),
        }),
        tags: settings.tags.join(","),
        ready_host_count: state.hosts.hosts().filter(|host| host.status == HostStatus::Known).count(),
        enabled_host_count: state.hosts.len(),
        total_host_count: state.hosts.len(),
        validations_info: VALIDATIONS.of(state.findings(), operator_checks),
        logs_info: cluster.logs.state,
        install_config_overrides: settings.openshift().install_config_overrides.clone(),
        connectivity_majority_groups: majority_groups(state),
        ip_collisions: unless_empty(state.mesh().collisions.is_empty(), &state.mesh().collisions),
        ignored_host_validations: unless_empty(settings.ignored_host_checks.is_empty(), &settings.ignored_host_checks),
        ignored_cluster_validations: unless_empty(
            settings.ignored_cluster_checks.is_empty(),
            &settings.ignored_cluster_checks,
        ),
        feature_usage: json_text(&state.feature_usage()),
        org_soft_timeouts_enabled: config.soft_timeouts,
        deleted_at: cluster.deleted_at.map(Time),
    }
}
