//! Stored tasks meet code that isn't the code that stored them.

use std::sync::{Arc, Mutex};

use durable_tasks::store::Write;
use durable_tasks::{Status, durable_task};
use redis::TypedCommands;
use support::backend::pending;
use support::probe::{DoubleTask, numbered};
use support::tap::Tap;
use support::{Backend, assert_mentions, ms, on_each_store};

use crate::{record, until_attempts, until_status};

on_each_store!(ten_thousand_unknown_tasks_wait_untouched_and_hold_nothing_up);
async fn ten_thousand_unknown_tasks_wait_untouched_and_hold_nothing_up(backend: Backend) {
    let raw = backend.raw().await;
    let unknown = raw.insert_all((0..10_000).map(|_| pending("from_the_future", "{}"))).await;
    let before = raw.record(unknown[0]).await;
    let known = raw.insert(pending("double", numbered(4))).await;

    let lanes_read = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&lanes_read);
    let tap = Tap::new(&backend.url, move |writes| {
        for write in writes.iter() {
            if let Write::Claim(claim) = write {
                seen.lock().unwrap().extend(claim.takes.iter().map(|take| take.lane.name.clone()));
            }
        }
        std::future::ready(Ok(()))
    });
    let builder = backend.builder_without_store().custom_store(tap).workers(1).queue_capacity(0);
    let tasks = builder.start().await.unwrap();
    assert_eq!(tasks.result::<DoubleTask>(known).await, Ok(8));
    tasks.idle().await;
    assert_eq!(*lanes_read.lock().unwrap(), ["double"], "one claim, of the known lane alone");
    assert_eq!(raw.record(unknown[0]).await, before);
    let survey = raw.store.survey().await.unwrap();
    assert_eq!((survey.lanes.len(), raw.count(Status::Pending).await), (1, 10_000));
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Address {
    town: String,
}

#[durable_task(name = "orders.ship", aliases = ["ship_order", "ship"], backoff = "1h")]
async fn ship(
    order: u64,
    _to: Option<Address>,
    #[serde(default)] express: bool,
) -> anyhow::Result<String> {
    Ok(format!("{order} {express}"))
}

on_each_store!(old_names_and_old_arguments_still_run);
async fn old_names_and_old_arguments_still_run(backend: Backend) {
    let (raw, tasks) = (backend.raw().await, backend.start().await);
    for name in ["orders.ship", "ship_order", "ship"] {
        let id = raw.insert(pending(name, "{\r\n \"order\": 5, \"removed\": [1]\r\n}\r\n")).await;
        assert_eq!(tasks.result::<ShipTask>(id).await.unwrap(), "5 false");
    }
    let id = tasks.submit(ship(1, None, true)).await.unwrap().id();
    assert_eq!(record(&tasks, id).await.name, "orders.ship");
}

on_each_store!(a_payload_that_wont_decode_is_an_ordinary_failed_attempt);
async fn a_payload_that_wont_decode_is_an_ordinary_failed_attempt(backend: Backend) {
    let (raw, tasks) = (backend.raw().await, backend.start().await);
    for (payload, reason) in [
        (r#"{"express":true,"order":"SECRET","_to":null}"#, "the argument `order` can't be read"),
        ("{\n\"order\":1,\n\"express\":\"SECRET\"\n}", "the argument `express` can't be read"),
        (r#"{"express":true}"#, "the argument `order` is missing"),
        (r#"{"order":1,"_to":{"SECRET":1}}"#, "the argument `_to` lacks the field `town`"),
        (r#""SECRET""#, "the payload can't be read"),
    ] {
        let waiting = until_attempts(&tasks, raw.insert(pending("ship", payload)).await, 1).await;
        assert_eq!((waiting.status, &waiting.payload[..]), (Status::Pending, payload.as_bytes()));
        let error = waiting.last_error.unwrap();
        assert!(error.contains(reason) && !error.contains("SECRET"), "{error}");
    }
}

on_each_store!(a_corrupt_payload_and_a_corrupt_record_spare_the_other_98);
async fn a_corrupt_payload_and_a_corrupt_record_spare_the_other_98(backend: Backend) {
    let raw = backend.raw().await;
    let payload = |n| if n == 30 { b"\xff\0{".to_vec() } else { numbered(n).into_bytes() };
    let ids = raw.insert_all((0..100).map(|n| pending("double", payload(n)))).await;
    if backend.is_sqlite() {
        let damage = "UPDATE durable_tasks SET retry_count = -7 WHERE id = ?1";
        backend.sql().execute(damage, [ids[60].to_string()]).unwrap();
    } else if backend.is_redis() {
        backend
            .redis_connection()
            .hset(backend.redis_key("states"), ids[60].as_bytes(), "junk")
            .unwrap();
    } else {
        // A server's constraints let no corrupt record in, so the worst that can befall one is this.
        let damage = |set| {
            backend.shell(&format!("UPDATE durable_tasks SET {set} WHERE id = '{}'", ids[60]))
        };
        assert_mentions(damage("retry_count = -7").unwrap_err(), &["are in range"]);
        damage("status = 'failed', last_error = 'corrupt'").unwrap();
    }

    let tasks = backend.builder().workers(100).start().await.unwrap();
    tasks.idle().await;
    assert_eq!(
        backend.probe.sorted_starts(),
        Vec::from_iter((0..100).filter(|n| ![30, 60].contains(n)))
    );
    let bad_payload = until_status(&tasks, ids[30], Status::Failed).await;
    assert_eq!(bad_payload.payload, payload(30));
    assert_mentions(bad_payload.last_error.unwrap(), &["not valid JSON"]);
    let bad_record = record(&tasks, ids[60]).await;
    assert_eq!((bad_record.status, bad_record.payload), (Status::Failed, payload(60)));
    assert_mentions(bad_record.last_error.unwrap(), &["corrupt"]);
    if backend.is_redis() {
        let kept =
            backend.redis_connection().hget(backend.redis_key("damaged"), ids[60].as_bytes());
        assert_eq!(kept.unwrap().as_deref(), Some("junk"));
    }

    tasks.retry(ids[60]).await.unwrap();
    assert_eq!(tasks.result::<DoubleTask>(ids[60]).await, Ok(120));
}

support::on_redis!(a_running_record_that_turns_corrupt_is_failed_and_not_stuck);
async fn a_running_record_that_turns_corrupt_is_failed_and_not_stuck() {
    let backend = Backend::redis();
    let insert = support::backend::leased("double", numbered(1), ms(1));
    let raw = backend.raw().await;
    let id = raw.insert(insert).await;
    backend.redis_connection().hset(backend.redis_key("states"), id.as_bytes(), "").unwrap();
    let tasks = backend.builder().lease(ms(1000)).start().await.unwrap();
    raw.until_count(Status::Running, 0).await;
    assert_eq!(until_status(&tasks, id, Status::Failed).await.name, "double");
}
