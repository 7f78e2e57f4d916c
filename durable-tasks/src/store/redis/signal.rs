//! Hearing that another node has made a task claimable.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use redis::{Client, RedisResult};
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

use crate::record::NodeId;

const RESUBSCRIBE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Signal {
    heard: Arc<Notify>,
    listener: AbortHandle,
}

impl Signal {
    /// Follows `server` to wherever the store last connected.
    pub fn listen(
        mut server: watch::Receiver<Option<Client>>,
        channel: String,
        node: NodeId,
    ) -> Self {
        let heard = Arc::new(Notify::new());
        let notify = Arc::clone(&heard);
        let listener = tokio::spawn(async move {
            loop {
                let Some(client) = server.borrow_and_update().clone() else { return };
                let ended = tokio::select! {
                    ended = relay(&client, &channel, node, &notify) => ended,
                    Ok(()) = server.changed() => continue,
                };
                if ended.is_err_and(|error| error.code() == Some("NOPERM")) {
                    tracing::info!(channel, "this user may not subscribe; polling only");
                    return;
                }
                tokio::time::sleep(RESUBSCRIBE_AFTER).await;
            }
        });
        Self { heard, listener: listener.abort_handle() }
    }

    pub async fn next(&self) {
        self.heard.notified().await;
    }

    pub fn stop(&self) {
        self.listener.abort();
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn relay(client: &Client, channel: &str, node: NodeId, heard: &Notify) -> RedisResult<()> {
    let mut subscription = client.get_async_pubsub().await?;
    subscription.subscribe(channel).await?;
    // Something may have been published while nobody listened.
    heard.notify_one();
    let mut messages = subscription.into_on_message();
    while let Some(message) = messages.next().await {
        if message.get_payload_bytes() != node.0.to_be_bytes() {
            heard.notify_one();
        }
    }
    Ok(())
}
