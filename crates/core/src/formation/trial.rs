//! Trials of links: what each host is asked to prove, and what its report means.

use std::{collections::BTreeSet, net::IpAddr};

use formwork_api::{
    formation::Purpose,
    node::{
        spec::Vip,
        wiring::{Attachment, Shortfall, TRIAL_SECONDS, Trial, TrialReport},
    },
    vocabulary::{ClusterStatus, PreparationStatus, Severity},
};
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use super::{Seat, Standing, allocate};
use crate::{
    Context, Problems,
    cluster::ClusterState,
    deadline::{Watch, spoken},
    host::{Host, HostKey},
    json_text,
    value::last_words,
};

/// Ends before an agent that hears nothing undoes its trial, so that nothing is kept which the host has let go.
pub(super) const PATIENCE: SignedDuration = SignedDuration::from_secs(TRIAL_SECONDS as i64 - 5);
/// Each host proves its paths to this many others. They follow it in a ring, so that every switch port is tried.
const MOST_PEERS: usize = 32;
const SPARES: usize = 32;

fn named(mut trial: Trial, since: Timestamp) -> Trial {
    let digest = ring::digest::digest(&ring::digest::SHA256, json_text(&(&trial, since)).as_bytes());
    trial.id = hex::encode(&digest.as_ref()[..8]);
    trial
}

/// The trial of a seat whose addresses, like these VIPs, nobody should have yet.
pub(super) fn of_seat(
    seat: &Seat,
    wiring: Vec<Attachment>,
    vips: &[Vip],
    peers: Vec<(Purpose, IpAddr)>,
    together: bool,
) -> Trial {
    let taken: BTreeSet<IpAddr> = seat.all_addresses().map(|(_, address)| address).collect();
    let mut spares = Vec::new();
    for (&purpose, all) in &seat.addresses {
        for own in all.iter().filter(|own| seat.allotted.contains(&own.addr())) {
            let near = allocate::free(own.trunc(), allocate::number(*own), &taken).take(SPARES);
            spares.extend(near.map(|address| (purpose, address)));
        }
    }
    let claims = seat.all_addresses().chain(vips.iter().map(|vip| (Purpose::Mgmt, vip.address))).collect();
    named(Trial { id: String::new(), wiring, claims, spares, peers, together }, seat.since)
}

pub(super) fn silence(host: &Host) -> String {
    format!(
        "{} did not report on its trial within {}, and its links go back as they were",
        host.name(),
        spoken(PATIENCE)
    )
}

/// `eth1`, or `eth1 (VLAN 20)`.
fn link_name(attachment: &Attachment) -> String {
    match attachment.vlan {
        0 => attachment.interface.clone(),
        vlan => format!("{} (VLAN {vlan})", attachment.interface),
    }
}

impl ClusterState {
    /// What a host is to hold and prove just now, if anything.
    pub fn trial_of(&self, host: &Host) -> Option<Trial> {
        let seat = host.seat.as_ref()?;
        let founding = self.cluster().status == ClusterStatus::Preparing && self.formation().is_some();
        let wiring = || self.cluster().wiring_of(host);
        match (&host.join, seat.phase()) {
            _ if founding => {
                let peers = self.peers(seat, Purpose::ALL, |_, _| true);
                Some(of_seat(seat, wiring(), &self.cluster().held_vips(), peers, true))
            }
            // A joiner's peers are fixed when it is approved, so that one falling silent does not begin another trial.
            (Some(join), None) => Some(of_seat(seat, wiring(), &[], join.peers.clone(), false)),
            _ => self.late_trial(host).or_else(|| self.mtu_trial(host)),
        }
    }

    /// Members do not come or go meanwhile.
    pub(super) fn refuse_during_trial(&self, problems: &mut Problems) {
        if self.mtu_on_trial().is_some() || self.formation_on_trial().is_some() {
            problems.invalid("", "a change to the networks is on trial: wait for it");
        }
    }

    fn mtu_trial(&self, host: &Host) -> Option<Trial> {
        let change = self.cluster().install.growth.mtu_change.as_ref().filter(|change| change.refusal.is_empty())?;
        let seat = host.seat.as_ref().filter(|seat| seat.standing == Standing::Member)?;
        let mut wiring = self.cluster().wiring_of(host);
        for attachment in wiring.iter_mut().filter(|attachment| attachment.purpose == change.purpose) {
            attachment.mtu = attachment.mtu.max(change.mtu);
        }
        // A lower MTU is not tried, since pods still send larger packets; only the server must hear from every member.
        let raised = wiring.iter().any(|it| it.purpose == change.purpose && it.mtu == change.mtu);
        let peers = self.peers(seat, &[change.purpose], |_, seat| raised && seat.standing == Standing::Member);
        let (id, claims, spares) = Default::default();
        Some(named(Trial { id, wiring, claims, spares, peers, together: true }, change.since))
    }

    pub(super) fn peers(
        &self,
        own: &Seat,
        purposes: &[Purpose],
        counts: impl Fn(&Host, &Seat) -> bool,
    ) -> Vec<(Purpose, IpAddr)> {
        let others = self.seated().filter(|(host, seat)| seat.slot != own.slot && counts(host, seat));
        let mut others: Vec<&Seat> = others.map(|(_, seat)| seat).collect();
        others.sort_by_key(|seat| seat.slot.wrapping_sub(own.slot));
        let addresses = others.into_iter().take(MOST_PEERS).flat_map(Seat::all_addresses);
        addresses.filter(|(purpose, _)| purposes.contains(purpose)).collect()
    }

