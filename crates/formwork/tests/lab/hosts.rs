//! The lab's own promises, on bare hosts.

use std::{fs, path::Path, process::Command};

use crate::rig::{FORMWORK, Rig, eventually, holds, run, tool};

fn bare(flags: &str) -> Rig {
    let rig = Rig::new();
    rig.lab(&format!("create {flags}"));
    for host in rig.hosts() {
        run(Command::new("cp").arg(tool("busybox")).arg(rig.open().root(&host))).unwrap();
    }
    rig
}

fn pings(rig: &Rig, from: &str, to: &str, bytes: u16) -> bool {
    rig.sh(from, &format!("/busybox ping -c 1 -W 1 -s {bytes} {to}")).is_ok()
}

fn loop_devices_of(dir: &Path) -> usize {
    let devices = fs::read_dir("/sys/block").unwrap().map(|device| device.unwrap().path().join("loop/backing_file"));
    devices.flat_map(fs::read_to_string).filter(|file| Path::new(file).starts_with(dir)).count()
}

#[test]
#[ignore = "needs root"]
fn a_host_sees_its_own_disk_and_none_of_the_machines() {
    let rig = bare("--hosts 2");
    let disk = rig.sh("node-1", "ls /sys/block").unwrap();
    assert!(disk.starts_with("loop") && disk.lines().count() == 1, "{disk}");
    assert_ne!(disk, rig.sh("node-2", "ls /sys/block").unwrap());
    assert_eq!(rig.sh("node-1", "find /dev -type b").unwrap(), format!("/dev/{disk}"));
    let everywhere = "find /sys -path '*/block/*' -prune -printf '%f\n'; cat /proc/partitions /proc/diskstats";
    let seen = rig.sh("node-1", everywhere).unwrap();
    for other in fs::read_dir("/sys/class/block").unwrap().map(|entry| entry.unwrap().file_name()) {
        assert!(other == *disk || seen.split_whitespace().all(|word| other != word), "{other:?} shows in:\n{seen}");
    }

    rig.sh("node-1", "echo mine | dd of=/dev/disk/by-id/formwork-lab-node-1 conv=fsync").unwrap();
    rig.lab("kill node-1");
    rig.lab("start node-1");
    assert_eq!(rig.sh("node-1", "head -c 4 /dev/disk/by-id/formwork-lab-node-1").unwrap(), "mine");
}

#[test]
#[ignore = "needs root"]
fn what_a_host_changes_stays_on_that_host() {
    let rig = bare("--hosts 2");
    rig.sh("node-1", "echo 1 > /usr/lab-test-file; echo 1 > /proc/sys/net/ipv4/ip_forward").unwrap();
    assert!(!Path::new("/usr/lab-test-file").exists());
    assert_eq!(rig.sh("node-2", "[ ! -e /usr/lab-test-file ]; cat /proc/sys/net/ipv4/ip_forward").unwrap(), "0");
    rig.sh("node-1", "[ ! -w /proc/sys/vm/swappiness ] && [ ! -w /sys/kernel/mm ]").unwrap();
    assert_eq!(rig.sh("node-1", "stat --file-system --format %T /proc/sys/kernel/panic").unwrap(), "tmpfs");
}

#[test]
#[ignore = "needs root"]
fn a_reboot_keeps_files_and_services_and_nothing_else() {
    let rig = bare("--hosts 1");
    let service = "sleep 1000 & echo $! >> '/var/lib/it is'; exec sleep 1000";
    rig.open().keep_running("node-1", "agent", &["sh", "-c", service]).unwrap();
    let starts = |count: &str| {
        eventually("the service starts", || {
            rig.sh("node-1", "wc -l < '/var/lib/it is'").and_then(|n| holds(n == count, n))
        });
    };
    starts("1");
    rig.kill_agent("node-1");
    starts("2");
    rig.sh("node-1", "kill -0 $(head -n 1 '/var/lib/it is')").expect("what a service started outlives it");

    let identity = "cat /etc/machine-id /sys/class/dmi/id/product_uuid /sys/class/net/eth0/address; uname -n";
    let boot = "cat /proc/sys/kernel/random/boot_id";
    let before = (rig.sh("node-1", identity).unwrap(), rig.sh("node-1", boot).unwrap());
    rig.sh("node-1", "touch /run/gone").unwrap();
    rig.lab("kill node-1");
    assert!(rig.sh("node-1", "true").unwrap_err().contains("formwork lab start node-1"));
    rig.lab("start node-1");
    starts("3");
    assert_eq!(rig.sh("node-1", identity).unwrap(), before.0);
    assert_ne!(rig.sh("node-1", boot).unwrap(), before.1);
    assert!(rig.sh("node-1", "[ -e /run/gone ] || exit 7").unwrap_err().starts_with("exit status: 7"));
}

