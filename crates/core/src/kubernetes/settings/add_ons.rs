//! Reads `kubernetes.disable` and `kubernetes.load_balancer`, and writes them back.

use std::collections::BTreeSet;

use formwork_api::{
    definition::{DefinedKubernetes, DefinedLoadBalancer},
    node::add_ons::{AddOn, AddOns, AddressRange},
};
use ipnet::IpNet;

use crate::{
    Problems,
    model::{ClusterSpec, KubernetesSpec},
    value::{listed, pasted, quoted},
};

const POOL: &str = "kubernetes.load_balancer.addresses";
const MOST_RANGES: usize = 100;

impl KubernetesSpec {
    pub(super) fn change_add_ons(&mut self, wanted: &DefinedKubernetes, problems: &mut Problems) {
        if *wanted == DefinedKubernetes::default() {
            self.disabled.iter_mut().for_each(BTreeSet::clear);
            self.address_pool.clear();
        }
        if let Some(disabled) = &wanted.disable {
            self.disabled = Some(disabled.iter().copied().collect());
        }
        let Some(load_balancer) = &wanted.load_balancer else { return };
        let texts = load_balancer.addresses.as_deref().unwrap_or_default();
        if texts.len() > MOST_RANGES {
            return problems.invalid(POOL, format!("has more than {MOST_RANGES} entries"));
        }
        if !texts.is_empty() && wanted.disable.is_none() && self.is_disabled(AddOn::LoadBalancer) {
            let remedy = "Give `kubernetes.disable` too, with the add-ons to leave off, or as `disable: []`";
            problems.invalid(POOL, format!("would have no effect, as the load balancer is off. {remedy}"));
        }
        let read = |(index, text): (usize, &String)| {
            let range = pasted(text).parse::<AddressRange>().map_err(|fault| format!("{} {fault}", quoted(text)));
            problems.check(&format!("{POOL}[{index}]"), range)
        };
        self.address_pool = texts.iter().enumerate().filter_map(read).collect();
    }

    fn is_disabled(&self, add_on: AddOn) -> bool {
        self.disabled.as_ref().is_none_or(|disabled| disabled.contains(&add_on))
    }

    pub(super) fn disabled_add_ons(&self) -> Vec<AddOn> {
        AddOn::ALL.iter().copied().filter(|&add_on| self.is_disabled(add_on)).collect()
    }

    pub(super) fn defined_load_balancer(&self) -> Option<DefinedLoadBalancer> {
        let addresses: Vec<String> = self.address_pool.iter().map(ToString::to_string).collect();
        (!addresses.is_empty()).then_some(DefinedLoadBalancer { addresses: Some(addresses) })
    }
}

impl ClusterSpec {
    fn floating_ranges(&self) -> &[IpNet] {
        self.formation.as_ref().map_or(&[], |formation| &formation.provider.floating_ranges)
    }

    /// As the nodes are told.
    pub(crate) fn add_ons(&self) -> AddOns {
        let Some(own) = self.kubernetes() else { return AddOns::default() };
        let pool = match own.address_pool.is_empty() {
            true => self.floating_ranges().iter().map(|&range| range.into()).collect(),
            false => own.address_pool.clone(),
        };
        AddOns { enabled: AddOn::ALL.iter().copied().filter(|&add_on| !own.is_disabled(add_on)).collect(), pool }
    }

    /// Until the machine network is known, it is left to the nodes to pass over what they cannot hold.
    pub(crate) fn refuse_unreachable_pool(&self, problems: &mut Problems) {
        let Some(own) = self.kubernetes() else { return };
        let known: Vec<IpNet> = self.networks.machine.iter().chain(self.floating_ranges()).copied().collect();
        for range in own.address_pool.iter().filter(|range| !known.iter().any(|network| range.is_inside(network))) {
            if !self.networks.machine.is_empty() {
                let fault =
                    format!("{range} is not inside {}, so no client would find the nodes there", listed(&known));
                problems.invalid(POOL, fault);
            }
        }
    }
}
