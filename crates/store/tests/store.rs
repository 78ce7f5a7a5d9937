//! What the store promises: whole commits, checked revisions, and refusing data that it cannot use.

use std::{collections::BTreeMap, path::Path};

use formwork_api::{
    ClusterId,
    vocabulary::{EventCategory, Severity},
};
use formwork_core::{Event, FileChange};
use formwork_store::{Change, Commit, Error, EventQuery, Owner, SecretKey, Store, StoredEvent};
use rusqlite::Connection;
use tempfile::TempDir;
use uuid::Uuid;

const ID: ClusterId = ClusterId(Uuid::from_u128(1));
const A: Owner = Owner::Cluster(ID);
const B: Owner = Owner::Cluster(ClusterId(Uuid::from_u128(2)));

fn open(dir: &Path) -> Result<Store, Error> {
    Store::open(dir, SecretKey::parse(&"A".repeat(43)).unwrap())
}

fn write(owner: Owner, revision: u64, name: &str, text: &str) -> Change {
    let files = vec![FileChange::Put { name: name.into(), content: text.into() }];
    Change { owner, revision, records: vec![(name.into(), Some(text.into()))], files, purge: false }
}

fn commit(changes: Vec<Change>) -> Commit {
    let (severity, category) = (Severity::Info, EventCategory::User);
    let (name, message, props, time) = Default::default();
    let event =
        Event { name, severity, category, message, time, cluster: Some(ID), infra_env: None, host: None, props };
    Commit { changes, events: vec![StoredEvent { event, actor: "admin".into(), request: None }] }
}

type Records = BTreeMap<String, Vec<u8>>;

fn contents(store: &Store) -> Result<Vec<(Owner, u64, Records)>, Error> {
    let mut all = Vec::new();
    store.load(|it| {
        all.push((it.owner, it.revision, it.records));
        Ok::<_, Error>(())
    })?;
    Ok(all)
}

async fn event_count(store: &Store) -> usize {
    store
        .events(EventQuery { categories: vec![EventCategory::User], limit: 10, ..EventQuery::default() })
        .await
        .unwrap()
        .events
        .len()
}

#[tokio::test]
async fn a_commit_on_a_stale_revision_stores_nothing_and_spares_its_neighbours() {
    let dir = TempDir::new().unwrap();
    let store = open(dir.path()).unwrap();
    store.commit(commit(vec![write(A, 0, "a", "first")])).await.unwrap();
    let (stale, current) = tokio::join!(
        store.commit(commit(vec![write(B, 0, "b", "lost"), write(A, 0, "a", "lost")])),
        store.commit(commit(vec![write(A, 1, "a", "second")])),
    );
    assert!(matches!((stale, current), (Err(Error::Conflict), Ok(()))));
    drop(store);
    let store = open(dir.path()).unwrap();
    assert_eq!(contents(&store).unwrap(), [(A, 2, BTreeMap::from([("a".into(), b"second".into())]))]);
    assert_eq!((store.file(B, "b").await.unwrap(), event_count(&store).await), (None, 2));
}

#[tokio::test]
async fn a_folder_or_an_owner_is_deleted_alone() {
    let dir = TempDir::new().unwrap();
    let store = open(dir.path()).unwrap();
    store.commit(commit(vec![write(A, 0, "logs/a", "x"), write(B, 0, "logs/a", "x")])).await.unwrap();
    let mut change = write(A, 1, "logs-b", "x");
    change.files.push(FileChange::DeleteFolder { prefix: "logs/" });
    store.commit(commit(vec![change])).await.unwrap();
    let has = async |owner, name| store.file(owner, name).await.unwrap().is_some();
    assert_eq!([has(A, "logs/a").await, has(A, "logs-b").await, has(B, "logs/a").await], [false, true, true]);

    store.commit(commit(vec![Change { purge: true, ..write(A, 2, "", "") }])).await.unwrap();
    assert_eq!((contents(&store).unwrap().len(), has(A, "logs-b").await, event_count(&store).await), (1, false, 0));
}

#[tokio::test]
async fn a_body_that_was_moved_to_another_row_does_not_open() {
    let dir = TempDir::new().unwrap();
    let store = open(dir.path()).unwrap();
    store.commit(commit(vec![write(A, 0, "kubeconfig", "a's"), write(B, 0, "kubeconfig", "b's")])).await.unwrap();
    let sql = "UPDATE files SET body = (SELECT body FROM files LIMIT 1); UPDATE records SET name = 'other'";
    Connection::open(dir.path().join(Store::FILE)).unwrap().execute_batch(sql).unwrap();
    assert!(matches!(store.file(B, "kubeconfig").await, Err(Error::Damaged(_))));
    assert!(matches!(contents(&store), Err(Error::Damaged(_))));
}

#[test]
fn a_newer_or_foreign_file_is_refused_and_left_as_it_is() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join(Store::FILE);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let newer = std::fs::read(&path).unwrap();
    assert!(matches!(open(dir.path()), Err(Error::NewerFormat { found: 999, .. })));
    assert_eq!(std::fs::read(&path).unwrap(), newer);

    std::fs::write(&path, [7; 4096]).unwrap();
    assert!(matches!(open(dir.path()), Err(Error::Damaged(_))));
    assert_eq!(std::fs::read(&path).unwrap(), [7; 4096]);
}
