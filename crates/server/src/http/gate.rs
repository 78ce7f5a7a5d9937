//! Builds the router. Every request passes one gate, which checks its caller and its size before its handler runs.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::{DefaultBodyLimit, Request},
    http::{Method, StatusCode, Uri, header::CONTENT_LENGTH, request::Parts},
    response::Response,
    routing::on_service,
};
use formwork_core::access::Action;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::Timestamp;
use tower_service::Service;

use super::{
    Route,
    choice::Choice,
    choose_cluster,
    grant::Grant,
    route::{CLUSTER_PREFIX, Handle},
    tidy::SentUri,
};
use crate::{
    App,
    app::throttle::{Room, SMALL_BODY},
    auth::{self, Access, Caller, PathIds, Principal, Shown, signature},
    error::{Dialect, Error, Result},
};

/// The one operation that answers while the database does not.
pub const HEALTH: &str = "health";
/// How long a body may take to arrive, unless its route streams it.
const BODY_TIME: Duration = Duration::from_secs(60);

struct Gate {
    app: App,
    handle: Handle,
    operation: &'static str,
    access: Access,
    action: Option<Action>,
    /// Whether the route is under `/clusters/{cluster}`, written out or not.
    chooses: bool,
    dialect: Dialect,
    limit: usize,
    streams: bool,
}

/// A gate, as the router takes it.
#[derive(Clone)]
struct Entrance(Arc<Gate>);

impl Service<Request> for Entrance {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        Box::pin(self.0.clone().pass(request))
    }
}

