//! The OpenAPI documents that `kubectl explain` and `kubectl apply` read, made from the schema that is enforced.

use serde_json::{Map, Value, json};

use super::{
    API_VERSION, GROUP, KIND, RESOURCE,
    body::{JSON, YAML},
    schema::{OPERATOR, Shape},
    write::{APPLY_PATCH, JSON_PATCH, MERGE_PATCH},
};

const OBJECT: &str = "io.openshift.config.v1.ClusterOperator";
const LIST: &str = "io.openshift.config.v1.ClusterOperatorList";
const STATUS: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.Status";
const TITLE: &str = "Formwork";

/// A query parameter's name, type and meaning.
type Parameter = (&'static str, &'static str, &'static str);

const DRY_RUN: Parameter = ("dryRun", "string", "All: check the request and answer it, but store nothing.");
const WRITING: &[Parameter] = &[
    DRY_RUN,
    ("fieldManager", "string", "Who is writing, for managedFields. An apply needs it."),
    ("fieldValidation", "string", "What to do about unknown and repeated fields: Ignore, Warn (default) or Strict."),
];
const FORCE: Parameter = ("force", "boolean", "In an apply: take over the fields that others own.");
const VERSION: Parameter = ("resourceVersion", "string", "Answer from this version or a later one; watch after it.");
const SELECTING: &[Parameter] = &[
    ("continue", "string", "The token that the previous page ended with."),
    ("fieldSelector", "string", "Tests of metadata.name."),
    ("labelSelector", "string", "Tests of labels."),
    ("limit", "integer", "The most items in one page."),
    VERSION,
    ("resourceVersionMatch", "string", "NotOlderThan or Exact."),
];
const WATCHING: &[Parameter] = &[
    ("allowWatchBookmarks", "boolean", "Also send BOOKMARK events, which carry only a version to resume from."),
    ("sendInitialEvents", "boolean", "Whether to begin with an ADDED event for each object."),
    ("timeoutSeconds", "integer", "End the watch after this long."),
    ("watch", "boolean", "Stream changes instead of listing."),
];

fn schema(shape: Shape) -> Value {
    let list = |kind: &str| json!({"type": "array", "items": shape.item().map(schema), "x-kubernetes-list-type": kind});
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Time => json!({"type": "string", "format": "date-time"}),
        Shape::Integer => json!({"type": "integer", "format": "int64"}),
        Shape::Boolean => json!({"type": "boolean"}),
        Shape::TextMap => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        Shape::Free => json!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true}),
        Shape::List(_) => list("atomic"),
        Shape::TextSet => list("set"),
        Shape::Keyed(key, _) => {
            let mut keyed = list("map");
            keyed["x-kubernetes-list-map-keys"] = json!([key]);
            keyed
        }
        Shape::Record(fields) | Shape::Atom(fields) => {
            let mut object = json!({"type": "object"});
            for field in fields {
                object["properties"][field.name] = schema(field.shape);
                object["properties"][field.name]["description"] = json!(field.about);
            }
            let required: Vec<&str> = fields.iter().filter(|field| field.required).map(|field| field.name).collect();
            if !required.is_empty() {
                object["required"] = json!(required);
            }
            object
        }
    }
}

fn kind(kind: &str) -> Value {
    json!({"group": GROUP, "version": "v1", "kind": kind})
}

/// `home` is where the document keeps its schemas.
fn schemas(home: &str) -> Value {
    let mut object = schema(OPERATOR);
    object["description"] = json!("The health and version of one component of a cluster.");
    object["x-kubernetes-group-version-kind"] = json!([kind(KIND)]);
    let text = json!({"type": "string"});
    let any = json!({"type": "object"});
    let items = json!({"type": "array", "items": {"$ref": format!("{home}/{OBJECT}")}});
    let list = json!({
        "type": "object", "description": "Operators, in name order.", "required": ["items"],
        "properties": {"apiVersion": text, "kind": text, "metadata": any, "items": items},
        "x-kubernetes-group-version-kind": [kind(&format!("{KIND}List"))],
    });
    let status = json!({
        "type": "object", "description": "The outcome of a request that returns no object.",
        "properties": {"status": text, "reason": text, "message": text, "details": any, "code": {"type": "integer"}},
    });
    json!({OBJECT: object, LIST: list, STATUS: status})
}

