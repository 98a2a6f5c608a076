use std::borrow::Cow;
use std::time::Duration;

use http::HeaderName;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use sha2::{Digest, Sha256};

use super::common::{DAY, SECOND, reply};
use crate::scheme::mac::{Hash, Mac, Signature};
use crate::scheme::secret::Reading;
use crate::{
    ConfigError, Delivery, Field, Identity, Incoming, Outgoing, Proof, Protocol, Provider, Refusal,
    Retries, Scheme,
};

/// For a body that is not a form, this parameter of the URL holds its hash.
const BODY_HASH: &str = "bodySHA256";
static SIGNATURE: HeaderName = HeaderName::from_static("x-twilio-signature");

impl Provider {
    /// Twilio's POST callbacks. The secret is the account's auth token. It needs
    /// [`with_public_url`](Self::with_public_url).
    ///
    /// The answer is empty TwiML. A handler that answers a call itself needs the verify-only layer.
    pub fn twilio() -> Self {
        Self::new("twilio", Scheme::custom(Twilio).id_header("i-twilio-idempotency-token"))
            .with_identity(|delivery| {
                let status = form_field(delivery, &["MessageStatus", "CallStatus", "SmsStatus"]);
                // The query is signed, and may be all that tells two callbacks apart.
                Identity::new(delivery.id())
                    .and(delivery.request.query().and_then(Field::text))
                    .with_type(status)
            })
            .with_entity(|delivery| form_field(delivery, &["MessageSid", "CallSid"]))
            .with_reply(reply(StatusCode::OK, "text/xml", "<Response/>"))
            .with_sample("delivered", "MessageSid=SM1&MessageStatus=$type")
            .with_retries(Retries::after([Duration::ZERO]).only_after(|_| false))
            .with_timeout(15 * SECOND)
            .with_retention(DAY)
    }
}

/// The first of these that the form has.
fn form_field<'a>(delivery: &Delivery<'a>, names: &[&str]) -> Option<Field<'a>> {
    let find = |wanted| form_urlencoded::parse(delivery.body()).find(|(name, _)| name == wanted);
    Field::text(names.iter().find_map(find)?.1)
}

struct Twilio;

impl Protocol for Twilio {
    type Key = Mac;

    fn key(&self, secret: &str) -> Result<Mac, ConfigError> {
        Ok(Mac::new(Hash::Sha1, &Reading::Text.key(secret)?))
    }

    fn verify(&self, key: &Mac, request: &Incoming<'_>) -> Result<Proof, Refusal> {
        let given = request.headers().get(&SIGNATURE).ok_or(Refusal::MissingSignature)?;
        let given = Signature::from_base64(given.as_bytes()).ok_or(Refusal::MalformedSignature)?;
        // The query decides, since the content type is not signed.
        let form = match body_hash(request.query()) {
            Some(hash) if hash == hex::encode(Sha256::digest(request.body())) => String::new(),
            Some(_) => return Err(Refusal::WrongSignature),
            None => signed_form(request.body())?,
        };
        let urls = spellings(&request.url().unwrap_or_default());
        let is_signed = urls.iter().any(|url| key.tag([url, &form]).equals(&given));
        if is_signed { Ok(Proof::new()) } else { Err(Refusal::WrongSignature) }
    }

    fn sign(&self, key: &Mac, request: &mut Outgoing<'_>) -> Result<(), ConfigError> {
        let mut form = String::new();
        if !matches!(request.body.trim_ascii_start(), [b'{' | b'[', ..]) {
            let fault = || ConfigError::Scheme("the form has too many fields".into());
            form = signed_form(&request.body).map_err(|_| fault())?;
            request.set(&CONTENT_TYPE, "application/x-www-form-urlencoded")?;
        } else if body_hash(request.query.as_deref()).is_none() {
            let before = request.query.take().map(|query| query + "&").unwrap_or_default();
            let hash = hex::encode(Sha256::digest(&request.body));
            request.query = Some(format!("{before}{BODY_HASH}={hash}"));
        }
        let url = without_login(&request.url().unwrap_or_default());
        request.set(&SIGNATURE, &key.tag([url, form]).to_base64())
    }

    fn signs_url(&self) -> bool {
        true
    }
}

fn body_hash(query: Option<&str>) -> Option<Cow<'_, str>> {
    Some(form_urlencoded::parse(query?.as_bytes()).find(|(name, _)| name == BODY_HASH)?.1)
}

/// Each distinct name and value, decoded and sorted, with nothing between them.
fn signed_form(body: &[u8]) -> Result<String, Refusal> {
    // Twilio sends about a hundred at most. The cap bounds the sort that a forgery can ask for.
    const MAX_FIELDS: usize = 2000;
    let mut fields: Vec<_> = form_urlencoded::parse(body).take(MAX_FIELDS + 1).collect();
    if fields.len() > MAX_FIELDS {
        return Err(Refusal::WrongSignature);
    }
    fields.sort_unstable();
    fields.dedup();
    Ok(fields.into_iter().flat_map(<[Cow<'_, str>; 2]>::from).collect())
}

/// Twilio signs a URL with its port or without, depending on the product.
fn spellings(url: &str) -> [String; 2] {
    let url = without_login(url);
    let (scheme, authority, rest) = parts(&url);
    let other = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, _)) => format!("{scheme}://{host}{rest}"),
        None => format!("{scheme}://{authority}:{}{rest}", if scheme == "http" { 80 } else { 443 }),
    };
    [url, other]
}

fn without_login(url: &str) -> String {
    let (scheme, authority, rest) = parts(url);
    format!("{scheme}://{}{rest}", authority.rsplit('@').next().unwrap_or_default())
}

fn parts(url: &str) -> (&str, &str, &str) {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    (scheme, authority, rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_is_tried_with_a_port_and_without_and_never_with_a_login() {
        for (url, expected) in [
            ("https://u:p@a.example/x:1", ["https://a.example/x:1", "https://a.example:443/x:1"]),
            ("http://a.example:81/?b@c", ["http://a.example:81/?b@c", "http://a.example/?b@c"]),
            ("http://[::1]/", ["http://[::1]/", "http://[::1]:80/"]),
        ] {
            assert_eq!(super::spellings(url), expected);
        }
    }
}
