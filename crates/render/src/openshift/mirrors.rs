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
    /// Those that an install config can name: it has no wildcards, and its mirrors serve digests.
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
    #[serde(rename = "pull-from-mirror")]
    pull_from_mirror: String,
    registry: Vec<Entry>,
    mirror: Vec<Entry>,
}

impl Mirrors {
    /// Nothing, if the file names no mirror.
    pub fn parse(registries_conf: &str) -> Result<Option<Self>, Error> {
        let file: Entry = toml::from_str(registries_conf).map_err(|error| Error(error.message().into()))?;
        let has_mirrors = file.registry.iter().any(|registry| !registry.mirror.is_empty());
        let mut sources = Vec::new();
        for Entry { prefix, location, mirror, .. } in file.registry {
            let source = if prefix.is_empty() { location } else { prefix };
            let by_digest =
                mirror.into_iter().filter(|it| it.pull_from_mirror != "tag-only" && !it.location.is_empty());
            let mirrors: Vec<String> = by_digest.map(|mirror| mirror.location).collect();
            if !source.is_empty() && !source.contains('*') && !mirrors.is_empty() {
                sources.push(MirroredSource { source, mirrors });
            }
        }
        Ok(has_mirrors.then(|| Self { registries_conf: registries_conf.into(), sources, ..Self::default() }))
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
