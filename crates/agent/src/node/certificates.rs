//! Gives each of the node's components a certificate of its own, and renews it without the Formwork server.
//!
//! Keys are made on the node and never leave it. A control-plane node signs for itself. A worker files a signing
//! request with the Kubernetes API, showing its host certificate, and `cluster::signer` answers it. That certificate
//! lasts as long as the CA, so a worker that was off while its others expired still comes back.

use std::{collections::BTreeMap, fs, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::node::spec::{AuthorityPem, ClusterLayout, ClusterSecrets, NodeLayout, NodeSpec};
use formwork_pki::{Authority, Holder, Issued, Key, Profile};
use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::info;

use super::{CurrentNode, Node, network::nth_address};
use crate::{kubernetes::Api, sha256_hex, state};

pub use crate::kubernetes::CLUSTER_CA;

/// Of those in [`CLUSTER_CA`], the one that signs.
pub const SIGNING_CA: &str = "signing-ca.crt";
pub const ETCD_CA: &str = "etcd-ca.crt";
pub const FRONT_PROXY_CA: &str = "front-proxy-ca.crt";
pub const CLUSTER_CA_KEY: &str = "ca.key";
pub const SERVICE_ACCOUNT_KEY: &str = "service-account.key";
pub const SERVICE_ACCOUNT_PUBLIC_KEY: &str = "service-account.pub";
const HOST: &str = "host.pem";

pub const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const SIGNER: &str = "formwork.internal/node";
/// The label that says which [`Leaf`] a request is for.
pub const LEAF_LABEL: &str = "formwork.internal/certificate";
/// The label that says which CA is to sign it, by [`authority_label`]. During a rotation there are two.
pub const AUTHORITY_LABEL: &str = "formwork.internal/authority";
pub const KUBELET_CLIENT_USER: &str = "formwork:apiserver-to-kubelet";
pub const FRONT_PROXY_USER: &str = "front-proxy-client";
pub const DNS_USER: &str = "formwork:coredns";
pub const POLICY_USER: &str = "formwork:network-policy";

formwork_api::words! {
    /// Each is one file, `pki/<name>.pem`, with both certificate and key, so that they change together.
    Leaf {
        Kubelet = "kubelet",
        KubeletServing = "kubelet-serving",
        Proxy = "kube-proxy",
        Dns = "coredns",
        NetworkPolicy = "network-policy",
        Etcd = "etcd",
        ApiServing = "kube-apiserver-serving",
        ApiToEtcd = "kube-apiserver-to-etcd",
        ApiToKubelet = "kube-apiserver-to-kubelet",
        FrontProxy = "front-proxy",
        ControllerManager = "kube-controller-manager",
        ControllerManagerServing = "kube-controller-manager-serving",
        Scheduler = "kube-scheduler",
        SchedulerServing = "kube-scheduler-serving",
        Agent = "agent",
        AgentToEtcd = "agent-to-etcd",
    }
}

impl Leaf {
    /// All that a worker may ask for.
    pub const OF_WORKERS: &[Self] = &[Self::Kubelet, Self::KubeletServing, Self::Proxy, Self::Dns, Self::NetworkPolicy];

    pub fn path(self, node: &Node) -> String {
        node.state.pki(&format!("{self}.pem"))
    }

    pub fn profile(self, cluster: &ClusterLayout, member: &NodeLayout) -> Profile {
        let name = &member.name;
        let own = || member.addresses().map(|address| address.to_string()).chain([name.clone()]);
        let with_loopback = || own().chain(["localhost", "127.0.0.1", "::1"].map(String::from));
        match self {
            Self::Kubelet => Profile::client(format!("system:node:{name}"), Some("system:nodes")),
            Self::KubeletServing => Profile::server(format!("kubelet {name}"), own()),
            Self::Proxy => Profile::client("system:kube-proxy", None),
            Self::Dns => Profile::client(DNS_USER, None),
            Self::NetworkPolicy => Profile::client(POLICY_USER, None),
            Self::Etcd => Profile { client: true, ..Profile::server(name, with_loopback()) },
            Self::ApiServing => Profile::server("kube-apiserver", with_loopback().chain(api_names(cluster))),
            Self::ApiToEtcd => Profile::client("kube-apiserver", None),
            Self::ApiToKubelet => Profile::client(KUBELET_CLIENT_USER, None),
            Self::FrontProxy => Profile::client(FRONT_PROXY_USER, None),
            Self::ControllerManager => Profile::client("system:kube-controller-manager", None),
            Self::ControllerManagerServing => Profile::server("kube-controller-manager", with_loopback()),
            Self::Scheduler => Profile::client("system:kube-scheduler", None),
            Self::SchedulerServing => Profile::server("kube-scheduler", with_loopback()),
            // It creates the first role bindings and applies the user's manifests, on a node that holds the CA anyway.
            Self::Agent => Profile::client(format!("formwork:agent:{name}"), Some("system:masters")),
            Self::AgentToEtcd => Profile::client(format!("formwork:agent:{name}"), None),
        }
    }

    fn issued(self, node: &Node) -> Option<Issued> {
        formwork_pki::inspect(&fs::read_to_string(self.path(node)).ok()?)
    }

    /// Whether it has been issued with the names that the spec gives it.
    pub fn fits_spec(self, node: &Node) -> bool {
        self.issued(node).is_some_and(|issued| issued.profile == self.profile(&node.spec.cluster, &node.me))
    }

    fn authority(self, secrets: &ClusterSecrets) -> &AuthorityPem {
        match self {
            Self::Etcd | Self::ApiToEtcd | Self::AgentToEtcd => &secrets.etcd_ca,
            Self::FrontProxy => &secrets.front_proxy_ca,
            _ => &secrets.cluster_ca,
        }
    }

    /// Whether it has been signed by another CA than the one that is to sign now.
    fn has_other_issuer(self, node: &Node) -> bool {
        let signing = match &node.spec.control_plane {
            Some(spec) => &self.authority(&spec.secrets).certificate,
            None => &node.spec.ca_certificate,
        };
        let names = self.issued(node).zip(formwork_pki::inspect(signing));
        names.is_some_and(|(issued, authority)| issued.issuer != authority.profile.user)
    }

    /// Signs this certificate for `member`, on a control-plane node.
    pub fn issue(
        self,
        node: &Node,
        secrets: &ClusterSecrets,
        member: &NodeLayout,
        holder: Holder<'_>,
    ) -> Result<String> {
        let AuthorityPem { certificate, key } = self.authority(secrets);
        let profile = self.profile(&node.spec.cluster, member);
        Ok(Authority::from_pem(certificate, key)?.issue(&profile, holder, Timestamp::now(), lifetime(node))?)
    }
}

/// Names the first CA in `pem`, as a label's value can.
pub fn authority_label(pem: &str) -> String {
    sha256_hex(formwork_pki::inspect(pem).map(|issued| issued.profile.user).unwrap_or_default())[..16].into()
}

fn api_names(cluster: &ClusterLayout) -> impl Iterator<Item = String> {
    let inside = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let service = cluster.service_networks.iter().map(|network| nth_address(*network, 1).to_string());
    // Addresses are compared as they are printed, so they must all be printed one way.
    let plain = |name: &String| name.parse::<IpAddr>().map_or_else(|_| name.clone(), |address| address.to_string());
    inside
        .map(String::from)
        .into_iter()
        .chain(service)
        .chain(cluster.api_aliases.iter().chain([&cluster.api_host]).map(plain))
}

fn lifetime(node: &Node) -> SignedDuration {
    SignedDuration::from_secs(node.spec.cluster.certificate_lifetime_seconds.into())
}

/// Renewal restarts a component, so neighbouring nodes renew at different times: from half of the lifetime on.
fn is_due(issued: &Issued, wanted: &Profile, now: Timestamp, lifetime: SignedDuration, slot: u16) -> bool {
    let spare = lifetime / 100 * (50 - 6 * i32::from(slot % 5));
    issued.profile != *wanted || now < issued.not_before || issued.not_after.duration_since(now) <= spare
}

pub async fn run(current: CurrentNode, host_key: String) {
    let inputs = |node: &Node| {
        let profiles = leaves_of(node).iter().map(|leaf| leaf.profile(&node.spec.cluster, &node.me));
        (profiles.collect::<Vec<_>>(), node.spec.cluster.api_url(), lifetime(node), node.keys.digest.clone())
    };
    current.rerun_on_change(inputs, |node| keep_renewing(node, &host_key)).await;
}

fn leaves_of(node: &Node) -> &'static [Leaf] {
    if node.me.control_plane { Leaf::ALL } else { Leaf::OF_WORKERS }
}

