//! Creates and changes infra-envs.

use formwork_api::{
    InfraEnvId,
    installer::infra_env::{InfraEnvCreate, InfraEnvSettings, KernelArgument, KernelOperation, StaticNetwork},
    vocabulary::{Architecture, ClusterKind, ImageType},
};

use crate::{
    Context, Problems, Refusal,
    catalog::feature::{self, Target},
    model::{Cluster, HostNetwork, InfraEnv, InfraEnvState, NicName},
    value::{self, PullSecret, Secret, Version, pasted, quoted},
};

/// Checks that need the programs' own formats, which only the layer that renders them knows.
/// It is handed the static networks in the user's order, so that it can name them by index.
pub type FormatCheck = fn(&InfraEnv, &mut Problems);

/// What a new infra-env is given that is not in the request.
pub struct Origin<'a> {
    pub id: InfraEnvId,
    pub owner: &'a str,
    pub signing_key: Secret,
    /// The cluster that the request names.
    pub cluster: Option<&'a Cluster>,
}

impl InfraEnvState {
    pub fn create(
        origin: Origin<'_>,
        request: InfraEnvCreate,
        formats: FormatCheck,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let Origin { id, owner, signing_key, cluster } = origin;
        let of_cluster = cluster.map(|cluster| cluster.requested_architecture).filter(|it| *it != Architecture::Multi);
        let architecture = request.cpu_architecture.map(Architecture::canonical).or(of_cluster).unwrap_or_default();
        if architecture == Architecture::Multi {
            problems.malformed("cpu_architecture", "cannot be multi: an image boots one architecture");
        } else if let Some(cluster) =
            cluster.filter(|it| ![architecture, Architecture::Multi].contains(&it.architecture) && !it.imported)
        {
            problems.invalid(
                "cpu_architecture",
                format!("is {architecture}, and the cluster's architecture is {}", cluster.architecture),
            );
        }
        let name = pasted(&request.name);
        if name.is_empty() || name.len() > 255 || name.contains(char::is_control) {
            problems.invalid("name", "must be one line of 1 to 255 characters");
        }
        let mainframe = architecture == Architecture::S390x;
        let mut infra_env = InfraEnv {
            id,
            name: name.to_owned(),
            owner: owner.to_owned(),
            created_at: context.now,
            updated_at: context.now,
            cluster: cluster.map(|cluster| cluster.id),
            version: Version::default(),
            architecture,
            image_type: match cluster {
                Some(cluster) if cluster.kind == ClusterKind::Disconnected => ImageType::Disconnected,
                Some(cluster) if cluster.spec.platform.is_oci() => ImageType::Minimal,
                _ if mainframe => ImageType::Full,
                _ => context.config.default_image_type,
            },
            signing_key,
            pull_secret: None,
            ssh_keys: Vec::new(),
            proxy: Default::default(),
            time_sources: Default::default(),
            static_networks: Vec::new(),
            rendezvous_ip: None,
            ignition_override: String::new(),
            kernel_arguments: Vec::new(),
            trust_bundle: String::new(),
            discovery_delay_seconds: 0,
        };
        infra_env.choose_version(request.settings.openshift_version.as_deref(), cluster, context, &mut problems);
        if infra_env.has_image() {
            if request.settings.pull_secret.is_none() {
                problems.malformed("pull_secret", "is required for OpenShift and OKD");
            }
            if request.settings.ntp_sources.is_none() {
                infra_env.time_sources.additional = context.config.default_ntp_sources.clone();
            }
        }
        infra_env.apply(&request.settings, cluster, formats, context, problems)?;
        context.infra_env_event(&infra_env, "infra_env_registered", "created.");
        Ok(Self::new(infra_env))
    }

    pub fn update(
        &mut self,
        request: &InfraEnvSettings,
        cluster: Option<&Cluster>,
        formats: FormatCheck,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let infra_env = self.edit(context.now);
        if request.openshift_version.is_some() {
            infra_env.choose_version(request.openshift_version.as_deref(), cluster, context, &mut problems);
        }
        infra_env.apply(request, cluster, formats, context, problems)?;
        context.infra_env_event(
            infra_env,
            "image_info_updated",
            "changed. Images that were downloaded before do not have the change.",
        );
        Ok(())
    }
}

impl InfraEnv {
    fn choose_version(
        &mut self,
        typed: Option<&str>,
        cluster: Option<&Cluster>,
        context: &Context<'_>,
        problems: &mut Problems,
    ) {
        const FIELD: &str = "openshift_version";
        let typed = typed
            .map(pasted)
            .filter(|text| !text.is_empty())
            .and_then(|text| problems.check(FIELD, text.parse::<Version>()));
        let of_cluster = cluster.map(|cluster| &cluster.version).filter(|version| version.is_known());
        if let (Some(typed), Some(own)) = (&typed, of_cluster)
            && typed.distribution() != own.distribution()
        {
            problems.invalid(FIELD, format!("is {typed}, and the cluster's is {own}"));
        }
        let image = |wanted: Option<&Version>| {
            context.catalog.os_image(wanted, self.architecture).map(|it| it.openshift_version.clone())
        };
        let version = match (typed.as_ref(), of_cluster) {
            (_, Some(version)) | (Some(version), None) if !version.traits().writes_system() => Ok(version.clone()),
            (Some(typed), _) => image(Some(typed)),
            (None, own) => image(own).or_else(|_| image(None)),
        };
        if let Some(version) = problems.check(FIELD, version) {
            self.version = version;
        }
    }

