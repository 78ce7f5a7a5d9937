//! YAML as it was typed: every value is still text, so `4.20` stays `4.20`, and knows where it was written.

use std::{collections::HashMap, fmt, path::Path, rc::Rc};

use formwork_core::yaml::{self, Event, ScalarStyle};
use serde_json::Value;

/// Aliases can make a short file stand for an enormous one.
const MOST_VALUES: usize = 200_000;
const DEEPEST: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Rc<Path>,
    /// 0 for a value that came from a flag.
    pub line: usize,
    /// In the file's own terms, such as `hosts[0].role`.
    pub path: String,
}

impl Place {
    pub fn remark(&self, message: impl Into<String>) -> Remark {
        Remark { place: self.clone(), message: message.into() }
    }
}

/// A problem, or a note.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    pub place: Place,
    pub message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { file, line, path } = &self.place;
        if *line > 0 {
            write!(f, "{}:{line}: ", file.display())?;
        }
        write!(f, "{path}{}{}", if path.is_empty() { "" } else { ": " }, self.message)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    /// `plain` text had no quotes, so it may mean a number or a boolean.
    Text {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        _ => None,
    }
}

/// YAML's own guess at a text without quotes. A number that would not be written back the same, such as 4.20, stays text.
fn guess(text: &str, fractions: Fractions) -> Value {
    let number = text.parse::<serde_json::Number>().ok().filter(|number| number.to_string() == text);
    match (boolean(text), number) {
        (Some(truth), _) => truth.into(),
        (None, Some(number)) if !number.is_f64() || fractions == Fractions::AreNumbers => number.into(),
        (None, _) => text.into(),
    }
}

/// OpenShift's documents have versions where Kubernetes' settings have ratios.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fractions {
    AreText,
    AreNumbers,
}

impl Node {
    /// Another value, to be blamed on the same place.
    pub fn with(&self, content: Content) -> Self {
        Self { place: self.place.clone(), content }
    }

    pub fn with_text(&self, text: impl Into<String>) -> Self {
        self.with(Content::Text { text: text.into(), plain: false })
    }

    pub fn with_map<const N: usize>(&self, fields: [(&str, Option<Node>); N]) -> Self {
        let mut map = self.with(Content::Map(Vec::new()));
        fields.into_iter().for_each(|(path, value)| map.put(path, value));
        map
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Text { text, .. } = &self.content { Some(text.trim()) } else { None }
    }

    pub fn fields(&self) -> &[(String, Node)] {
        if let Content::Map(fields) = &self.content { fields } else { &[] }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    /// A value that is not a list is a list of one.
    pub fn items(&self) -> Vec<Node> {
        match &self.content {
            Content::List(items) => items.clone(),
            Content::Null => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    /// The list of what `change` makes of each item.
    pub fn map_items(&self, change: impl FnMut(Node) -> Node) -> Self {
        self.with(Content::List(self.items().into_iter().map(change).collect()))
    }

    /// The value at a path of keys such as `metadata.name`, unless it is null.
    pub fn get(&self, path: &str) -> Option<&Node> {
        let found = path
            .split('.')
            .try_fold(self, |node, key| node.fields().iter().find(|(name, _)| name == key).map(|(_, value)| value));
        found.filter(|node| !matches!(node.content, Content::Null))
    }

    /// Removes and returns it, and removes the maps that this leaves empty.
    pub fn take(&mut self, path: &str) -> Option<Node> {
        let Content::Map(fields) = &mut self.content else { return None };
        let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
        let index = fields.iter().position(|(name, _)| name == key)?;
        let Some(rest) = rest else {
            return Some(fields.remove(index).1).filter(|node| !matches!(node.content, Content::Null));
        };
        let inner = &mut fields[index].1;
        let taken = inner.take(rest);
        if matches!(inner.content, Content::Null) || (inner.is_map() && inner.fields().is_empty()) {
            fields.remove(index);
        }
        taken
    }

    /// Sets it, if there is a value, making the maps on the way.
    pub fn put(&mut self, path: &str, value: Option<Node>) {
        let (Content::Map(fields), Some(value)) = (&mut self.content, value) else { return };
        let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
        let index = fields.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
            fields.push((key.into(), value.with(Content::Map(Vec::new()))));
            fields.len() - 1
        });
        match rest {
            Some(rest) => fields[index].1.put(rest, Some(value)),
            None => fields[index].1 = value,
        }
    }

    /// Removes each value that one of `problems` is about.
    pub fn remove_faulty(&mut self, problems: &[Remark]) {
        let keep = |node: &mut Node| {
            node.remove_faulty(problems);
            problems.iter().all(|problem| problem.place != node.place)
        };
        match &mut self.content {
            Content::List(items) => items.retain_mut(keep),
            Content::Map(fields) => fields.retain_mut(|(_, value)| keep(value)),
            Content::Null | Content::Text { .. } => {}
        }
    }

    /// Whether it says the same as `other`, wherever and in whichever letter case each was written.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (&self.content, &other.content) {
            (Content::Text { text: own, .. }, Content::Text { text, .. }) => {
                own.trim().eq_ignore_ascii_case(text.trim())
            }
            (Content::Null, Content::Null) => true,
            (Content::List(own), Content::List(items)) => {
                own.len() == items.len() && own.iter().zip(items).all(|(own, item)| own.agrees_with(item))
            }
            (Content::Map(own), Content::Map(fields)) => {
                let has =
                    |(key, value): &(String, Node)| fields.iter().any(|it| it.0 == *key && it.1.agrees_with(value));
                own.len() == fields.len() && own.iter().all(has)
            }
            _ => false,
        }
    }

    /// With YAML's own guess at each type, for documents that other programs read. Fractions stay text.
    pub fn guessed(&self) -> Value {
        self.guessed_with(Fractions::AreText)
    }

    pub fn guessed_with(&self, fractions: Fractions) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Text { text, plain: true } => guess(text, fractions),
            Content::Text { text, plain: false } => text.as_str().into(),
            Content::List(items) => items.iter().map(|item| item.guessed_with(fractions)).collect(),
            Content::Map(fields) => {
                fields.iter().map(|(key, value)| (key.clone(), value.guessed_with(fractions))).collect()
            }
        }
    }
}

