//! Events: stored with the change that they tell of, and found by filter.

use std::collections::BTreeMap;

use formwork_api::{
    ClusterId, HostId, InfraEnvId, RequestId,
    vocabulary::{EventCategory, Severity},
};
use formwork_core::Event;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params, params_from_iter, types::Value};
use uuid::Uuid;

use crate::Owner;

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
    /// Part of the message, in any letter case.
    pub containing: Option<String>,
    pub newest_first: bool,
    pub offset: u32,
    pub limit: u32,
}

/// Whose events a caller may see. An event that names a cluster is that cluster's alone.
#[derive(Clone, Debug, Default)]
pub struct Within {
    pub clusters: Vec<ClusterId>,
    pub infra_envs: Vec<InfraEnvId>,
    pub server: bool,
}

#[derive(Debug, Default)]
pub struct EventPage {
    pub events: Vec<StoredEvent>,
    /// How many events of each severity meet the other conditions, on any page.
    pub counts: BTreeMap<Severity, u64>,
}

fn blob(id: Uuid) -> Value {
    Value::Blob(id.as_bytes().to_vec())
}

pub(crate) fn insert(
    connection: &Connection,
    StoredEvent { event, actor, request }: &StoredEvent,
) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    insert.execute(params![
        event.time.as_microsecond(),
        event.cluster.map(|id| blob(id.0)),
        event.infra_env.map(|id| blob(id.0)),
        event.host.map(|id| blob(id.0)),
        request.map(|id| blob(id.0)),
        actor,
        event.name,
        event.severity.as_str(),
        event.category.as_str(),
        event.message,
        event.props,
    ])?;
    Ok(())
}

/// An event that also names a cluster stays for as long as the cluster does.
pub(crate) fn purge(connection: &Connection, owner: Owner) -> rusqlite::Result<()> {
    match owner {
        Owner::Cluster(id) => connection.execute("DELETE FROM events WHERE cluster = ?", [blob(id.0)]).map(drop),
        Owner::InfraEnv(id) => {
            connection.execute("DELETE FROM events WHERE infra_env = ? AND cluster IS NULL", [blob(id.0)]).map(drop)
        }
        Owner::Server => Ok(()),
    }
}

fn word<T: std::str::FromStr>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    row.get_ref(column)?.as_str()?.parse().map_err(|_| rusqlite::Error::InvalidColumnName(column.into()))
}

fn read(row: &Row<'_>) -> rusqlite::Result<StoredEvent> {
    let id = |column: &str| row.get::<_, Option<[u8; 16]>>(column).map(|bytes| bytes.map(Uuid::from_bytes));
    let event = Event {
        name: row.get::<_, String>("name")?.into(),
        severity: word(row, "severity")?,
        category: word(row, "category")?,
        message: row.get("message")?,
        time: Timestamp::from_microsecond(row.get("time_micros")?).unwrap_or_default(),
        cluster: id("cluster")?.map(ClusterId),
        infra_env: id("infra_env")?.map(InfraEnvId),
        host: id("host")?.map(HostId),
        props: row.get("props")?,
    };
    Ok(StoredEvent { event, actor: row.get("actor")?, request: id("request")?.map(RequestId) })
}

/// A WHERE clause under construction. Values are bound, never written into it.
#[derive(Default)]
struct Filter(Vec<Value>);

impl Filter {
    /// Placeholders for `values`, in brackets.
    fn bind(&mut self, values: impl IntoIterator<Item = Value>) -> String {
        let first = self.0.len();
        self.0.extend(values);
        format!("({})", (first..self.0.len()).map(|index| format!("?{}", index + 1)).collect::<Vec<_>>().join(", "))
    }
}

pub(crate) fn find(connection: &Connection, query: &EventQuery) -> rusqlite::Result<EventPage> {
    let mut filter = Filter::default();
    let ids = |hosts: &[HostId]| hosts.iter().map(|id| blob(id.0)).collect::<Vec<_>>();
    let mut all = vec![format!("category IN {}", filter.bind(query.categories.iter().map(|it| it.to_string().into())))];
    all.extend(query.cluster.map(|id| format!("cluster = {}", filter.bind([blob(id.0)]))));
    all.extend(query.infra_env.map(|id| format!("infra_env = {}", filter.bind([blob(id.0)]))));
    all.extend(
        query.containing.clone().map(|text| format!("instr(lower(message), lower{})", filter.bind([text.into()]))),
    );
    if let Some(Within { clusters, infra_envs, server }) = &query.within {
        let list = |ids: Vec<Uuid>| ids.iter().map(|id| format!("x'{}'", id.simple())).collect::<Vec<_>>().join(", ");
        let (clusters, infra_envs) =
            (list(clusters.iter().map(|id| id.0).collect()), list(infra_envs.iter().map(|id| id.0).collect()));
        all.push(format!(
            "(cluster IN ({clusters}) OR cluster IS NULL AND (infra_env IN ({infra_envs}) OR infra_env IS NULL AND {server}))"
        ));
    }
    let mut any = Vec::new();
    any.extend((!query.hosts.is_empty()).then(|| format!("host IN {}", filter.bind(ids(&query.hosts)))));
    any.extend(
        query
            .other_hosts_than
            .as_ref()
            .map(|hosts| format!("host IS NOT NULL AND host NOT IN {}", filter.bind(ids(hosts)))),
    );
    any.extend(query.cluster_level.then(|| "host IS NULL".to_owned()));
    all.extend((!any.is_empty()).then(|| format!("({})", any.join(" OR "))));

    let mut count =
        connection.prepare(&format!("SELECT severity, count(*) FROM events WHERE {} GROUP BY 1", all.join(" AND ")))?;
    let counts = count
        .query_map(params_from_iter(&filter.0), |row| Ok((word(row, "severity")?, row.get::<_, i64>(1)? as u64)))?;
    let counts = counts.collect::<rusqlite::Result<_>>()?;

    if !query.severities.is_empty() {
        all.push(format!("severity IN {}", filter.bind(query.severities.iter().map(|it| it.to_string().into()))));
    }
    let (order, EventQuery { limit, offset, .. }) = (if query.newest_first { "DESC" } else { "ASC" }, query);
    let sql = format!(
        "SELECT * FROM events WHERE {} ORDER BY time_micros {order}, seq {order} LIMIT {limit} OFFSET {offset}",
        all.join(" AND ")
    );
    let events =
        connection.prepare(&sql)?.query_map(params_from_iter(&filter.0), read)?.collect::<rusqlite::Result<_>>()?;
    Ok(EventPage { events, counts })
}
