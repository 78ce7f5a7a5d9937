//! `formwork host`.

mod health;
mod logs;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use formwork_api::{
    admin::KeyApproval,
    agent::inventory::{Disk, Interface, Inventory},
    formation::{Member, MemberHealth},
    installer::{
        cluster::Cluster,
        host::{DiskChoice, DiskRole, Host, HostUpdate, Pair},
    },
    node::{spec::Drain, version_number, vitals::NodeHealth},
    vocabulary::{ClusterStatus, HostStatus, Role},
};
use formwork_client::{Client, Error, Method};
use formwork_core::value::{Mac, did_you_mean, one_line};

use crate::{
    commands::{
        cluster,
        formation::{Api, operations::Operations},
    },
    connection::Connection,
    definition::Places,
    findings::{self, Verdict},
    output::{Output, facts, sections, table},
    progress,
};

/// Inspect and change a cluster's hosts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork host list
  formwork host show node-2 --cluster prod
  formwork host logs node-2 kubelet --follow
  formwork host set node-4 --role worker --label zone=b
  formwork host drain node-4
  formwork host resume node-4
  formwork host reboot node-2
  formwork host remove 10.0.0.14
  formwork host approve-key node-2 sha256:...")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The cluster's name or id [default: the only cluster]
    #[arg(short, long, global = true)]
    cluster: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
struct Which {
    /// The host's name, id, IP address or MAC address
    host: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the hosts, those with failing checks first
    List,
    /// Show a host: its faults and services or its failing checks, then its hardware
    Show {
        #[command(flatten)]
        which: Which,
        /// Show the checks that passed too
        #[arg(long)]
        all_checks: bool,
    },
    /// Show the log of a host's agent, or of one of its services. The Kubernetes API may be down
    Logs {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        args: logs::Args,
    },
    /// Choose a host's role, name, labels or install disk
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        which: Which,
        /// control-plane, worker or auto-assign
        #[arg(long, group = "change", value_parser = role)]
        role: Option<Role>,
        /// The name that its node will have
        #[arg(long, group = "change")]
        name: Option<String>,
        /// A label for its node; may be repeated, and replaces all earlier labels
        #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = label)]
        label: Vec<Pair>,
        /// Remove all its labels
        #[arg(long, group = "change", conflicts_with = "label")]
        no_labels: bool,
        /// The disk that OpenShift is written to, by name, path, id or serial
        #[arg(long, group = "change")]
        disk: Option<String>,
    },
    /// Move a member's VIPs and pods to other nodes, and keep them away until `resume`
    ///
    /// It waits for as long as a disruption budget is in the way, and says which.
    Drain(Which),
    /// Let a drained member take pods and VIPs again
    Resume(Which),
    /// Drain a member, reboot it when the cluster can do without it, and resume it once it is healthy
    Reboot {
        #[command(flatten)]
        which: Which,
        /// Do not drain: its pods stop with it, whatever their disruption budgets say
        #[arg(long)]
        force: bool,
    },
    /// Make the server forget a host. One that runs the discovery image registers again unless it is powered off
    Remove(Which),
    /// Accept the new key that a known host came back with
    ApproveKey {
        #[command(flatten)]
        which: Which,
        /// As the host's agent printed it (sha256:...)
        fingerprint: String,
    },
}

fn role(text: &str) -> Result<Role, &'static str> {
    let word = if text.trim().eq_ignore_ascii_case("control-plane") { "master" } else { text };
    word.parse().map_err(|_| "must be one of: control-plane (or master), worker, arbiter, auto-assign")
}

fn label(text: &str) -> Result<Pair, &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok(Pair { key: key.trim().into(), value: value.trim().into() })
}

/// The flag of `host set` for each field of its request.
fn flags() -> Places {
    let flags = [
        ("host_role", "--role"),
        ("host_name", "--name"),
        ("node_labels", "--label"),
        ("disks_selected_config", "--disk"),
    ];
    Places::of_flags(flags.map(|(field, flag)| (field.into(), flag.into())))
}

