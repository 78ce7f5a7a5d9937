//! The copies of snapshots in a cluster's bucket, as the server lists, reads and deletes them.

use formwork_api::snapshot::SnapshotId;
use formwork_core::model::ClusterState;
use formwork_snapshot::s3::{self, Object, S3};

use crate::error::{Error, Result};

impl From<s3::Error> for Error {
    fn from(error: s3::Error) -> Self {
        Self::conflict(error.to_string())
    }
}

/// The bucket, if the cluster has one, with the snapshots of every cluster in it.
pub async fn open(state: &ClusterState) -> Result<Option<(S3, Vec<Object>)>> {
    let Some(bucket) = state.cluster().snapshot_spec().s3 else { return Ok(None) };
    let s3 = S3::new(&bucket.settings(), formwork_client::http_builder())?;
    let objects = s3.list(None).await?;
    Ok(Some((s3, objects)))
}

/// The cluster's own snapshot with this id, or else another cluster's.
pub async fn find(state: &ClusterState, id: SnapshotId) -> Result<Option<(S3, Object)>> {
    let Some((s3, mut objects)) = open(state).await? else { return Ok(None) };
    objects.retain(|object| object.id == id);
    match (objects.iter().find(|object| object.cluster_id == state.id()), &objects[..]) {
        (Some(object), _) | (None, [object]) => Ok(Some((s3, *object))),
        (None, []) => Ok(None),
        (None, _) => Err(Error::conflict(format!(
            "several clusters have a snapshot {id} in the bucket: download the right one, and restore that file"
        ))),
    }
}
