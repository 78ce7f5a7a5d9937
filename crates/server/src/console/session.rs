//! Signing in, and what keeps other sites out.
//!
//! The cookie is the token, sealed with a key that every replica has. It opens the console alone, never the APIs, and
//! it stops working when the token is revoked.

use axum::{
    extract::{RawQuery, Request, State},
    http::{
        HeaderMap, HeaderValue, Method, StatusCode,
        header::{self, AUTHORIZATION, COOKIE, HOST, ORIGIN, SET_COOKIE},
    },
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use formwork_core::value::pasted;
use jiff::Timestamp;
use maud::html;
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
    rand::{SystemRandom, generate},
};

use super::{form::Form, page, parts};
use crate::{
    App, Auth,
    app::throttle::SMALL_BODY,
    auth::{Access, api_token},
    error::{Error, Result},
    http::Route,
};

const SIGN_IN: &str = "/console/sign-in";
/// A form that was sent without a session comes here. The browser holds its fields until the user has signed in.
const KEEP: &str = "/console/sign-in/keep";
/// In the sign-in form, the path that the kept fields are to be sent to.
const RESEND: &str = "resend";
const LIFETIME_SECONDS: i64 = 12 * 3600;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::get(SIGN_IN, "consoleSignInPage", "Ask for a token", async |form: Form| ask(&form, None)),
        Route::post(SIGN_IN, "consoleSignIn", "Take a token", sign_in).limit(SMALL_BODY),
        Route::post(KEEP, "consoleKeepForm", "Ask for a token, and keep a form", keep).limit(SMALL_BODY),
        Route::post("/console/sign-out", "consoleSignOut", "Forget the token", sign_out).limit(1024),
    ];
    routes.map(|route| route.access(Access::Public)).into()
}

/// Cookies ignore ports, so each server names its own.
fn cookie_name(app: &App) -> String {
    format!("formwork-{}", hex::encode(&hmac::sign(&app.link_key, b"console cookie name").as_ref()[..4]))
}

fn key(app: &App) -> Option<LessSafeKey> {
    let derived = hmac::sign(&app.link_key, b"console cookie key");
    UnboundKey::new(&CHACHA20_POLY1305, derived.as_ref()).ok().map(LessSafeKey::new)
}

fn seal(key: &LessSafeKey, token: &str, now: Timestamp) -> Option<String> {
    let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new()).ok()?.expose();
    let mut content = [&(now.as_second() + LIFETIME_SECONDS).to_be_bytes(), token.as_bytes()].concat();
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut content).ok()?;
    Some(URL_SAFE_NO_PAD.encode([&nonce[..], &content].concat()))
}

fn open(key: &LessSafeKey, sealed: &str, now: Timestamp) -> Option<String> {
    let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
    let (nonce, content) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let content = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), content).ok()?;
    let (expiry, token) = content.split_first_chunk()?;
    String::from_utf8(token.into()).ok().filter(|_| i64::from_be_bytes(*expiry) > now.as_second())
}

fn authorization(app: &App, headers: &HeaderMap) -> Option<HeaderValue> {
    let name = cookie_name(app);
    let mut cookies = headers.get_all(COOKIE).iter().flat_map(|it| it.to_str().unwrap_or_default().split(';'));
    let sealed = cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))?;
    let mut value = HeaderValue::try_from(open(&key(app)?, sealed, Timestamp::now())?).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Browsers say where a request comes from, and no page can make them lie. Over plain HTTP they send only `Origin`.
fn is_same_origin(app: &App, headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, ORIGIN.as_str())) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin == app.base_url
                || origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, HOST.as_str()))
        }
        (None, None) => false,
    }
}

pub async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    let back = request.uri().path_and_query().filter(|_| reads).map_or("/".into(), ToString::to_string);
    let size = text(request.headers(), "content-length").and_then(|length| length.parse::<usize>().ok());
    let is_upload = text(request.headers(), "content-type").is_some_and(|kind| kind.starts_with("multipart/"));
    // The sign-in form adds a token and a path to it.
    let can_be_kept = !reads && !is_upload && size.is_some_and(|size| size < SMALL_BODY - 4096);
    let keep = can_be_kept.then(|| format!("{KEEP}?{}", request.uri().path()));
    if let Some(value) = authorization(&app, request.headers()) {
        request.headers_mut().insert(AUTHORIZATION, value);
    }
    let mut response = match reads || is_same_origin(&app, request.headers()) {
        true => next.run(request).await,
        false => page::of_error(&Error::forbidden("this form was sent from another site, so nothing was changed")),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response = match keep {
            Some(keep) => Redirect::temporary(&keep).into_response(),
            None => Redirect::to(&parts::with_query(SIGN_IN, [("next", back.as_str())])).into_response(),
        };
    }
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

