//! The form of a reply, as the `Accept` header asks: JSON or YAML; whole objects, their metadata, or a table.

use formwork_api::operator::OperatorStatus;
use formwork_yaml as yaml;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Failure, KIND, Query,
    body::{JSON, YAML},
};
use crate::objects::{AVAILABLE, DEGRADED, PROGRESSING};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    PrettyJson,
    Yaml,
}

impl Encoding {
    /// The media type and the text.
    pub fn encode(self, value: &Value) -> (&'static str, String) {
        match self {
            Self::Json => (JSON, format!("{value}\n")),
            Self::PrettyJson => (JSON, format!("{value:#}\n")),
            // JSON is YAML too.
            Self::Yaml => (YAML, yaml::to_string(value).unwrap_or_else(|_| value.to_string())),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum View {
    #[default]
    Whole,
    Metadata,
    Table(Included),
}

/// What each row of a table carries of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Included {
    Nothing,
    Metadata,
    Object,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Form {
    pub encoding: Encoding,
    view: View,
    beta: bool,
}

/// One of the media types that an `Accept` header lists.
struct Offer<'a>(&'a str);

impl Offer<'_> {
    fn parameter(&self, name: &str) -> Option<&str> {
        let pairs = self.0.split(';').skip(1).filter_map(|pair| pair.split_once('='));
        pairs.filter(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().trim_matches('"')).next()
    }

    fn media_type(&self) -> &str {
        self.0.split(';').next().unwrap_or_default().trim()
    }

    fn weight(&self) -> f32 {
        self.parameter("q").and_then(|weight| weight.parse().ok()).unwrap_or(1.0)
    }

    fn form(&self, list: bool) -> Option<Form> {
        let encoding = match self.media_type() {
            JSON | "application/*" | "*/*" | "" => Encoding::Json,
            YAML => Encoding::Yaml,
            _ => return None,
        };
        let view = match (self.parameter("as"), self.parameter("g"), self.parameter("v")) {
            (None, ..) => View::Whole,
            (Some(kind), Some("meta.k8s.io"), Some("v1" | "v1beta1")) => match (kind, list) {
                ("Table", _) => View::Table(Included::Metadata),
                ("PartialObjectMetadata", false) | ("PartialObjectMetadataList", true) => View::Metadata,
                _ => return None,
            },
            _ => return None,
        };
        Some(Form { encoding, view, beta: self.parameter("v") == Some("v1beta1") })
    }
}

impl Form {
    /// Chooses the form of a reply that is a list, or is not.
    pub fn negotiate(accept: &str, query: &Query, list: bool) -> Result<Self, Failure> {
        let mut offers: Vec<Offer> = accept.split(',').map(Offer).collect();
        offers.sort_by(|a, b| {
            let vague = |offer: &Offer| offer.media_type().matches('*').count();
            b.weight().total_cmp(&a.weight()).then(vague(a).cmp(&vague(b)))
        });
        let mut form = offers.iter().find_map(|offer| offer.form(list)).ok_or(Failure::NotAcceptable)?;
        if let View::Table(included) = &mut form.view {
            *included = match query.text("includeObject") {
                "None" => Included::Nothing,
                "Metadata" | "" => Included::Metadata,
                "Object" => Included::Object,
                other => {
                    let why = format!("includeObject must be None, Metadata or Object, not {other:?}");
                    return Err(Failure::BadRequest(why));
                }
            };
        }
        if form.encoding == Encoding::Json && query.flag("pretty") == Some(true) {
            form.encoding = Encoding::PrettyJson;
        }
        Ok(form)
    }

    fn meta_version(self) -> &'static str {
        if self.beta { "meta.k8s.io/v1beta1" } else { "meta.k8s.io/v1" }
    }

