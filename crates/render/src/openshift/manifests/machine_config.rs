//! MachineConfigs: time, disk encryption, iSCSI, and a single node's name server.

use std::collections::BTreeSet;

use formwork_api::vocabulary::{EncryptionMode, Role};
use formwork_core::value;
use serde_json::{Value, json};

use crate::openshift::{Blueprint, Error, Ignition, UNMANAGED_RESOLVER, chrony_conf, quote, unit};

/// Each with its file name.
pub(super) fn all(blueprint: &Blueprint) -> Result<Vec<(String, Value)>, Error> {
    let mut files = Vec::new();
    for role in blueprint.roles() {
        for (purpose, config) in [("chrony-configuration", chrony(blueprint)), ("iscsi-nic-reapply", iscsi())] {
            let name = format!("50-{role}s-{purpose}");
            files.push((format!("{name}.yaml"), machine_config(&name, role, json!({"config": config.as_json()}))));
        }
        files.extend(encryption(blueprint, role));
    }
    if blueprint.cluster.has_one_control_plane() && blueprint.site.single_node_dns {
        let spec = json!({"config": single_node_dns(blueprint)?.as_json()});
        let manifest = machine_config("50-master-dnsmasq-configuration", Role::Master, spec);
        files.push(("dnsmasq-bootstrap-in-place.yaml".into(), manifest));
    }
    Ok(files)
}

pub(super) fn machine_config(name: &str, role: Role, spec: Value) -> Value {
    json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": name, "labels": {"machineconfiguration.openshift.io/role": role}},
        "spec": spec,
    })
}

/// The installed nodes keep the sources that they had during discovery, unless the user named the only ones.
fn chrony(blueprint: &Blueprint) -> Ignition {
    let own = &blueprint.cluster.spec.openshift().time_sources;
    let configured = || [own].into_iter().chain(blueprint.infra_envs.iter().map(|env| &env.time_sources));
    let exclusive = configured().map(|sources| &sources.exclusive).find(|sources| !sources.is_empty());
    let text = exclusive.map(chrony_conf).unwrap_or_else(|| {
        let reported = blueprint.hosts.iter().flat_map(|host| host.reports.ntp.iter().flatten());
        // A host's report is text from outside too.
        let reported = reported.filter_map(|source| value::host_or_address(&source.source_name).ok());
        let servers: BTreeSet<_> =
            configured().flat_map(|sources| sources.additional.clone()).chain(reported).collect();
        format!("pool 0.rhel.pool.ntp.org iburst\n{}", chrony_conf(&servers))
    });
    let mut config = Ignition::new("3.1.0");
    config.set_file("/etc/chrony.conf", 0o644, text + "makestep 1.0 3\n");
    config
}

fn iscsi() -> Ignition {
    let script = "/usr/local/bin/formwork-iscsi-reapply";
    let mut config = Ignition::new("3.1.0");
    config.set_file(script, 0o755, include_str!("../files/formwork-iscsi-reapply.sh"));
    let once = "ExecStartPost=-/usr/bin/systemctl disable iscsi-nic-reapply.service\n";
    let description = "Apply the network's settings again if the root disk is on iSCSI";
    let unit = unit::oneshot(description, "After=NetworkManager.service\n", once, &[&format!("-{script}")]);
    config.enable_unit("iscsi-nic-reapply.service", Some(&unit));
    config
}

fn encryption(blueprint: &Blueprint, role: Role) -> Option<(String, Value)> {
    let settings = &blueprint.cluster.spec.openshift().encryption;
    let tang = settings.tang_servers.iter().map(|server| json!({"url": server.url, "thumbprint": server.thumbprint}));
    let (kind, clevis, arguments) = match settings.mode_for(role)? {
        EncryptionMode::Tpm => ("tpm", json!({"tpm2": true}), json!([])),
        EncryptionMode::Tang => ("tang", json!({"tang": Vec::from_iter(tang)}), json!(["rd.neednet=1"])),
    };
    let is_fips = blueprint.cluster.overridden("/fips").is_some_and(|fips| fips == true);
    let cipher =
        blueprint.site.cipher.as_deref().unwrap_or(if is_fips { "aes-xts-plain64" } else { "aes-cbc-essiv:sha256" });
    let storage = json!({
        "luks": [{
            "name": "root", "label": "luks-root", "device": "/dev/disk/by-partlabel/root",
            "clevis": clevis, "options": ["--cipher", cipher], "wipeVolume": true,
        }],
        "filesystems": [{"device": "/dev/mapper/root", "format": "xfs", "label": "root", "wipeFilesystem": true}],
    });
    let spec = json!({"config": {"ignition": {"version": "3.2.0"}, "storage": storage}, "kernelArguments": arguments});
    Some((format!("99-openshift-{role}-{kind}-encryption.yaml"), machine_config(&format!("{role}-{kind}"), role, spec)))
}

fn single_node_dns(blueprint: &Blueprint) -> Result<Ignition, Error> {
    const SCRIPT: &str = "/etc/NetworkManager/dispatcher.d/forcedns";
    let address =
        blueprint.bootstrap_ip().ok_or_else(|| Error("the host has no address in the machine network".into()))?;
    let [name, domain] = [&blueprint.cluster.name, &blueprint.cluster.spec.base_domain].map(|text| quote::shell(text));
    let body = include_str!("../files/formwork-single-node-dns.sh");
    let mut config = Ignition::new("3.1.0");
    config.set_file(SCRIPT, 0o755, format!("#!/bin/bash\nname={name}\ndomain={domain}\naddress={address}\n{body}"));
    config.set_file("/etc/NetworkManager/conf.d/single-node.conf", 0o644, UNMANAGED_RESOLVER);
    let unit = format!(
        "[Unit]\nDescription=Name server for this cluster's own names\n\
         After=network.target ovs-configuration.service\nBefore=crio.service kubelet.service\n\n\
         [Service]\nExecStartPre=/bin/bash {SCRIPT} dnsmasq\nExecStart=/usr/sbin/dnsmasq --keep-in-foreground\nRestart=always\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    config.enable_unit("dnsmasq.service", Some(&unit));
    Ok(config)
}
