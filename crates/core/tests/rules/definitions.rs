//! Definitions: which machines and disks they choose, and that an export makes the same cluster again.

use formwork_api::{agent::StepType, definition::Definition, vocabulary::ClusterStatus};
use formwork_core::{
    Context, Problems, Refusal,
    model::{ClusterState, InfraEnvState},
    spec::{
        Origin,
        definition::{self, Contents, Current, Formats, Preview},
    },
    value::Secret,
};
use proptest::{prelude::*, sample::subsequence};
use serde_json::{Value, json};

use crate::{
    properties::seeded,
    rack::{PULL_SECRET, Rack, disk, new_infra_env, nic, over, typed, with_vips},
};

/// The formats are the rendering crate's, and have their tests there.
const FORMATS: Formats = Formats {
    infra_env: |_, _| {},
    overrides: |text| Ok(serde_json::from_str(text).unwrap()),
    host_ignition: |_| Ok(()),
};
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

pub fn context(rack: &Rack) -> Context<'_> {
    Context::new(rack.now, rack.up_since, &rack.config, &rack.catalog)
}

pub fn plan(rack: &Rack, infra_env: Option<&InfraEnvState>, definition: &Definition) -> Result<Preview, Refusal> {
    let current = Current { state: &rack.state, infra_env, manifests: &Contents::new() };
    definition::preview(definition, Some(current), FORMATS, Problems::default(), &mut context(rack))
}

pub fn apply(rack: &mut Rack, fields: Value) -> Result<(), Refusal> {
    let definition = typed(over(json!({"cluster": {"name": "demo"}}), fields));
    rack.run(|state, context| state.redefine(&definition, (&Contents::new(), &[]), FORMATS, context))
}

pub fn export(rack: &Rack, infra_env: Option<&InfraEnvState>) -> Definition {
    definition::export(Current { state: &rack.state, infra_env, manifests: &Contents::new() })
}

/// The MAC of the first NIC of the rack's machine with this number.
fn mac(number: u8) -> String {
    format!("02:00:00:00:{number:02x}:00")
}

fn three_disks() -> Value {
    json!([
        disk(
            "sda",
            2000,
            json!({"drive_type": "HDD", "bootable": true, "hctl": "0:0:0:0", "vendor": "ATA",
            "wwn": "0x600508b1001c4d5e00000000000000aa", "by_path": "/dev/disk/by-path/pci-0000:03:00.0-ata-1"})
        ),
        disk(
            "sdb",
            480,
            json!({"bootable": true, "hctl": "1:0:0:0", "model": "Example_SSD_860", "serial": "S3Z9",
            "wwn": "0x600508b1001c4d5f00000000000000bb", "by_path": "/dev/disk/by-path/pci-0000:03:00.0-ata-2.0"})
        ),
        disk("sdc", 32, json!({"installation_eligibility": {"eligible": true}})),
    ])
}

/// A single node with three disks, which comes after the definition.
fn single_node(fields: Value) -> Rack {
    let mut rack = Rack::new(json!({"control_plane_count": 1}));
    apply(&mut rack, fields).unwrap();
    rack.add(json!({"disks": three_disks()}));
    rack.rounds();
    rack
}

fn chosen(rack: &Rack) -> Option<&str> {
    rack.host(0).installation_disk().map(|disk| disk.name.as_str())
}

