//! `formwork apply`: reads files into definitions, has the server apply them, and says where each problem was written.

mod agent_installer;
mod aicli;
mod install_keys;
mod installer_hosts;
#[cfg(test)]
mod properties;
mod sources;
mod tree;
mod typed;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use formwork_api::{
    definition::{Applied, Change},
    installer::FieldError,
};
use formwork_client::{Client, Error, Method, StatusCode};
use formwork_core::{Refusal, value::cluster_name};
use sources::{Overrides, Remarks, Wanted};

use crate::{
    commands::{
        cluster,
        formation::operations::{self, Operations},
    },
    connection::{Connection, block_on},
    output::{Output, printable},
    progress::Progress,
};

/// Make the server's clusters what files say
///
/// It reads cluster.yaml, OpenShift's install-config.yaml with its agent-config.yaml, and aicli's parameter files.
/// Applying the same files again changes nothing. Only --wait starts an install.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork apply -f cluster.yaml --dry-run
  formwork apply -f cluster.yaml --wait
  formwork apply -f install-config.yaml -f agent-config.yaml --version 4.20
  formwork apply -f aicli_parameters.yml --name prod")]
pub struct Args {
    /// A file, or - for standard input; may be repeated
    #[arg(short, long, required = true)]
    file: Vec<PathBuf>,
    /// Show what would change and every problem, and change nothing. Without a server, check the files alone
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Then wait for the hosts, install, and show progress until the cluster is installed and has its settings
    #[arg(long)]
    wait: bool,
    /// The cluster's name, in place of the file's
    #[arg(long)]
    name: Option<String>,
    /// The version to install, in place of the file's; an install-config.yaml has none
    #[arg(long)]
    version: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<()> {
    let mut remarks = Remarks::default();
    let overrides = Overrides { name: args.name.as_deref(), version: args.version.as_deref() };
    let wanted = sources::load(&args.file, &overrides, &mut remarks)?;
    remarks.notes.sort();
    remarks.notes.iter().for_each(|note| eprintln!("note: {}", printable(&note.to_string())));

    // Files with problems are still checked without a server, so that those come before the want of one.
    if (args.dry_run || !remarks.problems.is_empty()) && block_on(async { Ok(args.connection.is_absent().await) })? {
        let plans = wanted.iter().map(|it| match formwork_server::check_definition(&it.definition) {
            Err(Refusal::Invalid(found)) => Ok(Err(found
                .iter()
                .map(|it| FieldError { field: it.field.clone(), message: it.message.clone() })
                .collect())),
            outcome => Ok(Ok(outcome?)),
        });
        let plans = sound(&wanted, plans.collect::<Result<_>>()?, remarks)?;
        eprintln!("There is no server here, so the files were checked alone, as if it had their releases.");
        return args.output.show(&plans, || account(&plans, &args));
    }
    args.connection.with(async |client| {
        // Every cluster is checked before any is changed.
        let mut applied = sound(&wanted, send_all(client, &wanted, true).await?, remarks)?;
        if !args.dry_run {
            applied = sound(&wanted, send_all(client, &wanted, false).await?, Remarks::default())?;
        }
        args.output.show(&applied, || account(&applied, &args))?;
        for (wanted, applied) in wanted.iter().zip(&applied).filter(|_| args.wait) {
            install(client, wanted, applied).await?;
        }
        Ok(())
    })
}

type Verdict = Result<Applied, Vec<FieldError>>;

/// The results, unless there is any problem: then all of them, in the order of their lines.
fn sound(wanted: &[Wanted], verdicts: Vec<Verdict>, Remarks { mut problems, .. }: Remarks) -> Result<Vec<Applied>> {
    let (mut applied, unread) = (Vec::new(), problems.clone());
    for (wanted, verdict) in wanted.iter().zip(verdicts) {
        let errors = verdict.map(|it| applied.push(it)).err().unwrap_or_default();
        let found = errors.iter().map(|it| wanted.places.remark(&it.field, &it.message));
        problems.extend(found.filter(|new| !unread.iter().any(|old| old.place == new.place)));
    }
    problems.sort();
    problems.dedup();
    let lines: Vec<String> = problems.iter().map(ToString::to_string).collect();
    match lines.len() {
        0 => Ok(applied),
        1 => bail!("{}", lines[0]),
        count => bail!("there are {count} problems\n{}", lines.join("\n")),
    }
}

async fn send_all(client: &Client, wanted: &[Wanted], dry_run: bool) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for each in wanted {
        verdicts.push(match send(client, each, dry_run).await {
            Err(Error::Refused { errors, .. }) if !errors.is_empty() => Err(errors),
            outcome => Ok(outcome?),
        });
    }
    Ok(verdicts)
}

