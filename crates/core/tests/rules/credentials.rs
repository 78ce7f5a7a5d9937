//! Kubeconfigs, and the rotation of keys.

use formwork_api::{
    credentials::{KubeconfigRequest, KubeconfigState, Rotated, RotationRequest},
    operation::OperationState,
};
use formwork_core::{
    Refusal,
    kubernetes::NewKeys,
    model::{KeysInUse, RotationStep},
};

use crate::nodes::Running;

fn issue(running: &mut Running, id: &str, user: Option<&str>) -> Result<(), Refusal> {
    let request = KubeconfigRequest { user: user.map(Into::into), ..KubeconfigRequest::default() };
    running.rack.run(|state, context| state.issue_kubeconfig(id.into(), &request, "admin", context).map(drop))
}

fn states(running: &Running) -> Vec<KubeconfigState> {
    let state = &running.rack.state;
    state.kubeconfigs().map(|issued| state.kubeconfig_view(issued).state).collect()
}

fn rotate(running: &mut Running) -> Result<u32, Refusal> {
    running.rack.run(|state, context| {
        let keys = NewKeys { number: state.next_keys(), content: Vec::new(), is_cross_signed: true };
        state.rotate(&RotationRequest { what: Rotated::All, force: false }, keys, context)
    })
}

/// Takes a step, after which every node must accept the keys that any node signs with.
fn step(running: &mut Running) -> Vec<KeysInUse> {
    running.steps(1);
    let all: Vec<KeysInUse> = running.rack.machines.iter().map(|it| running.rack.state.keys_of(it.key)).collect();
    let accepts = |one: &KeysInUse, other: &KeysInUse| [one.signing, one.trusted].contains(&other.signing);
    assert!(all.iter().all(|one| all.iter().all(|other| accepts(one, other))), "{all:?}");
    all
}

#[test]
fn a_kubeconfig_is_revoked_only_when_every_control_plane_node_has_heard() {
    let mut running = Running::new();
    assert!(issue(&mut running, "a", Some("system:node:node-1")).is_err());
    ["a", "b"].into_iter().for_each(|id| issue(&mut running, id, None).unwrap());
    running.rack.machines[2].powered = false;
    running.rack.run(|state, context| state.revoke_kubeconfig("a", context)).unwrap();
    running.steps(10);
    assert_eq!(states(&running), [KubeconfigState::Revoking, KubeconfigState::Valid]);
    assert!(rotate(&mut running).unwrap_err().to_string().contains("node-3 is silent"));
    running.rack.machines[2].powered = true;
    running.steps(2);
    assert_eq!(states(&running), [KubeconfigState::Revoked, KubeconfigState::Valid]);
    assert_eq!(running.spec(2).control_plane.unwrap().revoked_kubeconfigs, ["a"]);
}

#[test]
fn a_rotation_locks_no_node_out_wherever_it_is_cancelled() {
    for cancelled_after in (0..80).step_by(9) {
        let mut running = Running::new();
        issue(&mut running, "a", None).unwrap();
        running.steps(1);
        let id = rotate(&mut running).unwrap();
        assert_eq!(rotate(&mut running).unwrap(), id);
        (0..cancelled_after).for_each(|_| drop(step(&mut running)));
        let is_cancelled = running.rack.run(|state, context| state.cancel_operation(id, context)).is_ok();
        for _ in 0..200 {
            if running.rack.state.planned().running().next().is_some() {
                step(&mut running);
            }
        }
        let keys = step(&mut running);
        let (number, ending, kubeconfig) = match is_cancelled {
            true => (0, OperationState::Cancelled, KubeconfigState::Valid),
            false => (1, OperationState::Done, KubeconfigState::Ended),
        };
        assert!(keys.iter().flat_map(KeysInUse::numbers).all(|it| it == number), "{cancelled_after}: {keys:?}");
        assert_eq!(running.rack.state.operation(id).unwrap().state, ending);
        assert_eq!(states(&running), [kubeconfig]);
    }
}

#[test]
fn a_rotations_rolling_change_is_cancelled_only_as_the_rotation_is() {
    let cancel_rollout_at = |step: RotationStep| {
        let mut running = Running::new();
        let id = rotate(&mut running).unwrap();
        // One node at a time, since a whole step can finish a change that restarts nothing.
        for index in (0..4).cycle() {
            if running.rack.state.planned().rotation.as_ref().unwrap().step == step {
                break;
            }
            running.rack.now += jiff::SignedDuration::from_secs(1);
            running.step(index);
        }
        let rollout = running.last().id;
        assert_ne!(rollout, id);
        let outcome = running.rack.run(|state, context| state.cancel_operation(rollout, context));
        running.finish();
        (outcome.map_err(|refusal| refusal.to_string()), running.rack.state.planned().operation(id).unwrap().state)
    };
    assert_eq!(cancel_rollout_at(RotationStep::Signing), (Ok(()), OperationState::Cancelled));
    let (outcome, state) = cancel_rollout_at(RotationStep::Dropping);
    assert!(outcome.unwrap_err().contains("too late") && state == OperationState::Done);
}
