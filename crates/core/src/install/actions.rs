//! The actions that start, stop and undo an install, and the result of the job that prepares it.

use formwork_api::{
    OpenShiftId,
    vocabulary::{ClusterStatus, HostStage, HostStatus, PreparationStatus, Role, Severity},
};

use crate::{
    Context, FileChange, Refusal, file,
    install::check,
    model::{Cluster, ClusterState, Gate, Install, Logs, Manifest, Planned, ReleaseImages},
    value::{message_tail, quoted},
};

/// What the preparation job made.
#[derive(Default)]
pub struct Prepared {
    /// By name, such as `bootstrap.ign`.
    pub files: Vec<(String, Vec<u8>)>,
    /// The manifests that it generated, for users to look at.
    pub manifests: Vec<(Manifest, Vec<u8>)>,
    pub openshift_id: Option<OpenShiftId>,
    /// Whether the files hold a CA with which the server makes each kubeconfig.
    pub issues_kubeconfigs: bool,
}

fn wrong_state(cluster: &Cluster, action: &str) -> Refusal {
    Refusal::Conflict(format!("cluster {} is {}, so it cannot be {action}", cluster.name, cluster.status))
}

impl ClusterState {
    pub fn install(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_up_to_date(context.now)?;
        let cluster = self.cluster();
        if !cluster.is_before_install() {
            return Err(wrong_state(cluster, "installed"));
        }
        let undecided =
            self.hosts.iter().filter(|member| member.host.role == Role::AutoAssign && member.host.hardware.is_some());
        if let Some((member, reason)) =
            undecided.filter_map(|it| Some((it, check::reasons(&it.findings, Gate::Minimum)?))).next()
        {
            return Err(Refusal::invalid("", format!("host {} cannot be given a role. {reason}", member.host.name())));
        }
        if cluster.status != ClusterStatus::Ready {
            return Err(Refusal::Conflict(format!(
                "cluster {} is {}, not ready. {}",
                cluster.name, cluster.status, cluster.status_info
            )));
        }
        // The checks of disks can be ignored, but no other disk may stand in for one that the user asked for.
        let lacks_disk = |host: &&crate::model::Host| cluster.traits().writes_system() && host.install_disk.is_none();
        if let Some(host) = self.hosts.hosts().find(lacks_disk) {
            return Err(Refusal::Conflict(format!("host {} has no disk to install on: see its checks", host.name())));
        }
        let bootstrap = self.choose_bootstrap(context.config);
        for member in self.hosts.iter_mut() {
            let host = member.edit(context.now);
            host.role = host.effective_role();
            host.bootstrap = Some(host.key) == bootstrap;
            (host.logs, host.progress) = Default::default();
            host.installer_image =
                if host.runs_own_agent() { String::new() } else { context.config.installer_image.clone() };
        }
        self.forget_install(context);
        self.seat_founders(context)?;
        context.files.push(FileChange::DeleteFolder { prefix: file::LOGS.into() });
        let install = &mut self.edit(context.now).install;
        install.attempt += 1;
        install.started_at = Some(context.now);
        self.move_to(ClusterStatus::Preparing, "Preparing the install.", context);
        Ok(())
    }

    /// The attempt that a preparation job should be running for, if any.
    pub fn awaited_preparation(&self) -> Option<u64> {
        let Cluster { status, install, deleted_at, .. } = self.cluster();
        let awaited = *status == ClusterStatus::Preparing && install.preparation == PreparationStatus::NotStarted;
        (awaited && deleted_at.is_none()).then_some(install.attempt)
    }

    /// The job has looked into the release. Hosts try pulling these images while it does the rest.
    pub fn found_release_images(&mut self, attempt: u64, images: ReleaseImages, context: &Context<'_>) {
        if self.awaited_preparation() == Some(attempt) {
            self.edit(context.now).install.images = Some(images);
        }
    }

    /// The job has ended. The result of any but the awaited attempt is dropped.
    pub fn finish_preparation(&mut self, attempt: u64, result: Result<Prepared, String>, context: &mut Context<'_>) {
        if self.awaited_preparation() != Some(attempt) {
            return;
        }
        // A server that is restored to this moment would make other CAs for the same attempt.
        self.record_change(context);
        let cluster = self.edit(context.now);
        let install = &mut cluster.install;
        match result {
            Err(reason) => {
                (install.preparation, install.preparation_reason) = (PreparationStatus::Failed, message_tail(&reason))
            }
            Ok(Prepared { files, manifests, openshift_id, issues_kubeconfigs }) => {
                install.preparation = PreparationStatus::Success;
                install.openshift_id = openshift_id;
                install.images.get_or_insert_default();
                install.has_kubeconfig = issues_kubeconfigs;
                install.issues_kubeconfigs = issues_kubeconfigs;
                files.into_iter().for_each(|(name, content)| context.put_file(file::generated(&name), content));
                for (manifest, content) in manifests {
                    let manifest = Manifest { generated: true, ..manifest };
                    context.put_file(manifest.file(), content);
                    cluster.manifests.insert(manifest);
                }
            }
        }
    }

