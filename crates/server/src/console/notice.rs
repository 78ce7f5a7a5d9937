//! What a page says after a form has had its effect. The address names the notice, so nothing is kept for it.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::parts::{self, Tone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Saved,
    SavedWithNewImage,
    Applied,
    Begun,
    Cancelled,
    Resumed,
    Removed,
    Revoked,
    Added,
    Approved,
    Rejected,
    HostIsGone,
    NotReady,
}

/// Each with its word in the address.
const TEXTS: [(Notice, &str, Tone, &str); 13] = [
    (Notice::Saved, "saved", Tone::Good, "Your changes are saved."),
    (
        Notice::SavedWithNewImage,
        "new-image",
        Tone::Warn,
        "Your changes are saved. A discovery ISO that was downloaded earlier does not have them: download it again for \
         the hosts that have yet to boot.",
    ),
    (Notice::Applied, "applied", Tone::Good, "Your changes are saved, and the nodes follow them."),
    (Notice::Begun, "begun", Tone::Good, "The operation has begun. This page follows it."),
    (Notice::Cancelled, "cancelled", Tone::Good, "It is cancelled."),
    (Notice::Resumed, "resumed", Tone::Good, "It is resumed."),
    (Notice::Removed, "removed", Tone::Good, "It is removed."),
    (Notice::Revoked, "revoked", Tone::Good, "It is revoked."),
    (Notice::Added, "added", Tone::Good, "It is added."),
    (Notice::Approved, "approved", Tone::Good, "It is approved."),
    (Notice::Rejected, "rejected", Tone::Good, "The machine is rejected."),
    (Notice::HostIsGone, "host-gone", Tone::Warn, "That host is no longer in this cluster. These are."),
    (Notice::NotReady, "not-ready", Tone::Warn, "The cluster is not ready to be installed. This is where it stands."),
];

/// The parameter that names a notice.
pub const PARAMETER: &str = "notice";

impl Notice {
    pub fn named(word: &str) -> Option<Self> {
        TEXTS.iter().find(|it| it.1 == word).map(|it| it.0)
    }

    /// Sends the browser to a page, which then shows it. `path` has no query.
    pub fn on(self, path: &str) -> Response {
        let word = TEXTS.iter().find(|it| it.0 == self).map_or("", |it| it.1);
        Redirect::to(&parts::with_query(path, [(PARAMETER, word)])).into_response()
    }

    pub fn draw(self) -> Markup {
        html! { @for (_, _, tone, text) in TEXTS.iter().filter(|it| it.0 == self) { p.notice.(tone) #notice role="status" { (text) } } }
    }
}
