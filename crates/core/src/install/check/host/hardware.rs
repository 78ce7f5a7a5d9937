//! Checks of a host's hardware, name and agent.

use formwork_api::{
    installer::catalog::Quantities,
    vocabulary::{Architecture, EncryptionMode, PlatformType, Role},
};

use super::{Outcome, Place, Subject, Verdict, only_if, pass_if};
use crate::{
    catalog::requirements::Profile,
    disk,
    model::{Host, hardware::Hardware},
    value::{Platform, host_name, listed},
};

const MIB: u64 = 1024 * 1024;
/// Firmware keeps a little of the memory that is fitted.
const TOLERANCE_MIB: u64 = 100;

pub(super) fn has_inventory(subject: &Subject<'_>) -> Verdict {
    Ok(Outcome::require(subject.host.hardware.is_some(), || match &subject.host.reports.inventory_fault {
        Some(fault) => format!("The host's agent could not read its hardware, and ended with {fault}"),
        None => "The host has not reported its hardware yet. If this lasts, read its agent's log.".into(),
    }))
}

fn not_truncated(subject: &Subject<'_>, kind: &str, consequence: &str) -> Verdict {
    let truncation = subject.hardware()?.inventory.truncation.as_ref().filter(|truncation| truncation.kind == kind);
    Ok(truncation.map_or(Outcome::Pass, |truncation| {
        let reasons = listed(&truncation.reasons);
        Outcome::Fail(format!(
            "The inventory was too large, so {consequence} ({reasons}). Detach devices that the host does not need."
        ))
    }))
}

pub(super) fn not_fully_truncated(subject: &Subject<'_>) -> Verdict {
    not_truncated(subject, "full", "none of it arrived")
}

pub(super) fn not_partly_truncated(subject: &Subject<'_>) -> Verdict {
    not_truncated(subject, "partial", "some of it is missing")
}

fn least(subject: &Subject<'_>) -> Quantities {
    let Ok(cluster) = subject.cluster() else { return subject.needs.clone() };
    let profile = |role: Role| Profile::of(cluster, role, subject.host.hardware.as_deref(), subject.config);
    let arbiter = (subject.host.effective_role() == Role::Arbiter).then_some(Role::Arbiter);
    let profiles: Vec<Profile> = [Role::Master, Role::Worker].into_iter().chain(arbiter).map(profile).collect();
    subject.config.requirements.least(&cluster.version, &profiles)
}

pub(super) fn least_cores(subject: &Subject<'_>) -> Verdict {
    let found = subject.hardware()?.cores();
    let needed = least(subject).cpu_cores;
    Ok(Outcome::require(found >= needed, || {
        format!("The host has {found} CPU cores, and any role needs {needed}. Give it more, or remove the host.")
    }))
}

pub(crate) fn enough_memory(hardware: &Hardware, needed_mib: u64) -> bool {
    hardware.memory_bytes() / MIB + TOLERANCE_MIB >= needed_mib
}

pub(super) fn least_memory(subject: &Subject<'_>) -> Verdict {
    let hardware = subject.hardware()?;
    let needed = least(subject).ram_mib;
    // The kernel's own count leaves out what it reserved at boot.
    let counted_by_kernel = hardware.inventory.memory.as_ref().is_some_and(|it| it.physical_bytes_method == "meminfo");
    Ok(Outcome::require(enough_memory(hardware, if counted_by_kernel { needed - needed / 50 } else { needed }), || {
        let found = hardware.memory_bytes() / MIB;
        format!("The host has {found} MiB of memory, and any role needs {needed} MiB. Add memory, or remove the host.")
    }))
}

/// "a master", or "a master with the operators a, b".
fn role_in_words(subject: &Subject<'_>) -> String {
    let role = match subject.host.effective_role() {
        Role::Master if subject.cluster().is_ok_and(|cluster| cluster.is_single_node_openshift()) => "a single node",
        Role::Master => "a master",
        Role::Arbiter => "an arbiter",
        Role::Worker | Role::AutoAssign => "a worker",
    };
    match subject.place {
        Place::Cluster { operators: operators @ [_, ..], .. } => {
            format!("{role} with the operators {}", listed(operators.iter().map(|chosen| &chosen.operator.name)))
        }
        _ => role.to_owned(),
    }
}

pub(super) fn role_cores(subject: &Subject<'_>) -> Verdict {
    subject.state()?;
    let found = subject.hardware()?.cores();
    let needed = subject.needs.cpu_cores;
    Ok(Outcome::require(found >= needed, || {
        let role = role_in_words(subject);
        let other = if found >= least(subject).cpu_cores { "another role" } else { "remove the host" };
        format!("The host has {found} CPU cores, and {role} needs {needed}. Give it more, or {other}.")
    }))
}

