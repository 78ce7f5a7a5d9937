//! Changes to the networks that users ask for by name: an MTU, and a formation for a single node that runs already.

use formwork_api::{
    formation::Purpose,
    node::spec::{Vip, VipKind},
    vocabulary::Severity,
};

use crate::{
    Context, Problems, Refusal,
    formation::{links::Site, parse, seat::place},
    model::{ClusterState, Formation, LinkChange, Placement, Seat, Work},
};

pub const MTU_REFUSED: &str = "MTU_CHANGE_REFUSED";
pub const FORMATION_REFUSED: &str = "FORMATION_REFUSED";

impl ClusterState {
    /// Before the install it takes effect at once. Afterwards it begins an operation, whose id it gives.
    pub fn set_mtu(&mut self, purpose: Purpose, bytes: i64, context: &mut Context<'_>) -> Result<Option<u32>, Refusal> {
        if !matches!(purpose, Purpose::Storage | Purpose::Overlay) {
            return Err(Refusal::invalid("purpose", "only the MTU of storage and overlay can change"));
        }
        let mtu = parse::mtu(purpose, bytes).map_err(|fault| Refusal::invalid("mtu", fault))?;
        self.require_up_to_date(context.now)?;
        let Some(network) = self.formation().and_then(|formation| formation.network(purpose)) else {
            return Err(Refusal::invalid("purpose", format!("the cluster has no {purpose} network: it rides mgmt")));
        };
        let cluster = self.cluster();
        let refuse = |fault: String| Err(Refusal::declined(MTU_REFUSED, fault));
        if let Some((other, _)) = self.link_change() {
            return refuse(format!("another change is on trial, to {}: wait for it", other.title));
        } else if network.mtu == Some(mtu) {
            return Ok(None);
        } else if cluster.is_before_install() {
            self.keep_mtu(purpose, mtu, context);
            return Ok(None);
        } else if !cluster.is_kubernetes() {
            return refuse("no agent of Formwork's runs on an OpenShift node to change its links".into());
        } else if !cluster.is_managed() {
            return refuse(format!("cluster {} is {}", cluster.name, cluster.status));
        }
        let mut problems = Problems::default();
        for (host, seat) in self.seated() {
            if !seat.is_staying() {
                problems.invalid("", format!("{} is joining or leaving: wait for it, or remove it", host.name()));
            } else if !self.is_heard(host, context.now) {
                problems.invalid("", format!("{} is silent, and every member must prove the change", host.name()));
            }
        }
        problems.or_decline(MTU_REFUSED)?;
        let message = format!("An MTU of {mtu} for {purpose} is on trial.");
        context.cluster_event(self.id(), "network_mtu_requested", Severity::Info, message);
        let title = format!("set the MTU of {purpose} to {mtu}");
        Ok(Some(self.begin_operation(title, Work::Links(LinkChange::Mtu { purpose, mtu }), context)))
    }

    pub(super) fn keep_mtu(&mut self, purpose: Purpose, mtu: u32, context: &mut Context<'_>) {
        let networks = self.edit(context.now).spec.formation.iter_mut().flat_map(|formation| &mut formation.networks);
        networks.filter(|network| network.purpose == purpose).for_each(|network| network.mtu = Some(mtu));
        let message = format!("The MTU of {purpose} is {mtu}.");
        context.cluster_event(self.id(), "network_mtu_changed", Severity::Info, message);
    }

    /// Names each of the VIPs that have changed since `before` to which a running cluster cannot move.
    pub(crate) fn refuse_unusable_vips(&self, before: &Self, problems: &mut Problems) {
        let old = &before.cluster().spec.networks;
        let new = &self.cluster().spec.networks;
        let held = before.possibly_held_addresses();
        let lists = [
            ("cluster.vips.api", VipKind::Api, &old.api_vips, &new.api_vips),
            ("cluster.vips.ingress", VipKind::Ingress, &old.ingress_vips, &new.ingress_vips),
        ];
        for (key, kind, old, new) in lists {
            if old.len() != new.len() {
                problems.invalid(key, "can move to other addresses, but a running cluster cannot gain or lose a VIP");
            }
            for &address in new.iter().filter(|address| !old.contains(address)) {
                let is_own = self.vips_in_force().contains(&Vip { kind, address });
                if let Some((host, _)) =
                    self.seated().find(|(_, seat)| seat.all_addresses().any(|(_, it)| it == address))
                {
                    problems.invalid(key, format!("{address} is an address of {}", host.name()));
                } else if held.contains(&address) && !is_own {
                    let fault =
                        format!("{address} is in use as a VIP of this cluster: move that first, and wait for it");
                    problems.invalid(key, fault);
                }
            }
        }
    }

    /// The cluster as it would be with this formation.
    pub(super) fn formed_as(&self, formation: &Formation) -> Self {
        let mut formed = self.clone();
        formed.edit(formation.recorded_at).spec.adopt(formation.clone());
        formed
    }

    /// Has a single running node prove a formation, as a joiner would.
    pub(crate) fn try_formation(&mut self, formation: Formation, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_up_to_date(context.now)?;
        let single = self.seated().next().and_then(|(host, seat)| Some((host, seat, host.hardware.as_deref()?)));
        let (Some((host, old, hardware)), None) = (single, self.link_change()) else {
            return Err(Refusal::declined(FORMATION_REFUSED, "a formation is on trial already: wait for it"));
        };
        if self.rollout().is_some() {
            return Err(Refusal::declined(FORMATION_REFUSED, "the node is changing its settings: wait for that"));
        }
        let mut problems = Problems::default();
        let site = Site { networks: &formation.networks, provider: &formation.provider, hardware };
        let Placement { links, mgmt } = site.read(&host.settings.placement.request(), &mut problems);
        let chosen = Placement { links, mgmt: old.addresses_of(Purpose::Mgmt).collect() };
        if let Some(other) = mgmt.iter().find(|address| !chosen.mgmt.contains(address)) {
            problems.invalid("mgmt.address", format!("{} is installed, and cannot move to {other}", host.name()));
        }
        let owners = self.formed_as(&formation).owners(host.key);
        let Seat { links, addresses, allotted, .. } = place(site, &chosen, &[], &owners, &mut problems);
        problems.or_decline(FORMATION_REFUSED)?;
        let seat = Box::new(Seat { links, addresses, allotted, since: context.now, ..old.clone() });
        context.cluster_event(self.id(), "formation_requested", Severity::Info, "A formation is on trial.");
        let change = LinkChange::Formation { formation: Box::new(formation), seat };
        self.begin_operation("record a formation".into(), Work::Links(change), context);
        Ok(())
    }
}