async fn keep_renewing(node: Arc<Node>, host_key: &str) {
    node.retry("write the certificates", || async { write_given(&node, host_key) }).await;
    let api = Api::new(node.spec.cluster.api_url(), &node.state, node.state.pki(HOST));
    let leaves = leaves_of(&node);
    let interval = (lifetime(&node) / 100).unsigned_abs().clamp(Duration::from_secs(1), Duration::from_secs(60));
    let note_keys = || {
        if !leaves.iter().any(|leaf| leaf.has_other_issuer(&node)) {
            node.note_ready(|ready| ready.keys.clone_from(&node.keys.digest));
        }
    };
    note_keys();
    loop {
        if node.keys.files.keys().any(|name| !std::path::Path::new(&node.state.pki(name)).exists()) {
            node.retry("write the certificates again", || async { write_given(&node, host_key) }).await;
        }
        let due = leaves.iter().filter(|leaf| {
            let wanted = leaf.profile(&node.spec.cluster, &node.me);
            let issued = leaf.issued(&node);
            leaf.has_other_issuer(&node)
                || issued.is_none_or(|issued| is_due(&issued, &wanted, Timestamp::now(), lifetime(&node), node.me.slot))
        });
        let node = &*node;
        let api = &api;
        let renewals: Vec<_> =
            due.map(|&leaf| node.retry("get a certificate", move || renew(node, api, leaf))).collect();
        let watch = async {
            loop {
                note_expiring(node, leaves);
                sleep(interval).await;
            }
        };
        tokio::select! {
            _ = join_all(renewals) => note_expiring(node, leaves),
            () = watch => {}
        }
        note_keys();
        sleep(interval).await;
    }
}