struct Reader<'a> {
    file: Rc<Path>,
    events: std::vec::IntoIter<(Event<'a>, usize)>,
    /// Each with how many values it holds.
    anchors: HashMap<usize, (Node, usize)>,
    count: usize,
}

/// The documents of a file, without the empty ones.
pub fn documents(file: &Path, text: &str) -> Result<Vec<Node>, Remark> {
    let file: Rc<Path> = file.into();
    let at_line = |line| Place { file: file.clone(), line, path: String::new() };
    let events = yaml::events(text).map_err(|error| at_line(error.line).remark(error.to_string()))?;
    let events = events.collect::<Result<Vec<_>, _>>().map_err(|error| {
        let line = error.marker().line();
        at_line(line).remark(format!("this is not YAML: {}{}", error.info(), yaml::hint(text, line)))
    })?;
    let is_structure =
        |event: &Event<'_>| event.is_node() || matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. });
    let events =
        events.into_iter().filter(|(event, _)| is_structure(event)).map(|(event, span)| (event, span.start.line()));
    let mut reader = Reader { file, events: Vec::from_iter(events).into_iter(), anchors: HashMap::new(), count: 0 };
    let mut documents = Vec::new();
    while let Some(document) = reader.next("", 0)? {
        documents.extend(Some(document).filter(|it| !matches!(it.content, Content::Null)));
    }
    Ok(documents)
}

impl Reader<'_> {
    /// Nothing, at the end of a list, a map or the file.
    fn next(&mut self, path: &str, depth: usize) -> Result<Option<Node>, Remark> {
        let Some((event, line)) = self.events.next() else { return Ok(None) };
        let place = Place { file: self.file.clone(), line, path: path.into() };
        let first = self.count;
        self.count += 1;
        if self.count > MOST_VALUES || depth > DEEPEST {
            return Err(Place { path: String::new(), ..place }.remark("the file is too large or too deeply nested"));
        }
        let (content, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let is_null = plain && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                (if is_null { Content::Null } else { Content::Text { text: value.into(), plain } }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let (node, size) = self.anchors.get(&anchor_id).ok_or_else(|| place.remark("refers to itself"))?;
                self.count += size;
                return Ok(Some(Node { place, content: node.content.clone() }));
            }
            Event::SequenceStart { anchor_id, .. } => {
                let mut items = Vec::new();
                while let Some(item) = self.next(&format!("{path}[{}]", items.len()), depth + 1)? {
                    items.push(item);
                }
                (Content::List(items), anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => (Content::Map(self.fields(path, depth)?), anchor_id),
            _ => return Ok(None),
        };
        let node = Node { place, content };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.count - first));
        }
        Ok(Some(node))
    }

    fn fields(&mut self, path: &str, depth: usize) -> Result<Vec<(String, Node)>, Remark> {
        let mut fields = Vec::new();
        let mut merged = Vec::new();
        let mut lines = HashMap::new();
        while let Some(key) = self.next(path, depth + 1)? {
            let name = key.text().ok_or_else(|| key.place.remark("a key here is not text"))?.to_owned();
            let inner = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            let Some(mut value) = self.next(&inner, depth + 1)? else { break };
            value.place.line = key.place.line;
            if name == "<<" {
                if !value.items().iter().all(Node::is_map) {
                    return Err(value.place.remark("only maps can be merged"));
                }
                merged.extend(value.items().iter().flat_map(|map| map.fields().to_vec()));
            } else if let Some(earlier) = lines.insert(name.clone(), key.place.line) {
                return Err(value.place.remark(format!("is given on line {earlier} too")));
            } else {
                fields.push((name, value));
            }
        }
        fields.extend(merged.into_iter().filter(|(name, _)| lines.insert(name.clone(), 0).is_none()));
        Ok(fields)
    }
}
