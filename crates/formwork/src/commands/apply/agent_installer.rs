//! OpenShift's `install-config.yaml` and `agent-config.yaml` as a `cluster.yaml`.
//!
//! What has a key of its own is moved there. The rest of the install config becomes its overrides, which the server
//! checks by name.

use super::{
    sources::{Draft, Remarks},
    tree::{Content, Node, boolean},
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

const DISK_HINTS: &[(&str, &str)] = &[
    ("deviceName", "name"),
    ("serialNumber", "serial"),
    ("wwn", "wwn"),
    ("hctl", "hctl"),
    ("model", "model"),
    ("vendor", "vendor"),
    ("minSizeGigabytes", "min_size_gb"),
    ("rotational", "rotational"),
];

/// A map of `from`'s values under other keys. Any further key of `from` is refused.
pub fn renamed(mut from: Node, keys: &[(&str, &str)], remarks: &mut Remarks) -> Node {
    let mut to = from.with_map([]);
    keys.iter().for_each(|(old, new)| to.put(new, from.take(old)));
    remarks.refuse_rest(&from, &Vec::from_iter(keys.iter().map(|(old, _)| *old)));
    to
}

pub fn convert(mut config: Node, agent_config: Option<Node>, remarks: &mut Remarks) -> Draft {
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
    let least_hosts = pools(&mut config, &mut root, remarks);
    let mut hosts = platform(&mut config, &mut root, remarks);
    root.put("cluster.install_config", Some(config));

    if let Some(mut agent) = agent_config {
        for noise in ["apiVersion", "kind", "metadata"] {
            agent.take(noise);
        }
        let why = "hosts meet at the Formwork server, and boot from it";
        remarks.pass_over(&mut agent, &["rendezvousIP", "bootArtifactsBaseURL"], why);
        root.put("cluster.additional_ntp_sources", agent.take("additionalNTPSources"));
        root.put("image.type", agent.take("minimalISO").map(|it| image_type(&it)));
        hosts = agent.take("hosts").filter(|list| !list.items().is_empty()).or(hosts);
        remarks.refuse_rest(&agent, &["hosts", "additionalNTPSources", "minimalISO", "rendezvousIP"]);
    }
    if let Some(hosts) = hosts {
        let mut networks = Vec::new();
        root.put("hosts", Some(hosts.map_items(|it| host(it, &mut networks, remarks))));
        root.put("image.static_networks", Some(hosts.with(Content::List(networks))));
    }
    Draft { root, least_hosts }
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

/// An entry of either file's `hosts`. Its static network goes to `networks`.
fn host(mut given: Node, networks: &mut Vec<Node>, remarks: &mut Remarks) -> Node {
    let nic = |it| renamed(it, &[("name", "name"), ("macAddress", "mac")], remarks);
    let mut interfaces = given.take("interfaces").map(|it| it.map_items(nic));
    let first_mac = interfaces.iter().flat_map(Node::items).find_map(|nic| nic.get("mac").cloned());
    let mac = given.take("bootMACAddress").or(first_mac);
    if let Some(nmstate) = given.take("networkConfig") {
        interfaces = interfaces.or_else(|| Some(nics_of(&nmstate, mac.as_ref())));
        networks.push(nmstate.with_map([("nmstate", Some(nmstate.clone())), ("interfaces", interfaces)]));
    }
    remarks.pass_over(
        &mut given,
        &["bmc", "bootMode", "hardwareProfile"],
        "boot each host from the discovery image yourself",
    );
    let disk = given.take("rootDeviceHints").map(|hints| renamed(hints, DISK_HINTS, remarks));
    let name = given.take("hostname").or_else(|| given.take("name"));
    let role = given.take("role").filter(|role| role.text() != Some(""));
    remarks.refuse_rest(&given, &["hostname", "role", "interfaces", "rootDeviceHints", "networkConfig"]);
    given.with_map([("mac", mac), ("name", name), ("role", role), ("disk", disk)])
}

/// The Ethernet interfaces of an nmstate document that give their MAC. If there is only one, `boot_mac` will do.
pub fn nics_of(nmstate: &Node, boot_mac: Option<&Node>) -> Node {
    let is_ethernet = |nic: &Node| nic.get("type").is_none_or(|kind| kind.text() == Some("ethernet"));
    let nics: Vec<Node> = nmstate.get("interfaces").into_iter().flat_map(Node::items).filter(is_ethernet).collect();
    let named = nics.iter().filter_map(|nic| {
        let mac = nic.get("mac-address").or(boot_mac.filter(|_| nics.len() == 1))?;
        Some(nic.with_map([("name", nic.get("name").cloned()), ("mac", Some(mac.clone()))]))
    });
    nmstate.with(Content::List(named.collect()))
}
