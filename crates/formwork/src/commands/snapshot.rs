//! `formwork snapshot`.

use std::{
    fs::File,
    io::{BufReader, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{
    ClusterId,
    operation::{Operation, OperationKind},
    snapshot::{KEY_HEADER, Reason, RestoreBegun, Snapshot, SnapshotId, SnapshotList},
};
use formwork_client::{Method, RequestBuilder, reqwest::Body};
use formwork_snapshot::Sealed;
use tokio_util::io::ReaderStream;

use super::{
    cluster,
    formation::{
        Api, Common,
        operations::{Operations, account},
    },
};
use crate::{
    output::{confirm, printable, sections, table},
    progress::Progress,
};

/// Take, list and restore snapshots of a Kubernetes cluster's data
///
/// A snapshot has every object of the API, and the cluster's keys. It has nothing that pods keep in volumes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork snapshot create --cluster prod --file prod.snapshot
  formwork snapshot list --cluster prod
  formwork snapshot restore 20260301-120000-manual --cluster prod --wait
  formwork snapshot restore prod.snapshot --cluster prod --key-file old/secret.key
  formwork snapshot delete 20260301-120000-manual --cluster prod")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take one, prove it in a scratch etcd, and copy it off the node
    Create {
        /// Also save it as this new file. It stays encrypted
        #[arg(short, long)]
        file: Option<PathBuf>,
    },
    /// Show those on the server, in S3 and on the nodes
    List,
    /// Put a cluster's data back as it was. A cluster that is not installed is installed first, with the snapshot's keys
    Restore(Restore),
    /// Delete one from the server and from S3
    Delete {
        id: SnapshotId,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Restore {
    #[arg(value_name = "FILE_OR_ID")]
    source: String,
    /// The secret.key of the server that it was taken under, if that was another
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Show progress until the cluster works again
    #[arg(long)]
    wait: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub fn run(Args { action, common }: Args) -> Result<()> {
    let output = common.output;
    common.with(async |api| match action {
        Action::Create { file } => {
            let snapshot = create(api, file.as_deref()).await?;
            output.show(&snapshot, || listing(std::slice::from_ref(&snapshot), api.id))
        }
        Action::List => {
            let list = list(api).await?;
            output.show(&list, || listing(&list.snapshots, api.id))
        }
        Action::Restore(wanted) => {
            let begun = restore(api, &wanted).await?;
            let installing = "The cluster is being installed, and is then restored.";
            let state = begun.operation.as_ref().map_or(installing.into(), account);
            let advice = if wanted.wait { "" } else { "`formwork cluster operations --wait` follows it." };
            output.show(&begun, || sections([state, begun.remarks.join("\n"), advice.into()]))
        }
        Action::Delete { id, yes } => {
            confirm(yes, &format!("Delete the snapshot {id} from the server and from S3"))?;
            api.client.send(api.request(Method::DELETE, &format!("snapshots/{id}"))).await?;
            output.show(&serde_json::json!({"id": id}), || {
                format!("Deleted {id}. A node keeps its own copy until it has three newer ones.")
            })
        }
    })
}

async fn list(api: Api<'_>) -> Result<SnapshotList> {
    let list: SnapshotList = api.get("snapshots").await?;
    list.faults.iter().for_each(|fault| eprintln!("warning: the list may lack some: {}", printable(fault)));
    Ok(list)
}

async fn create(api: Api<'_>, file: Option<&Path>) -> Result<Snapshot> {
    let draft_of = |path: &Path| {
        ensure!(!path.exists(), "{} exists, and a snapshot never replaces a file: choose another name", path.display());
        let draft = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""));
        draft.with_context(|| format!("cannot write {}", path.display()))
    };
    let draft = file.map(draft_of).transpose()?;
    let begun: Operation = api.client.read(api.request(Method::POST, "snapshots")).await?;
    Operations::of(api.client, api.id).until_done(begun.id).await?;
    let wanted = SnapshotId::new(begun.started_at, Reason::Manual);
    let snapshot = list(api).await?.snapshots.into_iter().find(|it| it.id == wanted && it.cluster_id == api.id);
    let snapshot = snapshot.with_context(|| format!("the snapshot {wanted} was taken, and has been deleted since"))?;
    if let Some((path, mut draft)) = file.zip(draft) {
        let save = async {
            let mut reply = api.client.send(api.request(Method::GET, &format!("snapshots/{wanted}"))).await?;
            while let Some(piece) = reply.chunk().await? {
                draft.write_all(&piece)?;
            }
            draft.as_file().sync_all()?;
            anyhow::Ok(draft.persist_noclobber(path)?)
        };
        save.await
            .with_context(|| format!("the snapshot {wanted} was taken, but is not saved as {}", path.display()))?;
        eprintln!("Saved as {}. Only this server opens it, or another that is given its secret.key.", path.display());
    }
    Ok(snapshot)
}

/// The id of the snapshot that the user means, the cluster that it was taken of, and its file if it is one.
async fn identify<'a>(api: Api<'_>, source: &'a str) -> Result<(SnapshotId, ClusterId, Option<&'a Path>)> {
    let path = Path::new(source);
    if let (Ok(id), false) = (source.parse::<SnapshotId>(), path.exists()) {
        let listed = list(api).await?.snapshots.into_iter().find(|snapshot| snapshot.id == id);
        return Ok((id, listed.map_or(api.id, |snapshot| snapshot.cluster_id), None));
    }
    if !path.exists() {
        bail!("{source} is no file, and no id such as `formwork snapshot list` shows");
    }
    let sealed = File::open(path).map_err(Into::into).and_then(|file| Sealed::read(BufReader::new(file)));
    let sealed = sealed.with_context(|| format!("{source} is refused, and nothing was changed"))?;
    Ok((sealed.header().id, sealed.header().cluster_id, Some(path)))
}

async fn restore(api: Api<'_>, Restore { source, key_file, wait, yes }: &Restore) -> Result<RestoreBegun> {
    let (id, taken_of, file) = identify(api, source).await?;
    let key = key_file.as_deref().map(|path| formwork_server::backup::snapshot_key(path, taken_of)).transpose()?;
    let post = |rest: &str| -> RequestBuilder {
        key.iter().fold(api.request(Method::POST, rest), |request, key| request.header(KEY_HEADER, key))
    };
    let cluster = cluster::fetch(api.client, Some(&api.id.to_string())).await?;
    let whose = if taken_of == api.id { String::new() } else { format!("ANOTHER cluster ({taken_of}) ") };
    confirm(*yes, &format!("Replace every object in {} with those of {whose}{:.0}", cluster.name, id.taken_at))?;
    if let Some(path) = file {
        let body = Body::wrap_stream(ReaderStream::with_capacity(tokio::fs::File::open(path).await?, 1 << 20));
        api.client.send(post("snapshots/import").header("content-type", "application/octet-stream").body(body)).await?;
    }
    if *wait && cluster::is_unready(&cluster) {
        let mut progress = Progress::new();
        progress.note(&format!("waiting for {} to be ready: {}", cluster.name, crate::progress::account(&cluster)));
        progress.follow(api.client, api.id, |cluster| !cluster::is_unready(cluster)).await?;
    }
    let mut begun: RestoreBegun = api.client.read(post(&format!("snapshots/{id}/restore"))).await?;
    if *wait {
        let operations = Operations::of(api.client, api.id);
        if begun.operation.is_none() {
            Progress::new().until_installed(api.client, api.id).await?;
        }
        let newest = |all: Vec<Operation>| all.into_iter().rfind(|operation| operation.kind == OperationKind::Restore);
        let operation = api.until("operations", newest).await?;
        begun.operation = Some(operations.until_done(operation.id).await?);
    }
    Ok(begun)
}

fn listing(snapshots: &[Snapshot], own: ClusterId) -> String {
    if snapshots.is_empty() {
        return "The cluster has no snapshot. Take one with `formwork snapshot create`.".into();
    }
    let row = |it: &Snapshot| {
        [
            it.id.to_string(),
            it.version.clone().unwrap_or("-".into()),
            format!("{} KiB", it.size.div_ceil(1024)),
            if it.proven { "yes" } else { "-" }.into(),
            it.copies.join(","),
            if it.cluster_id == own { "this".into() } else { it.cluster_id.to_string() },
        ]
    };
    table(["ID", "KUBERNETES", "SIZE", "PROVEN", "COPIES", "CLUSTER"], snapshots.iter().map(row))
}
