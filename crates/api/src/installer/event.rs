//! Events.

use super::Time;
use crate::{
    ClusterId, HostId, InfraEnvId, RequestId,
    vocabulary::{EventCategory, Severity},
};

reply! {
    Event {
        severity: Severity,
        message: String,
        event_time: Time,
        ..
        name: String,
        category: Option<EventCategory>,
        cluster_id: Option<ClusterId>,
        infra_env_id: Option<InfraEnvId>,
        host_id: Option<HostId>,
        request_id: Option<RequestId>,
        /// Who made the change: a token's name, `infra-env/ID` or `host/ID`. Absent if the server did.
        actor: String,
        /// JSON.
        props: String,
    }
}
