//! Ignition's rules for laying one config over another.
//!
//! Fields merge one by one, and the child wins. Entries of a list are matched by their key and merged; the others are
//! appended. Files, directories and links share one set of keys, so a child's link replaces a parent's file.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::items;

/// Lists that share one set of keys, by the name of the object that holds them.
const RIVALS: &[(&str, &[&str])] =
    &[("storage", &["files", "directories", "links"]), ("kernelArguments", &["shouldExist", "shouldNotExist"])];

/// What makes two entries of `list` the same entry. `None` for a list that may repeat itself.
pub(super) fn key(list: &str, entry: &Value) -> Option<String> {
    let field = match list {
        "append" | "options" | "mountOptions" | "openOptions" => return None,
        "files" | "directories" | "links" => "path",
        "disks" | "filesystems" => "device",
        "merge" | "certificateAuthorities" => "source",
        "tang" => "url",
        "partitions" if entry["number"].as_u64().is_some_and(|number| number != 0) => "number",
        "partitions" => "label",
        _ => "name",
    };
    let value = if entry.is_object() { entry.get(field)? } else { entry };
    Some(value.to_string())
}

/// `name` is the field that holds both values.
pub(super) fn merge(parent: &mut Value, child: &Value, name: &str) {
    match (parent, child) {
        (_, Value::Null) => {}
        (Value::Object(parent), Value::Object(child)) => {
            let rivals = RIVALS.iter().find(|(holder, _)| *holder == name).map_or(&[][..], |(_, lists)| lists);
            for (field, value) in child {
                if rivals.contains(&field.as_str()) {
                    let taken: HashSet<_> = items(value).iter().map(|entry| key(field, entry)).collect();
                    for rival in rivals.iter().filter(|rival| *rival != field) {
                        if let Some(Value::Array(entries)) = parent.get_mut(*rival) {
                            entries.retain(|entry| !taken.contains(&key(rival, entry)));
                        }
                    }
                }
                if !value.is_null() {
                    merge(parent.entry(field).or_insert(Value::Null), value, field);
                }
            }
        }
        (Value::Array(parent), Value::Array(child)) => merge_list(parent, child, name),
        (parent, child) => *parent = child.clone(),
    }
}

fn merge_list(parent: &mut Vec<Value>, child: &[Value], name: &str) {
    let places: HashMap<String, usize> =
        parent.iter().enumerate().filter_map(|(place, entry)| Some((key(name, entry)?, place))).collect();
    for entry in child {
        match key(name, entry).and_then(|key| places.get(&key)) {
            // A header without a value takes the parent's away.
            Some(&place) if name == "httpHeaders" && entry["value"].is_null() => parent[place] = Value::Null,
            Some(&place) => merge(&mut parent[place], entry, name),
            None => parent.push(entry.clone()),
        }
    }
    parent.retain(|entry| !entry.is_null());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(mut parent: Value, child: Value) -> Value {
        merge(&mut parent, &child, "");
        parent
    }

    #[test]
    fn entries_with_one_key_merge_field_by_field() {
        let users = |users: Value| json!({"passwd": {"users": users}});
        assert_eq!(
            merged(
                users(json!([{"name": "core", "passwordHash": "!", "sshAuthorizedKeys": ["a", "b"]}])),
                users(json!([{"name": "ops"}, {"name": "core", "passwordHash": "x", "sshAuthorizedKeys": ["b", "c"]}])),
            ),
            users(
                json!([{"name": "core", "passwordHash": "x", "sshAuthorizedKeys": ["a", "b", "c"]}, {"name": "ops"}])
            )
        );
    }

    #[test]
    fn a_link_replaces_a_file_and_appends_repeat() {
        let appended = json!({"path": "/b", "append": [{"source": "data:,x"}]});
        assert_eq!(
            merged(
                json!({"storage": {"files": [{"path": "/a"}, appended]}}),
                json!({"storage": {"links": [{"path": "/a", "target": "/b"}], "files": [appended]}}),
            ),
            json!({"storage": {
                "files": [{"path": "/b", "append": [{"source": "data:,x"}, {"source": "data:,x"}]}],
                "links": [{"path": "/a", "target": "/b"}],
            }})
        );
    }

    #[test]
    fn partitions_match_by_number_then_label_and_null_changes_nothing() {
        let disk = |partitions: Value| json!({"disks": [{"device": "/dev/sda", "partitions": partitions}]});
        assert_eq!(
            merged(
                disk(json!([{"number": 4, "sizeMiB": 1}, {"label": "var", "sizeMiB": 2}])),
                disk(json!([{"number": 0, "label": "var", "sizeMiB": 3}, {"number": 4, "sizeMiB": null}])),
            ),
            disk(json!([{"number": 4, "sizeMiB": 1}, {"label": "var", "sizeMiB": 3, "number": 0}]))
        );
    }

    #[test]
    fn a_header_without_a_value_is_removed() {
        let headers = |headers: Value| json!({"merge": [{"source": "http://a/", "httpHeaders": headers}]});
        assert_eq!(
            merged(headers(json!([{"name": "A", "value": "1"}])), headers(json!([{"name": "A"}]))),
            headers(json!([]))
        );
    }
}
