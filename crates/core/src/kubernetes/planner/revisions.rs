//! The settings that go round node by node: those that are wanted, the way there, and what each step restarts.

use std::net::IpAddr;

use formwork_api::{
    definition::Restart,
    formation::Purpose,
    node::{
        config::Component,
        spec::{self, Vip, VipKind},
    },
};

use crate::model::{ApiEndpoint, ClusterState, Host, KeySet, RolledSettings, Seat};

fn union<T: Clone + PartialEq>(first: &[T], second: &[T]) -> Vec<T> {
    first.iter().chain(second.iter().filter(|item| !first.contains(item))).cloned().collect()
}

impl RolledSettings {
    /// The next revision on the way to `wanted`.
    ///
    /// The API moves to another address in three rounds, so that it answers at every address that some node uses. First
    /// every certificate gets the new address. Then both are held while the nodes turn to the new one. Then the old one
    /// is let go.
    pub(super) fn step_towards(&self, wanted: &Self) -> Self {
        let now = &self.api;
        if now.host == wanted.api.host && wanted.api.vips.iter().all(|vip| now.vips.contains(vip)) {
            return wanted.clone();
        }
        let aliases = union(&now.aliases, &wanted.api.aliases);
        let api = if aliases != now.aliases {
            ApiEndpoint { aliases, ..now.clone() }
        } else {
            ApiEndpoint { host: wanted.api.host.clone(), aliases, vips: union(&now.vips, &wanted.api.vips) }
        };
        Self { api, ..self.clone() }
    }

    /// The services that a node restarts to go from these settings to `next`.
    pub(super) fn restarts(&self, next: &Self, seat: &Seat) -> Vec<&'static str> {
        let old = &self.services;
        let new = &next.services;
        let has_new_args = |component: Component| old.args.get(&component) != new.args.get(&component);
        let has_new_api = self.api.host != next.api.host;
        let has_new_aliases = self.api.aliases != next.api.aliases;
        // The API's addresses are among those that bypass the proxy.
        let has_new_proxy = self.proxy != next.proxy || (next.proxy.is_set() && has_new_aliases);
        let differs = |number: fn(&KeySet) -> u32| {
            let [old, new] = [self, next].map(|it| [number(&it.keys.signing), number(&it.keys.trusted)]);
            old != new
        };
        let has_new_ca = differs(|keys| keys.authorities);
        let has_new_token_key = differs(|keys| keys.service_account);
        let has_new_keys = has_new_ca || has_new_token_key || differs(|keys| keys.encryption);
        let renews_tokens = self.keys.token_renewals != next.keys.token_renewals;
        let has_new_api_server =
            has_new_args(Component::ApiServer) || old.oidc != new.oidc || old.audit != new.audit || has_new_keys;
        let of_control_plane = [
            ("etcd", has_new_args(Component::Etcd) || has_new_ca),
            ("kube-apiserver", has_new_api_server || has_new_aliases || has_new_proxy),
            ("kube-controller-manager", has_new_args(Component::ControllerManager) || has_new_ca || has_new_token_key),
            ("kube-scheduler", has_new_args(Component::Scheduler) || has_new_ca),
        ];
        let of_every_node = [
            ("containerd", old.containerd != new.containerd || has_new_proxy),
            ("kubelet", old.kubelet != new.kubelet || has_new_proxy || has_new_api || has_new_ca || renews_tokens),
            ("kube-proxy", has_new_args(Component::KubeProxy) || has_new_api || has_new_ca),
            ("coredns", has_new_api || has_new_ca),
        ];
        let own = if seat.control_plane { &of_control_plane[..] } else { &[] };
        own.iter().chain(&of_every_node).filter(|(_, restarts)| *restarts).map(|(name, _)| *name).collect()
    }
}

impl ClusterState {
    /// The wanted VIPs, as far as they are proven. Until the install has finished, its checks have proven them.
    pub(super) fn proven_vips(&self) -> Vec<Vip> {
        if self.planned().revisions.is_empty() {
            self.cluster().held_vips()
        } else {
            self.planned().proven_vips.clone()
        }
    }

    /// With the VIPs that are proven, which lag behind the wanted ones while those are on trial.
    pub(crate) fn wanted_settings(&self) -> RolledSettings {
        self.settings_with(&self.proven_vips())
    }

    pub(super) fn settings_with(&self, vips: &[Vip]) -> RolledSettings {
        let cluster = self.cluster();
        let own = cluster.spec.kubernetes().cloned().unwrap_or_default();
        let networks = &cluster.spec.networks;
        let held: Vec<IpAddr> = vips.iter().filter(|vip| vip.kind == VipKind::Api).map(|vip| vip.address).collect();
        let addresses = if networks.user_load_balancer() { &networks.api_vips } else { &held };
        let only_node = || {
            let (_, seat) = self.seated().find(|(_, seat)| seat.control_plane && cluster.has_one_control_plane())?;
            seat.addresses_of(Purpose::Mgmt).next()
        };
        let zone = spec::zone(&cluster.name, &cluster.spec.base_domain);
        let host = addresses.first().copied().or_else(only_node).map_or(format!("api.{zone}"), |it| it.to_string());
        let mut aliases = vec![format!("api.{zone}"), format!("api-int.{zone}")];
        aliases.extend(addresses.iter().map(IpAddr::to_string));
        let api = ApiEndpoint { host, aliases: union(&aliases, &own.api_names), vips: held };
        RolledSettings { services: own.services, proxy: cluster.spec.proxy.clone(), api, keys: self.planned().keys }
    }

    /// Until the install has finished there is only one revision, and it is the wanted one.
    pub(crate) fn settings_of(&self, revision: u64) -> RolledSettings {
        self.planned().revisions.get(&revision).cloned().unwrap_or_else(|| self.wanted_settings())
    }

    /// Those that every node has applied.
    pub(crate) fn good_settings(&self) -> RolledSettings {
        self.settings_of(self.planned().good_revision)
    }

    /// Where clients find the API. While it moves, this is an address at which it answers.
    pub fn api_url(&self) -> String {
        spec::api_url(&self.good_settings().api.host)
    }

    /// The VIPs of a node with these settings: the API's are the revision's, and the others change everywhere at once.
    pub(super) fn vips_with(&self, api: &ApiEndpoint) -> Vec<Vip> {
        let mut vips = self.proven_vips();
        vips.retain(|vip| vip.kind != VipKind::Api || api.vips.contains(&vip.address));
        union(&vips, &Vec::from_iter(api.vips.iter().map(|&address| Vip { kind: VipKind::Api, address })))
    }

    /// Those that some node should be holding now.
    pub fn vips_in_force(&self) -> Vec<Vip> {
        let mut vips = self.vips_with(&self.good_settings().api);
        if let Some((_, rollout)) = self.rollout() {
            let next = self.vips_with(&self.settings_of(rollout.revision).api);
            vips.retain(|vip| next.contains(vip));
        }
        vips
    }

    /// Which nodes will restart which services before the cluster is as wanted, in the order of their turns.
    pub fn pending_restarts(&self) -> Vec<Restart> {
        let wanted = self.settings_with(&self.cluster().held_vips());
        if !self.cluster().is_managed() || self.planned().held_back.as_ref() == Some(&wanted) {
            return Vec::new();
        }
        let restart = |(host, seat): (&Host, &Seat)| {
            let services = self.settings_of(seat.revision).restarts(&wanted, seat);
            let services: Vec<String> = services.into_iter().map(String::from).collect();
            (!services.is_empty()).then(|| Restart { node: host.name().into(), services })
        };
        self.in_turn_order().into_iter().filter_map(restart).collect()
    }
}
