use std::str::FromStr;

use crate::{ConfigError, Field};

/// A JSON pointer as in RFC 6901, such as `/data/object/customer`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer(Vec<String>);

impl Pointer {
    /// The value that it points to in `json`, unless that is missing, `null` or empty.
    pub fn find<'a>(&self, json: &'a [u8]) -> Option<Field<'a>> {
        Field::find(json, &self.0)
    }
}

impl FromStr for Pointer {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let steps = text
            .strip_prefix('/')
            .ok_or(ConfigError::Pointer("it must start with /, as /data/id does"))?;
        if steps.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
            return Err(ConfigError::Pointer("a ~ in a name is written ~0, and a / is ~1"));
        }
        // RFC 6901 allows these names, but in a webhook they are a slip that would match nothing.
        if steps.split('/').any(|step| step.is_empty() || step.trim() != step) {
            return Err(ConfigError::Pointer("it has an empty name, or white space around one"));
        }
        Ok(Self(steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_serde_json_does() {
        let json = r#"{"a/b": 1, "m~n": "x", "~1": 2, "0": {"id": "\u0063"}, "list": [7, {"id": 8}], "twice": 1, "twice": 2}"#;
        let parsed: serde_json::Value = serde_json::from_str(json).unwrap();
        let pointers = "/a~1b /m~0n /~01 /0/id /list/0 /list/1/id /list/2 /list/01 /list/- /list/+1 /twice /m~0n/0 /no";
        for text in pointers.split(' ') {
            let found = text.parse::<Pointer>().unwrap().find(json.as_bytes());
            let expected = parsed.pointer(text).map(|value| value.to_string().replace('"', ""));
            assert_eq!(found.as_ref().and_then(Field::as_str), expected.as_deref(), "{text}");
        }
    }

    #[test]
    fn a_slip_is_refused() {
        for text in
            ["", "/", "data/id", "data.id", "$.data.id", "/data/", "/a//b", "/a~", "/a~2", "/id\n"]
        {
            assert!(text.parse::<Pointer>().is_err(), "{text:?}");
        }
    }
}
