//! Several stores in a chain, and the alerts about them.

#![cfg(unix)]

mod alerts;
mod forwarding;
mod outages;
mod routing;
mod sinks;

use std::time::Duration;

use durable_tasks::Builder;
use support::fleet::Fleet;
use support::inbox::Inbox;
use support::switch::Switch;
use support::{Backend, secs, until};

const TIMEOUT: Duration = secs(2);

fn fleet(backend: &Backend) -> Fleet {
    Fleet::new(env!("CARGO_BIN_EXE_test-node"), backend)
}

async fn until_empty(backend: &Backend) {
    let raw = backend.raw().await;
    until("the store is empty", async || raw.store.counts().await.unwrap().is_empty()).await;
}

/// A chain of `backend`, behind the switch, and then of the SQLite file that is returned.
fn with_a_spool(backend: &Backend) -> (Builder, Switch, Backend) {
    let (switch, spool) = (Switch::default(), backend.in_file("spool.db"));
    let builder = backend.builder_without_store().custom_store(switch.on(backend));
    (builder.store(&spool.url).store_timeout(TIMEOUT), switch, spool)
}
