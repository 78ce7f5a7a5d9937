//! Seeded property tests: of the state machines under any order of events, and of the network arithmetic.

use std::net::{IpAddr, Ipv4Addr};

use formwork_api::{
    agent::StepType,
    vocabulary::{ClusterStatus as C, HostStage, HostStatus as H, Role},
};
use formwork_core::{
    Config,
    model::{ClusterState, mesh::Segment},
    network::{PodNetwork, overlap},
    value::{self, PullSecret, Version},
};
use ipnet::{IpNet, Ipv4Net};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::rack::{Rack, on, typed, with_vips};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

#[derive(Clone, Debug)]
enum Happening {
    Rounds,
    Round(usize),
    RoundTogether(Option<usize>),
    Register(usize),
    Power(usize, bool),
    Stage(usize, HostStage),
    AllDone,
    FailStep(usize, StepType, i64),
    SetRole(usize, Role),
    Delete(usize),
    Install,
    Prepared(bool),
    Cancel,
    Reset,
    Finish,
    Wait(i64),
    Restart(i64),
}

fn happening() -> impl Strategy<Value = Happening> {
    use Happening::*;
    let host = || 0..4usize;
    prop_oneof![
        12 => Just(Rounds),
        8 => Just(Install),
        8 => prop::bool::weighted(0.9).prop_map(Prepared),
        3 => Just(AllDone),
        3 => Just(Finish),
        2 => host().prop_map(Round),
        10 => prop::option::weighted(0.2, host()).prop_map(RoundTogether),
        3 => host().prop_map(Register),
        1 => (host(), any::<bool>()).prop_map(|(host, on)| Power(host, on)),
        4 => (host(), select(HostStage::ALL)).prop_map(|(host, stage)| Stage(host, stage)),
        1 => (host(), select(StepType::ALL), select(&[1, 125, 256][..])).prop_map(|(host, step, code)| FailStep(host, step, code)),
        1 => (host(), select(Role::ALL)).prop_map(|(host, role)| SetRole(host, role)),
        1 => host().prop_map(Delete),
        1 => Just(Cancel),
        1 => Just(Reset),
        2 => select(&[1, 4, 11, 45][..]).prop_map(Wait),
        2 => select(&[0, 120][..]).prop_map(Restart),
    ]
}

/// Whether a command is refused is not the point: the state must be sound either way.
fn apply(rack: &mut Rack, happening: &Happening) {
    match *happening {
        Happening::Rounds => rack.rounds(),
        Happening::Round(host) => rack.round(host),
        Happening::RoundTogether(failing) => rack.round_together(failing),
        Happening::Register(host) => drop(rack.register(host)),
        Happening::Power(host, on) => rack.machines[host].powered = on,
        Happening::Stage(host, stage) => drop(rack.report(host, stage)),
        Happening::AllDone => (0..4).for_each(|host| drop(rack.report(host, HostStage::Done))),
        Happening::FailStep(host, step, code) => drop(rack.reply(host, step, code, "it broke")),
        Happening::SetRole(host, role) => drop(rack.update_host(host, json!({"host_role": role}))),
        Happening::Delete(host) => {
            let key = rack.machines[host].key;
            drop(rack.run(|state, context| state.delete_host(key, context)));
        }
        Happening::Install => drop(rack.run(ClusterState::install)),
        Happening::Prepared(well) => rack.prepare(if well { Ok(()) } else { Err("it broke") }),
        Happening::Cancel => drop(rack.run(ClusterState::cancel)),
        Happening::Reset => drop(rack.run(ClusterState::reset)),
        Happening::Finish if rack.status() == C::Finalizing => {
            drop(rack.run(|state, context| {
                state.report_operator(&typed(json!({"name": "console", "status": "available"})), context)
            }));
            rack.upload_ingress_certificate();
        }
        Happening::Finish => {}
        Happening::Wait(minutes) => rack.wait(minutes),
        Happening::Restart(minutes) => rack.restart_after(minutes),
    }
}

