//! The parts of a cluster's definition that have a page of their own, and the keys of each.

use formwork_api::node::add_ons::AddOn;
use formwork_core::{catalog::olm, model::ClusterState};

use super::form::Field;

/// How a key's value is typed.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Number,
    /// A box, for true or false.
    Switch,
    /// With commas between its items.
    List,
    /// YAML, which stands for an empty mapping when nothing is typed.
    Mapping,
    /// YAML, which stands for an empty list when nothing is typed.
    Sequence,
    /// A list of words, with a box for each.
    Words(fn() -> Vec<&'static str>),
    /// The same for a list of `{name}`.
    Names(fn() -> Vec<&'static str>),
}

/// The field's name is the key's path in the definition.
pub struct Key {
    pub field: Field<'static>,
    pub kind: Kind,
}

pub struct Section {
    /// The end of its page's path.
    pub name: &'static str,
    pub title: &'static str,
    /// Its page of the manual.
    pub topic: &'static str,
    pub introduction: &'static str,
    pub applies: fn(&ClusterState) -> bool,
    /// Keys under their headings.
    pub groups: &'static [(&'static str, &'static [Key])],
}

impl Section {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.groups.iter().flat_map(|(_, keys)| *keys)
    }
}

const fn key(kind: Kind, name: &'static str, label: &'static str, hint: &'static str) -> Key {
    Key { field: Field { name, label, hint }, kind }
}

pub const SCHEDULABLE: Field = Field {
    name: "cluster.schedulable_control_planes",
    label: "Run applications on the control-plane nodes, even when there are workers",
    hint: "",
};

const FLAGS: &str = "YAML: further flags, by their names.";

pub const KUBERNETES: Section = Section {
    name: "kubernetes",
    title: "Kubernetes",
    topic: "changes",
    introduction: "A running cluster follows one node at a time, and takes back a change that breaks a node.",
    applies: |state| state.cluster().is_kubernetes(),
    groups: &[
        (
            "Applications",
            &[
                key(
                    Kind::List,
                    "kubernetes.load_balancer.addresses",
                    "LoadBalancer addresses",
                    "Addresses, ranges or CIDRs.",
                ),
                key(
                    Kind::Words(|| AddOn::ALL.iter().map(|it| it.as_str()).collect()),
                    "kubernetes.disable",
                    "Add-ons to do without",
                    "",
                ),
                key(
                    Kind::Mapping,
                    "kubernetes.registries",
                    "Registries",
                    "YAML: by host, its mirrors, ca, username and password.",
                ),
            ],
        ),
        (
            "Snapshots",
            &[
                key(
                    Kind::Text,
                    "kubernetes.snapshots.every",
                    "Take one every",
                    "Such as 30m or 6h, or never. The default is 1h.",
                ),
                key(Kind::Number, "kubernetes.snapshots.keep", "Newest to keep", "The default is 6."),
                key(Kind::Number, "kubernetes.snapshots.keep_days", "Days to keep one of", "The default is 7."),
                key(
                    Kind::Mapping,
                    "kubernetes.snapshots.s3",
                    "S3",
                    "YAML: endpoint, bucket, region, access_key and secret_key.",
                ),
            ],
        ),
        (
            "Nodes",
            &[
                key(
                    Kind::Mapping,
                    "kubernetes.kubelet",
                    "Kubelet",
                    "YAML: laid over the KubeletConfiguration, such as maxPods: 200.",
                ),
                key(Kind::Mapping, "kubernetes.containerd", "containerd", "YAML: laid over its configuration."),
                key(Kind::Mapping, "kubernetes.kube_proxy.args", "kube-proxy flags", FLAGS),
            ],
        ),
        (
            "Control plane",
            &[
                key(Kind::Switch, SCHEDULABLE.name, SCHEDULABLE.label, ""),
                key(
                    Kind::List,
                    "kubernetes.api_server.names",
                    "Further names of the API",
                    "Its certificate is good for these too.",
                ),
                key(Kind::Mapping, "kubernetes.api_server.args", "API server flags", FLAGS),
                key(
                    Kind::Mapping,
                    "kubernetes.api_server.oidc",
                    "OpenID Connect",
                    "YAML: issuer_url, client_id and the claims.",
                ),
                key(
                    Kind::Mapping,
                    "kubernetes.api_server.audit",
                    "Audit log",
                    "YAML: policy, max_size_mb, max_files and max_age_days.",
                ),
                key(Kind::Mapping, "kubernetes.controller_manager.args", "Controller manager flags", FLAGS),
                key(Kind::Mapping, "kubernetes.scheduler.args", "Scheduler flags", FLAGS),
                key(Kind::Mapping, "kubernetes.etcd.args", "etcd flags", FLAGS),
            ],
        ),
    ],
};

