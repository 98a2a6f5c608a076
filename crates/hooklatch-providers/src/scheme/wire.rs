//! Reads and writes a scheme's headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use http::{HeaderMap, HeaderName};

use super::content::Message;
use super::secret::Signature;
use super::{Algorithm, Scheme, Secret};
use crate::{ConfigError, Field, Refusal};

/// A rotation needs two or three. The cap bounds what a forged header can cost.
const MAX_SIGNATURES: usize = 16;

impl Scheme {
    /// Checks a delivery, cheapest test first, and returns its id header and signed time.
    pub(crate) fn verify<'a>(
        &self,
        secrets: &[Secret],
        headers: &'a HeaderMap,
        body: &[u8],
        now: u64,
        tolerance: u64,
    ) -> Result<(Option<Field<'a>>, Option<u64>), Refusal> {
        let mut buffer = [[0; 64]; MAX_SIGNATURES];
        let signatures = self.signatures(headers, &mut buffer);
        if signatures.is_empty() {
            let is_missing = values(headers, &self.signature_headers).next().is_none();
            return Err(if is_missing {
                Refusal::MissingSignature
            } else {
                Refusal::MalformedSignature
            });
        }

        let id =
            agreed(values(headers, &self.id_headers), Refusal::MalformedId)?.unwrap_or_default();
        let timestamp = self.timestamp(headers)?;
        let signed_at = self
            .signs_time()
            .then(|| seconds(timestamp).ok_or(Refusal::MalformedTimestamp))
            .transpose()?;
        if signed_at.is_some_and(|signed_at| signed_at.abs_diff(now) > tolerance) {
            return Err(Refusal::StaleTimestamp);
        }

        let message = Message { content: &self.content, id, timestamp, body };
        message.check_cuts(now)?;
        if secrets.iter().any(|secret| secret.signed_any(message, signatures)) {
            Ok((Field::from_header(id, self.content.has_id()), signed_at))
        } else {
            Err(Refusal::WrongSignature)
        }
    }

    pub(crate) fn sign(
        &self,
        secret: &Secret,
        id: &str,
        now: u64,
        body: &[u8],
    ) -> Result<HeaderMap, ConfigError> {
        let timestamp = now.to_string();
        let message = Message {
            content: &self.content,
            id: id.as_bytes(),
            timestamp: timestamp.as_bytes(),
            body,
        };
        message.check_cuts(now).map_err(|_| ConfigError::Id)?;
        let signature = secret.sign(message)?;
        let signature =
            if self.base64_signature { BASE64.encode(signature) } else { hex::encode(signature) };
        let inline = if self.inline_timestamp { format!("t={now},") } else { String::new() };
        let signature = format!("{inline}{}{signature}", self.prefix);

        let mut headers = HeaderMap::new();
        for (names, value) in [
            (&self.id_headers, id),
            (&self.timestamp_headers, &timestamp),
            (&self.signature_headers, &signature),
        ] {
            if let Some(name) = names.first() {
                headers.insert(name, value.parse().map_err(|_| ConfigError::Id)?);
            }
        }
        Ok(headers)
    }

    fn timestamp<'a>(&self, headers: &'a HeaderMap) -> Result<&'a [u8], Refusal> {
        let timestamp = if self.inline_timestamp {
            agreed(
                self.entries(headers).filter_map(|entry| entry.strip_prefix(b"t=")),
                Refusal::MalformedTimestamp,
            )
        } else {
            agreed(values(headers, &self.timestamp_headers), Refusal::MalformedTimestamp)
        };
        timestamp.map(Option::unwrap_or_default)
    }

    /// The well-formed signatures of this scheme's version, as many as fit `buffer`.
    fn signatures<'r>(&self, headers: &HeaderMap, buffer: &'r mut [Signature]) -> &'r [Signature] {
        let (prefix, mut in_list, mut found) = (self.prefix.as_bytes(), false, 0);
        for entry in self.entries(headers) {
            let labelled = entry.strip_prefix(prefix);
            // In `v0=<a>,<b>`, a bare entry continues the list before it.
            in_list = match labelled {
                Some(_) => prefix.ends_with(b"="),
                None => in_list && !entry.windows(2).any(|pair| pair[0] == b'=' && pair[1] != b'='),
            };
            let Some(encoded) = labelled.or((in_list || self.prefix_is_optional).then_some(entry))
            else {
                continue;
            };
            found += usize::from(self.decode(encoded, &mut buffer[found]));
            if found == buffer.len() {
                break;
            }
        }
        &buffer[..found]
    }

    fn entries<'a>(&self, headers: &'a HeaderMap) -> impl Iterator<Item = &'a [u8]> {
        let separator = if self.prefix.contains(',') { b' ' } else { b',' };
        let (mut lines, mut rest) = (values(headers, &self.signature_headers), None);
        std::iter::from_fn(move || {
            let line: &[u8] = rest.or_else(|| lines.next())?;
            let end = memchr::memchr2(separator, b' ', line).unwrap_or(line.len());
            rest = line.get(end + 1..);
            // A proxy may have joined repeated headers with ", ".
            Some(line[..end].strip_suffix(b",").unwrap_or(&line[..end]).trim_ascii())
        })
    }

    fn decode(&self, encoded: &[u8], signature: &mut Signature) -> bool {
        let length = if self.algorithm == Algorithm::HmacSha256 { 32 } else { 64 };
        if self.base64_signature {
            BASE64.decode_slice(encoded, signature) == Ok(length)
        } else {
            hex::decode_to_slice(encoded, &mut signature[..length]).is_ok()
        }
    }
}

fn values<'a>(headers: &'a HeaderMap, names: &[HeaderName]) -> impl Iterator<Item = &'a [u8]> {
    // Comparing a few names is quicker than hashing each of ours.
    headers.iter().filter(|(name, _)| names.contains(name)).map(|(_, value)| value.as_bytes())
}

/// The one value that all of `values` have, if there are any.
fn agreed<'a>(
    mut values: impl Iterator<Item = &'a [u8]>,
    conflict: Refusal,
) -> Result<Option<&'a [u8]>, Refusal> {
    let first = values.next();
    if values.all(|value| Some(value) == first) { Ok(first) } else { Err(conflict) }
}

fn seconds(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}
