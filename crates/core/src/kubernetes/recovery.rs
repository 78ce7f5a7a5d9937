//! Control-plane members that have lost etcd's data, and the recovery of a lost quorum from one that has it.

use formwork_api::{
    node::EtcdData,
    vocabulary::{HostStatus, Severity},
};
use jiff::Timestamp;

use crate::{
    Context, Refusal,
    model::{ClusterState, Host, HostKey, NODE_SILENCE, Standing},
    value::listed,
};

const RECOVERY_REFUSED: &str = "RECOVERY_REFUSED";

/// Some control-plane members lack their copy of the cluster's data.
pub struct DataLoss<'a> {
    pub summary: String,
    /// Never a step that could erase the last copy.
    pub advice: String,
    pub evidence: Vec<String>,
    /// Those that lack it and then, if the quorum has gone with them, the rest of the control plane.
    pub affected: Vec<&'a Host>,
}

/// The rest of a sentence about a host that lacks its data.
fn lack(data: EtcdData) -> Option<&'static str> {
    match data {
        EtcdData::InOrder => None,
        EtcdData::Missing => Some("is a member of etcd, and finds etcd's directory empty"),
        EtcdData::Foreign => Some("finds a restored snapshot or older data in etcd's directory, and not its own"),
        EtcdData::Rejoining => Some("has lost etcd's data, and is getting it from the other members as a learner"),
    }
}

impl Host {
    /// As it last said.
    fn etcd_data(&self) -> EtcdData {
        self.reports.node.as_ref().map(|facts| facts.etcd_data).unwrap_or_default()
    }

    /// Makes an event of a report that differs from the last.
    pub(crate) fn announce_etcd_data(&self, reported: EtcdData, context: &mut Context<'_>) {
        match lack(reported) {
            _ if reported == self.etcd_data() => {}
            Some(lack) => context.host_event(self, "etcd_data_lost", Severity::Critical, format!("{lack}.")),
            None => context.host_event(self, "etcd_data_regained", Severity::Info, "has etcd's data again."),
        }
    }
}

impl ClusterState {
    pub fn data_loss(&self, now: Timestamp) -> Option<DataLoss<'_>> {
        const MOUNT: &str =
            "If etcd's directory, `etcd` in the agent's state directory, is a disk of its own, mount it";
        let voters = self.voters(now);
        let (lacking, others): (Vec<&Host>, Vec<&Host>) = voters
            .iter()
            .map(|(host, _)| *host)
            .partition(|host| host.etcd_data() != EtcdData::InOrder && self.is_heard(host, now));
        if lacking.is_empty() {
            return None;
        }
        let has_quorum = voters.iter().any(|(_, serves)| *serves);
        let restored = lacking.iter().find(|host| host.etcd_data() == EtcdData::Foreign).map(|host| host.name());
        let (heard, silent): (Vec<&Host>, Vec<&Host>) = others.iter().partition(|host| self.is_heard(host, now));
        let advice = match heard.first().or(others.first()) {
            _ if has_quorum => format!(
                "The others have a quorum, so the data is copied from them by itself once they are all up. {MOUNT} again"
            ),
            Some(survivor) if !silent.is_empty() && others.len() * 2 > voters.len() => format!(
                "Start {}: the members that have the data are then a quorum, and it is copied from them by itself. Do \
                 not remove or reset them. Only if that cannot be done, run `formwork member recover {}`",
                listed(silent.iter().map(|host| host.name())),
                survivor.name()
            ),
            Some(survivor) => format!(
                "The data is still on {}, which must not be removed or reset. {MOUNT}, and the cluster goes on. If the \
                 data is gone for good, run `formwork member recover {}`",
                listed(others.iter().map(|host| host.name())),
                survivor.name()
            ),
            None => format!(
                "No member has the data, and none starts an empty cluster in its place. {MOUNT}, and the cluster goes on. \
                 If the data is gone for good, {}",
                match restored {
                    Some(name) => format!("go on from what is on {name} with `formwork member recover {name}`"),
                    None => "restore the newest snapshot that `formwork snapshot list` shows".into(),
                }
            ),
        };
        let evidence = |host: &&Host| Some(format!("host {} {}", host.name(), lack(host.etcd_data())?));
        Some(DataLoss {
            summary: format!("etcd has lost its data on {}", listed(lacking.iter().map(|host| host.name()))),
            advice,
            evidence: lacking.iter().filter_map(evidence).collect(),
            affected: if has_quorum { lacking } else { [lacking, others].concat() },
        })
    }

    /// Makes one surviving control-plane member the whole control plane. The others leave, and may join again.
    pub fn recover(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let now = context.now;
        let (host, seat) = self.member_seat(key, now)?;
        let name = host.name();
        let refuse = |fault: String| Err(Refusal::declined(RECOVERY_REFUSED, fault));
        // One that is joining or leaving may have a vote too, and one that is leaving has its data until it has left.
        let all = self.seated().filter(|(_, seat)| seat.is_in_control_plane()).map(|(host, _)| host);
        let able = all.clone().filter(|host| self.is_heard(host, now) && host.etcd_data() == EtcdData::InOrder);
        if !seat.control_plane || host.status != HostStatus::Installed {
            return refuse(format!("{name} is no voting member of etcd, so it has no data to recover from"));
        } else if !self.is_heard(host, now) {
            return refuse(format!("{name} is silent: choose a control-plane member that runs"));
        } else if let Some(lack) = lack(host.etcd_data())
            && host.etcd_data() != EtcdData::Foreign
        {
            let advice = self.data_loss(now).map(|loss| format!(". {}", loss.advice)).unwrap_or_default();
            return refuse(format!("{name} {lack}, so there is nothing to recover from{advice}"));
        } else if now.duration_since(context.up_since) < NODE_SILENCE {
            return refuse("the server has only just started, and cannot tell yet which members are gone".into());
        } else if able.count() * 2 > all.clone().count() || self.voters(now).iter().any(|(_, serves)| *serves) {
            return refuse(
                "most of the control plane runs, so the quorum is not lost; `formwork member remove` takes out a dead member"
                    .into(),
            );
        }
        let others = all.filter(|other| other.key != key);
        let message = format!("becomes the only member of etcd, without {}.", listed(others.clone().map(Host::name)));
        context.host_event(host, "quorum_recovery_started", Severity::Warning, message);
        for other in others.map(|other| other.key).collect::<Vec<_>>() {
            self.change_seat(other, context, |seat| seat.standing = Standing::Leaving);
            self.begin_removal(other, context);
        }
        self.forget_drain_report(key, context);
        self.change_seat(key, context, |seat| {
            seat.standing = Standing::Member;
            seat.drain = None;
            seat.recoveries += 1;
        });
        Ok(())
    }
}
