//! Running a program on a host, or on the LAN as an administrator's laptop would.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::Write,
    os::unix::process::CommandExt,
    process::{Command, ExitStatus},
};

use anyhow::{Context, Result};
use rustix::{
    process::{Signal, set_parent_process_death_signal},
    thread::ThreadNameSpaceType as Namespaces,
};

use crate::{Lab, OUTSIDE, cgroup::Group, host, process};

/// No proxy or server of this machine can be reached from the LAN.
const UNREACHABLE: [&str; 9] = [
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "FORMWORK_URL",
    "FORMWORK_TOKEN",
    "FORMWORK_CA_PIN",
];

impl Lab {
    /// A command that runs `program` on a host or [`OUTSIDE`], for any thread to add arguments to and start.
    pub fn command(&self, place: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(self.formwork());
        command.args(["lab", "exec", "--dir"]).arg(&self.dir).args([place, "--"]).arg(program);
        command
    }

    /// The work of `lab exec`. This process must have one thread, and is fit only to exit afterwards.
    pub fn exec(&self, place: &str, program: &OsStr, arguments: &[OsString]) -> Result<ExitStatus> {
        let mut command = Command::new(program);
        command.args(arguments);
        let failed = || format!("cannot run {} on {place}", program.display());
        if place == OUTSIDE {
            self.start_lan()?.join(Namespaces::NETWORK)?;
            let inherited = env::var_os("PATH").unwrap_or_default();
            command.env("PATH", env::join_paths([self.programs()].into_iter().chain(env::split_paths(&inherited)))?);
            command.env("KUBECONFIG", self.kubeconfig()).env("FORMWORK_DATA_DIR", self.data_dir());
            for name in UNREACHABLE {
                command.env_remove(name);
            }
            return Err(command.exec()).with_context(failed);
        }

        let home = self.home(&self.host(place)?.name);
        let init = process::running(&home)?;
        let init = init.with_context(|| format!("{place} is off: start it with `formwork lab start {place}`"))?;
        let doors = host::groups(&home)?.iter().map(Group::door).collect::<Result<Vec<_>>>()?;
        init.join(
            Namespaces::NETWORK
                | Namespaces::MOUNT
                | Namespaces::PROCESS_ID
                | Namespaces::HOST_NAME_AND_NIS_DOMAIN_NAME
                | Namespaces::INTER_PROCESS_COMMUNICATION
                | Namespaces::CONTROL_GROUP,
        )?;
        host::confine()?;
        command.env_clear().envs(host::ENVIRONMENT).envs(env::var_os("TERM").map(|term| ("TERM", term)));
        // SAFETY: these are single system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                doors.iter().try_for_each(|mut door| door.write_all(b"0"))?;
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        let mut child = command.current_dir("/").spawn().with_context(failed)?;
        // SAFETY: ignoring a signal installs no handler. Ctrl-C is the program's to act on, as in a shell.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
        Ok(child.wait()?)
    }
}
