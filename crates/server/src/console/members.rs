//! A cluster's members, what is amiss with its formation, and the machines that ask to join it.

use axum::{http::Method, response::Response};
use formwork_api::{
    formation::{Join, JoinState, Link, Member, MemberRole, Purpose},
    vocabulary::Severity,
};
use formwork_core::{
    access::Action,
    model::{HostEntry, HostKey},
};
use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    CLUSTER, checks,
    cluster::{Tab, View},
    form::{Field, Form},
    hosts, join_tokens,
    notice::Notice,
    operations,
    parts::{self, Tone},
    state,
};
use crate::{
    error::{Error, Result},
    http::{HostPath, Route},
};

const ROLE: Field = Field { name: "role", label: "Role", hint: "" };
const ADDRESS: Field = Field { name: "mgmt.address", label: "Management address", hint: "" };
const LINKS: Field = Field { name: "links", label: "Links", hint: "" };
const ROLES: [(MemberRole, &str); 2] = [(MemberRole::ControlPlane, "Control plane"), (MemberRole::Worker, "Worker")];

pub fn routes() -> Vec<Route> {
    let members = format!("{CLUSTER}/members");
    let join = format!("{CLUSTER}/joins/{{infra_env_id}}/{{host_id}}");
    let list = async |view: View| show(&view, &Form::default()).await;
    let review = async |view: View, HostPath(key): HostPath| review(&view, key, None);
    vec![
        Route::get(&members, "consoleMembers", "Members and joins", list).action(Action::DescribeMembers),
        Route::get(&join, "consoleJoin", "A machine that asks to join", review).action(Action::DescribeMembers),
        Route::post(&join, "consoleApproveJoin", "Let it join", approve).action(Action::ApproveJoin),
        Route::post(format!("{join}/reject"), "consoleRejectJoin", "Turn it away", reject).action(Action::ApproveJoin),
    ]
}

pub fn link_name(link: &Link) -> String {
    let name = link.interface.clone().unwrap_or_default();
    link.bond.as_ref().map_or(name.clone(), |bond| format!("{name} on {}", bond.ports.join("+")))
}

fn links(links: &[Link]) -> Markup {
    html! { @for link in links { div { (link_name(link)) span.muted { " for " (parts::joined(&link.purposes)) } } } }
}

/// The machines that have asked and are not members yet. With `brief`, not those that were rejected.
pub fn requests(view: &View, brief: bool) -> Markup {
    let mut joins = view.state.join_views();
    joins.retain(|join| view.may(Action::DescribeMembers) && !(brief && join.state == JoinState::Rejected));
    let path = |join: &Join| {
        let host = view.state.hosts.hosts().find(|host| host.key.id == join.id);
        host.map(|host| view.to(&format!("/joins/{}", host.key))).unwrap_or_default()
    };
    let rows = html! {
        @for join in &joins {
            tr id={ "join-" (join.id) } {
                th scope="row" { a href=(path(join)) { (join.name) } span.sub { (parts::ago(join.requested_at)) } }
                td { (parts::badge(state::of_join(join.state))) }
                td.wrap { (join.info) span.sub { code { (join.fingerprint) } } }
                td { @if join.state == JoinState::Waiting { a.button.small href=(path(join)) aria-label={ "Review " (join.name) } { "Review" } } }
            }
        }
    };
    let table = parts::table("Join requests", &["Machine", "State", "Fingerprint", "Decision"], rows);
    html! { @if !joins.is_empty() { (parts::card("joins", "Join requests", html! {}, table)) } }
}

pub async fn show(view: &View, form: &Form) -> Result<Response> {
    let now = Timestamp::now();
    let members = view.members();
    let tokens = join_tokens::all(view).await.unwrap_or_default();
    let host_of = |member: &Member| view.state.hosts.hosts().find(|host| host.key.id == member.id);
    let findings = view.visit.app.releases.findings(&view.state, now);
    let found = html! {
        ul.checks {
            @for finding in &findings {
                @let tone = if finding.severity >= Severity::Error { Tone::Bad } else { Tone::Warn };
                (checks::item(view, None, (tone, &finding.code, &parts::sentence(&finding.message)), html! {}))
            }
        }
    };
    let rows = html! {
        @for (member, host) in members.iter().filter_map(|member| Some((member, host_of(member)?))) {
            tr id=(member.id) {
                th scope="row" { a href=(hosts::path(view, host)) { (member.name) } span.sub { @for (role, word) in ROLES { @if role == member.role { (word) } } } }
                td { (parts::badge(view.state_of(host))) }
                td { @for (purpose, own) in &member.addresses { div { (parts::joined(own)) span.muted { " " (purpose) } } } }
                td { (links(&member.links)) }
                td data-label=[member.vips.first().map(|_| "VIPs")] { (parts::joined(&member.vips)) }
            }
        }
    };
    let list = match members.is_empty() {
        true => parts::empty("No members yet", html! { p { "The hosts that are installed become the first." } }),
        false => parts::table("Members", &["Member", "State", "Addresses", "Links", "VIPs held"], rows),
    };
    let content = html! {
        (form.summary(&[]))
        (requests(view, false))
        @if !findings.is_empty() { (parts::card("findings", "Findings", html! {}, found)) }
        (parts::card("members", "Members", join_tokens::button(view, &tokens), list))
        (join_tokens::card(view, &tokens))
    };
    Ok(view.show_form(Tab::Members, form, content))
}

