//! What the answer to a step changes.

use std::sync::Arc;

use formwork_api::{
    agent::{
        StepReply, StepType,
        probe::{
            AgentUpgrade, ApiConnectivity, DhcpLeases, DiskSpeedReport, ImagesReport, NtpReport, ResolutionReport,
            TangConnectivity, VipProbe,
        },
    },
    node::{Preflight, ResetReport, traffic::PortReport},
    vocabulary::{HostStatus, Severity},
};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use crate::{
    Context, Refusal,
    digest::digest,
    install::SentReply,
    model::{
        DiskSpeed, Host, HostEntry, Reports,
        hardware::Hardware,
        reach::{Reach, Scan},
    },
    value::{listed, message_tail, without_logins},
};

/// The stock agent's exit code for boot media that it cannot read.
const MEDIA_LOST: i64 = 256;

/// The longest output that a step may have, in bytes.
pub const fn longest_output(step: StepType) -> usize {
    const MIB: usize = 1024 * 1024;
    match step {
        StepType::Inventory => 12 * MIB,
        StepType::Connectivity => 8 * MIB,
        StepType::ApiConnectivity | StepType::FreeAddresses => 2 * MIB,
        StepType::Install | StepType::LogsGather | StepType::StopInstallation => 16 * MIB,
        _ => MIB / 8,
    }
}

fn unreadable(step: StepType, error: impl std::fmt::Display) -> Refusal {
    Refusal::invalid("output", format!("is not the output of {step}: {}", message_tail(&error.to_string())))
}

fn parse<T: DeserializeOwned>(step: StepType, output: &str) -> Result<T, Refusal> {
    serde_json::from_str(output).map_err(|error| unreadable(step, error))
}

impl Host {
    /// `output` is that of its reset.
    pub(crate) fn announce_kept_snapshot(&self, output: &str, context: &mut Context<'_>) {
        if let Ok(ResetReport { kept: Some(directory) }) = serde_json::from_str(output) {
            let message = format!(
                "keeps etcd's last snapshot, if it had any data, and the cluster's keys in {}.",
                message_tail(&directory)
            );
            context.host_event(self, "etcd_snapshot_kept", Severity::Info, message);
        }
    }
}

impl HostEntry {
    /// Takes the answer to a step. DHCP leases are returned, because they are the cluster's.
    /// `sync_limit_ms` is how quickly the host's disk should sync; zero is no limit.
    pub(crate) fn take_reply(
        &mut self,
        sent: &SentReply,
        sync_limit_ms: i64,
        context: &mut Context<'_>,
    ) -> Result<Option<DhcpLeases>, Refusal> {
        let reply = &sent.fields;
        let step = reply.step_type.ok_or_else(|| Refusal::malformed("step_type", "is required"))?;
        if reply.output.len() > longest_output(step) {
            return Err(Refusal::invalid(
                "output",
                format!("is {} bytes long; the most for {step} is {}", reply.output.len(), longest_output(step)),
            ));
        }
        let media_lost = reply.exit_code == MEDIA_LOST && !self.host.runs_own_agent();
        if (media_lost || reply.exit_code == 0) && media_lost != self.host.media_lost {
            self.edit(context.now).media_lost = media_lost;
        }
        if reply.exit_code != 0 {
            self.take_failure(step, reply, context);
            return Ok(None);
        }
        let output = reply.output.as_str();
        let now = context.now;
        match step {
            StepType::Inventory => self.take_inventory(output, context)?,
            StepType::Connectivity => self.take_reach(sent, now).map_err(|error| unreadable(step, error))?,
            StepType::FreeAddresses => self.take_scan(sent, now).map_err(|error| unreadable(step, error))?,
            // These three come in every round, so they are compared in place: `record` copies all reports to compare one.
            StepType::Ntp => {
                let sources = Some(parse::<NtpReport>(step, output)?.ntp_sources);
                if self.host.reports.ntp != sources {
                    self.edit(now).reports.ntp = sources;
                }
            }
            StepType::DomainResolution => {
                let resolutions = Some(parse::<ResolutionReport>(step, output)?.resolutions);
                if self.host.reports.resolutions != resolutions {
                    self.edit(now).reports.resolutions = resolutions;
                }
            }
            StepType::VerifyVips => {
                let vips: Vec<VipProbe> = parse(step, output)?;
                if self.host.reports.vips != vips {
                    self.edit(now).reports.vips = vips;
                }
            }
            StepType::TangConnectivity => self.record(|it| &mut it.tang, Some(parse(step, output)?), context),
            StepType::ApiConnectivity => {
                self.record(|it| &mut it.ignition, Some(Arc::new(parse::<ApiConnectivity>(step, output)?)), context);
            }
            // With no output, these two say only that the same step is still running.
            StepType::DiskSpeed if !output.is_empty() => {
                let report: DiskSpeedReport = parse(step, output)?;
                self.warn_if_slow(&report.path, report.io_sync_duration, sync_limit_ms, context);
                self.take_disk_speed(&report, 0, context);
            }
            StepType::Images if !output.is_empty() => self.take_images(parse(step, output)?, context),
            StepType::NodePreflight => {
                let report: Preflight = parse(step, output)?;
                if self.host.reports.preflight.is_none() {
                    self.warn_if_slow(&report.data_dir, (report.sync_micros / 1000) as i64, sync_limit_ms, context);
                }
                self.record(|it| &mut it.preflight, Some(report), context);
            }
            StepType::PortCheck => self.record(|it| &mut it.ports, Some(parse(step, output)?), context),
            StepType::NodeTask => self.record(|it| &mut it.task, Some(parse(step, output)?), context),
            StepType::LinkTrial => self.record(|it| &mut it.trial, Some(parse(step, output)?), context),
            StepType::NodeReset if self.host.runs_own_agent() => self.take_reset(output, context),
            StepType::UpgradeAgent => {
                let AgentUpgrade { agent_image, result } = parse(step, output)?;
                let (name, severity, verb) = match result.as_str() {
                    "success" => ("upgrade_agent_finished", Severity::Info, "has pulled"),
                    _ => ("upgrade_agent_failed", Severity::Error, "could not pull"),
                };
                context.host_event(
                    &self.host,
                    name,
                    severity,
                    format!("{verb} the agent {}.", message_tail(&agent_image)),
                );
            }
            StepType::DhcpLease => return parse(step, output).map(Some),
            _ => {}
        }
        Ok(None)
    }

