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
const REPEATED: [StepType; HostEntry::REPEATED_STEPS] =
    [StepType::Inventory, StepType::FreeAddresses, StepType::Ntp, StepType::DomainResolution, StepType::VerifyVips];

/// A reply, with what is wanted of the JSON that it was read from.
pub struct SentReply {
    pub(super) fields: StepReply,
    digest: u64,
    /// A large report as it stood in the JSON, which spares escaping it again.
    report: Option<Escaped>,
}

impl SentReply {
    pub fn new(fields: StepReply, json: &str) -> Self {
        #[derive(Deserialize)]
        struct Report {
            output: Escaped,
        }
        let is_large = matches!(fields.step_type, Some(StepType::Connectivity | StepType::FreeAddresses));
        let report = is_large.then(|| serde_json::from_str::<Report>(json).ok()).flatten();
        Self { fields, digest: digest(&json.as_bytes()), report: report.map(|report| report.output) }
    }

    /// The output as a JSON string, which is how a large one is stored and shown.
    pub(super) fn escaped_output(&self) -> serde_json::Result<Escaped> {
        self.report.clone().map_or_else(|| Escaped::new(&self.fields.output), Ok)
    }
}

impl HostEntry {
    /// Whether a reply of these bytes is known to change nothing.
    pub fn is_repeated_by(&self, json: &[u8]) -> bool {
        self.judged && self.idle_replies.contains(&Some(digest(&json)))
    }

    /// `earlier` is the host as it was before `reply` was taken.
    pub(super) fn note_if_idle(&mut self, reply: &SentReply, earlier: &Arc<Host>) {
        let place =
            REPEATED.iter().zip(&mut self.idle_replies).find(|(step, _)| reply.fields.step_type == Some(**step));
        if let Some((_, known)) = place.filter(|_| Arc::ptr_eq(&self.host, earlier)) {
            *known = Some(reply.digest);
        }
    }
}
