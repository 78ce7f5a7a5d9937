//! OpenShift through the real server: installs with the stand-ins of `tests/doubles`, and boot images.

mod base_images;
mod downloads;
mod install;
mod vm;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::{FORMWORK, Server};

/// The command's standard output. It must succeed.
#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

fn maker(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/images").join(name))
}

/// A base image that cannot boot.
fn base_iso(folder: &TempDir) -> PathBuf {
    let path = folder.path().join("base.iso");
    run(maker("make-base-iso").arg(&path).arg("4"));
    path
}

/// `OS_IMAGES` with one image for 4.20, and these further fields.
fn os_images(url: &str, mut fields: Value) -> String {
    (fields["openshift_version"], fields["cpu_architecture"]) = ("4.20".into(), "x86_64".into());
    (fields["version"], fields["url"]) = ("9.6.20260101-0".into(), url.into());
    json!([fields]).to_string()
}

fn image_command(server: &Server) -> Command {
    let mut command = Command::new(FORMWORK);
    command.env_clear().args(["image", "--data-dir"]).arg(server.data_dir());
    command
}

/// A server that was given `iso` as a file. Its catalogue's own URL leads nowhere.
fn server_with(iso: &Path, variables: &[(&str, &str)]) -> Server {
    let images = os_images("file:///nowhere", json!({}));
    let server = Server::start(&[variables, &[("OS_IMAGES", &images)]].concat());
    run(image_command(&server).args(["add", "4.20", "--from-file"]).arg(iso));
    server
}

/// The config, once the real `ignition-validate` has nothing to say about it.
#[track_caller]
fn validated(config: &[u8]) -> Value {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.ign"), config).unwrap();
    assert_eq!(run(Command::new("sh").args(["-c", "ignition-validate config.ign 2>&1"]).current_dir(&folder)), "");
    serde_json::from_slice(config).unwrap()
}

/// A file that a config carries.
fn carried(config: &Value, path: &str) -> Option<String> {
    let file = config["storage"]["files"].as_array()?.iter().find(|file| file["path"] == path)?;
    String::from_utf8(STANDARD.decode(file["contents"]["source"].as_str()?.split_once(',')?.1).ok()?).ok()
}
