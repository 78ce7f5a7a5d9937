//! The rules of ARCHITECTURE.md that a build would not notice being broken.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::modules::{circular_imports, read_crate};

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

#[test]
fn arrows_point_down() {
    let io = ["tokio", "reqwest", "axum", "rusqlite", "rustix"];
    for (name, forbidden) in [
        ("api", &[&io[..], &["formwork-core"]].concat()),
        ("operator-api", &[&io[..], &["formwork-core"]].concat()),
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

/// What a crate's code, its tests aside, uses of clocks, files, variables, processes and randomness.
fn impurities(src: &Path) -> Vec<String> {
    let forbidden = [":: now (", "fs ::", "env :: var", "env :: args", "process ::", "new_v4", "SystemRandom"];
    let mut found = Vec::new();
    for code in read_crate(src) {
        let text = code.words().join(" ");
        let used = forbidden.iter().filter(|words| text.contains(&format!(" {words}")));
        found.extend(used.map(|words| format!("{} uses {}", code.file.display(), words.replace(' ', ""))));
    }
    found
}

#[test]
fn the_core_reads_no_clock_file_variable_or_randomness() {
    for name in ["core", "network-policy", "operator-api", "triage", "yaml"] {
        assert_eq!(impurities(&crate_dir(name).join("src")), [""; 0]);
    }
}

#[test]
fn no_top_level_module_imports_one_that_imports_it() {
    let crates = fs::read_dir(crate_dir("")).unwrap().map(|entry| entry.unwrap().path());
    for dir in crates.chain([crate_dir("../xtask")]) {
        let circle = circular_imports(&dir.join("src"));
        assert!(circle.is_empty(), "these imports of {} form a circle:\n{}", dir.display(), circle.join("\n"));
    }
}

/// What `rule` finds in a crate that is this one file.
fn found_in(source: &str, rule: fn(&Path) -> Vec<String>) -> Vec<String> {
    let src = tempfile::tempdir().unwrap();
    fs::write(src.path().join("lib.rs"), source).unwrap();
    rule(src.path())
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let with =
        |b: &str| format!("pub use a::A as Alias; fn root() {{ a::f() }} mod a {{ use crate::b::B; }} mod b {{ {b} }}");
    for b in [
        "use crate::{c::{C, D as E}, a::A};",
        "use crate::Alias;",
        "use super::a;",
        "mod inner { use super::{Own, super::a::A}; }",
        "fn f() { html! { (crate::a::f::<u8>()) } }",
        "#[cfg(test)] mod tests {} fn f() { crate::root() }",
    ] {
        assert!(found_in(&with(b), circular_imports).contains(&"a -> b (lib.rs)".to_owned()), "{b}");
    }
    for b in ["#[cfg(test)] mod tests { use crate::a; } struct B;", "mod inner { use super::a; }", "use crate::c::a;"] {
        assert_eq!(found_in(&with(b), circular_imports), [""; 0], "{b}");
    }
}

#[test]
fn a_clock_is_found_after_a_test_module_but_not_in_one() {
    let source = "#[cfg(test)] mod tests { fn f() { std::fs::read(0); } } fn f() { Timestamp::now(); }";
    let found = found_in(source, impurities);
    assert!(matches!(&found[..], [only] if only.ends_with("::now(")), "{found:?}");
}
