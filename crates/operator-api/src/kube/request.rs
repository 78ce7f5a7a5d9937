//! What a request says, and what it is answered.

use serde_json::Value;

use super::Failure;

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub query: &'a Query,
    pub content_type: &'a str,
    pub user_agent: &'a str,
    pub body: &'a [u8],
}

impl Request<'_> {
    /// The body's media type, without parameters such as the charset.
    pub(super) fn media_type(&self) -> String {
        self.content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub code: u16,
    pub body: Value,
    /// Each goes in a `Warning` header, which kubectl prints.
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn ok(body: Value) -> Self {
        Self { code: 200, body, warnings: Vec::new() }
    }
}

/// A query string, read as kube-apiserver reads it.
#[derive(Clone, Debug, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(url::form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The first value, or the empty text.
    pub(super) fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// Anything but `false` and `0` is true.
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(super) fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let unreadable = |text| Failure::BadRequest(format!("{name} must be a whole number, not {text:?}"));
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(|_| unreadable(text))).transpose()
    }

    pub fn is_watch(&self) -> bool {
        self.flag("watch") == Some(true)
    }
}
