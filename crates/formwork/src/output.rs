//! What commands print: lines and tables for people, JSON for programs.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    process,
};

use anyhow::{Result, ensure};
use formwork_core::value::one_line;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print text for people or JSON for programs
    #[arg(short, long, value_enum, default_value = "text", value_name = "FORMAT", global = true, help_heading = None)]
    output: Format,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.output == Format::Json
    }

    /// Prints `value` as JSON, or what `text` makes of it.
    pub fn show<T: Display>(self, value: &impl Serialize, text: impl FnOnce() -> T) -> Result<()> {
        if self.is_json() {
            say(escape_controls(&serde_json::to_string_pretty(value)?));
        } else {
            say(text());
        }
        Ok(())
    }
}

/// JSON may hold DEL and the C1 controls as they are, and terminals act on some of those.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped += &format!("\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Prints a line. A reader that has gone, as `| head` does, is no error and leaves the exit status as it would be.
pub fn say(line: impl Display) {
    match writeln!(io::stdout().lock(), "{}", printable(&line.to_string())) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => {
            eprintln!("error: cannot write the output: {error}");
            process::exit(1);
        }
    }
}

/// Whether standard error is a terminal, and `NO_COLOR` is unset or empty.
pub fn logs_in_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Asks before something that could lose data, unless the user has said `yes` already.
pub fn confirm(yes: bool, question: &str) -> Result<()> {
    if !yes {
        ensure!(
            io::stdin().is_terminal(),
            "this needs your confirmation, and there is no terminal to ask on: add --yes"
        );
        eprint!("{}? [y/N] ", one_line(question));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    }
    Ok(())
}

/// Hosts report their own names and messages, which must not steer the terminal. This keeps line breaks, so
/// what they report goes through [`one_line`] where it is put into a line.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// Aligned columns without borders, so that `grep` and `awk` work on them.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    let rows = rows.into_iter().map(|row| row.map(|cell| one_line(&cell).into_owned()));
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Labelled values in two columns, leaving out the empty ones.
pub fn facts<const N: usize>(facts: [(&str, String); N]) -> String {
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
    let known = facts.iter().filter(|(_, value)| !value.trim().is_empty());
    known.map(|(label, value)| format!("{label:<width$}  {}", one_line(value.trim()))).collect::<Vec<_>>().join("\n")
}

/// The parts that are not empty, with a blank line between them.
pub fn sections<const N: usize>(parts: [String; N]) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
