//! The ways in which JSON writers spell one value, to undo what a proxy or a framework did to a body.
//!
//! The text is rewritten token by token, so the order of members and the spelling of numbers stay.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde::de::IgnoredAny;

/// Where a writer puts white space.
#[derive(Clone, Copy)]
struct Layout {
    name: &'static str,
    comma: &'static str,
    colon: &'static str,
    indent: &'static str,
    /// Arrays stay on one line, and empty ones hold a space, as Jackson writes them.
    has_inline_arrays: bool,
    /// Empty objects and arrays span lines, as older Ruby writes them.
    has_open_empties: bool,
}

const COMPACT: Layout = Layout {
    name: "compact",
    comma: ",",
    colon: ":",
    indent: "",
    has_inline_arrays: false,
    has_open_empties: false,
};
const INDENTED: Layout = Layout { name: "indented", colon: ": ", indent: "  ", ..COMPACT };
const LAYOUTS: [Layout; 9] = [
    COMPACT,
    Layout { name: "with a space after each comma and colon", comma: ", ", colon: ": ", ..COMPACT },
    Layout { name: "with a space after each colon", colon: ": ", ..COMPACT },
    INDENTED,
    Layout { indent: "    ", ..INDENTED },
    Layout { indent: "\t", ..INDENTED },
    Layout { indent: " ", ..INDENTED },
    Layout { has_open_empties: true, ..INDENTED },
    Layout { colon: " : ", has_inline_arrays: true, ..INDENTED },
];

/// Which characters a writer escapes, beyond those that JSON requires.
#[derive(Clone, Copy)]
struct Escapes {
    non_ascii: bool,
    slash: bool,
    /// Those that are special in HTML or JavaScript.
    special: &'static str,
    capital_hex: bool,
}

impl Escapes {
    fn all() -> impl Iterator<Item = Self> {
        // None; Go and Rails; Gson; .NET.
        let special = ["", "<>&\u{2028}\u{2029}", "<>&'=\u{2028}\u{2029}", "<>&'+`\""];
        special.into_iter().flat_map(|special| {
            (0..8).map(move |bits| Self {
                non_ascii: bits & 1 != 0,
                slash: bits & 2 != 0,
                special,
                capital_hex: bits & 4 != 0,
            })
        })
    }

    /// `None` for a string that holds half of a surrogate pair.
    fn rewrite(self, token: &str) -> Option<String> {
        let mut out = String::from('"');
        for c in serde_json::from_str::<String>(token).ok()?.chars() {
            let short = "\"\\\n\r\t\u{8}\u{c}".find(c).map(|at| &"\"\\nrtbf"[at..=at]);
            match short.or((self.slash && c == '/').then_some("/")) {
                Some(letter) if !self.special.contains(c) => out.extend(["\\", letter]),
                None if c >= ' '
                    && !self.special.contains(c)
                    && (c.is_ascii() || !self.non_ascii) =>
                {
                    out.push(c)
                }
                _ => out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| {
                    if self.capital_hex {
                        format!("\\u{unit:04X}")
                    } else {
                        format!("\\u{unit:04x}")
                    }
                })),
            }
        }
        Some(out + "\"")
    }
}

/// Other spellings of `body`, each with words for it. There are none unless it is JSON.
pub fn respellings(body: &[u8]) -> impl Iterator<Item = (String, Vec<u8>)> {
    let escaped = as_json(body).into_iter().flat_map(|json| {
        let others = Escapes::all().map(move |escapes| {
            let rewrite = |token: &str| {
                let string = token.starts_with('"').then(|| escapes.rewrite(token)).flatten();
                string.unwrap_or_else(|| token.to_owned())
            };
            (", with other escapes", tokens(json.trim()).map(rewrite).collect::<String>())
        });
        [("", json.trim().to_owned())].into_iter().chain(others)
    });
    let (hasher, mut seen) = (RandomState::new(), HashSet::new());
    escaped.filter(move |(_, json)| seen.insert(hasher.hash_one(json))).flat_map(
        |(escapes, json)| {
            let same_layout = ("as it is laid out here", json.clone());
            let layouts = LAYOUTS.into_iter().map(move |layout| (layout.name, layout.apply(&json)));
            [same_layout].into_iter().chain(layouts).flat_map(move |(layout, json)| {
                let crlf = json.contains('\n').then(|| (", with CRLF", json.replace('\n', "\r\n")));
                let endings = [
                    (", with a final newline", format!("{json}\n")),
                    (", with a final CRLF", format!("{json}\r\n")),
                    ("", json),
                ];
                endings.into_iter().chain(crlf).map(move |(ending, json)| {
                    (format!("{layout}{escapes}{ending}"), json.into_bytes())
                })
            })
        },
    )
}

