//! The manual, which is part of the binary, so that it is that of this version and needs no internet.

use axum::{
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};
use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::page;
use crate::{
    auth::Access,
    error::{Error, Result},
    http::Route,
};

macro_rules! pages {
    ($($name:literal)*) => {
        &[
            ("CHANGELOG", include_str!("../../../../CHANGELOG.md")),
            ("SECURITY", include_str!("../../../../SECURITY.md")),
            $(($name, include_str!(concat!("../../../../docs/", $name, ".md")))),*
        ]
    };
}

/// Each by its file's name without `.md`.
const PAGES: &[(&str, &str)] = pages!(
    "README" "first-cluster" "replacing-a-node" "troubleshooting"
    "access" "agent" "applications" "apply" "boot-images" "changes" "checks" "cli" "console" "credentials" "diagnose"
    "formation" "hardening" "health" "installer-api" "installing" "kubernetes" "lab" "migrating" "monitoring"
    "network-policies" "openshift" "operators" "performance" "releases" "server" "snapshots" "storage" "testing"
    "upgrades"
);
const PICTURE: (&str, &[u8]) = ("console.png", include_bytes!("../../../../docs/console.png"));
pub const INDEX: &str = "README";

pub fn routes() -> Vec<Route> {
    vec![Route::get("/console/manual/{file}", "consoleManual", "A page of the manual", show).access(Access::Public)]
}

/// The pages keep their files' names, so that their links to each other work as they are written.
pub fn path(topic: &str) -> String {
    match topic.split_once('#') {
        Some((page, heading)) => format!("/console/manual/{page}.md#{heading}"),
        None => format!("/console/manual/{topic}.md"),
    }
}

fn text_of(file: &str) -> Option<&'static str> {
    PAGES.iter().find(|(name, _)| file.strip_suffix(".md") == Some(name)).map(|(_, text)| *text)
}

/// Where a link leads here. One to another file of the repository leads nowhere.
fn served(target: &str) -> Option<&str> {
    let own = target.trim_start_matches("../").trim_start_matches("docs/");
    let file = own.split('#').next().unwrap_or_default();
    let is_page = text_of(file).is_some() && !target.starts_with("../README");
    (file.is_empty() || is_page || target.starts_with("https://")).then_some(own)
}

/// The id that GitHub gives the heading which these events follow the start of.
fn heading_id(events: &[Event<'_>]) -> String {
    let inside = events.iter().take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
    let words = inside.filter_map(|event| match event {
        Event::Text(text) | Event::Code(text) => Some(text.to_lowercase()),
        _ => None,
    });
    let words: String = words.collect();
    words
        .chars()
        .filter(|c| c.is_alphanumeric() || " -_".contains(*c))
        .map(|c| if c == ' ' { '-' } else { c })
        .collect()
}

fn render(text: &str) -> Markup {
    let events: Vec<Event<'_>> = Parser::new_ext(text, Options::ENABLE_TABLES).collect();
    let mut shown = Vec::new();
    let mut link_is_shown = false;
    for (index, mut event) in events.iter().cloned().enumerate() {
        match &mut event {
            Event::Start(Tag::Heading { id, .. }) => *id = Some(heading_id(&events[index..]).into()),
            Event::Start(Tag::Link { dest_url, .. }) => {
                let target = served(dest_url).map(String::from);
                link_is_shown = target.is_some();
                let Some(target) = target else { continue };
                *dest_url = target.into();
            }
            Event::End(TagEnd::Link) if !link_is_shown => continue,
            Event::Html(text) | Event::InlineHtml(text) => event = Event::Text(text.clone()),
            _ => {}
        }
        shown.push(event);
    }
    let mut page = String::new();
    pulldown_cmark::html::push_html(&mut page, shown.into_iter());
    PreEscaped(page)
}

async fn show(Path(file): Path<String>) -> Result<Response> {
    if file == PICTURE.0 {
        return Ok(([(header::CONTENT_TYPE, "image/png")], PICTURE.1).into_response());
    }
    let text = text_of(&file).ok_or_else(|| Error::not_found("the manual has no such page"))?;
    let title = text.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
    let links = html! { a href="/" { "Clusters" } a href=(path(INDEX)) { "Contents" } };
    let body = html! {
        (page::header(links, html! {}))
        main #main tabindex="-1" { article.narrow.manual { (render(text)) } }
    };
    Ok(page::document(title, body).into_response())
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

    #[test]
    fn every_file_of_the_manual_is_served() {
        for entry in fs::read_dir(DOCS).unwrap() {
            let file = entry.unwrap().file_name().into_string().unwrap();
            assert!(text_of(&file).is_some() || file == PICTURE.0, "{file}");
        }
    }

    #[test]
    fn every_link_leads_to_a_file_and_a_heading_that_exist() {
        let mut broken = Vec::new();
        for (name, text) in PAGES {
            for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
                let Event::Start(Tag::Link { dest_url, .. }) = event else { continue };
                let exists = match served(&dest_url).map(|own| own.split_once('#').unwrap_or((own, ""))) {
                    _ if dest_url.starts_with("https://") => true,
                    Some((_, "")) => true,
                    Some((file, id)) => render(text_of(file).unwrap_or(text)).0.contains(&format!(" id=\"{id}\"")),
                    None => {
                        let file = dest_url.split('#').next().unwrap();
                        [DOCS.to_owned(), format!("{DOCS}/..")].iter().any(|dir| Path::new(dir).join(file).exists())
                    }
                };
                broken.extend((!exists).then(|| format!("{name}: {dest_url}")));
            }
        }
        assert_eq!(broken, [""; 0]);
    }

    #[test]
    fn markup_in_a_page_stays_text_and_a_link_to_what_is_not_served_keeps_its_words() {
        let page = render("## The `viewer` token\n\n<b>x</b> [rules](../examples/a.yaml) [log](../CHANGELOG.md#a)").0;
        let wanted = "<h2 id=\"the-viewer-token\">The <code>viewer</code> token</h2>\n\
                      <p>&lt;b&gt;x&lt;/b&gt; rules <a href=\"CHANGELOG.md#a\">log</a></p>\n";
        assert_eq!(page, wanted);
    }
}
