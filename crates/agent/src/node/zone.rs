//! The cluster's own DNS zone, which the holder of the `dns` VIP answers for.

use std::net::IpAddr;

use formwork_api::node::spec::{ClusterLayout, Phase, VipKind};

pub const FILE: &str = "zone";

/// CoreDNS reads the file again when `serial` changes.
pub fn text(cluster: &ClusterLayout, serial: u64) -> String {
    let record =
        |name: &str, address: IpAddr| format!("{name} IN {} {address}\n", if address.is_ipv4() { "A" } else { "AAAA" });
    let names = |kind: VipKind| -> &[&str] {
        match kind {
            VipKind::Api => &["api", "api-int"],
            VipKind::Ingress => &["*.apps"],
            VipKind::Console => &["console"],
            VipKind::Dns => &["dns"],
            VipKind::Registry => &["registry"],
            VipKind::ProviderGw => &[],
        }
    };
    let vips = cluster.vips.iter().flat_map(|vip| names(vip.kind).iter().map(|name| record(name, vip.address)));
    // A member that is known by its full name is found under its first label, unless a VIP has that name.
    let members = cluster.members.iter().filter(|member| member.phase != Phase::Leaving).flat_map(|member| {
        let label = member.name.split('.').next().unwrap_or_default();
        let free = VipKind::ALL.iter().all(|&kind| !names(kind).contains(&label));
        member.addresses().filter(move |_| free).map(move |address| record(label, address))
    });
    let head = format!(
        "$ORIGIN {}.\n$TTL 30\n@ IN SOA dns hostmaster {} 3600 600 86400 30\n@ IN NS dns\n",
        cluster.zone(),
        serial as u32
    );
    vips.chain(members).fold(head, |text, line| text + &line)
}
