//! The declaration of a route.

use axum::{extract::Request, handler::Handler, http::Method, response::Response, routing::MethodFilter};
use formwork_core::access::Action;
use futures_util::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::INSTALLER_PREFIX;
use crate::{
    App, MIB,
    auth::Access,
    error::{Dialect, Error},
};

pub(super) const CLUSTER_PREFIX: &str = "/clusters/{cluster}";

pub(super) type Handle = Box<dyn Fn(Request, App) -> BoxFuture<'static, Response> + Send + Sync>;
pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

/// What a request or a reply carries.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Nothing,
    Json(Describe),
    /// Anything but JSON of a known shape; for a request, of this media type.
    Bytes(&'static str),
}

pub struct Route {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) operation: &'static str,
    pub(super) summary: &'static str,
    pub(super) access: Access,
    /// What an API token must be allowed. Without one, no such token gets in.
    pub(super) action: Option<Action>,
    pub(super) dialect: Dialect,
    pub(super) query: Option<Describe>,
    pub(super) request: Content,
    pub(super) replies: Vec<(u16, Content)>,
    /// The longest body, in bytes.
    pub(super) limit: usize,
    /// Whether the handler reads the body as it arrives, and so must mind the limit itself.
    pub(super) streams: bool,
    /// Whether it is part of the Kubernetes API, which has an OpenAPI document of its own.
    pub(super) kubernetes: bool,
    pub(super) filter: MethodFilter,
    pub(super) handle: Handle,
}

macro_rules! methods {
    ($($name:ident: $method:ident),+) => {$(
        /// A route for API tokens. Its errors have the installer API's shape if it is under `/v2`, else our own.
        pub fn $name<T: 'static>(path: impl Into<String>, operation: &'static str, summary: &'static str, handler: impl Handler<T, App>) -> Self {
            let handle = Box::new(move |request, app| handler.clone().call(request, app).boxed());
            Self::new((Method::$method, MethodFilter::$method), path.into(), (operation, summary), handle)
        }
    )+};
}

impl Route {
    methods!(get: GET, post: POST, put: PUT, patch: PATCH, delete: DELETE);

    fn new(
        (method, filter): (Method, MethodFilter),
        path: String,
        (operation, summary): (&'static str, &'static str),
        handle: Handle,
    ) -> Self {
        let dialect = if path.starts_with("/v2/") { Error::for_installer } else { Error::for_admin };
        let access = Access::Token;
        let request = Content::Nothing;
        let limit = 4 * MIB;
        Self {
            method,
            path,
            operation,
            summary,
            access,
            action: None,
            dialect,
            query: None,
            request,
            replies: Vec::new(),
            limit,
            streams: false,
            kubernetes: false,
            filter,
            handle,
        }
    }

    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// It is checked on what the path names. If that is nothing, the handler must check or filter what it touches.
    pub fn action(self, action: Action) -> Self {
        Self { action: Some(action), ..self }
    }

    pub fn operation_if_it_needs(&self, action: Action) -> Option<&'static str> {
        (self.action == Some(action)).then_some(self.operation)
    }

    pub fn dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    /// A route of the Kubernetes API, with that API's errors.
    pub fn kubernetes(self, dialect: Dialect) -> Self {
        Self { kubernetes: true, ..self.dialect(dialect) }
    }

    /// The struct that the handler's [`super::Query`] reads.
    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { request: Content::Json(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// A large body of this media type, which the handler reads as it arrives.
    pub fn upload(self, media_type: &'static str, limit: usize) -> Self {
        Self { request: Content::Bytes(media_type), limit, streams: true, ..self }
    }

    fn with_reply(mut self, status: u16, content: Content) -> Self {
        self.replies.push((status, content));
        self
    }

    pub fn reply<T: JsonSchema>(self, status: u16) -> Self {
        self.with_reply(status, Content::Json(SchemaGenerator::subschema_for::<T>))
    }

    pub fn empty(self, status: u16) -> Self {
        self.with_reply(status, Content::Nothing)
    }

    /// It answers 200 with a file.
    pub fn file(self) -> Self {
        self.with_reply(200, Content::Bytes("*/*"))
    }

    /// Where the route is served: a `/v2` route also under its long prefix, and one that begins with
    /// `/clusters/{cluster}` also without that, for the server's only cluster. Kubernetes clients may add a final slash.
    pub(super) fn paths(&self) -> Vec<String> {
        let other = match self.path.strip_prefix(CLUSTER_PREFIX) {
            Some(rest) => Some(rest.to_owned()),
            None => self.path.starts_with("/v2/").then(|| format!("{INSTALLER_PREFIX}{}", self.path)),
        };
        let paths = [self.path.clone()].into_iter().chain(other);
        paths.flat_map(|path| self.kubernetes.then(|| format!("{path}/")).into_iter().chain([path])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Access;

    #[test]
    fn every_route_that_takes_a_token_names_an_action() {
        for route in crate::routes() {
            let takes_tokens = !matches!(route.access, Access::Public | Access::Node | Access::Joiner);
            assert_eq!(route.action.is_some(), takes_tokens, "{}", route.operation);
        }
    }
}
