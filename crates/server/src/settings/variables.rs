//! Reads environment variables, and collects what is wrong with them. An empty variable counts as unset.

use formwork_core::{Problems, value::pasted};
use jiff::SignedDuration;
use serde::de::DeserializeOwned;

pub struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    problems: Problems,
}

impl<'a> Variables<'a> {
    pub fn new(lookup: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { lookup, problems: Problems::default() }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        (self.lookup)(name).map(|text| pasted(&text).to_owned()).filter(|text| !text.is_empty())
    }

    pub fn parse<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let text = self.text(name)?;
        self.problems.check(name, parse(&text))
    }

    pub fn refuse<T>(&mut self, name: &str, why: &str) -> Option<T> {
        self.problems.check(name, Err(why.into()))
    }

    /// In any of Go's spellings.
    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.parse(name, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err("must be true or false".into()),
        })
    }

    /// As Go writes them: `90s`, `1h30m`.
    pub fn duration(&mut self, name: &str) -> Option<SignedDuration> {
        let sane = |duration: &SignedDuration| duration.is_positive() && duration.as_hours() < 1_000_000;
        self.parse(name, |text| {
            text.parse().ok().filter(sane).ok_or_else(|| "must be a length of time such as 90s or 1h30m".into())
        })
    }

    pub fn json<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        self.parse(name, |text| {
            serde_json::from_str(text).map_err(|error| format!("is not the JSON that it should be: {error}"))
        })
    }

    /// A comma-separated list.
    pub fn list<T, C: FromIterator<T>>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<C> {
        self.parse(name, |text| text.split(',').map(pasted).filter(|item| !item.is_empty()).map(parse).collect())
    }

    pub fn finish(self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.problems.is_empty(),
            "the environment has settings that cannot be used:\n{}",
            self.problems
        );
        Ok(())
    }
}
