//! The one author of node specs. They are made on demand, from the cluster's spec, the seats and what is planned.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use formwork_api::{
    ClusterId,
    formation::Purpose,
    node::{
        config::{Audit, Login, NodeConfig, Oidc, Registry},
        programs::Part,
        snapshots::{SnapshotKey, SnapshotSettings},
        spec::{
            self, ClusterLayout, ClusterSecrets, ControlPlaneSpec, ManifestObject, NodeLayout, NodeSpec, Overlay,
            Phase, Proxy, SPEC_FORMAT,
        },
    },
    release::Release,
};
use ipnet::IpNet;
use serde::Serialize;

use crate::{
    Refusal,
    model::{
        AuditSpec, ClusterState, Formation, Host, HostKey, OidcSpec, RegistrySpec, RolledSettings, Seat, SeatOrigin,
        ServiceSettings, SnapshotSpec,
    },
    network::{Family, PodNetwork},
    value::Version,
};

/// What a spec holds that is in files, or needs a key to make.
pub struct Supplies {
    /// That of the install.
    pub release: Release,
    pub certificate_lifetime_seconds: u32,
    pub host_certificate: String,
    /// Those that sign. A worker's spec gets only the CA's certificate of these, and of the other ones.
    pub secrets: ClusterSecrets,
    pub other_secrets: Option<ClusterSecrets>,
    pub cross_certificates: Vec<String>,
    pub snapshot_key: SnapshotKey,
    /// A worker's spec gets none.
    pub manifests: Vec<ManifestObject>,
}

/// Differs between clusters, and stays clear of the low numbers that people and other programs pick.
fn vni(cluster: ClusterId) -> u32 {
    let [a, b, c, ..] = *cluster.0.as_bytes();
    u32::from_be_bytes([0, a | 0x80, b, c])
}

fn node_config(revision: u64, services: ServiceSettings, token_renewals: u32) -> NodeConfig {
    let ServiceSettings { kubelet, containerd, args, oidc, audit } = services;
    let AuditSpec { policy, max_size_mb, max_files, max_age_days } = audit;
    let oidc = oidc.map(|oidc| {
        let OidcSpec { issuer_url, client_id, username_claim, username_prefix, groups_claim, groups_prefix, ca } = oidc;
        Oidc { issuer_url, client_id, username_claim, username_prefix, groups_claim, groups_prefix, ca }
    });
    NodeConfig {
        revision,
        kubelet,
        containerd,
        args,
        oidc,
        audit: Audit { policy, max_size_mb, max_files, max_age_days },
        token_renewals,
    }
}

fn registry(wanted: &RegistrySpec) -> Registry {
    let login = (wanted.login.as_ref())
        .map(|login| Login { username: login.username.clone(), password: login.password.expose().into() });
    Registry { mirrors: wanted.mirrors.clone(), ca: wanted.ca.clone(), login }
}

