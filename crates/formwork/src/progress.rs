//! Following a cluster as it changes: a bar for each host on a terminal, a line for each change in a pipe.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use formwork_api::{
    ClusterId, HostId,
    admin::Revision,
    installer::{cluster::Cluster, host::Host},
    vocabulary::{ClusterStatus, HostStatus, OperatorState},
};
use formwork_client::{Client, Error};
use formwork_core::value::one_line;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::time::sleep;

use crate::{
    findings::{self, Verdict},
    output::printable,
};

/// How long the server may be away, as when it restarts, before that is an error.
const PATIENCE: Duration = Duration::from_secs(120);
/// Changes that come closer together than this are shown as one.
const FRAME: Duration = Duration::from_millis(100);

/// All of it goes to standard error.
pub struct Progress {
    started: Instant,
    terminal: Option<MultiProgress>,
    /// The cluster's row has no host id.
    rows: BTreeMap<Option<HostId>, (ProgressBar, String)>,
    last: Option<Cluster>,
}

impl Progress {
    pub fn new() -> Self {
        let capable = io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        Self { started: Instant::now(), terminal: capable.then(MultiProgress::new), rows: BTreeMap::new(), last: None }
    }

    /// Says one line, which stays. Further lines of the text are set in, so that none passes for a note of its own.
    pub fn note(&self, text: &str) {
        let text = printable(text).replace('\n', "\n        ");
        let line = format!("[{:>5.1}s] {text}", self.started.elapsed().as_secs_f32());
        match &self.terminal {
            Some(bars) => bars.suspend(|| eprintln!("{line}")),
            None => eprintln!("{line}"),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Shows the cluster until it is installed; a failure says which hosts failed and why.
    pub async fn until_installed(&mut self, client: &Client, id: ClusterId) -> Result<Cluster> {
        let cluster = self.follow(client, id, |cluster| !is_installing(cluster.status)).await?;
        if !matches!(cluster.status, ClusterStatus::Installed | ClusterStatus::AddingHosts) {
            let preparation = &cluster.last_installation_preparation.reason;
            let why = if cluster.status == ClusterStatus::Error { "" } else { preparation };
            bail!("{} was not installed: {}\n  {}", cluster.name, account(&cluster), why.replace('\n', "\n  "));
        }
        Ok(cluster)
    }

    /// Like [`Self::follow`], but after `limit` the error says what the cluster was waiting for.
    pub async fn follow_within(
        &mut self,
        limit: Duration,
        client: &Client,
        id: ClusterId,
        done: impl Fn(&Cluster) -> bool,
    ) -> Result<Cluster> {
        let outcome = tokio::time::timeout(limit, self.follow(client, id, done)).await;
        outcome.map_err(|_| {
            let state = self.last.as_ref().map_or("the server has not answered".into(), account);
            anyhow!("gave up after {} s: {state}", limit.as_secs())
        })?
    }

    /// Shows the cluster at each change, until `done` holds.
    pub async fn follow(&mut self, client: &Client, id: ClusterId, done: impl Fn(&Cluster) -> bool) -> Result<Cluster> {
        let mut after = String::new();
        let mut away_since = None;
        loop {
            // The revision is read before the cluster, so that no change can fall between the two.
            let look = async {
                let now: Revision = client.get(&format!("/clusters/{id}/v1/admin/cluster/revision{after}")).await?;
                Ok((now.revision, client.get::<Cluster>(&brief_path(id)).await?))
            };
            match look.await {
                Ok((revision, cluster)) => {
                    after = format!("?after={revision}");
                    away_since = None;
                    self.draw(&cluster);
                    if done(&cluster) {
                        return Ok(cluster);
                    }
                    self.last = Some(cluster);
                }
                Err(error @ (Error::Unreachable { .. } | Error::BadReply(_))) => {
                    if away_since.is_none() {
                        self.note("the server is away; waiting for it");
                    }
                    if away_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                        return Err(error.into());
                    }
                    after.clear();
                }
                Err(error) => return Err(error.into()),
            }
            sleep(FRAME).await;
        }
    }

    fn draw(&mut self, cluster: &Cluster) {
        self.row(None, &cluster.name, cluster.progress.total_percentage, &cluster_activity(cluster));
        let mut hosts: Vec<&Host> = cluster.hosts.iter().filter(|host| host.inventory.is_some()).collect();
        hosts.sort_by_key(|host| &host.requested_hostname);
        for host in hosts {
            let percent = host.progress.installation_percentage;
            self.row(Some(host.id), &host.requested_hostname, percent, &host_activity(host));
        }
    }

    fn row(&mut self, key: Option<HostId>, name: &str, percent: u8, activity: &str) {
        let name = one_line(name).into_owned();
        let activity = one_line(activity).into_owned();
        let (bar, shown) = self.rows.entry(key).or_insert_with(|| {
            let style = ProgressStyle::with_template("{prefix:16!.bold} {bar:20.cyan/dim} {pos:>3}%  {wide_msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━╸─");
            let add = |bars: &MultiProgress| bars.add(ProgressBar::new(100).with_style(style));
            (self.terminal.as_ref().map_or_else(ProgressBar::hidden, add), String::new())
        });
        bar.set_prefix(name.clone());
        bar.set_position(percent.into());
        bar.set_message(activity.clone());
        if std::mem::replace(shown, activity.clone()) != activity && self.terminal.is_none() {
            self.note(&format!("{name}: {activity}"));
        }
    }
}

impl Drop for Progress {
    /// Leaves the bars as they stand, with the cursor below them.
    fn drop(&mut self) {
        self.rows.values().for_each(|(bar, _)| bar.abandon());
        if self.terminal.is_some() && !self.rows.is_empty() {
            eprintln!();
        }
    }
}

/// The path of a cluster without its hosts' reports of each other, which no text shows and which can be 100 MiB.
pub fn brief_path(id: ClusterId) -> String {
    format!("/v2/clusters/{id}?exclude-connectivity=true")
}

pub fn is_installing(status: ClusterStatus) -> bool {
    use ClusterStatus::{Finalizing, Installing, PendingUserAction, Preparing};
    matches!(status, Preparing | Installing | PendingUserAction | Finalizing)
}

/// The cluster's state, and all that stands in its way.
pub fn account(cluster: &Cluster) -> String {
    let state = format!("it is {} ({})", cluster.status, one_line(&cluster.status_info));
    printable(&[vec![state], findings::of_cluster(cluster, Verdict::Waiting)].concat().join("\n  "))
}

fn cluster_activity(cluster: &Cluster) -> String {
    let awaited = cluster.monitored_operators.iter().filter(|found| found.status != Some(OperatorState::Available));
    let awaited: Vec<&str> = awaited.map(|operator| operator.name.as_str()).collect();
    match cluster.status {
        ClusterStatus::Finalizing if !awaited.is_empty() => format!("finalizing: waiting for {}", awaited.join(", ")),
        status => status.to_string(),
    }
}

/// What a host is doing, or what holds it up, in one line.
pub fn host_activity(host: &Host) -> String {
    match (host.status, host.progress.current_stage) {
        (HostStatus::InProgress, Some(stage)) if host.progress.progress_info.is_empty() => stage.to_string(),
        (HostStatus::InProgress, Some(stage)) => format!("{stage}: {}", host.progress.progress_info),
        (HostStatus::Insufficient | HostStatus::PendingForInput, _) => match findings::of_host(host).first() {
            Some(check) if check.verdict == Verdict::Failed => format!("{}: {}", host.status, check.message),
            _ => "being checked".into(),
        },
        (HostStatus::Error | HostStatus::PreparingFailed | HostStatus::PendingUserAction, _) => {
            format!("{}: {}", host.status, host.status_info)
        }
        (status, _) => status.to_string(),
    }
}
