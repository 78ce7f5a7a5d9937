//! The processes that make a node, what each is started with, and what it waits for.

mod audit;
mod control_plane;
mod every_node;

use std::{path::Path, sync::Arc, time::Duration};

use serde_json::json;

use super::{
    Node,
    certificates::{CLUSTER_CA, Leaf},
    etcd::{self, Start},
    network,
    supervisor::{Condition, Service, Supervisor},
};
use crate::state::{self, RUN_DIR, read_text};

/// What must work before a service is started. Once it runs, it rides out their absence by itself; started too early,
/// it would back off and come up late.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Nothing,
    /// It is clear how this node's etcd is to start.
    EtcdEntry,
    /// That etcd has a vote, and the node has recorded that it has the data. A learner serves no client.
    EtcdVote,
    /// The API server on this node.
    LocalApi,
    /// The cluster's API, and this node's network.
    Api,
    /// Those, and containerd with the pause image.
    ApiAndRuntime,
}

/// A service being put together.
struct Plan<'a> {
    node: &'a Node,
    service: Service,
    after: After,
    /// Files that must exist before it starts.
    needs: Vec<String>,
}

impl<'a> Plan<'a> {
    fn new(node: &'a Node, name: &'static str, after: After) -> Self {
        let program = node.spec.cluster.release.files.iter().find(|file| file.path.strip_prefix("bin/") == Some(name));
        let program_checksum = program.map(|file| file.sha256.clone()).unwrap_or_default();
        Self { node, service: Service { name, program_checksum, ..Service::default() }, after, needs: Vec::new() }
    }

    fn flag(&mut self, name: &str, value: impl std::fmt::Display) -> &mut Self {
        self.service.args.push(format!("--{name}={value}"));
        self
    }

    /// Names a file of the `pki` directory that never changes.
    fn pki_flag(&mut self, name: &str, file: &str) -> &mut Self {
        let path = self.node.state.pki(file);
        self.needs.push(path.clone());
        self.flag(name, path)
    }

    /// The path of a certificate whose renewal restarts the service.
    fn certificate(&mut self, leaf: Leaf) -> String {
        let path = leaf.path(self.node);
        self.needs.push(path.clone());
        self.service.reads.push(path.clone());
        path
    }

    fn certificate_flags(&mut self, certificate: &str, key: &str, leaf: Leaf) -> &mut Self {
        let path = self.certificate(leaf);
        self.flag(certificate, &path).flag(key, &path)
    }

    /// The path of a configuration file with this content.
    fn config(&mut self, name: &str, content: impl ToString) -> String {
        let path = self.node.state.config(name);
        self.service.files.push((path.clone(), content.to_string()));
        path
    }

    fn kubeconfig(&mut self, server: String, leaf: Leaf) -> String {
        let identity = self.certificate(leaf);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "cluster", "cluster": {"server": server, "certificate-authority": self.node.state.pki(CLUSTER_CA)}}],
            "users": [{"name": leaf, "user": {"client-certificate": identity, "client-key": identity}}],
            "contexts": [{"name": "default", "context": {"cluster": "cluster", "user": leaf}}],
            "current-context": "default",
        });
        self.config(&format!("{leaf}.kubeconfig"), config)
    }

    /// For the services that may call out of the cluster: for images, webhooks, identity providers and credentials.
    fn behind_proxy(&mut self) -> &mut Self {
        if let Some(proxy) = &self.node.spec.cluster.proxy {
            let env = &mut self.service.env;
            env.extend(proxy.http.clone().map(|url| ("HTTP_PROXY", url)));
            // As in OpenShift, the HTTP proxy serves for HTTPS too unless there is another.
            env.extend(proxy.https.clone().or(proxy.http.clone()).map(|url| ("HTTPS_PROXY", url)));
            env.push(("NO_PROXY", proxy.no_proxy.join(",")));
        }
        self
    }
}

fn plans<'a>(node: &'a Node, resolv_conf: &str) -> Vec<Plan<'a>> {
    let mut plans =
        node.spec.control_plane.as_ref().map_or(Vec::new(), |spec| control_plane::plans(node, &spec.secrets));
    plans.extend(every_node::plans(node, resolv_conf));
    plans
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

