//! Each target on its seeds, whole and with a few bytes changed. This needs no fuzzer, and so runs with every other test.

use std::{fs, path::Path};

use proptest::{prelude::*, sample::Index, test_runner::TestRunner};

type Target = fn(&[u8]);

const TARGETS: [(&str, Target); 11] = [
    ("definition", super::definition),
    ("diagnosis", super::diagnosis),
    ("ignition", super::ignition),
    ("iso", super::iso),
    ("kubeconfig", super::kubeconfig),
    ("nmstate", super::nmstate),
    ("operator_request", super::operator_request),
    ("policy", super::policy),
    ("release_bundle", super::release_bundle),
    ("values", super::values),
    ("yaml", super::yaml),
];

/// At each place, drops some bytes and puts one in.
fn damaged(seed: &[u8], edits: &[(Index, usize, u8)]) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for (place, dropped, byte) in edits {
        let start = place.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + dropped), [*byte]);
    }
    bytes
}

#[test]
fn every_target_takes_its_seeds_however_they_are_damaged() {
    let fuzz = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert_eq!(fuzz.join("fuzz_targets").read_dir().unwrap().count(), TARGETS.len());
    for (name, target) in TARGETS {
        for file in fuzz.join("seeds").join(name).read_dir().expect(name) {
            let seed = fs::read(file.unwrap().path()).unwrap();
            target(&seed);
            let edits = prop::collection::vec((any::<Index>(), 0..4usize, prop_oneof![b' '..=b'~', any::<u8>()]), 1..4);
            let outcome = TestRunner::default().run(&edits, |edits| {
                target(&damaged(&seed, &edits));
                Ok(())
            });
            outcome.unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}
