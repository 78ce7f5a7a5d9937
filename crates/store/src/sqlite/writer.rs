//! Group commit: one thread takes every commit that is waiting, and syncs the disk once for them all.

use std::{
    sync::mpsc::{self, TryRecvError},
    thread,
    time::Instant,
};

use formwork_core::FileChange;
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::oneshot;

use super::{DIALECT, insert_event, space::Reclaiming};
use crate::{
    Change, Commit, Error, Owner, events,
    group::{LARGEST_GROUP, is_crowded, pause_after},
};

type Request = (Commit, oneshot::Sender<Result<(), Error>>);

pub struct Writer {
    queue: Option<mpsc::Sender<Request>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Writer {
    pub fn start(connection: Connection) -> Result<Self, Error> {
        let (queue, waiting) = mpsc::channel::<Request>();
        let work = move || {
            let mut reclaiming = Reclaiming::Done;
            loop {
                // Space that cannot be given back now, as on a full disk, is tried again after the next deletion.
                reclaiming = reclaiming.step(&connection).unwrap_or(Reclaiming::Done);
                let next = match reclaiming {
                    Reclaiming::Done => waiting.recv().map_err(|_| TryRecvError::Disconnected),
                    _ => waiting.try_recv(),
                };
                let first = match next {
                    Ok(first) => first,
                    Err(TryRecvError::Empty) => continue,
                    Err(TryRecvError::Disconnected) => return,
                };
                let group: Vec<Request> = [first].into_iter().chain(waiting.try_iter().take(LARGEST_GROUP)).collect();
                let began = Instant::now();
                let was_crowded = is_crowded(&group);
                let results = write_group(&connection, &group).unwrap_or_else(|error| vec![Err(error); group.len()]);
                if reclaiming == Reclaiming::Done && group.iter().any(|(commit, _)| frees_space(commit)) {
                    reclaiming = Reclaiming::Begin;
                }
                for ((_, reply), result) in group.into_iter().zip(results) {
                    // Nobody listens if the server is stopping.
                    let _ = reply.send(result);
                }
                if let Some(pause) = pause_after(was_crowded, began) {
                    thread::sleep(pause);
                }
            }
        };
        let thread = thread::Builder::new()
            .name("store".into())
            .spawn(work)
            .map_err(|error| Error::Failed(error.to_string()))?;
        Ok(Self { queue: Some(queue), thread: Some(thread) })
    }

    pub async fn write(&self, commit: Commit) -> Result<(), Error> {
        let stopped = || Error::Failed("its writer has stopped".into());
        let (reply, result) = oneshot::channel();
        self.queue.as_ref().and_then(|queue| queue.send((commit, reply)).ok()).ok_or_else(stopped)?;
        result.await.map_err(|_| stopped())?
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue = None;
        // A writer that panicked has said why, and holds nothing more.
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

fn frees_space(commit: &Commit) -> bool {
    let deletes = |file: &FileChange| !matches!(file, FileChange::Put { .. });
    commit.keep_events.is_some()
        || commit.changes.iter().any(|change| change.purge || change.files.iter().any(deletes))
        || commit.pieces.iter().any(|(_, file)| deletes(file))
}

/// A conflict fails one commit. Any other error may have undone the transaction, so it fails them all.
fn write_group(connection: &Connection, group: &[Request]) -> Result<Vec<Result<(), Error>>, Error> {
    // rusqlite's own transactions would parse these statements anew each time.
    let run = |sql: &str| connection.prepare_cached(sql)?.execute([]);
    run("BEGIN IMMEDIATE")?;
    let written = write(connection, group).and_then(|results| run("COMMIT").map(|_| results));
    if !connection.is_autocommit() {
        // The error that left the transaction open is the one to report.
        let _ = run("ROLLBACK");
    }
    Ok(written?)
}

fn write(connection: &Connection, group: &[Request]) -> rusqlite::Result<Vec<Result<(), Error>>> {
    let mut results = Vec::with_capacity(group.len());
    for (commit, _) in group {
        let mut current = true;
        for change in &commit.changes {
            current &= revision(connection, change.owner)? == change.revision;
        }
        for (owner, _) in &commit.pieces {
            current &= revision(connection, *owner)? > 0;
        }
        if current {
            commit.pieces.iter().try_for_each(|(owner, file)| change_file(connection, &owner.key(), file))?;
            commit.events.iter().try_for_each(|event| insert_event(connection, &event.into()))?;
            commit.changes.iter().try_for_each(|change| apply(connection, change))?;
            commit.keep_events.map_or(Ok(()), |kept| connection.execute_batch(&events::trim(kept)))?;
        }
        results.push(if current { Ok(()) } else { Err(Error::Conflict) });
    }
    Ok(results)
}

fn revision(connection: &Connection, owner: Owner) -> rusqlite::Result<u64> {
    let mut query = connection.prepare_cached("SELECT revision FROM owners WHERE id = ?")?;
    let revision: Option<i64> = query.query_row([owner.key()], |row| row.get(0)).optional()?;
    Ok(revision.map_or(0, i64::unsigned_abs))
}

fn apply(connection: &Connection, change: &Change) -> rusqlite::Result<()> {
    let owner = change.owner.key();
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| connection.prepare_cached(sql)?.execute(values).map(drop);
    if change.purge {
        run("DELETE FROM owners WHERE id = ?", &[&owner])?;
        run("DELETE FROM records WHERE owner = ?", &[&owner])?;
        run("DELETE FROM files WHERE owner = ?", &[&owner])?;
        return connection.execute_batch(&DIALECT.purge(change.owner));
    }
    run("INSERT INTO owners VALUES (?, 1) ON CONFLICT DO UPDATE SET revision = revision + 1", &[&owner])?;
    for (name, body) in &change.records {
        match body {
            Some(body) => run(
                "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
                &[&owner, name, body],
            )?,
            None => run("DELETE FROM records WHERE owner = ? AND name = ?", &[&owner, name])?,
        }
    }
    change.files.iter().try_for_each(|file| change_file(connection, &owner, file))
}

fn change_file(connection: &Connection, owner: &[u8], file: &FileChange) -> rusqlite::Result<()> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| connection.prepare_cached(sql)?.execute(values).map(drop);
    match file {
        FileChange::Put { name, content } => run(
            "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
            &[&owner, name, content],
        ),
        FileChange::Delete { name } => run("DELETE FROM files WHERE owner = ? AND name = ?", &[&owner, name]),
        FileChange::DeleteFolder { prefix } => {
            run("DELETE FROM files WHERE owner = ? AND instr(name, ?) = 1", &[&owner, prefix])
        }
        FileChange::DeleteFolderExcept { prefix, kept } => run(
            "DELETE FROM files WHERE owner = ? AND instr(name, ?) = 1 AND instr(name, ?) <> 1",
            &[&owner, prefix, kept],
        ),
    }
}
