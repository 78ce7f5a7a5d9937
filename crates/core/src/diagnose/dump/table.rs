//! The tables of `oc get clusteroperators` and `oc get nodes`.
//!
//! Rows are read by their words, since pasting loses columns and `grep` loses the heading.

use formwork_api::operator::{Condition, ConditionStatus, OperandVersion, OperatorStatus};
use jiff::SignedDuration;
use serde_json::json;

use super::{
    Dump, DumpError, Form, Sighting, cluster_version,
    object::{NODE, READY, clip},
};
use crate::{
    diagnose::{
        LONGEST_START,
        knowledge::{KNOWLEDGE, LONGEST_NAME},
        symptom::MESSAGE_LIMIT,
    },
    operator::{AVAILABLE, DEGRADED, PROGRESSING},
};

/// The conditions, in the order of their columns.
const COLUMNS: [&str; 3] = [AVAILABLE, PROGRESSING, DEGRADED];

/// The heading that the current line stands under.
#[derive(Default)]
pub enum Table {
    #[default]
    None,
    /// With the offset of each of [`COLUMNS`].
    Operators([usize; 3]),
    Other,
}

/// A row's cells. Those that are blank are empty.
struct Row<'a> {
    name: &'a str,
    version: &'a str,
    /// Each with its offset in the line.
    statuses: Vec<(usize, ConditionStatus)>,
    since: &'a str,
    message: &'a str,
}

/// Takes the next word off `rest` if it fits.
fn take_word<'a>(rest: &mut &'a str, fits: impl Fn(&str) -> bool) -> Option<&'a str> {
    let word = rest.split_whitespace().next()?;
    // Markdown's emphasis and tables add these.
    let bare = word.trim_matches(['*', '`', '|']);
    if !fits(bare) {
        return None;
    }
    *rest = rest.trim_start()[word.len()..].trim_start_matches([' ', '\t', '|']);
    Some(clip(bare, LONGEST_NAME))
}

/// A duration as `oc` prints it, such as `3d4h`.
fn age(word: &str) -> Option<SignedDuration> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('y', 365 * 86_400)];
    let seconds = word.split_inclusive(char::is_alphabetic).take(3).map(|part| {
        let (number, length) = units.iter().find_map(|(unit, length)| Some((part.strip_suffix(*unit)?, length)))?;
        Some(i64::from(number.parse::<u32>().ok()?) * length)
    });
    seconds.reduce(|sum, part| Some(sum? + part?))?.map(SignedDuration::from_secs)
}

fn is_status(word: &str) -> bool {
    word.parse::<ConditionStatus>().is_ok()
}

impl<'a> Row<'a> {
    fn split(line: &'a str) -> Option<Self> {
        let is_name = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric())
                && word.chars().all(|it| it.is_ascii_alphanumeric() || "-./".contains(it))
        };
        let is_version = |word: &str| word.contains('.') && word.trim_start_matches('v').starts_with(char::is_numeric);
        let mut rest = line.trim_start_matches([' ', '|']);
        let name = take_word(&mut rest, is_name)?;
        let version = take_word(&mut rest, is_version).unwrap_or_default();
        let mut statuses = Vec::new();
        while statuses.len() < COLUMNS.len() {
            let offset = line.len() - rest.len();
            let Some(status) = take_word(&mut rest, is_status).and_then(|word| word.parse().ok()) else { break };
            statuses.push((offset, status));
        }
        let since = take_word(&mut rest, |word| age(word).is_some() || word == "<invalid>").unwrap_or_default();
        let kinds = ["clusteroperator.config.openshift.io/", "clusterversion.config.openshift.io/"];
        let name = kinds.iter().find_map(|kind| name.strip_prefix(kind)).unwrap_or(name);
        Some(Self { name, version, statuses, since, message: rest.trim_end_matches([' ', '|']) })
    }

    /// The status in each of [`COLUMNS`]. When cells are blank, only their offsets tell which.
    fn cells(&self, offsets: Option<[usize; 3]>) -> Option<[Option<ConditionStatus>; 3]> {
        if let [(_, available), (_, progressing), (_, degraded)] = self.statuses[..] {
            return Some([available, progressing, degraded].map(Some));
        }
        let at = |offset| self.statuses.iter().find(|(start, _)| *start == offset).map(|(_, status)| *status);
        let cells = offsets.map_or([None; 3], |offsets| offsets.map(at));
        // A row that ends before its Degraded cell may have been cut off there.
        let is_whole = !self.since.is_empty() || (self.message.is_empty() && cells[0] != Some(ConditionStatus::True));
        (is_whole && cells.iter().flatten().count() == self.statuses.len()).then_some(cells)
    }

    fn sighting(&self, cells: [Option<ConditionStatus>; 3], position: usize) -> Sighting {
        let [available, _, degraded] = cells;
        // The one message that is shown is that of the gravest condition.
        let worded = match (available, degraded) {
            (Some(ConditionStatus::False), _) => AVAILABLE,
            (_, Some(ConditionStatus::True)) => DEGRADED,
            (Some(ConditionStatus::Unknown), _) => AVAILABLE,
            _ => PROGRESSING,
        };
        let mut status = OperatorStatus::default();
        for (kind, cell) in COLUMNS.into_iter().zip(cells) {
            let Some(cell) = cell else { continue };
            let mut condition = Condition { kind: kind.to_owned(), status: cell.to_string(), ..Condition::default() };
            if kind == worded {
                condition.message = clip(self.message, MESSAGE_LIMIT).to_owned();
            }
            if kind == AVAILABLE && age(self.since).is_some() {
                condition.last_transition_time = format!("{} ago", self.since);
            }
            status.conditions.push(condition);
        }
        if !self.version.is_empty() {
            status.versions.push(OperandVersion { name: "operator".to_owned(), version: self.version.to_owned() });
        }
        let overdue = age(self.since).is_some_and(|age| age > LONGEST_START);
        Sighting { status, form: Form::Table, position, overdue }
    }
}

