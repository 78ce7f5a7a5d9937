//! Which other cluster's API, if any, a cluster's operators are copied from.

use formwork_api::vocabulary::Severity;
pub use formwork_operator_api::{AVAILABLE, DEGRADED, Operators, PROGRESSING, STALE, Source, Summary};

use crate::{Context, FileChange, Refusal, model::ClusterState};

/// The stored file that holds the attached kubeconfig.
pub const KUBECONFIG_FILE: &str = "attachment/kubeconfig";

impl ClusterState {
    pub fn attachment(&self) -> Result<&Source, Refusal> {
        let missing = || Refusal::NotFound(format!("cluster {} has no kubeconfig attached", self.cluster().name));
        self.operators.source().ok_or_else(missing)
    }

    pub fn attach(&mut self, server: &str, kubeconfig: String, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_attachable()?;
        self.operators.set_source(Some(Source { server: server.to_owned(), since: context.now }));
        context.put_file(KUBECONFIG_FILE.to_owned(), kubeconfig.into_bytes());
        let message = format!("The operators of {server} are mirrored from now on.");
        context.cluster_event(self.id(), "cluster_attached", Severity::Info, message);
        Ok(())
    }

    pub fn detach(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.attachment()?;
        self.drop_attachment(context);
        Ok(())
    }

    /// Deletes the kubeconfig and the copies, if there are any.
    pub(crate) fn drop_attachment(&mut self, context: &mut Context<'_>) {
        let Ok(Source { server, .. }) = self.attachment() else { return };
        let message = format!("The operators of {server} are no longer mirrored.");
        context.cluster_event(self.id(), "cluster_detached", Severity::Info, message);
        context.files.push(FileChange::Delete { name: KUBECONFIG_FILE.to_owned() });
        self.operators.set_source(None);
        self.operators.unmirror(|_| true, context.now);
    }

    /// The attached API cannot be listed.
    pub fn lose_contact(&mut self, why: &str, context: &mut Context<'_>) {
        let was_fresh = self.operators.staleness().is_none();
        self.operators.mark_stale(why, context.now);
        if was_fresh && self.operators.staleness().is_some() {
            let message = format!("The operators' status is stale: {why}.");
            context.cluster_event(self.id(), "cluster_api_unreachable", Severity::Warning, message);
        }
    }
}
