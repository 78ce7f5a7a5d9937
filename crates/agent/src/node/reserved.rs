//! What the kubelet keeps back from pods, for the node's own services and the agent.

use formwork_api::node::traffic::NodeKind;
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

/// Memory is a base and a share of the host's, since a larger host runs more pods or serves a larger cluster.
struct Allowance {
    millicores: u32,
    base_mib: u64,
    percent: u64,
    most_mib: u64,
}

/// For containerd, the kubelet, kube-proxy, CoreDNS and the agent.
const WORKER: Allowance = Allowance { millicores: 100, base_mib: 256, percent: 2, most_mib: 2048 };
/// For a worker's services, and for etcd, the API server and the controllers.
const CONTROL_PLANE: Allowance = Allowance { millicores: 500, base_mib: 768, percent: 10, most_mib: 8192 };

/// The kubelet's `kubeReserved`. It limits the pods as a whole, and never the services.
pub fn for_services(kind: NodeKind, memory_bytes: u64) -> Value {
    let allowance = match kind {
        NodeKind::Worker => WORKER,
        NodeKind::ControlPlane => CONTROL_PLANE,
    };
    let host_mib = memory_bytes / MIB;
    let wanted_mib = allowance.base_mib + host_mib * allowance.percent / 100;
    // A kubelet does not start if nothing is left for pods.
    let reserved_mib = wanted_mib.min(allowance.most_mib).min(host_mib / 2);
    json!({"cpu": format!("{}m", allowance.millicores), "memory": format!("{reserved_mib}Mi")})
}

#[test]
fn the_reservation_grows_with_the_host_and_leaves_half_of_a_small_one_to_pods() {
    let memory = |kind, host_mib: u64| for_services(kind, host_mib * MIB)["memory"].take();
    let sizes = [400, 1800, 16_384, 1 << 20];
    assert_eq!(sizes.map(|size| memory(NodeKind::Worker, size)), ["200Mi", "292Mi", "583Mi", "2048Mi"]);
    assert_eq!(sizes.map(|size| memory(NodeKind::ControlPlane, size)), ["200Mi", "900Mi", "2406Mi", "8192Mi"]);
}
