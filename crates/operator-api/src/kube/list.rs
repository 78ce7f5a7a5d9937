//! Reading one object, and lists. Every page of a list comes from the revision of its first.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{API_VERSION, Failure, KIND, Query, Reply, failure::Problem, selector::Selector};
use crate::objects::{Entry, Operators};

/// Where the next page starts.
#[derive(Clone, Debug)]
struct Bookmark {
    /// `None` reads the current state, whatever the earlier pages saw.
    revision: Option<u64>,
    after: String,
}

impl Bookmark {
    fn token(&self) -> String {
        URL_SAFE_NO_PAD.encode(json!([self.revision, self.after]).to_string())
    }

    fn read(token: &str) -> Result<Self, Failure> {
        let parts = URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let unknown = || Failure::BadRequest("the continue token is not one that this server gave out".to_owned());
        parts.map(|(revision, after)| Self { revision, after }).ok_or_else(unknown)
    }
}

/// The query of a list, a watch, or the deletion of a collection.
#[derive(Clone, Debug)]
pub(super) struct ListOptions {
    pub selector: Selector,
    /// `None` when any version will do.
    pub version: Option<u64>,
    pub initial_events: Option<bool>,
    pub timeout_seconds: Option<i64>,
    exact: bool,
    limit: Option<usize>,
    resume: Option<Bookmark>,
}

impl ListOptions {
    pub fn parse(query: &Query, watch: bool) -> Result<Self, Failure> {
        const MATCH: &str = "resourceVersionMatch";
        let selector = Selector::parse(query.text("labelSelector"), query.text("fieldSelector"))?;
        let limit = query.number::<i64>("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|n| *n > 0);
        let timeout_seconds = query.number("timeoutSeconds")?;
        let given = query.text("resourceVersion");
        let rule = query.text(MATCH);
        let token = query.text("continue");
        let initial_events = query.flag("sendInitialEvents");

        let ruled = !rule.is_empty();
        let streaming = initial_events.is_some();
        let known = rule == "NotOlderThan" || (rule == "Exact" && !watch);
        let rules = [
            (ruled && !known, Problem::Unsupported, MATCH, "use NotOlderThan, or in a list Exact"),
            (ruled && !token.is_empty(), Problem::Forbidden, MATCH, "it cannot go with continue"),
            (!watch && ruled && given.is_empty(), Problem::Forbidden, MATCH, "it needs a resourceVersion"),
            (!watch && rule == "Exact" && given == "0", Problem::Forbidden, MATCH, "version 0 cannot be Exact"),
            (!watch && streaming, Problem::Forbidden, "sendInitialEvents", "it is only for a watch"),
            (watch && streaming && rule != "NotOlderThan", Problem::Forbidden, MATCH, "it must be NotOlderThan here"),
            (watch && ruled && !streaming, Problem::Forbidden, MATCH, "in a watch it needs sendInitialEvents"),
        ];
        let broken = rules.into_iter().filter(|rule| rule.0).map(|(_, problem, field, why)| problem.at(field, why));
        Failure::invalid_options("ListOptions", broken.collect())?;

        let version = query.number("resourceVersion")?.filter(|version| *version != 0);
        let resume = (!token.is_empty() && !watch).then(|| Bookmark::read(token)).transpose()?;
        if resume.is_some() && version.is_some() {
            return Err(Failure::BadRequest("continue cannot go with a resourceVersion".to_owned()));
        }
        let exact = rule == "Exact" || (!ruled && limit.is_some());
        Ok(Self { selector, version, initial_events, timeout_seconds, exact, limit, resume })
    }
}

/// One page of a list, with its objects still as text: parsed, they take ten to forty times the room.
#[derive(Debug)]
pub struct Page {
    /// The list without any item.
    pub head: Value,
    entries: Vec<Arc<Entry>>,
    pub warnings: Vec<String>,
}

impl Page {
    /// Whether its objects must be parsed one at a time.
    pub fn is_large(&self) -> bool {
        self.entries.iter().map(|entry| entry.document.get().len()).sum::<usize>() > 1 << 20
    }

    pub fn into_items(self) -> impl Iterator<Item = Value> {
        self.entries.into_iter().map(|entry| entry.value())
    }

    pub fn into_reply(self) -> Reply {
        let Self { mut head, entries, warnings } = self;
        head["items"] = entries.iter().map(|entry| entry.value()).collect();
        Reply { warnings, ..Reply::ok(head) }
    }
}

impl Operators {
    pub(super) fn has_reached(&self, version: Option<u64>) -> Result<(), Failure> {
        let current = self.revision();
        version.filter(|asked| *asked > current).map_or(Ok(()), |asked| Err(Failure::FromTheFuture { asked, current }))
    }

    /// Tells whoever reads stale operators so, since the columns that kubectl shows would not.
    pub fn warnings(&self) -> Vec<String> {
        let stale = self.staleness().into_iter();
        stale.map(|stale| format!("stale since {}: {}", stale.last_transition_time, stale.message)).collect()
    }

    pub fn get(&self, name: &str, query: &Query) -> Result<Reply, Failure> {
        self.has_reached(query.number("resourceVersion")?)?;
        let entry = self.entry(name).ok_or_else(|| Failure::NotFound(name.to_owned()))?;
        Ok(Reply { warnings: self.warnings(), ..Reply::ok(entry.value()) })
    }

    pub fn list(&self, query: &Query) -> Result<Page, Failure> {
        self.page(&ListOptions::parse(query, false)?)
    }

    pub(super) fn page(&self, options: &ListOptions) -> Result<Page, Failure> {
        let ListOptions { selector, resume, .. } = options;
        let pinned = resume.as_ref().map_or(options.version.filter(|_| options.exact), |resume| resume.revision);
        self.has_reached(pinned.or(options.version))?;
        let revision = pinned.unwrap_or(self.revision());
        let objects = self.objects_at(revision).ok_or_else(|| Failure::Expired {
            asked: revision,
            current: self.revision(),
            resume: resume.as_ref().map(|resume| Bookmark { revision: None, after: resume.after.clone() }.token()),
        })?;

        let after = resume.as_ref().map_or("", |resume| &resume.after);
        let mut chosen =
            objects.into_iter().filter(|(name, entry)| *name > after && selector.matches(name, entry.labels()));
        let page: Vec<_> = chosen.by_ref().take(options.limit.unwrap_or(usize::MAX)).collect();
        let mut metadata = json!({"resourceVersion": revision.to_string(), "continue": ""});
        if let (Some((last, _)), remaining @ 1..) = (page.last(), chosen.count()) {
            metadata["continue"] = Bookmark { revision: Some(revision), after: (*last).to_owned() }.token().into();
            if selector.takes_all() {
                metadata["remainingItemCount"] = remaining.into();
            }
        }
        let head = json!({"apiVersion": API_VERSION, "kind": format!("{KIND}List"), "metadata": metadata, "items": []});
        Ok(Page {
            head,
            entries: page.into_iter().map(|(_, entry)| entry.clone()).collect(),
            warnings: self.warnings(),
        })
    }
}
