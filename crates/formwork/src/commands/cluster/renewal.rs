//! `formwork cluster upgrade` and `formwork cluster rotate`.

use anyhow::Result;
use formwork_api::{
    credentials::{Rotated, RotationRequest},
    operation::{Operation, OperationKind, OperationState, UpgradeBegun, UpgradeRequest},
};
use formwork_client::{Client, Method};

use crate::{
    commands::formation::{
        Api,
        operations::{Operations, account},
    },
    lookup::{self, Which},
    output::{Output, confirm, sections},
};

#[derive(clap::Args)]
pub struct Upgrade {
    #[command(flatten)]
    which: Which,
    /// Such as 1.34.3, or 1.34 for the server's newest release of it
    #[arg(long, value_name = "VERSION")]
    to: String,
    /// Only find out what would stop it
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Show progress until it has ended
    #[arg(long)]
    wait: bool,
    /// Go on although a pod will be down or lost, a removed API is in use, or a node is unhealthy
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Rotate {
    /// The cluster's name or id
    cluster: String,
    /// ca, service-account-key, encryption-key or all
    what: Rotated,
    /// Show progress until the old keys are refused
    #[arg(long)]
    wait: bool,
    /// Do not wait for pods that know only the old CA to be restarted
    #[arg(long)]
    force: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

fn follow_hint(operation: Option<&Operation>) -> String {
    match operation.is_none_or(|operation| operation.state == OperationState::Running) {
        true => "`formwork cluster operations --wait` follows it.".into(),
        false => String::new(),
    }
}

/// Fails with all that would stop the upgrade.
pub async fn rehearse(api: Api<'_>, to: String, force: bool) -> Result<UpgradeBegun> {
    let begun: UpgradeBegun = api.send(Method::POST, "upgrade", &UpgradeRequest { to, dry_run: true, force }).await?;
    let Some(rehearsal) = &begun.operation else { return Ok(begun) };
    Ok(UpgradeBegun { operation: Some(Operations::of(api.client, api.id).until_done(rehearsal.id).await?), ..begun })
}

pub async fn upgrade(
    client: &Client,
    Upgrade { which, to, dry_run, wait, force }: Upgrade,
    output: Output,
) -> Result<()> {
    let api = Api { client, id: lookup::cluster(client, which.name()).await? };
    let mut begun: UpgradeBegun = match dry_run {
        true => rehearse(api, to, force).await?,
        false => api.send(Method::POST, "upgrade", &UpgradeRequest { to, dry_run, force }).await?,
    };
    if begun.path.is_empty() {
        return output.show(&begun, || "The cluster runs that version already.");
    }
    if wait {
        // An earlier upgrade may have to stop first.
        let operations = Operations::of(client, api.id);
        let all = operations.follow(|operation| operation.kind == OperationKind::Upgrade).await?;
        if let Some(last) = all.iter().rfind(|operation| operation.kind == OperationKind::Upgrade) {
            begun.operation = Some(operations.until_done(last.id).await?);
        }
    }
    output.show(&begun, || {
        let state = begun.operation.as_ref().map(account).unwrap_or_default();
        sections([
            format!("The way is {}.\n{state}", begun.path.join(", then ")),
            follow_hint(begun.operation.as_ref()),
        ])
    })
}

pub async fn rotate(client: &Client, Rotate { cluster, what, wait, force, yes }: Rotate, output: Output) -> Result<()> {
    let api = Api { client, id: lookup::cluster(client, Some(&cluster)).await? };
    let ends_kubeconfigs = what.includes(Rotated::Authorities);
    if ends_kubeconfigs {
        confirm(yes, &format!("End every kubeconfig that {cluster} has now"))?;
    } else if what.includes(Rotated::ServiceAccountKey) {
        confirm(yes, &format!("End every service-account token of {cluster} that is kept outside it"))?;
    }
    let mut operation: Operation = api.send(Method::POST, "rotation", &RotationRequest { what, force }).await?;
    if wait {
        operation = Operations::of(client, api.id).until_done(operation.id).await?;
    }
    let advice = format!("Once it is done, get a new kubeconfig with `formwork kubeconfig {cluster}`.");
    let advice = if ends_kubeconfigs { advice } else { String::new() };
    output.show(&operation, || sections([account(&operation), follow_hint(Some(&operation)), advice]))
}
