//! The planner under lost, late and repeated reports, dying nodes, restarts of the server and impatient users.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::node::spec::{Drain, NodeSpec, Phase};
use formwork_core::model::{ClusterState, JoinApproval};
use jiff::SignedDuration;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    nodes::{Running, demands, spec_of},
    properties::seeded,
    rack::with_vips,
};

const MOST_MACHINES: usize = 7;

#[derive(Clone, Debug)]
enum Move {
    Report(usize),
    LoseReport(usize),
    /// One of all the reports that were ever made arrives, for the first time or again.
    Replay(usize),
    /// Every node that is on works and reports for this many rounds.
    Wait(usize),
    Kill(usize),
    Revive(usize),
    RestartServer,
    Apply(usize),
    Enrol,
    Promote(usize),
    Remove(usize),
    Reboot(usize),
    Cancel(usize),
    Resume,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let node = || 0..MOST_MACHINES;
    let one = prop_oneof![
        8 => node().prop_map(Move::Report),
        2 => node().prop_map(Move::LoseReport),
        4 => any::<usize>().prop_map(Move::Replay),
        4 => prop_oneof![8 => 1_usize..4, 1 => Just(8)].prop_map(Move::Wait),
        1 => node().prop_map(Move::Kill),
        2 => node().prop_map(Move::Revive),
        1 => Just(Move::RestartServer),
        3 => (0_usize..6).prop_map(Move::Apply),
        1 => Just(Move::Enrol),
        2 => node().prop_map(Move::Promote),
        1 => node().prop_map(Move::Remove),
        2 => node().prop_map(Move::Reboot),
        1 => any::<usize>().prop_map(Move::Cancel),
        1 => Just(Move::Resume),
    ];
    prop::collection::vec(one, 10..50)
}

fn change(number: usize) -> Value {
    let api_flags = |flags: Value| json!({"kubernetes": {"api_server": {"args": flags}}});
    match number {
        0 => api_flags(json!({"bad": 1})),
        1 => api_flags(json!({})),
        2 => json!({"kubernetes": {"kubelet": {"maxPods": 50}}}),
        3 => json!({"kubernetes": {"etcd": {"args": {"log-level": "warn"}}}}),
        4 => json!({"cluster": {"vips": {"api": ["192.0.2.110"]}}}),
        _ => json!({"cluster": {"proxy": {"http": "http://proxy.example.com"}}}),
    }
}

struct Trial {
    cluster: Running,
    sent: Vec<(usize, Value)>,
    /// The control-plane nodes' specs, as they were at the last look.
    specs: BTreeMap<usize, NodeSpec>,
}

fn phase(spec: &NodeSpec) -> Phase {
    spec.cluster.member(&spec.name).unwrap().phase
}

impl Trial {
    fn report(&mut self, index: usize) {
        let report = self.cluster.work(index);
        self.check();
        if let Some(report) = report {
            self.cluster.deliver(index, &report);
            self.sent.push((index, report));
            self.check();
        }
    }

    fn wait(&mut self, rounds: usize) {
        for _ in 0..rounds {
            // Short of a node's silence, and eight of them are a step towards every timeout.
            self.cluster.rack.now += SignedDuration::from_secs(15);
            (0..self.cluster.rack.machines.len()).for_each(|index| self.report(index));
        }
    }

    fn make(&mut self, next: Move) {
        let rack = &mut self.cluster.rack;
        let count = rack.machines.len();
        let key = |index: usize| rack.machines[index % count].key;
        // A command may well be refused, and then changes nothing.
        match next {
            Move::Report(index) => self.report(index % count),
            Move::LoseReport(index) => {
                let report = self.cluster.work(index % count);
                self.sent.extend(report.map(|report| (index % count, report)));
            }
            Move::Replay(which) if !self.sent.is_empty() => {
                let (index, report) = self.sent[which % self.sent.len()].clone();
                self.cluster.deliver(index, &report);
            }
            Move::Replay(_) => {}
            Move::Wait(rounds) => self.wait(rounds),
            Move::Kill(index) => rack.machines[index % count].powered = false,
            Move::Revive(index) => {
                // It boots with whatever its spec is by then.
                if !std::mem::replace(&mut rack.machines[index % count].powered, true) {
                    self.cluster.nodes[index % count].met = None;
                    self.report(index % count);
                }
            }
            Move::RestartServer => rack.restart_after(0),
            Move::Apply(number) => _ = self.cluster.apply(change(number)),
            Move::Enrol if count < MOST_MACHINES => {
                let index = rack.plug_in(json!({}));
                let arrival = rack.arrival(index);
                rack.run(|state, context| state.enrol(&arrival, JoinApproval::Beforehand, context)).unwrap();
                self.report(index);
            }
            Move::Enrol => {}
            Move::Promote(index) => _ = rack.update_host(index % count, json!({"host_role": "master"})),
            Move::Remove(index) => {
                let key = key(index);
                _ = rack.run(|state, context| state.remove_member(key, Drain::Patient, context));
            }
            Move::Reboot(index) => {
                let key = key(index);
                _ = rack.run(|state, context| state.reboot_member(key, Drain::Patient, context));
            }
            Move::Cancel(which) => {
                let running: Vec<u32> = rack.state.planned().running().map(|operation| operation.id).collect();
                if let Some(&id) = running.get(which % running.len().max(1)) {
                    _ = rack.run(|state, context| state.cancel_operation(id, context));
                }
            }
            Move::Resume => rack.run(ClusterState::resume_changes).unwrap(),
        }
        self.check();
    }

