//! Who is calling, and whether a route lets them.
//!
//! There are four proofs: an API token, which may do what its policies allow; a token of one infra-env, for its hosts or
//! only for its boot files; a link signed for one URL; and the signature of Formwork's agent, by which a host is itself
//! and no other.

pub mod api_token;
mod caller;
mod path_ids;
pub mod signature;
pub mod token;

use std::sync::{Arc, LazyLock};

use axum::http::{Method, header::AUTHORIZATION, request::Parts};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
pub use caller::{Caller, Principal, resource_of, with_cluster, with_infra_env, with_infra_env_id};
use formwork_api::{ClusterId, HostId, InfraEnvId, RequestId};
use formwork_core::{
    access::Rights,
    model::{AgentKey, HostKey},
    value::Secret,
};
use jiff::Timestamp;
pub use path_ids::PathIds;
use token::Audience;

use crate::{
    App, Auth,
    engine::Actor,
    error::{Error, Result},
};

/// Who may call a route. An API token may call all but [`Access::Node`], if it is allowed the route's action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Public,
    Token,
    /// Also the token of the infra-env in the path, or of one that has hosts in the OpenShift cluster in the path.
    Hosts,
    /// As `Hosts`, and also the infra-env's expiring token for boot files.
    Boot,
    /// As `Hosts`, and also a known host's own signature, which outlives the token.
    Agent,
    /// Only the signature of the host in the path.
    Node,
    /// Only a join token of the cluster that the infra-env in the path names, whether or not authentication is on.
    Joiner,
}

pub fn random_secret() -> anyhow::Result<Secret> {
    let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    Ok(Secret::new(
        URL_SAFE_NO_PAD.encode(bytes.map_err(|_| anyhow::anyhow!("the system gives no randomness"))?.expose()),
    ))
}

/// The tokens that a request shows. They are kept, so that they can be checked again for as long as it is open.
#[derive(Clone)]
pub struct Shown {
    tokens: Vec<String>,
    /// What a link must have been made for. Only a request that reads has one.
    link_target: Option<String>,
}

impl Shown {
    pub fn of(parts: &Parts) -> Self {
        let reads = matches!(parts.method, Method::GET | Method::HEAD);
        Self { tokens: tokens(parts), link_target: reads.then(|| token::link_target(&parts.uri).to_owned()) }
    }

    /// The first time after `checked_at` at which one of them expires.
    pub fn next_expiry(&self, app: &App, ids: &PathIds, checked_at: Timestamp) -> Option<Timestamp> {
        let expiry_of = |text: &String| api_token::expiry_of(app, text).or_else(|| token::expiry_of(app, text));
        self.tokens.iter().chain(&ids.token).filter_map(expiry_of).filter(|expiry| *expiry > checked_at).min()
    }
}

/// Every token that a request carries, wherever one of the API's clients puts it.
fn tokens(parts: &Parts) -> Vec<String> {
    let names = [AUTHORIZATION.as_str(), "x-secret-key", "image-token", "watcher-authorization"];
    let in_headers = names.into_iter().filter_map(|name| parts.headers.get(name)?.to_str().ok()).map(|text| {
        let text = text.trim();
        text.split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or(text, |(_, token)| token.trim())
            .to_owned()
    });
    let query = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let in_query = query
        .filter(|(name, _)| matches!(&**name, "api_key" | "image_token" | token::LINK_PARAMETER))
        .map(|(_, token)| token.into());
    in_headers.chain(in_query.take(3)).filter(|token| !token.is_empty()).collect()
}

/// Whether the hosts of an infra-env have business with a cluster. Those of Kubernetes never do: their agent has its own routes.
pub fn hosts_reach(app: &App, infra_env: InfraEnvId, cluster: ClusterId) -> bool {
    let named = app.engine.infra_env(infra_env).is_ok_and(|state| state.infra_env().cluster == Some(cluster));
    // The stock controller stops on a 404, so it is let through to one when its cluster has been deleted.
    let has_hosts = app
        .engine
        .cluster(cluster)
        .map(|it| !it.cluster().is_kubernetes() && (named || it.hosts.keys().any(|key| key.infra_env == infra_env)));
    has_hosts.unwrap_or(named)
}

