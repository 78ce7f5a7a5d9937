//! Replies that say what the last one said, as most do.
//!
//! Once a reply has been seen to change nothing, its digest is kept. The same bytes again need not even be read, until
//! the host is next judged, as it is after any edit of its record or of its cluster's settings.

use std::sync::Arc;

use formwork_api::{
    agent::{StepReply, StepType},
    installer::Escaped,
};
use serde::Deserialize;

use crate::{
    digest::digest,
    model::{Host, HostEntry},
};

/// The steps of every round whose replies touch nothing but their host's own record. A connectivity report is not among
/// them, as its timings change without the host being judged.
const REPEATED: [StepType; 5] =
    [StepType::Inventory, StepType::FreeAddresses, StepType::Ntp, StepType::DomainResolution, StepType::VerifyVips];

/// A reply, with the JSON that it was read from.
pub struct SentReply<'a> {
    pub fields: StepReply,
    pub json: &'a str,
}

impl SentReply<'_> {
    /// The output as it stands in the JSON, which is how a large one is stored and shown.
    pub(super) fn escaped_output(&self) -> serde_json::Result<Escaped> {
        #[derive(Deserialize)]
        struct Output {
            output: Escaped,
        }
        serde_json::from_str(self.json).map(|Output { output }| output)
    }
}

impl HostEntry {
    /// Whether a reply of these bytes is known to change nothing.
    pub fn is_repeated_by(&self, json: &[u8]) -> bool {
        self.judged && self.idle_replies.contains(&Some(digest(&json)))
    }

    /// `earlier` is the host as it was before `reply` was taken.
    pub(super) fn note_if_idle(&mut self, reply: &SentReply<'_>, earlier: &Arc<Host>) {
        let place =
            REPEATED.iter().zip(&mut self.idle_replies).find(|(step, _)| reply.fields.step_type == Some(**step));
        if let Some((_, known)) = place.filter(|_| Arc::ptr_eq(&self.host, earlier)) {
            *known = Some(digest(&reply.json.as_bytes()));
        }
    }
}
