use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use durable_tasks::store::{Store, StoreError, StoreErrorKind, Write};

use crate::Backend;
use crate::tap::Tap;

/// Turns a real store's writes off and on.
#[derive(Clone, Default)]
pub struct Switch {
    is_off: Arc<AtomicBool>,
    pub inserts_seen: Arc<AtomicUsize>,
}

impl Switch {
    pub fn on(&self, backend: &Backend) -> impl Store + use<> {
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

    pub fn turn_off(&self) {
        self.is_off.store(true, Ordering::SeqCst);
    }

    pub fn turn_on(&self) {
        self.is_off.store(false, Ordering::SeqCst);
    }
}
