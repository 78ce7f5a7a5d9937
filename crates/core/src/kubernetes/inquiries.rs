//! A user's inquiries of a host. Each stays in the host's record, and its answer in a file, until it is closed: so the
//! user's request and the host's may reach different replicas.

use formwork_api::node::inquiry::Inquiry;
use jiff::{SignedDuration, Timestamp};

use crate::{
    Context, Refusal,
    context::FileChange,
    model::{ClusterState, Host, HostKey, OpenInquiry, UPDATE_AGENT},
};

const MOST_OPEN: usize = 16;
/// One that is older was left behind by a server that stopped.
const LONGEST_OPEN: SignedDuration = SignedDuration::from_secs(60);

pub fn answer_file(id: &str) -> String {
    format!("answers/{id}")
}

impl Host {
    pub(crate) fn unanswered_inquiries(&self, now: Timestamp) -> Vec<&Inquiry> {
        let open = self.inquiries.iter().filter(|it| !it.is_answered && now.duration_since(it.asked_at) < LONGEST_OPEN);
        open.map(|it| &it.inquiry).collect()
    }
}

impl ClusterState {
    /// Refuses a host that would not answer.
    pub fn require_askable(&self, host: &Host, context: &Context<'_>) -> Result<(), Refusal> {
        let name = host.name();
        Err(Refusal::Conflict(if !host.runs_own_agent() {
            format!("{name} does not run Formwork's agent: an OpenShift host uploads its logs when its install ends")
        } else if host.has_outdated_agent() {
            format!("the agent of {name} is too old to talk to this server. {UPDATE_AGENT}")
        } else if self.has_fallen_silent(host, context) {
            format!("{name} is silent, so it cannot be asked. On the host, its logs are in the agent's state directory")
        } else {
            return Ok(());
        }))
    }

    pub fn open_inquiry(&mut self, key: HostKey, inquiry: Inquiry, context: &mut Context<'_>) -> Result<(), Refusal> {
        let now = context.now;
        self.require_askable(&self.hosts.get(key)?.host, context)?;
        self.close_inquiries(key, |open| now.duration_since(open.asked_at) >= LONGEST_OPEN, context);
        let host = self.hosts.get_mut(key)?.edit(now);
        if host.inquiries.len() >= MOST_OPEN {
            return Err(Refusal::Conflict(format!(
                "{} is being asked {MOST_OPEN} things already: try again",
                host.name()
            )));
        }
        host.inquiries.push(OpenInquiry { inquiry, asked_at: now, is_answered: false });
        Ok(())
    }

    /// An answer that nobody waits for any more is dropped.
    pub fn take_answer(
        &mut self,
        key: HostKey,
        id: &str,
        content: Vec<u8>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let entry = self.hosts.get_mut(key)?;
        if let Some(index) = entry.host.inquiries.iter().position(|open| open.inquiry.id == id && !open.is_answered) {
            entry.edit(context.now).inquiries[index].is_answered = true;
            context.put_file(answer_file(id), content);
        }
        Ok(())
    }

    pub fn close_inquiries(
        &mut self,
        key: HostKey,
        is_meant: impl Fn(&OpenInquiry) -> bool,
        context: &mut Context<'_>,
    ) {
        let Ok(entry) = self.hosts.get_mut(key) else { return };
        if entry.host.inquiries.iter().any(&is_meant) {
            for closed in entry.edit(context.now).inquiries.extract_if(.., |open| is_meant(open)) {
                context.files.push(FileChange::Delete { name: answer_file(&closed.inquiry.id) });
            }
        }
    }
}
