//! The one translator of a definition's fields into the words of the place where they were written.

use std::{collections::HashMap, path::Path};

use super::tree::{Place, Remark};

pub struct Places {
    /// The document, for a field that has nothing around it.
    root: Place,
    written: HashMap<String, Place>,
    /// Parts of the definition that the user knows by another name, written or not.
    other_names: Vec<(String, String)>,
}

/// What follows `part` in `field`, if `field` is that part or inside it.
fn inside<'a>(field: &'a str, part: &str) -> Option<&'a str> {
    field.strip_prefix(part).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

impl Places {
    pub(super) fn of_document(root: &Place) -> Self {
        Self { root: root.clone(), written: HashMap::new(), other_names: Vec::new() }
    }

    /// For a definition that is made of flags: each part, with the flag that sets it.
    pub fn of_flags(flags: impl IntoIterator<Item = (String, String)>) -> Self {
        let root = Place { file: Path::new("").into(), line: 0, path: String::new() };
        Self { other_names: flags.into_iter().collect(), ..Self::of_document(&root) }
    }

    pub(super) fn note(&mut self, field: &str, place: &Place) {
        self.written.insert(field.into(), place.clone());
    }

    pub(super) fn note_other_name(&mut self, part: &str, name: &str) {
        self.other_names.push((part.into(), name.into()));
    }

    fn other_name(&self, field: &str) -> Option<String> {
        self.other_names.iter().find_map(|(part, name)| {
            let rest = inside(field, part)?;
            // A flag has no parts that could be named.
            Some(if self.root.line == 0 { name.clone() } else { format!("{name}{rest}") })
        })
    }

    /// A field that was not written is put down to the nearest one around it that was.
    pub fn remark(&self, field: &str, message: &str) -> Remark {
        if let Some(place) = self.written.get(field) {
            return place.remark(message);
        }
        let mut ends = field.rmatch_indices(['.', '[']).map(|(end, _)| field.split_at(end));
        let nearest = ends.find_map(|(around, rest)| Some((around, rest, self.written.get(around)?)));
        let (around, rest, place) = nearest.unwrap_or(("", field, &self.root));
        let keeps_its_keys = !place.path.is_empty() && around.ends_with(&place.path);
        let path = match self.other_name(field) {
            Some(name) => name,
            None if keeps_its_keys || rest.starts_with('[') => format!("{}{rest}", place.path),
            None => field.into(),
        };
        Place { path, ..place.clone() }.remark(message)
    }
}
