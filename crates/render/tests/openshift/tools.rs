//! Runs the outside programs that judge the output.

use std::{fs, path::Path, process::Command};

use formwork_render::openshift::Ignition;
use tempfile::TempDir;

pub fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// The program's standard output. It must succeed.
pub fn run(folder: &Path, program: &str, arguments: &[&str]) -> String {
    // xorriso can loop for ever on a bad image.
    let output = Command::new("timeout")
        .args(["--signal=KILL", "120", program])
        .args(arguments)
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Whether the real `ignition-validate` accepts a config, and what it says.
pub fn judge(config: &[u8]) -> (bool, String) {
    let folder = scratch();
    fs::write(folder.path().join("config.ign"), config).unwrap();
    let output = Command::new("ignition-validate").arg(folder.path().join("config.ign")).output();
    let output = output.expect("ignition-validate; `cargo xtask test` installs it");
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Not even a warning is allowed.
pub fn validated(config: Ignition) -> Ignition {
    assert_eq!(judge(&config.to_bytes()), (true, String::new()));
    config
}

pub fn file(config: &Ignition, path: &str) -> String {
    String::from_utf8(config.file(path).unwrap_or_else(|| panic!("no {path}"))).unwrap()
}

pub fn unit<'a>(config: &'a Ignition, name: &str) -> &'a str {
    let units = config.as_json()["systemd"]["units"].as_array().unwrap();
    units.iter().find(|unit| unit["name"] == name).unwrap_or_else(|| panic!("no {name}"))["contents"].as_str().unwrap()
}
