//! Server-side apply: merge what a manager wants, drop what it no longer wants and nobody else owns, and refuse to
//! change what others own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use formwork_api::operator::StatusCause;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Failure, Part,
    failure::PROBLEMS_SHOWN,
    fields::{self, FieldSet, Path, item_step},
    managers::{Managers, Writer},
    schema::{OPERATOR, Shape},
    set_member,
    validate::is_empty,
};
use crate::objects::stamp;

/// Where client-side `kubectl apply` remembers what it sent.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The object that results, with its `managedFields`. `wanted` fits the schema.
pub fn apply(live: &Value, wanted: &Value, writer: &Writer, force: bool, now: Timestamp) -> Result<Value, Failure> {
    let part = writer.part;
    let mut managers = Managers::of(live).unwrap_or_default();
    if managers.0.is_empty() {
        for part in [Part::Main, Part::Status] {
            managers.update(&Value::Null, live, "before-first-apply", part, now);
        }
    }
    let claimed = fields::claimed_by(wanted, part);
    let last = std::mem::replace(&mut managers.get_or_add(writer).owned, claimed.clone());

    let mut rest = live.clone();
    let kept = managers.0.iter().flat_map(|manager| manager.owned.iter().cloned()).collect();
    Pruning { last: &last, kept: &kept }.prune(OPERATOR, &mut rest, &mut Path::new());
    let mut object = merge(OPERATOR, &rest, wanted);

    let change = fields::difference(live, &object, part);
    let last_applied = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last_applied = last_applied.filter(|_| writer.name == "kubectl" && part == Part::Main);
    if !force {
        let inherited = last_applied.map(|text| unchanged_since(text, live)).unwrap_or_default();
        let contested = change.written.difference(&inherited).cloned().collect();
        refuse_conflicts(&managers, writer, &contested)?;
    }
    if last_applied.is_some() {
        let mut remembered = wanted.clone();
        if let Some(annotations) = remembered["metadata"].get_mut("annotations") {
            set_member(annotations, LAST_APPLIED, None);
        }
        object["metadata"]["annotations"][LAST_APPLIED] = format!("{remembered}\n").into();
    }

    managers.disown(&change);
    let manager = managers.get_or_add(writer);
    if claimed != last || !change.written.is_empty() || !change.removed.is_empty() {
        manager.time = Some(stamp(now));
    }
    manager.owned = claimed;
    managers.write_to(&mut object);
    Ok(object)
}

/// What a client-side apply set and nobody has changed. kubectl may take these over when it turns to the server.
fn unchanged_since(last_applied: &str, live: &Value) -> FieldSet {
    let applied: Value = serde_json::from_str(last_applied).unwrap_or_default();
    if super::body::check_size(&applied).is_err() {
        return FieldSet::new();
    }
    let change = fields::difference(&applied, live, Part::Main);
    let mut unchanged = fields::claimed_by(&applied, Part::Main);
    unchanged.retain(|path| !change.written.contains(path) && !change.removed.contains(path));
    unchanged
}

fn refuse_conflicts(managers: &Managers, applier: &Writer, contested: &FieldSet) -> Result<(), Failure> {
    let others = managers.0.iter().filter(|manager| manager.writer != *applier);
    let causes = others.flat_map(|manager| {
        manager.owned.intersection(contested).map(|path| StatusCause {
            reason: "FieldManagerConflict".to_owned(),
            message: format!("conflict with {:?}", manager.writer.name),
            field: path.iter().map(|step| spell(step)).collect(),
        })
    });
    let causes: Vec<StatusCause> = causes.take(PROBLEMS_SHOWN).collect();
    if causes.is_empty() { Ok(()) } else { Err(Failure::Owned(causes)) }
}

