//! Holds a request to its type's JSON schema, noting every problem where serde would stop at the first.
//!
//! It knows the part of JSON Schema that the wire types use. What is wrong is also taken out, so that the rest of the
//! request can still be read and its own problems reported in the same reply.

use std::{any::TypeId, collections::HashMap, sync::LazyLock};

use formwork_core::{
    Problems,
    value::{did_you_mean, pasted, quoted},
};
use parking_lot::RwLock;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value};

/// No list in a request may be longer.
pub const LONGEST_LIST: usize = 1024;

/// A type's schema with nothing left to look up.
pub fn of<T: JsonSchema + 'static>() -> &'static Value {
    static KNOWN: LazyLock<RwLock<HashMap<TypeId, &'static Value>>> = LazyLock::new(RwLock::default);
    if let Some(schema) = KNOWN.read().get(&TypeId::of::<T>()) {
        return schema;
    }
    let generator = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    KNOWN
        .write()
        .entry(TypeId::of::<T>())
        .or_insert_with(|| Box::leak(Box::new(generator.into_root_schema_for::<T>().to_value())))
}

/// The schema of an optional value's content.
pub fn required(schema: &Value) -> &Value {
    schema["anyOf"].as_array().and_then(|choices| choices.first()).unwrap_or(schema)
}

/// The one type, other than null, that a schema allows; nothing if it allows any.
pub fn kind(schema: &Value) -> Option<&str> {
    schema["type"]
        .as_str()
        .or_else(|| schema["type"].as_array()?.iter().filter_map(Value::as_str).find(|kind| *kind != "null"))
}

pub struct Checker<'a> {
    pub problems: &'a mut Problems,
    pub reject_unknown_fields: bool,
}

impl Checker<'_> {
    /// Whether `value` can be read as the type, after what has been mended or taken out.
    pub fn check(&mut self, schema: &Value, value: &mut Value, path: &str) -> bool {
        let schema = required(schema);
        let fault = match (kind(schema), value) {
            (None, _) | (Some("boolean"), Value::Bool(_)) | (Some("number"), Value::Number(_)) => None,
            (Some("object"), Value::Object(fields)) => return self.check_object(schema, fields, path),
            (Some("array"), Value::Array(items)) if items.len() > LONGEST_LIST => {
                Some(format!("has {} items; the most is {LONGEST_LIST}", items.len()))
            }
            (Some("array"), Value::Array(items)) => {
                let mut whole = true;
                for (index, item) in items.iter_mut().enumerate() {
                    whole &= self.check(&schema["items"], item, &format!("{path}[{index}]"));
                }
                return whole;
            }
            (Some("string"), Value::String(text)) => check_text(schema, text),
            (Some("integer"), Value::Number(number)) if number.is_i64() => {
                number.as_i64().and_then(|it| check_integer(schema, it))
            }
            (Some("string"), Value::Number(_)) => Some("must be a string: put it in quotes".into()),
            (Some(kind), _) => {
                Some(format!("must be {} {kind}", if kind.starts_with(['a', 'i', 'o']) { "an" } else { "a" }))
            }
        };
        let whole = if path.is_empty() { "the body " } else { "" };
        fault.map(|fault| self.problems.malformed(path, format!("{whole}{fault}"))).is_none()
    }

    fn check_object(&mut self, schema: &Value, fields: &mut Map<String, Value>, path: &str) -> bool {
        let Some(known) = schema["properties"].as_object() else { return true };
        let inside = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        fields.retain(|name, value| match known.get(name) {
            // As in Go, null is a field left out.
            _ if value.is_null() => false,
            Some(schema) => self.check(schema, value, &inside(name)),
            None => {
                if self.reject_unknown_fields {
                    let name: String = name.chars().take(80).collect();
                    self.problems.malformed(
                        &inside(&name),
                        format!("is not a field here{}", did_you_mean(&name, known.keys().map(String::as_str))),
                    );
                }
                false
            }
        });
        let mut whole = true;
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) {
                if !self.problems.concern(&inside(name)) {
                    self.problems.malformed(&inside(name), "is required");
                }
                let plain_text = known
                    .get(name)
                    .is_some_and(|it| kind(it) == Some("string") && it.get("enum").or(it.get("format")).is_none());
                whole &= plain_text;
                fields.insert(name.to_owned(), "".into());
            }
        }
        whole
    }
}

/// Also mends what has only one meaning: spaces around an id or a word, and a word's letter case.
fn check_text(schema: &Value, text: &mut String) -> Option<String> {
    if let Some(words) = schema["enum"].as_array() {
        let words = || words.iter().filter_map(Value::as_str);
        let typed = pasted(text).replace(", ", ",");
        let Some(word) = words().find(|word| word.eq_ignore_ascii_case(&typed)) else {
            return Some(format!(
                "is {}, and must be one of: {}",
                quoted(text),
                words().map(quoted).collect::<Vec<_>>().join(", ")
            ));
        };
        *text = word.to_owned();
        return None;
    }
    match schema["format"].as_str() {
        Some("uuid") => {
            return pasted(text)
                .parse::<uuid::Uuid>()
                .map(|id| *text = id.to_string())
                .err()
                .map(|_| format!("is {}, not a UUID", quoted(text)));
        }
        Some("date-time") => {
            return text.parse::<jiff::Timestamp>().err().map(|_| "must be a time such as 2026-01-31T12:00:00Z".into());
        }
        _ => {}
    }
    let length = || pasted(text).chars().count() as u64;
    match (schema["minLength"].as_u64(), schema["maxLength"].as_u64()) {
        (Some(least), _) if length() < least => Some("must not be empty".into()),
        (_, Some(most)) if length() > most => Some(format!("is {} characters long; the most is {most}", length())),
        _ => None,
    }
}

fn check_integer(schema: &Value, number: i64) -> Option<String> {
    let widest = if schema["format"] == "uint32" { u32::MAX.into() } else { i64::MAX };
    let (least, most) = (schema["minimum"].as_i64().unwrap_or(i64::MIN), schema["maximum"].as_i64().unwrap_or(widest));
    (!(least..=most).contains(&number)).then(|| format!("is {number}, and must be from {least} to {most}"))
}
