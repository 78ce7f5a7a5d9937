//! Founding, and joining.

use std::{collections::BTreeSet, fs::File, os::unix::fs::FileExt, thread};

use formwork_api::formation::{Formation, Join, JoinState, JoinToken, MemberRole, Purpose};
use formwork_bundle::{cache, packages::Apt};

use super::{ask, assert_says, boot, findings_become, found, healthy_members_are, manage_from, members, offer};
use crate::rig::{Rig, eventually, holds};

pub const NODE_FILE: &str = include_str!("node.yaml");

pub fn the_founder_is_installed_once(rig: &Rig) {
    let mistyped = NODE_FILE.replace("eth2", "eth9").replace("mtu: 4000", "mut: 4000");
    assert_says(found(rig, "node-1", &mistyped), &["links[2].interface", "eth9", "cluster.networks.storage.mut"]);
    let said = found(rig, "node-1", NODE_FILE).unwrap();
    assert!(said.contains("ip route add 198.18.0.0/24 via 192.0.2.246"), "{said}");
    manage_from(rig, "node-1");
    healthy_members_are(rig, &["node-1"]);
    findings_become(rig, &["FEWER_MEMBERS_THAN_PLANNED"]);

    let state = || (ask::<Formation>(rig, "network show").unwrap(), rig.cluster().unwrap().updated_at);
    let before = state();
    found(rig, "node-1", NODE_FILE).unwrap();
    assert_says(found(rig, "node-1", &NODE_FILE.replace("198.51.100.0", "198.51.101.0")), &["was recorded at"]);
    assert_eq!(state(), before);
}

pub fn bad_tokens_are_refused(rig: &Rig) {
    let [brief, revoked] =
        ["--expires-in 1s", ""].map(|flag| ask::<JoinToken>(rig, &format!("joins token create {flag}")).unwrap());
    let join = |token: &JoinToken| rig.sh("node-2", &format!("formwork join {}", token.token.as_ref().unwrap()));
    rig.formwork(&format!("joins token revoke {}", revoked.id)).unwrap();
    assert_says(join(&revoked), &["revoked"]);
    eventually("no token is left", || {
        ask::<Vec<JoinToken>>(rig, "joins token list")?.is_empty().then_some(()).ok_or("one is".into())
    });
    assert_says(join(&brief), &["expired"]);
    assert!(ask::<Vec<Join>>(rig, "joins list").unwrap().is_empty());
}

pub fn faulty_links_refuse_a_join_by_name(rig: &Rig) {
    let proposal = offer(rig, "node-2").proposal.unwrap();
    assert_eq!((proposal.role, proposal.disks.len()), (Some(MemberRole::ControlPlane), 0));
    let links =
        || rig.sh("node-2", "ip -4 -o address; cat /sys/class/net/*/mtu /proc/sys/net/ipv4/conf/*/arp_ignore").unwrap();
    let (before, approve) = (links(), |flags: &str| rig.formwork(&format!("joins approve node-2 {flags}")));

    rig.lab("link node-2 --nic eth1 --mtu 1500");
    // A veth lets the four bytes of a VLAN tag through beyond its MTU.
    assert_says(approve(""), &["links[1].interface", "node-2", "eth1", "storage", "node-1", "4000", "only 150"]);
    rig.lab("link node-2 --nic eth1 --mtu 9216 cut");
    assert_says(
        approve(""),
        &["eth1 of node-2, for storage, has no carrier", "no answer from node-1 at 198.51.100.11"],
    );
    rig.lab("link node-2 --nic eth1 up");
    assert_says(approve("--address 192.0.2.11"), &["mgmt.address", "the mgmt address of node-1"]);
    rig.sh("outside", "ip address add 192.0.2.200/24 dev lan0").unwrap();
    assert_says(
        approve("--address 192.0.2.200"),
        &["mgmt.address", "192.0.2.200 is in use", "02:f0:00:00:00:00", "eth0"],
    );
    assert_eq!(links(), before, "a refused trial leaves nothing behind");
    assert_eq!(members(rig).unwrap().len(), 1);
}