/// A step as people read it: `.name`, `[type="Available"]` or `[="value"]`.
fn spell(step: &str) -> String {
    match step.split_once(':') {
        Some(("f", name)) => format!(".{name}"),
        Some(("k", keys)) => {
            let keys: BTreeMap<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            keys.iter().map(|(key, value)| format!("[{key}={value}]")).collect()
        }
        other => format!("[={}]", other.map_or(step, |(_, value)| value)),
    }
}

fn merge(shape: Shape, live: &Value, wanted: &Value) -> Value {
    match (shape, live, wanted) {
        (Shape::Record(_) | Shape::TextMap | Shape::Free, Value::Object(live), Value::Object(wanted)) => {
            let mut merged = live.clone();
            for (name, member) in wanted {
                let both = shape.member(name).zip(live.get(name));
                merged.insert(
                    name.clone(),
                    both.map_or_else(|| member.clone(), |(shape, old)| merge(shape, old, member)),
                );
            }
            merged.into()
        }
        (Shape::Keyed(..) | Shape::TextSet, Value::Array(live), Value::Array(wanted)) => {
            merge_items(shape, live, wanted).into()
        }
        _ => wanted.clone(),
    }
}

/// The wanted items come in their own order. Each of the others stays before the wanted item that it preceded.
fn merge_items(list: Shape, live: &[Value], wanted: &[Value]) -> Vec<Value> {
    let step = |item| item_step(list, item);
    let places: BTreeMap<_, _> = live.iter().enumerate().map(|(place, item)| (step(item), place)).collect();
    let mut pending: BTreeSet<_> = wanted.iter().map(step).collect();
    let mut others: VecDeque<_> = live.iter().enumerate().filter(|(_, item)| !pending.contains(&step(item))).collect();
    let mut shared: VecDeque<usize> = wanted.iter().filter_map(|item| places.get(&step(item)).copied()).collect();

    let mut merged = Vec::new();
    let mut passed = 0;
    for item in wanted.iter().filter(|item| pending.remove(&step(item))) {
        let next_shared = shared.front().copied().filter(|place| *place >= passed).unwrap_or(usize::MAX);
        while let Some((_, other)) = others.pop_front_if(|(place, _)| *place < next_shared) {
            merged.push(other.clone());
        }
        merged.push(match places.get(&step(item)).zip(list.item()) {
            Some((place, shape)) => {
                shared.pop_front();
                passed = passed.max(*place);
                merge(shape, &live[*place], item)
            }
            None => item.clone(),
        });
    }
    merged.extend(others.into_iter().map(|(_, other)| other.clone()));
    merged
}

struct Pruning<'a> {
    /// What the applier owned before.
    last: &'a FieldSet,
    /// What anyone owns now.
    kept: &'a FieldSet,
}

fn reaches(set: &FieldSet, path: &Path) -> bool {
    set.range::<Path, _>(path..).next().is_some_and(|first| first.starts_with(path))
}

impl Pruning<'_> {
    fn prune(&self, shape: Shape, value: &mut Value, path: &mut Path) {
        let mut keep = |step: String, shape: Shape, child: &mut Value, item: bool| {
            path.push(step);
            let mut keep = true;
            if reaches(self.last, path) {
                // An item goes with its last owner, even if others have written to some of its fields.
                let wanted = if item { self.kept.contains(path) } else { reaches(self.kept, path) };
                self.prune(shape, child, path);
                keep = wanted || !(self.last.contains(path) || is_empty(child));
            }
            path.pop();
            keep
        };
        match value {
            Value::Object(members) => members.retain(|name, member| {
                shape.member(name).is_none_or(|shape| keep(format!("f:{name}"), shape, member, false))
            }),
            Value::Array(items) => items.retain_mut(|item| {
                let Some((step, item_shape)) = item_step(shape, item).zip(shape.item()) else { return true };
                let key = if let Shape::Keyed(key, _) = shape { Some((key, json!(item[key]))) } else { None };
                let keep = keep(step, item_shape, item, true);
                key.into_iter().for_each(|(key, value)| set_member(item, key, Some(&value)));
                keep
            }),
            _ => {}
        }
    }
}
