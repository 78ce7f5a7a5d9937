//! What OLM operators need of hosts and clusters. The figures and rule names come from the table of operators.

use std::sync::LazyLock;

use formwork_api::{
    installer::catalog::{OperatorRequirements, PreflightRequirements, Quantities, Requirements, RoleRequirements},
    vocabulary::{Architecture, EncryptionMode, Role},
};

use super::{Check, Gate, Outcome};
use crate::{
    Config,
    catalog::{
        feature,
        olm::{self, Chosen, Extra, Operator, Rule},
        requirements::Profile,
    },
    model::{Cluster, ClusterState, Host, hardware::Hardware},
};

pub const CATEGORY: &str = "operators";

/// A check that always passes, as GPUs are checked by their own operators. Red Hat's web UI shows its message as a
/// notice, so it has one only when there is something to say.
pub(super) const GPU_NOTICE: &str = "openshift-ai-gpu-requirements-satisfied";

const fn check(id: &'static str) -> Check {
    Check { id, category: CATEGORY, gate: Gate::Ready, passed: "The operator's needs are met." }
}

pub fn host_checks() -> &'static [Check] {
    static CHECKS: LazyLock<Vec<Check>> = LazyLock::new(|| olm::all().iter().map(|it| check(&it.check)).collect());
    &CHECKS
}

pub fn cluster_checks() -> &'static [Check] {
    static CHECKS: LazyLock<Vec<Check>> = LazyLock::new(|| {
        let notice =
            Check { passed: "No GPU operator is chosen, so OpenShift AI will use no GPU.", ..check(GPU_NOTICE) };
        let mut checks = [host_checks(), &[notice]].concat();
        checks.sort_by_key(|check| check.id);
        checks
    });
    &CHECKS
}

/// The check [`GPU_NOTICE`], if OpenShift AI is chosen without an operator for GPUs.
pub(super) fn gpu_notice(operators: &[Chosen]) -> Option<&'static Check> {
    let has_ai = operators.iter().any(|chosen| chosen.operator.name == "openshift-ai");
    if !has_ai || operators.iter().any(|chosen| chosen.operator.gpu_vendor.is_some()) {
        return None;
    }
    cluster_checks().iter().find(|check| check.id == GPU_NOTICE)
}

pub(super) fn check_of(checks: &'static [Check], operator: &Operator) -> Option<&'static Check> {
    checks.iter().find(|check| check.id == operator.check)
}

fn role_extra<'a>(operator: &'a Operator, cluster: &Cluster, role: Role) -> Option<&'a Extra> {
    match role {
        Role::Master if cluster.has_one_control_plane() => operator.single_node.as_ref().or(operator.master.as_ref()),
        Role::Master => operator.master.as_ref(),
        Role::Worker | Role::AutoAssign => operator.worker.as_ref(),
        Role::Arbiter => None,
    }
}

/// With no workers the control plane stores the data; otherwise only workers do.
pub fn stores_data(state: &ClusterState, role: Role) -> bool {
    let compact = state.with_role(Role::Worker).next().is_none();
    if compact { role != Role::Worker } else { role == Role::Worker }
}

/// The size that a storage operator's disk must have, with what the other operators will keep on it.
pub fn spare_disk_gb(state: &ClusterState, operators: &[Chosen]) -> u64 {
    let sizes = operators.iter().filter_map(|chosen| chosen.operator.spare_disk_gb.as_ref());
    sizes.map(|gb| if state.cluster().has_one_control_plane() { gb.single_node } else { gb.multi_node }).sum()
}

fn runs_workloads(state: &ClusterState, role: Role) -> bool {
    matches!(role, Role::Worker | Role::AutoAssign) || (role == Role::Master && state.masters_schedulable())
}

fn pci_ids(hardware: &Hardware) -> impl Iterator<Item = String> {
    let gpus = hardware.inventory.gpus.iter().map(|gpu| (&gpu.vendor_id, &gpu.device_id));
    let nics = hardware.inventory.interfaces.iter().map(|nic| (&nic.vendor, &nic.product));
    let bare = |id: &str| id.trim_start_matches("0x").to_ascii_lowercase();
    gpus.chain(nics).map(move |(vendor, device)| format!("{}:{}", bare(vendor), bare(device)))
}

