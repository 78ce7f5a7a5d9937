//! `cargo xtask lint`: ruff and mypy, on every Python file and script of the project.

use std::{fs, process::Command};

use anyhow::Result;
use formwork_bundle::packages::output_of;

use crate::needs;

pub fn run() -> Result<()> {
    let files = output_of(Command::new("git").args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]))?;
    let is_script = |file: &str| fs::read(file).is_ok_and(|bytes| bytes.starts_with(b"#!/usr/bin/env python"));
    let python: Vec<&str> = files.split('\0').filter(|file| file.ends_with(".py") || is_script(file)).collect();
    if python.is_empty() {
        return Ok(());
    }
    needs::PYTHON.meet()?;
    let tool = |name: &str| Command::new(needs::bin().join(name));
    crate::run(tool("ruff").args(["check", "--no-cache", "--line-length", "120"]).args(&python))?;
    let options = ["--cache-dir", "target/mypy", "--scripts-are-modules", "--ignore-missing-imports"];
    crate::run(tool("mypy").args(options).args(&python))
}
