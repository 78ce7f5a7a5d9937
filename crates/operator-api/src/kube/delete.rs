//! Deleting objects, and the finalizers that hold that up.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Failure, GROUP, RESOURCE, Request,
    body::Body,
    failure::Problem,
    list::ListOptions,
    set_member,
    validate::texts,
    write::{check_dry_run, require_same},
};
use crate::objects::{Operators, stamp};

/// A garbage collector would remove these at once, since nothing here depends on an operator.
pub(super) const COLLECTOR_FINALIZERS: [&str; 2] = ["orphan", "foregroundDeletion"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DeleteOptions {
    kind: Option<String>,
    dry_run: Option<Vec<String>>,
    preconditions: Option<Preconditions>,
    propagation_policy: Option<String>,
    orphan_dependents: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preconditions {
    uid: Option<String>,
    resource_version: Option<String>,
}

impl DeleteOptions {
    /// The options, from the body and the query, and whether either asks for a dry run.
    pub fn parse(request: &Request) -> Result<(Self, bool), Failure> {
        let unreadable = |why: String| Failure::BadRequest(format!("the body is not a DeleteOptions: {why}"));
        let body = if request.body.is_empty() { json!({}) } else { Body::of(request)?.value };
        let mut options = Option::<Self>::deserialize(body).map_err(|e| unreadable(e.to_string()))?.unwrap_or_default();
        if let Some(kind) = options.kind.as_ref().filter(|kind| !kind.is_empty() && *kind != "DeleteOptions") {
            return Err(unreadable(format!("its kind is {kind:.60?}")));
        }
        let query = request.query;
        query.number::<i64>("gracePeriodSeconds")?;
        let given = |name| query.all(name).next().map(str::to_owned);
        let policy = options.propagation_policy.take().or_else(|| given("propagationPolicy"));
        let preconditions = options.preconditions.get_or_insert_default();
        preconditions.uid = preconditions.uid.take().or_else(|| given("uid"));

        let mut causes = Vec::new();
        let directives = options.dry_run.iter().flatten().map(String::as_str).chain(query.all("dryRun"));
        let dry_run = check_dry_run(directives, &mut causes);
        if let Some(policy) = policy {
            if !["Foreground", "Background", "Orphan"].contains(&policy.as_str()) {
                causes.push(Problem::Unsupported.at("propagationPolicy", "use Foreground, Background or Orphan"));
            }
            if options.orphan_dependents.or(query.flag("orphanDependents")).is_some() {
                causes.push(Problem::Invalid.at("propagationPolicy", "it cannot go with orphanDependents"));
            }
        }
        Failure::invalid_options("DeleteOptions", causes)?;
        Ok((options, dry_run))
    }
}

fn identity_of(object: &Value) -> Value {
    let metadata = json!({"name": object["metadata"]["name"], "uid": object["metadata"]["uid"]});
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata})
}

impl Operators {
    /// Answers with a `Status`, or with the object if finalizers keep it.
    pub(super) fn delete(&mut self, name: &str, options: &DeleteOptions, now: Timestamp) -> Result<Value, Failure> {
        let mut object = self.live(name)?;
        let Preconditions { uid, resource_version } = options.preconditions.clone().unwrap_or_default();
        require_same(&object, "uid", uid.as_deref())?;
        require_same(&object, "resourceVersion", resource_version.as_deref())?;

        let metadata = &mut object["metadata"];
        let holding = metadata.get("finalizers").into_iter().flat_map(texts);
        let holding: Vec<&str> = holding.filter(|finalizer| !COLLECTOR_FINALIZERS.contains(finalizer)).collect();
        if holding.is_empty() {
            self.commit(name, None, now);
            let details = json!({"name": name, "group": GROUP, "kind": RESOURCE, "uid": metadata["uid"]});
            return Ok(
                json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details}),
            );
        }
        let holding = json!(holding);
        set_member(metadata, "finalizers", Some(&holding));
        if metadata.get("deletionTimestamp").is_none() {
            metadata["deletionTimestamp"] = stamp(now).into();
            metadata["deletionGracePeriodSeconds"] = 0.into();
            metadata["generation"] = (metadata["generation"].as_u64().unwrap_or_default() + 1).into();
        }
        Ok(self.put(name, object, &[], now))
    }

    /// Answers with the list of the objects as they were or, if that would be large, of what names each.
    pub(super) fn delete_all(
        &mut self,
        which: &ListOptions,
        options: &DeleteOptions,
        now: Timestamp,
    ) -> Result<Value, Failure> {
        let page = self.page(which)?;
        let is_large = page.is_large();
        let mut list = page.head.clone();
        let mut items = Vec::new();
        for item in page.into_items() {
            match self.delete(item["metadata"]["name"].as_str().unwrap_or_default(), options, now) {
                Ok(_) | Err(Failure::NotFound(_)) => {}
                Err(other) => return Err(other),
            }
            items.push(if is_large { identity_of(&item) } else { item });
        }
        list["items"] = items.into();
        Ok(list)
    }
}
