//! A cluster that OpenShift's installer or network operator would refuse is not ready.

use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::vocabulary::{ClusterStatus, ManifestFolder};
use formwork_core::Refusal;
use serde_json::{Value, json};

use crate::rack::{Rack, nic, over, typed, with_vips};

const ED25519: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

fn overriding(rack: &mut Rack, overrides: &Value) -> Result<(), Refusal> {
    rack.run(|state, context| state.override_install_config(overrides.to_string(), context))
}

fn single_node(fields: Value) -> Rack {
    Rack::of(1, over(json!({"control_plane_count": 1}), fields))
}

fn pods(cidr: &str, host_prefix: u8) -> Value {
    json!({"cidr": cidr, "host_prefix": host_prefix})
}

#[test]
fn each_rule_of_the_installers_keeps_the_cluster_from_ready() {
    let none = json!({});
    let only = |added: &[&str]| json!({"capabilities": {"baselineCapabilitySet": "None", "additionalEnabledCapabilities": added}});
    let join = |cidr: &str| json!({"networking": {"ovnKubernetesConfig": {"ipv4": {"internalJoinSubnet": cidr}}}});
    let services = |cidrs: &[&str]| json!({"networking": {"serviceNetwork": cidrs}});
    let ipv6_first = json!({
        "openshift_version": "4.14",
        "control_plane_count": 3,
        "platform": {"type": "none"},
        "machine_networks": [{"cidr": "2001:db8::/64"}, {"cidr": "192.0.2.0/24"}],
        "cluster_networks": [pods("fd01::/48", 64), pods("10.128.0.0/14", 23)],
        "service_networks": [{"cidr": "fd02::/112"}, {"cidr": "172.30.0.0/16"}],
    });
    for (fields, overrides, because) in [
        (json!({"cluster_networks": [pods("fd01::/48", 80)]}), &none, "must be /64 in IPv6"),
        (
            json!({"cluster_networks": [pods("10.128.0.0/14", 23), pods("10.132.0.0/14", 24)]}),
            &none,
            "must be that of 10.128.0.0/14",
        ),
        (json!({"service_networks": [{"cidr": "172.0.0.0/11"}]}), &none, "wider than /12"),
        (json!({"service_networks": [{"cidr": "fd02::/64"}]}), &none, "wider than /108"),
        (json!({"https_proxy": "http://me:hunter2@10.128.0.9:3128"}), &none, "10.128.0.9 is inside the pod network"),
        (json!({}), &json!({"proxy": {"httpProxy": "http://172.30.0.9"}}), "inside the service network"),
        (json!({"service_networks": [{"cidr": "100.64.0.0/20"}]}), &none, "OVN's join subnet 100.64.0.0/16"),
        (json!({}), &join("192.0.0.0/16"), "machine network 192.0.2.0/24 overlaps OVN's join subnet"),
        (json!({}), &join("100.99.0.0/24"), "too small for the 512 nodes"),
        (json!({}), &json!({"networking": {"serviceNetwork": ["10.128.0.0/16"]}}), "overlaps the service network"),
        (json!({"ssh_public_key": ED25519}), &json!({"fips": true}), "RSA or an ECDSA key"),
        (json!({}), &json!({"fips": true}), "in FIPS mode"),
        (json!({}), &json!({"controlPlane": {"replicas": 3}}), "own count of control-plane nodes, 1"),
        (json!({}), &services(&["172.30.0.0/16", "172.31.0.0/16"]), "one service network of each family"),
        (json!({}), &services(&["172.30.0.0/16", "fd02::/112"]), "the pod networks are IPv4, and the service"),
        (json!({}), &json!({"networking": {"clusterNetwork": [{"hostPrefix": 33}]}}), "must be /32 or shorter"),
        (json!({}), &json!({"networking": {"machineNetwork": [{}, {"cidr": "192.0.2.0/25"}]}}), "overlaps the machine"),
        (json!({}), &json!({"networking": {"machineNetwork": [{"cidr": "2001:db8::/64"}]}}), "no machine network"),
        (json!({}), &json!({"proxy": {"noProxy": ".example.com"}}), "needs an httpProxy or an httpsProxy"),
        (json!({}), &json!({"platform": {"vsphere": {}}}), "must leave one platform"),
        (json!({}), &json!({"platform": {"none": null}}), "must leave one platform"),
        (json!({}), &json!({"bootstrapInPlace": null}), "cannot be removed from a single node"),
        (json!({}), &json!({"arbiter": {"replicas": 1}}), "two control-plane nodes"),
        (json!({}), &json!({"featureSet": "LatencySensitive"}), "no longer has"),
        (ipv6_first, &none, "must list IPv4 first"),
        (json!({}), &only(&[]), "lacks Ingress"),
        (json!({}), &only(&["Ingress", "marketplace"]), "lacks OperatorLifecycleManager"),
    ] {
        let mut rack = single_node(fields);
        overriding(&mut rack, overrides).unwrap();
        let failures = rack.failures();
        assert!(
            failures.contains(because) && !failures.contains("hunter2") && rack.status() != ClusterStatus::Ready,
            "{because}: {failures}"
        );
    }
    let mut rack = Rack::of(3, with_vips(json!({})));
    overriding(&mut rack, &only(&["Ingress"])).unwrap();
    assert!(rack.failures().contains("lacks baremetal"));
    overriding(&mut rack, &only(&["Ingress", "baremetal"])).unwrap();
    assert_eq!(rack.status(), ClusterStatus::Ready);
    let hosts = json!([{"bootMACAddress": "02:00:00:00:01:00", "role": "worker"}]);
    overriding(&mut rack, &json!({"platform": {"baremetal": {"hosts": hosts}}})).unwrap();
    assert!(rack.failures().contains("has the role worker, and host node-1 has master"));
    rack.config.fips = true;
    overriding(&mut rack, &json!({"fips": true})).unwrap();
    assert_eq!(rack.status(), ClusterStatus::Ready);
}

