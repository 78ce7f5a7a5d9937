//! `formwork member`.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use formwork_api::formation::{Member, MemberHealth, MemberRole, Placement, Purpose};
use formwork_client::Method;

use super::{Api, Common, PlacementFlags, addresses_text, joined, links_text};
use crate::{
    commands::cluster::{self, kept_snapshot},
    lookup::segment,
    output::{confirm, sections, table},
    progress::Progress,
};

/// Show and remove a cluster's members, and recover a lost quorum
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork member list
  formwork member links node-1 --link eno1=mgmt --link eno2+eno3:802.3ad=storage,overlay
  formwork member remove node-3
  formwork member remove node-3 --cancel
  formwork member recover node-1       # most of the control plane is gone for good")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Confirmed {
    /// Its name or id
    member: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each member's role, health, addresses, links and VIPs
    List,
    /// Before the install, say which of a host's links carries what
    Links {
        /// Its name or id
        member: String,
        #[command(flatten)]
        placement: PlacementFlags,
    },
    /// Drain a member, take it out of etcd and Kubernetes, and erase the install from it. It may be dead
    ///
    /// It waits for as long as a disruption budget or a local volume is in the way, and says which.
    Remove {
        #[command(flatten)]
        confirmed: Confirmed,
        /// Do not drain: override disruption budgets, and leave local volumes behind
        #[arg(long)]
        force: bool,
        /// Stop a removal that is still draining, and let the member take pods again
        #[arg(long, conflicts_with = "force")]
        cancel: bool,
    },
    /// Make one surviving member the whole control plane, with the data that it has. The others are removed
    Recover(Confirmed),
}

pub fn run(Args { action, common }: Args) -> Result<()> {
    let output = common.output;
    common.with(async |api| match action {
        Action::List => {
            let members: Vec<Member> = api.get("members").await?;
            output.show(&members, || listing(&members))
        }
        Action::Links { member, placement } => {
            api.send::<Placement>(Method::PUT, &format!("members/{}/links", segment(&member)), &placement.request())
                .await?;
            let members: Vec<Member> = api.get("members").await?;
            output.show(&members, || listing(&members))
        }
        Action::Remove { confirmed: Confirmed { member, .. }, cancel: true, .. } => {
            let path = format!("members/{}/cancel-removal", segment(&member));
            let kept: Member = api.client.read(api.request(Method::POST, &path)).await?;
            output.show(&kept, || format!("{} stays a member, and takes pods again.", kept.name))
        }
        Action::Remove { confirmed: Confirmed { member, yes }, force, .. } => {
            let manner = if force { " without a drain, whatever its pods' disruption budgets say" } else { "" };
            confirm(
                yes,
                &format!("Remove {member}{manner}, and erase all that is installed on it, with its pods' local data"),
            )?;
            let path = format!("members/{}?force={force}", segment(&member));
            let leaving: Member = api.client.read(api.request(Method::DELETE, &path)).await?;
            let stranded = follow_removal(api, &leaving).await?;
            let kept = if leaving.role == MemberRole::ControlPlane {
                format!("{}\n{}", kept_snapshot("It"), keys_warning(api).await?)
            } else {
                String::new()
            };
            output.show(&leaving, || sections([format!("Removed {}.", leaving.name), stranded_text(&stranded), kept]))
        }
        Action::Recover(Confirmed { member, yes }) => {
            confirm(
                yes,
                &format!("Remove every other control-plane member for good, and lose the writes that {member} lacks"),
            )?;
            let path = format!("members/{}/recover", segment(&member));
            let survivor: Member = api.client.read(api.request(Method::POST, &path)).await?;
            Progress::new().note(&format!("{} is becoming the whole control plane", survivor.name));
            let mut told = BTreeSet::new();
            let recovered = |all: Vec<Member>| {
                all.iter().for_each(|member| tell_blockers(member, &mut told));
                let works = all.iter().any(|it| it.id == survivor.id && it.health == MemberHealth::Healthy);
                (works && all.iter().all(|it| it.health != MemberHealth::Leaving)).then_some(all)
            };
            let members = api.until("members", recovered).await?;
            output
                .show(&members, || format!("{}\n\nThe quorum is back. Have other machines join it.", listing(&members)))
        }
    })
}

async fn keys_warning(api: Api<'_>) -> Result<String> {
    let name = cluster::fetch(api.client, Some(&api.id.to_string())).await?.name;
    Ok(format!(
        "Its disk holds the cluster's CAs, service-account key and encryption key, even if it is dead. Unless that disk \
         is\nin your hands, renew them with `formwork cluster rotate {name} all`."
    ))
}

/// Waits until the member has gone, and gives the volumes that have gone with it.
async fn follow_removal(api: Api<'_>, leaving: &Member) -> Result<Vec<String>> {
    let name = &leaving.name;
    Progress::new().note(&format!("{name} is leaving; it goes on if you stop waiting"));
    let mut told = BTreeSet::new();
    let mut stranded = Vec::new();
    let ended = |all: Vec<Member>| {
        let Some(member) = all.iter().find(|other| other.id == leaving.id) else { return Some(Ok(())) };
        let Some(removal) = &member.removal else { return Some(Err(anyhow!("the removal of {name} was cancelled"))) };
        stranded.clone_from(&removal.stranded_volumes);
        tell_blockers(member, &mut told);
        None
    };
    api.until("members", ended).await??;
    Ok(stranded)
}

/// Says what blocks a member's removal, each thing once.
fn tell_blockers(member: &Member, told: &mut BTreeSet<String>) {
    let name = &member.name;
    let blockers = member.removal.iter().flat_map(|removal| &removal.blocked_by);
    let mut lines: Vec<String> = blockers.map(|blocker| format!("{name} is blocked: {blocker}")).collect();
    if !lines.is_empty() {
        lines.push(format!(
            "waiting for that to pass; `formwork member remove {name}` takes --cancel to keep {name}, and --force to \
             override a pod, a budget or a volume, though never etcd's quorum"
        ));
    }
    lines.into_iter().filter(|line| told.insert(line.clone())).for_each(|line| Progress::new().note(&line));
}

fn stranded_text(volumes: &[String]) -> String {
    if volumes.is_empty() {
        return String::new();
    }
    format!("These volumes are stranded. Their data is still on its disk:\n  {}", volumes.join("\n  "))
}

fn listing(members: &[Member]) -> String {
    let row = |it: &Member| {
        let [mgmt, storage, overlay] =
            [Purpose::Mgmt, Purpose::Storage, Purpose::Overlay].map(|purpose| addresses_text(&it.addresses, purpose));
        let vips = if it.vips.is_empty() { "-".into() } else { joined(&it.vips, ",") };
        [
            it.name.clone(),
            it.role.to_string(),
            if it.in_maintenance { format!("{}, drained", it.health) } else { it.health.to_string() },
            mgmt,
            storage,
            overlay,
            vips,
            links_text(&it.links),
        ]
    };
    table(["NAME", "ROLE", "HEALTH", "MGMT", "STORAGE", "OVERLAY", "VIPS", "LINKS"], members.iter().map(row))
}
