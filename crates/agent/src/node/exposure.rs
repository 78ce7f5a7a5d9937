//! What the cluster's LoadBalancer Services ask of this node's elections.

use std::{collections::BTreeMap, net::IpAddr};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exposure {
    /// The Services' own addresses, which the nodes hold in turn.
    pub addresses: BTreeMap<IpAddr, ServiceAddress>,
    /// For each of those addresses, and each VIP, with Services whose traffic must stay on the node where it arrives:
    /// whether this node has a ready pod of them all.
    pub has_local_pods: BTreeMap<IpAddr, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServiceAddress {
    /// This node is to hold it whenever it can.
    pub is_home: bool,
    /// It belongs on the provider bridge, and not beside the node's own address.
    pub is_bridged: bool,
}
