//! Reads the files that `apply` is given, whatever their kind, into one definition for each cluster.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use formwork_api::definition::Definition;
use formwork_core::spec::definition::static_network_doubts;
use formwork_core::{spec::manifest::Format, value::did_you_mean};

use super::{
    Places, Wanted, agent_installer, aicli, node_file,
    tree::{self, Content, Node, Place, Remark},
    typed::{self, path_in},
};
use crate::files::{read_input, read_text};

/// What is to be said of the files.
#[derive(Default)]
pub struct Remarks {
    pub problems: Vec<Remark>,
    /// What another program's file asks for that Formwork has no need of.
    pub notes: Vec<Remark>,
    /// Problems only if a running cluster would lose manifests, as with a volume that is not mounted.
    pub empty_directories: Vec<Remark>,
}

impl Remarks {
    /// Refuses each key that is left in a map once all that is `known` has been taken out.
    pub fn refuse_rest(&mut self, map: &Node, known: &[&str]) {
        if !map.is_map() {
            self.problems.push(map.place.remark("must be a map"));
        }
        for (key, value) in map.fields() {
            let hint = did_you_mean(key, known.iter().copied().filter(|it| it != key));
            self.problems.push(value.place.remark(format!("is not a key that Formwork can apply{hint}")));
        }
    }

    /// Takes out keys that have no effect here, and says why.
    pub fn pass_over(&mut self, map: &mut Node, keys: &[&str], why: &str) {
        self.notes.extend(
            keys.iter().filter_map(|key| map.take(key)).map(|it| it.place.remark(format!("is not used: {why}"))),
        );
    }

    /// Sets a value that another key may have set already. If the two disagree, that is a problem.
    pub fn put_once(&mut self, map: &mut Node, path: &str, value: Option<Node>) {
        let Some(value) = value else { return };
        match map.get(path) {
            None => map.put(path, Some(value)),
            Some(earlier) if earlier.agrees_with(&value) => {}
            Some(Node { place: Place { file, line, path }, .. }) => {
                let fault = format!("disagrees with {path} ({}:{line}): keep one of them", file.display());
                self.problems.push(value.place.remark(fault));
            }
        }
    }

    pub fn count(&mut self, node: Option<&Node>) -> usize {
        let Some(node) = node else { return 0 };
        node.text().and_then(|text| text.parse::<u16>().ok()).map(usize::from).unwrap_or_else(|| {
            self.problems.push(node.place.remark("must be a whole number"));
            0
        })
    }
}

/// What flags say in place of the files.
pub struct Overrides<'a> {
    pub name: Option<&'a str>,
    pub version: Option<&'a str>,
}

/// A file that is not YAML has a problem, and no documents.
pub(super) fn documents(file: &Path, remarks: &mut Remarks) -> Result<Vec<Node>> {
    ensure!(!file.is_dir(), "{} is a directory: give each of its files with -f", file.display());
    let (name, text) = read_input(file)?;
    let documents = tree::documents(name, &text);
    ensure!(!documents.as_ref().is_ok_and(Vec::is_empty), "{} is empty", name.display());
    Ok(documents.map_err(|problem| remarks.problems.push(problem)).unwrap_or_default())
}

/// A cluster.yaml's tree with the files that it names, as far as it can be read.
pub(super) fn definition(mut root: Node, places: &mut Places, remarks: &mut Remarks) -> Option<Definition> {
    let manifests = root.take("manifests").map(|list| manifests(&list, remarks));
    root.put("manifests", manifests);
    typed::read(&root, places, &mut remarks.problems)
}

