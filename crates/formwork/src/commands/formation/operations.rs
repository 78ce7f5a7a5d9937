//! The operations of a running cluster, for `formwork cluster`, `formwork host` and `formwork apply`.

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{
    ClusterId, HostId,
    definition::Restart,
    formation::{Finding, Member},
    node::spec::Drain,
    operation::{ManifestsStatus, Operation, OperationKind, OperationState},
};
use formwork_client::{Client, Method};
use formwork_core::value::one_line;

use super::Api;
use crate::{output::table, progress::Progress};

/// The operations of one cluster.
#[derive(Clone, Copy)]
pub struct Operations<'a>(Api<'a>);

impl<'a> Operations<'a> {
    pub fn of(client: &'a Client, id: ClusterId) -> Self {
        Self(Api { client, id })
    }

    async fn post<T: serde::de::DeserializeOwned>(self, rest: &str) -> Result<T> {
        Ok(self.0.client.read(self.0.request(Method::POST, rest)).await?)
    }

    pub async fn list(self) -> Result<Vec<Operation>> {
        self.0.get("operations").await
    }

    /// With no `id`, the one that is running. It returns once that has been undone.
    pub async fn cancel(self, id: Option<u32>) -> Result<Operation> {
        let mut running = self.list().await?;
        running.retain(|operation| operation.state == OperationState::Running);
        if running.iter().any(|operation| operation.kind == OperationKind::Rotate) {
            // The rollouts are steps of it.
            running.retain(|operation| operation.kind != OperationKind::Rollout);
        }
        let id = match (id, running.as_slice()) {
            (Some(id), _) => id,
            (None, [only]) => only.id,
            (None, []) => bail!("no operation is running"),
            (None, several) => bail!("say which to cancel, with --operation ID:\n{}", listing(several)),
        };
        self.post::<Operation>(&format!("operations/{id}/cancel")).await?;
        self.until_ended(id).await
    }

    pub async fn resume(self) -> Result<Vec<Operation>> {
        self.post("operations/resume").await
    }

    pub async fn drain(self, host: HostId) -> Result<Operation> {
        let begun: Operation = self.post(&format!("members/{host}/drain")).await?;
        self.until_done(begun.id).await
    }

    pub async fn resume_member(self, host: HostId) -> Result<Member> {
        self.post(&format!("members/{host}/resume")).await
    }

    pub async fn reboot(self, host: HostId, drain: Drain) -> Result<Operation> {
        let begun: Operation = self.post(&format!("members/{host}/reboot?force={}", drain == Drain::Forced)).await?;
        self.until_done(begun.id).await
    }

    /// Shows what the operations of which `is_meant` holds are waiting for, until none is running. Gives them all.
    pub async fn follow(self, is_meant: impl Fn(&Operation) -> bool) -> Result<Vec<Operation>> {
        let progress = Progress::new();
        let mut told: Vec<String> = Vec::new();
        let ended = |all: Vec<Operation>| {
            let running = all.iter().filter(|it| it.state == OperationState::Running && is_meant(it));
            let lines: Vec<String> = running.map(|it| format!("{} ({}): {}", it.title, it.id, it.message)).collect();
            lines.iter().filter(|line| !told.contains(line)).for_each(|line| progress.note(line));
            told = lines;
            told.is_empty().then_some(all)
        };
        let followed = self.0.until("operations", ended).await;
        followed.context(
            "cannot follow the operation, which goes on: `formwork cluster operations --wait` follows it again",
        )
    }

    async fn until_ended(self, id: u32) -> Result<Operation> {
        let all = self.follow(|operation| operation.id == id).await?;
        all.into_iter().find(|operation| operation.id == id).context("the cluster was reset meanwhile")
    }

    pub async fn until_done(self, id: u32) -> Result<Operation> {
        let operation = self.until_ended(id).await?;
        if operation.state != OperationState::Done {
            bail!("{}", account(&operation));
        }
        Ok(operation)
    }

    /// Waits until the cluster has the settings and manifests that it was given, and fails if it will not get them.
    pub async fn until_followed(self) -> Result<Vec<Operation>> {
        let kinds = [
            OperationKind::Rollout,
            OperationKind::Links,
            OperationKind::Promote,
            OperationKind::Upgrade,
            OperationKind::Restore,
            OperationKind::Rotate,
            OperationKind::Agents,
        ];
        let all = self.follow(|operation| kinds.contains(&operation.kind)).await?;
        let mut findings: Vec<Finding> = self.0.get("findings").await?;
        let stops =
            ["CHANGE_TAKEN_BACK", "VIPS_REFUSED", "UPGRADE_STOPPED", "ROTATION_STOPPED", "AGENT_UPDATE_STOPPED"];
        findings.retain(|finding| stops.contains(&finding.code.as_str()));
        if !findings.is_empty() {
            bail!("{}", findings.iter().map(|finding| one_line(&finding.message)).collect::<Vec<_>>().join("\n"));
        }
        self.until_manifests_are_applied().await?;
        Ok(all)
    }

    async fn until_manifests_are_applied(self) -> Result<()> {
        let mut untold = Some(Progress::new());
        let judged = |status: ManifestsStatus| {
            if let Some(progress) = untold.take_if(|_| status.pending) {
                progress.note("waiting for the control plane to follow the manifests");
            }
            (!status.pending).then_some(status.faults)
        };
        let faults = self.0.until("manifests-status", judged).await?;
        let lines: String = faults.iter().map(|fault| format!("\n  {}", one_line(fault))).collect();
        ensure!(faults.is_empty(), "the manifests are recorded, but the cluster does not have them all:{lines}");
        Ok(())
    }
}

pub fn account(operation: &Operation) -> String {
    let Operation { id, title, state, message, causes, .. } = operation;
    let unsaid = causes.iter().filter(|cause| !message.contains(*cause));
    let causes: String = unsaid.map(|cause| format!("\n  {}", one_line(cause))).collect();
    format!("Operation {id}, {title}: {state}. {}{causes}", one_line(message))
}

pub fn listing(operations: &[Operation]) -> String {
    if operations.is_empty() {
        return "The cluster has had no operation.".into();
    }
    let row = |it: &Operation| {
        [it.id.to_string(), it.state.to_string(), format!("{:.0}", it.started_at), it.title.clone(), it.message.clone()]
    };
    table(["ID", "STATE", "STARTED", "OPERATION", "MESSAGE"], operations.iter().map(row))
}

/// A line for each node, after one that says what they are. Empty if nothing restarts.
pub fn restart_lines(restarts: &[Restart]) -> Vec<String> {
    if restarts.is_empty() {
        return Vec::new();
    }
    let line = |Restart { node, services }: &Restart| format!("  {node}: {}", services.join(", "));
    let heading = "These nodes restart services, one node at a time. Pods keep running.".to_owned();
    [heading].into_iter().chain(restarts.iter().map(line)).collect()
}
