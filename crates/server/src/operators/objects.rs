//! The ten operations on ClusterOperators, and their events.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use formwork_core::{access::Action, model::ClusterState};
use formwork_operator_api::kube::{
    API_VERSION, BODY_LIMIT, Form, Page, Part, Query, RESOURCE, Reply, Request, Verb, Write,
};
use jiff::Timestamp;

use super::{Name, PREFIX, Refused, header_of, warn, watch};
use crate::{
    App,
    auth::Caller,
    error::Error,
    http::{ChosenCluster, MIB, Route, json_array, json_object, json_part, json_parts},
};

pub fn routes() -> Vec<Route> {
    let all = format!("{PREFIX}/apis/{API_VERSION}/{RESOURCE}");
    let one = format!("{all}/{{name}}");
    let status = format!("{all}/{{name}}/status");
    let read = async |Name(name), call: Call| call.read(&name);
    let replace = |part| async move |Name(name), call: Call| call.write(Verb::Replace(&name, part)).await;
    let patch = |part| async move |Name(name), call: Call| call.write(Verb::Patch(&name, part)).await;
    let delete = async |Name(name), call: Call| call.write(Verb::Delete(&name)).await;
    let create = async |call: Call| call.write(Verb::Create).await;
    let delete_all = async |call: Call| call.write(Verb::DeleteAll).await;
    let events = |scope: &str| format!("{PREFIX}/api/v1{scope}/events");
    let events_in = async |Name(namespace), call: Call| call.events(Some(&namespace));
    let reads = [
        Route::get(&all, "listOperators", "List or watch operators", async |call: Call| call.list()),
        Route::get(&one, "readOperator", "Read an operator", read),
        Route::get(&status, "readOperatorStatus", "Read an operator", read),
        Route::get(events(""), "listOperatorEvents", "List transitions", async |call: Call| call.events(None)),
        Route::get(events("/namespaces/{name}"), "listNamespacedOperatorEvents", "List transitions", events_in),
    ];
    let writes = [
        Route::post(&all, "createOperator", "Create an operator", create),
        Route::delete(&all, "deleteOperators", "Delete the selected operators", delete_all),
        Route::put(&one, "replaceOperator", "Replace an operator", replace(Part::Main)),
        Route::patch(&one, "patchOperator", "Patch or apply an operator", patch(Part::Main)),
        Route::delete(&one, "deleteOperator", "Delete an operator", delete),
        Route::put(&status, "replaceOperatorStatus", "Replace an operator's status", replace(Part::Status)),
        Route::patch(&status, "patchOperatorStatus", "Patch or apply an operator's status", patch(Part::Status)),
    ];
    let routes = reads
        .map(|route| route.action(Action::DescribeOperators))
        .into_iter()
        .chain(writes.map(|route| route.action(Action::UpdateOperators)));
    // A body that is somewhat too large is read to its end, so that its sender gets to see the refusal.
    routes.map(|route| route.limit(3 * BODY_LIMIT)).collect()
}

/// A request, with the cluster as it was when the request came.
struct Call {
    app: App,
    caller: Caller,
    state: Arc<ClusterState>,
    parts: Parts,
    query: Query,
    body: Bytes,
}

impl FromRequest<App> for Call {
    type Rejection = Error;

    async fn from_request(request: axum::extract::Request, app: &App) -> Result<Self, Error> {
        let (mut parts, body) = request.into_parts();
        let caller = Caller::from_request_parts(&mut parts, app).await?;
        let ChosenCluster(state) = ChosenCluster::from_request_parts(&mut parts, app).await?;
        let query = Query::parse(parts.uri.query().unwrap_or_default());
        let too_large =
            |_| Error::Http(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {} MiB", BODY_LIMIT / MIB));
        let body = axum::body::to_bytes(body, BODY_LIMIT).await.map_err(too_large)?;
        Ok(Self { app: app.clone(), caller, state, parts, query, body })
    }
}

impl Call {
    fn form(&self, list: bool) -> Result<Form, Refused> {
        Ok(Form::negotiate(header_of(&self.parts, header::ACCEPT), &self.query, list)?)
    }

    fn read(&self, name: &str) -> Result<Response, Refused> {
        Ok(answer(self.form(false)?, self.state.operators.get(name, &self.query)?))
    }

    fn list(&self) -> Result<Response, Refused> {
        match self.query.is_watch() {
            true => watch::stream(&self.app, &self.state, &self.query, self.form(false)?),
            false => Ok(answer_with_page(self.form(true)?, self.state.operators.list(&self.query)?)),
        }
    }

    fn events(&self, namespace: Option<&str>) -> Result<Response, Refused> {
        Ok(answer(self.form(true)?, self.state.operators.events(namespace, &self.query)?))
    }

    async fn write(&self, verb: Verb<'_>) -> Result<Response, Refused> {
        let form = self.form(matches!(verb, Verb::DeleteAll))?;
        let request = Request {
            query: &self.query,
            content_type: header_of(&self.parts, header::CONTENT_TYPE),
            user_agent: header_of(&self.parts, header::USER_AGENT),
            body: &self.body,
        };
        let write = Write::parse(verb, &request)?;
        let change = self.app.engine.change_cluster(&self.caller.actor, self.state.id(), |state, context| {
            Ok::<_, Error>(state.operators.write(&write, context.now))
        });
        Ok(answer(form, change.await?.1?))
    }
}

/// A large page is parsed and sent one object at a time, always as plain JSON, which is YAML too.
fn answer_with_page(form: Form, page: Page) -> Response {
    if !page.is_large() {
        return answer(form, page.into_reply());
    }
    let now = Timestamp::now();
    let warnings = page.warnings.clone();
    let [head, tail] = json_object(&form.present(page.head.clone(), now), form.list_field());
    let entries = page.into_items().map(move |item| [json_part(&form.list_entry(item, now))]);
    let mut response = json_parts(StatusCode::OK, [head].into_iter().chain(json_array(entries)).chain([tail]));
    warn(&mut response, &warnings);
    response
}

fn answer(form: Form, Reply { code, body, warnings }: Reply) -> Response {
    let (media_type, text) = form.encoding.encode(&form.present(body, Timestamp::now()));
    let code = StatusCode::from_u16(code).unwrap_or(StatusCode::OK);
    let mut response = (code, [(header::CONTENT_TYPE, media_type)], text).into_response();
    warn(&mut response, &warnings);
    response
}
