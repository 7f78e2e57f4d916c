use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::Alert;
use super::http::{Destination, Endpoint};
use super::sink::{IntoSink, Sink, Undelivered};

/// The service's limit on a text message.
const MAX_BYTES: usize = 2048;
/// Its answer to a robot's 21st message in a minute.
const TOO_FREQUENT: i64 = 45009;

/// Sends alerts to a WeCom (WeChat Work) group robot, as plain text.
///
/// A robot takes 20 messages a minute. A node sends at most 12, and if several nodes together reach
/// the limit, each waits a minute and then sends what has gathered.
#[derive(Clone)]
#[must_use = "pass it to Builder::on_alert"]
pub struct WeCom(Destination);

impl WeCom {
    /// `url` is the robot's webhook address, which ends in `?key=..`. Logs show only its host.
    pub fn new(url: impl AsRef<str>) -> Self {
        Self(Destination::new(url.as_ref()))
    }
}

impl fmt::Debug for WeCom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeCom").finish_non_exhaustive()
    }
}

impl IntoSink for WeCom {
    fn into_sink(self) -> Result<Box<dyn Sink>, String> {
        let endpoint = self.0.connect("WeCom")?;
        if !endpoint.url.query_pairs().any(|(name, value)| name == "key" && !value.is_empty()) {
            return Err("the WeCom URL has no key; give the robot's whole webhook address".into());
        }
        Ok(Box::new(Connected(endpoint)))
    }
}

struct Connected(Endpoint);

#[async_trait]
impl Sink for Connected {
    fn label(&self) -> String {
        self.0.label.clone()
    }

    fn gap(&self) -> Duration {
        Duration::from_secs(5)
    }

    async fn send(&self, alerts: &[Alert]) -> Result<(), Undelivered> {
        /// Its `errmsg` is left unread, in case it repeats the key.
        #[derive(Deserialize)]
        struct Answer {
            errcode: i64,
        }

        let message = json!({ "msgtype": "text", "text": { "content": text(alerts) } });
        // Errors come with HTTP 200.
        let (advice, wait, errcode) = match self.0.post(&message).await?.json().await? {
            Answer { errcode: 0 } => return Ok(()),
            Answer { errcode: TOO_FREQUENT } => {
                ("the robot is over its rate limit", 60, TOO_FREQUENT)
            }
            Answer { errcode } => ("check the robot's key and its allowed addresses", 0, errcode),
        };
        let reason = format!("it answered with errcode {errcode}; {advice}");
        Err(Undelivered { reason, wait: Duration::from_secs(wait) })
    }
}

/// A line for each alert that fits, those about stores first.
fn text(alerts: &[Alert]) -> String {
    let mut alerts = Vec::from_iter(alerts);
    alerts.sort_by_key(|alert| !alert.kind.is_a_condition());
    let node = alerts.first().map_or("", |alert| &alert.node);
    let mut text = format!("durable-tasks, node {node}");
    for (told, alert) in alerts.iter().enumerate() {
        // In a message, <@name> would call on a member of the group.
        let line = format!("\n{alert}").replace("<@", "< @");
        let rest = format!("\nand {} more; see the node's log", alerts.len() - told);
        if text.len() + line.len() + rest.len() > MAX_BYTES {
            return text + &rest;
        }
        text += &line;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alert::AlertKind;

    #[test]
    fn a_message_fits_calls_on_nobody_and_has_the_stores_first() {
        let task = Some("<@all>\n任务".repeat(8));
        let mut alerts = vec![Alert { task, ..Alert::new(AlertKind::TasksFailed, "shop", 1) }; 50];
        alerts.push(Alert::new(AlertKind::StoreDown, "shop", 1));
        let text = text(&alerts);
        let lines = Vec::from_iter(text.lines());
        assert!((1800..=MAX_BYTES).contains(&text.len()) && !text.contains("<@"), "{text}");
        assert!(lines[1].contains("is down"), "{text}");
        assert!(lines[lines.len() - 1].starts_with(&format!("and {} more", 53 - lines.len())));
    }
}