pub(super) fn role_memory(subject: &Subject<'_>) -> Verdict {
    subject.state()?;
    let hardware = subject.hardware()?;
    let needed = subject.needs.ram_mib;
    Ok(Outcome::require(enough_memory(hardware, needed), || {
        let found = hardware.memory_bytes() / MIB;
        let role = role_in_words(subject);
        let other =
            if enough_memory(hardware, least(subject).ram_mib) { "give it another role" } else { "remove the host" };
        format!("The host has {found} MiB of memory, and {role} needs {needed} MiB. Add memory, or {other}.")
    }))
}

pub(super) fn has_disk(subject: &Subject<'_>) -> Verdict {
    let host = subject.host;
    let hardware = subject.hardware()?;
    let needed = subject.needs.disk_size_gb;
    pass_if(host.installation_disk().is_some())?;
    let disks = &hardware.inventory.disks;
    if disks.is_empty() {
        return Ok(Outcome::Error(format!("The host reports no disk. Attach one of {needed} GB or more.")));
    }
    if let Some(Err(why)) = disk::asked_for(host, hardware, subject.place.cluster()) {
        return Ok(Outcome::Fail(format!(
            "{why}. Correct the file or override that names it, or choose the host's disk with disks_selected_config."
        )));
    }
    let faults = disks.iter().map(|disk| match disk.installation_eligibility.not_eligible_reasons.as_slice() {
        [] => format!("{} is removable, and is used only if it is chosen", disk.name),
        reasons => reasons.join("; "),
    });
    Ok(Outcome::of_faults(faults, &format!("Attach a fixed disk of {needed} GB or more.")))
}

/// The manufacturer that a platform's machines report, if this host reports another.
pub fn suits_platform_of(hardware: &Hardware, platform: &Platform) -> Result<(), &'static str> {
    let wanted = match platform.kind {
        PlatformType::Vsphere => "VMware, Inc.",
        PlatformType::Nutanix => "Nutanix",
        PlatformType::External if platform.is_oci() => "OracleCloud.com",
        _ => return Ok(()),
    };
    if hardware.manufacturer() == wanted { Ok(()) } else { Err(wanted) }
}

pub(super) fn suits_platform(subject: &Subject<'_>) -> Verdict {
    let cluster = subject.cluster()?;
    let hardware = subject.hardware()?;
    // OpenShift takes later hosts of any architecture. A Kubernetes cluster has one release, built for one.
    let may_differ = subject.host.day2 && !subject.host.is_joiner();
    let foreign = |own: &Architecture| ![*own, Architecture::Multi].contains(&cluster.architecture) && !may_differ;
    if let Some(own) = hardware.architecture().filter(foreign) {
        let wanted = cluster.architecture;
        return Ok(Outcome::Fail(format!(
            "The host is {own}, and the cluster's release is for {wanted}. Remove the host, or create a cluster for {own}."
        )));
    }
    Ok(suits_platform_of(hardware, &cluster.spec.platform).map_or_else(
        |wanted| {
            let found = hardware.manufacturer();
            let kind = cluster.spec.platform.kind;
            Outcome::Fail(format!("The host is made by {found:?}, and the platform {kind} takes only {wanted:?}. Change the platform, or remove the host."))
        },
        |()| Outcome::Pass,
    ))
}

pub(super) fn can_encrypt(subject: &Subject<'_>) -> Verdict {
    let host = subject.host;
    let encryption = &subject.cluster()?.spec.openshift().encryption;
    let undecided =
        host.effective_role() == Role::AutoAssign && Role::ALL.iter().any(|&it| encryption.mode_for(it).is_some());
    let mode = host.encryption(encryption).map(|(mode, _)| mode);
    only_if(mode.is_some() || undecided)?;
    let hardware = subject.hardware()?;
    Ok(match mode.ok_or(Outcome::pending("Waiting for the host's role."))? {
        EncryptionMode::Tpm => Outcome::require(hardware.inventory.tpm_version == "2.0", || {
            let found = Some(hardware.inventory.tpm_version.as_str()).filter(|it| !matches!(*it, "" | "none"));
            let found = found.map_or("no TPM".to_owned(), |version| format!("TPM {version}"));
            format!("The host has {found}, and disk encryption needs TPM 2.0. Turn it on in the firmware, or use tang.")
        }),
        EncryptionMode::Tang => {
            let report =
                host.reports.tang.as_ref().ok_or(Outcome::pending("Waiting for the host to try the tang servers."))?;
            Outcome::require(report.is_success, || {
                let servers = listed(
                    host.encryption(encryption)
                        .iter()
                        .flat_map(|(_, servers)| servers)
                        .map(|it| crate::value::without_logins(&it.url)),
                );
                format!(
                    "The host could not get a signed answer from each of the tang servers {servers}. Check their URLs and the way there."
                )
            })
        }
    })
}

