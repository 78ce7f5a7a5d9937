//! Manifests: objects that are applied during the install, and to a running Kubernetes cluster whenever they change.

use std::collections::BTreeSet;

use formwork_api::{
    installer::file::{ManifestCreate, ManifestUpdate},
    vocabulary::ManifestFolder,
};
use serde_json::Value;

use crate::{
    Context, FileChange, Problems, Refusal, file,
    kubernetes::manifests::{self, ManifestFile},
    model::{ClusterState, Manifest, OvnSubnet},
    openshift::installable::ovn,
    value::{DistributionKind, base64_bytes, pasted, quoted},
    yaml,
};

pub const MOST_MANIFESTS: usize = 1000;
pub const LARGEST_MANIFEST: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
    /// A JSON patch, in YAML, for the manifest named without its last extension.
    Patch,
}

impl Format {
    pub fn of(name: &str) -> Option<Self> {
        let is_yaml = |name: &str| name.ends_with(".yaml") || name.ends_with(".yml");
        let (stem, last) = name.rsplit_once('.')?;
        let plain = |tag: &str| tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match last {
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            _ => (last.strip_prefix("patch").is_some_and(plain) && is_yaml(stem)).then_some(Self::Patch),
        }
    }
}

impl Manifest {
    /// The name of the stored file that holds it.
    pub fn file(&self) -> String {
        let name = format!("manifests/{}/{}", self.folder, self.name);
        if self.generated { file::generated(&name) } else { name }
    }
}

fn check_name(field: &str, name: &str) -> Result<Format, Refusal> {
    let rule = "must have no slash, and end in .yaml, .yml or .json, or in .yaml.patch or .yaml.patch_NAME";
    let format = Format::of(name).filter(|_| !name.contains('/')).ok_or_else(|| Refusal::malformed(field, rule))?;
    if name.len() > 200
        || name.starts_with('.')
        || name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\')
    {
        let rule = "no spaces, backslashes or leading dot, and 200 bytes at most";
        return Err(Refusal::Unprocessable(format!("{field}: {} cannot name a file: {rule}", quoted(name))));
    }
    Ok(format)
}

/// Gives the content in UTF-8, and the subnets of OVN's that it moves.
fn check_content(
    bytes: Vec<u8>,
    format: Format,
    distribution: DistributionKind,
) -> Result<(Vec<u8>, Vec<OvnSubnet>), String> {
    if bytes.len() > LARGEST_MANIFEST {
        return Err(format!("is {} bytes long; the most is {LARGEST_MANIFEST}", bytes.len()));
    }
    let text = crate::value::saved_text(bytes).ok_or("is not text in UTF-8 or UTF-16")?;
    let documents: Vec<Value> = match format {
        Format::Json => vec![serde_json::from_str(&text).map_err(|error| format!("is not valid JSON: {error}"))?],
        Format::Yaml | Format::Patch => {
            yaml::documents(&text).map_err(|error| format!("is not valid YAML: {error}"))?
        }
    };
    let kubernetes = distribution == DistributionKind::Kubernetes;
    let moved = documents.iter().flat_map(ovn::moved_by).collect();
    for (index, document) in documents.into_iter().filter(|document| !document.is_null()).enumerate() {
        let is_object = ["apiVersion", "kind"].iter().all(|key| document[key].is_string());
        match format {
            Format::Patch if kubernetes => {
                return Err("is a patch, but Kubernetes has no generated manifests to patch".into());
            }
            Format::Patch => drop(serde_json::from_value::<json_patch::Patch>(document).map_err(
                |_| "is not a JSON patch: write a YAML list whose items have op, path and, as needed, value or from",
            )?),
            _ if kubernetes && !is_object => return Err(format!("document {} lacks apiVersion or kind", index + 1)),
            _ if !document.is_object() => return Err(format!("document {} is not a YAML or JSON object", index + 1)),
            _ => {}
        }
    }
    Ok((text.into_bytes(), moved))
}

