//! What the store promises, on both back ends: whole commits, checked revisions, backups, and refusing data that it
//! cannot use.

#[path = "../../../tests/support/postgres.rs"]
mod server;

use std::{collections::BTreeMap, path::Path, time::Duration};

use formwork_api::{
    ClusterId, HostId, InfraEnvId,
    vocabulary::{EventCategory, Severity},
};
use formwork_core::{Event, FileChange};
use formwork_store::{
    Change, Commit, Error, EventQuery, Location, Owner, SecretKey, Store, StoredEvent, Within,
    backup::{Backup, Checksum, Contents, back_up},
};
use rusqlite::Connection;
use server::Postgres;
use tempfile::TempDir;
use uuid::Uuid;

const ID: ClusterId = ClusterId(Uuid::from_u128(1));
const A: Owner = Owner::Cluster(ID);
const B: Owner = Owner::Cluster(ClusterId(Uuid::from_u128(2)));

enum Place {
    Sqlite(TempDir),
    Postgres(Postgres),
}

fn key(letter: &str) -> SecretKey {
    SecretKey::parse(&format!("{}A", letter.repeat(42))).unwrap()
}

impl Place {
    fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    fn postgres() -> Self {
        Self::Postgres(Postgres::new())
    }

    fn location(&self) -> Location {
        match self {
            Self::Sqlite(dir) => Location::Directory(dir.path().into()),
            Self::Postgres(postgres) => Location::Postgres(postgres.url().parse().unwrap()),
        }
    }

    async fn open(&self) -> Store {
        Store::open(&self.location(), key("A")).await.unwrap()
    }

    fn tamper(&self, sql: &str) {
        match self {
            Self::Sqlite(dir) => Connection::open(dir.path().join(Store::FILE)).unwrap().execute_batch(sql).unwrap(),
            Self::Postgres(postgres) => drop(postgres.sql(&format!("SET search_path = formwork; {sql}"))),
        }
    }
}

macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $name() {
                super::$name(super::Place::sqlite).await;
            }
        )+}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $name() {
                super::$name(super::Place::postgres).await;
            }
        )+}
    };
}

on_both!(
    a_commit_on_a_stale_revision_stores_nothing_and_spares_its_neighbours,
    a_folder_or_an_owner_is_deleted_alone,
    a_body_that_was_moved_to_another_row_does_not_open,
    pieces_are_stored_beside_any_revision_but_only_for_an_owner_that_exists,
    newer_data_or_another_key_is_refused,
    events_are_found_by_every_filter_and_trimmed,
    a_search_ignores_letter_case_in_any_script_and_has_no_wildcards,
    found_events_are_read_in_order_and_never_become_anothers,
    a_backup_restores_whole_on_either_back_end_and_only_where_nothing_is,
    a_backup_with_any_flipped_bit_or_cut_is_refused,
);

fn write(owner: Owner, revision: u64, name: &str, text: &str) -> Change {
    let files = vec![FileChange::Put { name: name.into(), content: text.into() }];
    Change { owner, revision, records: vec![(name.into(), Some(text.into()))], files, purge: false }
}

fn event(message: &str) -> StoredEvent {
    let (severity, category, message) = (Severity::Info, EventCategory::User, message.into());
    let (name, props, time) = Default::default();
    let event =
        Event { name, severity, category, message, time, cluster: Some(ID), infra_env: None, host: None, props };
    StoredEvent { event, actor: "admin".into(), request: None }
}

fn commit(changes: Vec<Change>) -> Commit {
    Commit { changes, events: vec![event("changed")], ..Commit::default() }
}

type Records = BTreeMap<String, Vec<u8>>;

async fn contents(store: &Store) -> Result<Vec<(Owner, u64, Records)>, Error> {
    let mut all = Vec::new();
    let take = |it: formwork_store::Loaded| {
        all.push((it.owner, it.revision, it.records));
        Ok::<_, Error>(())
    };
    store.load(take).await.map(|_| all)
}

async fn messages(store: &Store, query: EventQuery) -> Vec<String> {
    let query = EventQuery { categories: vec![EventCategory::User], limit: 100, ..query };
    let mut found = store.find_events(&query).await.unwrap();
    let mut messages = Vec::new();
    while let Some(events) = store.next_events(&mut found).await.unwrap() {
        messages.extend(events.into_iter().map(|it| it.event.message));
    }
    messages
}

async fn restore(file: &Path, to: &Location, key: &SecretKey) -> Result<Contents, Error> {
    let backup = Backup::open(file)?;
    backup.verify(key, |_| Ok::<_, Error>(()))?.restore(to).await?;
    Ok(backup.contents)
}

