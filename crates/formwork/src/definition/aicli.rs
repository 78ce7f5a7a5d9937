//! An aicli parameter file as a `cluster.yaml`.

use super::{
    agent_installer::{append, image_type, renamed},
    installer_hosts::nics_of,
    sources::Remarks,
    tree::{self, Content, Node, boolean},
    typed::path_in,
};

/// Keys of aicli's that other kinds of file have too.
const COMMON: &[&str] = &["name", "cluster", "hosts", "manifests", "platform", "proxy", "tags", "fips"];

const MOVED: &[(&str, &str)] = &[
    ("name", "cluster.name"),
    ("cluster", "cluster.name"),
    ("openshift_version", "cluster.version"),
    ("ocp_release_image", "cluster.release_image"),
    ("cpu_architecture", "cluster.architecture"),
    ("base_dns_domain", "cluster.domain"),
    ("domain", "cluster.domain"),
    ("control_plane_count", "cluster.control_planes"),
    ("network_type", "cluster.network_type"),
    ("platform", "cluster.platform"),
    ("user_managed_networking", "cluster.user_managed_networking"),
    ("load_balancer.type", "cluster.load_balancer"),
    ("schedulable_masters", "cluster.schedulable_control_planes"),
    ("hyperthreading", "cluster.hyperthreading"),
    ("ssh_public_key", "cluster.ssh_keys"),
    ("additional_ntp_source", "cluster.additional_ntp_sources"),
    ("ntp_sources", "cluster.ntp_sources"),
    ("olm_operators", "cluster.operators"),
    ("tags", "cluster.tags"),
    ("installconfig", "cluster.install_config"),
    ("fips", "cluster.install_config.fips"),
    ("noproxy", "cluster.proxy.no_proxy"),
    ("no_proxy", "cluster.proxy.no_proxy"),
    ("proxy.no_proxy", "cluster.proxy.no_proxy"),
    ("proxy.noProxy", "cluster.proxy.no_proxy"),
    ("disk_encryption.enable_on", "cluster.disk_encryption.roles"),
    ("disk_encryption.mode", "cluster.disk_encryption.mode"),
    ("image_type", "image.type"),
    ("additional_trust_bundle", "image.trust_bundle"),
    ("ignition_config_override", "image.ignition"),
];

/// Lists whose items are text, or a map with this one key. A later key adds to the list of an earlier one.
const UNWRAPPED: &[(&str, &str, &str)] = &[
    ("api_vips", "ip", "cluster.vips.api"),
    ("api_vip", "ip", "cluster.vips.api"),
    ("api_ip", "ip", "cluster.vips.api"),
    ("ingress_vips", "ip", "cluster.vips.ingress"),
    ("ingress_vip", "ip", "cluster.vips.ingress"),
    ("ingress_ip", "ip", "cluster.vips.ingress"),
    ("machine_networks", "cidr", "cluster.machine_networks"),
    ("service_networks", "cidr", "cluster.service_networks"),
];

/// The keys that are read one by one below, for suggestions.
const OTHERS: &[&str] = &[
    "pull_secret",
    "public_key",
    "cluster_networks",
    "sno",
    "sno_disk",
    "minimal",
    "proxy",
    "http_proxy",
    "https_proxy",
    "tpm",
    "tang_servers",
    "ssh_authorized_key",
    "additional_ntp_sources",
    "discovery_ignition_file",
    "high_availability_mode",
    "kernel_arguments",
    "static_network_config",
    "manifests",
    "openshift_manifests",
    "hosts",
    "hosts_number",
];

const MODE: &str = "high_availability_mode";
const BOOTING: &str = "boot each host from the discovery image yourself";
const BMC: &[&str] =
    &["bmc_url", "bmc_user", "bmc_password", "bmc_model", "bmc_reset", "reset", "url", "user", "password"];

fn known_keys() -> impl Iterator<Item = &'static str> {
    MOVED.iter().map(|it| it.0).chain(UNWRAPPED.iter().map(|it| it.0)).chain(OTHERS.iter().copied())
}

/// Whether it has a key that only aicli's files have.
pub fn recognises(document: &Node) -> bool {
    known_keys().any(|key| !COMMON.contains(&key) && document.get(key).is_some())
}

fn file(path: &Node) -> Node {
    path.with_map([("file", Some(path.clone()))])
}