pub fn run(Args { action, cluster, output, connection }: Args) -> Result<()> {
    connection.with(async |client| {
        let cluster = cluster::fetch_to_show(client, cluster.as_deref(), output).await?;
        let api = Api { client, id: cluster.id };
        match action {
            Action::List => {
                let members = members_of(client, &cluster).await;
                output.show(&cluster.hosts, || listing(&cluster, &members))
            }
            Action::Show { which, all_checks } => {
                let host = which.among(&cluster)?;
                let health = match host.status == HostStatus::Installed && !output.is_json() {
                    // A token that may see hosts need not be allowed to see members.
                    true => api.get(&format!("members/{}/health", host.id)).await.unwrap_or_default(),
                    false => NodeHealth::default(),
                };
                let members = members_of(client, &cluster).await;
                output.show(host, || details(host, health_in(&members, host), &health, all_checks))
            }
            Action::Logs { which, args } => logs::show(api, which.among(&cluster)?.id, args, output).await,
            Action::Set { which, role, name, label, no_labels, disk } => {
                let host = which.among(&cluster)?;
                let update = HostUpdate {
                    host_role: role,
                    host_name: name,
                    node_labels: Some(label).filter(|labels| no_labels || !labels.is_empty()),
                    disks_selected_config: disk.map(|disk| choose_disk(host, &disk)).transpose()?,
                    ..HostUpdate::default()
                };
                let host: Host = match client.patch(&format!("/v2{}", path(host)), &update).await {
                    Err(Error::Refused { errors, .. }) if !errors.is_empty() => return Err(flags().refusal(&errors)),
                    reply => reply?,
                };
                output.show(&host, || details(&host, None, &NodeHealth::default(), false))
            }
            Action::Drain(which) => {
                let done = Operations::of(client, cluster.id).drain(which.among(&cluster)?.id).await?;
                output.show(&done, || one_line(&done.message).into_owned())
            }
            Action::Resume(which) => {
                let member = Operations::of(client, cluster.id).resume_member(which.among(&cluster)?.id).await?;
                output.show(&member, || format!("{} takes pods again.", member.name))
            }
            Action::Reboot { which, force } => {
                let drain = if force { Drain::Forced } else { Drain::Patient };
                let done = Operations::of(client, cluster.id).reboot(which.among(&cluster)?.id, drain).await?;
                output.show(&done, || one_line(&done.message).into_owned())
            }
            Action::Remove(which) => {
                let host = which.among(&cluster)?;
                client.send(client.request(Method::DELETE, &format!("/v2{}", path(host)))).await?;
                output.show(host, || format!("Removed {}.", host.requested_hostname))
            }
            Action::ApproveKey { which, fingerprint } => {
                let host = which.among(&cluster)?;
                let request = client.request(Method::POST, &format!("/v1/admin{}/approve-key", path(host)));
                let approval = KeyApproval { fingerprint: fingerprint.trim().to_lowercase() };
                client.send(request.json(&approval)).await?;
                output.show(&approval, || format!("{} may now use its new key.", host.requested_hostname))
            }
        }
    })
}

/// A host's path below an API's prefix.
pub fn path(host: &Host) -> String {
    format!("/infra-envs/{}/hosts/{}", host.infra_env_id, host.id)
}

impl Which {
    fn among<'a>(&self, cluster: &'a Cluster) -> Result<&'a Host> {
        let wanted = self.host.parse::<Mac>().map_or_else(|_| self.host.trim().to_owned(), String::from);
        let is_meant = |host: &&Host| {
            let inventory = inventory(host);
            let macs = inventory.interfaces.iter().map(|nic| nic.mac_address.clone());
            let mut names = [host.requested_hostname.clone(), host.id.to_string()].into_iter().chain(macs);
            let same = |name: String| name.eq_ignore_ascii_case(&wanted);
            names.any(same) || addresses(&inventory).into_iter().any(same)
        };
        match cluster.hosts.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] => {
                let hint = did_you_mean(&wanted, cluster.hosts.iter().map(|host| host.requested_hostname.as_str()));
                bail!("{} has no host {}: `formwork host list` shows those it has{hint}", cluster.name, self.host)
            }
            ref several => {
                let ids: Vec<String> = several.iter().map(|host| host.id.to_string()).collect();
                bail!("{} hosts are {}: use an address, or one of the ids {}", ids.len(), self.host, ids.join(", "))
            }
        }
    }
}

fn choose_disk(host: &Host, wanted: &str) -> Result<Vec<DiskChoice>> {
    let disks = inventory(host).disks;
    let is_meant = |disk: &&Disk| {
        let names = [&disk.id, &disk.name, &disk.path, &disk.by_id, &disk.by_path, &disk.serial];
        names.iter().any(|name| !name.is_empty() && *name == wanted.trim())
    };
    let name = &host.requested_hostname;
    let mut meant = disks.iter().filter(is_meant);
    let disk = meant.next().with_context(|| format!("{name} has no disk {wanted}: see `formwork host show {name}`"))?;
    if meant.next().is_some() {
        bail!("several disks of {name} are {wanted}: use the name of one");
    }
    Ok(vec![DiskChoice { id: disk.id.clone(), role: Some(DiskRole::Install) }])
}

fn inventory(host: &Host) -> Inventory {
    host.inventory.as_ref().and_then(|it| serde_json::from_str(&it.text().ok()?).ok()).unwrap_or_default()
}

fn addresses(inventory: &Inventory) -> Vec<String> {
    let all = inventory.interfaces.iter().flat_map(|nic| nic.ipv4_addresses.iter().chain(&nic.ipv6_addresses));
    all.filter_map(|address| address.split('/').next()).map(Into::into).collect()
}

fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

