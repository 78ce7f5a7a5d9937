//! The table in `knowledge.toml`: which operators need which, and what their messages mean.

use std::{collections::BTreeMap, ops::Range, sync::LazyLock};

use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;

pub static KNOWLEDGE: LazyLock<Knowledge> =
    LazyLock::new(|| toml::from_str(include_str!("knowledge.toml")).expect("a test reads the built-in table"));

/// The bytes of the longest name in DNS or Kubernetes.
pub const LONGEST_NAME: usize = 253;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Knowledge {
    pub operators: Vec<Operator>,
    pub patterns: Vec<Pattern>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Operator {
    pub name: String,
    pub needs: Vec<String>,
    /// While it is unavailable, every later operator may fail for that reason.
    pub foundation: bool,
    pub effects: Vec<String>,
    /// Where its Services are, besides `openshift-NAME` and `openshift-NAME-operator`.
    pub namespaces: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pattern {
    pub id: String,
    pub matches: Vec<Expression>,
    /// Lines that match one of these are not searched.
    pub unless: Vec<Expression>,
    pub symptom: bool,
    /// Whether this means nothing in an operator that is starting for the first time.
    pub normal_at_first: bool,
    /// The ids and effects of the causes that can bring this about.
    pub follows: Vec<String>,
    pub effects: Vec<String>,
    /// The operator whose rollout can bring this about for a while.
    pub passes_with: Option<String>,
    pub summary: String,
    pub advice: String,
    pub details: Vec<Detail>,
}

/// A narrower reading of the line that a pattern matched.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Detail {
    pub matches: Vec<Expression>,
    pub summary: String,
    pub advice: String,
}

/// A regular expression that ignores case.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Expression(Regex);

impl TryFrom<String> for Expression {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        RegexBuilder::new(&text).case_insensitive(true).build().map(Self)
    }
}

/// A group named `remedy` holds whole sentences.
const LONGEST_REMEDY: usize = 600;

/// What an expression's named groups captured.
pub type Subject = BTreeMap<String, String>;

impl Expression {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.capture_names().flatten()
    }

    pub fn is_match(&self, line: &str) -> bool {
        self.0.is_match(line)
    }

    pub fn find(&self, line: &str) -> impl Iterator<Item = (Range<usize>, Subject)> {
        self.0.captures_iter(line).filter_map(|found| {
            let named = self.names().filter_map(|name| {
                let value = found.name(name)?.as_str();
                let longest = if name == "remedy" { LONGEST_REMEDY } else { LONGEST_NAME };
                Some((name.to_owned(), value[..value.floor_char_boundary(longest)].to_owned()))
            });
            Some((found.get(0)?.range(), named.collect()))
        })
    }
}

impl Knowledge {
    pub fn operator(&self, name: &str) -> Option<&Operator> {
        self.operators.iter().find(|operator| operator.name == name)
    }

    /// The operator that runs the Services of a namespace.
    pub fn owner(&self, namespace: &str) -> Option<&Operator> {
        let listed = self.operators.iter().find(|operator| operator.namespaces.iter().any(|it| it == namespace));
        let short = namespace.strip_suffix("-operator").unwrap_or(namespace);
        listed.or_else(|| self.operator(short)).or_else(|| self.operator(short.strip_prefix("openshift-")?))
    }

    /// How far an operator is from the bottom. Unknown ones are on top.
    pub fn layer(&self, name: &str) -> usize {
        self.operators.iter().position(|operator| operator.name == name).unwrap_or(self.operators.len())
    }

    pub fn pattern(&self, id: &str) -> &Pattern {
        self.patterns.iter().find(|pattern| pattern.id == id).expect("a test checks the ids that the code names")
    }

    pub fn rank(&self, pattern: &Pattern) -> usize {
        self.patterns.iter().position(|each| each.id == pattern.id).unwrap_or_default()
    }
}

/// Puts values in place of `{name}`. A part in square brackets is left out if one of its values is missing.
pub fn fill(template: &str, values: &Subject) -> String {
    let substitute = |part: &str| -> Option<String> {
        let mut pieces = part.split(['{', '}']);
        let mut text = pieces.next()?.to_owned();
        while let Some(name) = pieces.next() {
            text.extend([values.get(name)?, pieces.next()?]);
        }
        Some(text)
    };
    template.split(['[', ']']).filter_map(substitute).collect()
}