    /// Stores the kubeconfig that trusts the ingress certificate.
    pub fn store_kubeconfig(&mut self, kubeconfig: Vec<u8>, context: &mut Context<'_>) {
        context.put_file(file::generated("kubeconfig"), kubeconfig);
        self.edit(context.now).install.has_kubeconfig = true;
    }

    pub(super) fn begin_installing(&mut self, context: &Context<'_>) {
        if self.cluster().is_single_node_openshift() {
            // Clients read the addresses of a single node from its VIPs.
            let hardware = self.hosts.hosts().find_map(|host| host.hardware.clone());
            let networks = &mut self.edit(context.now).spec.networks;
            networks.api_vips =
                networks.machine.iter().filter_map(|it| Some(hardware.as_ref()?.address_in(it)?.1)).collect();
            networks.ingress_vips = networks.api_vips.clone();
        }
    }

    /// Drops all that the last attempt left, but its number, its history and its logs.
    fn forget_install(&mut self, context: &mut Context<'_>) {
        self.record_change(context);
        context.files.push(FileChange::DeleteFolder { prefix: file::GENERATED.into() });
        self.drop_attachment(context);
        self.operators.clear(context.now);
        self.operators_heard_at = None;
        self.unseat_all(context);
        self.end_kubeconfigs_where(|_| true, context);
        if *self.planned() != Planned::default() {
            *self.planned_mut() = Planned::default();
        }
        let cluster = self.edit(context.now);
        let Install { attempt, amendments, .. } = cluster.install;
        cluster.install =
            Install { attempt, amendments, history: cluster.install.history.take(), ..Install::default() };
        cluster.logs = Logs::default();
        cluster.set_wanted_upgrade(None);
        cluster.manifests.retain(|manifest| !manifest.generated);
        if cluster.is_single_node_openshift() {
            cluster.spec.networks.forget_vips();
        }
    }

    pub fn cancel(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        const CANCELLED: &str = "The install was cancelled.";
        self.require_up_to_date(context.now)?;
        match self.cluster() {
            cluster if cluster.status == ClusterStatus::Preparing => {
                self.move_to(ClusterStatus::Ready, CANCELLED, context)
            }
            cluster if cluster.is_installing() || cluster.status == ClusterStatus::Error => {
                self.move_to(ClusterStatus::Cancelled, CANCELLED, context)
            }
            cluster => return Err(wrong_state(cluster, "cancelled")),
        }
        self.record_change(context);
        context.cluster_event(self.id(), "cluster_installation_canceled", Severity::Info, CANCELLED);
        for member in self.hosts.iter_mut().filter(|it| !it.host.is_before_install() && !it.host.is_preparing()) {
            // Formwork's agent is told to undo its work for as long as it has a stage.
            if member.host.runs_own_agent() {
                member.edit(context.now).progress.stage.get_or_insert(HostStage::Starting);
            }
            member.move_to(HostStatus::Cancelled, CANCELLED, context);
        }
        Ok(())
    }

    /// Undoes an install that has not finished.
    pub fn reset(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        use ClusterStatus::{Cancelled, Error, Preparing};
        let cluster = self.cluster();
        if self.require_running().is_ok() {
            let name = &cluster.name;
            return Err(Refusal::Conflict(format!(
                "cluster {name} is installed, so there is no install to stop; `formwork cluster reset {name}` erases it"
            )));
        }
        if !cluster.is_installing() && !matches!(cluster.status, Preparing | Error | Cancelled) {
            return Err(wrong_state(cluster, "reset"));
        }
        self.undo_install(context)
    }

    /// Undoes an install for a caller who has named the cluster. Formwork's agent stays on a Kubernetes node, so there
    /// even a finished one can be undone.
    pub fn reset_by_name(&mut self, name: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        let own = &self.cluster().name;
        if name != own {
            return Err(Refusal::invalid("name", format!("is {}, and this cluster is {own}", quoted(name))));
        }
        if self.require_running().is_ok() { self.undo_install(context) } else { self.reset(context) }
    }

    fn undo_install(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_up_to_date(context.now)?;
        context.cluster_event(self.id(), "cluster_installation_reset", Severity::Info, "The install was reset.");
        for member in self.hosts.iter_mut().filter(|member| !member.host.is_before_install()) {
            member.reset(context);
        }
        self.forget_install(context);
        self.move_to(ClusterStatus::Insufficient, "The install was reset.", context);
        Ok(())
    }
}

impl crate::model::HostEntry {
    pub(crate) fn reset(&mut self, context: &mut Context<'_>) {
        let host = self.edit(context.now);
        (host.progress, host.connection_timed_out) = Default::default();
        let info = match host.runs_own_agent() {
            true => "Waiting for the host's agent to undo the install.",
            false => "Boot the host from the discovery image again.",
        };
        self.move_to(HostStatus::Resetting, info, context);
    }
}
