//! Clusters that this server does not install: those that run already, and those that are installed offline.

use formwork_api::{
    ClusterId,
    installer::cluster::{ClusterImport, DisconnectedClusterCreate},
    vocabulary::{ClusterKind, ClusterStatus},
};

use crate::{
    Context, Problems, Refusal,
    model::{Cluster, ClusterState},
    value::{Version, cluster_name, host_or_address},
};

impl Cluster {
    fn require_openshift(&self, what: &str, problems: &mut Problems) {
        if self.is_kubernetes() {
            problems.invalid("openshift_version", format!("only OpenShift and OKD can be {what}"));
        }
    }
}

impl ClusterState {
    /// A cluster that runs already, to add hosts to.
    pub fn import(
        id: ClusterId,
        owner: &str,
        request: &ClusterImport,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let mut problems = Problems::default();
        let mut version = Version::default();
        problems.set(&mut version, "openshift_version", &request.openshift_version, str::parse);
        let mut cluster = Cluster::blank(id, owner, version, context);
        cluster.require_openshift("imported", &mut problems);
        cluster.name = problems.check("name", cluster_name(&request.name)).unwrap_or_default();
        // People paste the server line of a kubeconfig.
        let typed =
            crate::value::http_url(&request.api_vip_dnsname).ok().and_then(|url| url.host_str().map(String::from));
        let api_host =
            problems.check("api_vip_dnsname", host_or_address(typed.as_ref().unwrap_or(&request.api_vip_dnsname)));
        problems.into_result()?;
        let api_host = api_host.unwrap_or_default();
        if let Some(openshift) = cluster.spec.openshift_mut() {
            openshift.api_host.clone_from(&api_host);
        }
        if let Some((name, domain)) =
            api_host.strip_prefix("api.").or(api_host.strip_prefix("api-int.")).and_then(|rest| rest.split_once('.'))
        {
            cluster.name = name.into();
            cluster.spec.base_domain = domain.into();
        }
        if let Ok(release) = context.catalog.release(&cluster.version, cluster.architecture) {
            cluster.release_image = release.url.clone();
        }
        cluster.kind = ClusterKind::AddHosts;
        cluster.imported = true;
        cluster.install.openshift_id = Some(request.openshift_cluster_id);
        cluster.status = ClusterStatus::AddingHosts;
        cluster.status_info = "The cluster takes more hosts.".into();
        Ok(Self::announce(cluster, context))
    }

    /// A cluster that is installed from an image of its own, out of this server's sight.
    pub fn create_disconnected(
        id: ClusterId,
        owner: &str,
        request: &DisconnectedClusterCreate,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let mut problems = Problems::default();
        let version = problems.check("openshift_version", request.openshift_version.parse());
        let mut cluster = Cluster::blank(id, owner, version.unwrap_or_default(), context);
        cluster.require_openshift("disconnected", &mut problems);
        cluster.name = problems.check("name", cluster_name(&request.name)).unwrap_or_default();
        problems.into_result()?;
        cluster.kind = ClusterKind::Disconnected;
        cluster.status = ClusterStatus::Unmonitored;
        cluster.status_info = "The cluster is installed offline, so its state is not followed.".into();
        Ok(Self::announce(cluster, context))
    }
}

impl ClusterState {
    pub fn require_attachable(&self) -> Result<(), Refusal> {
        let cluster = self.cluster();
        let why = if cluster.is_kubernetes() {
            "its own nodes report its operators"
        } else if cluster.is_before_install() {
            "it has not been installed"
        } else {
            return Ok(());
        };
        let name = &cluster.name;
        Err(Refusal::Conflict(format!("cluster {name} takes no kubeconfig, because {why}: attach under another name")))
    }
}
