//! The kubeconfigs of a cluster: issuing, listing and revoking them.
//!
//! One works as soon as it is issued, without a word to the nodes. Only a revocation has to reach them.

use std::sync::Arc;

use formwork_api::{
    credentials::{INSTALL_KUBECONFIG, INSTALL_USER, Kubeconfig, KubeconfigRequest, KubeconfigRole, KubeconfigState},
    vocabulary::Severity,
};
use jiff::{SignedDuration, Timestamp};

use crate::{
    Context, Refusal,
    model::{ClusterState, IssuedKubeconfig, KubeconfigStanding},
    value::{pasted, quoted},
};

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// As long as a CA lasts.
const LONGEST: SignedDuration = SignedDuration::from_hours(20 * 365 * 24);
const MOST: usize = 20_000;

fn user_name(text: &str) -> Result<String, Refusal> {
    let name = pasted(text);
    if name.is_empty() || name.len() > 64 || name.contains(char::is_control) {
        Err(Refusal::invalid("user", "must be one line of up to 64 characters"))
    } else if name.starts_with("system:") || name.starts_with("formwork:") {
        Err(Refusal::invalid("user", format!("{} is a name of the cluster's own components", quoted(name))))
    } else {
        Ok(name.into())
    }
}

impl ClusterState {
    /// With the one of release 0.1.0, if that made the install.
    pub fn kubeconfigs(&self) -> impl Iterator<Item = IssuedKubeconfig> {
        let install = &self.cluster().install;
        let has_own = install.has_kubeconfig && !install.issues_kubeconfigs && self.cluster().is_kubernetes();
        let is_listed = self.kubeconfigs.iter().any(|issued| issued.id == INSTALL_KUBECONFIG);
        let of_install = install.started_at.filter(|_| has_own && !is_listed).map(|issued_at| IssuedKubeconfig {
            id: INSTALL_KUBECONFIG.into(),
            user: INSTALL_USER.into(),
            role: KubeconfigRole::Admin,
            issued_to: String::new(),
            issued_at,
            expires_at: issued_at.saturating_add(LONGEST).unwrap_or(Timestamp::MAX),
            authority: 0,
            standing: KubeconfigStanding::Valid,
        });
        of_install.into_iter().chain(self.kubeconfigs.iter().cloned())
    }

    fn change_kubeconfigs(&mut self, now: Timestamp, change: impl FnOnce(&mut Vec<IssuedKubeconfig>)) {
        let mut all: Vec<IssuedKubeconfig> = self.kubeconfigs().filter(|issued| issued.expires_at > now).collect();
        change(&mut all);
        if all != *self.kubeconfigs {
            self.kubeconfigs = Arc::new(all);
            self.specs_may_differ = true;
        }
    }

    /// `id` is random. `issued_to` names the token that asks.
    pub fn issue_kubeconfig(
        &mut self,
        id: String,
        request: &KubeconfigRequest,
        issued_to: &str,
        context: &mut Context<'_>,
    ) -> Result<IssuedKubeconfig, Refusal> {
        let now = context.now;
        // The cluster may have other keys by now.
        self.require_up_to_date(now)?;
        let lifetime = request.expires_in_seconds.map_or(YEAR, |seconds| SignedDuration::from_secs(seconds.into()));
        if lifetime > LONGEST {
            return Err(Refusal::invalid("expiresInSeconds", "is longer than the 20 years that the CA lasts"));
        }
        if self.kubeconfigs.iter().filter(|issued| issued.expires_at > now).count() >= MOST {
            return Err(Refusal::Conflict(format!(
                "{MOST} kubeconfigs have been issued that have not expired: have programs ask with --expires-in"
            )));
        }
        let user = match &request.user {
            Some(user) => user_name(user)?,
            None => format!("{issued_to:.48}-{id}"),
        };
        let issued = IssuedKubeconfig {
            id,
            user,
            role: request.role,
            issued_to: issued_to.into(),
            issued_at: now,
            expires_at: Timestamp::from_second(now.as_second() + lifetime.as_secs()).unwrap_or(Timestamp::MAX),
            authority: self.planned().keys.signing.authorities,
            standing: KubeconfigStanding::Valid,
        };
        let IssuedKubeconfig { id, user, role, expires_at, .. } = &issued;
        let message = format!("The kubeconfig {id} was issued, for the user {user} as {role}, until {expires_at:.0}.");
        context.cluster_event(self.id(), "kubeconfig_issued", Severity::Info, message);
        self.change_kubeconfigs(now, |all| all.push(issued.clone()));
        Ok(issued)
    }