fn has_gpu(host: &Host, vendor: &str) -> bool {
    let mut gpus = host.hardware.iter().flat_map(|hardware| &hardware.inventory.gpus);
    gpus.any(|gpu| gpu.vendor_id.trim_start_matches("0x").eq_ignore_ascii_case(vendor))
}

/// The cores and MiB that `operator` adds to `host` in `role`.
pub(crate) fn extra(
    operator: &Operator,
    state: &ClusterState,
    operators: &[Chosen],
    host: &Host,
    role: Role,
) -> (u32, u64) {
    let cluster = state.cluster();
    let ceph = operator.rules.contains(&Rule::Ceph);
    if (ceph && !stores_data(state, role))
        || (operator.rules.contains(&Rule::SpareDisk) && !runs_workloads(state, role))
    {
        return (0, 0);
    }
    let compact = ceph && role != Role::Worker;
    let Some(base) = role_extra(operator, cluster, if compact { Role::Master } else { role }) else { return (0, 0) };
    let mut cores = base.cores;
    let mut ram_mib = base.ram_mib(&cluster.version);
    if let Some(each) = &operator.per_spare_disk {
        let disks = host.spare_disks(spare_disk_gb(state, operators)).count().max(compact.into()) as u32;
        cores += each.cores * disks;
        ram_mib += each.ram_mib(&cluster.version) * u64::from(disks);
    }
    if !operator.devices.is_empty() && (role != Role::Master || cluster.has_one_control_plane()) {
        ram_mib += 1024
            * host.hardware.iter().flat_map(|it| pci_ids(it)).filter(|id| operator.devices.contains(id)).count() as u64;
    }
    (cores, ram_mib)
}

pub(crate) fn host_outcome(
    operator: &Operator,
    state: &ClusterState,
    operators: &[Chosen],
    host: &Host,
    role: Role,
) -> Outcome {
    if operator.rules.is_empty() || host.day2 {
        return Outcome::Pass;
    }
    let Some(hardware) = &host.hardware else { return Outcome::pending("Waiting for the host's inventory.") };
    let name = &operator.name;
    let cluster = state.cluster();
    let needs_disk = |gb: u64| {
        let size = if gb == 0 { String::new() } else { format!(" of {gb} GB or more") };
        let fault =
            || format!("{name} needs an HDD or SSD{size} beside the install disk, and the host has none. Attach one.");
        host.spare_disks(gb).next().is_none().then(fault)
    };
    let fault = |rule: &Rule| match rule {
        Rule::FitsAlone => {
            let (cores, ram_mib) = extra(operator, state, operators, host, role);
            let own_cores = hardware.cores();
            let own_mib = hardware.usable_bytes() >> 20;
            (own_cores < cores || own_mib < ram_mib).then(|| {
                format!("{name} alone needs {cores} cores and {ram_mib} MiB, and the host has {own_cores} and {own_mib} MiB. Use a larger host, or drop the operator.")
            })
        }
        Rule::Virtualization if role == Role::Arbiter => None,
        Rule::Virtualization => {
            let mut flags = hardware.inventory.cpu.iter().flat_map(|cpu| &cpu.flags);
            if !flags.any(|flag| flag == "vmx" || flag == "svm") && hardware.architecture() != Some(Architecture::Arm64)
            {
                return Some(format!(
                    "{name} needs the CPU flag vmx or svm, and the host has neither. Turn virtualization on in its firmware."
                ));
            }
            // These versions keep virtual machines on a disk of their own.
            let own_storage =
                cluster.has_one_control_plane() && cluster.version.at_least(4, 10) && !cluster.version.at_least(4, 12);
            own_storage.then(|| needs_disk(54)).flatten()
        }
        Rule::SpareDisk => runs_workloads(state, role).then(|| needs_disk(spare_disk_gb(state, operators))).flatten(),
        Rule::Ceph if host.role == Role::AutoAssign && state.hosts.len() > 3 => Some(format!(
            "With {name} and more than three hosts, roles decide which hosts store data. Set this host's role."
        )),
        Rule::Ceph => stores_data(state, role).then(|| needs_disk(spare_disk_gb(state, operators))).flatten(),
        Rule::NoSecureBoot => {
            let on = hardware.inventory.boot.as_ref().is_some_and(|boot| boot.secure_boot_state == "Enabled");
            let fault =
                || format!("{name} loads kernel modules that Secure Boot refuses. Turn it off in the host's firmware.");
            (on && operator.gpu_vendor.as_ref().is_none_or(|vendor| has_gpu(host, vendor))).then(fault)
        }
        Rule::TwoWorkers => None,
    };
    operator.rules.iter().find_map(fault).map_or(Outcome::Pass, Outcome::Fail)
}