async fn event_count(store: &Store) -> usize {
    messages(store, EventQuery::default()).await.len()
}

async fn a_commit_on_a_stale_revision_stores_nothing_and_spares_its_neighbours(place: fn() -> Place) {
    let place = place();
    let store = place.open().await;
    store.commit(commit(vec![write(A, 0, "a", "first"), write(B, 0, "b", "kept")])).await.unwrap();
    let mut current = write(A, 1, "a", "second");
    current.records.extend([("gone".into(), Some(vec![1])), ("gone".into(), None)]);
    let results = tokio::join!(
        store.commit(commit(vec![write(B, 1, "b", "lost"), write(A, 0, "a", "lost")])),
        store.commit(commit(vec![current])),
        store.commit(commit(vec![write(A, 1, "a", "rival")])),
    );
    assert!(matches!(results, (Err(Error::Conflict), Ok(()), Err(Error::Conflict))), "{results:?}");
    drop(store);
    let store = place.open().await;
    let one = |name: &str, text: &str| Records::from([(name.into(), text.into())]);
    assert_eq!(contents(&store).await.unwrap(), [(A, 2, one("a", "second")), (B, 1, one("b", "kept"))]);
    assert_eq!((store.file(B, "b").await.unwrap(), event_count(&store).await), (Some("kept".into()), 2));
}

async fn a_folder_or_an_owner_is_deleted_alone(place: fn() -> Place) {
    let place = place();
    let store = place.open().await;
    store.commit(commit(vec![write(A, 0, "logs/a", "x"), write(B, 0, "logs/a", "x")])).await.unwrap();
    let mut change = write(A, 1, "old-logs/b", "x");
    change.files.push(FileChange::DeleteFolder { prefix: "logs/".into() });
    store.commit(commit(vec![change])).await.unwrap();
    let has = async |owner, name| store.file(owner, name).await.unwrap().is_some();
    assert_eq!([has(A, "logs/a").await, has(A, "old-logs/b").await, has(B, "logs/a").await], [false, true, true]);

    store.commit(commit(vec![Change { purge: true, ..write(A, 2, "", "") }])).await.unwrap();
    let left = contents(&store).await.unwrap().len();
    assert_eq!((left, has(A, "old-logs/b").await, event_count(&store).await), (1, false, 0));
}

async fn pieces_are_stored_beside_any_revision_but_only_for_an_owner_that_exists(place: fn() -> Place) {
    let place = place();
    let store = place.open().await;
    let piece = |name: &str| FileChange::Put { name: name.into(), content: "piece".into() };
    assert!(matches!(store.change_piece(A, piece("log/1/0")).await, Err(Error::Conflict)));
    store.commit(commit(vec![write(A, 0, "logbook", "x")])).await.unwrap();
    for name in ["log/1/0", "log/2/0"] {
        store.change_piece(A, piece(name)).await.unwrap();
    }
    let mut change = write(A, 1, "a", "x");
    change.files.push(FileChange::DeleteFolderExcept { prefix: "log/".into(), kept: "log/2/".into() });
    store.commit(commit(vec![change])).await.unwrap();
    let size = async |name| store.file_size(A, name).await.unwrap();
    assert_eq!([size("log/1/0").await, size("log/2/0").await, size("logbook").await], [None, Some(5), Some(1)]);
    assert_eq!(store.file(A, "log/2/0").await.unwrap().unwrap(), b"piece");
}

#[tokio::test]
async fn sqlite_gives_back_the_space_of_what_is_deleted_also_in_a_database_of_the_first_release() {
    const MIB: u64 = 1 << 20;
    for earlier_state in ["", "PRAGMA auto_vacuum = NONE; VACUUM"] {
        let place = Place::sqlite();
        let Location::Directory(dir) = place.location() else { unreachable!() };
        let size = || dir.join(Store::FILE).metadata().unwrap().len();
        let large = "x".repeat(12 * MIB as usize);
        place.open().await.commit(commit(vec![write(A, 0, "a", &large), write(B, 0, "b", "kept")])).await.unwrap();
        place.tamper(earlier_state);
        assert!(size() > 24 * MIB);
        let store = place.open().await;
        store.commit(commit(vec![Change { purge: true, ..write(A, 1, "", "") }])).await.unwrap();
        // The limit is only there to end a test that has failed.
        let shrunk = async {
            while size() > MIB {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), shrunk).await.unwrap();
        assert_eq!(store.file(B, "b").await.unwrap().unwrap(), b"kept");
    }
}

