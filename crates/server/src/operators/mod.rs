//! The ClusterOperator API, and what is built on it: diagnosis, history, and mirrors of other clusters.
//!
//! What a request means is decided in `formwork_operator_api`; this is its HTTP.

mod attachment;
mod diagnosis;
pub mod mirror;
mod objects;
mod watch;

use axum::{
    Json,
    extract::FromRequestParts,
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use formwork_core::access::Action;
use formwork_operator_api::kube::{API_VERSION, Failure, GROUP, discovery, openapi};
use serde_json::Value;

use crate::{
    error::{Dialect, Error},
    http::Route,
};

const PREFIX: &str = "/clusters/{cluster}";

pub fn routes() -> Vec<Route> {
    let kubernetes = objects::routes()
        .into_iter()
        .chain(documents().into_iter().map(|route| route.action(Action::DescribeOperators)))
        .map(|route| route.kubernetes(dialect));
    kubernetes.chain(diagnosis::routes()).chain(attachment::routes()).collect()
}

/// These do not look for the cluster. kubectl hides their errors, and shows that of the request which follows.
fn documents() -> Vec<Route> {
    let fixed = |path: &str, operation, document: fn() -> Value| {
        Route::get(format!("{PREFIX}{path}"), operation, "What the API has", async move || Json(document()))
    };
    vec![
        fixed("/version", "getKubernetesVersion", discovery::version),
        fixed("/api", "getCoreVersions", discovery::core_versions),
        fixed("/api/v1", "getCoreResources", discovery::core_resources),
        fixed("/apis", "getGroups", discovery::groups),
        fixed(&format!("/apis/{GROUP}"), "getGroup", discovery::group),
        fixed(&format!("/apis/{API_VERSION}"), "getResources", discovery::resources),
        fixed(&format!("/openapi/v3/apis/{API_VERSION}"), "getOpenApiV3", openapi::v3),
        Route::get(format!("{PREFIX}/openapi/v3"), "getOpenApiIndex", "Where the schemas are", openapi_index),
        Route::get(format!("{PREFIX}/openapi/v2"), "getOpenApiV2", "The schemas, for older clients", openapi_v2),
    ]
}

async fn openapi_index(parts: Parts) -> Json<Value> {
    Json(openapi::index(parts.uri.path().rsplit_once("/openapi/v3").map_or("", |(prefix, _)| prefix)))
}

async fn openapi_v2(parts: Parts) -> Response {
    const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
    match header_of(&parts, header::ACCEPT).contains("+protobuf") {
        true => ([(header::CONTENT_TYPE, PROTOBUF)], openapi::v2_protobuf()).into_response(),
        false => Json(openapi::v2()).into_response(),
    }
}

fn header_of(parts: &Parts, name: header::HeaderName) -> &str {
    parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A path that no route takes may have been meant for this API, and then its client expects a `Status`.
pub fn dialect_of_path(path: &str) -> Dialect {
    let mut steps = path.split('/').skip(if path.starts_with("/clusters/") { 3 } else { 1 });
    match (steps.next(), steps.next()) {
        (Some("apis"), _) | (Some("api"), Some("v1")) => dialect,
        _ => Error::for_installer,
    }
}

/// The server's own errors, as a Kubernetes `Status`.
pub fn dialect(error: &Error) -> Response {
    Refused::Kube(Failure::Http { code: error.status().as_u16(), message: error.to_string() }).into_response()
}

/// A failure of the API's own, or of the server beneath it.
enum Refused {
    Kube(Failure),
    Server(Error),
}

impl From<Failure> for Refused {
    fn from(failure: Failure) -> Self {
        Self::Kube(failure)
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self::Server(error)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Kube(failure) => failure.status(),
            Self::Server(error) => return error.into_response(),
        };
        let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (code, Json(status)).into_response()
    }
}

/// Adds a `Warning` header for each, as many as clients and proxies can be trusted to take.
fn warn(response: &mut Response, warnings: &[String]) {
    const TOTAL_BYTES: usize = 4096;
    let mut room = TOTAL_BYTES;
    for warning in warnings {
        let text = format!("{warning:.512}").replace(char::is_control, " ").replace('\\', "\\\\").replace('"', "\\\"");
        let Some(left) = room.checked_sub(text.len()) else { break };
        room = left;
        if let Ok(value) = HeaderValue::from_bytes(format!("299 - \"{text}\"").as_bytes()) {
            response.headers_mut().append(header::WARNING, value);
        }
    }
}

/// The `{name}` of a route's path.
struct Name(String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let parameters = axum::extract::RawPathParams::from_request_parts(parts, state).await;
        let found = parameters.iter().flatten().find(|(key, _)| *key == "name").map(|(_, name)| Self(name.to_owned()));
        found.ok_or_else(|| anyhow::anyhow!("a handler asks for a name that its route's path lacks").into())
    }
}
