//! JSON patch, with the limits and the leniency that kube-apiserver has.

use json_patch::{AddOperation, PatchOperation};
use serde::Deserialize;
use serde_json::Value;

use super::{
    BODY_LIMIT, Failure,
    body::{DEPTH_LIMIT, Size},
    failure::Problem,
};

const OPERATIONS_LIMIT: usize = 10_000;

pub fn read(patch: &Value) -> Result<Vec<Value>, Failure> {
    match patch.as_array().filter(|operations| operations.iter().all(Value::is_object)) {
        None => Err(Failure::BadRequest("a JSON patch must be a list of operations".to_owned())),
        Some(operations) if operations.len() > OPERATIONS_LIMIT => {
            Err(Failure::TooLarge(format!("a JSON patch may have at most {OPERATIONS_LIMIT} operations")))
        }
        Some(operations) => Ok(operations.clone()),
    }
}

/// A negative index counts from the end of its list.
fn counted_from_the_start(document: &Value, mut operation: Value) -> Value {
    let resolve = |path: &str| {
        let (parent, last) = path.rsplit_once('/')?;
        let back: usize = last.strip_prefix('-')?.parse().ok()?;
        let places = document.pointer(parent)?.as_array()?.len() + usize::from(operation["op"] == "add");
        Some(format!("{parent}/{}", places.checked_sub(back)?))
    };
    if let Some(path) = operation["path"].as_str().and_then(resolve) {
        operation["path"] = path.into();
    }
    operation
}

/// On failure, `document` is half patched and has to be thrown away.
pub fn run(name: &str, document: &mut Value, operations: &[Value]) -> Result<(), Failure> {
    let mut carried = 0;
    for (index, written) in operations.iter().enumerate() {
        let written = &counted_from_the_start(document, written.clone());
        let path = written["path"].as_str().unwrap_or_default();
        let failed = |why: String| {
            let why = format!("operation {index} at {path:.300?} failed: {why}");
            Failure::invalid(name, vec![Problem::Invalid.at("patch", why)])
        };
        let operation = PatchOperation::deserialize(written).map_err(|error| failed(error.to_string()))?;

        // Each copy can double the document, and each move can deepen it, so the limits hold for every step.
        let source = matches!(operation, PatchOperation::Copy(_) | PatchOperation::Move(_))
            .then(|| document.pointer(written["from"].as_str()?));
        let size = Size::of(source.flatten().unwrap_or(&written["value"]));
        carried += size.bytes;
        if carried > 2 * BODY_LIMIT || size.depth + path.matches('/').count() > DEPTH_LIMIT {
            return Err(Failure::TooLarge(format!("operation {index} makes the object too large or too deep")));
        }

        // A missing member of an object reads as null, so it can be tested for and replaced.
        let parent = path.rsplit_once('/').and_then(|(parent, _)| document.pointer(parent));
        let missing = parent.is_some_and(Value::is_object) && document.pointer(path).is_none();
        let operation = match operation {
            PatchOperation::Test(test) if missing && test.value.is_null() => continue,
            PatchOperation::Replace(new) if missing => {
                PatchOperation::Add(AddOperation { path: new.path, value: new.value })
            }
            other => other,
        };
        json_patch::patch_unsafe(document, &[operation]).map_err(|error| failed(error.kind.to_string()))?;
    }
    Ok(())
}
