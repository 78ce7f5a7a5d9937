//! Why a request failed, and the one place where that becomes a code and a `Status`.

use formwork_api::operator::{Status, StatusCause, StatusDetails, StatusMetadata};

use super::{GROUP, KIND, RESOURCE};

/// A reply names at most this many problems.
pub const PROBLEMS_SHOWN: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    BadRequest(String),
    #[error("{RESOURCE}.{GROUP} {0:?} not found")]
    NotFound(String),
    #[error("{RESOURCE}.{GROUP} {0:?} already exists")]
    AlreadyExists(String),
    #[error("cannot change {RESOURCE}.{GROUP} {name:?}: {why}")]
    Conflict { name: String, why: String },
    #[error("the apply would change fields that others own: {}", listed(.0))]
    Owned(Vec<StatusCause>),
    #[error("{kind}.{group} {name:?} is invalid: {}", listed(causes))]
    Invalid { group: &'static str, kind: &'static str, name: String, causes: Vec<StatusCause> },
    #[error("too old resource version: {asked} is no longer kept (the current one is {current}), so list again")]
    Expired { asked: u64, current: u64, resume: Option<String> },
    #[error("Too large resource version: {asked}, current: {current}")]
    FromTheFuture { asked: u64, current: u64 },
    #[error("{0}")]
    TooLarge(String),
    #[error("the body's Content-Type must be one of: {}", .0.join(", "))]
    UnsupportedMediaType(&'static [&'static str]),
    #[error("the Accept header allows no form that this reply has: ask for application/json")]
    NotAcceptable,
    /// A refusal from outside this module, such as a missing token or an unknown cluster.
    #[error("{message}")]
    Http { code: u16, message: String },
}

fn listed(causes: &[StatusCause]) -> String {
    causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect::<Vec<_>>().join("; ")
}

/// What is wrong with one field.
#[derive(Clone, Copy)]
pub enum Problem {
    Required,
    Invalid,
    WrongType,
    Duplicate,
    Unsupported,
    Forbidden,
    TooLong,
}

impl Problem {
    pub fn at(self, field: impl Into<String>, detail: impl AsRef<str>) -> StatusCause {
        let (reason, title) = match self {
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Invalid => ("FieldValueInvalid", "Invalid value"),
            Self::WrongType => ("FieldValueTypeInvalid", "Invalid value"),
            Self::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Self::Unsupported => ("FieldValueNotSupported", "Unsupported value"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
        };
        let message = match detail.as_ref() {
            "" => title.to_owned(),
            detail => format!("{title}: {detail}"),
        };
        StatusCause { reason: reason.to_owned(), message, field: field.into() }
    }
}

impl Failure {
    pub(super) fn invalid(name: &str, mut causes: Vec<StatusCause>) -> Self {
        causes.truncate(PROBLEMS_SHOWN);
        Self::Invalid { group: GROUP, kind: KIND, name: name.to_owned(), causes }
    }

    /// Fails if there are any causes.
    pub(super) fn invalid_object(name: &str, causes: Vec<StatusCause>) -> Result<(), Self> {
        if causes.is_empty() { Ok(()) } else { Err(Self::invalid(name, causes)) }
    }

    /// Fails if there are any causes. `kind` is such as `ListOptions`.
    pub(super) fn invalid_options(kind: &'static str, causes: Vec<StatusCause>) -> Result<(), Self> {
        match causes.is_empty() {
            true => Ok(()),
            false => Err(Self::Invalid { group: "meta.k8s.io", kind, name: String::new(), causes }),
        }
    }

    pub fn status(&self) -> Status {
        let about = |name: &str, group: &str, kind: &str, causes: &[StatusCause]| StatusDetails {
            name: name.to_owned(),
            group: group.to_owned(),
            kind: kind.to_owned(),
            causes: causes.to_vec(),
            retry_after_seconds: None,
        };
        let object = |name: &str| Some(about(name, GROUP, RESOURCE, &[]));
        let mut metadata = StatusMetadata::default();
        let (code, details) = match self {
            Self::BadRequest(_) => (400, None),
            Self::NotFound(name) => (404, object(name)),
            Self::NotAcceptable => (406, None),
            Self::AlreadyExists(name) | Self::Conflict { name, .. } => (409, object(name)),
            Self::Owned(causes) => (409, Some(about("", "", "", causes))),
            Self::Expired { resume, .. } => {
                metadata.resume.clone_from(resume);
                (410, None)
            }
            Self::TooLarge(_) => (413, None),
            Self::UnsupportedMediaType(_) => (415, None),
            Self::Invalid { group, kind, name, causes } => (422, Some(about(name, group, kind, causes))),
            Self::FromTheFuture { .. } => {
                let reason = "ResourceVersionTooLarge".to_owned();
                let message = self.to_string();
                let details = about("", "", "", &[StatusCause { reason, message, field: String::new() }]);
                (504, Some(StatusDetails { retry_after_seconds: Some(1), ..details }))
            }
            Self::Http { code, .. } => (*code, None),
        };
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 if matches!(self, Self::AlreadyExists(_)) => "AlreadyExists",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Status {
            kind: "Status".to_owned(),
            api_version: "v1".to_owned(),
            metadata,
            status: "Failure".to_owned(),
            message: self.to_string(),
            reason: reason.to_owned(),
            details,
            code,
        }
    }
}
