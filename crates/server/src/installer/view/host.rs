//! A host as the installer API shows it.

use std::collections::BTreeMap;

use formwork_api::installer::{
    Time,
    host::{self as wire, HostKind, MediaStatus},
};
use formwork_core::{
    install::{check, percent},
    json_text,
    model::{Cluster, Host, HostEntry},
};
use serde_json::json;

use super::{unless_empty, validations::LastValidations};
use crate::http::INSTALLER_PREFIX;

static VALIDATIONS: LastValidations = LastValidations::new();

/// Which of a host's large reports to include.
#[derive(Clone, Copy)]
pub struct Detail {
    pub inventory: bool,
    pub connectivity: bool,
}

impl Detail {
    pub const FULL: Self = Self { inventory: true, connectivity: true };
}

fn text_of(value: Option<&impl serde::Serialize>) -> String {
    value.map(json_text).unwrap_or_default()
}

fn disks_info(host: &Host) -> String {
    let speeds = host.reports.disk_speeds.iter().map(|(path, speed)| {
        (path, json!({"path": path, "disk_speed": {"tested": true, "exit_code": speed.exit_code, "speed_ms": speed.sync_ms}}))
    });
    unless_empty(speeds.len() == 0, &speeds.collect::<BTreeMap<_, _>>())
}

pub fn host(member: &HostEntry, cluster: Option<&Cluster>, detail: Detail) -> wire::Host {
    let host = &*member.host;
    let contact = member.contact;
    let settings = &host.settings;
    let reports = &host.reports;
    let progress = &host.progress;
    let stages = cluster.map_or(&[][..], |cluster| host.stages(cluster));
    let operator_checks =
        if cluster.is_some_and(|cluster| cluster.traits().has_olm) { check::olm::host_checks() } else { &[] };
    let fencing = settings.fencing.as_ref().map(|fencing| {
        let verification = if fencing.verify_certificate { "Enabled" } else { "Disabled" };
        json!({"address": fencing.address, "username": fencing.username, "certificate_verification": verification, "mac_address": fencing.mac})
    });
    // The Ignition that a day-2 host fetched holds the cluster's secrets.
    let ignition = reports
        .ignition
        .as_ref()
        .map(|it| json!({"is_success": it.is_success, "url": it.url, "download_error": it.download_error}));
    wire::Host {
        kind: if host.day2 { HostKind::AddToExistingCluster } else { HostKind::Host },
        id: host.key.id,
        href: format!("{INSTALLER_PREFIX}/v2/infra-envs/{}/hosts/{}", host.key.infra_env, host.key.id),
        infra_env_id: host.key.infra_env,
        status: host.status,
        status_info: host.status_info.clone(),
        status_updated_at: Time(host.status_updated_at),
        requested_hostname: host.name().into_owned(),
        role: host.role,
        progress: wire::HostProgressInfo {
            stage_started_at: progress.started_at.into(),
            stage_updated_at: progress.updated_at.into(),
            current_stage: progress.stage,
            progress_info: progress.info.clone(),
            installation_percentage: cluster.map_or(0, |cluster| percent(host.stages_reached(cluster), stages.len())),
            stage_timed_out: progress.timed_out,
        },
        progress_stages: stages.to_vec(),
        stage_started_at: progress.started_at.into(),
        stage_updated_at: progress.updated_at.into(),
        media_status: if host.media_lost { MediaStatus::Disconnected } else { MediaStatus::Connected },
        created_at: Time(host.created_at),
        updated_at: Time(host.updated_at),
        registered_at: Time(host.registered_at),
        checked_in_at: Time(contact.checked_in_at),
        logs_started_at: host.logs.started_at.into(),
        logs_collected_at: host.logs.collected_at.into(),
        cluster_id: host.cluster,
        suggested_role: Some(host.suggested_role.unwrap_or_default()),
        bootstrap: host.bootstrap,
        validations_info: VALIDATIONS.of(&member.findings, operator_checks),
        inventory: host.hardware.as_ref().filter(|_| detail.inventory).and_then(|hardware| hardware.shown()),
        connectivity: host.reach.as_ref().filter(|_| detail.connectivity).map(|reach| reach.text.clone()),
        api_vip_connectivity: text_of(ignition.as_ref()),
        tang_connectivity: text_of(reports.tang.as_ref()),
        free_addresses: host.scan.as_ref().filter(|_| detail.connectivity).map(|scan| scan.text.clone()),
        ntp_sources: text_of(reports.ntp.as_ref()),
        disks_info: disks_info(host),
        images_status: unless_empty(reports.images.is_empty(), &reports.images),
        domain_name_resolutions: text_of(
            reports.resolutions.as_ref().map(|all| BTreeMap::from([("resolutions", all)])).as_ref(),
        ),
        logs_info: host.logs.state,
        installer_version: host.installer_image.clone(),
        discovery_agent_version: host.agent_version.clone(),
        installation_disk_id: host.install_disk.clone().unwrap_or_default(),
        installation_disk_path: host.installation_disk().map(|disk| format!("/dev/{}", disk.name)).unwrap_or_default(),
        disks_to_be_formatted: host.disks_to_format().map(|disk| disk.id.as_str()).collect::<Vec<_>>().join(","),
        skip_formatting_disks: settings.skip_formatting.iter().map(String::as_str).collect::<Vec<_>>().join(","),
        connection_timed_out: host.connection_timed_out,
        timestamp: contact.clock_offset.map_or(0, |offset| contact.checked_in_at.as_second().saturating_add(offset)),
        user_name: cluster.map(|cluster| cluster.owner.clone()).unwrap_or_default(),
        ignition_config_overrides: settings.ignition_override.clone(),
        ignition_endpoint_token_set: settings.ignition_token.is_some(),
        installer_args: unless_empty(settings.installer_args.is_empty(), &settings.installer_args),
        machine_config_pool_name: if host.day2 {
            host.pool().to_owned()
        } else {
            settings.pool.clone().unwrap_or_default()
        },
        node_labels: unless_empty(settings.labels.is_empty(), &settings.labels),
        fencing_credentials: text_of(fencing.as_ref()),
    }
}