pub async fn keep(node: Arc<Node>) {
    let mut supervisor = Supervisor::adopt(node.state.clone());
    loop {
        let mut outdated = plans(&node, &read_text("/etc/resolv.conf"));
        outdated.retain(|plan| !supervisor.is_current(&plan.service));
        let settled = outdated.is_empty();
        outdated.retain(|plan| is_prepared(&node, plan));
        // Those that do not need the API come first, since asking it may take a while.
        let mut api_answers = None;
        for plan in outdated {
            if matches!(plan.after, After::Api | After::ApiAndRuntime) {
                if api_answers.is_none() {
                    api_answers =
                        Some(node.anonymous.probe(&format!("{}/readyz", node.spec.cluster.api_url())).await.is_ok());
                }
                if api_answers == Some(false) {
                    continue;
                }
            }
            let name = plan.service.name;
            if name == "containerd" {
                node.insist("prepare for containers", || prepare_for_containers(&node)).await;
            }
            if let Condition::Failing(why) = supervisor.tend(&plan.service) {
                node.fail(&format!("start {name}"), why);
            }
        }
        tokio::time::sleep(Duration::from_millis(if settled { 1000 } else { 200 })).await;
    }
}

async fn prepare_for_containers(node: &Node) -> anyhow::Result<()> {
    if node.host.systemd {
        super::shutdown::have_pods_stop_first().await?;
    }
    // runc starts each container from a sealed copy of itself with an empty environment, so a runc that needs the
    // release's libraries can find them only at a fixed place.
    let (link, libraries) = (Path::new(RUN_DIR).join("lib"), node.state.path("release/lib"));
    state::private_dir(RUN_DIR)?;
    if !link.is_symlink() {
        std::os::unix::fs::symlink(libraries, link)?;
    }
    if node.spec.cluster.overlay.is_none() { network::offer_plugins(node) } else { Ok(()) }
}

/// Whether all that the service needs on this node is there.
fn is_prepared(node: &Node, plan: &Plan<'_>) -> bool {
    let has_files =
        node.has_file(&format!("bin/{}", plan.service.name)) && plan.needs.iter().all(|path| Path::new(path).exists());
    let ready = node.ready.lock();
    has_files
        && match plan.after {
            After::Nothing => true,
            After::EtcdEntry => match ready.etcd {
                Start::Hold => false,
                Start::Found | Start::Enter { .. } => true,
                // The data may have gone since that was decided.
                Start::CatchUp | Start::Resume | Start::Recover => etcd::has_data(&node.state),
            },
            After::EtcdVote => ready.etcd.is_voter(),
            After::LocalApi => node.health.borrow().is_some_and(|health| health.api),
            After::Api => ready.network,
            After::ApiAndRuntime => ready.network && ready.pause_image,
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::testing;

    fn services(number: u8) -> Vec<Service> {
        let node = testing::node(number, "/state".as_ref());
        plans(&node, "nameserver 192.0.2.53").into_iter().map(|plan| plan.service).collect()
    }

    #[test]
    fn each_role_runs_its_own_services() {
        assert_eq!(joined(services(4).iter().map(|service| service.name)), "containerd,kubelet,kube-proxy,coredns");
        assert_eq!(
            joined(services(1).iter().map(|service| service.name)),
            "etcd,kube-apiserver,kube-controller-manager,kube-scheduler,containerd,kubelet,kube-proxy,coredns"
        );
    }

    #[test]
    fn no_two_services_share_a_certificate_and_none_has_the_agents() {
        let mut read: Vec<String> = services(1).into_iter().flat_map(|service| service.reads).collect();
        let count = read.len();
        read.sort();
        read.dedup();
        assert_eq!((read.len(), count), (12, 12));
        assert!(!read.iter().any(|path| path.contains("agent")));
    }

    #[test]
    fn the_proxy_reaches_those_that_call_out_and_its_password_is_in_no_argument() {
        let services = services(1);
        let proxied = services.iter().filter(|service| service.env.iter().any(|(name, _)| *name == "HTTPS_PROXY"));
        assert_eq!(joined(proxied.map(|service| service.name)), "kube-apiserver,containerd,kubelet");
        assert!(!services.iter().flat_map(|service| &service.args).any(|arg| arg.contains("hunter2")));
    }
}
