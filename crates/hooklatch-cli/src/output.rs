//! Everything on stdout goes through here, so that a sender's text cannot drive the terminal.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, SystemTime};

use comfy_table::{Table, presets};
use serde_json::Value;

use crate::failure::{Failure, Result};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `json` on one line under `--json`, and else `text`.
    pub fn print(self, json: Value, text: impl FnOnce() -> String) -> Result {
        let printed = if self.json {
            // JSON allows DEL, the C1 controls and direction marks as they are, and terminals obey them.
            let units = |c: char| {
                c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
            };
            replace_unprintable(&json.to_string(), units)
        } else {
            text().split('\n').map(escape).collect::<Vec<String>>().join("\n")
        };
        write(format!("{printed}\n").as_bytes())
    }
}

pub fn write(bytes: &[u8]) -> Result {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::Usage(format!("stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// `text` on one line, with everything that is not printable spelled out.
pub fn escape(text: &str) -> String {
    replace_unprintable(text, |c| c.escape_debug().to_string())
}

fn replace_unprintable(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        // Rust's own table of printable characters. It also escapes quotes, which are harmless.
        if matches!(c, '"' | '\'' | '\\') || c.escape_debug().len() == 1 {
            out.push(c)
        } else {
            out.push_str(&spell(c))
        }
    }
    out
}

/// `text`, cut to `width` characters.
pub fn shorten(text: &str, width: usize) -> String {
    text.char_indices()
        .nth(width)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn time(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time)
        .map_or_else(|_| "out of range".into(), |time| format!("{time:.3}"))
}

/// Such as `1h 5m 3s`.
pub fn span(duration: Duration) -> String {
    format!(
        "{:#}",
        jiff::SignedDuration::from_secs(duration.as_secs().try_into().unwrap_or(i64::MAX))
    )
}
