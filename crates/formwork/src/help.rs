//! Holds the examples of `--help` and of the README to the commands that there are.

use clap::{Command, CommandFactory, error::ErrorKind};

use crate::Cli;

/// A placeholder such as `ID` may be refused as a value; a flag or a command that does not exist may not.
fn check(text: &str) -> usize {
    let examples: Vec<&str> = text.lines().map(str::trim).filter(|line| line.starts_with("formwork ")).collect();
    for example in &examples {
        let words = shlex::split(example).unwrap().into_iter().take_while(|word| !["&", ">", "|"].contains(&&**word));
        if let Err(error) = Cli::command().try_get_matches_from(words) {
            assert_eq!(error.kind(), ErrorKind::ValueValidation, "{example}: {error}");
        }
    }
    examples.len()
}

fn examples_of(command: &Command) -> usize {
    let own = command.get_after_help().map_or(0, |text| check(&text.to_string()));
    own + command.get_subcommands().map(examples_of).sum::<usize>()
}

#[test]
fn every_command_has_examples_and_each_can_be_parsed() {
    assert!(examples_of(&Cli::command()) > 0 && check(include_str!("../../../README.md")) > 0);
    for command in Cli::command().get_subcommands() {
        let shows_it = command.get_after_help().is_some_and(|text| text.to_string().contains("formwork "));
        assert!(shows_it, "`formwork {} --help` has no example", command.get_name());
    }
}
