//! The fixed words of the installer API: states, stages, roles and choices.

use crate::words;

words! {
    ClusterKind { Cluster = "Cluster", AddHosts = "AddHostsCluster", Disconnected = "DisconnectedCluster" }
}

words! {
    ClusterStatus {
        Insufficient = "insufficient",
        Ready = "ready",
        Error = "error",
        Preparing = "preparing-for-installation",
        PendingForInput = "pending-for-input",
        Installing = "installing",
        Finalizing = "finalizing",
        Installed = "installed",
        AddingHosts = "adding-hosts",
        Cancelled = "cancelled",
        PendingUserAction = "installing-pending-user-action",
        Unmonitored = "unmonitored",
    }
}

words! {
    HostStatus {
        Discovering = "discovering",
        Known = "known",
        Disconnected = "disconnected",
        Insufficient = "insufficient",
        Preparing = "preparing-for-installation",
        PreparingFailed = "preparing-failed",
        PreparingSuccessful = "preparing-successful",
        PendingForInput = "pending-for-input",
        Installing = "installing",
        InProgress = "installing-in-progress",
        PendingUserAction = "installing-pending-user-action",
        Resetting = "resetting-pending-user-action",
        Installed = "installed",
        Error = "error",
        Added = "added-to-existing-cluster",
        Cancelled = "cancelled",
        Binding = "binding",
        Unbinding = "unbinding",
        UnbindingPendingUserAction = "unbinding-pending-user-action",
        KnownUnbound = "known-unbound",
        DisconnectedUnbound = "disconnected-unbound",
        InsufficientUnbound = "insufficient-unbound",
        DiscoveringUnbound = "discovering-unbound",
    }
}

words! {
    #[derive(Default)]
    Role { #[default] AutoAssign = "auto-assign", Master = "master", Arbiter = "arbiter", Worker = "worker" }
}

words! {
    HostStage {
        Starting = "Starting installation",
        WaitingForControlPlane = "Waiting for control plane",
        WaitingForBootkube = "Waiting for bootkube",
        WaitingForController = "Waiting for controller",
        Installing = "Installing",
        WritingImage = "Writing image to disk",
        CopyingRegistry = "Copying registry data to disk",
        Rebooting = "Rebooting",
        WaitingForIgnition = "Waiting for ignition",
        Configuring = "Configuring",
        Joined = "Joined",
        Done = "Done",
        Failed = "Failed",
    }
}

words! {
    FinalizingStage {
        WaitingForOperators = "Waiting for cluster operators",
        AddingRouterCa = "Adding router ca",
        ApplyingOlmManifests = "Applying olm manifests",
        WaitingForCsvInitialization = "Waiting for olm operators csv initialization",
        WaitingForCsv = "Waiting for olm operators csv",
        WaitingForSetupJobs = "Waiting for OLM operator setup jobs",
        Done = "Done",
    }
}

words! {
    /// An operator's state in one word, as `monitored_operators` shows it.
    OperatorState { Failed = "failed", Progressing = "progressing", Available = "available" }
}

words! {
    OperatorType { Builtin = "builtin", Olm = "olm" }
}

words! {
    #[derive(Default)]
    Architecture {
        #[default]
        X86_64 = "x86_64",
        Aarch64 = "aarch64",
        Arm64 = "arm64",
        Ppc64le = "ppc64le",
        S390x = "s390x",
        Multi = "multi",
    }
}

impl Architecture {
    /// `aarch64` and `arm64` are one architecture; Formwork keeps the second name.
    pub const fn canonical(self) -> Self {
        match self {
            Self::Aarch64 => Self::Arm64,
            other => other,
        }
    }
}

words! {
    PlatformType {
        Baremetal = "baremetal",
        Nutanix = "nutanix",
        Vsphere = "vsphere",
        None = "none",
        External = "external",
    }
}

words! {
    NetworkType {
        OpenShiftSdn = "OpenShiftSDN",
        OvnKubernetes = "OVNKubernetes",
        CiscoAci = "CiscoACI",
        Cilium = "Cilium",
        Calico = "Calico",
        None = "None",
    }
}

words! {
    /// The roles that a setting applies to.
    RoleSet {
        None = "none",
        Masters = "masters",
        Arbiters = "arbiters",
        Workers = "workers",
        MastersArbiters = "masters,arbiters",
        MastersWorkers = "masters,workers",
        ArbitersWorkers = "arbiters,workers",
        MastersArbitersWorkers = "masters,arbiters,workers",
        All = "all",
    }
}

impl RoleSet {
    pub fn includes(self, role: Role) -> bool {
        self == Self::All || self.as_str().contains(role.as_str())
    }
}

words! {
    HighAvailabilityMode { Full = "Full", None = "None" }
}

words! {
    #[derive(Default)]
    LoadBalancerType { #[default] ClusterManaged = "cluster-managed", UserManaged = "user-managed" }
}

words! {
    #[derive(Default)]
    EncryptionMode { #[default] Tpm = "tpmv2", Tang = "tang" }
}

words! {
    ImageType { Full = "full-iso", Minimal = "minimal-iso", Disconnected = "disconnected-iso" }
}

words! {
    #[derive(Default)]
    VipVerification { #[default] Unverified = "unverified", Failed = "failed", Succeeded = "succeeded" }
}

words! {
    VipType { Api = "api", Ingress = "ingress" }
}

words! {
    #[derive(Default)]
    LogsState {
        Requested = "requested",
        Collecting = "collecting",
        Completed = "completed",
        Timeout = "timeout",
        #[default]
        None = "",
    }
}

words! {
    Severity { Info = "info", Warning = "warning", Error = "error", Critical = "critical" }
}

words! {
    #[derive(Default)]
    EventCategory { #[default] User = "user", Metrics = "metrics" }
}

words! {
    CheckStatus {
        Success = "success",
        Failure = "failure",
        Pending = "pending",
        Error = "error",
        Disabled = "disabled",
    }
}

words! {
    #[derive(Default)]
    ManifestFolder { #[default] Manifests = "manifests", Openshift = "openshift" }
}

words! {
    #[derive(Default)]
    PreparationStatus { #[default] NotStarted = "not_started", Failed = "failed", Success = "success" }
}

words! {
    SupportLevel {
        Supported = "supported",
        Unsupported = "unsupported",
        TechPreview = "tech-preview",
        DevPreview = "dev-preview",
        Unavailable = "unavailable",
    }
}

words! {
    ReleaseSupport { Beta = "beta", Production = "production", Maintenance = "maintenance", EndOfLife = "end-of-life" }
}
