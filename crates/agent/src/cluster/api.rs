//! As much of a Kubernetes client as the agent needs.

use formwork_client::reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::node::https::Https;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the Kubernetes API cannot be asked: {0:#}")]
    Unanswered(anyhow::Error),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }
}

/// `None` if there is no such object.
pub fn unless_gone<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.code() == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
}

pub struct Api {
    url: String,
    https: Https,
}

impl Api {
    pub fn new(url: String, https: Https) -> Self {
        Self { url, https }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.send(Method::GET, path, None).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, Error> {
        self.send(Method::POST, path, Some(("application/json", object.to_string()))).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<Value, Error> {
        self.send(Method::PUT, path, Some(("application/json", object.to_string()))).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        self.send(Method::PATCH, path, Some(("application/merge-patch+json", patch.to_string()))).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value, Error> {
        self.send(Method::DELETE, path, None).await
    }

    /// Server-side apply, which creates the object or makes it agree.
    pub async fn apply(&self, path: &str, object: String) -> Result<(), Error> {
        let path = format!("{path}?fieldManager=formwork&force=true&fieldValidation=Strict");
        let applied = self.send(Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await;
        applied.map(|serde::de::IgnoredAny| ())
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, String)>,
    ) -> Result<T, Error> {
        let unanswered = |error: formwork_client::reqwest::Error| Error::Unanswered(error.without_url().into());
        let mut request =
            self.https.client().map_err(Error::Unanswered)?.request(method, format!("{}{path}", self.url));
        if let Some((kind, body)) = body {
            request = request.header("content-type", kind).body(body);
        }
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        if status.is_success() {
            return response.json().await.map_err(unanswered);
        }
        let answer: Value = response.json().await.unwrap_or_default();
        // The refusal of an eviction names the budget only among its causes.
        let mut causes = answer["details"]["causes"].as_array().into_iter().flatten();
        let said = causes.find(|cause| cause["reason"] == "DisruptionBudget").unwrap_or(&answer);
        let message = said["message"].as_str().map_or_else(|| status.to_string(), Into::into);
        Err(Error::Refused { code: status.as_u16(), message })
    }
}

/// Makes a user's text one segment of a path.
pub fn segment(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b':' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
