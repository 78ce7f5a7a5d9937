//! Lets a member go once it is drained.

use super::Progress;
use crate::{
    Context,
    kubernetes::operations::Ending,
    model::{ClusterState, HostKey, Standing},
};

impl ClusterState {
    /// The report that the member has left ends the operation.
    pub(super) fn advance_removal(&mut self, key: HostKey, context: &mut Context<'_>) -> Progress {
        let Some((host, seat)) = self.seated().find(|(host, _)| host.key == key) else { return Progress::Stepped };
        if seat.standing == Standing::Leaving {
            return Progress::Waiting(format!("Waiting for etcd and Kubernetes to let {} go.", host.name()));
        }
        let Some(removal) = self.removal_of(host, context.now) else {
            return Progress::Ended(Ending::Cancelled("The node stays a member.".into()));
        };
        if let Some(awaited) = super::maintenance::awaited_by(&removal) {
            return Progress::Waiting(awaited);
        }
        // One that does not serve disturbs nothing by leaving, and another operation may be stuck until it has left.
        let serves = self.voters(context.now).iter().any(|(voter, serves)| voter.key == key && *serves);
        if serves && let Some(awaited) = self.other_disturbance(key) {
            return Progress::Waiting(awaited);
        }
        self.change_seat(key, context, |seat| seat.standing = Standing::Leaving);
        Progress::Stepped
    }
}