fn role_of(host: &Host) -> String {
    let word = |role: Role| if role == Role::Master { "control-plane" } else { role.as_str() };
    match (host.role, host.suggested_role) {
        (Role::AutoAssign, Some(suggested)) if suggested != Role::AutoAssign => format!("{} (auto)", word(suggested)),
        (role, _) => word(role).into(),
    }
}

/// Empty unless the cluster is installed. A token that may see hosts need not be allowed to see members.
pub async fn members_of(client: &Client, cluster: &Cluster) -> Vec<Member> {
    match cluster.status {
        ClusterStatus::Installed => Api { client, id: cluster.id }.get("members").await.unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// A host's status in the installer API stays `installed` whatever becomes of it, so its health is shown instead.
fn health_in(members: &[Member], host: &Host) -> Option<MemberHealth> {
    let member = members.iter().find(|member| member.id == host.id)?;
    Some(member.health).filter(|health| *health != MemberHealth::Unknown)
}

pub fn listing(cluster: &Cluster, members: &[Member]) -> String {
    if cluster.hosts.is_empty() {
        return format!("{} has no hosts yet.", cluster.name);
    }
    let mut hosts: Vec<&Host> = cluster.hosts.iter().collect();
    hosts.sort_by_cached_key(|host| {
        let failing = findings::of_host(host).iter().any(|finding| finding.verdict == Verdict::Failed);
        (!failing, host.requested_hostname.clone())
    });
    let row = |host: &Host| {
        let inventory = inventory(host);
        let address = addresses(&inventory).into_iter().next().unwrap_or_default();
        let cpus = inventory.cpu.map(|cpu| cpu.count.to_string()).unwrap_or_default();
        let memory = inventory.memory.map(|memory| gibibytes(memory.physical_bytes)).unwrap_or_default();
        let agent = &host.discovery_agent_version;
        let agent = version_number(agent).unwrap_or(if agent.is_empty() { "-" } else { "stock" }).into();
        let status = health_in(members, host).map_or_else(|| progress::host_activity(host), |it| it.to_string());
        [host.requested_hostname.clone(), role_of(host), address, cpus, memory, agent, status]
    };
    table(["HOST", "ROLE", "ADDRESS", "CPUS", "MEMORY", "AGENT", "STATUS"], hosts.into_iter().map(row))
}

fn details(host: &Host, as_member: Option<MemberHealth>, health: &NodeHealth, all_checks: bool) -> String {
    let Inventory { interfaces, disks, system_vendor, memory, cpu, .. } = inventory(host);
    let checks = findings::of_host(host);
    let shown = checks.iter().filter(|check| all_checks || check.verdict != Verdict::Passed);
    let passed = checks.iter().filter(|check| check.verdict == Verdict::Passed).count();
    let labels: BTreeMap<String, String> = serde_json::from_str(&host.node_labels).unwrap_or_default();
    let vendor = system_vendor.unwrap_or_default();
    let nic = |nic: &Interface| {
        let addresses = [&nic.ipv4_addresses[..], &nic.ipv6_addresses].concat().join(", ");
        let carrier = if nic.has_carrier { "yes" } else { "no" };
        [nic.name.clone(), nic.kind.clone(), nic.mac_address.clone(), nic.mtu.to_string(), carrier.into(), addresses]
    };
    let disk = |disk: &Disk| {
        let erased = host.disks_to_be_formatted.split(',').any(|id| id == disk.id);
        let fate = if disk.id == host.installation_disk_id {
            "install"
        } else if erased {
            "format"
        } else {
            ""
        };
        [disk.name.clone(), disk.drive_type.clone(), gibibytes(disk.size_bytes), disk.id.clone(), fate.into()]
    };
    sections([
        match as_member {
            Some(word) => format!("{} is {word}.", host.requested_hostname),
            None => format!("{} is {}: {}", host.requested_hostname, host.status, one_line(&host.status_info)),
        },
        health::words(health),
        shown.map(ToString::to_string).collect::<Vec<_>>().join("\n"),
        facts([
            ("Id", host.id.to_string()),
            ("Role", role_of(host)),
            ("Checks", format!("{passed} of {} passed", checks.len())),
            ("Machine", format!("{} {}", vendor.manufacturer, vendor.product_name)),
            ("Serial", vendor.serial_number),
            (
                "CPUs",
                cpu.map(|cpu| format!("{} {} {}", cpu.count, cpu.architecture, cpu.model_name)).unwrap_or_default(),
            ),
            ("Memory", memory.map(|memory| gibibytes(memory.physical_bytes)).unwrap_or_default()),
            ("Labels", labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")),
        ]),
        table(["NIC", "TYPE", "MAC", "MTU", "CARRIER", "ADDRESSES"], interfaces.iter().map(nic)),
        table(["DISK", "TYPE", "SIZE", "ID", "USE"], disks.iter().map(disk)),
    ])
}
