//! Replies.

use axum::{
    body::Bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use formwork_core::json_text;
use futures_util::Stream;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::error::Result;

pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json_text(body)).into_response()
}

/// JSON that is made piece by piece. A failure breaks the connection, so that no client takes a part for the whole.
pub fn json_stream(pieces: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], axum::body::Body::from_stream(pieces)).into_response()
}

/// A JSON list whose items `write` renders only as the client takes them, so that a long one is never in memory whole
/// and other requests run between its pieces.
pub fn json_list<T: Send + 'static>(items: Vec<T>, write: impl Fn(T, &mut Vec<u8>) + Send + 'static) -> Response {
    json_around(["[", "]"].map(Into::into), items, write)
}

/// The same, for a list inside a document: that is what comes before its first item, and after its last.
pub fn json_around<T: Send + 'static>(
    [head, tail]: [String; 2],
    items: Vec<T>,
    write: impl Fn(T, &mut Vec<u8>) + Send + 'static,
) -> Response {
    const PIECE: usize = 96 * 1024;
    let (mut items, mut next) = (items.into_iter(), Some(head.into_bytes()));
    let pieces = std::iter::from_fn(move || {
        let mut piece = next.take()?;
        while piece.len() < PIECE
            && let Some(item) = items.next()
        {
            write(item, &mut piece);
            piece.extend((items.len() > 0).then_some(b','));
        }
        match items.len() {
            0 => piece.extend(tail.as_bytes()),
            _ => next = Some(Vec::with_capacity(PIECE + PIECE / 4)),
        }
        Some(Ok(piece.into()))
    });
    json_stream(futures_util::stream::iter(pieces))
}

/// A file to save as `name`. A name that a header cannot hold as it is goes percent-encoded beside a plain form.
pub fn attachment(name: &str, content: impl Into<axum::body::Body>) -> Response {
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' }).collect();
    let exact = if plain == name {
        String::new()
    } else {
        format!("; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
    };
    let disposition = format!("attachment; filename=\"{plain}\"{exact}");
    ([(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &disposition)], content.into())
        .into_response()
}
