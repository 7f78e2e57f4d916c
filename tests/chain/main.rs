//! Several stores in a chain, and the alerts about them.

#![cfg(unix)]

mod alerts;
mod forwarding;
mod outages;
mod routing;
mod sinks;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use durable_tasks::store::{Store, StoreError, StoreErrorKind, Write};
use durable_tasks::{Alert, AlertKind, Builder};
use support::fleet::Fleet;
use support::tap::Tap;
use support::{Backend, secs, until};

const TIMEOUT: Duration = secs(2);

fn fleet(backend: &Backend) -> Fleet {
    Fleet::new(env!("CARGO_BIN_EXE_test-node"), backend)
}

async fn until_empty(backend: &Backend) {
    let raw = backend.raw().await;
    until("the store is empty", async || raw.store.counts().await.unwrap().is_empty()).await;
}

/// Turns a real store's writes off and on.
#[derive(Clone, Default)]
struct Switch {
    is_off: Arc<AtomicBool>,
    inserts_seen: Arc<AtomicUsize>,
}

impl Switch {
    fn on(&self, backend: &Backend) -> impl Store {
        let switch = self.clone();
        Tap::new(&backend.url, move |writes: Arc<[Write]>| {
            let inserts = writes.iter().filter(|it| matches!(it, Write::Insert(_))).count();
            switch.inserts_seen.fetch_add(inserts, Ordering::SeqCst);
            let error = StoreError::new(StoreErrorKind::Unavailable, "switched off");
            std::future::ready(if switch.is_off.load(Ordering::SeqCst) {
                Err(error)
            } else {
                Ok(())
            })
        })
    }

    fn turn_off(&self) {
        self.is_off.store(true, Ordering::SeqCst);
    }

    fn turn_on(&self) {
        self.is_off.store(false, Ordering::SeqCst);
    }
}

/// A chain of `backend`, behind the switch, and then of the SQLite file that is returned.
fn with_a_spool(backend: &Backend) -> (Builder, Switch, Backend) {
    let (switch, spool) = (Switch::default(), backend.in_file("spool.db"));
    let builder = backend.builder_without_store().custom_store(switch.on(backend));
    (builder.store(&spool.url).store_timeout(TIMEOUT), switch, spool)
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Vec<Alert>>>);

impl Inbox {
    fn sink(&self) -> impl Fn(&Alert) + Send + Sync + use<> {
        let inbox = self.clone();
        move |alert| inbox.0.lock().unwrap().push(alert.clone())
    }

    fn of(&self, kind: AlertKind) -> Vec<Alert> {
        self.0.lock().unwrap().iter().filter(|alert| alert.kind == kind).cloned().collect()
    }

    async fn until(&self, kind: AlertKind, alerts: usize) -> Vec<Alert> {
        until(&format!("{alerts} {kind:?} alerts"), async || self.of(kind).len() >= alerts).await;
        self.of(kind)
    }
}
