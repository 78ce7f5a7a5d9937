//! What a host is asked to do next, and how soon it should ask again.

use std::collections::BTreeSet;

use formwork_api::{
    agent::{
        PostStepAction, Step, StepType, Steps,
        probe::{Domain, NtpRequest, Peer, ResolutionRequest, VipProbe},
    },
    node::SpecNotice,
    vocabulary::{ClusterStatus, EncryptionMode, HostStatus, LogsState, Role, VipType, VipVerification},
};
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use serde_json::{json, value::RawValue};

use crate::{
    Config,
    digest::digest,
    install::{check, vip},
    json_text,
    model::{Cluster, ClusterState, Host, HostEntry, InfraEnv, Standing},
    openshift::install_command,
};

/// For this long after a change, stock agents are asked back quickly, so that what follows from it is found out at once.
const SETTLING: SignedDuration = SignedDuration::from_secs(30);

/// What a host's steps are made from.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub member: &'a HostEntry,
    pub infra_env: &'a InfraEnv,
    pub state: Option<&'a ClusterState>,
    pub config: &'a Config,
    pub now: Timestamp,
}

pub fn steps(situation: Situation<'_>) -> Steps {
    let host = &*situation.member.host;
    let config = situation.config;
    let wanted = if host.runs_own_agent() { situation.own_agent_steps() } else { situation.stock_steps() };
    let build = |&step_type: &StepType| {
        let args = situation.arguments(step_type).filter(|_| !config.disabled_steps.contains(&step_type))?;
        Some(Step { step_type, step_id: format!("{step_type}-{:08x}", digest(&args) as u32), args })
    };
    // Logs are wanted most where nothing else goes on.
    let instructions: Vec<Step> = wanted.iter().chain(&[StepType::NodeInquiries]).filter_map(build).collect();
    let exit =
        host.is_changing_cluster() || (host.status == HostStatus::UnbindingPendingUserAction && !host.runs_own_agent());
    let ids: Vec<&String> = instructions.iter().map(|step| &step.step_id).collect();
    Steps {
        next_instruction_seconds: if exit { 0 } else { situation.pace() },
        post_step_action: if exit { PostStepAction::Exit } else { PostStepAction::Continue },
        // A host that was sent back to discovery must answer again, even if the steps are the same.
        cursor: host.runs_own_agent().then(|| format!("{:016x}", digest(&(ids, exit, host.hardware.is_some())))),
        instructions,
    }
}

