//! Paths of the installer API as its clients really write them: with doubled or final slashes, `.` and `..`.
//!
//! A path is tidied before it is routed, so the gate checks the ids that the handler gets. Signatures and links are
//! checked against the path as it was sent.

use axum::http::{Request, Uri};

use super::INSTALLER_PREFIX;

/// In the extensions of a request that was tidied.
#[derive(Clone)]
pub struct SentUri(pub Uri);

/// The path to route by, if it is another. One that `..` would lead out of the installer API stays as it is.
fn tidied(path: &str) -> Option<String> {
    if !(path.contains("//") || path.contains("/.") || path.ends_with('/')) {
        return None;
    }
    let mut steps = path.split('/').filter(|step| !matches!(*step, "" | "."));
    let mut kept: Vec<&str> = Vec::new();
    let root = if steps.clone().next() == Some("v2") { "" } else { INSTALLER_PREFIX };
    for expected in root.split('/').skip(1).chain(["v2"]) {
        if steps.next() != Some(expected) {
            return None;
        }
    }
    for step in steps {
        match step {
            ".." => kept.truncate(kept.len().checked_sub(1)?),
            _ => kept.push(step),
        }
    }
    Some(format!("{root}/v2/{}", kept.join("/")))
}

pub fn tidy<B>(mut request: Request<B>) -> Request<B> {
    let Some(path) = tidied(request.uri().path()) else { return request };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    if let Ok(uri) = Uri::try_from(path + &query) {
        let sent = std::mem::replace(request.uri_mut(), uri);
        request.extensions_mut().insert(SentUri(sent));
    }
    request
}

#[cfg(test)]
mod tests {
    use super::tidied;

    #[test]
    fn only_the_installer_apis_paths_are_tidied_and_none_leaves_it() {
        assert_eq!(tidied("/v2/clusters//default-config").unwrap(), "/v2/clusters/default-config");
        assert_eq!(tidied("//api//assisted-install/v2/./a/../clusters/").unwrap(), "/api/assisted-install/v2/clusters");
        for path in ["/", "/v2/clusters", "/v2/../v1/admin/iam/tokens", "/v1/admin//iam/tokens", "/api/v1/", "/v2x/a/"]
        {
            assert_eq!(tidied(path), None, "{path}");
        }
    }
}