/// `dialect_of_path` gives the shape of the error for a request that no route takes.
pub fn router(app: &App, routes: Vec<Route>, dialect_of_path: fn(&str) -> Dialect) -> Router {
    let mut router = Router::new();
    for route in routes {
        let paths = route.paths();
        let Route { operation, access, action, dialect, limit, streams, filter, handle, .. } = route;
        // Anyone may call a public route, so its body gets none of the room that large ones share.
        let limit = if access == Access::Public { limit.min(SMALL_BODY) } else { limit };
        let chooses = route.path.starts_with(CLUSTER_PREFIX);
        let gate = Gate { app: app.clone(), handle, operation, access, action, chooses, dialect, limit, streams };
        let entrance = on_service(filter, Entrance(Arc::new(gate)));
        router = paths.iter().fold(router, |router, path| router.route(path, entrance.clone()));
    }
    let refuse = move |uri: &Uri, status, message| dialect_of_path(uri.path())(&Error::Http(status, message));
    let missing = async move |uri: Uri| {
        refuse(&uri, StatusCode::NOT_FOUND, format!("there is no route {}; /openapi.json lists them", uri.path()))
    };
    let not_allowed = async move |method: Method, uri: Uri| {
        refuse(&uri, StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
    };
    router.fallback(missing).method_not_allowed_fallback(not_allowed).with_state(())
}

impl Gate {
    async fn pass(self: Arc<Self>, mut request: Request) -> Result<Response, Infallible> {
        DefaultBodyLimit::max(self.limit).apply(&mut request);
        let started = Instant::now();
        let is_from_agent = signature::claims_a_key(request.headers());
        let response = self.answer(request).await.unwrap_or_else(|error| error.render(self.dialect));
        let mut response =
            response.extensions().get::<Error>().map(|error| error.render(self.dialect)).unwrap_or(response);
        if is_from_agent {
            signature::tell_time(response.headers_mut());
        }
        self.app.metrics.note_request(self.operation, response.status(), started.elapsed());
        // Not the URL, which may hold a token.
        tracing::debug!("{} answered {} in {:?}", self.operation, response.status(), started.elapsed());
        Ok(response)
    }

    async fn answer(&self, request: Request) -> Result<Response> {
        let app = &self.app;
        let (mut parts, body) = request.into_parts();
        let ids = PathIds::read(&mut parts).await?;
        // Signatures and links are for the path as it was sent, not as it was tidied to be routed.
        if let Some(SentUri(sent)) = parts.extensions.remove() {
            parts.uri = sent;
        }
        if self.operation != HEALTH {
            app.engine.catch_up().await?;
        }
        let mut grant = Grant {
            app: app.clone(),
            access: self.access,
            action: self.action,
            shown: Shown::of(&parts),
            ids: ids.clone(),
            agent_key: None,
            chosen: None,
            changes: app.engine.watch_access(),
            checked_at: Timestamp::now(),
            has_waited: false,
        };
        let mut by_token = auth::by_token(app, self.access, &grant.shown, &ids);
        let may_sign = matches!(self.access, Access::Agent | Access::Node | Access::Joiner)
            && signature::claims_a_key(&parts.headers);
        let stamp = may_sign.then(|| signature::fresh_stamp(&parts)).transpose()?;
        if let (Err(refusal), false) = (&by_token, may_sign) {
            return Err(refusal.clone());
        }
        let announced =
            parts.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        if announced.is_some_and(|length| length > self.limit) {
            return Err(self.too_large());
        }
        let size = body.size_hint().exact().map_or(self.limit, |size| size as usize);
        let (body, agent_key, _room) = if self.streams {
            (body, None, None)
        } else {
            let room = self.room_for(size, &grant, &parts).await?;
            let bytes = self.read(body).await?;
            // A body may take a minute, in which its token can be revoked or expire.
            if size > 0 {
                by_token = auth::by_token(app, self.access, &grant.shown, &ids);
            }
            let key = stamp.map(|stamp| signature::signer(&parts, stamp, &bytes)).transpose()?;
            (Body::from(bytes), key, room)
        };
        let mut caller = auth::admit(app, self.access, by_token, agent_key, &ids)?;
        grant.agent_key = agent_key;
        let as_host = ids.host_key().filter(|_| matches!(self.access, Access::Agent | Access::Node));
        let _call = as_host.map(|key| app.throttle.call_of(key)).transpose()?;
        if let Some(stamp) = stamp {
            signature::spend(app, stamp).await?;
        }
        if let Some(choice) = self.choose(&mut grant, &caller) {
            parts.extensions.insert(choice);
        }
        grant.authorize(&caller)?;
        if caller.rights().is_some() && self.action != Some(Action::ReportAsHost) {
            caller.actor.operation = Some(self.operation);
        }
        parts.extensions.insert(caller.clone());
        parts.extensions.insert(ids);
        // A change is answered even if it ends its own token, as a rotation does.
        if !matches!(parts.method, Method::GET | Method::HEAD) {
            let body = if self.streams { grant.guard(body, None, None) } else { body };
            return Ok((self.handle)(Request::from_parts(parts, body), app.clone()).await);
        }
        let response = tokio::select! {
            biased;
            response = (self.handle)(Request::from_parts(parts, body), app.clone()) => response,
            refusal = grant.lapsed(None) => return Err(refusal),
        };
        if !response.status().is_success() {
            return Ok(response);
        }
        grant.confirm()?;
        Ok(grant.guard_reply(&caller, response))
    }

    /// Finds the cluster that the route means, if it is one that chooses, and has `grant` be for that.
    fn choose(&self, grant: &mut Grant, caller: &Caller) -> Option<Choice> {
        if !self.chooses {
            return None;
        }
        let named = grant.ids.chosen.as_deref();
        let choice = Choice { named: named.is_some(), found: choose_cluster(&grant.app, caller, named) };
        grant.chosen = choice.found.as_ref().ok().map(|state| state.id());
        Some(choice)
    }

    /// Gives room for a large body only to a caller who would be let in if its signature proved right.
    async fn room_for(&self, size: usize, grant: &Grant, parts: &Parts) -> Result<Option<Room<'_>>> {
        let app = &self.app;
        if size <= SMALL_BODY {
            return Ok(None);
        }
        let mut claim = Grant { agent_key: signature::claimed_key(parts), ..grant.clone() };
        let caller = claim.identify()?;
        self.choose(&mut claim, &caller);
        claim.authorize(&caller)?;
        match caller.principal {
            Principal::Host(host) => app.throttle.room_for_unproven(host, size).await.map(Some),
            _ => app.throttle.room_for(size).await.map(Some),
        }
    }

    async fn read(&self, body: Body) -> Result<Bytes> {
        match tokio::time::timeout(BODY_TIME, Limited::new(body, self.limit).collect()).await {
            Ok(Ok(collected)) => Ok(collected.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(self.too_large()),
            Ok(Err(_)) => Err(Error::Http(StatusCode::BAD_REQUEST, "the body was cut short".into())),
            Err(_) => Err(Error::Http(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within a minute".into())),
        }
    }

    fn too_large(&self) -> Error {
        Error::Http(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the {} KiB that this route takes", self.limit / 1024),
        )
    }
}
