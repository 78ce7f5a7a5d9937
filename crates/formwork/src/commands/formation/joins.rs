//! `formwork joins`.

use anyhow::{Result, ensure};
use formwork_api::formation::{Approval, DiskToWipe, Join, JoinState, JoinToken, JoinTokenRequest, MemberRole};
use formwork_client::Method;
use formwork_core::value::one_line;
use formwork_core::value::seconds;

use super::{Api, Common, PlacementFlags, joined, links_text};
use crate::{
    lookup::segment,
    output::{Output, facts, sections, table},
    progress::Progress,
};

/// Invite machines to a running cluster, and approve or reject those that ask
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork joins token create          # then, on the new machine: formwork join TOKEN
  formwork joins token revoke ID
  formwork joins show node-2
  formwork joins approve node-2 --wait
  formwork joins approve node-4 --role worker --link eno1=mgmt --link eno2=storage,overlay
  formwork joins reject node-5")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the machines that have asked and are not members yet
    List,
    /// Show one, with its fingerprint, its hardware and what approving it would do
    Show {
        /// Its name or id
        machine: String,
    },
    /// Prove a machine's links, and let it join. What is left out is as proposed
    Approve {
        /// Its name or id
        machine: String,
        /// control-plane or worker
        #[arg(long)]
        role: Option<MemberRole>,
        #[command(flatten)]
        placement: PlacementFlags,
        /// Wipe the disk with this serial, or with this id if it has none
        #[arg(long, value_name = "SERIAL")]
        wipe: Vec<String>,
        /// Show progress until it is a member
        #[arg(long)]
        wait: bool,
    },
    /// Turn a machine away
    Reject {
        /// Its name or id
        machine: String,
    },
    /// Manage the tokens with which machines ask
    #[command(subcommand)]
    Token(TokenAction),
}

#[derive(clap::Subcommand)]
enum TokenAction {
    /// Print a new join token. Any number of machines may use it
    Create {
        /// How long it lasts, such as 90m or 7d [default: 1d]
        #[arg(long, value_name = "TIME", value_parser = seconds)]
        expires_in: Option<u32>,
    },
    /// Show the tokens that have not expired
    List,
    /// Revoke a token. Machines that have asked already go on waiting
    Revoke { id: String },
}

pub fn run(Args { action, common }: Args) -> Result<()> {
    let output = common.output;
    common.with(async |api| match action {
        Action::List => {
            let joins: Vec<Join> = api.get("joins").await?;
            let row = |it: &Join| [it.name.clone(), it.state.to_string(), it.id.to_string(), it.info.clone()];
            output.show(&joins, || match joins.is_empty() {
                true => "No machine is waiting. Invite one with `formwork joins token create`.".into(),
                false => table(["NAME", "STATE", "ID", ""], joins.iter().map(row)),
            })
        }
        Action::Show { machine } => {
            let join: Join = api.get(&format!("joins/{}", segment(&machine))).await?;
            output.show(&join, || details(&join))
        }
        Action::Approve { machine, role, placement, wipe, wait } => {
            let disks = wipe.into_iter().map(|confirm| DiskToWipe { id: None, confirm }).collect();
            let path = format!("joins/{}/approve", segment(&machine));
            let approval = Approval { role, placement: placement.request(), disks };
            let join: Join = api.send(Method::POST, &path, &approval).await?;
            let join = if wait { until_joined(api, &join).await? } else { join };
            output.show(&join, || match wait {
                true => format!("{} has joined, with {}.", join.name, addresses(&join)),
                false => format!("{} has proven its links, and is joining with {}.", join.name, addresses(&join)),
            })
        }
        Action::Reject { machine } => {
            let join: Join =
                api.client.read(api.request(Method::POST, &format!("joins/{}/reject", segment(&machine)))).await?;
            output.show(&join, || format!("Rejected {}.", join.name))
        }
        Action::Token(action) => token(api, action, output).await,
    })
}

async fn token(api: Api<'_>, action: TokenAction, output: Output) -> Result<()> {
    match action {
        TokenAction::Create { expires_in } => {
            let request = JoinTokenRequest { ttl_seconds: expires_in.map(Into::into) };
            let made: JoinToken = api.send(Method::POST, "join-tokens", &request).await?;
            if !output.is_json() {
                eprintln!(
                    "Run `formwork join TOKEN` as root on each new machine, before {:.0}. Its id is {}.",
                    made.expires_at, made.id
                );
            }
            output.show(&made, || made.token.clone().unwrap_or_default())
        }
        TokenAction::List => {
            let tokens: Vec<JoinToken> = api.get("join-tokens").await?;
            output.show(&tokens, || {
                table(["ID", "EXPIRES"], tokens.iter().map(|it| [it.id.clone(), format!("{:.0}", it.expires_at)]))
            })
        }
        TokenAction::Revoke { id } => {
            api.client.send(api.request(Method::DELETE, &format!("join-tokens/{}", segment(&id)))).await?;
            output.show(&serde_json::json!({"id": id}), || format!("Revoked {id}."))
        }
    }
}

async fn until_joined(api: Api<'_>, join: &Join) -> Result<Join> {
    let progress = Progress::new();
    let mut said = String::new();
    let end = api
        .until(&format!("joins/{}", join.id), |now: Join| {
            if !now.info.is_empty() && std::mem::replace(&mut said, now.info.clone()) != now.info {
                progress.note(&format!("{}: {}", now.name, one_line(&now.info)));
            }
            (!matches!(now.state, JoinState::Queued | JoinState::Joining)).then_some(now)
        })
        .await?;
    let Join { name, state, info, .. } = &end;
    let info = one_line(info);
    ensure!(*state != JoinState::Failed, "{name} did not join: {info}\nUndo it with `formwork member remove {name}`.");
    ensure!(*state == JoinState::Joined, "{name} did not join: it is {state}");
    Ok(end)
}

fn addresses(join: &Join) -> String {
    joined(join.addresses.iter().map(|(purpose, all)| format!("{purpose} {}", joined(all, " and "))), ", ")
}

fn details(join: &Join) -> String {
    let proposal = join.proposal.clone().unwrap_or_default();
    let inventory = join.inventory.clone().unwrap_or_default();
    let nics = inventory.interfaces.iter().map(|nic| {
        let addresses = joined(nic.ipv4_addresses.iter().chain(&nic.ipv6_addresses), ",");
        let carrier = if nic.has_carrier { "yes" } else { "no" };
        [nic.name.clone(), nic.mac_address.clone(), carrier.into(), nic.mtu.to_string(), addresses]
    });
    let disks = inventory.disks.iter().map(|disk| {
        let proof = if disk.serial.is_empty() { &disk.id } else { &disk.serial };
        [disk.name.clone(), format!("{} GB", disk.size_bytes / 1_000_000_000), disk.model.clone(), proof.clone()]
    });
    sections([
        facts([
            ("Machine", format!("{} ({})", join.name, join.id)),
            ("State", format!("{}. {}", join.state, join.info)),
            ("Fingerprint", join.fingerprint.clone()),
            ("Proposed role", joined(proposal.role, "")),
            ("Proposed links", links_text(&proposal.placement.links)),
            ("Addresses", addresses(join)),
        ]),
        joined(join.errors.iter().map(|error| format!("REFUSED  {}", one_line(&error.message))), "\n"),
        table(["INTERFACE", "MAC", "CARRIER", "MTU", "ADDRESSES"], nics),
        table(["DISK", "SIZE", "MODEL", "TO WIPE IT, --wipe"], disks),
    ])
}