fn join_of(view: &View, key: HostKey) -> Result<Join> {
    let host = &view.state.hosts.get(key)?.host;
    view.state.join_view(host).ok_or_else(|| Error::not_found(format!("{} has not asked to join", host.name())))
}

/// Each purpose of the proposal, with its field's name and the interface that is proposed for it.
fn proposed(join: &Join) -> Vec<(Purpose, String, &Link)> {
    let links = join.proposal.iter().flat_map(|proposal| &proposal.placement.links);
    let mut all: Vec<_> =
        links.flat_map(|link| link.purposes.iter().map(move |&it| (it, format!("link-{it}"), link))).collect();
    all.sort_by_key(|it| it.0);
    all
}

fn wipe_field(disk: &str) -> String {
    format!("wipe-{}", hex::encode(disk))
}

fn proposal(join: &Join) -> Form {
    let proposal = join.proposal.clone().unwrap_or_default();
    let fields = [
        (ROLE.name.to_owned(), proposal.role.map_or("", MemberRole::as_str).to_owned()),
        (ADDRESS.name.to_owned(), proposal.placement.mgmt.and_then(|mgmt| mgmt.address).unwrap_or_default()),
    ];
    let links = proposed(join).into_iter().map(|(_, name, link)| (name, link.interface.clone().unwrap_or_default()));
    Form::editing(fields.into_iter().chain(links))
}

fn approval(view: &View, key: HostKey, join: &Join, form: &Form) -> Markup {
    let inventory = join.inventory.clone().unwrap_or_default();
    let path = view.to(&format!("/joins/{key}"));
    let nics = inventory.interfaces.iter().map(|nic| {
        let carrier = if nic.has_carrier { "" } else { " · no carrier" };
        (nic.name.clone(), format!("{} · {}{carrier}", nic.name, nic.mac_address))
    });
    let disks: Vec<_> =
        inventory.disks.iter().filter(|it| it.installation_eligibility.not_eligible_reasons.is_empty()).collect();
    let fields = html! {
        form #approval method="post" action=(path) {
            .body {
                .pair {
                    (form.select(ROLE, form.options(ROLE.name, ROLES.map(|(role, word)| (role.as_str(), word)))))
                    (form.input(ADDRESS, ""))
                }
                .pair id=(LINKS.name) {
                    @for (purpose, name, link) in proposed(join) {
                        @let hint = parts::joined(join.addresses.get(&purpose).into_iter().flatten());
                        @let bond = link.bond.as_ref().and(link.interface.clone()).map(|own| (own, link_name(link)));
                        @let field = Field { name: &name, label: &format!("Link for {purpose}"), hint: if purpose == Purpose::Mgmt { "" } else { &hint } };
                        (form.select(field, form.options(&name, bond.into_iter().chain(nics.clone()))))
                    }
                }
            }
            @if !disks.is_empty() {
                details.more open[disks.iter().any(|disk| !form.get(&wipe_field(&disk.id)).is_empty())] {
                    summary { "Wipe disks" }
                    .body {
                        @for disk in disks.iter().take(hosts::MOST_DISKS) {
                            @let proof = if disk.serial.is_empty() { &disk.id } else { &disk.serial };
                            (form.input(Field { name: &wipe_field(&disk.id), label: &hosts::disk_label(disk), hint: &format!("To wipe it, type {proof}") }, ""))
                        }
                    }
                }
            }
        }
    };
    html! {
        (parts::card("proposal", "Proposed role and links", html! {}, fields))
        .actions {
            button.primary form="approval" { "Approve" }
            span.hint { "Its links are tried against the members first, which takes some seconds." }
        }
        (parts::confirming("Reject", &format!("{path}/reject"), html! {
            p { "Nothing is installed on it, and its agent is told that it was turned away." }
            .actions { button.danger { "Reject " (join.name) } }
        }))
    }
}

