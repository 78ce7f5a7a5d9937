//! Container images of one uncompressed layer, written as OCI archives that `ctr images import` reads.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub struct Image<'a> {
    name: &'a str,
    /// Each file's path in the image, and on this machine.
    files: &'a [(String, PathBuf)],
    pub entrypoint: &'a [&'a str],
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

fn append(archive: &mut tar::Builder<impl std::io::Write>, path: &str, bytes: &[u8]) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o755);
    header.set_size(bytes.len() as u64);
    Ok(archive.append_data(&mut header, path, bytes)?)
}

impl<'a> Image<'a> {
    pub fn new(name: &'a str, files: &'a [(String, PathBuf)]) -> Self {
        Self { name, files, entrypoint: &[] }
    }

    pub fn write(&self, to: &Path) -> Result<()> {
        let mut layer = tar::Builder::new(Vec::new());
        for (path, source) in self.files {
            append(&mut layer, path, &fs::read(source).with_context(|| format!("cannot read {}", source.display()))?)?;
        }
        let mut archive = tar::Builder::new(File::create(to)?);
        let mut blob = |kind: &str, bytes: &[u8]| -> Result<Value> {
            let digest = sha256(bytes);
            append(&mut archive, &format!("blobs/sha256/{digest}"), bytes)?;
            let media_type = format!("application/vnd.oci.image.{kind}");
            Ok(json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": bytes.len()}))
        };
        let layer = blob("layer.v1.tar", &layer.into_inner()?)?;
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": {"Entrypoint": self.entrypoint, "Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = blob("config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": [layer]});
        let mut manifest = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["annotations"] = json!({"io.containerd.image.name": self.name});
        append(
            &mut archive,
            "index.json",
            json!({"schemaVersion": 2, "manifests": [manifest]}).to_string().as_bytes(),
        )?;
        append(&mut archive, "oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        Ok(archive.finish()?)
    }
}
