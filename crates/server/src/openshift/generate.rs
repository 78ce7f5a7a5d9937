//! Runs `openshift-install` for one cluster, in a fresh folder, and collects the files that its hosts need.

use std::{collections::BTreeMap, fs, path::Path};

use formwork_api::{OpenShiftId, vocabulary::ManifestFolder};
use formwork_render::openshift::{
    self as render, Blueprint, Ignition, install_config,
    manifests::{self, Manifests},
};
use tokio::process::Command;

use super::host_file;
use crate::artifacts::{
    programs::{self, Secrets},
    release::{unwritable, write_private},
};

pub struct Generated {
    pub id: OpenShiftId,
    /// By the names under which they are downloaded.
    pub files: BTreeMap<String, Vec<u8>>,
}

/// The installer, set up to work in `folder`.
pub struct Installer<'a> {
    pub program: &'a Path,
    pub folder: &'a Path,
    pub release_image: &'a str,
    pub invoker: &'a str,
}

impl Installer<'_> {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = programs::command(self.program);
        command.args(arguments).arg("--dir").arg(self.folder).current_dir(self.folder);
        command
            .env("OPENSHIFT_INSTALL_RELEASE_IMAGE_OVERRIDE", self.release_image)
            .env("OPENSHIFT_INSTALL_INVOKER", self.invoker);
        command
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>, String> {
        fs::read(self.folder.join(name)).map_err(|error| format!("openshift-install left no {name}: {error}"))
    }

    /// `added` holds Formwork's manifests and the user's.
    pub async fn generate(&self, blueprint: &Blueprint<'_>, added: Manifests) -> Result<Generated, String> {
        let config = install_config::render(blueprint)?;
        let secrets = Secrets::within(&config);
        let create = async |target: &str| {
            let mut command = self.command(&["create", target]);
            command.envs(
                blueprint.bootstrap_ip().map(|address| ("OPENSHIFT_INSTALL_BOOTSTRAP_NODE_IP", address.to_string())),
            );
            programs::run(&format!("openshift-install create {target}"), &mut command, &secrets).await
        };
        let mut files = BTreeMap::from([("install-config.yaml".to_owned(), config.to_string().into_bytes())]);
        write_private(&self.folder.join("install-config.yaml"), &files["install-config.yaml"])?;
        create("manifests").await?;
        for ((folder, name), contents) in manifests::assemble(blueprint, self.take_manifests()?, added)? {
            write_private(&self.folder.join(folder.as_str()).join(name), &contents)?;
        }

        let in_place = blueprint.cluster.has_one_control_plane();
        create(if in_place { "single-node-ignition-config" } else { "ignition-configs" }).await?;
        let ignition = |name: &str| Ok::<_, String>(Ignition::read(name, &self.read(name)?)?);
        let mut bootstrap = ignition(if in_place { "bootstrap-in-place-for-live-iso.ign" } else { "bootstrap.ign" })?;
        let id = render::cluster_id(&bootstrap)?;
        render::edit_bootstrap(blueprint, &mut bootstrap)?;
        files.insert("bootstrap.ign".into(), bootstrap.to_bytes());
        for role in blueprint.roles() {
            let name = format!("{role}.ign");
            // A single node's config is made on the node itself, and the stock installer merges this one into it.
            let mut config = if in_place { Ignition::new(bootstrap.version()) } else { ignition(&name)? };
            render::edit_role(blueprint, role, &mut config)?;
            for host in blueprint.with_role(role) {
                files.insert(host_file(host.key), render::host_ignition(blueprint, host, &config)?.to_bytes());
            }
            files.insert(name, config.to_bytes());
        }
        for (name, path) in [
            ("metadata.json", "metadata.json"),
            ("kubeadmin-password", "auth/kubeadmin-password"),
            ("kubeconfig-noingress", "auth/kubeconfig"),
        ] {
            files.insert(name.into(), self.read(path)?);
        }
        files.extend(manifests::post_install_manifests(blueprint)?.map(|list| ("custom_manifests.json".into(), list)));
        Ok(Generated { id, files })
    }

    /// Reads the installer's own manifests, and removes them from the folder.
    fn take_manifests(&self) -> Result<Manifests, String> {
        let mut found = Manifests::new();
        for folder in ManifestFolder::ALL {
            let entries = fs::read_dir(self.folder.join(folder.as_str()));
            for entry in entries.map_err(|error| format!("openshift-install left no {folder}/: {error}"))? {
                let entry = entry.map_err(unwritable)?;
                if entry.path().is_file() {
                    let name = entry.file_name().to_string_lossy().into_owned();
                    found.insert((*folder, name), fs::read(entry.path()).map_err(unwritable)?);
                    fs::remove_file(entry.path()).map_err(unwritable)?;
                }
            }
        }
        Ok(found)
    }
}
