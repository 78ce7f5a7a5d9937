//! A running Kubernetes cluster follows its definition.

use formwork_api::{
    agent::StepType,
    definition::Effect,
    formation::JoinState,
    node::spec::{Drain, Phase, VipKind},
    operation::OperationState::{Cancelled, Done, Failed, Running as Underway},
    vocabulary::{ClusterStatus, Role},
};
use formwork_core::{
    Refusal,
    diagnose::Facts,
    model::{ClusterState, JoinApproval},
    spec::fields::FIELDS,
};
use insta::assert_snapshot;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    definitions::{apply, context, export, plan},
    formation::{codes, founder, join},
    kubernetes::kubernetes,
    nodes::{LAST_WORDS, Running},
    rack::{PULL_SECRET, Rack, on, over, typed, with_vips},
};

fn max_pods(count: u32) -> Value {
    json!({"kubernetes": {"kubelet": {"maxPods": count}}})
}

fn api_flags(flags: Value) -> Value {
    json!({"kubernetes": {"api_server": {"args": flags}}})
}

fn diagnosed(cluster: &Running) -> Vec<String> {
    let facts = Facts::of_cluster(&cluster.rack.state, &context(&cluster.rack));
    facts.findings.into_iter().map(|finding| finding.summary).collect()
}

fn restarts(cluster: &Running, fields: Value) -> Vec<String> {
    let preview = plan(&cluster.rack, None, &typed(over(json!({"cluster": {"name": "demo"}}), fields))).unwrap();
    preview.restarts.iter().map(|it| format!("{}: {}", it.node, it.services.join(" "))).collect()
}

#[test]
fn a_dry_run_names_the_nodes_that_would_restart_and_their_services() {
    let cluster = Running::new();
    assert_eq!(restarts(&cluster, max_pods(200)), [1, 2, 3, 4].map(|node| format!("node-{node}: kubelet")));
    assert_eq!(
        restarts(&cluster, api_flags(json!({"v": 2}))),
        [1, 2, 3].map(|node| format!("node-{node}: kube-apiserver"))
    );
    assert!(restarts(&cluster, json!({"cluster": {"pull_secret": PULL_SECRET}})).is_empty());
    assert!(cluster.rack.state.planned().operations.is_empty());
}

#[test]
fn a_rolling_change_takes_one_node_at_a_time_across_restarts_of_the_server() {
    let mut cluster = Running::new();
    cluster.apply(max_pods(200)).unwrap();
    let mut seen = vec![cluster.revisions()];
    while cluster.last().is_running() {
        for index in 0..4 {
            cluster.rack.restart_after(0);
            cluster.step(index);
            seen.push(cluster.revisions());
        }
    }
    seen.dedup();
    assert_eq!(seen, [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]);
    assert_eq!((cluster.states(), &cluster.spec(3).config.kubelet["maxPods"]), (vec![Done], &json!(200)));
    cluster.apply(max_pods(200)).unwrap();
    assert_eq!(cluster.states(), [Done], "the same file again does nothing");
}

#[test]
fn a_flag_that_stops_the_api_server_is_taken_back_in_its_own_words_and_not_tried_again_unasked() {
    let mut cluster = Running::new();
    cluster.apply(api_flags(json!({"--bad": true}))).unwrap();
    assert_eq!(cluster.spec(1).config.args.len(), 0, "only the first node gets it");
    cluster.finish();
    assert_eq!((cluster.states(), cluster.revisions()), (vec![Failed], vec![0; 4]));
    assert_eq!(cluster.last().message, format!("On node-1, {LAST_WORDS}. Every node has its earlier settings again."));
    assert_eq!(codes(&cluster.rack), ["CHANGE_TAKEN_BACK"]);

    cluster.apply(api_flags(json!({"--bad": true}))).unwrap();
    assert_eq!(cluster.states(), [Failed]);
    let refusal = cluster.apply(max_pods(200)).unwrap_err().to_string();
    assert!(refusal.contains("also try again the change to the arguments of kube-apiserver"), "{refusal}");
    cluster.apply(json!({"cluster": {"pull_secret": PULL_SECRET}})).unwrap();
    cluster.rack.run(ClusterState::resume_changes).unwrap();
    cluster.finish();
    cluster.apply(api_flags(json!({}))).unwrap();
    assert_eq!((cluster.states(), codes(&cluster.rack)), (vec![Failed, Failed], vec![]));
}

