//! Clusters as text.

use formwork_api::installer::cluster::{Cluster, MonitoredOperator, Network, Vip};

use crate::{
    commands::host,
    findings::{self, Verdict},
    output::{facts, sections, table},
};

pub fn listing(clusters: &[Cluster]) -> String {
    if clusters.is_empty() {
        return "The server has no cluster. Make one with `formwork cluster create`.".into();
    }
    let row = |cluster: &Cluster| {
        let Cluster { name, openshift_version, status, total_host_count, id, .. } = cluster;
        [name.clone(), openshift_version.clone(), status.to_string(), total_host_count.to_string(), id.to_string()]
    };
    table(["NAME", "VERSION", "STATUS", "HOSTS", "ID"], clusters.iter().map(row))
}

pub fn details(cluster: &Cluster) -> String {
    let vips = |vips: &[Vip]| vips.iter().map(|vip| vip.ip.as_str()).collect::<Vec<_>>().join(", ");
    let networks = |list: &[Network]| list.iter().map(|network| network.cidr.as_str()).collect::<Vec<_>>().join(", ");
    let pods: Vec<&str> = cluster.cluster_networks.iter().map(|network| network.cidr.as_str()).collect();
    let settings = facts([
        ("Id", cluster.id.to_string()),
        ("Version", format!("{} for {}", cluster.openshift_version, cluster.cpu_architecture)),
        ("Base domain", cluster.base_dns_domain.clone()),
        ("Control planes", cluster.control_plane_count.to_string()),
        ("API VIP", vips(&cluster.api_vips)),
        ("Ingress VIP", vips(&cluster.ingress_vips)),
        ("Machine network", networks(&cluster.machine_networks)),
        ("Pod network", pods.join(", ")),
        ("Service network", networks(&cluster.service_networks)),
    ]);
    let operator = |operator: &MonitoredOperator| {
        let status = operator.status.map_or("unknown", |status| status.as_str());
        [operator.name.clone(), status.into(), operator.version.clone(), operator.status_info.clone()]
    };
    let reported = cluster.monitored_operators.iter().any(|operator| operator.status.is_some());
    let operators =
        table(["OPERATOR", "STATUS", "VERSION", "MESSAGE"], cluster.monitored_operators.iter().map(operator));
    sections([
        format!("{} is {}: {}", cluster.name, cluster.status, cluster.status_info),
        findings::of_cluster(cluster, Verdict::Advice).join("\n"),
        settings,
        host::listing(cluster),
        if reported { operators } else { String::new() },
    ])
}
