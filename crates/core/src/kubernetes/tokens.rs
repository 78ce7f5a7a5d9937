//! Join tokens. One lets a machine ask to join one cluster, and do nothing else. Only its digest is kept.

use formwork_api::{
    formation as wire,
    vocabulary::{ClusterStatus, Severity},
};
use jiff::{SignedDuration, Timestamp};

use crate::{
    Context, Refusal,
    model::{ClusterState, JoinToken},
    value::{Secret, quoted},
};

const DAY: i64 = 24 * 3600;
const MOST: usize = 100;

fn digest(secret: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, secret.as_bytes()))
}

impl JoinToken {
    fn id(&self) -> &str {
        self.digest.get(..12).unwrap_or_default()
    }

    pub fn view(&self) -> wire::JoinToken {
        wire::JoinToken { id: self.id().into(), expires_at: self.expires_at, token: None }
    }
}

impl ClusterState {
    pub fn require_running(&self) -> Result<(), Refusal> {
        let cluster = self.cluster();
        let name = &cluster.name;
        let status = cluster.status;
        Err(Refusal::Conflict(match status {
            _ if !cluster.is_kubernetes() => {
                format!(
                    "{name} is OpenShift, whose nodes run no agent of Formwork's: add hosts with actions/allow-add-hosts, \
                     and remove them with oc"
                )
            }
            ClusterStatus::Installed => return Ok(()),
            _ => format!(
                "cluster {name} is {status}, not installed; until it is, hosts come with `formwork cluster enrol`"
            ),
        }))
    }

    /// Those that have not expired.
    pub fn join_tokens(&self, now: Timestamp) -> impl Iterator<Item = &JoinToken> {
        self.cluster().install.join_tokens.iter().filter(move |token| token.expires_at > now)
    }

    pub fn create_join_token(
        &mut self,
        request: wire::JoinTokenRequest,
        secret: &Secret,
        context: &mut Context<'_>,
    ) -> Result<wire::JoinToken, Refusal> {
        let seconds = request.ttl_seconds.unwrap_or(DAY);
        if !(1..=365 * DAY).contains(&seconds) {
            return Err(Refusal::invalid("ttlSeconds", format!("is {seconds}, and must be from 1 to {}", 365 * DAY)));
        }
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        if self.join_tokens(context.now).count() >= MOST {
            return Err(Refusal::Conflict(format!("the cluster has {MOST} join tokens already: revoke one")));
        }
        let expires_at = context.now.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX);
        let token = JoinToken { digest: digest(secret.expose()), expires_at };
        let message = format!("The join token {} was made, to last until {expires_at:.0}.", token.id());
        context.cluster_event(self.id(), "join_token_created", Severity::Info, message);
        let tokens = &mut self.edit(context.now).install.join_tokens;
        // Expired ones are kept for as long as there is room, so that their holders can be told why.
        let full = tokens.len() >= MOST;
        tokens.retain(|token| !full || token.expires_at > context.now);
        tokens.push(token.clone());
        Ok(token.view())
    }

    pub fn revoke_join_token(&mut self, id: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        let tokens = &mut self.edit(context.now).install.join_tokens;
        let found = tokens.iter().position(|token| token.id() == id);
        tokens.remove(found.ok_or_else(|| Refusal::NotFound(format!("the cluster has no join token {}", quoted(id))))?);
        context.cluster_event(
            self.id(),
            "join_token_revoked",
            Severity::Info,
            format!("The join token {id} was revoked."),
        );
        Ok(())
    }

    /// The token's id, or why it is no good.
    pub fn check_join_token(&self, secret: &str, now: Timestamp) -> Result<String, &'static str> {
        let shown = digest(secret);
        match self.cluster().install.join_tokens.iter().find(|token| token.digest == shown) {
            None => Err("the join token has been revoked, or is not one of this cluster's"),
            Some(token) if token.expires_at <= now => Err("the join token has expired: ask for a new one"),
            Some(token) => Ok(token.id().into()),
        }
    }
}