impl<'a> Situation<'a> {
    fn host(self) -> &'a Host {
        &self.member.host
    }

    fn stock_steps(self) -> &'static [StepType] {
        use HostStatus as S;
        use StepType::{
            ApiConnectivity, Connectivity, DhcpLease, DiskSpeed, DomainResolution, FreeAddresses, Images, Install,
            Inventory, LogsGather, Ntp, StopInstallation, TangConnectivity, UpgradeAgent, VerifyVips,
        };
        let host = self.host();
        let outdated = self.config.upgrade_agent && host.agent_version != self.config.agent_image;
        match (host.status, host.day2) {
            (S::Disconnected | S::DisconnectedUnbound, _) => &[Inventory],
            _ if outdated && (host.is_before_install() || host.is_in_pool()) => &[UpgradeAgent],
            _ if host.is_in_pool() => &[Inventory, Ntp],
            (S::Discovering, false) => &[Inventory],
            (S::Discovering, true) => &[Inventory, Ntp, DomainResolution],
            (S::Known | S::Insufficient | S::PendingForInput, false) => &[
                Inventory,
                Connectivity,
                TangConnectivity,
                FreeAddresses,
                DhcpLease,
                Ntp,
                DomainResolution,
                VerifyVips,
            ],
            (S::Known | S::Insufficient | S::PendingForInput, true) => {
                &[Inventory, Connectivity, ApiConnectivity, TangConnectivity, Ntp, DomainResolution]
            }
            (S::Preparing, _) => &[DhcpLease, DiskSpeed, Images],
            (S::Installing, _) => &[Install, DhcpLease],
            (S::InProgress, _) => &[DhcpLease],
            (S::Error | S::Cancelled, _) => &[LogsGather, StopInstallation],
            _ => &[],
        }
    }

    fn own_agent_steps(self) -> &'static [StepType] {
        use HostStatus as S;
        use StepType::{
            Connectivity, DomainResolution, FreeAddresses, Inventory, LinkTrial, NodePreflight, NodeReset, NodeSpec,
            NodeTask, Ntp, PortCheck, VerifyVips,
        };
        let host = self.host();
        match host.status {
            _ if host.ahead_at.is_some() || self.state.is_some_and(|state| state.is_behind(self.now)) => &[],
            _ if host.is_in_pool() => &[Inventory, Ntp],
            _ if host.is_before_install() && host.is_joiner() => match host.seat() {
                Some(_) => &[LinkTrial],
                None if host.is_turned_away() => &[],
                None => &[Inventory, NodePreflight, PortCheck, DomainResolution, Ntp],
            },
            _ if host.is_before_install() => {
                &[Inventory, NodePreflight, PortCheck, Connectivity, VerifyVips, FreeAddresses, DomainResolution, Ntp]
            }
            S::Preparing | S::PreparingSuccessful => &[LinkTrial],
            S::Installing | S::InProgress | S::Installed => &[NodeSpec, LinkTrial, PortCheck, NodeTask],
            // It may have a vote in etcd, and must go on hearing of the members.
            S::Error if host.is_joiner() => &[NodeSpec],
            S::Resetting | S::UnbindingPendingUserAction => &[NodeReset],
            S::Cancelled if host.progress.stage.is_some() => &[NodeReset],
            _ => &[],
        }
    }

    fn pace(self) -> u32 {
        let host = self.host();
        // Each round of a large cluster is many probes, so it is given longer.
        let quick = self.state.map_or(0, |state| state.hosts.len() / 10).clamp(3, 20) as u32;
        let unready = self.state.is_none_or(|state| state.cluster().status != ClusterStatus::Ready);
        let waiting = host.is_before_install() || host.is_in_pool();
        if host.runs_own_agent() {
            return match (waiting, unready && self.state.is_some()) {
                (true, true) => quick,
                (true, false) => quick.max(10),
                // It may be watching for the probes of a machine that asks to join.
                (false, _) if self.state.is_some_and(|state| state.port_check_of(host, self.now).is_some()) => 5,
                // A task whose answer was lost, or that waits for something, is carried out again at the next poll.
                (false, _) if self.state.is_some_and(|state| state.task_of(host.key).is_some()) => 5,
                (false, _) => 20,
            };
        }
        let changed_at = self.state.map_or(host.registered_at, |state| state.changed_at.max(host.registered_at));
        match host.status {
            HostStatus::Disconnected | HostStatus::DisconnectedUnbound | HostStatus::Error | HostStatus::Cancelled => {
                120
            }
            HostStatus::Preparing | HostStatus::PreparingSuccessful => quick.max(5),
            _ if waiting && unready && self.now.duration_since(changed_at) < SETTLING => quick,
            _ => 60,
        }
    }

    /// Nothing, if the step has no use just now.
    fn arguments(self, step: StepType) -> Option<Vec<String>> {
        let host = self.host();
        let config = self.config;
        let cluster = self.state.map(ClusterState::cluster);
        let document = match step {
            StepType::Inventory => host.key.id.to_string(),
            StepType::StopInstallation => return Some(Vec::new()),
            StepType::NodeReset => {
                json_text(&cluster.map(Cluster::history).or_else(|| host.left_history.clone()).unwrap_or_default())
            }
            StepType::UpgradeAgent => json_text(&json!({"agent_image": config.agent_image})),
            StepType::Ntp => {
                let of_cluster = cluster
                    .map(|cluster| &cluster.spec.openshift().time_sources)
                    .filter(|it| it.all().next().is_some());
                let sources: Vec<&str> =
                    of_cluster.unwrap_or(&self.infra_env.time_sources).all().map(String::as_str).collect();
                json_text(&NtpRequest { ntp_source: sources.join(",") })
            }
            StepType::Connectivity => non_empty(self.peers()?)?,
            StepType::FreeAddresses => non_empty(self.networks_to_scan()?)?,
            StepType::VerifyVips => {
                let networks = Some(&cluster?.spec.networks).filter(|networks| networks.holds_vips())?;
                let probe = |&vip_type: &VipType| {
                    networks.vips(vip_type).iter().map(move |&vip| VipProbe {
                        vip,
                        vip_type,
                        verification: None,
                        answered_by: None,
                    })
                };
                non_empty(VipType::ALL.iter().flat_map(probe).collect())?
            }
            StepType::DomainResolution => {
                let names = Some(check::host::names_to_resolve(cluster?)).filter(|names| !names.is_empty())?;
                json_text(&ResolutionRequest {
                    domains: names.into_iter().map(|domain_name| Domain { domain_name }).collect(),
                })
            }
            StepType::TangConnectivity => {
                let (_, servers) = host
                    .encryption(&cluster?.spec.openshift().encryption)
                    .filter(|(mode, _)| *mode == EncryptionMode::Tang)?;
                json_text(&json!({"tang_servers": json_text(&servers)}))
            }
            StepType::DhcpLease => self.lease_request(cluster?)?,
            StepType::ApiConnectivity => self.ignition_request(cluster?),
            StepType::DiskSpeed => {
                // The second argument is the step's own time limit, in seconds.
                let limit = format!("{:.2}", config.timeouts.host_preparation.as_secs_f64());
                return Some(vec![json_text(&json!({"path": host.disk_to_measure()?})), limit]);
            }
            StepType::Images => {
                let images = Some(host.images_to_pull(cluster?, config)).filter(|images| !images.is_empty())?;
                json_text(&json!({"images": images, "timeout": 960}))
            }
            StepType::Install => install_command::request(host, self.state?, self.infra_env, config)?,
            StepType::LogsGather => self.logs_request()?,
            StepType::NodePreflight => json_text(&cluster?.preflight_of(host)?),
            StepType::PortCheck => json_text(&self.state?.port_check_of(host, self.now)?),
            StepType::NodeSpec => json_text(&SpecNotice { generation: cluster?.install.generation() }),
            StepType::NodeTask => json_text(&self.state?.task_of(host.key)?),
            StepType::NodeInquiries => non_empty(host.unanswered_inquiries(self.now))?,
            StepType::LinkTrial => json_text(&self.state?.trial_of(host)?),
            StepType::Execute
            | StepType::NextStepRunner
            | StepType::DownloadBootArtifacts
            | StepType::RebootForReclaim => return None,
        };
        Some(vec![document])
    }

    fn peers(self) -> Option<Vec<Peer<&'a RawValue>>> {
        let describe =
            |peer: &'a Host| Some(Peer { host_id: peer.key.id, nics: peer.hardware.as_ref()?.nics_to_probe()? });
        Some(self.state?.reachable_hosts().filter(|peer| peer.key != self.host().key).filter_map(describe).collect())
    }

    fn networks_to_scan(self) -> Option<Vec<IpNet>> {
        let host = self.host();
        let state = self.state?;
        let networks = &state.cluster().spec.networks;
        // Formwork's agent scans only to suggest addresses in place of a VIP that is taken.
        let taken = |network: &IpNet| {
            let mut vips = networks.api_vips.iter().chain(&networks.ingress_vips);
            vips.any(|&it| network.contains(&it) && vip::verification(state, it) == VipVerification::Failed)
        };
        let small = |network: &IpNet| network.addr().is_ipv4() && network.prefix_len() >= 22;
        Some(
            host.hardware
                .as_ref()?
                .networks()
                .into_iter()
                .filter(|it| small(it) && (!host.runs_own_agent() || taken(it)))
                .collect(),
        )
    }

    fn lease_request(self, cluster: &Cluster) -> Option<String> {
        let networks = Some(&cluster.spec.networks).filter(|networks| networks.dhcp_vips && !self.host().day2)?;
        let (nic, _) = self.host().hardware.as_ref()?.address_in(networks.machine.first()?)?;
        Some(json_text(&json!({
            "interface": nic.name,
            "api_vip_mac": vip::dhcp_mac(cluster.id, VipType::Api),
            "ingress_vip_mac": vip::dhcp_mac(cluster.id, VipType::Ingress),
            "api_vip_lease": networks.api_lease,
            "ingress_vip_lease": networks.ingress_lease,
        })))
    }

    fn ignition_request(self, cluster: &Cluster) -> String {
        let host = self.host();
        let headers = host.ignition_headers().into_iter().map(|(key, value)| json!({"key": key, "value": value}));
        let mut request =
            json!({"url": cluster.ignition_url(host.pool()), "request_headers": headers.collect::<Vec<_>>()});
        if let Some(certificate) = &cluster.spec.openshift().ignition_endpoint.ca_certificate {
            request["ca_certificate"] = json!(certificate);
        }
        if let Some(token) = &host.settings.ignition_token {
            request["ignition_endpoint_token"] = json!(token.expose());
        }
        json_text(&request)
    }

    fn logs_request(self) -> Option<String> {
        let host = self.host();
        let state = self.state?;
        if host.logs.collected_at.is_some() || host.logs.state == LogsState::Completed {
            return None;
        }
        let others = state.with_role(Role::Master).filter(|other| host.bootstrap && other.key != host.key);
        let addresses =
            others.filter_map(|other| other.hardware.as_ref()).flat_map(|it| it.addresses().map(|(_, own)| own.addr()));
        Some(json_text(&json!({
            "cluster_id": state.id(),
            "infra_env_id": host.key.infra_env,
            "host_id": host.key.id,
            "bootstrap": host.bootstrap,
            "installer_gather": true,
            "master_ips": addresses.collect::<Vec<_>>(),
        })))
    }
}