    /// Whether a node that is on has something to do that takes its part of the control plane away.
    fn is_disturbed(&self, index: usize, spec: &NodeSpec) -> bool {
        let met = self.cluster.nodes.get(index).and_then(|node| node.met.as_ref());
        let has_work = met.is_some_and(|met| *met != demands(spec));
        self.cluster.rack.machines[index].powered && (has_work || phase(spec) != Phase::Settled)
    }

    /// As far as the server can know.
    fn serves(&self, index: usize) -> bool {
        let rack = &self.cluster.rack;
        rack.state.hosts.find(rack.machines[index].key).is_some_and(|entry| {
            rack.now.duration_since(entry.contact.checked_in_at) < SignedDuration::from_secs(20)
                && entry.host.reports.node.as_ref().is_some_and(|facts| facts.api)
        })
    }

    /// It goes by the specs that nodes are given, and not by the planner's own account of them.
    fn check(&mut self) {
        let rack = &self.cluster.rack;
        let mut specs: BTreeMap<usize, NodeSpec> =
            (0..rack.machines.len()).filter_map(|index| Some((index, spec_of(rack, index).ok()?))).collect();
        let members = &specs.values().next().unwrap().cluster.members;
        let addresses: BTreeSet<_> = members.iter().map(|member| member.address).collect();
        let ranges: BTreeSet<_> = members.iter().map(|member| member.pod_ranges[0]).collect();
        assert_eq!([addresses.len(), ranges.len()], [members.len(); 2], "an address or a pod range is shared");

        specs.retain(|_, spec| spec.control_plane.is_some());
        for (&index, spec) in &specs {
            let before = self.specs.get(&index);
            let is_new_work = before.is_none_or(|old| {
                demands(old) != demands(spec) || (phase(old) != phase(spec) && phase(spec) != Phase::Settled)
            });
            let was_disturbed = before.is_some_and(|old| self.is_disturbed(index, old));
            // Nothing more is lost by a change to a node that does not serve.
            if !is_new_work || was_disturbed || (before.is_some() && !self.serves(index)) {
                continue;
            }
            let mut others = specs.iter().filter(|(other, _)| **other != index);
            let disturbed =
                others.clone().find(|(other, spec)| self.is_disturbed(**other, spec) && self.serves(**other));
            assert!(disturbed.is_none(), "{} and {} are disturbed at once", spec.name, disturbed.unwrap().1.name);

            let voters: Vec<usize> =
                others.by_ref().filter(|(_, it)| phase(it) == Phase::Settled).map(|(it, _)| *it).collect();
            let serving = voters.iter().filter(|voter| self.serves(**voter)).count();
            let stops_etcd = before.is_some_and(|old| {
                let reboots = |spec: &NodeSpec| spec.cluster.member(&spec.name).unwrap().reboots;
                reboots(old) != reboots(spec) || json!(old.config.args)["etcd"] != json!(spec.config.args)["etcd"]
            });
            match phase(spec) {
                Phase::Leaving => assert!(serving * 2 > voters.len(), "{} leaves no quorum", spec.name),
                _ if stops_etcd && !voters.is_empty() => {
                    assert!(serving * 2 > voters.len() + 1, "etcd loses its quorum while {} restarts", spec.name);
                }
                _ => {}
            }
        }
        self.specs = specs;
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn it_never_plans_a_loss_of_quorum_two_disturbed_control_plane_nodes_or_a_shared_address(moves in moves()) {
        let cluster = Running::installed(3, 2, with_vips(json!({})));
        let specs = (0..3).map(|index| (index, cluster.spec(index))).collect();
        let mut trial = Trial { cluster, sent: Vec::new(), specs };
        moves.into_iter().for_each(|next| trial.make(next));

        // Once every node is on and every report arrives, all that was begun ends.
        (0..trial.cluster.rack.machines.len()).for_each(|index| trial.make(Move::Revive(index)));
        let waits_for_user = |message: &str| message.contains("third control-plane node") || message.contains("is blocked");
        for _ in 0..120 {
            let running: Vec<_> = trial.cluster.rack.state.planned().running().collect();
            if running.is_empty() || running.iter().any(|operation| waits_for_user(&operation.message)) {
                return Ok(());
            }
            trial.wait(1);
        }
        let stuck: Vec<_> = trial.cluster.rack.state.planned().running().map(|it| format!("{}: {}", it.title, it.message)).collect();
        prop_assert!(false, "{stuck:?}");
    }
}