    /// New timings and packet sizes on the same links are no edit: the cluster has the host judged if they turn a check.
    fn take_reach(&mut self, sent: &SentReply, now: Timestamp) -> serde_json::Result<()> {
        let text = sent.escaped_output()?;
        let old = self.host.reach.as_ref();
        if old.is_some_and(|old| old.text == text) {
            return Ok(());
        }
        let reach = Reach::parse(text, &sent.fields.output)?;
        let has_the_same_links = old.is_some_and(|old| old.links_digest == reach.links_digest);
        let host = if has_the_same_links { Arc::make_mut(&mut self.host) } else { self.edit(now) };
        host.reach = Some(reach.into());
        Ok(())
    }

    fn take_scan(&mut self, sent: &SentReply, now: Timestamp) -> serde_json::Result<()> {
        let text = sent.escaped_output()?;
        if self.host.scan.as_ref().is_none_or(|old| old.text != text) {
            self.edit(now).scan = Some(Scan::parse(text, &sent.fields.output)?.into());
        }
        Ok(())
    }

    fn take_reset(&mut self, output: &str, context: &mut Context<'_>) {
        match self.host.status {
            HostStatus::Resetting | HostStatus::UnbindingPendingUserAction => {
                self.host.announce_kept_snapshot(output, context);
                self.rediscover(context);
            }
            HostStatus::Cancelled => self.edit(context.now).progress = Default::default(),
            _ => {}
        }
    }

    /// Stores a small report, unless it is the same as the last.
    pub(crate) fn record<T: PartialEq>(&mut self, field: fn(&mut Reports) -> &mut T, value: T, context: &Context<'_>) {
        let mut reports = self.host.reports.clone();
        if *field(&mut reports) != value {
            *field(&mut reports) = value;
            self.edit(context.now).reports = reports;
        }
    }

