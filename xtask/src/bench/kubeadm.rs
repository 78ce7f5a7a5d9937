//! The baseline: real kubeadm, with the same builds of Kubernetes, etcd and containerd.
//!
//! Every doubt is settled in kubeadm's favour. Before its clock starts, its hosts are up and have their programs and
//! their pod network's configuration. Its images are uncompressed, hold little but one program, and are imported on
//! all hosts at once. It sets up no VIP. Its joins are serial, because etcd takes one new member at a time.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use formwork_bundle::{cache, packages::output_of};
use formwork_lab::{Family, Host, Lab, OUTSIDE};
use serde_json::{Value, json};

use super::install::{HOSTS, kubectl};
use crate::{
    needs::{self, Need},
    oci::Image,
};

const PACKAGES: &[&str] = &["kubernetes-node=1.34"];
pub(super) const NEED: Need = Need::Conda { packages: PACKAGES, programs: &["kubeadm"] };

/// Where each host finds the release, kubeadm and the images.
const HOME: &str = "/opt/kubernetes";
/// The same for the release that it is upgraded to.
const NEXT: &str = "/opt/next";
/// No registry is asked for these names.
const REPOSITORY: &str = "localhost/kubeadm";
const TAG: &str = "local";
const TOKEN: &str = "abcdef.0123456789abcdef";
const CERTIFICATE_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

pub(super) struct Kubeadm {
    files: PathBuf,
    versions: Value,
}

