//! Joining the rows of a table that a terminal has wrapped.

use std::ops::RangeInclusive;

use super::table::begins_a_row;

/// Of terminals that show a table which anybody would paste.
const WIDTHS: RangeInclusive<usize> = 60..=500;

fn is_heading(line: &str) -> bool {
    line.starts_with("NAME ") && line.contains("AVAILABLE")
}

/// Whether a line reaches the edge. Copying drops a space that stood there.
fn is_full(line: &str, width: usize) -> bool {
    (width - 1..=width).contains(&line.chars().count())
}

/// How many lines continue the row or heading at the head of `lines`.
fn pieces_after(lines: &[&str], width: usize) -> usize {
    let goes_on = |pair: &&[&str]| {
        let is_a_piece = !pair[1].is_empty() && pair[1].chars().count() <= width;
        is_full(pair[0], width) && is_a_piece && !begins_a_row(pair[1]) && !is_heading(pair[1])
    };
    lines.windows(2).take_while(goes_on).count()
}

/// The terminal's width, if rows are seen to break off at it and go on before the next row.
fn width_of_wrapping(lines: &[&str]) -> Option<usize> {
    let rows = || (0..lines.len()).filter(|&at| begins_a_row(lines[at]) || is_heading(lines[at]));
    let width = rows().map(|at| lines[at].chars().count()).max().filter(|width| WIDTHS.contains(width))?;
    let is_wrapped = |&at: &usize| {
        let pieces = pieces_after(&lines[at..], width);
        pieces > 0 && lines.get(at + 1 + pieces).is_some_and(|next| begins_a_row(next))
    };
    rows().filter(is_wrapped).nth(1).map(|_| width)
}

/// A blank line stands in for each that is joined to its row, so lines keep their numbers.
pub fn unwrap_rows(text: String) -> String {
    /// A longer text is a file, which no terminal has wrapped.
    const LONGEST_PASTE: usize = 1 << 20;
    if text.len() > LONGEST_PASTE {
        return text;
    }
    let lines: Vec<&str> = text.lines().collect();
    let Some(width) = width_of_wrapping(&lines) else { return text };
    let mut joined = String::with_capacity(text.len());
    let mut rest = lines.as_slice();
    while let Some(&first) = rest.first() {
        let pieces = if begins_a_row(first) || is_heading(first) { pieces_after(rest, width) } else { 0 };
        joined.extend(rest[..pieces].iter().map(|piece| format!("{piece:width$}")));
        joined.push_str(rest[pieces]);
        joined.push_str(&"\n".repeat(pieces + 1));
        rest = &rest[pieces + 1..];
    }
    joined
}
