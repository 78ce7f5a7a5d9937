//! A cluster's hosts, and each one's checks, hardware and settings.

use axum::{http::Method, response::Response};
use formwork_api::{
    agent::inventory::Disk,
    formation::MemberHealth,
    vocabulary::{HostStatus, Role},
};
use formwork_core::{
    access::Action,
    model::{Host, HostEntry, HostKey},
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    CLUSTER, checks,
    cluster::{Tab, View},
    form::{Field, Form},
    node,
    notice::Notice,
    overview,
    parts::{self, Paging, Tone},
};
use crate::{
    error::Result,
    http::{HostPath, Route},
};

pub const NAME: Field = Field { name: "host_name", label: "Name", hint: "" };
const ROLE: Field = Field { name: "host_role", label: "Role", hint: "" };
pub const DISK: Field =
    Field { name: "disks_selected_config", label: "Install disk", hint: "All that is on it is erased." };
const LABELS: Field = Field { name: "node_labels", label: "Node labels", hint: "KEY=VALUE, with commas between them." };
/// With a disk's id after it, the name of the box that keeps the disk.
const KEEP: &str = "keep ";
/// Some storage hosts have a thousand.
pub const MOST_DISKS: usize = 64;

pub fn routes() -> Vec<Route> {
    let host = format!("{CLUSTER}/hosts/{{infra_env_id}}/{{host_id}}");
    let show = async |view: View, HostPath(key): HostPath| show(&view, key, None).await;
    vec![
        Route::get(format!("{CLUSTER}/hosts"), "consoleHosts", "A cluster's hosts", list).action(Action::DescribeHosts),
        Route::get(&host, "consoleHost", "A host", show).action(Action::DescribeHosts),
        Route::post(&host, "consoleChangeHost", "Change a host", change).action(Action::UpdateHost),
        Route::post(format!("{host}/remove"), "consoleRemoveHost", "Forget a host", remove).action(Action::DeleteHost),
        Route::post(format!("{host}/key"), "consoleApproveKey", "Accept a new key", approve_key)
            .action(Action::ApproveJoin),
    ]
}

pub fn path(view: &View, host: &Host) -> String {
    view.to(&format!("/hosts/{}", host.key))
}

pub fn gone(view: &View) -> Response {
    Notice::HostIsGone.on(&view.to("/hosts"))
}

pub fn removal_note(host: &Host) -> &'static str {
    match host.runs_own_agent() {
        true => "Its agent uninstalls itself.",
        false => "Power it off first, or it will register again.",
    }
}

pub fn hardware(host: &Host) -> Markup {
    html! {
        @if let Some(hardware) = &host.hardware {
            (parts::counted(hardware.cores() as usize, "CPU")) " · " (parts::memory(hardware.memory_bytes()))
            span.sub { (hardware.manufacturer()) " " (hardware.product()) }
        }
    }
}

pub fn in_api(key: HostKey) -> String {
    format!("/infra-envs/{}/hosts/{}", key.infra_env, key.id)
}

/// Those with something failing first, then the control plane, each by name.
pub fn ordered(view: &View) -> Vec<&HostEntry> {
    let mut members: Vec<&HostEntry> = view.state.hosts.iter().filter(|it| !it.host.is_turned_away()).collect();
    members.sort_by_cached_key(|member| {
        let is_failing = view.state_of(&member.host).0 == Tone::Bad
            || checks::of_host(member).first().is_some_and(|it| it.0 == Tone::Bad);
        (!is_failing, member.host.effective_role(), member.host.name().len(), member.host.name().into_owned())
    });
    members
}

pub fn disk_label(disk: &Disk) -> String {
    let words = [&disk.name, &parts::capacity(disk.size_bytes), &disk.drive_type, &disk.model];
    words.iter().filter(|word| !word.is_empty()).map(|word| word.as_str()).collect::<Vec<_>>().join(" · ")
}

