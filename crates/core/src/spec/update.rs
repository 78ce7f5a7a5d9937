//! Applies a change to a cluster's spec, and checks the result as a whole. Creating a cluster goes this way too.

use formwork_api::{
    installer::cluster::CloudControllerManager,
    vocabulary::{Architecture, EncryptionMode, PlatformType, RoleSet, Severity},
};

use super::change::{EncryptionChange, OpenShiftChange, SpecChange};
use crate::{
    Config, Context, Problems, Refusal,
    install::check,
    model::{Cluster, ClusterSpec, ClusterState, Distribution, OpenShiftSpec, TangServer},
    value::{self, Platform, PullSecret, base64_bytes, certificates, http_url, pasted},
};

impl ClusterState {
    /// It does not ask whether the cluster's state allows the change.
    pub(super) fn change_spec(&mut self, change: &SpecChange, problems: &mut Problems, context: &mut Context<'_>) {
        let was_single = self.cluster().has_one_control_plane();
        let cluster = self.edit(context.now);
        // An installed single node shows its own addresses as its VIPs, which no user may set.
        if cluster.is_single_node_openshift() && !cluster.is_before_install() && !cluster.is_day2() {
            cluster.spec.networks.forget_vips();
        }
        let before = cluster.spec.clone();
        cluster.apply(change, Some(&before), context.config, problems);
        if before.proxy != self.cluster().spec.proxy {
            let message = "The proxy settings were changed.";
            context.cluster_event(self.id(), "proxy_settings_changed", Severity::Info, message);
        }
        if self.cluster().has_one_control_plane() != was_single && self.cluster().is_before_install() {
            for key in self.hosts.keys().collect::<Vec<_>>() {
                problems.check("control_plane_count", self.impose_role(key, context).map_err(|it| it.to_string()));
            }
        }
    }

    /// Each list is as it was read, or why it could not be.
    pub(super) fn set_ignored_checks(
        &mut self,
        of_hosts: Result<Vec<String>, String>,
        of_cluster: Result<Vec<String>, String>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let mut problems = Problems::default();
        let of_hosts = of_hosts.and_then(|ids| check::ids_to_ignore(&ids, &check::host::ids(), check::host::MANDATORY));
        let of_hosts = problems.check("host-validation-ids", of_hosts);
        let of_cluster =
            of_cluster.and_then(|ids| check::ids_to_ignore(&ids, &check::cluster::ids(), check::cluster::MANDATORY));
        let of_cluster = problems.check("cluster-validation-ids", of_cluster);
        problems.into_result()?;
        let spec = &mut self.edit(context.now).spec;
        spec.ignored_host_checks = of_hosts.unwrap_or_default();
        spec.ignored_cluster_checks = of_cluster.unwrap_or_default();
        let ignored = value::listed(spec.ignored_host_checks.iter().chain(&spec.ignored_cluster_checks));
        let message = format!("The checks that are ignored are now [{ignored}].");
        context.cluster_event(self.id(), "validations_ignored", Severity::Warning, message);
        Ok(())
    }
}

impl Cluster {
    /// `before` is nothing for a new cluster.
    pub(super) fn apply(
        &mut self,
        change: &SpecChange,
        before: Option<&ClusterSpec>,
        config: &Config,
        problems: &mut Problems,
    ) {
        if let Some(name) = change.name.as_ref().and_then(|name| problems.check("name", value::cluster_name(name))) {
            self.name = name;
        }
        if let Some(text) = &change.pull_secret {
            let is_needed = self.traits().needs_pull_secret;
            let images = if is_needed { config.private_images(&self.release_image) } else { Vec::new() };
            self.spec.pull_secret = if !is_needed && pasted(text).is_empty() {
                None
            } else {
                problems.check("pull_secret", PullSecret::parse(text, &images))
            };
        }
        let spec = &mut self.spec;
        problems.set(&mut spec.base_domain, "base_dns_domain", &change.base_domain, value::dns_name);
        let mut openshift = spec.openshift().clone();
        problems.set(&mut openshift.ssh_keys, "ssh_public_key", &change.openshift.ssh_keys, value::ssh_keys);
        problems.set(&mut spec.tags, "tags", &change.tags, value::tags);
        spec.proxy.update("", [&change.http_proxy, &change.https_proxy, &change.no_proxy], problems);
        openshift.apply(&change.openshift, config, problems);
        spec.schedulable_masters = change.schedulable_control_planes.unwrap_or(spec.schedulable_masters);
        match (&mut spec.distribution, change.schedulable_control_planes) {
            (Distribution::OpenShift(own), _) => **own = openshift.clone(),
            (Distribution::Kubernetes(own), Some(schedulable)) => own.reserves_control_planes = !schedulable,
            (Distribution::Kubernetes(_), None) => {}
        }
        self.apply_count(change.control_plane_count, problems);
        let is_new_single_node = self.has_one_control_plane() && self.is_before_install();
        self.spec.apply_platform(change, is_new_single_node, problems);
        let detected = self.spec.networks.machine.clone();
        self.spec.networks.apply(&change.networks, config, problems);
        if before.is_none() {
            self.spec.networks.fill_defaults(config);
        } else if !self.is_before_install() && !self.is_day2() && change.networks.machine.is_none() {
            // It is too late to find the machine network again, whatever has become of the VIPs.
            if self.spec.networks.machine.is_empty() && !detected.is_empty() {
                self.spec.networks.machine = detected;
                self.spec.networks.machine_detected = true;
            }
        }
        self.check(before, &openshift, config, problems);
    }

