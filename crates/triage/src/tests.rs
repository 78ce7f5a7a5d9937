//! A model of a cluster gives each node's report for a fault. The lab tests make the same faults for real.

use formwork_api::{
    formation::Purpose,
    node::{
        spec::VipKind,
        vitals::{Activity, Check, Defect, DiskUse, FailedProbe, Failure, NodeService, ServiceState, ServiceVitals},
    },
};
use proptest::prelude::*;

use super::*;

const SHAPE: Shape =
    Shape { has_pod_network: true, uses_vrrp: true, has_storage_network: false, has_overlay_network: false };
const API_VIP: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 241));
const CONTROL_PLANE: [NodeService; 4] =
    [NodeService::Etcd, NodeService::ApiServer, NodeService::ControllerManager, NodeService::Scheduler];

struct Model {
    names: Vec<String>,
    control_planes: usize,
    vitals: Vec<Vitals>,
    presence: Vec<Presence>,
    wrong_clock: Option<usize>,
}

impl Model {
    fn new(control_planes: usize, workers: usize) -> Self {
        let count = control_planes + workers;
        let healthy = |&name: &NodeService| ServiceVitals {
            name,
            state: ServiceState::Healthy,
            detail: String::new(),
            restarts: 0,
            last_error: String::new(),
        };
        let vitals = |place: usize| Vitals {
            services: NodeService::ALL[if place < control_planes { 0 } else { 4 }..].iter().map(healthy).collect(),
            ..Vitals::default()
        };
        Self {
            names: (0..count).map(|place| format!("n{place}")).collect(),
            control_planes,
            vitals: (0..count).map(vitals).collect(),
            presence: vec![Presence::Reporting; count],
            wrong_clock: None,
        }
    }

    fn plan(&self) -> Plan {
        Plan::new(SHAPE, (0..self.names.len()).map(|place| place < self.control_planes))
    }

    /// Fails the check wherever it is made and `is_hit(from, to)`.
    fn fail(&mut self, check: Check, failure: Failure, is_hit: impl Fn(usize, usize) -> bool) -> &mut Self {
        let plan = self.plan();
        for from in 0..self.names.len() {
            for to in (0..self.names.len()).filter(|&to| plan.has(from, to, check) && is_hit(from, to)) {
                let peer = self.names[to].clone();
                let probe = FailedProbe { peer, check, failure: failure.clone(), is_lasting: true };
                self.vitals[from].failed_probes.push(probe);
            }
        }
        self
    }

    fn cut(&mut self, checks: &[Check], place: usize) -> &mut Self {
        for &check in checks {
            self.fail(check, Failure::Unanswered, |from, to| from == place || to == place);
        }
        self
    }

    fn kill(&mut self, place: usize) -> &mut Self {
        self.presence[place] = Presence::Unknown;
        self.fail(Check::Anything, Failure::Unanswered, |_, to| to == place)
    }

    fn set(&mut self, place: usize, services: &[NodeService], state: ServiceState) -> &mut Self {
        let meant = self.vitals[place].services.iter_mut().filter(|service| services.contains(&service.name));
        meant.for_each(|service| service.state = state);
        self
    }

    fn defect(&mut self, place: usize, defect: Defect) -> &mut Self {
        self.vitals[place].defects.push(defect);
        self
    }

    /// What follows from an etcd that serves nowhere.
    fn lose_api(&mut self) -> &mut Self {
        for place in 0..self.names.len() {
            for service in self.vitals[place].services.iter_mut().filter(|it| CONTROL_PLANE.contains(&it.name)) {
                service.state = if service.state.has_failed() { service.state } else { ServiceState::Unhealthy };
            }
            self.defect(place, Defect::NoApi { trouble: "does not answer".into() }).defect(place, Defect::NoServices);
        }
        self
    }

    fn faults(&self) -> Vec<Fault> {
        let member = |place: usize| Member {
            name: &self.names[place],
            address: IpAddr::from([192, 0, 2, place as u8]),
            control_plane: place < self.control_planes,
            presence: self.presence[place],
            vitals: Some(&self.vitals[place]),
            clock_fault: (self.wrong_clock == Some(place)).then(|| "it is two hours ahead".into()),
        };
        let vips = [Vip { kind: VipKind::Api, address: API_VIP }];
        let members = (0..self.names.len()).map(member).collect();
        triage(&Cluster { members, shape: SHAPE, vips: &vips, api_url: "https://192.0.2.241:6443" })
    }

    #[track_caller]
    fn only(&self) -> Fault {
        let mut faults = self.faults();
        assert_eq!(faults.len(), 1, "{faults:#?}");
        faults.remove(0)
    }
}

fn shapes() -> impl Strategy<Value = (usize, usize, usize)> {
    (prop::sample::select(vec![1_usize, 3, 5]), 2_usize..25)
        .prop_flat_map(|(control_planes, workers)| (Just(control_planes), Just(workers), 0..control_planes + workers))
}

