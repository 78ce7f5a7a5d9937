//! What every node promises, as cases for the shared cluster: node-1 is of the control plane, and node-4 is a worker.

use std::{fs, path::PathBuf};

use formwork_lab::OUTSIDE;
use serde_json::{Value, json};

use crate::{
    rig::{NODE_DIR, Rig, Seen, condition, eventually, holds, name, run},
    workload,
};

pub fn file_of(rig: &Rig, host: &str, path: &str) -> PathBuf {
    rig.open().root(host).join(NODE_DIR).join(path)
}

/// kubectl, showing one of a host's certificates.
fn kubectl_as(rig: &Rig, host: &str, certificate: &str, words: &str) -> Seen<String> {
    let identity = file_of(rig, host, &format!("pki/{certificate}.pem"));
    let mut kubectl = rig.open().command(OUTSIDE, "kubectl");
    kubectl.args(["--kubeconfig=/dev/null", "--server=https://192.0.2.11:6443", "--certificate-authority"]);
    kubectl.arg(file_of(rig, host, "pki/ca.crt")).arg("--client-certificate").arg(&identity).arg("--client-key");
    run(kubectl.arg(&identity).args(shlex::split(words).unwrap()))
}

pub fn each_component_may_do_only_its_own_work(rig: &Rig) {
    let rights = [
        ("node-4", "host", "create certificatesigningrequests", "list nodes"),
        ("node-4", "kubelet", "get nodes/node-4", "get nodes/node-1"),
        ("node-4", "kube-proxy", "watch endpointslices", "list pods"),
        ("node-4", "coredns", "watch services", "list pods"),
        ("node-4", "network-policy", "watch networkpolicies", "create pods"),
        ("node-1", "kube-scheduler", "create pods --subresource binding", "create pods"),
        ("node-1", "kube-apiserver-to-kubelet", "create nodes --subresource proxy", "list pods"),
    ];
    for (host, certificate, needed, other) in rights {
        let may = |what: &str| {
            let said = kubectl_as(rig, host, certificate, &format!("auth can-i {what}"));
            assert!(
                said.as_ref().map_or_else(|no| no.starts_with("exit status: 1: no"), |yes| yes == "yes"),
                "{said:?}"
            );
            said.is_ok()
        };
        let verdicts = [needed, other, "list secrets --all-namespaces", "create clusterrolebindings"].map(may);
        assert_eq!(verdicts, [true, false, false, false], "{certificate} on {host}");
    }
    // Authorisation lets a kubelet change nodes. It is admission that holds it to its own, and keeps roles from it.
    let refusal = kubectl_as(rig, "node-4", "kubelet", "label node node-4 node-role.kubernetes.io/control-plane=");
    assert!(refusal.as_ref().is_err_and(|said| said.contains("not allowed to modify labels")), "{refusal:?}");
    // A certificate that the cluster's CA signed does not open etcd.
    let etcd = |certificate: &str| {
        let pki = format!("/{NODE_DIR}/pki");
        rig.sh(
            "node-1",
            &format!(
                "curl -sSf --cacert {pki}/etcd-ca.crt --cert {pki}/{certificate}.pem https://127.0.0.1:2379/health"
            ),
        )
    };
    assert!(etcd("kube-apiserver-to-etcd").is_ok() && etcd("agent").is_err());
}

pub fn a_worker_is_refused_a_certificate_of_the_control_plane(rig: &Rig) {
    let earlier = rig.items("certificatesigningrequests").unwrap().remove(0);
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": "too-much", "labels": {"formwork.internal/certificate": "agent"}},
        "spec": {"signerName": "formwork.internal/node", "request": earlier["spec"]["request"], "usages": ["digital signature"]},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, request.to_string()).unwrap();
    kubectl_as(rig, "node-4", "host", &format!("create --validate=false --filename {}", file.path().display()))
        .unwrap();
    let answered = eventually("the request is denied", || {
        let found: Value = serde_json::from_str(&rig.kubectl("get csr too-much --output json")?).unwrap();
        holds(condition(&found, "Denied")["status"] == "True", &found).map(|()| found)
    });
    assert_eq!(answered["status"]["certificate"], Value::Null);
}

pub fn a_worker_holds_no_secret_of_the_cluster(rig: &Rig) {
    let spec: Value = serde_json::from_slice(&fs::read(file_of(rig, "node-1", "spec.json")).unwrap()).unwrap();
    let secrets = &spec["control_plane"]["secrets"];
    let keys = ["cluster_ca", "etcd_ca", "front_proxy_ca"].map(|authority| &secrets[authority]["key"]);
    let keys = keys.into_iter().chain([&secrets["service_account_key"]]);
    // The second line of a key's body is the first that differs between all keys.
    let needles =
        keys.map(|pem| pem.as_str().unwrap().lines().nth(2).unwrap()).chain(secrets["encryption_key"].as_str());
    for needle in needles {
        let has = |host: &str| {
            rig.sh(host, &format!("grep -rlsF -D skip --exclude-dir=release --exclude-dir=containerd -e '{needle}' /var/lib /etc || true"))
        };
        assert_ne!(has("node-1").unwrap(), "");
        assert_eq!(has("node-4").unwrap(), "");
    }
    let open =
        format!("cd /{NODE_DIR}; find spec.json host.json enrolment.json pki config logs -maxdepth 1 -perm /077");
    assert_eq!(rig.sh("node-1", &open).unwrap(), "");
    assert!(!file_of(rig, "node-4", "release/bin/kube-apiserver").exists());
}

