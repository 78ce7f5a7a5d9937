//! Records a formation, once, and keeps it and the installer API's view of the cluster in agreement.

use formwork_api::{
    formation::{self as wire, Purpose},
    node::spec::{Vip, VipKind},
    vocabulary::{PlatformType, Severity},
};

use crate::{
    Context, Problems, Refusal,
    model::{Cluster, ClusterSpec, ClusterState, Formation, Network},
    network::{families, overlap},
    value::{Platform, listed, pasted},
};

impl Formation {
    /// Whether recording `asked` would give this, but for the time and for MTUs that have changed since.
    fn is_answer_to(&self, asked: &Self) -> bool {
        let as_founded = |network: &Network| Network { mtu: network.first_mtu, ..network.clone() };
        let as_now = |network: &Network| Network { first_mtu: network.mtu, ..network.clone() };
        [self.networks.iter().map(as_founded).collect(), self.networks.iter().map(as_now).collect()]
            .into_iter()
            .any(|networks| Self { networks, recorded_at: asked.recorded_at, ..self.clone() } == *asked)
    }

    /// Each network of the formation that shares addresses with the pods' or the Services'.
    fn overlaps(&self, settings: &ClusterSpec) -> Vec<String> {
        let networks = &settings.networks;
        let inner = networks.pods.iter().map(|pods| ("cluster", pods.cidr));
        let inner: Vec<_> = inner.chain(networks.services.iter().map(|&cidr| ("service", cidr))).collect();
        let own = self.networks.iter().flat_map(|it| it.cidrs.iter().map(|cidr| (it.purpose.as_str(), cidr)));
        let own = own.chain(self.provider.floating_ranges.iter().map(|range| ("floating", range)));
        let floating = &self.provider.floating_ranges;
        let own = own.chain(self.provider.transit.iter().filter(|it| !floating.contains(it)).map(|it| ("transit", it)));
        let clash = |(purpose, cidr)| {
            let (kind, other) = inner.iter().find(|(_, other)| overlap(cidr, other))?;
            Some(format!("the {purpose} network {cidr} overlaps the {kind} network {other}"))
        };
        own.filter_map(clash).collect()
    }
}

impl Cluster {
    /// For a change through the installer API.
    pub(crate) fn refuse_what_the_formation_denies(&self, before: Option<&ClusterSpec>, problems: &mut Problems) {
        let (Some(formation), Some(before)) = (&self.spec.formation, before) else { return };
        let now = &self.spec.networks;
        let then = &before.networks;
        let fixed = !formation.vips.is_empty();
        let changes = [
            ("machine_networks", now.machine != then.machine, listed(&then.machine)),
            ("api_vips", fixed && now.api_vips != then.api_vips, listed(&then.api_vips)),
            ("ingress_vips", fixed && now.ingress_vips != then.ingress_vips, listed(&then.ingress_vips)),
            ("load_balancer.type", fixed && !now.holds_vips(), "VIPs that the nodes hold".into()),
            ("vip_dhcp_allocation", fixed && now.dhcp_vips, "fixed VIPs".into()),
        ];
        for (field, _, recorded) in changes.into_iter().filter(|(_, changed, _)| *changed) {
            problems.invalid(field, format!("cannot change: the cluster's formation records {recorded}"));
        }
        formation.overlaps(&self.spec).into_iter().for_each(|fault| problems.invalid("", fault));
    }

    /// A formation without VIPs has those that the installer API was given.
    pub fn held_vips(&self) -> Vec<Vip> {
        let networks = &self.spec.networks;
        let own = !networks.dhcp_vips && networks.holds_vips();
        let pair = |(&api, &ingress)| [(VipKind::Api, api), (VipKind::Ingress, ingress)];
        let pairs = networks.api_vips.iter().zip(&networks.ingress_vips).filter(|_| own).flat_map(pair);
        match self.spec.formation.as_ref().filter(|formation| !formation.vips.is_empty()) {
            Some(formation) => formation.vips.clone(),
            None => pairs.map(|(kind, address)| Vip { kind, address }).collect(),
        }
    }

