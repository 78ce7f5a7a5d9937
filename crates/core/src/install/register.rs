//! A host's arrival, its return, its key and its heartbeat.

use std::collections::BTreeSet;

use formwork_api::{
    ClusterId,
    vocabulary::{HostStage, HostStatus, Role, Severity},
};

use crate::{
    Context, Refusal,
    model::{AgentKey, Contact, Host, HostEntry, HostKey, Listing, Membership, NODE_SILENCE, Reports},
    value::message_tail,
};

/// A registration.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub key: HostKey,
    pub agent_version: String,
    /// Proven by the request's signature.
    pub agent_key: Option<AgentKey>,
}

const DISCOVERING: &str = "Waiting for the host's inventory.";

impl HostEntry {
    pub(crate) fn arrive(arrival: &Arrival, cluster: Option<ClusterId>, context: &mut Context<'_>) -> Self {
        let now = context.now;
        let host = Host {
            key: arrival.key,
            cluster,
            day2: false,
            status: if cluster.is_some() { HostStatus::Discovering } else { HostStatus::DiscoveringUnbound },
            status_info: DISCOVERING.into(),
            status_updated_at: now,
            created_at: now,
            updated_at: now,
            registered_at: now,
            agent_version: message_tail(&arrival.agent_version),
            agent_key: arrival.agent_key,
            offered_key: None,
            macs: BTreeSet::new(),
            twin_macs: BTreeSet::new(),
            role: Role::AutoAssign,
            suggested_role: None,
            bootstrap: false,
            install_disk: None,
            installer_image: String::new(),
            media_lost: false,
            connection_timed_out: false,
            settings: Default::default(),
            progress: Default::default(),
            logs: Default::default(),
            reports: Default::default(),
            membership: Membership::Candidate,
            listing: Listing::Pending,
            ahead_at: None,
            inquiries: Vec::new(),
            left_history: None,
            hardware: None,
            reach: None,
            scan: None,
        };
        let with_key = arrival.agent_key.map(|key| format!(", with the key {}", key.fingerprint())).unwrap_or_default();
        context.host_event(&host, "host_registration_succeeded", Severity::Info, format!("registered{with_key}."));
        Self::new(host, Contact { checked_in_at: now, clock_offset: None })
    }

    /// A known host registers again: it has rebooted, or its agent has restarted.
    pub(crate) fn come_back(&mut self, arrival: &Arrival, context: &mut Context<'_>) -> Result<(), Refusal> {
        use HostStatus::{
            Added, Cancelled, Error, InProgress, Installed, PendingUserAction, Preparing, PreparingSuccessful,
        };
        let now = context.now;
        let host = self.host.clone();
        host.require_key(arrival.agent_key)?;
        self.contact.checked_in_at = now;
        let at_rest = host.is_before_install() || host.is_in_pool();
        let edited = self.edit(now);
        edited.registered_at = now;
        edited.agent_version = message_tail(&arrival.agent_version);
        edited.media_lost = false;
        edited.connection_timed_out = false;
        edited.reports.generation = None;
        let wrong_disk = || {
            format!(
                "The host booted the discovery image again after its disk was written. {}",
                host.boot_order_advice()
            )
        };
        match host.status {
            // Formwork's agent carries on from what it has on disk, and answers a reset by a step.
            _ if host.runs_own_agent() && !at_rest && !host.is_changing_cluster() => {}
            Preparing | PreparingSuccessful => {
                self.move_to(HostStatus::Known, "The host restarted while it was being prepared.", context)
            }
            InProgress if host.progress.stage == Some(HostStage::Rebooting) => {
                self.move_to(PendingUserAction, wrong_disk(), context)
            }
            Added => self.move_to(PendingUserAction, wrong_disk(), context),
            PendingUserAction => return Err(Refusal::invalid("", wrong_disk())),
            _ if host.is_installing() => {
                self.move_to(Error, "The host restarted in the middle of its install.", context)
            }
            Error => {}
            Installed => {
                return Err(Refusal::Conflict(format!(
                    "host {} is installed. {}",
                    host.name(),
                    host.boot_order_advice()
                )));
            }
            Cancelled | HostStatus::PreparingFailed => {
                return Err(Refusal::invalid(
                    "",
                    format!("host {} is {}: reset its cluster first", host.name(), host.status),
                ));
            }
            _ => {
                self.edit(now).agent_key = arrival.agent_key;
                self.rediscover(context);
            }
        }
        Ok(())
    }