impl ClusterState {
    pub fn user_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.cluster().manifests.iter().filter(|manifest| !manifest.generated)
    }

    pub fn manifest(&self, folder: ManifestFolder, name: &str) -> Result<&Manifest, Refusal> {
        let found = self.cluster().manifests.iter().find(|it| it.folder == folder && it.name == pasted(name));
        found.ok_or_else(|| Refusal::NotFound(format!("the cluster has no manifest {} in {folder}", quoted(name))))
    }

    /// Creates a manifest, or replaces the one of that name and folder.
    pub fn put_manifest(&mut self, request: &ManifestCreate, context: &mut Context<'_>) -> Result<Manifest, Refusal> {
        self.require_changeable("its manifests", context.now)?;
        let manifest = Manifest { folder: request.folder, name: pasted(&request.file_name).into(), generated: false };
        self.store_manifest(manifest, "", base64_bytes(&request.content), context)
    }

    /// `stored` is the content of the manifest that the request names.
    pub fn update_manifest(
        &mut self,
        request: &ManifestUpdate,
        stored: Vec<u8>,
        context: &mut Context<'_>,
    ) -> Result<Manifest, Refusal> {
        let old = self.manifest(request.folder, &request.file_name)?.clone();
        let folder = request.updated_folder.unwrap_or(old.folder);
        let name = request.updated_file_name.as_deref().map_or(old.name.as_str(), pasted).to_owned();
        self.delete_manifest(old.folder, &old.name, context)?;
        if self.manifest(folder, &name).is_ok() {
            return Err(Refusal::invalid("updated_file_name", format!("{folder}/{name} exists already")));
        }
        let content = request.updated_content.as_deref().map_or(Some(stored), base64_bytes);
        self.store_manifest(Manifest { folder, name, generated: false }, "updated_", content, context)
    }

    pub fn delete_manifest(
        &mut self,
        folder: ManifestFolder,
        name: &str,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.require_changeable("its manifests", context.now)?;
        let manifest = self.manifest(folder, name)?.clone();
        self.drop_manifest(&manifest, context);
        Ok(())
    }

    pub(super) fn drop_manifest(&mut self, manifest: &Manifest, context: &mut Context<'_>) {
        context.files.push(FileChange::Delete { name: manifest.file() });
        let cluster = self.edit(context.now);
        cluster.manifests.remove(manifest);
        cluster.manifest_edits += 1;
        cluster.moved_ovn_subnets.remove(&manifest.name);
    }

    /// `prefix` begins the names of the request's fields.
    pub(super) fn store_manifest(
        &mut self,
        manifest: Manifest,
        prefix: &str,
        content: Option<Vec<u8>>,
        context: &mut Context<'_>,
    ) -> Result<Manifest, Refusal> {
        let name_field = format!("{prefix}file_name");
        let content_field = format!("{prefix}content");
        let format = check_name(&name_field, &manifest.name)?;
        let mut problems = Problems::default();
        let content = content.ok_or_else(|| "is not base64".to_owned());
        let content = content.and_then(|bytes| check_content(bytes, format, self.cluster().distribution()));
        let content = problems.check(&content_field, content);
        // Before the install, its preparation finds this out.
        if let (Some((bytes, _)), true) = (&content, self.cluster().is_managed()) {
            let file = ManifestFile { name: manifest.name.clone(), content: String::from_utf8_lossy(bytes).into() };
            problems.check(&content_field, manifests::objects(&[file]).map_err(|bad| bad.problem));
        }
        let others: BTreeSet<&Manifest> = self.user_manifests().filter(|other| **other != manifest).collect();
        if let Some(Manifest { folder, name, .. }) = others.iter().find(|other| other.name == manifest.name) {
            problems.invalid(&name_field, format!("{name} is in the folder {folder} already; a name may be used once"));
        } else if others.len() >= MOST_MANIFESTS {
            problems.invalid("", format!("a cluster has at most {MOST_MANIFESTS} manifests"));
        }
        problems.into_result()?;
        let (content, moved) = content.unwrap_or_default();
        context.put_file(manifest.file(), content);
        let cluster = self.edit(context.now);
        cluster.manifests.insert(manifest.clone());
        cluster.manifest_edits += 1;
        cluster.moved_ovn_subnets.insert(manifest.name.clone(), moved);
        cluster.moved_ovn_subnets.retain(|_, subnets| !subnets.is_empty());
        Ok(manifest)
    }
}
