//! Begins and cancels the rotation of a cluster's keys. The server makes them, and the planner carries it on.

use formwork_api::{
    credentials::{Rotated, RotationRequest},
    vocabulary::Severity,
};

use crate::{
    Context, Refusal, file,
    model::{ClusterState, HostKey, KeySet, KeysInUse, Rotation, RotationStep, Work},
};

const ROTATION_REFUSED: &str = "ROTATION_REFUSED";

/// A whole set of keys, of which a rotation uses those that it renews.
pub struct NewKeys {
    /// From [`ClusterState::next_keys`].
    pub number: u32,
    pub content: Vec<u8>,
    /// Whether the present CA could sign the new one.
    pub is_cross_signed: bool,
}

impl ClusterState {
    pub fn next_keys(&self) -> u32 {
        self.planned().last_keys + 1
    }

    /// Those that the node's spec has.
    pub fn keys_of(&self, key: HostKey) -> KeysInUse {
        self.seat_of(key).map_or(self.planned().keys, |seat| self.settings_of(seat.revision).keys)
    }

    /// The numbers of all that any node has or is to have.
    pub fn keys_in_use(&self) -> impl Iterator<Item = u32> {
        let planned = self.planned();
        planned.revisions.values().map(|settings| settings.keys).chain([planned.keys]).flat_map(|keys| keys.numbers())
    }

    /// Gives the operation's id, which is that of the earlier one if the same keys are being rotated already.
    pub fn rotate(
        &mut self,
        request: &RotationRequest,
        keys: NewKeys,
        context: &mut Context<'_>,
    ) -> Result<u32, Refusal> {
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        let name = self.cluster().name.clone();
        let refuse = |fault: String| Err(Refusal::declined(ROTATION_REFUSED, fault));
        let running = self.planned().running().find(|operation| matches!(operation.work, Work::Rotate { .. }));
        match (&self.planned().rotation, running.map(|operation| operation.id)) {
            (Some(earlier), Some(id)) if earlier.what == request.what && !earlier.is_undoing => {
                if let Some(rotation) = &mut self.planned_mut().rotation {
                    rotation.awaits_pods &= !request.force;
                }
                return Ok(id);
            }
            (Some(earlier), Some(id)) => {
                return refuse(format!("operation {id} is to {}: wait for it", earlier.title()));
            }
            (Some(_), None) => {
                return refuse(format!("an earlier rotation has stopped: run `formwork cluster resume {name}`"));
            }
            (None, _) => {}
        }
        if self.planned().held_back.is_some() {
            return refuse(
                "it would also try again the settings that were taken back: correct or clear them first".into(),
            );
        }
        if let Some((host, _)) = self.in_turn_order().into_iter().find(|(host, _)| !self.is_heard(host, context.now)) {
            let host = host.name();
            return refuse(format!(
                "{host} is silent, and would be locked out: start it, or run `formwork member remove {host}`"
            ));
        }
        if keys.number != self.next_keys() {
            return refuse("another rotation has come between: run it again".into());
        }

        let what = request.what;
        let from = self.planned().keys.signing;
        let next = |kind: Rotated, present: u32| if what.includes(kind) { keys.number } else { present };
        let to = KeySet {
            authorities: next(Rotated::Authorities, from.authorities),
            service_account: next(Rotated::ServiceAccountKey, from.service_account),
            encryption: next(Rotated::EncryptionKey, from.encryption),
        };
        let awaits_pods = what.includes(Rotated::Authorities) && !keys.is_cross_signed && !request.force;
        let rotation = Rotation { what, from, to, step: RotationStep::Trusting, awaits_pods, is_undoing: false };
        let title = rotation.title();
        context.put_file(file::rotated_keys(keys.number), keys.content);
        self.planned_mut().last_keys = keys.number;
        self.set_rotation(rotation);
        Ok(self.begin_operation(title, Work::Rotate { worker: None }, context))
    }

    /// Turns it into a rotation back to the earlier keys. Tells whether there was still time for that.
    pub(super) fn undo_rotation(&mut self, context: &mut Context<'_>) -> bool {
        let Some(rotation) = self.planned().rotation.clone().filter(|rotation| !rotation.is_undoing) else {
            return true;
        };
        let step = match rotation.step {
            RotationStep::Dropping | RotationStep::Forgetting => return false,
            RotationStep::Trusting | RotationStep::AwaitingPods { .. } => RotationStep::Dropping,
            _ => RotationStep::Signing,
        };
        context.cluster_event(self.id(), "rotation_undone", Severity::Info, "The rotation is being undone.");
        self.set_rotation(Rotation { from: rotation.to, to: rotation.from, step, is_undoing: true, ..rotation });
        true
    }
}
