//! OpenShift's `install-config.yaml` and `agent-config.yaml` as a `cluster.yaml`.
//!
//! What has a key of its own is moved there. The rest of the install config becomes its overrides, which the server
//! checks by name.

use super::{
    installer_hosts,
    sources::Remarks,
    tree::{Node, boolean},
};

const MOVED: &[(&str, &str)] = &[
    ("metadata.name", "cluster.name"),
    ("baseDomain", "cluster.domain"),
    ("networking.networkType", "cluster.network_type"),
    ("networking.serviceNetwork", "cluster.service_networks"),
    ("proxy.httpProxy", "cluster.proxy.http"),
    ("proxy.httpsProxy", "cluster.proxy.https"),
    ("proxy.noProxy", "cluster.proxy.no_proxy"),
    ("pullSecret", "cluster.pull_secret"),
    ("sshKey", "cluster.ssh_keys"),
];

/// A map of `from`'s values under other keys. Any further key of `from` is refused.
pub fn renamed(mut from: Node, keys: &[(&str, &str)], remarks: &mut Remarks) -> Node {
    let mut to = from.with_map([]);
    keys.iter().for_each(|(old, new)| remarks.put_once(&mut to, new, from.take(old)));
    remarks.refuse_rest(&from, &Vec::from_iter(keys.iter().map(|(old, _)| *old)));
    to
}

pub fn convert(mut config: Node, agent_config: Option<Node>, remarks: &mut Remarks) -> Node {
    let mut root = config.with_map([("cluster", Some(config.with_map([])))]);
    MOVED.iter().for_each(|(from, to)| root.put(to, config.take(from)));
    for noise in ["apiVersion", "metadata.namespace", "metadata.creationTimestamp"] {
        config.take(noise);
    }
    remarks.pass_over(&mut config, &["publish"], "it is for clouds");
    let pod_network = |it| renamed(it, &[("cidr", "cidr"), ("hostPrefix", "host_prefix")], remarks);
    root.put("cluster.pod_networks", config.take("networking.clusterNetwork").map(|it| it.map_items(pod_network)));
    let cidr = |it: Node| renamed(it.clone(), &[("cidr", "cidr")], remarks).take("cidr").unwrap_or(it);
    root.put("cluster.machine_networks", config.take("networking.machineNetwork").map(|it| it.map_items(cidr)));
    root.put("image.trust_bundle", config.get("additionalTrustBundle").cloned());
    for mirrors in ["imageDigestSources", "imageContentSources"].into_iter().filter_map(|key| config.get(key)) {
        let note = "reaches the installed cluster; hosts in discovery use the server's own mirrors";
        remarks.notes.push(mirrors.place.remark(note));
    }
    let host_count = pools(&mut config, &mut root, remarks);
    root.put("cluster.host_count", Some(root.with_text(host_count.to_string())));
    let platform_hosts = platform(&mut config, &mut root, remarks);
    let mut agent_hosts = None;
    root.put("cluster.install_config", Some(config));

    if let Some(mut agent) = agent_config {
        for noise in ["apiVersion", "kind", "metadata"] {
            agent.take(noise);
        }
        let why = "hosts meet at the Formwork server, and boot from it";
        remarks.pass_over(&mut agent, &["rendezvousIP", "bootArtifactsBaseURL"], why);
        root.put("cluster.additional_ntp_sources", agent.take("additionalNTPSources"));
        root.put("image.type", agent.take("minimalISO").map(|it| image_type(&it)));
        agent_hosts = agent.take("hosts");
        remarks.refuse_rest(&agent, &["hosts", "additionalNTPSources", "minimalISO", "rendezvousIP"]);
    }
    installer_hosts::convert([agent_hosts, platform_hosts], &mut root, remarks);
    root
}

pub fn image_type(minimal: &Node) -> Node {
    match minimal.text().and_then(boolean) {
        Some(minimal_iso) => minimal.with_text(if minimal_iso { "minimal-iso" } else { "full-iso" }),
        None => minimal.clone(),
    }
}

/// Returns how many machines the pools have.
fn pools(config: &mut Node, root: &mut Node, remarks: &mut Remarks) -> usize {
    root.put("cluster.control_planes", config.get("controlPlane.replicas").cloned());
    let (mut count, mut threaded, mut unthreaded) = (0, Vec::new(), None);
    for (key, roles) in [("controlPlane", "masters"), ("arbiter", "arbiters"), ("compute", "workers")] {
        let mut has_threads = true;
        for mut pool in config.take(key).iter().flat_map(Node::items) {
            count += remarks.count(pool.take("replicas").as_ref());
            if let Some(architecture) = pool.take("architecture").filter(|_| key == "controlPlane") {
                let is_x86 = architecture.text() == Some("amd64");
                root.put(
                    "cluster.architecture",
                    Some(if is_x86 { architecture.with_text("x86_64") } else { architecture }),
                );
            }
            match pool.take("hyperthreading").map(|it| (it.text().map(str::to_lowercase), it)) {
                Some((Some(word), setting)) if word == "disabled" => (has_threads, unthreaded) = (false, Some(setting)),
                Some((word, setting)) if word.as_deref() != Some("enabled") => {
                    remarks.problems.push(setting.place.remark("must be Enabled or Disabled"));
                }
                _ => {}
            }
            pool.take("name");
            pool.take("platform.baremetal");
            remarks.refuse_rest(&pool, &["name", "replicas", "architecture", "hyperthreading"]);
        }
        threaded.extend(has_threads.then_some(roles));
    }
    root.put(
        "cluster.hyperthreading",
        unthreaded.map(|it| it.with_text(if threaded.is_empty() { "none".into() } else { threaded.join(",") })),
    );
    count
}

/// Returns the hosts, if the platform lists them.
fn platform(config: &mut Node, root: &mut Node, remarks: &mut Remarks) -> Option<Node> {
    let platforms = config.take("platform")?;
    let [(kind, settings)] = platforms.fields() else {
        remarks.problems.push(platforms.place.remark("must name one platform, such as `baremetal:` or `none: {}`"));
        return None;
    };
    let mut settings = settings.clone();
    root.put("cluster.platform.type", Some(settings.with_text(kind)));
    for (from, to) in [
        ("apiVIP", "cluster.vips.api"),
        ("apiVIPs", "cluster.vips.api"),
        ("ingressVIP", "cluster.vips.ingress"),
        ("ingressVIPs", "cluster.vips.ingress"),
        ("additionalNTPServers", "cluster.additional_ntp_sources"),
        ("platformName", "cluster.platform.external.platform_name"),
        ("cloudControllerManager", "cluster.platform.external.cloud_controller_manager"),
    ] {
        root.put(to, settings.take(from));
    }
    let balancer = settings.take("loadBalancer.type").map(|it| match it.text() {
        Some("UserManaged") => it.with_text("user-managed"),
        Some("OpenShiftManagedDefault") => it.with_text("cluster-managed"),
        _ => it,
    });
    root.put("cluster.load_balancer", balancer);
    let hosts = settings.take("hosts");
    if !settings.fields().is_empty() {
        config.put("platform", Some(platforms.with_map([(kind, Some(settings))])));
    }
    hosts
}
