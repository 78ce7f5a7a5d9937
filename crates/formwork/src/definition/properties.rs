//! Seeded property tests of the reading of files, on the examples with lines damaged.

use std::{fs, path::PathBuf};

use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::sources::{Overrides, Remarks, load};

const EXAMPLES: [&[&str]; 4] = [
    &["kubernetes.yaml"],
    &["openshift/cluster.yaml"],
    &["aicli/aicli_parameters.yml"],
    &["agent-installer/install-config.yaml", "agent-installer/agent-config.yaml"],
];
const VALUES: [&str; 14] = [
    "",
    "~",
    "[]",
    "{}",
    "[[1], {a: b}]",
    "-1",
    "4.20",
    "99999999999999999999",
    "yes",
    "*a",
    "&a [*a]",
    "é\"",
    "::/0",
    "!x y",
];

fn damaged(text: &str, edits: &[(usize, u8, &str)]) -> String {
    let mut lines: Vec<String> = text.lines().map(Into::into).collect();
    for &(place, kind, value) in edits {
        let at = place % lines.len();
        lines[at] = match (kind, lines[at].split_once(':')) {
            (0, _) => String::new(),
            (1, _) => format!("  {}", lines[at]),
            (2, _) => format!("{0}\n{0}", lines[at]),
            (3, _) => format!("---\n{}", lines[at]),
            (_, Some((key, _))) => format!("{key}: {value}"),
            (_, None) => format!("- {value}"),
        };
    }
    lines.join("\n")
}

/// The definitions, or the problems.
fn outcome(files: &[(PathBuf, Vec<u8>)]) -> Value {
    files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    let (paths, mut remarks): (Vec<_>, _) = (files.iter().map(|(path, _)| path.clone()).collect(), Remarks::default());
    match load(&paths, &Overrides { name: Some("a"), version: Some("4.20") }, &mut remarks) {
        Ok(wanted) => {
            assert!(!wanted.is_empty() || !remarks.problems.is_empty(), "nothing came of the files, and no reason");
            let verdict =
                |it: &super::Wanted| formwork_server::check_definition(&it.definition).err().map(|it| it.to_string());
            let definitions: Vec<_> = wanted.iter().map(|it| json!([it.definition, verdict(it)])).collect();
            json!([definitions, remarks.problems.iter().map(ToString::to_string).collect::<Vec<_>>()])
        }
        Err(error) => json!(error.to_string()),
    }
}

proptest! {
    #[test]
    fn a_damaged_file_is_read_or_refused_the_same_however_it_was_saved(
        names in select(&EXAMPLES[..]),
        edits in prop::collection::vec((0..200usize, 0..12u8, select(&VALUES[..])), 0..4),
    ) {
        let dir = tempfile::TempDir::new().unwrap();
        let examples = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../examples");
        let saved = |encode: fn(String) -> Vec<u8>| {
            let file = |(index, name): (usize, &&str)| {
                (dir.path().join(index.to_string()), encode(damaged(&fs::read_to_string(examples.join(name)).unwrap(), &edits)))
            };
            outcome(&names.iter().enumerate().map(file).collect::<Vec<_>>())
        };
        let windows = saved(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect());
        prop_assert_eq!(windows, saved(String::into_bytes));
    }
}
