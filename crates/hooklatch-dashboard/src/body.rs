//! A body, as it is shown.

use serde::de::IgnoredAny;

use crate::text::plain;

const TEXT_BYTES: usize = 256 << 10;
const BINARY_BYTES: usize = 512;

/// The text to show, and a remark if that is not all of the body.
pub(crate) fn show(body: &[u8]) -> (String, Option<&'static str>) {
    match str::from_utf8(body) {
        Ok("") => (String::new(), Some("It is empty.")),
        Ok(text) if text.len() > TEXT_BYTES => {
            (plain(text, 16 << 10), Some("Only its start is shown."))
        }
        Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            (plain(&indent(text), 4 * TEXT_BYTES), None)
        }
        Ok(text) => (plain(text, TEXT_BYTES), None),
        Err(_) => (
            hex_lines(&body[..body.len().min(BINARY_BYTES)]),
            Some("It is not text, so its first bytes are shown in hex."),
        ),
    }
}

/// Changes only the white space. Parsing it would reorder members, and round large numbers.
fn indent(json: &str) -> String {
    let (mut out, mut depth, mut in_string, mut is_escaped) =
        (String::new(), 0_usize, false, false);
    let mut last = ' ';
    for c in json.chars() {
        if in_string {
            (in_string, is_escaped) = (is_escaped || c != '"', !is_escaped && c == '\\');
            out.push(c);
            continue;
        } else if c.is_ascii_whitespace() {
            continue;
        }
        let (closes, was_opened) = (matches!(c, '}' | ']'), matches!(last, '{' | '['));
        depth -= usize::from(closes);
        if last == ',' || closes != was_opened {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth.min(20)));
        }
        out.push(c);
        out.extend((c == ':').then_some(' '));
        depth += usize::from(matches!(c, '{' | '['));
        (in_string, last) = (c == '"', c);
    }
    out
}

fn hex_lines(bytes: &[u8]) -> String {
    let line = |bytes: &[u8]| {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<String>>().join(" ")
    };
    bytes.chunks(16).map(line).collect::<Vec<String>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_is_indented_as_serde_json_does_it_and_keeps_its_numbers() {
        let json = r#"{"a":[1, {"b":"x\\\",:{ "},[]],"c":{}}"#;
        let parsed: serde_json::Value = serde_json::from_str(json).unwrap();
        assert_eq!(super::indent(json), serde_json::to_string_pretty(&parsed).unwrap());
        assert_eq!(super::indent("[1.10e400]"), "[\n  1.10e400\n]");
    }
}
