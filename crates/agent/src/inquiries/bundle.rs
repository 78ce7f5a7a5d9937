//! A node's part of a support bundle. It names what goes in, so a file that is new to the state directory stays out.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::Result;
use formwork_api::node::{
    inquiry::{AGENT_LOG, LogQuery, MOST_LOG_BYTES},
    spec::ClusterLayout,
    vitals::NodeService,
};

use super::{excerpt, own_log_in};
use crate::{
    blocking,
    node::{Node, secrets::Secrets, services, supervisor::log_of},
    program::{self, Program},
    state::{StateDir, read_text},
};

const HOST_FILES: [&str; 6] =
    ["/etc/os-release", "/etc/resolv.conf", "/proc/version", "/proc/meminfo", "/proc/loadavg", "/proc/self/mounts"];
const COMMANDS: [(&str, &str, &[&str]); 6] = [
    ("addresses", "ip", &["-details", "address"]),
    ("routes", "ip", &["route", "show", "table", "all"]),
    ("nftables", "nft", &["list", "ruleset"]),
    ("iptables", "iptables-save", &[]),
    ("ip6tables", "ip6tables-save", &[]),
    ("disks", "df", &["-h", "-l"]),
];
/// It is nothing but keys.
const LEFT_OUT: &str = "encryption.json";

fn file_name(path: &str) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into()
}

pub async fn collect(state: &StateDir, node: Option<&Node>, secrets: Secrets) -> Result<BTreeMap<String, String>> {
    let mut files = node.map(of_node).transpose()?.unwrap_or_default();
    files.extend(HOST_FILES.map(|path| (format!("host/{}", file_name(path)), read_text(path) + "\n")));
    for (name, command, args) in COMMANDS.into_iter().filter(|(_, command, _)| program::is_installed(command)) {
        let output = Program::new(command, args).patience(Duration::from_secs(3)).output().await;
        let mut text = output.unwrap_or_else(|error| format!("{error:#}"));
        text.truncate(text.floor_char_boundary(MOST_LOG_BYTES as usize));
        files.insert(format!("host/{name}.txt"), text);
    }
    let of_services = NodeService::ALL.iter().map(|service| (service.as_str(), log_of(state, service.as_str())));
    let logs: Vec<(&str, String)> = of_services.chain([(AGENT_LOG, own_log_in(state.root().as_ref()))]).collect();
    blocking(move || {
        for (name, path) in logs {
            if let Ok(excerpt) = excerpt::read(&path, &LogQuery::default()) {
                files.insert(format!("logs/{name}.log"), excerpt.text);
            }
        }
        Ok(files.into_iter().map(|(path, text)| (path, secrets.hidden_in(&text))).collect())
    })
    .await
}

fn of_node(node: &Node) -> Result<BTreeMap<String, String>> {
    let layout = ClusterLayout { proxy: None, ..node.spec.cluster.clone() };
    let mut files = BTreeMap::from([
        ("report.json".to_owned(), serde_json::to_string_pretty(&*node.report.borrow())?),
        ("config/cluster.json".to_owned(), serde_json::to_string_pretty(&layout)?),
        ("config/links.json".to_owned(), serde_json::to_string_pretty(&node.spec.wiring)?),
    ]);
    for service in services::wanted(node) {
        let arguments = service.args.iter().chain(&service.unwatched_args).map(|argument| format!("{argument}\n"));
        files.insert(format!("config/{}.args", service.name), arguments.collect());
        for (path, content) in service.files.into_iter().chain(service.unwatched_files) {
            if !path.ends_with(LEFT_OUT) {
                files.insert(format!("config/{}", file_name(&path)), content);
            }
        }
    }
    Ok(files)
}