proptest! {
    #[test]
    fn a_round_has_a_bounded_number_of_peers_and_every_member_is_watched((control_planes, workers, place) in shapes()) {
        let plan = Model::new(control_planes, workers).plan();
        let all = 0..control_planes + workers;
        let every_round = all.clone().filter(|&to| plan.turn(place, to) == Turn::EveryRound);
        prop_assert!(every_round.count() <= 4 + control_planes);
        prop_assert!(all.clone().filter(|&from| plan.has(from, place, Check::Pod)).count() >= 2);
        prop_assert!(all.clone().all(|to| plan.has(place, to, Check::Pod) == plan.has(to, place, Check::Pod)));
        prop_assert!((0..control_planes).all(|from| plan.has(from, place, Check::Kubelet)));
    }

    #[test]
    fn a_fault_of_any_member_is_put_down_to_it_alone((control_planes, workers, place) in shapes(), kind in 0..9) {
        let mut model = Model::new(control_planes, workers);
        prop_assert_eq!(model.faults(), []);
        let pods = [Check::Pod, Check::FullSize];
        let words = match kind {
            0 => (model.kill(place), "is down").1,
            1 => (model.cut(&[Check::Anything], place), "Nothing passes").1,
            2 => (model.cut(&pods, place).cut(&[Check::Tunnel], place), "4789/udp").1,
            3 => (model.cut(&pods, place).defect(place, Defect::NoForwarding).defect(place, Defect::NoServices), "forwarded").1,
            4 => (model.cut(&[Check::FullSize], place), "Full-size").1,
            5 => (model.cut(&[Check::Vrrp], place), "VRRP").1,
            6 => (model.cut(&[Check::Ping(Purpose::Mgmt), Check::Tunnel], place), "ICMP").1,
            7 => {
                model.fail(Check::Tcp(10250), Failure::Unanswered, |from, to| to == place && (from != to || control_planes == 1));
                (model.fail(Check::Kubelet, Failure::Unanswered, |from, to| to == place && from != to), "10250/tcp").1
            }
            _ => {
                model.presence[place] = Presence::Unknown;
                model.fail(Check::Pod, Failure::Unanswered, |_, to| to == place);
                (model.fail(Check::Vrrp, Failure::Unanswered, |_, to| to == place), "The agent").1
            }
        };
        let fault = model.only();
        prop_assert_eq!(&fault.hosts, &[format!("n{place}")]);
        prop_assert!(fault.summary.contains(words), "{fault:?}");
    }
}

#[test]
fn what_is_blocked_everywhere_is_one_fault_however_many_hold_a_vip() {
    let mut model = Model::new(3, 1);
    model.fail(Check::Vrrp, Failure::Unanswered, |_, _| true);
    model.vitals.iter_mut().for_each(|vitals| vitals.addresses_held.push(API_VIP));
    assert_eq!(model.only().summary, "IP protocol 112 (VRRP) is blocked between all nodes");
    model.vitals.iter_mut().for_each(|vitals| vitals.failed_probes.clear());
    assert_eq!(model.only().summary, "n0, n1, n2 and n3 each hold the api VIP 192.0.2.241");
}

#[test]
fn a_path_between_two_members_blames_neither_alone_and_only_once_it_has_lasted() {
    let mut model = Model::new(3, 2);
    model.fail(Check::Tcp(2380), Failure::Unanswered, |from, to| (from, to) == (0, 2));
    assert_eq!(model.only().summary, "Port 2380/tcp (etcd) is blocked between n0 and n2");
    model.vitals[0].failed_probes[0].is_lasting = false;
    assert_eq!(model.faults(), []);
}

#[test]
fn a_member_that_cannot_report_is_not_called_down_while_others_reach_it() {
    let mut model = Model::new(3, 1);
    model.presence[3] = Presence::Unknown;
    model.fail(Check::Anything, Failure::Unanswered, |from, to| (from, to) == (0, 3));
    assert_eq!(model.only().summary, "Nothing passes between n3 and n0");
}

#[test]
fn a_senders_own_firewall_is_not_put_down_to_those_that_it_cannot_reach() {
    let mut model = Model::new(1, 3);
    model.fail(Check::Tcp(10250), Failure::Forbidden, |from, _| from == 0);
    assert_eq!(model.only().summary, "Port 10250/tcp (kubelet) is blocked on the way out of n0");
}

#[test]
fn blocked_ports_explain_their_service_and_all_that_needs_it() {
    let mut model = Model::new(3, 1);
    for port in [2379, 2380] {
        model.fail(Check::Tcp(port), Failure::Unanswered, |_, to| to == 1);
    }
    model.set(1, &CONTROL_PLANE, ServiceState::Hung);
    assert_eq!(model.only().summary, "Port 2379/tcp (etcd) and port 2380/tcp (etcd) are blocked on n1");
}

