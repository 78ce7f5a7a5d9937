//! Copies of another cluster's operators.
//!
//! A copy has the original's labels, annotations and status, and a uid and resource version of its own. While the
//! original is out of reach its last status is kept, since that is what a diagnosis needs, and marked as stale.

use formwork_api::operator::{Condition, ConditionStatus};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    kube::{self, Failure, set_member},
    objects::{Entry, Operators, STALE},
    reports::{observed, set_condition},
};

/// The label of every copy.
const MIRRORED: &str = "formwork/mirrored";

impl Entry {
    pub(super) fn is_mirrored(&self) -> bool {
        self.labels().contains_key(MIRRORED)
    }
}

impl Operators {
    fn mirrored_names(&self) -> Vec<String> {
        self.facts().objects.iter().filter(|(_, entry)| entry.is_mirrored()).map(|(name, _)| name.clone()).collect()
    }

    /// Copies one object. One that this API would refuse is an error, and changes nothing.
    pub fn mirror(&mut self, original: &Value, now: Timestamp) -> Result<(), Failure> {
        let metadata = &original["metadata"];
        let name = metadata["name"].as_str().unwrap_or_default();
        let mut copy = json!({
            "metadata": {"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"]},
            "spec": {},
            "status": original["status"],
        });
        kube::admit(&mut copy)?;
        copy["metadata"]["labels"][MIRRORED] = json!("true");

        let live = self.entry(name).map_or_else(|| self.blank(name, now), |entry| entry.value());
        let mut document = live.clone();
        for key in ["labels", "annotations"] {
            set_member(&mut document["metadata"], key, copy["metadata"].get(key));
        }
        set_member(&mut document, "status", copy.get("status"));
        kube::record_own_write(&live, &mut document, now);
        self.put(name, document, &[], now);
        Ok(())
    }

    /// Removes the copies whose originals are gone. Operators from other sources stay.
    pub fn unmirror(&mut self, gone: impl Fn(&str) -> bool, now: Timestamp) {
        for name in self.mirrored_names().iter().filter(|name| gone(name)) {
            self.commit(name, None, now);
        }
    }

    /// Marks every copy as stale, until it is mirrored again.
    pub fn mark_stale(&mut self, why: &str, now: Timestamp) {
        let stale = observed(ConditionStatus::True, "CutOff", why);
        for name in self.mirrored_names() {
            self.edit_status(&name, &[], now, |status| set_condition(status, STALE, &stale, now));
        }
    }

    /// Why and since when some operators are stale, if any is.
    pub fn staleness(&self) -> Option<&Condition> {
        self.statuses().find_map(|(_, status)| status.having(STALE, "True"))
    }
}
