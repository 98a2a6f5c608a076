//! Which deliveries are one event, and which are two.

use std::time::{Duration, SystemTime};

use hooklatch::{Identity, Provider, Scheme};
use hooklatch_tests::load::SECRET;

fn identify(provider: &Provider, extra_headers: &[(&'static str, &str)], body: &str) -> Identity {
    let verifier = provider.clone().secret(SECRET).unwrap();
    let mut headers = verifier.sign("h1", body.as_bytes()).unwrap();
    for (name, value) in extra_headers {
        headers.insert(*name, value.parse().unwrap());
    }
    verifier.verify(&headers, body.as_bytes()).unwrap().identity()
}

fn is_one_event(provider: &Provider, first: &str, second: &str) -> bool {
    identify(provider, &[], first).key("e", None, None)
        == identify(provider, &[], second).key("e", None, None)
}

#[test]
fn an_id_is_read_as_json_defines_it() {
    let same = [
        (r#"{"id":"a","n":1}"#, r#" { "n":2, "id":"a" } "#),
        (r#"{"id":"a/b"}"#, r#"{"\u0069d":"a\/\u0062"}"#),
        (r#"{"id":7,"n":1}"#, r#"{"id":7,"n":2}"#),
        ("not json", "not json"),
    ];
    let distinct = [
        (r#"{"id":7}"#, r#"{"id":"7"}"#),
        (r#"{"id":18446744073709551617}"#, r#"{"id":18446744073709551618}"#),
        (r#"{"id":null,"n":1}"#, r#"{"id":null,"n":2}"#),
        (r#"{"id":"","n":1}"#, r#"{"id":"","n":2}"#),
        (r#"{"id":true,"n":1}"#, r#"{"id":true,"n":2}"#),
        (r#"{"id":{},"n":1}"#, r#"{"id":{},"n":2}"#),
        (r#"{"id":"\ud800"}"#, r#"{"id":"\ud801"}"#),
        (r#"{"data":{"id":"a"},"n":1}"#, r#"{"data":{"id":"a"},"n":2}"#),
        (r#"[{"id":"a"},1]"#, r#"[{"id":"a"},2]"#),
        (r#"{"id":"a"} 1"#, r#"{"id":"a"} 2"#),
        (r#"{"id":"a","n":1"#, r#"{"id":"a","n":2"#),
    ];
    for provider in [Provider::fanvue(), Provider::synapse(), Provider::stripe()] {
        same.iter()
            .for_each(|(first, second)| assert!(is_one_event(&provider, first, second), "{first}"));
        distinct.iter().for_each(|(first, second)| {
            assert!(!is_one_event(&provider, first, second), "{first}")
        });
    }
}

#[test]
fn fanvue_reuses_ids_for_receipts_and_transitions() {
    let fanvue = Provider::fanvue();
    let shapes = [
        (r#""id":"x","type":"creator.message.read""#, true),
        (r#""eventId":"x","type":"message.read""#, true),
        (r#""eventId":"x","readMessagesCount":0"#, true),
        (r#""id":"x","type":"creator.subscription.deactivated""#, true),
        (r#""id":"x","type":"app.subscription.renewed""#, true),
        (r#""id":"x","type":"checkout_link.subscription.cancel_at_period_end_changed""#, true),
        (r#""id":"x","type":"creator.payment.succeeded""#, false),
        (r#""id":null,"eventId":"x""#, false),
    ];
    for (shape, reuses_ids) in shapes {
        let event = |rest: &str| format!("{{{shape},{rest}}}");
        assert!(
            is_one_event(
                &fanvue,
                &event(r#""timestamp":"1","n":1"#),
                &event(r#""timestamp":"1","n":2"#)
            ),
            "{shape}"
        );
        assert_eq!(
            is_one_event(&fanvue, &event(r#""timestamp":"1""#), &event(r#""timestamp":"2""#)),
            !reuses_ids,
            "{shape}"
        );
        assert_eq!(
            is_one_event(&fanvue, &event(r#""n":1"#), &event(r#""n":2"#)),
            !reuses_ids,
            "no timestamp: {shape}"
        );
    }
    let key = |headers| identify(&fanvue, headers, r#"{"id":"x"}"#).key("e", None, None);
    assert_eq!(
        key(&[]),
        key(&[("webhook-id", "other"), ("x-fanvue-topic", "message.read")]),
        "unsigned headers stay out"
    );
}

#[test]
fn an_unsigned_id_cannot_use_up_another_event() {
    for (provider, id, topic) in [
        (Provider::github(), "x-github-delivery", "x-github-event"),
        (Provider::shopify(), "x-shopify-webhook-id", "shopify-topic"),
    ] {
        let key = |id_value, topic_value, body| {
            identify(&provider, &[(id, id_value), (topic, topic_value)], body).key("e", None, None)
        };
        let first = key("1", "push", "{}");
        assert_eq!(first, key("1", "push", "{}"));
        assert!(
            [key("2", "push", "{}"), key("1", "star", "{}"), key("1", "push", "[]")]
                .iter()
                .all(|other| *other != first)
        );
    }
    assert!(is_one_event(&Provider::standard(), "one body", "another"), "a signed id stands alone");
}

#[test]
fn a_provider_of_your_own_merges_no_events() {
    let by_body = Provider::new("acme", Scheme::hmac("x-signature"));
    let [paid, refunded] = [r#"{"id":7,"state":"paid"}"#, r#"{"id":7,"state":"refunded"}"#];
    assert!(is_one_event(&by_body, paid, paid) && !is_one_event(&by_body, paid, refunded));
    assert_eq!(identify(&by_body, &[], paid).id(), Some("7"));

    let unsigned_id = Scheme::hmac("x-signature").id_header("x-id");
    for (scheme, is_id_signed) in [(Scheme::standard(), true), (unsigned_id, false)] {
        let verifier = Provider::new("acme", scheme).secret(SECRET).unwrap();
        let key = |id, body: &str| {
            let headers = verifier.sign(id, body.as_bytes()).unwrap();
            verifier.verify(&headers, body.as_bytes()).unwrap().identity().key("e", None, None)
        };
        assert_eq!(key("msg_1", paid), key("msg_1", paid));
        assert_ne!(key("msg_1", paid), key("msg_2", paid));
        let other = br#"{"id":"msg_1"}"#;
        let headers = verifier.sign("msg_2", other).unwrap();
        let former = verifier.verify(&headers, other).unwrap().former_identity();
        assert_ne!(key("msg_1", paid), former.key("e", None, None), "no old key is a new one");
        assert_eq!(key("msg_1", paid) == key("msg_1", refunded), is_id_signed);
    }
}

#[test]
fn the_changelogs_line_restores_the_rule_of_0_1() {
    macro_rules! restored {
        ($($line:tt)*) => {
            (Provider::new("synapse", Scheme::hmac("x-signature"))$($line)*, stringify!($($line)*))
        };
    }
    #[rustfmt::skip]
    let (provider, line) = restored!(.with_identity(|d| { let [id, kind, time] = d.fields(["id", "type", "timestamp"]); Identity::new(id).with_type(kind).with_time(time) }));
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    assert!(bare(include_str!("../../CHANGELOG.md")).contains(&bare(line)));
    let key = identify(&provider, &[], r#"{"id":"evt_1"}"#).key("synapse", None, None);
    assert_eq!(key.to_string(), "9a9da81168965a466c6b065321c312e5");
}

#[test]
fn one_slack_event_that_reaches_two_apps_is_two_events() {
    let event =
        |app, team| format!(r#"{{"event_id":"Ev1","api_app_id":"{app}","team_id":"{team}"}}"#);
    assert!(!is_one_event(&Provider::slack(), &event("A1", "T1"), &event("A2", "T1")));
    assert!(is_one_event(&Provider::slack(), &event("A1", "T1"), &event("A1", "T2")));
}

#[test]
fn synapse_under_svixs_scheme_falls_back_to_the_signed_id() {
    let verifier = Provider::synapse().with_scheme(Scheme::standard()).secret(SECRET).unwrap();
    for (body, is_one_event) in [(&br#"{"id":"evt_1"}"#[..], true), (b"{}", false)] {
        let [first, second] = ["msg_1", "msg_2"].map(|id| {
            let headers = verifier.sign(id, body).unwrap();
            verifier.verify(&headers, body).unwrap().identity().key("e", None, None)
        });
        assert_eq!(first == second, is_one_event);
    }
}

#[test]
fn scopes_are_framed() {
    let key = |endpoint, route, tenant, id: &str| {
        identify(&Provider::fanvue(), &[], &format!(r#"{{"id":"{id}"}}"#))
            .key(endpoint, route, tenant)
    };
    let mut keys = vec![
        key("e", None, Some("a:b"), "c"),
        key("e", None, Some("a"), "b:c"),
        key("e", Some("a"), None, "b:c"),
        key("ea", None, None, "b:c"),
        key("e", None, Some(""), "b:c"),
        key("e", None, None, "b:c"),
    ];
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 6);
}

#[test]
fn the_rule_is_replaceable() {
    let by_order = Provider::fanvue().with_identity(|delivery| {
        let [data] = delivery.fields(["data"]);
        let [order] = data.map_or([None], |data| data.fields(["order"]));
        Identity::new(order)
    });
    assert!(is_one_event(
        &by_order,
        r#"{"id":1,"data":{"order":5}}"#,
        r#"{"id":2,"data":{"order":5}}"#
    ));
    assert!(!is_one_event(
        &by_order,
        r#"{"id":1,"data":{"order":5}}"#,
        r#"{"id":1,"data":{"order":6}}"#
    ));
}

#[test]
fn the_events_own_time() {
    let time = |json: &str| {
        identify(&Provider::fanvue(), &[], &format!(r#"{{"timestamp":{json}}}"#)).time()
    };
    let expected = SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_500);
    for json in [
        r#""2023-11-14T22:13:20.5Z""#,
        r#""2023-11-14T23:13:20.500+01:00""#,
        "1700000000.5",
        "1700000000500",
    ] {
        assert_eq!(time(json), Some(expected), "{json}");
    }
    for json in [
        "null",
        r#""yesterday""#,
        r#""2023-11-14T22:13:20""#,
        "-1",
        "1e300",
        r#""NaN""#,
        "18446744073709551615",
    ] {
        assert_eq!(time(json), None, "{json}");
    }
}

#[test]
fn each_senders_type_and_time_are_found_in_each_of_its_shapes() {
    let at = |nanos| Some(SystemTime::UNIX_EPOCH + Duration::new(1_796_119_201, nanos));
    let acme = || Provider::new("acme", Scheme::hmac("x-signature"));
    let slack_event = r#"{"type":"event_callback","event_time":1796119201,"event":{"type":"t""#;
    let cases = [
        (
            Provider::standard(),
            r#"{"type":"t","created_at":"2026-12-01T10:00:01.5Z"}"#,
            500_000_000,
        ),
        (Provider::standard(), r#"{"created_at":1,"timestamp":1796119201000,"type":"t"}"#, 0),
        (Provider::standard(), r#"{"type":"t","timestamp":null,"created_at":1796119201}"#, 0),
        (Provider::synapse(), r#"{"event_type":"t","occurred_at":"2026-12-01T10:00:01Z"}"#, 0),
        (acme(), r#"{"type":"t","createdAt":1.796119201E9}"#, 0),
        (Provider::stripe(), r#"{"type":"t","created":1796119201}"#, 0),
        (Provider::stripe(), r#"{"type":"t","created":"2026-12-01T10:00:01.25Z"}"#, 250_000_000),
        (Provider::slack(), &format!("{slack_event}}}}}"), 0),
        (
            Provider::slack(),
            &format!(r#"{slack_event},"event_ts":"1796119201.000101"}}}}"#),
            101_000,
        ),
        (Provider::slack(), r#"{"type":"t","minute_rate_limited":1796119201}"#, 0),
    ];
    for (provider, body, nanos) in cases {
        let identity = identify(&provider, &[], body);
        assert_eq!((identity.event_type(), identity.time()), (Some("t"), at(nanos)), "{body}");
    }
    for name in ["x-shopify-triggered-at", "shopify-triggered-at"] {
        let headers = [(name, "2026-12-01T10:00:01.500000000Z")];
        assert_eq!(identify(&Provider::shopify(), &headers, "{}").time(), at(500_000_000));
    }
    assert_eq!(identify(&acme(), &[], r#"{"id":7,"created_at":1796119201}"#).time(), None);
    assert_eq!(identify(&Provider::github(), &[], r#"{"created_at":1796119201}"#).time(), None);
}

/// Stored keys depend on these. They were computed with Python's `hashlib`, from the documented framing.
#[test]
fn keys_are_derived_as_in_format_1() {
    let receipt = r#"{"id":"c1","type":"creator.message.read","timestamp":"2026-01-01T00:00:00Z"}"#;
    let cases = [
        (Provider::fanvue(), r#"{"id":"evt_1"}"#, "896858685dee2c7ba05994bb718fee4f"),
        (Provider::fanvue(), r#"{"id":7}"#, "f9b6491dc61d95e4dfe96085d20b287a"),
        (Provider::fanvue(), receipt, "f09e3c6ed8380cadd57f7463a2d23984"),
        (Provider::fanvue(), "not json", "da12e5d8fba556c713832deea7c87559"),
        (Provider::github(), "{}", "f4e93ae3967597379b6d9d5166f67e8d"),
        (Provider::standard(), "{}", "63e8b5140c159a806a559665e4d56aea"),
        (Provider::synapse(), r#"{"id":"evt_1"}"#, "9a9da81168965a466c6b065321c312e5"),
        (Provider::stripe(), r#"{"id":"evt_1"}"#, "d417ef6687be0e06a1822e56d156dec6"),
        (Provider::slack(), r#"{"event_id":"Ev1"}"#, "a24e13bd6af3b4cb5ea94c6cc40765dd"),
        (Provider::shopify(), "{}", "3ded7fb5ab4d8a96dd340e57d6d85f9c"),
    ];
    for (provider, body, expected) in cases {
        let identity = identify(
            &provider,
            &[("x-github-event", "push"), ("x-shopify-topic", "orders/paid")],
            body,
        );
        assert_eq!(identity.key(provider.name(), None, None).to_string(), expected, "{body}");
    }
    let scoped = identify(&Provider::fanvue(), &[], r#"{"id":"evt_1"}"#).key(
        "fanvue",
        Some("/webhooks/{creator}"),
        Some("ada"),
    );
    assert_eq!(Ok(scoped), "2f8fbe1e0ed6f083ebff0073f0f76f79".parse());
}