    fn apply_count(&mut self, count: Option<i64>, problems: &mut Problems) {
        const FIELD: &str = "control_plane_count";
        let (Some(count), false) = (count, problems.concern(FIELD)) else { return };
        let Ok(count @ 1..=5) = u8::try_from(count) else {
            return problems.invalid(FIELD, format!("is {count}, and must be from 1 to 5"));
        };
        // A file that has not changed goes on applying, however the control plane has grown or shrunk.
        if count == self.spec.control_plane_count || count == self.control_plane_count() {
            return;
        }
        let was_single = self.has_one_control_plane();
        self.spec.control_plane_count = count;
        self.control_plane_size = None;
        let has_own_vips = self.spec.formation.as_ref().is_some_and(|formation| !formation.vips.is_empty());
        if was_single == (count == 1) || has_own_vips || !self.is_before_install() {
            return;
        }
        // The platform becomes that of a new cluster of this size, unless the same change names another.
        if count == 1 {
            self.spec.manage_no_vips();
        } else if self.spec.platform.kind == PlatformType::None && !self.is_mainframe() {
            self.spec.platform = Platform::of(PlatformType::Baremetal);
            self.spec.networks.user_managed = false;
        }
    }

    /// Its machines have no platform that manages VIPs.
    pub(super) fn is_mainframe(&self) -> bool {
        matches!(self.requested_architecture, Architecture::S390x | Architecture::Ppc64le)
    }

    /// `openshift` is what was asked of OpenShift's own settings, whichever the distribution.
    fn check(&self, before: Option<&ClusterSpec>, openshift: &OpenShiftSpec, config: &Config, problems: &mut Problems) {
        let settings = &self.spec;
        let networks = &settings.networks;
        if self.name.contains('.') && settings.platform.kind != PlatformType::None && !self.imported {
            problems.invalid("name", "may have dots only on the platform none");
        }
        // The longest name that the cluster will need a record for.
        if self.domain().is_some_and(|domain| "console-openshift-console.apps.".len() + domain.len() > 253) {
            problems
                .invalid("base_dns_domain", "is too long: with the cluster's name it must be 222 characters at most");
        }
        if before.is_none_or(|before| before.networks != *networks) {
            networks.check(self.has_one_control_plane(), config, problems);
        }
        // A new cluster may be saved unfinished, and its checks then say what is wrong; a change must not make it worse.
        if let Some(before) = before.filter(|_| problems.is_empty()) {
            let faults = |it: &crate::network::Networks| {
                let cramped = it.pods.iter().filter_map(|pods| Some(("cluster", pods.cramped()?)));
                it.overlaps_by_kind().into_iter().chain(cramped).collect::<Vec<_>>()
            };
            let old = faults(&before.networks);
            faults(networks)
                .into_iter()
                .filter(|fault| !old.contains(fault))
                .for_each(|(kind, fault)| problems.invalid(&format!("{kind}_networks"), fault));
        }
        self.refuse_what_the_formation_denies(before, problems);
        match self.spec.distribution {
            Distribution::Kubernetes(_) => self.refuse_what_kubernetes_lacks(openshift, problems),
            Distribution::OpenShift(_) => self.check_features(config, problems),
        }
    }
}

impl ClusterSpec {
    /// As a single node has it.
    pub(super) fn manage_no_vips(&mut self) {
        if self.platform.kind != PlatformType::External {
            self.platform = Platform::of(PlatformType::None);
        }
        self.networks.user_managed = true;
        self.networks.dhcp_vips = false;
        self.networks.load_balancer = Default::default();
        self.networks.forget_vips();
    }

