//! Sending, in batches that a broker takes whole.
//!
//! We pick each batch's queue, because the client neither tries again after a silence nor reliably
//! keeps away from the broker that was silent.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use rocketmq_client_rust::DefaultMQProducer;
use rocketmq_model::common::message::message_single::Message;
use rocketmq_model::result::SendStatus;
use tokio::sync::RwLock;

use super::cluster::{Cluster, Queue};
use super::error::{explain, too_large};
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

/// The client's limit, and by default the broker's, less what a batch adds to its one message.
const LARGEST_MESSAGE: usize = (4 << 20) - 1024;
/// A batch goes to one queue, so these also spread a burst over the nodes.
const BATCH_MESSAGES: usize = 250;
const BATCH_BYTES: usize = 256 << 10;
const TRIES: usize = 3;
/// How long a broker that has failed a send is passed over, if there is another.
const SHUNNED_FOR: Duration = Duration::from_secs(30);
/// How often sends look for brokers that have come or gone. The client may do so no more often.
pub(super) const ROUTE_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Producer {
    pub client: RwLock<DefaultMQProducer>,
    cluster: Arc<Cluster>,
    turn: AtomicUsize,
    /// By broker.
    failed_at: Mutex<BTreeMap<String, Instant>>,
    routed_at: Mutex<Instant>,
}

impl Producer {
    pub fn new(client: DefaultMQProducer, cluster: Arc<Cluster>) -> Self {
        let (turn, routed_at) = (usize::from(rand::random::<u16>()).into(), Instant::now().into());
        Self { client: client.into(), cluster, turn, failed_at: Mutex::default(), routed_at }
    }

    pub async fn send(&self, topic: &str, mut messages: &[Bytes]) -> Vec<Result<(), StoreError>> {
        self.keep_the_route_fresh();
        let mut batches = Vec::new();
        while !messages.is_empty() {
            let mut bytes = 0;
            let fits = |message: &&Bytes| {
                bytes += message.len();
                bytes <= BATCH_BYTES
            };
            let count = messages.iter().take(BATCH_MESSAGES).take_while(fits).count();
            batches.extend(messages.split_off(..count.max(1)));
        }
        let sent = join_all(batches.iter().map(|batch| self.send_batch(topic, batch))).await;
        let for_each = |(batch, sent): (&[Bytes], _)| std::iter::repeat_n(sent, batch.len());
        batches.into_iter().zip(sent).flat_map(for_each).collect()
    }

    fn keep_the_route_fresh(&self) {
        let mut routed_at = lock(&self.routed_at);
        if routed_at.elapsed() >= ROUTE_PERIOD {
            *routed_at = Instant::now();
            let cluster = Arc::clone(&self.cluster);
            tokio::spawn(async move { cluster.refresh_route().await });
        }
    }

    async fn send_batch(&self, topic: &str, batch: &[Bytes]) -> Result<(), StoreError> {
        if batch.iter().any(|message| message.len() > LARGEST_MESSAGE) {
            return Err(too_large());
        }
        let timeout = self.cluster.timeout;
        // Only the tasks' topic has a route here. Dead letters can wait for a later round.
        if topic != self.cluster.topic {
            return self.send_once(topic, None, batch, timeout).await;
        }
        let (deadline, mut is_in_doubt, mut tries) = (Instant::now() + timeout, false, 0);
        loop {
            let (queue, has_a_spare) = self.next_queue().map_err(|it| it.in_doubt(is_in_doubt))?;
            let left = deadline.saturating_duration_since(Instant::now());
            let wait = if has_a_spare { left / 2 } else { left };
            let error = match self.send_once(topic, Some(&queue), batch, wait).await {
                Ok(()) => return Ok(()),
                Err(error) => error,
            };
            (is_in_doubt, tries) = (is_in_doubt || error.may_have_landed(), tries + 1);
            let may_pass = error.kind() != StoreErrorKind::TooLarge;
            if may_pass {
                lock(&self.failed_at).insert(queue.broker, Instant::now());
            }
            if !may_pass || tries == TRIES || Instant::now() + timeout / 10 >= deadline {
                return Err(error.in_doubt(is_in_doubt));
            }
        }
    }

    /// Also says whether another broker is there to try next.
    fn next_queue(&self) -> Result<(Queue, bool), StoreError> {
        let (mut queues, failed_at) = (self.cluster.writable_queues(), lock(&self.failed_at));
        let has_a_spare = queues.windows(2).any(|pair| pair[0].broker != pair[1].broker);
        let failure =
            |it: &Queue| failed_at.get(&it.broker).filter(|at| at.elapsed() < SHUNNED_FOR);
        let oldest = queues.iter().map(failure).min().flatten();
        queues.retain(|queue| failure(queue) == oldest);
        let turn = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(queues.len());
        let closed =
            || StoreError::unavailable("no queue of the topic may be written; check its perm");
        Ok((queues.swap_remove(turn.ok_or_else(closed)?), has_a_spare))
    }

    async fn send_once(
        &self,
        topic: &str,
        queue: Option<&Queue>,
        batch: &[Bytes],
        wait: Duration,
    ) -> Result<(), StoreError> {
        let message =
            |body: &Bytes| Message::builder().topic(topic).body(body.clone()).build_unchecked();
        let (client, messages) = (self.client.read().await, batch.iter().map(message).collect());
        let wait = wait.as_millis().try_into().unwrap_or(u64::MAX);
        let sent = match queue.map(|queue| self.cluster.named(queue)) {
            Some(queue) => {
                Box::pin(client.send_batch_to_queue_with_timeout(messages, queue, wait)).await
            }
            None => Box::pin(client.send_batch_with_timeout(messages, wait)).await,
        };
        match sent.map(|result| result.send_status).map_err(|error| explain(&error)) {
            Ok(SendStatus::SendOk) => Ok(()),
            Ok(status) => Err(StoreError::unavailable(format!(
                "it has the message, but not as safely as it is set to keep it ({status:?}); check \
                 its disk and its slaves"
            ))
            .in_doubt(true)),
            Err(error) if error.kind() == StoreErrorKind::Unavailable => Err(error.in_doubt(true)),
            Err(error) => Err(error),
        }
    }
}
