//! Where a signed time is, and how it is written.

use std::time::SystemTime;

use http::HeaderName;
use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Place {
    #[default]
    Nowhere,
    Headers(Vec<HeaderName>),
    /// In the signature header, after this label and before this separator.
    Entry(String, String),
    /// In this member of the body.
    Field(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Format {
    #[default]
    Seconds,
    Milliseconds,
    Rfc3339,
}

impl Place {
    pub(super) fn add_header(&mut self, name: HeaderName) {
        match self {
            Self::Headers(names) => names.push(name),
            // The entry is the one that the signature comes with.
            Self::Entry(..) => {}
            _ => *self = Self::Headers(vec![name]),
        }
    }
}

impl Format {
    /// In Unix seconds.
    pub(super) fn read(self, text: &[u8]) -> Option<u64> {
        let text = str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?;
        match self {
            Self::Seconds => text.parse().ok(),
            Self::Milliseconds => text.parse().ok().map(|millis: u64| millis / 1000),
            Self::Rfc3339 if shows_its_ends(text.as_bytes()) => {
                text.parse::<Timestamp>().ok()?.as_second().try_into().ok()
            }
            Self::Rfc3339 => None,
        }
    }

    pub(super) fn write(self, time: SystemTime) -> String {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        match self {
            Self::Seconds => since_epoch.as_secs().to_string(),
            Self::Milliseconds => since_epoch.as_millis().to_string(),
            Self::Rfc3339 => Timestamp::try_from(time).unwrap_or_default().to_string(),
        }
    }

    /// How many digits it has at `now`, in Unix seconds. `None` if it is not all digits.
    pub(super) fn digits(self, now: u64) -> Option<usize> {
        let seconds = now.checked_ilog10().unwrap_or(0) as usize + 1;
        match self {
            Self::Seconds => Some(seconds),
            Self::Milliseconds => Some(seconds + 3),
            Self::Rfc3339 => None,
        }
    }
}

/// jiff reads more than RFC 3339, and those forms could take in bytes of what is signed next to them.
fn shows_its_ends(text: &[u8]) -> bool {
    matches!(text, [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', ..])
        && matches!(text, [.., b'Z' | b'z'] | [.., b'+' | b'-', _, _, b':', _, b'0'..=b'9'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_strict_form_of_rfc_3339_is_read() {
        let read = |text: &str| Format::Rfc3339.read(text.as_bytes());
        for text in ["2023-11-14T22:13:20.123456789Z", "2023-11-14T23:13:20+01:00"] {
            assert_eq!(read(text), Some(1_700_000_000));
        }
        for end in ["", "+00", "+00:00:00", "Z[UTC]", "+00:00[+00:00]"] {
            assert_eq!(read(&format!("2023-11-14T22:13:20{end}")), None, "{end}");
        }
        assert_eq!((read("20231114T221320Z"), read("+002023-11-14T22:13:20Z")), (None, None));
    }
}
