//! `/metrics`, in the OpenMetrics text format.

mod operators;
mod running;

use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::engine::Engine;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
        }
    }
}

impl Metrics {
    pub fn note_request(&self, operation: &'static str, status: StatusCode, took: Duration) {
        let class = ["1xx", "2xx", "3xx", "4xx"].get(usize::from(status.as_u16() / 100) - 1).unwrap_or(&"5xx");
        self.requests.get_or_create(&[("operation", operation), ("status", class)]).inc();
        self.durations.get_or_create(&[("operation", operation)]).observe(took.as_secs_f64());
    }
}

/// Counts of clusters and hosts are taken when they are asked for, so nothing keeps them up to date.
pub fn render(metrics: &Metrics, engine: &Engine) -> Result<String, std::fmt::Error> {
    let (clusters, hosts) = (Family::<Labels<1>, Gauge>::default(), Family::<Labels<1>, Gauge>::default());
    let states = engine.clusters(false);
    let pools = engine.infra_envs();
    for state in &states {
        clusters.get_or_create(&[("status", state.cluster().status.as_str())]).inc();
    }
    for host in
        states.iter().map(|it| &it.hosts).chain(pools.iter().map(|it| &it.hosts)).flat_map(|members| members.hosts())
    {
        hosts.get_or_create(&[("status", host.status.as_str())]).inc();
    }
    let mut registry = Registry::with_prefix("formwork");
    registry.register("requests", "Requests answered", metrics.requests.clone());
    registry.register(
        "request_seconds",
        "Time until a reply began; long polls wait on purpose",
        metrics.durations.clone(),
    );
    registry.register("clusters", "Clusters in each state", clusters);
    registry.register("hosts", "Hosts in each state", hosts);
    operators::register(&mut registry, &states);
    running::register(&mut registry, &states, &engine.context(&engine.catalog()));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}
