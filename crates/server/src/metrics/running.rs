//! The state of each running cluster of Formwork's own as metrics.

use std::sync::{Arc, atomic::AtomicU64};

use formwork_core::{
    Context,
    diagnose::{Facts, diagnose},
    model::ClusterState,
};
use jiff::Timestamp;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

/// The encoder escapes nothing. None of these values can need it: ids, addresses, fixed words and checked names.
type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Default)]
struct Families {
    info: Gauges,
    causes: Gauges,
    certificates: Gauges,
    snapshots: Gauges,
    snapshot_intervals: Gauges,
    holders: Gauges,
    held: Gauges,
    operations: Gauges,
    waits: Gauges,
}

pub fn register(registry: &mut Registry, clusters: &[Arc<ClusterState>], context: &Context<'_>) {
    let all = Families::default();
    for state in clusters.iter().filter(|state| state.require_running().is_ok()) {
        all.measure(state, context);
    }
    registry.register("cluster_info", "Always 1, with the cluster's name and version", all.info);
    registry.register("cluster_causes", "How many causes `formwork diagnose` gives; 0 is healthy", all.causes);
    registry.register(
        "certificate_expiry_timestamp_seconds",
        "When the first of a node's certificates ends",
        all.certificates,
    );
    registry.register(
        "snapshot_age_seconds",
        "Since the newest snapshot that is off the nodes, or else the install",
        all.snapshots,
    );
    registry.register("snapshot_interval_seconds", "Between two scheduled snapshots", all.snapshot_intervals);
    registry.register("vip_holders", "How many nodes hold a VIP; 1 is right", all.holders);
    registry.register("vip_held", "1 for each node that holds a VIP", all.held);
    registry.register("operations", "The running and the latest operations, by kind and state", all.operations);
    registry.register(
        "operation_wait_seconds",
        "For how long a running operation has waited for the same thing",
        all.waits,
    );
}

impl Families {
    fn measure(&self, state: &ClusterState, context: &Context<'_>) {
        let now = context.now;
        let cluster = state.cluster();
        let gauge = |family: &Gauges, labels: &[(&'static str, &dyn ToString)]| {
            let own = labels.iter().map(|(name, value)| (*name, value.to_string()));
            family.get_or_create_owned(&[("cluster", cluster.id.to_string())].into_iter().chain(own).collect())
        };
        let since = |time: Timestamp| now.duration_since(time).as_secs() as f64;
        gauge(&self.info, &[("name", &cluster.name), ("version", &cluster.version)]).set(1.0);
        gauge(&self.causes, &[]).set(diagnose(&Facts::of_cluster(state, context)).causes.len() as f64);
        if let Some(time) = state.newest_safe_snapshot().map(|(id, _)| id.taken_at).or(cluster.install.completed_at) {
            gauge(&self.snapshots, &[]).set(since(time));
        }
        if let Some(seconds) = cluster.snapshot_spec().interval_seconds {
            gauge(&self.snapshot_intervals, &[]).set(seconds.into());
        }
        for (host, _) in state.seated() {
            if let Some(time) =
                host.reports.node.as_ref().and_then(|facts| facts.readings.as_ref()?.certificates_expire_at)
            {
                gauge(&self.certificates, &[("host", &host.name())]).set(time.as_second() as f64);
            }
        }
        for vip in state.vips_in_force() {
            let holders = state.holders_of(vip.address, now);
            gauge(&self.holders, &[("kind", &vip.kind), ("address", &vip.address)]).set(holders.len() as f64);
            for host in holders {
                gauge(&self.held, &[("kind", &vip.kind), ("address", &vip.address), ("host", &host.name())]).set(1.0);
            }
        }
        for operation in &state.planned().operations {
            let kind = operation.view().kind;
            gauge(&self.operations, &[("kind", &kind), ("state", &operation.state)]).inc();
            if operation.is_running() {
                let waited = since(operation.moved_at.unwrap_or(operation.started_at));
                gauge(&self.waits, &[("kind", &kind), ("operation", &operation.id)]).set(waited);
            }
        }
    }
}