#[test]
fn a_bare_metal_clusters_vips_and_hosts_are_judged_as_the_overrides_leave_them() {
    let baremetal = |settings: Value| json!({"platform": {"baremetal": settings}});
    let mut rack = Rack::of(3, with_vips(json!({})));
    let own_ingress = rack.state.cluster().spec.networks.ingress_vips[0];
    for (overrides, because) in [
        (baremetal(json!({"apiVIPs": ["198.51.100.1"]})), "198.51.100.1 is in no machine network"),
        (json!({"networking": {"machineNetwork": [{"cidr": "198.51.100.0/24"}]}}), "is in no machine network"),
        (baremetal(json!({"apiVIPs": [own_ingress]})), "both the API and the ingress"),
        (baremetal(json!({"apiVIPs": []})), "apiVIPs must not be empty"),
        (baremetal(json!({"ingressVIPs": ["192.0.2.240", "192.0.2.241"]})), "one address of each family"),
        (baremetal(json!({"apiVIP": "192.0.2.240"})), "is not among the apiVIPs"),
        (baremetal(json!({"hosts": [{}]})), "have 3 replicas, and its platform.baremetal.hosts has 1"),
        (baremetal(json!({"hosts": [{"name": "node-3"}, {}, {}]})), "hosts[0] is named node-3, as hosts[2] is"),
        (json!({"compute": [{"replicas": 2}]}), "have 5 replicas, and its platform.baremetal.hosts has 3"),
        (json!({"metadata": {"name": "a.b"}}), "no dots on the platform baremetal"),
    ] {
        overriding(&mut rack, &overrides).unwrap();
        assert!(rack.failures().contains(because), "{because}: {}", rack.failures());
    }
    for overrides in [
        baremetal(json!({"apiVIPs": ["192.0.2.240"], "apiVIP": "192.0.2.240", "hosts": [{}, {}, {}]})),
        baremetal(json!({"apiVIPs": ["198.51.100.1"], "loadBalancer": {"type": "UserManaged"}})),
        json!({"networking": {"machineNetwork": [{}, {"cidr": "198.51.100.0/24"}]}}),
        json!({"platform": {"baremetal": null, "none": {}}, "metadata": {"name": "a.b"}}),
        json!({"proxy": {"httpsProxy": "https://proxy.example.com", "noProxy": ".example.com,192.0.2.0/24,::1"}}),
    ] {
        overriding(&mut rack, &overrides).unwrap();
        assert_eq!(rack.status(), ClusterStatus::Ready, "{overrides}: {}", rack.failures());
    }
}

