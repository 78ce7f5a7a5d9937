//! Applies a request to a cluster's settings, and checks the result as a whole. Creating a cluster goes this way too.

use formwork_api::{
    installer::cluster::{self as wire, CloudControllerManager, ClusterSettings, ClusterUpdate, IgnoredValidations},
    vocabulary::{EncryptionMode, NetworkType, PlatformType, RoleSet, Severity},
};

use super::{Cluster, ClusterState, Platform, Settings, TangServer};
use crate::{
    Config, Context, Problems, Refusal,
    catalog::feature::{self, Target},
    check,
    value::{self, PullSecret, base64_bytes, certificates, http_url, pasted},
};

impl ClusterState {
    /// `problems` holds those that the request's schema has shown already.
    pub fn update(
        &mut self,
        request: &ClusterUpdate,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.require_editable("its settings")?;
        let before = self.cluster().settings.clone();
        self.edit(context.now).apply(request, Some(&before), context.config, &mut problems);
        problems.into_result()?;
        if before.proxy != self.cluster().settings.proxy {
            context.cluster_event(
                self.id(),
                "proxy_settings_changed",
                Severity::Info,
                "The proxy settings were changed.",
            );
        }
        Ok(())
    }

    /// Replaces the install-config overrides with a JSON object that has been checked, or with nothing.
    pub fn override_install_config(&mut self, overrides: String, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_editable("its install config")?;
        self.edit(context.now).settings.install_config_overrides = overrides;
        self.cluster().override_problems().into_result()?;
        let has_use = self.cluster().require_use_for_overridden_disk();
        has_use.map_err(|fault| Refusal::invalid("bootstrapInPlace.installationDisk", fault))?;
        let message = "The install-config overrides were changed.";
        context.cluster_event(self.id(), "install_config_applied", Severity::Info, message);
        Ok(())
    }

    /// Replaces both lists of checks to ignore.
    pub fn ignore_checks(&mut self, request: &IgnoredValidations, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_editable("the checks that it ignores")?;
        let mut problems = Problems::default();
        let host = check::ids_to_ignore(&request.host, &check::host::ids(), check::host::MANDATORY);
        let cluster = check::ids_to_ignore(&request.cluster, &check::cluster::ids(), check::cluster::MANDATORY);
        let (host, cluster) =
            (problems.check("host-validation-ids", host), problems.check("cluster-validation-ids", cluster));
        problems.into_result()?;
        let settings = &mut self.edit(context.now).settings;
        (settings.ignored_host_checks, settings.ignored_cluster_checks) =
            (host.unwrap_or_default(), cluster.unwrap_or_default());
        let ignored = value::listed(settings.ignored_host_checks.iter().chain(&settings.ignored_cluster_checks));
        context.cluster_event(
            self.id(),
            "validations_ignored",
            Severity::Warning,
            format!("The checks that are ignored are now [{ignored}]."),
        );
        Ok(())
    }
}