fn is_on(switch: Option<Node>, remarks: &mut Remarks) -> Option<Node> {
    let switch = switch?;
    let value = switch.text().and_then(boolean);
    remarks.problems.extend(value.is_none().then(|| switch.place.remark("must be true or false")));
    value?.then_some(switch)
}

pub fn convert(mut given: Node, remarks: &mut Remarks) -> Node {
    let mut root = given.with_map([("cluster", Some(given.with_map([])))]);
    MOVED.iter().for_each(|(from, to)| remarks.put_once(&mut root, to, given.take(from)));
    for (from, key, to) in UNWRAPPED {
        let unwrap = |item: Node| item.get(key).cloned().unwrap_or(item);
        append(&mut root, to, given.take(from).map(|list| list.map_items(unwrap)));
    }
    let keys = [("cidr", "cidr"), ("host_prefix", "host_prefix"), ("hostPrefix", "host_prefix")];
    let pod_network = |item: Node| if item.is_map() { renamed(item, &keys, remarks) } else { item };
    root.put("cluster.pod_networks", given.take("cluster_networks").map(|list| list.map_items(pod_network)));

    let usual = Some(given.with_text("openshift_pull.json")).filter(|name| path_in(name).exists());
    let is_path = |secret: &Node| secret.text().is_some_and(|text| !text.contains('{'));
    let secret = given.take("pull_secret").or(usual);
    root.put("cluster.pull_secret", secret.map(|it| if is_path(&it) { file(&it) } else { it }));
    if root.get("cluster.ssh_keys").is_some() {
        remarks.pass_over(&mut given, &["public_key"], "ssh_public_key is given");
    }
    root.put("cluster.ssh_keys", given.take("public_key").as_ref().map(file));
    // These are the infra-env's, and stand for the cluster's where the file gives it none.
    for (from, key) in [("ssh_authorized_key", "ssh_keys"), ("additional_ntp_sources", "additional_ntp_sources")] {
        let section = if root.get(&format!("cluster.{key}")).is_some() { "image" } else { "cluster" };
        root.put(&format!("{section}.{key}"), given.take(from));
    }
    if let Some(image) =
        root.get("cluster.release_image").filter(|it| !it.text().is_some_and(|it| it.starts_with("quay.io")))
    {
        remarks
            .notes
            .push(image.place.remark("aicli would add mirrors for its registry, and Formwork uses the server's own"));
    }
    if root.get("cluster.ssh_keys").is_none() {
        remarks.notes.push(given.place.remark("no SSH key is given, and none is taken from ~/.ssh: add public_key"));
    }
    encryption(&mut given, &mut root, remarks);
    proxy(&mut given, &mut root, remarks);
    image(&mut given, &mut root, remarks);
    let mut manifests = Vec::new();
    for (key, folder) in [("manifests", "manifests"), ("openshift_manifests", "openshift")] {
        for item in given.take(key).iter().flat_map(Node::items) {
            let folder = ("folder", Some(item.with_text(folder)));
            manifests.push(match item.fields() {
                [(name, content)] => {
                    item.with_map([("name", Some(item.with_text(name))), ("content", Some(content.clone())), folder])
                }
                _ => item.with_map([("file", Some(item.clone())), folder]),
            });
        }
    }
    root.put("manifests", manifests.first().map(|first| first.with(Content::List(manifests.clone()))));

    hosts(&mut given, &mut root, remarks);
    let booting =
        ["bmc_user", "bmc_password", "bmc_model", "bmc_reset", "iso_url", "download_iso_path", "download_iso_cmd"];
    remarks.pass_over(&mut given, &booting, BOOTING);
    root.put("cluster.vips.from_dhcp", is_on(given.take("vip_dhcp_allocation"), remarks));
    remarks.refuse_rest(&given, &Vec::from_iter(known_keys()));
    root
}

