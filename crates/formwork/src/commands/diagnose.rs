//! `formwork diagnose`.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use formwork_api::operator::{Cause, Diagnosis};
use formwork_core::diagnose::{Dump, diagnose};
use formwork_kubeconfig::{Kubeconfig, OPERATORS, Remote, RemoteError};

use crate::{
    connection::{Connection, block_on},
    lookup,
    output::Output,
    support_bundle,
};

/// Say why a cluster is unhealthy. Exits with 1 if it is
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork diagnose --cluster prod
  formwork diagnose --kubeconfig ~/.kube/config
  oc get clusteroperators -o yaml | formwork diagnose -
  formwork diagnose prod-support-20260102T150405Z.tar.gz
  formwork diagnose must-gather.local.1234/")]
pub struct Args {
    /// Output of `oc get clusteroperators` or `oc describe`, the installer's log, a must-gather directory, a support bundle, or - for standard input
    #[arg(value_name = "FILE", conflicts_with_all = ["cluster", "kubeconfig"])]
    files: Vec<PathBuf>,
    /// A cluster of the Formwork server, by name or id [default: the only cluster]
    #[arg(short, long, conflicts_with = "kubeconfig")]
    cluster: Option<String>,
    /// Ask the cluster that this kubeconfig leads to. No Formwork server is needed
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, requires = "kubeconfig")]
    context: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let diagnosis = if let Some(path) = &args.kubeconfig {
        of_live_cluster(path, args.context.as_deref())?
    } else if args.files.is_empty() {
        args.connection.with(async |client| {
            let id = lookup::cluster(client, args.cluster.as_deref()).await?;
            Ok(client.get(&format!("/clusters/{id}/v1/admin/cluster/diagnosis")).await?)
        })?
    } else {
        of_files(&args.files)?
    };
    args.output.show(&diagnosis, || words(&diagnosis))?;
    Ok(if diagnosis.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn of_live_cluster(path: &Path, context: Option<&str>) -> Result<Diagnosis> {
    let config = Kubeconfig::load_and_log_in(path, context)?;
    let (remote, operators, nodes) = block_on(async {
        let remote = Remote::new(&config)?;
        let (operators, nodes) = tokio::join!(remote.list(OPERATORS), remote.list("/api/v1/nodes"));
        Ok((remote, operators, nodes))
    })?;
    if let Err(error @ (RemoteError::Unreachable { .. } | RemoteError::Refused { code: 500.., .. })) = &operators {
        let cause = Cause {
            summary: format!(
                "The cluster's API at {} cannot be used, so its operators cannot be read",
                remote.server()
            ),
            advice: "Check the API's DNS name, its VIP or load balancer, and the control-plane nodes. If a Formwork \
                     server knows this cluster, `formwork diagnose --cluster` works without the API."
                .to_owned(),
            operators: Vec::new(),
            evidence: vec![error.to_string()],
        };
        return Ok(Diagnosis { healthy: false, causes: vec![cause], warnings: Vec::new() });
    }
    let mut dump = Dump::default();
    // Nodes sharpen the answer, but not everyone who may read operators may read them.
    let read = [operators?].into_iter().chain(nodes).try_for_each(|list| dump.add(&list)).and_then(|()| dump.finish());
    Ok(diagnose(&read.with_context(|| format!("cannot diagnose {}", remote.server()))?))
}

fn of_files(paths: &[PathBuf]) -> Result<Diagnosis> {
    let cannot = |path: &Path| format!("cannot diagnose {}", path.display());
    let mut dump = Dump::default();
    for path in paths {
        if let Some(diagnosis) = support_bundle::diagnosis_in(path).with_context(|| cannot(path))? {
            ensure!(
                paths.len() == 1,
                "{} is a support bundle, which is a whole cluster: give it alone",
                path.display()
            );
            eprintln!("This is what was found when the support bundle was made, and not the cluster's state now.");
            return Ok(diagnosis);
        }
        let is_there = path.exists() || path.as_os_str() == "-";
        ensure!(is_there, "{}: there is no such file. To name a cluster, write --cluster NAME", cannot(path));
        let files = if path.is_dir() { dumps_in(path).with_context(|| cannot(path))? } else { vec![path.clone()] };
        for file in files {
            dump.read(&read(&file).with_context(|| cannot(&file))?).with_context(|| cannot(&file))?;
        }
    }
    Ok(diagnose(&dump.finish().with_context(|| cannot(&paths[0]))?))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path == Path::new("-") { io::stdin().read_to_end(&mut bytes).map(|_| bytes) } else { fs::read(path) }
}

/// The files in which a must-gather keeps operators and nodes; in any other directory, its own YAML and JSON files.
fn dumps_in(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut gathered = Vec::new();
    let mut own = Vec::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let path = entry.path();
            // A must-gather's namespaces hold nearly all of its files, and none of these.
            if entry.file_type()?.is_dir() {
                folders.extend((entry.file_name() != "namespaces").then_some(path));
            } else if path
                .extension()
                .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|it| extension == *it))
                && !entry.file_name().as_encoded_bytes().starts_with(b".")
            {
                let stem = path.with_extension("");
                let places = ["config.openshift.io/clusteroperators", "cluster-scoped-resources/core/nodes"];
                if places.iter().any(|place| stem.ends_with(place) || folder.ends_with(place)) {
                    gathered.push(path);
                } else if folder == root {
                    own.push(path);
                }
            }
        }
    }
    let mut files = if gathered.is_empty() { own } else { gathered };
    files.sort();
    Ok(files)
}

fn words(diagnosis: &Diagnosis) -> String {
    let cause = |(index, cause): (usize, &Cause)| {
        let mut lines = vec![format!("{}. {}", index + 1, cause.summary)];
        lines.extend((!cause.operators.is_empty()).then(|| format!("   Operators: {}", cause.operators.join(", "))));
        lines.push(format!("   What to do: {}", cause.advice));
        lines.push("   Evidence:".to_owned());
        lines.extend(cause.evidence.iter().map(|evidence| format!("     {evidence}")));
        lines.iter().map(|line| formwork_core::value::one_line(line)).collect::<Vec<_>>().join("\n")
    };
    let heading = match diagnosis.causes.len() {
        0 if !diagnosis.warnings.is_empty() => "Healthy: applications work.".to_owned(),
        0 => "Healthy: nothing to report.".to_owned(),
        1 => "Unhealthy, with one cause.".to_owned(),
        count => format!("Unhealthy, with {count} causes. The most fundamental is first."),
    };
    let warnings =
        diagnosis.warnings.iter().map(|warning| format!("Warning: {}", formwork_core::value::one_line(warning)));
    [heading]
        .into_iter()
        .chain(diagnosis.causes.iter().enumerate().map(cause))
        .chain(warnings)
        .collect::<Vec<_>>()
        .join("\n\n")
}
