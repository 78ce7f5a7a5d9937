//! What is amiss with a cluster's formation. Worked out when asked, from what the members last said.

use formwork_api::{
    formation::{Finding, JoinState, Purpose},
    node::spec::VipKind,
    operation::ManifestsStatus,
    vocabulary::{Role, Severity},
};
use jiff::Timestamp;

use super::{
    Stall,
    admission::{NO_VIPS, clock_skew},
};
use crate::{
    Problems,
    model::{ClusterState, Formation, Host, LinkChange, Standing, UPDATE_AGENT, Work},
    value::{listed, message_tail},
};

const MOST_MANIFEST_FAULTS: usize = 20;

fn finding(code: &str, severity: Severity, host: Option<&Host>, message: impl AsRef<str>) -> Finding {
    let code = code.into();
    let member = host.map(|host| host.name().into());
    Finding { code, severity, member, message: format!("{}.", message.as_ref()) }
}

/// What only an agent of Formwork's could apply.
fn not_applied(formation: &Formation) -> Option<Finding> {
    let further = formation.vips.iter().filter(|vip| !matches!(vip.kind, VipKind::Api | VipKind::Ingress));
    let further = further.map(|vip| format!("the {} VIP {}", vip.kind, vip.address));
    let further = further.chain(formation.network(Purpose::Overlay).map(|_| "the overlay as the pods' link".into()));
    let all = listed(further.chain(formation.provider_spec().map(|_| "the provider settings".into())));
    let message = format!("These are recorded, but OpenShift's nodes run no agent to apply them: {all}");
    (!all.is_empty()).then(|| finding("NOT_APPLIED", Severity::Warning, None, message))
}

impl ClusterState {
    /// The worst first.
    pub fn formation_findings(&self, now: Timestamp) -> Vec<Finding> {
        let cluster = self.cluster();
        let running = self.require_running().is_ok();
        let mut all = Vec::new();
        let size = if running { self.voters(now).len() } else { self.with_role(Role::Master).count() };
        if let Some(planned) = self.formation().map(|it| it.planned_size).filter(|&planned| size < planned.into()) {
            let rest = if self.has_shared_endpoint() { ". Add more".into() } else { format!(", and {NO_VIPS}") };
            let message = format!("The control plane has {size} of the {planned} members that are planned{rest}");
            all.push(finding("FEWER_MEMBERS_THAN_PLANNED", Severity::Warning, None, message));
        }
        if size > 0 && size % 2 == 0 && self.with_role(Role::Arbiter).count() == 0 {
            let message =
                format!("etcd has {size} members, which survive no more failures than {}. Add or remove one", size - 1);
            all.push(finding("EVEN_ETCD_SIZE", Severity::Warning, None, message));
        }
        all.extend(self.formation().filter(|_| !cluster.is_kubernetes()).and_then(not_applied));
        if cluster.is_before_install() && self.formation().is_some() {
            let mut problems = Problems::default();
            self.founding_seats(&mut problems);
            all.extend(problems.iter().map(|it| finding("HOST_CANNOT_BE_PLACED", Severity::Error, None, &it.message)));
        }
        all.extend(self.behind_message(now).map(|message| finding("SERVER_BEHIND", Severity::Critical, None, message)));
        // What a server that is behind knows of the members is out of date.
        if running && !self.is_behind(now) {
            self.members_findings(now, &mut all);
            all.extend(self.held_back_findings());
            let of_snapshots = self.snapshot_findings(now).into_iter();
            all.extend(of_snapshots.map(|(code, message)| finding(code, Severity::Warning, None, message)));
        }
        all.sort_by(|a, b| (b.severity, &a.code, &a.member).cmp(&(a.severity, &b.code, &b.member)));
        all
    }

