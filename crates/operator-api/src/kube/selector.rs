//! Label and field selectors.

use std::{collections::BTreeMap, iter::Peekable, vec::IntoIter};

use super::{
    Failure,
    names::{KEY_RULE, VALUE_RULE, is_key, is_label_value},
};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Exists(bool),
    /// True for `=` and `in`. A missing label is in no set.
    In(bool, Vec<String>),
    Compare(std::cmp::Ordering, i64),
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        match self {
            Self::Exists(wanted) => value.is_some() == *wanted,
            Self::In(wanted, set) => set.iter().any(|member| Some(member.as_str()) == value) == *wanted,
            Self::Compare(order, bound) => {
                value.and_then(|text| text.parse::<i64>().ok()).is_some_and(|number| number.cmp(bound) == *order)
            }
        }
    }
}

/// Tests that an object has to pass, all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    labels: Vec<(String, Test)>,
    fields: Fields,
}

fn refusal(what: &str, text: &str, why: String) -> Failure {
    Failure::BadRequest(format!("{what} {text:?}: {why}"))
}

impl Selector {
    pub fn parse(labels: &str, fields: &str) -> Result<Self, Failure> {
        Ok(Self {
            labels: parse_labels(labels).map_err(|why| refusal("labelSelector", labels, why))?,
            fields: Fields::parse(fields, &["metadata.name"])?,
        })
    }

    pub fn takes_all(&self) -> bool {
        self.labels.is_empty() && self.fields.0.is_empty()
    }

    pub fn matches(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        self.fields.matches(|_| name)
            && self.labels.iter().all(|(key, test)| test.passes(labels.get(key).map(String::as_str)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Vec<(String, Test)>);

impl Fields {
    pub fn parse(text: &str, selectable: &[&str]) -> Result<Self, Failure> {
        parse_fields(text, selectable).map(Self).map_err(|why| refusal("fieldSelector", text, why))
    }

    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> &'a str) -> bool {
        self.0.iter().all(|(field, test)| test.passes(Some(value_of(field))))
    }
}

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

struct Tokens<'a>(Peekable<IntoIter<&'a str>>);

impl<'a> Tokens<'a> {
    fn of(text: &'a str) -> Self {
        let mut tokens = Vec::new();
        let mut rest = text.trim_start_matches(SPACES);
        while !rest.is_empty() {
            let length = match rest.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c)) {
                Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
                Some(0) => 1,
                end => end.unwrap_or(rest.len()),
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start_matches(SPACES);
        }
        Self(tokens.into_iter().peekable())
    }

    fn take(&mut self, token: &str) -> bool {
        self.0.next_if_eq(&token).is_some()
    }

    fn expected(&mut self, what: &str) -> String {
        match self.0.peek() {
            Some(token) => format!("expected {what}, but found {token:?}"),
            None => format!("expected {what}, but the selector ends"),
        }
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !token.starts_with(SYMBOLS))
    }

    /// A value may be empty.
    fn value(&mut self) -> Result<String, String> {
        let value = self.word().unwrap_or_default();
        if is_label_value(value) { Ok(value.to_owned()) } else { Err(format!("the value {value:?} {VALUE_RULE}")) }
    }

    fn set(&mut self) -> Result<Vec<String>, String> {
        if !self.take("(") {
            return Err(self.expected("'('"));
        }
        let mut values = vec![self.value()?];
        while self.take(",") {
            values.push(self.value()?);
        }
        if self.take(")") { Ok(values) } else { Err(self.expected("',' or ')'")) }
    }

    fn bound(&mut self) -> Result<i64, String> {
        let value = self.value()?;
        value.parse().map_err(|_| format!("'<' and '>' need an integer, not {value:?}"))
    }

    fn requirement(&mut self) -> Result<(String, Test), String> {
        let negated = self.take("!");
        let key = self.word().ok_or_else(|| self.expected("a label's key"))?;
        if !is_key(key) {
            return Err(format!("the key {key:?} {KEY_RULE}"));
        }
        let test = if negated || self.0.peek().is_none_or(|token| *token == ",") {
            Test::Exists(!negated)
        } else if self.take("=") || self.take("==") {
            Test::In(true, vec![self.value()?])
        } else if self.take("!=") {
            Test::In(false, vec![self.value()?])
        } else if self.take("in") {
            Test::In(true, self.set()?)
        } else if self.take("notin") {
            Test::In(false, self.set()?)
        } else if self.take(">") {
            Test::Compare(std::cmp::Ordering::Greater, self.bound()?)
        } else if self.take("<") {
            Test::Compare(std::cmp::Ordering::Less, self.bound()?)
        } else {
            return Err(self.expected("one of =, ==, !=, in, notin, > and <"));
        };
        Ok((key.to_owned(), test))
    }
}

fn parse_labels(text: &str) -> Result<Vec<(String, Test)>, String> {
    let mut tokens = Tokens::of(text);
    let mut tests = Vec::new();
    while tokens.0.peek().is_some() {
        if !tests.is_empty() && !tokens.take(",") {
            return Err(tokens.expected("','"));
        }
        tests.push(tokens.requirement()?);
    }
    Ok(tests)
}

fn parse_fields(text: &str, selectable: &[&str]) -> Result<Vec<(String, Test)>, String> {
    let mut escaped = false;
    let ends_term = |c: char| {
        let ends = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        ends
    };
    let test = |term: &str| {
        let (field, value) = term.split_once('=').ok_or_else(|| format!("{term:?} has no =, == or !="))?;
        let (field, equal, value) = match field.strip_suffix('!') {
            Some(field) => (field, false, value),
            None => (field, true, value.strip_prefix('=').unwrap_or(value)),
        };
        if !selectable.contains(&field) {
            return Err(format!("{field:?} cannot be selected by, only {}", selectable.join(", ")));
        }
        Ok((field.to_owned(), Test::In(equal, vec![unescape(value)?])))
    };
    text.split(ends_term).filter(|term| !term.is_empty()).map(test).collect()
}

fn unescape(value: &str) -> Result<String, String> {
    let mut plain = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        let meant = match character {
            '\\' => characters.next().filter(|next| ['\\', ',', '='].contains(next)),
            '=' => None,
            other => Some(other),
        };
        plain.push(meant.ok_or_else(|| format!("in {value:?}, put a backslash before each '\\', ',' and '='"))?);
    }
    Ok(plain)
}
