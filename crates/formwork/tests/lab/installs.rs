//! Installs that fail, are undone, or take settings of their own. Each has a small lab to itself.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
};

use formwork_api::vocabulary::{ClusterStatus, HostStatus};

use crate::{
    node,
    rig::{NODE_DIR, Rig, eventually, holds},
    workload,
};

pub const SMALL: &str = "--control-planes 1 --workers 1";

const WIDGETS: &str = "
apiVersion: example.com/v1
kind: Widget
metadata: {name: first}
spec: {teeth: TEETH}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {teeth: {type: integer}}}}}}
";

/// `cluster set`, with a file of this name and content for the flag.
fn set_from_file(rig: &Rig, flag: &str, name: &str, content: &str) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(name), content).unwrap();
    rig.formwork(&format!("cluster set {flag} {}", directory.path().join(name).display())).unwrap();
}

/// Starts the install, and gives what is said of the first host that fails.
pub fn failure_of_install(rig: &Rig) -> String {
    eventually("the install starts", || rig.formwork("cluster install"));
    eventually("the install fails", || {
        let cluster = rig.cluster()?;
        let failed = cluster.hosts.iter().find(|host| host.status_info.starts_with("Could not"));
        let failed = failed.filter(|_| cluster.status == ClusterStatus::Error).ok_or(format!("{}", cluster.status))?;
        Ok(format!("{}: {}", failed.requested_hostname, failed.status_info))
    })
}

/// All that an install might leave behind on a host, but for what a reset keeps on purpose.
fn traces(rig: &Rig, host: &str) -> String {
    let script = format!(
        "cat /proc/[0-9]*/comm 2>/dev/null | grep -E 'kube|etcd|containerd|coredns|pause|httpd|busybox' || true
         ip -brief address | cut -c1-12,30-; ip route; nft list ruleset; cat /proc/sys/net/ipv4/ip_forward
         cut -d' ' -f2 /proc/mounts | grep -E 'kubelet|formwork/|netns/' || true
         ls -d /{NODE_DIR}/* /var/lib/kubelet /var/log/pods /run/formwork /sys/fs/cgroup/kubepods /sys/fs/cgroup/*/kubepods 2>/dev/null |
             grep -vE '/(kept|left.json)$' || true"
    );
    // A host that waits proves its forwarding again and again, on links that last a moment.
    eventually("the host is seen between two proofs", || {
        let (seen, again) = (rig.sh(host, &script)?, rig.sh(host, &script)?);
        holds(seen == again && !seen.contains("formwork-try"), &seen).map(|()| seen)
    })
}

fn resets_to(rig: &Rig, clean: &[String]) {
    rig.formwork("cluster reset lab --yes").unwrap();
    eventually("the hosts are known again", || {
        let hosts = rig.cluster()?.hosts;
        holds(hosts.iter().all(|host| host.status == HostStatus::Known), rig.formwork("cluster show"))
    });
    assert_eq!(rig.hosts().iter().map(|host| traces(rig, host)).collect::<Vec<_>>(), clean);
}