pub(super) fn cluster_outcome(
    operator: &Operator,
    state: &ClusterState,
    operators: &[Chosen],
    config: &Config,
) -> Outcome {
    let name = &operator.name;
    let cluster = state.cluster();
    let mut faults = Vec::new();
    if !feature::is_available(&operator.feature, cluster.feature_target()) {
        faults.push(format!(
            "{name} is not available in OpenShift {} on this architecture and platform",
            cluster.version
        ));
    }
    if let Some(from) = operator
        .multi_node_from
        .as_ref()
        .filter(|from| cluster.version.series() < from.series() && !cluster.has_one_control_plane())
    {
        faults.push(format!("{name} runs on more than one node only from OpenShift {from}"));
    }
    let workers = state.with_role(Role::Worker).count();
    if operator.rules.contains(&Rule::TwoWorkers) && !cluster.has_one_control_plane() && workers < 2 {
        faults.push(format!("{name} needs 2 workers, and the cluster has {workers}"));
    }
    if operator.rules.contains(&Rule::Ceph) {
        let gb = spare_disk_gb(state, operators);
        let storing = |host: &&Host| stores_data(state, host.effective_role()) && host.spare_disks(gb).next().is_some();
        let found = state.hosts.hosts().filter(storing).count();
        let kind = if workers == 0 { "control-plane hosts" } else { "workers" };
        if found < 3 {
            faults.push(format!("{name} needs 3 {kind} with a spare disk of {gb} GB, and the cluster has {found}"));
        }
    }
    if let Some(vendor) = operator.gpu_vendor.as_ref().filter(|_| !config.gpu_optional_for.contains(name))
        && !state.hosts.hosts().any(|host| runs_workloads(state, host.effective_role()) && has_gpu(host, vendor))
    {
        faults
            .push(format!("{name} needs a GPU of PCI vendor {vendor} in a host that runs workloads, and none has one"));
    }
    Outcome::of_faults(faults, "Add what it needs, or drop the operator.")
}

fn in_words(rule: &Rule) -> Option<&'static str> {
    match rule {
        Rule::FitsAlone => None,
        Rule::Virtualization => Some("A CPU with virtualization turned on"),
        Rule::SpareDisk => Some("An HDD or SSD beside the install disk, on each host that runs workloads"),
        Rule::Ceph => {
            Some("Three hosts with an HDD or SSD beside the install disk, and more cores and memory for each such disk")
        }
        Rule::NoSecureBoot => Some("Secure Boot turned off"),
        Rule::TwoWorkers => Some("Two workers, unless the cluster is a single node"),
    }
}

/// What a cluster's roles need, and what each operator would add.
pub fn preflight_requirements(cluster: &Cluster, config: &Config) -> PreflightRequirements {
    let by_role = |needs: &dyn Fn(Role) -> Requirements| RoleRequirements {
        master: needs(Role::Master),
        worker: needs(Role::Worker),
    };
    let base = |role: Role| {
        let figures = config.requirements.figures(&cluster.version, Profile::of(cluster, role, None, config));
        let tpm_enabled_in_bios = cluster.spec.openshift().encryption.mode_for(role) == Some(EncryptionMode::Tpm);
        Requirements { quantitative: Quantities { tpm_enabled_in_bios, ..figures }, qualitative: Vec::new() }
    };
    let of_operator = |operator: &Operator| OperatorRequirements {
        operator_name: operator.name.clone(),
        dependencies: operator.needs(cluster.has_one_control_plane()).map(|needed| needed.name.clone()).collect(),
        requirements: by_role(&|role| {
            let extra = role_extra(operator, cluster, role).map(|extra| (extra.cores, extra.ram_mib(&cluster.version)));
            let (cpu_cores, ram_mib) = extra.unwrap_or_default();
            let qualitative = operator.rules.iter().filter_map(in_words).map(Into::into).collect();
            Requirements { quantitative: Quantities { cpu_cores, ram_mib, ..Quantities::default() }, qualitative }
        }),
    };
    let operators = if cluster.traits().has_olm { olm::all() } else { &[] }.iter();
    PreflightRequirements { ocp: by_role(&base), operators: operators.map(of_operator).collect() }
}
