//! Which of a request's headers are stored, and so reach the handler.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use http::header::HOST;
use http::{HeaderMap, HeaderValue, Uri};

/// Text that marks a credential wherever it stands in a name, so that no spelling gets past.
const CREDENTIAL_STEMS: &[&str] = &[
    "assertion",
    "auth",
    "authoris",
    "authoriz",
    "bearer",
    "cert",
    "claim",
    "cookie",
    "cred",
    "csrf",
    "jwt",
    "key",
    "oidc",
    "pass",
    "principal",
    "psk",
    "pwd",
    "saml",
    "secret",
    "session",
    "token",
    "userinfo",
    "xsrf",
    // Proxies whose names give no such hint.
    "amzn-ava-",
    "apigateway-",
    "lambda-context",
    "request-context",
    "cf-access-",
    "gap-signature",
    "origin-verify",
    "proxy-signature",
    "vercel-sc-",
];

/// Harmless text that holds one of the stems. The longer match wins.
const HARMLESS: &[&str] = &[
    "author",
    "credit",
    "keyword",
    "dedup-key",
    "deduplication-key",
    "event-key",
    "idempotency-key",
    "key-id",
    "message-key",
    "ordering-key",
    "partition-key",
    "cert-url",
    "certificate-id",
    "claim-id",
    "compass",
    "concert",
    "keycloak",
    "passenger",
];

/// Text that marks a credential in a value: a bearer token, the second part of a JWT, and PEM.
const CREDENTIAL_VALUES: &[&str] =
    &["bearer ", "bearer%20", ".eyj", "-----begin ", "-----begin%20"];

/// HTTP's other schemes. They are also plain words, so they count only before a single token.
const SCHEMES: [&str; 4] = ["basic", "negotiate", "ntlm", "token"];

/// The headers that are safe and useful to store, as names and values.
///
/// Those in `wanted` are stored whatever they look like.
pub(super) fn stored<'a>(
    headers: &'a HeaderMap,
    uri: &'a Uri,
    wanted: &'a [String],
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    // HTTP/2 has the host in the URI, of which only the path and the query are stored.
    let host = uri.authority().filter(|_| !headers.contains_key(HOST));
    let host = host.and_then(|authority| authority.as_str().rsplit('@').next());
    (headers.iter())
        .filter(|(name, value)| {
            let name = name.as_str();
            let is_wanted = || wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
            !is_transport(name) && (!is_credential(name, value) || is_wanted())
        })
        .map(|(name, value)| (name.as_str(), value.as_bytes()))
        .chain(host.map(|host| ("host", host.as_bytes())))
}

fn is_transport(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "content-length"
            | "expect"
            | "keep-alive"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

fn is_credential(name: &str, value: &HeaderValue) -> bool {
    const SEPARATORS: [&str; 4] = ["-", "_", ".", ""];
    static NAMES: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let texts = CREDENTIAL_STEMS.iter().chain(HARMLESS);
        searcher(texts.flat_map(|text| SEPARATORS.map(|separator| text.replace('-', separator))))
    });
    static VALUES: LazyLock<AhoCorasick> = LazyLock::new(|| searcher(CREDENTIAL_VALUES));

    let is_stem = |found: aho_corasick::Match| {
        found.pattern().as_usize() < CREDENTIAL_STEMS.len() * SEPARATORS.len()
    };
    // Each marker in a value has one of these, and the quick search spares most values the slow one.
    let may_hold_one = memchr::memchr3(b' ', b'%', b'.', value.as_bytes()).is_some();
    value.is_sensitive()
        || NAMES.find_iter(name).any(is_stem)
        || may_hold_one
            && (VALUES.is_match(value.as_bytes()) || is_scheme_and_token(value.as_bytes()))
}

fn is_scheme_and_token(value: &[u8]) -> bool {
    SCHEMES.iter().any(|scheme| match value.split_at_checked(scheme.len()) {
        Some((start, [b' ', token @ ..])) if start.eq_ignore_ascii_case(scheme.as_bytes()) => {
            !token.contains(&b' ') && !token.iter().all(u8::is_ascii_lowercase)
        }
        _ => false,
    })
}

fn searcher(texts: impl IntoIterator<Item: AsRef<[u8]>>) -> AhoCorasick {
    AhoCorasick::builder()
        .kind(Some(AhoCorasickKind::DFA))
        .ascii_case_insensitive(true)
        .match_kind(MatchKind::LeftmostLongest)
        .build(texts)
        .expect("a few short patterns fit")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_stored(name: &str, value: &str) -> bool {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        stored(&headers, &Uri::default(), &["X-Wanted-Key".into()]).count() == 1
    }

    #[test]
    fn no_spelling_of_a_credential_is_stored() {
        let names = "authorization proxy-authorization x-authorisation cookie x-api-key X_API_KEY
            x-apikey x.api.key apiKey x-accesstoken x-authtoken x-clientsecret x-sessionid x-passwd
            x-amzn-oidc-data x-amzn-oidc-identity x-amzn-ava-user-context x_origin_verify
            x-amz-security-token x-goog-iap-jwt-assertion x-endpoint-api-userinfo
            x-ms-client-principal x-ms-token-aad-id-token x-arr-clientcert x-functions-key
            ocp-apim-subscription-key cf-access-client-id x-forwarded-client-cert x-userinfo
            x-auth-request-user x-pomerium-claim-email x-vercel-sc-headers x-vercel-proxy-signature
            x-vercel-protection-bypass x-gitlab-token x-event-key-secret x-author-token
            x-amzn-request-context x-apigateway-event x-routing-key";
        for name in names.split_whitespace() {
            assert!(!is_stored(name, "hush"), "{name}");
        }
        for value in
            ["BEARER hush", "token hush42", "Basic aHVzaA==", "eyJhbGciOiJub25lIn0.eyJhIjoxfQ."]
        {
            assert!(!is_stored("x-anything", value), "{value}");
        }
    }

    #[test]
    fn what_senders_say_about_an_event_is_stored() {
        let names = "content-type host user-agent traceparent x-request-id x-forwarded-for
            X-Event-Key x_event_key idempotency-key x-idempotencykey x-wanted-key x-author
            paypal-cert-url x-keycloak-realm x-passenger-id
            x-credit-note x-zendesk-ticket-id x-github-event x-hub-signature-256 stripe-signature
            webhook-id x-shopify-shop-domain x-slack-retry-num";
        for name in names.split_whitespace() {
            assert!(is_stored(name, "repo:push"), "{name}");
        }
        assert!(is_stored("x-plan", "Basic plan"));
    }

    #[test]
    fn the_authority_becomes_the_host_without_its_login() {
        let uri = Uri::from_static("https://user:hush@localhost:8443/hook");
        assert!(stored(&HeaderMap::new(), &uri, &[]).eq([("host", &b"localhost:8443"[..])]));
    }
}
