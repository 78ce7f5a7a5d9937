//! The logs that a host or, where no host is named, the controller uploads. Each upload replaces the last.
//!
//! Large logs are stored piece by piece as they arrive, and count only once their index is stored too.

use formwork_api::vocabulary::Severity;
use serde::{Deserialize, Serialize};

use crate::{
    Context, FileChange, Refusal, file,
    model::{ClusterState, HostKey, Logs},
    record::encode,
};

/// Names the pieces that make up stored logs.
#[derive(Serialize, Deserialize)]
pub struct LogIndex {
    pub upload: String,
    pub pieces: u64,
    /// Of all pieces together, in bytes.
    pub size: u64,
}

pub enum UploadedLogs {
    Whole(Vec<u8>),
    Pieces(LogIndex),
}

pub(super) fn deletion(host: Option<HostKey>) -> [FileChange; 2] {
    [FileChange::Delete { name: file::logs(host) }, FileChange::DeleteFolder { prefix: file::log_folder(host) }]
}

impl ClusterState {
    fn edit_logs(&mut self, host: Option<HostKey>, context: &Context<'_>) -> Result<&mut Logs, Refusal> {
        Ok(match host {
            Some(key) => &mut self.hosts.get_mut(key)?.edit(context.now).logs,
            None => &mut self.edit(context.now).logs,
        })
    }

    /// Ends any earlier upload, so that one which stalled holds up no other and leaves no pieces behind.
    pub fn begin_log_upload(
        &mut self,
        host: Option<HostKey>,
        upload: &str,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        if let Some(earlier) = self.edit_logs(host, context)?.upload.replace(upload.into()) {
            context.files.push(FileChange::DeleteFolder { prefix: file::log_pieces(host, &earlier) });
        }
        Ok(())
    }

    pub fn require_log_upload(&self, host: Option<HostKey>, upload: &str) -> Result<(), Refusal> {
        let logs = match host {
            Some(key) => &self.hosts.get(key)?.host.logs,
            None => &self.cluster().logs,
        };
        match logs.upload.as_deref() == Some(upload) {
            true => Ok(()),
            false => Err(Refusal::Conflict("a later upload, or a new install, has taken this upload's place".into())),
        }
    }

    pub fn store_logs(
        &mut self,
        host: Option<HostKey>,
        uploaded: UploadedLogs,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        match uploaded {
            UploadedLogs::Whole(content) => {
                context.files.extend(deletion(host));
                context.put_file(file::logs(host), content);
            }
            UploadedLogs::Pieces(index) => {
                self.require_log_upload(host, &index.upload)?;
                let kept = file::log_pieces(host, &index.upload);
                context.files.push(FileChange::Delete { name: file::logs(host) });
                context.files.push(FileChange::DeleteFolderExcept { prefix: file::log_folder(host), kept });
                context.put_file(file::log_index(host), encode(&index));
            }
        }
        let logs = self.edit_logs(host, context)?;
        logs.upload = None;
        logs.uploaded(context.now);
        if let Some(key) = host {
            context.host_event(&self.hosts.get(key)?.host, "host_logs_uploaded", Severity::Info, "uploaded its logs.");
        }
        Ok(())
    }
}