#[test]
fn a_closed_port_is_a_firewall_only_where_its_service_is_well() {
    let mut model = Model::new(3, 1);
    model.fail(Check::Tcp(10250), Failure::Refused, |_, to| to == 3);
    assert_eq!(model.only().summary, "Port 10250/tcp (kubelet) is blocked on n3");
    assert_eq!(model.set(3, &[NodeService::Kubelet], ServiceState::Unproven).faults(), []);
    assert_eq!(
        model.set(3, &[NodeService::Kubelet], ServiceState::Exiting).only().summary,
        "kubelet on n3 keeps exiting"
    );
}

#[test]
fn a_full_disk_explains_the_service_that_it_stops_in_that_services_words() {
    let mut model = Model::new(1, 2);
    let full = Defect::DiskFull { used_for: DiskUse::Etcd, path: "/e".into(), free_bytes: 0, lacks_inodes: false };
    model.defect(0, full).set(0, &[NodeService::Etcd], ServiceState::Exiting).lose_api();
    model.vitals[0].services[0].last_error = "no space left on device".into();
    let fault = model.only();
    assert_eq!((fault.summary.as_str(), fault.operator), ("The disk with etcd's data on n0 (/e) is full", "etcd"));
    assert!(fault.evidence.contains(&"etcd on n0: no space left on device".to_owned()), "{fault:?}");
}

#[test]
fn what_a_machine_has_run_out_of_explains_its_services() {
    for (defect, summary) in [
        (Defect::MemoryShort { available_bytes: 1 << 20 }, "Host n2 has run out of memory"),
        (Defect::TooManyProcesses { most: 32_768 }, "Host n2 has run out of process ids"),
        (Defect::TooManyConnections { most: 65_536 }, "The connection table of n2 is full"),
    ] {
        let mut model = Model::new(1, 3);
        model.defect(2, defect).set(2, &[NodeService::Kubelet, NodeService::Dns], ServiceState::Exiting);
        assert_eq!(model.only().summary, summary);
    }
}

#[test]
fn a_wrong_clock_explains_its_nodes_services() {
    let mut model = Model::new(1, 3);
    model.wrong_clock = Some(2);
    model.set(2, &[NodeService::Kubelet], ServiceState::Unhealthy);
    assert_eq!(model.only().summary, "The clock of n2 is wrong");
}

#[test]
fn a_lost_quorum_is_put_down_to_the_members_that_are_out() {
    let mut model = Model::new(3, 1);
    model.set(1, &[NodeService::Etcd], ServiceState::Hung).set(2, &[NodeService::Etcd], ServiceState::Hung).lose_api();
    assert_eq!(model.only().summary, "etcd on n1 and n2 runs, and does not answer");
}

#[test]
fn no_advice_removes_a_member_that_the_quorum_needs() {
    assert!(Model::new(3, 1).kill(1).only().advice.ends_with("run `formwork member remove n1`."));
    let mut model = Model::new(3, 1);
    model.presence[1..3].fill(Presence::Silent);
    let advice = model.fail(Check::Anything, Failure::Unanswered, |_, to| to == 1 || to == 2).lose_api().only().advice;
    assert!(
        advice.contains("remove or reset no control-plane node") && advice.contains("member recover n0"),
        "{advice}"
    );
    let advice = Model::new(1, 2).kill(0).lose_api().only().advice;
    assert!(advice.contains("reset nothing") && !advice.contains("member remove"), "{advice}");
}

#[test]
fn a_silent_member_that_its_peers_hear_only_lacks_the_server() {
    let mut model = Model::new(3, 1);
    model.presence[3] = Presence::Silent;
    assert_eq!(model.only().summary, "The agent on n3 does not reach this server");
    model.presence.fill(Presence::Silent);
    assert_eq!(model.only().summary, "Every host has fallen silent");
}

#[test]
fn a_restart_on_purpose_is_no_fault_until_a_service_keeps_exiting() {
    let mut model = Model::new(1, 2);
    model.vitals[0].activity = Activity::Restarting;
    model.fail(Check::Tcp(6443), Failure::Refused, |_, to| to == 0).lose_api();
    assert_eq!(model.faults(), []);
    assert_eq!(model.set(0, &[NodeService::Etcd], ServiceState::Exiting).only().summary, "etcd on n0 keeps exiting");
    model.vitals[0].activity = Activity::Starting;
    assert_eq!(model.set(0, &[NodeService::Etcd], ServiceState::Waiting).only().summary, "n0 is starting");
}

#[test]
fn two_faults_are_two_causes() {
    let mut model = Model::new(3, 3);
    model.kill(4).set(1, &[NodeService::Dns], ServiceState::Exiting).defect(1, Defect::NoDns);
    let summaries: Vec<String> = model.faults().into_iter().map(|fault| fault.summary).collect();
    assert_eq!(summaries, ["Host n4 is down, or off the network", "coredns on n1 keeps exiting"]);
}
