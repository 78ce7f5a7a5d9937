//! An infra-env with the hosts that wait in it: what one command reads and changes, and how it is stored.

use std::{collections::BTreeMap, sync::Arc};

use formwork_api::{
    InfraEnvId,
    agent::StepReply,
    installer::host::HostUpdate,
    vocabulary::{ImageType, Severity},
};
use jiff::Timestamp;

use super::InfraEnv;
use crate::{
    Changes, Context, DamagedRecord, Problems, Refusal,
    check::host::Place,
    context::{decode, encode},
    host::{Arrival, HostKey, Member, Members},
};

const INFRA_ENV: &str = "infra-env";

/// Cheap to clone: the engine decides on a copy, and swaps it in once the difference is stored.
#[derive(Clone, Debug)]
pub struct InfraEnvState {
    infra_env: Arc<InfraEnv>,
    /// Only those that no cluster has.
    pub hosts: Members,
}

impl InfraEnvState {
    pub(super) fn new(infra_env: InfraEnv) -> Self {
        Self { infra_env: Arc::new(infra_env), hosts: Members::default() }
    }

    pub fn infra_env(&self) -> &InfraEnv {
        &self.infra_env
    }

    pub fn id(&self) -> InfraEnvId {
        self.infra_env.id
    }

    /// The infra-env, to change.
    pub fn edit(&mut self, now: Timestamp) -> &mut InfraEnv {
        self.hosts.0.values_mut().for_each(|member| member.judged = false);
        let infra_env = Arc::make_mut(&mut self.infra_env);
        infra_env.updated_at = now;
        infra_env
    }

    /// Run after every command, and when [`Self::deadline`] comes.
    pub fn settle(&mut self, context: &mut Context<'_>) {
        const MOST_ROUNDS: usize = 8;
        for member in self.hosts.0.values_mut() {
            for _ in 0..MOST_ROUNDS {
                if member.needs_judging(context.now) {
                    member.judge(Place::Pool(&self.infra_env.version), context);
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.hosts.deadline()
    }

    pub fn require_registration(&self) -> Result<(), Refusal> {
        match self.infra_env.image_type {
            ImageType::Disconnected => {
                Err(Refusal::invalid("", "hosts of a disconnected image do not register with this server"))
            }
            _ => Ok(()),
        }
    }

    pub fn register(&mut self, arrival: &Arrival, context: &mut Context<'_>) -> Result<(), Refusal> {
        match self.hosts.get_mut(arrival.key) {
            Ok(member) => member.come_back(arrival, context),
            Err(_) => self.hosts.insert(Member::arrive(arrival, None, context)),
        }
    }

    pub fn take_reply(&mut self, key: HostKey, reply: StepReply, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.hosts.get_mut(key)?.take_reply(reply, 0, context).map(drop)
    }

    pub fn update_host(
        &mut self,
        key: HostKey,
        request: &HostUpdate,
        problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.hosts.get_mut(key)?.update(request, None, problems, context)
    }

    pub fn delete_host(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let member = self.hosts.remove(key)?;
        context.host_event(&member.host, "host_deregistered", Severity::Info, "deleted.");
        Ok(())
    }

    /// What must be stored to turn `before` into this; with no `before`, everything.
    pub fn changes_since(&self, before: Option<&Self>) -> Changes {
        let mut changes = Changes::default();
        if before.is_none_or(|old| !Arc::ptr_eq(&old.infra_env, &self.infra_env)) {
            changes.records.push((INFRA_ENV.into(), Some(encode(&self.infra_env))));
        }
        self.hosts.changes_since(before.map_or(&Members::default(), |old| &old.hosts), &mut changes);
        changes
    }

    /// The state that these records hold. Its hosts have no findings until it is settled.
    pub fn restore(mut records: BTreeMap<String, Vec<u8>>, earlier: Option<&Self>) -> Result<Self, DamagedRecord> {
        let body = records.remove(INFRA_ENV).ok_or_else(|| DamagedRecord::missing(INFRA_ENV))?;
        Ok(Self {
            infra_env: decode(INFRA_ENV, &body)?,
            hosts: Members::restore(&mut records, earlier.map(|it| &it.hosts))?,
        })
    }
}
