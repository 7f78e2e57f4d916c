use std::sync::{Arc, Mutex};

use durable_tasks::{Alert, AlertKind};

use crate::until;

/// Keeps the alerts that a runtime raises.
#[derive(Clone, Default)]
pub struct Inbox(pub Arc<Mutex<Vec<Alert>>>);

impl Inbox {
    pub fn sink(&self) -> impl Fn(&Alert) + Send + Sync + use<> {
        let inbox = self.clone();
        move |alert| inbox.0.lock().unwrap().push(alert.clone())
    }

    pub fn of(&self, kind: AlertKind) -> Vec<Alert> {
        self.0.lock().unwrap().iter().filter(|alert| alert.kind == kind).cloned().collect()
    }

    pub async fn until(&self, kind: AlertKind, alerts: usize) -> Vec<Alert> {
        until(&format!("{alerts} {kind:?} alerts"), async || self.of(kind).len() >= alerts).await;
        self.of(kind)
    }
}