fn may_follow(from: C, to: C, kubernetes: bool) -> bool {
    let waiting = |status| matches!(status, C::PendingForInput | C::Insufficient | C::Ready);
    let running = |status| matches!(status, C::Installing | C::PendingUserAction | C::Finalizing);
    match (from, to) {
        (C::Installed, _) => kubernetes && waiting(to),
        (_, C::Preparing) => from == C::Ready,
        (C::Preparing, C::Installing) | (C::Finalizing, C::Installed) | (C::Error, C::Cancelled) => true,
        (_, C::Error | C::Cancelled) => running(from),
        _ => waiting(to) || (running(from) && running(to)),
    }
}

fn check_soundness(rack: &mut Rack) -> Result<(), TestCaseError> {
    let (status, hosts) = (rack.status(), rack.statuses());
    let all = |allowed: &[H]| hosts.iter().all(|it| allowed.contains(it));
    prop_assert!(!rack.info().is_empty() && rack.state.hosts.hosts().all(|host| !host.status_info.is_empty()));
    prop_assert!(
        status != C::Ready || (all(&[H::Known]) && rack.state.with_role(Role::Master).count() == 3),
        "ready with {hosts:?}"
    );
    prop_assert!(status != C::Preparing || all(&[H::Preparing, H::PreparingSuccessful]), "preparing with {hosts:?}");
    prop_assert!(status != C::Installed || all(&[H::Installed, H::Error]), "installed with {hosts:?}");
    prop_assert!(
        status == C::Preparing || !rack.state.hosts.hosts().any(|host| host.is_preparing()),
        "{status} with {hosts:?}"
    );
    prop_assert!(
        rack.state.cluster().is_installing() || !rack.state.hosts.hosts().any(|host| host.is_installing()),
        "{status} with {hosts:?}"
    );
    prop_assert!(rack.state.hosts.hosts().filter(|host| host.bootstrap).count() <= 1);
    prop_assert_eq!(rack.state.progress().total == 100, status == C::Installed);
    prop_assert!(rack.state.deadline().is_none_or(|deadline| deadline > rack.now));

    // What was worked out step by step is what a fresh look finds, and what is stored is all that it needs.
    let findings = |state: &ClusterState| state.hosts.iter().map(|member| member.findings.to_vec()).collect::<Vec<_>>();
    let mut context = formwork_core::Context::new(rack.now, rack.up_since, &rack.config, &rack.catalog);
    let restored = ClusterState::restore(rack.records.clone(), None).unwrap();
    let mut fresh = restored.clone();
    fresh.settle(&mut context);
    prop_assert_eq!(findings(&fresh), findings(&rack.state));
    prop_assert_eq!(
        fresh.changes_since(Some(&restored)).records.into_iter().map(|(key, _)| key).collect::<Vec<_>>(),
        Vec::<String>::new()
    );
    prop_assert_eq!(fresh.cluster(), rack.state.cluster());
    Ok(())
}

fn v4_network(prefixes: std::ops::RangeInclusive<u8>) -> impl Strategy<Value = Ipv4Net> {
    (0..4096u32, prefixes)
        .prop_map(|(offset, prefix)| Ipv4Net::new(Ipv4Addr::from_bits(0xc612_0000 + offset), prefix).unwrap().trunc())
}