#[test]
fn it_waits_while_a_member_is_silent_and_says_so() {
    let mut cluster = Running::new();
    cluster.rack.machines[2].powered = false;
    cluster.steps(6);
    cluster.apply(max_pods(200)).unwrap();
    cluster.steps(100);
    assert_eq!(cluster.revisions(), [0; 4]);
    assert_eq!(cluster.last().message, "Waiting for the cluster to be healthy: node-3 is silent.");
    cluster.rack.machines[2].powered = true;
    cluster.finish();
    assert_eq!(cluster.states(), [Done]);
}

#[test]
fn what_a_node_said_before_it_was_away_does_not_count_as_health() {
    let mut cluster = Running::new();
    cluster.rack.machines[2].powered = false;
    cluster.steps(6);
    cluster.apply(max_pods(200)).unwrap();
    cluster.rack.machines[2].powered = true;
    cluster.rack.poll(2);
    assert_eq!(cluster.revisions(), [0; 4]);
    cluster.step(2);
    assert_eq!(cluster.revisions(), [1, 0, 0, 0]);
}

#[test]
fn a_node_that_dies_in_its_turn_has_the_change_taken_back() {
    let mut cluster = Running::new();
    cluster.apply(max_pods(200)).unwrap();
    cluster.rack.machines[0].powered = false;
    cluster.steps(130);
    assert_eq!((cluster.states(), cluster.revisions()), (vec![Failed], vec![0; 4]));
    assert!(cluster.last().message.starts_with("node-1 was not healthy within 5 minutes: node-1 is silent"));
}

#[test]
fn a_cancelled_change_is_undone_and_one_that_is_overtaken_gives_way() {
    let mut cluster = Running::new();
    cluster.apply(max_pods(200)).unwrap();
    cluster.steps(3);
    assert_eq!(cluster.revisions()[..2], [1, 1]);
    cluster.rack.run(|state, context| state.cancel_operation(1, context)).unwrap();
    cluster.finish();
    assert_eq!((cluster.states(), cluster.revisions()), (vec![Cancelled], vec![0; 4]));

    cluster.apply(max_pods(150)).unwrap();
    cluster.steps(3);
    cluster.apply(max_pods(120)).unwrap();
    cluster.finish();
    assert_eq!(cluster.states(), [Cancelled, Cancelled, Done]);
    assert!((0..4).all(|index| cluster.spec(index).config.kubelet["maxPods"] == 120));
}

#[test]
fn live_settings_reach_every_node_at_once_with_no_operation() {
    let mut cluster = Running::new();
    let registries =
        json!({"Docker.io": {"mirrors": ["https://mirror.example.com/"], "username": "me", "password": "hunter2\n"}});
    let changes = [
        json!({"cluster": {"pull_secret": PULL_SECRET}}),
        json!({"cluster": {"schedulable_control_planes": true}}),
        json!({"hosts": [{"name": "node-4", "labels": {"zone": "b"}}]}),
        json!({"kubernetes": {"registries": registries}}),
        json!({"manifests": [{"name": "a.yaml", "content": "{apiVersion: v1, kind: Namespace, metadata: {name: a}}"}]}),
    ];
    for change in changes {
        let generation = cluster.spec(0).generation;
        let preview =
            plan(&cluster.rack, None, &typed(over(json!({"cluster": {"name": "demo"}}), change.clone()))).unwrap();
        assert!(preview.alters_cluster && preview.changes.iter().all(|it| it.effect == Some(Effect::Live)), "{change}");
        assert!(!json!(preview.changes).to_string().contains("hunter2"));
        cluster.apply(change.clone()).unwrap();
        assert_eq!(cluster.spec(0).generation, generation + 1, "{change}");
    }
    let spec = cluster.spec(1);
    assert!(cluster.states().is_empty() && spec.pull_secret.is_some());
    assert!(spec.cluster.members.iter().all(|member| member.schedulable));
    assert_eq!(spec.cluster.members[3].labels["zone"], "b");
    let docker = &spec.registries["docker.io"];
    assert_eq!(
        (&*docker.mirrors[0], &*docker.login.as_ref().unwrap().password),
        ("https://mirror.example.com", "hunter2")
    );

    cluster.apply(json!({"cluster": {"schedulable_control_planes": false}})).unwrap();
    assert_eq!(
        Vec::from_iter(cluster.spec(0).cluster.members.iter().map(|it| it.schedulable)),
        [false, false, false, true]
    );
    cluster.rack.update_host(3, json!({"node_labels": []})).unwrap();
    assert!(cluster.spec(0).cluster.members[3].labels.is_empty());
    let generation = cluster.spec(0).generation;
    cluster.steps(3);
    assert_eq!(cluster.spec(0).generation, generation, "reports alone change no spec");
}

