//! A tree as a typed value, such as a definition. The type's schema says what each text means, and which short forms there are.

use std::{
    env,
    path::{Path, PathBuf},
};

use formwork_core::{Problems, yaml};
use formwork_server::schema::{Checker, Schema};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Places,
    tree::{Content, Fractions, Node, Remark, boolean},
};
use crate::files::read_text;

/// The value, as far as it can be read. Where each of its fields was written goes into `places`.
pub fn read<T: JsonSchema + DeserializeOwned + 'static>(
    root: &Node,
    places: &mut Places,
    problems: &mut Vec<Remark>,
) -> Option<T> {
    let schema = Schema::of::<T>();
    let mut found = Problems::default();
    let mut value = Typer { places, problems: &mut found }.value(root, schema, "");
    let readable = Checker { problems: &mut found, reject_unknown_fields: true }.check(schema, &mut value, "");
    let typed = if readable { serde_json::from_value(value).ok() } else { None };
    if typed.is_none() && found.is_empty() {
        found.malformed("", "this does not have the shape of a cluster.yaml");
    }
    problems.extend(found.iter().map(|it| places.remark(&it.field, &it.message)));
    typed
}

/// The path that a value names, which is relative to the file that it is in.
pub fn path_in(node: &Node) -> PathBuf {
    let typed = node.text().unwrap_or_default();
    match typed.strip_prefix("~/").zip(env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => node.place.file.parent().unwrap_or(Path::new("")).join(typed),
    }
}

struct Typer<'a> {
    places: &'a mut Places,
    problems: &'a mut Problems,
}

impl Typer<'_> {
    /// What cannot be given the schema's type is left as it is, for the checker to name.
    fn value(&mut self, node: &Node, schema: &Schema, path: &str) -> Value {
        self.places.note(path, &node.place);
        match (schema.kind.as_deref(), &node.content) {
            (_, Content::Null) => Value::Null,
            (Some("array"), _) => {
                let items = node.items().into_iter().enumerate();
                items.map(|(index, item)| self.value(&item, schema.items(), &format!("{path}[{index}]"))).collect()
            }
            (Some("string"), Content::Text { text, .. }) => text.as_str().into(),
            (Some("string"), Content::Map(_)) => self.text_of(node, schema, path),
            (Some("integer"), Content::Text { text, .. }) => {
                text.trim().parse::<i64>().map_or_else(|_| text.as_str().into(), Value::from)
            }
            (Some("boolean"), Content::Text { text, .. }) => boolean(text).map_or(text.as_str().into(), Value::from),
            (Some("object"), Content::Text { .. }) => match schema.shorthand.as_deref() {
                Some(key) => self.value(&node.with_map([(key, Some(node.clone()))]), schema, path),
                None => node.guessed(),
            },
            (Some("object"), Content::Map(fields)) => {
                let field = |(key, value): &(String, Node)| {
                    let inner = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                    let rule = schema.property(key).unwrap_or(schema.other_properties());
                    let is_free_text = schema.is_map_of_text();
                    let typed = match self.value(value, rule, &inner) {
                        Value::Null if is_free_text => "".into(),
                        other if is_free_text && !other.is_string() => {
                            self.problems.malformed(&inner, "must be text");
                            "".into()
                        }
                        other => other,
                    };
                    (key.clone(), typed)
                };
                // Keys that start with `x-` are a place for anchors.
                fields.iter().filter(|(key, _)| !(path.is_empty() && key.starts_with("x-"))).map(field).collect()
            }
            _ => {
                node.fields()
                    .iter()
                    .for_each(|(key, it)| drop(self.value(it, Schema::any(), &format!("{path}.{key}"))));
                node.guessed_with(if path.starts_with("kubernetes.") {
                    Fractions::AreNumbers
                } else {
                    Fractions::AreText
                })
            }
        }
    }

    /// Any text may be `{file: PATH}`, and text that is a document may be written as YAML.
    fn text_of(&mut self, node: &Node, schema: &Schema, path: &str) -> Value {
        let text = match (node.get("file").filter(|_| node.fields().len() == 1), schema.document.as_deref()) {
            (Some(file), _) => read_text(&path_in(file)).map_err(|error| format!("{error:#}")),
            (None, Some("yaml")) => yaml::to_string(&node.guessed()).map_err(|error| error.to_string()),
            (None, Some(_)) => Ok(node.guessed().to_string()),
            (None, None) => Err("must be text, or {file: PATH}".into()),
        };
        text.map_err(|fault| self.problems.malformed(path, fault)).unwrap_or_default().into()
    }
}
