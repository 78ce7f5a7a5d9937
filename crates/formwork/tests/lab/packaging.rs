//! The packages of `cargo xtask dist`, installed where there is no checkout.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::rig::{FORMWORK, Rig, eventually, holds, run};

/// Packs the program under test into this directory.
pub fn dist(out: &Path) {
    let mut dist = Command::new(env!("CARGO"));
    // Build scripts watch the variables that Cargo set for this test, and would run again.
    std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .for_each(|(name, _)| {
            dist.env_remove(name);
        });
    run(dist.args(["xtask", "dist", "--program", FORMWORK, "--out"]).arg(out)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn both_packages_hold_a_program_that_gives_a_cluster_and_units_that_systemd_accepts() {
    let dir = TempDir::new().unwrap();
    dist(dir.path());
    let sh = |script: &str| run(Command::new("sh").args(["-ec", script]).current_dir(&dir)).unwrap();
    sh("sha256sum -c SHA256SUMS; mkdir local; tar -xzf *.tar.gz -C local --strip-components=1");
    // A root of its own has no libc6 to depend on, and no shell for the package's scripts.
    sh(
        "mkdir -p root/var/lib/dpkg; dpkg --root=$PWD/root --log=log --force-depends --force-script-chrootless --install *.deb",
    );
    sh("diff -r local root/usr");
    assert!(sh("dpkg-deb --field *.deb Depends").starts_with("libc6 (>= 2."));

    // systemd looks for a bare program's name only in this machine's own directories.
    let units = "cp local/lib/systemd/system/* .; sed -i \"s|^ExecStart=|&$PWD/local/bin/|\" *.service";
    assert_eq!(sh(&format!("{units}; systemd-analyze verify --recursive-errors=no ./*.service 2>&1")), "");
    assert!(
        fs::read_to_string(dir.path().join("local/share/bash-completion/completions/formwork"))
            .unwrap()
            .contains("--dry-run")
    );

    let (rig, installed) = (Rig::new(), dir.path().join("root/usr/bin/formwork"));
    let mut up = Command::new(installed);
    run(up.current_dir(Path::new("/")).args(["lab", "up", "--control-planes", "1", "--dir"]).arg(&rig.dir)).unwrap();
    assert!(rig.kubectl("get nodes").unwrap().contains(" Ready "));
}

#[test]
#[ignore = "needs root"]
fn the_packages_server_answers_as_soon_as_systemd_has_started_it() {
    let rig = Rig::new();
    rig.lab("create --hosts 1 --systemd");
    rig.open().wait_for_systemd("node-1").unwrap();
    dist(&rig.open().root("node-1").join("dist"));
    let install = "dpkg --force-depends --install /dist/*.deb";
    rig.sh("node-1", &format!("rm /usr/local/bin/formwork; mkdir -p /var/lib/dpkg; {install}")).unwrap();
    for start in ["systemctl enable --now formwork-server", install] {
        rig.sh("node-1", &format!("{start}; formwork release list")).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn the_pasted_command_runs_only_the_servers_own_program_and_makes_the_agent_a_service() {
    let rig = Rig::with_server("--hosts 1 --systemd");
    rig.formwork("cluster create prod").unwrap();
    let command = rig.formwork("cluster enrol").unwrap();
    rig.open().wait_for_systemd("node-1").unwrap();
    rig.sh("node-1", "rm /usr/local/bin/formwork").unwrap();

    let refusal = rig.sh("node-1", &command.replace("/program ", "/ca.pem ")).unwrap_err();
    assert!(refusal.contains("FAILED") && rig.sh("node-1", "ls /usr/local/bin/formwork").is_err(), "{refusal}");

    rig.sh("node-1", &command).unwrap();
    assert_eq!(rig.sh("node-1", "systemctl is-enabled formwork-agent").unwrap(), "enabled");
    let unit = rig.sh("node-1", "cat /etc/systemd/system/formwork-agent.service").unwrap();
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    assert_eq!(start, "/usr/local/bin/formwork agent --state-dir /var/lib/formwork/node");
    eventually("the host has registered", || rig.formwork("host show node-1"));
}

#[test]
#[ignore = "needs root"]
fn pasting_the_command_again_replaces_the_agent_and_a_host_can_move_and_be_let_go() {
    let rig = Rig::with_server("--hosts 1");
    let agents = || rig.sh("node-1", "grep -lx formwork /proc/[0-9]*/comm | cut -d/ -f3 | grep -vx 1 || true").unwrap();
    let paste = |cluster: &str| {
        rig.sh("node-1", &rig.formwork(&format!("cluster enrol {cluster}")).unwrap()).unwrap();
        eventually("the host has registered", || rig.formwork(&format!("host show node-1 --cluster {cluster}")));
        eventually("one agent runs", || holds(agents().lines().count() == 1, agents()).map(|()| agents()))
    };
    for cluster in ["first", "second"] {
        rig.formwork(&format!("cluster create {cluster}")).unwrap();
    }
    let first = paste("first");
    let updated = paste("first");
    assert_ne!(first, updated);
    rig.sh("node-1", "formwork agent install").unwrap();
    assert_eq!(agents(), updated, "the same program is left running");
    paste("second");

    for _ in 0..2 {
        assert!(rig.sh("node-1", "formwork agent uninstall").unwrap().contains("has forgotten its server"));
    }
    eventually("no agent is left", || holds(agents().is_empty(), agents()));
    assert!(rig.sh("node-1", "formwork agent").unwrap_err().contains("not enrolled"));
}