impl Table {
    /// Takes the line if it is a heading or a row.
    pub fn read(&mut self, line: &str, number: usize, dump: &mut Dump) -> Result<bool, DumpError> {
        if line.trim_start_matches([' ', '|', '`']).starts_with("NAME") {
            // The first releases call the last column FAILING.
            let degraded = line.find("DEGRADED").or(line.find("FAILING"));
            *self = match (line.find("AVAILABLE"), line.find("PROGRESSING"), degraded) {
                (Some(available), Some(progressing), Some(degraded)) => {
                    Self::Operators([available, progressing, degraded])
                }
                _ => Self::Other,
            };
            return Ok(true);
        }
        let Some(row) = Row::split(line) else { return Ok(false) };
        if read_node(&row, dump)? {
            return Ok(true);
        }
        // The row of `oc get clusterversion` is much like an operator's.
        if row.name == "version" && !row.statuses.is_empty() {
            dump.version_failure = cluster_version::failure_in_row(row.message);
            return Ok(true);
        }
        let offsets = if let Self::Operators(offsets) = self { Some(*offsets) } else { None };
        let is_known = KNOWLEDGE.operator(row.name).is_some();
        let has_cells = !row.version.is_empty() || !row.statuses.is_empty();
        let is_full = row.statuses.len() == COLUMNS.len();
        let is_row = match offsets {
            Some(_) if is_known => has_cells || row.message.is_empty(),
            Some(_) => is_full || (!row.version.is_empty() && !row.statuses.is_empty()),
            None => (is_known && !row.statuses.is_empty()) || (is_full && !row.since.is_empty()),
        };
        if !is_row {
            return Ok(false);
        }
        match row.cells(offsets) {
            Some(cells) => dump.keep_operator(row.name, row.sighting(cells, dump.position))?,
            None => {
                let why = format!(
                    "the row of {} on line {number} lacks a True, False or Unknown: if the terminal cut it, use `-o yaml`",
                    row.name
                );
                dump.keep_unread(DumpError::Malformed(why))?;
            }
        }
        Ok(true)
    }
}

/// Whether a line is the beginning of an operator's row, however soon it ends.
pub fn begins_a_row(line: &str) -> bool {
    Row::split(line).is_some_and(|row| {
        let is_spaced = line.trim_start().strip_prefix(row.name).is_some_and(|rest| rest.starts_with("  "));
        (is_spaced && KNOWLEDGE.operator(row.name).is_some()) || (!row.version.is_empty() && !row.statuses.is_empty())
    })
}

/// Takes a row such as `worker-1   NotReady   worker   3d   v1.31.2`.
fn read_node(row: &Row, dump: &mut Dump) -> Result<bool, DumpError> {
    let [state, _roles, since] = row.message.split_whitespace().take(3).collect::<Vec<_>>()[..] else {
        return Ok(false);
    };
    let status = match state.split(',').next() {
        Some("Ready") => "True",
        Some("NotReady") => "False",
        _ => return Ok(false),
    };
    if age(since).is_none() || !row.statuses.is_empty() {
        return Ok(false);
    }
    dump.add(&json!({
        "kind": NODE,
        "metadata": {"name": row.name.strip_prefix("node/").unwrap_or(row.name)},
        "spec": {"unschedulable": state.ends_with("SchedulingDisabled")},
        "status": {"conditions": [{"type": READY, "status": status, "reason": state, "message": "as listed"}]},
    }))?;
    Ok(true)
}

/// Whether the table left out some of what an unhealthy operator says: the lines after a message's first, for which it
/// prints three dots, or the whole message of a condition that is wrong.
pub fn is_cut_short(status: &OperatorStatus) -> bool {
    let faults = [status.having(AVAILABLE, "False"), status.having(DEGRADED, "True")];
    faults.into_iter().flatten().any(|fault| fault.message.is_empty() || fault.message.ends_with("..."))
}
