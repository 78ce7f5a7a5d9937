//! What is particular to the Kubernetes distribution: the settings that it refuses, and its nodes' reports.

use formwork_api::{
    node::{NODE_OPERATORS, NODE_STAGES, NodeFailure, NodeReport, REPORT_INTERVAL_SECONDS},
    vocabulary::{HostStatus, NetworkType, OperatorState, PlatformType, RoleSet, Severity},
};
use jiff::SignedDuration;

use super::{Cluster, ClusterState};
use crate::{Context, Problems, Refusal, deadline::Watch, formation::Seat, host::HostKey, value::last_words};

/// Operators are unknown after three missed reports.
const SILENCE: SignedDuration = SignedDuration::from_secs(3 * REPORT_INTERVAL_SECONDS as i64 + 5);

impl Cluster {
    /// Names each setting that Kubernetes on a running Linux cannot honour.
    pub(super) fn refuse_what_kubernetes_lacks(&self, problems: &mut Problems) {
        const OWN_SYSTEM: &str = "nodes keep their own operating system; set this there";
        let (settings, networks) = (&self.settings, &self.settings.networks);
        let plugin = "leave it unset for Formwork's pod network, or set None and bring your own";
        let refusals = [
            (![1, 3, 5].contains(&settings.control_plane_count), "control_plane_count", "etcd needs 1, 3 or 5 members"),
            (
                !matches!(settings.platform.kind, PlatformType::Baremetal | PlatformType::None),
                "platform.type",
                "use baremetal or none",
            ),
            (networks.plugin.is_some_and(|it| it != NetworkType::None), "network_type", plugin),
            (networks.dhcp_vips, "vip_dhcp_allocation", "set api_vips and ingress_vips"),
            (networks.pods.len() > networks.families().len(), "cluster_networks", "use one network of each family"),
            (
                networks.user_load_balancer() && networks.user_managed,
                "load_balancer.type",
                "with user-managed networking the load balancer is yours already",
            ),
            (!settings.ssh_keys.is_empty(), "ssh_public_key", OWN_SYSTEM),
            (!settings.time_sources.additional.is_empty(), "additional_ntp_source", OWN_SYSTEM),
            (!settings.time_sources.exclusive.is_empty(), "ntp_sources", OWN_SYSTEM),
            (settings.hyperthreading != RoleSet::All, "hyperthreading", OWN_SYSTEM),
            (settings.encryption.roles != RoleSet::None, "disk_encryption", OWN_SYSTEM),
            (!settings.olm.operators.is_empty(), "olm_operators", "there is no OLM; upload manifests instead"),
            (!settings.olm.bundles.is_empty(), "operator_bundles", "there is no OLM; upload manifests instead"),
            (settings.ignition_endpoint != Default::default(), "ignition_endpoint", "nodes use no Ignition"),
            (!settings.api_host.is_empty(), "api_vip_dns_name", "it is for adding hosts to OpenShift"),
        ];
        for (_, field, remedy) in refusals.into_iter().filter(|(refused, ..)| *refused) {
            problems.invalid(field, format!("Kubernetes {} cannot honour this: {remedy}", self.version));
        }
        // kube-apiserver and kube-controller-manager refuse to start with ranges larger than these.
        for (index, network) in
            networks.services.iter().enumerate().filter(|(_, it)| it.max_prefix_len() - it.prefix_len() > 20)
        {
            let message =
                format!("{network} is too large for Kubernetes: use /{} or longer", network.max_prefix_len() - 20);
            problems.invalid(&format!("service_networks[{index}].cidr"), message);
        }
        for (index, pods) in networks.pods.iter().enumerate().filter(|(_, pods)| pods.node_capacity() > 1 << 16) {
            let message = format!(
                "Kubernetes cuts {} into at most 65,536 blocks: use /{} or shorter",
                pods.cidr,
                pods.cidr.prefix_len() + 16
            );
            problems.invalid(&format!("cluster_networks[{index}].host_prefix"), message);
        }
    }
}

impl ClusterState {
    /// A node's report. Reports repeat and may be late, so one that tells nothing new changes nothing.
    pub fn take_node_report(
        &mut self,
        key: HostKey,
        report: &NodeReport,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let mut member = self.hosts.get(key)?.clone();
        member.check_in(None, None, context);
        member.host.announce_etcd_data(report.facts.etcd_data, context);
        member.record(|it| &mut it.node, Some(report.facts.clone()), context);
        let cluster = self.cluster();
        let is_node = cluster.is_kubernetes() && cluster.has_files();
        // After a restore, the same generation may stand for another spec.
        let is_ahead = member.host.ahead_at.is_some();
        let current = is_node && !is_ahead && report.generation == cluster.install.generation();
        let rank = |stage| NODE_STAGES.iter().position(|&it| Some(it) == stage);
        if current && member.host.is_installing() {
            if rank(Some(report.stage)) >= rank(member.host.progress.stage).max(Some(0)) {
                member.take_progress(report.stage, &report.info, cluster, context)?;
            }
            if let Some(NodeFailure { step, cause }) = &report.failure {
                member.move_to(
                    HostStatus::Error,
                    format!("Could not {}: {}", last_words(step), last_words(cause)),
                    context,
                );
            }
        }
        // Neither a worker nor a machine that has only asked to join may speak for the control plane.
        let may_speak = member.host.seat.as_ref().is_some_and(Seat::is_in_control_plane);
        self.hosts.0.insert(key, member);
        if !may_speak || report.operators.is_empty() || !(current || is_node && is_ahead) {
            return Ok(());
        }
        self.operators_heard_at = Some(context.now);
        if current && !self.is_behind(context.now) {
            self.take_drains(&report.drains, context);
            self.take_departures(&report.departed, context);
        }
        for operator in report.operators.iter().filter(|operator| NODE_OPERATORS.contains(&operator.name.as_str())) {
            let state = |state: &Self| state.operators.summary(&operator.name).and_then(|summary| summary.state);
            let before = state(self);
            self.operators.observe(operator, context.now);
            if let Some(now) = state(self).filter(|&now| Some(now) != before) {
                let severity = if now == OperatorState::Failed { Severity::Warning } else { Severity::Info };
                let message =
                    format!("The operator {} is {now}. {}", operator.name, last_words(&operator.available.message));
                context.cluster_event(self.id(), "cluster_operator_status", severity, message);
            }
        }
        Ok(())
    }

    pub(super) fn notice_silent_operators(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        if self.operators_heard_at.is_some_and(|heard_at| watch.passed(heard_at.max(watch.up_since), SILENCE)) {
            const WHY: &str = "No control-plane node has reported to the server lately.";
            self.operators_heard_at = None;
            let revision = self.operators.revision();
            self.operators.silence(WHY, context.now);
            if self.operators.revision() != revision {
                context.cluster_event(self.id(), "cluster_operators_unknown", Severity::Warning, WHY);
            }
        }
    }
}
