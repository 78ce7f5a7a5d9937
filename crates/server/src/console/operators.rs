//! A cluster's operators: why any is unhealthy, how each is now, and how it came to be so.

use axum::response::Response;
use formwork_api::operator::{Diagnosis, OperatorStatus, Transition};
use formwork_core::access::Action;
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    CLUSTER,
    cluster::{Tab, View},
    manual,
    parts::{self, Tone},
    remedy,
};
use crate::{error::Result, http::Route};

const MOST_OPERATORS: usize = 200;
const MOST_CHANGES: usize = 30;

/// A condition, its status, and what that means. The first that holds is an operator's state.
const STATES: [(&str, &str, Tone, &str); 4] = [
    ("Available", "False", Tone::Bad, "Unavailable"),
    ("Degraded", "True", Tone::Warn, "Degraded"),
    ("Progressing", "True", Tone::Busy, "Progressing"),
    ("Available", "True", Tone::Good, "Available"),
];
const UNKNOWN: (Tone, &str) = (Tone::Idle, "Unknown");

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(format!("{CLUSTER}/operators"), "consoleOperators", "Operators", show)
            .action(Action::DescribeOperators),
    ]
}

/// An operator that is still rolling out is not yet available, and that is no fault.
fn state(holds: impl Fn(&str, &str) -> bool) -> Option<(&'static str, (Tone, &'static str))> {
    let is_rolling_out = holds("Progressing", "True") && !holds("Degraded", "True");
    let mut states = STATES.iter().skip(usize::from(is_rolling_out));
    states.find(|(kind, status, ..)| holds(kind, status)).map(|&(kind, _, tone, word)| (kind, (tone, word)))
}

/// Each with its state and that state's message, the worst first.
fn all(view: &View) -> Vec<((Tone, &str), &str, &OperatorStatus, &str)> {
    let mut all = Vec::new();
    for (name, status) in view.state.operators.statuses() {
        let (kind, state) =
            state(|kind, wanted| status.having(kind, wanted).is_some()).unwrap_or(("Available", UNKNOWN));
        all.push((state, name, status, status.condition(kind).map_or("", |it| it.message.as_str())));
    }
    all.sort_by_key(|(state, name, ..)| (state.0, *name));
    all
}

pub fn summary(view: &View) -> Markup {
    const SHOWN: usize = 10;
    let all = all(view);
    let available = all.iter().filter(|it| it.0.0 == Tone::Good).count();
    let list =
        html! { ul.rows { @for (state, name, ..) in all.iter().take(SHOWN) { li { (name) (parts::badge(*state)) } } } };
    let tally = html! { a href=(view.to("/operators")) { (available) " of " (all.len()) " available" } };
    html! { @if !all.is_empty() && view.may(Action::DescribeOperators) { (parts::card("operators", "Operators", tally, list)) } }
}

/// The diagnosis, if it finds anything.
pub async fn causes(view: &View) -> Result<Markup> {
    // The nodes of a managed cluster report faults that no operator shows.
    let seems_well =
        !view.cluster().is_managed() && all(view).iter().all(|it| matches!(it.0.0, Tone::Good | Tone::Busy));
    if !view.may(Action::DescribeOperators) || seems_well {
        return Ok(html! {});
    }
    let Diagnosis { causes, .. } = view.visit.get(&view.admin("diagnosis")).await?;
    let list = html! {
        ul.checks {
            @for cause in &causes {
                li {
                    (parts::badge((Tone::Bad, "Cause")))
                    div {
                        p.found { (parts::sentence(&cause.summary)) }
                        p.remedy { (remedy::linked(view, None, &cause.advice)) }
                        @if !cause.operators.is_empty() { p.place { "Explains" @for name in &cause.operators { code { (name) } } } }
                        details { summary { "Evidence" } @for line in &cause.evidence { p.evidence { (line) } } }
                    }
                }
            }
        }
    };
    let help = html! { a href=(manual::path("troubleshooting")) { "What to do" } (support_bundle(view)) };
    Ok(html! { @if !causes.is_empty() { (parts::card("diagnosis", "Diagnosis", help, list)) } })
}

