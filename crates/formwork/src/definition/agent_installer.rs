//! OpenShift's `install-config.yaml` and `agent-config.yaml` as a `cluster.yaml`.
//!
//! What has a key of its own is moved there. The rest of the install config becomes its overrides, which the server
//! checks by name.

use formwork_server::overridable_fields;

use super::{
    install_keys::{self, NO_MACHINES},
    installer_hosts,
    sources::Remarks,
    tree::{Content, Node, Place, boolean},
};

/// A file with any of these keys is an agent config, whether or not it gives its `kind`.
pub const AGENT_SIGNS: &[&str] = &["rendezvousIP", "additionalNTPSources", "bootArtifactsBaseURL", "minimalISO"];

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
    install_keys::respell(&mut config, remarks);
    install_keys::modernise_networking(&mut config, remarks);
    if config.get("baseDomain").is_none() {
        remarks.problems.push(config.place.remark("this install config has no baseDomain"));
    }
    let mut root = config.with_map([("cluster", Some(config.with_map([])))]);
    MOVED.iter().for_each(|(from, to)| root.put(to, config.take(from)));
    for noise in ["apiVersion", "metadata.namespace", "metadata.creationTimestamp"] {
        config.take(noise);
    }
    remarks.pass_over(&mut config, &["publish", "credentialsMode"], "it is for clouds");
    let pod_network = |it| renamed(it, &[("cidr", "cidr"), ("hostPrefix", "host_prefix")], remarks);
    root.put("cluster.pod_networks", config.take("networking.clusterNetwork").map(|it| it.map_items(pod_network)));
    let cidr = |it: Node| renamed(it.clone(), &[("cidr", "cidr")], remarks).take("cidr").unwrap_or(it);
    root.put("cluster.machine_networks", config.take("networking.machineNetwork").map(|it| it.map_items(cidr)));
    root.put("image.trust_bundle", config.get("additionalTrustBundle").cloned());
    for mirrors in ["imageDigestSources", "imageContentSources"].into_iter().filter_map(|key| config.get(key)) {
        let note = "reaches the installed cluster; hosts in discovery use the server's own mirrors";
        remarks.notes.push(mirrors.place.remark(note));
    }
    let worker_count = pools(&mut config, &mut root, remarks);
    let platform_hosts = platform(&mut config, &mut root, remarks);
    let mut agent_hosts = None;
    install_keys::refuse_unknown(&mut config, remarks);
    root.put("cluster.install_config", Some(config));

    if let Some(mut agent) = agent_config {
        install_keys::respell(&mut agent, remarks);
        for noise in ["apiVersion", "kind", "metadata"] {
            agent.take(noise);
        }
        let why = "hosts meet at the Formwork server, and boot from it";
        remarks.pass_over(&mut agent, &["rendezvousIP", "bootArtifactsBaseURL"], why);
        append(&mut root, "cluster.additional_ntp_sources", agent.take("additionalNTPSources"));
        root.put("image.type", agent.take("minimalISO").map(|it| image_type(&it)));
        agent_hosts = agent.take("hosts");
        remarks.refuse_rest(&agent, &["hosts", "additionalNTPSources", "minimalISO", "rendezvousIP"]);
    }
    installer_hosts::convert([agent_hosts, platform_hosts], &mut root, remarks);
    let is_worker =
        |host: &Node| host.get("role").and_then(Node::text).is_some_and(|it| it.eq_ignore_ascii_case("worker"));
    let listed = root.get("hosts").into_iter().flat_map(Node::items).filter(is_worker).count();
    if let Some((place, count)) = worker_count.filter(|(_, count)| listed > *count) {
        remarks.problems.push(place.remark(format!("is {count}, and {listed} hosts have the role worker")));
    }
    root
}

/// Adds to the list at `path` the items that it lacks.
pub fn append(map: &mut Node, path: &str, more: Option<Node>) {
    let Some(more) = more else { return };
    let earlier = map.get(path).cloned();
    let mut items = earlier.as_ref().map(Node::items).unwrap_or_default();
    let lacking = Vec::from_iter(more.items().into_iter().filter(|new| !items.iter().any(|old| old.agrees_with(new))));
    items.extend(lacking);
    map.put(path, Some(earlier.unwrap_or(more).with(Content::List(items))));
}

pub fn image_type(minimal: &Node) -> Node {
    match minimal.text().and_then(boolean) {
        Some(minimal_iso) => minimal.with_text(if minimal_iso { "minimal-iso" } else { "full-iso" }),
        None => minimal.clone(),
    }
}