    /// A host's trial and its report on it, once that is in.
    pub(super) fn outcome<'a>(&self, host: &'a Host) -> Option<(Trial, &'a TrialReport)> {
        let report = host.reports.trial.as_ref()?;
        self.trial_of(host).filter(|trial| trial.id == report.id).map(|trial| (trial, report))
    }

    pub(super) fn shortfall(&self, host: &Host, wiring: &[Attachment], shortfall: &Shortfall) -> String {
        let Shortfall { purpose, peer, wanted, passed } = shortfall;
        let link = wiring.iter().find(|it| it.purpose == *purpose).map(link_name).unwrap_or_default();
        let owner = self.seated().find(|(_, seat)| seat.all_addresses().any(|(_, own)| own == *peer));
        let (name, other) = (host.name(), owner.map(|(host, _)| host.name()).unwrap_or_default());
        match passed {
            0 => format!(
                "{name} gets no answer from {other} at {peer} on {link}, which is for {purpose}. Check the cable, and \
                 that the switch ports carry that network"
            ),
            _ => format!(
                "{purpose} needs packets of {wanted} bytes, and only {passed} pass from {name} on {link} to {other} at \
                 {peer}. Raise the MTU of the switch ports between them"
            ),
        }
    }

    /// Notes all that a report holds against its trial, each at the field of an approval that would mend it.
    pub(super) fn faults(&self, host: &Host, trial: &Trial, report: &TrialReport, problems: &mut Problems) {
        let (name, links) = (host.name(), host.seat.as_ref().map_or(&[][..], |seat| &seat.links));
        let field = |purpose: Purpose| {
            let index = links.iter().position(|link| link.purposes.contains(&purpose)).unwrap_or_default();
            format!("links[{index}].interface")
        };
        let link =
            |purpose: Purpose| trial.wiring.iter().find(|it| it.purpose == purpose).map(link_name).unwrap_or_default();
        if let Some(fault) = &report.fault {
            problems.invalid("links", format!("{name} cannot set up its links: {}", last_words(fault)));
        }
        let claimed =
            report.answered.iter().filter(|(purpose, address, _)| trial.claims.contains(&(*purpose, *address)));
        for (purpose, address, mac) in claimed {
            let at = if *purpose == Purpose::Mgmt { "mgmt.address".into() } else { field(*purpose) };
            let (link, mac) = (link(*purpose), last_words(mac));
            problems.invalid(
                &at,
                format!("{address} is in use: {mac} answers {name} for it on {link}, which is for {purpose}"),
            );
        }
        for &purpose in &report.no_carrier {
            problems.invalid(&field(purpose), format!("{} of {name}, for {purpose}, has no carrier", link(purpose)));
        }
        for shortfall in &report.shortfalls {
            problems.invalid(&field(shortfall.purpose), self.shortfall(host, &trial.wiring, shortfall));
        }
    }

    /// Other addresses for those that Formwork chose and a stranger turned out to have, if there are any to be had.
    pub(super) fn readdressed(&self, host: &Host, seat: &Seat, report: &TrialReport) -> Option<Seat> {
        let answered: BTreeSet<IpAddr> = report.answered.iter().map(|(_, address, _)| *address).collect();
        let taken = self.owners(host.key).into_keys().chain(answered.iter().copied()).collect();
        let mut next = seat.clone();
        for own in next.addresses.values_mut().flatten().filter(|own| answered.contains(&own.addr())) {
            if next.allotted.remove(&own.addr()) {
                let address = allocate::free(own.trunc(), allocate::number(*own), &taken).next()?;
                *own = IpNet::new(address, own.prefix_len()).ok()?;
                next.allotted.insert(address);
            }
        }
        (next != *seat).then_some(next)
    }

    pub(super) fn judge_seats(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        let founding = self.cluster().status == ClusterStatus::Preparing
            && self.cluster().install.preparation != PreparationStatus::Failed;
        let proving = self
            .seated()
            .filter(|(host, seat)| seat.standing == Standing::Proving && (founding || host.join.is_some()));
        let mut failures = Problems::default();
        for key in proving.map(|(host, _)| host.key).collect::<Vec<HostKey>>() {
            let Ok(host) = self.hosts.get(key).map(|member| member.host.clone()) else { continue };
            let (Some(seat), mut problems) = (&host.seat, Problems::default()) else { continue };
            match self.outcome(&host) {
                Some((trial, report)) => match self.readdressed(&host, seat, report) {
                    Some(next) => {
                        self.change_seat(key, context, |seat| *seat = next);
                        continue;
                    }
                    None => self.faults(&host, &trial, report, &mut problems),
                },
                None if watch.passed(seat.since, PATIENCE) => problems.invalid("", silence(&host)),
                None => continue,
            }
            if problems.is_empty() {
                context.host_event(&host, "host_links_proven", Severity::Info, "its links passed their trial.");
                let standing = if founding { Standing::Member } else { Standing::Queued };
                self.change_seat(key, context, |seat| seat.standing = standing);
            } else if founding {
                problems.iter().for_each(|problem| failures.invalid("", format!("{}.", problem.message)));
            } else {
                self.refuse_join(key, problems, context);
            }
        }
        if !failures.is_empty() {
            let install = &mut self.edit(context.now).install;
            install.preparation = PreparationStatus::Failed;
            install.preparation_reason = last_words(&failures.to_string().replace('\n', " "));
        }
    }
}
