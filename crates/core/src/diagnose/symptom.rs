//! One unhealthy operator: what is wrong with it, since when, and what its messages point to.

use std::ops::Range;

use formwork_api::operator::{Condition, OperatorStatus};
use jiff::Timestamp;

use super::knowledge::{Detail, KNOWLEDGE, Pattern, Subject};
use crate::operator::{AVAILABLE, DEGRADED, PROGRESSING};

/// Bytes read of each message. Real ones are a few thousand.
const MESSAGE_LIMIT: usize = 16 << 10;
/// Bytes quoted of a line.
const QUOTE_LIMIT: usize = 400;
/// Subjects, such as nodes, taken from one operator.
const SUBJECT_LIMIT: usize = 20;

/// A part of a line that a condition holds.
#[derive(Clone, Debug)]
pub struct Quote<'a> {
    pub condition: &'a Condition,
    line: &'a str,
    span: Range<usize>,
}

impl<'a> Quote<'a> {
    pub fn first_line(condition: &'a Condition) -> Self {
        Self { condition, line: lines(condition).next().unwrap_or_default(), span: 0..0 }
    }

    /// The line, or as much of it as fits from just before the part that matters.
    pub fn text(&self) -> String {
        let line = self.line;
        let before = if self.span.end <= QUOTE_LIMIT { 0 } else { self.span.start.saturating_sub(40) };
        let start = line.floor_char_boundary(before.min(line.len().saturating_sub(QUOTE_LIMIT)));
        let end = line.floor_char_boundary(start + QUOTE_LIMIT);
        let gap = |cut: bool| if cut { "…" } else { "" };
        format!("{}{}{}", gap(start > 0), &line[start..end], gap(end < line.len()))
    }

    /// The line without the name of the controller that wrote it, which differs between operators.
    pub fn gist(&self) -> &'a str {
        let is_controller = |word: &str| [DEGRADED, AVAILABLE].iter().any(|end| word.ends_with(end));
        self.line.split_once(": ").filter(|(word, _)| is_controller(word)).map_or(self.line, |(_, rest)| rest)
    }
}

/// The lines of a message, then the reason.
fn lines(condition: &Condition) -> impl Iterator<Item = &str> {
    let texts = [&condition.message, &condition.reason].map(|text| &text[..text.floor_char_boundary(MESSAGE_LIMIT)]);
    texts.into_iter().flat_map(str::lines).map(str::trim).filter(|line| !line.is_empty())
}

/// A pattern's match.
#[derive(Clone, Debug)]
pub struct Clue<'a> {
    pub subject: Subject,
    /// `None` when the operator has no conditions.
    pub quote: Option<Quote<'a>>,
}

impl<'a> Clue<'a> {
    pub fn detail(&self, pattern: &'static Pattern) -> Option<(&'static Detail, Subject, Quote<'a>)> {
        let quote = self.quote.as_ref()?;
        pattern.details.iter().find_map(|detail| {
            let (span, subject) = detail.matches.iter().find_map(|each| each.find(quote.line).next())?;
            Some((detail, subject, Quote { span, ..quote.clone() }))
        })
    }
}

#[derive(Debug)]
pub struct Patient<'a> {
    pub name: &'a str,
    pub status: &'a OperatorStatus,
    /// The conditions that are wrong, Degraded first.
    faults: Vec<&'a Condition>,
    pub pattern: &'static Pattern,
    /// At least one, each about another subject.
    pub clues: Vec<Clue<'a>>,
}

impl<'a> Patient<'a> {
    /// `None` for a healthy operator. One that is Available and rolling out a change is healthy.
    pub fn examine(name: &'a str, status: &'a OperatorStatus) -> Option<Self> {
        let degraded = status.having(DEGRADED, "True");
        if degraded.is_none() && status.having(AVAILABLE, "True").is_some() {
            return None;
        }
        let unavailable = status.condition(AVAILABLE).filter(|available| available.status != "True");
        let faults = degraded.into_iter().chain(unavailable).collect();
        let mut patient = Self { name, status, faults, pattern: KNOWLEDGE.pattern("unknown"), clues: Vec::new() };

        let starting = degraded.is_none() && status.having(PROGRESSING, "True").is_some();
        // An operator that has never worked lacks pods and routes as a matter of course.
        let expected = |pattern: &Pattern| status.version().is_none() && (pattern.symptom || pattern.normal_at_first);
        let candidates = KNOWLEDGE.patterns.iter().filter(|pattern| !(starting && expected(pattern)));
        let mut matched = candidates.map(|pattern| (pattern, patient.search(pattern)));
        (patient.pattern, patient.clues) = matched.find(|(_, clues)| !clues.is_empty()).unwrap_or_else(|| {
            let id = match (starting, degraded.is_some() || patient.is_unavailable()) {
                (true, _) => "starting",
                (false, true) => "unknown",
                (false, false) => "unreported",
            };
            let awaited = status.condition(PROGRESSING).filter(|_| starting).into_iter();
            let worded = awaited.chain(patient.conditions()).find(|condition| !condition.message.trim().is_empty());
            let quote = worded.or(patient.conditions().next()).map(Quote::first_line);
            (KNOWLEDGE.pattern(id), vec![Clue { subject: Subject::new(), quote }])
        });
        Some(patient)
    }

    fn conditions(&self) -> impl Iterator<Item = &'a Condition> {
        self.faults.iter().copied().chain(self.status.having(PROGRESSING, "True"))
    }

    fn lines(&self) -> impl Iterator<Item = (&'a Condition, &'a str)> {
        self.conditions().flat_map(|condition| lines(condition).map(move |line| (condition, line)))
    }

    /// The matches of the first of a pattern's expressions that has any.
    fn search(&self, pattern: &Pattern) -> Vec<Clue<'a>> {
        let mut clues: Vec<Clue> = Vec::new();
        for expression in &pattern.matches {
            for (condition, line) in self.lines() {
                for (span, subject) in expression.find(line) {
                    if clues.len() < SUBJECT_LIMIT && clues.iter().all(|clue| clue.subject != subject) {
                        clues.push(Clue { subject, quote: Some(Quote { condition, line, span }) });
                    }
                }
            }
            if !clues.is_empty() {
                break;
            }
        }
        clues
    }

    /// Where the operator's messages name a host or an address, as a whole word.
    pub fn mention(&self, name: &str) -> Option<Quote<'a>> {
        let part_of_name = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
        self.lines().find_map(|(condition, line)| {
            let (start, _) = line.match_indices(name).find(|(start, _)| {
                !line[..*start].ends_with(part_of_name) && !line[start + name.len()..].starts_with(part_of_name)
            })?;
            Some(Quote { condition, line, span: start..start + name.len() })
        })
    }

    pub fn is_unavailable(&self) -> bool {
        self.status.having(AVAILABLE, "False").is_some()
    }

    pub fn fault_times(&self) -> impl Iterator<Item = Timestamp> {
        self.faults.iter().filter_map(|fault| fault.last_transition_time.parse().ok())
    }
}
