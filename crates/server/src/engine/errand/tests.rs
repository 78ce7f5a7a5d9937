use formwork_api::{HostId, InfraEnvId, RequestId, vocabulary::EventCategory};
use formwork_core::{Config, Problems, catalog::Catalog, install::Arrival, spec::Origin, value::Secret};
use formwork_store::{Change, Commit, EventQuery, Location, Owner, SecretKey, Store};
use futures_util::{FutureExt, future::join_all};
use serde_json::json;
use tempfile::TempDir;
use uuid::Uuid;

use super::*;

const POOL: InfraEnvId = InfraEnvId(Uuid::from_u128(7));

async fn engine_with_a_pool() -> (Arc<Engine>, TempDir) {
    let dir = TempDir::new().unwrap();
    let key = SecretKey::parse(&SecretKey::generate().unwrap()).unwrap();
    let store = Store::open(&Location::Directory(dir.path().into()), key).await.unwrap();
    let (engine, _) = Engine::load(store, Config::default(), Catalog::built_in()).await.unwrap();
    let origin = Origin { id: POOL, owner: "admin", signing_key: Secret::new("key"), cluster: None };
    let request = json!({"name": "pool", "pull_secret": r#"{"auths":{"quay.io":{"auth":"YTpi"}}}"#});
    let request = serde_json::from_value(request).unwrap();
    let make =
        |context: &mut Context<'_>| InfraEnvState::create(origin, request, |_, _| {}, Problems::default(), context);
    engine.create(&Actor::default(), make).await.unwrap();
    (engine, dir)
}

/// An errand that registers a host, in a request of the same number. That of host 0 is refused after its change.
async fn register(engine: &Arc<Engine>, number: u128) -> Result<Option<HostView>> {
    let key = HostKey { id: HostId(Uuid::from_u128(number)), infra_env: POOL };
    let decide: Decide = Arc::new(move |scope, context| {
        let HostScope::Pool(pool) = scope else { panic!("there is no cluster") };
        pool.register(&Arrival { key, agent_version: String::new(), agent_key: None }, context)?;
        if number == 0 { Err(Refusal::Conflict("no".into())) } else { Ok(()) }
    });
    engine.try_change_host(&Actor { request: Some(RequestId(key.id.0)), ..Actor::default() }, key, &decide).await
}

/// Has all these errands wait while the pool is held, and those of `hanging_up` lose their callers.
async fn together(engine: &Arc<Engine>, numbers: &[u128], hanging_up: &[u128]) -> Vec<Result<Option<HostView>>> {
    let held = engine.infra_env_cell(POOL).unwrap().hold(engine).await.unwrap();
    let mut calls: Vec<_> = numbers.iter().map(|&number| (number, Box::pin(register(engine, number)))).collect();
    assert!(calls.iter_mut().all(|(_, call)| call.now_or_never().is_none()));
    calls.retain(|(number, _)| !hanging_up.contains(number));
    drop(held);
    join_all(calls.into_iter().map(|(_, call)| call)).await
}

/// The pool's revision in the store, and how many hosts it has there.
async fn stored(engine: &Engine) -> (u64, usize) {
    let mut found = (0, 0);
    let take = |pool: formwork_store::Loaded| {
        found = (pool.revision, InfraEnvState::restore(pool.records, None).unwrap().hosts.len());
        Ok::<_, formwork_store::Error>(())
    };
    engine.store.load(take).await.unwrap();
    found
}

#[tokio::test]
async fn errands_that_wait_share_a_commit_and_each_keeps_its_own_events() {
    let (engine, _dir) = engine_with_a_pool().await;
    let outcomes = together(&engine, &[1, 2, 3], &[]).await;
    assert!(outcomes.into_iter().all(|outcome| outcome.unwrap().unwrap().infra_env.hosts.len() == 3));
    assert_eq!(stored(&engine).await, (2, 3));

    let hosts = [1, 2, 3].map(|number| HostId(Uuid::from_u128(number))).into();
    let query = EventQuery { hosts, categories: vec![EventCategory::User], limit: 100, ..EventQuery::default() };
    let mut found = engine.store.find_events(&query).await.unwrap();
    let events = engine.store.next_events(&mut found).await.unwrap().unwrap();
    assert!(events.len() >= 3 && events.iter().all(|it| it.request.unwrap().0 == it.event.host.unwrap().0));
}

#[tokio::test]
async fn more_than_are_done_at_once_are_all_done() {
    let (engine, _dir) = engine_with_a_pool().await;
    let numbers: Vec<u128> = (1..=2 * MOST_AT_ONCE as u128 + 1).collect();
    assert!(together(&engine, &numbers, &[]).await.into_iter().all(|outcome| outcome.unwrap().is_some()));
    assert_eq!(stored(&engine).await, (4, numbers.len()));
}

#[tokio::test]
async fn a_refusal_leaves_nothing_changed_and_sends_all_the_ordinary_way() {
    let (engine, _dir) = engine_with_a_pool().await;
    assert!(together(&engine, &[1, 0, 2], &[]).await.into_iter().all(|outcome| outcome.unwrap().is_none()));
    assert_eq!((stored(&engine).await, engine.infra_env(POOL).unwrap().hosts.len()), ((1, 0), 0));
}

#[tokio::test]
async fn the_errand_of_a_caller_who_hung_up_is_not_done_and_holds_up_no_other() {
    let (engine, _dir) = engine_with_a_pool().await;
    assert!(together(&engine, &[1, 2, 3], &[1]).await.into_iter().all(|outcome| outcome.unwrap().is_some()));
    assert_eq!(stored(&engine).await, (2, 2));
}

#[tokio::test]
async fn no_errand_of_a_commit_that_failed_is_shown_or_acknowledged() {
    let (engine, _dir) = engine_with_a_pool().await;
    let overtaking = Change { owner: Owner::InfraEnv(POOL), revision: 1, records: vec![], files: vec![], purge: false };
    engine.store.commit(Commit { changes: vec![overtaking], ..Commit::default() }).await.unwrap();
    assert!(together(&engine, &[1, 2], &[]).await.into_iter().all(|outcome| outcome.unwrap().is_none()));
    assert_eq!((stored(&engine).await, engine.infra_env(POOL).unwrap().hosts.len()), ((2, 0), 0));
}