/// A proxy on the gateway that plays a registry wanting a password, and passes on the head of each request.
fn proxy(rig: &Rig) -> mpsc::Receiver<String> {
    let listener = rig.open().on_lan(|| Ok(TcpListener::bind("192.0.2.1:3128")?)).unwrap();
    let (sender, heads) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n");
            let refusal =
                "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"lab\"\r\nConnection: close\r\n\r\n";
            let _ = stream.write_all(refusal.as_bytes());
            if sender.send(head).is_err() {
                return;
            }
        }
    });
    heads
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_bad_manifest_fails_by_name_and_after_a_reset_the_install_runs_again_behind_a_proxy() {
    let rig = Rig::discovered(SMALL);
    let clean: Vec<String> = rig.hosts().iter().map(|host| traces(&rig, host)).collect();
    workload::add_to_install(&rig);
    set_from_file(&rig, "--manifest", "widgets.yaml", &WIDGETS.replace("TEETH", "many"));
    let failure = failure_of_install(&rig);
    assert!(failure.starts_with("node-1: Could not apply the manifest widgets.yaml: Widget first: "), "{failure}");
    assert!(failure.contains(".spec.teeth"), "{failure}");
    resets_to(&rig, &clean);

    // The base64 of "lab:made-up".
    const CREDENTIALS: &str = "bGFiOm1hZGUtdXA=";
    let heads = proxy(&rig);
    set_from_file(&rig, "--manifest", "widgets.yaml", &WIDGETS.replace("TEETH", "12"));
    let pull_secret = serde_json::json!({"auths": {"registry.formwork.test": {"auth": CREDENTIALS}}});
    set_from_file(&rig, "--pull-secret-file", "pull-secret.json", &pull_secret.to_string());
    rig.formwork("cluster set --http-proxy http://192.0.2.1:3128").unwrap();
    rig.formwork("host set node-2 --label rack=b").unwrap();
    rig.lab("up");
    assert_eq!(rig.kubectl("get widget first --output jsonpath={.spec.teeth}").unwrap(), "12");
    assert_eq!(rig.kubectl("get nodes --selector rack=b --output name").unwrap(), "node/node-2");
    workload::cluster_works(&rig);
    assert_eq!(heads.try_iter().collect::<Vec<_>>(), [""; 0], "the cluster's own traffic went to the proxy");

    let plain_http = "d=/etc/containerd/certs.d/registry.formwork.test; mkdir -p $d; \
                      echo '[host.\"http://registry.formwork.test\"]' > $d/hosts.toml";
    rig.sh("node-2", plain_http).unwrap();
    rig.kubectl("run private --image registry.formwork.test/private:1").unwrap();
    let mut seen = Vec::new();
    eventually("the image is asked for through the proxy, with the pull secret", || {
        seen.extend(heads.try_iter());
        let wanted =
            |head: &String| head.contains("http://registry.formwork.test/v2/private/") && head.contains(CREDENTIALS);
        holds(seen.iter().any(wanted), &seen)
    });

    // An installed cluster with running pods is undone just as well, and a mounted volume keeps its data.
    let volume = "v=/var/lib/kubelet/plugins/volume; mkdir -p /srv/data $v; echo kept > /srv/data/file; mount --bind /srv/data $v";
    rig.sh("node-2", volume).unwrap();
    node::pods_reach_the_lan(&rig);
    resets_to(&rig, &clean);
    assert_eq!(rig.sh("node-2", "cat /srv/data/file").unwrap(), "kept");
}

#[test]
#[ignore = "needs root"]
fn a_taken_port_and_a_small_switch_port_are_named() {
    let rig = Rig::discovered("--mtu 9000");
    let shows = |words: &[&str]| {
        eventually(&format!("a finding has {words:?}"), || {
            let shown = rig.formwork("cluster show")?;
            holds(shown.lines().any(|line| words.iter().all(|word| line.contains(word))), shown)
        })
    };
    let busybox = rig.open().root("node-2").join("var/busybox");
    fs::copy(crate::rig::tool("busybox"), busybox).unwrap();
    rig.sh("node-2", "/var/busybox httpd -p 2379 -h /var </dev/null >/dev/null 2>&1").unwrap();
    shows(&["node-2", "2379/tcp", "etcd", "busybox"]);
    rig.lab("link node-3 up --mtu 1500");
    shows(&["eth0", "node-3", "150"]);
}

#[test]
#[ignore = "needs root"]
fn a_host_that_comes_back_with_another_key_waits_for_approval() {
    let rig = Rig::discovered("--control-planes 1");
    let id = rig.cluster().unwrap().hosts[0].id;
    fs::remove_file(node::file_of(&rig, "node-1", "host.json")).unwrap();
    rig.kill_agent("node-1");
    let fingerprint = eventually("the agent says that its key is refused", || {
        rig.sh("node-1", "grep 'the server refuses it' /var/log/agent.log | grep -om1 'sha256:[0-9a-f]*'")
    });
    rig.formwork(&format!("host approve-key node-1 {}", fingerprint.lines().next().unwrap())).unwrap();
    eventually("the agent registers again", || {
        rig.sh("node-1", "[ $(grep -c 'registered with' /var/log/agent.log) -ge 2 ]")
    });
    eventually("the cluster is ready, with the same host", || {
        let cluster = rig.cluster()?;
        holds(
            cluster.status == ClusterStatus::Ready && cluster.hosts.iter().map(|host| host.id).eq([id]),
            cluster.status,
        )
    });
}