fn non_empty<T: serde::Serialize>(list: Vec<T>) -> Option<String> {
    (!list.is_empty()).then(|| json_text(&list))
}

impl Host {
    /// Day 2: the headers that its Ignition is fetched with, the token's included.
    pub fn ignition_headers(&self) -> Vec<(String, String)> {
        let bearer = self
            .settings
            .ignition_token
            .iter()
            .map(|token| ("Authorization".to_owned(), format!("Bearer {}", token.expose())));
        bearer
            .chain(self.settings.ignition_headers.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())))
            .collect()
    }

    /// The install disk, until it has been measured. The test writes to it, so one that holds data to keep is spared.
    fn disk_to_measure(&self) -> Option<&String> {
        let spared =
            self.saves_partitions() || self.hardware.as_ref().is_some_and(|hardware| hardware.boots_from_disk());
        self.install_disk.as_ref().filter(|disk| !spared && !self.reports.disk_speeds.contains_key(*disk))
    }

    fn images_to_pull<'a>(&self, cluster: &'a Cluster, config: &'a Config) -> BTreeSet<&'a String> {
        let inner =
            cluster.install.images.iter().flat_map(|images| [&images.machine_config_operator, &images.must_gather]);
        let all = [&cluster.release_image, &config.installer_image].into_iter().chain(inner);
        all.filter(|image| !image.is_empty() && !self.reports.images.contains_key(*image)).collect()
    }

    /// What the host's preparation still waits for.
    pub(super) fn awaited_by_preparation(&self, cluster: &Cluster, config: &Config) -> Option<&'static str> {
        let asked = |step: StepType| !config.disabled_steps.contains(&step) && cluster.traits().writes_system();
        if self.seat().is_some_and(|seat| seat.standing == Standing::Proving) {
            Some("the trial of its links")
        } else if asked(StepType::DiskSpeed) && self.disk_to_measure().is_some() {
            Some("the disk test")
        } else if asked(StepType::Images) && !self.images_to_pull(cluster, config).is_empty() {
            Some("pulling the release's images")
        } else {
            (asked(StepType::Images) && cluster.install.images.is_none()).then_some("reading the release")
        }
    }
}