async fn a_body_that_was_moved_to_another_row_does_not_open(place: fn() -> Place) {
    let place = place();
    let store = place.open().await;
    store.commit(commit(vec![write(A, 0, "kubeconfig", "a's"), write(B, 0, "kubeconfig", "b's")])).await.unwrap();
    place.tamper(
        "UPDATE files SET body = (SELECT body FROM files ORDER BY owner LIMIT 1); UPDATE records SET name = 'other'",
    );
    assert!(matches!(store.file(B, "kubeconfig").await, Err(Error::Damaged(_))));
    assert!(matches!(contents(&store).await, Err(Error::Damaged(_))));
}

async fn newer_data_or_another_key_is_refused(place: fn() -> Place) {
    let place = place();
    place.open().await.commit(commit(vec![write(A, 0, "a", "x")])).await.unwrap();
    let refused = Store::open(&place.location(), key("B")).await.err();
    assert!(matches!(refused, Some(Error::WrongKey { needed, .. }) if needed == key("A").id()));
    assert_eq!(contents(&place.open().await).await.unwrap().len(), 1);
    place.tamper(if matches!(place, Place::Sqlite(_)) {
        "PRAGMA user_version = 999"
    } else {
        "UPDATE head SET format = 999"
    });
    assert!(matches!(Store::open(&place.location(), key("A")).await, Err(Error::NewerFormat { found: 999, .. })));
}

async fn events_are_found_by_every_filter_and_trimmed(place: fn() -> Place) {
    let place = place();
    let (store, host, pool) = (place.open().await, HostId(Uuid::from_u128(3)), InfraEnvId(Uuid::from_u128(4)));
    let mut events = ["It's 100%\0", "of a host", "again", "of a pool", "of the server"].map(event);
    for of_host in &mut events[1..=2] {
        (of_host.event.host, of_host.event.severity, of_host.actor) = (Some(host), Severity::Error, "host/a".into());
    }
    (events[3].event.cluster, events[3].event.infra_env, events[4].event.cluster) = (None, Some(pool), None);
    store.commit(Commit { events: events.into(), ..Commit::default() }).await.unwrap();

    let all = EventQuery::default;
    let within = |within| EventQuery { within: Some(within), ..all() };
    for (query, expected) in [
        (EventQuery { containing: Some("IT'S 100%\0".into()), ..all() }, &["It's 100%\u{fffd}"][..]),
        (EventQuery { hosts: vec![host], newest_first: true, ..all() }, &["again", "of a host"]),
        (EventQuery { other_hosts_than: Some(vec![]), offset: 1, ..all() }, &["again"]),
        (EventQuery { other_hosts_than: Some(vec![host]), ..all() }, &[]),
        (EventQuery { cluster: Some(ID), cluster_level: true, ..all() }, &["It's 100%\u{fffd}"]),
        (EventQuery { severities: vec![Severity::Info], infra_env: Some(pool), ..all() }, &["of a pool"]),
        (within(Within { infra_envs: vec![pool], ..Within::default() }), &["of a pool"]),
        (within(Within { server: true, ..Within::default() }), &["of the server"]),
    ] {
        assert_eq!(messages(&store, query.clone()).await, expected, "{query:?}");
    }
    store.commit(Commit { keep_events: Some(1), ..Commit::default() }).await.unwrap();
    assert_eq!(messages(&store, all()).await, ["It's 100%\u{fffd}", "again", "of a pool", "of the server"]);
}

async fn a_backup_restores_whole_on_either_back_end_and_only_where_nothing_is(place: fn() -> Place) {
    let (source, dir) = (place(), TempDir::new().unwrap());
    let (store, file) = (source.open().await, dir.path().join("backup"));
    store.commit(commit(vec![write(A, 0, "é", "first"), write(B, 0, "b", "purged")])).await.unwrap();
    store
        .commit(commit(vec![write(A, 1, "a", "second"), Change { purge: true, ..write(B, 1, "", "") }]))
        .await
        .unwrap();
    let held = back_up(&source.location(), &file).await.unwrap();
    assert_eq!((held.clusters, held.key_id.as_str()), (1, key("A").id()));

    for target in [Place::sqlite(), place()] {
        assert!(matches!(restore(&file, &target.location(), &key("B")).await, Err(Error::WrongKey { .. })));
        assert_eq!(restore(&file, &target.location(), &key("A")).await.unwrap(), held);
        assert!(matches!(restore(&file, &target.location(), &key("A")).await, Err(Error::NotEmpty(_))));
        let restored = target.open().await;
        assert_eq!(contents(&restored).await.unwrap(), contents(&store).await.unwrap());
        assert_eq!((restored.file(A, "é").await.unwrap(), event_count(&restored).await), (Some("first".into()), 2));
        restored.commit(commit(vec![write(A, 2, "a", "third")])).await.unwrap();
    }

    Connection::open(&file).unwrap().execute_batch("UPDATE files SET body = x'00'").unwrap();
    let target = place();
    assert!(matches!(restore(&file, &target.location(), &key("A")).await, Err(Error::Damaged(_))));
    assert_eq!(contents(&target.open().await).await.unwrap(), []);
}

