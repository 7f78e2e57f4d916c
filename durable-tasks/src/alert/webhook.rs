use std::fmt;

use async_trait::async_trait;
use serde_json::json;

use super::Alert;
use super::http::{Destination, Endpoint, rfc_3339};
use super::sink::{IntoSink, Sink, Undelivered};

/// Posts alerts as JSON, at most once a second. Any answer but a 2xx has them sent again.
///
/// The body is `{"alerts": [..]}`. Each has `kind`, `resolved`, `namespace`, `node`, `store`,
/// `task`, `count`, `waited_seconds`, `at` and `message`, as in [`Alert`].
#[derive(Clone)]
#[must_use = "pass it to Builder::on_alert"]
pub struct Webhook(Destination);

impl Webhook {
    /// Logs show only the host of `url`.
    pub fn new(url: impl AsRef<str>) -> Self {
        Self(Destination::new(url.as_ref()))
    }

    /// Adds a header to every request, such as `Authorization`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.push((name.into(), value.into()));
        self
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").finish_non_exhaustive()
    }
}

impl IntoSink for Webhook {
    fn into_sink(self) -> Result<Box<dyn Sink>, String> {
        Ok(Box::new(Connected(self.0.connect("webhook")?)))
    }
}

struct Connected(Endpoint);

#[async_trait]
impl Sink for Connected {
    fn label(&self) -> String {
        self.0.label.clone()
    }

    async fn send(&self, alerts: &[Alert]) -> Result<(), Undelivered> {
        let describe = |alert: &Alert| {
            json!({
                "kind": alert.kind.as_str(),
                "resolved": alert.resolved,
                "namespace": alert.namespace,
                "node": alert.node,
                "store": alert.store,
                "task": alert.task,
                "count": alert.count,
                "waited_seconds": alert.waited.map(|waited| waited.as_secs()),
                "at": rfc_3339(alert.at),
                "message": alert.to_string(),
            })
        };
        let alerts: Vec<_> = alerts.iter().map(describe).collect();
        self.0.post(&json!({ "alerts": alerts })).await.map(drop)
    }
}