fn review(view: &View, key: HostKey, refused: Option<Form>) -> Result<Response> {
    let Some(HostEntry { host, .. }) = view.state.hosts.find(key) else { return Ok(hosts::gone(view)) };
    let join = join_of(view, key)?;
    let disks = join.inventory.iter().flat_map(|it| &it.disks);
    let wipes: Vec<_> = disks.map(|disk| (wipe_field(&disk.id), format!("Wipe {}", disk.name))).collect();
    let wipes = wipes.iter().map(|(name, label)| Field { name, label, hint: "" });
    let fields: Vec<Field<'_>> = [ROLE, ADDRESS, LINKS].into_iter().chain(wipes).collect();
    let form = refused.unwrap_or_else(|| proposal(&join));
    let fingerprint = html! { .body { p { "Approve it only if the machine printed the same." } p.fingerprint { code { (join.fingerprint) } } } };
    let content = html! {
        .narrow.stack {
            .inline #host { h2.large { (join.name) } (parts::badge(state::of_join(join.state))) a href=(hosts::path(view, host)) { "Hardware and checks" } }
            (form.summary(&fields))
            @if !form.is_refused() && !join.errors.is_empty() {
                .notice.bad #trial { strong { "Its last trial refused it" } ul { @for error in &join.errors { li { (parts::sentence(&error.message)) } } } }
            }
            @if !join.info.is_empty() { p.muted #info { (join.info) } }
            @if !matches!(join.state, JoinState::Waiting | JoinState::Rejected) { (operations::running(view)) }
            (parts::card("fingerprint", "Fingerprint", html! { "Asked " (parts::ago(join.requested_at)) }, fingerprint))
            @if join.proposal.is_some() && view.may(Action::ApproveJoin) {
                (approval(view, key, &join, &form))
            } @else if let Some(proposal) = &join.proposal {
                (parts::card("proposal", "Proposed links", html! {}, html! { .body { (links(&proposal.placement.links)) } }))
            }
        }
    };
    Ok(view.show_form(Tab::Members, &form, content))
}

async fn approve(view: View, HostPath(key): HostPath, sent: Form) -> Result<Response> {
    let join = join_of(&view, key)?;
    let mut form = proposal(&join).with_edits(&sent);
    // An approval is of the role and the links that the user saw.
    for name in proposed(&join).into_iter().map(|(_, name, _)| name).chain([ROLE.name.to_owned()]) {
        if form.has_changed_since(&sent, &name) && form.get(&name) != sent.get(&name) {
            let message = format!("the proposal changed to {} while you were reading: check it again", form.get(&name));
            form.conflict(&name, message);
        }
    }
    if form.is_refused() {
        return review(&view, key, Some(form));
    }
    let mut links = Vec::<Link>::new();
    for (purpose, name, link) in proposed(&join) {
        let interface = form.edited(&name).map(String::from).or(link.interface.clone());
        match links.iter_mut().find(|earlier| earlier.interface == interface) {
            Some(earlier) => earlier.purposes.push(purpose),
            None => {
                let bond = link.bond.clone().filter(|_| interface == link.interface);
                links.push(Link { interface, bond, purposes: vec![purpose] });
            }
        }
    }
    let disks = join.inventory.iter().flat_map(|it| &it.disks).map(|disk| (&disk.id, form.get(&wipe_field(&disk.id))));
    let disks: Vec<_> = disks.filter(|(_, typed)| !typed.is_empty()).collect();
    // A proposed address is left to the API, which gives another if a second approval has just taken it.
    let address = form.edited(ADDRESS.name).filter(|typed| !typed.is_empty());
    let approval = json!({
        "role": form.sent(ROLE.name).filter(|role| !role.is_empty()),
        "links": links,
        "mgmt": address.map(|address| json!({"address": address})),
        "disks": disks.iter().map(|(id, confirm)| json!({"id": id, "confirm": confirm})).collect::<Value>(),
    });
    match view.visit.call(Method::POST, &view.admin(&format!("joins/{}/approve", key.id)), approval).await {
        Ok(_) => Ok(Notice::Approved.on(&view.to("/members"))),
        Err(mut refused) => {
            // The API counts the disks, and the form has a field for each.
            for (index, (id, _)) in disks.iter().enumerate() {
                let own = refused.errors.iter_mut().filter(|error| error.field.starts_with(&format!("disks[{index}]")));
                own.for_each(|error| error.field = wipe_field(id));
            }
            review(&view, key, Some(form.refused(refused)?))
        }
    }
}

async fn reject(view: View, HostPath(key): HostPath) -> Result<Response> {
    view.visit.call(Method::POST, &view.admin(&format!("joins/{}/reject", key.id)), Value::Null).await?;
    Ok(Notice::Rejected.on(&view.to("/members")))
}
