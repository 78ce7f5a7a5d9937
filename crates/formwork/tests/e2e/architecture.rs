//! The rules of ARCHITECTURE.md that a build would not notice being broken.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

fn crate_dir(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

/// What a crate depends on, itself or through the project's other crates.
fn dependencies(name: &str) -> BTreeSet<String> {
    let manifest: toml::Table = fs::read_to_string(crate_dir(name).join("Cargo.toml")).unwrap().parse().unwrap();
    let direct: Vec<String> = manifest["dependencies"].as_table().unwrap().keys().cloned().collect();
    let further: Vec<_> = direct.iter().filter_map(|it| it.strip_prefix("formwork-")).flat_map(dependencies).collect();
    direct.into_iter().chain(further).collect()
}

fn sources(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn arrows_point_down() {
    let io = ["tokio", "reqwest", "axum", "rusqlite", "rustix"];
    for (name, forbidden) in [
        ("api", &[&io[..], &["formwork-core"]].concat()),
        ("core", &[&io[..], &["formwork-render"]].concat()),
        ("render", &io.to_vec()),
        ("store", &vec!["axum", "formwork-render"]),
        ("agent", &vec!["rusqlite", "formwork-server"]),
        ("lab", &vec!["rusqlite", "formwork-server"]),
    ] {
        let found: Vec<_> = dependencies(name).into_iter().filter(|it| forbidden.contains(&it.as_str())).collect();
        assert!(found.is_empty(), "{name} depends on {found:?}");
    }
}

#[test]
fn the_core_reads_no_clock_file_variable_or_randomness() {
    for path in sources(&crate_dir("core").join("src")).into_iter().filter(|path| !path.ends_with("tests.rs")) {
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap();
        for word in ["::now()", "fs::", "env::var", "env::args", "process::", "new_v4", "SystemRandom"] {
            assert!(!code.contains(word), "{} uses {word}", path.display());
        }
    }
}
