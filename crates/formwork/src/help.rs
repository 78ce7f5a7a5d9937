//! The examples of `--help`. A command lists them all, and each of its subcommands shows its own.

use clap::{Command, CommandFactory};

use crate::Cli;

pub fn command() -> Command {
    Cli::command().mut_subcommands(|command| {
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        hand_down(command, "formwork", &examples)
    })
}

fn hand_down(command: Command, parents: &str, examples: &str) -> Command {
    let path = format!("{parents} {}", command.get_name());
    let is_own = |line: &&str| format!("{} ", line.trim()).starts_with(&format!("{path} "));
    let own: Vec<&str> = examples.lines().filter(is_own).collect();
    let command = command.mut_subcommands(|inner| hand_down(inner, &path, examples));
    match command.get_after_help() {
        None if !own.is_empty() => command.after_help(format!("Examples:\n{}", own.join("\n"))),
        _ => command,
    }
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    /// A placeholder such as `ID` may be refused as a value; a flag or a command that does not exist may not.
    fn check(text: &str) -> usize {
        let examples: Vec<&str> = text.lines().map(str::trim).filter(|line| line.starts_with("formwork ")).collect();
        for example in &examples {
            let words =
                shlex::split(example).unwrap().into_iter().take_while(|word| !["&", ">", "|"].contains(&&**word));
            if let Err(error) = command().try_get_matches_from(words) {
                assert_eq!(error.kind(), ErrorKind::ValueValidation, "{example}: {error}");
            }
        }
        examples.len()
    }

    fn check_all(command: &Command, depth: usize) {
        let examples = command.get_after_help().map_or(0, |text| check(&text.to_string()));
        let needs_one = depth < 2 || command.get_positionals().next().is_some();
        assert!(examples > 0 || !needs_one, "`{} --help` has no example", command.get_name());
        command.get_subcommands().filter(|inner| !inner.is_hide_set()).for_each(|inner| check_all(inner, depth + 1));
    }

    #[test]
    fn every_command_that_takes_an_argument_has_examples_and_each_can_be_parsed() {
        assert!(check(include_str!("../../../README.md")) > 0);
        check_all(&command(), 0);
    }
}