async fn a_search_ignores_letter_case_in_any_script_and_has_no_wildcards(place: fn() -> Place) {
    let place = place();
    let store = place.open().await;
    let all = ["Ünï ДИСК", "a*b?[c]^\\.(d)", "axbxc", "Straße\nzwei"];
    store.commit(Commit { events: all.map(event).into(), ..Commit::default() }).await.unwrap();
    for (text, expected) in [("üNÏ диск", 0), ("A*B?[C]^\\.(", 1), ("]", 1), (".", 1), ("XBX", 2), ("aße\nZ", 3)]
    {
        let query = EventQuery { containing: Some(text.into()), ..EventQuery::default() };
        assert_eq!(messages(&store, query).await, [all[expected]], "{text}");
    }
    let longest = EventQuery { containing: Some("ü".repeat(EventQuery::LONGEST_SEARCH)), ..EventQuery::default() };
    assert!(messages(&store, longest).await.is_empty());
}

async fn found_events_are_read_in_order_and_never_become_anothers(place: fn() -> Place) {
    let place = place();
    let store = place.open().await;
    let at = |second: i64| {
        let mut stored = event(&second.to_string());
        stored.event.time = jiff::Timestamp::from_second(second).unwrap();
        stored
    };
    store.commit(Commit { events: (0..70).rev().map(at).collect(), ..Commit::default() }).await.unwrap();
    let in_order: Vec<String> = (0..70).map(|second| second.to_string()).collect();
    assert_eq!(messages(&store, EventQuery::default()).await, in_order);

    let query = EventQuery { categories: vec![EventCategory::User], limit: 10, ..EventQuery::default() };
    let mut found = store.find_events(&query).await.unwrap();
    store.commit(commit(vec![Change { purge: true, ..write(A, 0, "", "") }])).await.unwrap();
    store.commit(Commit { events: (100..170).map(at).collect(), ..Commit::default() }).await.unwrap();
    assert_eq!(store.next_events(&mut found).await.unwrap(), Some(Vec::new()));
}

/// The bytes of a backup with one cluster, which has a record, a file and an event.
async fn small_backup(source: Place, file: &Path) -> Vec<u8> {
    source.open().await.commit(commit(vec![write(A, 0, "a", "text")])).await.unwrap();
    back_up(&source.location(), file).await.unwrap();
    std::fs::read(file).unwrap()
}

async fn a_backup_with_any_flipped_bit_or_cut_is_refused(place: fn() -> Place) {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("backup");
    let good = small_backup(place(), &file).await;
    assert_eq!(Backup::open(&file).unwrap().checksum, Checksum::Matches);
    let is_refused = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        matches!(Backup::open(&file), Err(Error::Damaged(_)))
    };
    let end = good.len();
    // Every byte of the header and of the checksum, and some of each page.
    for at in (0..100).chain((100..end).step_by(509)).chain(end - 40..end) {
        let mut flipped = good.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(is_refused(&flipped), "a bit of byte {at}");
        assert!(is_refused(&good[..at]), "cut to {at} bytes");
    }
    assert!(is_refused(&[&good[..], b"\n"].concat()));
}

