//! What an operator says of an upgrade: how far its operands have come, and whether the next one could begin. No I/O.

use formwork_api::{
    node::{
        programs::Part,
        spec::{ClusterLayout, NodeLayout},
    },
    operator::{OperandVersion, RelatedObject},
    release::Release,
};

fn version_in<'a>(release: &'a Release, component: &str) -> Option<&'a str> {
    let kubernetes = (component == "kubernetes").then_some(&release.version);
    kubernetes.or(release.components.get(component)).map(String::as_str)
}

/// One part, on all the members that have it.
pub struct Rollout<'a> {
    pub cluster: &'a ClusterLayout,
    pub part: Part,
}

impl<'a> Rollout<'a> {
    fn members(&self) -> impl Iterator<Item = &'a NodeLayout> {
        self.cluster.members.iter().filter(|member| Part::of_role(member.control_plane).contains(&self.part))
    }

    fn release_on(&self, member: &NodeLayout) -> &'a Release {
        self.cluster.release_with(member.upgraded.get(&self.part))
    }

    fn next(&self) -> &'a Release {
        self.cluster.release_with(self.cluster.upgrade.as_ref().map(|upgrade| &upgrade.next))
    }

    fn lagging(&self) -> usize {
        self.members().filter(|member| self.release_on(member).version != self.next().version).count()
    }

    /// Those that a member may rightly be running just now.
    pub fn expected(&self, member: &str, component: &str) -> Vec<&'a str> {
        let own = self.cluster.member(member).map_or(&self.cluster.release, |member| self.release_on(member));
        [own, self.next()].into_iter().filter_map(|release| version_in(release, component)).collect()
    }

    /// The operator's own, which is the new one only when every member has passed with it, and each operand's.
    pub fn versions(&self, operands: &[&str]) -> Vec<OperandVersion> {
        let reached = if self.lagging() == 0 { self.next() } else { &self.cluster.release };
        let operands = operands.iter().filter_map(|&name| Some((name, version_in(reached, name)?)));
        let all = [("operator", reached.version.as_str())].into_iter().chain(operands);
        all.map(|(name, version)| OperandVersion { name: name.into(), version: version.into() }).collect()
    }

    /// The reason and the message of Progressing, while some member has yet to move.
    pub fn progress(&self) -> Option<(&'static str, String)> {
        let upgrade = self.cluster.upgrade.as_ref().filter(|_| self.lagging() > 0)?;
        let all = self.members().count();
        let moved = all - self.lagging();
        let so_far = format!("{moved} of {all} nodes have {}", upgrade.next);
        match upgrade.stopped {
            None => Some(("Upgrading", so_far)),
            Some(_) if moved > 0 => Some(("UpgradeStopped", format!("{so_far}, and the upgrade has stopped"))),
            Some(_) => None,
        }
    }
}

/// What to look at when the operator is in trouble.
pub fn related_objects(cluster: &ClusterLayout, operator: &str) -> Vec<RelatedObject> {
    let object = |group: &str, resource: &str, namespace: Option<&str>, name: &str| RelatedObject {
        group: group.into(),
        resource: resource.into(),
        namespace: namespace.map(Into::into),
        name: name.into(),
    };
    let api = object("", "services", Some("default"), "kubernetes");
    let mut objects = vec![object("config.openshift.io", "clusterversions", None, "version")];
    match operator {
        "kube-controller-manager" | "kube-scheduler" => {
            objects.push(object("coordination.k8s.io", "leases", Some("kube-system"), operator));
        }
        "kube-apiserver" | "network" | "vips" => objects.push(api),
        "dns" => objects.push(object("", "services", Some("kube-system"), "kube-dns")),
        "ingress" => objects.push(object("", "namespaces", None, "formwork-ingress")),
        "metrics" => objects.push(object("apiregistration.k8s.io", "apiservices", None, "v1beta1.metrics.k8s.io")),
        "load-balancer" => objects.push(object("", "services", None, "")),
        "local-storage" => objects.push(object("", "persistentvolumes", None, "")),
        // A blank name stands for every object of the kind.
        "nodes" => objects.extend([object("", "nodes", None, ""), object("", "namespaces", None, "kube-node-lease")]),
        _ => objects.extend(cluster.control_planes().map(|member| object("", "nodes", None, &member.name))),
    }
    objects
}
