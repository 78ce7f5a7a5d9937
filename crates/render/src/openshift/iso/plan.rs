//! A download described as pieces, so that it can be streamed, from any offset, without ever being stored.

use std::ops::Range;

use bytes::Bytes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// These bytes of the base image.
    Base(Range<u64>),
    Bytes(Bytes),
    Zeros(u64),
}

impl Piece {
    pub fn size(&self) -> u64 {
        match self {
            Self::Base(range) => range.end - range.start,
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Zeros(count) => *count,
        }
    }

    /// `part` must lie within the piece.
    pub fn part(&self, part: Range<u64>) -> Self {
        match self {
            Self::Base(range) => Self::Base(range.start + part.start..range.start + part.end),
            Self::Bytes(bytes) => Self::Bytes(bytes.slice(part.start as usize..part.end as usize)),
            Self::Zeros(_) => Self::Zeros(part.end - part.start),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan(Vec<Piece>);

impl Plan {
    pub fn of(piece: Piece) -> Self {
        Self(vec![piece])
    }

    pub fn size(&self) -> u64 {
        self.0.iter().map(Piece::size).sum()
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// The part that a range request asks for.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let mut parts = Vec::new();
        let mut start = 0;
        for piece in &self.0 {
            let from = range.start.max(start);
            let to = range.end.min(start + piece.size());
            if from < to {
                parts.push(piece.part(from - start..to - start));
            }
            start += piece.size();
        }
        Self(parts)
    }

    /// Appends bytes, then zeros up to a multiple of `alignment`.
    pub(super) fn append(&mut self, bytes: impl Into<Bytes>, alignment: u64) {
        self.0.push(Piece::Bytes(bytes.into()));
        let size = self.size();
        self.0.push(Piece::Zeros(size.next_multiple_of(alignment) - size));
    }

    /// Puts `new`, of any length, where `range` was.
    pub(super) fn splice(&mut self, range: Range<u64>, new: Self) {
        self.0 = [self.slice(0..range.start).0, new.0, self.slice(range.end..u64::MAX).0].concat();
    }

    /// Fills `area` with `bytes` and then zeros. They must fit.
    pub(super) fn fill(&mut self, area: Range<u64>, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        let rest = (area.end - area.start).saturating_sub(bytes.len() as u64);
        self.splice(area, Self(vec![Piece::Bytes(bytes), Piece::Zeros(rest)]));
    }

    pub(super) fn write(&mut self, offset: u64, bytes: &[u8]) {
        self.fill(offset..offset + bytes.len() as u64, bytes.to_vec());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bytes_of(plan: &Plan) -> Vec<u8> {
        let piece = |piece: &Piece| match piece {
            Piece::Base(range) => range.clone().map(|offset| offset as u8).collect(),
            Piece::Bytes(bytes) => bytes.to_vec(),
            Piece::Zeros(count) => vec![0; *count as usize],
        };
        plan.pieces().iter().flat_map(piece).collect()
    }

    proptest! {
        #[test]
        fn any_range_of_a_plan_is_that_range_of_its_bytes(
            writes in prop::collection::vec((0..200usize, prop::collection::vec(any::<u8>(), 0..30), 0..20usize), 0..6),
            from in 0..250usize,
            length in 0..250usize,
        ) {
            let mut plan = Plan::of(Piece::Base(0..250));
            let mut expected: Vec<u8> = (0..250).collect();
            for (at, bytes, zeros) in writes {
                let end = at + bytes.len() + zeros;
                expected[at..end].fill(0);
                expected[at..at + bytes.len()].copy_from_slice(&bytes);
                plan.fill(at as u64..end as u64, bytes);
            }
            prop_assert_eq!(bytes_of(&plan.slice(from as u64..(from + length) as u64)), &expected[from..250.min(from + length)]);
        }
    }
}