impl ClusterState {
    pub fn node_spec(&self, key: HostKey, supplies: Supplies) -> Result<NodeSpec, Refusal> {
        let cluster = self.cluster();
        let host = &self.hosts.get(key)?.host;
        let (Some(seat), true) = (host.seat(), host.is_admitted()) else {
            return Err(Refusal::Conflict(format!("host {} is not part of this install", host.name())));
        };
        let Supplies { certificate_lifetime_seconds, host_certificate, secrets, other_secrets, .. } = supplies;
        let mut other_releases = self.planned().releases.clone();
        let release = other_releases.remove(cluster.version.as_str()).map_or(supplies.release, Arc::unwrap_or_clone);
        let control_plane = ControlPlaneSpec {
            secrets,
            other_secrets,
            restored_encryption_keys: self
                .planned()
                .restored_encryption_keys
                .iter()
                .map(|it| it.expose().into())
                .collect(),
            cross_certificates: supplies.cross_certificates,
            revoked_kubeconfigs: self.revoked_kubeconfigs(),
            snapshots: Some(self.snapshot_settings(supplies.snapshot_key)),
            manifests: supplies.manifests,
        };
        let settings = self.settings_of(seat.revision);
        let members = self.node_layouts().map_err(Refusal::Conflict)?;
        let networks = &cluster.spec.networks;
        let overlay = Overlay { vni: vni(cluster.id), link_mtu: cluster.overlay_mtu() };
        let registries = cluster.spec.kubernetes().into_iter().flat_map(|own| &own.registries);
        Ok(NodeSpec {
            format: SPEC_FORMAT,
            generation: cluster.install.generation(),
            history: Some(cluster.history()),
            founding: seat.origin == SeatOrigin::Founder && host.is_installing(),
            name: host.name().into(),
            cluster: ClusterLayout {
                id: cluster.id,
                name: cluster.name.clone(),
                base_domain: cluster.spec.base_domain.clone(),
                release,
                other_releases: other_releases.into_values().map(Arc::unwrap_or_clone).collect(),
                upgrade: self.upgrade_notice(),
                version_history: self.version_history(),
                restore: self.planned().restore.clone(),
                api_host: settings.api.host.clone(),
                api_aliases: settings.api.aliases.clone(),
                pod_networks: self.pod_networks().map_err(Refusal::Conflict)?.iter().map(|it| it.cidr).collect(),
                service_networks: networks.services.clone(),
                overlay: networks.plugin.is_none().then_some(overlay),
                vips: self.vips_with(&settings.api),
                proxy: settings.proxy.is_set().then(|| self.proxy_of(&settings, &members)),
                certificate_lifetime_seconds,
                provider: self.formation().and_then(Formation::provider_spec),
                add_ons: cluster.spec.add_ons(),
                archives: cluster.whole_archives().cloned().collect(),
                members,
            },
            ca_certificate: control_plane.trusted(|secrets| &secrets.cluster_ca.certificate).concat(),
            host_certificate,
            pull_secret: cluster.spec.pull_secret.as_ref().map(|secret| secret.expose().into()),
            registries: registries.map(|(name, wanted)| (name.clone(), registry(wanted))).collect(),
            config: node_config(seat.revision, settings.services, settings.keys.token_renewals),
            programs: self.programs_of(seat),
            control_plane: seat.control_plane.then_some(control_plane),
            wiring: cluster.wiring_of(host),
            disks: seat.disks.clone(),
        })
    }

    /// What the key of the snapshots that a node takes is derived with. It changes with the encryption key.
    pub fn snapshot_key_label(&self, key: HostKey) -> String {
        format!("{}.{}", self.cluster().install.attempt, self.keys_of(key).signing.encryption)
    }

    fn snapshot_settings(&self, key: SnapshotKey) -> SnapshotSettings {
        let SnapshotSpec { interval_seconds, retention, to_server, s3 } = self.cluster().snapshot_spec();
        let s3 = s3.map(|bucket| bucket.settings());
        let install = self.cluster().install.attempt;
        let adopted_at = self.cluster().snapshots.adopted_at;
        SnapshotSettings { interval_seconds, retention, to_server, s3, install, key, adopted_at }
    }

    /// All that [`Self::node_spec`] reads and that can change while the cluster runs.
    pub(super) fn spec_inputs(&self) -> impl Serialize {
        let cluster = self.cluster();
        let nodes = self.seated().filter(|(host, _)| host.is_admitted());
        let nodes: Vec<_> = nodes.map(|(host, seat)| (host.key, host.name(), &host.settings.labels, seat)).collect();
        let registries = cluster.spec.kubernetes().map(|own| &own.registries);
        let planned = self.planned();
        let secrets = (&cluster.spec.pull_secret, registries, self.revoked_kubeconfigs());
        let on_trial = self.upgrade_turns().iter().filter(|it| it.step.is_on_trial());
        let on_trial: Vec<HostKey> = on_trial.map(|it| it.host).collect();
        // The cluster's own release is in every spec, whether or not it is listed here.
        let other_releases: Vec<_> = planned.releases.keys().filter(|it| *it != cluster.version.as_str()).collect();
        let releases = (&cluster.version, other_releases, self.upgrade_notice(), &planned.version_history, on_trial);
        let snapshots = (cluster.snapshot_spec(), &planned.restore, &planned.restored_encryption_keys);
        let archives: Vec<u32> = cluster.whole_archives().map(|archive| archive.number).collect();
        let for_applications = (cluster.manifest_edits, cluster.spec.add_ons(), archives);
        (nodes, secrets, &cluster.spec.formation, for_applications, &planned.proven_vips, releases, snapshots)
    }

