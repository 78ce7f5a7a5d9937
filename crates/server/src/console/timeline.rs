//! Each host's install as a bar of its stages, all on one clock.

use std::collections::BTreeSet;

use formwork_api::vocabulary::HostStage;
use formwork_core::model::Host;
use jiff::Timestamp;
use maud::{Markup, html};

use super::{cluster::View, hosts, parts, state};

const MOST_HOSTS: usize = 50;

/// Each stage that the host has been in, from when and until when.
fn spans(host: &Host, end: Timestamp) -> Vec<(HostStage, Timestamp, Timestamp)> {
    let reached = &host.progress.reached;
    let last = if host.is_installing() { end } else { host.status_updated_at.min(end) };
    let ends = reached.iter().skip(1).map(|(_, at)| *at).chain([last]);
    let spans = reached.iter().zip(ends).map(|(&(stage, from), until)| (stage, from, until));
    spans.filter(|(stage, from, _)| *stage != HostStage::Done && *from <= end).collect()
}

pub fn card(view: &View) -> Markup {
    let cluster = view.cluster();
    let install = &view.cluster().install;
    let Some(start) = install.started_at.filter(|_| !cluster.is_before_install()) else { return html! {} };
    let is_running = state::of_cluster(&view.state).0 == parts::Tone::Busy || cluster.is_installing();
    let end = if is_running { Timestamp::now() } else { install.completed_at.unwrap_or(cluster.status_updated_at) };
    let whole = end.duration_since(start);
    let share = |from: Timestamp, to: Timestamp| {
        format!(
            "{:.2}%",
            (100.0 * to.duration_since(from).as_secs_f64() / whole.as_secs_f64().max(0.001)).clamp(0.0, 100.0)
        )
    };
    let members = hosts::ordered(view);
    // A host that joined later was no part of this install.
    let took_part = |host: &&Host| host.created_at <= end;
    let shown: Vec<&Host> = members.iter().map(|member| &*member.host).filter(took_part).take(MOST_HOSTS).collect();
    let mut seen = BTreeSet::new();
    let stages = shown.iter().flat_map(|host| spans(host, end)).map(|span| span.0).filter(|stage| seen.insert(*stage));
    let stages: Vec<HostStage> = stages.collect();
    let colour = |stage: HostStage| format!("stage-{}", stages.iter().position(|it| *it == stage).unwrap_or(0) % 6);
    let content = html! {
        .body {
            @if is_running { div { (parts::bar("Install", view.state.progress().total)) p.hint { (cluster.status_info) } } }
            .timeline {
                @for host in &shown {
                    @let spans = spans(host, end);
                    @let told = |&(stage, from, to): &(HostStage, Timestamp, Timestamp)| format!("{stage}: {}", parts::lasting(to.duration_since(from)));
                    a href=(hosts::path(view, host)) { (host.name()) }
                    svg role="img" aria-label={ "Stages of " (host.name()) ". " (parts::joined(spans.iter().map(told))) } {
                        rect.stage-6 width=(share(start, host.progress.reached.first().map_or(end, |it| it.1))) height="100%" { title { "Preparing" } }
                        @for span in &spans {
                            rect.(colour(span.0)) x=(share(start, span.1)) width=(share(span.1, span.2)) height="100%" { title { (told(span)) } }
                        }
                    }
                    span.muted title=(host.progress.info) {
                        @match host.progress.stage.filter(|_| host.is_installing()) {
                            Some(stage) => (stage),
                            None => (state::of_install(host).1),
                        }
                    }
                }
                span {}
                .axis aria-hidden="true" { @for part in 0..=2 { span { (parts::lasting(whole * part / 2)) } } }
            }
            ul.legend { li.stage-6 { "Preparing" } @for &stage in &stages { li.(colour(stage)) { (stage) } } }
        }
    };
    parts::card("timeline", "Install timeline", html! { @if !is_running { "Took " } (parts::lasting(whole)) }, content)
}
