//! Reads a request's path, query and body into typed values.

use std::borrow::Cow;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use formwork_api::{ClusterId, InfraEnvId};
use formwork_core::{
    Problems, Refusal,
    model::HostKey,
    value::{Decoded, decode_text},
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::schema::{Checker, Schema};
use crate::{
    App,
    auth::PathIds,
    error::{Error, Result},
};

macro_rules! path {
    ($name:ident($id:ty), $read:expr) => {
        pub struct $name(pub $id);

        impl<S: Sync> FromRequestParts<S> for $name {
            type Rejection = Error;

            async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
                let id = parts.extensions.get::<PathIds>().and_then($read);
                id.map(Self)
                    .ok_or_else(|| anyhow::anyhow!("a handler asks for an id that its route's path lacks").into())
            }
        }
    };
}

path!(ClusterPath(ClusterId), |ids| ids.cluster);
path!(InfraEnvPath(InfraEnvId), |ids| ids.infra_env);
path!(HostPath(HostKey), PathIds::host_key);

fn conform<T: JsonSchema + DeserializeOwned + 'static>(
    mut value: Value,
    reject_unknown_fields: bool,
) -> Result<Draft<T>, Refusal> {
    let mut problems = Problems::default();
    let readable = Checker { problems: &mut problems, reject_unknown_fields }.check(Schema::of::<T>(), &mut value, "");
    match readable.then(|| serde_json::from_value(value)) {
        Some(Ok(value)) => Ok(Draft(value, problems)),
        _ if !problems.is_empty() => Err(Refusal::Invalid(problems)),
        _ => Err(Refusal::malformed("", "the request does not have the shape that /openapi.json gives")),
    }
}

/// A parsed value takes some forty times the room of `0,`.
const MOST_VALUES: usize = 200_000;

fn count_values(json: &[u8]) -> usize {
    let mut count = 0;
    let mut in_text = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_text = !in_text,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_text => count += 1,
            _ => {}
        }
    }
    count
}

/// A body that is yet to be read as JSON.
pub struct Unread(pub Bytes);

impl FromRequest<App> for Unread {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        Bytes::from_request(request, app).await.map(Self).map_err(|it| Error::Http(it.status(), it.body_text()))
    }
}

impl Unread {
    pub fn text(&self) -> Result<Cow<'_, str>> {
        let Decoded { text, is_lossy } = decode_text(&self.0);
        if is_lossy {
            return Err(Refusal::malformed("", "the body is not JSON: it is not text in UTF-8").into());
        }
        Ok(text)
    }
}

/// A JSON body, as far as it could be read, with its problems so far. A command adds its own to them and refuses once.
pub struct Draft<T>(pub T, pub Problems);

impl<T: JsonSchema + DeserializeOwned + 'static> Draft<T> {
    pub fn read(text: &str, app: &App) -> Result<Self> {
        if text.len() > MOST_VALUES && count_values(text.as_bytes()) > MOST_VALUES {
            return Err(Refusal::malformed("", format!("the body has more than {MOST_VALUES} values")).into());
        }
        // serde_json refuses nesting deeper than 128, and its syntax errors quote nothing.
        let value = serde_json::from_str(text);
        let value = value.map_err(|error| Refusal::malformed("", format!("the body is not JSON: {error}")))?;
        Ok(conform(value, app.settings.reject_unknown_fields)?)
    }

    pub fn if_sound(self) -> Result<T> {
        let Self(value, problems) = self;
        problems.into_result()?;
        Ok(value)
    }
}

impl<T: JsonSchema + DeserializeOwned + 'static> FromRequest<App> for Draft<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        Self::read(&Unread::from_request(request, app).await?.text()?, app)
    }
}

/// A JSON body that meets its schema.
pub struct Body<T>(pub T);

impl<T: JsonSchema + DeserializeOwned + 'static> FromRequest<App> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        Draft::from_request(request, app).await?.if_sound().map(Self)
    }
}

/// Query parameters. A list may be comma-separated or repeated; an empty or unknown parameter is passed over.
pub struct Query<T>(pub T);

impl<T: JsonSchema + DeserializeOwned + 'static, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let mut fields = Map::new();
        for (name, text) in url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
            .filter(|(_, text)| !text.is_empty())
        {
            let value = match Schema::of::<T>().property(&name).and_then(|schema| schema.kind.as_deref()) {
                None => continue,
                Some("array") => {
                    let earlier =
                        fields.get_mut(&*name).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
                    earlier.into_iter().chain(text.split(',').map(Value::from)).collect()
                }
                Some("integer") => text.trim().parse::<i64>().map_or_else(|_| Value::from(text), Value::from),
                Some("boolean") => {
                    text.trim().to_ascii_lowercase().parse::<bool>().map_or_else(|_| Value::from(text), Value::from)
                }
                Some(_) => Value::from(text),
            };
            fields.insert(name.into(), value);
        }
        conform(Value::Object(fields), false)?.if_sound().map(Self)
    }
}