fn encryption(given: &mut Node, root: &mut Node, remarks: &mut Remarks) {
    let tpm = is_on(given.take("tpm"), remarks).map(|it| it.with_text("tpmv2"));
    let servers = given.take("tang_servers");
    let tang = servers.as_ref().map(|it| it.with_text("tang"));
    let only = [("tpm_ctlplanes", "masters"), ("tpm_workers", "workers")];
    let only = only.map(|(key, roles)| is_on(given.take(key), remarks).map(|it| it.with_text(roles)));
    let roles = match only {
        [Some(only), None] | [None, Some(only)] => Some(only),
        [both, _] => both.map(|it| it.with_text("all")),
    };
    match tpm.as_ref().or(tang.as_ref()) {
        Some(mode) => {
            let is_stated = root.get("cluster.disk_encryption.roles").is_some_and(|it| it.text() != Some("none"));
            let usual = (!is_stated).then(|| mode.with_text("all"));
            remarks.put_once(root, "cluster.disk_encryption.roles", roles.or(usual));
        }
        None => remarks.problems.extend(roles.map(|it| it.place.remark("needs tpm or tang_servers"))),
    }
    for mode in [tpm, tang] {
        remarks.put_once(root, "cluster.disk_encryption.mode", mode);
    }
    // The API takes the list as JSON in a string.
    let parsed = |list: Node| {
        let inner = list.text().and_then(|text| tree::documents(&list.place.file, text).ok()?.pop());
        inner.map_or_else(|| list.clone(), |inner| list.with(inner.content))
    };
    for list in [servers, given.take("disk_encryption.tang_servers")] {
        remarks.put_once(root, "cluster.disk_encryption.tang_servers", list.map(parsed));
    }
}

/// aicli uses one proxy for both schemes, and takes it without `http://`.
fn proxy(given: &mut Node, root: &mut Node, remarks: &mut Remarks) {
    let both = given.get("proxy").filter(|it| !it.is_map()).is_some().then(|| given.take("proxy")).flatten();
    let mut first = |keys: [&str; 3]| {
        let mut found = given.with_map([]);
        keys.iter().for_each(|key| remarks.put_once(&mut found, "url", given.take(key)));
        found.take("url")
    };
    let http = first(["http_proxy", "proxy.http_proxy", "proxy.httpProxy"]);
    let https = first(["https_proxy", "proxy.https_proxy", "proxy.httpsProxy"]);
    if let (Some(unused), Some(_), Some(_)) = (&both, &http, &https) {
        remarks.notes.push(unused.place.remark("is not used: http_proxy and https_proxy are given"));
    }
    for (key, own, other) in [("cluster.proxy.http", &http, &https), ("cluster.proxy.https", &https, &http)] {
        let url = [own, &both, other].into_iter().flatten().next().map(|url| match url.text() {
            Some(text) if !text.is_empty() && !text.contains("://") => url.with_text(format!("http://{text}")),
            _ => url.clone(),
        });
        root.put(key, url);
    }
}

fn image(given: &mut Node, root: &mut Node, remarks: &mut Remarks) {
    remarks.put_once(root, "image.type", given.take("minimal").as_ref().map(image_type));
    remarks.put_once(root, "image.ignition", given.take("discovery_ignition_file").as_ref().map(file));
    let arguments = given.take("kernel_arguments").map(|list| match list.text() {
        Some(text) => list.with(Content::List(text.split_whitespace().map(|word| list.with_text(word)).collect())),
        None => list.map_items(|item| {
            let appends = item.get("operation").is_none_or(|it| it.text() == Some("append"));
            item.get("value").filter(|_| appends).cloned().unwrap_or(item)
        }),
    });
    root.put("image.kernel_arguments", arguments);
    let network = |mut entry: Node| {
        if !entry.is_map() {
            remarks.problems.push(entry.place.remark("must hold the nmstate documents themselves, not a file's name"));
        }
        let nic = |it| renamed(it, &[("logical_nic_name", "name"), ("mac_address", "mac")], remarks);
        let named = entry.take("mac_interface_map").map(|list| list.map_items(nic));
        let wrapped = entry.take("network_yaml");
        if wrapped.is_some() {
            remarks.refuse_rest(&entry, &["mac_interface_map"]);
        }
        let nmstate = wrapped.unwrap_or_else(|| entry.clone());
        let interfaces = named.unwrap_or_else(|| nics_of(&nmstate, None));
        entry.with_map([("nmstate", Some(nmstate)), ("interfaces", Some(interfaces))])
    };
    root.put("image.static_networks", given.take("static_network_config").map(|list| list.map_items(network)));
}

