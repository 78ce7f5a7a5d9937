//! When this node would rather that another held its VIPs, and how it lets them go without breaking a request.
//!
//! A connection does not survive the move of its address. So while a VIP is being handed over, its holder ignores new
//! connections to it. Those under way have time to finish, and the others are tried again at the next holder.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use formwork_api::node::spec::{NodeLayout, VipKind};
use tokio::time::timeout;

use super::Node;

/// A node that is fit takes a VIP over within this time. After it, there is none.
pub const HANDOVER_TIME: Duration = Duration::from_millis(3500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VipHolder {
    /// `None` for a Service's address.
    pub kind: Option<VipKind>,
    /// The holder's own address.
    pub address: IpAddr,
}

/// This node's own reasons to hand VIPs over. The spec may give another: maintenance.
#[derive(Clone, Default, PartialEq)]
pub struct Handover {
    /// The kinds of VIP that stand for a service which is being restarted.
    pub restarting: BTreeSet<VipKind>,
    /// Its Node is unschedulable.
    pub cordoned: bool,
    /// It forwards nothing, or reaches no other node.
    pub is_impaired: bool,
    pub reboot: Reboot,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reboot {
    #[default]
    NotWanted,
    HandingOver,
    /// The services are being stopped, and must not be started again.
    StoppingServices,
}

pub fn may_hold(kind: VipKind, member: &NodeLayout) -> bool {
    match kind {
        VipKind::Api | VipKind::Console | VipKind::Dns => member.control_plane,
        VipKind::Ingress | VipKind::Registry => member.schedulable,
        VipKind::ProviderGw => true,
    }
}

impl Handover {
    pub fn is_wanted(&self, kind: VipKind, me: &NodeLayout) -> bool {
        let leads_to_pods = matches!(kind, VipKind::Ingress | VipKind::Registry);
        me.in_maintenance
            || self.reboot != Reboot::NotWanted
            || self.restarting.contains(&kind)
            || (self.cordoned && leads_to_pods)
            || (self.is_impaired && (leads_to_pods || kind == VipKind::ProviderGw))
    }
}

/// Returns once `member` holds no VIP of these kinds that another member may hold, or none has taken it in time.
pub async fn wait_until_handed_over(node: &Node, member: &NodeLayout, kinds: &[VipKind]) {
    let members = &node.spec.cluster.members;
    // Services' addresses move only when all do.
    let is_meant = |kind: Option<VipKind>| kind.map_or(kinds == VipKind::ALL, |kind| kinds.contains(&kind));
    let is_to_move = |holder: &VipHolder| {
        let may_take = |other: &NodeLayout| holder.kind.is_none_or(|kind| may_hold(kind, other));
        is_meant(holder.kind)
            && member.addresses().any(|own| own == holder.address)
            && members.iter().any(|other| other.name != member.name && may_take(other))
    };
    let mut holders = node.holders.subscribe();
    let _ = timeout(HANDOVER_TIME, holders.wait_for(|holders| !holders.values().any(is_to_move))).await;
}
