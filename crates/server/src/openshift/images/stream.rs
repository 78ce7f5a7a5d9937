//! Serves a [`Plan`] as a file would be served: with HEAD, ranges and validators, in constant memory.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, IoSliceMut},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
    time::SystemTime,
};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use formwork_render::openshift::iso::{Piece, Plan};
use ring::digest;
use rustix::io::{ReadWriteFlags, preadv2};

use crate::artifacts::image_cache::Base;

const CHUNK: u64 = 256 << 10;
static ZEROS: [u8; CHUNK as usize] = [0; CHUNK as usize];

pub struct Download {
    pub base: Arc<Base>,
    pub plan: Plan,
    /// Made of ids and fixed words only.
    pub name: String,
    pub modified: SystemTime,
}

#[derive(Debug, PartialEq)]
enum Wanted {
    Whole,
    Part(Range<u64>),
    Outside,
}

impl Download {
    /// The body is never read for a HEAD request, so that costs nothing.
    pub fn respond(self, request: &HeaderMap) -> Response {
        let asked = |name: HeaderName| request.get(name).and_then(|value| value.to_str().ok());
        let size = self.plan.size();
        let tag = self.tag();
        let modified = httpdate::fmt_http_date(self.modified);
        let is_current = match asked(header::IF_NONE_MATCH) {
            Some(tags) => tags.split(',').any(|other| ["*", &tag].contains(&other.trim().trim_start_matches("W/"))),
            None => asked(header::IF_MODIFIED_SINCE)
                .and_then(|date| httpdate::parse_http_date(date).ok())
                .is_some_and(|since| httpdate::HttpDate::from(self.modified) <= since.into()),
        };
        let is_same = asked(header::IF_RANGE).is_none_or(|validator| validator == tag || validator == modified);
        let range = asked(header::RANGE).filter(|_| is_same).map_or(Wanted::Whole, |range| wanted(range, size));
        let validators =
            [(header::ETAG, tag), (header::LAST_MODIFIED, modified), (header::ACCEPT_RANGES, "bytes".into())];
        if is_current {
            return (StatusCode::NOT_MODIFIED, validators).into_response();
        }
        let (status, part) = match range {
            Wanted::Whole => (StatusCode::OK, None),
            Wanted::Part(part) => (StatusCode::PARTIAL_CONTENT, Some(part)),
            Wanted::Outside => {
                return (StatusCode::RANGE_NOT_SATISFIABLE, [(header::CONTENT_RANGE, format!("bytes */{size}"))])
                    .into_response();
            }
        };
        let position = part
            .as_ref()
            .map(|part| [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", part.start, part.end - 1))]);
        let plan = self.plan.slice(part.unwrap_or(0..size));
        let description = [
            (header::CONTENT_TYPE, "application/octet-stream".into()),
            (header::CONTENT_LENGTH, plan.size().to_string()),
            (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", self.name)),
        ];
        (status, validators, position, description, body(self.base, &plan)).into_response()
    }

    /// Changes whenever the bytes do.
    fn tag(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        hash.update(self.base.sha256.as_bytes());
        for piece in self.plan.pieces() {
            hash.update(&piece.size().to_le_bytes());
            match piece {
                Piece::Base(range) => hash.update(&range.start.to_le_bytes()),
                Piece::Bytes(bytes) => hash.update(bytes),
                Piece::Zeros(_) => {}
            }
        }
        format!("\"{}\"", hex::encode(&hash.finish().as_ref()[..16]))
    }
}

/// A header that is malformed, or asks for several ranges, may be ignored (RFC 9110, 14.2).
fn wanted(header: &str, size: u64) -> Wanted {
    let parse = || {
        let (unit, range) = header.split_once('=')?;
        let (first, last) = range.trim().split_once('-').filter(|_| unit.trim().eq_ignore_ascii_case("bytes"))?;
        Some(match (first.parse::<u64>().ok(), last.parse::<u64>().ok()) {
            (Some(first), Some(last)) if first <= last => first..size.min(last.saturating_add(1)),
            (Some(first), None) if last.is_empty() => first..size,
            (None, Some(count)) if first.is_empty() => size.saturating_sub(count)..size,
            _ => return None,
        })
    };
    parse().map_or(Wanted::Whole, |range| if range.is_empty() { Wanted::Outside } else { Wanted::Part(range) })
}

fn body(base: Arc<Base>, plan: &Plan) -> Body {
    let pieces: VecDeque<Piece> = plan.pieces().iter().cloned().collect();
    Body::from_stream(futures_util::stream::try_unfold((base, pieces), async |(base, mut pieces)| {
        let Some(piece) = pieces.pop_front() else { return Ok::<_, io::Error>(None) };
        let chunk = match &piece {
            Piece::Base(range) => read(&base.file, range.start, CHUNK.min(piece.size())).await?,
            Piece::Bytes(bytes) => bytes.clone(),
            Piece::Zeros(count) => Bytes::from_static(&ZEROS[..CHUNK.min(*count) as usize]),
        };
        if (chunk.len() as u64) < piece.size() {
            pieces.push_front(piece.part(chunk.len() as u64..piece.size()));
        }
        Ok(Some((chunk, (base, pieces))))
    }))
}

/// Up to `size` bytes. What the page cache holds is read in place; only the disk is waited for on another thread.
async fn read(file: &Arc<File>, offset: u64, size: u64) -> io::Result<Bytes> {
    let mut buffer = vec![0; size as usize];
    if let Ok(count @ 1..) = preadv2(file, &mut [IoSliceMut::new(&mut buffer)], offset, ReadWriteFlags::NOWAIT) {
        buffer.truncate(count);
        return Ok(buffer.into());
    }
    let file = file.clone();
    tokio::task::spawn_blocking(move || file.read_exact_at(&mut buffer, offset).map(|()| buffer.into())).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_read_as_the_standard_says() {
        for (header, expected) in [
            ("bytes=0-0", Wanted::Part(0..1)),
            ("Bytes= 90-", Wanted::Part(90..100)),
            ("bytes=90-18446744073709551615", Wanted::Part(90..100)),
            ("bytes=-10", Wanted::Part(90..100)),
            ("bytes=-500", Wanted::Part(0..100)),
            ("bytes=100-", Wanted::Outside),
            ("bytes=-0", Wanted::Outside),
            ("bytes=9-1", Wanted::Whole),
            ("bytes=0-1,5-6", Wanted::Whole),
            ("lines=1-2", Wanted::Whole),
        ] {
            assert_eq!(wanted(header, 100), expected, "{header}");
        }
    }
}
