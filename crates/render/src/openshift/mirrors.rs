//! Mirror registries, from the `registries.conf` that the server was given.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Error;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mirrors {
    /// Hosts get it as it is.
    pub registries_conf: String,
    /// PEM, or empty.
    pub certificates: String,
    /// Whether hosts take images without signatures, which mirrors often lack.
    pub accept_unsigned: bool,
    pub sources: Vec<MirroredSource>,
}

/// One repository and its mirrors, as the install config and `oc` both spell it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MirroredSource {
    pub source: String,
    pub mirrors: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    prefix: String,
    location: String,
    registry: Vec<Entry>,
    mirror: Vec<Entry>,
}

impl Mirrors {
    /// Nothing, if the file names no mirror.
    pub fn parse(registries_conf: &str) -> Result<Option<Self>, Error> {
        let file: Entry = toml::from_str(registries_conf).map_err(|error| Error(error.message().into()))?;
        let sources: Vec<_> = (file.registry.into_iter().filter(|registry| !registry.mirror.is_empty()))
            .map(|Entry { prefix, location, mirror, .. }| MirroredSource {
                source: if prefix.is_empty() { location } else { prefix },
                mirrors: mirror.into_iter().map(|mirror| mirror.location).collect(),
            })
            .collect();
        Ok((!sources.is_empty()).then(|| Self { registries_conf: registries_conf.into(), sources, ..Self::default() }))
    }

    /// The file that `oc` takes with `--idms-file`.
    pub fn digest_mirror_set(&self) -> String {
        json!({
            "apiVersion": "config.openshift.io/v1",
            "kind": "ImageDigestMirrorSet",
            "metadata": {"name": "mirrors"},
            "spec": {"imageDigestMirrors": self.sources},
        })
        .to_string()
    }
}
