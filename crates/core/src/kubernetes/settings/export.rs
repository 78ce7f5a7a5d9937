//! A cluster's Kubernetes settings as the section of a definition.

use formwork_api::{
    definition::{DefinedApiServer, DefinedAudit, DefinedComponent, DefinedKubernetes, DefinedOidc, DefinedRegistry},
    node::config::Component,
};

use crate::model::{AuditSpec, ClusterSpec, KubernetesSpec, OidcSpec, RegistrySpec};

/// Nothing, for the default.
fn set<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn defined_registry(registry: &RegistrySpec) -> DefinedRegistry {
    DefinedRegistry {
        mirrors: set(registry.mirrors.clone()),
        ca: registry.ca.clone(),
        username: registry.login.as_ref().map(|login| login.username.clone()),
        password: registry.login.as_ref().map(|login| login.password.expose().into()),
    }
}

fn defined_oidc(oidc: OidcSpec) -> DefinedOidc {
    let OidcSpec { issuer_url, client_id, username_claim, username_prefix, groups_claim, groups_prefix, ca } = oidc;
    DefinedOidc {
        issuer_url: Some(issuer_url),
        client_id: Some(client_id),
        username_claim,
        username_prefix,
        groups_claim,
        groups_prefix,
        ca,
    }
}

impl KubernetesSpec {
    /// Nothing, if all is as by default.
    pub(crate) fn defined(&self) -> Option<DefinedKubernetes> {
        let services = &self.services;
        let args = |component: Component| {
            let flags = services.args.get(&component)?;
            Some(flags.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect())
        };
        let component = |component: Component| set(DefinedComponent { args: args(component) });
        let AuditSpec { policy, max_size_mb, max_files, max_age_days } = services.audit.clone();
        set(DefinedKubernetes {
            kubelet: set(services.kubelet.clone()),
            api_server: set(DefinedApiServer {
                args: args(Component::ApiServer),
                names: set(self.api_names.clone()),
                oidc: services.oidc.clone().map(defined_oidc),
                audit: set(DefinedAudit { policy, max_size_mb, max_files, max_age_days }),
            }),
            controller_manager: component(Component::ControllerManager),
            scheduler: component(Component::Scheduler),
            etcd: component(Component::Etcd),
            kube_proxy: component(Component::KubeProxy),
            containerd: set(services.containerd.clone()),
            registries: set(self.registries.iter().map(|(name, it)| (name.clone(), defined_registry(it))).collect()),
            snapshots: set(self.snapshots.defined()),
            load_balancer: self.defined_load_balancer(),
            disable: set(self.disabled_add_ons()),
        })
    }
}

impl ClusterSpec {
    pub(crate) fn defined_kubernetes(&self) -> Option<DefinedKubernetes> {
        self.kubernetes().and_then(KubernetesSpec::defined)
    }

    /// `false` is written only where it was given, as it then has an effect of its own.
    pub(crate) fn defined_schedulable_control_planes(&self) -> Option<bool> {
        match self.kubernetes() {
            Some(own) if own.reserves_control_planes => Some(false),
            _ => set(self.schedulable_masters),
        }
    }
}
