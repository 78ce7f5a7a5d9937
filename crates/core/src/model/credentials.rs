//! A Kubernetes cluster's keys, by their numbers, and the kubeconfigs that were issued with them.

use formwork_api::credentials::{KubeconfigRole, Rotated};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// For each kind of key, the rotation that made it. Those of the install have the number 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySet {
    pub authorities: u32,
    pub service_account: u32,
    pub encryption: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeysInUse {
    pub signing: KeySet,
    /// Accepted too. Outside a rotation they are the same.
    pub trusted: KeySet,
    pub token_renewals: u32,
}

impl KeysInUse {
    /// Of every rotation whose keys are in use.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        [self.signing, self.trusted].into_iter().flat_map(|it| [it.authorities, it.service_account, it.encryption])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    pub what: Rotated,
    pub from: KeySet,
    pub to: KeySet,
    pub step: RotationStep,
    /// Pods that know only the old CA would not trust the new one, so they must be restarted first.
    pub awaits_pods: bool,
    /// It was cancelled, and is a rotation back to the earlier keys now.
    pub is_undoing: bool,
}

/// In their order. A step that the rotated keys do not need is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RotationStep {
    /// Every node comes to accept the new keys.
    Trusting,
    AwaitingPods {
        since: Timestamp,
    },
    /// Every node comes to use them.
    Signing,
    EncryptingAgain,
    RenewingStoredTokens,
    /// Every kubelet restarts, and so gives its pods new tokens.
    RenewingPodTokens,
    /// The programs in pods read those.
    AwaitingReaders {
        since: Timestamp,
    },
    /// Every node comes to refuse the old keys.
    Dropping,
    Forgetting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuedKubeconfig {
    pub id: String,
    pub user: String,
    pub role: KubeconfigRole,
    /// The name of the token that asked for it.
    pub issued_to: String,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// The number of the CA that signed it.
    pub authority: u32,
    pub standing: KubeconfigStanding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KubeconfigStanding {
    Valid,
    Revoked {
        /// The first generation of the specs that says so.
        generation: u64,
    },
    /// The cluster no longer trusts its CA.
    Ended,
}

impl IssuedKubeconfig {
    pub fn is_revoked(&self) -> bool {
        matches!(self.standing, KubeconfigStanding::Revoked { .. })
    }
}
