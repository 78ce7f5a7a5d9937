//! API tokens.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::iam::{Token, TokenRequest};
use formwork_core::{
    access::{self, Action},
    value::Secret,
};

use crate::{
    App,
    auth::{Caller, api_token},
    error::Result,
    http::{Draft, Route, choose_cluster},
    kubernetes::credentials::revoke_all_of,
};

const TOKENS: &str = "/v1/admin/iam/tokens";

pub fn routes() -> Vec<Route> {
    let one = format!("{TOKENS}/{{name}}");
    vec![
        Route::get(TOKENS, "listTokens", "The API tokens, without their secrets", list)
            .action(Action::ListTokens)
            .reply::<Vec<Token>>(200),
        Route::post(TOKENS, "createToken", "Make a token; its secret is shown this once", create)
            .action(Action::CreateToken)
            .body::<TokenRequest>()
            .reply::<Token>(201),
        Route::post(format!("{one}/rotate"), "rotateToken", "Replace a token's secret", rotate)
            .action(Action::CreateToken)
            .reply::<Token>(200),
        Route::delete(one, "revokeToken", "Revoke a token, and the kubeconfigs that it asked for", revoke)
            .action(Action::RevokeToken)
            .empty(204),
    ]
}

fn show(token: &access::Token, secret: Option<&Secret>) -> Token {
    let access::Token { name, policies, cluster, created_at, expires_at } = token.clone();
    let token = secret.map(|secret| secret.expose().to_owned());
    Token { name, token, policies, cluster_id: cluster, created_at, expires_at }
}

async fn list(State(app): State<App>) -> Json<Vec<Token>> {
    let mut tokens: Vec<Token> = app.engine.server().access.tokens().map(|token| show(token, None)).collect();
    tokens.sort_by(|one, other| one.name.cmp(&other.name));
    Json(tokens)
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    Draft(request, mut problems): Draft<TokenRequest>,
) -> Result<(StatusCode, Json<Token>)> {
    let cluster = request.cluster.as_deref().and_then(|text| {
        problems.check("cluster", choose_cluster(&app, &caller, Some(text.trim())).map_err(|error| error.to_string()))
    });
    let secret = api_token::generate()?;
    let origin = (api_token::digest_of(secret.expose()), cluster.map(|state| state.id()));
    let (state, name) = app
        .engine
        .change_server(&caller.actor, |state, context| state.access.create_token(&request, origin, problems, context))
        .await?;
    Ok((StatusCode::CREATED, Json(show(state.access.token(&name)?, Some(&secret)))))
}

async fn rotate(State(app): State<App>, caller: Caller, Path(name): Path<String>) -> Result<Json<Token>> {
    let secret = api_token::generate()?;
    let (state, ()) = app
        .engine
        .change_server(&caller.actor, |state, context| api_token::rotate(state, &name, &secret, context))
        .await?;
    api_token::update_admin_file(&app);
    Ok(Json(show(state.access.token(&name)?, Some(&secret))))
}

/// Its kubeconfigs go first, so that a crash cannot leave any without their token, and again for those made meanwhile.
async fn revoke(State(app): State<App>, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    let catalog = app.engine.catalog();
    app.engine.server().access.clone().revoke_token(&name, &mut app.engine.context(&catalog))?;
    revoke_all_of(&app, &caller.actor, &name).await?;
    app.engine.change_server(&caller.actor, |state, context| state.access.revoke_token(&name, context)).await?;
    revoke_all_of(&app, &caller.actor, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
