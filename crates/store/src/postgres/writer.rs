//! Group commit: one task takes every commit that is waiting, and stores them in a few statements of one transaction.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use formwork_core::FileChange;
use futures_util::future::join3;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::types::ToSql;

use super::{
    DIALECT,
    link::{Link, Session},
    rewind::Furthest,
};
use crate::{
    Change, Commit, Error, FORMAT, Owner,
    events::{self, Row},
    group::{LARGEST_GROUP, is_crowded, pause_after},
};

pub type Request = (Commit, oneshot::Sender<Result<(), Error>>);

/// `payload` is that of the notification which follows each transaction.
pub(super) async fn run(
    link: Link,
    payload: String,
    furthest: Arc<Furthest>,
    mut waiting: mpsc::UnboundedReceiver<Request>,
) {
    let commit = format!("NOTIFY formwork, '{payload}'; COMMIT");
    let mut group = Vec::new();
    while waiting.recv_many(&mut group, LARGEST_GROUP).await > 0 {
        let began = Instant::now();
        let was_crowded = is_crowded(&group);
        let results =
            write_group(&link, &furthest, &group, &commit).await.unwrap_or_else(|error| vec![Err(error); group.len()]);
        for ((_, reply), result) in group.drain(..).zip(results) {
            // Nobody listens if the server is stopping.
            let _ = reply.send(result);
        }
        if let Some(pause) = pause_after(was_crowded, began) {
            tokio::time::sleep(pause).await;
        }
    }
}

async fn write_group(
    link: &Link,
    furthest: &Furthest,
    group: &[Request],
    commit: &str,
) -> Result<Vec<Result<(), Error>>, Error> {
    let session = link.session().await?;
    let known = furthest.position();
    let written = async {
        let begun = begin(&session, group).await?;
        let position = begun.position;
        furthest.refuse_if(position <= known)?;
        Ok((position, write(&session, begun, group).await?))
    };
    let written = written.await;
    let ended = session.client.batch_execute(if written.is_ok() { commit } else { "ROLLBACK" }).await;
    match (ended, written) {
        (Err(error), Ok(_)) => Err(Error::Unconfirmed(error.to_string())),
        (_, Err(error)) => Err(error),
        (Ok(()), Ok((position, results))) => {
            furthest.reach(position);
            Ok(results)
        }
    }
}

/// What a transaction finds when its place in the order has come.
struct Begun {
    position: i64,
    /// Of the group's owners that exist, by their keys. Nothing, once a commit of the group has changed one.
    revisions: HashMap<Vec<u8>, Option<i64>>,
    /// The keys of the group's turns whose leases other replicas have.
    leased_elsewhere: Vec<i64>,
}

async fn begin(session: &Session, group: &[Request]) -> Result<Begun, Error> {
    // The lock on this row puts all replicas' transactions in one order, which is that of their positions.
    const TAKE_PLACE: &str = "
        UPDATE head SET position = position + 1
        RETURNING position, format, ARRAY(SELECT key FROM unnest($1::bigint[]) key WHERE NOT pg_try_advisory_xact_lock(key))";
    let take_place = session.prepared(TAKE_PLACE).await?;
    let read_revisions = session.prepared("SELECT id, revision FROM owners WHERE id = ANY($1)").await?;
    let commits = || group.iter().map(|(commit, _)| commit);
    let turns: Vec<i64> = commits().filter_map(|commit| commit.turn.as_ref()).map(|turn| turn.key).collect();
    let changed = commits().flat_map(|commit| &commit.changes).map(|change| change.owner);
    let with_pieces = commits().flat_map(|commit| &commit.pieces).map(|(owner, _)| *owner);
    let keys: Vec<_> = changed.chain(with_pieces).map(|owner| owner.key()).collect();
    // Each is sent when it is first polled, so the three go out in this order and share one round trip.
    let (begun, head, owners) = join3(
        session.client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED"),
        session.client.query(&take_place, &[&turns]),
        session.client.query(&read_revisions, &[&keys]),
    )
    .await;
    begun?;
    let head = head?.pop().ok_or_else(|| Error::Damaged("the table head".into()))?;
    let found = head.try_get::<_, i32>(1)?.unsigned_abs();
    if found != FORMAT {
        return Err(Error::NewerFormat { found, known: FORMAT });
    }
    let mut revisions = HashMap::new();
    for row in owners? {
        revisions.insert(row.try_get(0)?, row.try_get(1)?);
    }
    Ok(Begun { position: head.try_get(0)?, revisions, leased_elsewhere: head.try_get(2)? })
}

