//! Sets of fields, in the `FieldsV1` spelling of `managedFields`.
//!
//! A step of a path is `f:NAME` for an object's member, `k:{"KEY":VALUE}` for an item of a keyed list, and `v:VALUE`
//! for an item of a set.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::{
    Part,
    schema::{OPERATOR, Shape},
};

pub type Path = Vec<String>;
pub type FieldSet = BTreeSet<Path>;

/// The step to one item of a list whose items are owned one by one.
pub fn item_step(list: Shape, item: &Value) -> Option<String> {
    match list {
        Shape::Keyed(key, _) => Some(format!("k:{}", json!({key: item[key]}))),
        Shape::TextSet => Some(format!("v:{item}")),
        _ => None,
    }
}

/// The parts of a value that are owned one by one, or `None` if it is owned as a whole.
fn children(shape: Shape, value: &Value) -> Option<Vec<(String, Shape, &Value)>> {
    match (shape, value) {
        (Shape::Record(_) | Shape::TextMap | Shape::Free, Value::Object(members)) => Some(
            members
                .iter()
                .filter_map(|(name, value)| Some((format!("f:{name}"), shape.member(name)?, value)))
                .collect(),
        ),
        (Shape::Keyed(..) | Shape::TextSet, Value::Array(items)) => {
            items.iter().map(|item| Some((item_step(shape, item)?, shape.item()?, item))).collect()
        }
        _ => None,
    }
}

/// A place in a document.
struct Node<'a> {
    /// The value, where it is owned as a whole.
    leaf: Option<&'a Value>,
    /// Whether an apply that holds this place owns it. A declared field that only leads to others is not owned.
    claimed: bool,
}

/// Whether a write to `part` can own this path. The server's own metadata has no owner.
fn is_ownable(path: &[String], part: Part) -> bool {
    let steps: Vec<&str> = path.iter().take(2).map(String::as_str).collect();
    match steps[..] {
        ["f:status", ..] => part == Part::Status,
        ["f:spec", ..]
        | ["f:metadata", "f:labels" | "f:annotations" | "f:finalizers" | "f:ownerReferences" | "f:generateName"] => {
            part == Part::Main
        }
        _ => false,
    }
}

fn nodes(document: &Value, part: Part) -> BTreeMap<Path, Node<'_>> {
    let mut found = BTreeMap::new();
    let mut pending = vec![(Path::new(), OPERATOR, document, true)];
    while let Some((path, shape, value, declared)) = pending.pop() {
        let ownable = is_ownable(&path, part);
        if !ownable && !path.is_empty() && path != ["f:metadata"] {
            continue;
        }
        let children = children(shape, value);
        let leaf = children.is_none().then_some(value);
        let claimed = leaf.is_some() || !declared || value.as_object().is_some_and(Map::is_empty);
        for (step, child_shape, child) in children.unwrap_or_default() {
            pending.push(([&path[..], &[step]].concat(), child_shape, child, matches!(shape, Shape::Record(_))));
        }
        if ownable {
            found.insert(path, Node { leaf, claimed });
        }
    }
    found
}

/// The fields that applying `document` to `part` owns.
pub fn claimed_by(document: &Value, part: Part) -> FieldSet {
    nodes(document, part).into_iter().filter(|(_, node)| node.claimed).map(|(path, _)| path).collect()
}

pub struct Difference {
    /// Added or altered.
    pub written: FieldSet,
    pub removed: FieldSet,
}

pub fn difference(old: &Value, new: &Value, part: Part) -> Difference {
    let old = nodes(old, part);
    let new = nodes(new, part);
    let written = new.iter().filter(|(path, node)| old.get(*path).is_none_or(|old| old.leaf != node.leaf));
    Difference {
        written: written.map(|(path, _)| path.clone()).collect(),
        removed: old.into_keys().filter(|path| !new.contains_key(path)).collect(),
    }
}

pub fn to_tree(set: &FieldSet) -> Value {
    let mut tree = json!({});
    // In sorted order, a path that leads to others comes just before them.
    let mut paths = set.iter().peekable();
    while let Some(path) = paths.next() {
        let node = path.iter().fold(&mut tree, |node, step| &mut node[step]);
        *node = if paths.peek().is_some_and(|next| next.starts_with(path)) { json!({".": {}}) } else { json!({}) };
    }
    tree
}

pub fn from_tree(tree: &Value) -> Option<FieldSet> {
    let mut set = FieldSet::new();
    let mut pending = vec![(Path::new(), tree)];
    while let Some((path, node)) = pending.pop() {
        let members = node.as_object()?;
        for (step, child) in members.iter().filter(|(step, _)| *step != ".") {
            if !["f:", "k:", "v:", "i:"].iter().any(|kind| step.starts_with(kind)) {
                return None;
            }
            pending.push(([&path[..], std::slice::from_ref(step)].concat(), child));
        }
        if !path.is_empty() && (members.is_empty() || members.contains_key(".")) {
            set.insert(path);
        }
    }
    Some(set)
}
