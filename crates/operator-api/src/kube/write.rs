//! Every request that changes something: reading it, and the steps that create, replace, patch and apply share.

use std::collections::BTreeSet;

use formwork_api::operator::StatusCause;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    API_VERSION, Failure, KIND, Part, Reply, Request, apply,
    body::{self, Body},
    delete::DeleteOptions,
    failure::Problem,
    list::ListOptions,
    managers::{Managers, Operation, Writer},
    patch, set_member,
    validate::{self, texts},
};
use crate::objects::Operators;

pub(super) const JSON_PATCH: &str = "application/json-patch+json";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";

const MANAGER_LIMIT: usize = 128;
/// The metadata that a client can set. The server keeps or drops the rest.
const CLIENT_METADATA: [&str; 6] =
    ["generateName", "labels", "annotations", "finalizers", "ownerReferences", "managedFields"];

#[derive(Clone, Copy, Debug)]
pub enum Verb<'a> {
    Create,
    Replace(&'a str, Part),
    Patch(&'a str, Part),
    Delete(&'a str),
    DeleteAll,
}

#[derive(Clone, Debug)]
enum Action {
    Create(Value),
    Replace(Value),
    JsonPatch(Vec<Value>),
    MergePatch(Value),
    Apply { wanted: Value, force: bool },
    Delete(DeleteOptions),
    DeleteAll(ListOptions, DeleteOptions),
}

/// What to do about unknown and repeated fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Strictness {
    Ignore,
    Warn,
    Strict,
}

/// A request, checked as far as it can be without the stored objects.
#[derive(Clone, Debug)]
pub struct Write {
    action: Action,
    /// Empty for the collection.
    name: String,
    part: Part,
    manager: String,
    dry_run: bool,
    strictness: Strictness,
    /// About the body's unknown and repeated fields.
    complaints: Vec<String>,
}

/// Whether the directives ask for a dry run.
pub(super) fn check_dry_run<'a>(directives: impl Iterator<Item = &'a str>, causes: &mut Vec<StatusCause>) -> bool {
    let directives: Vec<&str> = directives.collect();
    if let Some(other) = directives.iter().find(|directive| **directive != "All") {
        causes.push(Problem::Unsupported.at("dryRun", format!("{other:.60?}: the only value is \"All\"")));
    }
    !directives.is_empty()
}

