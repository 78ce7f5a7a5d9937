//! Keeps a copy of all of a kind's objects, reduced to the caller's own type.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use anyhow::{Context, Result};
use formwork_network_policy::Name;
use futures_util::TryStreamExt;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{Dispatch, instrument::WithSubscriber};

use crate::{Complaint, kubernetes::Api};

/// A connection to an API server that has lost power ends with no sign, and is given up soon after this.
const WATCH_SECONDS: u32 = 10;
/// One on this host cannot end that way.
const LOCAL_WATCH_SECONDS: u32 = 120;
const PAGE_SIZE: u32 = 100;
const PAGE_PATIENCE: Duration = Duration::from_secs(30);
/// An API server that has just started refuses everybody until it has read its roles. This is ten seconds' worth.
const MOST_PASSING_REFUSALS: u32 = 20;

pub struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

pub struct Mirror<T> {
    /// `None` until they have been listed once. While the API is away, they stay as they last were.
    pub objects: Option<BTreeMap<Name, T>>,
    /// Why they cannot be read, other than that the API is away.
    pub fault: Option<String>,
}

impl<T: Clone> Mirror<T> {
    pub fn values(&self) -> Option<Vec<T>> {
        Some(self.objects.as_ref()?.values().cloned().collect())
    }
}

pub fn channel<T>() -> watch::Sender<Mirror<T>> {
    watch::Sender::new(Mirror { objects: None, fault: None })
}

/// Never returns. After any error it lists anew, as the API may have been restored to an earlier time.
pub async fn follow<T: DeserializeOwned + PartialEq>(api: &Api, kind: &Kind, mirror: &watch::Sender<Mirror<T>>) {
    follow_selected(api, kind, "", mirror).await;
}

/// The same for the objects that a field selector chooses.
pub async fn follow_selected<T: DeserializeOwned + PartialEq>(
    api: &Api,
    kind: &Kind,
    fields: &str,
    mirror: &watch::Sender<Mirror<T>>,
) {
    let mut complaint = Complaint::default();
    let mut refusals = 0_u32;
    loop {
        let outcome = list_and_watch(api, kind, fields, mirror).await;
        let cause = outcome.as_ref().err().and_then(lasting_cause);
        refusals = if cause.is_some() { refusals.saturating_add(1) } else { 0 };
        if let Some(cause) = cause.filter(|_| refusals > MOST_PASSING_REFUSALS) {
            let fault = Some(format!("cannot read the {}: {cause}", kind.plural));
            mirror.send_if_modified(|mirror| std::mem::replace(&mut mirror.fault, fault.clone()) != fault);
        }
        complaint.note(&format!("watch the {}", kind.plural), outcome);
        sleep(Duration::from_millis(500)).await;
    }
}

/// `None` if the API is merely away.
fn lasting_cause(error: &anyhow::Error) -> Option<String> {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    match error.downcast_ref() {
        Some(InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))) => {
            matches!(status.code, 401 | 403).then(|| status.message.clone())
        }
        Some(_) => None,
        None if error.is::<tokio::time::error::Elapsed>() => None,
        None => Some(error.to_string()),
    }
}

async fn list_and_watch<T: DeserializeOwned + PartialEq>(
    api: &Api,
    kind: &Kind,
    fields: &str,
    mirror: &watch::Sender<Mirror<T>>,
) -> Result<()> {
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, "v1", kind.name), kind.plural);
    let objects = kube::Api::<DynamicObject>::all_with(api.client()?, &resource);
    let seconds = if api.is_local() { LOCAL_WATCH_SECONDS } else { WATCH_SECONDS };
    let mut events =
        pin!(watcher(objects, watcher::Config::default().fields(fields).timeout(seconds).page_size(PAGE_SIZE)));
    let mut listed = Some(BTreeMap::new());
    loop {
        // `kube` would log every failed attempt.
        let next = events.try_next().with_subscriber(Dispatch::none());
        let event = if listed.is_some() { timeout(PAGE_PATIENCE, next).await?? } else { next.await? };
        match event.context("the watch has ended")? {
            Event::Init => listed = Some(BTreeMap::new()),
            Event::InitApply(object) => listed.get_or_insert_default().extend([reduce(object)?]),
            Event::InitDone => drop(mirror.send_replace(Mirror { objects: listed.take(), fault: None })),
            Event::Apply(object) => {
                let (name, reduced) = reduce(object)?;
                mirror.send_if_modified(|mirror| {
                    let objects = mirror.objects.get_or_insert_default();
                    let is_new = objects.get(&name) != Some(&reduced);
                    objects.insert(name, reduced);
                    is_new
                });
            }
            Event::Delete(object) => {
                mirror.send_modify(|mirror| drop(mirror.objects.get_or_insert_default().remove(&name_of(&object))));
            }
        }
    }
}

fn name_of(object: &DynamicObject) -> Name {
    let metadata = &object.metadata;
    Name::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

fn reduce<T: DeserializeOwned>(mut object: DynamicObject) -> Result<(Name, T)> {
    let name = name_of(&object);
    object.metadata.managed_fields = None;
    object.data["metadata"] = serde_json::to_value(object.metadata)?;
    let reduced = serde_json::from_value(object.data).map_err(|error| anyhow::anyhow!("{name}: {error}"))?;
    Ok((name, reduced))
}
