//! The small things that pages are made of. All text goes through `maud`, which escapes it.

use formwork_api::vocabulary::Role;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, Render, html};
use ring::digest::SHA256;

/// A colour's meaning. Text always says the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Idle,
    Good,
}

impl Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(match self {
            Self::Bad => "bad",
            Self::Warn => "warn",
            Self::Busy => "busy",
            Self::Idle => "idle",
            Self::Good => "good",
        });
    }
}

pub fn badge((tone, text): (Tone, &str)) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn role(role: Role) -> &'static str {
    match role {
        Role::AutoAssign => "Automatic",
        Role::Master => "Control plane",
        Role::Arbiter => "Arbiter",
        Role::Worker => "Worker",
    }
}

/// The words with which messages begin. Any other may be a name, which a capital would falsify.
const OPENERS: &str = "a all an another cannot change cluster drain each every for give host is it its join must no nothing \
                       only operation promote reboot record rehearse release remove renew restore roll several snapshot take \
                       that the there these this token type update upgrade was you";

/// An API's message, begun and ended as a sentence.
pub fn sentence(text: &str) -> String {
    let mut text = text.trim().to_owned();
    let is_opener = text.split_once(' ').is_some_and(|(first, _)| OPENERS.split(' ').any(|word| word == first));
    if let Some(initial) = text.get_mut(..1).filter(|_| is_opener) {
        initial.make_ascii_uppercase();
    }
    if !text.is_empty() && !text.ends_with(['.', '?', '!']) {
        text.push('.');
    }
    text
}

/// For a form to hold in place of all that its page showed.
pub fn digest(text: &str) -> String {
    hex::encode(ring::digest::digest(&SHA256, text.as_bytes()))
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn memory(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)).replace(".0 ", " ")
}

pub fn size(bytes: u64) -> String {
    if bytes < 1 << 30 { format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)) } else { memory(bytes) }
}

/// In the units that disks are sold in.
pub fn capacity(bytes: u64) -> String {
    match bytes as f64 / 1e9 {
        gigabytes @ 1000.0.. => format!("{:.1} TB", gigabytes / 1000.0),
        gigabytes => format!("{gigabytes:.0} GB"),
    }
}

pub fn lasting(span: SignedDuration) -> String {
    match span.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn utc(time: Timestamp) -> String {
    format!("{time:.0}").replace('T', " ").replace('Z', "")
}

pub fn ago(time: Timestamp) -> Markup {
    let text = match Timestamp::now().duration_since(time) {
        span if span.as_secs() < 120 => "just now".into(),
        span => format!("{} ago", lasting(span)),
    };
    html! { time datetime=(format!("{time:.0}")) title={ (utc(time)) " UTC" } { (text) } }
}

/// Leaves out the parameters that are empty.
pub fn with_query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("{path}{}{query}", if query.is_empty() { "" } else { "?" })
}

/// The id lets the script tell one card from another as they come and go.
pub fn card(id: &str, title: &str, aside: Markup, content: Markup) -> Markup {
    html! { section.card id=(id) { header { h2 { (title) } .aside { (aside) } } (content) } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { p.title { (title) } (advice) } }
}

/// What is too wide for the screen scrolls by itself, by keyboard too.
pub fn scrolling(label: &str, content: Markup) -> Markup {
    html! { .scroll role="group" aria-label=(label) tabindex="0" { (content) } }
}

pub fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    let head = html! { tr { @for heading in headings { th scope="col" { (heading) } } } };
    scrolling(label, html! { table { thead { (head) } tbody { (rows) } } })
}

/// Labelled values, leaving out the empty ones.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    let known = facts.into_iter().filter(|(_, value)| !value.trim().is_empty());
    html! { dl.facts { @for (label, value) in known { div { dt { (label) } dd { (value) } } } } }
}

pub fn copyable(text: &str) -> Markup {
    html! { .copyable { pre { code { (text) } } button.small type="button" data-copy { "Copy" } } }
}

/// A button that opens a form, which says what will happen and has the button that does it.
pub fn confirming(label: &str, action: &str, content: Markup) -> Markup {
    html! { details.confirm { summary.button.small { (label) } form.stack method="post" action=(action) { (content) } } }
}

/// What cannot be undone is confirmed by a typed name. `verb` tells the fields of one page apart.
pub fn name_to_type(verb: &str, name: &str) -> Markup {
    // The browser then refuses a mistyped name itself, and leaves the form as it is.
    let letters: String = name.chars().map(|letter| letter.escape_unicode().to_string()).collect();
    html! {
        .field {
            label for={ (verb) "-name" } { "Type " (name) " to " (verb) " it" }
            input id={ (verb) "-name" } name="confirm" required pattern={ "\\s*" (letters) "\\s*" } title={ "The name " (name) } autocomplete="off";
        }
    }
}

/// For how long a credential works: in seconds, and in words.
pub const LIFETIMES: [(&str, &str); 4] =
    [("31536000", "A year"), ("2592000", "30 days"), ("604800", "A week"), ("86400", "A day")];

pub fn bar(label: &str, percent: u8) -> Markup {
    html! { progress max="100" value=(percent) aria-label=(label) { (percent) "%" } }
}

/// One page of a long list.
pub struct Paging {
    pub number: usize,
    pub size: usize,
}

impl Paging {
    pub fn new(typed: &str, size: usize) -> Self {
        Self { number: typed.parse::<u32>().map_or(1, |number| number.max(1) as usize), size }
    }

    pub fn skipped(&self) -> usize {
        (self.number - 1) * self.size
    }

    /// `query` is the rest of the list's query.
    pub fn links(&self, total: usize, path: &str, query: &[(&str, &str)]) -> Markup {
        let to = |number: usize| with_query(path, query.iter().copied().chain([("page", &*number.to_string())]));
        let last = total.min(self.skipped() + self.size);
        html! {
            @if total > self.size || self.number > 1 {
                nav.paging aria-label="Pages" {
                    span { @if self.skipped() < total { (self.skipped() + 1) "–" (last) " of " (total) } }
                    @if self.number > 1 { a.button.small href=(to(self.number - 1)) rel="prev" { "Previous" } }
                    @if last < total { a.button.small href=(to(self.number + 1)) rel="next" { "Next" } }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::sentence;

    #[test]
    fn a_name_at_the_start_of_a_message_keeps_its_letters() {
        let typed = ["the disk is full", "node-1 is silent", "alpha is silent.", "host alpha is down", "étoile", " "];
        let shown =
            ["The disk is full.", "node-1 is silent.", "alpha is silent.", "Host alpha is down.", "étoile.", ""];
        assert_eq!(typed.map(sentence), shown);
    }
}