/// Refuses a write whose precondition names another uid or resource version than `live` has.
pub(super) fn require_same(live: &Value, field: &str, expected: Option<&str>) -> Result<(), Failure> {
    let actual = &live["metadata"][field];
    let Some(expected) = expected.filter(|expected| actual != expected) else { return Ok(()) };
    let why = format!("the object has been modified: its {field} is {actual}, not {expected:.60?}; read it again");
    Err(Failure::Conflict { name: name_of(live).to_owned(), why })
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Checks that a document is meant as a ClusterOperator, and prunes it. Returns the complaints about unknown fields.
fn read_object(document: &mut Value) -> Result<Vec<String>, String> {
    if !document.is_object() {
        return Err(format!("it must be a {KIND} object"));
    } else if document["kind"].as_str().is_none_or(str::is_empty) {
        return Err(format!("it has no kind: set kind to {KIND}"));
    } else if document["apiVersion"] != API_VERSION {
        return Err(format!("its apiVersion must be {API_VERSION}, not {:.60}", document["apiVersion"].to_string()));
    }
    let complaints = validate::prune(document);
    match validate::metadata_types(document).first() {
        Some(cause) => Err(format!("{}: {}", cause.field, cause.message)),
        None => Ok(complaints),
    }
}

impl Write {
    pub fn parse(verb: Verb, request: &Request) -> Result<Self, Failure> {
        let (name, part, options) = match verb {
            Verb::Create => ("", Part::Main, "CreateOptions"),
            Verb::Replace(name, part) => (name, part, "UpdateOptions"),
            Verb::Patch(name, part) => (name, part, "PatchOptions"),
            Verb::Delete(name) => return Self::parse_delete(Some(name), request),
            Verb::DeleteAll => return Self::parse_delete(None, request),
        };
        let query = request.query;
        let patching = matches!(verb, Verb::Patch(..));
        let media_type = if patching { request.media_type() } else { String::new() };
        let body = match media_type.as_str() {
            JSON_PATCH | MERGE_PATCH => Body::json(request.body)?,
            APPLY_PATCH => Body::yaml(request.body)?,
            _ if patching => return Err(Failure::UnsupportedMediaType(&[JSON_PATCH, MERGE_PATCH, APPLY_PATCH])),
            _ => Body::of(request)?,
        };

        let mut causes = Vec::new();
        let dry_run = check_dry_run(query.all("dryRun"), &mut causes);
        let strictness = match query.text("fieldValidation") {
            "Ignore" => Strictness::Ignore,
            "Strict" => Strictness::Strict,
            "Warn" | "" => Strictness::Warn,
            _ => {
                causes.push(Problem::Unsupported.at("fieldValidation", "use Ignore, Warn or Strict"));
                Strictness::Warn
            }
        };
        let manager = manager_of(request, media_type == APPLY_PATCH, &mut causes);
        if patching && media_type != APPLY_PATCH && query.flag("force").is_some() {
            causes.push(Problem::Forbidden.at("force", "it is only for an apply"));
        }
        Failure::invalid_options(options, causes)?;

        let mut complaints = body.complaints();
        let mut value = body.value;
        let unreadable = |why| Failure::BadRequest(format!("cannot read the body as a {KIND}: {why}"));
        let action = match media_type.as_str() {
            JSON_PATCH => Action::JsonPatch(patch::read(&value)?),
            MERGE_PATCH if value.is_object() => Action::MergePatch(value),
            MERGE_PATCH => return Err(Failure::BadRequest("a merge patch must be an object".to_owned())),
            APPLY_PATCH => {
                body::check_size(&value)?;
                let unknown = read_object(&mut value).map_err(unreadable)?;
                check_wanted(name, &mut value, part, &unknown)?;
                Action::Apply { wanted: value, force: query.flag("force") == Some(true) }
            }
            _ => {
                body::check_size(&value)?;
                complaints.extend(read_object(&mut value).map_err(unreadable)?);
                if matches!(verb, Verb::Create) { Action::Create(value) } else { Action::Replace(value) }
            }
        };
        let on_patch = matches!(action, Action::JsonPatch(_) | Action::MergePatch(_));
        if strictness == Strictness::Strict && !complaints.is_empty() && !on_patch {
            return Err(unreadable(format!("strict decoding error: {}", complaints.join(", "))));
        }
        if let Action::Replace(object) = &action {
            check_name(name, object)?;
        }
        Ok(Self { action, name: name.to_owned(), part, manager, dry_run, strictness, complaints })
    }

    fn parse_delete(name: Option<&str>, request: &Request) -> Result<Self, Failure> {
        let (options, dry_run) = DeleteOptions::parse(request)?;
        let action = match name {
            Some(_) => Action::Delete(options),
            None => Action::DeleteAll(ListOptions::parse(request.query, false)?, options),
        };
        let name = name.unwrap_or_default().to_owned();
        let manager = String::new();
        let part = Part::Main;
        let strictness = Strictness::Ignore;
        Ok(Self { action, name, part, manager, dry_run, strictness, complaints: Vec::new() })
    }

    /// Reads the result of a patch as a body would be read.
    fn read_patched(&self, object: &mut Value, complaints: &mut Vec<String>) -> Result<(), Failure> {
        let refuse = |why: String| Failure::invalid(&self.name, vec![Problem::Invalid.at("patch", why)]);
        body::check_size(object)?;
        complaints.extend(read_object(object).map_err(|why| refuse(format!("the result is unreadable: {why}")))?);
        if self.strictness == Strictness::Strict && !complaints.is_empty() {
            return Err(refuse(format!("strict decoding error: {}", complaints.join(", "))));
        }
        check_name(&self.name, object)
    }

    /// Records who owns what in `new`. A client may rewrite `managedFields`, or clear it with `[{}]`.
    fn track(&self, live: Option<&Value>, new: &mut Value, now: Timestamp) {
        let cleared = new["metadata"]["managedFields"].as_array().is_some_and(|list| list[..] == [json!({})]);
        let stated =
            if cleared { Some(Managers::default()) } else { Managers::of(new).filter(|stated| !stated.0.is_empty()) };
        let mut managers = stated.or_else(|| Managers::of(live?)).unwrap_or_default();
        if live.is_none() || !managers.0.is_empty() {
            managers.update(live.unwrap_or(&Value::Null), new, &self.manager, self.part, now);
        }
        managers.write_to(new);
    }
}

/// The `fieldManager`, or else the product that `User-Agent` names.
fn manager_of(request: &Request, required: bool, causes: &mut Vec<StatusCause>) -> String {
    const FIELD: &str = "fieldManager";
    let given = request.query.text(FIELD);
    if given.is_empty() && required {
        causes.push(Problem::Required.at(FIELD, "an apply has to say whose fields these are"));
    } else if given.len() > MANAGER_LIMIT {
        causes.push(Problem::TooLong.at(FIELD, format!("at most {MANAGER_LIMIT} bytes")));
    } else if given.contains(char::is_control) {
        causes.push(Problem::Invalid.at(FIELD, "it must have only printable characters"));
    }
    let product = request.user_agent.split('/').next().unwrap_or_default();
    let name = [given, product].into_iter().find(|name| !name.is_empty()).unwrap_or("unknown");
    name[..name.floor_char_boundary(MANAGER_LIMIT)].to_owned()
}

fn check_name(name: &str, object: &Value) -> Result<(), Failure> {
    match name_of(object) {
        same if same == name => Ok(()),
        other => Err(Failure::BadRequest(format!("the object is named {other:.300?}, but the path names {name:?}"))),
    }
}

/// Checks the body of an apply, and drops what its endpoint does not write.
fn check_wanted(name: &str, wanted: &mut Value, part: Part, unknown: &[String]) -> Result<(), Failure> {
    let refuse = |why: String| Err(Failure::BadRequest(format!("cannot apply this: {why}")));
    if !unknown.is_empty() {
        return refuse(unknown.join(", "));
    } else if wanted["kind"] != KIND {
        return refuse(format!("its kind must be {KIND}"));
    } else if wanted["metadata"].get("managedFields").is_some() {
        return refuse("metadata.managedFields must be left out".to_owned());
    } else if !name_of(wanted).is_empty() {
        check_name(name, wanted)?;
    }
    set_member(wanted, if part == Part::Main { "status" } else { "spec" }, None);
    Failure::invalid_object(name, validate::partial_shape(wanted))
}

/// `base` with what `sent` says of the fields that `part` writes.
fn overlay(mut base: Value, sent: &Value, part: Part) -> Value {
    let members: &[&str] = if part == Part::Main { &["kind", "spec"] } else { &["status"] };
    members.iter().for_each(|member| set_member(&mut base, member, sent.get(member)));
    for field in CLIENT_METADATA.iter().filter(|_| part == Part::Main) {
        set_member(&mut base["metadata"], field, sent["metadata"].get(field));
    }
    if let Some(Value::Array(owners)) = base["metadata"].get_mut("ownerReferences") {
        let mut seen = BTreeSet::new();
        owners.retain(|owner| seen.insert(owner.to_string()));
    }
    base
}

fn problems(object: &Value) -> Vec<StatusCause> {
    let mut causes = [validate::metadata(&object["metadata"]), validate::shape(object)].concat();
    causes.extend((object["kind"] != KIND).then(|| Problem::Invalid.at("kind", format!("must be {KIND}"))));
    causes
}

/// What an update may not do to an object's metadata.
fn forbidden_changes(live: &Value, sent: &Value) -> Vec<StatusCause> {
    let live = &live["metadata"];
    let sent = &sent["metadata"];
    let deleting = live.get("deletionTimestamp").is_some();
    let mut causes = Vec::new();
    for field in ["uid", "deletionGracePeriodSeconds", "deletionTimestamp"] {
        if sent.get(field).is_some_and(|value| *value != live[field]) && !(deleting && field == "deletionTimestamp") {
            causes.push(Problem::Invalid.at(format!("metadata.{field}"), "field is immutable"));
        }
    }
    if deleting {
        let held: BTreeSet<&str> = texts(&live["finalizers"]).collect();
        if let Some(late) = texts(&sent["finalizers"]).find(|finalizer| !held.contains(finalizer)) {
            let why = format!("{late:.300?} cannot be added, because the object is being deleted");
            causes.push(Problem::Forbidden.at("metadata.finalizers", why));
        }
    }
    causes
}

impl Operators {
    /// Carries out a request. A failure or a dry run changes nothing.
    pub fn write(&mut self, write: &Write, now: Timestamp) -> Result<Reply, Failure> {
        let mut draft = self.clone();
        let mut warnings = write.complaints.clone();
        let (code, mut body) = draft.carry_out(write, &mut warnings, now)?;
        warnings.retain(|_| write.strictness == Strictness::Warn);
        if body["kind"] == KIND {
            let before = self.live(name_of(&body)).unwrap_or_default();
            warnings.extend(validate::unqualified_finalizers(&before, &body));
        }
        if !write.dry_run {
            *self = draft;
        } else if body["kind"] == KIND {
            let version = self.entry(name_of(&body)).map(|entry| json!(entry.revision.to_string()));
            set_member(&mut body["metadata"], "resourceVersion", version.as_ref());
        }
        Ok(Reply { code, body, warnings })
    }

    pub(super) fn live(&self, name: &str) -> Result<Value, Failure> {
        self.entry(name).map(|entry| entry.value()).ok_or_else(|| Failure::NotFound(name.to_owned()))
    }

    fn carry_out(&mut self, write: &Write, said: &mut Vec<String>, now: Timestamp) -> Result<(u16, Value), Failure> {
        let name = write.name.as_str();
        let body = match &write.action {
            Action::Create(sent) => return Ok((201, self.create(write, sent, now)?)),
            Action::Replace(sent) => {
                let live = self.live(name)?;
                require_same(&live, "uid", sent["metadata"]["uid"].as_str())?;
                self.update(write, &live, sent, now)?
            }
            Action::JsonPatch(_) | Action::MergePatch(_) => {
                let live = self.live(name)?;
                let mut patched = live.clone();
                match &write.action {
                    Action::JsonPatch(operations) => patch::run(name, &mut patched, operations)?,
                    Action::MergePatch(patch) => json_patch::merge(&mut patched, patch),
                    _ => {}
                }
                write.read_patched(&mut patched, said)?;
                self.update(write, &live, &patched, now)?
            }
            Action::Apply { wanted, force } => return self.apply(write, wanted, *force, now),
            Action::Delete(options) => self.delete(name, options, now)?,
            Action::DeleteAll(which, options) => self.delete_all(which, options, now)?,
        };
        Ok((200, body))
    }

    fn apply(&mut self, write: &Write, wanted: &Value, force: bool, now: Timestamp) -> Result<(u16, Value), Failure> {
        let writer = Writer { name: write.manager.clone(), operation: Operation::Apply, part: write.part };
        let live = match self.live(&write.name) {
            Err(_) if write.part == Part::Main => None,
            found => Some(found?),
        };
        let nothing = json!({"metadata": {"name": write.name}});
        let mut applied = apply::apply(live.as_ref().unwrap_or(&nothing), wanted, &writer, force, now)?;
        validate::prune(&mut applied);
        body::check_size(&applied)?;
        let Some(live) = live else {
            check_name(&write.name, wanted)?;
            require_same(&nothing, "uid", wanted["metadata"]["uid"].as_str())?;
            set_member(&mut applied["metadata"], "resourceVersion", None);
            return Ok((201, self.create(write, &applied, now)?));
        };
        Ok((200, self.update(write, &live, &applied, now)?))
    }

    fn create(&mut self, write: &Write, sent: &Value, now: Timestamp) -> Result<Value, Failure> {
        let name = match (name_of(sent), sent["metadata"]["generateName"].as_str()) {
            ("", Some(prefix)) => self.generate_name(prefix, now),
            (name, _) => name.to_owned(),
        };
        let mut object = overlay(self.blank(&name, now), sent, Part::Main);
        Failure::invalid_object(&name, problems(&object))?;
        if sent["metadata"].get("resourceVersion").is_some_and(|version| version != "0") {
            return Err(Failure::BadRequest("a new object must have no metadata.resourceVersion".to_owned()));
        }
        if self.entry(&name).is_some() {
            return Err(Failure::AlreadyExists(name));
        }
        if matches!(write.action, Action::Create(_)) {
            write.track(None, &mut object, now);
        }
        Ok(self.put(&name, object, &[], now))
    }

    fn generate_name(&self, prefix: &str, now: Timestamp) -> String {
        // Without vowels and the digits that look like them, no word can appear.
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let mut name = String::new();
        while name.is_empty() || self.entry(&name).is_some() {
            let bytes = self.distinct_bytes(&name, now);
            let suffix = bytes[..5].iter().map(|byte| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]));
            name = prefix.chars().take(58).chain(suffix).collect();
        }
        name
    }

    fn update(&mut self, write: &Write, live: &Value, sent: &Value, now: Timestamp) -> Result<Value, Failure> {
        let name = write.name.as_str();
        let version = sent["metadata"]["resourceVersion"].as_str();
        if version.is_none_or(|version| version.parse::<u64>().unwrap_or_default() == 0) {
            let why = "an update needs the resource version that it is based on";
            return Err(Failure::invalid(name, vec![Problem::Invalid.at("metadata.resourceVersion", why)]));
        }
        require_same(live, "resourceVersion", version)?;

        let mut object = overlay(live.clone(), sent, write.part);
        let forbidden = if write.part == Part::Main { forbidden_changes(live, sent) } else { Vec::new() };
        Failure::invalid_object(name, [forbidden, problems(&object)].concat())?;
        match write.action {
            Action::Apply { .. } => {
                set_member(&mut object["metadata"], "managedFields", sent["metadata"].get("managedFields"));
            }
            _ => write.track(Some(live), &mut object, now),
        }
        body::check_size(&object)?;
        let metadata = &object["metadata"];
        if metadata.get("deletionTimestamp").is_some() && metadata.get("finalizers").is_none() {
            self.commit(name, None, now);
            return Ok(object);
        }
        Ok(self.put(name, object, &[], now))
    }
}