#[test]
fn what_is_fixed_or_would_do_harm_is_refused_by_name_all_at_once() {
    let mut cluster = Running::new();
    let refusal = cluster.apply(json!({
        "hosts": [{"mac": "02:00:00:00:01:00", "name": "other"}, {"name": "node-2", "role": "worker"}],
        "manifests": [{"name": "a.yaml", "content": "{apiVersion: v1, kind: Secret}"}],
        "kubernetes": {
            "kubelet": {"maxPod": 5, "maxPods": 600, "port": 1},
            "containerd": {"root": "/tmp"},
            "etcd": {"args": {"data_dir": "/tmp", "initial-cluster": "x", "a=b": 1, "list": [1]}},
            "api_server": {"names": ["no good"], "oidc": {"issuer_url": "http://id.example.com"}, "audit": {"policy": {"rules": []}}},
            "registries": {"../etc": {}, "r.example.com:5000": {"username": "me", "mirrors": ["https://a:hunter2@m.example.com"]}},
        },
    }));
    assert_snapshot!(refusal.unwrap_err());
    let fixed =
        json!({"cluster": {"domain": "example.org", "control_planes": 5, "service_networks": ["172.31.0.0/16"]}});
    assert_snapshot!(cluster.apply(fixed).unwrap_err());
    let refusal = cluster.rack.update(json!({"base_dns_domain": "example.org"})).unwrap_err().to_string();
    assert!(refusal.starts_with("base_dns_domain: cannot change now that demo is installed"), "{refusal}");
    cluster.rack.update(json!({"http_proxy": "http://proxy.example.com:3128"})).unwrap();
    assert_eq!(cluster.last().title, "change the proxy");
}

#[test]
fn the_api_moves_to_a_proven_vip_and_answers_wherever_a_node_looks_for_it() {
    let mut cluster = Running::new();
    cluster.apply(json!({"cluster": {"vips": {"api": ["192.0.2.110"], "ingress": ["192.0.2.111"]}}})).unwrap();
    assert_eq!(cluster.spec(0).cluster.vips[1].address.to_string(), "192.0.2.101", "not before it is proven");
    while cluster.rack.state.planned().running().next().is_some() {
        for index in 0..4 {
            cluster.step(index);
            let layouts: Vec<_> = (0..4).map(|index| cluster.spec(index).cluster).collect();
            for used in layouts.iter().map(|layout| &layout.api_host) {
                let holds = |layout: &&formwork_api::node::spec::ClusterLayout| {
                    layout.vips.iter().any(|vip| vip.kind == VipKind::Api && vip.address.to_string() == *used)
                };
                let holders: Vec<_> = layouts[..3].iter().filter(holds).collect();
                assert!(!holders.is_empty() && holders.iter().all(|layout| layout.api_aliases.contains(used)));
            }
            assert!(!codes(&cluster.rack).contains(&"VIP_NOT_HELD".into()) || cluster.states().len() == 2);
        }
    }
    assert_eq!((cluster.states(), cluster.rack.state.api_url()), (vec![Done; 4], "https://192.0.2.110:6443".into()));
    let layout = cluster.spec(2).cluster;
    assert_eq!(Vec::from_iter(layout.vips.iter().map(|vip| vip.address.to_string())), ["192.0.2.110", "192.0.2.111"]);
    assert!(!layout.api_aliases.contains(&"192.0.2.100".into()));
}

