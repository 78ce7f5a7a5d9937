//! Clusters as text.

use formwork_api::{
    formation::Member,
    installer::{
        cluster::{Cluster, MonitoredOperator, Network, Vip},
        host::Host,
    },
    vocabulary::ClusterStatus,
};
use formwork_core::value::one_line;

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

/// A line for each host that an install would erase disks of, once the cluster is ready for one.
pub fn erasures(cluster: &Cluster) -> Vec<String> {
    let line = |host: &Host| {
        let kept =
            |id: &str| id == host.installation_disk_id || host.skip_formatting_disks.split(',').any(|it| it == id);
        let bootable = host.disks_to_be_formatted.split(',').filter(|id| !id.is_empty() && !kept(id));
        let disks: Vec<&str> = [host.installation_disk_id.as_str()].into_iter().chain(bootable).collect();
        format!("The install erases {} on {}.", one_line(&disks.join(", ")), host.requested_hostname)
    };
    if cluster.status != ClusterStatus::Ready || !super::boots_an_image(cluster) {
        return Vec::new();
    }
    cluster.hosts.iter().map(line).collect()
}

pub fn details(cluster: &Cluster, members: &[Member]) -> String {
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
        format!("{} is {}: {}", cluster.name, cluster.status, one_line(&cluster.status_info)),
        findings::of_cluster(cluster, Verdict::Advice).join("\n"),
        settings,
        host::listing(cluster, members),
        erasures(cluster).join("\n"),
        if reported { operators } else { String::new() },
    ])
}
