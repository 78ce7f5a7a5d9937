//! Why a request fails, and the status that says so. Each API words it in its own shape: see [`Dialect`].

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use formwork_api::{
    iam::Issue,
    installer::{Failure, FailureCode, FieldError},
};
use formwork_core::{Refusal, access::Action};
use parking_lot::Mutex;
use serde_json::json;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("the token {token} is not allowed {action}{}", resource.as_ref().map(|it| format!(" on {it}")).unwrap_or_default())]
    Denied { token: String, action: Action, resource: Option<String> },
    #[error("the policy was rejected:{}", .0.iter().map(describe_issue).collect::<String>())]
    PolicyRejected(Vec<Issue>),
    /// The request is wrong as HTTP: no such route or method, too large or too slow.
    #[error("{1}")]
    Http(StatusCode, String),
    /// The request could mean several clusters.
    #[error("{0}")]
    ClusterRequired(String),
    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// Our own fault. The cause goes to the log, not to the caller.
    #[error("the server failed; its log says why")]
    Internal(Arc<anyhow::Error>),
}

fn describe_issue(issue: &Issue) -> String {
    match issue.statement {
        ..0 => format!("\n{}", issue.message),
        index => format!("\nstatements[{index}]: {}", issue.message),
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Renders an error in one API's shape.
pub type Dialect = fn(&Error) -> Response;

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        Self::Internal(Arc::new(error))
    }
}

/// A store that is down fails every request in the same way, and the log may be on the disk that is full.
fn log_unless_repeated(failure: String) {
    const QUIET: Duration = Duration::from_secs(10);
    static LAST: Mutex<Option<(String, Instant)>> = Mutex::new(None);
    let mut last = LAST.lock();
    if last.as_ref().is_none_or(|(said, at)| *said != failure || at.elapsed() > QUIET) {
        tracing::error!("{failure}");
        *last = Some((failure, Instant::now()));
    }
}

impl From<formwork_store::Error> for Error {
    fn from(error: formwork_store::Error) -> Self {
        log_unless_repeated(error.to_string());
        Self::Unavailable(match error {
            formwork_store::Error::Unconfirmed(_) => {
                format!("the change may or may not have been made, because {error}")
            }
            _ => format!("nothing was changed, because {error}"),
        })
    }
}

impl Error {
    pub fn not_found(message: impl Into<String>) -> Self {
        Refusal::NotFound(message.into()).into()
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Refusal::Conflict(message.into()).into()
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Refusal::Forbidden(message.into()).into()
    }

    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        Refusal::invalid(field, message).into()
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Refused(Refusal::Invalid(_)) | Self::ClusterRequired(_) | Self::PolicyRejected(_) => {
                StatusCode::BAD_REQUEST
            }
            Self::Refused(Refusal::NotFound(_)) => StatusCode::NOT_FOUND,
            Self::Refused(Refusal::Conflict(_) | Refusal::Declined(..)) => StatusCode::CONFLICT,
            Self::Refused(Refusal::Forbidden(_)) | Self::Denied { .. } => StatusCode::FORBIDDEN,
            Self::Refused(Refusal::Unprocessable(_)) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Http(status, _) => *status,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    fn field_errors(&self) -> Vec<FieldError> {
        let Self::Refused(Refusal::Invalid(problems) | Refusal::Declined(_, problems)) = self else {
            return Vec::new();
        };
        problems.iter().map(|it| FieldError { field: it.field.clone(), message: it.message.clone() }).collect()
    }

    /// The installer API's two shapes: one for what breaks its schema or its access rules, one for the rest.
    pub fn for_installer(&self) -> Response {
        let status = self.status();
        let text = Some(self.to_string());
        let errors = self.field_errors();
        let by_schema = match self {
            Self::Refused(Refusal::Invalid(problems)) => problems.iter().any(|problem| problem.malformed),
            Self::Refused(Refusal::Forbidden(_)) | Self::Denied { .. } | Self::Unauthenticated(_) | Self::Http(..) => {
                true
            }
            _ => false,
        };
        let code = status.as_u16();
        let plain = Failure {
            code: FailureCode::Number(code),
            message: None,
            id: None,
            kind: None,
            href: None,
            reason: None,
            errors,
        };
        let failure = match by_schema {
            true => Failure { message: text, ..plain },
            false => Failure {
                code: FailureCode::Text(code.to_string()),
                id: Some(code),
                kind: Some("Error".into()),
                href: Some(String::new()),
                reason: text,
                ..plain
            },
        };
        (status, Json(failure)).into_response()
    }

    /// The shape of Formwork's own routes: a word for the code, and a message.
    pub fn for_admin(&self) -> Response {
        let code = match (self, self.status()) {
            (Self::Refused(Refusal::Declined(code, _)), _) => *code,
            (Self::ClusterRequired(_), _) => "CLUSTER_REQUIRED",
            (_, StatusCode::UNAUTHORIZED) => "UNAUTHENTICATED",
            (_, StatusCode::FORBIDDEN) => "ACCESS_DENIED",
            (_, StatusCode::NOT_FOUND) => "NOT_FOUND",
            (_, StatusCode::CONFLICT) => "CONFLICT",
            (_, StatusCode::SERVICE_UNAVAILABLE) => "UNAVAILABLE",
            (_, StatusCode::INTERNAL_SERVER_ERROR) => "INTERNAL",
            _ => "INVALID_INPUT",
        };
        let mut body = json!({"code": code, "message": self.to_string()});
        if let Some(errors) = Some(self.field_errors()).filter(|errors| !errors.is_empty()) {
            body["errors"] = json!(errors);
        }
        match self {
            Self::Denied { action, resource: None, .. } => body["details"] = json!({"action": action}),
            Self::Denied { action, resource, .. } => body["details"] = json!({"action": action, "resource": resource}),
            Self::PolicyRejected(issues) => body["issues"] = json!(issues),
            _ => {}
        }
        (self.status(), Json(body)).into_response()
    }

    pub fn render(&self, dialect: Dialect) -> Response {
        let mut response = dialect(self);
        match self {
            Self::Unauthenticated(_) => {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            Self::Unavailable(_) => response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("5")),
            _ => None,
        };
        response
    }
}

/// Only the route knows its dialect, so the error travels in the response until the route renders it.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = self.status().into_response();
        response.extensions_mut().insert(self);
        response
    }
}