    pub fn manifests_status(&self, now: Timestamp) -> ManifestsStatus {
        if !self.cluster().is_managed() || self.is_behind(now) {
            return ManifestsStatus::default();
        }
        let control_plane = self.seated().filter(|(_, seat)| seat.is_in_control_plane());
        let reports: Vec<_> = control_plane.filter_map(|(host, _)| self.facts(host, now)).collect();
        let generation = self.cluster().install.generation();
        if let Some(speaker) = reports.iter().find(|facts| facts.manifests_judged_in == Some(generation)) {
            let faults = speaker.manifest_faults.iter().take(MOST_MANIFEST_FAULTS).map(|fault| message_tail(fault));
            return ManifestsStatus { pending: false, faults: faults.collect() };
        }
        let pending = reports.iter().any(|facts| facts.api);
        let is_unknown = !pending && self.user_manifests().next().is_some();
        let faults = Vec::from_iter(is_unknown.then(|| "no control-plane node reports a working API".to_owned()));
        ManifestsStatus { pending, faults }
    }

    /// What the user wants, and the planner has given up on.
    fn held_back_findings(&self) -> Vec<Finding> {
        let planned = self.planned();
        let name = &self.cluster().name;
        let last = |is_meant: fn(&Work) -> bool, code: &str, what: &str| {
            let operation = planned.operations.iter().rfind(|operation| is_meant(&operation.work))?;
            let message = format!(
                "The cluster does not have the {what} that it was given. Operation {} was to {}, and is {}. {} Correct or \
                 clear the {what}, as a key that is left out keeps its value, or try them again with `formwork cluster resume {name}`",
                operation.id, operation.title, operation.state, operation.message
            );
            Some(finding(code, Severity::Error, None, message))
        };
        let stopped = |is_meant: fn(&Work) -> bool, code: &str, severity: Severity, other_remedy: &str| {
            let operation = planned.operations.iter().rfind(|it| is_meant(&it.work)).filter(|it| !it.is_running())?;
            let message = format!(
                "Operation {}, {}: {}. {} Try again with `formwork cluster resume {name}`{other_remedy}",
                operation.id, operation.title, operation.state, operation.message
            );
            Some(finding(code, severity, None, message))
        };
        let mut all = Vec::new();
        if planned.stopped_upgrade.is_some() {
            let other = format!(", or choose another version with `formwork cluster upgrade {name} --to VERSION`");
            all.extend(stopped(|work| matches!(work, Work::Upgrade(_)), "UPGRADE_STOPPED", Severity::Error, &other));
        }
        if planned.stopped_agent_update.is_some() {
            let is_meant = |work: &Work| matches!(work, Work::UpdateAgents(_));
            all.extend(stopped(is_meant, "AGENT_UPDATE_STOPPED", Severity::Warning, ""));
        }
        if planned.held_back.is_some() && planned.rotation.is_some() {
            all.extend(stopped(|work| matches!(work, Work::Rotate { .. }), "ROTATION_STOPPED", Severity::Error, ""));
        } else if planned.held_back.is_some() {
            all.extend(last(|work| matches!(work, Work::Rollout(_)), "CHANGE_TAKEN_BACK", "settings"));
        }
        if planned.refused_vips.is_some() {
            all.extend(last(|work| matches!(work, Work::Links(LinkChange::Vips { .. })), "VIPS_REFUSED", "VIPs"));
        }
        all
    }

