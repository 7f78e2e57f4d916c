//! Telling other nodes that a task can be claimed, and hearing that from them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::Dialect;
use super::connections::Connections;
use crate::record::{Status, When};
use crate::store::Write;

const ANNOUNCE_AT_MOST_EVERY: Duration = Duration::from_millis(20);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Signal {
    to_announce: Arc<Notify>,
    announcer: AbortHandle,
    heard: Arc<Notify>,
    listener: OnceLock<AbortHandle>,
}

impl Signal {
    /// Announcements are transactions of their own, because the server commits those one at a time.
    pub fn start<D: Dialect>(connections: Arc<Connections<D>>) -> Self {
        let to_announce = Arc::new(Notify::new());
        let wanted = Arc::clone(&to_announce);
        let announcer = tokio::spawn(async move {
            let Some(sql) = D::announcement(&connections.scope) else { return };
            loop {
                wanted.notified().await;
                let _ = tokio::time::timeout(connections.timeout, connections.script(&sql)).await;
                tokio::time::sleep(ANNOUNCE_AT_MOST_EVERY).await;
            }
        });
        let announcer = announcer.abort_handle();
        Self { to_announce, announcer, heard: Arc::default(), listener: OnceLock::new() }
    }

    pub fn tell_of(&self, committed: &[Write]) {
        let makes_due = |write: &Write| {
            let (status, due) = match write {
                Write::Insert(insert) => (insert.state.status, Some(insert.due)),
                Write::Set(set) if set.follow_up.is_some() => return true,
                Write::Set(set) => (set.state.status, set.due),
                _ => return false,
            };
            status == Status::Pending && due.is_none_or(|due| due == When::NOW)
        };
        if committed.iter().any(makes_due) {
            self.to_announce.notify_one();
        }
    }

    pub async fn next<D: Dialect>(&self, connections: &Arc<Connections<D>>) {
        self.listener.get_or_init(|| {
            let (connections, heard) = (Arc::clone(connections), Arc::clone(&self.heard));
            let listening = tokio::spawn(async move {
                let Connections { source, scope, .. } = &*connections;
                let listen =
                    || D::listen(source.pool_options(), source.options(), scope, heard.clone());
                while listen().await.is_err() {
                    tokio::time::sleep(LISTEN_AGAIN_AFTER).await;
                }
            });
            listening.abort_handle()
        });
        self.heard.notified().await;
    }

    pub fn stop(&self) {
        self.announcer.abort();
        self.listener.get().inspect(|listener| listener.abort());
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.stop();
    }
}
