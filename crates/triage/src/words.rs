//! The phrases that several faults share.

use formwork_api::{formation::Purpose, node::vitals::Check};

/// A sentence names this many, and counts the rest.
const MOST_NAMED: usize = 6;

pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match &items[..] {
        [] => String::new(),
        [only] => only.clone(),
        [most @ .., last] if items.len() <= MOST_NAMED + 1 => format!("{} and {last}", most.join(", ")),
        _ => format!("{} and {} more", items[..MOST_NAMED].join(", "), items.len() - MOST_NAMED),
    }
}

/// The form of a word that fits the number of `items`.
pub fn form<T>(items: &[T], one: &'static str, several: &'static str) -> &'static str {
    if items.len() == 1 { one } else { several }
}

pub fn size(bytes: u64) -> String {
    format!("{} MiB", bytes >> 20)
}

/// The probe, as the subject of a sentence.
pub fn describe(check: Check) -> String {
    match check {
        Check::Anything => "every probe".into(),
        Check::Ping(Purpose::Mgmt) => "a ping".into(),
        Check::Ping(network) => format!("a ping over the {network} network"),
        Check::Tcp(port) => format!("a connection to port {port}/tcp"),
        Check::Vrrp => "a VRRP packet".into(),
        Check::Kubelet => "the API server's request to the kubelet".into(),
        Check::Tunnel => "a ping through the tunnel".into(),
        Check::Pod => "a ping from pod to pod".into(),
        Check::FullSize => "a full-size packet from pod to pod".into(),
    }
}
