//! `install-config.yaml`. It is written as JSON, which is YAML too, and is what clients of the API parse.

mod overrides;
mod platform;

use formwork_api::vocabulary::Role;
use formwork_core::{model::Host, value::Version};
pub use overrides::{check_overrides, overridable_fields};
use serde_json::{Value, json};

use super::{Blueprint, Error};

pub fn render(blueprint: &Blueprint) -> Result<Value, Error> {
    let Blueprint { cluster, site, .. } = blueprint;
    let settings = &cluster.spec;
    let networks = &settings.networks;
    let machine = blueprint.machine_networks();
    let pool = |role: Role| {
        let hyperthreading = if settings.openshift().hyperthreading.includes(role) { "Enabled" } else { "Disabled" };
        json!({"name": role, "replicas": blueprint.with_role(role).count(), "hyperthreading": hyperthreading})
    };
    let mut config = json!({
        "apiVersion": "v1",
        "baseDomain": settings.base_domain,
        "metadata": {"name": cluster.name},
        "networking": {
            "networkType": networks.plugin,
            "clusterNetwork": Vec::from_iter(networks.pods.iter().map(|pods| json!({"cidr": pods.cidr, "hostPrefix": pods.host_prefix}))),
            "machineNetwork": Vec::from_iter(machine.iter().map(|cidr| json!({"cidr": cidr}))),
            "serviceNetwork": networks.services,
        },
        "controlPlane": pool(Role::Master),
        "compute": [pool(Role::Worker)],
        "platform": platform::render(blueprint, &machine),
        "fips": false,
        "pullSecret": settings.pull_secret.as_ref().map(|secret| secret.expose()),
        "sshKey": settings.openshift().ssh_keys.join("\n"),
    });

    if cluster.has_one_control_plane() {
        config["bootstrapInPlace"] = json!({"installationDisk": blueprint.bootstrap().map(|host| &host.install_disk)});
    }
    let fenced: Vec<Value> = blueprint.with_role(Role::Master).filter_map(fencing).collect();
    if blueprint.roles().contains(&Role::Arbiter) {
        config["arbiter"] = pool(Role::Arbiter);
        config["featureSet"] = (!cluster.version.at_least(4, 20)).then_some("TechPreviewNoUpgrade").into();
    } else if settings.control_plane_count == 2 && fenced.len() == 2 {
        config["controlPlane"]["fencing"] = json!({"credentials": fenced});
        config["featureSet"] = (!cluster.version.at_least(4, 22)).then_some("TechPreviewNoUpgrade").into();
    }
    if settings.proxy.is_set() {
        let inside = networks.pods.iter().map(|pods| &pods.cidr).chain(&networks.services).chain(&machine);
        let own =
            cluster.domain().map(|domain| format!(".{domain}")).into_iter().chain(inside.map(ToString::to_string));
        let no_proxy = settings.proxy.no_proxy_with(own).join(",");
        config["proxy"] =
            json!({"httpProxy": settings.proxy.http, "httpsProxy": settings.proxy.https, "noProxy": no_proxy});
    }
    if let Some(mirrors) = &site.mirrors {
        config[mirror_fields(&cluster.version)[0]] = json!(mirrors.sources);
    }

    overrides::apply(&mut config, &settings.openshift().install_config_overrides)?;
    unite_mirrors(&mut config, &cluster.version);
    config["additionalTrustBundle"] = trust_bundle(blueprint, config["additionalTrustBundle"].as_str()).into();
    drop_unset(&mut config);
    Ok(config)
}

/// The field for mirrors that a release prefers, and the other.
fn mirror_fields(version: &Version) -> [&'static str; 2] {
    if version.at_least(4, 14) {
        ["imageDigestSources", "imageContentSources"]
    } else {
        ["imageContentSources", "imageDigestSources"]
    }
}

/// The installer refuses a config with both fields, and an old one knows only one of them.
fn unite_mirrors(config: &mut Value, version: &Version) {
    let [preferred, other] = mirror_fields(version);
    let Value::Array(mut sources) = config[other].take() else { return };
    let rest = config[preferred].as_array().into_iter().flatten().filter(|source| !sources.contains(source));
    sources.extend(rest.cloned().collect::<Vec<_>>());
    config[preferred] = sources.into();
}

fn fencing(host: &Host) -> Option<Value> {
    let fencing = host.settings.fencing.as_ref()?;
    Some(json!({
        "hostname": fencing.mac.is_none().then(|| host.name()),
        "macAddress": fencing.mac,
        "address": fencing.address,
        "username": fencing.username,
        "password": fencing.password.expose(),
        "certificateVerification": if fencing.verify_certificate { "Enabled" } else { "Disabled" },
    }))
}

/// The user's own, the mirrors' and each infra-env's, each once.
fn trust_bundle(blueprint: &Blueprint, own: Option<&str>) -> Option<String> {
    let mirrors = blueprint.site.mirrors.iter().map(|mirrors| mirrors.certificates.as_str());
    let all = own.into_iter().chain(mirrors).chain(blueprint.infra_envs.iter().map(|env| env.trust_bundle.as_str()));
    let mut bundle = String::new();
    for part in all.map(str::trim) {
        if !bundle.contains(part) {
            bundle.extend([part, "\n"]);
        }
    }
    (!bundle.is_empty()).then_some(bundle)
}

fn drop_unset(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty()));
            fields.values_mut().for_each(drop_unset);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        _ => {}
    }
}