    fn members_findings(&self, now: Timestamp, all: &mut Vec<Finding>) {
        for host in self.hosts.hosts().filter(|host| host.join_state() == Some(JoinState::Failed)) {
            let name = host.name();
            let cause = host.status_info.trim_end_matches('.');
            let message = format!("{name} did not join. {cause}. Changes wait for `formwork member remove {name}`");
            all.push(finding("JOIN_FAILED", Severity::Error, Some(host), message));
        }
        for Stall { host, summary, advice, .. } in self.stalls(now) {
            all.push(finding("OPERATION_STALLED", Severity::Error, host, format!("{summary}. {advice}")));
        }
        for (address, holders) in self.address_holders(now).into_iter().filter(|(_, holders)| holders.len() > 1) {
            let names = listed(holders.iter().map(|host| host.name()));
            let message =
                format!("{names} each hold {address}, as they do not hear each other. `formwork diagnose` says why");
            all.push(finding("VIP_HELD_TWICE", Severity::Critical, None, message));
        }
        if let Some(loss) = self.data_loss(now) {
            all.push(finding("ETCD_DATA_LOST", Severity::Critical, None, format!("{}. {}", loss.summary, loss.advice)));
        }
        for host in self.hosts.hosts() {
            let name = host.name();
            if let Some(removal) = self.removal_of(host, now).filter(|removal| !removal.blocked_by.is_empty()) {
                let message = format!(
                    "The removal of {name} is blocked: {}. Mend that, or run `formwork member remove {name}` with \
                     --cancel or --force",
                    removal.blocked_by.join("; ")
                );
                all.push(finding("REMOVAL_BLOCKED", Severity::Warning, Some(host), message));
            }
        }
        let members = self.seated().filter(|(_, seat)| seat.standing == Standing::Member).map(|(host, _)| host);
        for host in members.clone() {
            let mut note = |code, severity, message: String| all.push(finding(code, severity, Some(host), message));
            let name = host.name();
            if host.has_outdated_agent() {
                let message = format!("The agent of {name} is too old to talk to this server. {UPDATE_AGENT}");
                note("AGENT_OUTDATED", Severity::Error, message);
            } else if !self.is_heard(host, now) {
                note(
                    "MEMBER_SILENT",
                    Severity::Error,
                    format!("{name} is silent. Start it and its agent, or remove it"),
                );
            }
            if host.seat().is_some_and(|seat| seat.in_maintenance) {
                let message = format!("{name} is drained, and takes no pods until `formwork host resume {name}`");
                note("IN_MAINTENANCE", Severity::Warning, message);
            }
            let Some(facts) = self.facts(host, now) else { continue };
            if let Some(cause) = &facts.rejected_spec {
                let message =
                    format!("{name} refuses its spec, and goes on with an earlier one: {}", message_tail(cause));
                note("SPEC_REJECTED", Severity::Error, message);
            }
            for fault in facts.manifest_faults.iter().take(MOST_MANIFEST_FAULTS) {
                note("MANIFEST_NOT_APPLIED", Severity::Error, message_tail(fault.trim_end_matches('.')));
            }
            for kept in facts.kept_objects.iter().take(MOST_MANIFEST_FAULTS) {
                note("OBJECT_KEPT", Severity::Warning, message_tail(kept));
            }
            if let Some(fault) = self.hosts.get(host.key).ok().and_then(clock_skew) {
                note("CLOCK_SKEW", Severity::Warning, fault);
            }
            if let Some(fault) = &facts.link_fault {
                note(
                    "LINKS_NOT_APPLIED",
                    Severity::Error,
                    format!("{name} cannot set up its links: {}", message_tail(fault)),
                );
            }
            if let Some(fault) = &facts.policy_fault {
                let message = format!("{name} does not follow the NetworkPolicies: {}", message_tail(fault));
                note("POLICIES_NOT_FOLLOWED", Severity::Error, message);
            }
            for archive in self.cluster().whole_archives() {
                let outcome = facts.archives.iter().find(|outcome| outcome.number == archive.number);
                if let Some(fault) = outcome.and_then(|outcome| outcome.fault.as_ref()) {
                    let images = message_tail(&listed(&archive.images));
                    note(
                        "IMAGES_NOT_IMPORTED",
                        Severity::Error,
                        format!("{name} lacks {images}: it {}", message_tail(fault)),
                    );
                }
            }
            for shortfall in facts.shortfalls.iter().take(3) {
                note("MTU_DRIFT", Severity::Error, self.shortfall(host, &self.cluster().wiring_of(host), shortfall));
            }
            if !facts.expiring.is_empty() {
                let which = message_tail(&listed(&facts.expiring));
                let message = format!(
                    "{name} has not renewed its certificates for {which}, which expire soon. Read its agent's log"
                );
                note("CERTIFICATES_EXPIRING", Severity::Error, message);
            }
        }
        if !self.seated().any(|(_, seat)| seat.schedulable && !seat.in_maintenance) {
            let message = "Every member is drained, or is a control-plane node that takes no pods";
            all.push(finding("NO_NODE_FOR_PODS", Severity::Error, None, message));
        }
        // An agent that cannot report may well hold one.
        if members.clone().any(Host::has_outdated_agent) {
            return;
        }
        for vip in self.vips_in_force() {
            if self.holders_of(vip.address, now).is_empty() {
                let message =
                    format!("No member holds the {} VIP {}: its service works on none", vip.kind, vip.address);
                all.push(finding("VIP_NOT_HELD", Severity::Error, None, message));
            }
        }
    }
}
