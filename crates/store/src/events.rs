//! Events: stored with the change that they tell of, and found by filter.

use std::collections::{BTreeMap, HashMap, VecDeque};

use formwork_api::{
    ClusterId, HostId, InfraEnvId, RequestId,
    vocabulary::{EventCategory, Severity},
};
use formwork_core::Event;
use jiff::Timestamp;
use uuid::Uuid;

use crate::{Error, Owner};

#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    pub event: Event,
    /// Who made the change; empty if time did.
    pub actor: String,
    pub request: Option<RequestId>,
}

/// Every condition that is given must hold, except that the three about hosts are alternatives.
#[derive(Clone, Debug, Default)]
pub struct EventQuery {
    pub within: Option<Within>,
    pub cluster: Option<ClusterId>,
    pub infra_env: Option<InfraEnvId>,
    pub hosts: Vec<HostId>,
    /// Events of any host but these.
    pub other_hosts_than: Option<Vec<HostId>>,
    /// Events of no host.
    pub cluster_level: bool,
    pub categories: Vec<EventCategory>,
    pub severities: Vec<Severity>,
    /// Part of the message, in any letter case: [`EventQuery::LONGEST_SEARCH`] characters at most.
    pub containing: Option<String>,
    pub newest_first: bool,
    pub offset: u32,
    pub limit: u32,
}

impl EventQuery {
    pub const LONGEST_SEARCH: usize = 1000;
}

/// Whose events a caller may see. An event that names a cluster is that cluster's alone.
#[derive(Clone, Debug, Default)]
pub struct Within {
    pub clusters: Vec<ClusterId>,
    pub infra_envs: Vec<InfraEnvId>,
    pub server: bool,
}

/// The events that a query found at one moment. They are read a few at a time, with [`crate::Store::next_events`].
#[derive(Clone, Debug, Default)]
pub struct FoundEvents {
    unread: VecDeque<Key>,
    /// How many events of each severity meet the other conditions, on any page.
    pub counts: BTreeMap<Severity, u64>,
}

/// An event's `seq` and time. SQLite may give the `seq` of a deleted event to a new one, which the time tells apart.
pub(crate) type Key = (i64, i64);

/// An event as both databases hold it.
pub(crate) struct Row {
    pub time_micros: i64,
    /// The cluster, the infra-env, the host and the request.
    pub ids: [Option<Vec<u8>>; 4],
    /// The actor, name, severity, category, message and props.
    pub texts: [String; 6],
}

/// In the order of [`Row`].
pub(crate) const COLUMNS: &str =
    "time_micros, cluster, infra_env, host, request, actor, name, severity, category, message, props";

/// PostgreSQL's text cannot hold a NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

impl From<&StoredEvent> for Row {
    fn from(StoredEvent { event, actor, request }: &StoredEvent) -> Self {
        let ids = [
            event.cluster.map(|id| id.0),
            event.infra_env.map(|id| id.0),
            event.host.map(|id| id.0),
            request.map(|id| id.0),
        ];
        let texts =
            [actor, &*event.name, event.severity.as_str(), event.category.as_str(), &event.message, &event.props];
        let ids = ids.map(|id| id.map(|id| id.as_bytes().to_vec()));
        Self { time_micros: event.time.as_microsecond(), ids, texts: texts.map(storable) }
    }
}

fn word<T: std::str::FromStr>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|_| Error::Damaged("an event".into()))
}

impl Row {
    pub fn read(self) -> Result<StoredEvent, Error> {
        let [cluster, infra_env, host, request] = self.ids.map(|id| Uuid::from_slice(&id?).ok());
        let [actor, name, severity, category, message, props] = self.texts;
        let event = Event {
            name: name.into(),
            severity: word(&severity)?,
            category: word(&category)?,
            message,
            time: Timestamp::from_microsecond(self.time_micros).unwrap_or_default(),
            cluster: cluster.map(ClusterId),
            infra_env: infra_env.map(InfraEnvId),
            host: host.map(HostId),
            props,
        };
        Ok(StoredEvent { event, actor, request: request.map(RequestId) })
    }
}

impl FoundEvents {
    pub(crate) fn of(counts: Vec<(String, i64)>, unread: VecDeque<Key>) -> Result<Self, Error> {
        let counts = counts.iter().map(|(severity, count)| Ok((word(severity)?, count.unsigned_abs())));
        Ok(Self { unread, counts: counts.collect::<Result<_, Error>>()? })
    }

    /// A posted event may have 64 KiB, so a batch has 2 MiB at most.
    pub(crate) fn next_batch(&mut self) -> Vec<Key> {
        const BATCH: usize = 32;
        self.unread.drain(..self.unread.len().min(BATCH)).collect()
    }
}

pub(crate) fn select(keys: &[Key]) -> String {
    format!("SELECT {COLUMNS}, seq FROM events WHERE {}", among("seq", keys.iter().map(|(seq, _)| seq.to_string())))
}

