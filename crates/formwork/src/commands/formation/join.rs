//! `formwork join`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use formwork_agent::{DEFAULT_STATE_DIR, Local};
use formwork_api::{admin::Enrolment, formation::Invitation};
use formwork_core::{
    spoken,
    value::{base64_bytes, pasted},
};
use jiff::SignedDuration;

use super::background;
use crate::output::{Output, sections};

/// Ask for this machine to join a running cluster, and start its agent (needs root)
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  formwork join fwj1.eyJ1...     # the token comes from `formwork joins token create`"
)]
pub struct Args {
    /// A join token
    #[arg(env = "FORMWORK_JOIN_TOKEN", hide_env_values = true)]
    token: String,
    /// Where the host's key, its spec and the node's data are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    #[command(flatten)]
    output: Output,
}

fn invitation(token: &str) -> Result<Invitation> {
    let body = pasted(token).strip_prefix(Invitation::PREFIX);
    let body = body.with_context(|| format!("that is no join token, which begins with {}", Invitation::PREFIX))?;
    base64_bytes(body)
        .and_then(|json| serde_json::from_slice(&json).ok())
        .context("the join token is cut short or damaged: copy all of it")
}

/// A clock that is days off fails the TLS handshake, before the server can say anything of it.
fn blame_the_clock(error: anyhow::Error) -> anyhow::Error {
    let said = format!("{error:#}");
    let seconds =
        |before: &str| said.split_once(before)?.0.rsplit_once('(')?.1.parse().ok().map(SignedDuration::from_secs);
    let (gap, side) = match (seconds(" seconds in future"), seconds(" seconds ago")) {
        (Some(gap), _) => (gap, "behind"),
        (_, Some(gap)) => (gap, "ahead of"),
        _ => return error,
    };
    error.context(format!(
        "this machine's clock is at least {} {side} the server's: set it, or give it an NTP server",
        spoken(gap)
    ))
}

pub fn run(Args { token, state_dir, output }: Args) -> Result<()> {
    let Invitation { url, ca_pin, infra_env, secret, .. } = invitation(&token)?;
    let local = Local::open(&state_dir)?;
    let advice = background::boot_advice("formwork agent");
    let id = local.host_id;
    let fingerprint = &local.fingerprint;
    let answer = serde_json::json!({"id": id, "fingerprint": fingerprint, "member": local.is_node()});
    if local.is_node() {
        let same = local.enrolment().is_some_and(|own| own.infra_env_id == infra_env);
        ensure!(same, "this machine is a node of another cluster: remove it there, or run `formwork agent reset`");
        background::start_agent(&local, &state_dir)?;
        return output.show(&answer, || sections(["This machine is a node of that cluster already.".into(), advice]));
    }
    // The token is shown once. From then on the machine is known by its key.
    let enrolment = Enrolment { url, infra_env_id: infra_env, token: None, ca_pin };
    local.require_free_for(&enrolment)?;
    local.request_join(Enrolment { token: Some(secret), ..enrolment.clone() }).map_err(blame_the_clock)?;
    local.enrol(&enrolment)?;
    background::start_agent(&local, &state_dir)?;
    output.show(&answer, || {
        sections([
            format!("This machine has asked {} to let it join. Its fingerprint is\n  {fingerprint}", enrolment.url),
            format!(
                "See that `formwork joins show {id}` gives the same, then run\n  formwork joins approve {id} --wait"
            ),
            advice,
        ])
    })
}