/// The hosts, how many there are to be, and whether that makes a single node.
fn hosts(given: &mut Node, root: &mut Node, remarks: &mut Remarks) {
    let list = given.take("hosts");
    let listed = list.iter().flat_map(Node::items).count();
    let host_count = remarks.count(given.take("hosts_number").as_ref()).max(listed);
    root.put("cluster.host_count", Some(given.with_text(host_count.to_string())));

    // aicli reads a mode that is left empty as None.
    let empty_mode = given.fields().iter().find(|(key, _)| key == MODE).map(|(_, it)| it.with_text("None"));
    let mode = given.take(MODE).or(empty_mode).and_then(|mode| match mode.text() {
        Some("None") => Some(mode.with_text("true")),
        Some("Full") => Some(mode.with_text("false")),
        _ => {
            remarks.problems.push(mode.place.remark("must be Full or None"));
            None
        }
    });
    let sno =
        given.take("sno").map(|it| it.text().and_then(boolean).map_or(it.clone(), |on| it.with_text(on.to_string())));
    let mut says = given.with_map([("sno", sno)]);
    remarks.put_once(&mut says, "sno", mode);
    let is_stated = says.get("sno").is_some() || root.get("cluster.control_planes").is_some();
    let stated = is_on(says.take("sno"), remarks);
    let is_implied = listed == 1 && host_count == 1 && !is_stated;
    if let Some(single) = stated.or(if is_implied { list.clone() } else { None }) {
        remarks.put_once(root, "cluster.control_planes", Some(single.with_text("1")));
        remarks.pass_over(root, &["cluster.vips"], "a single node holds no VIPs");
    }
    let sno_disk = given.take("sno_disk").map(|disk| match disk.text() {
        Some(name) if !name.is_empty() && !name.starts_with('/') => disk.with_text(format!("/dev/{name}")),
        _ => disk,
    });
    remarks.put_once(root, "cluster.install_config.bootstrapInPlace.installationDisk", sno_disk);

    let Some(list) = list else { return };
    let shared = host_settings(given, remarks);
    let mut hosts = Vec::new();
    for mut given in list.items() {
        remarks.pass_over(&mut given, BMC, BOOTING);
        let mut host = host_settings(&mut given, remarks);
        let signs = [("mac", "mac"), ("id", "id"), ("name", "name"), ("requested_hostname", "name")];
        for (key, value) in renamed(given, &signs, remarks).fields().iter().chain(shared.fields()) {
            if host.get(key).is_none() {
                host.put(key, Some(value.clone()));
            }
        }
        // A host that only has a BMC is counted, and cannot be listed.
        if !host.fields().is_empty() {
            hosts.push(host);
        }
    }
    root.put("hosts", Some(list.with(Content::List(hosts))));
}

/// Takes the keys that a host may have, and that at the top of the file hold for every listed host.
fn host_settings(given: &mut Node, remarks: &mut Remarks) -> Node {
    let mut host = given.with_map([]);
    let moved = [
        ("role", "role"),
        ("disk", "disk"),
        ("installation_disk_path", "disk"),
        ("skip_disks", "keep_disks"),
        ("mcp", "machine_config_pool"),
    ];
    moved.iter().for_each(|(from, to)| remarks.put_once(&mut host, to, given.take(from)));
    host.put("ignition", given.take("ignition_file").as_ref().map(file));
    let arguments = given.take("extra_args").map(|line| match line.text() {
        Some(text) => {
            let flag_and_value = |word| match word {
                flag if str::starts_with(flag, "--") => Vec::from_iter(str::splitn(flag, 2, '=')),
                value => vec![value],
            };
            let words = text.split_whitespace().flat_map(flag_and_value);
            line.with(Content::List(words.map(|word| line.with_text(word)).collect()))
        }
        None => line,
    });
    host.put("installer_args", arguments);
    let label = |item: Node| match (item.text(), item.get("key").and_then(Node::text)) {
        (Some(text), _) => {
            let (key, value) = text.split_once('=').unwrap_or((text, ""));
            vec![(key.to_owned(), item.with_text(value))]
        }
        (None, Some(key)) if item.fields().len() == 2 && item.get("value").is_some() => {
            Vec::from_iter(item.get("value").map(|value| (key.to_owned(), value.clone())))
        }
        (None, _) => item.fields().to_vec(),
    };
    for key in ["labels", "node_labels"] {
        let labels = given.take(key).map(|it| it.with(Content::Map(it.items().into_iter().flat_map(label).collect())));
        remarks.put_once(&mut host, "labels", labels);
    }
    let is_kept = |item: &Node| item.get("skip_formatting").and_then(Node::text).and_then(boolean) != Some(false);
    let kept = given.take("disks_skip_formatting").map(|list| {
        let items = list.items().into_iter().filter(is_kept);
        list.with(Content::List(items.map(|item| item.get("disk_id").cloned().unwrap_or(item)).collect()))
    });
    remarks.put_once(&mut host, "keep_disks", kept);
    host
}
