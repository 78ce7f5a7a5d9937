//! The objects that run Traefik.
//!
//! It needs no image of its own: its pods have the pause image, and mount the release's program. They are ordinary pods
//! behind a Service, so NetworkPolicies can name them, and they are replaced with no request lost.

use formwork_api::release::ReleaseFile;
use serde_json::{Value, json};

use crate::{
    add_ons::{
        balancer::{self, INGRESS_NAME as NAME, INGRESS_NAMESPACE as NAMESPACE},
        objects::ours,
    },
    node::{
        pause,
        release::{LOADER, loader_for_pods, place_for_pods},
    },
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Where each object is, in the order of [`objects`].
pub fn paths() -> [String; 6] {
    [
        format!("/api/v1/namespaces/{NAMESPACE}"),
        format!("/apis/{RBAC}/v1/clusterroles/{NAMESPACE}"),
        format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{NAME}"),
        format!("/apis/{RBAC}/v1/clusterrolebindings/{NAMESPACE}"),
        format!("/api/v1/namespaces/{NAMESPACE}/services/{NAME}"),
        format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{NAME}"),
    ]
}

/// With `only_class`, it leaves alone the Ingresses of no class, and those of another Traefik.
pub fn objects(program: &ReleaseFile, only_class: Option<&str>) -> [Value; 6] {
    let labels = json!({"app.kubernetes.io/name": NAME});
    let object = |api_version: &str, kind: &str, name: &str, mut rest: Value| {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"] = ours(name);
        rest
    };
    let mut namespace = object("v1", "Namespace", NAMESPACE, json!({}));
    // For the mount of the program. The pods meet every other rule of `restricted`.
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "privileged".into();
    let reading = ["get", "list", "watch"];
    let rules = json!([
        {"apiGroups": [""], "resources": ["services", "secrets", "nodes"], "verbs": reading},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": reading},
        {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses", "ingressclasses"], "verbs": reading},
        {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses/status"], "verbs": ["update"]},
    ]);
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAMESPACE},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": NAME}],
    });
    let service = json!({
        "type": "LoadBalancer",
        "loadBalancerClass": balancer::CLASS,
        "allocateLoadBalancerNodePorts": false,
        "externalTrafficPolicy": "Local",
        "ipFamilyPolicy": "PreferDualStack",
        "selector": labels,
        "ports": [{"name": "web", "port": 80, "targetPort": "web"}, {"name": "websecure", "port": 443, "targetPort": "websecure"}],
    });
    let daemon_set = json!({
        "selector": {"matchLabels": labels},
        "updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {"metadata": {"labels": labels}, "spec": pod(program, only_class)},
    });
    [
        namespace,
        object(&format!("{RBAC}/v1"), "ClusterRole", NAMESPACE, json!({"rules": rules})),
        object("v1", "ServiceAccount", NAME, json!({})),
        object(&format!("{RBAC}/v1"), "ClusterRoleBinding", NAMESPACE, binding),
        object("v1", "Service", NAME, json!({"spec": service})),
        object("apps/v1", "DaemonSet", NAME, json!({"spec": daemon_set})),
    ]
}

fn pod(program: &ReleaseFile, only_class: Option<&str>) -> Value {
    let mut args = vec![
        "--global.checkNewVersion=false".to_owned(),
        "--global.sendAnonymousUsage=false".into(),
        "--log.noColor=true".into(),
        "--ping=true".into(),
        "--entryPoints.traefik.address=:8080".into(),
        "--entryPoints.websecure.http.tls=true".into(),
        "--providers.kubernetesIngress.allowEmptyServices=true".into(),
        format!("--providers.kubernetesIngress.ingressEndpoint.publishedService={NAMESPACE}/{NAME}"),
    ];
    for (entry, port) in [("web", 8000), ("websecure", 8443)] {
        args.push(format!("--entryPoints.{entry}.address=:{port}"));
        // It serves on until kube-proxy has stopped sending it connections.
        args.push(format!("--entryPoints.{entry}.transport.lifeCycle.requestAcceptGraceTimeout=3s"));
    }
    args.extend(only_class.map(|class| format!("--providers.kubernetesIngress.ingressClass={class}")));
    json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "enableServiceLinks": false,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "program", "hostPath": {"path": place_for_pods(program), "type": "File"}}, {"name": "loader", "hostPath": {"path": loader_for_pods(), "type": "File"}}],
        "containers": [{
            "name": NAME,
            "image": pause::IMAGE,
            "imagePullPolicy": "Never",
            "command": ["/traefik"],
            "args": args,
            "ports": [{"name": "web", "containerPort": 8000}, {"name": "websecure", "containerPort": 8443}],
            // It answers here before it has read the Ingresses.
            "readinessProbe": {"httpGet": {"path": "/ping", "port": 8080}, "initialDelaySeconds": 3, "periodSeconds": 5, "timeoutSeconds": 3},
            "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "program", "mountPath": "/traefik", "readOnly": true}, {"name": "loader", "mountPath": LOADER, "readOnly": true}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }],
    })
}
