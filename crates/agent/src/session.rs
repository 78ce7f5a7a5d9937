//! Registers with the server and polls it for steps, for ever. No answer of the server's ends this or stops the node.

use std::{sync::Arc, time::Duration};

use formwork_api::{agent::PostStepAction, node::history::Position};
use formwork_client::StatusCode;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use crate::{Complaint, manager::NodeManager, server::Server, state::StateDir, steps::Runner, update::Updater};

/// Keeps a server that answers at once from being polled in a tight loop.
const LEAST_POLL_GAP: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq)]
enum Next {
    Register,
    Poll { after: Option<String> },
}

pub async fn run(server: Arc<Server>, manager: Arc<NodeManager>, updater: Arc<Updater>, state: StateDir) {
    let mut runner = Runner::new(server.clone(), manager.clone(), updater, state);
    let mut next = Next::Register;
    let mut failures = 0_u32;
    let mut complaint = Complaint::default();
    loop {
        let outcome = match &next {
            Next::Register => server.register().await.map(|()| {
                info!("registered with the server");
                runner.forget_replies();
                let manager = manager.clone();
                tokio::spawn(async move { manager.report_again().await });
                Next::Poll { after: None }
            }),
            Next::Poll { after } => poll(&server, &mut runner, after.as_deref(), manager.position()).await,
        };
        let status = outcome.as_ref().err().and_then(formwork_client::Error::status);
        let outcome = outcome.map_err(|error| match status {
            Some(StatusCode::FORBIDDEN) => {
                let fingerprint = server.identity.fingerprint();
                anyhow::Error::new(error)
                    .context(format!("this host's key is {fingerprint}, and the server refuses it"))
            }
            _ => error.into(),
        });
        match complaint.note("check in", outcome) {
            Some(then) => (next, failures) = (then, 0),
            None => {
                runner.forget_replies();
                if status.is_none() {
                    server.relocate().await;
                }
                next = after_failure(&next, status, manager.has_spec());
                sleep(pause(failures, status)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

async fn poll(
    server: &Server,
    runner: &mut Runner,
    after: Option<&str>,
    position: Option<Position>,
) -> Result<Next, formwork_client::Error> {
    let began = Instant::now();
    let steps = server.poll(after, position).await?;
    runner.start_all(steps.instructions).await;
    // Without a cursor the server cannot hold the next poll, so the waiting is done here.
    let gap = Duration::from_secs(steps.next_instruction_seconds.into());
    sleep_until(began + LEAST_POLL_GAP).await;
    Ok(match (steps.post_step_action, steps.cursor) {
        (PostStepAction::Exit, _) => Next::Register,
        (PostStepAction::Continue, None) => {
            sleep(gap).await;
            Next::Poll { after: None }
        }
        (PostStepAction::Continue, after) => Next::Poll { after },
    })
}

/// A node that the server has forgotten does not offer itself as an empty host: it keeps asking after itself.
fn after_failure(tried: &Next, status: Option<StatusCode>, has_spec: bool) -> Next {
    match (tried, status) {
        (Next::Register, Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)) if has_spec => Next::Poll { after: None },
        (Next::Register, _) | (_, Some(StatusCode::FORBIDDEN)) => Next::Register,
        (_, Some(StatusCode::NOT_FOUND)) if !has_spec => Next::Register,
        _ => Next::Poll { after: None },
    }
}

/// A server that is away may be back at any moment. One that refuses is waiting for a person.
fn pause(failures: u32, status: Option<StatusCode>) -> Duration {
    let longest = Duration::from_secs(if status.is_some() { 10 } else { 3 });
    (Duration::from_millis(250) * 2_u32.pow(failures.min(8))).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: Next = Next::Poll { after: None };

    #[test]
    fn only_a_host_without_a_spec_registers_again_when_it_is_unknown() {
        assert_eq!(after_failure(&POLL, Some(StatusCode::NOT_FOUND), false), Next::Register);
        assert_eq!(after_failure(&POLL, Some(StatusCode::NOT_FOUND), true), POLL);
        assert_eq!(after_failure(&Next::Register, Some(StatusCode::CONFLICT), true), POLL);
        assert_eq!(after_failure(&Next::Register, Some(StatusCode::CONFLICT), false), Next::Register);
    }

    #[test]
    fn a_refused_key_is_offered_again_calmly() {
        assert_eq!(after_failure(&POLL, Some(StatusCode::FORBIDDEN), true), Next::Register);
        assert_eq!(pause(u32::MAX, Some(StatusCode::FORBIDDEN)), Duration::from_secs(10));
        assert_eq!(pause(0, None), Duration::from_millis(250));
    }
}
