//! What an agent does once its server has removed the host, or deleted its cluster: it lets go, unless it is a node.

use anyhow::Result;
use tracing::{info, warn};

use crate::{admission, enrolment, links, node, server::Server, state::StateDir};

/// Returns once the server has removed this host while nothing depends on the agent. A node runs on, whatever the server
/// says, and a founder's server needs its link set up at each boot.
pub async fn wait(server: &Server, state: &StateDir) {
    loop {
        server.removal.notified().await;
        if !node::is_present(state) && !links::serve_a_founder(state) {
            return;
        }
    }
}

pub async fn let_go(state: &StateDir) -> Result<()> {
    // This comes first, so that a command which enrols the host again meanwhile is not undone.
    enrolment::forget(state)?;
    if let Err(error) = undo_preparations(state).await {
        warn!("cannot undo all changes to this host; run `formwork agent uninstall`: {error:#}");
    }
    info!("the server has removed this host, so the agent lets go of it");
    Ok(())
}

/// Undoes what the agent changes on a host that is no node.
pub async fn undo_preparations(state: &StateDir) -> Result<()> {
    admission::withdraw(state).await?;
    links::release(state).await?;
    links::managers::give_up().await
}
