//! Cordoning, draining, rebooting and promoting a node.

use super::{WORKER, containers, node, processes};
use crate::{
    rig::{Rig, condition, eventually, holds},
    workload,
};

pub fn a_cordoned_node_gives_up_the_ingress_vip(rig: &Rig) {
    let vip = rig.open().family().ingress_vips()[0];
    let first = rig.holder(vip);
    rig.kubectl(&format!("cordon {first}")).unwrap();
    eventually("another node holds it", || holds(rig.holder(vip) != first, &first));
    rig.kubectl(&format!("uncordon {first}")).unwrap();
}

pub fn a_node_is_drained_rebooted_and_resumed(rig: &Rig) {
    let lab = rig.open();
    let vips = [lab.family().api_vips()[0], lab.family().ingress_vips()[0]];
    let host = rig.holder(vips[0]);
    let is_cordoned = |host: &str| node(rig, host).map(|found| found["spec"]["unschedulable"] == true);
    let overrides = format!(r#"{{"spec":{{"nodeName":"{host}","terminationGracePeriodSeconds":1}}}}"#);
    rig.kubectl(&format!(
        "run tenant --image localhost/busybox:test --overrides '{overrides}' -- /bin/busybox sleep 1000"
    ))
    .unwrap();
    rig.kubectl(&format!("cordon {WORKER}")).unwrap();

    rig.formwork(&format!("host drain {host}")).unwrap();
    assert!(is_cordoned(&host).unwrap());
    assert!(rig.kubectl("get pod tenant").unwrap_err().contains("NotFound"));
    assert!(vips.iter().all(|vip| rig.holder(vip) != host));

    // The kernel then ends this host's processes alone. Nothing powers a lab's host on again but the lab.
    let own_processes = std::fs::read_link("/proc/self/ns/pid").unwrap();
    assert_ne!(
        rig.sh(&host, "readlink /proc/$(cat /run/lab/agent.pid)/ns/pid").unwrap(),
        own_processes.to_str().unwrap()
    );
    std::thread::scope(|scope| {
        let reboot = scope.spawn(|| rig.formwork(&format!("host reboot {host}")));
        eventually("the host goes down", || holds(!lab.is_running(&host).unwrap(), "it runs"));
        rig.lab(&format!("start {host}"));
        reboot.join().unwrap().unwrap();
    });
    let boot = rig.sh(&host, "cat /proc/sys/kernel/random/boot_id").unwrap();
    eventually("its kubelet reports the new boot", || {
        let found = node(rig, &host)?;
        holds(found["status"]["nodeInfo"]["bootID"] == boot && condition(&found, "Ready")["status"] == "True", ())
    });

    eventually("the host is resumed", || rig.formwork(&format!("host resume {host}")));
    eventually("it is uncordoned", || holds(!is_cordoned(&host)?, ()));
    assert!(is_cordoned(WORKER).unwrap(), "the administrator cordoned it");
    rig.kubectl(&format!("uncordon {WORKER}")).unwrap();
    workload::operators_are_well(rig);
    assert_eq!(rig.sh(&host, "cat /proc/sys/kernel/random/boot_id").unwrap(), boot, "it reboots once");
}

pub fn a_worker_is_promoted_with_its_pods_undisturbed(rig: &Rig) {
    let pods = containers(rig);
    let services = processes(rig, WORKER, "containerd|kube-proxy");
    rig.formwork(&format!("host set {WORKER} --role control-plane")).unwrap();
    eventually("etcd and the API serve on four nodes", || {
        let operators = rig.items("clusteroperators etcd kube-apiserver")?;
        let summaries: Vec<String> =
            operators.iter().map(|it| condition(it, "Available")["message"].to_string()).collect();
        holds(summaries.iter().all(|summary| summary.contains("4 of 4")), summaries)
    });
    assert_eq!(node(rig, WORKER).unwrap()["metadata"]["labels"]["node-role.kubernetes.io/control-plane"], "");
    assert_eq!(processes(rig, WORKER, "containerd|kube-proxy"), services);
    assert_eq!(containers(rig), pods);
}
