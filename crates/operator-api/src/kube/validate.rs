//! Holding a document to the schema: dropping what is unknown, and finding everything that is wrong.

use std::collections::BTreeSet;

use formwork_api::operator::StatusCause;
use serde_json::Value;

use super::{
    delete::COLLECTOR_FINALIZERS,
    failure::{PROBLEMS_SHOWN, Problem},
    fields::item_step,
    names::{KEY_RULE, NAME_RULE, VALUE_RULE, is_key, is_label_value, is_name},
    schema::{METADATA, OPERATOR, Shape},
};

const ANNOTATION_BYTES: usize = 256 << 10;

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name:.256}") }
}

/// Drops unknown fields, nulls and empty metadata. Returns a complaint for each unknown field.
pub fn prune(document: &mut Value) -> Vec<String> {
    let mut unknown = Vec::new();
    prune_at(OPERATOR, document, "", &mut unknown);
    drop_empty_metadata(document);
    unknown
}

fn prune_at(shape: Shape, value: &mut Value, path: &str, unknown: &mut Vec<String>) {
    match (shape, value) {
        (Shape::Record(_) | Shape::Atom(_), Value::Object(members)) => members.retain(|name, member| {
            let Some(shape) = shape.member(name) else {
                unknown
                    .extend((unknown.len() < PROBLEMS_SHOWN).then(|| format!("unknown field {:?}", join(path, name))));
                return false;
            };
            prune_at(shape, member, &join(path, name), unknown);
            !member.is_null() || matches!(shape, Shape::Free)
        }),
        (Shape::TextMap, Value::Object(members)) => {
            members.values_mut().filter(|member| member.is_null()).for_each(|member| *member = "".into());
        }
        (Shape::List(shape) | Shape::Keyed(_, shape), Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                prune_at(*shape, item, &format!("{path}[{index}]"), unknown);
            }
        }
        _ => {}
    }
}

pub fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(serde_json::Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

fn drop_empty_metadata(document: &mut Value) {
    if let Some(metadata) = document.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, value| !(is_empty(value) || *value == ""));
    }
}

/// RFC 3339, which is narrower than what `jiff` reads.
fn is_time(text: &str) -> bool {
    let fits = |text: &str, mask: &str| {
        let fits = |(have, want): (u8, u8)| if want == b'0' { have.is_ascii_digit() } else { have == want };
        text.len() == mask.len() && text.bytes().map(|byte| byte.to_ascii_uppercase()).zip(mask.bytes()).all(fits)
    };
    let Some((start, rest)) = text.split_at_checked(19) else { return false };
    let zone = match rest.strip_prefix('.').filter(|digits| digits.starts_with(|c: char| c.is_ascii_digit())) {
        Some(digits) => digits.trim_start_matches(|c: char| c.is_ascii_digit()),
        None => rest,
    };
    fits(start, "0000-00-00T00:00:00")
        && !start.ends_with("60")
        && start.parse::<jiff::civil::DateTime>().is_ok()
        && ["Z", "+00:00", "-00:00"].iter().any(|mask| fits(zone, mask))
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Types,
    /// Also that list items can be told apart.
    Keys,
    /// Also that required fields are there.
    Whole,
}

fn check(shape: Shape, value: &Value, path: &str, depth: Depth, found: &mut Vec<StatusCause>) {
    let (fits, wanted) = match shape {
        Shape::Text => (value.is_string(), "a string"),
        Shape::Time => (value.as_str().is_some_and(is_time), "a time such as 2024-01-02T03:04:05Z"),
        Shape::Integer => (value.is_i64(), "an integer"),
        Shape::Boolean => (value.is_boolean(), "true or false"),
        Shape::Record(_) | Shape::Atom(_) | Shape::TextMap => (value.is_object(), "an object"),
        Shape::Free => (value.is_object() || value.is_null(), "an object"),
        Shape::List(_) | Shape::Keyed(..) | Shape::TextSet => (value.is_array(), "a list"),
    };
    if found.len() >= PROBLEMS_SHOWN {
        return;
    }
    if !fits {
        return found.push(Problem::WrongType.at(path, format!("must be {wanted}, not {:.60}", value.to_string())));
    }
    for field in shape.fields().iter().filter(|field| depth == Depth::Whole && field.required) {
        found.extend(value.get(field.name).is_none().then(|| Problem::Required.at(join(path, field.name), "")));
    }
    for (name, member) in value.as_object().into_iter().flatten().filter(|_| !matches!(shape, Shape::Free)) {
        shape.member(name).into_iter().for_each(|shape| check(shape, member, &join(path, name), depth, found));
    }
    let mut seen = BTreeSet::new();
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        let path = format!("{path}[{index}]");
        shape.item().into_iter().for_each(|shape| check(shape, item, &path, depth, found));
        let Shape::Keyed(key, _) = shape else { continue };
        match item.get(key) {
            None if depth == Depth::Keys => found.push(Problem::Required.at(join(&path, key), "")),
            Some(value) if depth != Depth::Types && !seen.insert(item_step(shape, item)) => {
                found.push(Problem::Duplicate.at(path, format!("an earlier item has {key} {:.60}", value.to_string())));
            }
            _ => {}
        }
    }
}

