//! `formwork completions`.

use anyhow::Result;

use crate::output::say;

/// Print a script that completes formwork's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  formwork completions bash > /etc/bash_completion.d/formwork")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "formwork", &mut script);
    say(String::from_utf8(script)?.trim_end());
    Ok(())
}
