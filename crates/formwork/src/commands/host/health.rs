//! What a node says of itself, for `formwork host show`.

use formwork_api::node::vitals::{DiskReading, LinkReading, NodeHealth, Readings, ServiceVitals};
use formwork_core::value::one_line;

use super::gibibytes;
use crate::output::{facts, sections, table};

pub fn words(health: &NodeHealth) -> String {
    let faults =
        health.faults.iter().map(|fault| format!("Fault: {}. `formwork diagnose` says more.", one_line(fault)));
    let services = health.vitals.iter().flat_map(|vitals| &vitals.services);
    let row =
        |it: &ServiceVitals| [it.name.to_string(), it.state.to_string(), it.restarts.to_string(), it.detail.clone()];
    let erring = services.clone().filter(|service| !service.last_error.is_empty());
    let errors = erring.map(|service| format!("Last error of {}: {}", service.name, one_line(&service.last_error)));
    sections([
        faults.collect::<Vec<_>>().join("\n"),
        match health.vitals {
            Some(_) => table(["SERVICE", "STATE", "RESTARTS", "DETAIL"], services.map(row)),
            None => String::new(),
        },
        errors.collect::<Vec<_>>().join("\n"),
        health
            .readings
            .as_ref()
            .map(|readings| measurements(readings, health.clock_offset_seconds))
            .unwrap_or_default(),
    ])
}

fn measurements(readings: &Readings, clock_offset: Option<i64>) -> String {
    let disk = |it: &DiskReading| {
        [it.used_for.to_string(), it.path.clone(), gibibytes(it.free_bytes), gibibytes(it.size_bytes)]
    };
    let link = |it: &LinkReading| {
        let addresses: Vec<String> = it.addresses.iter().map(ToString::to_string).collect();
        [it.name.clone(), if it.has_carrier { "up" } else { "down" }.into(), it.mtu.to_string(), addresses.join(", ")]
    };
    let source = if readings.clock_is_synchronised { "synchronised" } else { "follows no time server" };
    let offset = clock_offset.map(|seconds| format!(", {seconds:+} s from the server's")).unwrap_or_default();
    sections([
        facts([
            ("Memory available", gibibytes(readings.memory_available_bytes)),
            ("Processes and threads", format!("{} of at most {}", readings.processes, readings.most_processes)),
            ("Disk sync", format!("{:.1} ms", readings.sync_micros as f64 / 1000.0)),
            ("Clock", format!("{source}{offset}")),
            ("Certificates end", readings.certificates_expire_at.map(|time| format!("{time:.0}")).unwrap_or_default()),
        ]),
        table(["DATA", "PATH", "FREE", "SIZE"], readings.disks.iter().map(disk)),
        table(["LINK", "STATE", "MTU", "ADDRESSES"], readings.links.iter().map(link)),
    ])
}
