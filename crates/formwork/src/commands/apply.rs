//! `formwork apply`: reads files into definitions, has the server apply them, and says where each problem was written.

use std::path::PathBuf;

use anyhow::{Context, Result};
use formwork_api::definition::{Applied, Change};
use formwork_client::{Client, Error, StatusCode};
use formwork_core::value::cluster_name;

use crate::{
    commands::{
        cluster,
        formation::{
            Api,
            operations::{self, Operations},
        },
    },
    connection::{Connection, block_on},
    definition::{
        self, Mode, Remark, Verdict, Wanted,
        sources::{self, Overrides, Remarks},
    },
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

    let mode = Mode::of(args.dry_run);

    // Files with problems are still checked without a server, so that those come before the want of one.
    if (args.dry_run || !remarks.problems.is_empty()) && block_on(async { Ok(args.connection.is_absent().await) })? {
        let verdicts = wanted.iter().map(|it| Ok((&it.places, definition::check_alone(&it.definition)?)));
        let plans = definition::require_accepted(verdicts.collect::<Result<Vec<_>>>()?, &remarks.problems)?;
        eprintln!("There is no server here, so the files were checked alone, as if it had their releases.");
        return args.output.show(&plans, || account(&plans, mode));
    }
    args.connection.with(async |client| {
        // Every cluster is checked before any is changed.
        let mut applied = send_all(client, &wanted, Mode::DryRun, &remarks.problems).await?;
        let prunes = |it: &Change| it.field.starts_with("manifests") && it.to.is_none() && it.effect.is_some();
        if applied.iter().flat_map(|it| &it.changes).any(prunes) {
            definition::require_accepted(Vec::new(), &remarks.empty_directories)?;
        }
        if mode == Mode::Apply {
            applied = send_all(client, &wanted, mode, &[]).await?;
        }
        args.output.show(&applied, || account(&applied, mode))?;
        for applied in applied.iter().filter(|_| mode == Mode::DryRun) {
            let version = applied.changes.iter().find(|change| is_upgrade(change)).and_then(|change| change.to.clone());
            if let Some((id, version)) = applied.cluster_id.zip(version) {
                let rehearsal = cluster::renewal::rehearse(Api { client, id }, version, false).await?.operation;
                rehearsal.iter().for_each(|rehearsal| eprintln!("{}", printable(&operations::account(rehearsal))));
            }
        }
        if args.wait {
            for (wanted, applied) in wanted.iter().zip(&applied) {
                install(client, wanted, applied).await?;
            }
        }
        Ok(())
    })
}

fn is_upgrade(change: &Change) -> bool {
    change.field == "cluster.version" && change.effect.is_some()
}

async fn send_all(client: &Client, wanted: &[Wanted], mode: Mode, unread: &[Remark]) -> Result<Vec<Applied>> {
    let mut verdicts = Vec::new();
    for each in wanted {
        verdicts.push((&each.places, Verdict::of(send(client, each, mode).await)?));
    }
    definition::require_accepted(verdicts, unread)
}

async fn send(client: &Client, Wanted { definition, .. }: &Wanted, mode: Mode) -> Result<Applied, Error> {
    let Ok(name) = cluster_name(&definition.cluster.name) else {
        return definition::create(client, definition, mode).await;
    };
    match definition::change(client, &name, definition, mode).await {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {}
        outcome => return outcome,
    }
    match definition::create(client, definition, mode).await {
        // Another `apply` has just created it.
        Err(error) if error.status() == Some(StatusCode::CONFLICT) => {
            definition::change(client, &name, definition, mode).await
        }
        outcome => outcome,
    }
}

pub fn account(all: &[Applied], mode: Mode) -> String {
    let dry_run = mode == Mode::DryRun;
    let change = |Change { field, from, to, .. }: &Change| match (from, to) {
        (Some(from), Some(to)) if from == to => format!("  ~ {field}"),
        (Some(from), Some(to)) => format!("  ~ {field}: {from} -> {to}"),
        (None, value) => format!("  + {field}: {}", value.as_deref().unwrap_or_default()),
        (Some(from), None) => format!("  - {field}: {from}"),
    };
    let one = |Applied { name, created, changes, awaited_hosts, restarts, .. }: &Applied| {
        let verb = if *created { "created" } else { "changed" };
        let mut lines = vec![match dry_run {
            _ if changes.is_empty() => format!("{name} is unchanged."),
            true => format!("{name} would be {verb}:"),
            false => format!("{name} was {verb}:"),
        }];
        lines.extend(changes.iter().map(change));
        lines.extend(operations::restart_lines(restarts));
        if !dry_run && !restarts.is_empty() {
            lines.push(format!("`formwork cluster operations {name}` shows how far they are."));
        }
        if !dry_run && changes.iter().any(is_upgrade) {
            lines.push(format!("`formwork cluster operations {name} --wait` follows the upgrade."));
        }
        if !dry_run && !awaited_hosts.is_empty() {
            lines.push(format!("Not yet discovered: {}.", awaited_hosts.join(", ")));
        }
        if !dry_run && (*created || !awaited_hosts.is_empty()) {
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
        let count = cluster::described_hosts(&cluster);
        let awaited = send(client, wanted, Mode::DryRun).await?.awaited_hosts;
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
