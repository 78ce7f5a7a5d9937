//! What may change of a host once it is a member of a running cluster: its labels, and its role from worker upwards.

use formwork_api::vocabulary::Role;

use crate::{
    Context, Problems,
    install::check::host::Place,
    model::{ClusterState, Finding, Host, HostEntry},
};

impl ClusterState {
    /// Names what the cluster cannot follow of a change to a member, at the fields of the installer API.
    pub(crate) fn refuse_change_to_member(
        &self,
        before: &Host,
        after: &HostEntry,
        problems: &mut Problems,
        context: &Context<'_>,
    ) {
        let Some(seat) = before.seat() else { return };
        let name = before.name();
        let again = format!("remove it with `formwork member remove {name}`, and let it join again");
        if after.host.name() != name {
            problems.invalid("host_name", format!("is the name of the node {name}, and cannot change: {again}"));
        }
        if after.host.settings.placement != before.settings.placement {
            problems.invalid("links", format!("cannot change while {name} is a member: {again}"));
        }
        match after.host.role {
            role if role == before.role => {}
            Role::Master if seat.is_staying() => {
                let shortcomings = self.shortcomings_in_new_role(before, after, context);
                for fault in self.obstacles_to_control_plane(before, context.now).into_iter().chain(shortcomings) {
                    problems.invalid("host_role", fault);
                }
            }
            Role::Master => problems.invalid("host_role", format!("cannot change while {name} is joining or leaving")),
            // It is a worker still, and has been waiting to enter etcd.
            Role::Worker if !seat.control_plane => {}
            Role::Worker => problems.invalid(
                "host_role",
                format!("cannot change to worker, since {name} holds the cluster's keys and etcd's data: {again}"),
            ),
            Role::AutoAssign | Role::Arbiter => {
                problems.invalid("host_role", format!("cannot be left open, as {name} is a member: give it a role"));
            }
        }
    }

    /// The checks that the host passes as it is, and would fail in its new role.
    fn shortcomings_in_new_role(&self, before: &Host, after: &HostEntry, context: &Context<'_>) -> Vec<String> {
        let failures = |host: &Host| -> Vec<Finding> {
            let mut entry = HostEntry::new(host.clone(), after.contact);
            entry.judge(Place::Cluster { state: self, operators: &[] }, &mut context.scratch());
            entry.findings.iter().filter(|finding| finding.blocks && finding.failed()).cloned().collect()
        };
        let known = failures(before);
        let mut found = failures(&after.host);
        found.retain(|finding| known.iter().all(|old| old.check.id != finding.check.id));
        found.iter().map(|finding| format!("{}: {}", before.name(), finding.message())).collect()
    }
}