async fn write(session: &Session, begun: Begun, group: &[Request]) -> Result<Vec<Result<(), Error>>, Error> {
    let Begun { position, mut revisions, leased_elsewhere } = begun;
    let mut results = Vec::new();
    let mut events = Vec::new();
    let mut changes = Vec::new();
    for (commit, _) in group {
        let is_current =
            |it: &Change| *revisions.get(&it.owner.key()).unwrap_or(&Some(0)) == Some(it.revision.cast_signed());
        let exists = |owner: &Owner| revisions.get(&owner.key()).is_some_and(|revision| *revision != Some(0));
        let has_lease = commit.turn.as_ref().is_none_or(|turn| !leased_elsewhere.contains(&turn.key));
        let current =
            has_lease && commit.changes.iter().all(is_current) && commit.pieces.iter().all(|(owner, _)| exists(owner));
        if current {
            // Before the changes of the group, so that a purge among them takes these too.
            for (owner, file) in &commit.pieces {
                change_file(session, &owner.key(), file).await?;
            }
            revisions.extend(commit.changes.iter().map(|change| (change.owner.key(), None)));
            events.extend(commit.events.iter().map(Row::from));
            changes.extend(&commit.changes);
        }
        results.push(if current { Ok(()) } else { Err(Error::Conflict) });
    }
    insert_events(session, &events).await?;
    write_records(session, &changes, position).await?;
    for change in changes {
        write_files(session, change).await?;
    }
    if let Some(kept) = group.iter().find_map(|(commit, _)| commit.keep_events) {
        session.client.batch_execute(&events::trim(kept)).await?;
    }
    Ok(results)
}

pub async fn insert_events(session: &Session, events: &[Row]) -> Result<(), Error> {
    const INSERT: &str = "
        INSERT INTO events (time_micros, cluster, infra_env, host, request, actor, name, severity, category, message, props)
        SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bytea[], $5::bytea[],
                             $6::text[], $7::text[], $8::text[], $9::text[], $10::text[], $11::text[])";
    if events.is_empty() {
        return Ok(());
    }
    let times: Vec<i64> = events.iter().map(|row| row.time_micros).collect();
    let ids: [Vec<_>; 4] = std::array::from_fn(|column| events.iter().map(|row| &row.ids[column]).collect());
    let texts: [Vec<_>; 6] = std::array::from_fn(|column| events.iter().map(|row| &row.texts[column]).collect());
    let mut values: Vec<&(dyn ToSql + Sync)> = vec![&times];
    values.extend(ids.iter().map(|column| column as &(dyn ToSql + Sync)));
    values.extend(texts.iter().map(|column| column as &(dyn ToSql + Sync)));
    session.run(INSERT, &values).await.map(drop)
}

async fn write_records(session: &Session, changes: &[&Change], position: i64) -> Result<(), Error> {
    const WRITE: &str = "
        WITH put AS (
            INSERT INTO records SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bigint[])
            ON CONFLICT (owner, name) DO UPDATE SET body = excluded.body, revision = excluded.revision
        )
        INSERT INTO owners SELECT *, $7::bigint FROM unnest($5::bytea[], $6::bigint[])
        ON CONFLICT (id) DO UPDATE SET revision = excluded.revision, position = excluded.position";
    let keys: Vec<Vec<u8>> = changes.iter().map(|change| change.owner.key()).collect();
    let revisions: Vec<i64> =
        changes.iter().map(|it| if it.purge { 0 } else { it.revision.cast_signed() + 1 }).collect();
    let mut owners = Vec::new();
    let mut names = Vec::new();
    let mut bodies = Vec::new();
    let mut written_at = Vec::new();
    for ((change, key), revision) in changes.iter().zip(&keys).zip(&revisions) {
        // Of two changes to one record, the later stands.
        let latest: BTreeMap<_, _> = change.records.iter().map(|(name, body)| (name.as_bytes(), body)).collect();
        for (name, body) in latest {
            if body.is_none() {
                session.run("DELETE FROM records WHERE owner = $1 AND name = $2", &[key, &name]).await?;
                continue;
            }
            owners.push(key);
            names.push(name);
            bodies.push(body);
            written_at.push(revision);
        }
    }
    session.run(WRITE, &[&owners, &names, &bodies, &written_at, &keys, &revisions, &position]).await.map(drop)
}

/// Also does a purge, which must come after all else.
async fn write_files(session: &Session, change: &Change) -> Result<(), Error> {
    let owner = change.owner.key();
    for file in &change.files {
        change_file(session, &owner, file).await?;
    }
    if change.purge {
        session.run("DELETE FROM records WHERE owner = $1", &[&owner]).await?;
        session.run("DELETE FROM files WHERE owner = $1", &[&owner]).await?;
        session.client.batch_execute(&DIALECT.purge(change.owner)).await?;
    }
    Ok(())
}

async fn change_file(session: &Session, owner: &[u8], file: &FileChange) -> Result<(), Error> {
    let done = match file {
        FileChange::Put { name, content } => {
            let sql =
                "INSERT INTO files VALUES ($1, $2, $3) ON CONFLICT (owner, name) DO UPDATE SET body = excluded.body";
            session.run(sql, &[&owner, &name.as_bytes(), content]).await
        }
        FileChange::Delete { name } => {
            session.run("DELETE FROM files WHERE owner = $1 AND name = $2", &[&owner, &name.as_bytes()]).await
        }
        FileChange::DeleteFolder { prefix } => {
            let sql = "DELETE FROM files WHERE owner = $1 AND position($2::bytea IN name) = 1";
            session.run(sql, &[&owner, &prefix.as_bytes()]).await
        }
        FileChange::DeleteFolderExcept { prefix, kept } => {
            let sql = "
                DELETE FROM files
                WHERE owner = $1 AND position($2::bytea IN name) = 1 AND position($3::bytea IN name) <> 1";
            session.run(sql, &[&owner, &prefix.as_bytes(), &kept.as_bytes()]).await
        }
    };
    done.map(drop)
}