pub fn support_bundle(view: &View) -> Markup {
    html! { @if view.may(Action::GetLogs) && view.cluster().is_kubernetes() { a.button.small href=(view.to("/support-bundle")) { "Support bundle" } } }
}

/// The operator's state after each of its transitions. The history is bounded, so a condition that has not changed
/// within it is taken to have been as it is now.
fn past(status: &OperatorStatus, transitions: &[&Transition]) -> Vec<(Timestamp, (Tone, &'static str))> {
    let after = |count: usize| {
        let holds = |kind: &str, wanted: &str| {
            let mut earlier =
                transitions[..count].iter().rev().filter(|it| it.condition == kind).map(|it| Some(&it.to));
            let later = || transitions[count..].iter().find(|it| it.condition == kind).map(|it| it.from.as_ref());
            let then = earlier.next().or_else(later).unwrap_or(status.condition(kind).map(|it| &it.status));
            then.is_some_and(|it| it == wanted)
        };
        (transitions[count - 1].at, state(holds).map_or(UNKNOWN, |it| it.1))
    };
    let is_last_of_its_moment =
        |count: &usize| transitions.get(*count).is_none_or(|it| it.at != transitions[count - 1].at);
    let mut states: Vec<_> = (1..=transitions.len()).filter(is_last_of_its_moment).map(after).collect();
    states.dedup_by_key(|(_, state)| *state);
    states
}

async fn show(view: View) -> Result<Response> {
    let all = all(&view);
    let now = Timestamp::now();
    let history: Vec<&Transition> = view.state.operators.history().collect();
    let first = history.first().map_or(now, |it| it.at);
    let place = |at: Timestamp| {
        100.0 * at.duration_since(first).as_secs_f64() / now.duration_since(first).as_secs_f64().max(0.001)
    };
    let rows = html! {
        @for &(state, name, status, message) in all.iter().take(MOST_OPERATORS) {
            @let past = past(status, &Vec::from_iter(history.iter().copied().filter(|it| it.operator == name)));
            tr {
                th scope="row" { (name) span.sub { (status.version().unwrap_or_default()) } }
                td { (parts::badge(state)) }
                td {
                    svg.history role="img" aria-label={ "History: " (parts::joined(past.iter().map(|it| it.1.1))) } {
                        @for (at, (tone, word)) in &past {
                            rect.(tone) x=(format!("{:.2}%", place(*at).min(98.5))) width="100%" height="100%" { title { (word) " from " (parts::utc(*at)) " UTC" } }
                        }
                    }
                }
                td.wrap.muted { (formwork_core::value::message_tail(message)) }
            }
        }
    };
    let changes = html! {
        @for change in history.iter().rev().filter(|it| it.from.is_some()).take(MOST_CHANGES) {
            tr {
                td.muted { (parts::utc(change.at)) }
                th scope="row" { (change.operator) }
                td { (change.condition) " became " (change.to) }
                td.wrap.muted { (change.message) }
            }
        }
    };
    let span = format!("Last {}", parts::lasting(now.duration_since(first)));
    let causes = causes(&view).await?;
    let content = html! {
        (causes)
        @if all.is_empty() {
            .card { (parts::empty("No operator has reported", html! { p { "They appear towards the end of the install, or once the cluster is attached." } })) }
        } @else {
            (parts::card("operators", "Operators", html! {}, parts::table("Operators", &["Operator", "State", &span, "Message"], rows)))
            @if history.iter().any(|it| it.from.is_some()) {
                (parts::card("changes", "Latest changes", html! {}, parts::table("Changes", &["Time (UTC)", "Operator", "Change", "Message"], changes)))
            }
        }
    };
    Ok(view.show(Tab::Operators, content))
}
