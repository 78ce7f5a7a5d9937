//! The processes that make a node: what each is started with, and how they come to run with it.

mod audit;
mod builder;
mod containerd;
mod control_plane;
mod every_node;
pub mod probes;
mod revision;
mod runner;

pub use runner::run;

use self::builder::ServiceBuilder;
use super::{Node, etcd::Start, supervisor::Service};
use crate::state::read_text;

/// Each as it is to run.
pub fn wanted(node: &Node) -> Vec<Service> {
    services(node, &read_text("/etc/resolv.conf")).into_iter().map(|builder| builder.service).collect()
}

/// In the order in which they depend on each other.
fn services<'a>(node: &'a Node, resolv_conf: &str) -> Vec<ServiceBuilder<'a>> {
    let control_plane = node.spec.control_plane.as_ref().filter(|_| node.ready.borrow().etcd != Start::Halt);
    let mut services = control_plane.map_or(Vec::new(), |spec| control_plane::services(node, spec));
    services.push(containerd::service(node));
    services.extend(every_node::services(node, resolv_conf));
    services
}

#[cfg(test)]
mod tests {
    use formwork_api::node::spec::NodeSpec;
    use serde_json::{Value, json};

    use super::{builder::joined, *};
    use crate::node::testing;

    fn services_of(node: &Node) -> Vec<Service> {
        super::services(node, "nameserver 192.0.2.53").into_iter().map(|builder| builder.service).collect()
    }

    fn services(number: u8) -> Vec<Service> {
        services_of(&testing::node(number, "/state".as_ref()))
    }

    /// The services of a control-plane node that `change` restarts, as they are afterwards.
    fn restarted_by(change: impl FnOnce(&mut NodeSpec)) -> Vec<Service> {
        let node = testing::node(1, "/state".as_ref());
        let mut spec = node.spec.clone();
        change(&mut spec);
        let before: Vec<String> = services_of(&node).iter().map(Service::digest).collect();
        let mut after = services_of(&node.with_spec(spec).unwrap());
        after.retain(|service| !before.contains(&service.digest()));
        after
    }

    fn restarted_by_config(config: Value) -> Service {
        let mut restarted = restarted_by(|spec| spec.config = serde_json::from_value(config).unwrap());
        assert_eq!(restarted.len(), 1);
        restarted.remove(0)
    }

    fn file<'a>(service: &'a Service, name: &str) -> &'a str {
        &service.files.iter().chain(&service.unwatched_files).find(|(path, _)| path.ends_with(name)).unwrap().1
    }

    #[test]
    fn live_settings_and_other_members_restart_nothing() {
        let restarted = restarted_by(|spec| {
            spec.generation += 1;
            spec.config.revision += 1;
            spec.pull_secret = None;
            spec.registries.insert("quay.io".into(), Default::default());
            spec.cluster.members.truncate(2);
            spec.cluster.vips.pop();
            let me = &mut spec.cluster.members[0];
            me.schedulable = true;
            me.in_maintenance = true;
            me.labels.clear();
        });
        assert_eq!(joined(restarted.iter().map(|service| service.name)), "");
    }

    #[test]
    fn the_users_arguments_replace_ours_and_kube_proxy_has_no_file_that_would_override_them() {
        let api = restarted_by_config(json!({"args": {"kube-apiserver": {"audit-log-maxage": "7", "v": "2"}}}));
        assert_eq!(joined(api.args.iter().filter(|arg| arg.contains("maxage"))), "--audit-log-maxage=7");
        assert!(api.args.contains(&"--v=2".into()));
        let proxy = restarted_by_config(json!({"args": {"kube-proxy": {"proxy-mode": "ipvs"}}}));
        assert_eq!(joined(proxy.args.iter().filter(|arg| arg.contains("proxy-mode"))), "--proxy-mode=ipvs");
        assert!(!proxy.args.iter().any(|arg| arg.starts_with("--config")));
    }

    #[test]
    fn settings_are_merged_deeply() {
        let kubelet = restarted_by_config(json!({"kubelet": {"evictionHard": {"memory.available": "1Gi"}}}));
        let config: Value = serde_json::from_str(file(&kubelet, "kubelet.json")).unwrap();
        assert_eq!(config["evictionHard"]["memory.available"], "1Gi");
        assert_eq!(config["evictionHard"]["nodefs.available"], "1Gi");

        let cri = "io.containerd.grpc.v1.cri";
        let runtimes = json!({"runtimes": {"gpu": {"runtime_type": "a \"b\"\n[c]"}}});
        let containerd = restarted_by_config(json!({"containerd": {"plugins": {cri: {"containerd": runtimes}}}}));
        let config: Value = toml::from_str(file(&containerd, "containerd.toml")).unwrap();
        let runtimes = &config["plugins"][cri]["containerd"]["runtimes"];
        assert_eq!(runtimes["gpu"]["runtime_type"], "a \"b\"\n[c]");
        assert_eq!(runtimes["runc"]["runtime_type"], "io.containerd.runc.v2");
    }

    #[test]
    fn oidc_and_audit_reach_the_api_server() {
        let oidc = json!({"issuer_url": "https://id.example.com", "client_id": "k", "groups_claim": "g", "ca": "pem"});
        let api = restarted_by_config(json!({"oidc": oidc, "audit": {"policy": {"kind": "Policy"}, "max_files": 2}}));
        for arg in ["--oidc-issuer-url=https://id.example.com", "--oidc-groups-claim=g", "--audit-log-maxbackup=2"] {
            assert!(api.args.contains(&arg.into()), "{arg}");
        }
        assert_eq!(file(&api, "oidc-ca.crt"), "pem");
        assert_eq!(file(&api, "audit-policy.json"), r#"{"kind":"Policy"}"#);
    }

    #[test]
    fn the_proxys_password_and_secret_arguments_are_known_as_secrets() {
        let api = restarted_by_config(json!({"args": {"kube-apiserver": {"a-token": "swordfish", "v": "2"}}}));
        assert_eq!(api.secrets, ["user:hunter2", "swordfish"]);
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