    fn apply(
        &mut self,
        request: &InfraEnvSettings,
        cluster: Option<&Cluster>,
        formats: FormatCheck,
        context: &Context<'_>,
        mut problems: Problems,
    ) -> Result<(), Refusal> {
        if !self.has_image() {
            refuse_image_fields(request, &mut problems);
            return problems.into_result();
        }
        if let Some(text) = &request.pull_secret {
            let needed = context.config.private_images(cluster.map_or("", |cluster| &cluster.release_image));
            self.pull_secret = problems.check("pull_secret", PullSecret::parse(text, &needed));
        }
        problems.set(&mut self.ssh_keys, "ssh_authorized_key", &request.ssh_authorized_key, value::ssh_keys);
        problems.set(
            &mut self.trust_bundle,
            "additional_trust_bundle",
            &request.additional_trust_bundle,
            value::certificates,
        );
        problems.set(
            &mut self.ignition_override,
            "ignition_config_override",
            &request.ignition_config_override,
            |it| Ok(pasted(it).into()),
        );
        problems.set(&mut self.rendezvous_ip, "rendezvous_ip", &request.rendezvous_ip, |text| {
            pasted(text).parse().map(Some).map_err(|_| format!("{} is not an IP address", quoted(text)))
        });
        if let Some(proxy) = &request.proxy {
            self.proxy.update("proxy.", [&proxy.http_proxy, &proxy.https_proxy, &proxy.no_proxy], &mut problems);
        }
        self.time_sources.update(
            "additional_ntp_sources",
            [&request.additional_ntp_sources, &request.ntp_sources],
            &mut problems,
        );
        self.image_type = request.image_type.unwrap_or(self.image_type);
        self.discovery_delay_seconds = request.network_discovery_delay_seconds.unwrap_or(self.discovery_delay_seconds);
        if let Some(arguments) = &request.kernel_arguments {
            self.kernel_arguments =
                arguments.iter().enumerate().map(|(index, it)| kernel_argument(index, it, &mut problems)).collect();
        }
        if let Some(networks) = &request.static_network_config {
            self.static_networks =
                networks.iter().enumerate().map(|(index, it)| host_network(index, it, &mut problems)).collect();
        }
        self.check_image(cluster, &mut problems);
        formats(self, &mut problems);
        self.static_networks.iter_mut().for_each(|network| network.nics.sort());
        self.static_networks.sort();
        problems.into_result()
    }

    fn check_image(&self, cluster: Option<&Cluster>, problems: &mut Problems) {
        let disconnected = cluster.is_some_and(|cluster| cluster.kind == ClusterKind::Disconnected);
        let target = Target {
            version: &self.version,
            architecture: self.architecture,
            platform: cluster.map(|it| &it.spec.platform),
        };
        match self.image_type {
            ImageType::Disconnected if disconnected => {}
            ImageType::Disconnected => {
                problems.invalid("image_type", "disconnected-iso is only for a disconnected cluster")
            }
            _ if disconnected => problems.invalid("image_type", "must be disconnected-iso for a disconnected cluster"),
            ImageType::Full => feature::check(&["FULL_ISO"], target, problems),
            ImageType::Minimal => feature::check(&["MINIMAL_ISO"], target, problems),
        }
        if self.rendezvous_ip.is_some() && !disconnected {
            problems
                .invalid("rendezvous_ip", "is only for a disconnected cluster, whose hosts meet at one of their own");
        }
    }
}

/// Kubernetes hosts boot their own system, so nothing that goes into an image can have an effect.
fn refuse_image_fields(request: &InfraEnvSettings, problems: &mut Problems) {
    let sent = serde_json::to_value(request).unwrap_or_default();
    fn is_blank(value: &serde_json::Value) -> bool {
        match value {
            serde_json::Value::String(text) => pasted(text).is_empty(),
            serde_json::Value::Array(items) => items.is_empty(),
            serde_json::Value::Object(fields) => fields.values().all(is_blank),
            other => other.is_null() || other == 0,
        }
    }
    // Clients that were made for OpenShift always send these, and they ask for nothing.
    let harmless = ["openshift_version", "pull_secret", "image_type"];
    for (field, _) in sent
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, it)| !is_blank(it) && !harmless.contains(&field.as_str()))
    {
        problems.invalid(
            field,
            "goes into a discovery image, and Kubernetes hosts boot none: set this on the hosts or the cluster",
        );
    }
}

fn kernel_argument(index: usize, argument: &KernelArgument, problems: &mut Problems) -> String {
    let value = pasted(&argument.value);
    let mut outside_quotes = value.split('"').step_by(2);
    if value.is_empty()
        || value.matches('"').count() % 2 == 1
        || value.contains(char::is_control)
        || outside_quotes.any(|it| it.contains(char::is_whitespace))
    {
        problems.malformed(
            &format!("kernel_arguments[{index}].value"),
            "must be one argument, with spaces only between double quotes",
        );
    }
    if argument.operation != KernelOperation::Append {
        problems.invalid(&format!("kernel_arguments[{index}].operation"), "only append is supported");
    }
    value.to_owned()
}

fn host_network(index: usize, network: &StaticNetwork, problems: &mut Problems) -> HostNetwork {
    let nic = |(place, nic): (usize, &formwork_api::installer::infra_env::MacInterface)| {
        let field = format!("static_network_config[{index}].mac_interface_map[{place}].mac_address");
        let mac = nic.mac_address.parse().map_err(|fault: String| problems.malformed(&field, fault)).ok()?;
        Some(NicName { name: pasted(&nic.logical_nic_name).to_owned(), mac })
    };
    let yaml = crate::value::decode_text(network.network_yaml.as_bytes()).text.replace("\r\n", "\n");
    HostNetwork { yaml, nics: network.mac_interface_map.iter().enumerate().filter_map(nic).collect() }
}
