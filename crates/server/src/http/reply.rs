//! Replies.

use std::iter;

use axum::{
    body::Bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use formwork_core::{encode, json_text};
use futures_util::{Stream, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::json;

use crate::error::Result;

/// JSON that is made piece by piece. A failure breaks the connection, so that no client takes a part for the whole.
pub fn json_stream(pieces: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], axum::body::Body::from_stream(pieces)).into_response()
}

/// JSON whose parts are rendered only as the client takes them, so that a long document is never in memory whole and
/// other requests run between its pieces. A short one goes out at once, with its length.
pub fn json_parts(status: StatusCode, parts: impl Iterator<Item = Bytes> + Send + 'static) -> Response {
    const PIECE: usize = 96 * 1024;
    let mut parts = parts.fuse();
    let mut next_piece = move || {
        let mut piece = Vec::new();
        while piece.len() < PIECE
            && let Some(part) = parts.next()
        {
            if piece.is_empty() {
                // A part that nothing else holds is taken as it is.
                piece = part.into();
            } else {
                piece.extend_from_slice(&part);
            }
        }
        Bytes::from(piece)
    };
    let first = next_piece();
    if first.len() < PIECE {
        return (status, [(header::CONTENT_TYPE, "application/json")], first).into_response();
    }
    let rest = iter::repeat_with(next_piece).take_while(|piece| !piece.is_empty());
    (status, json_stream(stream::iter(iter::once(first).chain(rest).map(Ok)))).into_response()
}

pub fn json_part(value: &impl Serialize) -> Bytes {
    encode(value).into()
}

/// The parts of a list, from those of each item.
pub fn json_array<I: IntoIterator<Item = Bytes>>(items: impl Iterator<Item = I>) -> impl Iterator<Item = Bytes> {
    let separated = |(index, item): (usize, I)| (index > 0).then(|| Bytes::from(",")).into_iter().chain(item);
    iter::once("[".into()).chain(items.enumerate().flat_map(separated)).chain(["]".into()])
}

/// The text of `object` before and after the value of its field `name`, for a caller who renders that value in parts.
pub fn json_object(object: &impl Serialize, name: &str) -> [Bytes; 2] {
    let mut head = String::from("{");
    let object = json!(object);
    for (key, value) in object.as_object().into_iter().flatten().filter(|(key, _)| *key != name) {
        head += &format!("{}:{value},", json_text(key));
    }
    [format!("{head}{}:", json_text(&name)).into(), "}".into()]
}

/// A list whose items are made and rendered one at a time.
pub fn json_list<T: Serialize + 'static>(items: impl Iterator<Item = T> + Send + 'static) -> Response {
    json_parts(StatusCode::OK, json_array(items.map(|item| [json_part(&item)])))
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
