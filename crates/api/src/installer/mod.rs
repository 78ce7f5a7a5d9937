//! Requests and replies of the Assisted Installer v2 API.
//!
//! Each type's schema is what the server checks requests against and what its OpenAPI document shows.

/// Defines a reply. Fields after the `..` are left out while they hold their default, as clients of this API expect.
macro_rules! reply {
    (
        $(#[$meta:meta])* $name:ident {
            $($(#[$kept_meta:meta])* $kept:ident: $kept_type:ty,)*
            .. $($(#[$field_meta:meta])* $field:ident: $field_type:ty,)*
        }
    ) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub struct $name {
            $($(#[$kept_meta])* pub $kept: $kept_type,)*
            $(
                $(#[$field_meta])*
                #[serde(default, skip_serializing_if = "crate::installer::is_default")]
                pub $field: $field_type,
            )*
        }
    };
}

pub mod catalog;
pub mod cluster;
pub mod event;
pub mod file;
pub mod host;
pub mod infra_env;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::vocabulary::{CheckStatus, LogsState};

/// Every `/v2` route is also served under this.
pub const PREFIX: &str = "/api/assisted-install";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A moment, written to the millisecond. The default is the year 1, which clients read as "never".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub struct Time(pub Timestamp);

impl Default for Time {
    fn default() -> Self {
        Self(Timestamp::constant(-62_135_596_800, 0))
    }
}

impl From<Option<Timestamp>> for Time {
    fn from(time: Option<Timestamp>) -> Self {
        time.map(Self).unwrap_or_default()
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.3}", self.0))
    }
}

impl JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

/// A string that is kept as its JSON, so that a large one costs only a copy each time that it is sent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Escaped(#[schemars(with = "String")] Arc<Box<RawValue>>);

impl Escaped {
    pub fn new(text: &str) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(text).map(|json| Self(Arc::new(json)))
    }

    pub fn text(&self) -> serde_json::Result<String> {
        serde_json::from_str(self.json())
    }

    pub fn json(&self) -> &str {
        self.0.get()
    }
}

impl PartialEq for Escaped {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

/// What a `validations_info` string holds: results by category.
pub type Validations<'a> = BTreeMap<Cow<'a, str>, Vec<Validation<'a>>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation<'a> {
    pub id: Cow<'a, str>,
    pub status: CheckStatus,
    pub message: Cow<'a, str>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogsProgress {
    pub logs_state: LogsState,
}

reply! {
    /// A refusal. `code` is a number, beside `message`, when the request broke the API's schema, missed a route or
    /// was not authorised. Otherwise it is a string, beside `id`, `kind`, `href` and `reason`.
    Failure {
        code: FailureCode,
        ..
        message: Option<String>,
        id: Option<u16>,
        kind: Option<String>,
        href: Option<String>,
        reason: Option<String>,
        /// Every problem of the request, each at its field.
        errors: Vec<FieldError>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum FailureCode {
    Number(u16),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldError {
    /// A path such as `api_vips[0].ip`; empty for the whole request.
    pub field: String,
    pub message: String,
}