    /// The platform and the deprecated `user_managed_networking` imply each other, so a request may give either.
    fn apply_platform(&mut self, request: &SpecChange, is_new_single_node: bool, problems: &mut Problems) {
        use PlatformType::{Baremetal, External, None as Bare, Nutanix};
        let asked = request.user_managed_networking;
        let kind = match (&request.platform, asked, self.platform.kind) {
            (Some(platform), ..) => platform.kind,
            (None, Some(true), Baremetal) => Bare,
            (None, Some(false), Bare) => Baremetal,
            (None, _, kind) => kind,
        };
        let implied = match kind {
            Bare | External => Some(true),
            Baremetal | Nutanix => Some(false),
            PlatformType::Vsphere => None,
        };
        let kept = self.networks.user_managed && kind == self.platform.kind;
        self.networks.user_managed = implied.or(asked).unwrap_or(kept);
        // A founder holds the VIPs alone until others have joined it.
        let founder = self.formation.as_ref().is_some_and(|formation| !formation.vips.is_empty());
        if is_new_single_node && !matches!(kind, Bare | External) && !founder {
            let field = if request.platform.is_some() { "platform.type" } else { "user_managed_networking" };
            problems
                .invalid(field, "one control-plane node has no VIPs to manage: it needs the platform none or external");
        } else if let Some(implied) = implied.filter(|&implied| asked == Some(!implied)) {
            problems.invalid("user_managed_networking", format!("must be {implied} on the platform {kind}"));
        }
        if kind != self.platform.kind {
            self.platform = Platform::of(kind);
        }
        let external = request.platform.as_ref().and_then(|platform| platform.external.as_ref());
        if kind != External {
            if external.is_some_and(|external| {
                external.platform_name.is_some()
                    || external.cloud_controller_manager == Some(CloudControllerManager::External)
            }) {
                problems.invalid("platform.external", format!("is only for the platform external, not {kind}"));
            }
            return;
        }
        if let Some(external) = external {
            let name = external.platform_name.as_deref().map(pasted);
            self.platform.external_name = name.map_or(self.platform.external_name.clone(), |it| {
                if it.eq_ignore_ascii_case("oci") { "oci".into() } else { it.into() }
            });
            let controller = external.cloud_controller_manager.map(|it| it == CloudControllerManager::External);
            self.platform.external_controller = controller.unwrap_or(self.platform.external_controller);
        }
        if self.platform.external_name.is_empty() {
            problems.invalid("platform.external.platform_name", "is required on the platform external");
        } else if self.platform.is_oci() && !self.platform.external_controller {
            problems.invalid("platform.external.cloud_controller_manager", "must be External on oci");
        }
    }
}

impl OpenShiftSpec {
    fn apply(&mut self, change: &OpenShiftChange, config: &Config, problems: &mut Problems) {
        problems.set(&mut self.api_host, "api_vip_dns_name", &change.api_host, value::host_or_address);
        let time_sources = [&change.additional_ntp_sources, &change.ntp_sources];
        self.time_sources.update("additional_ntp_source", time_sources, problems);
        self.hyperthreading = change.hyperthreading.unwrap_or(self.hyperthreading);
        change.operators.iter().for_each(|choices| self.olm.choose_operators(choices, problems));
        change.operator_bundles.iter().for_each(|choices| self.olm.choose_bundles(choices, problems));
        change.encryption.iter().for_each(|encryption| self.apply_encryption(encryption, config, problems));
        self.apply_ignition_endpoint(change, problems);
    }

    fn apply_encryption(&mut self, change: &EncryptionChange, config: &Config, problems: &mut Problems) {
        const SERVERS: &str = "disk_encryption.tang_servers";
        let encryption = &mut self.encryption;
        encryption.roles = change.roles.unwrap_or(encryption.roles);
        encryption.mode = change.mode.unwrap_or(encryption.mode);
        if let Some(servers) =
            change.tang_servers.clone().and_then(|it| problems.check(SERVERS, it.and_then(tang_servers)))
        {
            encryption.tang_servers = servers;
        }
        if encryption.roles == RoleSet::None {
            return;
        }
        if !config.disk_encryption {
            problems.invalid("disk_encryption", "is turned off on this server (DISK_ENCRYPTION_SUPPORT)");
        }
        if encryption.mode == EncryptionMode::Tang && encryption.tang_servers.is_empty() && !problems.concern(SERVERS) {
            problems.invalid(SERVERS, "must name at least one server when the mode is tang");
        }
    }

    fn apply_ignition_endpoint(&mut self, change: &OpenShiftChange, problems: &mut Problems) {
        let endpoint = &mut self.ignition_endpoint;
        problems.set(&mut endpoint.url, "ignition_endpoint.url", &change.ignition_url, |url| {
            http_url(url).map(|_| Some(pasted(url).into()))
        });
        problems.set(&mut endpoint.ca_certificate, "ignition_endpoint.ca_certificate", &change.ignition_ca, |text| {
            let bytes = if text.contains("-----BEGIN ") { Some(text.into()) } else { base64_bytes(text) };
            let pem = bytes.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or("must be PEM, in base64")?;
            certificates(&pem)?;
            Ok(Some(base64::Engine::encode(&base64::engine::general_purpose::STANDARD, pem)))
        });
    }
}

fn tang_servers(servers: Vec<TangServer>) -> Result<Vec<TangServer>, String> {
    let check = |(index, TangServer { url, thumbprint }): (usize, TangServer)| {
        http_url(&url).map_err(|fault| format!("the url of server {} {fault}", index + 1))?;
        if pasted(&thumbprint).is_empty() {
            return Err(format!("server {} has no thumbprint: `tang-show-keys` prints it", index + 1));
        }
        Ok(TangServer { url: pasted(&url).into(), thumbprint: pasted(&thumbprint).into() })
    };
    servers.into_iter().enumerate().map(check).collect()
}
