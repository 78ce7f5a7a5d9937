//! Who is looking at a page, and their way to the APIs.

use std::future::poll_fn;

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{FromRequestParts, Request},
    http::{HeaderValue, Method, StatusCode, header, request::Parts},
    response::Response,
};
use formwork_api::installer::FieldError;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower_service::Service;

use super::notice::{self, Notice};
use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::MIB,
};

/// The router that serves the APIs.
#[derive(Clone)]
pub struct Api(pub Router);

pub struct Visit {
    pub app: App,
    pub caller: Caller,
    /// What the page's address has it say.
    pub notice: Option<Notice>,
    api: Api,
    authorization: Option<HeaderValue>,
}

/// An API's refusal, in whichever shape it came.
pub struct Refused {
    pub status: StatusCode,
    pub message: String,
    pub errors: Vec<FieldError>,
}

impl Refused {
    /// A refusal of the console's own.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self { status: StatusCode::CONFLICT, message: message.into(), errors: Vec::new() }
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        Self::Http(refused.status, refused.message)
    }
}

impl From<anyhow::Error> for Refused {
    fn from(error: anyhow::Error) -> Self {
        let error = Error::from(error);
        Self { status: error.status(), message: error.to_string(), errors: Vec::new() }
    }
}

impl FromRequestParts<App> for Visit {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let api = parts.extensions.get().cloned().ok_or_else(|| anyhow::anyhow!("a page was reached unguarded"))?;
        let caller = Caller::from_request_parts(parts, app).await?;
        let authorization = parts.headers.get(header::AUTHORIZATION).cloned();
        let mut query = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let notice = query.find(|(name, _)| name == notice::PARAMETER).and_then(|(_, word)| Notice::named(&word));
        Ok(Self { app: app.clone(), caller, notice, api, authorization })
    }
}

pub async fn json<T: DeserializeOwned>(response: Response) -> anyhow::Result<T> {
    Ok(serde_json::from_slice(&to_bytes(response.into_body(), 256 * MIB).await?)?)
}

/// Typed text as one segment of a path.
pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Visit {
    /// Calls a route of the APIs, through its gate, with the visitor's token. A null body sends none.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Result<Response, Refused> {
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        self.request(method, path, "application/json", body).await
    }

    pub async fn upload(&self, path: &str, file: Body) -> Result<Response, Refused> {
        self.request(Method::POST, path, "application/octet-stream", file).await
    }

    async fn request(&self, method: Method, path: &str, kind: &str, body: Body) -> Result<Response, Refused> {
        let mut request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, kind);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(body).map_err(anyhow::Error::from)?;
        let mut router = self.api.0.clone();
        let Ok(()) = poll_fn(|context| Service::<Request>::poll_ready(&mut router, context)).await;
        let Ok(response) = router.call(request).await;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let mut said: Value = json(response).await?;
        let message = ["message", "reason"].iter().find_map(|key| said[key].as_str()).unwrap_or_default().into();
        Err(Refused { status, message, errors: serde_json::from_value(said["errors"].take()).unwrap_or_default() })
    }

    pub async fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: Value) -> Result<T, Refused> {
        Ok(json(self.call(method, path, body).await?).await?)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Refused> {
        self.send(Method::GET, path, Value::Null).await
    }
}