#[track_caller]
fn assert_blocked(rack: &mut Rack, because: &[&str]) {
    let failures = rack.failures();
    assert!(because.iter().all(|words| failures.contains(words)), "{failures}");
    let everything = typed(json!({"host-validation-ids": r#"["all"]"#, "cluster-validation-ids": r#"["all"]"#}));
    rack.run(|state, context| state.ignore_checks(&everything, context)).unwrap();
    assert!(rack.run(ClusterState::install).is_err());
}

#[test]
fn an_entry_keeps_the_disks_that_a_later_file_leaves_out_until_its_machine_comes() {
    let mut rack = Rack::new(json!({"control_plane_count": 1}));
    apply(&mut rack, json!({"hosts": [{"mac": mac(1), "disk": {"name": "sdb"}, "keep_disks": ["/dev/sda"]}]})).unwrap();
    apply(&mut rack, json!({"hosts": [{"mac": mac(1), "name": "edge"}]})).unwrap();
    rack.add(json!({"disks": three_disks()}));
    rack.rounds();
    assert_eq!((chosen(&rack), &*rack.host(0).name()), (Some("sdb"), "edge"));
    assert_eq!(Vec::from_iter(&rack.host(0).settings.skip_formatting), ["/dev/disk/by-id/sda"]);
}

#[test]
fn every_kind_of_hint_chooses_its_disk() {
    assert_eq!(chosen(&single_node(json!({}))), Some("sda"));
    for hints in [
        json!({"name": "sdb"}),
        json!({"name": "/dev/sdb"}),
        json!({"name": "/dev/disk/by-path/pci-0000:03:00.0-ata-2"}),
        json!({"name": "/dev/disk/by-id/wwn-0x600508b1001c4d5f00000000000000bb"}),
        json!({"serial": "s3z9"}),
        json!({"wwn": "0x600508B1001C4D5F"}),
        json!({"wwn": "600508b1001c4d5f00000000000000bb"}),
        json!({"wwn_vendor_extension": "0x00000000000000bb"}),
        json!({"hctl": "1:0:0:0"}),
        json!({"model": "SSD 860"}),
        json!({"rotational": false}),
        json!({"min_size_gb": 20}),
    ] {
        let rack = single_node(json!({"hosts": [{"mac": mac(1), "disk": hints}]}));
        assert_eq!((chosen(&rack), rack.status()), (Some("sdb"), ClusterStatus::Ready), "{hints}");
    }
}

#[test]
fn a_hint_that_fits_no_disk_blocks_the_install_until_that_disk_comes() {
    let mut rack = single_node(json!({"hosts": [{"mac": mac(1), "disk": {"name": "sdd"}}]}));
    assert_blocked(&mut rack, &["sdd will not do", "/dev/sdb (480 GB", "serial S3Z9"]);
    rack.machines[0].inventory["disks"].as_array_mut().unwrap().push(disk("sdd", 200, json!({})));
    rack.rounds();
    assert_eq!(chosen(&rack), Some("sdd"));

    let mut small = single_node(json!({"hosts": [{"mac": mac(1), "disk": {"name": "sdc"}}]}));
    assert_blocked(&mut small, &["it has 32 GB"]);
    let mut mixed = single_node(json!({"hosts": [{"mac": mac(1), "disk": {"name": "sda", "serial": "S3Z9"}}]}));
    assert_blocked(&mut mixed, &["no such disk"]);
}

#[test]
fn a_world_wide_name_means_the_multipath_device_and_not_its_paths() {
    let path = |name: &str| disk(name, 200, json!({"drive_type": "FC", "holders": "dm-9", "wwn": "0x6001"}));
    let mut rack = Rack::new(json!({"control_plane_count": 1}));
    apply(&mut rack, json!({"hosts": [{"mac": mac(1), "disk": {"wwn": "0x6001"}}]})).unwrap();
    rack.add(json!({"disks": [path("a"), path("b"), disk("dm-9", 200, json!({"drive_type": "Multipath", "wwn": "0x6001"}))]}));
    rack.rounds();
    assert_eq!(chosen(&rack), Some("dm-9"));
}

#[test]
fn the_install_configs_disk_is_the_one_written_or_nothing_is() {
    let naming = |name: &str| json!({"bootstrapInPlace": {"installationDisk": name}}).to_string();
    let mut rack = single_node(json!({}));
    rack.run(|state, context| state.override_install_config(naming("/dev/sdb"), context)).unwrap();
    assert_eq!(rack.installing().argument(0, StepType::Install).unwrap()["boot_device"], "/dev/disk/by-id/sdb");

    let mut rack = single_node(json!({}));
    rack.run(|state, context| state.override_install_config(naming("/dev/nvme0n1"), context)).unwrap();
    assert_blocked(&mut rack, &["/dev/nvme0n1 of the install config's bootstrapInPlace.installationDisk"]);

    let mut rack = single_node(json!({"hosts": [{"mac": mac(1), "disk": {"name": "sda"}}]}));
    rack.run(|state, context| state.override_install_config(naming("/dev/sdb"), context)).unwrap();
    assert_blocked(&mut rack, &["chosen disk is sda", "installationDisk is sdb"]);

    let refused = Rack::new(json!({})).run(|state, context| state.override_install_config(naming("/dev/sdb"), context));
    assert!(refused.unwrap_err().to_string().contains("only for a single node"));
}

#[test]
fn a_disk_to_keep_is_not_erased_and_one_that_is_missing_is_named() {
    let rack = single_node(json!({"hosts": [{"mac": mac(1), "keep_disks": ["sda"]}]})).installing();
    let request = rack.argument(0, StepType::Install).unwrap();
    assert_eq!(request["boot_device"], "/dev/disk/by-id/sdb");
    assert_eq!(request["disks_to_format"], json!(["/dev/disk/by-id/sdb"]));

    let mut rack = single_node(json!({"hosts": [{"mac": mac(1), "keep_disks": ["/dev/sdd"]}]}));
    assert!(rack.failures().contains("/dev/sdd was to be spared") && rack.status() != ClusterStatus::Ready);
    rack.machines[0].inventory["disks"].as_array_mut().unwrap().push(disk("sdd", 200, json!({"bootable": true})));
    rack.rounds();
    assert!(!rack.installing().argument(0, StepType::Install).unwrap()["disks_to_format"].to_string().contains("sdd"));
}

#[test]
fn a_host_gets_its_entry_whenever_it_first_fits_and_only_then() {
    let other = json!({"hosts": [{"mac": mac(9), "other_macs": [mac(1)], "disk": {"name": "sdb"}}]});
    assert_eq!(chosen(&single_node(other)), Some("sdb"));

    let by_name = json!({"hosts": [{"name": "edge", "disk": {"name": "sdb"}}]});
    let mut renamed = single_node(by_name.clone());
    renamed.update_host(0, json!({"host_name": "edge"})).unwrap();
    assert_eq!(chosen(&renamed), Some("sdb"));

    let mut leased = single_node(by_name);
    leased.machines[0].inventory["hostname"] = "edge.example.com".into();
    leased.rounds();
    assert_eq!(chosen(&leased), Some("sdb"));

    leased.update_host(0, json!({"disks_selected_config": [{"id": "/dev/sda", "role": "install"}]})).unwrap();
    leased.machines[0].inventory["hostname"] = "localhost".into();
    leased.register(0).unwrap();
    leased.rounds();
    assert_eq!((chosen(&leased), &*leased.host(0).name()), (Some("sda"), "edge"));
}

#[test]
fn a_machine_that_is_not_listed_is_installed_only_where_the_counts_leave_room() {
    let master = |number: u8| json!({"mac": mac(number), "role": "master"});
    for version in ["4.20", "1.34"] {
        let with = |machines: u8, host_count: u8, hosts: Value| {
            let mut rack = Rack::new(with_vips(json!({"openshift_version": version})));
            apply(&mut rack, json!({"cluster": {"host_count": host_count}, "hosts": hosts})).unwrap();
            rack.filled(machines)
        };
        let three = json!([master(1), master(2), master(3)]);
        assert_eq!(with(3, 0, three.clone()).status(), ClusterStatus::Ready);
        assert_eq!(with(3, 0, json!([master(1)])).status(), ClusterStatus::Ready);
        assert_eq!(with(4, 4, three.clone()).status(), ClusterStatus::Ready);
        assert_blocked(&mut with(5, 4, three.clone()), &["only 1 more"]);

        let mut crowded = with(4, 0, three);
        assert_blocked(&mut crowded, &["does not list node-4 (02:00:00:00:04:00)"]);
        assert_eq!(export(&crowded, None).hosts.unwrap().len(), 3);
        let stranger = crowded.machines[3].key;
        crowded.run(|state, context| state.delete_host(stranger, context)).unwrap();
        assert_eq!(crowded.status(), ClusterStatus::Ready);

        let mistyped = json!([master(1), master(2), master(9)]);
        assert_blocked(&mut with(3, 0, mistyped.clone()), &["node-3", "02:00:00:00:09:00, which never came"]);
        assert_blocked(&mut with(3, 5, mistyped), &["gives the control plane to other hosts"]);
    }
    let mut rack = Rack::new(with_vips(json!({})));
    let hosts = json!([master(1), master(2), master(3), {"mac": mac(9), "role": "worker", "disk": {"name": "sdb"}}]);
    apply(&mut rack, json!({"cluster": {"host_count": 6}, "hosts": hosts})).unwrap();
    assert_blocked(&mut rack.filled(4), &["may have a mistyped MAC"]);
}

#[test]
fn an_entry_means_one_machine_and_a_machine_has_one_entry() {
    let mut twice = single_node(json!({"hosts": [{"mac": mac(1)}, {"name": "node-1", "disk": {"name": "sdb"}}]}));
    assert_blocked(&mut twice, &["fits several entries"]);

    let mut rack = Rack::new(with_vips(json!({})));
    apply(&mut rack, json!({"hosts": [{"serial": "Default string"}]})).unwrap();
    for _ in 0..3 {
        rack.add(json!({"system_vendor": {"serial_number": "Default string"}}));
    }
    rack.rounds();
    assert_blocked(&mut rack, &["fits several machines"]);
}

fn some_of(choices: Value) -> impl Strategy<Value = Value> {
    let choices = choices.as_array().unwrap().clone();
    subsequence(choices.clone(), 0..=choices.len()).prop_map(|picked| picked.into_iter().fold(json!({}), over))
}

fn cluster_settings() -> impl Strategy<Value = Value> {
    some_of(json!([
        with_vips(json!({})),
        {"ssh_public_key": format!("{KEY} cluster")},
        {"http_proxy": "http://me:secret@proxy.example.com:3128", "no_proxy": ".example.com"},
        {"additional_ntp_source": "ntp.example.com"},
        {"machine_networks": [{"cidr": "192.0.2.0/24"}]},
        {"cluster_networks": [{"cidr": "10.132.0.0/14", "host_prefix": 24}]},
        {"hyperthreading": "workers", "schedulable_masters": true, "tags": "a,b"},
        {"disk_encryption": {"enable_on": "masters", "mode": "tpmv2"}},
        {"olm_operators": [{"name": "lso"}]},
        {"ignition_endpoint": {"url": "http://config.example.com/config"}},
    ]))
}

fn infra_env_settings() -> impl Strategy<Value = Option<Value>> {
    prop::option::of(some_of(json!([
        {"ssh_authorized_key": format!("{KEY} image")},
        {"proxy": {"https_proxy": "http://other.example.com:8080"}},
        {"ntp_sources": "time.example.com"},
        {"image_type": "minimal-iso", "network_discovery_delay_seconds": 30},
        {"kernel_arguments": [{"operation": "append", "value": "console=ttyS0"}]},
        {"openshift_version": "4.19"},
    ])))
}

/// A machine's inventory, and what is then changed through the installer API.
fn host_settings() -> impl Strategy<Value = Value> {
    some_of(json!([
        {"inventory": {"hostname": "twin"}},
        {"inventory": {"interfaces": []}},
        {"rename": true},
        {"update": {"host_role": "worker"}},
        {"update": {"disks_selected_config": [{"id": "/dev/sdb", "role": "install"}]}},
        {"update": {"disks_skip_formatting": [{"disk_id": "/dev/sda", "skip_formatting": true}]}},
        {"update": {"node_labels": [{"key": "rack", "value": "r1"}], "machine_config_pool_name": "infra"}},
        {"update": {"fencing_credentials": {"address": "redfish+https://192.0.2.2/1", "username": "u", "password": "p"}}},
        {"arguments": ["--save-partlabel", "data*"]},
        {"ignition": r#"{"ignition":{"version":"3.2.0"}}"#},
    ]))
}

fn add_machines(rack: &mut Rack, hosts: &[Value]) {
    for (index, host) in hosts.iter().enumerate() {
        let usual =
            json!({"disks": three_disks(), "interfaces": [nic("eth0", &[&format!("192.0.2.{}/24", 11 + index)])]});
        rack.add(over(usual, host.get("inventory").cloned().unwrap_or(json!({}))));
        rack.round(index);
    }
}

fn made_through_the_api(cluster: Value, hosts: &[Value]) -> Rack {
    let mut rack = Rack::new(cluster);
    rack.config.fencing_clusters = true;
    add_machines(&mut rack, hosts);
    for (index, host) in hosts.iter().enumerate() {
        let name = host.get("rename").map(|_| format!("renamed-{index}"));
        rack.update_host(index, over(json!({"host_name": name}), host.get("update").cloned().unwrap_or(json!({}))))
            .unwrap();
        let key = rack.machines[index].key;
        let arguments: Option<Vec<String>> = typed(host["arguments"].clone());
        let changed = rack.run(|state, context| {
            let member = state.hosts.get_mut(key)?;
            member.set_installer_args(&arguments.unwrap_or_default(), context)?;
            member.override_ignition(host["ignition"].as_str().unwrap_or_default(), context)
        });
        changed.unwrap();
    }
    rack
}

/// All that decides what an install does, read from the records and not from an export.
fn essence(rack: &Rack, infra_env: Option<&InfraEnvState>) -> Value {
    let of_host = |index: usize| {
        let host = rack.host(index);
        let settings = over(json!(host.settings), json!({"name": null, "disk": null}));
        json!([host.name(), host.role, host.install_disk, settings])
    };
    let identity = json!({"id": null, "name": null, "signing_key": null});
    json!({
        "cluster": over(json!(rack.state.cluster().spec), json!({"expected_hosts": null})),
        "infra_env": infra_env.map(|it| over(json!(it.infra_env()), identity)),
        "hosts": Vec::from_iter((0..rack.machines.len()).map(of_host)),
    })
}

/// A cluster, its infra-env and its hosts. Kubernetes has few of the settings.
fn settings() -> impl Strategy<Value = (Value, Option<Value>, Vec<Value>)> {
    let cluster =
        some_of(json!([with_vips(json!({})), {"http_proxy": "http://proxy.example.com"}, {"network_type": "None"}]));
    let host = some_of(json!([
        {"inventory": {"hostname": "twin"}},
        {"rename": true},
        {"update": {"host_role": "worker", "node_labels": [{"key": "rack", "value": "r1"}]}},
    ]));
    let kubernetes = cluster.prop_map(|fields| over(fields, json!({"openshift_version": "1.34"})));
    prop_oneof![
        3 => (cluster_settings(), infra_env_settings(), prop::collection::vec(host_settings(), 0..5)),
        1 => (kubernetes, prop::option::of(Just(json!({}))), prop::collection::vec(host, 0..5)),
    ]
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn an_export_changes_nothing_in_its_cluster_and_makes_the_same_one_again(
        (cluster, image, hosts) in settings(),
        ignores_checks: bool,
    ) {
        let mut original = made_through_the_api(cluster, &hosts);
        if ignores_checks {
            let ignored = typed(json!({"host-validation-ids": r#"["ntp-synced"]"#}));
            original.run(|state, context| state.ignore_checks(&ignored, context)).unwrap();
        }
        let infra_env = image.map(|fields| new_infra_env(Some(&original.state), fields, &mut context(&original)).unwrap());
        let mut exported: Definition = typed(json!(export(&original, infra_env.as_ref())));
        let again = plan(&original, infra_env.as_ref(), &exported).unwrap();
        prop_assert_eq!((again.changes, again.alters_infra_env), (vec![], false));

        exported.cluster.pull_secret = Some(PULL_SECRET.into());
        let mut copy = Rack::new(json!({}));
        copy.config = original.config.clone();
        let planned = definition::preview(&exported, None, FORMATS, Problems::default(), &mut context(&copy)).unwrap();
        copy.state = ClusterState::define(copy.state.id(), "admin", &exported, FORMATS, &mut context(&copy)).unwrap();
        let origin = Origin { id: copy.infra_env.id(), owner: "admin", signing_key: Secret::new("key"), cluster: Some(copy.state.cluster()) };
        let copys_infra_env = planned.alters_infra_env.then(|| InfraEnvState::define(origin, &exported, FORMATS, &mut context(&copy)).unwrap());
        add_machines(&mut copy, &hosts);
        prop_assert_eq!(essence(&copy, copys_infra_env.as_ref()), essence(&original, infra_env.as_ref()));
        prop_assert!(!copy.failures().contains("hosts-match-definition"), "{}", copy.failures());
    }
}