    pub fn revoke_kubeconfig(&mut self, id: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        let id = pasted(id);
        if !self.kubeconfigs().any(|issued| issued.id == id && issued.expires_at > context.now) {
            let name = &self.cluster().name;
            return Err(Refusal::NotFound(format!(
                "{name} has no kubeconfig {}: `formwork kubeconfig {name} --list` shows their ids. One that this server \
                 does not know of ends with `formwork cluster rotate {name} ca`",
                quoted(id)
            )));
        }
        self.revoke_kubeconfigs_where(|issued| issued.id == id, context);
        Ok(())
    }

    /// One that has ended is revoked too, since the restore of a snapshot can bring its CA back.
    pub fn revoke_kubeconfigs_where(
        &mut self,
        is_meant: impl Fn(&IssuedKubeconfig) -> bool,
        context: &mut Context<'_>,
    ) {
        let cluster = self.id();
        let standing = KubeconfigStanding::Revoked { generation: self.cluster().install.generation() + 1 };
        self.change_kubeconfigs(context.now, |all| {
            for issued in all.iter_mut().filter(|it| is_meant(it) && !it.is_revoked()) {
                issued.standing = standing;
                let message = format!("The kubeconfig {} of the user {} was revoked.", issued.id, issued.user);
                context.cluster_event(cluster, "kubeconfig_revoked", Severity::Info, message);
            }
        });
    }

    pub(super) fn end_untrusted_kubeconfigs(&mut self, context: &Context<'_>) {
        let trusted = self.planned().keys.signing.authorities;
        self.end_kubeconfigs_where(|issued| issued.authority != trusted, context);
    }

    pub(crate) fn end_kubeconfigs_where(
        &mut self,
        is_meant: impl Fn(&IssuedKubeconfig) -> bool,
        context: &Context<'_>,
    ) {
        self.change_kubeconfigs(context.now, |all| {
            let ended = all.iter_mut().filter(|issued| is_meant(issued) && !issued.is_revoked());
            ended.for_each(|issued| issued.standing = KubeconfigStanding::Ended);
        });
    }

    /// Takes in what another record of the cluster knows, whose CAs are the ones in use. A revocation in either stands.
    pub fn merge_kubeconfigs(&mut self, theirs: impl Iterator<Item = IssuedKubeconfig>, context: &Context<'_>) {
        let generation = self.cluster().install.generation();
        self.change_kubeconfigs(context.now, |all| {
            for mut issued in theirs {
                if let KubeconfigStanding::Revoked { generation: since } = &mut issued.standing {
                    *since = generation.min(*since);
                }
                match all.iter_mut().find(|own| own.id == issued.id) {
                    Some(own) if own.is_revoked() => {}
                    Some(own) => *own = issued,
                    None => all.push(issued),
                }
            }
            all.sort_by_key(|issued| issued.issued_at);
        });
    }

    pub(super) fn revoked_kubeconfigs(&self) -> Vec<String> {
        self.kubeconfigs.iter().filter(|issued| issued.is_revoked()).map(|issued| issued.id.clone()).collect()
    }

    pub fn kubeconfig_view(&self, issued: IssuedKubeconfig) -> Kubeconfig {
        let IssuedKubeconfig { id, user, role, issued_to, issued_at, expires_at, standing, .. } = issued;
        let mut control_plane = self.seated().filter(|(_, seat)| seat.is_in_control_plane());
        let state = match standing {
            KubeconfigStanding::Valid => KubeconfigState::Valid,
            KubeconfigStanding::Ended => KubeconfigState::Ended,
            KubeconfigStanding::Revoked { generation }
                if control_plane.any(|(it, _)| it.reports.generation < Some(generation)) =>
            {
                KubeconfigState::Revoking
            }
            KubeconfigStanding::Revoked { .. } => KubeconfigState::Revoked,
        };
        Kubeconfig { id, user, role, state, issued_to, issued_at, expires_at, file: None }
    }
}