pub(super) fn name_unique(subject: &Subject<'_>) -> Verdict {
    let state = subject.state()?;
    let _ = subject.hardware()?;
    let name = subject.host.name();
    pass_if(!state.shares_name(&name))?;
    let others =
        state.hosts.hosts().filter(|other| other.key != subject.host.key && other.name().eq_ignore_ascii_case(&name));
    let others = listed(others.map(|other| other.key.id));
    Ok(Outcome::Fail(format!(
        "The name {name} is also that of host {others}. Rename one of them with `formwork host set --name`, or host_name."
    )))
}

pub(super) fn name_valid(subject: &Subject<'_>) -> Verdict {
    if subject.host.hardware.is_none() {
        return Ok(Outcome::Fail("The host has not reported its name yet.".into()));
    }
    Ok(host_name(&subject.host.name()).map_or_else(
        |fault| Outcome::Fail(format!("{fault}. Set one with `formwork host set --name`, or host_name.")),
        |_| Outcome::Pass,
    ))
}

pub(super) fn id_unique(subject: &Subject<'_>) -> Verdict {
    let Host { macs, twin_macs, offered_key, key, .. } = subject.host;
    if let Some(offered) = offered_key {
        return Ok(Outcome::Advice(format!(
            "An agent with another key, {}, has asked to be host {}. If this machine was set up anew, run `formwork host \
             approve-key`; if that is a clone, give it an id of its own.",
            offered.fingerprint(),
            key.id
        )));
    }
    only_if(!twin_macs.is_empty())?;
    Ok(Outcome::Fail(format!(
        "Two machines report under the id {}: one with the MACs {}, and one with {}. Give them different board serials or \
         system UUIDs, then delete this host so that both register again.",
        key.id,
        listed(macs),
        listed(twin_macs)
    )))
}

pub(super) fn disk_speed(subject: &Subject<'_>) -> Verdict {
    let disk = subject.host.install_disk.as_ref().ok_or(Outcome::Pass)?;
    let speed = subject.host.reports.disk_speeds.get(disk).ok_or(Outcome::Pass)?;
    Ok(Outcome::require(speed.exit_code == 0, || {
        format!(
            "Writing to {disk} failed or took too long (exit code {}). Choose another disk, or mend it and reset this check.",
            speed.exit_code
        )
    }))
}

pub(super) fn vsphere_uuids(subject: &Subject<'_>) -> Verdict {
    subject.state()?;
    let hardware =
        subject.host.hardware.as_ref().filter(|it| it.manufacturer() == "VMware, Inc.").ok_or(Outcome::Hidden)?;
    let bare = hardware.inventory.disks.iter().filter(|disk| disk.installation_eligibility.eligible && !disk.has_uuid);
    Ok(Outcome::of_faults(
        bare.map(|disk| format!("Disk {} has no UUID", disk.name)),
        "Set disk.EnableUUID to TRUE for this virtual machine.",
    ))
}

pub(super) fn agent(subject: &Subject<'_>) -> Verdict {
    let host = subject.host;
    let config = subject.config;
    only_if(host.progress.stage.is_none())?;
    Ok(match (!subject.traits().writes_system(), host.runs_own_agent()) {
        (true, true) => Outcome::Pass,
        // In a pool a host may be meant for a cluster of either kind.
        (false, true) if subject.state().is_err() => Outcome::Pass,
        (true, false) => Outcome::Fail(
            "The host runs the discovery image, which installs only OpenShift. Run `formwork agent` on it.".into(),
        ),
        (false, true) => Outcome::Fail(
            "The host runs `formwork agent`, which installs only Kubernetes. Boot it from the discovery image.".into(),
        ),
        (false, false) => Outcome::require(!config.upgrade_agent || host.agent_version == config.agent_image, || {
            let found = &host.agent_version;
            let wanted = &config.agent_image;
            format!(
                "The host runs the agent {found:?}, not {wanted}. It has been told to upgrade; if this lasts, check that it can pull that image."
            )
        }),
    })
}

pub(super) fn install_disk_not_skipped(subject: &Subject<'_>) -> Verdict {
    let skipped =
        subject.host.install_disk.as_ref().filter(|disk| subject.host.settings.skip_formatting.contains(*disk));
    Ok(skipped.map_or(Outcome::Pass, |disk| {
        Outcome::Fail(format!(
            "{disk} is both the install disk and one to be spared. Choose another install disk, or let it be formatted."
        ))
    }))
}

pub(super) fn skipped_disks_present(subject: &Subject<'_>) -> Verdict {
    let hardware = subject.hardware()?;
    let missing = subject.host.settings.skip_formatting.iter().filter(|id| hardware.disk(id).is_none());
    Ok(Outcome::of_faults(
        missing.map(|id| format!("{id} was to be spared, but the host no longer has it")),
        "It may be back under another id, and be wiped: review disks_skip_formatting.",
    ))
}