fn operation(action: &str, id: &str, parameters: &[&[Parameter]], reply: &str) -> Value {
    let content = |types: &[&str], schema: Value| -> Map<String, Value> {
        types.iter().map(|media| ((*media).to_owned(), json!({"schema": schema}))).collect()
    };
    let named = |name: &str| content(&[JSON, YAML], json!({"$ref": format!("#/components/schemas/{name}")}));
    let parameter = |(name, kind, about): &Parameter| json!({"name": name, "in": "query", "description": about, "schema": {"type": kind}});
    let mut operation = json!({
        "operationId": id,
        "parameters": parameters.iter().copied().flatten().map(parameter).collect::<Value>(),
        "responses": {
            if action == "post" { "201" } else { "200" }: {"description": "Done", "content": named(reply)},
            "default": {"description": "Refused", "content": named(STATUS)},
        },
        "x-kubernetes-action": action,
        "x-kubernetes-group-version-kind": kind(KIND),
    });
    let body = match action {
        "post" | "put" => named(OBJECT),
        "patch" => content(&[APPLY_PATCH, JSON_PATCH, MERGE_PATCH], json!({})),
        _ => return operation,
    };
    operation["requestBody"] = json!({"required": true, "content": body});
    operation
}

fn paths() -> Value {
    let object = |suffix: &str| {
        json!({
            "parameters": [{"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}],
            "get": operation("get", &format!("read{KIND}{suffix}"), &[&[VERSION]], OBJECT),
            "put": operation("put", &format!("replace{KIND}{suffix}"), &[WRITING], OBJECT),
            "patch": operation("patch", &format!("patch{KIND}{suffix}"), &[WRITING, &[FORCE]], OBJECT),
        })
    };
    let mut main = object("");
    main["delete"] = operation("delete", &format!("delete{KIND}"), &[&[DRY_RUN]], STATUS);
    let collection = json!({
        "get": operation("list", &format!("list{KIND}"), &[SELECTING, WATCHING], LIST),
        "post": operation("post", &format!("create{KIND}"), &[WRITING], OBJECT),
        "delete": operation("deletecollection", &format!("deleteCollection{KIND}"), &[SELECTING, &[DRY_RUN]], LIST),
    });
    let base = format!("/apis/{API_VERSION}/{RESOURCE}");
    json!({format!("{base}/{{name}}"): main, format!("{base}/{{name}}/status"): object("Status"), base: collection})
}

fn info() -> Value {
    json!({"title": TITLE, "version": env!("CARGO_PKG_VERSION")})
}

/// `/openapi/v3`, for a server whose paths begin with `prefix`.
pub fn index(prefix: &str) -> Value {
    let path = format!("apis/{API_VERSION}");
    json!({"paths": {&path: {"serverRelativeURL": format!("{prefix}/openapi/v3/{path}")}}})
}

/// `/openapi/v3/apis/config.openshift.io/v1`
pub fn v3() -> Value {
    let components = json!({"schemas": schemas("#/components/schemas")});
    json!({"openapi": "3.0.0", "info": info(), "paths": paths(), "components": components})
}

/// `/openapi/v2` as JSON, for tools that want only the schemas.
pub fn v2() -> Value {
    fn drop_nullable(value: &mut Value) {
        if let Some(members) = value.as_object_mut() {
            members.remove("nullable");
            members.values_mut().for_each(drop_nullable);
        }
    }
    let mut definitions = schemas("#/definitions");
    drop_nullable(&mut definitions);
    json!({"swagger": "2.0", "info": info(), "paths": {}, "definitions": definitions})
}

/// `/openapi/v2` as protobuf. kubectl will not apply a `List` without it. It describes nothing, so that kubectl leaves
/// validation to the server.
pub fn v2_protobuf() -> Vec<u8> {
    // Each field is shorter than 128 bytes, so its length takes one byte.
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    [field(1, b"2.0"), field(2, &field(1, TITLE.as_bytes()))].concat()
}
