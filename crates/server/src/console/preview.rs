//! The form of a [`Section`]. It shows what a change would do, and which nodes would restart, before it is applied.

use axum::{http::Method, response::Response};
use formwork_api::definition::{Applied, Effect};
use formwork_core::{
    access::{Action, Resource},
    spec::definition::{Contents, Current, export},
    yaml,
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    CLUSTER,
    cluster::{Tab, View},
    form::{Field, Form, ticked_if},
    notice::Notice,
    parts,
    sections::{self, FORMATION, Key, Kind, STATIC_NETWORKS, Section},
    settings,
};
use crate::{error::Result, http::Route};

/// The name of the button that applies a change. Its value stands for the change that was shown.
const APPLY: &str = "apply";

pub fn routes() -> Vec<Route> {
    let of = |section: &'static Section| {
        let path = format!("{CLUSTER}/settings/{}", section.name);
        let show = async move |view: View| show(&view, section, &held(&view, section), None);
        let change = async move |view: View, sent: Form| change(view, section, sent).await;
        // The keys hold the passwords of registries and of S3, as the export does.
        [
            Route::get(&path, "consoleSection", "A part of the definition", show).action(Action::GetCredentials),
            Route::post(&path, "consoleChangeSection", "Preview or apply a change", change)
                .action(Action::UpdateCluster),
        ]
    };
    sections::ALL.into_iter().flat_map(of).collect()
}

fn exported(view: &View) -> Value {
    let infra_env = view.visit.app.engine.first_infra_env(view.state.id());
    json!(export(Current { state: &view.state, infra_env: infra_env.as_deref(), manifests: &Contents::new() }))
}

fn box_name(key: &Key, word: &str) -> String {
    format!("{}:{word}", key.field.name)
}

fn held(view: &View, section: &Section) -> Form {
    let definition = exported(view);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let mut fields = Vec::new();
    for key in section.keys() {
        let value = key.field.name.split('.').fold(&definition, |value, name| &value[name]);
        let items = value.as_array().into_iter().flatten();
        let typed = match key.kind {
            _ if value.is_null() => String::new(),
            Kind::Text | Kind::Number => text(value),
            Kind::Switch => ticked_if(*value == true),
            Kind::List => parts::joined(items.map(text)),
            Kind::Mapping | Kind::Sequence => yaml::to_string(value).unwrap_or_default(),
            Kind::Words(_) | Kind::Names(_) => {
                let words = items.map(|item| text(item.get("name").unwrap_or(item)));
                fields.extend(words.map(|word| (box_name(key, &word), ticked_if(true))));
                continue;
            }
        };
        fields.push((key.field.name.to_owned(), typed));
    }
    Form::editing(fields)
}

/// What was typed for a key, if it was edited; or why that cannot be read.
fn edited(key: &Key, form: &Form) -> Option<Result<Value, String>> {
    let name = key.field.name;
    if let Kind::Words(all) | Kind::Names(all) = key.kind {
        all().iter().find(|word| form.edited(&box_name(key, word)).is_some())?;
        let ticked = all().into_iter().filter(|word| form.is_set(&box_name(key, word)));
        let item = |word: &str| if matches!(key.kind, Kind::Names(_)) { json!({"name": word}) } else { json!(word) };
        return Some(Ok(ticked.map(item).collect()));
    }
    let typed = form.edited(name)?;
    Some(match key.kind {
        Kind::Number if typed.is_empty() => Err("cannot be emptied: type a number".into()),
        Kind::Number => Ok(form.number(name)),
        Kind::Switch => Ok(form.is_set(name).into()),
        Kind::List => Ok(json!(form.list(name))),
        Kind::Mapping | Kind::Sequence => match yaml::from_str(&form.text(name)).map_err(|error| error.to_string()) {
            Ok(Value::Null) if matches!(key.kind, Kind::Mapping) => Ok(json!({})),
            Ok(Value::Null) => Ok(json!([])),
            other => other,
        },
        Kind::Text | Kind::Words(_) | Kind::Names(_) => Ok(typed.into()),
    })
}

/// The definition that makes the form's edits and no other. What cannot be read becomes the form's error.
fn definition(view: &View, section: &Section, form: &mut Form) -> Value {
    let mut definition = json!({"cluster": {"name": view.cluster().name}});
    if section.name == STATIC_NETWORKS.name {
        // What a definition leaves out of the image becomes the cluster's.
        definition["image"] = exported(view)["image"].take();
    } else {
        definition["infra_env"] = false.into();
    }
    for key in section.keys() {
        match edited(key, form) {
            Some(Ok(value)) => *key.field.name.split('.').fold(&mut definition, |it, name| &mut it[name]) = value,
            Some(Err(fault)) => form.conflict(key.field.name, fault),
            None => {}
        }
    }
    definition
}

