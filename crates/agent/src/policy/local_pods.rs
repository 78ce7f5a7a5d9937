//! The pods that have a network on this node.
//!
//! containerd notes what the network plugins did for each pod before it starts the pod's containers. The API learns the
//! pod's address only later, and its link never.

use std::{fs, os::fd::OwnedFd, path::Path};

use anyhow::{Context, Result};
use formwork_api::node::spec::NodeLayout;
use formwork_network_policy::{LocalPod, Name};
use ipnet::IpNet;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde::Deserialize;
use tokio::io::{Interest, unix::AsyncFd};

use crate::node::network::{PLUGIN_RESULTS, PROBE_LINK, plugin_results, probe_address};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Note {
    cni_args: Vec<(String, String)>,
    result: PluginResult,
}

#[derive(Deserialize)]
struct PluginResult {
    interfaces: Vec<Interface>,
    ips: Vec<Address>,
}

#[derive(Deserialize)]
struct Interface {
    name: String,
    /// Empty for the node's end of the link.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize)]
struct Address {
    address: IpNet,
}

/// A note that cannot be read leaves its pod closed.
pub fn read(me: &NodeLayout) -> Vec<LocalPod> {
    // It is in no namespace of the cluster, so no policy selects it.
    let stand_in = LocalPod {
        name: Name::new("", PROBE_LINK),
        uid: String::new(),
        link: PROBE_LINK.into(),
        addresses: me.pod_ranges.iter().map(probe_address).collect(),
    };
    plugin_results().iter().filter_map(|path| parse(&fs::read(path).ok()?)).chain([stand_in]).collect()
}

fn parse(bytes: &[u8]) -> Option<LocalPod> {
    let Note { cni_args, result } = serde_json::from_slice(bytes).ok()?;
    let argument = |wanted: &str| cni_args.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str());
    let link = result.interfaces.into_iter().find(|interface| interface.sandbox.is_empty())?.name;
    link.chars().all(|c| c.is_ascii_alphanumeric()).then_some(LocalPod {
        name: Name::new(argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?),
        uid: argument("K8S_POD_UID")?.into(),
        link,
        addresses: result.ips.iter().map(|ip| ip.address.addr()).collect(),
    })
}

/// Tells when a pod has come or gone.
pub struct Changes(AsyncFd<OwnedFd>);

impl Changes {
    pub fn watch() -> Result<Self> {
        let start = || -> Result<Self> {
            fs::create_dir_all(PLUGIN_RESULTS)?;
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            let events = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
            inotify::add_watch(&inotify, Path::new(PLUGIN_RESULTS), events)?;
            // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is registered.
            #[allow(unsafe_code)]
            let registered = unsafe { AsyncFd::register_with_interest(inotify, Interest::READABLE) };
            Ok(Self(registered.map_err(std::io::Error::from)?))
        };
        start().with_context(|| format!("cannot watch {PLUGIN_RESULTS}"))
    }

    pub async fn next(&self) {
        let mut events = [0_u8; 4096];
        let _ = self.0.async_io(Interest::READABLE, |inotify| Ok(rustix::io::read(inotify, &mut events)?)).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_note_gives_the_pod_with_the_nodes_end_of_its_link() {
        let note = |link: &str| {
            let arguments = [["K8S_POD_NAMESPACE", "shop"], ["K8S_POD_NAME", "web"], ["K8S_POD_UID", "u"]];
            let interfaces = json!([{"name": "eth0", "sandbox": "/run/netns/cni-1"}, {"name": link}]);
            let result = json!({"interfaces": interfaces, "ips": [{"address": "10.128.0.2/23"}]});
            json!({"cniArgs": arguments, "result": result}).to_string().into_bytes()
        };
        let pod = super::parse(&note("veth1a")).unwrap();
        assert_eq!(
            format!("{} {} {} {:?}", pod.name, pod.uid, pod.link, pod.addresses),
            "shop/web u veth1a [10.128.0.2]"
        );
        assert_eq!(super::parse(&note("v\" accept")), None);
        assert_eq!(super::parse(&note("veth1a")[..40]), None);
    }
}
