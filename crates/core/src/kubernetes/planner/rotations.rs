//! Carries a rotation on. It only says which keys are wanted, and each change of those goes round as any setting does.
//!
//! No node uses a new key before all accept it, and none refuses an old one while anything may still use it.

use formwork_api::{credentials::Rotated, node::task::TaskWork};
use jiff::SignedDuration;

use super::Progress;
use crate::{
    Context,
    deadline::Watch,
    kubernetes::operations::Ending,
    model::{ClusterState, HostKey, KeysInUse, Rotation, RotationStep, Work},
    value::message_tail,
};

/// Kubernetes' Go client reads its token's file again after a minute.
const TIME_TO_READ_TOKENS: SignedDuration = SignedDuration::from_secs(70);

impl Rotation {
    pub(crate) fn title(&self) -> String {
        let what = match self.what {
            Rotated::Authorities => "the CAs",
            Rotated::ServiceAccountKey => "the service-account key",
            Rotated::EncryptionKey => "the encryption key",
            Rotated::All => "all keys",
        };
        format!("rotate {what}")
    }

    fn needs(&self, step: RotationStep) -> bool {
        match step {
            RotationStep::Trusting | RotationStep::Signing | RotationStep::Dropping => true,
            RotationStep::AwaitingPods { .. } => self.awaits_pods,
            RotationStep::EncryptingAgain => self.what.includes(Rotated::EncryptionKey),
            RotationStep::RenewingStoredTokens
            | RotationStep::RenewingPodTokens
            | RotationStep::AwaitingReaders { .. } => self.what.includes(Rotated::ServiceAccountKey),
            RotationStep::Forgetting => self.what.includes(Rotated::Authorities),
        }
    }
}

impl ClusterState {
    /// A rotation that has stopped goes on once its settings are tried again.
    pub(super) fn follow_rotation(&mut self, context: &mut Context<'_>) {
        let planned = self.planned();
        let is_running = planned.running().any(|operation| matches!(operation.work, Work::Rotate { .. }));
        if let Some(rotation) = planned.rotation.as_ref().filter(|_| !is_running && planned.held_back.is_none()) {
            self.begin_operation(rotation.title(), Work::Rotate { worker: None }, context);
        }
    }

    pub(super) fn rotation_task(&self) -> Option<(String, TaskWork)> {
        let rotation = self.planned().rotation.as_ref()?;
        let (name, work) = match rotation.step {
            RotationStep::AwaitingPods { since } => ("pods", TaskWork::FindOlderPods(since)),
            RotationStep::EncryptingAgain => ("secrets", TaskWork::EncryptAgain),
            RotationStep::RenewingStoredTokens => ("tokens", TaskWork::RenewTokens),
            RotationStep::Forgetting => ("authorities", TaskWork::ForgetAuthorities),
            _ => return None,
        };
        Some((format!("{name}{}", if rotation.is_undoing { "-back" } else { "" }), work))
    }

    pub(super) fn advance_rotation(
        &mut self,
        id: u32,
        worker: &mut Option<HostKey>,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Progress {
        let Some(rotation) = self.planned().rotation.clone() else {
            return Progress::Ended(Ending::Cancelled("There is no rotation.".into()));
        };
        if self.rollout().is_some() || self.good_settings().keys != self.planned().keys {
            if self.planned().held_back.is_some() && self.rollout().is_none() {
                let cause = self.planned().operations.iter().rfind(|it| matches!(it.work, Work::Rollout(_)));
                let cause = cause.map_or("", |rollout| &rollout.message);
                let remedy = "The nodes still accept the old keys. `formwork cluster resume` goes on";
                return Progress::Ended(Ending::failed(format!("{cause} {remedy}")));
            }
            let doing = match rotation.step {
                RotationStep::Trusting => "The nodes come to accept the new keys.",
                RotationStep::Signing => "The nodes come to use the keys.",
                RotationStep::RenewingPodTokens => "The kubelets give their pods new tokens.",
                _ => "The nodes come to refuse the other keys.",
            };
            return Progress::Waiting(doing.into());
        }
        if let RotationStep::AwaitingReaders { since } = rotation.step
            && !watch.passed(since, TIME_TO_READ_TOKENS)
        {
            return Progress::Waiting("Waiting for the programs in pods to read their new tokens.".into());
        }
        if self.rotation_task().is_some() && rotation.needs(rotation.step) {
            let serving: Vec<HostKey> =
                self.voters(context.now).iter().filter(|(_, serves)| *serves).map(|(host, _)| host.key).collect();
            let Some(key) = worker.filter(|key| serving.contains(key)) else {
                *worker = serving.first().copied();
                return worker.map_or(Progress::Waiting("Waiting for an API server.".into()), |_| Progress::Stepped);
            };
            match self.answer_to(id, key).map(|answer| answer.faults) {
                None => {
                    return Progress::Waiting(format!("{} is going through the cluster's objects.", self.name_of(key)));
                }
                Some(faults) if !faults.is_empty() => {
                    return Progress::Waiting(format!("{}.", message_tail(&faults[0])));
                }
                Some(_) => {}
            }
        }
        self.take_next_rotation_step(rotation, context)
    }

    fn take_next_rotation_step(&mut self, mut rotation: Rotation, context: &mut Context<'_>) -> Progress {
        use RotationStep as S;
        if rotation.step == S::Dropping {
            self.end_untrusted_kubeconfigs(context);
        }
        let since = context.now;
        let order = [
            S::Trusting,
            S::AwaitingPods { since },
            S::Signing,
            S::EncryptingAgain,
            S::RenewingStoredTokens,
            S::RenewingPodTokens,
            S::AwaitingReaders { since },
            S::Dropping,
            S::Forgetting,
        ];
        let is_earlier = |step: &S| std::mem::discriminant(step) != std::mem::discriminant(&rotation.step);
        let Some(next) = order.into_iter().skip_while(is_earlier).skip(1).find(|&step| rotation.needs(step)) else {
            self.planned_mut().rotation = None;
            return Progress::Ended(match rotation.what.includes(Rotated::Authorities) {
                _ if rotation.is_undoing => Ending::Cancelled("Every node has the earlier keys again.".into()),
                true => Ending::Done("The old keys are refused, and so are the kubeconfigs from before.".into()),
                false => Ending::Done("The old key is no longer accepted.".into()),
            });
        };
        rotation.step = next;
        self.set_rotation(rotation);
        Progress::Stepped
    }

    /// Records it, with the keys that its step wants the nodes to have.
    pub(crate) fn set_rotation(&mut self, rotation: Rotation) {
        let Rotation { from, to, .. } = rotation;
        let planned = self.planned_mut();
        let keys = planned.keys;
        planned.keys = match rotation.step {
            RotationStep::Trusting => KeysInUse { signing: from, trusted: to, ..keys },
            RotationStep::Signing => KeysInUse { signing: to, trusted: from, ..keys },
            RotationStep::RenewingPodTokens => KeysInUse { token_renewals: keys.token_renewals + 1, ..keys },
            RotationStep::Dropping => KeysInUse { signing: to, trusted: to, ..keys },
            _ => keys,
        };
        planned.rotation = Some(rotation);
    }
}
