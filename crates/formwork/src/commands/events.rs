//! `formwork events`.

use anyhow::Result;
use formwork_api::vocabulary::Severity;
use formwork_client::Method;
use serde_json::Value;

use crate::{
    connection::Connection,
    lookup,
    output::{Output, table},
};

/// The most events that the server gives in one reply.
const PAGE: usize = 5000;

/// Show what has happened to a cluster and its hosts, oldest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  formwork events prod --severity warning")]
pub struct Args {
    #[command(flatten)]
    cluster: lookup::Which,
    /// Only events at least this severe: info, warning, error or critical
    #[arg(long, default_value = "info")]
    severity: Severity,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<()> {
    args.connection.with(async |client| {
        let id = lookup::cluster(client, args.cluster.name()).await?;
        let severities: Vec<&str> = Severity::ALL.iter().filter(|s| **s >= args.severity).map(|s| s.as_str()).collect();
        let query = [("cluster_id", id.to_string()), ("severities", severities.join(","))];
        let mut events: Vec<Value> = Vec::new();
        loop {
            let window = [("offset", events.len()), ("limit", PAGE)];
            let request = client.request(Method::GET, "/v2/events").query(&query).query(&window);
            let page: Vec<Value> = client.read(request).await?;
            let is_last = page.len() < PAGE;
            events.extend(page);
            if is_last {
                break;
            }
        }
        let row = |event: &Value| {
            let text = |field: &str| event[field].as_str().unwrap_or_default();
            // A host's name for itself is two ids. The message has the name that people know it by.
            let is_agent = text("actor").starts_with("host/") || text("actor").starts_with("infra-env/");
            let actor = if is_agent { "agent" } else { text("actor") };
            [text("event_time"), text("severity"), actor, text("message")].map(String::from)
        };
        args.output.show(&events, || table(["TIME", "SEVERITY", "BY", "MESSAGE"], events.iter().map(row)))
    })
}
