//! Sending, in batches that a broker takes whole.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use rocketmq_client_rust::DefaultMQProducer;
use rocketmq_model::common::message::message_single::Message;
use rocketmq_model::result::SendStatus;

use super::cluster::Cluster;
use super::error::{explain, too_large};
use crate::store::{StoreError, StoreErrorKind};

/// The client's limit, and by default the broker's, less what a batch adds to its one message.
const LARGEST_MESSAGE: usize = (4 << 20) - 1024;
/// A batch goes to one queue, so these also spread a burst over the nodes.
const BATCH_MESSAGES: usize = 250;
const BATCH_BYTES: usize = 256 << 10;

pub(super) async fn send(
    producer: &DefaultMQProducer,
    cluster: &Cluster,
    topic: &str,
    mut messages: &[Bytes],
) -> Vec<Result<(), StoreError>> {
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
    // The client tries another broker after a refusal, but not after a silence.
    let tries = if cluster.brokers().len() > 1 { 2 } else { 1 };
    let send =
        async |batch: &&[Bytes]| match send_batch(producer, topic, batch, cluster.timeout / tries)
            .await
        {
            Err(error) if tries > 1 && error.may_have_landed() => {
                send_batch(producer, topic, batch, cluster.timeout / tries)
                    .await
                    .map_err(|it| it.in_doubt(true))
            }
            sent => sent,
        };
    let sent = join_all(batches.iter().map(send)).await;
    let for_each = |(batch, sent): (&[Bytes], _)| std::iter::repeat_n(sent, batch.len());
    batches.into_iter().zip(sent).flat_map(for_each).collect()
}

async fn send_batch(
    producer: &DefaultMQProducer,
    topic: &str,
    batch: &[Bytes],
    timeout: Duration,
) -> Result<(), StoreError> {
    if batch.iter().any(|message| message.len() > LARGEST_MESSAGE) {
        return Err(too_large());
    }
    let message =
        |body: &Bytes| Message::builder().topic(topic).body(body.clone()).build_unchecked();
    let messages = batch.iter().map(message).collect();
    let timeout = timeout.as_millis().try_into().unwrap_or(u64::MAX);
    match Box::pin(producer.send_batch_with_timeout(messages, timeout))
        .await
        .map(|result| result.send_status)
    {
        Ok(SendStatus::SendOk) => Ok(()),
        Ok(status) => Err(StoreError::unavailable(format!(
            "it has the message, but not as safely as it is set to keep it ({status:?}); check its \
             disk and its slaves"
        ))
        .in_doubt(true)),
        Err(error) => {
            let error = explain(&error);
            let is_in_doubt = error.kind() == StoreErrorKind::Unavailable;
            Err(error.in_doubt(is_in_doubt))
        }
    }
}
