//! Holds a request to its type's JSON schema, noting every problem where serde would stop at the first.
//!
//! It knows the part of JSON Schema that the wire types use. What is wrong is also taken out, so that the rest of the
//! request can still be read and its own problems reported in the same reply.

use std::{any::TypeId, collections::BTreeMap, sync::LazyLock};

use formwork_core::{
    Problems,
    value::{did_you_mean, pasted, quoted},
};
use parking_lot::RwLock;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value};

/// No list in a request may be longer.
pub const LONGEST_LIST: usize = 1024;

/// What a JSON schema asks of a value. It is read once, since looking its keywords up by name would cost each request.
#[derive(Default)]
pub struct Schema {
    /// The one type, other than null, that it allows; nothing if it allows any.
    pub kind: Option<String>,
    /// The key that an object's short form, a bare value, stands for.
    pub shorthand: Option<String>,
    /// The format of the document that a text holds.
    pub document: Option<String>,
    items: Option<Box<Schema>>,
    properties: Option<Vec<(String, Schema)>>,
    additional_properties: Option<Box<Schema>>,
    required: Vec<String>,
    /// Its `enum`.
    words: Option<Vec<String>>,
    format: Option<String>,
    min_length: Option<u64>,
    max_length: Option<u64>,
    minimum: Option<i64>,
    maximum: Option<i64>,
}

impl Schema {
    /// A type's schema with nothing left to look up.
    pub fn of<T: JsonSchema + 'static>() -> &'static Self {
        static KNOWN: LazyLock<RwLock<BTreeMap<TypeId, &'static Schema>>> = LazyLock::new(RwLock::default);
        if let Some(schema) = KNOWN.read().get(&TypeId::of::<T>()) {
            return schema;
        }
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let schema = Self::read(settings.into_generator().into_root_schema_for::<T>().as_value());
        KNOWN.write().entry(TypeId::of::<T>()).or_insert_with(|| Box::leak(Box::new(schema)))
    }

    fn read(json: &Value) -> Self {
        // That of an optional value is a choice of its content and null.
        let json = json["anyOf"].get(0).unwrap_or(json);
        let text = |value: &Value| value.as_str().map(String::from);
        let texts = |list: &Value| list.as_array().map(|list| list.iter().filter_map(text).collect::<Vec<_>>());
        let property = |(name, json): (&String, &Value)| (name.clone(), Self::read(json));
        let inner = |keyword: &str| json.get(keyword).map(|json| Box::new(Self::read(json)));
        let required = texts(&json["required"]).unwrap_or_default();
        let shorthand = match required.as_slice() {
            [only] => Some(only.clone()),
            _ => text(&json["x-shorthand"]),
        };
        Self {
            shorthand,
            document: text(&json["x-document"]),
            additional_properties: inner("additionalProperties"),
            kind: text(&json["type"]).or_else(|| texts(&json["type"])?.into_iter().find(|kind| kind != "null")),
            items: inner("items"),
            properties: json["properties"].as_object().map(|known| known.iter().map(property).collect()),
            required,
            words: texts(&json["enum"]),
            format: text(&json["format"]),
            min_length: json["minLength"].as_u64(),
            max_length: json["maxLength"].as_u64(),
            minimum: json["minimum"].as_i64(),
            maximum: json["maximum"].as_i64(),
        }
    }

    /// The schema that allows every value.
    pub fn any() -> &'static Self {
        static ANY: LazyLock<Schema> = LazyLock::new(Schema::default);
        &ANY
    }

    pub fn items(&self) -> &Self {
        self.items.as_deref().unwrap_or(Self::any())
    }

    /// Whether it is of an object with keys of the user's choice, whose values are text.
    pub fn is_map_of_text(&self) -> bool {
        self.properties.is_none() && self.other_properties().kind.as_deref() == Some("string")
    }

    /// For the keys that [`Self::property`] does not know.
    pub fn other_properties(&self) -> &Self {
        self.additional_properties.as_deref().unwrap_or(Self::any())
    }

    pub fn property(&self, name: &str) -> Option<&Self> {
        self.properties.as_ref()?.iter().find(|(known, _)| known == name).map(|(_, schema)| schema)
    }

    pub fn property_names(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().flatten().map(|(name, _)| name.as_str())
    }

    fn is_plain_text(&self) -> bool {
        self.kind.as_deref() == Some("string") && self.words.is_none() && self.format.is_none()
    }
}

pub struct Checker<'a> {
    pub problems: &'a mut Problems,
    pub reject_unknown_fields: bool,
}

impl Checker<'_> {
    /// Whether `value` can be read as the type, after what has been mended or taken out.
    pub fn check(&mut self, schema: &Schema, value: &mut Value, path: &str) -> bool {
        let fault = match (schema.kind.as_deref(), value) {
            (None, _) | (Some("boolean"), Value::Bool(_)) | (Some("number"), Value::Number(_)) => None,
            (Some("object"), Value::Object(fields)) => return self.check_object(schema, fields, path),
            (Some("array"), Value::Array(items)) if items.len() > LONGEST_LIST => {
                Some(format!("has {} items; the most is {LONGEST_LIST}", items.len()))
            }
            (Some("array"), Value::Array(items)) => {
                let mut whole = true;
                for (index, item) in items.iter_mut().enumerate() {
                    whole &= self.check(schema.items(), item, &format!("{path}[{index}]"));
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

    fn check_object(&mut self, schema: &Schema, fields: &mut Map<String, Value>, path: &str) -> bool {
        let inside = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        let Some(known) = &schema.properties else {
            // The keys of a map are the user's, but its values may be objects with fields of their own.
            let each = schema.other_properties();
            if each.properties.is_some() {
                fields.retain(|name, value| !value.is_null() && self.check(each, value, &inside(name)));
            }
            return true;
        };
        fields.retain(|name, value| match schema.property(name) {
            // As in Go, null is a field left out.
            _ if value.is_null() => false,
            Some(schema) => self.check(schema, value, &inside(name)),
            None => {
                if self.reject_unknown_fields {
                    let name: String = name.chars().take(80).collect();
                    self.problems.malformed(
                        &inside(&name),
                        format!(
                            "is not a field here{}",
                            did_you_mean(&name, known.iter().map(|(known, _)| known.as_str()))
                        ),
                    );
                }
                false
            }
        });
        let mut whole = true;
        for name in &schema.required {
            if !fields.contains_key(name) {
                if !self.problems.concern(&inside(name)) {
                    self.problems.malformed(&inside(name), "is required");
                }
                whole &= schema.property(name).is_some_and(Schema::is_plain_text);
                fields.insert(name.to_owned(), "".into());
            }
        }
        whole
    }
}

/// Also mends what has only one meaning: spaces around an id or a word, and a word's letter case.
fn check_text(schema: &Schema, text: &mut String) -> Option<String> {
    if let Some(words) = &schema.words {
        let words = || words.iter().map(String::as_str);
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
    match schema.format.as_deref() {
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
    match (schema.min_length, schema.max_length) {
        (Some(least), _) if length() < least => Some("must not be empty".into()),
        (_, Some(most)) if length() > most => Some(format!("is {} characters long; the most is {most}", length())),
        _ => None,
    }
}

fn check_integer(schema: &Schema, number: i64) -> Option<String> {
    let widest = if schema.format.as_deref() == Some("uint32") { u32::MAX.into() } else { i64::MAX };
    let least = schema.minimum.unwrap_or(i64::MIN);
    let most = schema.maximum.unwrap_or(widest);
    (!(least..=most).contains(&number)).then(|| format!("is {number}, and must be from {least} to {most}"))
}
