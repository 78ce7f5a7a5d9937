//! The operators' conditions that `openshift-install` prints when it gives up: on a terminal, into a pipe, or into
//! `.openshift_install.log`. The summary that `oc adm must-gather` prints is much the same, and is read here too.
//!
//! Both leave out the conditions that are as they should be, and print no versions or times.

use std::{collections::BTreeMap, sync::LazyLock};

use formwork_api::operator::{Condition, ConditionStatus, OperatorStatus};
use regex_lite::Regex;

use super::{Dump, DumpError, Form, MOST_OBJECTS, Sighting, at_most, object::clip};
use crate::{
    diagnose::{
        Finding,
        knowledge::LONGEST_NAME,
        symptom::{MESSAGE_LIMIT, Quote},
    },
    operator::{AVAILABLE, DEGRADED, PROGRESSING},
};

static CONDITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"Cluster operator ([\w.-]+) (\w+) is (\S+)(?: with (.*?):(?: |$))?")
        .expect("a test uses the expression")
});
/// How the installer's last words name the operators that it waited for.
static VERDICT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"Cluster operators? ((?:[\w.-]+, )*[\w.-]+) (?:is|are) (not available|degraded|reporting a failure: (.*))",
    )
    .expect("a test uses the expression")
});

static MUST_GATHER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^clusteroperator/([\w.-]+) is (degraded because|not available \() ?(.*)")
        .expect("a test uses the expression")
});

/// The beginnings of the installer's own lines that may come straight after a condition.
const OWN_LINES: [&str; 8] = [
    "cluster initialization failed",
    "failed to initialize the cluster",
    "bootstrap failed",
    "failed to wait for",
    "attempted to gather",
    "use the following commands",
    "pulling ",
    "waiting up to",
];

#[derive(Default)]
pub struct InstallerLog {
    operators: BTreeMap<String, Sighting>,
    /// The operator and type of the condition whose message the next line may go on with, and the level of its lines.
    open: Option<(String, String, Option<char>)>,
    /// Whether the installer has begun to wait again, so that its next account replaces this one.
    is_outdated: bool,
    /// Whether the installer's last words have begun.
    has_failed: bool,
}

/// A line's level, by its first letter, and its text.
fn level_and_text(line: &str) -> (Option<char>, String) {
    let initial = |level: &str| level.chars().next().map(|letter| letter.to_ascii_uppercase());
    // An empty line of a message has a level and nothing else.
    let is_empty_line = ["info", "error"].contains(&line.trim_start_matches("level="));
    if let Some((head, text)) = line.split_once(" msg=").or(is_empty_line.then_some((line, ""))) {
        let text = text.strip_prefix('"').map_or_else(|| text.to_owned(), unescape);
        return (head.rsplit('=').next().and_then(initial), text);
    }
    let (first, text) = line.split_once(' ').unwrap_or((line, ""));
    match ["DEBU", "INFO", "WARN", "ERRO", "FATA"].iter().any(|level| first.starts_with(level)) {
        true => (initial(first), text.trim_start().to_owned()),
        false => (None, line.to_owned()),
    }
}

/// A string that Go has quoted, from after its opening quotation mark.
fn unescape(quoted: &str) -> String {
    let mut text = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => break,
            '\\' => match characters.next() {
                Some('n') => text.push('\n'),
                Some('t') => text.push('\t'),
                escaped => text.extend(escaped),
            },
            _ => text.push(character),
        }
    }
    text
}

impl InstallerLog {
    /// Takes a trimmed line if it says something about an operator.
    pub fn read(&mut self, line: &str, dump: &mut Dump) -> Result<bool, DumpError> {
        let mut is_taken = false;
        // Ansible and its like put a program's whole output on one line.
        for entry in line.split("\\nlevel=") {
            is_taken |= self.read_entry(clip(entry, MESSAGE_LIMIT), dump)?;
        }
        Ok(is_taken)
    }

    fn read_entry(&mut self, entry: &str, dump: &mut Dump) -> Result<bool, DumpError> {
        let (level, text) = level_and_text(entry);
        let open = self.open.take();
        let lower = text.to_lowercase();
        if lower.starts_with("install complete!") {
            *self = Self::default();
        } else if lower.starts_with("waiting up to") {
            self.is_outdated = true;
            self.has_failed = false;
        }
        if lower.starts_with("bootstrap failed to complete") {
            dump.bootstrap_failure.get_or_insert_with(|| Quote::shorten(&text).to_owned());
        }
        self.has_failed |= lower.contains("failed to initialize the cluster");
        if let Some(found) = MUST_GATHER.captures(&text) {
            let (kind, status) =
                if found[2].starts_with("degraded") { (DEGRADED, "True") } else { (AVAILABLE, "False") };
            let message = found[3].to_owned();
            let condition = Condition { kind: kind.into(), status: status.into(), message, ..Condition::default() };
            return self.begin(clip(&found[1], LONGEST_NAME), condition, level, dump).map(|()| true);
        }
        if text.contains("Cluster operator") {
            return Ok(self.read_condition(&text, level, dump)? || (self.has_failed && self.read_verdict(&text, dump)?));
        }

        let Some((name, kind, open_level)) = open else { return Ok(false) };
        let names_controller = text.split_once(": ").is_some_and(|(word, _)| word.ends_with(&kind));
        let is_own_line = OWN_LINES.iter().any(|beginning| lower.starts_with(beginning));
        if !names_controller && (level.is_none() || level != open_level || is_own_line) {
            return Ok(false);
        }
        let conditions = self.operators.get_mut(&name).into_iter().flat_map(|it| &mut it.status.conditions);
        for condition in conditions.filter(|it| it.kind == kind && it.message.len() < MESSAGE_LIMIT) {
            condition.message.extend(["\n", &text]);
        }
        self.open = Some((name, kind, open_level));
        Ok(true)
    }

