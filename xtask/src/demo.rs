//! `cargo xtask demo`.

use std::{os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};

use crate::{build_formwork, needs, workspace};

pub fn run() -> Result<()> {
    let formwork = build_formwork("dev")?;
    // Its messages name it as it was called, and this way they can be pasted.
    let mut command = Command::new(formwork.strip_prefix(workspace()).unwrap_or(&formwork));
    if let Some(obstacle) = formwork_lab::obstacle() {
        eprintln!("No cluster will be installed here: {obstacle}. Starting the server alone; Ctrl-C ends it.");
        command.arg("serve");
    } else {
        needs::LAB.meet()?;
        command.args(["lab", "up", "--control-planes", "3", "--workers", "1"]);
    }
    Err(command.exec()).context("cannot run formwork")
}
