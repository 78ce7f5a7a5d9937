//! The manifests that `openshift-install` turns into Ignitions: its own, Formwork's and the user's, with patches applied.

mod machine_config;
mod olm;
mod olm_resources;

use std::collections::BTreeMap;

use formwork_api::vocabulary::{ManifestFolder, PlatformType, Role};
use formwork_core::yaml;
pub use olm::post_install_manifests;
use serde_json::{Value, json};

use super::{Blueprint, Error};

/// Contents by folder and file name.
pub type Manifests = BTreeMap<(ManifestFolder, String), Vec<u8>>;

/// The manifests that Formwork adds.
pub fn generated(blueprint: &Blueprint) -> Result<Manifests, Error> {
    let mut files = machine_config::all(blueprint)?;
    files.extend(olm::install_manifests(blueprint)?);
    if blueprint.cluster.spec.schedulable_masters || blueprint.with_role(Role::Worker).count() < 2 {
        let name = "cluster-scheduler-02-config.yml.patch_ai_set_masters_schedulable";
        files.push((name.into(), json!([{"op": "add", "path": "/spec/mastersSchedulable", "value": true}])));
    }
    files
        .into_iter()
        .map(|(name, file)| Ok(((ManifestFolder::Openshift, name), yaml::to_string(&file)?.into())))
        .collect()
}

/// Changes what `create manifests` wrote into what `create ignition-configs` should read.
///
/// `added` holds Formwork's manifests and the user's. Patches apply in the order of their names.
pub fn assemble(blueprint: &Blueprint, mut files: Manifests, added: Manifests) -> Result<Manifests, Error> {
    if matches!(blueprint.cluster.spec.platform.kind, PlatformType::Vsphere | PlatformType::Nutanix) {
        // The hosts exist already; with these, the cluster would try to create them.
        let machines = ["_master-machines-", "_worker-machineset-", "_master-control-plane-machine-set"];
        files.retain(|(_, name), _| !machines.iter().any(|part| name.contains(part)));
    }
    let mut patches = BTreeMap::new();
    for ((folder, name), contents) in added.into_iter().filter(|(_, contents)| !contents.trim_ascii().is_empty()) {
        match name.rsplit_once('.') {
            Some((target, kind)) if kind.starts_with("patch") => {
                _ = patches.insert(name.clone(), (target.to_owned(), contents))
            }
            Some((stem, kind @ ("yaml" | "yml"))) => {
                // The installer reads only the first document of a file.
                let documents = split_documents(&contents);
                let several = documents.len() > 1;
                for (n, document) in documents.into_iter().enumerate() {
                    let name = if several { format!("{stem}-document-{n:02}.{kind}") } else { name.clone() };
                    files.insert((folder, name), document);
                }
            }
            _ => _ = files.insert((folder, name), contents),
        }
    }
    for (name, (target, contents)) in patches {
        let fail = |why: String| Error(format!("the patch {name} cannot be applied: {why}"));
        let operations =
            yaml::from_str(&String::from_utf8_lossy(&contents)).map_err(|error| fail(error.to_string()))?;
        patch(&mut files, &target, operations).map_err(fail)?;
    }
    if blueprint.with_role(Role::Worker).count() == 1 {
        // The installer takes one worker for a single-replica cluster, but the masters are schedulable too.
        let operations = json!([{"op": "add", "path": "/status/infrastructureTopology", "value": "HighlyAvailable"}]);
        patch(&mut files, "cluster-infrastructure-02-config.yml", operations).map_err(Error)?;
    }
    check_pools(blueprint, &files)?;
    Ok(files)
}

fn patch(files: &mut Manifests, target: &str, operations: Value) -> Result<(), String> {
    let keys = [ManifestFolder::Openshift, ManifestFolder::Manifests].map(|folder| (folder, target.to_owned()));
    let key = keys.into_iter().find(|key| files.contains_key(key));
    let key = key.ok_or_else(|| format!("there is no manifest {target} with a single document"))?;
    let operations: json_patch::Patch = serde_json::from_value(operations).map_err(|error| error.to_string())?;
    let mut document: Value =
        yaml::from_str(&String::from_utf8_lossy(&files[&key])).map_err(|error| error.to_string())?;
    json_patch::patch(&mut document, &operations).map_err(|error| error.to_string())?;
    let text = match target.ends_with(".json") {
        true => document.to_string(),
        false => yaml::to_string(&document).map_err(|error| error.to_string())?,
    };
    files.insert(key, text.into());
    Ok(())
}

/// Splits at YAML's markers, which no document may hold at the start of a line, so each keeps the user's own bytes.
fn split_documents(contents: &[u8]) -> Vec<Vec<u8>> {
    let mut documents = Vec::new();
    let mut current = Vec::new();
    for line in contents.split_inclusive(|byte| *byte == b'\n') {
        let rest = line.strip_prefix(b"---").or_else(|| line.strip_prefix(b"..."));
        match rest.filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace)) {
            Some(rest) => documents.push(std::mem::replace(&mut current, rest.trim_ascii_start().to_vec())),
            None if line.starts_with(b"%YAML") => {}
            None => current.extend(line),
        }
    }
    documents.push(current);
    let says_something = |line: &[u8]| line.trim_ascii().first().is_some_and(|first| *first != b'#');
    documents.retain(|document| document.split(|byte| *byte == b'\n').any(says_something));
    documents
}

/// A worker in a pool that nothing defines would wait for its Ignition for ever.
fn check_pools(blueprint: &Blueprint, files: &Manifests) -> Result<(), Error> {
    let texts = files.values().map(|contents| String::from_utf8_lossy(contents));
    let defined: Vec<Value> = (texts.filter(|text| text.contains("MachineConfigPool")))
        .filter_map(|text| yaml::from_str::<Value>(&text).ok())
        .filter(|manifest| manifest["kind"] == "MachineConfigPool")
        .collect();
    let is_defined =
        |pool: &str| pool.parse::<Role>().is_ok() || defined.iter().any(|it| it["metadata"]["name"] == pool);
    match blueprint.with_role(Role::Worker).find(|host| !is_defined(host.pool())) {
        None => Ok(()),
        Some(host) => Err(Error(format!(
            "{} is in the machine config pool {}, which no manifest defines: add a MachineConfigPool of that name",
            host.name(),
            host.pool()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_keep_their_bytes_and_empty_ones_go() {
        let text = "# note\n---\r\na: 0644\r\nb: |\r\n  ---\r\n--- # two\nc: yes\n...\n---\n--- {d: 1}";
        let documents = split_documents(text.as_bytes()).into_iter().map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(Vec::from_iter(documents), ["a: 0644\r\nb: |\r\n  ---\r\n", "# two\nc: yes\n", "{d: 1}"]);
    }
}
