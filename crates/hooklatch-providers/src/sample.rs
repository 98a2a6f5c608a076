//! Made-up events in a sender's shape, for tests.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::{Provider, json};

/// An event's type, and a body with these words in it:
///
/// | Word | Stands for |
/// |---|---|
/// | `$id`, `$number` | the id as text, and as digits |
/// | `$type`, `$kind`, `$action` | the type, and its parts before and after the first dot |
/// | `$time`, `$seconds`, `$micros`, `$millis` | now |
///
/// Where the body is a part of the key it has a fixed time, so that one id gives one event.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) event_type: &'static str,
    pub(crate) body: &'static str,
    /// The name of the header that the type is read from, and its value in the same words.
    pub(crate) type_header: Option<(&'static str, &'static str)>,
}

pub(crate) const ENVELOPE: &str = r#"{"data":{},"id":"$id","timestamp":"$time","type":"$type"}"#;

impl Default for Sample {
    fn default() -> Self {
        Self { event_type: "sample.created", body: ENVELOPE, type_header: None }
    }
}

impl Provider {
    /// The type and the body of a made-up event with this id, in the shape that the sender uses.
    pub fn sample<'t>(&self, id: &str, event_type: Option<&'t str>) -> (&'t str, String) {
        let sample = self.0.sample;
        let event_type = event_type.unwrap_or(sample.event_type);
        let escape = |text: &str| {
            if sample.body.starts_with(['{', '[']) {
                let quoted = json::quoted(text);
                quoted[1..quoted.len() - 1].to_owned()
            } else {
                form_urlencoded::byte_serialize(text.as_bytes()).collect()
            }
        };
        (event_type, self.fill(sample.body, &escape(id), &escape(event_type)))
    }

    /// The name and the value of the header in which the sender says this type, if it uses one.
    pub fn type_header(&self, event_type: &str) -> Option<(&'static str, String)> {
        let (name, value) = self.0.sample.type_header?;
        Some((name, self.fill(value, "", event_type)))
    }

    fn fill(&self, template: &str, id: &str, event_type: &str) -> String {
        let now = Timestamp::try_from(self.now()).unwrap_or_default();
        let (kind, action) = event_type.split_once('.').unwrap_or((event_type, ""));
        let mut pieces = template.split('$');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |text, piece| {
            let end = piece.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(piece.len());
            let value = match &piece[..end] {
                "id" => id.into(),
                "number" => id.parse().unwrap_or_else(|_| number(id)).to_string(),
                "type" => event_type.into(),
                "kind" => kind.into(),
                "action" => action.into(),
                "time" => now.to_string(),
                "seconds" => now.as_second().to_string(),
                "micros" => format!("{:06}", now.subsec_microsecond()),
                "millis" => now.as_millisecond().to_string(),
                other => format!("${other}"),
            };
            text + &value + &piece[end..]
        })
    }
}

/// Of 48 bits, which every JSON reader holds exactly.
fn number(id: &str) -> u64 {
    Sha256::digest(id)[..6].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