fn addresses(network: Ipv4Net) -> std::ops::RangeInclusive<u32> {
    network.network().to_bits()..=network.broadcast().to_bits()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_order_of_events_leaves_a_sound_state(
        kubernetes: bool,
        soft_timeouts: bool,
        happenings in prop::collection::vec(happening(), 1..40),
    ) {
        let fields = with_vips(json!({"openshift_version": if kubernetes { "1.34" } else { "4.20" }}));
        let mut rack = Rack::try_new(Config { soft_timeouts, ..Config::default() }, fields).unwrap().filled(4);
        for happening in &happenings {
            apply(&mut rack, happening);
            check_soundness(&mut rack)?;
        }
        let moves = rack.events.iter().filter(|event| event.name == "cluster_status_updated").map(|event| {
            let words: Vec<&str> = event.message.split([' ', '.']).collect();
            (words[2].parse::<C>().unwrap(), words[5].parse::<C>().unwrap())
        });
        let mut last = C::PendingForInput;
        for (from, to) in moves {
            prop_assert!(from == last && may_follow(from, to, kubernetes), "{from} to {to}, after {last}");
            last = to;
        }
        prop_assert_eq!(last, rack.status(), "every change of state has its event");
    }

    #[test]
    fn a_majority_group_is_a_full_mesh_that_no_other_host_could_join(cuts in prop::collection::vec((0..7usize, 0..7usize), 0..8)) {
        let mut rack = Rack::of(7, with_vips(json!({})));
        for from in 0..7 {
            let lost: Vec<Value> = cuts.iter().filter(|cut| cut.0 == from).map(|cut| json!(rack.machines[cut.1].key.id)).collect();
            rack.machines[from].twist = on(StepType::Connectivity, move |report| {
                report["remote_hosts"].as_array_mut().unwrap().retain(|peer| !lost.contains(&peer["host_id"]));
            });
            rack.round(from);
        }
        let group = &rack.state.mesh().groups[&Segment::Link("192.0.2.0/24".parse().unwrap())];
        let inside: Vec<usize> = (0..7).filter(|&index| group.contains(&rack.machines[index].key.id)).collect();
        let linked = |a: usize, b: usize| a == b || !(cuts.contains(&(a, b)) || cuts.contains(&(b, a)));
        let is_mesh = |set: u8| (0..7).all(|a| (0..7).all(|b| set >> a & set >> b & 1 == 0 || linked(a, b)));
        let largest = (0..128u8).filter(|&set| is_mesh(set)).map(u8::count_ones).max().unwrap() as usize;
        prop_assert!(inside.len() + 1 >= largest && inside.len() >= 3, "{inside:?}, where {largest} are possible");
        for host in 0..7 {
            prop_assert_eq!(inside.iter().all(|&other| linked(host, other)), inside.contains(&host));
            prop_assert_eq!(rack.host(host).status == H::Known, inside.contains(&host));
        }
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn networks_overlap_when_they_share_an_address(a in v4_network(20..=32), b in v4_network(20..=32)) {
        prop_assert_eq!(overlap(&a.into(), &b.into()), addresses(a).any(|address| addresses(b).contains(&address)));
    }

    #[test]
    fn a_pod_network_has_as_many_blocks_as_it_can_be_cut_into(cidr in v4_network(16..=30), host_prefix in 0..=32u8) {
        let blocks = cidr.subnets(host_prefix).map_or(0, Iterator::count);
        prop_assert_eq!(PodNetwork { cidr: IpNet::V4(cidr), host_prefix }.node_capacity(), blocks as u128);
    }

    #[test]
    fn a_vip_is_accepted_exactly_where_a_host_could_be(network in v4_network(24..=28), offset in -2..300i32) {
        let vip = IpAddr::from(Ipv4Addr::from_bits(network.network().to_bits().wrapping_add_signed(offset)));
        let (vips, user_managed) = (json!([{"ip": vip}]), json!({"type": "user-managed"}));
        let request = json!({"machine_networks": [{"cidr": network}], "api_vips": vips, "ingress_vips": vips, "load_balancer": user_managed});
        prop_assert_eq!(Rack::try_new(Config::default(), request).is_ok(), network.hosts().any(|host| vip == host));
    }

    #[test]
    fn a_parser_gives_back_what_it_would_read_again(text in r"\PC{0,12}|[ a-cA-C0-9:.,_\-\n\u{feff}]{0,24}") {
        for parse in [value::dns_name, value::host_name, value::cluster_name, value::host_or_address, value::certificates] {
            prop_assert!(parse(&text).ok().is_none_or(|parsed| parse(&parsed) == Ok(parsed)));
        }
        prop_assert!(text.parse::<Version>().ok().is_none_or(|version| version.to_string().parse() == Ok(version)));
        prop_assert!(text.parse::<value::Mac>().ok().is_none_or(|mac| mac.to_string().parse() == Ok(mac)));
        prop_assert!(PullSecret::parse(&text, &[]).is_err());
    }
}
