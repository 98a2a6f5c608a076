//! When a handler asks to be tried again.

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{Response, StatusCode};

/// Without the first, a handler could use up all its attempts in a moment.
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// The wait in the `Retry-After` of a 429 or 503, if it can be read.
pub(crate) fn of<B>(response: &Response<B>, now: SystemTime) -> Option<Duration> {
    let may_ask = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE]
        .contains(&response.status());
    let text = response.headers().get(RETRY_AFTER).filter(|_| may_ask)?.to_str().ok()?.trim();
    let wait = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        text.parse().map_or(LONGEST, Duration::from_secs)
    } else {
        httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default()
    };
    Some(wait.clamp(SHORTEST, LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(status: u16, value: &str) -> Option<u64> {
        let response = Response::builder().status(status).header(RETRY_AFTER, value).body(());
        // 6 November 1994, 08:49:37.
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_777);
        of(&response.unwrap(), now).map(|wait| wait.as_secs())
    }

    #[test]
    fn seconds_and_dates_are_read_within_the_bounds() {
        for (value, expected) in [
            (" 120 ", 120),
            ("0", 1),
            ("99999999999999999999999", 86_400),
            ("Sun, 06 Nov 1994 08:50:37 GMT", 60),
            ("Sunday, 06-Nov-94 08:00:00 GMT", 1),
        ] {
            assert_eq!([seconds(429, value), seconds(503, value)], [Some(expected); 2], "{value}");
        }
    }

    #[test]
    fn anything_else_leaves_the_backoff() {
        for value in ["", "-5", "1.5", "soon", "2026-01-01T00:00:00Z"] {
            assert_eq!(seconds(429, value), None, "{value}");
        }
        assert_eq!(seconds(500, "120"), None);
    }
}
