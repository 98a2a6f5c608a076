//! For each sender: a forgery is refused, a retry is a duplicate, and two events about one object both run.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use hooklatch::Provider;
use hooklatch_testkit::test_secret;
use http::Request;

use super::{Hook, PATH, provider, with_header};

/// In each text, `<a|b|c>` is `a` in the first delivery, `b` in its retry, and `c` in another event
/// about the same object.
struct Case {
    name: &'static str,
    /// For the scheme's id header.
    id: &'static str,
    /// Unsigned ones, each as `name: value;`.
    headers: &'static str,
    body: &'static str,
    /// The first event's id, type, entity and Unix time.
    seen: &'static str,
    reply: &'static str,
}

const fn case(name: &'static str, body: &'static str, seen: &'static str) -> Case {
    Case { name, id: "", headers: "", body, seen, reply: "200 accepted" }
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { id: "<t1|t1|t2>", reply: "200 <Response/>", ..case("twilio", "MessageSid=SM1&MessageStatus=<sent|sent|delivered>&To=%2B15550100", "t1 sent SM1 -") },
    case("sendgrid", r#"[{"sg_event_id":"<e1|e1|e2>","sg_message_id":"m1","event":"open","timestamp":1700000000}]"#, "e1 open m1 1700000000"),
    // The id is unique only within a day.
    Case { id: "<a|a|b>", ..case("mailgun", r#"{"event-data":{"id":"e1","event":"opened","timestamp":<1700000000|1700000000|1700090000>.5,"message":{"headers":{"message-id":"m1"}}}}"#, "e1 opened m1 1700000000") },
    Case { id: "<t1|t1|t2>", ..case("postmark", r#"{"RecordType":"Open","MessageID":"m1","ReceivedAt":"2023-11-14T22:13:20Z"}"#, "t1 Open m1 1700000000") },
    Case { id: "<t1|t2|t3>", ..case("postmark", r#"{"MessageID":"<m1|m1|m2>","Subject":"Inbound"}"#, "m1 - m1 -") },
    case("paddle", r#"{"event_id":"<e1|e1|e2>","notification_id":"<n1|n2|n1>","event_type":"subscription.updated","occurred_at":"2023-11-14T22:13:20.1Z","data":{"id":"s1"}}"#, "e1 subscription.updated s1 1700000000"),
    case("lemonsqueezy", r#"{"meta":{"event_name":"subscription_updated","webhook_id":"w1"},"data":{"type":"subscriptions","id":"7","attributes":{"updated_at":"2023-11-14T22:13:<20|20|21>.000000Z"}}}"#, "- subscription_updated subscriptions/7 1700000000"),
    Case { headers: "square-retry-number: <0|1|0>;", ..case("square", r#"{"merchant_id":"M","type":"payment.updated","event_id":"<e1|e1|e2>","created_at":"2023-11-14T22:13:20Z","data":{"type":"payment","id":"p1"}}"#, "e1 payment.updated p1 1700000000") },
    Case { reply: "200 [accepted]", ..case("adyen", r#"{"notificationItems":[{"NotificationRequestItem":{"pspReference":"p2","originalReference":"p1","merchantAccountCode":"M","merchantReference":"a:b","amount":{"value":5,"currency":"EUR"},"eventCode":"CAPTURE","success":"<false|false|true>","eventDate":"2023-11-14T23:13:<20|50|20>+01:00"}}]}"#, "p2 CAPTURE p1 1700000000") },
    Case { reply: "200 [accepted]", ..case("adyen", r#"{"type":"balancePlatform.transfer.updated","timestamp":"2023-11-14T22:13:20Z","data":{"id":"t1","status":"<received|received|booked>"}}"#, "- balancePlatform.transfer.updated t1 1700000000") },
    Case { id: "<e1|e1|e2>", ..case("razorpay", r#"{"event":"payment.captured","contains":["payment"],"payload":{"payment":{"entity":{"id":"p1"}}},"created_at":1700000000}"#, "e1 payment.captured p1 1700000000") },
    case("paystack", r#"{"event":"<charge.success|charge.success|charge.dispute.create>","data":{"id":7,"reference":"r1","paid_at":"2023-11-14T22:13:20.000Z"}}"#, "- charge.success r1 1700000000"),
    case("mollie", r#"{"resource":"event","id":"<e1|e1|e2>","type":"payment-link.paid","entityId":"p1","createdAt":"2023-11-14T22:13:20.0Z"}"#, "e1 payment-link.paid p1 1700000000"),
    Case { id: "<e1|e1|e2>", ..case("polar", r#"{"type":"order.updated","timestamp":"2023-11-14T22:13:20Z","data":{"id":"o1"}}"#, "e1 order.updated o1 1700000000") },
    case("gocardless", r#"{"events":[{"id":"<e1|e1|e2>","created_at":"2023-11-14T22:13:20.000Z","resource_type":"payments","action":"failed","links":{"mandate":"m1","payment":"p1"}}],"meta":{"webhook_id":"<w1|w2|w1>"}}"#, "e1 payments.failed p1 1700000000"),
    Case { reply: "204 ", ..case("discord", r#"{"version":1,"type":1,"event":{"type":"ENTITLEMENT_CREATE","timestamp":"2023-11-14T22:13:20.00000<1|1|2>","data":{"id":"n1","user_id":"u1"}}}"#, "- ENTITLEMENT_CREATE u1 1700000000") },
    Case { headers: "x-zm-request-id: <r1|r2|r1>;", ..case("zoom", r#"{"event":"meeting.participant_joined","event_ts":170000000000<0|0|1>,"payload":{"object":{"id":7,"uuid":"u1"}}}"#, "- meeting.participant_joined u1 1700000000") },
    case("meta", r#"{"object":"whatsapp_business_account","entry":[{"id":"a1","changes":[{"field":"messages","value":{"statuses":[{"id":"m1","status":"<sent|sent|read>","timestamp":"1700000000","recipient_id":"u1"}]}}]}]}"#, "m1 whatsapp_business_account.messages u1 1700000000"),
    case("meta", r#"{"object":"instagram","entry":[{"id":"a1","time":<1|2|1>,"messaging":[{"sender":{"id":"u1"},"timestamp":1700000000000,"message":{"mid":"m1"<||,"is_deleted":true>}}]}]}"#, "m1 instagram.messaging u1 1700000000"),
    case("meta", r#"{"object":"page","entry":[{"id":"a1","time":<1|1|2>,"changes":[{"field":"name"}]}]}"#, "- page.name - -"),
    Case { reply: "200 ", ..case("telegram", r#"{"update_id":<7|7|8>,"message":{"message_id":1,"date":1700000000,"chat":{"id":-9}}}"#, "7 message -9 1700000000") },
    Case { id: "<e1|e1|e2>", headers: "twitch-eventsub-message-retry: <0|1|0>;", ..case("twitch", r#"{"subscription":{"id":"s1","status":"enabled","type":"channel.cheer"},"event":{"broadcaster_user_id":"b1","message":"challenge"}}"#, "e1 channel.cheer b1 -") },
    case("line", r#"{"destination":"d1","events":[{"type":"message","webhookEventId":"<e1|e1|e2>","deliveryContext":{"isRedelivery":<false|true|false>},"timestamp":1700000000000,"source":{"groupId":"g1","userId":"u1"}}]}"#, "e1 message g1 1700000000"),
    Case { id: "<k1|k1|k2>", headers: "x-gitlab-event-uuid: u1; x-gitlab-webhook-uuid: <w1|w2|w1>;", ..case("gitlab", r#"{"object_kind":"issue","object_attributes":{"id":7}}"#, "k1 issue issue/7 -") },
    Case { id: "<r1|r1|r2>", headers: "x-event-key: pullrequest:updated; x-attempt-number: <1|2|1>;", ..case("bitbucket", r#"{"repository":{"uuid":"u1"},"pullrequest":{"id":7}}"#, "r1 pullrequest:updated u1/7 -") },
    Case { id: "<d1|d2|d1>", ..case("linear", r#"{"action":"update","type":"Issue","createdAt":"2023-11-14T22:13:20.000Z","data":{"id":"i1","priority":<1|1|2>},"webhookTimestamp":0}"#, "d1 Issue.update i1 1700000000") },
    case("vercel", r#"{"id":"<e1|e1|e2>","type":"deployment.ready","createdAt":1700000000000,"payload":{"project":{"id":"p1"},"deployment":{"id":"d1"}}}"#, "e1 deployment.ready d1 1700000000"),
    Case { headers: "sentry-hook-resource: issue; request-id: <r1|r2|r3>; sentry-hook-timestamp: <1|2|1>;", ..case("sentry", r#"{"action":"<created|created|resolved>","data":{"issue":{"id":"i1"}}}"#, "- issue.created i1 -") },
    case("hubspot", r#"[{"eventId":100,"portalId":2,"objectId":3,"occurredAt":1700000000000,"subscriptionType":"contact.propertyChange","attemptNumber":<0|1|0>,"propertyName":"<email|email|phone>"}]"#, "100 contact.propertyChange 2/contact/3 1700000000"),
    case("intercom", r#"{"type":"notification_event","id":"<n1|n1|n2>","topic":"conversation.user.replied","created_at":1700000000,"delivery_attempts":<1|2|1>,"data":{"item":{"id":"c1"}}}"#, "n1 conversation.user.replied c1 1700000000"),
    case("intercom", r#"{"id":null,"topic":"ping","created_at":170000000<0|0|1>,"delivery_attempts":<1|2|1>}"#, "- ping - 1700000000"),
    case("typeform", r#"{"event_id":"<e1|e1|e2>","event_type":"form_response","form_response":{"token":"t1","submitted_at":"2023-11-14T22:13:20Z"}}"#, "e1 form_response t1 1700000000"),
    case("workos", r#"{"id":"<e1|e1|e2>","event":"user.updated","created_at":"2023-11-14T22:13:20.000Z","data":{"id":"u1"}}"#, "e1 user.updated u1 1700000000"),
    // Two events in one second share the delivery's id.
    Case { headers: "x-wc-webhook-topic: order.updated; x-wc-webhook-delivery-id: <d1|d2|d1>;", ..case("woocommerce", r#"{"id":7,"status":"<pending|pending|completed>","date_modified_gmt":"2023-11-14T22:13:20"}"#, "- order.updated order/7 1700000000") },
    Case { headers: "x-wc-webhook-topic: order.deleted; x-wc-webhook-delivery-id: <d1|d1|d2>;", ..case("woocommerce", r#"{"id":7}"#, "- order.deleted order/7 -") },
    Case { reply: "200 ", ..case("xero", r#"{"events":[{"resourceId":"r1","eventDateUtc":"2023-11-14T22:13:20.00<1|1|2>","eventType":"UPDATE","eventCategory":"INVOICE","tenantId":"t1"}],"firstEventSequence":<1|0|2>,"entropy":"<A|B|C>"}"#, "- INVOICE.UPDATE r1 1700000000") },
    Case { id: "<w1|w1|w2>", ..case("openai", r#"{"id":"evt_1","created_at":1700000000,"type":"response.completed","data":{"id":"r1"}}"#, "w1 response.completed r1 1700000000") },
    Case { id: "<w1|w2|w3>", reply: "200 {}", ..case("supabase", r#"{"metadata":{"uuid":"<m1|m1|m2>","name":"send-email","time":"2023-11-14T22:13:20Z"},"user":{"id":"u1"}}"#, "m1 send-email u1 1700000000") },
    Case { id: "<w1|w1|w2>", ..case("svix", r#"{"type":"user.updated","timestamp":1700000000000,"data":{"id":"u1"}}"#, "w1 user.updated u1 1700000000") },
];

fn pick(text: &str, variant: usize) -> String {
    let mut pieces = text.split(['<', '>']).enumerate();
    let pick =
        |(at, piece): (usize, &str)| piece.split('|').nth(variant * (at % 2)).unwrap().to_owned();
    pieces.by_ref().map(pick).collect()
}

impl Case {
    fn request(&self, verifier: &hooklatch::Verifier, variant: usize) -> Request<Vec<u8>> {
        let (id, body) = (pick(self.id, variant), pick(self.body, variant));
        let request = verifier.sign_request(&id, &PATH.parse().unwrap(), body).unwrap();
        let headers = pick(self.headers, variant);
        (headers.split(';').filter_map(|line| line.trim().split_once(": ")))
            .fold(request, |request, (name, value)| with_header(request, name, value))
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_a_duplicate_and_another_event_about_the_object_is_not() {
    for case in CASES {
        let (hook, name) = (Hook::new(case.name), case.name);
        let retries = hook.verifier.provider().retries().clone();
        assert_eq!(hook.send(case.request(&hook.verifier, 0)).await, case.reply, "{name}");
        assert!((retries.is_success)(case.reply[..3].parse().unwrap()), "{name}");
        assert!(
            retries.waits.iter().sum::<Duration>() < hook.verifier.provider().retention(),
            "{name}"
        );

        hook.wait(Duration::from_secs(600));
        let retried = hook.send(case.request(&hook.verifier, 1)).await;
        assert_eq!(retried, case.reply.replace("200 accepted", "200 duplicate"), "{name}");
        assert_eq!(hook.runs().await.len(), 1, "{name}: the retry");
        assert_eq!(hook.send(case.request(&hook.verifier, 2)).await, case.reply, "{name}");
        let runs = hook.runs().await;
        assert_eq!(runs.len(), 2, "{name}: the other event");

        let event = &runs[0].0;
        let since_epoch =
            event.occurred_at().map(|time| time.duration_since(SystemTime::UNIX_EPOCH));
        let time = since_epoch.map(|time| time.unwrap().as_secs().to_string());
        let seen = [event.id(), event.event_type(), event.entity(), time.as_deref()];
        assert_eq!(seen.map(|text| text.unwrap_or("-")).join(" "), case.seen, "{name}");
    }
    let covered = CASES
        .iter()
        .map(|case| case.name)
        .chain(Provider::built_in().iter().map(Provider::name).collect::<Vec<_>>());
    assert_eq!(
        covered.collect::<BTreeSet<_>>(),
        Provider::all().iter().map(Provider::name).collect()
    );
}

#[tokio::test(start_paused = true)]
async fn a_forgery_is_refused() {
    for case in CASES {
        let (hook, name) = (Hook::new(case.name), case.name);
        // Each test secret is still well-formed with this change, which is inside the key.
        let mut secret = test_secret(hook.verifier.provider()).to_owned();
        let secret = match name {
            "sendgrid" => super::oracles::another_p256_key(),
            _ => {
                secret.replace_range(10..14, "0000");
                secret
            }
        };
        let forger = hook.verifier.provider().clone().secret(secret).unwrap();
        let mut forgeries = vec![case.request(&forger, 0)];
        let mut bare = Request::post(PATH).body(pick(case.body, 0).into_bytes()).unwrap();
        forgeries.push(bare.clone());
        // These prove the sender and not the body. `captures.rs` shows what that lets in.
        if !["postmark", "telegram", "gitlab", "mailgun"].contains(&name) {
            let signed = case.request(&hook.verifier, 0);
            let text = String::from_utf8(signed.body().clone()).unwrap();
            bare = signed.map(|_| text.replacen(['1', '7'], "3", 1).into());
            forgeries.push(bare);
        }
        for (number, forgery) in forgeries.into_iter().enumerate() {
            let answer = hook.send(forgery).await;
            assert!(answer.starts_with("401"), "{name}, forgery {number}: {answer}");
        }
        assert_eq!(hook.runs().await.len(), 0, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_signature_lasts_through_the_retries_that_may_repeat_it_and_then_expires() {
    let repeating = ["sendgrid", "mailgun", "discord", "zoom"];
    let fresh = ["paddle", "polar", "twitch", "linear", "hubspot", "workos", "openai", "supabase"];
    for name in repeating.into_iter().chain(fresh) {
        let (hook, case) = (Hook::new(name), CASES.iter().find(|case| case.name == name).unwrap());
        let (request, tolerance) = (case.request(&hook.verifier, 0), provider(name).tolerance());
        let retries: Duration = provider(name).retries().waits.iter().sum();
        assert!(retries < tolerance || !repeating.contains(&name), "{name}");
        hook.wait(tolerance);
        assert_eq!(hook.send(request.clone()).await, case.reply, "{name}");
        hook.wait(Duration::from_secs(1));
        assert_eq!(hook.send(request).await, "401 stale_timestamp", "{name}");
    }
}