    fn take_failure(&mut self, step: StepType, reply: &StepReply, context: &mut Context<'_>) {
        // Logins go first, as one that was cut in two could no longer be told.
        let said = message_tail(&without_logins(if reply.error.is_empty() { &reply.output } else { &reply.error }));
        match step {
            // The install step is sent on every poll, and podman refuses all but the first.
            StepType::Install if reply.exit_code == 125 && reply.error.contains("is already in use") => {}
            StepType::Install if matches!(self.host.status, HostStatus::Installing | HostStatus::InProgress) => {
                self.move_to(
                    HostStatus::Error,
                    format!("The installer ended with exit code {}: {said}", reply.exit_code),
                    context,
                );
            }
            StepType::Inventory if self.host.hardware.is_none() => {
                let fault = format!("exit code {}: {said}", reply.exit_code);
                self.record(|it| &mut it.inventory_fault, Some(fault), context);
            }
            StepType::DiskSpeed => {
                let path = self.host.install_disk.clone().unwrap_or_default();
                let report = parse(step, &reply.output).unwrap_or(DiskSpeedReport { path, io_sync_duration: 0 });
                self.take_disk_speed(&report, reply.exit_code, context);
            }
            StepType::Images => self.take_images(parse(step, &reply.output).unwrap_or_default(), context),
            StepType::TangConnectivity => {
                // An agent too old to know the step cannot tell, so it is not held back.
                let is_success = reply.error.contains("failed to find action for step");
                self.record(|it| &mut it.tang, Some(TangConnectivity { is_success, ..Default::default() }), context);
            }
            StepType::PortCheck => {
                let report = PortReport { admission_fault: Some(said), ..PortReport::default() };
                self.record(|it| &mut it.ports, Some(report), context);
            }
            StepType::NodeReset if self.host.status == HostStatus::Resetting => {
                self.move_to(
                    HostStatus::Resetting,
                    format!("The host could not be cleaned, and tries again: {said}"),
                    context,
                );
            }
            _ => {}
        }
    }

    fn take_inventory(&mut self, output: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        if self.host.hardware.as_ref().is_some_and(|old| old.sent_digest == digest(&output)) {
            return Ok(());
        }
        // Formwork's agent has left out container plumbing already, and a running Linux may well live on a bridge.
        let keep_virtual = context.config.virtual_interfaces || self.host.runs_own_agent();
        let hardware =
            Hardware::from_report(output, keep_virtual).map_err(|error| unreadable(StepType::Inventory, error))?;
        // An answer that was on its way when the install began must not change what is being installed.
        if !self.host.is_before_install() && !self.host.is_in_pool() {
            return Ok(());
        }
        let macs = hardware.macs();
        let host = self.edit(context.now);
        host.hardware = Some(Arc::new(hardware));
        host.reports.inventory_fault = None;
        if !macs.is_empty() {
            let earlier = std::mem::replace(&mut host.macs, macs);
            // A key vouches for its machine, whatever becomes of the NICs.
            if !earlier.is_empty() && earlier.is_disjoint(&host.macs) && !host.runs_own_agent() {
                let first = std::mem::replace(&mut host.twin_macs, earlier).is_empty();
                let old = listed(&host.twin_macs);
                let new = listed(&host.macs);
                let message = format!(
                    "its id, {}, was that of a machine with the MACs {old}, and is now used by one with {new}.",
                    host.key.id
                );
                first.then(|| context.host_event(host, "host_id_conflict", Severity::Error, message));
            }
        }
        Ok(())
    }

    fn warn_if_slow(&self, disk: &str, sync_ms: i64, limit_ms: i64, context: &mut Context<'_>) {
        if limit_ms > 0 && sync_ms > limit_ms {
            let message = format!(
                "a write to {disk} takes {sync_ms} ms to sync, and etcd wants {limit_ms} ms at most. A faster disk is advised."
            );
            context.host_event(&self.host, "disk_speed_slower_than_supported", Severity::Warning, message);
        }
    }

    fn take_disk_speed(&mut self, report: &DiskSpeedReport, exit_code: i64, context: &Context<'_>) {
        let known = self.host.hardware.as_ref().and_then(|hardware| hardware.disk(&report.path));
        if let Some(id) = known.map(|disk| disk.id.clone()) {
            self.edit(context.now)
                .reports
                .disk_speeds
                .insert(id, DiskSpeed { exit_code, sync_ms: report.io_sync_duration });
        }
    }

    fn take_images(&mut self, report: ImagesReport, context: &Context<'_>) {
        const MOST: usize = 32;
        let images = &mut self.edit(context.now).reports.images;
        for pull in report.images {
            if images.len() < MOST || images.contains_key(&pull.name) {
                images.insert(pull.name.clone(), pull);
            }
        }
    }

    /// Forgets the result behind one of the two checks that are measured only once.
    pub fn reset_check(&mut self, id: &str, context: &Context<'_>) -> Result<(), Refusal> {
        let reports = &mut self.edit(context.now).reports;
        match id {
            "sufficient-installation-disk-speed" => reports.disk_speeds.clear(),
            "container-images-available" => reports.images.clear(),
            _ => {
                let rule = "only sufficient-installation-disk-speed and container-images-available can be reset; the rest run by themselves";
                return Err(Refusal::invalid("validation_id", rule));
            }
        }
        Ok(())
    }
}
