//! The shared back end. Each replica has four connections: for commits, for records, for files and events, and for
//! leases and news of other replicas' commits, so that nothing small waits behind something large.

mod lease;
pub(crate) mod link;
mod rewind;
pub(crate) mod schema;
mod solitude;
mod url;
pub(crate) mod writer;

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
pub use lease::Lease;
use lease::Leases;
use link::{Link, Session};
use rewind::Furthest;
pub use solitude::Look;
use solitude::Presence;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::types::{FromSqlOwned, Type};
pub use url::DatabaseUrl;

use crate::{
    Commit, Error, EventQuery, FoundEvents, Loaded, Owner, Position, SecretKey,
    events::{Dialect, Row},
};

const DIALECT: Dialect =
    Dialect { id: |id| format!("decode('{}', 'hex')", id.simple()), matches: "~", anything: "", literal };
const NEWS_TIME: Duration = Duration::from_secs(10);
const RECORDS_TIME: Duration = Duration::from_secs(60);
const FILE_TIME: Duration = Duration::from_secs(600);
/// A live replica asks for news every second, so only a frozen or vanished one loses its leases by the timeout. The
/// question may be asked before each request, so it is planned once, and by the index however few owners there are by then.
const NEWS_SETUP: &str = "
    SET idle_session_timeout = '20s'; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; LISTEN formwork";
/// Planning a commit's statements for their own values would cost more than running them. A replica that freezes within a
/// commit holds up all the others' commits, which must go on long before a host that waits for one seems silent.
const WRITER_SETUP: &str = "SET plan_cache_mode = force_generic_plan; SET idle_in_transaction_session_timeout = '5s'";
/// For a statement that takes no values.
pub const NOTHING: [i64; 0] = [];

pub struct Postgres {
    commits: mpsc::UnboundedSender<writer::Request>,
    records: Link,
    bulk: Link,
    news: Arc<Link>,
    presence: Presence,
    furthest: Arc<Furthest>,
    pub leases: Leases,
}

fn literal(character: char) -> String {
    if character.is_ascii_punctuation() { format!("\\{character}") } else { character.into() }
}

pub fn name(bytes: Vec<u8>) -> Result<String, Error> {
    String::from_utf8(bytes).map_err(|_| Error::Damaged("the name of a record or a file".into()))
}

pub fn read_event(row: &tokio_postgres::Row) -> Result<Row, Error> {
    let id = |column: usize| row.try_get(column);
    let text = |column: usize| row.try_get(column);
    Ok(Row {
        time_micros: row.try_get(0)?,
        ids: [id(1)?, id(2)?, id(3)?, id(4)?],
        texts: [text(5)?, text(6)?, text(7)?, text(8)?, text(9)?, text(10)?],
    })
}

/// Adds a row of an owner's revision, and of a record's name and body if it has any.
fn gather(loaded: &mut Loaded, row: &tokio_postgres::Row) -> Result<(), Error> {
    loaded.revision = row.try_get::<_, i64>(0)?.unsigned_abs();
    if let Some(found) = row.try_get(1)? {
        loaded.records.insert(name(found)?, row.try_get(2)?);
    }
    Ok(())
}

impl Postgres {
    pub async fn open(url: &DatabaseUrl, key: &SecretKey) -> Result<Self, Error> {
        let session = Session::connect(url, "", Arc::default()).await?;
        schema::begin_with_tables(&session, key).await?;
        session.client.batch_execute(schema::NONCES).await?;
        session.client.batch_execute("COMMIT").await?;
        let (commits, waiting) = mpsc::unbounded_channel();
        let news = Arc::new(Link::new(url, NEWS_SETUP));
        let presence = Presence::random();
        let writing = Link::new(url, &format!("{WRITER_SETUP}; {}", presence.announcement()));
        // From here on, every other replica knows of this one.
        writing.session().await?;
        let furthest = Arc::<Furthest>::default();
        tokio::spawn(writer::run(writing, news.notices.own.clone(), furthest.clone(), waiting));
        let records = Link::new(url, "");
        let bulk = Link::new(url, "");
        let leases = Leases::new(news.clone());
        Ok(Self { commits, records, bulk, news, presence, furthest, leases })
    }

    pub async fn commit(&self, commit: Commit) -> Result<(), Error> {
        let stopped = || Error::Failed("its writer has stopped".into());
        let (reply, result) = oneshot::channel();
        self.commits.send((commit, reply)).map_err(|_| stopped())?;
        result.await.map_err(|_| stopped())?
    }

