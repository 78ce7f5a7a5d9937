//! One unhealthy operator: what is wrong with it, since when, and what its messages point to.

use std::ops::Range;

use formwork_api::operator::{Condition, OperatorStatus};
use jiff::Timestamp;

use super::{
    Facts, LONGEST_START,
    knowledge::{Detail, KNOWLEDGE, LONGEST_NAME, Pattern, Subject},
};
use crate::operator::{AVAILABLE, DEGRADED, PROGRESSING};

/// Bytes read of each message. Real ones are a few thousand.
pub const MESSAGE_LIMIT: usize = 16 << 10;
/// Bytes quoted of a line.
const QUOTE_LIMIT: usize = 400;
/// Subjects, such as nodes, taken from one operator.
const SUBJECT_LIMIT: usize = 20;
/// Subjects taken from all operators together, unless that is less than one each. Every subject may become a cause.
const ALL_SUBJECTS_LIMIT: usize = 4000;
/// The labels of a host's name, or the groups of an IPv6 address.
const MOST_NAME_PARTS: usize = 10;

/// One that is Available and rolling out a change is healthy.
pub fn is_healthy(status: &OperatorStatus) -> bool {
    status.having(DEGRADED, "True").is_none() && status.having(AVAILABLE, "True").is_some()
}

/// Whether an operator that is not available yet can still be expected to become so by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    Short,
    Overdue,
}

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

    /// The first line of any text, as much of it as is quoted of a message.
    pub fn shorten(text: &str) -> &str {
        let line = text.lines().next().unwrap_or_default();
        &line[..line.floor_char_boundary(QUOTE_LIMIT)]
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

fn name_spans(line: &str) -> impl Iterator<Item = Range<usize>> {
    let in_word = |character: char| character.is_alphanumeric() || character == '-' || character == '_';
    let starts = line.match_indices(in_word).map(|(start, _)| start);
    starts.filter(move |start| !line[..*start].ends_with(in_word)).flat_map(move |start| {
        let rest = &line[start..line.floor_char_boundary(start + LONGEST_NAME + 1)];
        let run = rest.split(|it: char| !in_word(it) && it != '.' && it != ':').next().unwrap_or_default();
        let ends = run.match_indices(['.', ':']).map(|(end, _)| end).chain([run.len()]);
        ends.take(MOST_NAME_PARTS).map(move |end| start..start + end)
    })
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
        // A pool's message goes on to its other nodes, whose faults are not this one's.
        let next_node = quote.line[quote.span.end..].find(", Node ").filter(|_| self.subject.contains_key("node"));
        let line = next_node.map_or(quote.line, |offset| &quote.line[..quote.span.end + offset]);
        pattern.details.iter().find_map(|detail| {
            let (span, subject) = detail.matches.iter().find_map(|each| each.find(line).next())?;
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
    /// The unhealthy operators.
    pub fn all(facts: &'a Facts) -> Vec<Self> {
        let time_of = |condition: &Condition| condition.last_transition_time.parse::<Timestamp>().ok();
        // A saved status does not say when it was saved, but it was no earlier than its latest change.
        let latest = facts.operators.values().flat_map(|status| &status.conditions).filter_map(time_of).max();
        let unhealthy: Vec<_> = facts.operators.iter().filter(|(_, status)| !is_healthy(status)).collect();
        let most_subjects = (ALL_SUBJECTS_LIMIT / unhealthy.len().max(1)).clamp(1, SUBJECT_LIMIT);
        let examine = |(name, status): (&'a String, &'a OperatorStatus)| {
            let since = status.condition(AVAILABLE).and_then(time_of);
            let is_long = since.zip(latest).is_some_and(|(since, latest)| latest.duration_since(since) > LONGEST_START);
            let wait = if is_long || facts.overdue.contains(name) { Wait::Overdue } else { Wait::Short };
            Self::examine(name, status, wait, most_subjects)
        };
        unhealthy.into_iter().map(examine).collect()
    }

    fn examine(name: &'a str, status: &'a OperatorStatus, wait: Wait, most_subjects: usize) -> Self {
        let degraded = status.having(DEGRADED, "True");
        let unavailable = status.condition(AVAILABLE).filter(|available| available.status != "True");
        let faults = degraded.into_iter().chain(unavailable).collect();
        let mut patient = Self { name, status, faults, pattern: KNOWLEDGE.pattern("unknown"), clues: Vec::new() };

        let starting = degraded.is_none() && status.having(PROGRESSING, "True").is_some();
        // An operator that has never worked lacks pods and routes as a matter of course, for a while.
        let is_new = starting && wait == Wait::Short && status.version().is_none();
        let expected = |pattern: &Pattern| is_new && (pattern.symptom || pattern.normal_at_first);
        let candidates = KNOWLEDGE.patterns.iter().filter(|pattern| !expected(pattern));
        let mut matched = candidates.map(|pattern| (pattern, patient.search(pattern, most_subjects)));
        (patient.pattern, patient.clues) = matched.find(|(_, clues)| !clues.is_empty()).unwrap_or_else(|| {
            let id = match (starting, wait) {
                (true, Wait::Short) => "starting",
                (true, Wait::Overdue) => "stuck",
                (false, _) if degraded.is_none() && !patient.is_unavailable() => "unreported",
                (false, _) if patient.lines().next().is_none() => "no-message",
                (false, _) => "unknown",
            };
            let awaited = if starting { status.condition(PROGRESSING) } else { None };
            let mut conditions = awaited.into_iter().chain(patient.conditions());
            let worded = conditions.find(|condition| !condition.message.trim().is_empty());
            let quote = worded.or(patient.conditions().next()).map(Quote::first_line);
            (KNOWLEDGE.pattern(id), vec![Clue { subject: Subject::new(), quote }])
        });
        patient
    }

    fn conditions(&self) -> impl Iterator<Item = &'a Condition> {
        self.faults.iter().copied().chain(self.status.having(PROGRESSING, "True"))
    }

    fn lines(&self) -> impl Iterator<Item = (&'a Condition, &'a str)> {
        self.conditions().flat_map(|condition| lines(condition).map(move |line| (condition, line)))
    }

    /// The matches of the first of a pattern's expressions that has any.
    fn search(&self, pattern: &Pattern, most_subjects: usize) -> Vec<Clue<'a>> {
        let mut clues: Vec<Clue> = Vec::new();
        for expression in &pattern.matches {
            for (condition, line) in self.lines() {
                if pattern.unless.iter().any(|exception| exception.is_match(line)) {
                    continue;
                }
                for (span, subject) in expression.find(line) {
                    if clues.iter().all(|clue| clue.subject != subject) {
                        clues.push(Clue { subject, quote: Some(Quote { condition, line, span }) });
                    }
                    if clues.len() == most_subjects {
                        return clues;
                    }
                }
            }
            if !clues.is_empty() {
                break;
            }
        }
        clues
    }

    /// Whatever in the operator's messages could be a host's name or address: each run of whole words that dots or
    /// colons join.
    pub fn names(&self) -> impl Iterator<Item = (&'a str, Quote<'a>)> {
        self.lines().flat_map(|(condition, line)| {
            name_spans(line).map(move |span| (&line[span.clone()], Quote { condition, line, span }))
        })
    }

    /// The other operator whose Service this one fails to reach, if its symptom is about one.
    pub fn service_owner(&self) -> Option<&'static str> {
        if !self.pattern.symptom {
            return None;
        }
        let line = self.clues[0].quote.as_ref()?.line;
        let mut services = KNOWLEDGE.pattern("service-unreachable").matches.iter().flat_map(|it| it.find(line));
        let owner = services.find_map(|(_, subject)| KNOWLEDGE.owner(subject.get("namespace")?))?;
        (owner.name != self.name).then_some(owner.name.as_str())
    }

    pub fn is_unavailable(&self) -> bool {
        self.status.having(AVAILABLE, "False").is_some()
    }

    pub fn fault_times(&self) -> impl Iterator<Item = Timestamp> {
        self.faults.iter().filter_map(|fault| fault.last_transition_time.parse().ok())
    }
}