    fn read_condition(&mut self, text: &str, level: Option<char>, dump: &mut Dump) -> Result<bool, DumpError> {
        let Some(found) = CONDITION.captures(text) else { return Ok(false) };
        let name = clip(&found[1], LONGEST_NAME);
        let Some(kind) = [AVAILABLE, DEGRADED, PROGRESSING].into_iter().find(|kind| *kind == &found[2]) else {
            return Ok(true);
        };
        let Ok(status) = found[3].parse::<ConditionStatus>() else {
            let why = format!("{kind} of {name} in the installer's log must be True, False or Unknown");
            return dump.keep_unread(DumpError::Malformed(why)).map(|()| true);
        };
        let condition = Condition {
            kind: kind.to_owned(),
            status: status.to_string(),
            reason: found.get(4).map_or("", |reason| reason.as_str()).to_owned(),
            message: found.get(0).map_or("", |whole| text[whole.end()..].trim()).to_owned(),
            last_transition_time: String::new(),
        };
        self.begin(name, condition, level, dump).map(|()| true)
    }

    /// Keeps a condition, whose message the next lines may go on with.
    fn begin(&mut self, name: &str, condition: Condition, level: Option<char>, dump: &Dump) -> Result<(), DumpError> {
        self.open = Some((name.to_owned(), condition.kind.clone(), level));
        let conditions = self.conditions_of(name, dump)?;
        conditions.retain(|known| known.kind != condition.kind);
        conditions.push(condition);
        Ok(())
    }

    /// Often the last words are all that is pasted. They add only what no condition has said.
    fn read_verdict(&mut self, text: &str, dump: &mut Dump) -> Result<bool, DumpError> {
        for found in VERDICT.captures_iter(text) {
            let (kind, status) = if &found[2] == "not available" { (AVAILABLE, "False") } else { (DEGRADED, "True") };
            let mut message = found.get(3).map(|message| message.as_str());
            for name in found[1].split(", ") {
                let conditions = self.conditions_of(clip(name, LONGEST_NAME), dump)?;
                if conditions.iter().all(|known| known.kind != kind) {
                    let message = message.take().unwrap_or_default().to_owned();
                    conditions.push(Condition {
                        kind: kind.into(),
                        status: status.into(),
                        message,
                        ..Condition::default()
                    });
                }
            }
        }
        Ok(true)
    }

    fn conditions_of(&mut self, name: &str, dump: &Dump) -> Result<&mut Vec<Condition>, DumpError> {
        if self.is_outdated {
            self.operators.clear();
            self.is_outdated = false;
        }
        at_most(self.operators.len(), MOST_OBJECTS, "operators and nodes")?;
        // The installer has waited as long as an install may take.
        let sighting = Sighting {
            status: OperatorStatus::default(),
            form: Form::InstallerLog,
            position: dump.position,
            overdue: true,
        };
        Ok(&mut self.operators.entry(name.to_owned()).or_insert(sighting).status.conditions)
    }

    pub fn finish(self, dump: &mut Dump) -> Result<(), DumpError> {
        for (name, mut sighting) in self.operators {
            if sighting.status.condition(AVAILABLE).is_none() {
                let available = Condition { kind: AVAILABLE.into(), status: "True".into(), ..Condition::default() };
                sighting.status.conditions.push(available);
            }
            dump.keep_operator(&name, sighting)?;
        }
        Ok(())
    }
}

/// The installer names operators only when it has failed, so a log is never that of a healthy cluster.
pub fn unexplained_failure<'a>(logged: impl Iterator<Item = (&'a str, &'a OperatorStatus)>) -> Option<Finding> {
    let line = |(name, status): (&str, &OperatorStatus)| match status.having(PROGRESSING, "True") {
        Some(rollout) => format!("{name} (Progressing=True): {}", Quote::first_line(rollout).text()),
        None => format!("{name} is named in the log"),
    };
    let evidence: Vec<String> = logged.map(line).collect();
    (!evidence.is_empty()).then(|| Finding {
        summary: "The installer gave up, but its log shows no operator that is degraded or unavailable".to_owned(),
        advice: "The cluster may only be slow: run `openshift-install wait-for install-complete` again. If that fails \
                 too, diagnose the output of `oc get clusteroperators,nodes -o yaml`."
            .to_owned(),
        evidence,
        ..Finding::default()
    })
}