impl Cluster {
    pub fn feature_target(&self) -> Target<'_> {
        Target {
            version: &self.version,
            architecture: self.requested_architecture,
            platform: Some(&self.settings.platform),
        }
    }

    /// `before` is nothing for a new cluster.
    pub(super) fn apply(
        &mut self,
        update: &ClusterUpdate,
        before: Option<&Settings>,
        config: &Config,
        problems: &mut Problems,
    ) {
        let request = &update.settings;
        if let Some(name) = update.name.as_ref().and_then(|name| problems.check("name", value::cluster_name(name))) {
            self.name = name;
        }
        if let Some(text) = request.pull_secret.as_ref() {
            let needed = if self.is_kubernetes() { Vec::new() } else { config.private_images(&self.release_image) };
            let none = self.is_kubernetes() && pasted(text).is_empty();
            self.settings.pull_secret =
                if none { None } else { problems.check("pull_secret", PullSecret::parse(text, &needed)) };
        }
        let settings = &mut self.settings;
        problems.set(&mut settings.base_domain, "base_dns_domain", &request.base_dns_domain, value::dns_name);
        problems.set(&mut settings.ssh_keys, "ssh_public_key", &request.ssh_public_key, value::ssh_keys);
        problems.set(&mut settings.tags, "tags", &request.tags, value::tags);
        problems.set(&mut settings.api_host, "api_vip_dns_name", &update.api_vip_dns_name, value::host_or_address);
        settings.proxy.update("", [&request.http_proxy, &request.https_proxy, &request.no_proxy], problems);
        settings.time_sources.update(
            "additional_ntp_source",
            [&request.additional_ntp_source, &request.ntp_sources],
            problems,
        );
        settings.hyperthreading = request.hyperthreading.unwrap_or(settings.hyperthreading);
        settings.schedulable_masters = request.schedulable_masters.unwrap_or(settings.schedulable_masters);
        request.olm_operators.iter().for_each(|choices| settings.olm.choose_operators(choices, problems));
        request.operator_bundles.iter().for_each(|choices| settings.olm.choose_bundles(choices, problems));
        request.disk_encryption.iter().for_each(|encryption| settings.apply_encryption(encryption, config, problems));
        request.ignition_endpoint.iter().for_each(|endpoint| settings.apply_ignition_endpoint(endpoint, problems));
        settings.apply_count(request.control_plane_count, problems);
        settings.apply_platform(request, problems);
        settings.networks.apply(request, update.machine_network_cidr.as_deref(), config, problems);
        if before.is_none() {
            settings.networks.fill_defaults(config);
        }
        self.check(before, config, problems);
    }

    fn check(&self, before: Option<&Settings>, config: &Config, problems: &mut Problems) {
        let (settings, networks) = (&self.settings, &self.settings.networks);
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
                it.overlaps().into_iter().chain(it.pods.iter().filter_map(|pods| pods.cramped())).collect::<Vec<_>>()
            };
            let old = faults(&before.networks);
            faults(networks)
                .into_iter()
                .filter(|fault| !old.contains(fault))
                .for_each(|fault| problems.invalid("", fault));
        }
        self.refuse_what_the_formation_denies(before, problems);
        if self.is_kubernetes() {
            self.refuse_what_kubernetes_lacks(problems);
        } else if !self.is_day2() && self.version.is_known() {
            self.check_features(config, problems);
        }
    }

    fn check_features(&self, config: &Config, problems: &mut Problems) {
        if self.settings.control_plane_count == 2
            && !self.allows_arbiter(config)
            && self.allows_fencing(config).is_err()
        {
            let rule =
                "2 needs an arbiter, and so OpenShift 4.19 or later on the platform baremetal (or none, from 4.22)";
            problems.invalid("control_plane_count", rule);
        }
        if self.has_one_control_plane() && self.settings.networks.plugin == Some(NetworkType::OpenShiftSdn) {
            problems.invalid("network_type", "OpenShiftSDN does not run on a single node");
        }
        if !problems.concern("platform") && !problems.concern("user_managed_networking") {
            feature::check(&self.active_features(), self.feature_target(), problems);
        }
    }

    /// The ids, in the table of features, of all that the cluster uses.
    fn active_features(&self) -> Vec<&'static str> {
        let (settings, networks) = (&self.settings, &self.settings.networks);
        let stack = networks.families();
        let plugin = networks.plugin.map(|plugin| match plugin {
            NetworkType::OpenShiftSdn => "SDN_NETWORK_TYPE",
            NetworkType::OvnKubernetes => "OVN_NETWORK_TYPE",
            NetworkType::CiscoAci => "CISCO_ACI_NETWORK_TYPE",
            NetworkType::Cilium => "CILIUM_NETWORK_TYPE",
            NetworkType::Calico => "CALICO_NETWORK_TYPE",
            NetworkType::None => "NONE_NETWORK_TYPE",
        });
        let switches = [
            ("SNO", settings.control_plane_count == 1),
            ("NON_STANDARD_HA_CONTROL_PLANE", settings.control_plane_count > 3),
            ("USER_MANAGED_NETWORKING", networks.user_managed),
            ("CLUSTER_MANAGED_NETWORKING", !networks.user_managed),
            ("USER_MANAGED_LOAD_BALANCER", networks.user_load_balancer()),
            ("VIP_AUTO_ALLOC", networks.dhcp_vips),
            ("DUAL_STACK", stack.len() > 1),
            ("DUAL_STACK_PRIMARY_IPV6", stack.len() > 1 && stack[0] == crate::network::Family::V6),
            ("DUAL_STACK_VIPS", networks.api_vips.len() > 1),
        ];
        let operators = settings
            .olm
            .resolve(self.has_one_control_plane())
            .into_iter()
            .map(|chosen| chosen.operator.feature.as_str());
        let switched_on = switches.into_iter().filter(|(_, on)| *on).map(|(id, _)| id);
        feature::of_platform(&settings.platform)
            .iter()
            .copied()
            .chain(switched_on)
            .chain(plugin)
            .chain(operators)
            .collect()
    }
}