/// With `brief`, it has no pages of its own, and leads to the list that does.
pub fn card(view: &View, paging: &Paging, brief: bool) -> Markup {
    let members = ordered(view);
    let with_disk = view.cluster().traits().writes_system() && !brief;
    let machine = &view.cluster().spec.networks.machine;
    let row = |member: &HostEntry| {
        let host = &member.host;
        let hardware = member.host.hardware.as_ref();
        let addresses = || hardware.into_iter().flat_map(|it| it.addresses()).map(|(_, address)| address.addr());
        let address = addresses().find(|it| machine.iter().any(|network| network.contains(it))).or(addresses().next());
        let failing = checks::of_host(member).iter().filter(|it| it.0 == Tone::Bad).count();
        html! {
            tr id=(host.key) {
                th scope="row" { a href=(path(view, host)) { (host.name()) } span.sub { (parts::joined(address)) } }
                td {
                    (parts::badge(view.state_of(host)))
                    @if failing > 0 && host.is_before_install() { span.sub { (parts::counted(failing, "failing check")) } }
                    @if host.offered_key.is_some() { span.sub { "A new key awaits approval" } }
                }
                td {
                    (parts::role(view.role_of(host)))
                    @if host.role != view.role_of(host) { span.sub { "chosen for you" } }
                }
                td { (self::hardware(host)) }
                @if with_disk { td { (host.installation_disk().map(disk_label).unwrap_or_default()) } }
            }
        }
    };
    let headings = &["Host", "State", "Role", "Hardware", "Install disk"][..4 + usize::from(with_disk)];
    let content = html! {
        @if members.is_empty() {
            (parts::empty("No hosts yet", html! { p { "Each appears here within seconds of its agent's start." } }))
        } @else {
            (parts::table("Hosts", headings, html! {
                @for member in members.iter().skip(paging.skipped()).take(paging.size) { (row(member)) }
            }))
        }
        @if !brief { (paging.links(members.len(), &view.to("/hosts"), &[])) }
    };
    let more = if members.len() > paging.size { format!("All {}", members.len()) } else { "Add hosts".into() };
    let leads_on = brief && (members.len() > paging.size || view.cluster().is_before_install());
    parts::card("hosts", "Hosts", html! { @if leads_on { a href=(view.to("/hosts")) { (more) } } }, content)
}

async fn list(view: View, query: Form) -> Result<Response> {
    let is_open = view.cluster().is_before_install() || view.cluster().is_day2();
    let enrolment = if is_open {
        overview::add_hosts(&view).await?
    } else {
        html! {}
    };
    Ok(view.show(Tab::Hosts, html! { (card(&view, &Paging::new(query.get("page"), 100), false)) (enrolment) }))
}

fn held(host: &Host) -> Form {
    let fields = [
        (NAME, host.name().into_owned()),
        (ROLE, host.role.to_string()),
        (DISK, host.install_disk.clone().unwrap_or_default()),
        (LABELS, parts::joined(host.settings.labels.iter().map(|(key, value)| format!("{key}={value}")))),
    ];
    let kept = host.settings.skip_formatting.iter().map(|id| (format!("{KEEP}{id}"), "on".to_owned()));
    Form::editing(fields.into_iter().map(|(field, value)| (field.name.to_owned(), value)).chain(kept))
}

/// The disks that are erased unless the user says to keep them, and those that the user has.
fn keepable<'a>(host: &'a Host, form: &'a Form) -> Vec<&'a str> {
    let erased =
        host.disks_to_format().map(|disk| disk.id.as_str()).filter(|id| host.install_disk.as_deref() != Some(id));
    let mut ids: Vec<&str> = erased.chain(host.settings.skip_formatting.iter().map(String::as_str)).collect();
    ids.extend(form.edited_names().filter_map(|name| name.strip_prefix(KEEP)));
    ids.sort_unstable();
    ids.dedup();
    ids
}

fn settings(view: &View, host: &Host, form: &Form) -> Markup {
    let traits = view.cluster().traits();
    let roles = [Role::AutoAssign].into_iter().chain(traits.roles.iter().copied());
    let disks =
        host.hardware.iter().flat_map(|it| &it.inventory.disks).filter(|it| it.installation_eligibility.eligible);
    let unchosen = host.install_disk.is_none().then(|| (String::new(), "None".to_owned()));
    let disks = unchosen.into_iter().chain(disks.map(|disk| (disk.id.clone(), disk_label(disk))));
    let label_of = |id: &str| host.hardware.as_ref().and_then(|it| it.disk(id)).map_or(id.into(), disk_label);
    let fields = html! {
        form.body method="post" action=(path(view, host)) {
            (form.input(NAME, ""))
            (form.select(ROLE, form.options(ROLE.name, roles.map(|role| (role.as_str(), parts::role(role))))))
            @if traits.writes_system() {
                (form.select(DISK, form.options(DISK.name, disks)))
                @for id in keepable(host, form) {
                    (form.checkbox(&format!("{KEEP}{id}"), &format!("Keep the bootable disk {}", label_of(id))))
                }
            }
            (form.input(LABELS, ""))
            .actions { button.primary { "Save host" } }
        }
    };
    parts::card("settings", "Settings", html! {}, fields)
}