    /// Forgets all that the host reported, since a restarted agent reports it all again.
    pub(crate) fn rediscover(&mut self, context: &mut Context<'_>) {
        let host = self.edit(context.now);
        host.forget_reports();
        (host.progress, host.logs, host.bootstrap) = Default::default();
        host.left_history = None;
        let status = if host.cluster.is_some() { HostStatus::Discovering } else { HostStatus::DiscoveringUnbound };
        self.move_to(status, DISCOVERING, context);
    }

    /// A poll or a report. `clock` is the host's own, in seconds since 1970.
    pub fn check_in(&mut self, clock: Option<i64>, agent_version: Option<&str>, context: &Context<'_>) {
        let offset = clock.filter(|&clock| clock > 0).map(|clock| clock.saturating_sub(context.now.as_second()));
        // What a node said before it fell silent does not show that it is well now.
        if self.host.reports.generation.is_some()
            && context.now.duration_since(self.contact.checked_in_at) >= NODE_SILENCE
        {
            self.edit(context.now).reports.generation = None;
        }
        let clock_offset = offset.or(self.contact.clock_offset);
        // A stock agent that waits for its install, and was not missed, says nothing new by calling. Its deadline for
        // silence stays as it is, and is moved when it comes.
        let was_heard =
            matches!(self.host.status, HostStatus::Known | HostStatus::Insufficient | HostStatus::PendingForInput);
        if !was_heard || self.host.runs_own_agent() || clock_offset != self.contact.clock_offset {
            self.judged = false;
        }
        self.contact = Contact { checked_in_at: context.now, clock_offset };
        if let Some(version) =
            agent_version.map(message_tail).filter(|it| !it.is_empty() && *it != self.host.agent_version)
        {
            self.edit(context.now).agent_version = version;
        }
        if self.host.connection_timed_out {
            self.edit(context.now).connection_timed_out = false;
        }
    }

    /// Notes that another key has asked to be this host, so that an administrator can approve it.
    pub fn offer_key(&mut self, key: AgentKey, context: &mut Context<'_>) {
        if self.host.offered_key != Some(key) {
            let host = self.edit(context.now);
            host.offered_key = Some(key);
            let message =
                format!("an agent with another key, {}, asked to be this host, and was refused.", key.fingerprint());
            context.host_event(host, "host_key_changed", Severity::Warning, message);
        }
    }

    pub fn approve_key(&mut self, fingerprint: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        let waiting = self.host.offered_key.filter(|key| key.fingerprint().eq_ignore_ascii_case(fingerprint.trim()));
        let key = waiting.ok_or_else(|| {
            Refusal::Conflict(format!("no key with that fingerprint waits for approval as host {}", self.host.name()))
        })?;
        let host = self.edit(context.now);
        host.agent_key = Some(key);
        host.offered_key = None;
        (host.macs, host.twin_macs) = Default::default();
        context.host_event(host, "host_key_approved", Severity::Info, format!("its key is now {}.", key.fingerprint()));
        Ok(())
    }
}

impl Host {
    /// Only the holder of a host's key may speak as that host.
    pub fn require_key(&self, shown: Option<AgentKey>) -> Result<(), Refusal> {
        let name = self.name();
        match (self.agent_key, shown) {
            (Some(own), Some(shown)) if own != shown => Err(Refusal::Forbidden(format!(
                "host {name} is known by another key; to accept this one, run `formwork host approve-key {name} {}`",
                shown.fingerprint()
            ))),
            (Some(_), None) => Err(Refusal::Forbidden(format!(
                "host {name} runs Formwork's agent, and this request is not signed with its key; delete the host to start anew"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn is_changing_cluster(&self) -> bool {
        matches!(self.status, HostStatus::Binding | HostStatus::Unbinding)
    }

    pub(crate) fn forget_reports(&mut self) {
        self.hardware = None;
        self.reach = None;
        self.scan = None;
        self.reports = Reports { disk_speeds: std::mem::take(&mut self.reports.disk_speeds), ..Reports::default() };
    }
}
