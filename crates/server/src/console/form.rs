//! Forms: reading one that was sent, and drawing its fields with what was typed and what the API said of it.
//!
//! A form that edits something sends, beside each field, the value that the field was drawn with. So the server can
//! tell what the user edited from what somebody else has changed since, and keeps nothing between requests.

use std::collections::{BTreeMap, BTreeSet};

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::{Method, StatusCode},
};
use formwork_api::installer::FieldError;
use maud::{Markup, html};
use serde_json::Value;

use super::{parts::sentence, visit::Refused};
use crate::error::{Error, Result};

/// The fields of a POST's body, or of a GET's query.
#[derive(Default)]
pub struct Form {
    values: BTreeMap<String, String>,
    /// What is stored for each field, if the form edits something that exists.
    stored: Option<BTreeMap<String, String>>,
    errors: Vec<FieldError>,
}

/// Before a field's name, it names the value that the field was drawn with.
const WAS: &str = "was:";

/// Browsers change the line ends of what they send back, and drop those of a single line.
fn same_text(one: &str, other: &str) -> bool {
    let without_line_ends = |text: &str| text.trim().replace(['\r', '\n'], "");
    without_line_ends(one) == without_line_ends(other)
}

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = match *request.method() {
            Method::POST => {
                Bytes::from_request(request, state).await.map_err(|it| Error::Http(it.status(), it.body_text()))?
            }
            _ => Bytes::copy_from_slice(request.uri().query().unwrap_or_default().as_bytes()),
        };
        Ok(Self { values: url::form_urlencoded::parse(&bytes).into_owned().collect(), ..Self::default() })
    }
}

/// What a browser sends for a box.
pub fn ticked_if(is_ticked: bool) -> String {
    if is_ticked { "on" } else { "" }.into()
}

fn is_within(path: &str, name: &str) -> bool {
    path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// The API's name for it, so that the API's errors find it.
    pub name: &'a str,
    pub label: &'a str,
    pub hint: &'a str,
}

impl Form {
    /// A form that edits these values.
    pub fn editing<N: Into<String>>(stored: impl IntoIterator<Item = (N, String)>) -> Self {
        let values: BTreeMap<String, String> = stored.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self { stored: Some(values.clone()), values, errors: Vec::new() }
    }

    /// Takes the fields that the user edited in `sent`. Where one has also changed since it was drawn, the form is
    /// refused, and keeps what was typed; sending it again then replaces the other change.
    pub fn with_edits(mut self, sent: &Self) -> Self {
        let names: BTreeSet<&str> = sent.values.keys().map(|name| name.strip_prefix(WAS).unwrap_or(name)).collect();
        for name in names {
            // A box that is not ticked is not sent.
            let typed = sent.get(name);
            if same_text(typed, sent.drawn_with(name).unwrap_or(self.get(name))) {
                continue;
            }
            if self.has_changed_since(sent, name) && !same_text(typed, self.get(name)) {
                let now = Some(self.get(name))
                    .filter(|now| !now.is_empty())
                    .map_or("empty".into(), |now| format!("\"{now}\""));
                self.conflict(
                    name,
                    format!("was changed while you were editing, and is now {now}: save again to replace that"),
                );
            }
            self.set(name, sent.text(name));
        }
        self
    }

    fn drawn_with(&self, name: &str) -> Option<&str> {
        self.sent(&format!("{WAS}{name}"))
    }

    fn stored(&self, name: &str) -> &str {
        self.stored.as_ref().and_then(|stored| stored.get(name)).map_or("", String::as_str)
    }

    /// Whether a field's stored value is no longer the one that `sent` was drawn with.
    pub fn has_changed_since(&self, sent: &Self, name: &str) -> bool {
        sent.drawn_with(name).is_some_and(|was| !same_text(was, self.stored(name)))
    }

    pub fn conflict(&mut self, name: &str, message: String) {
        self.errors.push(FieldError { field: name.into(), message });
    }

    /// A field's value, if it is not the stored one. A form for something new has nothing stored.
    pub fn edited(&self, name: &str) -> Option<&str> {
        self.sent(name).filter(|typed| !same_text(typed, self.stored(name)))
    }

