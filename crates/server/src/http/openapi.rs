//! The OpenAPI 3.1 document, made from the routes' declarations.

use formwork_api::installer::Failure;
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{INSTALLER_PREFIX, Route, route::Content};
use crate::auth::Access;

pub fn document(routes: &[Route]) -> Value {
    let mut generator =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = json!({});
    for route in routes.iter().filter(|route| !route.kubernetes) {
        paths[route.path.replace("{*", "{")][route.method.as_str().to_lowercase()] = operation(route, &mut generator);
    }
    let description = format!(
        "Every /v2 route is also served under {INSTALLER_PREFIX}. A route under /clusters/{{cluster}} is also \
         served without that prefix, for the server's only cluster. /openapi/v3 describes the ClusterOperator API."
    );
    let schemes = json!({
        "token": {"type": "http", "scheme": "bearer"},
        "hostToken": {"type": "apiKey", "in": "header", "name": "X-Secret-Key"},
        "imageToken": {"type": "apiKey", "in": "query", "name": "image_token"},
        "hostSignature": {"type": "apiKey", "in": "header", "name": formwork_api::node::signature::SIGNATURE_HEADER},
    });
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Formwork", "version": env!("CARGO_PKG_VERSION"), "description": description},
        "paths": paths,
        "components": {"schemas": generator.take_definitions(true), "securitySchemes": schemes},
    })
}

fn content(content: Content, generator: &mut SchemaGenerator) -> Option<Value> {
    match content {
        Content::Nothing => None,
        Content::Json(describe) => Some(json!({"application/json": {"schema": describe(generator)}})),
        Content::Bytes("multipart/form-data") => {
            let file = json!({"type": "string", "format": "binary"});
            Some(
                json!({"multipart/form-data": {"schema": {"type": "object", "required": ["upfile"], "properties": {"upfile": file}}}}),
            )
        }
        Content::Bytes("*/*") => Some(json!({"*/*": {}})),
        Content::Bytes(media_type) => Some(json!({media_type: {"schema": {"type": "string", "format": "binary"}}})),
    }
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let in_path =
        route.path.split('{').skip(1).filter_map(|rest| rest.trim_start_matches('*').split('}').next()).map(|name| {
            let is_id = matches!(name, "cluster_id" | "infra_env_id" | "host_id");
            let schema = if is_id { json!({"type": "string", "format": "uuid"}) } else { json!({"type": "string"}) };
            json!({"name": name, "in": "path", "required": true, "schema": schema})
        });
    let query = route.query.map(|describe| describe(generator).to_value()).unwrap_or_default();
    let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let required = query["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        json!({"name": name, "in": "query", "required": required, "explode": false, "schema": schema})
    });
    in_path.chain(in_query).collect()
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let mut responses = Map::new();
    let failure = match route.path.starts_with("/v2/") {
        true => Content::Json(SchemaGenerator::subschema_for::<Failure>),
        false => Content::Json(SchemaGenerator::subschema_for::<Map<String, Value>>),
    };
    let replies = route.replies.iter().map(|&(status, content)| (status.to_string(), "Done.", content));
    for (status, description, kind) in replies.chain([("default".to_owned(), "Refused, with the reason.", failure)]) {
        let mut response = json!({"description": description});
        if let Some(content) = content(kind, generator) {
            response["content"] = content;
        }
        responses.insert(status, response);
    }
    let schemes: &[&str] = match route.access {
        Access::Public => &[],
        Access::Token => &["token"],
        Access::Hosts => &["token", "hostToken"],
        Access::Boot => &["token", "hostToken", "imageToken"],
        Access::Agent => &["token", "hostToken", "hostSignature"],
        Access::Node | Access::Joiner => &["hostSignature"],
    };
    let mut operation = json!({
        "operationId": route.operation,
        "summary": route.summary,
        "parameters": parameters(route, generator),
        "security": schemes.iter().map(|&scheme| json!({scheme: []})).collect::<Vec<_>>(),
        "responses": responses,
    });
    if let Some(action) = route.action {
        operation["x-formwork-action"] = json!(action);
    }
    if let Some(content) = content(route.request, generator) {
        operation["requestBody"] = json!({"required": true, "content": content});
    }
    operation
}