pub fn load(files: &[PathBuf], overrides: &Overrides<'_>, remarks: &mut Remarks) -> Result<Vec<Wanted>> {
    let mut drafts = Vec::new();
    let mut install_configs = Vec::new();
    let mut agent_configs = Vec::new();
    for file in files {
        for document in documents(file, remarks)? {
            let has = |keys: &[&str]| keys.iter().any(|key| document.get(key).is_some());
            let has_in_any_case = |keys: &[&str]| {
                document.fields().iter().any(|(own, _)| keys.iter().any(|key| key.eq_ignore_ascii_case(own)))
            };
            match document.get("kind").and_then(Node::text) {
                Some(kind) if kind.eq_ignore_ascii_case("AgentConfig") => agent_configs.push(document),
                None if node_file::recognises(&document) => {
                    let fault = "this is a node.yaml: on the first machine, give it to `formwork found -f`";
                    remarks.problems.push(document.place.remark(fault));
                }
                None if document.get("cluster").is_some_and(Node::is_map) => {
                    drafts.push((document, false));
                }
                None if has_in_any_case(&["baseDomain", "pullSecret", "controlPlane"]) => {
                    install_configs.push(document)
                }
                None if has_in_any_case(agent_installer::AGENT_SIGNS) => agent_configs.push(document),
                None if has(&["apiVersion"]) && has(&["hosts"]) => agent_configs.push(document),
                None if aicli::recognises(&document) => drafts.push((aicli::convert(document, remarks), true)),
                _ => remarks.problems.push(document.place.remark(
                    "this is not a cluster.yaml (which has `cluster:` with `name:` below it), an install-config.yaml, \
                     an agent-config.yaml or an aicli parameter file",
                )),
            }
        }
    }
    // A file that could not be read may well be the install config.
    let has_read_all = remarks.problems.is_empty();
    let mut agent_configs = agent_configs.into_iter();
    let is_pair = install_configs.len() == 1;
    for config in install_configs {
        let agent_config = is_pair.then(|| agent_configs.next()).flatten();
        drafts.push((agent_installer::convert(config, agent_config, remarks), true));
    }
    for alone in agent_configs.filter(|_| has_read_all) {
        remarks
            .problems
            .push(alone.place.remark("an agent-config.yaml goes with one install-config.yaml: give both with -f"));
    }

    let mut wanted = Vec::<Wanted>::new();
    for (mut root, is_foreign) in drafts {
        for (flag, text) in [("name", overrides.name), ("version", overrides.version)] {
            let field = format!("cluster.{flag}");
            let place = Place { line: 0, path: format!("--{flag}"), ..root.place.clone() };
            root.put(&field, text.map(|text| Node { place, content: Content::Null }.with_text(text)));
            if is_foreign && root.get(&field).is_none() {
                remarks
                    .problems
                    .push(root.place.remark(format!("this file gives the cluster no {flag}: add --{flag}")));
                root.put(&field, Some(root.with_text(if flag == "name" { "unnamed" } else { "4.20" })));
            }
        }
        let mut places = Places::of_document(&root.place);
        let Some(definition) = definition(root, &mut places, remarks) else { continue };
        if wanted.iter().any(|earlier| earlier.definition.cluster.name == definition.cluster.name) {
            remarks.problems.push(places.remark("cluster.name", "is the name of an earlier document's cluster too"));
        }
        let doubts = static_network_doubts(&definition);
        remarks.notes.extend(doubts.iter().map(|doubt| places.remark(&doubt.field, &doubt.message)));
        wanted.push(Wanted { definition, places });
    }
    Ok(wanted)
}

/// Replaces each `PATH` or `{file: PATH, folder: ...}` with its manifest, or with all those of its directory.
fn manifests(list: &Node, remarks: &mut Remarks) -> Node {
    let mut all = Vec::new();
    for mut item in list.items() {
        let Some(file) = item.text().map(|_| item.clone()).or_else(|| item.take("file")) else {
            all.push(item);
            continue;
        };
        let path = path_in(&file);
        let mut paths = vec![path.clone()];
        if let Ok(entries) = fs::read_dir(&path) {
            let is_manifest = |name: &str| !name.starts_with('.') && Format::of(name).is_some();
            let entries = entries.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_manifest));
            paths = entries.map(|entry| entry.path()).collect();
            paths.sort();
            if paths.is_empty() {
                let fault =
                    "holds no manifest, and the cluster's objects would be deleted. To mean that, remove the entry";
                remarks.empty_directories.push(file.place.remark(fault));
            }
        }
        for path in paths {
            let mut place = file.clone();
            place.place.path = format!("{} ({})", file.place.path, path.display());
            let mut manifest = place.with(Content::Map(item.fields().to_vec()));
            if manifest.get("name").is_none() {
                manifest.put("name", Some(place.with_text(path.file_name().unwrap_or_default().to_string_lossy())));
            }
            match read_text(&path) {
                Ok(content) => {
                    manifest.put("content", Some(place.with_text(content)));
                    all.push(manifest);
                }
                Err(error) => remarks.problems.push(file.place.remark(format!("{error:#}"))),
            }
        }
    }
    list.with(Content::List(all))
}
