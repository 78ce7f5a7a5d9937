//! The installer API's way in: its requests to create and to change a cluster, deprecated fields included.

use formwork_api::{
    ClusterId,
    installer::cluster::{ClusterCreate, ClusterSettings, ClusterUpdate, IgnoredValidations, Network, Vip},
    vocabulary::HighAvailabilityMode,
};

use super::change::{EncryptionChange, FirstNetworks, NetworksChange, OpenShiftChange, ReleaseChoice, SpecChange};
use crate::{
    Context, Problems, Refusal,
    model::{ClusterState, TangServer},
    value::pasted,
};

fn tang_servers(text: &str) -> Result<Vec<TangServer>, String> {
    if pasted(text).is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str(pasted(text)).map_err(|_| r#"must be a JSON list of {"url": ..., "thumbprint": ...}"#.into())
}

fn change_of(request: ClusterSettings) -> SpecChange {
    let cidrs = |networks: Vec<Network>| networks.into_iter().map(|network| network.cidr).collect();
    let addresses = |vips: Vec<Vip>| vips.into_iter().map(|vip| vip.ip).collect();
    let ignition = request.ignition_endpoint.map(|endpoint| (endpoint.url, endpoint.ca_certificate));
    let (ignition_url, ignition_ca) = ignition.unwrap_or_default();
    SpecChange {
        name: None,
        base_domain: request.base_dns_domain,
        pull_secret: request.pull_secret,
        control_plane_count: request.control_plane_count,
        schedulable_control_planes: request.schedulable_masters,
        platform: request.platform,
        user_managed_networking: request.user_managed_networking,
        networks: NetworksChange {
            machine: request.machine_networks.map(cidrs),
            pods: request.cluster_networks.map(|all| all.into_iter().map(|it| (it.cidr, it.host_prefix)).collect()),
            services: request.service_networks.map(cidrs),
            first: FirstNetworks {
                machine: None,
                pods: request.cluster_network_cidr,
                host_prefix: request.cluster_network_host_prefix,
                services: request.service_network_cidr,
            },
            api_vips: request.api_vips.map(addresses),
            ingress_vips: request.ingress_vips.map(addresses),
            dhcp_vips: request.vip_dhcp_allocation,
            load_balancer: request.load_balancer.and_then(|it| it.kind),
            plugin: request.network_type,
        },
        http_proxy: request.http_proxy,
        https_proxy: request.https_proxy,
        no_proxy: request.no_proxy,
        tags: request.tags,
        openshift: OpenShiftChange {
            ssh_keys: request.ssh_public_key,
            api_host: None,
            additional_ntp_sources: request.additional_ntp_source,
            ntp_sources: request.ntp_sources,
            hyperthreading: request.hyperthreading,
            operators: request.olm_operators,
            operator_bundles: request.operator_bundles,
            encryption: request.disk_encryption.map(|it| EncryptionChange {
                roles: it.enable_on,
                mode: it.mode,
                tang_servers: it.tang_servers.as_deref().map(tang_servers),
            }),
            ignition_url,
            ignition_ca,
        },
    }
}

impl ClusterState {
    /// `problems` holds those that the request's schema has shown already.
    pub fn create(
        id: ClusterId,
        owner: &str,
        request: ClusterCreate,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let mut change = SpecChange { name: Some(request.name), ..change_of(request.settings) };
        match (request.high_availability_mode, change.control_plane_count) {
            (Some(HighAvailabilityMode::None), None) => change.control_plane_count = Some(1),
            (Some(HighAvailabilityMode::None), Some(count)) if count != 1 => {
                problems.invalid("control_plane_count", "must be 1 when high_availability_mode is None");
            }
            (Some(HighAvailabilityMode::Full), Some(1)) => {
                problems.invalid("control_plane_count", "must be 2 or more when high_availability_mode is Full");
            }
            _ => {}
        }
        let release = ReleaseChoice {
            version: &request.openshift_version,
            image: request.ocp_release_image.as_deref(),
            architecture: request.cpu_architecture,
        };
        Self::create_with(id, owner, &release, change, problems, context)
    }

    /// `problems` holds those that the request's schema has shown already.
    pub fn update(
        &mut self,
        request: &ClusterUpdate,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.require_changeable("its settings", context.now)?;
        let mut change = SpecChange { name: request.name.clone(), ..change_of(request.settings.clone()) };
        change.networks.first.machine.clone_from(&request.machine_network_cidr);
        change.openshift.api_host.clone_from(&request.api_vip_dns_name);
        // Clients of this API count on it, as they do on `high_availability_mode` staying what it was.
        let is_single = self.cluster().has_one_control_plane();
        if change.control_plane_count.is_some_and(|count| (1..=5).contains(&count) && (count == 1) != is_single)
            && self.cluster().traits().single_node_stands_alone
        {
            let fault = "cannot change to or from 1 in this API: use `formwork apply` or `formwork cluster set`";
            problems.invalid("control_plane_count", fault);
        }
        let before = self.clone();
        self.change_spec(&change, &mut problems, context);
        problems.into_result()?;
        self.refuse_fixed_fields(&before)
    }

    /// Replaces both lists of checks to ignore.
    pub fn ignore_checks(&mut self, request: &IgnoredValidations, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_editable("the checks that it ignores")?;
        let read = |text: &str| match pasted(text) {
            "" => Ok(Vec::new()),
            text => {
                serde_json::from_str(text).map_err(|_| r#"must be a JSON list of ids, such as ["ntp-synced"]"#.into())
            }
        };
        self.set_ignored_checks(read(&request.host), read(&request.cluster), context)
    }
}