#[test]
#[ignore = "needs root"]
fn switch_ports_can_be_cut_isolated_and_narrowed() {
    let rig = bare("--hosts 3 --dual-stack");
    let works = |to: &str, bytes: u16| eventually("a ping is answered", || holds(pings(&rig, "node-1", to, bytes), to));
    works("192.0.2.12", 1472);
    works("2001:db8::12", 1452);

    rig.lab("link node-2 --mtu 1400");
    assert!(!pings(&rig, "node-1", "192.0.2.12", 1472));
    works("192.0.2.12", 1372);
    works("192.0.2.13", 1472);
    works("192.0.2.1", 1472);

    rig.lab("link node-1 isolated");
    rig.lab("link node-2 isolated");
    assert!(!pings(&rig, "node-1", "192.0.2.12", 56));
    works("192.0.2.13", 56);

    rig.lab("link node-3 cut");
    rig.lab("kill node-3");
    rig.lab("start node-3");
    assert_eq!(rig.sh("node-3", "cat /sys/class/net/eth0/carrier").unwrap(), "0");
    assert!(!pings(&rig, "node-1", "192.0.2.13", 56));
    rig.lab("link node-3 up");
    works("192.0.2.13", 56);
}

#[test]
#[ignore = "needs root"]
fn further_nics_share_segments_of_their_own() {
    let rig = bare("--hosts 1 --nics eth0,eth1");
    rig.lab("add --nics eno1,eno2");
    rig.sh("node-1", "ip address add 198.51.100.1/24 dev eth1").unwrap();
    rig.sh("node-2", "ip address add 198.51.100.2/24 dev eno2").unwrap();
    eventually("the second NICs meet", || holds(pings(&rig, "node-1", "198.51.100.2", 56), "no answer"));
    rig.lab("link node-2 cut --nic eno2");
    assert!(!pings(&rig, "node-1", "198.51.100.2", 56));
    eventually("the first NICs still do", || holds(pings(&rig, "node-1", "192.0.2.12", 56), "no answer"));
}

#[test]
#[ignore = "needs root"]
fn a_small_host_is_told_of_its_memory_and_held_to_it() {
    let rig = bare("--hosts 1 --memory-mib 128");
    assert_eq!(rig.sh("node-1", "grep MemTotal /proc/meminfo").unwrap(), "MemTotal: 131072 kB");
    let limit = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes";
    assert_eq!(rig.sh("node-1", limit).unwrap(), (128 << 20).to_string());
}

#[test]
#[ignore = "needs root"]
fn down_leaves_only_the_users_own_files() {
    let rig = bare("--hosts 2");
    let record: serde_json::Value = serde_json::from_slice(&fs::read(rig.dir.join("lab.json")).unwrap()).unwrap();
    let pattern = format!("formwork-lab-{}-*", record["id"].as_str().unwrap());
    // Other cgroups may vanish under `find`, so its status says nothing.
    let cgroups = || Command::new("find").args(["/sys/fs/cgroup", "-name", &pattern]).output().unwrap().stdout;
    rig.sh("node-1", "mkdir -p /sys/fs/cgroup/pids/a/b").unwrap();
    assert!(!cgroups().is_empty() && loop_devices_of(&rig.dir) == 2);
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains("hosts/node-1"));
    assert!(run(&mut rig.lab_command("create")).unwrap_err().contains("has a lab already"));

    fs::write(rig.dir.join("notes"), "mine").unwrap();
    rig.lab("down");
    assert_eq!(String::from_utf8(cgroups()).unwrap(), "");
    eventually("the loop devices are free", || holds(loop_devices_of(&rig.dir) == 0, "some are attached"));
    assert_eq!(run(Command::new("ls").arg("-A").arg(&rig.dir)).unwrap(), "notes");

    fs::rename(rig.dir.join("notes"), rig.dir.join("kubeconfig")).unwrap();
    assert!(run(&mut rig.lab_command("create")).unwrap_err().contains("has its own `kubeconfig`"));
    fs::remove_dir_all(&rig.dir).unwrap();
}

/// On a machine with cgroup v1 this sees the v2 hierarchy's layout, but none of its controllers.
#[test]
#[ignore = "needs root"]
fn hosts_boot_under_cgroup_v2() {
    let rig = Rig::new();
    let script = r#"umount --recursive /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
        trap '"$0" lab down >&2' EXIT; "$0" lab create --hosts 1 >&2
        "$0" lab exec node-1 -- sh -ec 'mkdir /sys/fs/cgroup/pods; grep -h ^0:: /proc/1/cgroup /proc/self/cgroup'"#;
    let mut private = Command::new("unshare");
    private.args(["--mount", "--propagation", "private", "sh", "-ec", script, FORMWORK]);
    assert_eq!(run(private.env("FORMWORK_LAB_DIR", &rig.dir)).unwrap(), "0::/init.scope\n0::/init.scope");
}
