//! `formwork member`.

use anyhow::Result;
use formwork_api::formation::{Member, MemberHealth, Placement, Purpose};
use formwork_client::Method;

use super::{Common, PlacementFlags, addresses_text, joined, links_text};
use crate::{
    lookup::segment,
    output::{confirm, table},
    progress::Progress,
};

/// Show and remove a cluster's members, and recover a lost quorum
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork member list
  formwork member links node-1 --link eno1=mgmt --link eno2+eno3:802.3ad=storage,overlay
  formwork member remove node-3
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
    Remove(Confirmed),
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
        Action::Remove(Confirmed { member, yes }) => {
            confirm(
                yes,
                &format!("Remove {member}, and erase all that is installed on it, with its pods' local data"),
            )?;
            let leaving: Member =
                api.client.read(api.request(Method::DELETE, &format!("members/{}", segment(&member)))).await?;
            Progress::new().note(&format!("{} is leaving; it goes on if you stop waiting", leaving.name));
            api.until("members", |all: Vec<Member>| all.iter().all(|other| other.id != leaving.id).then_some(()))
                .await?;
            output.show(&leaving, || format!("Removed {}.", leaving.name))
        }
        Action::Recover(Confirmed { member, yes }) => {
            confirm(
                yes,
                &format!("Remove every other control-plane member for good, and lose the writes that {member} lacks"),
            )?;
            let path = format!("members/{}/recover", segment(&member));
            let survivor: Member = api.client.read(api.request(Method::POST, &path)).await?;
            Progress::new().note(&format!("{} is becoming the whole control plane", survivor.name));
            let recovered = |all: Vec<Member>| {
                let works = all.iter().any(|it| it.id == survivor.id && it.health == MemberHealth::Healthy);
                (works && all.iter().all(|it| it.health != MemberHealth::Leaving)).then_some(all)
            };
            let members = api.until("members", recovered).await?;
            output
                .show(&members, || format!("{}\n\nThe quorum is back. Have other machines join it.", listing(&members)))
        }
    })
}

fn listing(members: &[Member]) -> String {
    let row = |it: &Member| {
        let [mgmt, storage, overlay] =
            [Purpose::Mgmt, Purpose::Storage, Purpose::Overlay].map(|purpose| addresses_text(&it.addresses, purpose));
        let vips = if it.vips.is_empty() { "-".into() } else { joined(&it.vips, ",") };
        [
            it.name.clone(),
            it.role.to_string(),
            it.health.to_string(),
            mgmt,
            storage,
            overlay,
            vips,
            links_text(&it.links),
        ]
    };
    table(["NAME", "ROLE", "HEALTH", "MGMT", "STORAGE", "OVERLAY", "VIPS", "LINKS"], members.iter().map(row))
}