const RIDES_MANAGEMENT: &str = "Left empty, its traffic uses the management network.";

pub const FORMATION: Section = Section {
    name: "formation",
    title: "Formation",
    topic: "formation",
    introduction: "The cluster's networks by purpose, and its VIPs. A formation is recorded once.",
    applies: |state| !state.cluster().imported,
    groups: &[
        (
            "Management network",
            &[
                key(Kind::Text, "formation.networks.mgmt.cidr", "Management CIDR", "The network that the hosts share."),
                key(Kind::Text, "formation.networks.mgmt.secondary_cidr", "Its other family", "For dual stack."),
                key(Kind::Text, "formation.networks.mgmt.gateway", "Gateway", ""),
                key(Kind::Number, "formation.networks.mgmt.vlan", "Management VLAN", ""),
                key(Kind::Number, "formation.networks.mgmt.mtu", "Management MTU", ""),
                key(Kind::Number, "formation.planned_size", "Planned control-plane nodes", "The default is 3."),
            ],
        ),
        (
            "VIPs",
            &[
                key(Kind::Text, "formation.vips.api", "API VIP", ""),
                key(Kind::Text, "formation.vips.ingress", "Ingress VIP", ""),
                key(Kind::Text, "formation.vips.console", "Console VIP", ""),
                key(Kind::Text, "formation.vips.dns", "DNS VIP", ""),
                key(Kind::Text, "formation.vips.registry", "Registry VIP", ""),
                key(Kind::Text, "formation.vips.provider_gw", "Provider gateway VIP", ""),
                key(
                    Kind::Mapping,
                    "formation.secondary_vips",
                    "VIPs of the other family",
                    "YAML: api, ingress and the others.",
                ),
            ],
        ),
        (
            "Storage and overlay networks",
            &[
                key(Kind::Text, "formation.networks.storage.cidr", "Storage CIDR", RIDES_MANAGEMENT),
                key(Kind::Number, "formation.networks.storage.vlan", "Storage VLAN", ""),
                key(Kind::Number, "formation.networks.storage.mtu", "Storage MTU", ""),
                key(Kind::Text, "formation.networks.overlay.cidr", "Overlay CIDR", RIDES_MANAGEMENT),
                key(Kind::Number, "formation.networks.overlay.vlan", "Overlay VLAN", ""),
                key(Kind::Number, "formation.networks.overlay.mtu", "Overlay MTU", ""),
            ],
        ),
        (
            "Provider network",
            &[
                key(Kind::Mapping, "formation.provider", "Provider", "YAML: topology, vlan and upstream_interface."),
                key(Kind::List, "formation.floating_ranges", "Floating ranges", ""),
                key(Kind::Text, "formation.transit_cidr", "Transit CIDR", ""),
                key(Kind::Text, "formation.provider_gateway_ip", "Provider gateway address", ""),
            ],
        ),
    ],
};

pub const OLM: Section = Section {
    name: "olm",
    title: "OLM operators",
    topic: "openshift#manifests",
    introduction: "These are installed with the cluster, together with those that they need. Hosts are checked for them.",
    applies: |state| !state.cluster().is_kubernetes() && state.cluster().is_before_install(),
    groups: &[(
        "OLM operators",
        &[key(
            Kind::Names(|| olm::all().iter().map(|it| it.name.as_str()).collect()),
            "cluster.operators",
            "Operators to install",
            "",
        )],
    )],
};

pub const STATIC_NETWORKS: Section = Section {
    name: "static-networks",
    title: "Static networks",
    topic: "boot-images#static-networking",
    introduction: "For hosts without DHCP. They are a part of the discovery ISO.",
    applies: |state| !state.cluster().is_kubernetes(),
    groups: &[(
        "Static networks",
        &[key(
            Kind::Sequence,
            "image.static_networks",
            "Each host's network",
            "YAML: a list with an entry for each host. nmstate is its NMState file as text, and interfaces a list of name and mac.",
        )],
    )],
};

pub const ALL: [&Section; 4] = [&KUBERNETES, &FORMATION, &OLM, &STATIC_NETWORKS];
