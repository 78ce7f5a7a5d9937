//! Reads `kubernetes.snapshots`, and writes it back.

use formwork_api::{
    definition::{DefinedBucket, DefinedSnapshots},
    node::snapshots::Bucket,
};
use jiff::SignedDuration;

use super::given;
use crate::{
    Problems,
    model::{BucketSpec, SnapshotSpec},
    value::{Secret, certificates, http_url, seconds},
};

const AT: &str = "kubernetes.snapshots";
const NEVER: &str = "never";
const DEFAULT_REGION: &str = "us-east-1";

fn interval(text: &str) -> Result<Option<u32>, String> {
    if text.eq_ignore_ascii_case(NEVER) {
        return Ok(None);
    }
    match seconds(text).map_err(|fault| format!("{fault}, or never"))? {
        ..60 => Err("must be a minute at least".into()),
        seconds => Ok(Some(seconds)),
    }
}

impl SnapshotSpec {
    pub(super) fn change_to(&mut self, wanted: &DefinedSnapshots, problems: &mut Problems) {
        if *wanted == DefinedSnapshots::default() {
            *self = Self::default();
        }
        if wanted.every.is_some() {
            let read = given(&wanted.every).map_or(Ok(Self::default().interval_seconds), interval);
            self.interval_seconds = problems.check(&format!("{AT}.every"), read).unwrap_or(self.interval_seconds);
        }
        self.retention.newest = wanted.keep.unwrap_or(self.retention.newest);
        self.retention.days = wanted.keep_days.unwrap_or(self.retention.days);
        self.to_server = wanted.server.unwrap_or(self.to_server);
        if let Some(bucket) = &wanted.s3 {
            self.s3 = (*bucket != DefinedBucket::default()).then(|| read_bucket(bucket, problems));
        }
        if !self.to_server && self.s3.is_none() {
            problems.invalid(&format!("{AT}.server"), "can be false only with `s3`, or no copy would leave the nodes");
        }
    }

    pub(super) fn defined(&self) -> DefinedSnapshots {
        let usual = Self::default();
        let every =
            self.interval_seconds.map_or(NEVER.into(), |it| format!("{:#}", SignedDuration::from_secs(it.into())));
        DefinedSnapshots {
            every: (self.interval_seconds != usual.interval_seconds).then_some(every),
            keep: Some(self.retention.newest).filter(|&keep| keep != usual.retention.newest),
            keep_days: Some(self.retention.days).filter(|&days| days != usual.retention.days),
            server: (!self.to_server).then_some(false),
            s3: self.s3.as_ref().map(|bucket| DefinedBucket {
                endpoint: Some(bucket.endpoint.clone()),
                bucket: Some(bucket.name.clone()),
                region: Some(bucket.region.clone()).filter(|region| region != DEFAULT_REGION),
                prefix: Some(bucket.prefix.clone()).filter(|prefix| !prefix.is_empty()),
                access_key: Some(bucket.access_key.clone()),
                secret_key: Some(bucket.secret_key.expose().into()),
                ca: bucket.ca.clone(),
            }),
        }
    }
}

impl BucketSpec {
    pub fn settings(&self) -> Bucket {
        let Self { endpoint, name, region, prefix, access_key, secret_key, ca } = self.clone();
        Bucket { endpoint, name, region, prefix, access_key, secret_key: secret_key.expose().into(), ca }
    }
}

fn read_bucket(wanted: &DefinedBucket, problems: &mut Problems) -> BucketSpec {
    let at = |key: &str| format!("{AT}.s3.{key}");
    let mut required = |key: &str, text: &Option<String>| {
        let text = given(text).filter(|text| !text.contains(char::is_control));
        problems
            .check(&at(key), text.map(String::from).ok_or("is required, as one line of text".into()))
            .unwrap_or_default()
    };
    let endpoint = required("endpoint", &wanted.endpoint);
    let name = required("bucket", &wanted.bucket);
    let access_key = required("access_key", &wanted.access_key);
    let secret_key = Secret::new(required("secret_key", &wanted.secret_key));
    let is_bare = |url: &url::Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    if !endpoint.is_empty() && !http_url(&endpoint).is_ok_and(|url| is_bare(&url)) {
        problems.invalid(&at("endpoint"), "must be a URL with no login, such as https://s3.eu-west-1.amazonaws.com");
    }
    let region = given(&wanted.region).unwrap_or(DEFAULT_REGION);
    let prefix = given(&wanted.prefix).unwrap_or_default().trim_matches('/');
    let is_plain =
        |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) && !text.starts_with('.');
    for (key, is_sound) in [("bucket", is_plain(&name)), ("region", is_plain(region))] {
        if !is_sound {
            problems.invalid(&at(key), "must be a bare name, of letters, digits and ._-");
        }
    }
    if !prefix.is_empty() && !prefix.split('/').all(|folder| !folder.is_empty() && is_plain(folder)) {
        problems.invalid(&at("prefix"), "must be names of letters, digits and ._- with slashes between them");
    }
    BucketSpec {
        endpoint: endpoint.trim_end_matches('/').into(),
        name,
        region: region.into(),
        prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
        access_key,
        secret_key,
        ca: given(&wanted.ca).and_then(|pem| problems.check(&at("ca"), certificates(pem))),
    }
}