async fn keep(RawQuery(path): RawQuery, mut form: Form) -> Response {
    form.set(RESEND, path.unwrap_or_default());
    page_for(&form, true, None)
}

fn ask(form: &Form, refusal: Option<&str>) -> Response {
    // A link must not be able to have a form sent, so only what was posted is kept.
    page_for(form, refusal.is_some() && form.is_set(RESEND), refusal)
}

fn page_for(form: &Form, keeps_fields: bool, refusal: Option<&str>) -> Response {
    let body = html! {
        main.gate {
            .card {
                (page::brand())
                h1 { "Sign in" }
                form.stack method="post" action=(SIGN_IN) {
                    @if keeps_fields {
                        p.notice.warn { "Your session has ended, and nothing was changed. Once you have signed in, what you typed is sent again." }
                        @for (name, value) in form.fields().filter(|(name, _)| *name != "token") { input type="hidden" name=(name) value=(value); }
                    } @else {
                        input type="hidden" name="next" value=(form.get("next"));
                    }
                    .field {
                        label for="token" { "Token" }
                        input #token type="password" name="token" required autofocus autocomplete="current-password"
                            aria-describedby="token-hint" aria-invalid=[refusal.map(|_| "true")];
                        @if let Some(refusal) = refusal { p.error role="alert" { (parts::sentence(refusal)) } }
                        p.hint #token-hint {
                            "The first one is in " code { "admin.token" } ", in the server's data directory. Make others with "
                            code { "formwork token create" } "."
                        }
                    }
                    button.primary { "Sign in" }
                }
            }
        }
    };
    let status = if refusal.is_some() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    (status, page::document("Sign in", body)).into_response()
}

fn with_cookie(app: &App, headers: &HeaderMap, value: Option<&str>, to: Redirect) -> Response {
    let has_tls = app.settings.tls || text(headers, ORIGIN.as_str()).is_some_and(|it| it.starts_with("https:"));
    let age = value.map_or(0, |_| LIFETIME_SECONDS);
    let secure = if has_tls { "; Secure" } else { "" };
    let name = cookie_name(app);
    let value = value.unwrap_or_default();
    let cookie = format!("{name}={value}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}");
    ([(SET_COOKIE, cookie)], to).into_response()
}

async fn sign_in(State(app): State<App>, headers: HeaderMap, form: Form) -> Result<Response> {
    let token = pasted(form.get("token"));
    let token = token.strip_prefix("Bearer ").unwrap_or(token);
    match api_token::verify(&app, token) {
        _ if app.settings.auth == Auth::None => return Ok(Redirect::to("/").into_response()),
        Some(Ok(_)) => {}
        Some(Err(refusal)) => return Ok(ask(&form, Some(&refusal.to_string()))),
        None => return Ok(ask(&form, Some("that is not one of this server's tokens"))),
    }
    let sealed = key(&app).and_then(|key| seal(&key, token, Timestamp::now()));
    let sealed = sealed.ok_or_else(|| anyhow::anyhow!("cannot seal a cookie"))?;
    let is_ours = |next: &&str| next.starts_with("/console/") && next.bytes().all(|byte| byte.is_ascii_graphic());
    let to = match form.filled(RESEND).filter(is_ours) {
        Some(path) => Redirect::temporary(path),
        None => Redirect::to(form.filled("next").filter(is_ours).unwrap_or("/")),
    };
    Ok(with_cookie(&app, &headers, Some(&sealed), to))
}

async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Response {
    with_cookie(&app, &headers, None, Redirect::to(SIGN_IN))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_cookie_opens_only_with_its_key_and_until_it_expires() {
        let [own, other] =
            [1, 2].map(|byte| LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &[byte; 32]).unwrap()));
        let at = |hours| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
        let sealed = seal(&own, "secret", at(0)).unwrap();
        assert_eq!(open(&own, &sealed, at(11)).as_deref(), Some("secret"));
        assert_eq!(
            [open(&own, &sealed, at(12)), open(&other, &sealed, at(0)), open(&own, "AAAA", at(0))],
            [None, None, None]
        );
    }
}
