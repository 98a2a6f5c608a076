//! Handlers that block their threads, beside a real server.

use std::sync::Arc;

use axum::Router;
use hooklatch::{Inbox, SqliteStore};
use hooklatch_testkit::idle;
use hooklatch_tests::load::{fanvue, message};
use hooklatch_tests::{PATIENCE, client};
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::sync::RwLock;

use crate::rig::*;

/// No handler gets past `gate` until the other endpoint is done and several leases have passed.
async fn check(block: fn(Arc<RwLock<()>>) -> futures_util::future::BoxFuture<'static, ()>) {
    let directory = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(directory.path().join("db")).await.unwrap();
    let ((inbox, worker), blocked, others) = (Inbox::new(store), Runs::default(), Runs::default());
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.clone().write_owned().await;
    let blocking = blocked.route(move |event| {
        let gate = gate.clone();
        async move { (block(gate).await, succeed(event).await).1 }
    });
    let app = Router::new()
        .route("/block", blocking.route_layer(inbox.layer("block", fanvue()).concurrency(200)))
        .route(PATH, others.route(succeed).route_layer(inbox.layer("fanvue", fanvue())));
    let worker = worker.lease(2 * SECOND).spawn(app.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app.clone()).into_future());

    for number in 0..200 {
        assert_eq!(call(&app, message(number).request(&fanvue(), "/block")).await, "200 accepted");
    }
    blocked.wait_for(200).await;
    let mut ticks = tokio::time::interval(SECOND / 8);
    for number in 0..40 {
        ticks.tick().await;
        let reply = client::send(address, &client::delivery(&fanvue(), &message(number))).await;
        assert_eq!(reply.unwrap().0, 200);
    }
    others.wait_for(40).await;

    drop(closed);
    assert_eq!((idle(&inbox).await.done, blocked.attempts()), (240, vec![1; 200]));
    worker.shutdown().await.unwrap();
}

/// The test has a thread of its own, so that it can fail even if the runtime never wakes.
fn run(mut runtime: Builder, test: impl Future<Output = ()> + Send + 'static) {
    let (passed, outcome) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        runtime.enable_all().build().unwrap().block_on(test);
        passed.send(())
    });
    outcome.recv_timeout(PATIENCE).unwrap();
}

fn runtimes() -> [Builder; 2] {
    [Builder::new_multi_thread(), Builder::new_current_thread()].map(|mut builder| {
        builder.worker_threads(2).max_blocking_threads(8);
        builder
    })
}

#[test]
fn handlers_that_block_their_thread_hold_up_no_ack_and_no_lease() {
    for runtime in runtimes() {
        let block = |gate: Arc<RwLock<()>>| {
            Box::pin(
                async move { std::thread::scope(|s| drop(s.spawn(|| drop(gate.blocking_read())))) },
            ) as _
        };
        run(runtime, check(block));
    }
}

#[test]
fn nor_do_handlers_that_fill_the_runtimes_blocking_pool() {
    let block = |gate: Arc<RwLock<()>>| {
        let blocked = tokio::task::spawn_blocking(move || drop(gate.blocking_read()));
        Box::pin(async { blocked.await.unwrap() }) as _
    };
    runtimes().into_iter().for_each(|runtime| run(runtime, check(block)));
}
