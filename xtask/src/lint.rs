//! `cargo xtask lint`: shellcheck on every shell script of the project, ESLint and TypeScript on its JavaScript, ruff on
//! all its Python, mypy on any that is no test, and cargo-deny on its dependencies.

use std::{fs, process::Command};

use anyhow::Result;
use formwork_bundle::packages::output_of;

use crate::needs::{self, Need};

pub fn run() -> Result<()> {
    let files = output_of(Command::new("git").args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]))?;
    let written_in = |ending: &str, first_line: &str| -> Vec<&str> {
        let is_script = |file: &str| fs::read(file).is_ok_and(|bytes| bytes.starts_with(first_line.as_bytes()));
        files.split('\0').filter(|file| file.ends_with(ending) || is_script(file)).collect()
    };
    let tool = |name: &str| Command::new(needs::bin().join(name));
    Need::Unpacked { packages: &["shellcheck"], programs: &["shellcheck"] }.meet()?;
    crate::run(tool("shellcheck").args(written_in(".sh", "#!/bin/")))?;

    Need::Conda { packages: &["cargo-deny=0.19"], programs: &["cargo-deny"] }.meet()?;
    crate::run(tool("cargo-deny").args([
        "--locked",
        "check",
        "--hide-inclusion-graph",
        "licenses",
        "bans",
        "sources",
    ]))?;

    Need::Npm.meet()?;
    let of_npm = |name: &str| Command::new(format!("tests/browser/node_modules/.bin/{name}"));
    let scripts = files.split('\0').filter(|file| file.ends_with(".js"));
    crate::run(
        of_npm("eslint").args(["--config", "tests/browser/eslint.config.js", "--max-warnings", "0"]).args(scripts),
    )?;
    crate::run(of_npm("tsc").args(["--project", "tests/browser"]))?;

    let python = written_in(".py", "#!/usr/bin/env python");
    if python.is_empty() {
        return Ok(());
    }
    needs::PYTHON.meet()?;
    crate::run(tool("ruff").args(["check", "--no-cache", "--line-length", "120"]).args(&python))?;
    let source: Vec<&str> = python.into_iter().filter(|file| !file.contains("tests/")).collect();
    if source.is_empty() {
        return Ok(());
    }
    let options = ["--cache-dir", "target/mypy", "--scripts-are-modules", "--ignore-missing-imports"];
    crate::run(tool("mypy").args(options).args(source))
}