async fn send(client: &Client, Wanted { definition, .. }: &Wanted, dry_run: bool) -> Result<Applied, Error> {
    let call = async |method, path: &str| {
        client.read(client.request(method, &format!("{path}?dry_run={dry_run}")).json(definition)).await
    };
    let create = async || call(Method::POST, "/v1/admin/clusters").await;
    let Ok(name) = cluster_name(&definition.cluster.name) else { return create().await };
    let change = async || call(Method::PUT, &format!("/clusters/{name}/v1/admin/cluster/definition")).await;
    match change().await {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {}
        outcome => return outcome,
    }
    match create().await {
        // Another `apply` has just created it.
        Err(error) if error.status() == Some(StatusCode::CONFLICT) => change().await,
        outcome => outcome,
    }
}

fn account(all: &[Applied], args: &Args) -> String {
    let change = |Change { field, from, to, .. }: &Change| match (from, to) {
        (Some(from), Some(to)) if from == to => format!("  ~ {field}"),
        (Some(from), Some(to)) => format!("  ~ {field}: {from} -> {to}"),
        (None, value) => format!("  + {field}: {}", value.as_deref().unwrap_or_default()),
        (Some(from), None) => format!("  - {field}: {from}"),
    };
    let one = |Applied { name, created, changes, awaited_hosts, restarts, .. }: &Applied| {
        let verb = if *created { "created" } else { "changed" };
        let mut lines = vec![match args.dry_run {
            _ if changes.is_empty() => format!("{name} is unchanged."),
            true => format!("{name} would be {verb}:"),
            false => format!("{name} was {verb}:"),
        }];
        lines.extend(changes.iter().map(change));
        lines.extend(operations::restart_lines(restarts));
        if !args.dry_run && !args.wait && !restarts.is_empty() {
            lines.push(format!("Follow that with `formwork cluster operations {name} --wait`."));
        }
        if !args.dry_run && !awaited_hosts.is_empty() {
            lines.push(format!("Not yet discovered: {}.", awaited_hosts.join(", ")));
        }
        if !args.dry_run && (*created || !awaited_hosts.is_empty()) {
            lines.push(format!("Add hosts with `formwork cluster enrol {name}`."));
        }
        lines.iter().map(|line| formwork_core::value::one_line(line)).collect::<Vec<_>>().join("\n")
    };
    all.iter().map(one).collect::<Vec<_>>().join("\n\n")
}

/// A cluster can be ready before all its hosts have come, and those that come after the install starts are refused.
async fn install(client: &Client, wanted: &Wanted, applied: &Applied) -> Result<()> {
    let id = applied.cluster_id.context("the server did not say which cluster it changed")?;
    let mut progress = Progress::new();
    let mut seen = None;
    let least_hosts = usize::from(wanted.definition.cluster.host_count.unwrap_or(0));
    let cluster = loop {
        let cluster = progress.follow(client, id, |cluster| Some(cluster::described_hosts(cluster)) != seen).await?;
        let (count, awaited) = (cluster::described_hosts(&cluster), send(client, wanted, true).await?.awaited_hosts);
        match least_hosts.saturating_sub(count) {
            _ if !cluster::is_before_install(&cluster) => break cluster,
            _ if !awaited.is_empty() => progress.note(&format!("waiting for {}", awaited.join(", "))),
            0 => break cluster,
            more => progress.note(&format!("waiting for {more} more of {least_hosts} hosts")),
        }
        seen = Some(count);
    };
    let name = cluster::install_when_ready(client, cluster, &mut progress).await?.name;
    drop(progress);
    Operations::of(client, id).until_followed().await?;
    eprintln!("{name} is installed. Get its kubeconfig with `formwork kubeconfig {name}`.");
    Ok(())
}
