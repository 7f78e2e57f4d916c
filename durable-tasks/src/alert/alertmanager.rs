use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;

use super::http::{Destination, Endpoint, rfc_3339};
use super::sink::{IntoSink, Sink, Undelivered};
use super::{Alert, AlertKind};

const API_PATH: &str = "/api/v2/alerts";

/// Sends alerts to Prometheus Alertmanager. For a cluster, add one for each of its members.
///
/// ```
/// # use durable_tasks::{Runtime, alert::Alertmanager};
/// let sink = Alertmanager::new("http://alertmanager:9093").label("team", "orders");
/// let builder = Runtime::builder().on_alert(sink);
/// ```
#[derive(Clone)]
#[must_use = "pass it to Builder::on_alert"]
pub struct Alertmanager {
    destination: Destination,
    labels: BTreeMap<String, String>,
}

impl Alertmanager {
    /// `url` is that of its web page. A user name and password in it are sent as basic
    /// authentication.
    pub fn new(url: impl AsRef<str>) -> Self {
        Self { destination: Destination::new(url.as_ref()), labels: BTreeMap::new() }
    }

    /// Adds a label to every alert, or replaces one of ours, such as `severity`.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Adds a header to every request, such as `Authorization`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.destination.headers.push((name.into(), value.into()));
        self
    }
}

impl fmt::Debug for Alertmanager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alertmanager").field("labels", &self.labels).finish_non_exhaustive()
    }
}

impl IntoSink for Alertmanager {
    fn into_sink(self) -> Result<Box<dyn Sink>, String> {
        let is_valid = |name: &&String| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        if let Some(name) = self.labels.keys().find(|name| !is_valid(name)) {
            return Err(format!(
                "Alertmanager would refuse the label {name:?}; use letters, digits and _, and \
                 don't start with a digit"
            ));
        }
        let mut endpoint = self.destination.connect("Alertmanager")?;
        let base = endpoint.url.path().trim_end_matches('/').trim_end_matches(API_PATH).to_owned();
        endpoint.url.set_path(&format!("{base}{API_PATH}"));
        Ok(Box::new(Connected { endpoint, labels: self.labels }))
    }
}

struct Connected {
    endpoint: Endpoint,
    labels: BTreeMap<String, String>,
}

impl Connected {
    /// The labels are an alert's identity, so they hold nothing that changes while it lasts.
    fn describe(&self, alert: &Alert) -> serde_json::Value {
        let (name, severity) = match alert.kind {
            AlertKind::StoreDown => ("DurableTasksStoreDown", "warning"),
            AlertKind::StoreFull => ("DurableTasksStoreFull", "warning"),
            AlertKind::TasksRefused => ("DurableTasksRefused", "critical"),
            AlertKind::TasksFailed => ("DurableTasksFailed", "warning"),
            AlertKind::KeysBlocked => ("DurableTasksKeysBlocked", "critical"),
            AlertKind::BacklogLate => ("DurableTasksBacklogLate", "warning"),
        };
        let mut labels = json!({
            "alertname": name,
            "severity": severity,
            "tasks_namespace": alert.namespace,
        });
        if alert.kind.is_a_condition() {
            labels["store"] = json!(alert.store);
            // Otherwise a node that reaches the store would resolve the alert of one that doesn't.
            labels["tasks_node"] = json!(alert.node);
        } else {
            labels["task"] = json!(alert.task);
        }
        for (name, value) in &self.labels {
            labels[name] = json!(value);
        }
        let mut described =
            json!({ "labels": labels, "annotations": { "summary": alert.to_string() } });
        if alert.resolved {
            described["endsAt"] = json!(rfc_3339(alert.at));
        } else {
            described["startsAt"] = json!(rfc_3339(alert.at));
        }
        described
    }
}

#[async_trait]
impl Sink for Connected {
    fn label(&self) -> String {
        self.endpoint.label.clone()
    }

    /// It resolves an alert that it hasn't heard of for its `resolve_timeout`, 5 minutes by default.
    fn reminders(&self) -> Option<Duration> {
        Some(Duration::from_secs(30))
    }

    async fn send(&self, alerts: &[Alert]) -> Result<(), Undelivered> {
        self.endpoint
            .post(&alerts.iter().map(|alert| self.describe(alert)).collect())
            .await
            .map(drop)
    }
}
