//! Which disks can be installed on, which is chosen, and which are wiped.

use formwork_api::{agent::StepType, vocabulary::ClusterStatus};
use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::rack::{Rack, disk, nic};

fn with_disks(disks: impl IntoIterator<Item = Value>) -> Rack {
    let mut rack = Rack::new(json!({"control_plane_count": 1}));
    let interfaces = [nic("eth0", &["192.0.2.11/24"]), nic("eth1", &["198.51.100.11/24"])];
    rack.add(json!({"disks": disks.into_iter().collect::<Value>(), "interfaces": interfaces}));
    rack.rounds();
    rack
}

fn chosen(rack: &Rack) -> Option<&str> {
    rack.host(0).installation_disk().map(|disk| disk.name.as_str())
}

fn reasons(rack: &Rack) -> String {
    let disks = rack.host(0).hardware.iter().flat_map(|hardware| &hardware.inventory.disks);
    disks.flat_map(|disk| disk.installation_eligibility.not_eligible_reasons.clone()).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_multipath_device_is_chosen_over_its_paths() {
    let path = |name: &str| disk(name, 200, json!({"drive_type": "FC", "holders": "dm-0"}));
    let rack = with_disks([path("sda"), path("sdb"), disk("dm-0", 200, json!({"drive_type": "Multipath"}))]);
    assert_eq!(chosen(&rack), Some("dm-0"));
    assert_snapshot!(reasons(&rack));
    let request = rack.installing().argument(0, StepType::Install).unwrap();
    assert!(request["installer_args"].as_str().unwrap().contains("rd.multipath=default"));
    assert_eq!(request["enable_skip_mco_reboot"], false);
}

#[test]
fn each_reason_not_to_use_a_disk_is_given() {
    let iscsi = |name: &str, address: &str| {
        disk(name, 200, json!({"drive_type": "iSCSI", "iscsi": {"host_ip_address": address}}))
    };
    let agents = json!({"installation_eligibility": {"not_eligible_reasons": ["Disk is an LVM volume"]}});
    let rack = with_disks([
        disk("sda", 20, json!({})),
        disk("sr0", 200, json!({"drive_type": "ODD"})),
        disk("sdb", 200, agents),
        iscsi("sdc", "192.0.2.11"),
        iscsi("sdd", ""),
        iscsi("sde", "198.51.100.11"),
    ]);
    assert_eq!((chosen(&rack), rack.status()), (Some("sde"), ClusterStatus::Ready));
    assert_snapshot!(reasons(&rack));
}

#[test]
fn a_usb_stick_is_never_the_default_but_can_be_chosen() {
    let stick =
        || disk("sda", 256, json!({"bootable": true, "by_path": "/dev/disk/by-path/pci-0000:00:14.0-usb-0:1:1.0"}));
    assert_eq!(chosen(&with_disks([stick(), disk("nvme0n1", 900, json!({}))])), Some("nvme0n1"));
    let mut alone = with_disks([stick()]);
    assert_snapshot!(alone.failures());
    alone.update_host(0, json!({"disks_selected_config": [{"id": "/dev/sda", "role": "install"}]})).unwrap();
    assert_eq!(alone.status(), ClusterStatus::Ready);
}

#[test]
fn the_users_choice_follows_the_disk_when_names_swap_and_is_never_replaced() {
    let nvme = |name: &str, serial: &str| {
        disk(name, 900, json!({"id": format!("/dev/disk/by-id/{serial}"), "bootable": true}))
    };
    let mut rack = with_disks([nvme("nvme0n1", "first"), nvme("nvme1n1", "second")]);
    rack.update_host(0, json!({"disks_selected_config": [{"id": "/dev/nvme1n1", "role": "install"}]})).unwrap();
    let mut reboot_with = |disks: Value| {
        rack.machines[0].inventory["disks"] = disks;
        rack.register(0).unwrap();
        rack.rounds();
        (chosen(&rack).map(String::from), rack.status())
    };
    assert_eq!(reboot_with(json!([nvme("nvme0n1", "first")])), (None, ClusterStatus::Insufficient));
    assert_eq!(
        reboot_with(json!([nvme("nvme0n1", "second"), nvme("nvme1n1", "first")])),
        (Some("nvme0n1".into()), ClusterStatus::Ready)
    );

    let wiped: Vec<&str> = rack.host(0).disks_to_format().map(|disk| disk.id.as_str()).collect();
    assert_eq!(wiped, ["/dev/disk/by-id/second", "/dev/disk/by-id/first"]);
    rack.update_host(
        0,
        json!({"disks_skip_formatting": [{"disk_id": "/dev/disk/by-id/first", "skip_formatting": true}]}),
    )
    .unwrap();
    let request = rack.installing().argument(0, StepType::Install).unwrap();
    assert_eq!(
        (&request["boot_device"], &request["disks_to_format"]),
        (&json!("/dev/disk/by-id/second"), &json!(["/dev/disk/by-id/second"]))
    );
}

#[test]
fn the_real_disk_is_found_among_fifteen_thousand_tiny_ones() {
    let tiny = (0..15_000).map(|number| disk(&format!("loop{number}"), 0, json!({"size_bytes": 4096})));
    let rack = with_disks(tiny.chain([disk("sdz", 500, json!({}))]));
    assert_eq!((chosen(&rack), rack.status()), (Some("sdz"), ClusterStatus::Ready));
    assert!(rack.records.values().all(|record| record.len() < 1 << 20), "what is kept is bounded");
}

#[test]
fn a_disk_whose_partitions_are_kept_is_neither_tested_nor_wiped() {
    let mut rack = with_disks([disk("sda", 500, json!({"bootable": true}))]);
    let (key, arguments) = (rack.machines[0].key, ["--save-partlabel".to_owned(), "data".to_owned()]);
    rack.run(|state, context| state.hosts.get_mut(key)?.set_installer_args(&arguments, context)).unwrap();
    let rack = rack.installing();
    assert!(rack.host(0).reports.disk_speeds.is_empty());
    let request = rack.argument(0, StepType::Install).unwrap();
    assert_eq!((&request["skip_installation_disk_cleanup"], &request["disks_to_format"]), (&json!(true), &json!([])));
}