pub fn two_control_planes_are_approved_at_once(rig: &Rig) {
    offer(rig, "node-3");
    // A stranger has the address that node-2 would get, which sends it to the one that node-3 would.
    rig.sh("outside", "ip address add 198.51.100.12/24 dev lan1").unwrap();
    let joins = thread::scope(|scope| {
        let approve = |host| scope.spawn(move || ask::<Join>(rig, &format!("joins approve {host} --wait")).unwrap());
        ["node-2", "node-3"].map(approve).map(|approval| approval.join().unwrap())
    });
    assert!(joins.iter().all(|join| join.state == JoinState::Joined));
    let storage: BTreeSet<String> = joins.iter().map(|join| join.addresses[&Purpose::Storage][0].to_string()).collect();
    assert_eq!(storage, ["198.51.100.13", "198.51.100.14"].map(String::from).into());
    let events = rig.formwork("events").unwrap();
    let turns: Vec<bool> = (events.lines().filter(|line| !line.contains("node-1")))
        .filter_map(|line| {
            [" is now installing", " is now installed"]
                .iter()
                .position(|turn| line.contains(&format!("{turn}.")))
                .filter(|_| line.contains("Host"))
        })
        .map(|turn| turn == 1)
        .collect();
    assert_eq!(turns, [false, true, false, true], "etcd grows by one member at a time:\n{events}");
    healthy_members_are(rig, &["node-1", "node-2", "node-3"]);
    findings_become(rig, &[]);
}

fn disk(rig: &Rig, host: &str) -> File {
    File::options().read(true).write(true).open(rig.open().root(host).with_file_name("disk.img")).unwrap()
}

pub fn a_worker_gets_free_addresses_and_only_a_confirmed_disk_is_wiped(rig: &Rig) {
    const ID: &str = "/dev/disk/by-id/formwork-lab-node-4";
    let first_bytes = || {
        let mut bytes = [0; 4];
        disk(rig, "node-4").read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    };
    rig.sh("node-4", &format!("printf data | dd of={ID} conv=fsync")).unwrap();
    assert_eq!(offer(rig, "node-4").proposal.unwrap().role, Some(MemberRole::Worker));
    assert_says(rig.formwork("joins approve node-4 --wipe /dev/loop0"), &["disks[0].confirm"]);
    let swapped =
        format!("joins approve node-4 --wipe {ID} --link enp1s0=mgmt --link enp3s0=storage --link enp2s0=overlay");
    assert_says(rig.formwork(&swapped), &["enp3s0, which is for storage", "enp2s0, which is for overlay"]);
    assert_eq!(&first_bytes(), b"data");

    rig.formwork(&format!("joins approve node-4 --wipe {ID} --wait")).unwrap();
    assert_eq!(first_bytes(), [0; 4]);
    healthy_members_are(rig, &["node-1", "node-2", "node-3", "node-4"]);
}

pub fn a_skewed_clock_and_a_sixth_control_plane_are_refused(rig: &Rig) {
    // Lab hosts share one clock, so this one's programs are given another.
    let packages =
        cache::entry("faketime", |home| Apt::own_suite()?.unpack_with_needs(&["libfaketime"], home)).unwrap();
    let library = packages.join(format!("usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH));
    std::fs::copy(library, rig.open().root("node-7").join("faketime.so")).unwrap();
    let skewed =
        |offset: &str| format!("env LD_PRELOAD=/faketime.so FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME={offset} formwork");
    let token = rig.formwork("joins token create").unwrap();
    assert_says(
        rig.sh("node-7", &format!("{} join {token}", skewed("-3d"))),
        &["clock is at least", "hours behind the server"],
    );
    ["node-5", "node-6", "node-7"].iter().for_each(|host| drop(offer(rig, host)));
    rig.lab("kill node-7");
    rig.open().keep_running("node-7", "agent", &["sh", "-c", &format!("exec {} agent", skewed("+3d"))]).unwrap();
    rig.lab("start node-7");
    eventually("the server has seen its clock", || {
        let host =
            rig.cluster()?.hosts.into_iter().find(|host| host.requested_hostname == "node-7").ok_or("no inventory")?;
        holds(host.validations_info.is_some_and(|info| info.json().contains("3 days ahead")), host.status_info)
    });
    assert_says(rig.formwork("joins approve node-7"), &["the clock of node-7 is 3 days ahead"]);
    rig.lab("kill node-7");
    boot(rig, "node-7");

    // The fourth dies as it joins, which keeps the fifth in the queue.
    let approve = |host: &str| {
        ask::<Join>(rig, &format!("joins approve {host} --role control-plane")).map(|join| join.state.to_string())
    };
    assert_eq!(approve("node-6").unwrap(), "joining");
    rig.lab("kill node-6");
    assert_eq!(approve("node-5").unwrap(), "queued");
    assert_says(approve("node-7"), &["role: node-7 would be a sixth control-plane member"]);
    rig.formwork("joins reject node-5").unwrap();
    assert_eq!(eventually("it is accepted", || approve("node-7")), "queued");
    rig.formwork("joins reject node-7").unwrap();
    rig.formwork("member remove node-6 --yes").unwrap();
    rig.lab("kill node-7");
    healthy_members_are(rig, &["node-1", "node-2", "node-3", "node-4"]);
}