impl Settings {
    fn apply_count(&mut self, count: Option<i64>, problems: &mut Problems) {
        const FIELD: &str = "control_plane_count";
        match count.filter(|_| !problems.concern(FIELD)) {
            Some(count @ 1..=5) if (count == 1) == (self.control_plane_count == 1) => {
                self.control_plane_count = count as u8
            }
            Some(1..=5) => problems.invalid(FIELD, "cannot change to or from 1: create another cluster"),
            Some(count) => problems.invalid(FIELD, format!("is {count}, and must be from 1 to 5")),
            None => {}
        }
    }

    /// The platform and the deprecated `user_managed_networking` imply each other, so a request may give either.
    fn apply_platform(&mut self, request: &ClusterSettings, problems: &mut Problems) {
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
        if self.control_plane_count == 1 && !matches!(kind, Bare | External) && !founder {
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

    fn apply_encryption(&mut self, request: &wire::DiskEncryption, config: &Config, problems: &mut Problems) {
        const SERVERS: &str = "disk_encryption.tang_servers";
        let encryption = &mut self.encryption;
        encryption.roles = request.enable_on.unwrap_or(encryption.roles);
        encryption.mode = request.mode.unwrap_or(encryption.mode);
        problems.set(&mut encryption.tang_servers, SERVERS, &request.tang_servers, tang_servers);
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

    fn apply_ignition_endpoint(&mut self, request: &wire::IgnitionEndpoint, problems: &mut Problems) {
        let endpoint = &mut self.ignition_endpoint;
        problems.set(&mut endpoint.url, "ignition_endpoint.url", &request.url, |url| {
            http_url(url).map(|_| Some(pasted(url).into()))
        });
        problems.set(
            &mut endpoint.ca_certificate,
            "ignition_endpoint.ca_certificate",
            &request.ca_certificate,
            |text| {
                let bytes = if text.contains("-----BEGIN ") { Some(text.into()) } else { base64_bytes(text) };
                let pem = bytes.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or("must be PEM, in base64")?;
                certificates(&pem)?;
                Ok(Some(base64::Engine::encode(&base64::engine::general_purpose::STANDARD, pem)))
            },
        );
    }
}

fn tang_servers(text: &str) -> Result<Vec<TangServer>, String> {
    let servers: Vec<TangServer> =
        serde_json::from_str(pasted(text)).map_err(|_| r#"must be a JSON list of {"url": ..., "thumbprint": ...}"#)?;
    let check = |(index, TangServer { url, thumbprint }): (usize, TangServer)| {
        http_url(&url).map_err(|fault| format!("the url of server {} {fault}", index + 1))?;
        if pasted(&thumbprint).is_empty() {
            return Err(format!("server {} has no thumbprint: `tang-show-keys` prints it", index + 1));
        }
        Ok(TangServer { url: pasted(&url).into(), thumbprint: pasted(&thumbprint).into() })
    };
    servers.into_iter().enumerate().map(check).collect()
}
