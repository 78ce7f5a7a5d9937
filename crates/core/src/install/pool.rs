//! An infra-env with the hosts that wait in it: the commands on them.

use formwork_api::vocabulary::{ImageType, Severity};
use jiff::Timestamp;

use crate::{
    Context, Refusal,
    install::{Arrival, SentReply, check::host::Place},
    model::{HostEntry, HostKey, InfraEnvState},
};

impl InfraEnvState {
    /// Run after every command, and when [`Self::deadline`] comes.
    pub fn settle(&mut self, context: &mut Context<'_>) {
        const MOST_ROUNDS: usize = 8;
        let due = self.hosts.iter().filter(|member| member.needs_judging(context.now));
        for key in due.map(|member| member.host.key).collect::<Vec<HostKey>>() {
            let Ok(member) = self.hosts.get_mut(key) else { continue };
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
            Err(_) => self.hosts.insert(HostEntry::arrive(arrival, None, context)),
        }
    }

    pub fn take_reply(&mut self, key: HostKey, reply: &SentReply, context: &mut Context<'_>) -> Result<(), Refusal> {
        let member = self.hosts.get_mut(key)?;
        let earlier = member.host.clone();
        member.take_reply(reply, 0, context)?;
        member.note_if_idle(reply, &earlier);
        Ok(())
    }

    pub fn delete_host(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let member = self.hosts.remove(key)?;
        context.host_event(&member.host, "host_deregistered", Severity::Info, "deleted.");
        Ok(())
    }
}