    /// The members as they know of each other, in the order of their numbers.
    pub fn node_layouts(&self) -> Result<Vec<NodeLayout>, String> {
        let pod_networks = self.pod_networks()?;
        let admitted = self.seated().filter(|(host, _)| host.is_admitted());
        let mut members =
            admitted.map(|(host, seat)| node_layout(host, seat, &pod_networks)).collect::<Result<Vec<_>, _>>()?;
        for turn in self.upgrade_turns() {
            let on_trial = members.iter_mut().filter(|member| member.host_id == turn.host.id);
            on_trial.for_each(|member| member.upgraded = as_text(&turn.earlier));
        }
        members.sort_by_key(|member| member.slot);
        if !members.iter().any(|member| member.control_plane) {
            return Err("no host is a control-plane node".into());
        }
        Ok(members)
    }

    /// The pod networks in the order of the service networks' families: Kubernetes takes one of each.
    fn pod_networks(&self) -> Result<Vec<PodNetwork>, String> {
        let networks = &self.cluster().spec.networks;
        let of_family = |service: &IpNet| {
            let wanted = Family::of_net(service);
            let is_same = |cidr: &IpNet| Family::of_net(cidr) == wanted;
            let pods: Vec<&PodNetwork> = networks.pods.iter().filter(|network| is_same(&network.cidr)).collect();
            match (pods.as_slice(), networks.services.iter().filter(|cidr| is_same(cidr)).count()) {
                ([only], 1) => Ok(**only),
                (_, services) => Err(format!(
                    "Kubernetes takes one {wanted} cluster network and one service network, not {} and {services}",
                    pods.len()
                )),
            }
        };
        networks.services.iter().map(of_family).collect()
    }

    /// The proxy, with all that lies inside the cluster among what bypasses it.
    fn proxy_of(&self, settings: &RolledSettings, members: &[NodeLayout]) -> Proxy {
        let cluster = self.cluster();
        let networks = &cluster.spec.networks;
        let zone = spec::zone(&cluster.name, &cluster.spec.base_domain);
        let mut inside = Vec::from(["localhost", "127.0.0.1", "::1", ".svc", ".cluster.local"].map(String::from));
        inside.extend([format!("api.{zone}"), format!("api-int.{zone}")]);
        let pods = networks.pods.iter().map(|network| &network.cidr);
        inside.extend(networks.machine.iter().chain(pods).chain(&networks.services).map(IpNet::to_string));
        let of_api = settings.api.aliases.iter().filter_map(|alias| alias.parse::<IpAddr>().ok());
        let addresses = members.iter().flat_map(NodeLayout::addresses).chain(of_api);
        let strays = addresses.filter(|address| !networks.machine.iter().any(|network| network.contains(address)));
        inside.extend(strays.map(|address| address.to_string()));
        let proxy = &settings.proxy;
        Proxy { http: proxy.http.clone(), https: proxy.https.clone(), no_proxy: proxy.no_proxy_with(inside) }
    }
}

fn as_text(upgraded: &BTreeMap<Part, Version>) -> BTreeMap<Part, String> {
    upgraded.iter().map(|(&part, version)| (part, version.to_string())).collect()
}

fn node_layout(host: &Host, seat: &Seat, pod_networks: &[PodNetwork]) -> Result<NodeLayout, String> {
    let name = host.name().into_owned();
    let mut addresses = seat.addresses_of(Purpose::Mgmt);
    let address = addresses.next().ok_or_else(|| format!("{name} has no address in a machine network"))?;
    let range_in = |&PodNetwork { cidr, host_prefix }: &PodNetwork| {
        let range = cidr.subnets(host_prefix).ok().and_then(|mut ranges| ranges.nth(seat.slot.into()));
        range.ok_or_else(|| format!("the cluster network {cidr} has no /{host_prefix} left for {name}"))
    };
    Ok(NodeLayout {
        infra_env_id: host.key.infra_env,
        host_id: host.key.id,
        pod_ranges: pod_networks.iter().map(range_in).collect::<Result<_, _>>()?,
        name,
        slot: seat.slot,
        control_plane: seat.control_plane,
        schedulable: seat.schedulable,
        address,
        secondary_address: addresses.next(),
        overlay_address: seat.addresses_of(Purpose::Overlay).next().unwrap_or(address),
        storage_address: seat.addresses_of(Purpose::Storage).next(),
        labels: host.settings.labels.clone(),
        phase: seat.phase().unwrap_or(Phase::Settled),
        drain: seat.drain,
        recoveries: seat.recoveries,
        in_maintenance: seat.in_maintenance,
        reboots: seat.reboots,
        upgraded: as_text(&seat.upgraded),
    })
}