fn joiner(app: &App, shown: &Shown, ids: &PathIds) -> Result<Principal> {
    let state = || app.engine.cluster(app.engine.infra_env(ids.infra_env?).ok()?.infra_env().cluster?).ok();
    let secret = shown.tokens.first().map_or("", String::as_str);
    let gone = "this server has no cluster for that join token";
    let token = state().ok_or(gone).and_then(|state| state.check_join_token(secret, Timestamp::now()));
    token.map(Principal::Joiner).map_err(Error::Unauthenticated)
}

/// What the request's tokens make it on this route. Needs no body, so a stranger's is never read.
pub fn by_token(app: &App, access: Access, shown: &Shown, ids: &PathIds) -> Result<Principal> {
    static EVERYONE: LazyLock<Arc<Rights>> = LazyLock::new(|| Arc::new(Rights::admin()));
    match (access, app.settings.auth) {
        // The handler decides what a token in the path reaches.
        (Access::Public, _) => {
            ids.token.iter().try_for_each(|text| token::verify(app, text).map(drop))?;
            return Ok(Principal::Anyone);
        }
        (Access::Joiner, _) => return joiner(app, shown, ids),
        (_, Auth::None) => return Ok(Principal::User(EVERYONE.clone())),
        (_, Auth::Token) => {}
    }
    let mut refusal = Error::Unauthenticated(
        "send a token in the Authorization header; the admin token is in the server's data directory",
    );
    for text in &shown.tokens {
        if let Some(rights) = api_token::verify(app, text) {
            return rights.map(Principal::User);
        }
        let within = |id: InfraEnvId| {
            ids.infra_env.is_none_or(|own| own == id) && ids.cluster.is_none_or(|it| hosts_reach(app, id, it))
        };
        refusal = match token::verify(app, text) {
            Ok(Audience::Hosts(id)) if matches!(access, Access::Hosts | Access::Boot | Access::Agent) && within(id) => {
                return Ok(Principal::Hosts(id));
            }
            Ok(Audience::Boot(id)) if access == Access::Boot && ids.infra_env == Some(id) => {
                return Ok(Principal::Link);
            }
            Ok(Audience::Link(target)) if shown.link_target.as_ref() == Some(&target) => {
                return Ok(Principal::Link);
            }
            Ok(_) => {
                Error::forbidden("this token does not reach that: it is for one infra-env's hosts, or for one download")
            }
            Err(_) if matches!(refusal, Error::Refused(_)) => refusal,
            Err(error) => error,
        };
    }
    Err(refusal)
}

/// The final word, once the request's signature is known too.
pub fn admit(
    app: &App,
    access: Access,
    by_token: Result<Principal>,
    agent_key: Option<AgentKey>,
    ids: &PathIds,
) -> Result<Caller> {
    let signed_as = |id: Option<HostId>| {
        let infra_env = ids.infra_env?;
        let key = agent_key?;
        let candidates = id.map_or_else(
            || app.engine.hosts_of(infra_env),
            |id| app.engine.host(HostKey { id, infra_env }).map(|it| vec![it]),
        );
        candidates
            .ok()?
            .into_iter()
            .find(|view| view.member.host.agent_key == Some(key))
            .map(|view| Principal::Host(view.member.host.key))
    };
    let principal = match (access, by_token) {
        (Access::Node, _) => match (signed_as(ids.host), agent_key, ids.host_key()) {
            (Some(host), ..) => host,
            (None, Some(_), Some(key)) => {
                app.engine.host(key)?;
                return Err(Error::forbidden("the request is not signed with this host's key"));
            }
            _ => return Err(Error::Unauthenticated("only the host's own agent may call this, with its signature")),
        },
        (Access::Agent, Err(refusal)) => signed_as(ids.host).ok_or(refusal)?,
        (_, by_token) => by_token?,
    };
    let name = match &principal {
        Principal::User(rights) => rights.name.clone(),
        Principal::Hosts(id) => format!("infra-env/{id}"),
        Principal::Host(key) => format!("host/{key}"),
        Principal::Joiner(token) => format!("join-token/{token}"),
        Principal::Anyone | Principal::Link => String::new(),
    };
    // It is no secret, and so is spared a call to the kernel.
    let request = RequestId(uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid());
    let actor = Actor { name, request: Some(request), operation: None };
    Ok(Caller { principal, agent_key, actor })
}
