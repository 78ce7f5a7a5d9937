//! Builds the router. Every request passes one gate, which checks its caller and its size before its handler runs.

use std::time::{Duration, Instant};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::{DefaultBodyLimit, Request},
    http::{Method, StatusCode, Uri, header::CONTENT_LENGTH},
    middleware::{Next, from_fn},
    response::Response,
};
use formwork_core::access::{Action, Resource};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::{PathIds, Route, choice::Choice, choose_cluster, route::CLUSTER_PREFIX};
use crate::{
    App,
    auth::{self, Access, Caller},
    error::{Dialect, Error, Result},
    operators,
    system::HEALTH,
};

/// How long a body may take to arrive, unless its route streams it.
const BODY_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Gate {
    operation: &'static str,
    access: Access,
    action: Option<Action>,
    /// Whether the route is under `/clusters/{cluster}`, written out or not.
    chooses: bool,
    dialect: Dialect,
    limit: usize,
    streams: bool,
}

pub fn router(app: &App, routes: Vec<Route>) -> Router {
    let mut router = Router::new();
    for route in routes {
        let Route { operation, access, action, dialect, limit, streams, .. } = route;
        let (chooses, app) = (route.path.starts_with(CLUSTER_PREFIX), app.clone());
        let gate = Gate { operation, access, action, chooses, dialect, limit, streams };
        let guard = from_fn(move |request: Request, next: Next| gate.pass(app.clone(), request, next));
        let handler = route.handler.clone().route_layer(DefaultBodyLimit::max(gate.limit)).route_layer(guard);
        router = route.paths().iter().fold(router, |router, path| router.route(path, handler.clone()));
    }
    fn refuse(uri: &Uri, status: StatusCode, message: String) -> Response {
        let dialect = if operators::is_kubernetes_path(uri.path()) { operators::dialect } else { Error::for_installer };
        dialect(&Error::Http(status, message))
    }
    let missing = async |uri: Uri| {
        refuse(&uri, StatusCode::NOT_FOUND, format!("there is no route {}; /openapi.json lists them", uri.path()))
    };
    let not_allowed = async |method: Method, uri: Uri| {
        refuse(&uri, StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
    };
    router.fallback(missing).method_not_allowed_fallback(not_allowed).with_state(app.clone())
}

impl Gate {
    async fn pass(self, app: App, request: Request, next: Next) -> Response {
        let started = Instant::now();
        let response = match self.admit(&app, request).await {
            Ok((request, _held)) => next.run(request).await,
            Err(error) => error.render(self.dialect),
        };
        let response = response.extensions().get::<Error>().map(|error| error.render(self.dialect)).unwrap_or(response);
        app.metrics.note_request(self.operation, response.status(), started.elapsed());
        // Not the URL, which may hold a token.
        tracing::debug!("{} answered {} in {:?}", self.operation, response.status(), started.elapsed());
        response
    }

    /// Also returns its share of the throttle, to hold until it is answered.
    async fn admit(self, app: &App, request: Request) -> Result<(Request, impl Send)> {
        let (mut parts, body) = request.into_parts();
        let ids = PathIds::read(&mut parts).await?;
        if self.operation != HEALTH {
            app.engine.catch_up().await?;
        }
        let by_token = auth::by_token(app, self.access, &parts, &ids);
        let may_sign =
            matches!(self.access, Access::Agent | Access::Node | Access::Joiner) && auth::claims_a_key(&parts);
        if let (Err(refusal), false) = (&by_token, may_sign) {
            return Err(refusal.clone());
        }
        let announced =
            parts.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        if announced.is_some_and(|length| length > self.limit) {
            return Err(self.too_large());
        }
        let (body, agent_key, room) = if self.streams {
            (body, None, None)
        } else {
            let size = body.size_hint().exact().map_or(self.limit, |size| size as usize);
            let room = app.throttle.room_for(size).await?;
            let bytes = self.read(body).await?;
            let key = if may_sign { auth::signer(&parts, &bytes)? } else { None };
            (Body::from(bytes), key, room)
        };
        let mut caller = auth::admit(app, self.access, by_token, agent_key, &ids)?;
        let as_host = ids.host_key().filter(|_| matches!(self.access, Access::Agent | Access::Node));
        let call = as_host.map(|key| app.throttle.call_of(key)).transpose()?;
        let named = ids.chosen.as_deref();
        let choice =
            self.chooses.then(|| Choice { named: named.is_some(), found: choose_cluster(app, &caller, named) });
        if caller.rights().is_some() {
            self.authorize(app, &caller, &ids, choice.as_ref())?;
            caller.actor.operation = Some(self.operation).filter(|_| self.action != Some(Action::ReportAsHost));
        }
        if let Some(choice) = choice {
            parts.extensions.insert(choice);
        }
        parts.extensions.insert(caller);
        parts.extensions.insert(ids);
        Ok((Request::from_parts(parts, body), (room, call)))
    }

    /// Whether an API token is allowed the route's action on what the path names.
    fn authorize(self, app: &App, caller: &Caller, ids: &PathIds, choice: Option<&Choice>) -> Result<()> {
        let action = self.action.ok_or_else(|| Error::forbidden("no API token may call this route"))?;
        let require = |resource: Resource<'_>| caller.require(action, resource);
        if caller.rights().is_some_and(|rights| rights.is_admin()) {
            Ok(())
        } else if action.is_server_wide() {
            require(Resource::Server)
        } else if let Some(Choice { found: Ok(state), .. }) = choice {
            require(Resource::Cluster(state.cluster()))
        } else if let Some(id) = ids.cluster {
            auth::with_cluster(app, id, require)
        } else if let Some(host) = ids.host_key().and_then(|key| app.engine.host(key).ok()) {
            require(auth::resource_of(&host))
        } else if let Some(id) = ids.infra_env {
            match app.engine.infra_env(id) {
                Ok(state) => auth::with_infra_env(app, state.infra_env(), require),
                Err(_) => require(Resource::InfraEnvWithId(id)),
            }
        } else if caller.might(app, action) {
            Ok(())
        } else {
            Err(caller.denied(action, None))
        }
    }

    async fn read(self, body: Body) -> Result<Bytes> {
        match tokio::time::timeout(BODY_TIME, Limited::new(body, self.limit).collect()).await {
            Ok(Ok(collected)) => Ok(collected.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(self.too_large()),
            Ok(Err(_)) => Err(Error::Http(StatusCode::BAD_REQUEST, "the body was cut short".into())),
            Err(_) => Err(Error::Http(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within a minute".into())),
        }
    }

    fn too_large(self) -> Error {
        Error::Http(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the {} KiB that this route takes", self.limit / 1024),
        )
    }
}
