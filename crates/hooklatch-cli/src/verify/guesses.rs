//! The ways in which a body, a secret or a scheme may differ from what was assumed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use hooklatch::{Provider, Scheme};
use http::HeaderMap;

use super::json;

/// The most headers of one kind that are tried, which bounds the search.
const MAX_HEADERS: usize = 3;

/// What may have happened to a body since it was signed, and the body before that.
pub type Repair = (String, Vec<u8>);

/// The repairs that are few enough to try under every scheme.
pub fn likely_repairs(body: &[u8]) -> impl Iterator<Item = Repair> {
    const ADDED: &str = "a newline was added to its end";
    let unix = str::from_utf8(body).unwrap_or_default().replace("\r\n", "\n");
    let reformatted = [
        (ADDED, body.strip_suffix(b"\n").map(Vec::from)),
        (ADDED, Some(body.trim_ascii_end().into())),
        ("the newline at its end was removed", Some([body, b"\n"].concat())),
        ("a byte order mark was added", body.strip_prefix(b"\xef\xbb\xbf").map(Vec::from)),
        ("its line endings became CRLF", Some(unix.clone().into())),
        ("its line endings became CRLF, and a newline was added", Some(unix.trim_end().into())),
        ("its line endings became LF", Some(unix.replace('\n', "\r\n").into())),
        ("the sender signed this JSON compact", json::compact(body)),
    ];
    let reformatted =
        reformatted.into_iter().filter_map(|(how, signed)| Some(repair(how, signed?)));
    let chunked = dechunk(body)
        .map(|signed| ("The body is still in chunked transfer encoding.".into(), signed));
    reformatted.chain(chunked).filter(move |(_, signed)| signed != body)
}

/// Every way in which another JSON writer may have spelt the body.
pub fn json_repairs(body: &[u8]) -> impl Iterator<Item = Repair> {
    json::respellings(body)
        .map(|(how, signed)| repair(&format!("the sender signed this JSON {how}"), signed))
}

fn repair(how: &str, signed: Vec<u8>) -> Repair {
    (format!("The body was reformatted after it was signed: {how}."), signed)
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
            "standard" | "svix" => "Scheme::standard()".into(),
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
