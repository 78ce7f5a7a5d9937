//! Answers the user's inquiries: a log, or the node's part of a support bundle. None needs the Kubernetes API.

mod bundle;
mod excerpt;

use std::{
    fs::OpenOptions,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use formwork_api::node::inquiry::{AGENT_LOG, Answer, Inquiry, LogExcerpt, LogQuery, Question};
use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::debug;

use crate::{
    blocking,
    node::{Node, secrets::Secrets, service_log, supervisor::log_of},
    server::Server,
    state::StateDir,
};

/// For how long an answer waits for a log to grow.
const TIME_TO_FOLLOW: Duration = Duration::from_secs(8);

/// It is outside `logs`, so that it outlasts the reset of a failed install.
fn own_log_in(state_dir: &Path) -> String {
    state_dir.join(format!("{AGENT_LOG}.log")).display().to_string()
}

/// Takes one entry for the copy of the agent's log that `formwork host logs` shows. An entry that cannot be written is
/// still on the agent's standard error.
pub fn own_log(state_dir: &Path) -> Box<dyn Write> {
    let path = own_log_in(state_dir);
    let _ = service_log::trim(&path);
    match OpenOptions::new().create(true).append(true).mode(0o600).open(path) {
        Ok(file) => Box::new(file),
        Err(_) => Box::new(io::sink()),
    }
}

/// `node` is absent on a host that is none.
pub async fn answer_all(inquiries: Vec<Inquiry>, state: &StateDir, node: Option<Arc<Node>>, server: &Server) {
    let node = node.as_deref();
    let answer = |Inquiry { id, question }: Inquiry| async move {
        let secrets = node.map(Secrets::of).unwrap_or_default();
        let answer = match question {
            Question::Log(query) => log(state, query, secrets).await.map(Answer::Log),
            Question::Everything => bundle::collect(state, node, secrets).await.map(Answer::Files),
        };
        let answer = answer.unwrap_or_else(|error| Answer::Refusal(format!("{error:#}")));
        if let Err(error) = server.answer(&id, &answer).await {
            debug!("the answer to an inquiry did not arrive: {error}");
        }
    };
    join_all(inquiries.into_iter().map(answer).collect::<Vec<_>>()).await;
}

async fn log(state: &StateDir, query: LogQuery, secrets: Secrets) -> Result<LogExcerpt> {
    let path = query.service.map_or_else(|| own_log_in(state.root().as_ref()), |it| log_of(state, it.as_str()));
    let began = Instant::now();
    let is_unchanged = || std::fs::metadata(&path).is_ok_and(|file| Some(file.len()) == query.after);
    while is_unchanged() && began.elapsed() < TIME_TO_FOLLOW {
        sleep(Duration::from_millis(250)).await;
    }
    blocking(move || match excerpt::read(&path, &query) {
        Ok(LogExcerpt { text, end }) => Ok(LogExcerpt { text: secrets.hidden_in(&text), end }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(anyhow!("it has not run {}", query.service.map_or(AGENT_LOG, |service| service.as_str())))
        }
        Err(error) => Err(anyhow!("cannot read {path}: {error}")),
    })
    .await
}