#[test]
fn a_vip_that_is_taken_is_never_held() {
    let mut cluster = Running::new();
    for (address, words) in [("192.0.2.12", "is an address of node-2"), ("192.0.2.100", "is the API VIP too")] {
        let refusal = cluster.apply(json!({"cluster": {"vips": {"ingress": [address]}}})).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    let answered = json!([["mgmt", "192.0.2.50", "02:00:00:00:00:99"]]);
    cluster.rack.machines[0].twist = on(StepType::LinkTrial, move |report| report["answered"] = answered.clone());
    cluster.apply(json!({"cluster": {"vips": {"ingress": ["192.0.2.50"]}}})).unwrap();
    cluster.finish();
    assert!(
        cluster.last().message.starts_with("192.0.2.50 is in use: 02:00:00:00:00:99"),
        "{}",
        cluster.last().message
    );
    assert_eq!(cluster.spec(3).cluster.vips[1].address.to_string(), "192.0.2.101");
    assert_eq!(codes(&cluster.rack), ["VIPS_REFUSED"]);
}

#[test]
fn workers_become_control_plane_nodes_one_at_a_time() {
    let mut cluster = Running::installed(3, 3, with_vips(json!({})));
    let roles =
        json!({"hosts": [{"name": "node-4", "role": "control-plane"}, {"name": "node-5", "role": "control-plane"}]});
    cluster.apply(roles).unwrap();
    let phases = |cluster: &Running| {
        [3, 4].map(|index| cluster.spec(index).control_plane.map(|_| cluster.spec(0).cluster.members[index].phase))
    };
    assert_eq!(phases(&cluster), [Some(Phase::Joining), None]);
    let refusal = cluster.rack.update_host(5, json!({"host_role": "master"})).unwrap_err().to_string();
    assert!(refusal.contains("would be a sixth"), "{refusal}");
    cluster.finish();
    assert_eq!((phases(&cluster), cluster.rack.state.cluster().control_plane_count()), ([Some(Phase::Settled); 2], 5));
    assert!(!cluster.spec(3).founding && !cluster.spec(0).cluster.members[3].schedulable);
}

#[test]
fn the_founders_file_goes_on_applying_after_the_cluster_has_grown() {
    let mut rack = founder();
    (0..2).for_each(|_| _ = join(&mut rack, "control-plane"));
    for count in [1, 3] {
        let file = typed(json!({"cluster": {"name": "demo", "control_planes": count}, "infra_env": false}));
        assert!(plan(&rack, None, &file).unwrap().changes.is_empty());
    }
    assert_eq!(
        (rack.state.cluster().spec.control_plane_count, export(&rack, None).cluster.control_planes),
        (1, Some(3))
    );
}

#[test]
fn before_the_install_the_size_and_the_version_can_change() {
    let mut rack = Rack::of(3, kubernetes(with_vips(json!({}))));
    apply(&mut rack, json!({"cluster": {"control_planes": 1}})).unwrap();
    rack.rounds();
    assert_eq!(
        (rack.status(), rack.state.with_role(Role::Master).count()),
        (ClusterStatus::Ready, 1),
        "{}",
        rack.info()
    );
    let vips = json!({"api": ["192.0.2.100"], "ingress": ["192.0.2.101"]});
    apply(&mut rack, json!({"cluster": {"control_planes": 3, "vips": vips}})).unwrap();
    rack.rounds();
    assert_eq!(
        (rack.status(), rack.state.with_role(Role::Master).count()),
        (ClusterStatus::Ready, 3),
        "{}",
        rack.info()
    );

    let refusal = apply(&mut rack, json!({"cluster": {"version": "4.20"}})).unwrap_err().to_string();
    assert!(refusal.contains("between OpenShift and Kubernetes"), "{refusal}");
    let mut rack = Rack::new(json!({}));
    apply(&mut rack, json!({"cluster": {"version": "4.14"}})).unwrap();
    assert_eq!(rack.state.cluster().release_image, "quay.io/example/release:4.14.1");
}

fn enrol(cluster: &mut Running, index: usize, approval: JoinApproval) -> Result<(), Refusal> {
    let arrival = cluster.rack.arrival(index);
    cluster.rack.run(|state, context| state.enrol(&arrival, approval, context))
}

#[test]
fn an_enrolled_host_joins_as_a_worker_or_as_its_entry_says_and_an_unapproved_one_waits() {
    let mut cluster = Running::new();
    cluster.apply(json!({"hosts": [{"name": "node-6", "role": "control-plane", "labels": {"zone": "c"}}]})).unwrap();
    for approval in [JoinApproval::Beforehand, JoinApproval::Beforehand, JoinApproval::Awaited] {
        let index = cluster.rack.plug_in(json!({}));
        enrol(&mut cluster, index, approval).unwrap();
    }
    cluster.steps(8);
    let states = [4, 5, 6].map(|index| cluster.rack.host(index).join_state().unwrap());
    assert_eq!(states, [JoinState::Joined, JoinState::Joined, JoinState::Waiting]);
    assert!(cluster.spec(4).control_plane.is_none() && cluster.spec(5).control_plane.is_some());
    let layout = cluster.spec(0).cluster;
    assert_eq!(layout.member("node-6").unwrap().labels["zone"], "c");
}

#[test]
fn a_removed_member_is_in_no_list_and_no_diagnosis_and_does_not_come_back_by_itself() {
    let mut cluster = Running::installed(3, 2, with_vips(json!({})));
    let key = cluster.rack.machines[4].key;
    cluster.rack.machines[4].powered = false;
    cluster.steps(12);
    let findings = |rack: &Rack| Facts::of_cluster(&rack.state, &context(rack)).findings.len();
    assert_eq!(findings(&cluster.rack), 1);
    cluster.rack.run(|state, context| state.remove_member(key, Drain::Patient, context)).unwrap();
    cluster.finish();
    cluster.rack.restart_after(0);
    cluster.steps(12);
    let state = &cluster.rack.state;
    assert_eq!((state.hosts.len(), state.member_views(cluster.rack.now).len(), findings(&cluster.rack)), (4, 4, 0));

    cluster.rack.machines[4].powered = true;
    assert!(cluster.rack.argument(4, StepType::NodeReset).is_some());
    cluster.rack.round(4);
    let refusal = enrol(&mut cluster, 4, JoinApproval::Beforehand).unwrap_err().to_string();
    assert!(refusal.starts_with("this machine was removed from cluster demo"), "{refusal}");
}

#[test]
fn a_drained_member_stays_so_until_it_is_resumed_even_across_a_reboot() {
    let mut cluster = Running::new();
    let key = cluster.rack.machines[3].key;
    let drain = |cluster: &mut Running| cluster.rack.run(|state, context| state.drain_member(key, context)).unwrap();
    assert_eq!([drain(&mut cluster), drain(&mut cluster)], [1, 1]);
    cluster.finish();
    cluster.rack.run(|state, context| state.reboot_member(key, Drain::Patient, context)).unwrap();
    cluster.finish();
    let member = |cluster: &Running| cluster.spec(0).cluster.members.remove(3);
    assert_eq!((member(&cluster).in_maintenance, member(&cluster).reboots), (true, 1));
    assert_eq!(codes(&cluster.rack), ["NO_NODE_FOR_PODS", "IN_MAINTENANCE"]);
    assert_eq!(diagnosed(&cluster), ["No node takes pods"]);
    cluster.rack.run(|state, context| state.resume_member(key, context)).unwrap();
    assert!(!member(&cluster).in_maintenance);
}

#[test]
fn control_plane_nodes_are_drained_and_rebooted_in_turn_and_not_while_another_is_down() {
    let mut cluster = Running::new();
    cluster.rack.machines[2].powered = false;
    cluster.steps(6);
    for index in [0, 1, 1] {
        let key = cluster.rack.machines[index].key;
        cluster.rack.run(|state, context| state.reboot_member(key, Drain::Patient, context)).unwrap();
    }
    cluster.steps(3);
    assert_eq!(cluster.states(), [Underway, Underway]);
    assert_eq!(cluster.last().message, "Waiting for the control plane to be healthy: node-3 is silent.");
    cluster.rack.machines[2].powered = true;
    let mut seen = Vec::new();
    while cluster.last().is_running() {
        for index in 0..4 {
            cluster.step(index);
            let members = cluster.spec(0).cluster.members;
            seen.push([0, 1].map(|index| (members[index].in_maintenance, members[index].reboots)));
        }
    }
    seen.retain(|it| it[0].0 || it[1].0);
    seen.dedup();
    assert_eq!(
        seen,
        [[(true, 0), (false, 0)], [(true, 1), (false, 0)], [(false, 1), (true, 0)], [(false, 1), (true, 1)]]
    );
}

#[test]
fn no_flag_can_replace_the_authoriser_that_refuses_revoked_kubeconfigs() {
    for flag in ["authorization-mode", "--authorization_config"] {
        let refusal = Running::new().apply(api_flags(json!({flag: "x"}))).unwrap_err().to_string();
        assert!(refusal.contains("is Formwork's own to set"), "{refusal}");
    }
}

#[test]
fn an_empty_map_clears_all_that_is_inside_it() {
    let of_api_server = json!({"args": {"v": 2}, "names": ["k8s.example.com"], "audit": {"max_files": 2}});
    for (set, cleared) in [
        (json!({"cluster": {"proxy": {"http": "http://192.0.2.1:3128"}}}), json!({"cluster": {"proxy": {}}})),
        (json!({"cluster": {"ignored_checks": {"hosts": ["all"]}}}), json!({"cluster": {"ignored_checks": {}}})),
        (json!({"kubernetes": {"etcd": {"args": {"snapshot-count": 5}}}}), json!({"kubernetes": {"etcd": {}}})),
        (json!({"kubernetes": {"api_server": of_api_server}}), json!({"kubernetes": {"api_server": {}}})),
        (max_pods(200), json!({"kubernetes": {}})),
    ] {
        let mut cluster = Running::new();
        let spec = |cluster: &Running| cluster.rack.state.cluster().spec.clone();
        let before = spec(&cluster);
        cluster.apply(set).unwrap();
        assert!(spec(&cluster) != before);
        cluster.apply(cleared.clone()).unwrap();
        assert!(spec(&cluster) == before, "{cleared}");
    }
}

#[test]
fn what_a_node_would_pass_over_or_lose_is_refused() {
    let mut cluster = Running::new();
    let labelled = json!({"hosts": [{"name": "node-4", "labels": {"kubernetes.io/hostname": "other"}}]});
    for (fields, because) in [
        (json!({"kubernetes": {"containerd": {"debgu": {"level": "warn"}}}}), "did you mean debug"),
        (json!({"kubernetes": {"kubelet": {"maxPods": "lots"}}}), "must be a whole number"),
        (labelled, "kubernetes.io/hostname says what the node is"),
        (json!({"hosts": [{"name": "node-4", "mac": "02:00:00:00:99:00"}]}), "which has 02:00:00:00:04:00"),
    ] {
        let refusal = cluster.apply(fields).unwrap_err().to_string();
        assert!(refusal.contains(because), "{refusal}");
    }
    let mut single = Running::installed(1, 0, json!({}));
    let refusal = single.apply(json!({"cluster": {"control_planes": 3}})).unwrap_err().to_string();
    assert!(refusal.contains("cluster.control_planes") && !refusal.contains("platform"), "{refusal}");
}

#[test]
fn manifests_are_pending_until_the_speaker_has_judged_them_and_a_refused_one_is_diagnosed() {
    let mut cluster = Running::new();
    let judge = |cluster: &mut Running, faults: Value| {
        let mut report = cluster.work(0).unwrap();
        report["facts"]["manifests_judged_in"] = report["generation"].clone();
        report["facts"]["manifest_faults"] = faults;
        cluster.deliver(0, &report);
    };
    let status = |cluster: &Running| json!(cluster.rack.state.manifests_status(cluster.rack.now));
    judge(&mut cluster, json!([]));
    assert_eq!(status(&cluster), json!({"pending": false, "faults": []}));
    let manifest = json!({"name": "a.yaml", "content": "{apiVersion: v1, kind: Namespace, metadata: {name: a}}"});
    cluster.apply(json!({"manifests": [manifest]})).unwrap();
    assert_eq!(status(&cluster), json!({"pending": true, "faults": []}));
    judge(&mut cluster, json!(["a.yaml: no good"]));
    assert_eq!(status(&cluster), json!({"pending": false, "faults": ["a.yaml: no good"]}));
    assert_eq!(diagnosed(&cluster), ["A manifest is not applied"]);
}

#[test]
fn the_only_worker_is_kept_while_it_lives_and_can_be_removed_once_it_is_dead() {
    let mut cluster = Running::new();
    let key = cluster.rack.machines[3].key;
    let remove =
        |cluster: &mut Running| cluster.rack.run(|state, context| state.remove_member(key, Drain::Patient, context));
    assert!(remove(&mut cluster).unwrap_err().to_string().contains("--schedulable-control-planes true"));
    cluster.rack.machines[3].powered = false;
    cluster.steps(12);
    remove(&mut cluster).unwrap();
    cluster.finish();
    assert_eq!(diagnosed(&cluster), ["No node takes pods"]);
}

#[test]
fn a_machine_that_waits_for_approval_gets_its_entrys_name_and_labels_but_not_its_role() {
    let mut cluster = Running::new();
    let entry = json!({"mac": "02:00:00:00:05:00", "name": "late", "role": "control-plane", "labels": {"zone": "c"}});
    cluster.apply(json!({"hosts": [entry]})).unwrap();
    let index = cluster.rack.plug_in(json!({}));
    enrol(&mut cluster, index, JoinApproval::Awaited).unwrap();
    cluster.steps(2);
    let host = cluster.rack.host(index);
    assert_eq!((&*host.name(), &*host.settings.labels["zone"], host.role), ("late", "c", Role::Worker));
}

#[test]
fn a_failed_join_is_not_answered_with_a_reset_of_the_cluster() {
    let mut cluster = Running::new();
    let index = cluster.rack.plug_in(json!({}));
    enrol(&mut cluster, index, JoinApproval::Beforehand).unwrap();
    let mut report = loop {
        cluster.rack.now += SignedDuration::from_secs(1);
        (0..index).for_each(|member| cluster.step(member));
        if let Some(report) = cluster.work(index) {
            break report;
        }
    };
    report["stage"] = json!("Starting installation");
    report["failure"] = json!({"step": "fetch the release", "cause": "it is gone"});
    cluster.deliver(index, &report);
    let findings = Facts::of_cluster(&cluster.rack.state, &context(&cluster.rack)).findings;
    assert!(matches!(&findings[..], [only] if only.advice.contains("member remove node-5")), "{findings:?}");
}

#[test]
fn the_kubernetes_section_is_exported_as_it_was_given() {
    let section = json!({
        "kubelet": {"maxPods": 200},
        "api_server": {
            "args": {"v": "2"},
            "names": ["k8s.example.com"],
            "oidc": {"issuer_url": "https://id.example.com", "client_id": "k8s"},
            "audit": {"max_files": 3},
        },
        "kube_proxy": {"args": {"v": "4"}},
        "containerd": {"debug": {"level": "debug"}},
        "registries": {"docker.io": {"mirrors": ["https://mirror.example.com"]}},
    });
    let mut rack = Rack::new(kubernetes(json!({})));
    apply(&mut rack, json!({"kubernetes": section})).unwrap();
    assert_eq!(json!(export(&rack, None).kubernetes), section);
    let refusal = apply(&mut Rack::new(json!({})), json!({"kubernetes": section})).unwrap_err().to_string();
    assert!(refusal.starts_with("kubernetes: is only for Kubernetes"), "{refusal}");
}

#[test]
fn the_manual_has_the_table_of_fields() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/changes.md")).unwrap();
    let row = |field: &formwork_core::spec::fields::Field| {
        format!("| `{}` | {} | {} |\n", field.key.replace("hosts.", "hosts[]."), field.effect, field.remark)
            .replace("|  |", "| |")
    };
    let table: String = FIELDS.iter().map(row).collect();
    assert!(manual.contains(&table), "docs/changes.md must have:\n{table}");
}
