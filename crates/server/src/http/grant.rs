//! A caller's leave to call a route. It is checked when the request arrives, and again for as long as that is open:
//! a body, a long poll, a watch or a download ends when its token is revoked, rotated, narrowed or expired.

use axum::{
    body::{Body, Bytes, HttpBody},
    response::Response,
};
use formwork_api::ClusterId;
use formwork_core::{
    access::{Action, Resource},
    model::AgentKey,
};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::{
    App,
    auth::{self, Access, Caller, PathIds, Shown},
    error::{Error, Result},
};

/// In a streamed reply's extensions: makes its last piece, if it is ended early. Without one, the connection is broken.
#[derive(Clone, Copy)]
pub struct Farewell(pub fn(&Error) -> Bytes);

#[derive(Clone)]
pub(super) struct Grant {
    pub app: App,
    pub access: Access,
    pub action: Option<Action>,
    pub shown: Shown,
    pub ids: PathIds,
    pub agent_key: Option<AgentKey>,
    /// The cluster that a route under `/clusters/{cluster}` was found to mean.
    pub chosen: Option<ClusterId>,
    /// Subscribed before the first check, so that no change falls between the two.
    pub changes: watch::Receiver<()>,
    pub checked_at: Timestamp,
    pub has_waited: bool,
}

impl Grant {
    /// Who the caller is now.
    pub fn identify(&self) -> Result<Caller> {
        let by_token = auth::by_token(&self.app, self.access, &self.shown, &self.ids);
        auth::admit(&self.app, self.access, by_token, self.agent_key, &self.ids)
    }

    /// Whether an API token is allowed the route's action on what the path names.
    pub fn authorize(&self, caller: &Caller) -> Result<()> {
        if caller.rights().is_none() {
            return Ok(());
        }
        self.require(caller, self.action.ok_or_else(|| Error::forbidden("no API token may call this route"))?)
    }

    fn require(&self, caller: &Caller, action: Action) -> Result<()> {
        let Self { app, ids, .. } = self;
        let require = |resource: Resource<'_>| caller.require(action, resource);
        if caller.rights().is_none_or(|rights| rights.is_admin()) {
            Ok(())
        } else if action.is_server_wide() {
            require(Resource::Server)
        } else if let Some(id) = self.chosen.or(ids.cluster) {
            auth::with_cluster(app, id, require)
        } else if let Some(host) = ids.host_key().and_then(|key| app.engine.host(key).ok()) {
            require(auth::resource_of(&host))
        } else if let Some(id) = ids.infra_env {
            auth::with_infra_env_id(app, id, require)
        } else if caller.might(app, action) {
            Ok(())
        } else {
            Err(caller.denied(action, None))
        }
    }

    fn check(&self, also: Option<Action>) -> Result<()> {
        let caller = self.identify()?;
        self.authorize(&caller)?;
        also.map_or(Ok(()), |action| self.require(&caller, action))
    }

    /// Checks it again before a reply goes out. A change wakes a long poll a moment before `changes` tells of it, so a
    /// request that has waited is always checked.
    pub fn confirm(&self) -> Result<()> {
        if self.has_waited || self.changes.has_changed().unwrap_or(true) { self.check(None) } else { Ok(()) }
    }

    /// Returns when the caller may no longer call the route, or do the action `also`, with the reason.
    pub async fn lapsed(&mut self, also: Option<Action>) -> Error {
        self.has_waited = true;
        loop {
            let expiry = self.shown.next_expiry(&self.app, &self.ids, self.checked_at);
            let expired = async {
                let left = expiry?.duration_since(Timestamp::now());
                tokio::time::sleep(left.try_into().unwrap_or_default()).await;
                Some(())
            };
            tokio::select! {
                _ = self.changes.changed() => {}
                Some(()) = expired => {}
            }
            self.checked_at = Timestamp::now();
            if let Err(refusal) = self.check(also) {
                return refusal;
            }
        }
    }

    /// Has a reply that is made piece by piece end with the grant.
    pub fn guard_reply(self, caller: &Caller, response: Response) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        // Handlers decide by this action how much a reply shows.
        let also = self.require(caller, Action::GetCredentials).is_ok().then_some(Action::GetCredentials);
        let farewell = response.extensions().get().copied();
        response.map(|body| self.guard(body, also, farewell))
    }

    pub fn guard(mut self, body: Body, also: Option<Action>, farewell: Option<Farewell>) -> Body {
        let lapsed = Box::pin(async move { self.lapsed(also).await });
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), lapsed)), move |open| async move {
            let (mut pieces, mut lapsed) = open?;
            let piece = tokio::select! {
                // No piece goes out once the grant has lapsed, even if it is ready.
                biased;
                refusal = &mut lapsed => {
                    let last = farewell.map(|Farewell(last_piece)| last_piece(&refusal));
                    return Some((last.ok_or_else(|| axum::Error::new(refusal)), None));
                }
                piece = pieces.next() => piece?,
            };
            Some((piece, Some((pieces, lapsed))))
        }))
    }
}
