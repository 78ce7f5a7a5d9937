//! What each OLM operator is told to run, once it is installed.

use formwork_api::vocabulary::Role;
use serde_json::{Value, json};

use super::machine_config::machine_config;
use crate::openshift::{Blueprint, Ignition};

/// The class of the raw disks that the local storage operator offers.
const LOCAL_DISKS: &str = "localblock-sc";
/// ODF leaves smaller disks alone.
const ODF_DISK_GB: u64 = 25;

/// PCI ids by which the AMD GPU operator's node labels are set: the label, the vendor and the devices.
const AMD_DEVICES: &[(&str, &str, &str)] = &[
    ("amd-gpu", "1002", "738c 738e 7408 740c 740f 74a0 74a1 74a2 74a5 74a8 74a9 74bd 75a0 75a3 75a8"),
    ("amd-vgpu", "1002", "7410 74b5 74b6 74b9 74bc 74bd 75b0 75b3 75b8"),
    ("amd-nic", "1dd8", "1002"),
    ("amd-vnic", "1dd8", "1003"),
];

/// One operator of one cluster.
pub(super) struct Context<'a> {
    pub blueprint: &'a Blueprint<'a>,
    pub namespace: &'a str,
    /// The names of all the cluster's operators.
    pub chosen: &'a [&'a str],
}

