//! The ways in which a body, a secret or a scheme may differ from what was assumed.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use hooklatch::{Provider, Scheme};
use http::HeaderMap;

/// The most headers of one kind that are tried, which bounds the search.
const MAX_HEADERS: usize = 3;

/// The body as captured, and then as it may have been signed, with what happened to it since.
pub fn bodies(body: &[u8]) -> Vec<(Option<&'static str>, Cow<'_, [u8]>)> {
    const ADDED: &str = "A newline was added to the end of the body after it was signed.";
    let text = str::from_utf8(body).unwrap_or_default();
    let unix = text.replace("\r\n", "\n");
    let changed: [(&str, Option<Cow<'_, [u8]>>); 9] = [
        (ADDED, body.strip_suffix(b"\n").map(Cow::from)),
        (ADDED, Some(body.trim_ascii_end().into())),
        (
            "The newline at the end of the body was removed after it was signed.",
            Some([body, b"\n"].concat().into()),
        ),
        (
            "A byte order mark was added to the body.",
            body.strip_prefix(b"\xef\xbb\xbf").map(Cow::from),
        ),
        (
            "The body's line endings were changed from LF to CRLF.",
            Some(unix.clone().into_bytes().into()),
        ),
        (
            "The body's line endings were changed to CRLF, and a newline was added.",
            Some(unix.trim_end().as_bytes().to_vec().into()),
        ),
        (
            "The body's line endings were changed from CRLF to LF.",
            Some(unix.replace('\n', "\r\n").into_bytes().into()),
        ),
        (
            "The body was reformatted: the sender signed it as compact JSON.",
            Some(compact(body).into()),
        ),
        ("The body is still in chunked transfer encoding.", dechunk(body).map(Cow::from)),
    ];
    let mut bodies = vec![(None, Cow::from(body))];
    for (what, variant) in changed {
        if let Some(variant) =
            variant.filter(|variant| bodies.iter().all(|(_, known)| known != variant))
        {
            bodies.push((Some(what), variant));
        }
    }
    bodies
}

/// `json` without white space between its tokens, and otherwise byte for byte.
fn compact(json: &[u8]) -> Vec<u8> {
    let (mut in_string, mut is_escaped) = (false, false);
    let keep = |byte: &u8| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(keep).collect()
}

fn dechunk(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (line, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
        let size = usize::from_str_radix(str::from_utf8(line).ok()?.trim(), 16).ok()?;
        if size == 0 {
            return Some(body);
        }
        let (chunk, after) = after.split_at_checked(size)?;
        body.extend(chunk);
        rest = after.trim_ascii_start();
    }
}

/// How a secret's text becomes a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Text,
    WithoutPrefix,
    WithPrefix,
    Base64,
    Hex,
}

impl Reading {
    pub const ALL: [Self; 5] =
        [Self::Text, Self::Base64, Self::WithoutPrefix, Self::WithPrefix, Self::Hex];

    /// The key under this reading, in base64.
    pub fn key(self, secret: &str) -> Option<String> {
        let bare = secret.strip_prefix("whsec_");
        let key = match self {
            Self::Text => secret.into(),
            Self::WithoutPrefix => bare?.into(),
            Self::WithPrefix => bare.is_none().then(|| format!("whsec_{secret}"))?.into(),
            Self::Base64 => BASE64.decode(bare.unwrap_or(secret)).ok()?,
            Self::Hex => hex::decode(bare.unwrap_or(secret)).ok()?,
        };
        Some(BASE64.encode::<Vec<u8>>(key))
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Text => "The secret should not be decoded: the sender used its text as the key.",
            Self::WithoutPrefix => {
                "The sender used the secret's text without `whsec_`, and not decoded."
            }
            Self::WithPrefix => {
                "The sender used the secret's text with `whsec_` in front, and not decoded."
            }
            Self::Base64 => {
                "The secret should be decoded: the sender used its base64 value as the key."
            }
            Self::Hex => {
                "The secret should be decoded from hex. Give it as base64 of the same bytes."
            }
        }
    }
}

/// A scheme, and the Rust that builds it.
#[derive(Clone)]
pub struct Guess {
    pub scheme: Scheme,
    pub rust: String,
    /// The built-in provider that it belongs to.
    pub provider: Option<&'static str>,
}

impl Guess {
    pub fn of(provider: &Provider) -> Self {
        let rust = match provider.name() {
            "standard" => "Scheme::standard()".into(),
            name => format!("Provider::{name}().scheme().clone()"),
        };
        Self { scheme: provider.scheme().clone(), rust, provider: Some(provider.name()) }
    }

    fn then(&self, method: &str, argument: &str, call: fn(Scheme, &str) -> Scheme) -> Self {
        Self {
            scheme: call(self.scheme.clone(), argument),
            rust: format!("{}.{method}({argument:?})", self.rust),
            provider: None,
        }
    }
}

/// The HMAC schemes that these headers could belong to.
pub fn schemes(headers: &HeaderMap) -> Vec<Guess> {
    let find = |fits: &dyn Fn(&str, &str) -> bool| {
        let texts =
            headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        texts
            .filter(|(name, value)| fits(name, value))
            .take(MAX_HEADERS)
            .collect::<Vec<(&str, &str)>>()
    };
    let times = find(&|_, value| {
        (10..=13).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_digit())
    });
    let mut ids = find(&|name, _| name.ends_with("-id") && !name.ends_with("request-id"));
    ids.extend(find(&|name, _| name.ends_with("-delivery")));

    let mut guesses = Vec::new();
    for (header, value) in find(&|name, _| name.contains("signature") || name.contains("hmac")) {
        let plain = Guess {
            scheme: Scheme::hmac(header),
            rust: format!("Scheme::hmac({header:?})"),
            provider: None,
        };
        let labels = value
            .split([',', ' '])
            .filter_map(|entry| entry.split_once('='))
            .map(|(label, _)| label);
        let labels: Vec<&str> =
            labels.filter(|label| label.len() < 16 && *label != "t").take(MAX_HEADERS).collect();
        let version = value
            .split_once(',')
            .map(|(version, _)| format!("{version},"))
            .filter(|version| version.len() < 5);
        let prefixes = labels.iter().map(|label| format!("{label}=")).chain(version);

        for base in prefixes
            .map(|prefix| plain.then("prefix", &prefix, Scheme::prefix))
            .chain([plain.clone()])
        {
            guesses.push(base.clone());
            for (time, _) in &times {
                let timed = base.then("timestamp_header", time, Scheme::timestamp_header);
                let templates = [
                    "{timestamp}.{body}",
                    "{timestamp}:{body}",
                    "{timestamp}{body}",
                    "v0:{timestamp}:{body}",
                ];
                guesses
                    .extend(templates.map(|template| timed.then("signs", template, Scheme::signs)));
                let with_id =
                    ids.iter().map(|(id, _)| timed.then("id_header", id, Scheme::id_header));
                guesses
                    .extend(with_id.map(|guess| {
                        guess.then("signs", "{id}.{timestamp}.{body}", Scheme::signs)
                    }));
            }
        }
        for label in labels {
            let rust = format!("Scheme::timestamped({header:?}, {label:?})");
            let inline = Guess { scheme: Scheme::timestamped(header, label), rust, provider: None };
            guesses.extend([inline.then("signs", "{timestamp}:{body}", Scheme::signs), inline]);
        }
    }
    let in_base64 = |guess: &Guess| Guess {
        scheme: guess.scheme.clone().base64(),
        rust: format!("{}.base64()", guess.rust),
        provider: None,
    };
    guesses.iter().flat_map(|guess| [guess.clone(), in_base64(guess)]).collect()
}
