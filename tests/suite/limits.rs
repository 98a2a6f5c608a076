//! Oversized and stalled requests against a real receiver, whose peak memory is read from `/proc`.
#![cfg(target_os = "linux")]

use futures_util::future::join_all;
use hooklatch::Provider;
use hooklatch_testkit::Message;
use hooklatch_tests::client::{self, Connection};
use hooklatch_tests::load::{SECRET, fanvue, message};
use tokio::time::timeout;

use crate::programs::{Receiver, accepted, sqlite};
use crate::rig::{PATH, SECOND};

fn head(length_header: &str) -> Vec<u8> {
    format!("POST {PATH} HTTP/1.1\r\nhost: test\r\n{length_header}\r\n\r\n").into()
}

#[tokio::test]
async fn oversized_requests_get_an_answer() {
    let directory = tempfile::tempdir().unwrap();
    let receiver = Receiver::start(&sqlite(&directory), 0).await;
    let send = async |request: &[u8]| {
        timeout(10 * SECOND, client::send(receiver.address, request)).await.unwrap().unwrap()
    };
    assert_eq!(send(&head("content-length: 1073741824")).await, (413, "body_too_large".into()));

    let mut upload = Connection::open(receiver.address).await.unwrap();
    upload.write(&head("transfer-encoding: chunked")).await.unwrap();
    let chunk = [b"100000\r\n", &vec![b'x'; 1 << 20][..], b"\r\n"].concat();
    let mut megabytes = 0;
    while upload.write(&chunk).await.is_ok() {
        megabytes += 1;
        assert!(megabytes < 100, "the receiver reads on");
    }

    let nested = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let huge_id = format!(r#"{{"id":"{}"}}"#, "i".repeat(1_500_000));
    for body in [
        format!(r#"{{"data":{nested},"id":"deep"}}"#),
        format!(r#"{{"id":{nested}}}"#),
        "[".repeat(200_000),
        huge_id,
    ] {
        let headers = fanvue().sign("", body.as_bytes()).unwrap();
        assert_eq!(send(&client::post(PATH, &headers, body.as_bytes())).await, accepted());
    }
    assert!(receiver.handled(4).await.iter().any(|line| line["id"] == "deep"));

    let large = Message::new(vec![b'x'; 2 << 20]);
    let mut headers = message(1).headers(&fanvue()).unwrap();
    let entries = headers["x-fanvue-signature"].to_str().unwrap().to_owned()
        + &format!(",v0={}", "0".repeat(64)).repeat(4000);
    headers.insert("x-fanvue-signature", entries.parse().unwrap());
    assert_eq!(
        send(&client::post(PATH, &headers, &large.body)).await,
        (401, "wrong_signature".into())
    );
    assert!(receiver.process.peak_memory() < 256.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_and_idle_uploads_do_not_shut_senders_out() {
    let directory = tempfile::tempdir().unwrap();
    let receiver = Receiver::start(&sqlite(&directory), 0).await;
    let almost_all = [head("content-length: 2000000"), vec![b'x'; 1_999_000]].concat();
    let mut uploads = Vec::new();
    for number in 0..400 {
        let mut upload = Connection::open(receiver.address).await.unwrap();
        let sent = if number % 2 == 0 {
            &almost_all[..]
        } else {
            &almost_all[..almost_all.len() - 1_999_000]
        };
        upload.write(sent).await.unwrap();
        uploads.push(upload);
    }
    assert_eq!(receiver.send(1).await, accepted());
    let large = client::delivery(&fanvue(), &Message::new(vec![b'x'; 2_000_000]));
    assert_eq!(client::send(receiver.address, &large).await.unwrap(), accepted());

    let answers =
        timeout(10 * SECOND, join_all(uploads.iter_mut().map(Connection::read))).await.unwrap();
    assert!(answers.iter().all(|answer| answer.as_ref().is_ok_and(|(status, _)| *status == 503)));
    let peak = receiver.process.peak_memory();
    println!("{peak} MiB at most");
    assert!(peak < 256.0, "{peak} MiB");
}

/// A GitHub delivery of 25 MB. Equal bodies are distinct events under distinct ids.
fn large_delivery(number: usize) -> Vec<u8> {
    let message = Message {
        id: number.to_string(),
        event_type: "push".into(),
        body: vec![b'x'; 25_000_000].into(),
    };
    client::delivery(&Provider::github().secret(SECRET).unwrap(), &message)
}

#[tokio::test(flavor = "multi_thread")]
async fn large_events_are_all_accepted_in_bounded_memory() {
    let directory = tempfile::tempdir().unwrap();
    let receiver = Receiver::start(&sqlite(&directory), 600_000).await;
    let paced = async |request: Vec<u8>| {
        let mut upload = Connection::open(receiver.address).await.unwrap();
        let mut ticks = tokio::time::interval(SECOND / 10);
        for piece in request.chunks(request.len().div_ceil(20)) {
            ticks.tick().await;
            upload.write(piece).await.unwrap();
        }
        upload.read().await.unwrap()
    };
    assert_eq!(join_all((0..6).map(large_delivery).map(paced)).await, [(); 6].map(|()| accepted()));
    for number in 6..46 {
        assert_eq!(
            client::send(receiver.address, &large_delivery(number)).await.unwrap(),
            accepted()
        );
    }
    let peak = receiver.process.peak_memory();
    println!("{peak} MiB at most");
    assert!(peak < 700.0, "{peak} MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_large_uploads_are_bounded_too() {
    let directory = tempfile::tempdir().unwrap();
    let receiver = Receiver::start(&sqlite(&directory), 0).await;
    let request = large_delivery(0);
    let stall = async || {
        let mut upload = Connection::open(receiver.address).await.unwrap();
        // The receiver may give up on it before all is written.
        let _ = upload.write(&request[..request.len() - 1000]).await;
        upload.read().await.ok().map(|(status, _)| status)
    };
    let (stalled, real) = tokio::join!(join_all((0..20).map(|_| stall())), async {
        receiver.process.stderr.find("overloaded").await;
        client::send(receiver.address, &request).await.unwrap()
    });
    assert!(real == accepted() && stalled.iter().flatten().all(|status| *status == 503));
    let peak = receiver.process.peak_memory();
    println!("{peak} MiB at most");
    assert!(peak < 256.0, "{peak} MiB");
}
