//! Releases, OS images and the tables.

use formwork_api::vocabulary::{Architecture, SupportLevel};
use formwork_core::catalog::{
    Catalog,
    feature::{self, Target},
    olm::{self, Selection},
    requirements::{Profile, RequirementTable},
};
use insta::assert_snapshot;
use serde_json::json;

use crate::rack::typed;

#[test]
fn every_built_in_release_can_be_booted_on_each_of_its_architectures() {
    let catalog = Catalog::built_in();
    assert_eq!(catalog.releases.iter().filter(|release| release.default).count(), 1);
    for release in &catalog.releases {
        assert_eq!(catalog.release(&release.version, release.architecture()), Ok(release));
        assert!(release.runs_on().into_iter().all(|it| catalog.os_image(Some(&release.version), it).is_ok()));
    }
}

#[test]
fn a_series_means_its_newest_release_that_is_not_a_beta() {
    let releases =
        ["4.20.9", "4.20.10", "4.20.11-rc.1", "4.21.0-ec.1"].map(|version| json!({"version": version, "url": version}));
    let catalog: Catalog = typed(json!({"releases": releases, "os_images": []}));
    let found = |wanted: &str| {
        catalog.release(&wanted.parse().unwrap(), Architecture::X86_64).map(|release| release.url.as_str())
    };
    assert_eq!([found("4.20"), found("4.20.9"), found("4.21")], [Ok("4.20.10"), Ok("4.20.9"), Ok("4.21.0-ec.1")]);
    assert!(found("4.2").is_err() && found("4.20.11").is_err());
    assert!(found("1.34").unwrap_err().ends_with("add it with `formwork release add`"));
}

#[test]
fn the_features_that_change_from_version_to_version() {
    let versions = ["4.10", "4.12", "4.14", "4.16", "4.18", "4.19", "4.20", "4.22"].map(|it| it.parse().unwrap());
    let target = |version| Target { version, architecture: Architecture::X86_64, platform: None };
    let rows = feature::listed(target(&versions[0])).filter_map(|(id, feature)| {
        let mut levels: Vec<(_, SupportLevel)> =
            versions.iter().map(|version| (version, feature.support(target(version)).0)).collect();
        levels.dedup_by_key(|(_, level)| *level);
        let levels: Vec<String> = levels.iter().map(|(version, level)| format!("{version} {level}")).collect();
        (levels.len() > 1).then(|| format!("{id}: {}", levels.join(", ")))
    });
    assert_snapshot!(rows.collect::<Vec<_>>().join("\n"));
}

#[test]
fn dependencies_come_and_go_with_what_needs_them() {
    let selection: Selection =
        typed(json!({"operators": {"cluster-observability": "", "loki": "", "openshift-ai": ""}}));
    let resolved = |single: bool| {
        selection.resolve(single).iter().map(|it| (it.operator.name.as_str(), it.dependency_only)).collect::<Vec<_>>()
    };
    let always =
        [("cluster-observability", false), ("loki", false), ("openshift-ai", false), ("openshift-logging", true)];
    assert_eq!(resolved(false), always);
    assert!(resolved(true).contains(&("lvm", true)));
    for bundle in olm::bundles() {
        assert!(
            bundle
                .members(true)
                .iter()
                .chain(bundle.members(false))
                .chain(&bundle.optional)
                .all(|name| olm::find(name).is_some())
        );
    }
}

#[test]
fn hardware_figures_are_inherited_field_by_field() {
    let table: RequirementTable = typed(json!([
        {"version": "default", "master": {"cpu_cores": 6}},
        {"version": "4.18", "match_type": "min_version", "master": {"ram_mib": 20_000}},
        {"version": "4.20.1", "master": {"ram_mib": 30_000}},
    ]));
    let master = |version: &str| {
        let figures = table.figures(&version.parse().unwrap(), Profile::Master);
        (figures.cpu_cores, figures.ram_mib)
    };
    assert_eq!(
        ["4.17.1", "4.19.1", "4.20.1", "1.34.3"].map(master),
        [(6, 16_384), (6, 20_000), (6, 30_000), (2, 1_800)]
    );
    assert_eq!(
        ["4.21.0", "4.22.0"].map(|it| table.figures(&it.parse().unwrap(), Profile::SingleNode).cpu_cores),
        [8, 4]
    );
}