pub fn secrets_are_encrypted_in_etcd(rig: &Rig) {
    rig.kubectl("create secret generic hidden --from-literal word=swordfish-secret").unwrap();
    rig.kubectl("create configmap shown --from-literal word=swordfish-plain").unwrap();
    let in_etcd = |text: &str| rig.sh("node-1", &format!("grep -rlF {text} /{NODE_DIR}/etcd"));
    eventually("etcd has written the later of the two", || in_etcd("swordfish-plain"));
    assert!(in_etcd("k8s:enc:secretbox:v1:").is_ok() && in_etcd("swordfish-secret").is_err());
    assert_eq!(
        rig.kubectl("get secret hidden --template '{{.data.word | base64decode}}'").unwrap(),
        "swordfish-secret"
    );
}

pub fn nodes_have_their_roles_and_pods_reach_the_lan(rig: &Rig) {
    let describe = |node: &Value| {
        let labels = node["metadata"]["labels"].as_object().unwrap().keys();
        let roles: Vec<_> = labels.filter_map(|label| label.strip_prefix("node-role.kubernetes.io/")).collect();
        format!("{} {roles:?} {} {}", name(node), node["spec"]["podCIDR"], node["spec"]["taints"][0]["effect"])
    };
    let nodes = rig.items("nodes").unwrap();
    assert_eq!(describe(&nodes[0]), r#"node-1 ["control-plane"] "10.128.0.0/23" "NoSchedule""#);
    assert_eq!(describe(&nodes[3]), r#"node-4 ["worker"] "10.128.6.0/23" null"#);
    pods_reach_the_lan(rig);
}

/// The gateway has no route to pods, so its answer shows that they are masqueraded.
pub fn pods_reach_the_lan(rig: &Rig) {
    eventually("a pod pings the gateway", || {
        let pod = workload::pods(rig)?.pop().unwrap();
        rig.kubectl(&format!("exec --namespace shop {} -- ping -c 1 -W 2 192.0.2.1", name(&pod)))
    });
}

pub fn killed_services_come_back_and_disturb_no_pod(rig: &Rig) {
    let containers = || -> Vec<Value> {
        let pods = eventually("the pods are Ready", || workload::pods(rig));
        pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone()).collect()
    };
    let before = containers();
    for service in ["containerd", "kubelet", "kube-proxy", "coredns"] {
        let find =
            || rig.sh("node-4", &format!("grep -lx {service} /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3 | grep ."));
        let first = find().unwrap();
        rig.sh("node-4", &format!("kill -9 {first}")).unwrap();
        eventually(&format!("{service} runs again"), || find().and_then(|now| holds(now != first, now)));
    }
    workload::cluster_works(rig);
    assert_eq!(containers(), before);
}

/// The kubelet collects unused images that are not pinned, and those of an archive cannot be pulled again.
pub fn an_archive_pins_an_image_that_the_node_already_had(rig: &Rig) {
    const IMAGE: &str = "localhost/busybox:test";
    let images = |words: &str| {
        let ctr = format!("/{NODE_DIR}/release/bin/ctr --address /run/formwork/containerd.sock --namespace k8s.io");
        rig.sh("node-4", &format!("{ctr} images {words}"))
    };
    // Every name of the image that is pinned. A pin on its id would keep it for ever once it is replaced.
    let pinned_names = || -> Seen<Vec<String>> {
        let listing = images("list")?;
        let rows: Vec<Vec<&str>> = listing.lines().map(|line| line.split_whitespace().collect()).collect();
        let digest = rows.iter().find(|row| row[0] == IMAGE).ok_or("the image is missing")?[2];
        let pinned = rows.iter().filter(|row| row[2] == digest && row.concat().contains("pinned=pinned"));
        Ok(pinned.map(|row| row[0].to_owned()).collect())
    };
    assert_eq!(pinned_names().unwrap(), [IMAGE]);

    // Without its pin it is like an image that the kubelet pulled.
    images(&format!("label {IMAGE} io.cri-containerd.pinned=")).unwrap();
    assert!(pinned_names().unwrap().is_empty());
    rig.sh("node-4", &format!("touch /{NODE_DIR}/images/busybox.tar")).unwrap();
    eventually("the archive's image is pinned again", || {
        let names = pinned_names()?;
        holds(names == [IMAGE], names)
    });
}
