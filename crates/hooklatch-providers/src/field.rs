use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use crate::json;

/// A value read from a delivery, to build an [`Identity`](crate::Identity) from.
///
/// A value that is `null` or empty is never a `Field`: it reads as `None`.
#[derive(Clone, Debug)]
pub struct Field<'a> {
    pub(crate) bytes: Cow<'a, [u8]>,
    pub(crate) kind: Kind,
    pub(crate) signed: bool,
}

/// The discriminants are hashed into stored keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Text = 1,
    /// Kept as written, so that ids beyond 64 bits stay distinct.
    Number = 2,
    /// An object, array or boolean.
    Other = 3,
}

impl<'a> Field<'a> {
    /// Text that a rule has worked out, as from a form. **It counts as signed,** so make it only of
    /// what is.
    pub fn text(text: impl Into<Cow<'a, str>>) -> Option<Self> {
        let bytes = match text.into() {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into_bytes()),
        };
        (!bytes.is_empty()).then_some(Self { bytes, kind: Kind::Text, signed: true })
    }

    /// The value of a string or number, as text.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok().filter(|_| self.is_scalar())
    }

    /// The named members of this value, if it is a JSON object.
    pub fn fields<const N: usize>(&self, names: [&str; N]) -> [Option<Field<'a>>; N] {
        match (&self.bytes, self.kind) {
            (Cow::Borrowed(object), Kind::Other) => Self::members(object, names),
            _ => [const { None }; N],
        }
    }

    /// The value under these names, one for each level, in this JSON object or array.
    pub fn at(&self, names: &[&str]) -> Option<Field<'a>> {
        match (&self.bytes, self.kind) {
            (Cow::Borrowed(json), Kind::Other) => Self::find(json, names),
            _ => None,
        }
    }

    pub(crate) fn find(json: &'a [u8], names: &[impl AsRef<str>]) -> Option<Self> {
        let (first, rest) = names.split_first()?;
        let first = json::child(json, first.as_ref())?;
        Self::from_json(
            rest.iter()
                .try_fold(first, |value, name| json::child(value.as_bytes(), name.as_ref()))?,
        )
    }

    /// The text of those that there are, with `separator` between them.
    pub(crate) fn joined<const N: usize>(
        fields: [Option<Self>; N],
        separator: &str,
    ) -> Option<Self> {
        let texts: Vec<&str> = fields.iter().flatten().filter_map(Self::as_str).collect();
        let signed = fields.iter().flatten().all(|field| field.signed);
        Some(Self { signed, ..Self::text(texts.join(separator))? })
    }

    /// A date and a time that name no zone, taken to be in UTC.
    pub(crate) fn in_utc(self) -> Option<Self> {
        if self.to_time().is_some() {
            Some(self)
        } else {
            Self::text(format!("{}Z", self.as_str()?))
        }
    }

    pub(crate) fn members<const N: usize>(object: &'a [u8], names: [&str; N]) -> [Option<Self>; N] {
        json::members(object, names).map(|raw| Self::from_json(raw?))
    }

    pub(crate) fn from_header(value: &'a [u8], signed: bool) -> Option<Self> {
        (!value.is_empty()).then_some(Self { bytes: value.into(), kind: Kind::Text, signed })
    }

    pub(crate) fn from_json(raw: &'a str) -> Option<Self> {
        let (bytes, kind): (Cow<'a, [u8]>, Kind) = match raw.as_bytes() {
            b"null" | b"\"\"" => return None,
            [b'"', text @ .., b'"'] if !text.contains(&b'\\') => (text.into(), Kind::Text),
            [b'"', ..] => {
                (serde_json::from_str::<String>(raw).ok()?.into_bytes().into(), Kind::Text)
            }
            number @ [b'-' | b'0'..=b'9', ..] => (number.into(), Kind::Number),
            other => (other.into(), Kind::Other),
        };
        Some(Self { bytes, kind, signed: true })
    }

    pub(crate) fn is_scalar(&self) -> bool {
        self.kind != Kind::Other
    }

    pub(crate) fn to_text(&self) -> Option<String> {
        self.is_scalar().then(|| String::from_utf8_lossy(&self.bytes).into_owned())
    }

    /// RFC 3339, or Unix time in seconds or milliseconds.
    pub(crate) fn to_time(&self) -> Option<SystemTime> {
        // As seconds this is the year 5138, and as milliseconds 1973.
        const MILLIS_FROM: u64 = 100_000_000_000;

        let text = self.as_str()?;
        // In digits, since a float would round the microseconds by which events are ordered.
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let since_epoch = match (whole.parse::<u64>(), nanos(fraction)) {
            (Ok(millis @ MILLIS_FROM..), Some(_)) => Duration::from_millis(millis),
            (Ok(seconds), Some(nanos)) => Duration::new(seconds, nanos),
            // Some JSON writers give a float an exponent.
            _ if let Ok(seconds) = text.parse() => Duration::try_from_secs_f64(seconds).ok()?,
            _ => text.parse::<jiff::Timestamp>().ok()?.as_duration().try_into().ok()?,
        };
        (since_epoch.as_secs() < MILLIS_FROM).then(|| SystemTime::UNIX_EPOCH + since_epoch)
    }
}

/// The digits after a decimal point, as nanoseconds.
fn nanos(fraction: &str) -> Option<u32> {
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
    let is_digits = fraction.bytes().all(|byte| byte.is_ascii_digit());
    is_digits.then(|| digits.fold(0, |nanos, digit| nanos * 10 + u32::from(digit - b'0')))
}
