//! Large payloads are compressed in the store, and nowhere else.

use std::sync::{Arc, Mutex};

use durable_tasks::{Decision, Status, durable_task};
use support::backend::pending;
use support::{Backend, assert_mentions, ms, on_each_store};

use crate::{record, until_attempts, until_status};

#[durable_task(backoff = "1h")]
async fn measure_text(text: String) -> anyhow::Result<usize> {
    Ok(text.len())
}

on_each_store!(a_large_payload_is_stored_as_zstd_and_a_small_one_as_json);
async fn a_large_payload_is_stored_as_zstd_and_a_small_one_as_json(backend: Backend) {
    let (tasks, raw) = (backend.start().await, backend.raw().await);
    for (length, is_compressed) in [(8_000, false), (9_000, true), (8_000_000, true)] {
        let json = format!(r#"{{"text":"{}"}}"#, "x".repeat(length)).into_bytes();
        for delay in [ms(0), ms(1)] {
            let handle = tasks.submit(measure_text("x".repeat(length))).delay(delay).await.unwrap();
            assert_eq!(handle.result().await, Ok(length));
            assert!(record(&tasks, handle.id()).await.payload == json);
            let stored = raw.record(handle.id()).await.payload;
            assert_eq!(stored.len() < length / 10, is_compressed);
            assert!(
                json == if is_compressed {
                    zstd::decode_all(&*stored).unwrap()
                } else {
                    stored.into()
                }
            );
        }
    }
}

on_each_store!(decompression_stops_at_the_limit_and_a_damaged_frame_fails);
async fn decompression_stops_at_the_limit_and_a_damaged_frame_fails(backend: Backend) {
    let (tasks, raw) = (backend.start().await, backend.raw().await);
    // 64 GiB in all, which no test machine could hold.
    let bomb = zstd::encode_all(&*vec![b' '; 64 << 20], 1).unwrap().repeat(1024);
    let id = raw.insert(pending("measure_text", &bomb)).await;
    let waiting = until_attempts(&tasks, id, 1).await;
    assert!(waiting.status == Status::Pending && waiting.payload == bomb);
    assert_mentions(waiting.last_error.unwrap(), &["over the limit of 8388608", "max_payload"]);

    let id = raw.insert(pending("measure_text", &bomb[..20])).await;
    let failed = until_status(&tasks, id, Status::Failed).await;
    assert_mentions(failed.last_error.unwrap(), &["can't be decompressed"]);
}

support::on_sqlite!(the_rejection_handler_sees_json);
async fn the_rejection_handler_sees_json(backend: Backend) {
    let seen = Arc::new(Mutex::new(0));
    let note = Arc::clone(&seen);
    let builder = backend.builder().workers(1).queue_capacity(0).on_rejected(move |task| {
        *note.lock().unwrap() = task.payload().len();
        Decision::Abort
    });
    let tasks = builder.start().await.unwrap();
    tasks.submit(support::probe::gated(0)).await.unwrap();
    tasks.submit(measure_text("x".repeat(20_000))).await.unwrap_err();
    assert_eq!(*seen.lock().unwrap(), 20_011);
}