impl Kubeadm {
    /// Gathers the programs and builds the images, once.
    pub(super) fn prepare(series: &str) -> Result<Self> {
        let release = needs::release_of(series)?;
        let manifest: Value = serde_json::from_slice(&fs::read(release.join("release.json"))?)?;
        let versions = manifest["release"]["components"].clone();
        let version = |component: &str| versions[component].as_str().unwrap_or_default();
        let kubeadm = needs::conda(&[&format!("kubernetes-node={series}")])?.join("bin/kubeadm");
        let tools = needs::debian(&["nftables"])?.join("usr");
        let busybox = needs::debian(needs::BUSYBOX)?.join("usr/bin/busybox");

        let files = cache::entry(&format!("kubeadm-{series}"), |home| {
            output_of(
                Command::new("cp").arg("-r").args(["bin", "cni", "lib"].map(|part| release.join(part))).arg(home),
            )?;
            fs::copy(kubeadm, home.join("bin/kubeadm"))?;
            fs::create_dir(home.join("images"))?;
            let image = |name: &str, tag: &str, programs: &[PathBuf], entrypoint: &[&str]| {
                let files = with_libraries(programs, &needs::libraries(&tools))?;
                let full_name = format!("{REPOSITORY}/{name}:{tag}");
                let mut image = Image::new(&full_name, &files);
                image.entrypoint = entrypoint;
                image.write(&home.join(format!("images/{name}.tar")))
            };
            let program = |name: &str| release.join("bin").join(name);
            let kubernetes = format!("v{}", version("kubernetes"));
            for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
                image(name, &kubernetes, &[program(name)], &[])?;
            }
            image("kube-proxy", &kubernetes, &[program("kube-proxy"), tools.join("sbin/nft")], &[])?;
            image("etcd", version("etcd"), &[program("etcd")], &[])?;
            image("coredns", &format!("v{}", version("coredns")), &[program("coredns")], &["coredns"])?;
            image("pause", TAG, &[busybox], &["busybox", "sleep", "2147483647"])
        })?;
        Ok(Self { files, versions })
    }

    /// Makes a lab whose hosts have all that kubeadm's manual has the user install first.
    pub(super) fn equip(&self, dir: &Path, formwork: &Path) -> Result<Lab> {
        let lab = Lab::create(dir, formwork, Family::Ipv4)?;
        for name in HOSTS {
            let (host, root) = (lab.add_host(|_| ())?, lab.root(name));
            output_of(Command::new("cp").arg("-r").arg(&self.files).arg(root.join(&HOME[1..])))?;
            fs::create_dir_all(root.join("etc/cni/net.d"))?;
            fs::write(root.join("etc/cni/net.d/10-pods.conflist"), pod_network(&host).to_string())?;
            fs::write(root.join("etc/containerd.toml"), containerd_config())?;
            fs::write(root.join("etc/kubeadm.yaml"), self.config(&lab, &host)?)?;
            lab.start(name)?;
            // These hosts do not run systemd, and kubeadm takes its client to mean that they do.
            shell(&lab, name, "rm -f /usr/bin/systemctl; echo 1 > /proc/sys/net/ipv4/ip_forward")?;
            shell(&lab, name, &format!("mkdir /run/formwork; ln -s {HOME}/lib /run/formwork/lib"))?;
        }
        output_of(Command::new("sync").arg("--file-system").arg(dir))?;
        Ok(lab)
    }

    /// Returns how long the images took.
    pub(super) fn install(&self, lab: &Lab) -> Result<Duration> {
        let started = Instant::now();
        let kubelet = "mkdir -p /var/lib/kubelet; cd /var/lib/kubelet
            until [ -s config.yaml ] && [ -s kubeadm-flags.env ]; do sleep 0.1; done; . ./kubeadm-flags.env
            exec kubelet --config config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
                --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS";
        let import = format!(
            "until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
            for image in {HOME}/images/*.tar; do ctr --namespace k8s.io images import $image; done"
        );
        thread::scope(|scope| {
            let import = &import;
            let imports = HOSTS.map(|host| {
                scope.spawn(move || {
                    let containerd = script("exec containerd --config /etc/containerd.toml");
                    lab.keep_running(host, "containerd", &["sh", "-c", &containerd])?;
                    lab.keep_running(host, "kubelet", &["sh", "-c", &script(kubelet)])?;
                    shell(lab, host, import)
                })
            });
            imports.into_iter().try_for_each(|import| import.join().map_err(|_| anyhow!("an import crashed"))?)
        })?;
        let imported = started.elapsed();

        shell(lab, HOSTS[0], "kubeadm init --config /etc/kubeadm.yaml --upload-certs")?;
        HOSTS[1..].iter().try_for_each(|host| shell(lab, host, "kubeadm join --config /etc/kubeadm.yaml"))?;
        fs::copy(lab.root(HOSTS[0]).join("etc/kubernetes/admin.conf"), lab.kubeconfig())?;
        Ok(imported)
    }

    /// Puts this release's files on the hosts of an installed lab, and lets the control plane take the tests' pods.
    pub(super) fn stage(&self, lab: &Lab) -> Result<()> {
        for host in HOSTS {
            output_of(Command::new("cp").arg("-r").arg(&self.files).arg(lab.root(host).join(&NEXT[1..])))?;
            fs::copy(needs::bin().with_file_name("busybox.tar"), lab.root(host).join("busybox.tar"))?;
            shell(lab, host, "ctr --namespace k8s.io images import /busybox.tar")?;
            for other in HOSTS.iter().filter(|other| **other != host) {
                let other = lab.host(other)?;
                shell(
                    lab,
                    host,
                    &format!("ip route add {} via {}", pod_range(&other), lab.addresses(&other)[0].addr()),
                )?;
            }
        }
        // The release's CoreDNS may be too old for kubeadm's own Corefile.
        let corefile = ".:53 {\n errors\n health\n ready\n kubernetes cluster.local\n}\n";
        let patch = json!({"data": {"Corefile": corefile}}).to_string();
        let mut mend = lab.command(OUTSIDE, needs::bin().join("kubectl"));
        output_of(mend.args(["--namespace=kube-system", "patch", "configmap/coredns", "--patch", &patch]))?;
        kubectl(lab, "--namespace=kube-system delete pods --selector=k8s-app=kube-dns")?;
        kubectl(lab, "--namespace=kube-system rollout status deployment coredns --timeout=300s")?;
        kubectl(lab, "taint nodes --all node-role.kubernetes.io/control-plane-").map(drop)
    }

    /// In the order of kubeadm's manual, with no pause between the steps. containerd, etcd and CoreDNS are the
    /// same in both releases, and are left as they are.
    pub(super) fn upgrade(&self, lab: &Lab) -> Result<()> {
        let version = self.versions["kubernetes"].as_str().context("the release lacks a version")?;
        let import = format!("for image in {NEXT}/images/*.tar; do ctr --namespace k8s.io images import $image; done");
        thread::scope(|scope| {
            let imports = HOSTS.map(|host| scope.spawn(|| shell(lab, host, &import)));
            imports.into_iter().try_for_each(|import| import.join().map_err(|_| anyhow!("an import crashed"))?)
        })?;
        let flags = "--etcd-upgrade=false --skip-phases=addon/coredns --ignore-preflight-errors=all";
        let kubeadm = |words: &str| format!("{NEXT}/bin/kubeadm upgrade {words} {flags}");
        shell(lab, HOSTS[0], &kubeadm(&format!("apply v{version} --yes --force")))?;
        HOSTS[1..].iter().try_for_each(|host| shell(lab, host, &kubeadm("node")))?;
        for host in HOSTS {
            kubectl_when_api_is_back(lab, &format!("drain {host} --ignore-daemonsets --timeout=300s"))?;
            let kubelet = "$(grep -lx kubelet /proc/[0-9]*/comm | cut -d/ -f3)";
            shell(lab, host, &format!("mv {NEXT}/bin/kubelet {HOME}/bin/kubelet; kill {kubelet}"))?;
            let has_version = format!("--for=jsonpath={{.status.nodeInfo.kubeletVersion}}=v{version}");
            kubectl_when_api_is_back(lab, &format!("wait --timeout=300s {has_version} node/{host}"))?;
            kubectl_when_api_is_back(lab, &format!("wait --timeout=300s --for=condition=Ready node/{host}"))?;
            kubectl_when_api_is_back(lab, &format!("uncordon {host}"))?;
        }
        Ok(())
    }

    fn config(&self, lab: &Lab, host: &Host) -> Result<String> {
        let version = |component: &str| self.versions[component].as_str().context("the release lacks a version");
        let address = lab.addresses(host)[0].addr();
        let endpoint = format!("{}:6443", lab.addresses(&lab.host(HOSTS[0])?)[0].addr());
        let registration = json!({
            "imagePullPolicy": "Never",
            "kubeletExtraArgs": [{"name": "node-ip", "value": address}],
            // It wants the kernel's build configuration, which a lab host need not have, and its own pause image.
            "ignorePreflightErrors": ["SystemVerification", "ImagePull"],
        });
        let local = json!({"advertiseAddress": address});
        let documents = if host.name == HOSTS[0] {
            vec![
                json!({
                    "apiVersion": API_VERSION, "kind": "InitConfiguration", "nodeRegistration": registration,
                    "localAPIEndpoint": local, "bootstrapTokens": [{"token": TOKEN}], "certificateKey": CERTIFICATE_KEY,
                }),
                json!({
                    "apiVersion": API_VERSION, "kind": "ClusterConfiguration", "imageRepository": REPOSITORY,
                    "kubernetesVersion": version("kubernetes")?, "controlPlaneEndpoint": endpoint,
                    "etcd": {"local": {"imageTag": version("etcd")?}},
                    "dns": {"imageTag": format!("v{}", version("coredns")?)},
                }),
                json!({
                    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
                    "cgroupDriver": "cgroupfs", "imageGCHighThresholdPercent": 100,
                    "evictionHard": {"nodefs.available": "1Gi", "imagefs.available": "1Gi"},
                }),
                json!({
                    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
                    "mode": "nftables", "conntrack": {"maxPerCore": 0},
                }),
            ]
        } else {
            let discovery = json!({"apiServerEndpoint": endpoint, "token": TOKEN, "unsafeSkipCAVerification": true});
            vec![json!({
                "apiVersion": API_VERSION, "kind": "JoinConfiguration", "nodeRegistration": registration,
                "discovery": {"bootstrapToken": discovery},
                "controlPlane": {"localAPIEndpoint": local, "certificateKey": CERTIFICATE_KEY},
            })]
        };
        Ok(documents.iter().map(|document| format!("---\n{document}\n")).collect())
    }
}