fn cluster_wide(api: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn placed(mut resource: Value, namespace: &str) -> Value {
    resource["metadata"]["namespace"] = namespace.into();
    resource
}

impl Context<'_> {
    pub fn resources(&self, operator: &str) -> Vec<Value> {
        match operator {
            "lso" => {
                let spec = json!({"storageClassName": LOCAL_DISKS, "volumeMode": "Block", "deviceInclusionSpec": {"deviceTypes": ["disk"]}});
                vec![self.own("local.storage.openshift.io/v1alpha1", "LocalVolumeSet", "local-disks", spec)]
            }
            "odf" => self.odf(),
            "lvm" => {
                let pool = json!({"name": "thin-pool-1", "sizePercent": 90, "overprovisionRatio": 10});
                let class = json!({"name": "vg1", "default": true, "thinPoolConfig": pool});
                vec![self.own(
                    "lvm.topolvm.io/v1alpha1",
                    "LVMCluster",
                    "lvmcluster",
                    json!({"storage": {"deviceClasses": [class]}}),
                )]
            }
            "cnv" => self.cnv(),
            "mce" => self.mce(),
            "mtv" => vec![self.own(
                "forklift.konveyor.io/v1beta1",
                "ForkliftController",
                "forklift-controller",
                json!({"olm_managed": true}),
            )],
            "osc" => vec![cluster_wide(
                "kataconfiguration.openshift.io/v1",
                "KataConfig",
                "cluster-kataconfig",
                json!({"enablePeerPods": false}),
            )],
            "nmstate" => vec![cluster_wide("nmstate.io/v1", "NMState", "nmstate", json!({}))],
            "metallb" => vec![self.own("metallb.io/v1beta1", "MetalLB", "metallb", json!({}))],
            "node-feature-discovery" => self.node_features(),
            "nvidia-gpu" => vec![nvidia_policy()],
            "amd-gpu" => self.amd_gpu(),
            "openshift-ai" => self.openshift_ai(),
            "node-healthcheck" => vec![self.node_health_check()],
            "kube-descheduler" => self.descheduler(),
            "cluster-observability" => {
                let labels = json!({"monitoring.rhobs/stack": "default"});
                let spec = json!({"retention": "1d", "resourceSelector": {"matchLabels": labels}});
                let mut stack = self.own("monitoring.rhobs/v1alpha1", "MonitoringStack", "default", spec);
                stack["metadata"]["labels"] = labels.clone();
                vec![
                    stack,
                    self.own(
                        "monitoring.rhobs/v1alpha1",
                        "ThanosQuerier",
                        "default",
                        json!({"selector": {"matchLabels": labels}}),
                    ),
                ]
            }
            "numaresources" => {
                let workers = json!({"matchLabels": {"pools.operator.machineconfiguration.openshift.io/worker": ""}});
                let spec = json!({"nodeGroups": [{"machineConfigPoolSelector": workers}]});
                // The operator answers to this name alone.
                vec![cluster_wide(
                    "nodetopology.openshift.io/v1",
                    "NUMAResourcesOperator",
                    "numaresourcesoperator",
                    spec,
                )]
            }
            _ => Vec::new(),
        }
    }

    fn own(&self, api: &str, kind: &str, name: &str, spec: Value) -> Value {
        placed(cluster_wide(api, kind, name, spec), self.namespace)
    }

    fn has(&self, operator: &str) -> bool {
        self.chosen.contains(&operator)
    }

    fn at_least(&self, minor: u32) -> bool {
        self.blueprint.cluster.version.at_least(4, minor)
    }

    fn on_every_node(purpose: &str, spec: &Value) -> [Value; 2] {
        [Role::Master, Role::Worker].map(|role| machine_config(&format!("99-{role}-{purpose}"), role, spec.clone()))
    }

    /// One OSD for each spare disk of the workers, or of the masters when there are no workers.
    fn odf(&self) -> Vec<Value> {
        let is_compact = self.blueprint.with_role(Role::Worker).next().is_none();
        let hosts = self.blueprint.hosts.iter().filter(|host| is_compact || host.effective_role() == Role::Worker);
        let disks: usize = hosts.map(|host| host.spare_disks(ODF_DISK_GB).count()).sum();
        let claim = json!({
            "storageClassName": LOCAL_DISKS, "volumeMode": "Block",
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}},
        });
        let mut spec = json!({
            "labelSelector": {"matchExpressions": [{"key": "node-role.kubernetes.io/worker", "operator": "Exists"}]},
            "flexibleScaling": true,
            "monDataDirHostPath": "/var/lib/rook",
            "storageDeviceSets": [{"name": "ocs-deviceset", "count": disks, "replica": 1, "dataPVCTemplate": {"spec": claim}}],
        });
        if is_compact {
            // These nodes run the control plane too: reserve one core for each daemon, and let it use more.
            let needs = |cores: u32, memory: &str| json!({"requests": {"cpu": "1", "memory": memory}, "limits": {"cpu": cores.to_string(), "memory": memory}});
            spec["resources"] = json!({"mds": needs(3, "8Gi"), "rgw": needs(2, "4Gi")});
            spec["storageDeviceSets"][0]["resources"] = needs(2, "5Gi");
        }
        if self.has("openshift-ai") && self.at_least(15) {
            spec["managedResources"] = json!({"cephBlockPools": {"defaultStorageClass": true}});
        }
        let mut resources = vec![self.own("ocs.openshift.io/v1", "StorageCluster", "ocs-storagecluster", spec)];
        if self.at_least(9) && !self.at_least(19) {
            let spec = json!({"kind": "storagecluster.ocs.openshift.io/v1", "name": "ocs-storagecluster", "namespace": self.namespace});
            resources.push(self.own(
                "odf.openshift.io/v1alpha1",
                "StorageSystem",
                "ocs-storagecluster-storagesystem",
                spec,
            ));
        }
        resources
    }

    fn cnv(&self) -> Vec<Value> {
        let mut resources =
            vec![self.own("hco.kubevirt.io/v1beta1", "HyperConverged", "kubevirt-hyperconverged", json!({}))];
        // Before LVM storage could serve it, a single node kept virtual machines' disks on a host path.
        if self.blueprint.cluster.has_one_control_plane() && self.at_least(10) && !self.at_least(12) {
            let mut pool = json!({"name": "sno", "path": "/var/hpvolumes", "pvcTemplate": claim(LOCAL_DISKS, 50)});
            pool["pvcTemplate"]["volumeMode"] = "Block".into();
            let api = "hostpathprovisioner.kubevirt.io/v1beta1";
            resources.push(cluster_wide(
                api,
                "HostPathProvisioner",
                "hostpath-provisioner",
                json!({"storagePools": [pool]}),
            ));
            resources.push(json!({
                "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
                "metadata": {"name": "sno-storage", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
                "provisioner": "kubevirt.io.hostpath-provisioner", "parameters": {"storagePool": "sno"},
            }));
        }
        resources
    }

    fn mce(&self) -> Vec<Value> {
        let spec = json!({"targetNamespace": self.namespace});
        let mut resources = vec![cluster_wide("multicluster.openshift.io/v1", "MultiClusterEngine", "mce", spec)];
        let classes = [("odf", "ocs-storagecluster-cephfs"), ("lvm", "lvms-vg1")];
        if let Some((_, class)) = classes.into_iter().find(|(operator, _)| self.has(operator)) {
            let spec = json!({"databaseStorage": claim(class, 10), "filesystemStorage": claim(class, 20), "imageStorage": claim(class, 20)});
            resources.push(cluster_wide("agent-install.openshift.io/v1beta1", "AgentServiceConfig", "agent", spec));
        }
        resources
    }

    fn node_features(&self) -> Vec<Value> {
        // GPU operators select nodes by vendor alone, among network cards, display adapters and accelerators.
        let worker = json!({"sources": {"pci": {"deviceClassWhitelist": ["0200", "03", "12"], "deviceLabelFields": ["vendor"]}}});
        let spec = json!({"operand": {"servicePort": 12000}, "workerConfig": {"configData": worker.to_string()}});
        let rules = AMD_DEVICES.iter().map(|(label, vendor, devices)| {
            let among = |ids: &str| json!({"op": "In", "value": Vec::from_iter(ids.split(' '))});
            json!({
                "name": label,
                "labels": {format!("feature.node.kubernetes.io/{label}"): "true"},
                "matchFeatures": [{"feature": "pci.device", "matchExpressions": {"vendor": among(vendor), "device": among(devices)}}],
            })
        });
        vec![
            self.own("nfd.openshift.io/v1", "NodeFeatureDiscovery", "nfd-instance", spec),
            self.own(
                "nfd.k8s-sigs.io/v1alpha1",
                "NodeFeatureRule",
                "amd-devices",
                json!({"rules": Vec::from_iter(rules)}),
            ),
        ]
    }

    /// The operator brings its own driver, so the kernel's must not load.
    fn amd_gpu(&self) -> Vec<Value> {
        let spec = json!({"driver": {"enable": true, "version": "6.4.3"}, "selector": {"feature.node.kubernetes.io/amd-gpu": "true"}});
        let mut config = Ignition::new("3.2.0");
        config.set_file("/etc/modprobe.d/amdgpu-blacklist.conf", 0o644, "blacklist amdgpu\n");
        let mut resources = vec![self.own("amd.com/v1alpha1", "DeviceConfig", "default", spec)];
        resources.extend(Self::on_every_node("no-amdgpu", &json!({"config": config.as_json()})));
        resources
    }

    fn openshift_ai(&self) -> Vec<Value> {
        const APPLICATIONS: &str = "redhat-ods-applications";
        let managed = |on: bool| json!({"managementState": if on { "Managed" } else { "Removed" }});
        // A single node has no service mesh, and so no model serving that needs one.
        let has_mesh = !self.blueprint.cluster.has_one_control_plane();
        let start = json!({
            "applicationsNamespace": APPLICATIONS,
            "monitoring": {"managementState": "Managed", "namespace": "redhat-ods-monitoring"},
            "serviceMesh": managed(has_mesh),
            "trustedCABundle": {"managementState": "Managed", "customCABundle": ""},
        });
        let always =
            ["codeflare", "dashboard", "datasciencepipelines", "kueue", "modelmeshserving", "ray", "workbenches"];
        let mut components: Value = always.into_iter().map(|name| (name, managed(true))).collect();
        components["kserve"] = managed(has_mesh);
        components["kserve"]["serving"] = managed(has_mesh);
        let mut resources = vec![
            cluster_wide("dscinitialization.opendatahub.io/v1", "DSCInitialization", "default-dsci", start),
            cluster_wide(
                "datasciencecluster.opendatahub.io/v1",
                "DataScienceCluster",
                "default-dsc",
                json!({"components": components}),
            ),
        ];
        for (operator, key, title) in
            [("nvidia-gpu", "nvidia.com/gpu", "NVIDIA GPU"), ("amd-gpu", "amd.com/gpu", "AMD GPU")]
        {
            let spec = json!({
                "identifiers": [{"identifier": key, "displayName": title, "resourceType": "Accelerator", "defaultCount": 1, "minCount": 0}],
                "scheduling": {"type": "Node", "node": {"tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"}]}},
            });
            let profile = cluster_wide("infrastructure.opendatahub.io/v1alpha1", "HardwareProfile", operator, spec);
            resources.extend(self.has(operator).then(|| placed(profile, APPLICATIONS)));
        }
        resources
    }

    /// Restarts a worker that has not been ready for five minutes, as long as most are.
    fn node_health_check(&self) -> Value {
        let spec = json!({
            "selector": {"matchExpressions": (["control-plane", "master"].map(|role| json!({"key": format!("node-role.kubernetes.io/{role}"), "operator": "DoesNotExist"})))},
            "minHealthy": "51%",
            "unhealthyConditions": (["False", "Unknown"].map(|status| json!({"type": "Ready", "status": status, "duration": "300s"}))),
            "remediationTemplate": {
                "apiVersion": "self-node-remediation.medik8s.io/v1alpha1",
                "kind": "SelfNodeRemediationTemplate",
                "namespace": self.namespace,
                "name": "self-node-remediation-automatic-strategy-template",
            },
        });
        cluster_wide("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", "workers", spec)
    }

    /// Beside virtualization it moves virtual machines off loaded nodes; alone it only reports what it would evict.
    fn descheduler(&self) -> Vec<Value> {
        let resource = |mode: &str, seconds: u32, profiles: &[&str]| {
            let spec = json!({"managementState": "Managed", "mode": mode, "deschedulingIntervalSeconds": seconds, "profiles": profiles});
            self.own("operator.openshift.io/v1", "KubeDescheduler", "cluster", spec)
        };
        if !self.has("cnv") {
            return vec![resource("Predictive", 3600, &["AffinityAndTaints"])];
        }
        let profiles: &[&str] = match self.blueprint.cluster.version.series() {
            series if series >= (4, 20) => &["KubeVirtRelieveAndMigrate"],
            (4, 18..) => &["DevKubeVirtRelieveAndMigrate"],
            (4, 17) => &["LongLifecycle", "EvictPodsWithPVC", "EvictPodsWithLocalStorage"],
            _ => &["DevPreviewLongLifecycle", "EvictPodsWithPVC", "EvictPodsWithLocalStorage"],
        };
        let mut resources = vec![resource("Automatic", 60, profiles)];
        if self.at_least(18) {
            // Those profiles measure load by the kernel's pressure figures.
            resources.extend(Self::on_every_node("pressure-stall-information", &json!({"kernelArguments": ["psi=1"]})));
        }
        resources
    }
}

fn claim(class: &str, gib: u32) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": format!("{gib}Gi")}}})
}

fn nvidia_policy() -> Value {
    let parts =
        ["driver", "toolkit", "devicePlugin", "dcgm", "dcgmExporter", "gfd", "migManager", "nodeStatusExporter"];
    let mut spec: Value = parts.into_iter().map(|part| (part, json!({"enabled": true}))).collect();
    spec["operator"] = json!({"defaultRuntime": "crio", "use_ocp_driver_toolkit": true});
    spec["daemonsets"] = json!({"updateStrategy": "RollingUpdate"});
    cluster_wide("nvidia.com/v1", "ClusterPolicy", "gpu-cluster-policy", spec)
}