    pub async fn load<E: From<Error>>(&self, mut take: impl FnMut(Loaded) -> Result<(), E>) -> Result<Position, E> {
        const ALL: &str = "
            SELECT owners.revision, name, body, id, position FROM owners LEFT JOIN records ON owner = id ORDER BY id";
        let session = self.records.session().await?;
        let mut rows = pin!(session.client.query_raw(ALL, NOTHING).await.map_err(Error::from)?);
        let mut position = 0;
        let mut current = None::<Loaded>;
        let mut take = |loaded: Option<Loaded>| loaded.filter(|it| it.revision > 0).map_or(Ok(()), &mut take);
        while let Some(row) = rows.try_next().await.map_err(Error::from)? {
            let owner = Owner::from_key(row.try_get(3).map_err(Error::from)?)?;
            position = position.max(row.try_get(4).map_err(Error::from)?);
            take(current.take_if(|loaded| loaded.owner != owner))?;
            gather(current.get_or_insert(Loaded { owner, revision: 0, records: BTreeMap::new() }), &row)?;
        }
        self.furthest.reach(position);
        take(current).map(|()| Position(position))
    }

    pub async fn reload(&self, owner: Owner, revision: u64, reused: &[&str]) -> Result<Option<Loaded>, Error> {
        const ONE: &str = "
            SELECT owners.revision, name, CASE
                WHEN records.revision <= $2 AND split_part(encode(name, 'escape'), '/', 1) = ANY($3) THEN '' ELSE body END
            FROM owners LEFT JOIN records ON owner = $1 WHERE id = $1 AND owners.revision <> $2";
        let rows = self.records.run(RECORDS_TIME, ONE, &[&owner.key(), &revision.cast_signed(), &reused]).await?;
        let mut loaded = Loaded { owner, revision, records: BTreeMap::new() };
        rows.iter().try_for_each(|row| gather(&mut loaded, row))?;
        Ok((!rows.is_empty()).then_some(loaded))
    }

    pub async fn changed_since(&self, Position(after): Position) -> Result<(Vec<(Owner, u64)>, Position), Error> {
        const CHANGED: &str = "
            SELECT id, revision, position FROM owners WHERE position > $1
            UNION ALL SELECT NULL, NULL, position FROM head WHERE position < $2";
        let mut changed = Vec::new();
        let mut position = after;
        let mut rows = self.news.run(NEWS_TIME, CHANGED, &[&after, &self.furthest.position()]).await?;
        let is_the_head = |row: &tokio_postgres::Row| matches!(row.try_get::<_, Option<i64>>(1), Ok(None));
        self.furthest.refuse_if(rows.iter().any(is_the_head))?;
        rows.sort_by_key(|row| row.try_get::<_, i64>(2).ok());
        for row in rows {
            changed.push((Owner::from_key(row.try_get(0)?)?, row.try_get::<_, i64>(1)?.unsigned_abs()));
            position = row.try_get(2)?;
        }
        self.furthest.reach(position);
        Ok((changed, Position(position)))
    }

    pub async fn look_for_others(&self) -> Result<Look, Error> {
        self.presence.look(&self.news).await
    }

    pub async fn spend_nonce(&self, nonce: uuid::Uuid, memory: Duration) -> Result<bool, Error> {
        // Each call forgets a few more than it adds, and waits for no other.
        const SPEND: &str = "
            WITH forgotten AS (DELETE FROM nonces WHERE nonce IN (
                SELECT nonce FROM nonces WHERE until < now() ORDER BY until LIMIT 8 FOR UPDATE SKIP LOCKED))
            INSERT INTO nonces VALUES ($1, now() + make_interval(secs => $2)) ON CONFLICT DO NOTHING RETURNING 1";
        let rows =
            self.records.run(RECORDS_TIME, SPEND, &[&nonce.as_bytes().as_slice(), &memory.as_secs_f64()]).await?;
        Ok(!rows.is_empty())
    }

    pub async fn hint(&self) {
        self.news.notices.arrived.notified().await;
    }

    pub async fn file(&self, owner: Owner, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.of_file("SELECT body FROM files WHERE owner = $1 AND name = $2", owner, name).await
    }

    pub async fn file_size(&self, owner: Owner, name: &str) -> Result<Option<i64>, Error> {
        self.of_file("SELECT length(body)::bigint FROM files WHERE owner = $1 AND name = $2", owner, name).await
    }

    async fn of_file<T: FromSqlOwned>(&self, sql: &'static str, owner: Owner, name: &str) -> Result<Option<T>, Error> {
        let rows = self.bulk.run(FILE_TIME, sql, &[&owner.key(), &name.as_bytes()]).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }

    pub async fn find_events(&self, query: &EventQuery) -> Result<FoundEvents, Error> {
        let search = DIALECT.search(query);
        let session = self.bulk.session().await?;
        let counts = session.client.query_typed(&search.count, &[(&search.pattern, Type::TEXT)]).await?;
        let keys = session.client.query_typed(&search.page, &[(&search.pattern, Type::TEXT)]).await?;
        let counts = counts.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_, Error>>()?;
        let keys = keys.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_, Error>>()?;
        FoundEvents::of(counts, keys)
    }

    /// Runs a statement of [`crate::events::select`].
    pub async fn event_rows(&self, statement: String) -> Result<Vec<(i64, Row)>, Error> {
        let rows = self.bulk.session().await?.client.query_typed(&statement, &[]).await?;
        rows.iter().map(|row| Ok((row.try_get("seq")?, read_event(row)?))).collect()
    }
}