/// A new kubelet restarts the API server beside it, and there is no VIP to lead to another.
fn kubectl_when_api_is_back(lab: &Lab, arguments: &str) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        match kubectl(lab, arguments) {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(200)),
            outcome => return outcome.map(drop),
        }
    }
}

fn script(lines: &str) -> String {
    format!("set -e; export PATH={HOME}/bin:$PATH; {lines}")
}

fn shell(lab: &Lab, host: &str, lines: &str) -> Result<()> {
    output_of(lab.command(host, "sh").args(["-c", &script(lines)])).map(drop).with_context(|| format!("on {host}"))
}

fn containerd_config() -> String {
    format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{REPOSITORY}/pause:{TAG}"
restrict_oom_score_adj = true
cni.bin_dir = "{HOME}/cni"
"#
    )
}

fn pod_range(host: &Host) -> String {
    format!("10.244.{}.0/24", host.number)
}

fn pod_network(host: &Host) -> Value {
    let ipam = json!({"type": "host-local", "subnet": pod_range(host)});
    let bridge = json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipam": ipam});
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
}

/// An image's files: the programs, the loader, and the shared libraries that `ldd` names.
pub(super) fn with_libraries(programs: &[PathBuf], extra: &Path) -> Result<Vec<(String, PathBuf)>> {
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    let mut files: Vec<_> =
        programs.iter().map(|path| (format!("usr/local/bin/{}", name(path)), path.clone())).collect();
    // Some programs need no library and still name the loader, which `ldd` shows only for one that has a library.
    for program in programs.iter().map(PathBuf::as_path).chain([Path::new("/bin/true")]) {
        let listed = output_of(Command::new("ldd").arg(program).env("LD_LIBRARY_PATH", extra)).unwrap_or_default();
        for line in listed.lines() {
            let Some(path) = line.split_whitespace().find(|word| word.starts_with('/')) else { continue };
            let inside = if line.contains("=>") { format!("lib/{}", name(Path::new(path))) } else { path[1..].into() };
            files.push((inside, path.into()));
        }
    }
    files.sort();
    files.dedup_by(|one, other| one.0 == other.0);
    Ok(files)
}
