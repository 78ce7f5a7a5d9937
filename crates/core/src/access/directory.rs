//! The server's tokens and named policies, and their records.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use formwork_api::{ClusterId, iam::TokenRequest};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Rights;
use crate::{
    Changes, Context, DamagedRecord, Problems, Refusal,
    model::Policy,
    record::{map_changes, restore_map},
    value::{did_you_mean, listed, pasted, quoted},
};

/// The name of the token that the first start makes, and of the policy that allows everything.
pub const ADMIN: &str = "admin";

static BUILT_IN: LazyLock<BTreeMap<String, Arc<Policy>>> = LazyLock::new(|| {
    let all: [(&str, &[&str]); 3] = [
        (ADMIN, &["*"]),
        ("installer", &["cluster:*", "server:DescribeCatalog"]),
        ("viewer", &["cluster:Describe*", "server:DescribeCatalog", "server:GetMetrics"]),
    ];
    all.map(|(name, actions)| (name.to_owned(), Arc::new(Policy::allowing(actions)))).into()
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub policies: Vec<String>,
    pub cluster: Option<ClusterId>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Directory {
    /// By the digest of the secret, which itself is not kept.
    tokens: BTreeMap<String, Arc<Token>>,
    policies: BTreeMap<String, Arc<Policy>>,
}

const TOKENS: &str = "token/";
const POLICIES: &str = "policy/";

fn name(text: &str) -> Result<String, String> {
    let name = pasted(text);
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b'@');
    match name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.bytes().all(is_plain) {
        true => Ok(name.to_owned()),
        false => Err(format!("{} is not a name: use up to 64 lower-case letters, digits and -_.@", quoted(name))),
    }
}

impl Directory {
    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values().map(Arc::as_ref)
    }

    pub fn token(&self, name: &str) -> Result<&Token, Refusal> {
        let found = self.tokens().find(|token| token.name == name);
        found.ok_or_else(|| Refusal::NotFound(format!("there is no token {}", quoted(name))))
    }

    pub fn token_with(&self, digest: &str) -> Option<&Token> {
        self.tokens.get(digest).map(Arc::as_ref)
    }

    pub fn rights(&self, token: &Token) -> Rights {
        let policies = token.policies.iter().filter_map(|name| self.policy(name).ok()).collect();
        Rights { name: token.name.clone(), cluster: token.cluster, policies }
    }

    /// `cluster` is what the request's cluster was found to be.
    pub fn create_token(
        &mut self,
        request: &TokenRequest,
        (digest, cluster): (String, Option<ClusterId>),
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<String, Refusal> {
        let name = problems.check("name", name(&request.name)).unwrap_or_default();
        let mut policies: Vec<String> = Vec::new();
        for (index, policy) in request.policies.iter().map(|name| pasted(name)).enumerate() {
            let known = self.policy(policy).map_err(|refusal| refusal.to_string());
            if problems.check(&format!("policies[{index}]"), known).is_some() && !policies.iter().any(|it| it == policy)
            {
                policies.push(policy.to_owned());
            }
        }
        if request.expires_in_seconds == Some(0) {
            problems.invalid("expiresInSeconds", "must be at least 1; leave it out for a token that does not expire");
        }
        problems.into_result()?;
        if self.token(&name).is_ok() {
            return Err(Refusal::Conflict(format!("there is a token {name} already: rotate or revoke it")));
        }
        let lifetime = request.expires_in_seconds.map(|seconds| SignedDuration::from_secs(seconds.into()));
        let having = if policies.is_empty() { "no policy".into() } else { listed(&policies) };
        context.server_event("token_created", format!("Token {name} was created, with {having}."));
        let expires_at = lifetime.and_then(|lifetime| context.now.checked_add(lifetime).ok());
        let token = Token { name: name.clone(), policies, cluster, created_at: context.now, expires_at };
        self.tokens.insert(digest, Arc::new(token));
        Ok(name)
    }

    /// Gives a token a new secret, which voids the old one. The admin token is made if it is missing.
    pub fn rotate_token(&mut self, name: &str, digest: String, context: &mut Context<'_>) -> Result<(), Refusal> {
        let token = match self.token(name) {
            Err(_) if name == ADMIN => {
                let name = ADMIN.into();
                let policies = vec![ADMIN.into()];
                Token { name, policies, cluster: None, created_at: context.now, expires_at: None }
            }
            found => {
                let token = found?.clone();
                context.server_event("token_rotated", format!("Token {name} has a new secret."));
                token
            }
        };
        self.tokens.retain(|_, token| token.name != name);
        self.tokens.insert(digest, Arc::new(token));
        Ok(())
    }

    pub fn revoke_token(&mut self, name: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        if self.token(name)?.name == ADMIN {
            return Err(Refusal::Conflict(
                "the admin token cannot be revoked: rotate it, which voids its secret".into(),
            ));
        }
        self.tokens.retain(|_, token| token.name != name);
        context.server_event("token_revoked", format!("Token {name} was revoked."));
        Ok(())
    }

    /// Each with its name, and whether it is built in.
    pub fn policies(&self) -> impl Iterator<Item = (&str, bool, &Arc<Policy>)> {
        BUILT_IN.iter().chain(&self.policies).map(|(name, policy)| (&**name, BUILT_IN.contains_key(name), policy))
    }

    pub fn policy(&self, name: &str) -> Result<Arc<Policy>, Refusal> {
        BUILT_IN.get(name).or_else(|| self.policies.get(name)).cloned().ok_or_else(|| {
            let hint = did_you_mean(name, self.policies().map(|(name, ..)| name));
            Refusal::NotFound(format!("there is no policy {}{hint}", quoted(name)))
        })
    }

    fn require_custom(name: &str) -> Result<(), Refusal> {
        match BUILT_IN.contains_key(name) {
            true => Err(Refusal::Conflict(format!("policy {name} is built in: put yours under another name"))),
            false => Ok(()),
        }
    }

    /// Returns the name as it is kept.
    pub fn put_policy(&mut self, typed: &str, policy: Policy, context: &mut Context<'_>) -> Result<String, Refusal> {
        let name = name(typed).map_err(|message| Refusal::invalid("name", message))?;
        Self::require_custom(&name)?;
        if self.policies.get(&name).is_none_or(|old| **old != policy) {
            context.server_event("policy_put", format!("Policy {name} was set."));
            self.policies.insert(name.clone(), Arc::new(policy));
        }
        Ok(name)
    }

    /// Refused while a token has it, since the loss of a deny would widen that token.
    pub fn delete_policy(&mut self, name: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.policy(name).and(Self::require_custom(name))?;
        let users = listed(self.tokens().filter(|it| it.policies.iter().any(|it| it == name)).map(|it| &it.name));
        if !users.is_empty() {
            return Err(Refusal::Conflict(format!("policy {name} is used by the tokens {users}: revoke them first")));
        }
        self.policies.remove(name);
        context.server_event("policy_deleted", format!("Policy {name} was deleted."));
        Ok(())
    }

    pub(crate) fn changes_since(&self, before: &Self, changes: &mut Changes) {
        changes.records.extend(map_changes(TOKENS, &before.tokens, &self.tokens));
        changes.records.extend(map_changes(POLICIES, &before.policies, &self.policies));
    }

    pub(crate) fn restore(records: &BTreeMap<String, Vec<u8>>) -> Result<Self, DamagedRecord> {
        Ok(Self { tokens: restore_map(TOKENS, records)?, policies: restore_map(POLICIES, records)? })
    }
}