/// When the first of the node's own certificates ends.
pub fn first_expiry(node: &Node) -> Option<Timestamp> {
    leaves_of(node).iter().filter_map(|leaf| leaf.issued(node)).map(|issued| issued.not_after).min()
}

/// Every node has renewed by the time that a quarter of the lifetime is left.
fn note_expiring(node: &Node, leaves: &[Leaf]) {
    let expiring = leaves.iter().filter(|leaf| {
        let issued = leaf.issued(node);
        issued.is_some_and(|issued| issued.not_after.duration_since(Timestamp::now()) < lifetime(node) / 5)
    });
    node.note_facts(|facts| facts.expiring = expiring.map(ToString::to_string).collect());
}

/// The certificates and keys that come with a spec.
pub struct GivenKeys {
    /// By their names in the `pki` directory.
    pub files: BTreeMap<&'static str, String>,
    pub digest: String,
}

impl GivenKeys {
    pub fn of(spec: &NodeSpec) -> Result<Self> {
        let mut files = BTreeMap::from([(CLUSTER_CA, spec.ca_certificate.clone())]);
        if let Some(spec) = &spec.control_plane {
            let public = spec.trusted(|secrets| &secrets.service_account_key).into_iter();
            let public: Result<String> = public.map(|key| Ok(Key::from_pem(key)?.public_pem())).collect();
            files.extend([
                (SIGNING_CA, spec.secrets.cluster_ca.certificate.clone()),
                (CLUSTER_CA_KEY, spec.secrets.cluster_ca.key.clone()),
                (ETCD_CA, spec.trusted(|secrets| &secrets.etcd_ca.certificate).concat()),
                (FRONT_PROXY_CA, spec.trusted(|secrets| &secrets.front_proxy_ca.certificate).concat()),
                (SERVICE_ACCOUNT_KEY, spec.secrets.service_account_key.clone()),
                (SERVICE_ACCOUNT_PUBLIC_KEY, public?),
            ]);
        }
        Ok(Self { digest: sha256_hex(files.values().map(sha256_hex).collect::<String>()), files })
    }
}

fn write_given(node: &Node, host_key: &str) -> Result<()> {
    node.keys.files.iter().try_for_each(|(name, content)| state::write(node.state.pki(name), content))?;
    if node.me.control_plane {
        return Ok(());
    }
    state::write(node.state.pki(HOST), format!("{}{host_key}", node.spec.host_certificate))
}

