//! Which APIs that a later Kubernetes has removed are still being called, going by the API servers' own counters.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use formwork_api::node::spec::Phase;
use tokio::time::sleep;

use super::{
    CurrentNode, Node,
    certificates::Leaf,
    https::{Https, url},
    ports,
};

const INTERVAL: Duration = Duration::from_secs(600);
/// An API counts as being in use for this long after its counter last rose.
const MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemovedApi {
    /// Such as `flowschemas.v1beta3.flowcontrol.apiserver.k8s.io`.
    pub name: String,
    /// The first minor version that lacks it.
    pub removed_in: u32,
}

/// By API and by member: the count of its calls, and when that was last seen to change.
#[derive(Default)]
pub struct ApiUse(BTreeMap<(RemovedApi, String), (u64, Instant)>);

impl ApiUse {
    /// Those that the minor version `from` has, and `to` lacks.
    pub fn removed_between(&self, from: u32, to: u32) -> Vec<RemovedApi> {
        let is_removed = |api: &RemovedApi| from < api.removed_in && api.removed_in <= to;
        let recent = self.0.iter().filter(|((api, _), (_, changed))| is_removed(api) && changed.elapsed() < MEMORY);
        let mut apis: Vec<RemovedApi> = recent.map(|((api, _), _)| api.clone()).collect();
        apis.dedup();
        apis
    }
}

/// One API server's metrics, read line by line.
#[derive(Default)]
struct Counters {
    calls: BTreeMap<String, u64>,
    removed: Vec<RemovedApi>,
}

impl Counters {
    fn read(&mut self, line: &str) -> Option<()> {
        let (metric, rest) = line.split_once('{')?;
        let label = |name: &str| {
            let mut pairs = rest.split([',', '}']).filter_map(|pair| pair.split_once('='));
            Some(pairs.find(|(key, _)| *key == name)?.1.trim_matches('"'))
        };
        let name = || {
            Some(
                format!("{}.{}.{}", label("resource")?, label("version")?, label("group")?)
                    .trim_end_matches('.')
                    .to_owned(),
            )
        };
        match metric {
            "apiserver_request_total" => {
                *self.calls.entry(name()?).or_default() += rest.rsplit_once(' ')?.1.trim().parse::<f64>().ok()? as u64;
            }
            "apiserver_requested_deprecated_apis" => {
                let removed_in = label("removed_release")?.strip_prefix("1.")?.parse().ok()?;
                self.removed.push(RemovedApi { name: name()?, removed_in });
            }
            _ => {}
        }
        Some(())
    }
}

pub async fn run(current: CurrentNode) {
    loop {
        sleep(INTERVAL).await;
        let node = current.peek();
        if node.me.control_plane {
            // An API server that is away has its say the next time.
            let _ = look(&node).await;
        }
    }
}

/// Brings [`Node::api_use`] up to date.
pub async fn look(node: &Node) -> Result<()> {
    let client = Https::new(&node.spec.ca_certificate, Some(Leaf::Agent.path(node))).client()?;
    let mut outcome = Ok(());
    for member in node.spec.cluster.control_planes().filter(|member| member.phase == Phase::Settled) {
        let read = async {
            let request = client.get(format!("{}/metrics", url("https", member.address, ports::API)));
            let mut response = request.send().await?.error_for_status()?;
            let mut counters = Counters::default();
            let mut pending = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                pending.extend(chunk);
                let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
                String::from_utf8_lossy(&pending[..whole]).lines().for_each(|line| _ = counters.read(line));
                pending.drain(..whole);
            }
            anyhow::Ok(counters)
        };
        match read.await {
            Ok(counters) => note(&mut node.api_use.lock(), &member.name, counters),
            Err(error) => {
                outcome = Err(error.context(format!("cannot read the metrics of the API server on {}", member.name)))
            }
        }
    }
    outcome
}

fn note(known: &mut ApiUse, member: &str, counters: Counters) {
    for api in counters.removed {
        let count = counters.calls.get(&api.name).copied().unwrap_or_default();
        let entry = known.0.entry((api, member.into())).or_insert((count, Instant::now()));
        if entry.0 != count {
            *entry = (count, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(calls: u32) -> Counters {
        let text = format!(
            r#"apiserver_request_total{{code="200",group="a.io",resource="things",subresource="",version="v1beta1"}} {calls}
apiserver_requested_deprecated_apis{{group="",removed_release="",resource="endpoints",subresource="",version="v1"}} 1
apiserver_requested_deprecated_apis{{group="a.io",removed_release="1.34",resource="things",subresource="",version="v1beta1"}} 1"#
        );
        let mut counters = Counters::default();
        text.lines().for_each(|line| _ = counters.read(line));
        counters
    }

    #[test]
    fn an_api_is_in_use_for_an_hour_after_its_counter_has_risen() {
        let mut known = ApiUse::default();
        note(&mut known, "node-1", counters(3));
        assert_eq!(known.removed_between(32, 33), []);
        assert_eq!(known.removed_between(34, 35), []);
        assert_eq!(known.removed_between(32, 34), [RemovedApi { name: "things.v1beta1.a.io".into(), removed_in: 34 }]);

        let Some(long_ago) = Instant::now().checked_sub(MEMORY) else { return };
        known.0.values_mut().for_each(|(_, changed)| *changed = long_ago);
        note(&mut known, "node-1", counters(3));
        assert_eq!(known.removed_between(32, 34), []);
        note(&mut known, "node-1", counters(4));
        assert_eq!(known.removed_between(32, 34).len(), 1);
    }
}
