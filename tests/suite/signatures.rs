//! Every provider through the same cases, and the details of headers and secrets.

use std::time::{Duration, SystemTime};

use hooklatch::{ConfigError, Provider, Refusal, Scheme, Verifier};
use hooklatch_testkit::Message;
use hooklatch_tests::load::SECRET;
use http::{HeaderMap, HeaderName, HeaderValue};

const NOW: u64 = 1_700_000_000;
const OTHER_SECRET: &str = "whsec_YW5vdGhlciBzZWNyZXQ=";
const PRIVATE_KEYS: [&str; 2] = [
    "whsk_AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=",
    "whsk_AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=",
];
const BODY: &[u8] = br#"{"id":"evt_1"}"#;
/// From `openssl dgst -sha256 -hmac whsec_abc`, over `1700000000.` and the body, and over the body.
const TIMED: &str = "79f159714a0d01d9505691104b38e71f0dbb0d4bdeef387b113d07b870f50db3";
const PLAIN: &str = "4cbb790dff96d90c83308deb7a6d67eff59755af5bc212ee36f6e511daecb9e8";
const PLAIN_BASE64: &str = "TLt5Df+W2QyDMI3rem1n7/WXVa9bwhLuNvblEdrsueg=";

fn at(provider: &Provider, seconds: u64) -> Provider {
    provider.clone().with_clock(move || SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

/// Each provider and scheme, with two secrets that suit it.
fn table() -> Vec<(Provider, [&'static str; 2])> {
    let synapse = [Scheme::standard(), Scheme::timestamped("x-synapse-signature", "v1")]
        .map(|s| Provider::synapse().with_scheme(s));
    let ed25519 = [Scheme::standard_v1a(), Scheme::standard_v2a("ep_1")]
        .map(|s| (Provider::standard().with_scheme(s), PRIVATE_KEYS));
    let hmac = Provider::built_in()
        .into_iter()
        .chain(synapse)
        .map(|provider| (provider, [SECRET, OTHER_SECRET]));
    hmac.chain(ed25519).collect()
}

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs
        .iter()
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect()
}

fn check(verifier: &Verifier, headers: &HeaderMap, body: &[u8]) -> Result<(), Refusal> {
    verifier.verify(headers, body).map(drop)
}

#[test]
fn every_provider_passes_the_same_cases() {
    for (provider, [secret, other]) in table() {
        let name = format!("{provider:?}");
        let sign = |secret, time, message: &Message| {
            message.headers(&at(&provider, time).secret(secret).unwrap()).unwrap()
        };
        let receiver = at(&provider, NOW).secret(secret).unwrap();
        let [first, second] = ["evt_1", "evt_2"].map(|id| Message::sample(&provider, id));
        let good = sign(secret, NOW, &first);
        let identity = receiver.verify(&good, &first.body).unwrap().identity();
        assert_eq!(
            (identity.id(), identity.event_type()),
            (Some("evt_1"), Some(&*first.event_type)),
            "{name}"
        );

        let altered = [&first.body[..], b"\n"].concat();
        assert_eq!(
            check(&receiver, &good, &altered),
            Err(Refusal::WrongSignature),
            "altered body: {name}"
        );
        assert_eq!(
            check(&receiver, &sign(other, NOW, &first), &first.body),
            Err(Refusal::WrongSignature),
            "wrong secret: {name}"
        );
        assert_eq!(
            check(&receiver, &HeaderMap::new(), &first.body),
            Err(Refusal::MissingSignature),
            "unsigned: {name}"
        );

        let is_timed = good != sign(secret, NOW + 1, &first);
        assert_eq!(
            is_timed,
            receiver.verify(&good, &first.body).unwrap().timestamp() == Some(NOW),
            "{name}"
        );
        for (time, is_fresh) in [
            (NOW - 300, true),
            (NOW + 300, true),
            (NOW - 301, false),
            (NOW + 301, false),
            (NOW * 1000, false),
        ] {
            let expected =
                if is_fresh || !is_timed { Ok(()) } else { Err(Refusal::StaleTimestamp) };
            assert_eq!(
                check(&receiver, &sign(secret, time, &first), &first.body),
                expected,
                "signed at {time}: {name}"
            );
        }

        let rotating = at(&provider, NOW).secrets([other, secret]).unwrap();
        for secret in [secret, other] {
            assert_eq!(
                check(&rotating, &sign(secret, NOW, &first), &first.body),
                Ok(()),
                "rotation: {name}"
            );
        }

        let key = |headers: &HeaderMap, body: &[u8]| {
            rotating.verify(headers, body).unwrap().identity().key("e", None, None)
        };
        assert_eq!(
            key(&good, &first.body),
            key(&sign(other, NOW + 30, &first), &first.body),
            "a retry is one event: {name}"
        );
        assert_ne!(
            key(&good, &first.body),
            key(&sign(secret, NOW, &second), &second.body),
            "two events: {name}"
        );

        let binary = Message::new(&b"\xff\x00 not text"[..]);
        assert_eq!(
            check(&receiver, &sign(secret, NOW, &binary), &binary.body),
            Ok(()),
            "a body that is not UTF-8: {name}"
        );
        assert!(provider.retention() > Duration::from_secs(600), "{name}");
    }
}

#[test]
fn fanvue_headers_against_openssl() {
    use Refusal::*;
    let verifier = at(&Provider::fanvue(), NOW).secret("whsec_abc").unwrap();
    assert_eq!(
        verifier.sign("", BODY).unwrap()["x-fanvue-signature"],
        format!("t={NOW},v0={TIMED}")
    );
    let (bad, many_bad) = (PLAIN, format!("v0={PLAIN},").repeat(15));
    let cases = [
        (format!("t={NOW},v0={TIMED}"), Ok(())),
        (format!("v0={}, t={NOW}", TIMED.to_uppercase()), Ok(())),
        (format!("t={NOW},v0={TIMED},{bad}"), Ok(())),
        (format!("t={NOW},v0={bad},{TIMED}"), Ok(())),
        (format!("t={NOW},v0=garbage,,=,{TIMED}"), Ok(())),
        (format!("t={NOW},t={NOW},v9=x,v0={TIMED}"), Ok(())),
        (format!("t={NOW},{many_bad}v0={TIMED}"), Ok(())),
        (format!("t={NOW},{many_bad}v0={bad},v0={TIMED}"), Err(WrongSignature)),
        (format!("t={NOW},v0={bad},v1=x,{TIMED}"), Err(WrongSignature)),
        (format!("t={},v0={TIMED}", NOW + 1), Err(WrongSignature)),
        (format!("t={NOW},v1={TIMED}"), Err(MalformedSignature)),
        (format!("t={NOW},v0={}", &TIMED[..62]), Err(MalformedSignature)),
        (format!("t={NOW},v0="), Err(MalformedSignature)),
        (format!("v0={TIMED}"), Err(MalformedTimestamp)),
        (format!("t={NOW},t=1,v0={TIMED}"), Err(MalformedTimestamp)),
        (format!("t=+{NOW},v0={TIMED}"), Err(MalformedTimestamp)),
        (format!("t=-{},v0={TIMED}", i64::MAX), Err(MalformedTimestamp)),
        (format!("t={}0,v0={TIMED}", u64::MAX), Err(MalformedTimestamp)),
        (format!("t={},v0={TIMED}", u64::MAX), Err(StaleTimestamp)),
    ];
    for (header, expected) in cases {
        assert_eq!(
            check(&verifier, &headers(&[("X-FANVUE-Signature", &header)]), BODY),
            expected,
            "{header}"
        );
    }
}

#[test]
fn synapse_schemes_against_openssl() {
    const HEADER: &str = "X-Synapse-SIGNATURE";
    let separate = Scheme::hmac(HEADER).timestamp_header("X-Time").signs("{timestamp}.{body}");
    let cases = [
        (None, PLAIN.to_owned()),
        (None, format!("sha256={PLAIN}")),
        (Some(Scheme::hmac(HEADER).base64()), PLAIN_BASE64.to_owned()),
        (Some(Scheme::timestamped(HEADER, "v1")), format!("t={NOW},v1={TIMED}")),
        (Some(separate), TIMED.to_owned()),
    ];
    let default = at(&Provider::synapse(), NOW);
    for (scheme, value) in cases {
        let headers = headers(&[("x-synapse-signature", &value), ("x-time", &NOW.to_string())]);
        let by_default = check(&default.clone().secret("whsec_abc").unwrap(), &headers, BODY);
        assert_eq!(
            by_default.is_ok(),
            scheme.is_none(),
            "there is no guessing at run time: {value}"
        );
        let provider = scheme.map_or(default.clone(), |scheme| default.clone().with_scheme(scheme));
        assert_eq!(
            provider.secret("whsec_abc").unwrap().verify(&headers, BODY).unwrap().identity().id(),
            Some("evt_1")
        );
    }
}

#[test]
fn we_agree_with_the_standardwebhooks_crate() {
    let (ours, theirs) = (
        Provider::standard().secret(SECRET).unwrap(),
        standardwebhooks::Webhook::new(SECRET).unwrap(),
    );
    let mut random = fastrand::Rng::with_seed(7);
    for size in 0..200 {
        let (id, body) = (
            format!("msg_{}", random.u64(..)),
            (0..size * 7).map(|_| random.char(..)).collect::<String>(),
        );
        theirs.verify(body.as_bytes(), &ours.sign(&id, body.as_bytes()).unwrap()).unwrap();

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let signature = theirs.sign(&id, now as i64, body.as_bytes()).unwrap();
        let names = [
            ["webhook-id", "webhook-timestamp", "webhook-signature"],
            ["svix-id", "svix-timestamp", "svix-signature"],
        ];
        let [id_name, time_name, signature_name] = names[size % 2];
        let headers =
            headers(&[(id_name, &id), (time_name, &now.to_string()), (signature_name, &signature)]);
        assert_eq!(ours.verify(&headers, body.as_bytes()).unwrap().identity().id(), Some(&*id));
    }
}

#[test]
fn standard_headers_are_lists_and_must_agree() {
    let verifier = at(&Provider::standard(), NOW).secret(SECRET).unwrap();
    let signed = verifier.sign("msg_1", BODY).unwrap();
    let (good, bad) = (signed["webhook-signature"].to_str().unwrap(), format!("v1,{PLAIN_BASE64}"));
    for list in [
        format!("{good} {bad}"),
        format!("{bad} {good}"),
        format!("junk v1, v9,x  {good}"),
        format!("{good}, {bad}"),
    ] {
        let mut headers = signed.clone();
        headers.insert("webhook-signature", list.parse().unwrap());
        assert_eq!(check(&verifier, &headers, BODY), Ok(()), "{list}");
    }
    let extras = [
        ("svix-id", "msg_1", Ok(())),
        ("svix-id", "msg_2", Err(Refusal::MalformedId)),
        ("webhook-id", "msg_2", Err(Refusal::MalformedId)),
        ("webhook-timestamp", "1700000001", Err(Refusal::MalformedTimestamp)),
    ];
    for (name, value, expected) in extras {
        let mut headers = signed.clone();
        headers.append(name, HeaderValue::from_static(value));
        assert_eq!(check(&verifier, &headers, BODY), expected, "{name}: {value}");
    }
}

#[test]
fn signed_bytes_cannot_be_split_a_second_way() {
    let verifier = at(&Provider::standard(), NOW).secret(SECRET).unwrap();
    let mut headers =
        verifier.sign("msg_1", format!("a user wrote.{NOW}.pay me").as_bytes()).unwrap();
    headers.insert("webhook-id", format!("msg_1.{NOW}.a user wrote").parse().unwrap());
    assert_eq!(check(&verifier, &headers, b"pay me"), Err(Refusal::MalformedId));
    assert_eq!(
        check(&verifier, &verifier.sign("order.42.paid", BODY).unwrap(), BODY),
        Ok(()),
        "other dots are fine"
    );
}

#[test]
fn ed25519_is_bound_to_its_version_and_endpoint() {
    let verifier =
        |scheme| Provider::standard().with_scheme(scheme).secret(PRIVATE_KEYS[0]).unwrap();
    let v2a = verifier(Scheme::standard_v2a("ep_1"));
    let from = |scheme| check(&v2a, &verifier(scheme).sign("msg_1", BODY).unwrap(), BODY);
    assert_eq!(from(Scheme::standard_v1a()), Err(Refusal::MalformedSignature));
    assert_eq!(from(Scheme::standard_v2a("ep_2")), Err(Refusal::WrongSignature));

    for (scheme, most_tried) in [(Scheme::standard_v1a(), 4), (Scheme::standard_v2a("ep_1"), 16)] {
        let verifier = verifier(scheme);
        let signature = |body: &[u8]| {
            verifier.sign("msg_1", body).unwrap()["webhook-signature"].to_str().unwrap().to_owned()
        };
        for forged in [most_tried - 1, most_tried] {
            let mut headers = verifier.sign("msg_1", BODY).unwrap();
            let list = format!("{} ", signature(b"other")).repeat(forged)
                + headers["webhook-signature"].to_str().unwrap();
            headers.insert("webhook-signature", list.parse().unwrap());
            assert_eq!(check(&verifier, &headers, BODY).is_ok(), forged < most_tried);
        }
    }
}

#[test]
fn secrets_work_as_people_paste_them() {
    for (provider, [secret, _]) in table() {
        let signed = provider.clone().secret(secret).unwrap().sign("evt_1", BODY).unwrap();
        for pasted in [
            format!("{secret}\n"),
            format!("{secret}\r\n"),
            format!("\u{feff}{secret}"),
            format!(" \t{secret}\u{a0}"),
        ] {
            assert_eq!(
                check(&provider.clone().secret(&pasted).unwrap(), &signed, BODY),
                Ok(()),
                "{pasted:?}"
            );
        }
        let faults = [
            ("", "empty"),
            (" \r\n", "empty"),
            ("whsec_", "nothing follows"),
            ("\"hush\"", "quotes"),
            ("hush\nhush", "line break"),
        ];
        for (secret, cause) in faults {
            let message = provider.clone().secret(secret).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hush"), "{message}");
        }
        assert!(
            provider.clone().secrets([secret, ""]).is_err()
                && provider.clone().secrets([""; 0]).is_err()
        );
        assert!(!format!("{:?}", provider.secret(secret).unwrap()).contains(&secret[6..]));
    }

    let signed = Provider::standard().secret(SECRET).unwrap().sign("evt_1", BODY).unwrap();
    for pasted in
        [SECRET.trim_end_matches('='), SECRET.trim_start_matches("whsec_"), &format!("v1,{SECRET}")]
    {
        assert_eq!(check(&Provider::standard().secret(pasted).unwrap(), &signed, BODY), Ok(()));
    }
    assert!(Provider::standard().secret("whsec_!!!!").unwrap_err().to_string().contains("base64"));
    let list = Provider::standard().secret(format!("v1,{SECRET}|v1,{OTHER_SECRET}")).unwrap_err();
    assert!(list.to_string().contains("Provider::secrets"), "{list}");
    let v1a = Provider::standard().with_scheme(Scheme::standard_v1a());
    assert!(v1a.secret(format!("v1a,{}", PRIVATE_KEYS[0])).is_ok());
    assert!(
        Provider::standard().secret("v1a,whpk_AAAA").unwrap_err().to_string().contains("public")
    );
    assert!(Provider::fanvue().secret("whpk_AAAA").unwrap_err().to_string().contains("public key"));
    let weak_key = format!("whpk_AQ{}=", "A".repeat(41));
    assert!(Provider::standard().with_scheme(Scheme::standard_v1a()).secret(weak_key).is_err());
}

#[test]
fn an_unsound_scheme_is_a_configuration_error() {
    let hmac = || Scheme::hmac("x-signature");
    let cases = [
        (Scheme::hmac("not a name"), "header name"),
        (hmac().signs("{bdoy}"), "{body}"),
        (hmac().timestamp_header("x-time"), "unsigned timestamp"),
        (hmac().signs("{timestamp}.{body}"), "timestamp_header"),
        (hmac().signs("{id}.{body}"), "id_header"),
    ];
    for (scheme, cause) in cases {
        let error = Provider::new("acme", scheme).secret("s").unwrap_err();
        assert!(
            matches!(&error, ConfigError::Scheme(message) if message.contains(cause)),
            "{error}"
        );
    }
}

#[test]
fn retention_covers_the_replay_window() {
    let wide = at(&Provider::fanvue(), NOW)
        .with_retention(Duration::ZERO)
        .with_tolerance(Duration::from_secs(3600));
    assert!(wide.retention() > Duration::from_secs(7200));
    let old = at(&Provider::fanvue(), NOW - 3600).secret(SECRET).unwrap().sign("", BODY).unwrap();
    assert_eq!(check(&wide.secret(SECRET).unwrap(), &old, BODY), Ok(()));
}
