//! Undoing what terminals, mail and web pages do to a text, and handing each part of it to the reader of its form.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Dump, DumpError, describe::Describe, documents::Documents, installer_log::InstallerLog, table::Table};

/// A line that only an operator's YAML, JSON or description has.
static PART_OF_OPERATOR: LazyLock<Regex> = LazyLock::new(|| {
    let key = r#"(?:^\W*|[{,] ?\\?")"#;
    Regex::new(&format!(r"(?i){key}(?:type\W*:\W*(?:Degraded|Available)|kind\W*:\W*ClusterOperator)\b"))
        .expect("a test uses the expression")
});

/// The text with plain line ends and spaces, and without colours, quotation marks and wrapped rows. Lines keep their numbers.
pub fn tidy(text: String) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\r' => {
                while characters.next_if_eq(&'\r').is_some() {}
                characters.next_if_eq(&'\n');
                plain.push('\n');
            }
            '\u{1b}' if characters.next_if_eq(&'[').is_some() => {
                while characters.next_if(|next| matches!(next, '0'..='?')).is_some() {}
                characters.next_if(char::is_ascii_alphabetic);
            }
            '\u{a0}' => plain.push(' '),
            _ => plain.push(character),
        }
    }
    drop(text);
    super::wrapping::unwrap_rows(unquote(&plain))
}

/// The `>` and spaces that begin a quoted line.
fn quotation(line: &str) -> &str {
    let is_quoted = line.starts_with('>') || line.starts_with(" >");
    if is_quoted { &line[..line.len() - line.trim_start_matches(['>', ' ']).len()] } else { "" }
}

/// Takes from each run of equally quoted lines the margin that they share, which keeps their indentation.
fn unquote(text: &str) -> String {
    let depth = |line: &str| quotation(line).matches('>').count();
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while !rest.is_empty() {
        let run_depth = depth(rest);
        let lines = rest.split_inclusive('\n').take_while(|line| depth(line) == run_depth);
        let worded = lines.clone().filter(|line| !line[quotation(line).len()..].trim().is_empty());
        let margin = worded.map(|line| quotation(line).len()).min().unwrap_or(usize::MAX);
        for line in lines {
            plain.push_str(&line[margin.min(quotation(line).len())..]);
            rest = &rest[line.len()..];
        }
    }
    plain
}

/// Reads every part of a tidy text. Gives the first error in YAML or JSON that showed no sign of holding an operator.
pub fn read(text: &str, dump: &mut Dump) -> Result<Option<DumpError>, DumpError> {
    let mut documents = Documents::default();
    let mut describe = Describe::default();
    let mut log = InstallerLog::default();
    let mut table = Table::default();
    let first_position = dump.position;
    let mut rest = text;
    while !rest.is_empty() {
        let number = dump.position - first_position + 1;
        let document = if describe.is_in_message() { None } else { documents.read(rest, number, dump)? };
        if let Some(length) = document {
            dump.position += rest[..length].matches('\n').count();
            rest = &rest[length..];
            continue;
        }
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        rest = &rest[line.len()..];
        let is_read = line.trim().is_empty()
            || describe.read(line.trim(), rest, dump)?
            || log.read(line.trim(), dump)?
            || table.read(line.trim_end(), number, dump)?;
        if !is_read && line.contains(':') && PART_OF_OPERATOR.is_match(line) {
            let why = format!("line {number} belongs to an operator whose beginning is missing or damaged");
            dump.keep_unread(DumpError::Malformed(why))?;
        }
        dump.position += 1;
    }
    describe.finish(dump)?;
    log.finish(dump)?;
    Ok(documents.passed_over)
}
