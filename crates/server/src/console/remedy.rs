//! Remedies are written for the API and the command line. Here their words become links to the page that does the same.

use formwork_core::model::Host;
use maud::{Markup, html};

use super::{cluster::View, hosts, settings};

enum Place {
    /// A field of the cluster's settings, by its id.
    Setting(&'static str),
    /// A part of the host's page, by its id.
    Host(&'static str),
}

/// The words of a message, and what stands in their place.
const FIELDS: [(&str, &str, Place); 12] = [
    ("`formwork host set --name`, or host_name", "the host's Name field", Place::Host(hosts::NAME.name)),
    ("disks_selected_config", "its Install disk field", Place::Host(hosts::DISK.name)),
    ("disks_skip_formatting", "the disks that it keeps", Place::Host("settings")),
    ("`formwork host remove`", "the button on its page", Place::Host("remove")),
    ("machine_networks", "Machine network", Place::Setting(settings::MACHINES.name)),
    ("cluster_networks", "Pod network", Place::Setting(settings::PODS.name)),
    ("service_networks", "Service network", Place::Setting(settings::SERVICES.name)),
    ("api_vips", "API VIP", Place::Setting(settings::API.name)),
    ("ingress_vips", "Ingress VIP", Place::Setting(settings::INGRESS.name)),
    ("base_dns_domain", "Domain", Place::Setting(settings::DOMAIN.name)),
    ("pull_secret", "Pull secret", Place::Setting(settings::SECRET.name)),
    ("network_type", "Network plugin", Place::Setting(settings::PLUGIN.name)),
];

/// `host` is the one that the message is about, if any.
pub fn linked(view: &View, host: Option<&Host>, message: &str) -> Markup {
    let mut pieces = Vec::new();
    let mut rest = message;
    while let Some((start, (words, label, place))) =
        FIELDS.iter().filter_map(|field| Some((rest.find(field.0)?, field))).min_by_key(|(start, _)| *start)
    {
        let target = match (place, host) {
            (Place::Setting(id), _) => view.to(&format!("/settings#{id}")),
            (Place::Host(id), Some(host)) => format!("{}#{id}", hosts::path(view, host)),
            (Place::Host(_), None) => view.to("/hosts"),
        };
        pieces.push(html! { (with_commands(view, &rest[..start])) a href=(target) { (label) } });
        rest = &rest[start + words.len()..];
    }
    html! { @for piece in pieces { (piece) } (with_commands(view, rest)) }
}

/// What stands between backticks is code.
fn with_commands(view: &View, text: &str) -> Markup {
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 0 {
                (piece)
            } @else if let Some(target) = page_for(view, piece) {
                a href=(target) { code { (piece) } }
            } @else {
                code { (piece) }
            }
        }
    }
}

/// The page that does what a command does.
fn page_for(view: &View, command: &str) -> Option<String> {
    let words: Vec<&str> = command.strip_prefix("formwork ")?.split_whitespace().collect();
    let of_host = |name: &str, end: &str| Some(hosts::path(view, view.state.host_named(name).ok()?) + end);
    match words[..] {
        ["host", "logs", name] => of_host(name, "/logs"),
        ["host", "logs", name, service] => of_host(name, &super::parts::with_query("/logs", [("service", service)])),
        ["host", "drain" | "resume" | "reboot", name, ..] | ["member", "remove", name, ..] => {
            of_host(name, "#maintenance")
        }
        _ if !view.cluster().is_managed() => None,
        ["cluster", "cancel" | "resume" | "upgrade" | "operations", ..] => Some(view.to("/operations")),
        ["cluster", "rotate", ..] | ["kubeconfig", ..] => Some(view.to("/kubeconfigs")),
        ["snapshot", ..] => Some(view.to("/snapshots")),
        _ => None,
    }
}