    fn metadata_of(self, object: &Value) -> Value {
        json!({"apiVersion": self.meta_version(), "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
    }

    /// The field of a list in this form that has an entry for each object.
    pub fn list_field(self) -> &'static str {
        if matches!(self.view, View::Table(_)) { "rows" } else { "items" }
    }

    /// That entry, for one object.
    pub fn list_entry(self, item: Value, now: Timestamp) -> Value {
        let mut list = json!({"kind": format!("{KIND}List")});
        list["items"] = Value::Array(vec![item]);
        self.present(list, now)[self.list_field()][0].take()
    }

    /// Puts an operator or a list of them in this form. Any other document stays as it is.
    pub fn present(self, document: Value, now: Timestamp) -> Value {
        if !document["kind"].as_str().is_some_and(|kind| kind.starts_with(KIND)) {
            return document;
        }
        let version = self.meta_version();
        let metadata = &document["metadata"];
        match (self.view, document["items"].as_array()) {
            (View::Whole, _) => document,
            (View::Metadata, None) => self.metadata_of(&document),
            (View::Metadata, Some(items)) => {
                let items: Vec<Value> = items.iter().map(|item| self.metadata_of(item)).collect();
                json!({"apiVersion": version, "kind": "PartialObjectMetadataList", "metadata": metadata, "items": items})
            }
            (View::Table(included), items) => {
                let own = json!({"resourceVersion": metadata["resourceVersion"].as_str().unwrap_or_default()});
                let (metadata, items) =
                    items.map_or((&own, std::slice::from_ref(&document)), |items| (metadata, items));
                let row = |item: &Value| {
                    let object = match included {
                        Included::Nothing => Value::Null,
                        Included::Metadata => self.metadata_of(item),
                        Included::Object => item.clone(),
                    };
                    json!({"cells": cells(item, now), "object": object})
                };
                let rows: Vec<Value> = items.iter().map(row).collect();
                json!({
                    "apiVersion": version, "kind": "Table", "metadata": metadata,
                    "columnDefinitions": columns(), "rows": rows,
                })
            }
        }
    }
}

fn columns() -> [Value; 6] {
    [
        ("Name", "string", "name", "The operator's name."),
        ("Version", "string", "", "The operator's own version."),
        (AVAILABLE, "string", "", "Whether it does its job."),
        (PROGRESSING, "string", "", "Whether it is rolling out a change."),
        (DEGRADED, "string", "", "Whether it has a fault that needs attention."),
        ("Since", "date", "", "How long ago Available last changed."),
    ]
    .map(|(name, kind, format, about)| {
        json!({"name": name, "type": kind, "format": format, "description": about, "priority": 0})
    })
}

fn cells(object: &Value, now: Timestamp) -> Value {
    let status = OperatorStatus::deserialize(&object["status"]).unwrap_or_default();
    let of = |kind| status.condition(kind).map(|condition| &condition.status);
    let since = status.condition(AVAILABLE).map(|condition| match condition.last_transition_time.parse() {
        Ok(then) => age(now.duration_since(then).as_secs()),
        Err(_) => "<invalid>".to_owned(),
    });
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    json!([name, status.version(), of(AVAILABLE), of(PROGRESSING), of(DEGRADED), since])
}

/// An age as kubectl shows it: two or three significant figures.
pub(super) fn age(seconds: i64) -> String {
    type Unit = (i64, &'static str);
    const SECOND: Unit = (1, "s");
    const MINUTE: Unit = (60, "m");
    const HOUR: Unit = (3600, "h");
    const DAY: Unit = (86_400, "d");
    const YEAR: Unit = (365 * DAY.0, "y");
    // Below this many of the unit, it is used, with the finer unit if there is one.
    const STEPS: [(i64, Unit, Option<Unit>); 8] = [
        (120, SECOND, None),
        (10, MINUTE, Some(SECOND)),
        (180, MINUTE, None),
        (8, HOUR, Some(MINUTE)),
        (48, HOUR, None),
        (8, DAY, Some(HOUR)),
        (730, DAY, None),
        (8, YEAR, Some(DAY)),
    ];
    if seconds < -1 {
        return "<invalid>".to_owned();
    }
    let seconds = seconds.max(0);
    let step = STEPS.into_iter().find(|(count, unit, _)| seconds < count * unit.0);
    let (_, (length, unit), finer) = step.unwrap_or((0, YEAR, None));
    match finer.map(|(finer, name)| (seconds % length / finer, name)) {
        Some((rest @ 1.., name)) => format!("{}{unit}{rest}{name}", seconds / length),
        _ => format!("{}{unit}", seconds / length),
    }
}