    /// The names of the edited fields.
    pub fn edited_names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str).filter(|name| self.edited(name).is_some())
    }

    pub fn get(&self, name: &str) -> &str {
        self.sent(name).unwrap_or_default()
    }

    pub fn sent(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim())
    }

    /// A field's value, unless it is empty.
    pub fn filled(&self, name: &str) -> Option<&str> {
        self.sent(name).filter(|value| !value.is_empty())
    }

    /// Whether a box is ticked, a button was pressed, or a field is filled.
    pub fn is_set(&self, name: &str) -> bool {
        self.filled(name).is_some()
    }

    /// What was typed in an area, with its indentation, and without the carriage returns that browsers add.
    pub fn text(&self, name: &str) -> String {
        self.values.get(name).map_or_else(String::new, |value| value.replace("\r\n", "\n"))
    }

    /// Null for an empty field. What is no number is left for the API to name.
    pub fn number(&self, name: &str) -> Value {
        self.filled(name).map_or(Value::Null, |typed| typed.parse::<i64>().map_or_else(|_| typed.into(), Value::from))
    }

    /// Every field, as it was sent.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// For a form with [`super::parts::name_to_type`].
    pub fn require_name(&self, name: &str) -> Result<(), Refused> {
        match self.get("confirm") == name {
            true => Ok(()),
            false => Err(Refused::conflict(format!("type the name {name} to confirm"))),
        }
    }

    /// The items of a list, typed with commas or spaces between them.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty()).collect()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.values.insert(name.into(), value.into());
    }

    /// Keeps what the API said, to show it in the form again. What no typing can mend is an error of the page.
    pub fn refused(mut self, refused: Refused) -> Result<Self> {
        if !matches!(refused.status.as_u16(), 400 | 404 | 409 | 422) {
            return Err(refused.into());
        }
        let whole = FieldError { field: String::new(), message: refused.message };
        self.errors = if refused.errors.is_empty() { vec![whole] } else { refused.errors };
        Ok(self)
    }

    pub fn is_refused(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn status(&self) -> StatusCode {
        if self.is_refused() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK }
    }

    pub fn faults(&self, name: &str) -> Vec<&str> {
        self.errors.iter().filter(|it| is_within(&it.field, name)).map(|it| it.message.as_str()).collect()
    }

    /// Every problem, each with a link to its field if that is one of `fields`.
    pub fn summary(&self, fields: &[Field<'_>]) -> Markup {
        html! {
            @if self.is_refused() {
                .notice.bad role="alert" tabindex="-1" autofocus {
                    strong { "Nothing was changed" }
                    ul {
                        @for error in &self.errors {
                            li {
                                @match fields.iter().find(|field| is_within(&error.field, field.name)) {
                                    Some(field) => { a href={ "#" (field.name) } { (field.label) } ": " (error.message) }
                                    None if error.field.is_empty() => (sentence(&error.message)),
                                    None => { code { (error.field) } ": " (error.message) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    fn as_drawn(&self, name: &str) -> Markup {
        html! { @if self.stored.is_some() { input type="hidden" name={ (WAS) (name) } value=(self.stored(name)) autocomplete="off"; } }
    }

    pub fn checkbox(&self, name: &str, label: &str) -> Markup {
        html! {
            label.check {
                input type="checkbox" name=(name) checked[!self.get(name).is_empty()] autocomplete="off";
                (label)
                (self.as_drawn(name))
            }
        }
    }

    fn around(
        &self,
        Field { name, label, hint }: Field<'_>,
        control: impl FnOnce(String, Option<&str>) -> Markup,
    ) -> Markup {
        let faults = self.faults(name);
        let notes = format!("{name}-notes");
        html! {
            .field {
                label for=(name) { (label) }
                (control(notes.clone(), faults.first().map(|_| "true")))
                (self.as_drawn(name))
                div id=(notes) {
                    @for fault in &faults { p.error { (sentence(fault)) } }
                    @if !hint.is_empty() { p.hint { (hint) } }
                }
            }
        }
    }

    pub fn input(&self, field: Field<'_>, placeholder: &str) -> Markup {
        self.around(field, |notes, invalid| {
            html! {
                input id=(field.name) name=(field.name) value=(self.get(field.name)) placeholder=(placeholder)
                    autocomplete="off" autocapitalize="off" spellcheck="false" aria-describedby=(notes) aria-invalid=[invalid];
            }
        })
    }

    pub fn area(&self, field: Field<'_>) -> Markup {
        self.around(field, |notes, invalid| {
            html! {
                textarea id=(field.name) name=(field.name) rows=(self.get(field.name).lines().count().clamp(3, 24)) autocomplete="off" spellcheck="false"
                    aria-describedby=(notes) aria-invalid=[invalid] { (self.text(field.name)) }
            }
        })
    }

    pub fn select(&self, field: Field<'_>, options: Markup) -> Markup {
        self.around(field, |notes, invalid| {
            html! { select id=(field.name) name=(field.name) autocomplete="off" aria-describedby=(notes) aria-invalid=[invalid] { (options) } }
        })
    }

    /// Each choice is a value and its label.
    pub fn options<V: AsRef<str>, L: AsRef<str>>(
        &self,
        name: &str,
        choices: impl IntoIterator<Item = (V, L)>,
    ) -> Markup {
        let choices = Vec::from_iter(choices);
        // A browser would send the first choice in place of a value that is not offered, as if the user had picked it.
        let is_missing = self.stored.is_some() && !choices.iter().any(|(value, _)| value.as_ref() == self.get(name));
        html! {
            @if is_missing { option value=(self.get(name)) selected { (self.get(name)) } }
            @for (value, label) in choices {
                option value=(value.as_ref()) selected[self.get(name) == value.as_ref()] { (label.as_ref()) }
            }
        }
    }
}