#[test]
fn an_override_that_can_never_be_right_is_refused_by_its_path() {
    let mirror =
        |name: &str| json!({"imageDigestSources": [{"source": "quay.io/a", "mirrors": ["192.0.2.1:5000/a_b", name]}]});
    let mut rack = single_node(json!({}));
    for (overrides, path) in [
        (json!({"cpuPartitioningMode": "allnodes"}), "cpuPartitioningMode"),
        (json!({"compute": [{"hyperthreading": "Off"}]}), "compute[0].hyperthreading"),
        (json!({"capabilities": {"baselineCapabilitySet": "v4.99"}}), "capabilities.baselineCapabilitySet"),
        (
            json!({"capabilities": {"baselineCapabilitySet": "None", "additionalEnabledCapabilities": ["ingress"]}}),
            "capabilities.additionalEnabledCapabilities[0]",
        ),
        (json!({"featureGates": ["A=true"]}), "featureGates"),
        (json!({"networking": {"machineNetwork": [{"cidr": "192.0.2.1/24"}]}}), "networking.machineNetwork[0].cidr"),
        (json!({"networking": {"serviceNetwork": ["0.0.0.0/16"]}}), "networking.serviceNetwork[0]"),
        (json!({"networking": {"machineNetwork": []}}), "networking.machineNetwork"),
        (json!({"networking": {"networkType": "OpenShiftSDN"}}), "networking.networkType"),
        (json!({"baseDomain": "Example.com"}), "baseDomain"),
        (json!({"baseDomain": null}), "baseDomain"),
        (json!({"metadata": {"name": "Prod"}}), "metadata.name"),
        (json!({"proxy": {"httpProxy": "https://proxy.example.com"}}), "proxy.httpProxy"),
        (json!({"proxy": {"noProxy": "a.example.com, b.example.com"}}), "proxy.noProxy"),
        (json!({"proxy": {"noProxy": "*.example.com"}}), "proxy.noProxy"),
        (json!({"pullSecret": r#"{"auths": {"quay.io": {}}}"#}), "pullSecret"),
        (json!({"compute": [{}, {"name": "worker"}]}), "compute"),
        (json!({"platform": {"vsphere": {"apiVIPs": ["api.example.com"]}}}), "platform.vsphere.apiVIPs[0]"),
        (
            json!({"platform": {"baremetal": {"hosts": [{"name": "a"}, {"name": "a"}]}}}),
            "platform.baremetal.hosts[1].name",
        ),
        (json!({"imageContentSources": [{"source": ""}]}), "imageContentSources[0].source"),
        (json!({"platform": {"nutanix": {"subnetUUIDs": []}}}), "platform.nutanix.subnetUUIDs"),
        (mirror("[2001:db8::1]:5000/a"), "imageDigestSources[0].mirrors[1]"),
        (mirror("mirror/a"), "imageDigestSources[0].mirrors[1]"),
        (mirror("https://mirror.example.com"), "imageDigestSources[0].mirrors[1]"),
        (mirror("mirror.example.com/a:latest"), "imageDigestSources[0].mirrors[1]"),
    ] {
        let Err(Refusal::Invalid(problems)) = overriding(&mut rack, &overrides) else { panic!("{overrides}") };
        assert_eq!(Vec::from_iter(problems.iter().map(|it| it.field.as_str())), [path]);
    }
}

#[test]
fn ovns_subnets_can_be_moved_by_an_override_or_a_manifest() {
    let mut rack = single_node(json!({"cluster_networks": [pods("100.64.0.0/14", 23)]}));
    let moved = json!({"networking": {"ovnKubernetesConfig": {"ipv4": {"internalJoinSubnet": "100.100.0.0/16"}}}});
    overriding(&mut rack, &moved).unwrap();
    assert_eq!(rack.status(), ClusterStatus::Ready);

    let mut rack = single_node(json!({"service_networks": [{"cidr": "100.88.0.0/16"}]}));
    let manifest = "{apiVersion: operator.openshift.io/v1, kind: Network, spec: {defaultNetwork: \
                    {ovnKubernetesConfig: {ipv4: {internalTransitSwitchSubnet: 100.99.0.0/16}}}}}";
    let request = typed(json!({"file_name": "network.yaml", "content": BASE64_STANDARD.encode(manifest)}));
    rack.run(|state, context| state.put_manifest(&request, context)).unwrap();
    assert_eq!(rack.status(), ClusterStatus::Ready);
    rack.run(|state, context| state.delete_manifest(ManifestFolder::default(), "network.yaml", context)).unwrap();
    assert!(rack.failures().contains("OVN's transit subnet 100.88.0.0/16"));
}

#[test]
fn a_hosts_network_that_the_cluster_would_hide_is_named_and_so_is_a_wrong_prefix_length() {
    let mut rack = Rack::new(json!({"control_plane_count": 1, "machine_networks": [{"cidr": "192.0.2.0/24"}]}));
    rack.add(json!({"interfaces": [nic("eth0", &["192.0.2.11/24"]), nic("eth1", &["10.129.0.5/24"])]}));
    rack.rounds();
    assert!(rack.failures().contains("10.129.0.0/24 on eth1 overlaps the pod network"), "{}", rack.failures());
    assert_eq!(rack.status(), ClusterStatus::Ready);

    let rack = Rack::of(3, with_vips(json!({"machine_networks": [{"cidr": "192.0.0.0/20"}]})));
    assert!(rack.failures().contains("prefix length of the hosts' own network"), "{}", rack.failures());
}

#[test]
fn a_provisioning_network_is_judged_as_the_installer_does() {
    let mut rack = Rack::of(3, with_vips(json!({})));
    let managed = |more: Value| over(json!({"provisioningNetwork": "Managed"}), more);
    for (settings, because) in [
        (managed(json!({})), None),
        (
            managed(json!({"provisioningDHCPRange": "172.22.0.10,172.22.0.20", "clusterProvisioningIP": "172.22.0.3"})),
            None,
        ),
        (json!({"clusterProvisioningIP": "192.0.2.9"}), None),
        (json!({"clusterProvisioningIP": "172.22.0.3"}), Some("must be in a machine network")),
        (managed(json!({"provisioningNetworkCIDR": "192.0.2.0/25"})), Some("overlaps the machine network")),
        (managed(json!({"provisioningNetworkCIDR": "fd00:1::/48"})), Some("wider than /64")),
        (managed(json!({"clusterProvisioningIP": "172.23.0.3"})), Some("not in the provisioning network")),
        (managed(json!({"provisioningDHCPRange": "172.22.0.10-172.22.0.20"})), Some("must be FIRST,LAST")),
        (
            managed(json!({"provisioningDHCPRange": "172.22.0.2,172.22.0.20", "clusterProvisioningIP": "172.22.0.3"})),
            Some("inside provisioningDHCPRange"),
        ),
    ] {
        overriding(&mut rack, &json!({"platform": {"baremetal": settings}})).unwrap();
        assert_eq!(rack.status() == ClusterStatus::Ready, because.is_none(), "{settings}: {}", rack.failures());
        assert!(rack.failures().contains(because.unwrap_or_default()), "{settings}: {}", rack.failures());
    }
}

#[test]
fn a_vcenter_is_described_wholly_or_not_at_all() {
    let mut rack = Rack::of(3, with_vips(json!({})));
    let older = json!({"vCenter": "vc.example", "username": "u", "password": "hunter2", "datacenter": "dc", "defaultDatastore": "ds"});
    let vcenters = json!([{"server": "vc.example", "user": "u", "password": "hunter2", "datacenters": ["dc"]}]);
    let topology = json!({"datacenter": "dc", "computeCluster": "/dc/host/c", "datastore": "ds", "networks": ["n"]});
    let domain = |changes: Value| json!({"server": "vc.example", "topology": over(topology.clone(), changes)});
    let lists = |domains: Value| json!({"vcenters": vcenters, "failureDomains": domains});
    for (settings, because) in [
        (older.clone(), None),
        (lists(json!([domain(json!({}))])), None),
        (over(older.clone(), json!({"failureDomains": [{"topology": {"datastore": "ds"}}]})), None),
        (json!({"username": "u", "password": "hunter2"}), Some("vCenter")),
        (over(older.clone(), json!({"network": "n"})), Some("vsphere.cluster")),
        (over(older.clone(), json!({"vCenter": "https://vc.example"})), Some("vsphere.vCenter")),
        (json!({"vcenters": vcenters}), Some("vsphere.failureDomains")),
        (lists(json!([{"server": "other.example", "topology": topology}])), Some("none of the vCenters")),
        (lists(json!([domain(json!({})), domain(json!({}))])), Some("failureDomains[1].name")),
        (lists(json!([domain(json!({"folder": "/other/vm/f"}))])), Some("such as /dc/vm/NAME")),
        (lists(json!([domain(json!({"networks": []}))])), Some("topology.networks")),
        (lists(json!([domain(json!({"resourcePool": "pool"}))])), Some("topology.resourcePool")),
    ] {
        overriding(&mut rack, &json!({"platform": {"baremetal": null, "vsphere": settings}})).unwrap();
        let failures = rack.failures();
        assert_eq!(rack.status() == ClusterStatus::Ready, because.is_none(), "{settings}: {failures}");
        assert!(
            failures.contains(because.unwrap_or_default()) && !failures.contains("hunter2"),
            "{settings}: {failures}"
        );
    }
}
