//! A tree as a [`Definition`]. The definition's schema says what each text means, and which short forms there are.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

use formwork_api::definition::Definition;
use formwork_core::{Problems, yaml};
use formwork_server::schema::{Checker, Schema};
use serde_json::Value;

use super::tree::{Content, Node, Place, Remark, boolean};
use crate::files::read_text;

/// Where each field of a definition was written.
pub struct Places(HashMap<String, Place>, Place);

impl Places {
    /// A field that was not written is put down to the nearest one around it that was.
    pub fn remark(&self, field: &str, message: &str) -> Remark {
        let ends = field.char_indices().filter(|(_, c)| matches!(c, '.' | '[')).map(|(end, _)| end);
        let mut around = ends.chain([field.len()]).rev().filter_map(|end| Some((end, self.0.get(&field[..end])?)));
        match around.next() {
            Some((end, place)) if end == field.len() => place.remark(message),
            Some((end, place))
                if field[end..].starts_with('[') || field[..end].ends_with(&place.path) && !place.path.is_empty() =>
            {
                Place { path: format!("{}{}", place.path, &field[end..]), ..place.clone() }.remark(message)
            }
            found => Place { path: field.into(), ..found.map_or(&self.1, |(_, place)| place).clone() }.remark(message),
        }
    }
}

/// The definition, as far as it can be read.
pub fn definition(root: &Node, problems: &mut Vec<Remark>) -> (Option<Definition>, Places) {
    let (schema, mut found) = (Schema::of::<Definition>(), Problems::default());
    let mut typer = Typer { places: Places(HashMap::new(), root.place.clone()), problems: &mut found };
    let mut value = typer.value(root, schema, "");
    let places = typer.places;
    let readable = Checker { problems: &mut found, reject_unknown_fields: true }.check(schema, &mut value, "");
    let definition = serde_json::from_value(value).ok().filter(|_| readable);
    if definition.is_none() && found.is_empty() {
        found.malformed("", "this does not have the shape of a cluster.yaml");
    }
    problems.extend(found.iter().map(|it| places.remark(&it.field, &it.message)));
    (definition, places)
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
    places: Places,
    problems: &'a mut Problems,
}

impl Typer<'_> {
    /// What cannot be given the schema's type is left as it is, for the checker to name.
    fn value(&mut self, node: &Node, schema: &Schema, path: &str) -> Value {
        self.places.0.insert(path.into(), node.place.clone());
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
                node.guessed()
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
