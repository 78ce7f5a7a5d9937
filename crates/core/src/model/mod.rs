//! The data that Formwork keeps of clusters, hosts and infra-envs. Nothing here decides, and nothing here imports from a
//! module that does.
//!
//! [`ClusterSpec`] is what the user wants, [`Reports`] are what hosts have observed, and [`Planned`] with each host's
//! [`Seat`] is what the planner has made of the two.

mod cluster;
mod credentials;
mod expected_host;
mod finding;
mod formation;
pub mod hardware;
mod host;
mod hosts;
mod infra_env;
mod kubernetes;
mod membership;
pub mod mesh;
mod openshift;
mod operation;
mod planned;
mod policy;
pub mod reach;
mod snapshot;
mod spec;
mod state;
mod upgrade;

pub use cluster::{Cluster, Finalizing, Install, Manifest, RECORD_FORMAT, ReleaseImages};
pub use credentials::{IssuedKubeconfig, KeySet, KeysInUse, KubeconfigStanding, Rotation, RotationStep};
pub use expected_host::{DiskHints, ExpectedHost};
pub use finding::{Check, Finding, Gate};
pub use formation::{Formation, Link, Network, Placement, Provider};
pub use host::{
    AgentKey, DiskSpeed, Fencing, Host, HostKey, HostProgress, HostSettings, Listing, Logs, NODE_SILENCE, OpenInquiry,
    Reports, UPDATE_AGENT,
};
pub use hosts::{Contact, HostEntry, Hosts};
pub use infra_env::{HostNetwork, InfraEnv, InfraEnvState, NicName};
pub use kubernetes::{
    Archives, AuditSpec, KubernetesSpec, OidcSpec, RegistryLogin, RegistrySpec, ServiceSettings, StoredArchive,
};
pub use membership::{JoinApproval, JoinRequest, JoinToken, Membership, Seat, SeatOrigin, Standing};
pub use openshift::{Encryption, IgnitionEndpoint, OpenShiftSpec, OvnPurpose, OvnSubnet, TangServer};
pub use operation::{LinkChange, Operation, PodHandling, Reboot, RebootStep, Retreat, Rollout, Turn, Work};
pub use planned::{ApiEndpoint, Planned, RolledSettings};
pub use policy::Policy;
pub(crate) use policy::{Effect, Statement};
pub use snapshot::{
    BucketSpec, Restore, RestoreRequest, RestoreStep, SnapshotJob, SnapshotSpec, Snapshots, StoredSnapshot,
};
pub use spec::{ClusterSpec, Distribution};
pub use state::ClusterState;
pub(crate) use state::Survey;
pub use upgrade::{AgentUpdate, Rehearsal, TurnStep, Upgrade, UpgradeStep, UpgradeTurn, WantedUpgrade};
