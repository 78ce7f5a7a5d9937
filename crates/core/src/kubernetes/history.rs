//! The cluster outranks the server: noticing that the nodes have seen changes which this record lacks.
//!
//! That happens when an older backup is restored. The server then gives the nodes no step and no spec, refuses every
//! change to them, and says why.

use formwork_api::{
    node::history::{History, Position},
    vocabulary::Severity,
};
use jiff::Timestamp;

use crate::{
    Context, Refusal,
    model::{Cluster, ClusterState, Host, HostKey},
    value::listed,
};

const SERVER_BEHIND: &str = "SERVER_BEHIND";

impl Cluster {
    pub fn history(&self) -> History {
        self.install.history.clone().unwrap_or_else(|| History::starting_at(self.id, self.install.generation()))
    }
}

impl ClusterState {
    /// Adds to the history. Call it with every change that nodes are to act on, before the generation rises.
    pub(crate) fn record_change(&mut self, context: &Context<'_>) {
        if self.cluster().is_kubernetes() {
            let mut history = self.cluster().history();
            history.changes.push(context.now);
            self.edit(context.now).install.history = Some(history);
        }
    }

    /// A host's agent says with each poll how far it has followed a cluster, if it ever has.
    pub fn take_position(
        &mut self,
        key: HostKey,
        position: Option<Position>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let host = &self.hosts.get(key)?.host;
        // A machine that has only asked to join is not believed.
        let was_admitted = host.is_admitted() || host.is_removed();
        let is_unknown =
            |at: &Position| was_admitted && at.cluster == self.id() && !self.cluster().history().includes(*at);
        let ahead_at = position.filter(is_unknown);
        if host.ahead_at == ahead_at {
            return Ok(());
        }
        if host.ahead_at.is_none() {
            let message = "holds a change to the cluster that this server has no record of, and is left as it is.";
            context.host_event(host, "server_behind", Severity::Critical, message);
        }
        self.hosts.get_mut(key)?.edit(context.now).ahead_at = ahead_at;
        Ok(())
    }

    fn hosts_ahead(&self) -> impl Iterator<Item = &Host> + Clone {
        self.hosts.recorded().map(|entry| &*entry.host).filter(|host| host.ahead_at.is_some())
    }

    /// Whether the cluster has changed since this record was made. A worker's word is enough only while some
    /// control-plane node is not there to deny it.
    pub fn is_behind(&self, now: Timestamp) -> bool {
        let denied = || {
            let mut control_plane = self.seated().filter(|(_, seat)| seat.is_in_control_plane()).peekable();
            control_plane.peek().is_some()
                && control_plane.all(|(it, _)| it.ahead_at.is_none() && self.is_heard(it, now))
        };
        self.hosts_ahead().next().is_some() && !denied()
    }

    /// Which hosts are ahead of this record and what to do, if any is.
    pub fn behind_message(&self, now: Timestamp) -> Option<String> {
        let names = listed(self.hosts_ahead().map(Host::name));
        let cluster = &self.cluster().name;
        if self.is_behind(now) {
            return Some(format!(
                "This server is behind {cluster}: it has no record of the last change on {names}, as happens when an \
                 older backup is restored. The nodes run on as they are, and the server changes nothing on them. \
                 Run `formwork cluster adopt` on a control-plane node among those, or restore a newer backup"
            ));
        }
        self.hosts_ahead().next()?;
        Some(format!(
            "Neither this server nor the control plane of {cluster} has a record of the last change on {names}, so \
             nothing is changed there. Restore a newer backup, or take each out with `formwork member remove`"
        ))
    }

    pub fn require_up_to_date(&self, now: Timestamp) -> Result<(), Refusal> {
        match self.behind_message(now) {
            Some(message) if self.is_behind(now) => Err(Refusal::declined(SERVER_BEHIND, message)),
            _ => Ok(()),
        }
    }
}