#[tokio::test]
async fn a_backup_without_a_checksum_restores_unless_its_content_shows_damage() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("backup");
    // As the first release wrote it: the bare database, with no application id.
    let mut good = small_backup(Place::sqlite(), &file).await;
    good.truncate(good.len() - 32);
    good[68..72].fill(0);
    let restores = async || restore(&file, &Place::sqlite().location(), &key("A")).await.is_ok();
    std::fs::write(&file, &good).unwrap();
    assert_eq!(Backup::open(&file).unwrap().checksum, Checksum::Absent);
    assert!(restores().await);

    for cut in [1, 100, 4096] {
        std::fs::write(&file, &good[..good.len() - cut]).unwrap();
        assert!(!restores().await, "cut by {cut}");
    }
    // The id stands in `owners`, in each other table, and in their indexes.
    for part in [&ID.0.as_bytes()[..], b"time_micros", b"infouser"] {
        let places: Vec<usize> = (0..good.len()).filter(|&at| good[at..].starts_with(part)).collect();
        assert!(!places.is_empty());
        for at in places {
            let mut flipped = good.clone();
            flipped[at + part.len() - 1] ^= 4;
            std::fs::write(&file, flipped).unwrap();
            assert!(!restores().await, "a bit near byte {at}");
        }
    }
    for damage in [
        "UPDATE files SET body = x'00'",
        "DELETE FROM records",
        "UPDATE owners SET revision = 0",
        "UPDATE events SET host = x'01'",
        "UPDATE events SET cluster = zeroblob(16)",
        "UPDATE events SET cluster = NULL, infra_env = zeroblob(16)",
        "UPDATE events SET message = CAST(x'ff' AS TEXT)",
    ] {
        std::fs::write(&file, &good).unwrap();
        Connection::open(&file).unwrap().execute_batch(damage).unwrap();
        assert!(!restores().await, "{damage}");
    }
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_refused_and_left_as_it_is() {
    let dir = TempDir::new().unwrap();
    let (path, location) = (dir.path().join(Store::FILE), Location::Directory(dir.path().into()));
    Connection::open(&path).unwrap().execute_batch("CREATE TABLE recipes (name)").unwrap();
    for (bytes, why) in [(std::fs::read(&path).unwrap(), "another program"), (vec![7; 4096], "damaged")] {
        std::fs::write(&path, &bytes).unwrap();
        assert!(Store::open(&location, key("A")).await.err().unwrap().to_string().contains(why));
        assert_eq!(std::fs::read(&path).unwrap(), bytes);
    }
}

mod replicas {
    use super::*;

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn one_learns_of_anothers_commits_and_gets_its_lease_when_that_is_lost() {
        let mut place = Place::postgres();
        let (one, other) = tokio::join!(place.open(), place.open());
        let (_, start) = other.changed_since(Default::default()).await.unwrap();
        one.commit(commit(vec![write(A, 0, "large/a", "old")])).await.unwrap();
        one.commit(commit(vec![write(A, 1, "large/b", "new")])).await.unwrap();
        other.hint().await;
        let (changed, position) = other.changed_since(start).await.unwrap();
        assert_eq!((changed, other.changed_since(position).await.unwrap().0), (vec![(A, 2)], vec![]));
        let records = other.reload(A, 1, &["large"]).await.unwrap().unwrap().records;
        assert_eq!(records, Records::from([("large/a".into(), vec![]), ("large/b".into(), "new".into())]));
        assert!(other.reload(A, 2, &[]).await.unwrap().is_none());

        let lease = one.lease(A, "work", Duration::ZERO).await.unwrap();
        drop(other.lease(B, "work", Duration::ZERO).await.unwrap());
        let Place::Postgres(postgres) = &mut place else { unreachable!() };
        assert_ne!(postgres.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1"), "0");
        postgres.stop();
        lease.lost().await;
        assert!(one.commit(commit(vec![write(A, 2, "a", "refused")])).await.is_err() && one.failed_at().is_some());
        postgres.start();
        other.lease(A, "work", Duration::ZERO).await.unwrap();
        other.commit(commit(vec![write(A, 2, "a", "taken")])).await.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn no_replica_still_takes_itself_to_be_alone_when_another_can_commit() {
        let place = Place::postgres();
        let one = place.open().await;
        let look = async || one.look_for_others().await.unwrap().unwrap();
        let alone = async {
            loop {
                let found = look().await;
                if one.is_alone_since(&found) {
                    return found;
                }
            }
        };
        let alone = tokio::time::timeout(Duration::from_secs(60), alone).await.unwrap();
        let _other = place.open().await;
        assert!(!one.is_alone_since(&alone) && !one.is_alone_since(&look().await));
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn a_commit_without_the_lease_gives_way_to_the_replica_that_has_it() {
        let place = Place::postgres();
        let (one, other) = tokio::join!(place.open(), place.open());
        let unleased = async |owner: Owner, revision: u64| {
            let turn = other.turn(owner, "work").await;
            other.commit(Commit { turn, ..commit(vec![write(owner, revision, "a", "unleased")]) }).await
        };
        unleased(A, 0).await.unwrap();
        assert!(matches!(unleased(A, 0).await, Err(Error::Conflict)), "its revision is stale");

        let _lease = one.lease(A, "work", Duration::ZERO).await.unwrap();
        assert!(matches!(unleased(A, 1).await, Err(Error::Conflict)));
        unleased(B, 0).await.unwrap();
        one.commit(commit(vec![write(A, 1, "a", "leased")])).await.unwrap();
        assert_eq!(other.file(A, "a").await.unwrap().unwrap(), b"leased");
    }
}
