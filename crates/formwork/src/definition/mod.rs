//! The one way from what users write to a cluster: cluster.yaml, node.yaml, other programs' files and flags all become a
//! [`Definition`], and the server's problems with it are put back where each value was written.

mod agent_installer;
mod aicli;
mod install_keys;
mod installer_hosts;
pub mod node_file;
mod places;
#[cfg(test)]
mod properties;
pub mod sources;
mod tree;
mod typed;

use std::fmt::Display;

use anyhow::{Result, anyhow};
use formwork_api::{
    definition::{Applied, Definition},
    installer::FieldError,
};
use formwork_client::{Client, Error, Method};
use formwork_core::Refusal;
pub use places::Places;
pub use tree::Remark;

/// A definition, and where each of its values was written.
pub struct Wanted {
    pub definition: Definition,
    pub places: Places,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    DryRun,
    Apply,
}

impl Mode {
    /// From the flag `--dry-run`.
    pub fn of(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Apply }
    }
}

/// What a server made of a definition.
pub enum Verdict {
    Accepted(Applied),
    Refused(Vec<FieldError>),
}

impl Verdict {
    /// A refusal that blames no field is an error.
    pub fn of(reply: Result<Applied, Error>) -> Result<Self, Error> {
        match reply {
            Err(Error::Refused { errors, .. }) if !errors.is_empty() => Ok(Self::Refused(errors)),
            other => other.map(Self::Accepted),
        }
    }
}

async fn send(
    client: &Client,
    method: Method,
    path: &str,
    definition: &Definition,
    mode: Mode,
) -> Result<Applied, Error> {
    let request = client.request(method, path).query(&[("dry_run", mode == Mode::DryRun)]);
    client.read(request.json(definition)).await
}

pub async fn create(client: &Client, definition: &Definition, mode: Mode) -> Result<Applied, Error> {
    send(client, Method::POST, "/v1/admin/clusters", definition, mode).await
}

/// `cluster` is a name or an id.
pub async fn change(
    client: &Client,
    cluster: impl Display,
    definition: &Definition,
    mode: Mode,
) -> Result<Applied, Error> {
    send(client, Method::PUT, &format!("/clusters/{cluster}/v1/admin/cluster/definition"), definition, mode).await
}

/// What a new server would say, if it had the release.
pub fn check_alone(definition: &Definition) -> Result<Verdict> {
    match formwork_server::check_definition(definition) {
        Err(Refusal::Invalid(found)) => {
            let errors = found.iter().map(|it| FieldError { field: it.field.clone(), message: it.message.clone() });
            Ok(Verdict::Refused(errors.collect()))
        }
        other => Ok(Verdict::Accepted(other?)),
    }
}

/// The results, unless there is any problem: then all of them, in the order of their lines. `unread` has those that
/// reading the files showed. What the server says of the same place follows from them, and is left out.
pub fn require_accepted<'a>(
    verdicts: impl IntoIterator<Item = (&'a Places, Verdict)>,
    unread: &[Remark],
) -> Result<Vec<Applied>> {
    let mut applied = Vec::new();
    let mut problems = unread.to_vec();
    for (places, verdict) in verdicts {
        match verdict {
            Verdict::Accepted(outcome) => applied.push(outcome),
            Verdict::Refused(errors) => {
                let found = errors.iter().map(|it| places.remark(&it.field, &it.message));
                problems.extend(found.filter(|new| !unread.iter().any(|old| old.place == new.place)));
            }
        }
    }
    if problems.is_empty() { Ok(applied) } else { Err(refusal(problems)) }
}

/// Every problem, in the order of their lines.
fn refusal(mut problems: Vec<Remark>) -> anyhow::Error {
    problems.sort();
    problems.dedup();
    let lines: Vec<String> = problems.iter().map(ToString::to_string).collect();
    match &lines[..] {
        [only] => anyhow!("{only}"),
        _ => anyhow!("there are {} problems\n{}", lines.len(), lines.join("\n")),
    }
}

impl Places {
    pub fn refusal(&self, errors: &[FieldError]) -> anyhow::Error {
        refusal(errors.iter().map(|it| self.remark(&it.field, &it.message)).collect())
    }

    /// The result of one request, or its problems.
    pub fn require_accepted(&self, reply: Result<Applied, Error>) -> Result<Applied> {
        match Verdict::of(reply)? {
            Verdict::Accepted(applied) => Ok(applied),
            Verdict::Refused(errors) => Err(self.refusal(&errors)),
        }
    }
}