fn checked(shape: Shape, value: &Value, path: &str, depth: Depth) -> Vec<StatusCause> {
    let mut found = Vec::new();
    check(shape, value, path, depth, &mut found);
    found
}

/// What is wrong with a whole object.
pub fn shape(document: &Value) -> Vec<StatusCause> {
    checked(OPERATOR, document, "", Depth::Whole)
}

/// What keeps a part of an object from being merged.
pub fn partial_shape(document: &Value) -> Vec<StatusCause> {
    checked(OPERATOR, document, "", Depth::Keys)
}

/// The values of the wrong type in an object's metadata, which make the object unreadable rather than invalid.
pub fn metadata_types(document: &Value) -> Vec<StatusCause> {
    document.get("metadata").map(|value| checked(METADATA, value, "metadata", Depth::Types)).unwrap_or_default()
}

pub fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// A warning for each new finalizer without a domain, which another writer might also choose.
pub fn unqualified_finalizers(before: &Value, after: &Value) -> Vec<String> {
    let known: BTreeSet<&str> = texts(&before["metadata"]["finalizers"]).chain(COLLECTOR_FINALIZERS).collect();
    let new = texts(&after["metadata"]["finalizers"]).filter(|name| !name.contains('/') && !known.contains(name));
    new.map(|name| format!("metadata.finalizers: {name:?} has no prefix such as example.com/")).collect()
}

/// What is wrong with names, labels, annotations, finalizers and owners.
pub fn metadata(metadata: &Value) -> Vec<StatusCause> {
    let mut found = Vec::new();
    let mut spelling = |field: &str, text: &str, fine: bool, rule: &str| {
        found.extend((!fine).then(|| Problem::Invalid.at(format!("metadata.{field}"), format!("{text:.300?} {rule}"))));
    };
    let pairs = |field: &str| {
        let members = metadata[field].as_object().into_iter().flatten();
        members.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
    };
    let name = metadata["name"].as_str().unwrap_or_default();
    spelling("name", name, name.is_empty() || is_name(name), NAME_RULE);
    if let Some(prefix) = metadata["generateName"].as_str() {
        let whole = prefix.strip_suffix('-').map_or_else(|| prefix.to_owned(), |start| format!("{start}a"));
        spelling("generateName", prefix, is_name(&whole), NAME_RULE);
    }
    for (key, value) in pairs("labels") {
        spelling("labels", key, is_key(key), KEY_RULE);
        spelling("labels", value, is_label_value(value), VALUE_RULE);
    }
    for (key, _) in pairs("annotations") {
        spelling("annotations", key, is_key(&key.to_ascii_lowercase()), KEY_RULE);
    }
    for finalizer in texts(&metadata["finalizers"]) {
        spelling("finalizers", finalizer, is_key(finalizer), KEY_RULE);
    }

    if name.is_empty() {
        found.push(Problem::Required.at("metadata.name", "give a name or a generateName"));
    }
    if pairs("annotations").map(|(key, value)| key.len() + value.len()).sum::<usize>() > ANNOTATION_BYTES {
        found.push(Problem::TooLong.at("metadata.annotations", format!("at most {ANNOTATION_BYTES} bytes in all")));
    }
    if COLLECTOR_FINALIZERS.iter().all(|one| texts(&metadata["finalizers"]).any(|each| each == *one)) {
        found.push(Problem::Invalid.at("metadata.finalizers", "orphan and foregroundDeletion exclude each other"));
    }
    let owners = || metadata["ownerReferences"].as_array().into_iter().flatten();
    for field in ["apiVersion", "kind", "name", "uid"] {
        if owners().any(|owner| owner[field].as_str().is_none_or(str::is_empty)) {
            found.push(Problem::Invalid.at(format!("metadata.ownerReferences.{field}"), "must not be empty"));
        }
    }
    if owners().filter(|owner| owner["controller"] == true).count() > 1 {
        found.push(Problem::Invalid.at("metadata.ownerReferences", "only one owner can be the controller"));
    }
    found
}
