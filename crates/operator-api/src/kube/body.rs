//! Reading a request's body, noting the keys that it repeats, and bounding what a document may cost.

use std::fmt;

use formwork_yaml as yaml;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{BODY_LIMIT, Failure, Request, failure::PROBLEMS_SHOWN};

pub const JSON: &str = "application/json";
pub const YAML: &str = "application/yaml";

/// Leaves room, within the JSON parser's 128 levels, for the copy of each path in `managedFields`, a list and a table.
pub const DEPTH_LIMIT: usize = 100;
/// Field ownership spells out every path, so their total length is what it costs.
const PATH_BYTES_LIMIT: usize = 32 << 20;

/// A document in which the last of each repeated key won.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub value: Value,
    /// Such as `.metadata.labels.tier`.
    repeated: Vec<String>,
}

impl Body {
    pub fn json(bytes: &[u8]) -> Result<Self, Failure> {
        serde_json::from_slice(bytes).map_err(|error| Failure::BadRequest(format!("the body is not JSON: {error}")))
    }

    pub fn yaml(bytes: &[u8]) -> Result<Self, Failure> {
        // Most of what is sent as YAML is JSON, whose escapes a YAML parser does not all know.
        Self::json(bytes).or_else(|_| {
            let unreadable = |why: String| Failure::BadRequest(format!("the body is not YAML: {why}"));
            let text = std::str::from_utf8(bytes).map_err(|error| unreadable(error.to_string()))?;
            yaml::from_str_with_repeats(text).map_err(|error| unreadable(error.to_string()))
        })
    }

    /// Reads a body in the format that its request names.
    pub fn of(request: &Request) -> Result<Self, Failure> {
        match request.media_type().as_str() {
            JSON | "" => Self::json(request.body),
            YAML => Self::yaml(request.body),
            _ => Err(Failure::UnsupportedMediaType(&[JSON, YAML])),
        }
    }

    pub fn complaints(&self) -> Vec<String> {
        self.repeated.iter().map(|path| format!("duplicate field {:?}", path.trim_start_matches('.'))).collect()
    }

    fn adopt(&mut self, step: fmt::Arguments, child: Self) -> Value {
        let room = PROBLEMS_SHOWN.saturating_sub(self.repeated.len());
        self.repeated.extend(child.repeated.iter().take(room).map(|path| format!("{step}{path}")));
        child.value
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Self, E> {
            Ok(Self { value: value.into(), ..self })
        })+
    };
}

impl<'de> Visitor<'de> for Body {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(self.adopt(format_args!("[{}]", items.len()), item));
        }
        Ok(Self { value: items.into(), ..self })
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        let mut members = Map::new();
        while let Some((name, member)) = access.next_entry::<String, Self>()? {
            let member = self.adopt(format_args!(".{name:.256}"), member);
            if members.contains_key(&name) && self.repeated.len() < PROBLEMS_SHOWN {
                self.repeated.push(format!(".{name:.256}"));
            }
            members.insert(name, member);
        }
        Ok(Self { value: members.into(), ..self })
    }
}

#[derive(Default)]
pub struct Size {
    pub depth: usize,
    pub bytes: usize,
    path_bytes: usize,
}

impl Size {
    pub fn of(value: &Value) -> Self {
        let mut size = Self::default();
        let mut pending = vec![(value, 0, 0)];
        while let Some((value, depth, path)) = pending.pop() {
            size.depth = size.depth.max(depth);
            size.path_bytes += path;
            size.bytes += 2 + value.as_str().map_or(0, str::len);
            for (name, member) in value.as_object().into_iter().flatten() {
                size.bytes += name.len() + 3;
                pending.push((member, depth + 1, path + name.len() + size_of::<String>()));
            }
            pending.extend(value.as_array().into_iter().flatten().map(|item| (item, depth + 1, path)));
        }
        size
    }
}

pub fn check_size(document: &Value) -> Result<(), Failure> {
    let size = Size::of(document);
    if size.depth > DEPTH_LIMIT {
        Err(Failure::TooLarge(format!("the object is nested more than {DEPTH_LIMIT} levels deep")))
    } else if size.bytes > BODY_LIMIT || size.path_bytes > PATH_BYTES_LIMIT {
        Err(Failure::TooLarge(format!("the object has too many fields, or is larger than {} MiB", BODY_LIMIT >> 20)))
    } else {
        Ok(())
    }
}