/// The events that `keys` name, in that order, without those that have been deleted.
pub(crate) fn in_order(keys: &[Key], rows: Vec<(i64, Row)>) -> Result<Vec<StoredEvent>, Error> {
    let mut rows: HashMap<Key, Row> = rows.into_iter().map(|(seq, row)| ((seq, row.time_micros), row)).collect();
    keys.iter().filter_map(|key| rows.remove(key)).map(Row::read).collect()
}

/// Where the two databases' SQL differs.
pub(crate) struct Dialect {
    pub id: fn(Uuid) -> String,
    /// The operator that matches a text with a pattern.
    pub matches: &'static str,
    /// What a pattern begins and ends with, to match anywhere in a text.
    pub anything: &'static str,
    /// The pattern for a character that has no other letter case.
    pub literal: fn(char) -> String,
}

/// The two statements that answer a query. Ids and fixed words are written into them; the pattern is their `$1`.
pub(crate) struct Search {
    pub count: String,
    pub page: String,
    pub pattern: String,
}

fn among(column: &str, values: impl IntoIterator<Item = String>) -> String {
    match values.into_iter().collect::<Vec<_>>().join(", ") {
        list if list.is_empty() => "FALSE".into(),
        list => format!("{column} IN ({list})"),
    }
}

/// The statements for [`crate::Commit::keep_events`]. Hosts are named with a slash, which no token's name has.
pub(crate) fn trim(kept: u32) -> String {
    let of = |column: &str, only: &str| {
        format!(
            "DELETE FROM events WHERE seq IN (SELECT seq FROM (
                SELECT seq, row_number() OVER (PARTITION BY {column} ORDER BY seq DESC) AS age FROM events
                WHERE {only} AND (actor = '' OR actor LIKE '%/%') AND {column} IN (
                    SELECT {column} FROM events WHERE {column} IS NOT NULL GROUP BY 1 HAVING count(*) > {kept})
            ) AS numbered WHERE age > {kept});"
        )
    };
    of("cluster", "TRUE") + &of("infra_env", "cluster IS NULL")
}

impl Dialect {
    /// An event that also names a cluster stays for as long as the cluster does.
    pub fn purge(&self, owner: Owner) -> String {
        let which = match owner {
            Owner::Cluster(id) => format!("cluster = {}", (self.id)(id.0)),
            Owner::InfraEnv(id) => format!("infra_env = {} AND cluster IS NULL", (self.id)(id.0)),
            Owner::Server => "FALSE".into(),
        };
        format!("DELETE FROM events WHERE {which}")
    }

    pub fn search(&self, query: &EventQuery) -> Search {
        let id = self.id;
        let hosts = |hosts: &[HostId]| among("host", hosts.iter().map(|it| id(it.0)));
        let mut all = vec![
            among("category", query.categories.iter().map(|it| format!("'{it}'"))),
            format!("($1 = '' OR message {} $1)", self.matches),
        ];
        all.extend(query.cluster.map(|it| format!("cluster = {}", id(it.0))));
        all.extend(query.infra_env.map(|it| format!("infra_env = {}", id(it.0))));
        if let Some(Within { clusters, infra_envs, server }) = &query.within {
            let clusters = among("cluster", clusters.iter().map(|it| id(it.0)));
            let infra_envs = among("infra_env", infra_envs.iter().map(|it| id(it.0)));
            all.push(format!("({clusters} OR cluster IS NULL AND ({infra_envs} OR infra_env IS NULL AND {server}))"));
        }
        let mut any = Vec::new();
        any.extend((!query.hosts.is_empty()).then(|| hosts(&query.hosts)));
        any.extend(query.other_hosts_than.as_ref().map(|kept| format!("host IS NOT NULL AND NOT {}", hosts(kept))));
        any.extend(query.cluster_level.then(|| "host IS NULL".to_owned()));
        all.extend((!any.is_empty()).then(|| format!("({})", any.join(" OR "))));
        let count = format!("SELECT severity, count(*) FROM events WHERE {} GROUP BY 1", all.join(" AND "));

        if !query.severities.is_empty() {
            all.push(among("severity", query.severities.iter().map(|it| format!("'{it}'"))));
        }
        let order = if query.newest_first { "DESC" } else { "ASC" };
        let EventQuery { limit, offset, .. } = query;
        let page = format!(
            "SELECT seq, time_micros FROM events WHERE {} ORDER BY time_micros {order}, seq {order} LIMIT {limit} OFFSET {offset}",
            all.join(" AND ")
        );
        Search { count, page, pattern: query.containing.as_deref().map(|text| self.pattern(text)).unwrap_or_default() }
    }

    /// Names each letter in all its cases, since SQLite, and PostgreSQL in some locales, know only those of ASCII.
    fn pattern(&self, text: &str) -> String {
        let mut pattern = self.anything.to_owned();
        for character in storable(text).chars() {
            let cases = [character.to_lowercase().to_string(), character.to_uppercase().to_string()];
            let others: String = cases.into_iter().filter(|case| case.chars().count() == 1).collect();
            match others.chars().all(|other| other == character) {
                true => pattern += &(self.literal)(character),
                false => pattern += &format!("[{character}{others}]"),
            }
        }
        pattern + self.anything
    }
}