fn control(key: &Key, form: &Form) -> Markup {
    match key.kind {
        Kind::Text | Kind::Number | Kind::List => form.input(key.field, ""),
        Kind::Switch => html! { .whole id=(key.field.name) { (form.checkbox(key.field.name, key.field.label)) } },
        Kind::Mapping | Kind::Sequence => html! { .whole { (form.area(key.field)) } },
        Kind::Words(all) | Kind::Names(all) => html! {
            fieldset.whole id=(key.field.name) {
                legend { (key.field.label) }
                .boxes { @for word in all() { (form.checkbox(&box_name(key, word), word)) } }
            }
        },
    }
}

/// Stands for a change and for what it was said to do.
fn seal(definition: &Value, preview: &Applied) -> String {
    parts::digest(&json!([definition, preview.changes, preview.restarts]).to_string())
}

fn preview_card(preview: &Applied, seal: &str) -> Markup {
    let rows = html! {
        @for change in &preview.changes {
            tr {
                th.wrap scope="row" { code { (change.field) } }
                td.wrap data-label="Now" { (change.from.as_deref().unwrap_or("Not set")) }
                td.wrap data-label="Afterwards" { (change.to.as_deref().unwrap_or("Not set")) }
                td { @if change.effect == Some(Effect::Rolling) { "Node by node" } @else { "At once" } }
            }
        }
    };
    let content = html! {
        @if preview.changes.is_empty() {
            .body { p { "Nothing would change. To clear a key inside a YAML field, give it an empty value." } }
        } @else {
            (parts::table("Changes", &["Key", "Now", "Afterwards", "Takes effect"], rows))
            .body.more {
                @if preview.restarts.is_empty() { p { "No service restarts." } } @else { p { "These restart, one node after the other:" } }
                @for restart in &preview.restarts { p { strong { (restart.node) } ": " (restart.services.join(", ")) } }
                .actions { button.primary name=(APPLY) value=(seal) { "Apply" } span.hint { "Nothing has been changed yet." } }
            }
        }
    };
    parts::card("preview", "What would change", html! {}, content)
}

fn show(view: &View, section: &Section, form: &Form, preview: Option<Markup>) -> Response {
    let fields: Vec<Field<'_>> = section.keys().map(|key| key.field).collect();
    let recorded =
        Some(exported(view)["formation"].take()).filter(|it| section.name == FORMATION.name && !it.is_null());
    let content = html! {
        .narrow.stack {
            (settings::pages(view, section.name))
            (form.summary(&fields))
            p.muted { (section.introduction) }
            @if let Some(formation) = recorded {
                (parts::card("recorded", "As recorded", html! {}, html! { .body { (parts::copyable(&yaml::to_string(&formation).unwrap_or_default())) } }))
            } @else {
                form.stack #section method="post" action=(view.to(&format!("/settings/{}", section.name))) {
                    // Enter presses a form's first button, which must not be Apply.
                    @if let Some(preview) = preview { button hidden {} (preview) }
                    @for (index, (heading, keys)) in section.groups.iter().enumerate() {
                        (parts::card(&format!("group-{index}"), heading, html! {}, html! { .body { .pair { @for key in *keys { (control(key, form)) } } } }))
                    }
                    @if view.may(Action::UpdateCluster) { .actions { button.primary { "Preview changes" } } }
                }
            }
        }
    };
    view.show_about(section.topic, Tab::Settings, form, content)
}

async fn change(view: View, section: &Section, sent: Form) -> Result<Response> {
    view.visit.caller.require(Action::GetCredentials, Resource::Cluster(view.cluster()))?;
    let mut form = held(&view, section).with_edits(&sent);
    let definition = definition(&view, section, &mut form);
    if form.is_refused() {
        return Ok(show(&view, section, &form, None));
    }
    let path = view.admin("definition");
    let preview: Applied = match view.visit.send(Method::PUT, &format!("{path}?dry_run=true"), definition.clone()).await
    {
        Ok(preview) => preview,
        Err(refused) => return Ok(show(&view, section, &form.refused(refused)?, None)),
    };
    let seal = seal(&definition, &preview);
    if sent.get(APPLY) != seal {
        let card = html! {
            @if sent.is_set(APPLY) {
                p.notice.warn role="alert" { "Nothing was applied, because the change is no longer the one that you saw. Read it again." }
            }
            (preview_card(&preview, &seal))
        };
        return Ok(show(&view, section, &form, Some(card)));
    }
    let own_page = view.to(&format!("/settings/{}", section.name));
    match view.visit.call(Method::PUT, &path, definition).await {
        Ok(_) if !preview.restarts.is_empty() => Ok(Notice::Applied.on(&view.to("/operations"))),
        Ok(_) if section.name == STATIC_NETWORKS.name => Ok(Notice::SavedWithNewImage.on(&own_page)),
        Ok(_) => Ok(Notice::Saved.on(&own_page)),
        Err(refused) => Ok(show(&view, section, &form.refused(refused)?, None)),
    }
}