/// As they were discovered. Of a host that is not heard, no link is said to be up.
fn devices(host: &Host, is_heard: bool) -> Markup {
    let Some(inventory) = host.hardware.as_ref().map(|it| &it.inventory) else { return html! {} };
    let nics = html! {
        @for nic in &inventory.interfaces {
            tr {
                th scope="row" { (nic.name) span.sub { (nic.kind) @if let Some(tag) = nic.vlan_id { " " (tag) } } }
                td { code { (nic.mac_address) } }
                td { @for address in nic.ipv4_addresses.iter().chain(&nic.ipv6_addresses) { div { (address) } } }
                td data-label="MTU" { (nic.mtu) }
                td {
                    (parts::badge(match (is_heard, nic.has_carrier) {
                        (false, _) => (Tone::Idle, "Unknown"),
                        (true, true) => (Tone::Good, "Up"),
                        (true, false) => (Tone::Idle, "No carrier"),
                    }))
                    @if nic.speed_mbps > 0 { span.sub { (nic.speed_mbps as f64 / 1000.0) " Gb/s" } }
                }
            }
        }
    };
    let disks = html! {
        @for disk in inventory.disks.iter().take(MOST_DISKS) {
            tr {
                th scope="row" { (disk.name) span.sub { (disk.drive_type) " " (disk.model) } }
                td { (parts::capacity(disk.size_bytes)) }
                td.wrap { code { (disk.id) } span.sub { (disk.serial) } }
                td.wrap {
                    @match super::install::fate(host, disk) {
                        Some(fate) => (parts::badge((Tone::Warn, fate))),
                        None => "Left alone",
                    }
                    @if !host.runs_own_agent() { span.sub { (disk.installation_eligibility.not_eligible_reasons.join("; ")) } }
                }
            }
        }
    };
    let unlisted = inventory.disks.len().saturating_sub(MOST_DISKS);
    html! {
        (parts::card("nics", "Network interfaces", html! {}, parts::table("Interfaces", &["Name", "MAC", "Addresses", "MTU", "Link"], nics)))
        (parts::card("disks", "Disks", html! { @if unlisted > 0 { (unlisted) " more are not shown" } },
            parts::table("Disks", &["Name", "Size", "Id", "In the install"], disks)))
    }
}

fn machine(view: &View, member: &HostEntry, is_heard: bool) -> Markup {
    let host = &member.host;
    let hardware = member.host.hardware.as_ref();
    let inventory = hardware.map(|it| &it.inventory);
    let cpu = inventory.and_then(|it| it.cpu.as_ref());
    let facts = parts::facts([
        ("Role", parts::role(view.role_of(host)).into()),
        ("Model", hardware.map(|it| format!("{} {}", it.manufacturer(), it.product())).unwrap_or_default()),
        ("Serial", parts::joined(inventory.and_then(|it| it.system_vendor.as_ref()).map(|it| &it.serial_number))),
        ("CPUs", cpu.map(|it| format!("{} × {} {}", it.count, it.architecture, it.model_name)).unwrap_or_default()),
        ("Memory", hardware.map(|it| parts::memory(it.memory_bytes())).unwrap_or_default()),
        ("Key", host.agent_key.map(|key| key.fingerprint()).unwrap_or_default()),
        ("Id", host.key.id.to_string()),
    ]);
    let seen = member.contact.checked_in_at;
    let aside =
        html! { @if is_heard { "Seen " (parts::ago(seen)) } @else { "Last heard at " (parts::utc(seen)) " UTC" } };
    parts::card("machine", "Machine", aside, facts)
}