/// `body` without white space between its tokens, if it is JSON.
pub fn compact(body: &[u8]) -> Option<Vec<u8>> {
    as_json(body).map(|json| COMPACT.apply(json).into())
}

fn as_json(body: &[u8]) -> Option<&str> {
    str::from_utf8(body).ok().filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

impl Layout {
    fn apply(self, json: &str) -> String {
        // No writer is asked to indent this deep, and the spaces would grow with its square.
        const MAX_DEPTH: usize = 64;
        let mut tokens = tokens(json).filter(|token| !token.trim().is_empty()).peekable();
        // For each open container, whether it breaks lines.
        let (mut out, mut open, mut depth) = (String::new(), Vec::new(), 0_usize);
        let space = |out: &mut String, breaks_lines: bool, depth: usize| {
            if breaks_lines {
                out.extend(["\n", &self.indent.repeat(depth.min(MAX_DEPTH))]);
            } else if self.has_inline_arrays {
                out.push(' ');
            }
        };
        while let Some(token) = tokens.next() {
            match token {
                "{" | "[" => {
                    let is_empty = matches!(tokens.peek(), Some(&("}" | "]")));
                    let is_inline =
                        self.indent.is_empty() || self.has_inline_arrays && token == "[";
                    let breaks_lines = !is_inline && (!is_empty || self.has_open_empties);
                    open.push(breaks_lines);
                    depth += usize::from(breaks_lines);
                    out.push_str(token);
                    if !is_empty {
                        space(&mut out, breaks_lines, depth);
                    } else if breaks_lines && token == "[" {
                        out.push('\n');
                    }
                }
                "}" | "]" => {
                    let breaks_lines = open.pop() == Some(true);
                    depth -= usize::from(breaks_lines);
                    space(&mut out, breaks_lines, depth);
                    out.push_str(token);
                }
                "," => {
                    out.push_str(self.comma);
                    space(&mut out, open.last() == Some(&true), depth);
                }
                ":" => out.push_str(self.colon),
                _ => out.push_str(token),
            }
        }
        out
    }
}

/// Splits valid JSON into whole strings and single characters.
fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut is_escaped = false;
        let closes = |byte: u8| {
            let closes = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            closes
        };
        let length = match json.strip_prefix('"') {
            Some(rest) => rest.bytes().position(closes)? + 2,
            None => 1,
        };
        let token;
        (token, json) = json.split_at_checked(length)?;
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_writers_spelling_is_found_from_each_others() {
        let spellings = [
            // From Node's JSON.stringify, and Python's json.dumps.
            r#"{"a":["é😀</b>\"\n",1.50],"b":{}}"#,
            "{\n  \"a\": [\n    \"é😀</b>\\\"\\n\",\n    1.50\n  ],\n  \"b\": {}\n}",
            r#"{"a": ["\u00e9\ud83d\ude00</b>\"\n", 1.50], "b": {}}"#,
            // As PHP, Go, .NET and Jackson document theirs.
            r#"{"a":["\u00e9\ud83d\ude00<\/b>\"\n",1.50],"b":{}}"#,
            "{\"a\":[\"é😀\\u003c/b\\u003e\\\"\\n\",1.50],\"b\":{}}\n",
            r#"{"a":["\u00E9\uD83D\uDE00\u003C/b\u003E\u0022\n",1.50],"b":{}}"#,
            "{\n  \"a\" : [ \"é😀</b>\\\"\\n\", 1.50 ],\n  \"b\" : { }\n}",
        ];
        for arrived in spellings {
            let found: Vec<Vec<u8>> =
                respellings(arrived.as_bytes()).map(|(_, json)| json).collect();
            for signed in spellings {
                assert!(found.contains(&signed.into()), "{signed} from {arrived}");
            }
        }
        let open_empties = b"[\n  {\n  },\n  [\n\n  ]\n]\r\n";
        assert!(respellings(b"[{},[]]").any(|(_, json)| json == open_empties));
        assert_eq!(respellings(b"a=1, b").count(), 0);
    }
}
