//! Forms: reading one that was sent, and drawing its fields with what was typed and what the API said of it.

use std::collections::BTreeMap;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::{Method, StatusCode},
};
use formwork_api::installer::FieldError;
use maud::{Markup, html};

use super::{parts::sentence, visit::Refused};
use crate::error::{Error, Result};

/// The fields of a POST's body, or of a GET's query.
#[derive(Default)]
pub struct Form {
    values: BTreeMap<String, String>,
    errors: Vec<FieldError>,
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
        Ok(Self { values: url::form_urlencoded::parse(&bytes).into_owned().collect(), errors: Vec::new() })
    }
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
    pub fn get(&self, name: &str) -> &str {
        self.sent(name).unwrap_or_default()
    }

    pub fn sent(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim())
    }

    /// The items of a list, typed with commas or spaces between them.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty()).collect()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.values.insert(name.into(), value.into());
    }

    /// Keeps what the API said, to show it in the form again. What no typing can mend is an error of the page.
    pub fn refuse(&mut self, refused: Refused) -> Result<()> {
        if !matches!(refused.status.as_u16(), 400 | 409 | 422) {
            return Err(refused.into());
        }
        let whole = FieldError { field: String::new(), message: refused.message };
        self.errors = if refused.errors.is_empty() { vec![whole] } else { refused.errors };
        Ok(())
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

    fn around(
        &self,
        Field { name, label, hint }: Field<'_>,
        control: impl FnOnce(String, Option<&str>) -> Markup,
    ) -> Markup {
        let (faults, notes) = (self.faults(name), format!("{name}-notes"));
        html! {
            .field {
                label for=(name) { (label) }
                (control(notes.clone(), faults.first().map(|_| "true")))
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
                textarea id=(field.name) name=(field.name) rows="3" autocomplete="off" spellcheck="false"
                    aria-describedby=(notes) aria-invalid=[invalid] { (self.get(field.name)) }
            }
        })
    }

    pub fn select(&self, field: Field<'_>, options: Markup) -> Markup {
        self.around(field, |notes, invalid| {
            html! { select id=(field.name) name=(field.name) aria-describedby=(notes) aria-invalid=[invalid] { (options) } }
        })
    }

    /// Each choice is a value and its label.
    pub fn options<V: AsRef<str>, L: AsRef<str>>(
        &self,
        name: &str,
        choices: impl IntoIterator<Item = (V, L)>,
    ) -> Markup {
        html! {
            @for (value, label) in choices {
                option value=(value.as_ref()) selected[self.get(name) == value.as_ref()] { (label.as_ref()) }
            }
        }
    }
}
