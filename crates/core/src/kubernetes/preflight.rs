//! What a host is asked, to find out whether its running Linux can be a node.

use formwork_api::{node::PreflightRequest, vocabulary::Role};

use crate::model::{Cluster, Host};

impl Cluster {
    pub(crate) fn preflight_of(&self, host: &Host) -> Option<PreflightRequest> {
        let networks = &self.spec.networks;
        self.is_kubernetes().then(|| PreflightRequest {
            control_plane: host.role != Role::Worker || host.is_joiner(),
            pod_network: networks.plugin.is_none(),
            ipv6: networks.has_ipv6(),
        })
    }
}
