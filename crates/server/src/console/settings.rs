//! The form that defines a cluster and changes it. Its fields are those of a definition, and it is applied as one.

use axum::{
    http::Method,
    response::{IntoResponse, Redirect, Response},
};
use formwork_api::{definition::Applied, vocabulary::NetworkType};
use formwork_core::{
    access::{Action, Rights},
    spec::definition::{Contents, Current, export},
    value::DistributionKind,
    value::Version,
};
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    CLUSTER,
    cluster::{self, Tab, View},
    form::{Field, Form, ticked_if},
    install, manifests,
    notice::Notice,
    overview,
    page::Live,
    parts,
    sections::{self, SCHEDULABLE},
    visit::Visit,
};
use crate::{error::Result, http::Route};

const fn field(name: &'static str, label: &'static str, hint: &'static str) -> Field<'static> {
    Field { name, label, hint }
}

const NAME: Field = field("cluster.name", "Name", "Lower-case letters, digits and hyphens.");
const VERSION: Field = field("cluster.version", "Version", "");
pub const DOMAIN: Field = field("cluster.domain", "Domain", "The API will be api.NAME.DOMAIN.");
const COUNT: Field = field("cluster.control_planes", "Control-plane nodes", "Any further hosts become workers.");
pub const API: Field = field("cluster.vips.api", "API VIP", "A free address on the hosts' network.");
pub const INGRESS: Field = field("cluster.vips.ingress", "Ingress VIP", "Another, for applications.");
pub const SECRET: Field = field("cluster.pull_secret", "Pull secret", "The JSON that lets hosts pull the release.");
const KEYS: Field = field("cluster.ssh_keys", "SSH public keys", "Optional, for the user core. One on each line.");
pub const MACHINES: Field =
    field("cluster.machine_networks", "Machine network", "Left empty, it is worked out from the hosts.");
pub const PODS: Field = field("cluster.pod_networks", "Pod network", "CIDR@PREFIX sets the size of each node's share.");
pub const SERVICES: Field =
    field("cluster.service_networks", "Service network", "In dual stack, give one of each family.");
pub const PLUGIN: Field = field("cluster.network_type", "Network plugin", "");
const HTTP: Field = field("cluster.proxy.http", "HTTP proxy", "");
const HTTPS: Field = field("cluster.proxy.https", "HTTPS proxy", "");
const DIRECT: Field =
    field("cluster.proxy.no_proxy", "No proxy for", "Domains and networks, with commas between them.");
const FIELDS: &[Field] = &[
    NAME,
    VERSION,
    DOMAIN,
    COUNT,
    SCHEDULABLE,
    API,
    INGRESS,
    SECRET,
    KEYS,
    MACHINES,
    PODS,
    SERVICES,
    PLUGIN,
    HTTP,
    HTTPS,
    DIRECT,
];

/// The name of the button that makes a cluster its infra-env.
pub const CREATE_INFRA_ENV: &str = "create_infra_env";

pub fn routes() -> Vec<Route> {
    let settings = format!("{CLUSTER}/settings");
    vec![
        Route::get("/console/new", "consoleNew", "The form for a new cluster", offer).action(Action::CreateCluster),
        Route::post("/console/new", "consoleCreate", "Create a cluster", create).action(Action::CreateCluster),
        Route::get(&settings, "consoleSettings", "A cluster's settings", async |view: View| show(&view, &held(&view)))
            .action(Action::DescribeCluster),
        Route::post(&settings, "consoleChange", "Change a cluster", change).action(Action::UpdateCluster),
    ]
}

/// Which parts of the form apply.
#[derive(Clone, Copy)]
struct Shape {
    openshift: bool,
    vips: bool,
}

/// The fields that were edited and that apply, as a definition. What is malformed is left for the API to name.
fn definition(form: &Form, Shape { openshift, vips }: Shape) -> Value {
    let text = |field: Field| form.edited(field.name).map(Value::from);
    let list = |field: Field| form.edited(field.name).map(|_| json!(form.list(field.name)));
    let number = |text: &str| text.parse::<i64>().map_or_else(|_| text.into(), Value::from);
    let pods = form.list(PODS.name).into_iter().map(|item| match item.split_once('@') {
        Some((cidr, prefix)) => json!({"cidr": cidr, "host_prefix": number(prefix)}),
        None => json!({"cidr": item}),
    });
    let (version, architecture) = form.get(VERSION.name).split_once(' ').unzip();
    let keys = form.edited(KEYS.name).map(|keys| keys.lines().collect::<Vec<_>>());
    json!({"cluster": {
        "name": form.get(NAME.name),
        "version": version,
        "architecture": architecture,
        "domain": text(DOMAIN),
        "control_planes": form.edited(COUNT.name).map(number),
        "schedulable_control_planes": form.edited(SCHEDULABLE.name).map(|_| form.is_set(SCHEDULABLE.name)),
        "vips": vips.then(|| json!({"api": list(API), "ingress": list(INGRESS)})),
        "machine_networks": list(MACHINES),
        "pod_networks": form.edited(PODS.name).map(|_| pods.collect::<Value>()),
        "service_networks": list(SERVICES),
        "network_type": text(PLUGIN),
        "proxy": {"http": text(HTTP), "https": text(HTTPS), "no_proxy": list(DIRECT)},
        "pull_secret": if openshift { text(SECRET) } else { None },
        "ssh_keys": if openshift { keys } else { None },
    }})
}

fn networks(form: &Form) -> Markup {
    html! {
        .pair { (form.input(MACHINES, "")) (form.input(PODS, "10.128.0.0/14@23")) (form.input(SERVICES, "172.30.0.0/16")) }
    }
}

fn proxy(form: &Form) -> Markup {
    html! { .pair { (form.input(HTTP, "")) (form.input(HTTPS, "")) (form.input(DIRECT, "")) } }
}

fn vips(form: &Form) -> Markup {
    html! { .pair.for-several { (form.input(API, "10.0.0.100")) (form.input(INGRESS, "10.0.0.101")) } }
}

/// Kubernetes' versions and the others, newest first. Each is a value, with its architecture, and a label.
fn versions(visit: &Visit) -> [Vec<(String, String)>; 2] {
    let mut all: Vec<_> = visit.app.engine.catalog().versions("", false).into_iter().collect();
    all.sort_by_cached_key(|(name, info)| {
        (name.ends_with("-multi"), std::cmp::Reverse((info.default, name.parse::<Version>().ok())))
    });
    let mut lists = [Vec::new(), Vec::new()];
    for (name, info) in all {
        let Ok(version) = name.parse::<Version>() else { continue };
        let product = if name.contains("okd") { "OKD" } else { version.traits().name };
        let choices =
            info.cpu_architectures.iter().map(|it| (format!("{name} {it}"), format!("{product} {name} ({it})")));
        lists[usize::from(version.distribution() == DistributionKind::OpenShift)].extend(choices);
    }
    lists
}

async fn offer(visit: Visit) -> Result<Response> {
    match visit.caller.rights().is_some_and(Rights::might_create_a_cluster) {
        true => Ok(new(&visit, Form::default())),
        false => Err(visit.caller.denied(Action::CreateCluster, None)),
    }
}

fn new(visit: &Visit, mut form: Form) -> Response {
    if form.sent(COUNT.name).is_none() {
        form.set(COUNT.name, "3");
    }
    let [kubernetes, openshift] = versions(visit);
    let hint = match kubernetes.is_empty() {
        true => "For Kubernetes, first add a release on the Releases page.",
        false => "Kubernetes runs on the hosts' own Linux. OpenShift replaces it.",
    };
    let choices = html! {
        @if !kubernetes.is_empty() { optgroup.kubernetes label="Kubernetes" { (form.options(VERSION.name, kubernetes)) } }
        optgroup label="OpenShift and OKD" { (form.options(VERSION.name, openshift)) }
    };
    let counts =
        [("1", "1, with no failover"), ("3", "3, surviving the loss of one"), ("5", "5, surviving the loss of two")];
    let is_used = |field: &Field| !form.get(field.name).is_empty();
    let content = html! {
        .narrow {
            .heading { div { h1 { "New cluster" } p.muted { "Hosts come next. Nothing is installed until you say so." } } }
            form.stack.definition method="post" action="/console/new" {
                (form.summary(FIELDS))
                .card {
                    .body {
                        .pair { (form.input(NAME, "prod")) (form.input(DOMAIN, "example.com")) }
                        .pair {
                            (form.select(Field { hint, ..VERSION }, choices))
                            (form.select(COUNT, form.options(COUNT.name, counts)))
                        }
                        (vips(&form))
                        .stack.for-openshift { (form.area(SECRET)) (form.area(KEYS)) }
                    }
                    details.more open[[MACHINES, PODS, SERVICES, HTTP, HTTPS, DIRECT].iter().any(is_used)] {
                        summary { "Networks and proxy" }
                        .body { (networks(&form)) (proxy(&form)) }
                    }
                }
                .actions { button.primary { "Create cluster" } a.button href="/" { "Cancel" } }
            }
        }
    };
    (form.status(), visit.page("New cluster", "first-cluster", Live::default(), content)).into_response()
}

async fn create(visit: Visit, form: Form) -> Result<Response> {
    let shape = Shape { openshift: !form.get(VERSION.name).starts_with("1."), vips: form.get(COUNT.name) != "1" };
    let definition = definition(&form, shape);
    let applied = match visit.send::<Applied>(Method::POST, "/v1/admin/clusters", definition.clone()).await {
        Ok(applied) => applied,
        Err(refused) => match made_already(&visit, form.get(NAME.name), definition).await {
            Some(applied) => applied,
            None => return Ok(new(&visit, form.refused(refused)?)),
        },
    };
    Ok(Redirect::to(&applied.cluster_id.map_or("/".into(), cluster::path)).into_response())
}

/// The cluster that this same form has just made, if it was sent twice.
async fn made_already(visit: &Visit, name: &str, definition: Value) -> Option<Applied> {
    let state = visit.app.engine.cluster_named(name)?;
    let is_new = Timestamp::now().duration_since(state.cluster().created_at) < SignedDuration::from_mins(1);
    let path = format!("/clusters/{}/v1/admin/cluster/definition?dry_run=true", state.id());
    let preview: Applied = visit.send(Method::PUT, &path, definition).await.ok()?;
    (is_new && state.cluster().owner == visit.caller.actor.name && preview.changes.is_empty()).then_some(preview)
}

fn shape_of(view: &View) -> Shape {
    let networks = &view.cluster().spec.networks;
    Shape {
        openshift: view.cluster().distribution() == DistributionKind::OpenShift,
        vips: !networks.user_managed && !networks.dhcp_vips,
    }
}

/// The form, filled in with the cluster's settings.
pub fn held(view: &View) -> Form {
    fn typed(value: &Value, gap: &str) -> String {
        match value {
            Value::Null => String::new(),
            Value::Bool(is_on) => ticked_if(*is_on),
            Value::String(text) => text.clone(),
            Value::Array(items) => items.iter().map(|item| typed(item, gap)).collect::<Vec<_>>().join(gap),
            Value::Object(_) => format!("{}@{}", typed(&value["cidr"], gap), value["host_prefix"]),
            other => other.to_string(),
        }
    }
    let definition = json!(export(Current { state: &view.state, infra_env: None, manifests: &Contents::new() }));
    // A proxy's address may hold a password, and a conflict would show it.
    let is_shown = |field: &&Field| !field.name.starts_with("cluster.proxy") || view.may(Action::GetCredentials);
    Form::editing(FIELDS.iter().filter(is_shown).map(|Field { name, .. }| {
        let value = name.split('.').fold(&definition, |value, key| &value[key]);
        (*name, typed(value, if *name == KEYS.name { "\n" } else { ", " }))
    }))
}

/// The links to each page of the settings. `current` is the end of one's path.
pub fn pages(view: &View, current: &str) -> Markup {
    let sections = sections::ALL.into_iter().filter(|it| (it.applies)(&view.state) && view.may(Action::GetCredentials));
    let manifests = view.may(Action::DescribeManifests).then_some((manifests::NAME, "Manifests"));
    let all = [("", "General")].into_iter().chain(sections.map(|it| (it.name, it.title))).chain(manifests);
    html! {
        nav.actions aria-label="Settings" {
            @for (name, title) in all {
                a.button.small href=(view.to(format!("/settings/{name}").trim_end_matches('/'))) aria-current=[(name == current).then_some("page")] { (title) }
            }
        }
    }
}

pub fn show(view: &View, form: &Form) -> Response {
    let shape = shape_of(view);
    let count = view.cluster().control_plane_count();
    let counts = view.cluster().traits().control_plane_counts[1..].iter().map(|it| (it.to_string(), it.to_string()));
    let secret = Field { hint: "Left empty, the cluster keeps the one that it has.", ..SECRET };
    let fields = html! {
        form.body method="post" action=(view.to("/settings")) {
            .pair {
                (form.input(DOMAIN, "example.com"))
                @if count > 1 { (form.select(COUNT, form.options(COUNT.name, counts))) }
            }
            @if count > 1 { div id=(SCHEDULABLE.name) { (form.checkbox(SCHEDULABLE.name, SCHEDULABLE.label)) } }
            @if shape.vips { (vips(form)) }
            (networks(form))
            @if shape.openshift { (form.select(PLUGIN, form.options(PLUGIN.name, NetworkType::ALL.iter().map(|it| (it.as_str(), it.as_str()))))) }
            // A proxy's address may hold a password.
            @if view.may(Action::GetCredentials) { (proxy(form)) }
            @if shape.openshift { (form.area(secret)) (form.area(KEYS)) }
            .actions { button.primary { "Save settings" } }
        }
    };
    let export = html! { @if view.may(Action::GetCredentials) { a.button.small href=(view.to("/cluster.yaml")) { "Export cluster.yaml" } } };
    let content = html! {
        .narrow.stack {
            (pages(view, ""))
            (form.summary(FIELDS))
            // What was typed stays in sight, also when the install has begun meanwhile.
            @if (view.state.require_editable("").is_ok() || form.edited_names().next().is_some()) && view.may(Action::UpdateCluster) {
                (parts::card("settings", "Settings", export, fields))
            } @else {
                (overview::details(view))
                .actions { (export) }
            }
            (install::undoing(view))
        }
    };
    view.show_form(Tab::Settings, form, content)
}

fn touches_image(form: &Form) -> bool {
    [SECRET, KEYS, HTTP, HTTPS, DIRECT].iter().any(|field| form.edited(field.name).is_some())
}

/// Adds what becomes of the infra-env. It follows an edit of what it shares with the cluster, keeps the keys and the
/// proxy that are its own, and is made only by the button for that.
fn with_infra_env(mut definition: Value, view: &View, form: &Form) -> Value {
    match view.visit.app.engine.first_infra_env(view.state.id()) {
        Some(infra_env) if touches_image(form) => {
            let current = Current { state: &view.state, infra_env: Some(&infra_env), manifests: &Contents::new() };
            if let Some(own) = export(current).image {
                definition["image"] = json!({"ssh_keys": own.ssh_keys, "proxy": own.proxy});
            }
        }
        None if form.sent(CREATE_INFRA_ENV).is_some() => {}
        _ => definition["infra_env"] = false.into(),
    }
    definition
}

async fn change(view: View, sent: Form) -> Result<Response> {
    let mut form = held(&view).with_edits(&sent);
    for field in [DOMAIN, PODS, SERVICES] {
        if form.edited(field.name) == Some("") {
            form.conflict(field.name, "cannot be empty: every cluster has one".into());
        }
    }
    if form.is_refused() {
        return Ok(show(&view, &form));
    }
    let definition = with_infra_env(definition(&form, shape_of(&view)), &view, &form);
    match view.visit.call(Method::PUT, &view.admin("definition"), definition).await {
        Ok(_) if touches_image(&form) && view.cluster().traits().writes_system() => {
            Ok(Notice::SavedWithNewImage.on(&view.to("")))
        }
        Ok(_) => Ok(Notice::Saved.on(&view.to(""))),
        Err(refused) => Ok(show(&view, &form.refused(refused)?)),
    }
}
