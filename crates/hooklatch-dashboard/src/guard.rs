//! Who may see and change what, and the headers that keep a browser careful.

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use sha2::{Digest, Sha256};

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone)]
pub(crate) struct Guard {
    /// Hashes are compared, so the time that takes says nothing about the password.
    password_hash: Option<[u8; 32]>,
    pub(crate) is_read_only: bool,
}

/// The name that a request has logged in under, for the log.
#[derive(Clone)]
pub(crate) struct User(pub(crate) Option<String>);

impl Guard {
    pub(crate) fn new(password: Option<&str>) -> Self {
        Self {
            password_hash: password.map(|password| Sha256::digest(password).into()),
            is_read_only: false,
        }
    }

    fn log_in(&self, headers: &HeaderMap) -> Option<User> {
        let Some(hash) = self.password_hash else { return Some(User(None)) };
        let (scheme, login) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let login = String::from_utf8(BASE64.decode(login.trim()).ok()?).ok()?;
        let (user, password) =
            login.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        (Sha256::digest(password.trim()) == hash).then(|| User(Some(user.into())))
    }
}

pub(crate) async fn check(
    State(guard): State<Guard>,
    mut request: Request,
    next: Next,
) -> Response {
    let writes = !request.method().is_safe();
    let mut response = match guard.log_in(request.headers()) {
        None => {
            let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="hooklatch", charset="UTF-8""#)];
            (
                StatusCode::UNAUTHORIZED,
                challenge,
                "Log in with any name and the dashboard's password.",
            )
                .into_response()
        }
        Some(_) if writes && guard.is_read_only => {
            (StatusCode::FORBIDDEN, "This dashboard is read-only.").into_response()
        }
        Some(_) if writes && is_cross_site(&request) => {
            (StatusCode::FORBIDDEN, "Another site cannot make changes here.").into_response()
        }
        Some(user) => {
            request.extensions_mut().insert(user);
            next.run(request).await
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A browser sends one of these headers with each write. A script sends neither, and no other
/// site can borrow its login.
fn is_cross_site(request: &Request) -> bool {
    let text = |name| {
        request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default())
    };
    let host =
        text(HOST.as_str()).or(request.uri().authority().map(|authority| authority.as_str()));
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, from)| Some(from) != host),
        (None, None) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_very_origin_may_write() {
        let is_refused = |name, value| {
            is_cross_site(
                &Request::post("/")
                    .header(HOST, "localhost:1")
                    .header(name, value)
                    .body(Default::default())
                    .unwrap(),
            )
        };
        assert!(
            !is_refused("sec-fetch-site", "same-origin")
                && !is_refused("origin", "http://localhost:1")
        );
        for (name, value) in [
            ("sec-fetch-site", "same-site"),
            ("sec-fetch-site", "cross-site"),
            ("origin", "null"),
            ("origin", "http://localhost:2"),
        ] {
            assert!(is_refused(name, value), "{value}");
        }
    }
}
