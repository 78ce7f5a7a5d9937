//! Links to an infra-env's boot files, signed so that they need no other token.

use formwork_api::installer::{Time, file::PresignedUrl};
use formwork_core::model::InfraEnv;

use crate::{App, artifacts::urls::iso_name, auth::token};

/// A URL with a fresh token for boot files. With authentication off it has none, and never expires.
pub fn signed(app: &App, env: &InfraEnv, url: impl FnOnce(Option<&str>) -> String) -> PresignedUrl {
    let expiry = token::expiry(app);
    let token = token::for_boot(app, env, expiry);
    PresignedUrl { url: url(token.as_deref()), expires_at: token.map_or_else(Time::default, |_| Time(expiry)) }
}

/// Where an OpenShift infra-env's ISO is downloaded.
pub fn image_url(app: &App, env: &InfraEnv) -> PresignedUrl {
    let url = |token: Option<&str>| {
        let owner = token.map_or_else(|| format!("byid/{}", env.id), |token| format!("bytoken/{token}"));
        format!(
            "{}/{owner}/{}/{}/{}",
            app.openshift.links.images,
            env.version,
            env.architecture,
            iso_name(env.image_type)
        )
    };
    signed(app, env, url)
}
