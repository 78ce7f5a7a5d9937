//! Machines that come with a join token, and how every join is shown.

use std::sync::Arc;

use formwork_api::{
    formation::{self as wire, JoinState, Purpose},
    installer::FieldError,
    vocabulary::{HostStatus, Role, Severity},
};

use crate::{
    Context, Problem, Problems, Refusal,
    formation::links::Site,
    install::Arrival,
    model::{
        ClusterState, Host, HostEntry, HostKey, JoinApproval, JoinRequest, Membership, Placement, Seat, Standing, Work,
    },
};

impl ClusterState {
    /// A machine with the join token `token` asks to join. Asking again changes nothing.
    pub fn request_join(&mut self, arrival: &Arrival, token: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        if let Some(HostEntry { host, .. }) = self.hosts.find(arrival.key) {
            let name = host.name();
            let has_same_key = host.agent_key == arrival.agent_key;
            match &host.membership {
                Membership::Rejected { .. } | Membership::Removed => self.delete_host(arrival.key, context)?,
                Membership::Seated(seat) if has_same_key && seat.standing != Standing::Member => return Ok(()),
                Membership::Seated(_) => {
                    let fault = format!("this machine is the member {name} already: remove that first");
                    return Err(Refusal::Conflict(fault));
                }
                Membership::Asking(_) | Membership::Candidate if has_same_key => return Ok(()),
                Membership::Asking(_) | Membership::Candidate => {
                    let fault = format!("{name} is waiting with this id and another key: reject it first");
                    return Err(Refusal::Conflict(fault));
                }
            }
        }
        if let Some(key) = arrival.agent_key.filter(|key| self.planned().departed_keys.contains(key)) {
            self.planned_mut().departed_keys.retain(|departed| *departed != key);
        }
        let mut entry = HostEntry::arrive(arrival, Some(self.id()), context);
        context.host_event(&entry.host, "join_token_used", Severity::Info, format!("came with the token {token}."));
        self.take_join_request(&mut entry, JoinApproval::Awaited, context)?;
        self.hosts.insert(entry)
    }

    pub fn reject_join(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        match self.hosts.get(key)?.host.join_state() {
            Some(JoinState::Rejected) => return Ok(()),
            Some(JoinState::Queued) => {}
            _ => drop(self.waiting(key, "rejected")?),
        }
        let host = self.hosts.get_mut(key)?.edit(context.now);
        host.membership = Membership::Rejected { requested_at: host.join_requested_at().unwrap_or(context.now) };
        host.role = Role::Worker;
        context.host_event(host, "join_rejected", Severity::Info, "its request to join was rejected.");
        Ok(())
    }

    /// Takes back the seat of a joiner that no member knows of yet. It waits again, and its addresses are free.
    pub(super) fn withdraw_approval(&mut self, key: HostKey, refusal: Problems, context: &Context<'_>) {
        self.edit(context.now);
        let Ok(host) = self.hosts.get_mut(key).map(|entry| entry.edit(context.now)) else { return };
        let requested_at = host.join_requested_at().unwrap_or(context.now);
        host.membership = Membership::Asking(JoinRequest { requested_at, approval: JoinApproval::Awaited, refusal });
        host.role = Role::Worker;
    }

    pub fn join_view(&self, host: &Host) -> Option<wire::Join> {
        let state = host.join_state()?;
        let request = match &host.membership {
            Membership::Asking(request) => Some(request),
            _ => None,
        };
        let proposed = request.and(host.hardware.as_deref()).map(|hardware| {
            let (networks, provider) = self.cluster().networks_for(Some(hardware));
            let site = Site { networks: &networks, provider: &provider, hardware };
            self.joiners_seat(host, site, &Placement::default(), &mut Problems::default())
        });
        let proposal = proposed.as_ref().map(|seat| {
            let placement = Placement { links: seat.links.clone(), mgmt: seat.addresses_of(Purpose::Mgmt).collect() };
            wire::Approval { role: Some(self.proposed_role()), placement: placement.request(), disks: Vec::new() }
        });
        let is_approved = request.is_some_and(|request| request.approval == JoinApproval::Beforehand);
        let info = match state {
            JoinState::Waiting if host.status == HostStatus::Known && is_approved => {
                "It is enrolled, and joins as soon as the cluster can take it.".into()
            }
            JoinState::Waiting if host.status == HostStatus::Known => "Waiting for approval.".into(),
            JoinState::Proving | JoinState::Queued => {
                let operation = self.planned().running().find(|it| it.work == Work::Join(host.key));
                operation.map(|operation| operation.message.clone()).unwrap_or_default()
            }
            JoinState::Joining if !host.progress.info.is_empty() => host.progress.info.clone(),
            JoinState::Joined | JoinState::Rejected => String::new(),
            JoinState::Waiting | JoinState::Joining | JoinState::Failed => host.status_info.clone(),
        };
        let error = |problem: &Problem| FieldError { field: problem.field.clone(), message: problem.message.clone() };
        Some(wire::Join {
            id: host.key.id,
            name: host.name().into(),
            state,
            info,
            fingerprint: host.agent_key.map(|key| key.fingerprint()).unwrap_or_default(),
            requested_at: host.join_requested_at()?,
            inventory: host.hardware.as_ref().map(|hardware| hardware.inventory.clone()),
            proposal,
            addresses: host.seat().or(proposed.as_ref()).map(Seat::address_view).unwrap_or_default(),
            errors: request.iter().flat_map(|request| request.refusal.iter()).map(error).collect(),
        })
    }

    /// Every machine that has asked and is not a member yet, oldest first.
    pub fn join_views(&self) -> Vec<wire::Join> {
        self.open_joins().iter().filter_map(|host| self.join_view(host)).collect()
    }

    /// The hosts that have asked to join and are not members yet, the earliest first.
    pub fn open_joins(&self) -> Vec<Arc<Host>> {
        let mut open: Vec<_> = self.hosts.iter().map(|entry| entry.host.clone()).collect();
        open.retain(|host| host.join_state().is_some_and(|state| state != JoinState::Joined));
        open.sort_by_key(|host| host.join_requested_at());
        open
    }
}
