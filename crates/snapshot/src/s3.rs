//! Snapshots in an S3 bucket, each at `PREFIX/CLUSTER_ID/INSTALL/ID.snapshot`.

use std::{error::Error as _, path::Path, time::Duration};

use formwork_api::{ClusterId, node::snapshots::Bucket, snapshot::SnapshotId};
use formwork_client::reqwest::{self, Body, Certificate, Client, Response, header::CONTENT_LENGTH};
use rusty_s3::{Credentials, S3Action, UrlStyle, actions::ListObjectsV2};
use tokio_util::io::ReaderStream;

/// For how long a request may begin after it was signed.
const VALIDITY: Duration = Duration::from_secs(900);
const PATIENCE: Duration = Duration::from_secs(20);
/// For a snapshot's whole way there or back.
const TRANSFER_TIME: Duration = Duration::from_secs(3600);
/// Of a thousand objects each.
const MOST_PAGES: usize = 100;

/// It never holds a request's URL, which is signed.
#[derive(Debug, thiserror::Error)]
#[error("the bucket {bucket} at {endpoint} {fault}")]
pub struct Error {
    bucket: String,
    endpoint: String,
    fault: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub cluster_id: ClusterId,
    pub install: u64,
    pub id: SnapshotId,
    pub size: u64,
}

impl Object {
    fn at(path: &str, size: u64) -> Option<Self> {
        let [cluster, install, name] = path.split('/').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            cluster_id: cluster.parse().ok()?,
            install: install.parse().ok()?,
            id: SnapshotId::of_file(name)?,
            size,
        })
    }
}

pub struct S3 {
    settings: Bucket,
    bucket: rusty_s3::Bucket,
    credentials: Credentials,
    client: Client,
}

fn failure(settings: &Bucket, fault: String) -> Error {
    Error { bucket: settings.name.clone(), endpoint: settings.endpoint.clone(), fault }
}

fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error).to_string()
}

impl S3 {
    /// `builder` may name a proxy.
    pub fn new(settings: &Bucket, builder: reqwest::ClientBuilder) -> Result<Self, Error> {
        let unusable = |why: String| failure(settings, format!("cannot be used: {why}"));
        let endpoint = format!("{}/", settings.endpoint).parse().map_err(|_| unusable("that is no URL".into()))?;
        let bucket = rusty_s3::Bucket::new(endpoint, UrlStyle::Path, settings.name.clone(), settings.region.clone());
        let authorities = settings.ca.as_ref().map(|pem| Certificate::from_pem_bundle(pem.as_bytes())).transpose();
        let client = authorities.and_then(|authorities| match authorities {
            Some(authorities) => builder.tls_certs_only(authorities).build(),
            None => builder.build(),
        });
        Ok(Self {
            bucket: bucket.map_err(|error| unusable(error.to_string()))?,
            credentials: Credentials::new(&settings.access_key, &settings.secret_key),
            client: client.map_err(|error| unusable(root_cause(error)))?,
            settings: settings.clone(),
        })
    }

    fn key(&self, object: &Object) -> String {
        format!("{}{}/{}/{}", self.settings.prefix, object.cluster_id, object.install, object.id.file_name())
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        failure(&self.settings, format!("cannot be reached: {}", root_cause(error)))
    }

    async fn send(&self, request: reqwest::RequestBuilder, patience: Duration) -> Result<Response, Error> {
        let response = request.timeout(patience).send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // The rest of the answer may repeat the access key and what was signed.
        let answer = response.text().await.unwrap_or_default();
        let code = answer.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
        Err(failure(&self.settings, format!("answers {status} {code:.64}").trim_end().into()))
    }

    /// The snapshots of one cluster, or of all.
    pub async fn list(&self, cluster: Option<ClusterId>) -> Result<Vec<Object>, Error> {
        let prefix = &self.settings.prefix;
        let mut objects = Vec::new();
        let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
        action.with_prefix(format!("{prefix}{}", cluster.map(|id| format!("{id}/")).unwrap_or_default()));
        for _ in 0..MOST_PAGES {
            let response = self.send(self.client.get(action.sign(VALIDITY)), PATIENCE).await?;
            let text = response.text().await.map_err(|error| self.unreachable(error))?;
            let page = ListObjectsV2::parse_response(&text);
            let page = page.map_err(|_| failure(&self.settings, "does not answer as S3 does".into()))?;
            let found = page.contents.iter().filter_map(|it| Object::at(it.key.strip_prefix(prefix)?, it.size?));
            objects.extend(found);
            match page.next_continuation_token {
                Some(token) => action.with_continuation_token(token),
                None => return Ok(objects),
            }
        }
        Err(failure(&self.settings, "holds too many objects: give the snapshots a prefix of their own".into()))
    }

    pub async fn put(&self, object: &Object, file: &Path) -> Result<(), Error> {
        let opened = tokio::fs::File::open(file).await;
        let opened = opened.map_err(|error| failure(&self.settings, format!("cannot be sent the file: {error}")))?;
        let url = self.bucket.put_object(Some(&self.credentials), &self.key(object)).sign(VALIDITY);
        let body = Body::wrap_stream(ReaderStream::with_capacity(opened, 1 << 18));
        self.send(self.client.put(url).header(CONTENT_LENGTH, object.size).body(body), TRANSFER_TIME).await.map(drop)
    }

    pub async fn get(&self, object: &Object) -> Result<Response, Error> {
        let url = self.bucket.get_object(Some(&self.credentials), &self.key(object)).sign(VALIDITY);
        self.send(self.client.get(url), TRANSFER_TIME).await
    }

    pub async fn delete(&self, object: &Object) -> Result<(), Error> {
        let url = self.bucket.delete_object(Some(&self.credentials), &self.key(object)).sign(VALIDITY);
        self.send(self.client.delete(url), PATIENCE).await.map(drop)
    }
}
