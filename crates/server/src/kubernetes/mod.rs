//! The Kubernetes distribution: preparing an install, and what nodes fetch and report during and after it.
//!
//! The preparation makes the install's [`Plan`] and stores it, encrypted, as one of the cluster's files. Each node's
//! spec is rendered from that when the node asks for it.

mod nodes;

use formwork_core::cluster::{ClusterState, Prepared};
use formwork_render::kubernetes::{ManifestFile, Plan, Settings};
use jiff::Timestamp;
pub use nodes::routes;

use crate::{App, error::Error, installer::files::generated, settings::Variables};

const PLAN_FILE: &str = "kubernetes-plan.json";

/// How long nodes' certificates last, in seconds.
pub fn certificate_lifetime(variables: &mut Variables<'_>) -> u32 {
    const NAME: &str = "FORMWORK_CERTIFICATE_LIFETIME";
    const YEAR: u32 = 365 * 24 * 3600;
    let checked = variables.duration(NAME).and_then(|lifetime| {
        let seconds = u32::try_from(lifetime.as_secs()).ok().filter(|seconds| (120..=10 * YEAR).contains(seconds));
        seconds.or_else(|| variables.refuse(NAME, "must be between 2m and 87600h"))
    });
    checked.unwrap_or(YEAR)
}

/// The install's plan, with the members and networks of `state`.
pub async fn plan(app: &App, state: &ClusterState) -> Result<Plan, Error> {
    let plan = Plan::read(&generated(app, state, PLAN_FILE).await?);
    plan.and_then(|mut plan| plan.follow(state).map(|()| plan)).map_err(|error| Error::conflict(error.to_string()))
}

pub async fn prepare(app: &App, state: &ClusterState) -> anyhow::Result<Prepared> {
    let release = app.releases.of(state.cluster())?;
    let mut manifests = Vec::new();
    for (manifest, content) in crate::installer::manifests::for_install(app, state).await? {
        manifests.push(ManifestFile { name: manifest.name, content: String::from_utf8(content)? });
    }
    let settings = Settings::of(state, release, manifests, app.settings.certificate_lifetime_seconds);
    tokio::task::spawn_blocking(move || {
        let now = Timestamp::now();
        let plan = Plan::new(settings, now)?;
        let files =
            vec![(PLAN_FILE.into(), serde_json::to_vec(&plan)?), ("kubeconfig".into(), plan.kubeconfig(now)?.into())];
        Ok(Prepared { files, ..Prepared::default() })
    })
    .await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_too_short_to_renew_in_is_refused() {
        let read = |text: &str| {
            let lookup = |_: &str| Some(text.to_owned());
            let mut variables = Variables::new(&lookup);
            let seconds = certificate_lifetime(&mut variables);
            variables.finish().ok().map(|()| seconds)
        };
        assert_eq!(["", "720h", "90s", "999999h"].map(read), [Some(31_536_000), Some(2_592_000), None, None]);
    }
}
