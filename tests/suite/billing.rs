//! The billing example gets a month of one customer's life right, whatever happens meanwhile.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use hooklatch::{Filter, Inbox, PostgresStore, Provider, State};
use hooklatch_testkit::Message;
use hooklatch_tests::load::SECRET;
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::process::Process;
use hooklatch_tests::{client, eventually};
use serde_json::{Value, json};

use crate::programs;

const DAY: i64 = 86_400;

async fn start(server: &Postgres, spool: &Path) -> (Process, SocketAddr) {
    let mut command = Command::new(programs::path("examples/billing"));
    let secrets = ["STRIPE_WEBHOOK_SECRET", "FANVUE_WEBHOOK_SECRET", "DASHBOARD_PASSWORD"];
    command.envs(secrets.map(|name| (name, SECRET))).env("LISTEN", "127.0.0.1:0");
    let process = Process::spawn(command.env("STORE", server.url()).env("SPOOL", spool));
    let address = process.address().await;
    (process, address)
}

fn stripe(id: &str, event_type: &str, time: i64, mut object: Value) -> (Provider, Value) {
    object["customer"] = "cus_1".into();
    let created = 1_767_225_600 + time;
    (
        Provider::stripe(),
        json!({"id": id, "type": event_type, "created": created, "data": {"object": object}}),
    )
}

/// A payment through each sender on each of 30 days, and five changes of plan.
fn month() -> Vec<(Provider, Value)> {
    let plan = |id: &str, change: &str, time, status: &str, price: &str| {
        let object = json!({"status": status, "items": {"data": [{"price": {"id": price}}]}});
        stripe(id, &format!("customer.subscription.{change}"), time, object)
    };
    let invoice = |id: &str, day: i64| {
        let object =
            json!({"id": format!("in_{day}"), "currency": "usd", "amount_paid": 100 + day});
        stripe(id, "invoice.paid", day * DAY, object)
    };
    let tip = |day: i64| {
        let data = json!({"gross": day, "currency": "USD", "purchaser": {"uuid": "fan_1"}});
        (
            Provider::fanvue(),
            json!({"id": format!("tip_{day}"), "type": "creator.payment.succeeded", "data": data}),
        )
    };
    let mut events = vec![
        plan("evt_a", "created", 0, "active", "basic"),
        plan("evt_b", "updated", 9 * DAY, "active", "plus"),
        plan("evt_c", "deleted", 15 * DAY, "canceled", "plus"),
        // In one second, and with later payments.
        plan("evt_d", "created", 20 * DAY, "incomplete", "pro"),
        plan("evt_e", "updated", 20 * DAY, "active", "pro"),
        invoice("evt_twin", 7),
        stripe("evt_other", "charge.succeeded", DAY, json!({"amount_paid": 5, "currency": "usd"})),
    ];
    events.extend((1..=30).flat_map(|day| [invoice(&format!("evt_{day}"), day), tip(day)]));
    events
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_month_through_kills_and_an_outage_ends_with_the_right_balance_and_plan() {
    let (mut server, directory) = (Postgres::start("").await, tempfile::tempdir().unwrap());
    server.run(include_str!("../../examples/billing.sql")).await;
    let spools = ["a.db", "b.db"].map(|name| directory.path().join(name));
    let mut replicas = [start(&server, &spools[0]).await, start(&server, &spools[1]).await];

    let (mut deliveries, mut random) = ([month(), month()].concat(), fastrand::Rng::with_seed(1));
    random.shuffle(&mut deliveries);
    for (number, (provider, body)) in deliveries.into_iter().enumerate() {
        let at = random.usize(..2);
        let request =
            client::delivery(&provider.secret(SECRET).unwrap(), &Message::new(body.to_string()));
        assert_eq!(
            client::send(replicas[at].1, &request).await.unwrap().0,
            200,
            "delivery {number}"
        );
        match number {
            40 => server.kill(),
            90 => server.revive().await,
            // Just after an ack, so its handler is running or it is in the spool.
            _ if number % 12 == 11 => {
                replicas[at].0.kill();
                replicas[at] = start(&server, &spools[at]).await;
            }
            _ => {}
        }
    }

    let store = PostgresStore::connect_existing(&server.url(), "hooklatch").await.unwrap();
    let (inbox, kept) = (Inbox::new(store).0, Filter::all().state(State::Done));
    eventually("each event is kept", async || {
        (inbox.count(&kept).await.unwrap() >= 65).then_some(())
    })
    .await;
    // A clean stop forwards the copies that are still in a spool.
    for (process, _) in &mut replicas {
        process.stop(hooklatch_tests::process::Signal::TERM);
    }
    assert_eq!(inbox.count(&Filter::all()).await.unwrap(), 65);
    let paid = "SELECT paid FROM balances WHERE currency = 'usd' AND customer =";
    assert_eq!(server.number(&format!("{paid} 'cus_1'")).await, 3465);
    assert_eq!(server.number(&format!("{paid} 'fan_1'")).await, 465);
    assert_eq!(
        server.number("SELECT count(*) FROM plans WHERE customer = 'cus_1' AND plan = 'pro'").await,
        1
    );
}
