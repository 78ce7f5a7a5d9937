//! Faults of what a machine has: its disks, its memory, its kernel's tables and its clock.

use formwork_api::node::vitals::{Defect, DiskUse, NodeService};

use crate::{
    case::{Case, Found},
    words::size,
};

pub fn examine(case: &mut Case<'_>) {
    for (place, defect) in case.defects() {
        let Some(mut found) = describe(case.name(place), defect) else { continue };
        let is_of_etcd = matches!(
            defect,
            Defect::DiskFull { used_for: DiskUse::Etcd, .. }
                | Defect::DiskFailing { used_for: DiskUse::Etcd, .. }
                | Defect::DiskSlow { used_for: DiskUse::Etcd, .. }
        );
        let witnesses = [NodeService::Etcd, NodeService::Containerd, NodeService::Kubelet];
        found.evidence.extend(case.words_of(&[place], &witnesses));
        found.evidence.extend(kubelets_words(case, place));
        case.add(&[place], if is_of_etcd { "etcd" } else { "nodes" }, found);
        case.explain(&[place], NodeService::ALL);
        if matches!(defect, Defect::TooManyConnections { .. }) {
            case.gone.insert(place);
        }
    }
    for place in case.places() {
        let Some(fault) = &case.member(place).clock_fault else { continue };
        let name = case.name(place);
        let found = Found {
            summary: format!("The clock of {name} is wrong"),
            advice: format!("Give {name} an NTP server. Certificates and tokens fail where clocks disagree."),
            evidence: vec![format!("Formwork: {fault}")],
        };
        case.add(&[place], "nodes", found);
        case.explain(&[place], NodeService::ALL);
    }
}

fn kubelets_words(case: &Case<'_>, place: usize) -> Vec<String> {
    let words = |defect: &Defect| match defect {
        Defect::NodeCondition { condition, message } => {
            Some(format!("kubelet on {} ({condition}): {message}", case.name(place)))
        }
        _ => None,
    };
    case.vitals(place).into_iter().flat_map(|vitals| &vitals.defects).filter_map(words).collect()
}

fn disk(used_for: DiskUse, path: &str, name: &str) -> String {
    let whose = match used_for {
        DiskUse::Etcd => "etcd's data",
        DiskUse::Images => "the images",
        DiskUse::Pods => "the pods' files",
        DiskUse::Logs => "the pods' logs",
        DiskUse::Agent => "the agent's files",
    };
    format!("The disk with {whose} on {name} ({path})")
}

fn describe(name: &str, defect: &Defect) -> Option<Found> {
    let (summary, advice, evidence) = match defect {
        Defect::DiskFull { used_for, path, free_bytes, lacks_inodes } => (
            format!("{} is full", disk(*used_for, path, name)),
            "Make the disk larger, or delete files of other programs from it. Delete nothing in `etcd`, `volumes` or \
             `kept` of the agent's state directory. The node then recovers by itself."
                .into(),
            match lacks_inodes {
                true => format!("{path} has run out of inodes"),
                false => format!("{path} has {} free", size(*free_bytes)),
            },
        ),
        Defect::DiskFailing { used_for, path, error } => (
            format!("{} cannot be written", disk(*used_for, path, name)),
            format!("Read the kernel's log on {name} for errors of that disk. Copy it before you repair it, and then mount it for writing."),
            format!("a write in {path} fails: {error}"),
        ),
        Defect::DiskSlow { used_for, path, sync_millis } => (
            format!("{} is too slow", disk(*used_for, path, name)),
            format!("Find what else writes to that disk, and read the kernel's log on {name}. etcd needs a sync in about 10 ms."),
            format!("a small write in {path} takes {sync_millis} ms or more to sync"),
        ),
        Defect::MemoryShort { available_bytes } => (
            format!("Host {name} has run out of memory"),
            format!("Find what uses it with `kubectl top pods -A`, and give those pods limits; or give {name} more memory."),
            format!("{} is available", size(*available_bytes)),
        ),
        Defect::TooManyProcesses { most } => (
            format!("Host {name} has run out of process ids"),
            "Find the pod or program that starts them. `podPidsLimit` in `kubernetes.kubelet` holds each pod to a share."
                .into(),
            format!("nearly all of {most} are in use"),
        ),
        Defect::TooManyConnections { most } => (
            format!("The connection table of {name} is full"),
            format!("Raise net.netfilter.nf_conntrack_max on {name}, and find what opens so many connections."),
            format!("nearly all of {most} entries are in use, so new connections are dropped"),
        ),
        _ => return None,
    };
    Some(Found { summary, advice, evidence: vec![format!("host {name}: {evidence}")] })
}
