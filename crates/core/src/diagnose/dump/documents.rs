//! Finding YAML and JSON among other text, and parsing it within limits.

use std::{cell::Cell, collections::HashSet, fmt};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Dump, DumpError, MOST_UNREAD, at_most, object::clip};
use crate::yaml;

/// The values that are kept of one JSON document. The YAML reader has a like limit of its own.
const MOST_KEPT: usize = 200_000;
/// The values of all YAML in one text. Aliases could otherwise make each of many short documents a long job.
const MOST_YAML_VALUES: usize = 2_000_000;
const LINE_BEGINNING: usize = 200;
/// The keys with which an object of Kubernetes can begin.
const FIRST_KEYS: [&str; 6] = ["apiVersion", "kind", "items", "metadata", "spec", "status"];
/// The other keys that a diagnosis reads, at any depth.
const INNER_KEYS: [&str; 12] = [
    "name",
    "uid",
    "unschedulable",
    "addresses",
    "address",
    "conditions",
    "type",
    "reason",
    "message",
    "lastTransitionTime",
    "versions",
    "version",
];

/// The reader of the YAML and JSON in one text.
#[derive(Default)]
pub struct Documents {
    yaml_values: usize,
    failures: usize,
    /// The first error in a part that showed no sign of holding an operator.
    pub passed_over: Option<DumpError>,
}

impl Documents {
    /// If YAML or JSON begins on the first line of `text`, which is line `number` of the whole, reads it and gives its
    /// length.
    pub fn read(&mut self, text: &str, number: usize, dump: &mut Dump) -> Result<Option<usize>, DumpError> {
        // Many documents may share one line, so no more of it is searched than tells what it begins with.
        let line = clip(text, LINE_BEGINNING).lines().next().unwrap_or_default().trim();
        let mut json_length = 0;
        if begins_json(line) {
            let kept = Cell::new(0);
            let parsed = parse_json(text, &kept);
            at_most(kept.get(), MOST_KEPT, "values of operators and nodes")?;
            match parsed {
                Ok(value) => return dump.add(&value).map(|()| Some(length_of_json(text))),
                Err(error) => {
                    json_length = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum()
                }
            }
        } else if !begins_yaml(line) {
            return Ok(None);
        }
        // What is not JSON may be YAML in its flow style. The lines that were sound as JSON are not tried again.
        let block = &text[..yaml_length(text).max(json_length)];
        match yaml::documents::<Value>(block) {
            Ok(documents) => {
                self.yaml_values += documents.iter().map(count_values).sum::<usize>();
                at_most(self.yaml_values, MOST_YAML_VALUES, "YAML values")?;
                documents.iter().try_for_each(|document| dump.add(document))?;
            }
            Err(_) => self.fail(block, number, dump)?,
        }
        Ok(Some(block.len()))
    }

    fn fail(&mut self, block: &str, number: usize, dump: &mut Dump) -> Result<(), DumpError> {
        self.failures += 1;
        at_most(self.failures, MOST_UNREAD, "parts that cannot be read")?;
        let signs = ["ClusterOperator", "config.openshift.io", "conditions", "Degraded", "Available"];
        if signs.iter().any(|sign| block.contains(sign)) {
            return dump.keep_unread(syntax_error(block, number));
        }
        self.passed_over.get_or_insert_with(|| syntax_error(block, number));
        Ok(())
    }
}

/// Why a block that begins at line `number` cannot be parsed.
fn syntax_error(block: &str, number: usize) -> DumpError {
    let error = match begins_json(block.trim_start()) {
        true => parse_json(block, &Cell::new(0)).err().map(|error| error.to_string()),
        false => yaml::documents::<Value>(block).err().map(|error| error.to_string()),
    };
    let error = error.unwrap_or_default();
    let counted = if number > 1 { format!(" (counting line {number} as the first)") } else { String::new() };
    DumpError::Syntax(format!("{}{counted}", clip(&error, 400)))
}

/// A prompt such as `[admin@jump ~]$` begins with a bracket too.
fn begins_json(line: &str) -> bool {
    let is_list = |rest: &str| rest.is_empty() || rest.starts_with(['{', '[']);
    line.starts_with('{') || line.strip_prefix('[').is_some_and(|rest| is_list(rest.trim_start()))
}

fn begins_yaml(line: &str) -> bool {
    let entry = line.strip_prefix("- ").map_or(line, str::trim_start);
    entry.starts_with('{') || key_and_value(entry).is_some_and(|(key, _)| FIRST_KEYS.contains(&key))
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    (value.is_empty() || value.starts_with([' ', '\t'])).then(|| (key.trim().trim_matches(['"', '\'']), value.trim()))
}

/// How far the document that `text` begins with goes: up to a line at its own margin that cannot be part of it, such as
/// a prompt, a sentence or the beginning of the next document.
fn yaml_length(text: &str) -> usize {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let margin = indentation(text);
    let is_list = text.trim_start().starts_with('-');
    let is_flow = text.trim_start().starts_with(['{', '[']);
    let mut takes_items = is_list;
    let mut first_keys = HashSet::new();
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        let content = line.trim();
        let is_comment = content.starts_with('#');
        let belongs = if content.is_empty() || is_comment || indentation(line) > margin {
            true
        } else if indentation(line) < margin {
            false
        } else if content == "-" || content.starts_with("- ") {
            takes_items
        } else if content.starts_with(['}', ']']) || (is_flow && content.starts_with('"')) {
            true
        } else if let Some((key, value)) = key_and_value(content).filter(|_| !is_list && !is_flow) {
            takes_items = value.is_empty() || value.starts_with('#');
            let is_field = key.starts_with(|first: char| first.is_ascii_lowercase()) && !key.contains(' ');
            if FIRST_KEYS.contains(&key) { first_keys.insert(key) } else { is_field && !value.contains(' ') }
        } else {
            false
        };
        if !belongs && length > 0 {
            break;
        }
        length += line.len();
    }
    length
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        _ => 0,
    }
}

/// The bytes of the sound JSON value that `text` begins with.
fn length_of_json(text: &str) -> usize {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    stream.next();
    stream.byte_offset()
}

fn parse_json(text: &str, kept: &Cell<usize>) -> serde_json::Result<Value> {
    Pruned { kept }.deserialize(&mut serde_json::Deserializer::from_str(text))
}

/// Builds a value without the keys that no diagnosis reads, and stops when it has kept too many.
#[derive(Clone, Copy)]
struct Pruned<'a> {
    kept: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Pruned<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.kept.set(self.kept.get() + 1);
        if self.kept.get() > MOST_KEPT {
            return Err(de::Error::custom("too many values"));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Pruned<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(written) = map.next_key::<String>()? {
            let Some(key) = FIRST_KEYS.iter().chain(&INNER_KEYS).find(|key| **key == written.trim()) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            if fields.insert((*key).to_owned(), map.next_value_seed(self)?).is_some() {
                return Err(de::Error::custom(format!("{key} is given twice")));
            }
        }
        Ok(fields.into())
    }
}
