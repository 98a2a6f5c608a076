//! Whatever a template looks like, a captured delivery cannot be cut in other places and resent.

use std::cell::Cell;
use std::time::{Duration, UNIX_EPOCH};

use hooklatch::{Provider, Scheme, Verifier};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};

const NOW: &str = "1700000000";
const PLACEHOLDERS: [&str; 3] = ["{id}", "{timestamp}", "{body}"];

/// The id, the time and the body, in the order of [`PLACEHOLDERS`].
type Values = [String; 3];

/// Text from a small alphabet, so that separators and times turn up where they do harm.
fn text(parts: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    vec(select(vec![".", ".", ":", "a", "0", "1", NOW]), parts).prop_map(|parts| parts.concat())
}

fn templates() -> impl Strategy<Value = Vec<String>> {
    let names = subsequence(vec!["{id}", "{timestamp}"], 1..=2)
        .prop_map(|names| [names, vec!["{body}"]].concat())
        .prop_shuffle();
    (names, vec(text(0..3), 4)).prop_map(|(names, texts)| {
        let pieces = names.iter().zip(&texts).flat_map(|(name, text)| [text.as_str(), name]);
        pieces.chain([texts[3].as_str()]).map(str::to_owned).collect()
    })
}

fn fill(pieces: &[String], values: &Values) -> String {
    let value = |piece: &String| PLACEHOLDERS.iter().position(|name| name == piece);
    pieces.iter().map(|piece| value(piece).map_or(piece, |at| &values[at]).as_str()).collect()
}

/// Every way to fill `pieces` that gives `signed`, by brute force.
fn readings(pieces: &[String], signed: &str, values: &Values) -> Vec<Values> {
    let Some((piece, rest)) = pieces.split_first() else {
        return Vec::from_iter(signed.is_empty().then(|| values.clone()));
    };
    let Some(at) = PLACEHOLDERS.iter().position(|name| name == piece) else {
        return signed.strip_prefix(piece).map_or(Vec::new(), |tail| readings(rest, tail, values));
    };
    let cut_at = |length| {
        let mut values = values.clone();
        values[at] = signed[..length].to_owned();
        readings(rest, &signed[length..], &values)
    };
    (0..=signed.len()).flat_map(cut_at).collect()
}

fn verifier(template: &str) -> Option<Verifier> {
    let mut scheme = Scheme::hmac("signature").id_header("id").signs(template);
    if template.contains("{timestamp}") {
        scheme = scheme.timestamp_header("time");
    }
    let now = UNIX_EPOCH + Duration::from_secs(NOW.parse().unwrap());
    // With no limit on age, only the rules about cuts stand in the way.
    let provider = Provider::new("acme", scheme).with_tolerance(Duration::MAX);
    provider.with_clock(move || now).secret("s").ok()
}

#[test]
fn signed_bytes_have_one_reading() {
    let (accepted, rivals) = (Cell::new(0), Cell::new(0));
    let whole = verifier("{body}").unwrap();
    let config = Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let cases = (templates(), prop_oneof![Just("evt".to_owned()), text(1..4)], text(0..6));
    let result = TestRunner::new(config).run(&cases, |(pieces, id, body)| {
        let Some(verifier) = verifier(&pieces.concat()) else { return Ok(()) };
        let sent = [id, NOW.to_owned(), body];
        let signed = fill(&pieces, &sent);
        let verifies = |[id, time, body]: &Values| {
            let mut headers = whole.sign("", signed.as_bytes()).unwrap();
            headers.insert("id", id.parse().unwrap());
            headers.insert("time", time.parse().unwrap());
            verifier.verify(&headers, body.as_bytes()).is_ok()
        };
        let all = readings(&pieces, &signed, &sent);
        let passing: Vec<&Values> = all.iter().filter(|values| verifies(values)).collect();
        prop_assert!(passing.len() <= 1, "{passing:?}");
        prop_assert!(sent[0] != "evt" || passing == [&sent], "an ordinary id passes");
        accepted.set(accepted.get() + passing.len());
        rivals.set(rivals.get() + all.len() - 1);
        Ok(())
    });
    result.unwrap();
    assert!(accepted.get() > 1500 && rivals.get() > 10_000, "{accepted:?} {rivals:?}");
}