fn architecture_of(pool: &Node) -> Option<Node> {
    let given = pool.get("architecture").filter(|it| it.text() != Some(""))?;
    Some(if given.text() == Some("amd64") { given.with_text("x86_64") } else { given.clone() })
}

/// Returns how many workers there are to be, and where the file says so, if it does.
fn pools(config: &mut Node, root: &mut Node, remarks: &mut Remarks) -> Option<(Place, usize)> {
    let control_planes = config.get("controlPlane.replicas").cloned();
    let architecture = config.get("controlPlane").and_then(architecture_of);
    let own_architecture = architecture.clone().unwrap_or_else(|| config.with_text("x86_64"));
    let mut host_count = if control_planes.is_some() { 0 } else { 3 };
    let mut counted_at = control_planes.clone().unwrap_or_else(|| root.with_map([]));
    root.put("cluster.control_planes", control_planes);
    root.put("cluster.architecture", architecture);
    let mut workers = None;
    let mut threaded = Vec::new();
    let mut unthreaded = None;
    for (key, name) in [("controlPlane", "master"), ("arbiter", "arbiter"), ("compute", "worker")] {
        let mut pools = config.take(key).map(|it| it.items()).unwrap_or_default().into_iter();
        let mut pool = pools.next().unwrap_or_else(|| config.with_map([]));
        remarks
            .problems
            .extend(pools.map(|it| it.place.remark(format!("is a second pool: the installer takes one, {name}"))));
        if let Some(other) = pool.take("name").filter(|it| it.text() != Some(name)) {
            remarks.problems.push(other.place.remark(format!("must be {name}")));
        }
        if let Some(replicas) = pool.take("replicas") {
            let count = remarks.count(Some(&replicas));
            host_count += count;
            if key == "compute" {
                workers = Some((replicas.place.clone(), count));
                counted_at = replicas;
            }
        }
        if let Some(other) = architecture_of(&pool).filter(|it| !it.agrees_with(&own_architecture)) {
            let [found, own] = [&other, &own_architecture].map(|it| it.text().unwrap_or_default());
            let remedy = "install one architecture, and add the other hosts to the running cluster";
            remarks.problems.push(other.place.remark(format!("is {found}, and the control plane is {own}: {remedy}")));
        }
        pool.take("architecture");
        let setting = pool.take("hyperthreading");
        match setting.as_ref().map(|it| it.text().map(str::to_lowercase)).as_ref().map(Option::as_deref) {
            None | Some(Some("" | "enabled")) => threaded.push(format!("{name}s")),
            Some(Some("disabled")) => unthreaded = setting,
            Some(_) => remarks.problems.extend(setting.map(|it| it.place.remark("must be Enabled or Disabled"))),
        }
        let machines = pool.take("platform");
        let described = machines.iter().flat_map(Node::fields).filter(|(_, settings)| !settings.fields().is_empty());
        remarks.notes.extend(described.map(|(_, it)| it.place.remark(format!("is not used: {NO_MACHINES}"))));
        remarks.refuse_rest(&pool, &["name", "replicas", "architecture", "hyperthreading"]);
    }
    let threaded = if threaded.is_empty() { "none".into() } else { threaded.join(",") };
    root.put("cluster.hyperthreading", unthreaded.map(|it| it.with_text(threaded)));
    root.put("cluster.host_count", Some(counted_at.with_text(host_count.to_string())));
    workers
}

/// Returns the hosts, if the platform lists them.
fn platform(config: &mut Node, root: &mut Node, remarks: &mut Remarks) -> Option<Node> {
    let platforms = config.take("platform")?;
    let [(kind, settings)] = platforms.fields() else {
        remarks.problems.push(platforms.place.remark("must name one platform, such as `baremetal:` or `none: {}`"));
        return None;
    };
    let mut settings = settings.clone();
    install_keys::modernise_platform(kind, &mut settings, remarks);
    let has_vips = settings.get("apiVIPs").is_some_and(|list| !list.items().is_empty());
    if kind == "vsphere" {
        root.put("cluster.user_managed_networking", Some(settings.with_text((!has_vips).to_string())));
    } else if kind == "baremetal" && !has_vips {
        remarks.notes.push(settings.place.remark("has no apiVIPs: the cluster is not ready until it has its VIPs"));
    }
    root.put("cluster.platform.type", Some(settings.with_text(kind)));
    for (from, to) in [
        ("apiVIPs", "cluster.vips.api"),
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
    if !settings.fields().is_empty() && overridable_fields()["platform"].get(kind).is_some() {
        config.put("platform", Some(platforms.with_map([(kind, Some(settings))])));
    }
    hosts
}