    fn refuse_disagreement(&self, asked: &Formation, mgmt_field: &str, problems: &mut Problems) {
        let networks = &self.spec.networks;
        let mgmt = &asked.networks[0].cidrs;
        let is_chosen = !networks.machine.is_empty() && (!networks.machine_detected || !self.is_before_install());
        if is_chosen && networks.machine != *mgmt {
            problems.invalid(mgmt_field, format!("disagrees with machine_networks, {}", listed(&networks.machine)));
        } else if !networks.families().is_empty() && families(mgmt.iter().copied()) != networks.families() {
            let stack = listed(networks.families());
            problems.invalid(mgmt_field, format!("must follow the families of the pods' networks: {stack}"));
        }
        asked.overlaps(&self.spec).into_iter().for_each(|fault| problems.invalid("networks", fault));
        let lists = [(VipKind::Api, &networks.api_vips), (VipKind::Ingress, &networks.ingress_vips)];
        for (kind, set) in lists.into_iter().filter(|(_, set)| !set.is_empty()) {
            let outside = set.iter().find(|vip| !mgmt.iter().any(|cidr| cidr.contains(*vip)));
            if !asked.vips.is_empty() && asked.vips_of(kind) != *set {
                problems.invalid(&format!("vips.{kind}"), format!("disagrees with {kind}_vips, {}", listed(set)));
            } else if let Some(vip) = outside.filter(|_| networks.holds_vips()) {
                problems.invalid(mgmt_field, format!("does not hold the cluster's {kind} VIP {vip}"));
            }
        }
        let founder =
            !self.traits().single_node_stands_alone && self.has_one_control_plane() && !networks.user_load_balancer();
        if !asked.vips.is_empty() && (networks.dhcp_vips || !(networks.holds_vips() || founder)) {
            let reason = "this cluster holds no VIPs of your choice: it is a single OpenShift node, takes them from \
                          DHCP, or has user-managed networking or load balancing";
            problems.invalid("vips", reason);
        }
        self.refuse_overlay_without_pod_network(asked, problems);
    }
}

impl ClusterState {
    /// Tells whether it is new; a running node then proves it first. `problems` holds those that the request's schema
    /// has shown already.
    pub fn record_formation(
        &mut self,
        request: &wire::Formation,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<bool, Refusal> {
        let cluster = self.cluster();
        let mut asked = Formation::parse(request, context.now, &mut problems);
        let renames = request.name.as_ref().is_some_and(|name| pasted(name) != cluster.name);
        if let Some(recorded) = self.formation().filter(|_| problems.is_empty()) {
            let implied = |vip: &Vip| matches!(vip.kind, VipKind::Api | VipKind::Ingress);
            if asked.vips.is_empty() && recorded.vips.iter().all(implied) {
                asked.vips = recorded.vips.clone();
            }
            let message = format!(
                "the formation of {} was recorded at {:.0}, and differs; only the MTU of storage and overlay can change",
                cluster.name, recorded.recorded_at
            );
            let same = recorded.is_answer_to(&asked) && !renames;
            return if same { Ok(false) } else { Err(Refusal::declined("FORMATION_RECORDED", message)) };
        }
        if renames {
            problems.invalid("name", format!("disagrees with the cluster's name, {}", cluster.name));
        }
        let mgmt = request.networks.iter().position(|network| network.purpose == Purpose::Mgmt);
        if let Some(index) = mgmt.filter(|_| !problems.concern("networks")) {
            cluster.refuse_disagreement(&asked, &format!("networks[{index}].cidr"), &mut problems);
        }
        problems.into_result()?;
        let single = self.is_unformed_node();
        if !cluster.is_before_install() && !single {
            return Err(Refusal::Conflict(format!(
                "cluster {} is {}: a formation is recorded before the install, or on a single Kubernetes node",
                cluster.name, cluster.status
            )));
        }

        if asked.vips.is_empty() {
            asked.vips = cluster.held_vips();
        }
        match single {
            true => self.try_formation(asked, context)?,
            false => self.keep_formation(asked, context),
        }
        Ok(true)
    }

    pub(crate) fn keep_formation(&mut self, formation: Formation, context: &mut Context<'_>) {
        self.edit(context.now).spec.adopt(formation);
        context.cluster_event(self.id(), "formation_recorded", Severity::Info, "The formation was recorded.");
    }
}

impl ClusterSpec {
    pub(crate) fn adopt(&mut self, formation: Formation) {
        let networks = &mut self.networks;
        networks.machine = formation.networks[0].cidrs.clone();
        networks.machine_detected = false;
        if !formation.vips.is_empty() {
            networks.api_vips = formation.vips_of(VipKind::Api);
            networks.ingress_vips = formation.vips_of(VipKind::Ingress);
            if std::mem::take(&mut networks.user_managed) {
                self.platform = Platform::of(PlatformType::Baremetal);
            }
        }
        self.formation = Some(formation);
    }
}