pub async fn show(view: &View, key: HostKey, refused: Option<Form>) -> Response {
    let Some(member) = view.state.hosts.find(key) else { return gone(view) };
    let host = &member.host;
    let node = match view.member(host) {
        Some(node) => Some((node, node::health(view, host).await)),
        None => None,
    };
    let is_silent = node.as_ref().is_some_and(|(node, _)| node.health == MemberHealth::Silent);
    let is_heard = !is_silent && host.status != HostStatus::Disconnected;
    let open = checks::of_host(member);
    let form = refused.unwrap_or_else(|| held(host));
    let passed: Vec<_> = member.findings.iter().map(checks::verdict).filter(|it| it.0 == Tone::Good).collect();
    let list = |verdicts: &[checks::Verdict<'_>]| html! { ul.checks { @for it in verdicts { (checks::item(view, Some(host), *it, html! {})) } } };
    let results = html! {
        @if !open.is_empty() { (list(&open)) }
        details.more { summary { (parts::counted(passed.len(), "check")) " passed" } (list(&passed)) }
    };
    let is_editable = member.require_editable().is_ok();
    // What was typed stays in sight, also when the install has begun meanwhile.
    let has_form = is_editable || form.is_refused() && form.sent(NAME.name).is_some();
    let content = html! {
        .inline #host { h2.large { (host.name()) } (parts::badge(view.state_of(host))) }
        (form.summary(&[NAME, ROLE, DISK, LABELS]))
        @if let Some(offered) = host.offered_key.filter(|_| view.may(Action::ApproveJoin)) {
            form.notice.warn.stack #key method="post" action={ (path(view, host)) "/key" } {
                p { "A machine with this host's id came with another key. Approve it only if the host's agent printed the same:" }
                code { (offered.fingerprint()) }
                .actions { button name="fingerprint" value=(offered.fingerprint()) { "Approve the key" } }
            }
        }
        .columns #columns {
            .stack {
                @match &node {
                    Some((node, health)) => {
                        (node::health_card(view, host, node, health))
                        @if let Some(readings) = &health.readings { (node::readings_cards(readings)) }
                    }
                    None => { (parts::card("checks", "Checks", html! {}, results)) (devices(host, is_heard)) }
                }
            }
            .stack {
                @if let Some((node, _)) = &node { (node::maintenance_card(view, host, node)) }
                @if has_form && view.may(Action::UpdateHost) { (settings(view, host, &form)) }
                (machine(view, member, is_heard))
                @if is_editable && view.may(Action::DeleteHost) {
                    details.card #remove {
                        summary { "Remove this host" }
                        form.body method="post" action={ (path(view, host)) "/remove" } {
                            p { (removal_note(host)) }
                            .actions { button.danger { "Remove " (host.name()) } }
                        }
                    }
                }
            }
        }
    };
    view.show_form(Tab::Hosts, &form, content)
}

async fn change(view: View, HostPath(key): HostPath, sent: Form) -> Result<Response> {
    let Some(entry) = view.state.hosts.find(key) else { return Ok(gone(&view)) };
    let form = held(&entry.host).with_edits(&sent);
    if form.is_refused() {
        return Ok(show(&view, key, Some(form)).await);
    }
    let labels = form.get(LABELS.name).split(',').map(str::trim).filter(|label| !label.is_empty()).map(|label| {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        json!({"key": key.trim(), "value": value.trim()})
    });
    let keep =
        |name: &str| Some(json!({"disk_id": name.strip_prefix(KEEP)?, "skip_formatting": !form.get(name).is_empty()}));
    let update = json!({
        "host_name": form.edited(NAME.name),
        "host_role": form.edited(ROLE.name),
        "node_labels": form.edited(LABELS.name).map(|_| labels.collect::<Value>()),
        "disks_selected_config": form.edited(DISK.name).map(|id| json!([{"id": id, "role": "install"}])),
        "disks_skip_formatting": form.edited_names().filter_map(keep).collect::<Value>(),
    });
    match view.visit.call(Method::PATCH, &format!("/v2{}", in_api(key)), update).await {
        Ok(_) => Ok(Notice::Saved.on(&view.to(""))),
        Err(refused) => Ok(show(&view, key, Some(form.refused(refused)?)).await),
    }
}

async fn remove(view: View, HostPath(key): HostPath) -> Result<Response> {
    if view.state.hosts.find(key).is_none() {
        return Ok(gone(&view));
    }
    view.visit.call(Method::DELETE, &format!("/v2{}", in_api(key)), Value::Null).await?;
    Ok(Notice::Removed.on(&view.to("/hosts")))
}

async fn approve_key(view: View, HostPath(key): HostPath, form: Form) -> Result<Response> {
    let approval = json!({"fingerprint": form.get("fingerprint")});
    view.visit.call(Method::POST, &format!("/v1/admin{}/approve-key", in_api(key)), approval).await?;
    Ok(Notice::Approved.on(&view.to(&format!("/hosts/{key}"))))
}
