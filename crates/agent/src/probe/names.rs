//! Resolves names as the host's other programs would: through its own resolver, hosts file and search domains.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use formwork_api::agent::probe::{Domain, Resolution, ResolutionReport, ResolutionRequest};
use futures_util::future::join_all;

const PATIENCE: Duration = Duration::from_secs(6);

pub async fn resolve(request: ResolutionRequest) -> ResolutionReport {
    ResolutionReport { resolutions: join_all(request.domains.into_iter().map(resolve_one)).await }
}

async fn resolve_one(Domain { domain_name }: Domain) -> Resolution {
    let found = tokio::time::timeout(PATIENCE, tokio::net::lookup_host((domain_name.clone(), 0))).await;
    let addresses: BTreeSet<IpAddr> = found.into_iter().flatten().flatten().map(|address| address.ip()).collect();
    let mut resolution = Resolution { domain_name, ..Resolution::default() };
    for address in addresses {
        match address {
            IpAddr::V4(address) => resolution.ipv4_addresses.push(address),
            IpAddr::V6(address) => resolution.ipv6_addresses.push(address),
        }
    }
    resolution
}
