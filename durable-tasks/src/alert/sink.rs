//! Where alerts go.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Alert;

/// What [`Builder::on_alert`](crate::Builder::on_alert) takes: a `Fn(&Alert)`, or a built-in sink.
#[diagnostic::on_unimplemented(
    note = "pass a closure such as `|alert: &Alert| eprintln!(\"{{alert}}\")`, or a sink from \
            `durable_tasks::alert`"
)]
pub trait AlertSink: IntoSink {}

impl<T: IntoSink> AlertSink for T {}

pub trait IntoSink {
    /// The error says what is wrong with its settings.
    fn into_sink(self) -> Result<Box<dyn Sink>, String>;
}

#[async_trait]
pub trait Sink: Send + Sync {
    /// Names it in logs, without any key.
    fn label(&self) -> String;

    /// The least time between two sendings.
    fn gap(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// How often it must be told again of what is still wrong.
    fn reminders(&self) -> Option<Duration> {
        None
    }

    async fn send(&self, alerts: &[Alert]) -> Result<(), Undelivered>;
}

pub struct Undelivered {
    pub reason: String,
    /// How long the service wants to be left alone.
    pub wait: Duration,
}

struct Closure<F>(Arc<F>);

impl<F: Fn(&Alert) + Send + Sync + 'static> IntoSink for F {
    fn into_sink(self) -> Result<Box<dyn Sink>, String> {
        Ok(Box::new(Closure(Arc::new(self))))
    }
}

#[async_trait]
impl<F: Fn(&Alert) + Send + Sync + 'static> Sink for Closure<F> {
    fn label(&self) -> String {
        "a closure".to_owned()
    }

    async fn send(&self, alerts: &[Alert]) -> Result<(), Undelivered> {
        let (handler, alerts) = (Arc::clone(&self.0), alerts.to_vec());
        let calling = tokio::task::spawn_blocking(move || {
            for alert in &alerts {
                if catch_unwind(AssertUnwindSafe(|| handler(alert))).is_err() {
                    tracing::error!(%alert, "on_alert panicked");
                }
            }
        });
        let _ = calling.await;
        Ok(())
    }
}