async fn renew(node: &Node, api: &Api, leaf: Leaf) -> Result<()> {
    let key = Key::generate()?;
    let certificate = match &node.spec.control_plane {
        Some(spec) if leaf == Leaf::ApiServing => {
            leaf.issue(node, &spec.secrets, &node.me, Holder::Key(&key))? + &spec.cross_certificates.concat()
        }
        Some(spec) => leaf.issue(node, &spec.secrets, &node.me, Holder::Key(&key))?,
        None => request(node, api, leaf, &key).await?,
    };
    let path = leaf.path(node);
    if fs::exists(&path)? {
        info!("renewed the certificate {leaf}");
    }
    state::write(path, certificate + &key.pem())
}

/// Waits for as long as the control plane is not there to answer. Only a refusal is an error.
async fn request(node: &Node, api: &Api, leaf: Leaf, key: &Key) -> Result<String> {
    let labels = json!({LEAF_LABEL: leaf, AUTHORITY_LABEL: authority_label(&node.spec.ca_certificate)});
    let request = json!({
        "metadata": {"generateName": format!("{}-{leaf}-", node.me.name), "labels": labels},
        "spec": {
            "signerName": SIGNER,
            "request": BASE64_STANDARD.encode(key.request(&node.me.name)?),
            "usages": ["digital signature"],
        },
    });
    let mut filed: Option<String> = None;
    loop {
        let answer: Result<Value, _> = match &filed {
            None => api.create(REQUESTS, &request).await,
            Some(name) => api.get(&format!("{REQUESTS}/{name}")).await,
        };
        match answer {
            Ok(answer) => {
                if let Some(certificate) = answer["status"]["certificate"].as_str() {
                    return Ok(String::from_utf8(BASE64_STANDARD.decode(certificate)?)?);
                }
                if let Some(denial) = answer["status"]["conditions"].get(0).filter(|first| first["type"] == "Denied") {
                    bail!("the control plane refuses {leaf}: {}", denial["message"].as_str().unwrap_or_default());
                }
                filed = answer["metadata"]["name"].as_str().map(Into::into);
            }
            Err(error) if error.code() == Some(404) => filed = None,
            Err(error) => tracing::debug!("cannot ask for the certificate {leaf} yet: {error}"),
        }
        sleep(node.pause(Duration::from_secs(1))).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::testing;

    #[test]
    fn fresh_certificates_are_not_due_until_half_their_life_is_over() {
        let node = testing::node(1, "/nonexistent".as_ref());
        let key = Key::generate().unwrap();
        for leaf in Leaf::ALL {
            let wanted = leaf.profile(&node.spec.cluster, &node.me);
            let issued = formwork_pki::inspect(
                &leaf
                    .issue(&node, &node.spec.control_plane.as_ref().unwrap().secrets, &node.me, Holder::Key(&key))
                    .unwrap(),
            )
            .unwrap();
            let due = |age: i64, slot| {
                is_due(
                    &issued,
                    &wanted,
                    issued.not_after - SignedDuration::from_secs(1000 - age),
                    lifetime(&node),
                    slot,
                )
            };
            assert_eq!(
                [due(0, 0), due(499, 0), due(500, 0), due(500, 1), due(740, 4)],
                [false, false, true, false, true]
            );
            assert!(due(-1_000_000, 0), "a clock that was set back makes {leaf} due");
            assert!(is_due(&issued, &Profile::client("other", None), Timestamp::now(), lifetime(&node), 0));
        }
    }

    #[test]
    fn the_api_certificate_covers_every_way_in() {
        let node = testing::node(1, "/nonexistent".as_ref());
        let serves = Leaf::ApiServing.profile(&node.spec.cluster, &node.me).serves;
        for name in
            ["192.0.2.241", "192.0.2.1", "2001:db8::1", "172.30.0.1", "fd02::1", "api.lab.example.com", "127.0.0.1"]
        {
            assert!(serves.contains(name), "{name}");
        }
    }

    #[test]
    fn a_worker_keeps_one_key_and_can_sign_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let node = testing::node(4, directory.path());
        write_given(&node, "the host's key").unwrap();
        assert_eq!(state::names_in(node.state.path("pki")), [CLUSTER_CA, HOST]);
    }
}
