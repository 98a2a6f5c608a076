//! Counting, listing, showing, replaying and purging, alike on every store.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::{Router, routing::post};
use hooklatch::{Event, Filter, Inbox, Key, State};
use hooklatch_testkit::{idle, signed};
use hooklatch_tests::load::fanvue;
use hooklatch_tests::storage;

use crate::rig::*;

async fn dead_letters_are_listed_replayed_and_purged(location: &str) {
    let (inbox, worker) = Inbox::new(storage::open(location).await);
    let (runs, (announce, mut announced)) =
        (Runs::default(), tokio::sync::mpsc::unbounded_channel());
    let refuse = || {
        post(async |event: Event| {
            (StatusCode::BAD_REQUEST, format!("no user for {}", event.id().unwrap()))
        })
    };
    let first = Router::new()
        .route("/old", refuse())
        .route("/new", runs.route(succeed))
        .route_layer(inbox.layer("first", fanvue()));
    let app = first.route("/second", refuse().route_layer(inbox.layer("second", fanvue())));
    worker
        .on_dead_letter(move |record| {
            announce.send(record).unwrap();
            async {}
        })
        .spawn(app.clone());

    let body = |number: u64| format!(r#"{{"id":{number},"type":"kind.{}"}}"#, number % 10);
    for number in 0..50 {
        call(
            &app,
            signed(&fanvue(), if number < 30 { "/old?q=1" } else { "/second" }, body(number)),
        )
        .await;
    }
    assert_eq!(idle(&inbox).await.dead, 50);
    let counts = async || {
        inbox
            .stats()
            .await
            .unwrap()
            .into_iter()
            .map(|s| (s.endpoint, s.dead, s.done))
            .collect::<Vec<_>>()
    };
    assert_eq!(counts().await, [("first".into(), 30, 0), ("second".into(), 20, 0)]);

    let all = async |mut filter: Filter| {
        let mut keys = Vec::new();
        loop {
            let page = inbox.list(&filter).await.unwrap();
            assert!(
                page.records.len() <= filter.limit
                    && page.records.iter().all(|record| record.body.is_empty())
            );
            keys.extend(page.records.iter().map(|record| record.event.key()));
            let Some(next) = page.next else { return keys };
            filter.after = Some(next.to_string().parse().unwrap());
        }
    };
    let keys = all(Filter::default().limit(7)).await;
    let mut called_back = BTreeSet::new();
    while called_back.len() < 50 {
        called_back.insert(announced.recv().await.unwrap().event.key());
    }
    assert_eq!((keys.len(), keys.iter().copied().collect::<BTreeSet<Key>>()), (50, called_back));
    assert_eq!(all(Filter::default().event_type("*.3").limit(2)).await.len(), 5);
    assert_eq!(all(Filter::default().state(State::Waiting)).await, []);

    let old = all(Filter::default().endpoint("first")).await;
    let record = inbox.show(old[0]).await.unwrap().unwrap();
    let number = record.event.id().unwrap().parse().unwrap();
    assert_eq!(
        (record.body, record.uri.to_string(), record.event.attempt()),
        (body(number).into(), "/old?q=1".into(), 1)
    );
    assert_eq!(
        record.reason.unwrap(),
        format!("the handler answered 400 Bad Request: no user for {number}")
    );

    assert_eq!(inbox.replay(&old, Some("/new".parse().unwrap())).await, Ok(30));
    let replayed = runs.wait_for(30).await;
    assert!(
        replayed.iter().all(|event| event.attempt() == 1 && old.contains(&event.key())),
        "a replay keeps its key"
    );
    idle(&inbox).await;
    assert_eq!(
        (inbox.replay(&old, None).await, inbox.show(old[0]).await.unwrap().is_none()),
        (Ok(0), true)
    );

    assert_eq!(inbox.purge(&keys).await, Ok(20));
    assert_eq!(counts().await, [("first".into(), 0, 30), ("second".into(), 0, 0)]);
    assert_eq!(call(&app, signed(&fanvue(), "/second", body(49))).await, "200 duplicate");
    assert!(inbox.ready().await.is_ok());
}

on_every_store!(dead_letters_are_listed_replayed_and_purged);
